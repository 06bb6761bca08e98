//! An application as one record.

mod format;
mod read;
mod write;

use bytes::Bytes;
use mohair_lifecycle::Application;

pub use self::read::decode;
pub use self::write::encode;

#[derive(Debug)]
pub struct Stored {
    pub application: Application,
    /// How to start its master: a `ContainerLaunchContext`.
    pub launch: Option<Bytes>,
}
