//! A node whose launcher is killed or stopped, or whose state directory is removed, repairs itself or says why not.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use mohair_model::ExitCause;
use rustix::process::{Pid, Signal, kill_process};

use super::health::wait_for_health;
use super::restart::Waiter;
use super::rig::{NodeRig, TestContainer, assert_says};
use crate::support::{Cluster, Run, Running, has_programs, is_alive, is_root, wait_for};

const WITHOUT_ROOT: [(&str, &str); 2] =
    [("mohair.node.user", "daemon"), ("yarn.nodemanager.container-executor.class", "LinuxContainerExecutor")];

fn status_field(pid: Pid, name: &str) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{}/status", pid.as_raw_nonzero())).ok()?;
    Some(status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?.trim().to_owned())
}

/// The living child or grandchild of `daemon` that has this name.
fn helper(daemon: &Running, name: &str) -> Pid {
    let parent = |pid| Pid::from_raw(status_field(pid, "PPid")?.parse().ok()?);
    let is_it = |&pid: &Pid| {
        status_field(pid, "Name").as_deref() == Some(name)
            && [parent(pid), parent(pid).and_then(parent)].contains(&Some(daemon.pid()))
            && parent(pid).and_then(|parent| status_field(parent, "Name")).as_deref() != Some(name)
            && is_alive(&pid.as_raw_nonzero().to_string())
    };
    let pid = |entry: fs::DirEntry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?);
    wait_for(name, || fs::read_dir("/proc").unwrap().flatten().filter_map(pid).find(is_it))
}

fn launcher(daemon: &Running) -> Pid {
    helper(daemon, "mohair-launcher")
}

/// Kills a process, and returns once it is dead.
fn kill(pid: Pid) {
    kill_process(pid, Signal::KILL).unwrap();
    wait_for("its death", || (!is_alive(&pid.as_raw_nonzero().to_string())).then_some(()));
}

/// A container that leaves a file behind if it ever runs.
fn traced(rig: &NodeRig) -> (TestContainer, PathBuf) {
    let job = rig.script("touch $TRACE");
    let trace = rig.site.path().join(format!("ran-{}", job.id()));
    (job.variable("TRACE", trace.to_str().unwrap()), trace)
}

/// Stops a process as a debugger does, which SIGCONT does not undo. It stays stopped until the result is
/// dropped.
fn hold(pid: Pid) -> Option<Running> {
    if !is_root("tracing another process") || !has_programs(&["python3"]) {
        return None;
    }
    let script = "import ctypes, os, sys, time; pid = int(sys.argv[1]); \
                  assert ctypes.CDLL(None).ptrace(16, pid, None, None) == 0; \
                  os.waitpid(pid, 0); print('held', flush=True); time.sleep(600)";
    let mut holder = Command::new("python3").args(["-c", script, &pid.as_raw_nonzero().to_string()]).start();
    holder.wait_for_line("held");
    Some(holder)
}

fn wait_until_taking_containers(rig: &NodeRig) {
    wait_for("the node to take containers", || {
        let exit = rig.run(&rig.script("true"));
        assert!(exit.status == 0 || exit.cause == ExitCause::NeverStarted, "{exit:?}");
        (exit.status == 0).then_some(())
    });
}

fn survive_the_launchers_death(rig: &NodeRig) {
    let [lasting, stopped] = [(); 2].map(|()| Waiter::start(rig, "echo later; exit 4"));
    kill(launcher(&rig.node));
    rig.stop(stopped.id.attempt, stopped.id).unwrap();
    assert_eq!(rig.exit(stopped.id).cause, ExitCause::StoppedByMaster);
    kill(launcher(&rig.node));
    wait_until_taking_containers(rig);
    lasting.release();
    assert_eq!(rig.exit(lasting.id).status, 4);
    assert_eq!(rig.read(lasting.id, lasting.pid.len(), 0).stdout(), b"later\n");
}

#[test]
fn a_killed_launcher_is_replaced_and_its_containers_run_on() {
    survive_the_launchers_death(&NodeRig::new(&[]));
}

