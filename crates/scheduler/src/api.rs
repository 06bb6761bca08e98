//! What goes into the scheduler, and what comes out.

use std::sync::Arc;
use std::time::Duration;

use mohair_model::{
    Allocation, ApplicationId, AttemptId, ContainerId, ContainerSize, NodeId, Origin, Resources, Timestamp,
};

/// The place of an [`AskRow`] that counts all the containers wanted.
pub const ANY: &str = "*";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeSpec {
    pub id: NodeId,
    /// Starts with `/`.
    pub rack: String,
    pub capacity: Resources,
    /// A label that the cluster does not have counts as none.
    pub label: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Submission {
    pub id: ApplicationId,
    pub user: String,
    /// The primary group first.
    pub groups: Vec<String>,
    /// Empty or `default` leaves the choice to the rules.
    pub queue: String,
    pub name: String,
    pub priority: Option<i32>,
    pub tags: Vec<String>,
    pub lifetime: Option<Duration>,
    /// `None` for an unmanaged ApplicationMaster.
    pub master: Option<MasterAsk>,
    /// The label of its asks that name none.
    pub label: Option<String>,
    /// It was admitted to `queue` before a restart, so rules, ACLs, states and limits do not apply again.
    pub recovered: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MasterAsk {
    pub size: Resources,
    pub label: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Admission {
    /// The full path.
    pub queue: Arc<str>,
    pub priority: i32,
    pub lifetime: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AttemptSpec {
    pub id: AttemptId,
    /// It takes over the previous attempt's containers, which then count toward its gang.
    pub keeps_containers: bool,
    /// Nodes that its master should keep off. Ignored when no other node could hold the master.
    pub avoid: Vec<NodeId>,
    /// Its master was running before a restart: it needs no container, and no limit holds it back.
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

/// After a restart, `nodes` have yet to say what they hold. They are waited for at most `until`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hold {
    pub nodes: usize,
    pub until: Timestamp,
    pub origin: Origin,
}

/// What else a grant's ask said, so that it can be made again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Terms {
    /// Its application wants its containers together.
    pub is_gang: bool,
    pub(crate) label: Option<Arc<str>>,
    /// Hosts and racks, if no others will do.
    pub(crate) only_at: Vec<Arc<str>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision {
    Granted(Allocation, Terms),
    /// An unmanaged master may now register.
    Activated(AttemptId),
    /// A container is now charged this size.
    Resized {
        container: ContainerId,
        size: Arc<ContainerSize>,
    },
    /// It will be killed at `kill_at`, unless the warning is withdrawn.
    PreemptionWarned {
        container: ContainerId,
        kill_at: Timestamp,
    },
    PreemptionWithdrawn(ContainerId),
    /// Kill it. It holds its space until it is released.
    Preempted {
        container: ContainerId,
        diagnostics: String,
    },
}

impl Submission {
    /// An application with an unmanaged master and no special wishes.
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
    /// `count` containers on any node.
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
