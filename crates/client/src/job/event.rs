//! The events that a running job sends to its caller.

use bytes::Bytes;
use mohair_model::{ContainerId, Exit, NodeId};

/// One of a container's two outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Stream {
    Stdout,
    Stderr,
}

/// What happens while a job runs.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the variants say what their fields are")]
pub enum Event {
    /// A container was granted, and handed to its node.
    Granted(ContainerId),
    /// Whole lines. Only the end of a stream, or a line of many megabytes, can lack its newline.
    Output { container: ContainerId, stream: Stream, bytes: Bytes },
    /// A container has ended, and the rest of its output waits for a node that does not answer.
    OutputDelayed { node: NodeId, reason: String },
    /// The rest of a container's output is out of reach. Its exit then counts as a failure.
    OutputLost { container: ContainerId, reason: String },
    /// The last event of a container that never started. Another container takes its place.
    Replaced { container: ContainerId, node: NodeId, exit: Exit },
    /// The last event of any other container.
    Exited { container: ContainerId, exit: Exit },
}
