//! Measures one container, and decides whether it must be killed for its memory.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::time::{Duration, Instant};

use mohair_model::Usage;
use rustix::event::PollFd;

use crate::cgroup::{Cgroup, ControlFiles, OomCause, OomEvents};
use crate::container::{Limits, MemoryKill, ProcessMemory, TerminationReason, WaitStatus};
use crate::error::FileError;
use crate::processes::{self, Footprint, Stat};
use crate::settings::Settings;
use crate::sys;

const LARGEST_MAX: usize = 5;
/// Checks start this far apart and then slow down, so that even a short-lived container is measured.
const FIRST_PAUSE: Duration = Duration::from_millis(20);
/// The longest pause when only polling limits memory, so that a runaway process is caught early.
const POLLED_PAUSE_MAX: Duration = Duration::from_millis(250);
/// The shortest time between two process scans for a shortage. A container that fills its page cache is short
/// of memory all the time.
const SCAN_PAUSE: Duration = Duration::from_millis(200);

/// The result of [`Monitor::check`].
#[derive(Debug, Default)]
pub(super) struct Check {
    /// The usage to report, once in each sample interval.
    pub usage: Option<Usage>,
    /// The reason to kill the container, if it has broken a memory limit.
    pub violation: Option<TerminationReason>,
}

/// The cgroup files that a monitor keeps open.
#[derive(Debug)]
pub(super) struct MonitorFiles {
    pub oom: Option<OomEvents>,
    pub files: ControlFiles,
}

impl From<Option<OomEvents>> for MonitorFiles {
    fn from(oom: Option<OomEvents>) -> Self {
        Self { oom, files: ControlFiles::default() }
    }
}

/// The usage and memory monitor of one container, as `ContainersMonitorImpl` is in Hadoop.
///
/// The supervisor sleeps for [`Self::until_next_check`], or until [`Self::shortage_fd`] is ready, and then
/// calls [`Self::check`]. Checks are frequent at first. One check in each sample interval is a sample, which
/// reports usage and applies Hadoop's rule.
pub(super) struct Monitor<'a> {
    cgroup: &'a Cgroup,
    monitor_files: MonitorFiles,
    limits: Limits,
    /// Whether polling enforces the memory limit, and not the kernel.
    polls: bool,
    interval: Duration,
    pause: Duration,
    next_check: Instant,
    next_sample: Instant,
    last_shortage_scan: Option<Instant>,
    seen_at_last_check: HashSet<u32>,
    seen_at_last_sample: HashSet<u32>,
    /// The largest processes at the last check. The kernel kills too suddenly for them to be listed
    /// afterwards.
    largest: Vec<ProcessMemory>,
    peak_bytes: u64,
    peak_cache_bytes: u64,
    reaped_cpu: Duration,
}

impl<'a> Monitor<'a> {
    /// Creates a monitor for a cgroup that already has its `limits`.
    pub fn new(cgroup: &'a Cgroup, monitor_files: MonitorFiles, limits: Limits, settings: &Settings) -> Self {
        let interval = settings.sample_interval.clamp(FIRST_PAUSE, Duration::from_secs(24 * 3600));
        Self {
            cgroup,
            monitor_files,
            limits,
            polls: polls_memory(cgroup, settings),
            interval,
            pause: FIRST_PAUSE,
            next_check: Instant::now() + FIRST_PAUSE,
            next_sample: Instant::now() + interval,
            last_shortage_scan: None,
            seen_at_last_check: HashSet::new(),
            seen_at_last_sample: HashSet::new(),
            largest: Vec::new(),
            peak_bytes: 0,
            peak_cache_bytes: 0,
            reaped_cpu: Duration::ZERO,
        }
    }

    /// Records new limits without writing them, for a cgroup that Docker manages.
    pub fn note_limits(&mut self, limits: Limits) {
        self.limits = limits;
    }

    pub fn set_limits(&mut self, limits: Limits) -> Result<(), FileError> {
        let old = std::mem::replace(&mut self.limits, limits);
        self.cgroup.change_limits(&for_kernel(old, self.polls), &for_kernel(limits, self.polls))
    }

    pub fn into_files(self) -> MonitorFiles {
        self.monitor_files
    }

    pub fn forks_refused(&mut self) -> u64 {
        self.monitor_files.files.forks_refused(self.cgroup)
    }

    pub fn processes(&self) -> Vec<u32> {
        self.cgroup.processes().unwrap_or_else(|| processes::descendants(|_| false))
    }

