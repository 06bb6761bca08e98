//! S3 for a process that must not learn the site's keys, because it runs as a job's user.
//!
//! That process sends its requests to a [`Relay`], which runs as the daemon's user and calls S3 for it.
//! Signed URLs would not do, because their user must itself send the session token, the SSE-C key and the
//! proxy's password.
//!
//! Each message is two frames: its JSON, and the bytes of a file that go with it.

use std::io::{self, Cursor, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, PoisonError};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::file::{FileStatus, WriteContents, invalid, missing};
use super::s3::{Bucket, ObjectUpload};
use super::settings::StoreSettings;
use crate::location::Location;
use crate::logs::is_of_node;

/// The most of a file that one message carries, and the longest frame that the relay takes.
const CHUNK_BYTES: usize = 1 << 20;

/// The site's S3 keys, and the one object or directory that they may be used on.
///
/// It comes from [`Stores::relay_for`](super::Stores::relay_for), and is sent to a helper process of the
/// daemon's user, which calls [`Self::serve`].
#[derive(Debug, Serialize, Deserialize)]
pub struct Relay {
    settings: StoreSettings,
    /// The root of what may be read.
    root: Location,
    /// The node whose log files may be written directly under the root. Nothing else may be written.
    writing_node: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Request {
    key: String,
    operation: Operation,
}

#[derive(Serialize, Deserialize)]
enum Operation {
    Status,
    List,
    /// Reads one chunk, which is empty at the end of the object.
    Read {
        offset: u64,
    },
    Append,
    /// Makes an object of what was appended.
    Finish,
}

#[derive(Serialize, Deserialize)]
enum RelayError {
    Missing,
    Denied(String),
    Other(String),
}

type Reply = Result<Vec<FileStatus>, RelayError>;

/// What the relay keeps between the requests of one process.
struct Session<'a> {
    relay: &'a Relay,
    bucket: Option<Arc<Bucket>>,
    download: Option<Download>,
    upload: Option<ObjectUpload>,
}

struct Download {
    key: String,
    offset: u64,
    stream: Box<dyn Read>,
}

/// The end of the socket that the job's user holds.
#[derive(Debug)]
pub(super) struct RelayClient(Mutex<UnixStream>);

struct Reader {
    client: Arc<RelayClient>,
    key: String,
    /// The offset of the next chunk.
    offset: u64,
    chunk: Cursor<Vec<u8>>,
}

struct Writer<'a> {
    client: &'a RelayClient,
    key: &'a str,
}

impl Relay {
    pub(super) fn reading(settings: StoreSettings, root: Location) -> Self {
        Self { settings, root, writing_node: None }
    }

    pub(crate) fn writing_logs_of(self, node: &str) -> Self {
        Self { writing_node: Some(node.to_owned()), ..self }
    }

    /// Answers until the other end closes the socket or breaks the protocol.
    pub fn serve(&self, mut socket: UnixStream) {
        let mut session = Session { relay: self, bucket: None, download: None, upload: None };
        while let Ok((request, mut bytes)) = receive(&mut socket, CHUNK_BYTES) {
            let reply: Reply = session.answer(request, &mut bytes).map_err(RelayError::from);
            if send(&mut socket, &reply, &bytes).is_err() {
                return;
            }
        }
    }

    fn allows(&self, Request { key, operation }: &Request) -> bool {
        let root = self.root.path.trim_matches('/');
        let below_root = if root.is_empty() {
            Some(key.as_str())
        } else {
            key.strip_prefix(root).and_then(|rest| rest.strip_prefix('/'))
        };
        match operation {
            Operation::Status | Operation::List | Operation::Read { .. } => {
                key == root || below_root.is_some()
            }
            Operation::Append | Operation::Finish => below_root
                .zip(self.writing_node.as_ref())
                .is_some_and(|(name, node)| !name.contains('/') && is_of_node(name, node)),
        }
    }
}

impl Session<'_> {
    /// Handles one request, and replaces its `bytes` with those of the reply.
    fn answer(&mut self, request: Request, bytes: &mut Vec<u8>) -> io::Result<Vec<FileStatus>> {
        let received = std::mem::take(bytes);
        if !self.relay.allows(&request) {
            let why = format!("this process may not do that with {:?}", request.key);
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, why));
        }
        let bucket = match &self.bucket {
            Some(bucket) => bucket,
            None => {
                self.bucket.insert(Arc::new(Bucket::new(&self.relay.settings, &self.relay.root.authority)?))
            }
        };
        let Request { key, operation } = request;
        match operation {
            Operation::Status => return Ok(vec![bucket.status(&key)?]),
            Operation::List => return bucket.list(&key),
            Operation::Read { offset } => {
                let mut download = match self.download.take() {
                    Some(download) if download.key == key && download.offset == offset => download,
                    _ => Download { stream: bucket.read_from(&key, offset)?, key, offset },
                };
                let count = download.stream.by_ref().take(CHUNK_BYTES as u64).read_to_end(bytes)?;
                download.offset = offset.saturating_add(count as u64);
                self.download = Some(download);
            }
            Operation::Append | Operation::Finish => {
                let earlier = self.upload.take().filter(|upload| upload.key() == key);
                let mut upload = earlier.unwrap_or_else(|| ObjectUpload::new(bucket.clone(), &key));
                upload.write_all(&received)?;
                match operation {
                    Operation::Finish => upload.finish()?,
                    _ => self.upload = Some(upload),
                }
            }
        }
        Ok(Vec::new())
    }
}

