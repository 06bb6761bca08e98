//! Reasons for waiting, and their sentences.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use mohair_model::{ApplicationId, NodeId, Origin, ResourceTypes, Resources, Sourced, plural_as};

/// Why an application waits. It displays as a sentence or two, ending with what would let it run.
#[derive(Clone, Debug, PartialEq)]
pub struct Why {
    pub cause: Cause,
    /// The size of the container that is waiting.
    pub size: Resources,
    pub is_master: bool,
    /// Whether the application's Capacity queue is below its guarantee while preemption is off.
    pub could_preempt: bool,
    pub types: ResourceTypes,
}

/// A setting, and the least value for it that lifts a limit far enough.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub origin: Origin,
    pub to: String,
}

/// What keeps an application or a container waiting.
///
/// Amounts are of the `resource` beside them, which is an index into [`Why::types`].
#[derive(Clone, Debug, PartialEq)]
pub enum Cause {
    /// The ResourceManager has restarted, and waits `remaining` more for `nodes` to say what they hold.
    Recovering { nodes: usize, remaining: Duration, origin: Origin },
    /// `out` lists some of the partition's `nodes`, each with the reason why it is unusable.
    NoUsableNode { label: Arc<str>, nodes: usize, out: Vec<(NodeId, String)> },
    /// `named` lists some of the `nodes` that could hold the container, each with the reason why it is passed over.
    SuspectNodes { nodes: usize, named: Vec<(NodeId, String)> },
    /// The queue may no longer use the label that the ask names.
    LabelForbidden { queue: Arc<str>, label: Arc<str>, origin: Origin },
    /// A limit on running applications is reached: that of `queue`, or with `None` the user's.
    RunningLimit { queue: Option<Arc<str>>, user: Arc<str>, running: u32, limit: Sourced<u32> },
    /// The master would pass a limit on masters: that of `user`, or with `None` the queue's.
    MasterLimit {
        queue: Arc<str>,
        user: Option<Arc<str>>,
        resource: usize,
        used: i64,
        limit: i64,
        fraction: Sourced<f32>,
        change: Option<Change>,
    },
    /// The user holds more than the user limit of the queue.
    UserLimit {
        queue: Arc<str>,
        user: Arc<str>,
        resource: usize,
        used: i64,
        limit: i64,
        setting: Sourced<f32>,
        changes: Vec<Change>,
    },
    /// The container would pass the maximum of the application's queue, or of an ancestor.
    QueueMaximum {
        queue: Arc<str>,
        resource: usize,
        used: i64,
        limit: i64,
        origin: Origin,
        change: Option<Change>,
    },
    /// What is left below a queue's maximum is kept for a larger container that came first.
    QueueRoomHeld { queue: Arc<str>, holder: ApplicationId, origin: Origin },
    /// No usable node would hold the container even when empty.
    TooLarge { label: Arc<str>, resource: usize, largest: i64 },
    /// The nodes together have too little free.
    Full { label: Arc<str>, resource: usize, free: i64, total: i64 },
    /// There is enough in all, but not on one node. `closest` lacks `short`.
    Fragmented { free: Resources, closest: NodeId, short: Resources },
    /// The application has `node` reserved, which lacks `short`.
    Reserved { node: NodeId, short: Resources },
    /// The room on `node` is reserved for another ask.
    ReservedForOther { node: NodeId, holder: ApplicationId },
    /// Preemption is clearing room for the container on `node`.
    Preempting { node: NodeId, containers: usize },
    /// The ask passes up `nodes` with room for `remaining` more, to wait for a nearer one.
    LocalityWait { nodes: usize, remaining: Duration, origin: Origin },
    /// The ask takes only the places that it names, and none has room.
    StrictLocality { places: Vec<Arc<str>> },
    /// The attempt's blacklist rules out the `nodes` that have room.
    Blacklisted { nodes: usize },
    /// The `nodes` with room are at the node limit on `resource`, or with `None` on containers.
    NodeLimit { nodes: usize, resource: Option<usize>, limit: Sourced<i64>, needed: i64 },
    /// The attempt has asked for fewer containers than its gang has.
    GangIncomplete { size: u32, asked: u64, origin: Origin },
    /// Only `placeable` members could start; `then` stopped the next.
    GangDoesNotFit { size: u32, placeable: u32, origin: Origin, then: Box<Cause> },
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "raise {} to {}", self.origin.key, self.to)
    }
}

impl fmt::Display for Why {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = if self.is_master { "its ApplicationMaster" } else { "a container" };
        let size = self.types.describe(&self.size);
        match self.cause {
            Cause::RunningLimit { .. } | Cause::MasterLimit { .. } => f.write_str("Waiting to start: ")?,
            _ if self.size.is_zero() => f.write_str("Waiting to start: ")?,
            _ => write!(f, "Waiting for room for {what} ({size}): ")?,
        }
        write!(f, "{}. To let it run, {}.", self.problem(&self.cause), self.remedy(&self.cause))
    }
}

