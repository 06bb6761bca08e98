//! Hadoop RPC, version 9.
//!
//! On a server, `session` runs each connection: `authentication` first, and then every call is dispatched by
//! `server`. On a client, a `channel` picks a server and retries, and a `connection` matches replies to calls.

pub mod authentication;
pub mod channel;
mod connection;
mod digest;
mod frame;
mod handshake;
pub mod in_memory;
pub mod server;
mod session;

/// A connection starts with `hrpc` and the version. A byte for the service class follows, and then one of the
/// two `AUTH_` bytes.
const GREETING: &[u8; 5] = b"hrpc\x09";
const AUTH_NONE: u8 = 0;
const AUTH_SASL: u8 = 0xdf;

// Negative call ids mark the messages that are not calls.
const CALL_INVALID: i32 = -1;
const CALL_CONTEXT: i32 = -3;
const CALL_PING: i32 = -4;
const CALL_SASL: i32 = -33;
