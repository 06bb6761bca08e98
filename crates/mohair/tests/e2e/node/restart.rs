//! A node that comes back to its containers. Those in `kernel` are meant also for cgroup v2, in the guest.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use mohair_model::{ContainerId, ExitCause};
use mohair_wire::methods::UPDATE_CONTAINER;
use mohair_wire::proto::LocalResourceVisibility::{Application, Private, Public};
use mohair_wire::proto::*;
use mohair_wire::token::Key;
use mohair_wire::{Channel, Login, RemoteError};
use rustix::fs::{Mode, OFlags};
use rustix::process::Signal;

use super::manager::ScriptedManager;
use super::rig::{
    APPLICATION, NodeRig, OTHER_APPLICATION, TestContainer, assert_says, file, first_failure, wait_until_gone,
};
use crate::support::gpus::FakeGpus;
use crate::support::{Run, Site, is_alive, is_root, unconfigured, wait_for};

const HOG: &str = "(head -c 400M /dev/zero; sleep 600) | tail -n 1";
/// A shell command that prints the process id and waits at the gate. Use it at most once in a script, since a
/// second read of the gate could see the first writer close it.
const WAIT: &str = "echo $$; read line < $GATE";

/// A container that has printed its process id, and goes on when it is told to.
pub struct Waiter {
    pub job: TestContainer,
    pub id: ContainerId,
    pub pid: String,
    gate: PathBuf,
}

impl Waiter {
    pub fn start(rig: &NodeRig, then: &str) -> Self {
        Self::start_as(rig, then, |job| job)
    }

    pub fn start_as(rig: &NodeRig, then: &str, adjust: impl FnOnce(TestContainer) -> TestContainer) -> Self {
        Self::start_job(rig, adjust(rig.script(&format!("{WAIT}; {then}"))))
    }

    fn start_job(rig: &NodeRig, job: TestContainer) -> Self {
        let gate = rig.site.path().join(format!("gate-{}", job.id()));
        Command::new("mkfifo").args(["-m", "644"]).arg(&gate).finish().success();
        let job = job.variable("GATE", gate.to_str().unwrap());
        let (id, pid) = rig.start_and_read(&job);
        Self { job, id, pid, gate }
    }

    pub fn release(&self) {
        // Without a reader, a plain open would wait for ever.
        let open = || {
            rustix::fs::open(&self.gate, OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())
        };
        let gate = wait_for(&format!("{} to wait", self.id), || open().ok());
        rustix::io::write(gate, b"\n").unwrap();
    }

    pub fn wait_until_dead(&self) {
        wait_for(&format!("{} to end", self.id), || (!is_alive(&self.pid)).then_some(()));
    }
}

fn resize(rig: &NodeRig, job: &TestContainer) -> Result<(), RemoteError> {
    let token = rig.sign(&ContainerTokenIdentifier { version: Some(1), ..job.grant.clone() });
    let request = ContainerUpdateRequest { update_container_token: vec![token] };
    first_failure(rig.call(job.id().attempt, UPDATE_CONTAINER, &request).failed_requests)
}

mod kernel {
    use super::*;