impl Why {
    fn amount(&self, resource: usize, amount: i64) -> String {
        self.types[resource].describe(amount)
    }

    /// Describes the resources that are not zero.
    fn amounts(&self, amounts: &Resources) -> String {
        let present = self.types.iter().filter(|&(resource, _)| amounts.get(resource) != 0);
        present.map(|(resource, kind)| kind.describe(amounts.get(resource))).collect::<Vec<_>>().join(" and ")
    }

    fn problem(&self, cause: &Cause) -> String {
        match cause {
            Cause::Recovering { nodes, .. } => {
                format!("the ResourceManager has restarted, and {nodes} of its nodes have yet to report")
            }
            Cause::NoUsableNode { label, nodes: 0, .. } => {
                format!("no node{} has registered", labelled(label))
            }
            Cause::NoUsableNode { label, nodes, out } => {
                format!("no node{} is usable ({})", labelled(label), with_reasons(out, *nodes))
            }
            Cause::SuspectNodes { nodes, named } => {
                format!("the nodes that could hold it are suspect ({})", with_reasons(named, *nodes))
            }
            Cause::LabelForbidden { queue, label, origin } => {
                format!("queue {queue} may not use label {label}, under {origin}")
            }
            Cause::TooLarge { label, resource, largest } => {
                format!(
                    "no usable node{} is large enough; the closest has {}",
                    labelled(label),
                    self.amount(*resource, *largest)
                )
            }
            Cause::Full { label, resource, free, total } => {
                let free = self.amount(*resource, *free);
                let total = self.amount(*resource, *total);
                format!("the nodes{} are full, with {free} free of {total}", labelled(label))
            }
            Cause::Fragmented { free, closest, short } => format!(
                "free room is fragmented: the nodes have {} free in all, but the closest, {closest}, lacks {}",
                self.amounts(free),
                self.amounts(short)
            ),
            Cause::Reserved { node, short } => {
                format!("it has reserved {node}, which still lacks {}", self.amounts(short))
            }
            Cause::ReservedForOther { node, holder } => {
                format!("the room on {node} is reserved for {holder}")
            }
            Cause::Preempting { node, containers } => format!(
                "{} being preempted for it on {node}",
                plural_as(*containers, "container is", "containers are")
            ),
            Cause::LocalityWait { nodes, origin, .. } => {
                format!(
                    "it is holding out for locality, under {origin}, though {} room",
                    plural_as(*nodes, "other node has", "other nodes have")
                )
            }
            Cause::StrictLocality { places } => {
                format!("its locality is strict, and there is no room on {}", places.join(", "))
            }
            Cause::Blacklisted { nodes } => {
                format!("its blacklist rules out the {} with room", plural_as(*nodes, "node", "nodes"))
            }
            Cause::GangIncomplete { size, asked, origin } => {
                format!("its gang of {size}, set by {origin}, is incomplete: it has asked for {asked}")
            }
            Cause::GangDoesNotFit { size, placeable, origin, then } => format!(
                "its gang of {size}, set by {origin}, must start together, and only {placeable} could; after those, {}",
                self.problem(then)
            ),
            Cause::RunningLimit { .. }
            | Cause::MasterLimit { .. }
            | Cause::UserLimit { .. }
            | Cause::QueueMaximum { .. }
            | Cause::QueueRoomHeld { .. }
            | Cause::NodeLimit { .. } => self.limit_problem(cause).unwrap_or_default(),
        }
    }

    fn limit_problem(&self, cause: &Cause) -> Option<String> {
        Some(match cause {
            Cause::RunningLimit { queue, user, running, limit } => {
                let who = queue.as_ref().map_or(format!("user {user}"), |queue| format!("queue {queue}"));
                let running = plural_as(*running as usize, "application", "applications");
                format!("{who} is running {running}, and {} allows {}", limit.origin, limit.value)
            }
            Cause::MasterLimit { queue, user, resource, used, limit, fraction, .. } => {
                let whose = user
                    .as_ref()
                    .map_or(format!("queue {queue}"), |user| format!("user {user} in queue {queue}"));
                let [used, limit, size] =
                    [*used, *limit, self.size.get(*resource)].map(|amount| self.amount(*resource, amount));
                format!(
                    "the AM limit of {whose} is {limit}; ApplicationMasters hold {used} of it, and this one needs {size}. \
                     The limit follows from {} = {}",
                    fraction.origin, fraction.value
                )
            }
            Cause::UserLimit { queue, user, resource, used, limit, setting, .. } => {
                let [used, limit] = [*used, *limit].map(|amount| self.amount(*resource, amount));
                format!(
                    "user {user} holds {used} in queue {queue}, over the user limit of {limit}, which follows from {} = {}",
                    setting.origin, setting.value
                )
            }
            Cause::QueueMaximum { queue, resource, used, limit, origin, .. } => {
                let [used, limit] = [*used, *limit].map(|amount| self.amount(*resource, amount));
                format!("queue {queue} holds {used} of its maximum of {limit}, set by {origin}")
            }
            Cause::QueueRoomHeld { queue, holder, origin } => {
                format!(
                    "what is left below the maximum of queue {queue}, set by {origin}, is reserved for {holder}"
                )
            }
            Cause::NodeLimit { nodes, resource, limit, .. } => {
                let amount = resource
                    .map_or(plural_as(limit.value as usize, "container", "containers"), |resource| {
                        self.amount(resource, limit.value)
                    });
                format!(
                    "{} room, but there it would pass its node limit of {amount}, set by {}",
                    plural_as(*nodes, "node has", "nodes have"),
                    limit.origin
                )
            }
            _ => return None,
        })
    }

