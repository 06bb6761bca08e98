//! The signals that ask a command to stop.

use std::{fmt, io};

use tokio::signal::unix::{Signal, SignalKind, signal};

/// A listener for SIGINT, SIGTERM and SIGHUP. A command makes one at its start, and selects on
/// [`StopSignals::next`].
#[derive(Debug)]
pub struct StopSignals {
    interrupt: Signal,
    terminate: Signal,
    hangup: Option<Signal>,
}

/// A signal that was received. The values are the signals' numbers.
#[derive(Clone, Copy, Debug)]
pub enum Stop {
    Hangup = 1,
    Interrupt = 2,
    Terminate = 15,
}

impl StopSignals {
    /// Starts listening. From now on these signals no longer end the process by themselves.
    pub fn listen() -> io::Result<Self> {
        Ok(Self {
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
            hangup: (!is_under_nohup()).then(|| signal(SignalKind::hangup())).transpose()?,
        })
    }

    pub async fn next(&mut self) -> Stop {
        tokio::select! {
            _ = self.interrupt.recv() => Stop::Interrupt,
            _ = self.terminate.recv() => Stop::Terminate,
            Some(()) = async { self.hangup.as_mut()?.recv().await } => Stop::Hangup,
        }
    }
}

/// Whether SIGHUP is ignored, as under `nohup`. Installing a handler would undo that.
fn is_under_nohup() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    ignored.is_some_and(|mask| mask & 1 << (Stop::Hangup as u8 - 1) != 0)
}

impl Stop {
    /// The exit code that a shell reports for a command that this signal ended.
    pub fn exit_code(self) -> u8 {
        128 + self as u8
    }
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Hangup => "SIGHUP",
            Self::Interrupt => "SIGINT",
            Self::Terminate => "SIGTERM",
        })
    }
}
