//! Making a process, and replacing its program.

use std::cell::Cell;
use std::ffi::CStr;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::panic::{self, AssertUnwindSafe};

use rustix::io::Errno;

use super::process::check;

/// Proof that this process has one thread, so that a forked child may do anything its parent could.
///
/// It is neither `Send` nor `Sync`, and the code that holds it starts no thread.
#[derive(Clone, Copy, Debug)]
pub struct SingleThread(std::marker::PhantomData<*const ()>);

impl SingleThread {
    pub fn check() -> io::Result<Self> {
        match std::fs::read_dir("/proc/self/task")?.count() {
            1 => Ok(Self(std::marker::PhantomData)),
            _ => Err(io::Error::other("threads were started before it")),
        }
    }

    /// Runs `child` in a new process that keeps only the standard descriptors and `keep`.
    ///
    /// The process starts in the v2 `cgroup` if the kernel supports that, and `child` is told whether it did.
    /// The process exits when `child` returns, so the owners of the closed descriptors are never dropped.
    pub fn fork(
        self,
        keep: &[BorrowedFd<'_>],
        cgroup: Option<BorrowedFd<'_>>,
        child: impl FnOnce(bool),
    ) -> io::Result<u32> {
        let (pid, in_cgroup) = match cgroup.map(|cgroup| self.clone_into(cgroup)) {
            Some(Ok(pid)) => (pid, true),
            // Linux before 5.7 and some seccomp filters refuse clone3, so any failure falls back to fork. A
            // real fault of the cgroup shows again when the child joins it.
            // SAFETY: there is no other thread, so the child inherits no held lock.
            _ => (check(unsafe { libc::fork() }.into())?, false),
        };
        if pid != 0 {
            return Ok(pid);
        }
        close_all_but(keep);
        let panicked = panic::catch_unwind(AssertUnwindSafe(|| child(in_cgroup))).is_err();
        // SAFETY: `_exit` has no preconditions. Unlike `exit`, it leaves the parent's buffers and exit
        // handlers alone.
        unsafe { libc::_exit(panicked.into()) }
    }

    /// Forks directly into `cgroup`. That avoids a move, which after an idle period waits milliseconds for
    /// RCU.
    fn clone_into(self, cgroup: BorrowedFd<'_>) -> io::Result<u32> {
        let args = clone_args(0, Some(cgroup));
        // SAFETY: `args` outlives the call and shares nothing with the child, which makes this a fork.
        // The C library's fork handlers are skipped; with one thread they have no lock to repair.
        check(unsafe { libc::syscall(libc::SYS_clone3, args.as_ptr(), size_of_val(&args)) })
    }

    /// Runs `child` in a new process that borrows this one's memory and stack, and waits until it has
    /// replaced its program or returned. That costs a fraction of a fork. The `cgroup` is as for a fork.
    ///
    /// `child` must not allocate, since it may be killed at any moment, and the parent continues with the
    /// same heap.
    pub fn vfork<T: Copy>(
        self,
        cgroup: Option<BorrowedFd<'_>>,
        child: impl Fn(bool) -> T,
    ) -> io::Result<(u32, Option<T>)> {
        let returned = Cell::new(None);
        let args = clone_args((libc::CLONE_VM | libc::CLONE_VFORK) as u64, cgroup);
        let pid = clone_and_call(&args, &|| {
            // Mohair's descriptors are all close-on-exec already, but those of the C library's plug-ins may
            // not be.
            // SAFETY: the call takes no pointer, and closes nothing before an exec.
            unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) };
            returned.set(Some(child(cgroup.is_some())));
        })?;
        Ok((pid, returned.get()))
    }

    /// Closes the descriptors that the daemon had itself inherited without close-on-exec. Call it at the very
    /// start of the process, before anything owns a descriptor.
    pub fn close_inherited(self) {
        close_all_but(&[]);
    }
}