    fn survive_a_kill(cgroups: &str) {
        let mut rig = NodeRig::new(&[
            ("mohair.node.cgroups.enabled", cgroups),
            ("yarn.nodemanager.webapp.address", "0.0.0.0:0"),
            ("yarn.nodemanager.container-monitor.interval-ms", "100"),
            ("yarn.nodemanager.sleep-delay-before-sigkill.ms", "600000"),
        ]);
        if cgroups == "true" && !rig.has_cgroups() {
            return;
        }
        let small = |job: TestContainer| job.memory_mb(32);
        let lasting = Waiter::start(&rig, "echo later; exit 9");
        let failing = Waiter::start(&rig, "echo oops >&2; exit 7");
        let hog = Waiter::start_as(&rig, HOG, small);
        let grown = Waiter::start_as(&rig, HOG, small);
        resize(&rig, &grown.job.clone().memory_mb(64)).unwrap();
        let stubborn = Waiter::start_job(&rig, rig.script(&format!("trap '' TERM; {WAIT}")));
        rig.stop(stubborn.id.attempt, stubborn.id).unwrap();
        let unwanted = Waiter::start(&rig, "");
        let done = rig.script("echo once; exit 3");
        rig.run(&done);
        let before = rig.registration();

        rig.stop_node(Signal::KILL);
        [&failing, &hog, &stubborn].iter().for_each(|waiter| waiter.release());
        [&failing, &hog, &stubborn].iter().for_each(|waiter| waiter.wait_until_dead());
        rig.start_node_again();

        let after = rig.registration();
        assert_eq!((&after.node_id, after.http_port), (&before.node_id, before.http_port));
        assert_eq!(
            (after.container_statuses.len(), &after.running_applications[..]),
            (7, &[APPLICATION.into()][..])
        );
        let listed = |id: ContainerId| {
            after.container_statuses.iter().find(|status| status.container_id == Some(id.into()))
        };
        assert_eq!(listed(done.id()).unwrap().container_exit_status(), 3);
        let resized = listed(grown.id).unwrap();
        assert_eq!((resized.version(), resized.resource.as_ref().unwrap().memory()), (1, 64));

        let exit = rig.exit(failing.id);
        assert_eq!((exit.status, exit.cause), (7, ExitCause::Exited));
        assert_says(exit.diagnostics, &["oops"]);
        assert_says(rig.exit(hog.id).diagnostics, &["of 32 MB physical memory"]);
        assert_eq!(rig.exit(stubborn.id).cause, ExitCause::StoppedByMaster);
        grown.release();
        assert_says(rig.exit(grown.id).diagnostics, &["of 64 MB physical memory"]);
        rig.order(NodeHeartbeatResponse {
            containers_to_cleanup: vec![unwanted.id.into()],
            ..Default::default()
        });
        assert_eq!(rig.exit(unwanted.id).cause, ExitCause::StoppedByManager);
        assert!(!is_alive(&unwanted.pid));

        // Old containers and new ones share one parent, and so its caps and weights.
        let parents = |text: String| {
            text.lines().map(|line| line.split("/container_").next().unwrap().to_owned()).collect()
        };
        let old: Vec<_> =
            parents(fs::read_to_string(format!("/proc/{}/cgroup", lasting.pid.trim())).unwrap());
        assert_eq!(parents(rig.output(&rig.script("cat /proc/self/cgroup"))), old);

        let acknowledged = vec![done.id().into(), failing.id.into()];
        rig.order(NodeHeartbeatResponse {
            containers_to_be_removed_from_nm: acknowledged,
            ..Default::default()
        });
        rig.stop_node(Signal::KILL);
        rig.start_node_again();
        assert_eq!(rig.registration().container_statuses.len(), 6);
        for replayed in [&done, &failing.job, &lasting.job] {
            rig.start(replayed);
        }
        lasting.release();
        assert_eq!(rig.exit(lasting.id).status, 9);
        assert_eq!(rig.read(lasting.id, 0, 0).stdout(), format!("{}later\n", lasting.pid).as_bytes());
        assert_eq!(rig.read(done.id(), 0, 0).stdout(), b"once\n");
        wait_until_gone(&rig.work_dir(lasting.id));
    }

    #[test]
    fn containers_in_cgroups_keep_their_limits_and_their_true_exits() {
        survive_a_kill("true");
    }

    #[test]
    fn containers_without_cgroups_do_too() {
        survive_a_kill("false");
    }

    #[test]
    fn gpus_stay_with_their_holder_and_a_container_that_waited_for_them_is_resumed() {
        let Some(gpus) = FakeGpus::make() else { return };
        let mut rig = NodeRig::new(&[
            ("yarn.resource-types", "yarn.io/gpu"),
            ("yarn.nodemanager.resource-plugins", "yarn.io/gpu"),
            (
                "yarn.nodemanager.resource-plugins.gpu.path-to-discovery-executables",
                gpus.path().to_str().unwrap(),
            ),
        ]);
        let with_gpus = |mut job: TestContainer, count| {
            let amount =
                ResourceInformation { key: "yarn.io/gpu".into(), value: Some(count), ..Default::default() };
            job.grant.resource.as_mut().unwrap().resource_value_map = vec![amount];
            job
        };
        let holder = Waiter::start_as(&rig, &gpus.probe(), |job| with_gpus(job, 2));
        let waiting = rig.start(&with_gpus(rig.script(&gpus.probe()), 4));
        rig.stop_node(Signal::KILL);
        rig.start_node_again();

        assert_says(resize(&rig, &with_gpus(holder.job.clone(), 3)).unwrap_err(), &["from 2 to 3 GPUs"]);
        let newcomer = rig.output(&with_gpus(rig.script(&gpus.probe()), 2));
        assert!(!rig.log_dir(waiting).exists());
        holder.release();
        assert_eq!([rig.exit(holder.id).status, rig.exit(waiting).status], [0, 0]);
        let output = |id, offset| String::from_utf8(rig.read(id, offset, 0).stdout().to_vec()).unwrap();
        let held = output(holder.id, holder.pid.len());
        crate::support::gpus::assert_split_in_pairs([&*held, &newcomer].into_iter());
        assert!(output(waiting, 0).ends_with("] 0 1 2 3 ctl\n") && output(waiting, 0).lines().count() == 1);
    }
}

