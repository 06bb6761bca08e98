//! Copies one container's stdout and stderr from its node into the job's events.

use std::io::{self, Read};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use mohair_model::{ContainerId, Exit};
use mohair_wire::Exception;
use mohair_wire::proto::MohairReadOutputRequest;
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::time::sleep;

use super::event::{Event, Stream};
use super::lines::{AfterPiece, Backlog, LineBuffer};
use super::timing::RETRY_INTERVAL;
use crate::{Error, LONG_POLL_MS, Node, NodeWeb};

const STREAMS: [Stream; 2] = [Stream::Stdout, Stream::Stderr];
/// The size of the long poll that every container keeps open, which the node answers when there is output.
const SMALL_READ_BYTES: u32 = 2 << 10;
/// The size of a read for a container with a backlog. Only a few such reads run at once, so however slow the
/// reader of the events is, output waits on the nodes' disks and not in memory.
const LARGE_READ_BYTES: u32 = 256 << 10;
const LARGE_READS_AT_ONCE: usize = 8;

/// Where a job's events go. Clones share the limit on large reads.
#[derive(Clone, Debug)]
pub struct EventSink {
    events: mpsc::Sender<Event>,
    large_reads: Arc<Semaphore>,
}

/// Reads one container's output. Call [`OutputReader::follow`] first. If the node is Hadoop's and refuses
/// that, call [`OutputReader::fetch_over_http`] after the container's end.
pub struct OutputReader {
    container: ContainerId,
    node: Node,
    web_address: String,
    user: String,
    sink: EventSink,
    streams: [LineBuffer; 2],
}

/// How a container ended according to its node, once its output has been read.
pub struct OutputEnd {
    pub exit: Exit,
    /// Why the node could not read all of the output.
    pub loss: Option<String>,
}

impl EventSink {
    pub fn new(events: mpsc::Sender<Event>) -> Self {
        Self { events, large_reads: Arc::new(Semaphore::new(LARGE_READS_AT_ONCE)) }
    }

    pub async fn send(&self, event: Event) {
        // The job goes on if nobody listens any more.
        let _ = self.events.send(event).await;
    }

    async fn send_output(&self, container: ContainerId, stream: Stream, bytes: Bytes) {
        if !bytes.is_empty() {
            self.send(Event::Output { container, stream, bytes }).await;
        }
    }
}

impl OutputReader {
    /// `web_address` and `user` are for Hadoop's nodes, whose logs are read over HTTP.
    pub fn new(
        container: ContainerId,
        node: Node,
        web_address: String,
        user: String,
        sink: EventSink,
    ) -> Self {
        Self { container, node, web_address, user, sink, streams: Default::default() }
    }

    /// Copies output until the container ends. While the node is away this keeps trying, and `outage` says why.
    pub async fn follow(&mut self, outage: &watch::Sender<Option<String>>) -> Result<OutputEnd, Error> {
        loop {
            let is_node_away = outage.borrow().is_some();
            let result = self.copy_some(is_node_away).await;
            let reason = result.as_ref().err().map(Error::to_string);
            outage.send_if_modified(|before| std::mem::replace(before, reason).is_some() != result.is_err());
            match result {
                Ok(Some(ending)) => return Ok(ending),
                Ok(None) => {}
                // A node that restarts may lack its keys at first.
                Err(error) if error.is_transient() || error.exception() == Some(Exception::InvalidToken) => {
                    sleep(RETRY_INTERVAL).await;
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Hadoop's nodes cannot be followed, so their output is fetched whole, after the container's end.
    pub async fn fetch_over_http(&mut self) -> io::Result<()> {
        let _permit = self.sink.large_reads.acquire().await;
        let container = self.container;
        for ((stream, name), lines) in STREAMS.into_iter().zip(["stdout", "stderr"]).zip(&mut self.streams) {
            let (sender, mut pieces) = mpsc::channel(1);
            let address = self.web_address.clone();
            let web = NodeWeb::new(&self.user, 0, Duration::ZERO);
            let reader = tokio::task::spawn_blocking(move || {
                let mut log = web.bare(&address, container, name, 0)?;
                let mut bytes = vec![0; 64 << 10];
                while let count @ 1.. = log.read(&mut bytes)?
                    && sender.blocking_send(bytes[..count].to_vec()).is_ok()
                {}
                io::Result::Ok(())
            });
            while let Some(piece) = pieces.recv().await {
                self.sink.send_output(container, stream, lines.take(&piece, AfterPiece::More)).await;
            }
            self.sink.send_output(container, stream, lines.take_unfinished()).await;
            reader.await??;
        }
        Ok(())
    }

    /// Passes on the last, unfinished lines of a container whose node will give no more.
    pub async fn flush_unfinished_lines(&mut self) {
        for (stream, lines) in STREAMS.into_iter().zip(&mut self.streams) {
            self.sink.send_output(self.container, stream, lines.take_unfinished()).await;
        }
    }

    /// Copies the next pieces of output. A node that is away gets only small reads, since a large one would
    /// hold its permit until it timed out.
    async fn copy_some(&mut self, is_node_away: bool) -> Result<Option<OutputEnd>, Error> {
        let result = if self.backlog() == Backlog::None || is_node_away {
            self.copy(SMALL_READ_BYTES, LONG_POLL_MS).await
        } else {
            self.copy_backlog().await
        };
        self.streams.iter_mut().for_each(LineBuffer::shrink);
        result
    }

    async fn copy_backlog(&mut self) -> Result<Option<OutputEnd>, Error> {
        let _permit = self.sink.large_reads.clone().acquire_owned().await;
        loop {
            let ending = self.copy(LARGE_READ_BYTES, 0).await?;
            if self.backlog() < Backlog::RestOfLine {
                return Ok(ending);
            }
        }
    }

    async fn copy(&mut self, bytes_max: u32, wait_ms: u32) -> Result<Option<OutputEnd>, Error> {
        let [stdout, stderr] = &mut self.streams;
        let request = MohairReadOutputRequest {
            container_id: Some(self.container.into()),
            stdout_offset: Some(stdout.offset()),
            stderr_offset: Some(stderr.offset()),
            wait_ms: Some(wait_ms),
            bytes_max: Some(bytes_max),
        };
        // The reply shares the connection's buffer, so it must be dropped before waiting for the reader of
        // the events.
        let (complete, ending) = {
            let reply = self.node.send_read_output(&request).await?;
            let exit = reply.status.as_ref().and_then(|status| status.exit());
            let after = |piece: &[u8]| match &exit {
                Some(_) => AfterPiece::End,
                None if piece.len() >= bytes_max as usize => AfterPiece::More,
                None => AfterPiece::NothingYet,
            };
            let pieces = [(stdout, reply.stdout()), (stderr, reply.stderr())];
            let complete = pieces.map(|(lines, piece)| lines.take(piece, after(piece)));
            (complete, exit.map(|exit| OutputEnd { exit, loss: reply.loss.clone() }))
        };
        for (stream, bytes) in STREAMS.into_iter().zip(complete) {
            self.sink.send_output(self.container, stream, bytes).await;
        }
        Ok(ending.filter(|_| self.backlog() == Backlog::None))
    }

    fn backlog(&self) -> Backlog {
        self.streams[0].backlog().max(self.streams[1].backlog())
    }
}
