//! A network of its own, for a test whose programs listen on every address and cannot be told otherwise.

pub mod hosts;

use std::process::Command;
use std::thread;

use nix::sched::{CloneFlags, unshare};

use super::{Run, is_root};

/// Runs `test` on a thread that has only loopback and the host name `localhost`. The processes that it starts
/// inherit both.
#[track_caller]
pub fn with_only_loopback(test: impl FnOnce() + Send) {
    if !is_root("a network namespace") {
        return;
    }
    let enter_and_run = || {
        unshare(CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWUTS).unwrap();
        nix::unistd::sethostname("localhost").unwrap();
        Command::new("ip").args(["link", "set", "lo", "up"]).finish().success();
        test();
    };
    thread::scope(|scope| scope.spawn(enter_and_run).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic));
}
