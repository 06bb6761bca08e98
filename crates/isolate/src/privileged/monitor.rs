//! Measures one container, and decides whether it must die for its memory.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::time::{Duration, Instant};

use mohair_model::Usage;
use rustix::event::PollFd;

use crate::cgroup::{Cgroup, Oom, OomWatch, OpenFiles};
use crate::processes::{self, Footprint, Stat};
use crate::{Ending, FileError, Limits, MemoryKill, ProcessMemory, Settings, Status, sys};

const LARGEST_MAX: usize = 5;
/// Looks start this far apart and slow down, so that even a short life is measured.
const FIRST_PAUSE: Duration = Duration::from_millis(20);
/// When nothing else holds memory back, a runaway must not have a whole sample interval to itself.
const POLLED_PAUSE_MAX: Duration = Duration::from_millis(250);
/// A container that fills its page cache is short of memory all the time.
const CENSUS_PAUSE: Duration = Duration::from_millis(200);

#[derive(Debug, Default)]
pub(super) struct Look {
    /// Once in each sample interval.
    pub usage: Option<Usage>,
    pub verdict: Option<Ending>,
}

/// What a monitor holds open of its cgroup.
#[derive(Debug)]
pub(super) struct Probes {
    pub oom: Option<OomWatch>,
    pub files: OpenFiles,
}

impl From<Option<OomWatch>> for Probes {
    fn from(oom: Option<OomWatch>) -> Self {
        Self { oom, files: OpenFiles::default() }
    }
}

pub(super) struct Monitor<'a> {
    cgroup: &'a Cgroup,
    probes: Probes,
    limits: Limits,
    /// Whether the memory limit is ours to enforce, and not the kernel's.
    polls: bool,
    interval: Duration,
    pause: Duration,
    next_look: Instant,
    next_sample: Instant,
    last_shortage_census: Option<Instant>,
    seen_at_last_look: HashSet<u32>,
    seen_at_last_sample: HashSet<u32>,
    /// The kernel's kill comes too suddenly to be examined, so we keep what we last saw.
    largest: Vec<ProcessMemory>,
    peak_bytes: u64,
    peak_cache_bytes: u64,
    reaped_cpu: Duration,
}

impl<'a> Monitor<'a> {
    /// The cgroup has its `limits` already.
    pub fn new(cgroup: &'a Cgroup, probes: Probes, limits: Limits, settings: &Settings) -> Self {
        let interval = settings.sample_interval.clamp(FIRST_PAUSE, Duration::from_secs(24 * 3600));
        Self {
            cgroup,
            probes,
            limits,
            polls: polls_memory(cgroup, settings),
            interval,
            pause: FIRST_PAUSE,
            next_look: Instant::now() + FIRST_PAUSE,
            next_sample: Instant::now() + interval,
            last_shortage_census: None,
            seen_at_last_look: HashSet::new(),
            seen_at_last_sample: HashSet::new(),
            largest: Vec::new(),
            peak_bytes: 0,
            peak_cache_bytes: 0,
            reaped_cpu: Duration::ZERO,
        }
    }

    /// For a cgroup whose limits are somebody else's to set.
    pub fn note_limits(&mut self, limits: Limits) {
        self.limits = limits;
    }

    pub fn set_limits(&mut self, limits: Limits) -> Result<(), FileError> {
        let old = std::mem::replace(&mut self.limits, limits);
        self.cgroup.apply(&for_kernel(old, self.polls), &for_kernel(limits, self.polls))
    }

    pub fn into_probes(self) -> Probes {
        self.probes
    }

    pub fn forks_refused(&mut self) -> u64 {
        self.cgroup.forks_refused(&mut self.probes.files)
    }

    pub fn processes(&self) -> Vec<u32> {
        self.cgroup.processes().unwrap_or_else(|| processes::descendants(|_| false))
    }

