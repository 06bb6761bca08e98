//! The body of a request or a reply. Files and relayed bodies are streamed, and never held in memory whole.

use std::collections::VecDeque;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{fmt, io};

use bytes::Bytes;
use hyper::body::{Frame, Incoming, SizeHint};
use mohair_wire::port::{BufferCharge, ConnectionSlot};
use tokio::task::{JoinHandle, spawn_blocking};

const CHUNK_BYTES: u64 = 128 << 10;

/// Make one from a `String`, from a sequence of [`Part`]s, or from another connection's incoming body.
#[derive(Debug, Default)]
pub struct Body(Source);

#[derive(Debug)]
pub enum Part {
    Bytes(Bytes),
    /// A range of a file. If the file is too short the connection is broken, so that the client notices.
    File {
        file: File,
        offset: u64,
        length: u64,
    },
    /// A range of a file that is opened only when it is reached, so that many parts need few descriptors.
    Unopened {
        open: Opener,
        offset: u64,
        length: u64,
    },
}

/// Opens the file of a [`Part::Unopened`]. It runs on a thread that may block.
pub struct Opener(pub Box<dyn FnOnce() -> io::Result<File> + Send + Sync>);

impl fmt::Debug for Opener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Opener")
    }
}

#[derive(Debug)]
enum Source {
    Parts { parts: VecDeque<Part>, unsent: u64, reading: Option<Reading> },
    Relayed(Incoming),
}

/// A read in progress. It yields the next chunk of a file, and the part that remains.
type Reading = JoinHandle<io::Result<(Bytes, Part)>>;

impl Default for Source {
    fn default() -> Self {
        Self::Parts { parts: VecDeque::new(), unsent: 0, reading: None }
    }
}

impl Part {
    fn length(&self) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes.len() as u64,
            Self::File { length, .. } | Self::Unopened { length, .. } => *length,
        }
    }
}

/// Bytes that count against their connection until the last of them has been written.
struct Charged {
    bytes: Bytes,
    _charge: BufferCharge,
}

impl AsRef<[u8]> for Charged {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Body {
    pub(crate) fn charge_to(&mut self, slot: &ConnectionSlot) {
        let Source::Parts { parts, .. } = &mut self.0 else { return };
        for part in parts {
            if let Part::Bytes(bytes) = part {
                *bytes =
                    Bytes::from_owner(Charged { _charge: slot.charge(bytes.len()), bytes: bytes.clone() });
            }
        }
    }
}

impl From<String> for Part {
    fn from(text: String) -> Self {
        Self::Bytes(text.into())
    }
}

impl FromIterator<Part> for Body {
    fn from_iter<Parts: IntoIterator<Item = Part>>(parts: Parts) -> Self {
        let parts: VecDeque<_> = parts.into_iter().collect();
        Self(Source::Parts { unsent: parts.iter().map(Part::length).sum(), parts, reading: None })
    }
}

impl From<String> for Body {
    fn from(text: String) -> Self {
        Self::from_iter([text.into()])
    }
}

impl From<Incoming> for Body {
    fn from(incoming: Incoming) -> Self {
        Self(Source::Relayed(incoming))
    }
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let (parts, unsent, reading) = match &mut self.get_mut().0 {
            Source::Relayed(incoming) => {
                return Pin::new(incoming).poll_frame(context).map_err(io::Error::other);
            }
            Source::Parts { parts, unsent, reading } => (parts, unsent, reading),
        };
        let bytes = loop {
            if let Some(read) = reading {
                let result = ready!(Pin::new(read).poll(context));
                *reading = None;
                let (bytes, rest) = result??;
                parts.push_front(rest);
                break bytes;
            }
            match parts.pop_front() {
                None => return Poll::Ready(None),
                Some(part) if part.length() == 0 => {}
                Some(Part::Bytes(bytes)) => break bytes,
                Some(Part::File { file, offset, length }) => {
                    *reading = Some(spawn_blocking(move || read(file, offset, length)));
                }
                Some(Part::Unopened { open: Opener(open), offset, length }) => {
                    *reading = Some(spawn_blocking(move || read(open()?, offset, length)));
                }
            }
        };
        *unsent -= bytes.len() as u64;
        Poll::Ready(Some(Ok(Frame::data(bytes))))
    }

    fn is_end_stream(&self) -> bool {
        self.size_hint().exact() == Some(0)
    }

    fn size_hint(&self) -> SizeHint {
        match &self.0 {
            Source::Parts { unsent, .. } => SizeHint::with_exact(*unsent),
            Source::Relayed(incoming) => incoming.size_hint(),
        }
    }
}

fn read(file: File, offset: u64, length: u64) -> io::Result<(Bytes, Part)> {
    let taken = length.min(CHUNK_BYTES);
    let mut bytes = vec![0; taken as usize];
    file.read_exact_at(&mut bytes, offset)?;
    Ok((bytes.into(), Part::File { file, offset: offset + taken, length: length - taken }))
}