#[test]
fn an_upgrade_keeps_files_keys_and_log_limits() {
    if !is_root("running containers as other users") {
        return;
    }
    let site = Site::new(&[
        ("mohair.node.user", "daemon"),
        ("yarn.nodemanager.container-executor.class", "LinuxContainerExecutor"),
        ("yarn.nodemanager.container-log-monitor.enable", "true"),
        ("yarn.nodemanager.container-log-monitor.interval-ms", "20"),
        ("yarn.nodemanager.container-log-monitor.dir-size-limit-bytes", "50000"),
        ("yarn.nodemanager.log.retain-seconds", "0"),
        ("yarn.nodemanager.webapp.address", "0.0.0.0:0"),
    ]);
    let binary = site.path().join("mohair");
    let conf_dir = site.conf_dir().to_owned();
    let install = || {
        Command::new("install").arg(env!("CARGO_BIN_EXE_mohair")).arg(&binary).finish().success();
        let mut command = unconfigured(&binary);
        command.env("HADOOP_CONF_DIR", &conf_dir).arg("nodemanager");
        command
    };
    let mut rig = NodeRig::launch(site, install(), ScriptedManager::new()).registered();
    let resource = |name: &str, visibility| file(&rig.write(name, name), visibility);
    let reader = Waiter::start_as(&rig, "cat a b c $LOCAL_DIRS/shared; readlink a b >&2", |job| {
        let job = job.resource("a", resource("a", Public)).resource("b", resource("b", Private));
        job.resource("c", resource("c", Application))
    });
    let flood = Waiter::start(&rig, "seq 20000; exec sleep 600");
    let earlier = rig.script("echo d > $LOCAL_DIRS/shared; readlink e").resource("e", resource("e", Private));
    let unused = PathBuf::from(rig.output(&earlier).trim());
    let token = rig.node_token(APPLICATION.attempt(1), &rig.id());
    let web_port = rig.registration().http_port;
    for key in [Key::generate(), Key::generate()] {
        rig.order(NodeHeartbeatResponse { nm_token_master_key: Some((&key).into()), ..Default::default() });
        rig.manager.state().node_key = key;
    }

    let upgraded = install();
    rig.stop_node(Signal::TERM).success();
    assert!(!rig.manager.state().has_unregistered);
    rig.start_node_with(upgraded);
    assert_eq!(rig.registration().http_port, web_port);
    wait_until_gone(&unused);
    let request = GetContainerStatusesRequest { container_id: vec![reader.id.into()] };
    let channel = Channel::new(rig.id(), Login::Token(token));
    let statuses = rig.site.block_on(channel.call(mohair_wire::methods::GET_CONTAINER_STATUSES, &request));
    assert_eq!(statuses.unwrap().status[0].state(), ContainerState::CRunning);

    let fresh = rig.script("cat f").resource("f", file(&rig.write("f", "f"), Public));
    assert_eq!(rig.output(&fresh.of(OTHER_APPLICATION, "ann")), "f");
    [&reader, &flood].iter().for_each(|waiter| waiter.release());
    assert_eq!([rig.exit(reader.id).status, rig.exit(flood.id).status], [0, -109]);
    let output = rig.read(reader.id, reader.pid.len(), 0);
    assert_eq!(output.stdout(), b"abcd\n");
    str::from_utf8(output.stderr()).unwrap().lines().for_each(|cached| wait_until_gone(cached.as_ref()));

    rig.end_application(APPLICATION);
    wait_until_gone(rig.work_dir(reader.id).parent().unwrap());
    wait_until_gone(rig.log_dir(reader.id).parent().unwrap());
    rig.stop_node(Signal::TERM).success();
    rig.start_node_again();
    let late = rig.script("true");
    assert_says(rig.try_start(late.id().attempt, rig.sign(&late.grant), &late).unwrap_err(), &["has ended"]);
}

#[test]
fn an_attached_run_and_its_logs_outlast_a_kill_of_its_node() {
    let store = crate::support::public_dir();
    let site = Site::new(&[
        ("yarn.scheduler.capacity.maximum-am-resource-percent", "1"),
        ("yarn.log-aggregation-enable", "true"),
        ("yarn.nodemanager.remote-app-log-dir", store.path().to_str().unwrap()),
    ]);
    let _manager = site.start_manager();
    let mut node = site.start_node("a");
    let gate = site.path().join("gate");
    let script =
        format!("echo before; until [ -e {} ]; do sleep 0.05; done; echo after; exit 5", gate.display());
    let mut run = site.script("--name job", &script).start();
    run.wait_for_line("before");
    let mut doomed = site.script("--name doomed", "echo pid $$; exec sleep 600").start();
    let pid = doomed.wait_for_line("pid").replace("pid ", "");

    node.signal(Signal::KILL);
    node.finish();
    let id = site.application_named("doomed");
    site.query(async |client| client.kill(id, None).await);
    assert!(is_alive(&pid));
    let _node = site.start_node("a");
    wait_for("the container that was written off to end", || (!is_alive(&pid)).then_some(()));
    fs::write(gate, "").unwrap();
    let ran = run.finish();
    assert_eq!((ran.code, &*ran.stdout), (5, "before\nafter\n"), "{ran:?}");

    let id = site.application_named("job");
    site.wait_for_report(id, "its logs", |report| {
        report.log_aggregation_status() == LogAggregationStatus::LogSucceeded
    });
    assert_says(
        site.mohair(&["logs", &id.to_string()]).finish().success(),
        &["AGGREGATED", "before\nafter\n"],
    );
    assert_eq!(site.query(async |client| client.nodes().await).len(), 1);
}
