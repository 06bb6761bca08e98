//! Who a container runs as, and who it may run as.

use std::ffi::CString;
use std::path::PathBuf;

use nix::unistd::{self, Gid, Uid};
use serde::{Deserialize, Serialize};

use crate::error::{IoError, UserError};

/// The user that a container or a file operation is requested to run as.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum User {
    /// The user that the node daemon runs as.
    Daemon,
    /// Any other user, who must pass the [`UserPolicy`].
    Named(String),
}

/// The user rules of `container-executor.cfg`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UserPolicy {
    pub banned: Vec<String>,
    pub min_uid: u32,
    /// Users who are exempt from `min_uid`.
    pub allowed_system: Vec<String>,
}

/// Hadoop's defaults.
impl Default for UserPolicy {
    fn default() -> Self {
        let banned = ["yarn", "mapred", "hdfs", "bin"].map(String::from).into();
        Self { banned, min_uid: 1000, allowed_system: Vec::new() }
    }
}

impl UserPolicy {
    fn check(&self, account: &Account) -> Result<(), UserError> {
        let name = account.name.clone();
        if account.uid == 0 {
            Err(UserError::Root(name))
        } else if self.banned.contains(&name) {
            Err(UserError::Banned(name))
        } else if account.uid < self.min_uid && !self.allowed_system.contains(&name) {
            Err(UserError::BelowMinimum { name, uid: account.uid, min_uid: self.min_uid })
        } else {
            Ok(())
        }
    }
}

/// An entry of the system's user database.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Account {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    pub home: PathBuf,
}

impl From<unistd::User> for Account {
    fn from(entry: unistd::User) -> Self {
        Self { name: entry.name, uid: entry.uid.as_raw(), gid: entry.gid.as_raw(), home: entry.dir }
    }
}

impl Account {
    fn named(name: &str) -> Result<Self, UserError> {
        match unistd::User::from_name(name) {
            Ok(Some(entry)) => Ok(entry.into()),
            Ok(None) => Err(UserError::Unknown(name.to_owned())),
            Err(errno) => Err(UserError::Lookup { name: name.to_owned(), cause: errno.into() }),
        }
    }

    /// The user of this process. Under `docker run --user` the uid may have no entry, and then serves as the
    /// name.
    pub(crate) fn current() -> Self {
        let uid = Uid::effective();
        let gid = Gid::effective().as_raw();
        match unistd::User::from_uid(uid) {
            Ok(Some(entry)) => Self { gid, ..entry.into() },
            _ => Self { name: uid.to_string(), uid: uid.as_raw(), gid, home: "/".into() },
        }
    }

    pub(crate) fn groups(&self) -> Vec<u32> {
        let groups = CString::new(self.name.as_str())
            .ok()
            .and_then(|name| unistd::getgrouplist(&name, self.gid.into()).ok());
        groups.into_iter().flatten().map(Gid::as_raw).collect()
    }

    pub(crate) fn is_current(&self) -> bool {
        self.uid == Uid::effective().as_raw()
    }

    /// The ids to switch to, or `None` if this process runs as the account already.
    pub(crate) fn identity(&self) -> Option<Identity> {
        (!self.is_current()).then(|| Identity {
            uid: self.uid.into(),
            gid: self.gid.into(),
            groups: self.groups().into_iter().map(Gid::from).collect(),
        })
    }

    /// Switches the whole process to this user permanently.
    pub(crate) fn assume(&self) -> Result<(), UserError> {
        let assumed = self.identity().iter().try_for_each(Identity::assume);
        assumed.map_err(|errno| self.not_switched(errno))
    }

    pub(crate) fn not_switched(&self, cause: impl Into<IoError>) -> UserError {
        UserError::Switch { name: self.name.clone(), cause: cause.into() }
    }
}

/// The uid, gid and supplementary groups of a user. They are looked up before a fork, since the child may not
/// allocate.
#[derive(Debug)]
pub(crate) struct Identity {
    uid: Uid,
    gid: Gid,
    groups: Vec<Gid>,
}

impl Identity {
    /// Switches the whole process to these ids permanently.
    pub fn assume(&self) -> nix::Result<()> {
        unistd::setgroups(&self.groups)?;
        unistd::setresgid(self.gid, self.gid, self.gid)?;
        unistd::setresuid(self.uid, self.uid, self.uid)
    }

    /// Runs `work` with this user's effective ids. The real ids stay, so the user cannot signal this process.
    pub fn borrow_for<T>(&self, work: impl FnOnce() -> T) -> nix::Result<T> {
        let own = Self { uid: Uid::effective(), gid: Gid::effective(), groups: unistd::getgroups()? };
        unistd::setgroups(&self.groups)?;
        let result = unistd::setegid(self.gid).and_then(|()| unistd::seteuid(self.uid)).map(|()| work());
        unistd::seteuid(own.uid)
            .and_then(|()| unistd::setegid(own.gid))
            .and_then(|()| unistd::setgroups(&own.groups))
            // Continuing would mistake that user for the launcher's own, and start their processes with the
            // launcher's real ids.
            .expect("a process can return to its saved ids");
        result
    }
}

/// Switches the whole process to `user` permanently. Launchers that were started before keep their privilege.
pub fn drop_privileges(user: &str) -> Result<(), UserError> {
    Account::named(user)?.assume()
}

/// Resolves the [`User`] of a request to an [`Account`], and applies the user policy.
#[derive(Debug)]
pub(crate) struct Users {
    pub daemon: Account,
    policy: Option<UserPolicy>,
}

impl Users {
    pub fn new(daemon_user: Option<&str>, policy: Option<UserPolicy>) -> Result<Self, UserError> {
        let daemon = daemon_user.map_or_else(|| Ok(Account::current()), Account::named)?;
        Ok(Self { daemon, policy })
    }

    /// Finds the account that `user` runs as, and refuses one that the policy does not permit.
    pub fn resolve_permitted(&self, user: &User) -> Result<Account, UserError> {
        let User::Named(name) = user else { return Ok(self.daemon.clone()) };
        let policy = self.policy.as_ref().ok_or_else(|| UserError::NoPolicy(name.clone()))?;
        // A banned name is refused as banned whether or not it has an account.
        if policy.banned.contains(name) {
            return Err(UserError::Banned(name.clone()));
        }
        let account = Account::named(name)?;
        policy.check(&account)?;
        Ok(account)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_policy_admits_ordinary_and_listed_users_only() {
        let allowed_system = ["hive", "hdfs", "toor"].map(String::from).into();
        let policy = UserPolicy { allowed_system, ..UserPolicy::default() };
        let check =
            |name: &str, uid| policy.check(&Account { name: name.into(), uid, gid: uid, home: "/".into() });
        assert_eq!(check("alice", 1000), Ok(()));
        assert_eq!(check("hive", 200), Ok(()));
        assert_eq!(check("hdfs", 2000), Err(UserError::Banned("hdfs".into())));
        assert_eq!(check("toor", 0), Err(UserError::Root("toor".into())));
        assert!(matches!(check("mail", 999), Err(UserError::BelowMinimum { uid: 999, .. })));
    }
}
