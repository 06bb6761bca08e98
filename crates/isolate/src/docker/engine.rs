//! A blocking client of Docker's Engine API. The launcher forks, so it cannot use a client that starts
//! threads.
//!
//! Each call uses HTTP/1.0 on its own connection, so a reply's body is simply the rest of the stream. No
//! single API version is accepted by both old and new daemons, so each call names the daemon's own version.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use mohair_model::ContainerId;
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use serde_json::{Value, json};

use super::body::INIT_PATH;
use super::staging::StagingDir;
use crate::error::DockerError;
use crate::sys;

/// A busy daemon can take many seconds to start or remove a container.
pub(crate) const REPLY_TIMEOUT: Duration = Duration::from_secs(120);
const HEAD_BYTES_MAX: usize = 64 << 10;
const HEADERS_MAX: usize = 128;
const BODY_BYTES_MAX: u64 = 16 << 20;
const NODE_LABEL: &str = "mohair.node";
const CONTAINER_LABEL: &str = "mohair.container";

/// A client of one Docker daemon. [`Self::call`] makes a whole request, and [`Self::send`] leaves a streamed
/// reply to the caller.
#[derive(Debug)]
pub(crate) struct Engine<'a> {
    host: &'a str,
    /// The launcher's state directory. As a label, it tells this node's containers from those of other nodes.
    node: &'a Path,
    /// The result of the last ping. A failed call clears it, since the daemon may come back upgraded.
    daemon: Cell<Option<DaemonInfo>>,
}

/// What a daemon tells of itself when it is pinged.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DaemonInfo {
    /// The major and minor version of the daemon's API, if it names one.
    version: Option<(u32, u32)>,
    pub is_podman: bool,
    /// The process that listens on the daemon's socket. Over TCP this is 1, whose mounts a daemon usually
    /// shares.
    pub pid: u32,
}

#[derive(Debug)]
pub(crate) struct Reply {
    pub status: u16,
    /// The body, or null if it is not JSON.
    pub body: Value,
}

impl<'a> Engine<'a> {
    pub fn new(host: &'a str, node: &'a Path) -> Self {
        Self { host, node, daemon: Cell::new(None) }
    }

    pub fn daemon(&self) -> Result<DaemonInfo, DockerError> {
        if let Some(daemon) = self.daemon.get() {
            return Ok(daemon);
        }
        let mut connection = self.send_unversioned("GET /_ping", None)?;
        let head = self.read_head(&mut connection)?;
        let mut headers = [httparse::EMPTY_HEADER; HEADERS_MAX];
        self.parse_head(&head, &mut headers)?;
        let header = |wanted: &str| {
            let header = headers.iter().find(|header| header.name.eq_ignore_ascii_case(wanted))?;
            str::from_utf8(header.value).ok()
        };
        let numbers = |(major, minor): (&str, &str)| major.parse().ok().zip(minor.parse().ok());
        let daemon = DaemonInfo {
            version: header("Api-Version").and_then(|version| numbers(version.split_once('.')?)),
            is_podman: header("Libpod-Api-Version").is_some(),
            pid: if self.host.starts_with("tcp:") { 1 } else { sys::peer_pid(connection.as_fd()) },
        };
        self.daemon.set(Some(daemon));
        Ok(daemon)
    }

    /// Sends a request, such as `GET /info`, and leaves its reply to be read.
    pub fn send(&self, request: &str, body: Option<&Value>) -> Result<File, DockerError> {
        let prefix =
            self.daemon()?.version.map(|(major, minor)| format!("/v{major}.{minor}")).unwrap_or_default();
        self.send_unversioned(&request.replacen(" /", &format!(" {prefix}/"), 1), body)
    }

    fn send_unversioned(&self, request: &str, body: Option<&Value>) -> Result<File, DockerError> {
        let body = body.map(Value::to_string).unwrap_or_default();
        let headers =
            format!("Host: docker\r\nContent-Type: application/json\r\nContent-Length: {}", body.len());
        let send = || {
            let mut connection = self.connect()?;
            connection.write_all(format!("{request} HTTP/1.0\r\n{headers}\r\n\r\n{body}").as_bytes())?;
            Ok(connection)
        };
        send().map_err(|error| self.unreachable(error))
    }

    fn connect(&self) -> io::Result<File> {
        let socket: OwnedFd = match self.host.split_once("://") {
            Some(("unix", path)) => UnixStream::connect(path)?.into(),
            Some(("tcp", address)) => TcpStream::connect(address.trim_end_matches('/'))?.into(),
            _ => return Err(io::Error::other("only unix:// and tcp:// without TLS are supported")),
        };
        for direction in [Timeout::Recv, Timeout::Send] {
            set_socket_timeout(&socket, direction, Some(REPLY_TIMEOUT))?;
        }
        Ok(socket.into())
    }

    pub fn call(&self, request: &str, body: Option<&Value>) -> Result<Reply, DockerError> {
        let mut connection = self.send(request, body)?;
        let status = self.status(&mut connection)?;
        self.rest(status, connection)
    }

    /// Reads a reply's head one byte at a time, so that the body stays in the socket for `poll` to see.
    fn read_head(&self, connection: &mut impl Read) -> Result<Vec<u8>, DockerError> {
        let mut head = Vec::new();
        let mut byte = [0];
        while !head.ends_with(b"\r\n\r\n") && head.len() < HEAD_BYTES_MAX {
            connection.read_exact(&mut byte).map_err(|error| self.unreachable(error))?;
            head.extend(byte);
        }
        Ok(head)
    }

