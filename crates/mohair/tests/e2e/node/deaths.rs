//! Each way for a container to die has a status, a cause and a diagnosis of its own.

use mohair_model::{ContainerId, Exit, ExitCause};
use mohair_wire::methods::SIGNAL_CONTAINER;
use mohair_wire::proto::*;
use rustix::process::{Pid, Signal, kill_process};

use super::rig::{APPLICATION, NodeRig, assert_says};
use crate::support::is_alive;

const SLEEPER: &str = "echo $$; exec sleep 600";
/// A script that uses too much memory: `tail` keeps a whole line in memory, and this line is 400 MB long.
const HOG: &str = "echo loading >&2; (head -c 400M /dev/zero; sleep 600) | tail -n 1";

#[track_caller]
fn assert_death(exit: Exit, status: i32, cause: ExitCause, words: &[&str]) {
    assert_eq!((exit.status, exit.cause), (status, cause), "{exit:?}");
    assert_says(exit.diagnostics, words);
}

fn kill(pid: &str) {
    kill_process(Pid::from_raw(pid.trim().parse().unwrap()).unwrap(), Signal::KILL).unwrap();
}

fn parent_of(pid: &str) -> String {
    let status = std::fs::read_to_string(format!("/proc/{}/status", pid.trim())).unwrap();
    status.lines().find_map(|line| line.strip_prefix("PPid:")).unwrap().trim().to_owned()
}

#[test]
fn its_own_failure_comes_with_the_last_lines_of_stderr() {
    let rig = NodeRig::new(&[]);
    let exit = rig.run(&rig.script("seq 5000 >&2; printf '\\033[2Jboom\\n' >&2; exit 3"));
    assert!(!exit.diagnostics.contains("\n4900\n"));
    assert_death(exit, 3, ExitCause::Exited, &["code 3.\nLast lines of stderr:\n", "5000\n\\u{1b}[2Jboom"]);

    let exit = rig.run(&rig.hadoop("echo boom > <LOG_DIR>/AppMaster.stderr; exit 1"));
    assert_death(exit, 1, ExitCause::Exited, &["Last lines of stderr (AppMaster.stderr):\nboom"]);
}

#[test]
fn the_kernels_memory_kill_gives_the_limit_the_processes_and_a_size_to_try() {
    let rig = NodeRig::new(&[]);
    if rig.has_cgroups() {
        let exit = rig.run(&rig.script(HOG).memory_mb(64));
        let words = ["64 MB of 64 MB physical memory used", "tail -n 1", "--memory 128M", "stderr:\nloading"];
        assert_death(exit, -104, ExitCause::MemoryLimit, &words);
    }
}

#[test]
fn polling_kills_for_memory_and_for_address_space() {
    let polling =
        [("mohair.node.cgroups.enabled", "false"), ("yarn.nodemanager.container-monitor.interval-ms", "50")];
    let rig = NodeRig::new(&polling);
    let exit = rig.run(&rig.script(HOG).memory_mb(64));
    assert_death(exit, -104, ExitCause::MemoryLimit, &["of 64 MB physical memory used", "tail -n 1", "Try "]);

    let virtual_only =
        [("yarn.nodemanager.vmem-check-enabled", "true"), ("yarn.nodemanager.pmem-check-enabled", "false")];
    let rig = NodeRig::new(&[polling, virtual_only].concat());
    let exit = rig.run(&rig.script(HOG).memory_mb(100));
    assert_death(
        exit,
        -103,
        ExitCause::VirtualMemoryLimit,
        &["of 210 MB virtual memory used", "vmem-pmem-ratio"],
    );
}

#[test]
fn a_host_that_runs_out_of_memory_takes_the_blame() {
    let rig = NodeRig::new(&[
        ("yarn.nodemanager.pmem-check-enabled", "false"),
        ("yarn.nodemanager.resource.memory-mb", "128"),
    ]);
    if rig.has_cgroups() {
        assert_eq!(rig.run(&rig.script("head -c 60M /dev/zero | tail -n 1 | wc -c").memory_mb(16)).status, 0);
        let exit = rig.run(&rig.script(HOG).memory_mb(16));
        assert_death(
            exit,
            137,
            ExitCause::HostOutOfMemory,
            &["host ran out of memory", "pmem-check-enabled"],
        );
    }
}