    pub fn shortage_fd(&self) -> Option<PollFd<'_>> {
        self.monitor_files.oom.as_ref().map(OomEvents::poll_fd)
    }

    pub fn until_next_check(&self) -> Duration {
        self.next_check.saturating_duration_since(Instant::now())
    }

    pub fn is_due(&self) -> bool {
        self.next_check <= Instant::now()
    }

    /// Handles a memory shortage. A kill may follow at once, so this is the last chance to see which
    /// processes are large.
    pub fn note_shortage(&mut self) {
        let is_last_warning = self.monitor_files.oom.as_ref().is_some_and(OomEvents::is_silent_about_kills);
        if is_last_warning || self.last_shortage_scan.is_none_or(|time| time.elapsed() > SCAN_PAUSE) {
            for process in largest(&self.scan_processes(), |footprint| footprint.bytes) {
                self.remember(process);
            }
            self.last_shortage_scan = Some(Instant::now());
        }
        if is_last_warning {
            self.pause = Duration::from_millis(1);
            self.next_check = Instant::now() + self.pause;
        }
    }

    pub fn check(&mut self) -> Check {
        let mut check = Check { usage: None, violation: self.kernel_violation() };
        if !self.is_due() {
            return check;
        }
        let now = Instant::now();
        let is_sample = self.next_sample <= now;
        if is_sample {
            self.next_sample = now + self.interval;
        }
        self.pause = (self.pause * 2).min(if self.polls { POLLED_PAUSE_MAX } else { self.interval });
        self.next_check = self.next_sample.min(now + self.pause);
        if check.violation.is_some() {
            return check;
        }

        let mut footprints = self.scan_processes();
        let limit = self.limits.memory_bytes.filter(|_| self.polls);
        if limit.is_some_and(|limit| total(&footprints, |footprint| footprint.bytes) > limit) {
            Footprint::discount_shared_pages(&mut footprints);
        }
        let memory_bytes =
            self.measure_memory().unwrap_or_else(|| total(&footprints, |footprint| footprint.bytes));
        self.peak_bytes = self.peak_bytes.max(memory_bytes);
        // Just after a shortage the victim may be gone already, so the earlier list is kept.
        if self.last_shortage_scan.is_none_or(|time| time.elapsed() > SCAN_PAUSE) {
            self.largest = largest(&footprints, |footprint| footprint.bytes);
        }
        check.violation = self.polled_violation(&footprints, is_sample);
        self.seen_at_last_check = footprints.iter().map(|footprint| footprint.pid).collect();
        if is_sample {
            self.seen_at_last_sample.clone_from(&self.seen_at_last_check);
            check.usage = Some(self.usage(memory_bytes, &footprints));
        }
        check
    }

    fn scan_processes(&self) -> Vec<Footprint> {
        self.processes().into_iter().filter_map(Footprint::read).collect()
    }

    /// Returns the cgroup's memory without the page cache, and updates the peak.
    fn measure_memory(&mut self) -> Option<u64> {
        let counters = self.monitor_files.files.memory(self.cgroup)?;
        self.peak_cache_bytes = self.peak_cache_bytes.max(counters.cache_bytes);
        // The kernel's peak catches what happens between two checks, but it counts the cache too.
        let peak_without_cache = counters.peak_bytes.unwrap_or(0).saturating_sub(self.peak_cache_bytes);
        self.peak_bytes = self.peak_bytes.max(peak_without_cache);
        Some(counters.current_bytes.saturating_sub(counters.cache_bytes))
    }

    fn polled_violation(&self, footprints: &[Footprint], is_sample: bool) -> Option<TerminationReason> {
        let check_limit = |limit: Option<u64>, amount: fn(&Footprint) -> u64| {
            let limit = limit?;
            let sum_over = |seen: &HashSet<u32>| {
                total(
                    footprints,
                    |footprint| if seen.contains(&footprint.pid) { amount(footprint) } else { 0 },
                )
            };
            let is_over = if is_sample {
                breaks_hadoops_rule(limit, total(footprints, amount), sum_over(&self.seen_at_last_sample))
            } else {
                sum_over(&self.seen_at_last_check) > limit.saturating_mul(2)
            };
            is_over.then(|| MemoryKill {
                limit_bytes: Some(limit),
                peak_bytes: total(footprints, amount),
                polled: true,
                largest: largest(footprints, amount),
            })
        };
        let virtual_limit = self.limits.virtual_memory_bytes.filter(|_| is_sample);
        let limit = self.limits.memory_bytes.filter(|_| self.polls);
        (check_limit(virtual_limit, |footprint| footprint.virtual_bytes)
            .map(TerminationReason::VirtualMemoryLimit))
        .or_else(|| check_limit(limit, |footprint| footprint.bytes).map(TerminationReason::MemoryLimit))
    }

    /// The reason for termination, if the kernel has killed any process of the container for lack of memory.
    pub fn kernel_violation(&mut self) -> Option<TerminationReason> {
        Some(match self.monitor_files.oom.as_mut()?.kill_cause()? {
            OomCause::OwnLimit => self.own_limit_violation(),
            OomCause::Host => TerminationReason::HostOutOfMemory(self.memory_kill()),
        })
    }

    fn own_limit_violation(&mut self) -> TerminationReason {
        self.peak_bytes = self.peak_bytes.max(self.limits.memory_bytes.unwrap_or(0));
        TerminationReason::MemoryLimit(self.memory_kill())
    }

    /// The reason for termination when a limit was lowered beneath what the container holds.
    pub fn over_new_limit(&mut self) -> TerminationReason {
        self.largest = largest(&self.scan_processes(), |footprint| footprint.bytes);
        TerminationReason::MemoryLimit(self.memory_kill())
    }

    fn memory_kill(&mut self) -> MemoryKill {
        self.measure_memory();
        let limit_bytes = self.limits.memory_bytes;
        MemoryKill { limit_bytes, peak_bytes: self.peak_bytes, polled: false, largest: self.largest.clone() }
    }

    /// Reaps a dead child. For a killed child the kernel reports the peak, which the checks may have missed.
    pub fn reap(&mut self, pid: u32, status: WaitStatus) {
        let stat = (status == WaitStatus::Signal(libc::SIGKILL)).then(|| Stat::read(pid)).flatten();
        let used = sys::reap(pid);
        self.reaped_cpu += used.cpu;
        if !self.cgroup.has_memory_controller() {
            self.peak_bytes = self.peak_bytes.max(used.peak_resident_bytes);
        }
        // If its children outgrew the process, the reported peak may be a child's, so it is not used.
        if let Some(stat) = stat.filter(|stat| !stat.outgrown_by_children) {
            self.remember(ProcessMemory { pid, command: stat.name, bytes: used.peak_resident_bytes });
        }
    }

    fn remember(&mut self, process: ProcessMemory) {
        match self.largest.iter_mut().find(|known| known.pid == process.pid) {
            Some(known) => {
                known.bytes = known.bytes.max(process.bytes);
                // A dying process shows only its name. The full command is kept, unless the process has run
                // another program since.
                if !known.command.contains(&process.command) {
                    known.command = process.command;
                }
            }
            None => self.largest.push(process),
        }
        self.largest.sort_by_key(|process| Reverse(process.bytes));
        self.largest.truncate(LARGEST_MAX);
    }

    pub fn final_usage(&mut self) -> Usage {
        self.measure_memory();
        self.usage(0, &[])
    }

    fn usage(&mut self, memory_bytes: u64, footprints: &[Footprint]) -> Usage {
        let cpu = self.monitor_files.files.cpu_time(self.cgroup).unwrap_or_else(|| {
            let living = footprints.iter().filter_map(|footprint| Stat::read(footprint.pid));
            self.reaped_cpu + living.map(|stat| stat.cpu()).sum::<Duration>()
        });
        let milliseconds = |time: Duration| u64::try_from(time.as_millis()).unwrap_or(u64::MAX);
        Usage {
            cpu_ms: milliseconds(cpu),
            throttled_ms: self.monitor_files.files.throttled_time(self.cgroup).map_or(0, milliseconds),
            memory_bytes,
            peak_memory_bytes: self.peak_bytes,
        }
    }
}