    /// Fills in `headers`, and returns the status.
    fn parse_head<'h>(
        &self,
        head: &'h [u8],
        headers: &mut [httparse::Header<'h>],
    ) -> Result<u16, DockerError> {
        let mut response = httparse::Response::new(headers);
        let status = response.parse(head).ok().and(response.code);
        status.ok_or_else(|| self.unreachable(io::Error::other("what answers there does not speak HTTP")))
    }

    /// Reads a reply's head, and returns its status.
    pub fn status(&self, connection: &mut impl Read) -> Result<u16, DockerError> {
        let head = self.read_head(connection)?;
        self.parse_head(&head, &mut [httparse::EMPTY_HEADER; HEADERS_MAX])
    }

    pub fn rest(&self, status: u16, connection: impl Read) -> Result<Reply, DockerError> {
        let mut body = Vec::new();
        connection.take(BODY_BYTES_MAX).read_to_end(&mut body).map_err(|error| self.unreachable(error))?;
        Ok(Reply { status, body: serde_json::from_slice(&body).unwrap_or_default() })
    }

    pub fn unreachable(&self, error: io::Error) -> DockerError {
        self.daemon.set(None);
        let cause = match error.kind() {
            io::ErrorKind::WouldBlock => {
                io::Error::other(format!("no answer in {} s", REPLY_TIMEOUT.as_secs()))
            }
            io::ErrorKind::UnexpectedEof => io::Error::other("it hung up"),
            _ => error,
        };
        DockerError::Unreachable { host: self.host.to_owned(), cause: cause.into() }
    }

    pub fn labels(&self, id: ContainerId) -> Value {
        json!({ NODE_LABEL: self.node.to_string_lossy(), CONTAINER_LABEL: id.to_string() })
    }

    /// Kills and removes this node's containers, or `only` one. They are found by label, which also finds
    /// those whose creation was never answered.
    ///
    /// Containers that ended while the daemon was down are removed too. `AutoRemove` cannot do that: on a
    /// restart, older daemons kill the running containers that have it, even with `live-restore`.
    pub fn remove(&self, only: Option<ContainerId>) -> Result<(), DockerError> {
        StagingDir::remove_leftovers(self.node, only);
        let filters = json!({ "label": [NODE_LABEL] }).to_string();
        let filters: String = form_urlencoded::byte_serialize(filters.as_bytes()).collect();
        let found = self.call(&format!("GET /containers/json?all=1&filters={filters}"), None)?;
        for container in found.into_body("list its containers")?.as_array().into_iter().flatten() {
            let text = |field: &str| container[field].as_str().unwrap_or_default();
            let labels = &container["Labels"];
            if labels[NODE_LABEL] == *self.node.to_string_lossy()
                && only.is_none_or(|id| labels[CONTAINER_LABEL] == id.to_string())
            {
                self.delete(text("Id"))?;
            // A container without Mohair's init is kept, since its supervisor may still need the exit code.
            } else if text("State") == "exited" && text("Command").starts_with(INIT_PATH) {
                let _ = self.call(&format!("DELETE /containers/{}?v=1", text("Id")), None);
            }
        }
        Ok(())
    }

    fn delete(&self, id: &str) -> Result<(), DockerError> {
        let reply = self.call(&format!("DELETE /containers/{id}?force=1&v=1"), None)?;
        match reply.status {
            404 => Ok(()),
            // Another supervisor is removing it.
            409 => self.call(&format!("POST /containers/{id}/wait?condition=removed"), None).map(drop),
            _ => reply.into_body(&format!("remove the container {id}")).map(drop),
        }
    }
}

impl Reply {
    /// Returns the body, or an error for a failure status. `action` completes the sentence "Docker cannot
    /// ...".
    pub fn into_body(self, action: &str) -> Result<Value, DockerError> {
        if self.status < 300 {
            return Ok(self.body);
        }
        let message = self.body["message"].as_str().map_or(format!("status {}", self.status), String::from);
        Err(DockerError::Refused { action: action.to_owned(), message })
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixListener;

    use super::*;

    /// Pings a stand-in daemon that answers with `reply`.
    fn ping(reply: &str) -> Result<DaemonInfo, DockerError> {
        let dir = tempfile::tempdir().unwrap();
        let socket = dir.path().join("socket");
        let listener = UnixListener::bind(&socket).unwrap();
        let host = format!("unix://{}", socket.display());
        let engine = Engine::new(&host, dir.path());
        std::thread::scope(|scope| {
            // The stream is returned, so that it stays open until the request has been sent.
            let server = scope.spawn(|| {
                let (mut stream, _) = listener.accept().unwrap();
                stream.write_all(reply.as_bytes()).unwrap();
                stream
            });
            let daemon = engine.daemon();
            server.join().unwrap();
            daemon
        })
    }

    #[test]
    fn a_ping_gives_the_version_and_the_kind_of_daemon() {
        let docker = ping("HTTP/1.0 200 OK\r\nAPI-Version:  1.47 \r\n\r\nOK").unwrap();
        assert_eq!((docker.version, docker.is_podman), (Some((1, 47)), false));
        let podman = ping("HTTP/1.1 200 OK\r\nLibpod-Api-Version: 5.0.0\r\n\r\n").unwrap();
        assert_eq!((podman.version, podman.is_podman), (None, true));
        let error = ping("SSH-2.0-OpenSSH\r\n\r\n").unwrap_err().to_string();
        assert!(error.contains("does not speak HTTP"), "{error}");
    }

    #[test]
    fn reading_the_status_leaves_the_body_unread() {
        let mut reply = &b"HTTP/1.0 404 Not Found\r\nServer: Docker\r\n\r\n{}"[..];
        assert_eq!(Engine::new("", Path::new("")).status(&mut reply), Ok(404));
        assert_eq!(reply, b"{}");
    }
}
