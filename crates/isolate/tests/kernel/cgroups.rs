//! Where the cgroups are made, and what is written to them.

use std::fs;
use std::os::unix::fs::chown;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use mohair_isolate::{
    CgroupSettings, Launcher, Limits, Protection, Settings, StartError, Termination, TerminationReason,
    WaitStatus,
};

use crate::rig::{self, MB, Mode, Rig, TestResult, hog, memory, need_root, wait_until};
use crate::roles::Daemon;

const NOBODY: u32 = 65534;

fn is_v2(cgroup: &Path) -> bool {
    cgroup.join("cgroup.controllers").exists()
}

/// The first word of a cgroup's file, by its name in each version.
fn setting(cgroup: &Path, v1: &str, v2: &str) -> String {
    let text = fs::read_to_string(cgroup.join(if is_v2(cgroup) { v2 } else { v1 })).unwrap();
    text.split_whitespace().next().unwrap_or_default().to_owned()
}

pub fn limits_reach_the_kernel_and_follow_updates() -> TestResult {
    let rig = Rig::with(Mode::Cgroups, |settings| settings.node_caps.cpu_millicores = Some(800))?;
    let limits =
        Limits { cpu_weight_milli: 2500, cpu_cap_millicores: Some(500), processes: Some(50), ..memory(64) };
    let id = rig.shell("sleep 300", limits);
    rig.started(id);
    let [memory_dir, cpu_dir, pids_dir] = [Protection::Memory, Protection::CpuCap, Protection::Processes]
        .map(|protection| rig.cgroup(protection).unwrap().join(id.to_string()));
    let read = || {
        [
            setting(&memory_dir, "memory.limit_in_bytes", "memory.max"),
            setting(&cpu_dir, "cpu.shares", "cpu.weight"),
            setting(&cpu_dir, "cpu.cfs_quota_us", "cpu.max"),
            setting(&pids_dir, "pids.max", "pids.max"),
        ]
    };
    let (weight, new_weight, unlimited) =
        if is_v2(&cpu_dir) { ("250", "50", "max") } else { ("2560", "512", "-1") };
    assert_eq!(read(), [&(64 * MB).to_string(), weight, "50000", "50"]);
    assert_eq!(setting(cpu_dir.parent().unwrap(), "cpu.cfs_quota_us", "cpu.max"), "80000");

    rig.launcher.set_limits(id, Limits { cpu_weight_milli: 500, ..memory(96) });
    wait_until("the new limits", || read() == [&(96 * MB).to_string(), new_weight, unlimited, "max"]);

    // A cap above the node's is no error.
    rig.started(rig.shell("true", Limits { cpu_cap_millicores: Some(4000), ..limits }));
    Ok(())
}

pub fn a_capped_container_reports_its_throttling() -> TestResult {
    let rig = Rig::new(Mode::Cgroups)?;
    let start = Instant::now();
    let limits = Limits { cpu_cap_millicores: Some(50), ..Limits::default() };
    let usage = rig.termination(rig.shell("perl -e '1 until (times)[0] + (times)[1] >= 0.06'", limits)).usage;
    assert!(usage.throttled_ms > 0 && start.elapsed() > Duration::from_millis(700), "{usage:?}");
    Ok(())
}

pub fn the_process_limit_refuses_forks() -> TestResult {
    let rig = Rig::new(Mode::Cgroups)?;
    let script =
        "exec perl -e 'for (1..20) { $pid = fork // last; $pid or exec qw(sleep 300); print qq($pid\\n) }'";
    let id = rig.shell(script, Limits { processes: Some(5), ..Limits::default() });
    assert_eq!(rig.termination(id).forks_refused, 1);
    assert_eq!(rig.pids(id, 4).len(), 4);
    rig.assert_gone(id, &rig.pids(id, 4));
    Ok(())
}

pub fn a_container_inherits_neither_counts_nor_limits_from_the_one_before() -> TestResult {
    let rig = Rig::new(Mode::Cgroups)?;
    let limits = Limits { processes: Some(5), ..memory(256) };
    let run = |script: &str, limits| {
        let id = rig.shell(script, limits);
        let termination = rig.termination(id);
        rig.assert_gone(id, &[]);
        (id, termination)
    };
    let busy = "perl -e 'vec($x, 40 << 20, 8) = 1; 1 until (times)[0] + (times)[1] >= 0.5'";
    let forks = "exec perl -e 'for (1..20) { $pid = fork // last; $pid or exec qw(sleep 300) }'";
    for before in [busy, forks, &hog(300)] {
        let earlier = run(before, limits).1.usage;
        let (id, Termination { reason, usage, forks_refused, .. }) = run("cat /proc/self/cgroup", limits);
        assert_eq!((reason, forks_refused), (TerminationReason::Exited(WaitStatus::Code(0)), 0));
        assert!(usage.peak_memory_bytes < 20 * MB, "{usage:?}");
        assert!(before != busy || usage.cpu_ms < earlier.cpu_ms, "{usage:?} after {earlier:?}");
        assert!(rig.stdout(id).contains(&format!("/{id}\n")));
    }
    assert!(matches!(run(&hog(300), limits).1.reason, TerminationReason::MemoryLimit(_)));
    run("true", limits);
    assert!(matches!(run(&hog(100), memory(64)).1.reason, TerminationReason::MemoryLimit(_)));

    run("true", limits);
    let cgroups = rig.cgroups();
    drop(rig);
    assert_eq!(cgroups.iter().find(|path| path.exists()), None);
    Ok(())
}

