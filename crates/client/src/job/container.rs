//! One container of a job, from its grant to its exit.

use std::io::Read;
use std::pin::pin;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use mohair_model::{ContainerId, Exit, ExitCause, exit_status};
use mohair_wire::Exception;
use mohair_wire::proto::{Container, ContainerLaunchContext};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep};

use super::contact::{self, RETRY_INTERVAL, Start, is_passing};
use super::{Event, Stream};
use crate::{Error, Node, NodeWeb};

/// A longer line is passed on in pieces, so that memory stays bounded.
const LINE_BYTES_MAX: usize = 16 << 20;
/// How long the last output of an ended container is worth waiting for, while its node restarts.
const LAST_OUTPUT_TIME_MAX: Duration = Duration::from_secs(60);

pub struct Run {
    pub id: ContainerId,
    pub node: Node,
    pub web_address: String,
    pub user: String,
    pub events: Option<mpsc::Sender<Event>>,
    /// Changes when the ResourceManager has restarted.
    pub restarts: watch::Receiver<u32>,
    pub node_expiry: Duration,
    /// Whether its task has another try if this container turns out void.
    pub may_be_replaced: bool,
}

/// One stream, as far as it has been read.
#[derive(Default)]
struct Lines {
    offset: u64,
    unfinished: BytesMut,
}

impl Run {
    /// `verdict` is the exit as the ResourceManager reports it. The node's own word usually comes first.
    /// `None` if the container is sure not to have run, and another should take its place.
    pub async fn until_exit(
        self,
        container: Container,
        launch: ContainerLaunchContext,
        verdict: oneshot::Receiver<Exit>,
    ) -> Option<Exit> {
        let Self { id, ref node, node_expiry, .. } = self;
        let mut verdict = pin!(async {
            tokio::select! {
                biased;
                verdict = verdict => verdict.ok(),
                exit = contact::inquire(node, id, self.restarts.clone(), node_expiry) => Some(exit),
            }
        });
        let mut early_verdict = None;
        let start = tokio::select! {
            biased;
            start = contact::start(node, id, &container, &launch, node_expiry) => start,
            exit = &mut verdict => {
                early_verdict = Some(exit);
                Start::Accepted
            }
        };
        let verdict = async {
            match early_verdict {
                Some(exit) => exit,
                None => verdict.await,
            }
        };
        if matches!(start, Start::Void(_)) && self.may_be_replaced {
            return None;
        }
        self.tell(Event::Granted(id)).await;
        let exit = match start {
            Start::Void(error) | Start::Refused(error) => {
                Some(Exit::new(exit_status::ABORTED, ExitCause::NeverStarted, error.to_string()))
            }
            Start::Unknown(exit) => Some(exit),
            Start::Accepted if self.events.is_some() => self.follow(verdict).await,
            Start::Accepted => verdict.await,
        };
        let exit = exit.unwrap_or_else(|| Exit::new(exit_status::ABORTED, ExitCause::ApplicationEnded, ""));
        self.tell(Event::Exited { container: id, exit: exit.clone() }).await;
        Some(exit)
    }

    async fn follow(&self, verdict: impl Future<Output = Option<Exit>>) -> Option<Exit> {
        let mut streams = [Lines::default(), Lines::default()];
        let judged = watch::Sender::new(None);
        let exit = tokio::select! {
            exit = self.read_all(&mut streams, judged.subscribe()) => exit,
            exit = async {
                let exit = verdict.await;
                if exit.as_ref().is_some_and(|exit| exit.cause != ExitCause::NodeLost) {
                    // The node still has output to give.
                    judged.send_replace(exit);
                    return std::future::pending().await;
                }
                exit
            } => exit,
        };
        for (stream, lines) in [Stream::Stdout, Stream::Stderr].into_iter().zip(streams) {
            self.tell_output(stream, lines.unfinished.freeze()).await;
        }
        exit
    }

