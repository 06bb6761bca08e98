//! Both sides of an RPC connection, run on bytes in memory, for fuzzing.

use std::net::{Ipv4Addr, SocketAddr};

use tokio::io::sink;

use super::connection::{prove_token, read_reply};
use super::frame::{FRAME_BYTES_MAX, FrameReader};
use super::server::Server;
use crate::port::ConnectionSlot;
use crate::proto::Token;

/// What `server` has written by the time it has read all of `input`.
pub async fn serve<State, Identity>(server: &Server<State, Identity>, input: &[u8]) -> Vec<u8>
where
    State: Clone + Send + Sync + 'static,
    Identity: Clone + Send + Sync + 'static,
{
    let nowhere = SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0));
    let mut output = Vec::new();
    server
        .serve_connection((input, &mut output), nowhere, nowhere, ConnectionSlot::without_port(server.limits))
        .await;
    output
}

/// Whether a client with `token` accepts `input` as coming from a server that knows the token.
pub async fn log_in(token: &Token, input: &[u8]) -> bool {
    prove_token(&mut FrameReader::new(input), &mut sink(), token).await.is_ok()
}

/// How many replies a client reads from `input` before it ends the connection.
pub async fn count_replies(input: &[u8]) -> usize {
    let mut reader = FrameReader::new(input);
    let mut count = 0;
    while read_reply(&mut reader, FRAME_BYTES_MAX).await.is_ok() {
        count += 1;
    }
    count
}
