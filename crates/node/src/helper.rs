//! Helper processes: work that runs with a user's rights, in memory that the daemon gets back afterwards.

use std::io::{self, IoSlice, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use mohair_isolate::{Files, LaunchError};
use mohair_storage::Relay;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, recvmsg, sendmsg,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::blocking::blocking;

const REPLY_BYTES_MAX: u64 = 64 << 10;

/// Work for a helper process, which is this binary started again by the launcher.
///
/// The daemon calls [`run`], and `run_if_launcher_or_helper` calls [`run_if_requested`] for each kind of
/// task. The process reads one byte, which may carry a socket, and then the task in JSON. It prints its
/// result in JSON.
pub(crate) trait HelperTask: Serialize + DeserializeOwned {
    /// The first argument of the process.
    const ARGUMENT: &str;
    /// The result of the work. It cannot be trusted, because the user could make the process say anything.
    type Reply: Serialize + DeserializeOwned;

    /// Does the work, in the helper process. `peer` is the socket between a user's process and its [`Relay`].
    fn perform(self, peer: Option<UnixStream>) -> Result<Self::Reply, ReportedError>;
}

/// An error that happened in another process, from which only its message arrives.
#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{0}")]
pub(crate) struct ReportedError(String);

/// Why a helper process gave no result at all.
#[derive(Debug, thiserror::Error)]
pub(crate) enum HelperError {
    #[error(transparent)]
    Spawn(#[from] LaunchError),
    #[error(transparent)]
    Socket(#[from] io::Error),
    #[error("the process that was doing it has died")]
    Died,
}

impl ReportedError {
    pub(crate) fn new(error: impl ToString) -> Self {
        Self(error.to_string())
    }
}

impl HelperTask for Relay {
    const ARGUMENT: &str = "--internal-s3-relay";
    type Reply = ();

    fn perform(self, peer: Option<UnixStream>) -> Result<(), ReportedError> {
        self.serve(peer.ok_or_else(|| ReportedError::new("the relay was given no socket"))?);
        Ok(())
    }
}

/// Runs `task` as `user`. Beside it, the `relay` runs as the `daemon`'s user, so that only it sees the S3
/// keys.
pub(crate) async fn run_with_relay<T: HelperTask>(
    task: &T,
    user: &Files,
    relay: Option<Relay>,
    daemon: &Files,
) -> Result<Result<T::Reply, ReportedError>, HelperError> {
    let Some(relay) = relay else { return run(task, user, None).await };
    let (users_end, relays_end) = UnixStream::pair()?;
    let (reply, relayed) =
        tokio::join!(run(task, user, Some(users_end)), run(&relay, daemon, Some(relays_end)));
    relayed.and(reply)
}

/// Runs `task` in a helper process as `user`, and returns its result. Dropping the future kills the process.
pub(crate) async fn run<T: HelperTask>(
    task: &T,
    user: &Files,
    peer: Option<UnixStream>,
) -> Result<Result<T::Reply, ReportedError>, HelperError> {
    let user = user.clone();
    let socket = blocking(move || user.spawn_helper(vec![T::ARGUMENT.into()], Vec::new())).await?;
    send_peer(&socket, peer)?;
    socket.set_nonblocking(true)?;
    let mut socket = tokio::net::UnixStream::from_std(socket)?;
    socket.write_all(&serde_json::to_vec(task).map_err(io::Error::from)?).await?;
    socket.shutdown().await?;
    let mut reply = Vec::new();
    (&mut socket).take(REPLY_BYTES_MAX).read_to_end(&mut reply).await?;
    serde_json::from_slice(&reply).map_err(|_| HelperError::Died)
}

/// Performs the task and exits, if this process was started for a task of this kind.
pub(crate) fn run_if_requested<T: HelperTask>() {
    if std::env::args_os().nth(1).is_none_or(|first| first != T::ARGUMENT) {
        return;
    }
    let perform = || {
        let peer = receive_peer().map_err(ReportedError::new)?;
        let task: T = serde_json::from_reader(io::stdin().lock()).map_err(ReportedError::new)?;
        task.perform(peer)
    };
    let is_sent = serde_json::to_writer(io::stdout(), &perform()).is_ok() && io::stdout().flush().is_ok();
    std::process::exit(i32::from(!is_sent));
}

/// Sends the first byte, with `peer` attached. It does not block, because the socket's buffer is still empty.
fn send_peer(socket: &UnixStream, peer: Option<UnixStream>) -> io::Result<()> {
    let descriptors = Vec::from_iter(peer.as_ref().map(AsFd::as_fd));
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !descriptors.is_empty() {
        control.push(SendAncillaryMessage::ScmRights(&descriptors));
    }
    sendmsg(socket, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL)?;
    Ok(())
}

fn receive_peer() -> io::Result<Option<UnixStream>> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    recvmsg(io::stdin(), &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)?;
    let peer = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    Ok(peer.map(UnixStream::from))
}
