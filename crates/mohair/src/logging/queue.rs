//! The queue between the threads that log and the one thread that writes to stderr.
//!
//! Only that thread ever waits for stderr's reader. When the queue is full its oldest records are dropped, so
//! the latest are always there, and with them the reason for an exit.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{io, thread};

use mohair_web::DROPPED_LOG_LINES;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

const QUEUED_BYTES_MAX: usize = 1 << 20;
/// At exit, stderr counts as stalled when it has not taken the queue in this time.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);
/// How much longer an exit then waits. Only the last `FINAL_BYTES_MAX` of the queue are kept for that wait.
const FINAL_FLUSH_TIMEOUT: Duration = Duration::from_secs(5);
const FINAL_BYTES_MAX: usize = 64 << 10;
/// The largest pipe that Linux gives an ordinary user by default.
const PIPE_BYTES_MAX: usize = 1 << 20;

pub static QUEUE: Queue = Queue {
    state: Mutex::new(State { records: VecDeque::new(), bytes: 0, is_writing: false }),
    filled: Condvar::new(),
    emptied: Condvar::new(),
};

/// The records that wait for stderr. Call [`Queue::start_writer`] once, [`Queue::push`] from any thread, and
/// [`Queue::flush`] before the process exits.
pub struct Queue {
    state: Mutex<State>,
    filled: Condvar,
    emptied: Condvar,
}

struct State {
    records: VecDeque<Vec<u8>>,
    bytes: usize,
    /// Whether the writer has taken a record and not yet come back for another.
    is_writing: bool,
}

impl Queue {
    pub fn start_writer(&'static self) -> io::Result<()> {
        thread::Builder::new().name("log".into()).spawn(|| self.keep_writing()).map(drop)
    }

    pub fn push(&self, record: Vec<u8>) {
        let mut state = self.lock();
        state.bytes += record.len();
        state.records.push_back(record);
        state.drop_oldest_beyond(QUEUED_BYTES_MAX);
        self.filled.notify_one();
    }

    /// Waits until every record is written, but not for ever: a daemon that cannot exit is never restarted.
    pub fn flush(&self) {
        if !self.empties_within(FLUSH_TIMEOUT) {
            self.lock().drop_oldest_beyond(FINAL_BYTES_MAX);
            // A larger pipe holds the last records until its reader comes back.
            let _ = rustix::pipe::fcntl_setpipe_size(io::stderr(), PIPE_BYTES_MAX);
            self.empties_within(FINAL_FLUSH_TIMEOUT);
        }
    }

    fn empties_within(&self, time: Duration) -> bool {
        let is_busy = |state: &mut State| state.is_writing || !state.records.is_empty();
        self.emptied.wait_timeout_while(self.lock(), time, is_busy).is_ok_and(|(_, wait)| !wait.timed_out())
    }

    fn keep_writing(&self) {
        let mut reported = 0;
        loop {
            let record = self.next_record();
            if write_to_stderr(&record).is_err() {
                count_as_dropped(&record);
                continue;
            }
            let dropped = DROPPED_LOG_LINES.load(Relaxed);
            // Drops are reported only once the writer has caught up, or under a slow reader every other line
            // would be this one.
            if dropped > reported && self.lock().records.is_empty() {
                tracing::error!(
                    "{} log lines were dropped, since stderr did not take them",
                    dropped - reported
                );
                reported = dropped;
            }
        }
    }

    fn next_record(&self) -> Vec<u8> {
        let mut state = self.lock();
        loop {
            let record = state.take_oldest();
            state.is_writing = record.is_some();
            if let Some(record) = record {
                return record;
            }
            self.emptied.notify_all();
            state = self.filled.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn take_oldest(&mut self) -> Option<Vec<u8>> {
        self.records.pop_front().inspect(|record| self.bytes -= record.len())
    }

    /// Drops records until the rest fit in `bytes_max`. The newest record stays, however long it is.
    fn drop_oldest_beyond(&mut self, bytes_max: usize) {
        while self.bytes > bytes_max && self.records.len() > 1 {
            count_as_dropped(&self.take_oldest().unwrap_or_default());
        }
    }
}

fn count_as_dropped(record: &[u8]) {
    DROPPED_LOG_LINES.fetch_add(record.split_inclusive(|&byte| byte == b'\n').count() as u64, Relaxed);
}

/// Writes to stderr without the lock of Rust's `Stderr`, on which other threads would wait.
fn write_to_stderr(mut bytes: &[u8]) -> Result<(), Errno> {
    let stderr = io::stderr();
    while !bytes.is_empty() {
        match rustix::io::write(&stderr, bytes) {
            Ok(written) => bytes = &bytes[written..],
            // Another process that shares the descriptor may have made it non-blocking.
            Err(Errno::AGAIN | Errno::INTR) => {
                let _ = poll(&mut [PollFd::new(&stderr, PollFlags::OUT)], None);
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
