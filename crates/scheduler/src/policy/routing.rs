//! Capacity's queue mappings and Fair's placement rules, in one form.

use mohair_model::Origin;

/// One placement rule: the applications that it applies to, and the queue that they go to.
#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    pub matcher: Matcher,
    pub target: Target,
    /// Whether a missing leaf may be made on demand.
    pub create: bool,
    /// Whether the leaf's missing ancestors may be made too.
    pub create_parents: bool,
    /// What happens when the rule matches, and its queue is missing or is not a leaf.
    pub fallback: Fallback,
    pub origin: Origin,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Matcher {
    Everyone,
    User(String),
    /// The rule applies if the user is in this group.
    Group(String),
    ApplicationName(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// A path, a path without `root.`, or under Capacity a leaf's unique name. A segment may be a variable:
    ///
    /// - `%user`, `%primary_group` or `%application`, with any dot spelled `_dot_`;
    /// - `%secondary_group`, the first later group that names a queue;
    /// - `%specified`, the queue that the submitter named, unless that is `default` or nothing;
    /// - `%default`, which starts as `root.default`.
    Queue(String),
    /// Changes `%default`, and goes on to the next rule.
    SetDefault(String),
    Reject,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fallback {
    /// Try the next rule.
    Skip,
    Reject,
    /// Use `%default`.
    PlaceDefault,
}

impl Rule {
    /// A rule for everyone, which is skipped when its queue cannot be used.
    pub fn to_queue(queue: &str, create: bool) -> Self {
        Self {
            matcher: Matcher::Everyone,
            target: Target::Queue(queue.to_owned()),
            create,
            create_parents: create,
            fallback: Fallback::Skip,
            origin: Origin::default_of("queuePlacementPolicy"),
        }
    }
}