#[test]
fn a_daemon_without_root_replaces_it_too_or_else_stops_with_its_containers_kept() {
    if !is_root("giving up root") {
        return;
    }
    let mut rig = NodeRig::new(&WITHOUT_ROOT);
    survive_the_launchers_death(&rig);

    let waiter = Waiter::start(&rig, "exit 5");
    let last = launcher(&rig.node);
    kill(helper(&rig.node, "mohair-standby"));
    kill(last);
    rig.node.finish().failure(&["launches containers has died"]);
    rig.start_node_again();
    waiter.release();
    assert_eq!(rig.exit(waiter.id).status, 5);
}

#[test]
fn a_job_under_up_outlives_its_launcher() {
    let cluster = Cluster::up("");
    let gate = cluster.path().join("gate");
    let script = format!("echo before; until [ -e {} ]; do sleep 0.05; done; echo after", gate.display());
    let mut job = cluster.script("", &script).start();
    job.wait_for_line("before");
    kill(launcher(&cluster.process));
    fs::write(gate, "").unwrap();
    assert_eq!(job.finish().success(), "before\nafter\n");
}

#[test]
fn a_stopped_launcher_is_continued() {
    let rig = NodeRig::new(&[]);
    kill_process(launcher(&rig.node), Signal::STOP).unwrap();
    assert_eq!(rig.output(&rig.script("echo once")), "once\n");
}

#[test]
fn a_launcher_that_hangs_makes_its_node_unhealthy_and_what_was_turned_away_never_starts() {
    let rig = NodeRig::new(&[]);
    let running = Waiter::start(&rig, "exit 3");
    let first = launcher(&rig.node);
    let Some(holder) = hold(first) else { return };
    let (sent, sent_trace) = traced(&rig);
    rig.start(&sent);
    wait_for_health(&rig, false, "does not answer");
    let (refused, refused_trace) = traced(&rig);
    assert_says(rig.run(&refused).diagnostics, &["does not answer"]);

    kill(first);
    drop(holder);
    wait_for_health(&rig, true, "");
    for job in [&sent, &refused] {
        let exit = rig.exit(job.id());
        assert_eq!((exit.status, exit.cause), (-100, ExitCause::NeverStarted));
        rig.try_start(job.id().attempt, rig.sign(&job.grant), job).unwrap_err();
    }
    running.release();
    assert_eq!(rig.exit(running.id).status, 3);
    assert!(!sent_trace.exists() && !refused_trace.exists());
}

fn survive_the_loss_of_the_state_dir(mut rig: NodeRig) {
    let waiter = Waiter::start(&rig, "exit 4");
    let state = rig.site.path().join("yarn-nm-recovery");
    // The directory is first moved aside, since the node may make it again while it is being deleted.
    let aside = rig.site.path().join("aside");
    fs::rename(&state, &aside).unwrap();
    fs::remove_dir_all(aside).unwrap();
    rig.node.wait_for_line("has been written again");
    assert_eq!(rig.run(&rig.script("true")).status, 0);

    let id = rig.id();
    rig.stop_node(Signal::KILL);
    rig.start_node_again();
    waiter.release();
    assert_eq!((rig.exit(waiter.id).status, rig.id()), (4, id));
}

#[test]
fn a_state_dir_that_is_removed_is_written_again_with_its_containers() {
    survive_the_loss_of_the_state_dir(NodeRig::new(&[]));
    if is_root("giving up root") {
        survive_the_loss_of_the_state_dir(NodeRig::new(&WITHOUT_ROOT));
    }
}

#[test]
fn a_state_dir_that_cannot_be_made_again_is_reported_until_it_can() {
    let rig = NodeRig::new(&[]);
    let state = rig.site.path().join("yarn-nm-recovery");
    fs::write(rig.site.path().join("obstacle"), "").unwrap();
    let exchange = rustix::fs::RenameFlags::EXCHANGE;
    rustix::fs::renameat_with(
        rustix::fs::CWD,
        &state,
        rustix::fs::CWD,
        rig.site.path().join("obstacle"),
        exchange,
    )
    .unwrap();
    wait_for_health(&rig, false, "yarn-nm-recovery");
    assert_eq!(rig.run(&rig.script("true")).cause, ExitCause::NeverStarted);
    fs::remove_file(state).unwrap();
    wait_for_health(&rig, true, "");
    assert_eq!(rig.run(&rig.script("true")).status, 0);
}

