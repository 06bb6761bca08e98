//! Writes limits to the control files of either cgroup version, and reads those that bind the daemon itself.

use std::io::ErrorKind;

use super::dir::{self, Controller, Dir, Version};
use super::group::Cgroup;
use super::mounts::CgroupMounts;
use crate::container::Limits;
use crate::error::FileError;
use crate::settings::NodeCaps;

/// Hadoop's period is up to a second, which stalls a capped container for most of each second.
pub(crate) const CPU_PERIOD_US: u64 = 100_000;
/// The smallest quota that the kernel accepts.
const CPU_QUOTA_US_MIN: u64 = 1000;
/// The largest value that `pids.max` accepts.
const PROCESSES_MAX: u64 = 1 << 22;

impl Cgroup {
    /// Writes the limits that differ from `old`. A limit whose controller is missing is skipped.
    pub fn change_limits(&self, old: &Limits, new: &Limits) -> Result<(), FileError> {
        if new.cpu_weight_milli != old.cpu_weight_milli {
            self.set_cpu_weight(new.cpu_weight_milli)?;
        }
        if new.cpu_cap_millicores != old.cpu_cap_millicores {
            self.cap_cpu(new.cpu_cap_millicores)?;
        }
        if new.processes != old.processes {
            self.limit_processes(new.processes)?;
        }
        if new.memory_bytes != old.memory_bytes {
            self.limit_memory(new.memory_bytes)?;
        }
        Ok(())
    }

    fn set_cpu_weight(&self, cpu_weight_milli: u64) -> Result<(), FileError> {
        let Some(dir) = self.dir(Controller::Cpu) else { return Ok(()) };
        dir.write(dir.pick("cpu.shares", "cpu.weight"), weight(dir.version, cpu_weight_milli))
    }

    pub(super) fn cap_cpu(&self, millicores: Option<u64>) -> Result<(), FileError> {
        let Some(dir) = self.dir(Controller::Cpu) else { return Ok(()) };
        let quota = dir.or_unlimited(millicores.map(quota_us));
        match dir.version {
            Version::V2 => dir.write_if_present("cpu.max", format!("{quota} {CPU_PERIOD_US}")),
            Version::V1 => {
                // Hadoop may have left a configured hierarchy with a period of its own.
                if dir.number("cpu.cfs_period_us").is_some_and(|period| period != CPU_PERIOD_US) {
                    dir.write("cpu.cfs_quota_us", -1)?;
                    dir.write("cpu.cfs_period_us", CPU_PERIOD_US)?;
                }
                match dir.write_if_present("cpu.cfs_quota_us", quota) {
                    // The kernel refuses a quota above an ancestor's. The ancestor's quota then applies
                    // anyway.
                    Err(error) if error.kind() == ErrorKind::InvalidInput => {
                        dir.write("cpu.cfs_quota_us", -1)
                    }
                    result => result,
                }
            }
        }
    }

    pub(super) fn limit_processes(&self, count: Option<u64>) -> Result<(), FileError> {
        let Some(dir) = self.dir(Controller::Pids) else { return Ok(()) };
        dir.write("pids.max", count.map_or("max".to_owned(), |count| count.min(PROCESSES_MAX).to_string()))
    }

    /// Sets the memory limit. If more is in use, v1 fails with `ResourceBusy`, and v2 kills.
    pub(super) fn limit_memory(&self, bytes: Option<u64>) -> Result<(), FileError> {
        let Some(dir) = self.dir(Controller::Memory) else { return Ok(()) };
        let limit = dir.or_unlimited(bytes);
        if dir.version == Version::V2 {
            // Version 2 limits swap separately, so only a swap limit of zero keeps the sum within the
            // allocation.
            dir.write_if_present("memory.swap.max", dir.or_unlimited(bytes.map(|_| 0)))?;
            return dir.write("memory.max", limit);
        }
        const MEMORY: &str = "memory.limit_in_bytes";
        const WITH_SWAP: &str = "memory.memsw.limit_in_bytes";
        // The limit with swap may never be the lower of the two, so it is written last when lowering and
        // first when raising.
        match dir.write(MEMORY, &limit) {
            Ok(()) => dir.write_if_present(WITH_SWAP, &limit),
            Err(error) if error.kind() == ErrorKind::InvalidInput => {
                dir.write(WITH_SWAP, &limit).and_then(|()| dir.write(MEMORY, &limit))
            }
            Err(error) => Err(error),
        }
    }
}

