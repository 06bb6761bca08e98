//! The system calls that have no safe wrapper. All of the crate's `unsafe` code is here, except the init's.

mod bpf;
mod heap;
mod process;
mod spawn;

pub use bpf::{Instruction, attach_device_filter, copy_device_filters};
pub use heap::{keep_heap_small, trim_heap};
pub use process::{
    Children, become_reaper, discard_dead_children, kill, kill_group, listen_for_child_exits,
    peek_at_children, peer_pid, reap, reset_signal_actions,
};
pub use spawn::{CStringArray, SingleThread, exec};
