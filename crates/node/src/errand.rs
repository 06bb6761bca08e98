//! Work done in a process of its own: with a user's rights, and with memory that the daemon gets back.

use std::io::{self, IoSlice, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use mohair_isolate::Files;
use mohair_storage::Relay;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, recvmsg, sendmsg,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::blocking;

const REPLY_BYTES_MAX: u64 = 64 << 10;

/// The process reads one byte, which may carry a socket, and then one of these. It prints its result. Both
/// are in JSON.
pub(crate) trait Errand: Serialize + DeserializeOwned {
    /// The first argument of the process.
    const ARGUMENT: &str;
    /// The user could make the process say anything.
    type Reply: Serialize + DeserializeOwned;

    /// `peer` joins a user's process and its [`Relay`].
    fn perform(self, peer: Option<UnixStream>) -> Result<Self::Reply, String>;
}

impl Errand for Relay {
    const ARGUMENT: &str = "--internal-s3-relay";
    type Reply = ();

    fn perform(self, peer: Option<UnixStream>) -> Result<(), String> {
        self.serve(peer.ok_or("the relay was given no socket")?);
        Ok(())
    }
}

/// Runs the errand as `user`, and beside it the `relay`, which holds the S3 keys, as the `daemon`'s user.
pub(crate) async fn send_with_relay<E: Errand>(
    errand: &E,
    user: &Files,
    relay: Option<Relay>,
    daemon: &Files,
) -> io::Result<Result<E::Reply, String>> {
    let Some(relay) = relay else { return send(errand, user, None).await };
    let (users_end, relays_end) = UnixStream::pair()?;
    let (reply, relayed) =
        tokio::join!(send(errand, user, Some(users_end)), send(&relay, daemon, Some(relays_end)));
    relayed.and(reply)
}

/// Dropping the future kills the process.
pub(crate) async fn send<E: Errand>(
    errand: &E,
    user: &Files,
    peer: Option<UnixStream>,
) -> io::Result<Result<E::Reply, String>> {
    let user = user.clone();
    let socket = blocking(move || user.spawn_task(vec![E::ARGUMENT.into()], Vec::new())).await;
    let socket = socket.map_err(|error| io::Error::other(error.to_string()))?;
    send_peer(&socket, peer)?;
    socket.set_nonblocking(true)?;
    let mut socket = tokio::net::UnixStream::from_std(socket)?;
    socket.write_all(&serde_json::to_vec(errand)?).await?;
    socket.shutdown().await?;
    let mut reply = Vec::new();
    (&mut socket).take(REPLY_BYTES_MAX).read_to_end(&mut reply).await?;
    serde_json::from_slice(&reply).map_err(|_| io::Error::other("the process that was doing it has died"))
}

/// Returns only if this process was not started for such an errand.
pub(crate) fn run_if_sent<E: Errand>() {
    if std::env::args_os().nth(1).is_none_or(|first| first != E::ARGUMENT) {
        return;
    }
    let receive = || io::Result::Ok((receive_peer()?, serde_json::from_reader::<_, E>(io::stdin().lock())?));
    let result = receive().map_err(|error| error.to_string()).and_then(|(peer, errand)| errand.perform(peer));
    let sent = serde_json::to_writer(io::stdout(), &result).is_ok();
    std::process::exit(i32::from(!(sent && io::stdout().flush().is_ok())));
}

/// Does not block, since the socket's buffer is still empty.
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
