//! The first process of every Docker container: `init PROGRAM [ARGUMENT...]`.
//!
//! It connects the program to its supervisor directly, so that its output, its signals and its exit status
//! do not pass through the Docker daemon, which may restart. It also holds the program back until the
//! supervisor has put it in its cgroup. It needs no C library, and so runs in any image.

#![no_std]
#![no_main]

mod linux;
mod protocol;

use core::ffi::{CStr, c_char};

use linux::*;

/// The exit code with which Docker's own tools say that the fault is not the program's.
const FAILED: u8 = 125;
/// The search path for an environment without `PATH`.
const DEFAULT_PATH: &[u8] = b"/bin:/usr/bin";
const PATH_BYTES_MAX: usize = 4096;

/// The kernel leaves on the `stack` the count of arguments, the arguments, a null, and the variables.
unsafe extern "C" fn start(stack: *mut usize) -> ! {
    // SAFETY: the layout is as above, and nothing else refers to it.
    let command =
        unsafe { Command { arguments: stack.add(1).cast(), variables: stack.add(*stack + 2).cast() } };
    exit(run(command).unwrap_or(FAILED))
}

/// Forks the program and relays for it. Returns the exit code for Docker to record.
fn run(command: Command) -> Result<u8, u8> {
    let all_signals = set_signal_mask(u64::MAX)?;
    // SAFETY: the only address is that of the signal set, which has the size given.
    let (supervisor, signals) = unsafe {
        // In the host's PID namespace the init is not process 1, so it must ask to adopt orphans.
        call(PRCTL, [PR_SET_CHILD_SUBREAPER, 1])?;
        (
            Supervisor(call(SOCKET, [AF_UNIX.into(), SOCK_STREAM | CLOEXEC])?),
            call(SIGNALFD, [usize::MAX, &raw const all_signals as usize, size_of::<u64>(), CLOEXEC])?,
        )
    };
    // This is a fork, except that the parent waits for the exec. So the child alone reads the first message.
    // SAFETY: the call takes no address, and the child has its own memory.
    match unsafe { call(CLONE, [CLONE_VFORK | usize::from(SIGCHLD)]) }? {
        0 => become_program(&supervisor, command),
        program => Ok(relay(&supervisor, signals, program)),
    }
}

/// Runs in the child: waits for the supervisor, and then execs the program. Returns only if that fails.
fn become_program(supervisor: &Supervisor, command: Command) -> Result<u8, u8> {
    supervisor.connect()?;
    let [stdout, stderr] = supervisor.receive_output()?;
    // SAFETY: none of these takes an address.
    unsafe {
        call(DUP3, [stdout, 1])?;
        call(DUP3, [stderr, 2])?;
        call(SETSID, [])?;
    }
    set_signal_mask(0)?;
    let errno = command.search_and_exec();
    supervisor.report(protocol::NOT_STARTED, errno);
    Err(errno)
}

/// Passes signals to the program and its status to the supervisor, until the supervisor hangs up.
fn relay(supervisor: &Supervisor, signals: usize, program: usize) -> u8 {
    /// The kernel's `struct pollfd`: the descriptor, the events asked for, and those that have occurred.
    #[repr(C)]
    struct Poll(i32, i16, i16);

    let mut exit_code = None;
    loop {
        let mut polls = [supervisor.0, signals].map(|fd| Poll(fd as i32, POLLIN, 0));
        // SAFETY: the list has the length given.
        let _ = unsafe { call(PPOLL, [polls.as_mut_ptr() as usize, polls.len()]) };
        // Once the program has been reaped, its id may be another process's.
        let signal_program = |signal: u8| {
            if exit_code.is_none() {
                // SAFETY: the call takes no address.
                let _ = unsafe { call(KILL, [program.wrapping_neg(), signal.into()]) };
            }
        };
        if polls[0].2 != 0 {
            let Some([signal]) = read(supervisor.0) else {
                signal_program(SIGKILL);
                return exit_code.unwrap_or(128 + SIGKILL);
            };
            signal_program(signal);
        }
        if polls[1].2 != 0 {
            // The kernel's `struct signalfd_siginfo`, which starts with the number.
            match read::<128>(signals) {
                Some([SIGCHLD, ..]) => exit_code = reap(supervisor, program).or(exit_code),
                Some([signal, ..]) => {
                    supervisor.report(protocol::FORWARDED, signal);
                    signal_program(signal);
                }
                None => {}
            }
        }
    }
}

/// Reaps every dead child. If the program is among them, reports its status, and returns its code as a shell
/// would.
fn reap(supervisor: &Supervisor, program: usize) -> Option<u8> {
    let mut exit_code = None;
    let mut status = 0_u32;
    // SAFETY: `status` has room for what the kernel writes.
    while let Ok(child @ 1..) = unsafe { call(WAIT4, [usize::MAX, &raw mut status as usize, WNOHANG]) } {
        if child == program {
            let (kind, number, code) = match (status & 0x7f) as u8 {
                0 => (protocol::EXITED, (status >> 8) as u8, (status >> 8) as u8),
                signal => (protocol::KILLED, signal, 128 + signal),
            };
            supervisor.report(kind, number);
            exit_code = Some(code);
        }
    }
    exit_code
}