impl RelayClient {
    pub(super) fn new(socket: UnixStream) -> Self {
        Self(socket.into())
    }

    pub(super) fn status(&self, key: &str) -> io::Result<FileStatus> {
        let (mut statuses, _) = self.request(key, Operation::Status, &[])?;
        statuses.pop().ok_or_else(|| invalid("the relay sent no status"))
    }

    pub(super) fn list(&self, key: &str) -> io::Result<Vec<FileStatus>> {
        Ok(self.request(key, Operation::List, &[])?.0)
    }

    pub(super) fn read_from(self: &Arc<Self>, key: &str, offset: u64) -> Box<dyn Read> {
        Box::new(Reader { client: self.clone(), key: key.to_owned(), offset, chunk: Cursor::default() })
    }

    pub(super) fn write(&self, key: &str, fill: WriteContents) -> io::Result<()> {
        fill(&mut Writer { client: self, key })?;
        self.request(key, Operation::Finish, &[]).map(drop)
    }

    fn request(
        &self,
        key: &str,
        operation: Operation,
        bytes: &[u8],
    ) -> io::Result<(Vec<FileStatus>, Vec<u8>)> {
        let socket = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let (reply, bytes): (Reply, _) = send(socket, &Request { key: key.to_owned(), operation }, bytes)
            .and_then(|()| receive(socket, usize::MAX))
            .map_err(|error| io::Error::other(format!("the process that calls S3 has ended: {error}")))?;
        Ok((reply?, bytes))
    }
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.chunk.position() == self.chunk.get_ref().len() as u64 {
            let (_, bytes) = self.client.request(&self.key, Operation::Read { offset: self.offset }, &[])?;
            self.offset += bytes.len() as u64;
            self.chunk = Cursor::new(bytes);
        }
        self.chunk.read(buffer)
    }
}

impl Write for Writer<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let chunk = &bytes[..bytes.len().min(CHUNK_BYTES)];
        self.client.request(self.key, Operation::Append, chunk)?;
        Ok(chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl From<io::Error> for RelayError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::NotFound => Self::Missing,
            io::ErrorKind::PermissionDenied => Self::Denied(error.to_string()),
            _ => Self::Other(error.to_string()),
        }
    }
}

impl From<RelayError> for io::Error {
    fn from(failure: RelayError) -> Self {
        match failure {
            RelayError::Missing => missing(),
            RelayError::Denied(why) => Self::new(io::ErrorKind::PermissionDenied, why),
            RelayError::Other(why) => Self::other(why),
        }
    }
}

fn send(socket: &mut UnixStream, message: &impl Serialize, bytes: &[u8]) -> io::Result<()> {
    for frame in [serde_json::to_vec(message)?.as_slice(), bytes] {
        socket.write_all(&frame.len().to_ne_bytes())?;
        socket.write_all(frame)?;
    }
    Ok(())
}

fn receive<T: DeserializeOwned>(socket: &mut UnixStream, frame_bytes_max: usize) -> io::Result<(T, Vec<u8>)> {
    let mut read_frame = || {
        let mut length = [0; size_of::<usize>()];
        socket.read_exact(&mut length)?;
        let length = usize::from_ne_bytes(length);
        if length > frame_bytes_max {
            return Err(invalid("a message is too long"));
        }
        let mut frame = vec![0; length];
        socket.read_exact(&mut frame).map(|()| frame)
    };
    Ok((serde_json::from_slice(&read_frame()?)?, read_frame()?))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Stores;

    #[test]
    fn only_the_root_is_read_and_only_the_nodes_own_files_are_written() {
        let stores = Stores::default();
        let reader = stores.relay_for(&stores.locate("s3a://b/logs/app/")).unwrap();
        let allows =
            |relay: &Relay, key: &str, operation| relay.allows(&Request { key: key.into(), operation });
        for (key, is_allowed) in
            [("logs/app", true), ("logs/app/a/b", true), ("logs/apple", false), ("logs", false), ("", false)]
        {
            assert_eq!(allows(&reader, key, Operation::Read { offset: 0 }), is_allowed, "{key}");
            assert_eq!(allows(&reader, key, Operation::List), is_allowed, "{key}");
            assert!(!allows(&reader, key, Operation::Finish), "{key}");
        }
        let writer = reader.writing_logs_of("host_1");
        for (name, is_allowed) in
            [("host_1", true), ("host_1_99", true), ("host_12", false), ("host_1_/x", false), ("", false)]
        {
            assert_eq!(allows(&writer, &format!("logs/app/{name}"), Operation::Append), is_allowed, "{name}");
        }
    }
}
