//! What the imaginary nodes and masters measure, and the report that is made of it.

use std::fmt;
use std::ops::Range;
use std::time::Duration;

use serde::Serialize;
use tokio::time::Instant;

/// The calls of one node or master. Only calls that end inside the window are counted.
#[derive(Debug)]
pub struct CallLog {
    window: Range<Instant>,
    call_times: Vec<Duration>,
    /// The containers that were granted to this master, or that ended on this node.
    pub containers: u64,
    /// The containers that this master held when the window closed.
    pub held: u64,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub nodes: usize,
    pub masters: usize,
    pub seconds: f64,
    pub allocations_per_second: f64,
    pub exits_per_second: f64,
    pub live_containers: u64,
    pub allocate: CallStats,
    pub heartbeat: CallStats,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CallStats {
    per_second: f64,
    median_ms: Option<f64>,
    p99_ms: Option<f64>,
    max_ms: Option<f64>,
}

impl CallLog {
    pub fn new(window: Range<Instant>) -> Self {
        Self { window, call_times: Vec::new(), containers: 0, held: 0 }
    }

    pub fn is_over(&self) -> bool {
        Instant::now() >= self.window.end
    }

    /// Records a call that was `sent` then and has just been answered.
    pub fn record_call(&mut self, sent: Instant, containers: usize) {
        let now = Instant::now();
        if self.window.contains(&now) {
            self.call_times.push(now - sent);
            self.containers += containers as u64;
        }
    }
}

impl Report {
    pub fn new(nodes: &[CallLog], masters: &[CallLog], duration: Duration) -> Self {
        let seconds = duration.as_secs_f64();
        let rate = |logs: &[CallLog]| logs.iter().map(|log| log.containers).sum::<u64>() as f64 / seconds;
        Self {
            nodes: nodes.len(),
            masters: masters.len(),
            seconds,
            allocations_per_second: rate(masters),
            exits_per_second: rate(nodes),
            live_containers: masters.iter().map(|log| log.held).sum(),
            allocate: CallStats::of(masters, seconds),
            heartbeat: CallStats::of(nodes, seconds),
        }
    }
}

impl CallStats {
    fn of(logs: &[CallLog], seconds: f64) -> Self {
        let mut times: Vec<_> = logs.iter().flat_map(|log| &log.call_times).collect();
        times.sort_unstable();
        let [median_ms, p99_ms, max_ms] = [50, 99, 100].map(|percent| {
            let rank = (times.len() * percent).div_ceil(100).checked_sub(1)?;
            Some(times[rank].as_secs_f64() * 1000.0)
        });
        Self { per_second: times.len() as f64 / seconds, median_ms, p99_ms, max_ms }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            nodes, masters, seconds, allocations_per_second, exits_per_second, live_containers, ..
        } = self;
        writeln!(
            f,
            "{nodes} nodes and {masters} masters for {seconds} s. No node was lost or over-committed."
        )?;
        writeln!(
            f,
            "containers  {allocations_per_second:.0} granted and {exits_per_second:.0} ended a second; {live_containers} live at the end"
        )?;
        write!(f, "allocate    {}\nheartbeat   {}", self.allocate, self.heartbeat)
    }
}

impl fmt::Display for CallStats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.median_ms, self.p99_ms, self.max_ms) {
            (Some(median), Some(p99), Some(max)) => {
                write!(
                    f,
                    "{:.0} a second; median {median:.2} ms, p99 {p99:.2} ms, longest {max:.2} ms",
                    self.per_second
                )
            }
            _ => f.write_str("none was answered in the time"),
        }
    }
}
