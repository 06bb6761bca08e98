//! Converts between an application and its stored record.

mod format;
mod read;
mod write;

use bytes::Bytes;
use mohair_lifecycle::Application;

pub use self::read::{Detail, decode};
pub use self::write::encode;

#[derive(Debug)]
pub struct StoredApplication {
    pub application: Application,
    /// How to start the application's master, as an encoded `ContainerLaunchContext`.
    pub master_spec: Option<Bytes>,
}
