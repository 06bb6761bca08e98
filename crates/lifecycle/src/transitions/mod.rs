//! The changes that concern several parts of the core at once, as functions over the whole `ClusterState`.
//!
//! Each module uses only those listed below it, except that the end of a master's container ends its attempt.
//!
//! | Module | Job |
//! |---|---|
//! | `masters` | A master's asks, releases and resizes, and the reply to them |
//! | `heartbeats` | What a node says of its containers, and the reply to it |
//! | `nodes` | A node's registration, health, silence and departure |
//! | `recovery` | Carrying on after a restart of the ResourceManager |
//! | `suspects` | Keeping new containers off nodes that seem to be broken |
//! | `attempts` | The start and the end of attempts, and the end of applications |
//! | `containers` | A container from its grant to its exit |
//! | `records` | When an application is stored, and when it retires |
//!
//! None of these functions schedules. `Cluster` does that once the whole of an event has been applied.

pub(crate) mod attempts;
pub(crate) mod containers;
pub(crate) mod heartbeats;
pub(crate) mod masters;
pub(crate) mod nodes;
pub(crate) mod records;
pub(crate) mod recovery;
pub(crate) mod suspects;
