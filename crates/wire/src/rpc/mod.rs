//! Hadoop RPC, version 9.

pub mod authentication;
pub mod channel;
mod connection;
mod digest;
mod frame;
mod handshake;
pub mod in_memory;
pub mod server;
mod session;

/// `hrpc` and the version. The service class and the way to authenticate follow.
const GREETING: &[u8; 5] = b"hrpc\x09";
const AUTH_NONE: u8 = 0;
const AUTH_SASL: u8 = 0xdf;

const CALL_INVALID: i32 = -1;
const CALL_CONTEXT: i32 = -3;
const CALL_PING: i32 = -4;
const CALL_SASL: i32 = -33;
