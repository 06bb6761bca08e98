//! Access control lists as Hadoop writes them, the settings about them, and the rule for queues.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use mohair_model::Sourced;

/// A list of users and groups, written `user,user group,group` like Hadoop's `AccessControlList`.
///
/// `*` is everyone, and one space is nobody. The default is nobody.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Acl {
    everyone: bool,
    users: BTreeSet<String>,
    groups: BTreeSet<String>,
}

/// The groups that the settings give to users, in place of those in the machine's user database.
pub type StaticGroups = BTreeMap<String, Vec<String>>;

/// The settings about ACLs, which `mohair_conf::acl_settings` reads for both daemons.
#[derive(Clone, Debug)]
pub struct AclSettings {
    /// Whether the ACLs of applications and queues apply.
    pub are_enabled: bool,
    pub administrators: Sourced<Acl>,
    /// Whether lists leave out the applications that their reader may not view.
    pub filters_lists: bool,
    pub static_groups: StaticGroups,
}

impl Acl {
    pub fn everyone() -> Self {
        Self { everyone: true, ..Self::default() }
    }

    /// Reads a list; no text is invalid. Do not trim the text first, because a leading space means "no users".
    pub fn parse(text: &str) -> Self {
        let (users, groups) = text.split_once(' ').unwrap_or((text, ""));
        if users.trim() == "*" || groups.trim() == "*" {
            return Self::everyone();
        }
        let names = |list: &str| {
            list.split([',', '\n']).map(str::trim).filter(|name| !name.is_empty()).map(String::from).collect()
        };
        Self { everyone: false, users: names(users), groups: names(groups) }
    }

    pub fn allows_everyone(&self) -> bool {
        self.everyone
    }

    pub fn allows(&self, user: &str, groups: &[String]) -> bool {
        self.everyone || self.users.contains(user) || groups.iter().any(|group| self.groups.contains(group))
    }
}

/// The rule for queues: a user has a right in a queue if the ACL of that queue, or of any ancestor, allows it.
///
/// `acls` holds the ACL for that right of each queue from this one up to the root. As in Hadoop, an ACL that
/// is not set allows everyone on the root, and nobody on any other queue.
pub fn queue_allows<'a>(
    acls: impl IntoIterator<Item = Option<&'a Acl>>,
    user: &str,
    groups: &[String],
) -> bool {
    let mut acls = acls.into_iter().peekable();
    while let Some(acl) = acls.next() {
        let is_root = acls.peek().is_none();
        if acl.map_or(is_root, |acl| acl.allows(user, groups)) {
            return true;
        }
    }
    false
}

impl fmt::Display for Acl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.everyone {
            return f.write_str("*");
        }
        let joined = |names: &BTreeSet<String>| Vec::from_iter(names.iter().map(String::as_str)).join(",");
        write!(f, "{} {}", joined(&self.users), joined(&self.groups))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_space_divides_users_from_groups() {
        let ops = ["ops".to_owned()];
        assert!(Acl::parse("ann,bo dev, ops").allows("bo", &[]));
        assert!(Acl::parse("ann,bo dev, ops").allows("cy", &ops));
        assert!(!Acl::parse(" ann").allows("ann", &[]));
        assert!(!Acl::parse(" ").allows("ann", &ops));
        assert!(Acl::parse(" *").allows("ann", &[]));
    }

    #[test]
    fn a_queue_inherits_its_ancestors_acls_and_only_the_root_is_open_by_default() {
        let nobody = Acl::default();
        let ann = Acl::parse("ann");
        assert!(queue_allows([Some(&nobody), None], "bo", &[]));
        assert!(!queue_allows([None, Some(&nobody)], "bo", &[]));
        assert!(queue_allows([None, Some(&ann), Some(&nobody)], "ann", &[]));
    }
}
