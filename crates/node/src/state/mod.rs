//! What a node stores so that its next run can carry on. Only whoever starts the node can read it.
//!
//! ```text
//! <recovery.dir>/mohair-node/label.json       the format's version, and whose directory this is
//! <recovery.dir>/mohair-node/journal-{a,b}    ports, keys, applications and containers
//! <recovery.dir>/mohair-node/containers/      the launcher's records
//! ```

mod dir;
mod journal;
mod label;
mod migration;
mod ownership;
mod records;
mod repair;

pub(crate) use self::dir::StateDir;
pub(crate) use self::journal::Journal;
pub(crate) use self::ownership::Ownership;
pub(crate) use self::records::*;
