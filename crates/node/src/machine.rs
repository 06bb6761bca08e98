//! What the machine has, what the node offers of it, and how busy it is.

use std::collections::HashSet;
use std::fs;

use mohair_model::{MEMORY, MILLI, Resources, VCORES};
use rustix::thread::{CpuSet, sched_getaffinity};

use crate::error::StartError;
use crate::settings::SizeSettings;

/// The hardware, as far as the daemon's own cgroups and CPU affinity allow.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Machine {
    pub memory_mb: u64,
    pub millicores: u64,
}

/// What all containers together may have.
#[derive(Clone, Debug)]
pub(crate) struct Capacity {
    pub size: Resources,
    /// The CPU time behind the vcores.
    pub millicores: u64,
}

/// Counters of the whole machine.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Load {
    pub used_memory_mb: u64,
    pub busy_ms: u64,
}

impl Machine {
    pub(crate) fn measure(count_threads: bool) -> Self {
        let limits = mohair_isolate::own_limits();
        let info = rustix::system::sysinfo();
        let memory_bytes = (info.totalram as u64).saturating_mul(info.mem_unit.into());
        Self {
            memory_mb: memory_bytes.min(limits.memory_bytes.unwrap_or(u64::MAX)) >> 20,
            millicores: (count_cores(count_threads) * 1000).min(limits.cpu_millicores.unwrap_or(u64::MAX)),
        }
    }

    /// Works out what the node offers, by the formulas of Hadoop's `NodeManagerHardwareUtils`.
    pub(crate) fn capacity(self, settings: &SizeSettings) -> Result<Capacity, StartError> {
        let millicores = self.millicores * settings.cpu_percent / 100;
        let mut size = settings.declared.clone();
        if size.memory_mb() == 0 {
            let reserved = &settings.reserved_memory_mb;
            let left_mb = self.memory_mb.saturating_sub(reserved.value.unwrap_or(self.memory_mb.div_ceil(5)));
            if left_mb == 0 {
                return Err(StartError::NoMemory {
                    total_mb: self.memory_mb,
                    origin: reserved.origin.clone(),
                });
            }
            size.set(MEMORY, left_mb.cast_signed());
        }
        if size.vcores_milli() == 0 {
            let vcores = (millicores as f64 / 1000.0 * settings.vcores_per_core).round() as i32;
            size.set(VCORES, i64::from(vcores.max(1)) * MILLI);
        }
        Ok(Capacity { size, millicores })
    }
}

fn count_cores(count_threads: bool) -> u64 {
    let Ok(allowed) = sched_getaffinity(None) else {
        return std::thread::available_parallelism().map_or(1, |count| count.get() as u64);
    };
    if count_threads {
        return allowed.count().into();
    }
    // The threads of one core list the same siblings.
    let core_of = |cpu: usize| {
        fs::read_to_string(format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"))
            .unwrap_or_else(|_| cpu.to_string())
    };
    (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).map(core_of).collect::<HashSet<_>>().len() as u64
}

impl Load {
    pub(crate) fn read() -> Option<Self> {
        let memory = fs::read_to_string("/proc/meminfo").ok()?;
        let kilobytes = |name| memory.split_once(name)?.1.split_whitespace().next()?.parse::<u64>().ok();
        let times = fs::read_to_string("/proc/stat").ok()?;
        let ticks: Vec<u64> =
            times.split_whitespace().skip(1).map_while(|field| field.parse().ok()).collect();
        let &[user, nice, system, _idle, _waiting, interrupts, soft_interrupts, ..] = &ticks[..] else {
            return None;
        };
        let busy_ticks = user + nice + system + interrupts + soft_interrupts;
        Some(Self {
            used_memory_mb: kilobytes("MemTotal:")?.saturating_sub(kilobytes("MemAvailable:")?) >> 10,
            busy_ms: busy_ticks * 1000 / rustix::param::clock_ticks_per_second(),
        })
    }
}

#[cfg(test)]
mod tests {
    use mohair_conf::Conf;

    use super::*;
    use crate::settings::Settings;

    fn size(pairs: &[(&str, &str)]) -> Result<Resources, StartError> {
        let pairs = pairs.iter().map(|(key, value)| (format!("yarn.nodemanager.{key}"), value));
        let settings = Settings::from_conf(&Conf::from_pairs(pairs)).unwrap();
        Ok(Machine { memory_mb: 10_000, millicores: 4000 }.capacity(&settings.size)?.size)
    }

    #[test]
    fn what_is_not_declared_is_measured() {
        assert_eq!(size(&[]).unwrap(), Resources::new(8000, 4000));
        let tuned = [
            ("resource.system-reserved-memory-mb", "1000"),
            ("resource.percentage-physical-cpu-limit", "75"),
            ("resource.pcores-vcores-multiplier", "1.5"),
        ];
        assert_eq!(size(&tuned).unwrap(), Resources::new(9000, 5000));
        let declared = [("resource.memory-mb", "65536"), ("resource-type.vcores", "3")];
        assert_eq!(size(&declared).unwrap(), Resources::new(65536, 3000));
        let all_reserved = size(&[("resource.system-reserved-memory-mb", "10000")]);
        assert!(matches!(all_reserved, Err(StartError::NoMemory { .. })));
    }
}
