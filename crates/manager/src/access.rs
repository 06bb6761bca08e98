//! Who is calling, and what they may do.

use std::net::IpAddr;
use std::sync::Arc;

use mohair_lifecycle::Cluster;
use mohair_model::ApplicationId;
use mohair_wire::{Exception, Gate, Peer, RemoteError};
use nix::unistd::{Uid, User};

use crate::failover::Role;
use crate::groups::Groups;
use crate::refusal::remote;
use crate::{Context, Settings};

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
        let groups = self.groups.of(&caller.user).await;
        let is_administrator = self.administrators.read().await.as_ref().is_none_or(|acl| {
            let is_daemon =
                || User::from_uid(Uid::effective()).ok().flatten().is_some_and(|it| it.name == *caller.user);
            acl.value.allows(&caller.user, &groups) || is_daemon()
        });
        Rights { user: caller.user.clone(), groups, is_administrator }
    }

    pub async fn require_administrator(&self, caller: &Caller) -> Result<(), RemoteError> {
        let is_administrator = self.rights(caller).await.is_administrator;
        match &*self.administrators.read().await {
            Some(acl) if !is_administrator => Err(Exception::AccessControl
                .with(format!("User {} is not an administrator; see {}", caller.user, acl.origin))),
            _ => Ok(()),
        }
    }
}

impl Role {
    /// A standby goes by its files as they are now.
    pub async fn require_administrator(&self, caller: &Caller) -> Result<(), RemoteError> {
        if let Ok(context) = self.context() {
            return context.require_administrator(caller).await;
        }
        let Settings { administrators, static_groups, .. } = self.settings.refreshed();
        let groups = Groups::new(static_groups).of(&caller.user).await;
        let is_daemon =
            User::from_uid(Uid::effective()).ok().flatten().is_some_and(|it| it.name == *caller.user);
        match administrators.filter(|acl| !is_daemon && !acl.value.allows(&caller.user, &groups)) {
            Some(acl) => Err(Exception::AccessControl
                .with(format!("User {} is not an administrator; see {}", caller.user, acl.origin))),
            None => Ok(()),
        }
    }
}

impl Rights {
    pub fn require_control_of(&self, id: ApplicationId, cluster: &Cluster) -> Result<(), RemoteError> {
        let (app, Self { user, groups, .. }) = (cluster.application(id).map_err(remote)?, self);
        if self.is_administrator
            || app.user() == &**user
            || app.spec.modifiers.allows(user, groups)
            || cluster.scheduler().may_administer(user, groups, id)
        {
            return Ok(());
        }
        Err(Exception::AccessControl.with(format!(
            "User {user} cannot perform operation MODIFY_APP on {id}: only {}, the administrators of queue {} and \
             those in yarn.admin.acl can",
            app.user(),
            app.queue
        )))
    }
}

impl Rights {
    pub fn may_view(&self, app: &mohair_lifecycle::Application, cluster: &Cluster) -> bool {
        let Self { user, groups, .. } = self;
        self.is_administrator
            || app.user() == &**user
            || app.spec.viewers.allows(user, groups)
            || cluster.scheduler().may_administer(user, groups, app.id())
    }

    pub fn require_view(
        &self,
        app: &mohair_lifecycle::Application,
        cluster: &Cluster,
    ) -> Result<(), RemoteError> {
        let refusal =
            || Exception::AccessControl.with(format!("User {} may not view {}", self.user, app.id()));
        self.may_view(app, cluster).then_some(()).ok_or_else(refusal)
    }
}
