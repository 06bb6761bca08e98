//! Supervises a container that Docker runs.
//!
//! Docker is needed only to start the container (`launch`). From then on the supervisor talks to the
//! container's `init`, and the program is in a cgroup beneath the node's, like a plain process (`container`).

mod container;
mod daemon;
mod init;
mod launch;
mod pull;

pub(super) use container::supervise;
