//! The supervisor's side of the init that every Docker container starts with. Its code is in `init/`.

#[path = "../../../init/protocol.rs"]
mod protocol;

use std::fs::{self, File, Permissions};
use std::io::{self, IoSlice, Read};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};

use crate::container::WaitStatus;
use crate::docker::INIT_PATH;
use crate::error::{DockerError, FileError, IoError};
use crate::sys;

/// The init's executable. It is empty on an unsupported processor.
const PROGRAM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/init"));

/// Puts the init and its socket in `dir`, which Docker will mount in the container.
pub(super) fn install(dir: &Path) -> Result<UnixListener, FileError> {
    let install = || {
        if PROGRAM.is_empty() {
            return Err(io::Error::other("Mohair runs Docker containers only on x86-64 and AArch64"));
        }
        // The paths go through `/proc`, because a socket's address holds only about a hundred bytes.
        let opened = File::open(dir)?;
        let short_path = |inside: &str| {
            let name = inside.rsplit('/').next().unwrap_or_default();
            format!("/proc/self/fd/{}/{name}", opened.as_raw_fd())
        };
        let program = short_path(INIT_PATH);
        let socket = short_path(protocol::SOCKET);
        fs::write(&program, PROGRAM)?;
        fs::set_permissions(program, Permissions::from_mode(0o755))?;
        let listener = UnixListener::bind(&socket)?;
        fs::set_permissions(socket, Permissions::from_mode(0o666))?;
        listener.set_nonblocking(true)?;
        Ok(listener)
    };
    install().map_err(|error| FileError::new("put the container's init in", dir, error))
}

/// The connection to one container's init.
#[derive(Debug)]
pub(super) struct Init {
    /// The socket, or `None` once the init has exited.
    socket: Option<UnixStream>,
    /// The process that runs the program, or zero if it is outside the supervisor's PID namespace.
    pub pid: u32,
    pub status: Option<WaitStatus>,
    /// Why the program could not be started.
    pub exec_failure: Option<IoError>,
    /// Whether somebody else, such as a Docker daemon that is stopping, has signalled or killed the init.
    pub was_signalled: bool,
    is_shut_down: bool,
}

impl Init {
    pub fn accept(listener: &UnixListener) -> io::Result<Self> {
        let (socket, _) = listener.accept()?;
        socket.set_nonblocking(true)?;
        Ok(Self {
            pid: sys::peer_pid(socket.as_fd()),
            socket: Some(socket),
            status: None,
            exec_failure: None,
            was_signalled: false,
            is_shut_down: false,
        })
    }

    /// Fails if the peer is not the init in `dir`. A job could mount its own file over the init, and so
    /// keep its work out of the node's cgroup.
    pub fn verify(&self, dir: &Path) -> Result<(), DockerError> {
        let identity = |path: &Path| fs::metadata(path).map(|file| (file.dev(), file.ino()));
        let installed = dir.join(Path::new(INIT_PATH).file_name().unwrap_or_default());
        match (identity(format!("/proc/{}/exe", self.pid).as_ref()), identity(&installed)) {
            (Ok(running), Ok(installed)) if running != installed => {
                let why =
                    IoError::Other("a mount hides the container's init; choose another target".to_owned());
                Err(DockerError::Path { path: INIT_PATH.into(), why })
            }
            _ => Ok(()),
        }
    }

    /// Lets the program start, with this standard output and standard error.
    pub fn start_program(&self, output: [OwnedFd; 2]) -> io::Result<()> {
        let socket = self.socket.as_ref().ok_or(io::ErrorKind::BrokenPipe)?;
        let output = output.each_ref().map(AsFd::as_fd);
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
        let mut ancillary = SendAncillaryBuffer::new(&mut space);
        ancillary.push(SendAncillaryMessage::ScmRights(&output));
        rustix::net::sendmsg(socket, &[IoSlice::new(&[0])], &mut ancillary, SendFlags::NOSIGNAL)?;
        Ok(())
    }

    /// The descriptor to poll before [`Self::read_message`], or `None` once the init has exited.
    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.socket.as_ref().map(AsFd::as_fd)
    }

    pub fn read_message(&mut self) {
        let Some(socket) = &mut self.socket else { return };
        let mut message = [0; 2];
        match socket.read_exact(&mut message).map(|()| message) {
            Ok([protocol::EXITED, code]) => self.status = Some(WaitStatus::Code(code.into())),
            Ok([protocol::KILLED, signal]) => self.status = Some(WaitStatus::Signal(signal.into())),
            Ok([protocol::NOT_STARTED, errno]) => self.exec_failure = Some(IoError::Errno(errno.into())),
            Ok([protocol::FORWARDED, _]) => self.was_signalled = true,
            Ok(_) => {}
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(_) => {
                self.was_signalled |= !self.is_shut_down;
                self.socket = None;
            }
        }
    }

    pub fn has_program_ended(&self) -> bool {
        self.status.is_some() || self.socket.is_none()
    }

    /// Signals the program's process group.
    pub fn signal(&self, signal: i32) {
        if let Some(socket) = &self.socket
            && let Ok(signal) = u8::try_from(signal)
        {
            let _ = rustix::net::send(socket, &[signal], SendFlags::NOSIGNAL);
        }
    }

    /// Has the init kill the program and exit, which ends the container for Docker.
    pub fn shut_down(&mut self) {
        self.is_shut_down = true;
        let _ = self.socket.as_ref().map(|socket| socket.shutdown(Shutdown::Write));
    }
}
