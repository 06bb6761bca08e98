//! What masters and nodes say to the core, and what it answers, free of protobuf.
//!
//! `allocate` calls and heartbeats are numbered. Each quotes the response id of the last reply that its sender
//! got, which tells a new call from the repeat of one whose reply was lost.

pub(crate) mod master;
pub(crate) mod node;

/// Response ids count up and wrap to zero, as Hadoop's do.
pub(crate) fn next_response_id(id: i32) -> i32 {
    id.wrapping_add(1) & i32::MAX
}
