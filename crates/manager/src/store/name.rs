//! The names under which records are stored.

use std::fmt;

use mohair_model::{ApplicationId, NodeId};
use mohair_web::segment;

pub const TASKS_PREFIX: &str = "tasks_";

/// Identifies a record. Its text form is the record's key in the backend.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RecordName {
    Application(ApplicationId),
    /// A node that is registered, and is therefore worth waiting for after a restart.
    Node(NodeId),
    /// Says that an application's masters keep a record of its tasks.
    Tasks(ApplicationId),
    TaskPage(ApplicationId, u32),
    Labels,
    Keys,
}

impl fmt::Display for RecordName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Application(id) => id.fmt(f),
            Self::Node(id) => write!(f, "node_{}_{}", segment(&id.host), id.port),
            Self::Tasks(id) => write!(f, "{}{id}", TASKS_PREFIX),
            Self::TaskPage(id, number) => write!(f, "{}{id}-{number}", TASKS_PREFIX),
            Self::Labels => f.write_str("labels"),
            Self::Keys => f.write_str("keys"),
        }
    }
}
