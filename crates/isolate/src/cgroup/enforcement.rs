//! What the node's cgroups enforce, and the fix for each thing that they do not.

use std::io::ErrorKind;
use std::path::Path;

use super::dir::{self, Controller, Dir, Version};
use super::mounts::CgroupMount;
use super::node::NodeCgroup;
use crate::enforcement::{Gap, Protection, ProtectionStatus};
use crate::error::FileError;
use crate::processes::keyed_number;
use crate::users::Account;

const KEYS: &str = "yarn.nodemanager.linux-container-executor.cgroups";

impl NodeCgroup {
    pub fn findings(&self, always_poll_memory: bool) -> Vec<ProtectionStatus> {
        let memory = if always_poll_memory {
            let fix = "set yarn.nodemanager.resource.memory.enforced to true";
            Err(Gap::new("the settings ask for memory to be polled", fix))
        } else {
            self.dir_or_gap(Controller::Memory)
        };
        let cpu = self.dir_or_gap(Controller::Cpu);
        let cpu_cap = self.cpu_cap_gap.clone().map_or(cpu.clone(), Err);
        let states = [
            (Protection::Memory, memory.clone().map(describe)),
            (Protection::Swap, memory.and_then(swap)),
            (Protection::CpuWeight, cpu.map(describe)),
            (Protection::CpuCap, cpu_cap.and_then(bandwidth)),
            (Protection::Processes, self.dir_or_gap(Controller::Pids).map(describe)),
        ];
        let gpus =
            self.gpu_major.map(|_| (Protection::Gpus, self.dir_or_gap(Controller::Devices).map(describe)));
        states
            .into_iter()
            .chain(gpus)
            .map(|(protection, state)| ProtectionStatus { protection, state })
            .collect()
    }

    fn dir_or_gap(&self, controller: Controller) -> Result<&Dir, Gap> {
        self.cgroup.dir(controller).ok_or_else(|| {
            let gap = self.gaps.iter().find(|(other, _)| *other == controller);
            gap.map_or_else(|| absent(controller, None, None), |(_, gap)| gap.clone())
        })
    }
}

fn describe(dir: &Dir) -> String {
    format!("cgroup {}, in {}", dir.pick("v1", "v2"), dir.path.display())
}

fn swap(dir: &Dir) -> Result<String, Gap> {
    if dir.has(dir.pick("memory.memsw.limit_in_bytes", "memory.swap.max")) {
        Ok(describe(dir))
    } else if keyed_number(&dir::read("/proc".as_ref(), "meminfo"), "SwapTotal:") == Some(0) {
        Ok("this machine has no swap".to_owned())
    } else {
        Err(Gap::new("the kernel does not account for swap", "boot with swapaccount=1, or run `swapoff -a`"))
    }
}

fn bandwidth(dir: &Dir) -> Result<String, Gap> {
    if dir.has(dir.pick("cpu.cfs_quota_us", "cpu.max")) {
        Ok(describe(dir))
    } else {
        Err(Gap::new("the kernel has no CPU bandwidth control", "use one built with CONFIG_CFS_BANDWIDTH"))
    }
}

/// Explains that no hierarchy offers `controller`, or that the v2 cgroup `withheld_from` was not given it.
pub(super) fn absent(
    controller: Controller,
    mount: Option<&CgroupMount>,
    withheld_from: Option<&Path>,
) -> Gap {
    let name = controller.name();
    match (mount, withheld_from) {
        (_, Some(dir)) => Gap::new(
            format!("the {name} controller is not delegated to {}", dir.display()),
            "add `Delegate=yes` to the service's unit; for a login, add `Delegate=cpu memory pids` with \
             `sudo systemctl edit user@.service` and log in again",
        ),
        (Some(mount), None) => Gap::new(
            format!(
                "the {name} controller is neither mounted as v1 nor offered by {}",
                mount.point.display()
            ),
            format!("boot with cgroup_enable={name}, or have the container runtime pass that controller on"),
        ),
        (None, None) => Gap::new(
            format!("the {name} controller is not mounted"),
            format!(
                "start as root with {KEYS}.mount=true and {KEYS}.mount-path=/sys/fs/cgroup; or, if that \
                 folder is empty, run `sudo mount -t cgroup2 none /sys/fs/cgroup`"
            ),
        ),
    }
}

/// Explains why the node's cgroup could not be set up in `mount`.
pub(super) fn refused(mount: &CgroupMount, hierarchy: Option<&Path>, error: &FileError) -> Gap {
    let fix = match (error.kind(), mount.version) {
        (ErrorKind::ReadOnlyFilesystem, _) => {
            "make the cgroup mount writable: start the container with `docker run --privileged` or \
             `podman run --systemd=always`, or take ProtectControlGroups out of the service's unit"
                .to_owned()
        }
        (ErrorKind::PermissionDenied, Version::V1) => {
            let name = hierarchy.unwrap_or("mohair".as_ref());
            let dir = mount.point.join(name);
            let user = Account::current().name;
            let dir = dir.display();
            let setting = hierarchy.map_or(format!(" and set {KEYS}.hierarchy=mohair"), |_| String::new());
            format!("start as root, or run `sudo mkdir -p {dir} && sudo chown -R {user} {dir}`{setting}")
        }
        (ErrorKind::PermissionDenied, Version::V2) => {
            let setting = hierarchy.map_or(String::new(), |_| format!("unset {KEYS}.hierarchy and "));
            format!(
                "start as root, or {setting}start under `systemd-run --user --scope -p Delegate=yes` \
                 (a service needs `Delegate=yes` in its unit)"
            )
        }
        (ErrorKind::ResourceBusy, _) => format!("set {KEYS}.hierarchy to a cgroup that holds no process"),
        _ => format!("set {KEYS}.hierarchy to a cgroup in which the daemon can create others"),
    };
    Gap::new(error.to_string(), fix)
}
