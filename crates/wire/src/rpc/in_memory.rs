//! Both sides of a conversation on bytes in memory, for fuzzing.

use std::net::{Ipv4Addr, SocketAddr};

use tokio::io::sink;

use super::connection::{prove_token, read_reply};
use super::frame::{FRAME_BYTES_MAX, FrameReader};
use super::server::Server;
use crate::port::Seat;
use crate::proto::Token;

/// What `server` has written by the time it has read all of `input`.
pub async fn serve<State, Caller>(server: &Server<State, Caller>, input: &[u8]) -> Vec<u8>
where
    State: Clone + Send + Sync + 'static,
    Caller: Clone + Send + Sync + 'static,
{
    let (nowhere, mut output) = (SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0)), Vec::new());
    server.converse((input, &mut output), (nowhere, nowhere), Seat::apart(server.limits)).await;
    output
}

/// Whether a client with `token` takes `input` for the words of a server that knows the token.
pub async fn log_in(token: &Token, input: &[u8]) -> bool {
    prove_token(&mut FrameReader::new(input), &mut sink(), token).await.is_ok()
}

/// How many replies a client reads from `input` before it ends the connection.
pub async fn count_replies(input: &[u8]) -> usize {
    let (mut reader, mut count) = (FrameReader::new(input), 0);
    while read_reply(&mut reader, FRAME_BYTES_MAX).await.is_ok() {
        count += 1;
    }
    count
}
