//! Waiting for descriptors with `poll`. A wait can end early with nothing ready, so callers loop.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};

pub fn readable(fd: BorrowedFd<'_>) -> PollFd<'_> {
    PollFd::from_borrowed_fd(fd, PollFlags::IN)
}

/// Waits until a descriptor is ready or `timeout` has passed, and returns which of `slots` are ready.
///
/// An empty slot is never ready. The `others` only end the wait.
pub fn wait_for<'a, const N: usize>(
    slots: [Option<PollFd<'a>>; N],
    others: impl IntoIterator<Item = PollFd<'a>>,
    timeout: Option<Duration>,
) -> [bool; N] {
    let mut fds: Vec<_> = slots.iter().flatten().cloned().chain(others).collect();
    poll(&mut fds, timeout);
    let mut ready = fds.iter().map(|fd| !fd.revents().is_empty());
    slots.map(|slot| slot.is_some() && ready.next() == Some(true))
}

/// Whether `fd` has one of `events`, a hang-up or an error within `timeout`.
pub fn is_ready_within(fd: impl AsFd, events: PollFlags, timeout: Duration) -> bool {
    let mut fds = [PollFd::new(&fd, events)];
    poll(&mut fds, Some(timeout));
    !fds[0].revents().is_empty()
}

fn poll(fds: &mut [PollFd<'_>], timeout: Option<Duration>) {
    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    let _ = rustix::event::poll(fds, timeout.as_ref());
}
