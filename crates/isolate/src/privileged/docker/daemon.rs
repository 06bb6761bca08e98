//! Tells whether a container was signalled by a Docker daemon that was stopping, or by somebody else.
//!
//! A stopping daemon refuses connections only if it owns its socket. Usually systemd owns it, and queues
//! requests for the next daemon. So the supervisor keeps a connection open to the daemon that started the
//! container, and watches for its end.

use std::fs::File;
use std::time::Duration;

use rustix::event::PollFlags;

use crate::docker::Engine;
use crate::error::DockerError;
use crate::poll::is_ready_within;

/// A request whose reply never ends. The filter is `{"type":["daemon"]}`, and such events are so rare that
/// they need not be read.
const ENDLESS_REQUEST: &str = "GET /events?filters=%7B%22type%22%3A%5B%22daemon%22%5D%7D";

pub(super) struct DaemonMonitor {
    /// The open connection, or `None` for Podman, whose containers do not depend on its service.
    connection: Option<File>,
    /// Whether the container was still unsignalled after the daemon had exited.
    is_outlived: bool,
}

impl DaemonMonitor {
    pub fn start(engine: &Engine) -> Result<Self, DockerError> {
        let connection =
            if engine.daemon()?.is_podman { None } else { Some(engine.send(ENDLESS_REQUEST, None)?) };
        Ok(Self { connection, is_outlived: false })
    }

    /// Notes that nobody has signalled the container so far.
    pub fn note_unsignalled(&mut self) {
        self.is_outlived = self.has_daemon_exited();
    }

    /// Fails if the daemon's stop caused the signal that the container got.
    pub fn check(&self, engine: &Engine) -> Result<(), DockerError> {
        // A daemon that is stopping answers nothing new, so it has exited by the time this returns.
        let info = engine.call("GET /info", None)?.body;
        // Without `live-restore`, a daemon that starts also stops the containers of one that crashed.
        let was_restored = self.is_outlived && info["LiveRestoreEnabled"] == true;
        if self.has_daemon_exited() && !was_restored { Err(DockerError::Restarted) } else { Ok(()) }
    }

    fn has_daemon_exited(&self) -> bool {
        self.connection
            .as_ref()
            .is_some_and(|connection| is_ready_within(connection, PollFlags::RDHUP, Duration::ZERO))
    }
}
