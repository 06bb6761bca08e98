//! Prometheus's text format, and the metrics that both daemons have.

use std::fmt::{Display, Write};
use std::fs;
use std::sync::atomic::{AtomicU64, Ordering};

use mohair_model::{Histogram, printable};
use rustix::param::{clock_ticks_per_second, page_size};
use rustix::process::{Resource, getrlimit};

use crate::{Response, respond};

/// How many lines of this process's own log could not be written. The log's writer counts them.
pub static DROPPED_LOG_LINES: AtomicU64 = AtomicU64::new(0);

/// A reply to a scrape. Start it with [`of_process`](Self::of_process), add one metric at a time, and finish
/// with [`into_response`](Self::into_response).
#[derive(Debug)]
pub struct Metrics(String);

/// The labels of one sample. Values are escaped, so they may hold users' text.
#[derive(Clone, Debug, Default)]
pub struct Labels(String);

impl Labels {
    pub const NONE: Self = Self(String::new());

    pub fn of(name: &str, value: impl Display) -> Self {
        Self::NONE.and(name, value)
    }

    #[must_use]
    pub fn and(&self, name: &str, value: impl Display) -> Self {
        let value = printable(&value.to_string()).replace('\n', r"\n").replace('\t', r"\t");
        let comma = if self.0.is_empty() { "" } else { "," };
        Self(format!(r#"{}{comma}{name}="{}""#, self.0, value.replace('\\', r"\\").replace('"', r#"\""#)))
    }
}

impl Metrics {
    /// Starts with the stats of this process, under the names that Prometheus's own clients give them.
    pub fn of_process() -> Self {
        let mut metrics = Self(String::new());
        let version = Labels::of("version", env!("CARGO_PKG_VERSION"));
        metrics.gauges("mohair_build_info", "The version, as a label.", [(version, 1)]);
        metrics.counter(
            "mohair_log_dropped_lines_total",
            "Lines of the daemon's own log that stderr did not take.",
            DROPPED_LOG_LINES.load(Ordering::Relaxed),
        );

        let stat = fs::read_to_string("/proc/self/stat").unwrap_or_default();
        // Fields are numbered as in proc(5). The second is the command's name, which may hold spaces, so they are
        // counted from its closing parenthesis.
        let field = |number: usize| stat.rsplit(") ").next()?.split(' ').nth(number - 3)?.parse::<u64>().ok();
        let machine = fs::read_to_string("/proc/stat").unwrap_or_default();
        let booted = machine.lines().find_map(|line| line.strip_prefix("btime ")?.parse::<u64>().ok());
        let started = booted.zip(field(22)).map(|(booted, ticks)| booted + ticks / clock_ticks_per_second());
        let ticks = field(14).zip(field(15)).map(|(user, system)| user + system);
        let seconds = ticks.map(|ticks| (Labels::NONE, ticks as f64 / clock_ticks_per_second() as f64));
        metrics.counters("process_cpu_seconds_total", "The daemon's own CPU time.", seconds);
        for (name, help, value) in [
            ("process_start_time_seconds", "When it started.", started),
            (
                "process_resident_memory_bytes",
                "Its resident size.",
                field(24).map(|pages| pages * page_size() as u64),
            ),
            (
                "process_open_fds",
                "Its open files.",
                fs::read_dir("/proc/self/fd").ok().map(|entries| entries.count() as u64),
            ),
            ("process_max_fds", "Its limit on open files.", getrlimit(Resource::Nofile).current),
        ] {
            metrics.gauges(name, help, value.map(|value| (Labels::NONE, value)));
        }
        metrics
    }

    pub fn gauge(&mut self, name: &str, help: &str, value: impl Display) {
        self.gauges(name, help, [(Labels::NONE, value)]);
    }

    pub fn counter(&mut self, name: &str, help: &str, value: impl Display) {
        self.counters(name, help, [(Labels::NONE, value)]);
    }

    pub fn gauges(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = (Labels, impl Display)>,
    ) {
        self.describe(name, help, "gauge");
        samples.into_iter().for_each(|(labels, value)| self.sample(name, "", &labels, value));
    }

    pub fn counters(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = (Labels, impl Display)>,
    ) {
        self.describe(name, help, "counter");
        samples.into_iter().for_each(|(labels, value)| self.sample(name, "", &labels, value));
    }

    pub fn histograms<'a>(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = (Labels, &'a Histogram)>,
    ) {
        self.describe(name, help, "histogram");
        for (labels, histogram) in samples {
            for (bound, count) in histogram.buckets() {
                self.sample(name, "_bucket", &labels.and("le", bound.as_secs_f64()), count);
            }
            self.sample(name, "_bucket", &labels.and("le", "+Inf"), histogram.count());
            self.sample(name, "_sum", &labels, histogram.sum().as_secs_f64());
            self.sample(name, "_count", &labels, histogram.count());
        }
    }

    /// Adds three gauges: `STEM_memory_bytes`, `STEM_vcores`, and `STEM_resources` for every other type.
    /// Each sample has Hadoop's name for its type, and Hadoop's unit. `what` ends the help text "Memory ...".
    pub fn amounts<'a>(
        &mut self,
        stem: &str,
        what: &str,
        samples: impl IntoIterator<Item = (&'a Labels, &'a str, f64)>,
    ) {
        let mut bytes = Vec::new();
        let mut vcores = Vec::new();
        let mut others = Vec::new();
        for (labels, resource, amount) in samples {
            match resource {
                "memory-mb" => bytes.push((labels.clone(), amount * f64::from(1 << 20))),
                "vcores" => vcores.push((labels.clone(), amount)),
                _ => others.push((labels.and("resource", resource), amount)),
            }
        }
        self.gauges(&format!("{stem}_memory_bytes"), &format!("Memory {what}."), bytes);
        self.gauges(&format!("{stem}_vcores"), &format!("Vcores {what}."), vcores);
        if !others.is_empty() {
            self.gauges(&format!("{stem}_resources"), &format!("GPUs and other types {what}."), others);
        }
    }

    pub fn into_response(self) -> Response {
        respond("text/plain; version=0.0.4; charset=utf-8", self.0)
    }

    fn describe(&mut self, name: &str, help: &str, kind: &str) {
        let _ = writeln!(self.0, "# HELP {name} {help}\n# TYPE {name} {kind}");
    }

    fn sample(&mut self, name: &str, suffix: &str, Labels(labels): &Labels, value: impl Display) {
        let (open, close) = if labels.is_empty() { ("", "") } else { ("{", "}") };
        let _ = writeln!(self.0, "{name}{suffix}{open}{labels}{close} {value}");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_cannot_end_its_line_or_drive_a_terminal() {
        let labels = Labels::of("queue", "a\"} 1\nup{\x1b[2J\\").and("le", 0.5);
        assert_eq!(labels.0, r#"queue="a\"} 1\\nup{\\u{1b}[2J\\",le="0.5""#);
    }
}