    async fn read_all(
        &self,
        streams: &mut [Lines; 2],
        mut judged: watch::Receiver<Option<Exit>>,
    ) -> Option<Exit> {
        let mut failing_since = None;
        loop {
            match self.node.read_output(self.id, streams.each_ref().map(|lines| lines.offset)).await {
                Ok(reply) => {
                    failing_since = None;
                    self.tell_output(Stream::Stdout, streams[0].complete(reply.stdout())).await;
                    self.tell_output(Stream::Stderr, streams[1].complete(reply.stderr())).await;
                    if let Some(exit) = reply.status.and_then(|status| status.exit()) {
                        return Some(exit);
                    }
                }
                Err(error)
                    if self.may_return(&error, &judged, *failing_since.get_or_insert_with(Instant::now)) =>
                {
                    sleep(RETRY_INTERVAL).await;
                }
                Err(error) => {
                    let exit = judged.wait_for(Option::is_some).await.ok()?.clone();
                    let reason = match error {
                        Error::Call(error) if error.is_unsupported() => {
                            self.fetch_all(streams).await.err().map(|it| it.to_string())
                        }
                        error => Some(error.to_string()),
                    };
                    if let Some(reason) = reason {
                        self.tell(Event::OutputLost { container: self.id, reason }).await;
                    }
                    return exit;
                }
            }
        }
    }

    /// Whether the node may yet give the rest of the output. One that restarts may lack its keys at first.
    fn may_return(&self, error: &Error, judged: &watch::Receiver<Option<Exit>>, since: Instant) -> bool {
        let is_worth_waiting = |exit: &Exit| {
            exit.cause != ExitCause::NodeShutdown
                && since.elapsed() < LAST_OUTPUT_TIME_MAX.min(self.node_expiry)
        };
        (is_passing(error) || error.exception() == Some(Exception::InvalidToken))
            && judged.borrow().as_ref().is_none_or(is_worth_waiting)
    }

    /// Hadoop's nodes cannot be followed, so the output comes all at once, at the end.
    async fn fetch_all(&self, [stdout, stderr]: &mut [Lines; 2]) -> std::io::Result<()> {
        for (stream, name, lines) in [(Stream::Stdout, "stdout", stdout), (Stream::Stderr, "stderr", stderr)]
        {
            let (node, id, (sender, mut pieces)) = (self.web_address.clone(), self.id, mpsc::channel(1));
            let web = NodeWeb::new(&self.user, 0, Duration::ZERO);
            let reader = tokio::task::spawn_blocking(move || {
                let mut log = web.bare(&node, id, name, 0)?;
                let mut bytes = vec![0; 64 << 10];
                while let count @ 1.. = log.read(&mut bytes)?
                    && sender.blocking_send(bytes[..count].to_vec()).is_ok()
                {}
                std::io::Result::Ok(())
            });
            while let Some(piece) = pieces.recv().await {
                self.tell_output(stream, lines.complete(&piece)).await;
            }
            reader.await??;
        }
        Ok(())
    }

    async fn tell_output(&self, stream: Stream, bytes: Bytes) {
        if !bytes.is_empty() {
            self.tell(Event::Output { container: self.id, stream, bytes }).await;
        }
    }

    async fn tell(&self, event: Event) {
        if let Some(events) = &self.events {
            let _ = events.send(event).await;
        }
    }
}

impl Lines {
    /// Takes in new bytes, and gives out the lines that they complete.
    fn complete(&mut self, bytes: &[u8]) -> Bytes {
        self.offset += bytes.len() as u64;
        let before = self.unfinished.len();
        self.unfinished.extend_from_slice(bytes);
        let length = match bytes.iter().rposition(|&byte| byte == b'\n') {
            Some(last) => before + last + 1,
            None if self.unfinished.len() >= LINE_BYTES_MAX => self.unfinished.len(),
            None => 0,
        };
        self.unfinished.split_to(length).freeze()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_lines_come_out() {
        let mut lines = Lines::default();
        assert_eq!(lines.complete(b"ab"), "");
        assert_eq!(lines.complete(b"c\nd\ne"), "abc\nd\n");
        assert_eq!((lines.offset, &lines.unfinished[..]), (7, &b"e"[..]));
        assert_eq!(lines.complete(&vec![0; LINE_BYTES_MAX]).len(), LINE_BYTES_MAX + 1);
    }
}
