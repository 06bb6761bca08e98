//! From a caller to their rights.

use std::sync::{LazyLock, PoisonError, RwLock, RwLockReadGuard};

use mohair_model::Sourced;
use nix::unistd::{Uid, User};

use crate::groups::Groups;
use crate::{Acl, AclSettings, Caller, Denied, Rights, StaticGroups};

/// The user that this process runs as. It is first read after start-up, when a node has given up root.
static DAEMON_USER: LazyLock<Option<String>> =
    LazyLock::new(|| Some(User::from_uid(Uid::effective()).ok()??.name));

/// A daemon's ACL settings and its users' groups, like Hadoop's `YarnAuthorizationProvider`.
///
/// Each daemon has one. A handler asks it for the caller's [`rights`](Self::rights) before it goes to the
/// core, because a look-up of groups can be slow and the core must never wait.
#[derive(Debug)]
pub struct Authorizer {
    acls_are_enabled: bool,
    filters_lists: bool,
    administrators: RwLock<Sourced<Acl>>,
    groups: Groups,
}

impl Authorizer {
    pub fn new(settings: AclSettings) -> Self {
        Self {
            acls_are_enabled: settings.are_enabled,
            filters_lists: settings.filters_lists,
            administrators: RwLock::new(settings.administrators),
            groups: Groups::new(settings.static_groups),
        }
    }

    pub async fn rights(&self, caller: &Caller) -> Rights {
        let user = caller.user.clone();
        if !self.acls_are_enabled {
            return Rights { user, groups: Vec::new(), is_administrator: true, filters_lists: false };
        }
        let groups = self.groups.of(&user).await;
        let is_administrator = self.is_administrator(&user, &groups);
        Rights { user, groups, is_administrator, filters_lists: self.filters_lists }
    }

    /// Guards the operations of `rmadmin`. As in Hadoop, it does so even when ACLs are off.
    pub async fn require_administrator(&self, caller: &Caller) -> Result<(), Denied> {
        let groups = self.groups.of(&caller.user).await;
        if self.is_administrator(&caller.user, &groups) {
            return Ok(());
        }
        Err(Denied::NotAdministrator {
            user: caller.user.clone(),
            origin: self.administrators().origin.clone(),
        })
    }

    /// A user's groups, with the primary group first. An unknown user has none.
    pub async fn groups_of(&self, user: &str) -> Vec<String> {
        self.groups.of(user).await
    }

    pub fn set_administrators(&self, administrators: Sourced<Acl>) {
        *self.administrators.write().unwrap_or_else(PoisonError::into_inner) = administrators;
    }

    /// Replaces the groups that the settings give, and forgets those that were looked up.
    pub fn reset_groups(&self, static_groups: StaticGroups) {
        self.groups.reset(static_groups);
    }

    fn is_administrator(&self, user: &str, groups: &[String]) -> bool {
        let is_listed = self.administrators().value.allows(user, groups);
        is_listed || DAEMON_USER.as_deref() == Some(user)
    }

    fn administrators(&self) -> RwLockReadGuard<'_, Sourced<Acl>> {
        self.administrators.read().unwrap_or_else(PoisonError::into_inner)
    }
}