/// The kernel's `struct clone_args`, with only the flags, the exit signal and the cgroup set.
fn clone_args(flags: u64, cgroup: Option<BorrowedFd<'_>>) -> [u64; 11] {
    const CLONE_INTO_CGROUP: u64 = 1 << 33;
    let (into, cgroup) = cgroup.map_or((0, 0), |fd| (CLONE_INTO_CGROUP, fd.as_raw_fd() as u64));
    [flags | into, 0, 0, 0, libc::SIGCHLD as u64, 0, 0, 0, 0, 0, cgroup]
}

/// Calls `clone3` in assembly. The C library has no wrapper, and a child that shares the stack cannot return
/// from `syscall`.
#[cfg(target_arch = "x86_64")]
fn clone_and_call(args: &[u64; 11], child: &dyn Fn()) -> io::Result<u32> {
    extern "C" fn enter(child: &&dyn Fn()) -> ! {
        child();
        // SAFETY: `_exit` has no preconditions.
        unsafe { libc::_exit(1) }
    }
    let result: i64;
    // SAFETY: the parent is suspended until the child has exec'd or exited. The child uses only the stack
    // below the parent's, as a call would, and never returns into its frames. No signal handler is installed.
    unsafe {
        std::arch::asm!(
            "syscall",
            "test rax, rax",
            "jnz 2f",
            "mov rdi, r12",
            "call {enter}",
            "2:",
            enter = sym enter,
            inlateout("rax") libc::SYS_clone3 => result,
            in("rdi") args.as_ptr(),
            in("rsi") size_of_val(args),
            in("r12") &raw const child,
            clobber_abi("C"),
        );
    }
    u32::try_from(result).map_err(|_| io::Error::from_raw_os_error(-result as i32))
}

#[cfg(not(target_arch = "x86_64"))]
fn clone_and_call(_: &[u64; 11], _: &dyn Fn()) -> io::Result<u32> {
    Err(io::ErrorKind::Unsupported.into())
}

/// A list of strings, as `exec` takes them.
#[derive(Debug)]
pub struct CStringArray {
    _text: Vec<u8>,
    /// A pointer to each string in `_text`, and then null.
    pointers: Vec<*const libc::c_char>,
}

impl CStringArray {
    /// Builds the list. Each string is the concatenation of its parts, and must not contain a NUL byte.
    pub fn new<'a, const N: usize>(words: impl Iterator<Item = [&'a [u8]; N]>) -> io::Result<Self> {
        let mut text = Vec::new();
        let mut starts = Vec::new();
        for parts in words {
            if parts.iter().any(|part| part.contains(&0)) {
                return Err(io::Error::other("an argument or a variable holds a NUL byte"));
            }
            starts.push(text.len());
            parts.iter().for_each(|part| text.extend_from_slice(part));
            text.push(0);
        }
        let pointers = starts.into_iter().map(|start| text[start..].as_ptr().cast());
        Ok(Self { pointers: pointers.chain([std::ptr::null()]).collect(), _text: text })
    }
}

/// Replaces this program. A file that the kernel cannot run is given to `sh`.
pub fn exec(path: &CStr, argv: &CStringArray, env: &CStringArray) -> Errno {
    // SAFETY: both lists end in null, and their strings in NUL.
    unsafe { libc::execvpe(path.as_ptr(), argv.pointers.as_ptr(), env.pointers.as_ptr()) };
    Errno::from_raw_os_error(nix::Error::last_raw())
}

fn close_all_but(keep: &[BorrowedFd<'_>]) {
    let mut kept: Vec<u32> = keep.iter().map(|fd| fd.as_raw_fd().unsigned_abs()).collect();
    kept.sort_unstable();
    let mut first = 3;
    for fd in kept.into_iter().chain([u32::MAX]) {
        if fd > first {
            close_range(first, fd - 1);
        }
        first = first.max(fd.saturating_add(1));
    }
}

fn close_range(first: u32, last: u32) {
    // SAFETY: both callers run where no owner of these descriptors will use or drop them.
    if unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) } == 0 {
        return;
    }
    // Linux before 5.9 has no `close_range`.
    for fd in crate::processes::numbered_entries("/proc/self/fd") {
        if (first..=last).contains(&fd) {
            // SAFETY: as above.
            unsafe { libc::close(fd.cast_signed()) };
        }
    }
}