#[test]
fn a_container_whose_record_is_gone_is_not_taken_for_one_that_never_started() {
    let mut rig = NodeRig::new(&[]);
    let waiter = Waiter::start(&rig, "");
    rig.stop_node(Signal::KILL);
    fs::remove_dir_all(rig.site.path().join("yarn-nm-recovery/mohair-node/containers")).unwrap();
    waiter.wait_until_dead();
    rig.start_node_again();
    assert_eq!(rig.exit(waiter.id).cause, ExitCause::NodeLost);
}

#[test]
fn local_and_log_dirs_that_are_removed_are_made_again() {
    if !is_root("running containers as other users") {
        return;
    }
    let rig = NodeRig::new(&WITHOUT_ROOT);
    assert_eq!(rig.run(&rig.script("true")).status, 0);
    for dir in ["nm-local-dir", "logs"] {
        fs::rename(rig.site.path().join(dir), rig.site.path().join(format!("old-{dir}"))).unwrap();
    }
    wait_until_taking_containers(&rig);
}

#[test]
fn containers_run_once_each_while_the_launcher_is_killed_again_and_again() {
    let rig = NodeRig::new(&[]);
    let start_log = rig.write("ledger", "");
    let mut started = Vec::new();
    for round in 0..8 {
        let victim = launcher(&rig.node);
        for number in 0..8 {
            if number == round {
                kill(victim);
            }
            started.push(rig.start(&rig.script(&format!("echo $CONTAINER_ID >> {}", start_log.display()))));
        }
        wait_until_taking_containers(&rig);
    }
    let exits: Vec<_> = started.into_iter().map(|id| (id, rig.exit(id))).collect();
    let ran = fs::read_to_string(start_log).unwrap();
    for (id, exit) in exits {
        let runs = ran.matches(&id.to_string()).count();
        assert!(
            matches!((exit.status, exit.cause, runs), (0, _, 1) | (-100, ExitCause::NeverStarted, 0)),
            "{runs}: {exit:?}"
        );
    }
}

#[test]
fn a_parent_cgroup_that_is_removed_is_made_again() {
    let rig = NodeRig::new(&[]);
    if !rig.has_cgroups() {
        return;
    }
    let name = format!("mohair-{}", launcher(&rig.node).as_raw_nonzero());
    let parents = Command::new("find").args(["/sys/fs/cgroup", "-type", "d", "-name", &name]).finish().stdout;
    assert_ne!(parents, "");
    parents.lines().for_each(|parent| fs::remove_dir(parent).unwrap());
    wait_until_taking_containers(&rig);
    assert_says(rig.output(&rig.script("cat /proc/self/cgroup")), &["/mohair-", "/container_"]);
}

#[test]
fn many_containers_take_few_threads_and_the_launcher_does_not_go_through_them_all() {
    if !is_root("running containers as other users") {
        return;
    }
    const CONTAINERS: usize = 150;
    let rig = NodeRig::new(&[WITHOUT_ROOT[1], ("mohair.node.cgroups.enabled", "false")]);
    let launcher = launcher(&rig.node);
    let threads = || status_field(rig.node.pid(), "Threads").unwrap().parse::<usize>().unwrap();
    // Each container's directories are made through the launcher, so they all wait for it at once.
    let mut threads_max = 0;
    for _ in 0..CONTAINERS {
        kill_process(launcher, Signal::STOP).unwrap();
        rig.start(&rig.exec(&["sleep", "600"]));
        threads_max = threads_max.max(threads());
    }
    kill_process(launcher, Signal::CONT).unwrap();

    // The kernel keeps an epoll set between waits, whereas `poll` is given every descriptor at each.
    let descriptors = format!("/proc/{}/fdinfo", launcher.as_raw_nonzero());
    wait_for("the node and every supervisor to be in an epoll set", || {
        threads_max = threads_max.max(threads());
        let infos = fs::read_dir(&descriptors)
            .unwrap()
            .flatten()
            .filter_map(|entry| fs::read_to_string(entry.path()).ok());
        (infos.map(|info| info.matches("tfd:").count()).sum::<usize>() == CONTAINERS + 1).then_some(())
    });
    assert!(threads_max <= 64, "{threads_max} threads");
}
