//! Tells whether a container was signalled by a Docker daemon that was stopping, or by somebody else.
//!
//! A daemon that stops refuses connections only if it owns its socket. Usually systemd does, and keeps each
//! request for the next daemon. So a connection stays open to the daemon that started the container.

use std::fs::File;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};

use crate::channel::wait_for;
use crate::docker::{DockerError, Engine};

/// The filter is `{"type":["daemon"]}`. Such events are so rare that they need not be read.
const ENDLESS_REQUEST: &str = "GET /events?filters=%7B%22type%22%3A%5B%22daemon%22%5D%7D";

pub(super) struct DaemonWatch {
    /// `None` for Podman, whose containers do not depend on its service.
    connection: Option<File>,
    is_outlived: bool,
}

impl DaemonWatch {
    pub fn start(engine: &Engine) -> Result<Self, DockerError> {
        let connection =
            if engine.daemon()?.is_podman { None } else { Some(engine.send(ENDLESS_REQUEST, None)?) };
        Ok(Self { connection, is_outlived: false })
    }

    /// Notes that nobody has signalled the container so far.
    pub fn note_unsignalled(&mut self) {
        self.is_outlived = self.has_daemon_exited();
    }

    /// For a container that was signalled: fails if the daemon's stop was the cause.
    pub fn check(&self, engine: &Engine) -> Result<(), DockerError> {
        // A daemon that is stopping answers nothing new, so it has exited by the time this returns.
        let info = engine.call("GET /info", None)?.body;
        // Without `live-restore`, a daemon that starts also stops the containers of one that crashed.
        let was_restored = self.is_outlived && info["LiveRestoreEnabled"] == true;
        if self.has_daemon_exited() && !was_restored { Err(DockerError::Restarted) } else { Ok(()) }
    }

    fn has_daemon_exited(&self) -> bool {
        self.connection.as_ref().is_some_and(|connection| {
            let mut fds = [PollFd::new(connection, PollFlags::RDHUP)];
            wait_for(&mut fds, Some(Duration::ZERO));
            !fds[0].revents().is_empty()
        })
    }
}