/// Gives a new cgroup those of the `limits` that are the kernel's to enforce.
pub(super) fn apply_initial_limits(
    cgroup: &Cgroup,
    limits: Limits,
    settings: &Settings,
) -> Result<(), FileError> {
    cgroup.change_limits(&Limits::default(), &for_kernel(limits, polls_memory(cgroup, settings)))
}

fn polls_memory(cgroup: &Cgroup, settings: &Settings) -> bool {
    settings.always_poll_memory || !cgroup.has_memory_controller()
}

fn for_kernel(limits: Limits, polls_memory: bool) -> Limits {
    Limits { memory_bytes: limits.memory_bytes.filter(|_| !polls_memory), ..limits }
}

/// As in `ContainersMonitorImpl`: a process counts in full only once an earlier sample has seen it,
/// because between fork and exec it looks as large as its parent.
fn breaks_hadoops_rule(limit: u64, all: u64, seen_before: u64) -> bool {
    all > limit.saturating_mul(2) || seen_before > limit
}

fn total(footprints: &[Footprint], amount: impl Fn(&Footprint) -> u64) -> u64 {
    footprints.iter().map(amount).fold(0, u64::saturating_add)
}

fn largest(footprints: &[Footprint], amount: fn(&Footprint) -> u64) -> Vec<ProcessMemory> {
    let mut sorted: Vec<&Footprint> = footprints.iter().collect();
    sorted.sort_by_key(|footprint| Reverse(amount(footprint)));
    let describe = |footprint: &Footprint| {
        Some(ProcessMemory {
            pid: footprint.pid,
            command: processes::command(footprint.pid)?,
            bytes: amount(footprint),
        })
    };
    sorted.into_iter().filter_map(describe).take(LARGEST_MAX).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_brief_doubling_is_forgiven() {
        assert!(!breaks_hadoops_rule(256, 512, 256));
        assert!(breaks_hadoops_rule(256, 513, 0));
        assert!(breaks_hadoops_rule(256, 257, 257));
    }
}