#[test]
fn too_many_processes_are_named_and_harm_no_other_container() {
    if NodeRig::new(&[]).has_cgroups() {
        let rig = NodeRig::new(&[("mohair.node.container-process-limit", "10")]);
        let exit = rig.run(&rig.script("for i in $(seq 30); do sleep 600 & done; exit 1"));
        assert_says(exit.diagnostics, &["refused a new process", "mohair.node.container-process-limit"]);
        assert_eq!(rig.run(&rig.script("true")).status, 0);
    }
}

#[test]
fn a_stop_says_who_wanted_it_and_is_reported_once_nothing_is_left() {
    let rig = NodeRig::new(&[]);
    let stubborn = "trap '' TERM; setsid sleep 600 & echo $!; sleep 600";
    let stopped_by = |stop: &dyn Fn(ContainerId)| {
        let (id, pid) = rig.start_and_read(&rig.script(stubborn));
        stop(id);
        let exit = rig.exit(id);
        assert!(!is_alive(&pid));
        exit
    };
    let exit = stopped_by(&|id| rig.stop(id.attempt, id).unwrap());
    assert_death(exit, -105, ExitCause::StoppedByMaster, &["stopped by its ApplicationMaster"]);

    let exit = stopped_by(&|id| {
        let reason = MohairStopReason {
            container_id: Some(id.into()),
            exit_status: Some(-106),
            exit_cause: Some(ExitCause::StoppedByOperator as i32),
            diagnostics: Some("Killed by olga.".into()),
        };
        let containers_to_cleanup = vec![id.into()];
        rig.order(NodeHeartbeatResponse {
            containers_to_cleanup,
            stop_reasons: vec![reason],
            ..Default::default()
        });
    });
    assert_death(exit, -106, ExitCause::StoppedByOperator, &["Killed by olga."]);

    let exit = stopped_by(&|_| rig.end_application(APPLICATION));
    assert_death(exit, -107, ExitCause::ApplicationEnded, &["application ended"]);
}

#[test]
fn a_signal_says_where_it_came_from() {
    let rig = NodeRig::new(&[]);
    let (id, pid) = rig.start_and_read(&rig.script(SLEEPER));
    kill(&pid);
    assert_death(rig.exit(id), 137, ExitCause::Signal, &["SIGKILL", "Mohair did not send it"]);
    let exit = rig.run(&rig.script("ulimit -c 0; kill -SEGV $$"));
    assert_death(exit, 139, ExitCause::Signal, &["SIGSEGV", "crashed"]);

    let signal = |id: ContainerId, command: SignalContainerCommand| SignalContainerRequest {
        container_id: id.into(),
        command: command.into(),
    };
    let (id, _) = rig.start_and_read(&rig.script(SLEEPER));
    rig.call(id.attempt, SIGNAL_CONTAINER, &signal(id, SignalContainerCommand::GracefulShutdown));
    assert_death(rig.exit(id), 143, ExitCause::StoppedByMaster, &["SIGTERM", "ApplicationMaster"]);

    let (id, _) = rig.start_and_read(&rig.script(SLEEPER));
    let containers_to_signal = vec![signal(id, SignalContainerCommand::ForcefulShutdown)];
    rig.order(NodeHeartbeatResponse { containers_to_signal, ..Default::default() });
    assert_death(rig.exit(id), 137, ExitCause::StoppedByOperator, &["SIGKILL", "operator"]);
}

#[test]
fn the_death_of_the_nodes_own_processes_is_not_the_containers_fault() {
    let mut rig = NodeRig::new(&[]);
    let (id, pid) = rig.start_and_read(&rig.script(SLEEPER));
    kill(&parent_of(&pid));
    assert_death(rig.exit(id), -100, ExitCause::Signal, &["process that supervised it"]);

    let (id, pid) = rig.start_and_read(&rig.script(SLEEPER));
    let launcher = parent_of(&parent_of(&pid));
    assert_eq!(parent_of(&launcher), rig.node.pid().as_raw_nonzero().to_string());
    kill(&launcher);
    rig.node.wait_for_line("launches containers has died");
    assert!(is_alive(&pid));
    kill(&parent_of(&pid));
    assert_death(rig.exit(id), -100, ExitCause::Signal, &["process that supervised it"]);
}
