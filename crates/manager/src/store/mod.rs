//! What outlives the ResourceManager.
//!
//! Live applications and a few small things are named records in a [`Backend`], which is read whole at
//! start-up. Finished applications move on to the [`History`], which never is.

mod application;
mod database;
mod error;
mod folder;
mod history;
mod local;
mod records;
mod seal;
mod tasks;
mod writer;

use std::collections::BTreeMap;

use bytes::Bytes;

pub use self::application::{Stored, encode as encode_application};
pub use self::error::Error;
pub use self::folder::Folder;
pub use self::history::{Detail, History};
pub use self::local::{Forgetful, Local};
pub use self::records::{Labels, Loaded, Name, load};
pub use self::seal::seal;
pub use self::tasks::{TaskPage, TaskRecords};
pub use self::writer::{Commits, Mark, Progress, Store};

/// New contents by the name of their record. `None` deletes it.
pub type Changes = BTreeMap<String, Option<Bytes>>;

/// Where records are kept. One thread calls it, and may be blocked.
pub trait Backend: Send + 'static {
    /// Every record, with its name.
    fn load(&mut self) -> Result<Vec<(String, Bytes)>, Error>;

    /// Returns once all are durable. After an error each record is whole, either old or new, and the same
    /// changes are offered again.
    fn commit(&mut self, changes: &Changes) -> Result<(), Error>;

    /// How many finished applications stay here as well as in the history, for another ResourceManager.
    fn results_kept(&self) -> usize {
        0
    }
}