/// Settings in a directory that belongs to `nobody`.
fn nobodys_settings(dir: &Path) -> Settings {
    chown(dir, Some(NOBODY), None).unwrap();
    rig::settings(dir, Mode::Cgroups)
}

pub fn an_ordinary_user_is_told_what_is_missing() -> TestResult {
    need_root()?;
    Rig::new(Mode::Cgroups)?;
    let dir = rig::temp_dir();
    let mut daemon = Daemon::start("enforce", &nobodys_settings(dir.path()), Some("nobody"), &[]);
    assert!(daemon.line().contains("can only poll memory limits"));
    let gap = daemon.line();
    assert!(gap.contains("Permission denied") && gap.contains("to fix it, start as root, or "), "{gap}");
    assert_eq!(daemon.finish(), "polled: true");
    Ok(())
}

/// A cgroup beneath the test's own in each hierarchy, delegated to `nobody` as systemd would do it.
struct Delegated {
    dirs: Vec<PathBuf>,
    /// The rig keeps the controllers enabled on v2.
    _rig: Rig,
}

impl Delegated {
    fn new() -> Result<Self, rig::Skip> {
        need_root()?;
        let rig = Rig::new(Mode::Cgroups)?;
        let mut dirs: Vec<PathBuf> = rig.cgroups().iter().map(|parent| parent.join("delegated")).collect();
        dirs.dedup();
        for dir in &dirs {
            fs::create_dir(dir).unwrap();
            let files = ["", "tasks", "cgroup.procs", "cgroup.subtree_control", "cgroup.threads"];
            for path in files.map(|file| dir.join(file)).iter().filter(|path| path.exists()) {
                chown(path, Some(NOBODY), None).unwrap();
            }
        }
        Ok(Self { dirs, _rig: rig })
    }

    fn paths(&self) -> Vec<&Path> {
        self.dirs.iter().map(PathBuf::as_path).collect()
    }

    fn children(&self) -> Vec<PathBuf> {
        let entries = self.dirs.iter().flat_map(|dir| fs::read_dir(dir).unwrap());
        entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()).collect()
    }
}

impl Drop for Delegated {
    fn drop(&mut self) {
        for dir in self.children().iter().chain(&self.dirs) {
            let _ = fs::remove_dir(dir);
        }
    }
}

pub fn an_ordinary_user_enforces_in_a_delegated_cgroup() -> TestResult {
    let delegated = Delegated::new()?;
    // This process stands for the shell that the daemon was started from.
    let mut bystander = Command::new("sleep").arg("300").spawn().unwrap();
    for dir in &delegated.dirs {
        fs::write(dir.join("cgroup.procs"), bystander.id().to_string()).unwrap();
    }
    let membership = || fs::read_to_string(format!("/proc/{}/cgroup", bystander.id())).unwrap();
    let before = membership();

    let dir = rig::temp_dir();
    let mut daemon =
        Daemon::start("enforce", &nobodys_settings(dir.path()), Some("nobody"), &delegated.paths());
    let summary = daemon.line();
    let parent = daemon.line();
    let reason = daemon.finish();
    let after = membership();
    bystander.kill().unwrap();
    bystander.wait().unwrap();

    assert_eq!((summary.as_str(), reason.as_str()), ("None", "polled: false"), "{parent}");
    assert_eq!(Path::new(&parent).parent(), Some(delegated.dirs[0].as_path()));
    assert_eq!((after, delegated.children()), (before, Vec::new()));
    Ok(())
}

pub fn a_configured_hierarchy_is_used_or_refused() -> TestResult {
    let dir = rig::temp_dir();
    let with_hierarchy = |hierarchy: &Path| Settings {
        cgroups: Some(CgroupSettings {
            hierarchy: hierarchy.to_str().map(String::from),
            ..Default::default()
        }),
        ..rig::settings(dir.path(), Mode::Cgroups)
    };
    for bad in ["/", "../up"] {
        let refusal = Launcher::start(with_hierarchy(bad.as_ref()), drop).unwrap_err();
        assert!(matches!(refusal, StartError::Hierarchy { hierarchy, .. } if hierarchy == bad));
    }

    let delegated = Delegated::new()?;
    let from_top_of_mount = |dir: &PathBuf| {
        let top = dir.ancestors().take_while(|path| path.join("cgroup.procs").exists()).last().unwrap();
        dir.strip_prefix(top).unwrap().join("yarn")
    };
    let names: Vec<PathBuf> = delegated.dirs.iter().map(from_top_of_mount).collect();
    // One name serves every mount, so it must be beneath the test's own cgroup in each, as it is in the
    // guest. A separate cpuacct mount would get a directory that the rig does not know of.
    if names.iter().any(|name| *name != names[0]) || has_separate_cpuacct() {
        return Ok(());
    }
    let rig = Rig::start(with_hierarchy(&names[0]));
    assert_eq!(rig.launcher.enforcement().summary(), None);
    let id = rig.shell("grep -c /delegated/yarn/container_ /proc/self/cgroup", memory(64));
    assert!(rig.lines(id, 1)[0].parse::<usize>().unwrap() >= names.len());
    drop(rig);
    assert_eq!(delegated.children().len(), names.len(), "the operator's cgroup stays");
    Ok(())
}

fn has_separate_cpuacct() -> bool {
    fs::read_to_string("/proc/self/cgroup").unwrap().contains(":cpuacct:")
}
