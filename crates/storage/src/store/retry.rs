//! Retries for a store's transient failures.

use std::io::{self, Read};
use std::time::Duration;

const PAUSE_MAX: Duration = Duration::from_secs(10);

/// Exponential backoff with a limited number of retries.
#[derive(Clone, Copy, Debug)]
pub(super) struct Backoff {
    retries_left: u32,
    pause: Duration,
}

/// A file's stream that is opened again, at the offset it had reached, when it breaks.
pub(super) struct ResumingReader<F> {
    open_at: F,
    stream: Box<dyn Read>,
    offset: u64,
    /// Where the current stream began.
    opened_at: u64,
    full_backoff: Backoff,
    backoff: Backoff,
}

/// A random time between half of `pause` and all of it, so that nodes that failed together do not retry
/// together.
pub fn with_jitter(pause: Duration) -> Duration {
    pause.mul_f64(0.5 + fastrand::f64() / 2.0)
}

impl Backoff {
    pub(super) fn new(retries: u32, first_pause: Duration) -> Self {
        Self { retries_left: retries, pause: first_pause.min(PAUSE_MAX) }
    }

    /// Sleeps before the next try, or returns `error` if no retry is left.
    pub(super) fn wait(&mut self, error: io::Error) -> io::Result<()> {
        self.retries_left = self.retries_left.checked_sub(1).ok_or(error)?;
        std::thread::sleep(with_jitter(self.pause));
        self.pause = PAUSE_MAX.min(self.pause * 2);
        Ok(())
    }
}

impl<F: FnMut(u64) -> io::Result<Box<dyn Read>>> ResumingReader<F> {
    /// Opens the stream at `offset`. `open_at` makes its own retries, so its errors are final.
    pub(super) fn open(offset: u64, backoff: Backoff, mut open_at: F) -> io::Result<Self> {
        let stream = open_at(offset)?;
        Ok(Self { open_at, stream, offset, opened_at: offset, full_backoff: backoff, backoff })
    }
}

impl<F: FnMut(u64) -> io::Result<Box<dyn Read>>> Read for ResumingReader<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.stream.read(buffer) {
                Ok(count) => {
                    self.offset += count as u64;
                    return Ok(count);
                }
                // Only failures without progress count, so that a large file survives any number of broken
                // connections.
                Err(_) if self.offset > self.opened_at => self.backoff = self.full_backoff,
                Err(error) => self.backoff.wait(error)?,
            }
            self.stream = (self.open_at)(self.offset)?;
            self.opened_at = self.offset;
        }
    }
}
