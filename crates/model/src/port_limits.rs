//! The limits that a daemon's port sets on its clients.

use std::time::Duration;

/// What one port allows its clients. The defaults are those of an RPC port with no settings.
///
/// `mohair-conf` reads these from the settings, and `mohair_wire::port` enforces them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PortLimits {
    pub connections_max: usize,
    pub connections_per_peer_max: usize,
    /// The size of an RPC frame, or of the head of an HTTP request.
    pub message_bytes_max: usize,
    /// The requests and replies in memory, on all of the process's ports together.
    pub buffered_bytes_max: usize,
    /// How long a connection may have no request to send and no reply to wait for.
    pub idle_time_max: Duration,
    /// How long a request may stay half sent, or a reply unread.
    pub stall_time_max: Duration,
}

impl Default for PortLimits {
    fn default() -> Self {
        Self {
            connections_max: 65_536,
            connections_per_peer_max: 20_000,
            message_bytes_max: 128 << 20,
            buffered_bytes_max: 512 << 20,
            idle_time_max: Duration::from_secs(600),
            stall_time_max: Duration::from_secs(60),
        }
    }
}