    fn remedy(&self, cause: &Cause) -> String {
        let or_wait = |changes: &[Change], wait: &str| match changes
            .iter()
            .map(Change::to_string)
            .collect::<Vec<_>>()
        {
            changes if changes.is_empty() => format!("wait for {wait} to end"),
            changes => format!("{}, or wait for {wait} to end", changes.join(" and ")),
        };
        match cause {
            Cause::Recovering { remaining, origin, .. } => {
                format!("wait at most {} s, under {origin}", remaining.as_millis().div_ceil(1000))
            }
            Cause::NoUsableNode { label, .. } => format!("start or repair a NodeManager{}", labelled(label)),
            Cause::SuspectNodes { .. } => "repair those nodes, or wait for room on another".to_owned(),
            Cause::LabelForbidden { label, origin, .. } => format!("add {label} to {}", origin.key),
            Cause::RunningLimit { running, limit, .. } => or_wait(
                &[Change { origin: limit.origin.clone(), to: (running + 1).to_string() }],
                "another application",
            ),
            Cause::MasterLimit { change, .. } => or_wait(change.as_slice(), "another application"),
            Cause::UserLimit { changes, .. } => or_wait(changes, "some of the user's containers"),
            Cause::QueueMaximum { change, .. } => {
                or_wait(change.as_slice(), "some of the queue's containers")
            }
            Cause::QueueRoomHeld { origin, .. } => {
                format!("raise {}, or wait for some of the queue's containers to end", origin.key)
            }
            Cause::TooLarge { resource, largest, .. } => {
                format!("ask for at most {}, or add a larger node", self.amount(*resource, *largest))
            }
            Cause::Full { .. } | Cause::Fragmented { .. } | Cause::Reserved { .. } if self.could_preempt => {
                "wait for containers to end, or set yarn.resourcemanager.scheduler.monitor.enable to true, \
                 so that preemption returns its queue's guarantee"
                    .to_owned()
            }
            Cause::Full { .. } | Cause::ReservedForOther { .. } => {
                "add a node, or wait for containers to end".to_owned()
            }
            Cause::Fragmented { short, .. } | Cause::Reserved { short, .. } => {
                format!("ask for {} less, or wait for containers to end there", self.amounts(short))
            }
            Cause::Preempting { .. } => "wait for the preemption to finish".to_owned(),
            Cause::LocalityWait { remaining, origin, .. } => {
                format!("wait {} ms, or lower {}", remaining.as_millis(), origin.key)
            }
            Cause::StrictLocality { .. } => "relax its locality, or wait for room there".to_owned(),
            Cause::Blacklisted { .. } => "take one off its blacklist, or wait for room elsewhere".to_owned(),
            Cause::NodeLimit { resource, limit, needed, .. } => {
                let to = resource.map_or(needed.to_string(), |resource| self.amount(resource, *needed));
                or_wait(&[Change { origin: limit.origin.clone(), to }], "some of its own containers")
            }
            Cause::GangIncomplete { size, asked, origin } => {
                format!("ask for {} more, or lower {} to {asked}", u64::from(*size) - asked, origin.key)
            }
            Cause::GangDoesNotFit { placeable: 0, then, .. } => self.remedy(then),
            Cause::GangDoesNotFit { placeable, origin, .. } => {
                format!("lower {} to {placeable}, or wait until all of it fits", origin.key)
            }
        }
    }
}

fn with_reasons(named: &[(NodeId, String)], nodes: usize) -> String {
    let mut reasons: Vec<_> = named.iter().map(|(node, reason)| format!("{node}: {reason}")).collect();
    reasons.extend((nodes > named.len()).then(|| format!("and {} more", nodes - named.len())));
    reasons.join("; ")
}

fn labelled(label: &str) -> String {
    if label.is_empty() { String::new() } else { format!(" with label {label}") }
}
