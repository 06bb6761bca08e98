//! Who may view or modify an application.

use std::fmt;
use std::sync::Arc;

use crate::Acl;

/// What a user wants to do to an application. Each has its own ACL, as in Hadoop's `ApplicationAccessType`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// To see more than its name, owner, queue, state and times.
    View,
    /// To kill it, move it, or change it in any other way.
    Modify,
}

/// A caller whose groups have been looked up.
///
/// The `Authorizer` makes one for each call. It is a plain value, so a handler can take it to the core's
/// thread and check it in the same step that reads or changes the application.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Rights {
    pub user: Arc<str>,
    /// Empty when ACLs are off, since nothing then depends on groups.
    pub groups: Vec<String>,
    /// Whether the user may do anything to any application. When ACLs are off, everyone may.
    pub is_administrator: bool,
    /// Whether lists leave out the applications that the user may not view.
    pub filters_lists: bool,
}

impl Rights {
    /// The rule for applications. It allows the cluster's administrators, the application's `owner`, the users
    /// in its `acl` for the operation, and the administrators of its `queue`.
    ///
    /// `administers` says whether this user administers a queue, or gives `None` if there is no such queue.
    /// A finished application can outlive its queue, and then goes by the nearest ancestor that remains.
    pub fn allows(
        &self,
        owner: &str,
        acl: &Acl,
        queue: &str,
        administers: impl FnMut(&str) -> Option<bool>,
    ) -> bool {
        let ancestors = std::iter::successors(Some(queue), |path| Some(path.rsplit_once('.')?.0));
        self.allows_in_any_queue(owner, acl) || ancestors.chain(["root"]).find_map(administers) == Some(true)
    }

    /// The part of [`allows`](Self::allows) that needs no queues, which is all that a node can decide alone.
    pub fn allows_in_any_queue(&self, owner: &str, acl: &Acl) -> bool {
        self.is_administrator || owner == &*self.user || acl.allows(&self.user, &self.groups)
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::View => "VIEW_APP",
            Self::Modify => "MODIFY_APP",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ann() -> Rights {
        Rights {
            user: "ann".into(),
            groups: vec!["ops".into()],
            is_administrator: false,
            filters_lists: false,
        }
    }

    #[test]
    fn an_application_is_open_to_its_owner_its_acl_and_administrators() {
        let allows =
            |rights: Rights, owner, acl| rights.allows(owner, &Acl::parse(acl), "root.a", |_| Some(false));
        assert!(allows(ann(), "ann", " "));
        assert!(allows(ann(), "bo", " ops"));
        assert!(allows(Rights { is_administrator: true, ..ann() }, "bo", " "));
        assert!(!allows(ann(), "bo", "cy dev"));
    }

    #[test]
    fn a_removed_queue_leaves_its_applications_to_the_nearest_ancestor() {
        let administers = |queue: &str| match queue {
            "root.a" => Some(true),
            "root" => Some(false),
            _ => None,
        };
        assert!(ann().allows("bo", &Acl::default(), "root.a.removed", administers));
        assert!(!ann().allows("bo", &Acl::default(), "root.removed", administers));
    }
}
