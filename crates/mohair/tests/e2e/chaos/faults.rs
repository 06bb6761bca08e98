//! What can go wrong, and how each fault passes.

use std::fs;
use std::path::PathBuf;

use fastrand::Rng;
use rustix::process::{Pid, Signal, kill_process};

use super::jobs::Job;
use super::rig::{Disk, Rig};
use crate::support::Run;
use crate::support::network::hosts::Host;

/// A clock step that is longer than a token lasts.
const CLOCK_STEP_SECONDS: i64 = 900;
const MANAGER: usize = 0;

#[derive(Clone, Copy, Debug)]
pub enum Process {
    Manager,
    Node,
    Launcher,
    Supervisor,
    DetachedMaster,
    AttachedRun,
}

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Kill(Process),
    Pause(Process),
    FillManagersDisk,
    FillNodesDisk(Disk),
    StepManagersClock,
    StepNodesClock,
    CutNodeFromManager,
    CutNodeFromClient,
    CutClientFromManager,
    CutNodeFromNode,
}

/// What the test must do to end a fault. A daemon is named by its index in the rig.
pub enum Repair<'a> {
    /// The cluster must cope by itself.
    Nothing,
    Restart(usize),
    Resume(Pid),
    Delete(&'a Host, PathBuf),
    Reconnect(&'a Host, &'a Host),
}

impl Fault {
    pub fn all() -> Vec<Self> {
        use Process::*;
        let processes = [Manager, Node, Launcher, Supervisor, DetachedMaster, AttachedRun];
        let signals = processes.into_iter().flat_map(|process| [Self::Kill(process), Self::Pause(process)]);
        let disks = [Disk::State, Disk::Logs, Disk::Local].map(Self::FillNodesDisk);
        let others = [
            Self::FillManagersDisk,
            Self::StepManagersClock,
            Self::StepNodesClock,
            Self::CutNodeFromManager,
            Self::CutNodeFromClient,
            Self::CutClientFromManager,
            Self::CutNodeFromNode,
        ];
        signals.chain(disks).chain(others).collect()
    }

    /// Whether the fault may end a running task, or its output. After any other fault every job must succeed.
    fn is_destructive(self) -> bool {
        matches!(self, Self::Kill(Process::Supervisor) | Self::FillNodesDisk(Disk::Logs))
    }

    pub fn inject<'a>(self, rig: &mut Rig<'a>, jobs: &mut [Job], rng: &mut Rng) -> Repair<'a> {
        if self.is_destructive() {
            jobs.iter_mut().for_each(|job| job.may_fail = true);
        }
        let node = rng.usize(1..rig.daemons.len());
        let other_node = node % rig.nodes().len() + 1;
        let host = |index: usize| rig.daemons[index].host;
        let step = CLOCK_STEP_SECONDS * rng.choice([-1, 1]).unwrap();
        let mut rng = rng.fork();
        match self {
            Self::Kill(process) | Self::Pause(process) => {
                let Some(pid) = process.find(rig, node, jobs, &mut rng) else { return Repair::Nothing };
                if matches!(self, Self::Pause(_)) {
                    // The process may have ended by itself since it was found.
                    let _ = kill_process(pid, Signal::STOP);
                    return Repair::Resume(pid);
                }
                let _ = kill_process(pid, Signal::KILL);
                jobs.iter_mut().for_each(|job| job.note_kill(pid));
                match process {
                    Process::Manager => Repair::Restart(MANAGER),
                    Process::Node => Repair::Restart(node),
                    _ => Repair::Nothing,
                }
            }
            Self::FillManagersDisk => fill(host(MANAGER), rig.daemons[MANAGER].disk(Disk::State)),
            Self::FillNodesDisk(disk) => fill(host(node), rig.daemons[node].disk(disk)),
            Self::StepManagersClock | Self::StepNodesClock => {
                let daemon = if matches!(self, Self::StepManagersClock) { MANAGER } else { node };
                rig.daemons[daemon].clock.set(step);
                Repair::Nothing
            }
            Self::CutNodeFromManager => cut(host(node), host(MANAGER)),
            Self::CutNodeFromClient => cut(host(node), rig.client),
            Self::CutClientFromManager => cut(rig.client, host(MANAGER)),
            Self::CutNodeFromNode => cut(host(node), host(other_node)),
        }
    }
}

impl Process {
    /// Finds a process of this kind, if there is one just now.
    fn find(self, rig: &Rig, node: usize, jobs: &mut [Job], rng: &mut Rng) -> Option<Pid> {
        let on = |host: &Host, file: &str, text: &str| {
            let contents = |pid: &Pid| fs::read_to_string(format!("/proc/{}/{file}", pid.as_raw_nonzero()));
            Vec::from_iter(
                host.processes()
                    .into_iter()
                    .filter(|pid| contents(pid).is_ok_and(|file| file.contains(text))),
            )
        };
        let on_any_node =
            |file, text| Vec::from_iter(rig.nodes().iter().flat_map(|node| on(node.host, file, text)));
        let candidates = match self {
            Self::Manager => vec![rig.daemons[MANAGER].process.pid()],
            Self::Node => vec![rig.daemons[node].process.pid()],
            Self::Launcher => on(rig.daemons[node].host, "comm", "mohair-launcher"),
            Self::Supervisor => on_any_node("comm", "mohair-watch"),
            Self::DetachedMaster => on_any_node("cmdline", "detached-master"),
            Self::AttachedRun => jobs.iter().filter_map(Job::attached_process).collect(),
        };
        let found = rng.choice(candidates);
        println!("{self:?}: {found:?}");
        found
    }
}

impl Repair<'_> {
    pub fn carry_out(self, rig: &mut Rig) {
        match self {
            Self::Nothing => {}
            Self::Restart(daemon) => rig.daemons[daemon].restart(&rig.site),
            Self::Resume(pid) => _ = kill_process(pid, Signal::CONT),
            Self::Delete(host, path) => _ = host.command("rm").arg(path).finish().success(),
            Self::Reconnect(one, other) => one.restore_packets(other),
        }
    }
}

fn fill(host: &Host, disk: PathBuf) -> Repair<'_> {
    let filler = disk.join("filler");
    let mut write = host.command("dd");
    write.args(["if=/dev/zero", "bs=1M"]).arg(format!("of={}", filler.display())).env("LC_ALL", "C");
    write.finish().failure(&["No space left"]);
    Repair::Delete(host, filler)
}

fn cut<'a>(one: &'a Host, other: &'a Host) -> Repair<'a> {
    one.drop_packets(other);
    Repair::Reconnect(one, other)
}
