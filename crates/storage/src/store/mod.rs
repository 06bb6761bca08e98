//! Files in the stores that Hadoop's URLs name. Every call blocks, and must be made outside an async runtime.
//!
//! [`Stores`] turns a URL into a [`StorePath`], which passes each operation to `disk`, `hdfs`, `s3` or
//! `relay`.

mod check;
mod disk;
mod file;
mod hdfs;
mod path;
mod relay;
mod retry;
mod s3;
mod settings;
mod stores;
mod viewfs;

pub use self::check::check;
pub use self::file::FileStatus;
pub(crate) use self::file::TEMP_SUFFIX;
pub use self::path::StorePath;
pub use self::relay::Relay;
pub use self::retry::with_jitter;
pub use self::stores::Stores;