fn set_signal_mask(mask: u64) -> Result<u64, u8> {
    // SAFETY: the mask has the size given.
    unsafe { call(SIGPROCMASK, [SIG_SETMASK, &raw const mask as usize, 0, size_of::<u64>()]) }.map(|_| mask)
}

fn read<const N: usize>(fd: usize) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    // SAFETY: the buffer has the length given.
    (unsafe { call(READ, [fd, bytes.as_mut_ptr() as usize, N]) } == Ok(N)).then_some(bytes)
}

/// The socket that leads to the supervisor.
struct Supervisor(usize);

impl Supervisor {
    fn connect(&self) -> Result<usize, u8> {
        // The kernel's `struct sockaddr_un`.
        let mut address = [0; 2 + protocol::SOCKET.len() + 1];
        concatenate(&mut address, &[&AF_UNIX.to_ne_bytes(), protocol::SOCKET.as_bytes()]);
        // SAFETY: the address has the length given.
        unsafe { call(CONNECT, [self.0, address.as_ptr() as usize, address.len()]) }
    }

    /// Waits for the descriptors of standard output and standard error.
    fn receive_output(&self) -> Result<[usize; 2], u8> {
        /// The kernel's `struct cmsghdr`, and its data.
        #[repr(C)]
        struct Control([usize; 2], [i32; 2]);

        let mut byte = 0_u8;
        let mut control = Control([0; 2], [-1; 2]);
        // The kernel's `struct iovec` and `struct msghdr`.
        let data = [&raw mut byte as usize, 1];
        let mut message =
            [0, 0, data.as_ptr() as usize, 1, &raw mut control as usize, size_of::<Control>(), 0];
        // SAFETY: the message points to buffers of the lengths given.
        unsafe { call(RECVMSG, [self.0, message.as_mut_ptr() as usize, MSG_CMSG_CLOEXEC]) }?;
        // If the supervisor has hung up, these are still invalid, and their first use fails.
        Ok(control.1.map(|fd| fd as usize))
    }

    fn report(&self, kind: u8, number: u8) {
        let report = [kind, number];
        // SAFETY: the report has the length given.
        let _ = unsafe { call(SENDTO, [self.0, report.as_ptr() as usize, report.len(), MSG_NOSIGNAL]) };
    }
}

/// Two lists of C strings, each ending in null. The first argument is the name of this init.
struct Command {
    arguments: *mut *const c_char,
    variables: *const *const c_char,
}

impl Command {
    /// Searches `PATH` and execs, as `execvp` does. Returns the errno.
    fn search_and_exec(&self) -> u8 {
        let Some(program) = strings(self.arguments).nth(1) else { return ENOENT };
        if program.to_bytes().contains(&b'/') {
            return self.exec(program);
        }
        let search_path = strings(self.variables).find_map(|pair| pair.to_bytes().strip_prefix(b"PATH="));
        let mut failure = ENOENT;
        for dir in search_path.unwrap_or(DEFAULT_PATH).split(|&byte| byte == b':') {
            let mut buffer = [0; PATH_BYTES_MAX];
            concatenate(&mut buffer, &[if dir.is_empty() { b"." } else { dir }, b"/", program.to_bytes()]);
            match CStr::from_bytes_until_nul(&buffer).map_or(ENOENT, |path| self.exec(path)) {
                ENOENT | ENOTDIR => {}
                EACCES => failure = EACCES,
                errno => return errno,
            }
        }
        failure
    }

    /// Execs `path`, through `sh` if the kernel cannot run it. Returns the errno.
    fn exec(&self, path: &CStr) -> u8 {
        // SAFETY: both lists end in null, and there are at least two arguments to replace.
        unsafe {
            let execve = |path: &CStr, arguments: *mut *const c_char| {
                call(EXECVE, [path.as_ptr() as usize, arguments as usize, self.variables as usize]).err()
            };
            let errno = execve(path, self.arguments.add(1)).unwrap_or(ENOENT);
            if errno == ENOEXEC {
                self.arguments.write(c"/bin/sh".as_ptr());
                self.arguments.add(1).write(path.as_ptr());
                execve(c"/bin/sh", self.arguments);
            }
            errno
        }
    }
}

/// The items of one of a [`Command`]'s lists.
fn strings(list: *const *const c_char) -> impl Iterator<Item = &'static CStr> {
    // SAFETY: the list is read only as far as its null, and its strings last as long as the process.
    let items = (0..).map(move |index| unsafe { list.add(index).read() });
    // SAFETY: as above.
    items.take_while(|item| !item.is_null()).map(|item| unsafe { CStr::from_ptr(item) })
}

/// Copies as much of `parts` as fits.
fn concatenate(buffer: &mut [u8], parts: &[&[u8]]) {
    buffer.iter_mut().zip(parts.iter().copied().flatten()).for_each(|(slot, &byte)| *slot = byte);
}
