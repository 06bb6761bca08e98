//! The state that outlives the ResourceManager's process.
//!
//! Live applications, nodes, labels and keys are named records in a [`Backend`], which is read whole at
//! start-up. The core writes them through a [`Store`]. Finished applications move on to the [`History`],
//! which is only ever read in parts.

mod application;
mod database;
mod error;
mod history;
mod local;
mod name;
mod node;
mod records;
mod seal;
mod state_dir;
mod tasks;
mod writer;
mod zookeeper;

use std::collections::BTreeMap;

use bytes::Bytes;

pub use self::application::{Detail, StoredApplication, encode as encode_application};
pub use self::error::Error;
pub use self::history::History;
pub use self::local::{LocalBackend, NullBackend};
pub use self::name::RecordName;
pub use self::node::{StoredDrain, StoredNode};
pub use self::records::{StoredLabels, StoredState, load};
pub use self::seal::seal;
pub use self::state_dir::StateDir;
pub use self::tasks::{SaveTasksError, TaskPage, TaskRecords};
pub use self::writer::{CommitId, CommitStats, CommitWatcher, Store, Unavailable};
pub use self::zookeeper::ZooKeeperBackend;

/// The new contents of records, by their names. `None` deletes a record.
pub type Changes = BTreeMap<String, Option<Bytes>>;

/// Where records are kept. Only one thread calls a backend, and the calls may block.
pub trait Backend: Send + 'static {
    /// Returns every record with its name.
    fn load(&mut self) -> Result<Vec<(String, Bytes)>, Error>;

    /// Returns once all the changes are durable. After an error each record must be whole, either old or new,
    /// and the store offers the same changes again.
    fn commit(&mut self, changes: &Changes) -> Result<(), Error>;

    /// How many finished applications stay here as well as in the history, for another ResourceManager.
    fn finished_kept(&self) -> usize {
        0
    }
}
