//! Who is calling, and what they may do.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, LazyLock};

use mohair_lifecycle::{Application, Cluster};
use mohair_model::{ApplicationId, Sourced};
use mohair_scheduler::Acl;
use mohair_web::Groups;
use mohair_wire::{Exception, Gate, Peer, RemoteError};
use nix::unistd::Uid;

use crate::Context;
use crate::core::Reader;
use crate::failover::Role;
use crate::refusal::remote;

const NAME_BYTES_MAX: usize = 255;

/// A client on a port without tokens.
#[derive(Clone, Debug)]
pub struct Caller {
    pub user: Arc<str>,
    pub address: IpAddr,
}

/// A caller whose groups have been looked up.
#[derive(Clone, Debug)]
pub struct Rights {
    pub user: Arc<str>,
    pub groups: Vec<String>,
    /// With ACLs off, everyone is.
    pub is_administrator: bool,
    /// Whether lists leave out what they may not view.
    pub filters_lists: bool,
}

/// Takes a client's word for its name. With an `owner`, only that user's processes get as far.
pub fn gate(owner: Option<Uid>) -> Gate<Caller> {
    Gate::Simple(Box::new(move |Peer { user, address, uid }| {
        if let Some(owner) = owner.filter(|owner| uid != Some(owner.as_raw())) {
            let caller = uid.map_or_else(|| address.ip().to_string(), |uid| format!("uid {uid}"));
            return Err(Exception::AccessControl.with(format!(
                "This cluster serves only its owner, uid {owner} on its own machine, and the call came from {caller}. \
                 Start a cluster of your own with `mohair up`"
            )));
        }
        Caller::new(&user, address.ip())
    }))
}

impl Caller {
    pub fn new(user: &str, address: IpAddr) -> Result<Self, RemoteError> {
        // The name becomes a folder on every node.
        if matches!(user, "" | "." | "..")
            || user.len() > NAME_BYTES_MAX
            || user.contains(|c| c == '/' || char::is_control(c))
        {
            let shown: String = user.chars().take(64).collect();
            return Err(Exception::AccessControl.with(format!("{shown:?} cannot be a user's name")));
        }
        Ok(Caller { user: user.into(), address })
    }
}

impl Context {
    pub async fn rights(&self, caller: &Caller) -> Rights {
        let (user, acls) = (caller.user.clone(), &self.settings.acls);
        if !acls.are_enabled {
            return Rights { user, groups: Vec::new(), is_administrator: true, filters_lists: false };
        }
        let groups = self.groups.of(&user).await;
        let is_administrator = is_administrator(&self.administrators.read().await.value, &user, &groups);
        Rights { user, groups, is_administrator, filters_lists: acls.filters_lists }
    }

    /// As in Hadoop, this holds with ACLs off too.
    pub async fn require_administrator(&self, Caller { user, .. }: &Caller) -> Result<(), RemoteError> {
        let groups = self.groups.of(user).await;
        require_listed(&*self.administrators.read().await, user, &groups)
    }

    /// Which applications belong in a list for `rights`. It can be asked away from the core.
    pub async fn listable(
        &self,
        rights: &Rights,
        only_viewable: bool,
    ) -> Result<impl Fn(&Application) -> bool + Send + Sync + use<>, RemoteError> {
        let mut filter = None;
        if !rights.is_administrator && (only_viewable || rights.filters_lists) {
            let (mut reader, for_core) = (Reader::new(&self.core), rights.clone());
            let paths = reader.queues("root").await?.into_iter().map(|queue| queue.path).collect();
            let look = move |cluster: &Cluster, path: Arc<str>| {
                let administers = for_core.administers(&path, cluster);
                Some((path, administers))
            };
            let queues: HashMap<_, _> = reader.each(paths, look).await?.into_iter().collect();
            filter = Some((rights.clone(), queues));
        }
        Ok(move |app: &Application| {
            filter.as_ref().is_none_or(|(rights, queues)| {
                rights.is_named_by(app, &app.spec.viewers)
                    || lineage(&app.queue).find_map(|path| queues.get(path).copied()?) == Some(true)
            })
        })
    }
}

impl Role {
    /// A standby goes by its files as they are now.
    pub async fn require_administrator(&self, caller: &Caller) -> Result<(), RemoteError> {
        if let Ok(context) = self.context() {
            return context.require_administrator(caller).await;
        }
        let acls = self.settings.refreshed().acls;
        let groups = Groups::new(acls.static_groups).of(&caller.user).await;
        require_listed(&acls.administrators, &caller.user, &groups)
    }
}

fn is_administrator(administrators: &Acl, user: &str, groups: &[String]) -> bool {
    static DAEMON: LazyLock<Option<String>> = LazyLock::new(mohair_web::daemon_user);
    administrators.allows(user, groups) || DAEMON.as_deref() == Some(user)
}

fn require_listed(administrators: &Sourced<Acl>, user: &str, groups: &[String]) -> Result<(), RemoteError> {
    if is_administrator(&administrators.value, user, groups) {
        return Ok(());
    }
    Err(Exception::AccessControl
        .with(format!("User {user} is not an administrator; see {}", administrators.origin)))
}

impl Rights {
    /// Whether they may see more of it than its name, owner, queue, state and times.
    pub fn may_view(&self, app: &Application, cluster: &Cluster) -> bool {
        self.is_allowed(app, &app.spec.viewers, cluster)
    }

    pub fn require_view(&self, app: &Application, cluster: &Cluster) -> Result<(), RemoteError> {
        if self.may_view(app, cluster) { Ok(()) } else { Err(self.refusal("VIEW_APP", app)) }
    }

    pub fn require_control_of(&self, id: ApplicationId, cluster: &Cluster) -> Result<(), RemoteError> {
        let app = cluster.application(id).map_err(remote)?;
        if self.is_allowed(app, &app.spec.modifiers, cluster) {
            Ok(())
        } else {
            Err(self.refusal("MODIFY_APP", app))
        }
    }

    fn is_allowed(&self, app: &Application, acl: &Acl, cluster: &Cluster) -> bool {
        self.is_named_by(app, acl)
            || lineage(&app.queue).find_map(|path| self.administers(path, cluster)) == Some(true)
    }

    fn is_named_by(&self, app: &Application, acl: &Acl) -> bool {
        self.is_administrator || app.user() == &*self.user || acl.allows(&self.user, &self.groups)
    }

    /// `None` if there is no such queue.
    fn administers(&self, queue: &str, cluster: &Cluster) -> Option<bool> {
        cluster.scheduler().queue_rights(&self.user, &self.groups, queue).map(|(_, administers)| administers)
    }

    fn refusal(&self, operation: &str, app: &Application) -> RemoteError {
        Exception::AccessControl.with(format!(
            "User {} cannot perform operation {operation} on {}: only {}, those in its {operation} ACL, the \
             administrators of queue {} and those in yarn.admin.acl can",
            self.user,
            app.id(),
            app.user(),
            app.queue
        ))
    }
}

/// A queue and its ancestors. One that is gone leaves its finished applications to the nearest that is not.
fn lineage(queue: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(queue), |path| Some(path.rsplit_once('.')?.0)).chain(["root"])
}
