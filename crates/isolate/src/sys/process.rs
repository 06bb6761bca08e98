//! Signals, child processes and socket peers.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;

use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use crate::container::WaitStatus;

pub(super) fn check(result: libc::c_long) -> io::Result<u32> {
    u32::try_from(result).map_err(|_| io::Error::last_os_error())
}

/// The process at the other end of a Unix socket, or zero if it is unknown or outside this PID namespace.
pub fn peer_pid(socket: BorrowedFd<'_>) -> u32 {
    // rustix's wrapper cannot return a pid of zero.
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut length = size_of_val(&peer) as libc::socklen_t;
    let level = libc::SOL_SOCKET;
    let option = libc::SO_PEERCRED;
    // SAFETY: `peer` has the length given.
    unsafe { libc::getsockopt(socket.as_raw_fd(), level, option, (&raw mut peer).cast(), &raw mut length) };
    peer.pid.unsigned_abs()
}

/// Gives every signal its default action. Ignored signals would otherwise stay ignored across exec.
pub fn reset_signal_actions() {
    // The kernel's `struct sigaction`, with no flags, no mask and the default action.
    let default = [0_u64; 4];
    let mask_bytes = size_of::<u64>();
    for signal in 1..=libc::SIGRTMAX() {
        // The C library refuses two signals that it reserves, and that its own `posix_spawn` leaves ignored.
        // SAFETY: `default` outlives the call and installs no handler. SIGKILL and SIGSTOP fail harmlessly.
        unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, default.as_ptr(), 0_usize, mask_bytes) };
    }
}

/// Chooses whether the kernel discards this process's dead children or keeps them for `wait`.
pub fn discard_dead_children(discard: bool) {
    // SAFETY: no handler is installed.
    unsafe { libc::signal(libc::SIGCHLD, if discard { libc::SIG_IGN } else { libc::SIG_DFL }) };
}

/// Signals one process, which may have gone already.
pub fn kill(pid: u32, signal: i32) {
    // A process outside this PID namespace is listed as 0, which `kill` would take for the caller's own
    // group.
    if let Ok(pid @ 1..) = i32::try_from(pid) {
        // SAFETY: the call takes no pointer.
        unsafe { libc::kill(pid, signal) };
    }
}

/// Signals the process group that `leader` started.
pub fn kill_group(leader: u32, signal: i32) {
    if let Ok(leader @ 2..) = i32::try_from(leader) {
        // SAFETY: the call takes no pointer.
        unsafe { libc::killpg(leader, signal) };
    }
}

/// The state of this process's children.
#[derive(Debug)]
pub enum Children {
    None,
    AllRunning,
    /// This child has ended. It stays in `/proc` until it is given to [`reap`].
    Dead(u32, WaitStatus),
}

pub fn peek_at_children() -> Children {
    let mut info = MaybeUninit::<libc::siginfo_t>::zeroed();
    let flags = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT | libc::__WALL;
    // SAFETY: `info` has room for what the kernel writes.
    if unsafe { libc::waitid(libc::P_ALL, 0, info.as_mut_ptr(), flags) } != 0 {
        return Children::None;
    }
    // SAFETY: zeroes are a valid `siginfo_t`, and `waitid` fills in only the SIGCHLD part of its union.
    let (pid, how, number) = unsafe {
        let info = info.assume_init();
        (info.si_pid().unsigned_abs(), info.si_code, info.si_status())
    };
    match (pid, how) {
        (0, _) => Children::AllRunning,
        (_, libc::CLD_EXITED) => Children::Dead(pid, WaitStatus::Code(number)),
        _ => Children::Dead(pid, WaitStatus::Signal(number)),
    }
}

/// What a dead process and the children it had waited for consumed.
#[derive(Debug)]
pub struct ResourceUsage {
    pub cpu: Duration,
    /// The peak of the largest process among them.
    pub peak_resident_bytes: u64,
}

/// Waits for the child `pid` and removes it from the process table.
pub fn reap(pid: u32) -> ResourceUsage {
    let mut usage = MaybeUninit::<libc::rusage>::zeroed();
    // SAFETY: `usage` has room for what the kernel writes, and zeroes are valid if it writes nothing.
    let usage = unsafe {
        libc::wait4(pid.cast_signed(), std::ptr::null_mut(), libc::__WALL, usage.as_mut_ptr());
        usage.assume_init()
    };
    let duration = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
    ResourceUsage {
        cpu: duration(usage.ru_utime) + duration(usage.ru_stime),
        peak_resident_bytes: usage.ru_maxrss as u64 * 1024,
    }
}

/// Makes this process the parent of every orphaned descendant, so that none escapes.
pub fn become_reaper() -> io::Result<()> {
    Ok(rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?)
}

/// A descriptor that is ready when a child of this process has ended.
pub fn listen_for_child_exits() -> nix::Result<SignalFd> {
    discard_dead_children(false);
    let signals = SigSet::from(Signal::SIGCHLD);
    signals.thread_block()?;
    SignalFd::with_flags(&signals, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)
}
