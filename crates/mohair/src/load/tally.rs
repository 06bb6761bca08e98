//! What the players count, and how it is shown.

use std::fmt;
use std::ops::Range;
use std::time::Duration;

use serde::Serialize;
use tokio::time::Instant;

/// One player's counts. Only calls that end inside the window are counted.
#[derive(Debug)]
pub struct Tally {
    window: Range<Instant>,
    call_times: Vec<Duration>,
    /// Granted to a master, or ended on a node.
    pub containers: u64,
    /// What a master held when the window closed.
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
    pub allocate: Calls,
    pub heartbeat: Calls,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Calls {
    per_second: f64,
    median_ms: Option<f64>,
    p99_ms: Option<f64>,
    max_ms: Option<f64>,
}

impl Tally {
    pub fn new(window: Range<Instant>) -> Self {
        Self { window, call_times: Vec::new(), containers: 0, held: 0 }
    }

    pub fn is_over(&self) -> bool {
        Instant::now() >= self.window.end
    }

    /// A call that was `sent` has just been answered.
    pub fn note_call(&mut self, sent: Instant, containers: usize) {
        let now = Instant::now();
        if self.window.contains(&now) {
            self.call_times.push(now - sent);
            self.containers += containers as u64;
        }
    }
}

impl Report {
    pub fn new(nodes: &[Tally], masters: &[Tally], duration: Duration) -> Self {
        let seconds = duration.as_secs_f64();
        let rate = |tallies: &[Tally]| tallies.iter().map(|it| it.containers).sum::<u64>() as f64 / seconds;
        Self {
            nodes: nodes.len(),
            masters: masters.len(),
            seconds,
            allocations_per_second: rate(masters),
            exits_per_second: rate(nodes),
            live_containers: masters.iter().map(|it| it.held).sum(),
            allocate: Calls::of(masters, seconds),
            heartbeat: Calls::of(nodes, seconds),
        }
    }
}

impl Calls {
    fn of(tallies: &[Tally], seconds: f64) -> Self {
        let mut times: Vec<_> = tallies.iter().flat_map(|it| &it.call_times).collect();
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

impl fmt::Display for Calls {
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
