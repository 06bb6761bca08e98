//! What goes into the scheduler, and what comes out.

use std::sync::Arc;
use std::time::Duration;

use mohair_model::{
    Allocation, ApplicationId, AttemptId, ContainerId, ContainerSize, NodeId, Origin, Resources, Timestamp,
};

/// The place of an [`AskRow`] that counts all the containers wanted.
pub const ANY: &str = "*";

/// A node that joins the cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeSpec {
    pub id: NodeId,
    /// The name of a rack starts with `/`.
    pub rack: String,
    pub capacity: Resources,
    /// A label that the cluster does not have counts as none.
    pub label: String,
}

/// What the scheduler needs to know of an application to admit it to a queue.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Submission {
    pub id: ApplicationId,
    pub user: String,
    /// The user's groups, with the primary group first.
    pub groups: Vec<String>,
    /// An empty name or `default` leaves the choice of queue to the placement rules.
    pub queue: String,
    pub name: String,
    pub priority: Option<i32>,
    pub tags: Vec<String>,
    pub lifetime: Option<Duration>,
    /// The master's container, or `None` for an unmanaged master.
    pub master: Option<MasterAsk>,
    /// The node label for those of the application's asks that name none.
    pub label: Option<String>,
    /// The application was admitted to `queue` before a restart, so placement rules, ACLs, queue states and limits
    /// do not apply again.
    pub recovered: bool,
}

/// The container that an application's master needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MasterAsk {
    pub size: Resources,
    pub label: Option<String>,
}

/// The terms on which a queue took an application.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Admission {
    /// The full path of the queue that took the application.
    pub queue: Arc<str>,
    pub priority: i32,
    pub lifetime: Option<Duration>,
}

/// An attempt that starts, or that carries on after a restart.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AttemptSpec {
    pub id: AttemptId,
    /// The attempt takes over the previous attempt's containers, which then count toward its gang.
    pub keeps_containers: bool,
    /// Nodes that the master should keep off. They are used anyway if no other node could hold the master.
    pub avoid: Vec<NodeId>,
    /// The master was running before a restart, so it needs no container, and no limit holds it back.
    pub resumed: bool,
}

/// One of Hadoop's `ResourceRequest`s. It replaces the row with the same priority, request id and place.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AskRow {
    /// A lower number is served first.
    pub priority: i32,
    pub request_id: i64,
    /// A host, a rack (which starts with `/`), or [`ANY`].
    pub place: String,
    pub size: Resources,
    pub count: u32,
    /// When false, this row only counts what the more specific rows ask for.
    pub relax_locality: bool,
    pub label: Option<String>,
}

/// A pause in granting after a restart, while this many `nodes` have yet to report their containers. It lasts at
/// most `until`, a limit that the setting in `origin` gives.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hold {
    pub nodes: usize,
    pub until: Timestamp,
    pub origin: Origin,
}

/// What a granted ask said besides its size, so that the ask can be made again if the grant is retracted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Terms {
    /// The application wants its containers together.
    pub is_gang: bool,
    pub(crate) label: Option<Arc<str>>,
    /// The hosts and racks that the ask named, if no others will do.
    pub(crate) only_at: Vec<Arc<str>>,
}

/// What the scheduler has decided, for its caller to carry out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision {
    /// An ask is granted. The caller fills in the allocation's times and its node's web port.
    Granted(Allocation, Terms),
    /// An unmanaged master may now register.
    Activated(AttemptId),
    /// A container is now charged this size.
    Resized {
        container: ContainerId,
        size: Arc<ContainerSize>,
    },
    /// The container will be preempted at `kill_at`, unless the warning is withdrawn.
    PreemptionWarned {
        container: ContainerId,
        kill_at: Timestamp,
    },
    PreemptionWithdrawn(ContainerId),
    /// The container must be stopped. It stays charged until the caller releases it.
    Preempted {
        container: ContainerId,
        diagnostics: String,
    },
}

impl Submission {
    /// An application with an unmanaged master and defaults for everything else.
    pub fn new(id: ApplicationId, user: &str, queue: &str) -> Self {
        Self {
            id,
            user: user.to_owned(),
            groups: Vec::new(),
            queue: queue.to_owned(),
            name: String::new(),
            priority: None,
            tags: Vec::new(),
            lifetime: None,
            master: None,
            label: None,
            recovered: false,
        }
    }
}

impl AttemptSpec {
    pub fn new(id: AttemptId) -> Self {
        Self { id, keeps_containers: false, avoid: Vec::new(), resumed: false }
    }
}

impl AskRow {
    /// A row that asks for `count` containers on any node.
    pub fn anywhere(priority: i32, size: Resources, count: u32) -> Self {
        Self {
            priority,
            request_id: 0,
            place: ANY.to_owned(),
            size,
            count,
            relax_locality: true,
            label: None,
        }
    }
}
