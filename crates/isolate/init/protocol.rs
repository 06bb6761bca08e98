//! What a Docker container's init and its supervisor say to each other, over a Unix stream socket.
//!
//! The process that is to become the program connects, so that the supervisor learns its id. The supervisor
//! sends one byte with the descriptors of standard output and standard error, which lets the program start.
//! Each later byte is a signal for the program's process group. At the end of the stream, the init kills
//! that group and exits.
//!
//! The init sends reports of two bytes: one of the kinds below, and its number.

/// Where the container sees the supervisor's socket.
pub const SOCKET: &str = "/.mohair/socket";

/// The program exited with this code.
pub const EXITED: u8 = 0;
/// The program was killed by this signal.
pub const KILLED: u8 = 1;
/// The program could not be started, for this errno.
pub const NOT_STARTED: u8 = 2;
/// Somebody other than the supervisor sent the init this signal, and the program was given it.
pub const FORWARDED: u8 = 3;