impl Dir {
    fn or_unlimited(&self, amount: Option<u64>) -> String {
        amount.map_or_else(|| self.pick("-1", "max").to_owned(), |amount| amount.to_string())
    }

    fn cpu_cap_millicores(&self) -> Option<u64> {
        let (quota, period) = match self.version {
            Version::V1 => (self.number("cpu.cfs_quota_us")?, self.number("cpu.cfs_period_us")?),
            Version::V2 => {
                let text = self.read("cpu.max");
                let (quota, period) = text.trim().split_once(' ')?;
                (quota.parse().ok()?, period.parse().ok()?)
            }
        };
        quota.saturating_mul(1000).checked_div(period)
    }

    fn memory_limit_bytes(&self) -> Option<u64> {
        // Version 1 shows "no limit" as a number near the largest there is.
        self.number(self.pick("memory.limit_in_bytes", "memory.max")).filter(|&bytes| bytes < 1 << 62)
    }
}

/// Converts vcores to a weight within the kernel's range. As in Hadoop, a vcore is 1024 shares on v1 and 100
/// on v2.
fn weight(version: Version, cpu_weight_milli: u64) -> u64 {
    let scaled = |per_vcore: u64| cpu_weight_milli.saturating_mul(per_vcore).saturating_add(500) / 1000;
    match version {
        Version::V1 => scaled(1024).clamp(2, 262_144),
        Version::V2 => scaled(100).clamp(1, 10_000),
    }
}

pub(crate) fn cpu_shares(cpu_weight_milli: u64) -> u64 {
    weight(Version::V1, cpu_weight_milli)
}

pub(crate) fn quota_us(millicores: u64) -> u64 {
    millicores.saturating_mul(CPU_PERIOD_US / 1000).max(CPU_QUOTA_US_MIN)
}

/// The tightest limits on this process's own cgroups and their ancestors.
pub fn own_limits() -> NodeCaps {
    let mounts = CgroupMounts::read();
    NodeCaps {
        memory_bytes: tightest(&mounts, Controller::Memory, Dir::memory_limit_bytes),
        cpu_millicores: tightest(&mounts, Controller::Cpu, Dir::cpu_cap_millicores),
    }
}

/// How many processes and threads the machine and the daemon's own cgroups allow.
pub(super) fn processes_allowed(mounts: &CgroupMounts) -> Option<u64> {
    let kernel = ["pid_max", "threads-max"].map(|key| dir::read("/proc/sys/kernel".as_ref(), key));
    let own = tightest(mounts, Controller::Pids, |dir| dir.number("pids.max"));
    kernel.iter().filter_map(|text| text.trim().parse().ok()).chain(own).min()
}

fn tightest(
    mounts: &CgroupMounts,
    controller: Controller,
    limit: impl Fn(&Dir) -> Option<u64>,
) -> Option<u64> {
    let mount = mounts.find(controller, None)?;
    let lineage = mount.own.ancestors().take_while(|path| path.starts_with(&mount.point));
    let dirs =
        lineage.map(|path| Dir { version: mount.version, path: path.to_owned(), controllers: Vec::new() });
    dirs.filter_map(|dir| limit(&dir)).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn weights_follow_vcores_within_the_kernels_range() {
        let vcores = [0, 500, 1000, 3000, u64::MAX];
        assert_eq!(vcores.map(|vcores| weight(Version::V1, vcores)), [2, 512, 1024, 3072, 262_144]);
        assert_eq!(vcores.map(|vcores| weight(Version::V2, vcores)), [1, 50, 100, 300, 10_000]);
    }

    #[test]
    fn quotas_are_a_fraction_of_the_period() {
        assert_eq!([1, 500, 3200].map(quota_us), [1000, 50_000, 320_000]);
    }
}
