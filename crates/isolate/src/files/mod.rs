//! File operations in the node's local, log and state directories.
//!
//! Users can change what is in those directories at any moment, so nothing here follows a symbolic link.

mod lock;
mod node_dirs;
mod ops;
mod size;
mod state;
mod tree;
mod writers;

pub use lock::lock_within;
pub(crate) use node_dirs::NodeDirs;
pub use ops::{FileEntry, FileOp};
pub use size::{FILE_CACHE, Tree, TreeSize};
pub use state::open_private_dir;
pub(crate) use state::open_state;
pub(crate) use tree::remove_path;
pub use writers::OpenFile;