    pub fn shortage_fd(&self) -> Option<PollFd<'_>> {
        self.probes.oom.as_ref().map(OomWatch::poll_fd)
    }

    pub fn next_look(&self) -> Instant {
        self.next_look
    }

    pub fn is_due(&self) -> bool {
        self.next_look <= Instant::now()
    }

    /// A kill may be moments away: this is the last chance to see who is large.
    pub fn note_shortage(&mut self) {
        let is_last_warning = self.probes.oom.as_ref().is_some_and(OomWatch::is_silent_about_kills);
        if is_last_warning || self.last_shortage_census.is_none_or(|time| time.elapsed() > CENSUS_PAUSE) {
            for process in largest(&self.census(), |footprint| footprint.bytes) {
                self.remember(process);
            }
            self.last_shortage_census = Some(Instant::now());
        }
        if is_last_warning {
            self.pause = Duration::from_millis(1);
            self.next_look = Instant::now() + self.pause;
        }
    }

    pub fn look(&mut self) -> Look {
        let mut look = Look { usage: None, verdict: self.kernel_verdict() };
        if !self.is_due() {
            return look;
        }
        let now = Instant::now();
        let is_sample = self.next_sample <= now;
        if is_sample {
            self.next_sample = now + self.interval;
        }
        self.pause = (self.pause * 2).min(if self.polls { POLLED_PAUSE_MAX } else { self.interval });
        self.next_look = self.next_sample.min(now + self.pause);
        if look.verdict.is_some() {
            return look;
        }

        let mut census = self.census();
        let limit = self.limits.memory_bytes.filter(|_| self.polls);
        if limit.is_some_and(|limit| total(&census, |footprint| footprint.bytes) > limit) {
            Footprint::discount_shared_pages(&mut census);
        }
        let memory_bytes = self.measure_memory().unwrap_or_else(|| total(&census, |it| it.bytes));
        self.peak_bytes = self.peak_bytes.max(memory_bytes);
        // Just after a warning the victim may be gone already, and the list from before is the one to keep.
        if self.last_shortage_census.is_none_or(|time| time.elapsed() > CENSUS_PAUSE) {
            self.largest = largest(&census, |footprint| footprint.bytes);
        }
        look.verdict = self.polled_verdict(&census, is_sample);
        self.seen_at_last_look = census.iter().map(|footprint| footprint.pid).collect();
        if is_sample {
            self.seen_at_last_sample.clone_from(&self.seen_at_last_look);
            look.usage = Some(self.usage(memory_bytes, &census));
        }
        look
    }

    fn census(&self) -> Vec<Footprint> {
        self.processes().into_iter().filter_map(Footprint::read).collect()
    }

    /// What the cgroup holds, without the page cache.
    fn measure_memory(&mut self) -> Option<u64> {
        let counters = self.cgroup.memory(&mut self.probes.files)?;
        self.peak_cache_bytes = self.peak_cache_bytes.max(counters.cache_bytes);
        // The kernel's peak catches what falls between our looks, but it counts the cache too.
        let peak_without_cache = counters.peak_bytes.unwrap_or(0).saturating_sub(self.peak_cache_bytes);
        self.peak_bytes = self.peak_bytes.max(peak_without_cache);
        Some(counters.current_bytes.saturating_sub(counters.cache_bytes))
    }

    fn polled_verdict(&self, census: &[Footprint], is_sample: bool) -> Option<Ending> {
        let judge = |limit: Option<u64>, amount: fn(&Footprint) -> u64| {
            let limit = limit?;
            let sum_over =
                |seen: &HashSet<u32>| total(census, |it| if seen.contains(&it.pid) { amount(it) } else { 0 });
            let is_over = if is_sample {
                breaks_hadoops_rule(limit, total(census, amount), sum_over(&self.seen_at_last_sample))
            } else {
                sum_over(&self.seen_at_last_look) > limit.saturating_mul(2)
            };
            is_over.then(|| MemoryKill {
                limit_bytes: Some(limit),
                peak_bytes: total(census, amount),
                polled: true,
                largest: largest(census, amount),
            })
        };
        let virtual_limit = self.limits.virtual_memory_bytes.filter(|_| is_sample);
        let limit = self.limits.memory_bytes.filter(|_| self.polls);
        (judge(virtual_limit, |footprint| footprint.virtual_bytes).map(Ending::VirtualMemoryLimit))
            .or_else(|| judge(limit, |footprint| footprint.bytes).map(Ending::MemoryLimit))
    }

    /// The ending, if the kernel has killed any process of the container for lack of memory.
    pub fn kernel_verdict(&mut self) -> Option<Ending> {
        Some(match self.probes.oom.as_mut()?.kill()? {
            Oom::OwnLimit => self.at_own_limit(),
            Oom::Host => Ending::HostOutOfMemory(self.facts()),
        })
    }

    pub fn at_own_limit(&mut self) -> Ending {
        self.peak_bytes = self.peak_bytes.max(self.limits.memory_bytes.unwrap_or(0));
        Ending::MemoryLimit(self.facts())
    }

    /// The ending of a container whose limit was lowered beneath what it holds.
    pub fn over_new_limit(&mut self) -> Ending {
        self.largest = largest(&self.census(), |footprint| footprint.bytes);
        Ending::MemoryLimit(self.facts())
    }

    fn facts(&mut self) -> MemoryKill {
        self.measure_memory();
        let limit_bytes = self.limits.memory_bytes;
        MemoryKill { limit_bytes, peak_bytes: self.peak_bytes, polled: false, largest: self.largest.clone() }
    }

    /// Collects a dead child. One that was killed tells us its peak, which we may have been too late to see.
    pub fn reap(&mut self, pid: u32, status: Status) {
        let stat = (status == Status::Signal(libc::SIGKILL)).then(|| Stat::read(pid)).flatten();
        let consumed = sys::reap(pid);
        self.reaped_cpu += consumed.cpu;
        if !self.cgroup.has_memory_controller() {
            self.peak_bytes = self.peak_bytes.max(consumed.peak_resident_bytes);
        }
        // Otherwise the peak may be that of a child that it had waited for.
        if let Some(stat) = stat.filter(|stat| !stat.outgrown_by_children) {
            self.remember(ProcessMemory { pid, command: stat.name, bytes: consumed.peak_resident_bytes });
        }
    }

    fn remember(&mut self, process: ProcessMemory) {
        match self.largest.iter_mut().find(|known| known.pid == process.pid) {
            Some(known) => {
                known.bytes = known.bytes.max(process.bytes);
                // A dying process has only its name left, which says less unless it has run another program since.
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

    fn usage(&mut self, memory_bytes: u64, census: &[Footprint]) -> Usage {
        let cpu = self.cgroup.cpu_time(&mut self.probes.files).unwrap_or_else(|| {
            let living = census.iter().filter_map(|footprint| Stat::read(footprint.pid));
            self.reaped_cpu + living.map(|stat| stat.cpu()).sum::<Duration>()
        });
        let milliseconds = |time: Duration| u64::try_from(time.as_millis()).unwrap_or(u64::MAX);
        Usage {
            cpu_ms: milliseconds(cpu),
            throttled_ms: self.cgroup.throttled_time(&mut self.probes.files).map_or(0, milliseconds),
            memory_bytes,
            peak_memory_bytes: self.peak_bytes,
        }
    }
}

/// Gives a new cgroup those of the `limits` that are the kernel's to enforce.
pub(super) fn impose(cgroup: &Cgroup, limits: Limits, settings: &Settings) -> Result<(), FileError> {
    cgroup.apply(&Limits::default(), &for_kernel(limits, polls_memory(cgroup, settings)))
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

fn total(census: &[Footprint], amount: impl Fn(&Footprint) -> u64) -> u64 {
    census.iter().map(amount).fold(0, u64::saturating_add)
}

fn largest(census: &[Footprint], amount: fn(&Footprint) -> u64) -> Vec<ProcessMemory> {
    let mut sorted: Vec<&Footprint> = census.iter().collect();
    sorted.sort_by_key(|footprint| Reverse(amount(footprint)));
    let describe = |it: &Footprint| {
        Some(ProcessMemory { pid: it.pid, command: processes::command(it.pid)?, bytes: amount(it) })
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
