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
use super::stage::{APPLICATION, Job, OTHER_APPLICATION, Stage, assert_says, file, verdict, wait_until_gone};
use crate::support::gpus::StandIns;
use crate::support::{Run, Site, is_alive, is_root, unconfigured, wait_for};

const HOG: &str = "(head -c 400M /dev/zero; sleep 600) | tail -n 1";
/// At most once in a script: a second read of the gate could see the first writer close it.
const WAIT: &str = "echo $$; read line < $GATE";

/// A container that has printed its process id, and goes on when it is told to.
pub struct Waiter {
    pub job: Job,
    pub id: ContainerId,
    pub pid: String,
    gate: PathBuf,
}

impl Waiter {
    pub fn start(stage: &Stage, then: &str) -> Self {
        Self::start_as(stage, then, |job| job)
    }

    pub fn start_as(stage: &Stage, then: &str, adjust: impl FnOnce(Job) -> Job) -> Self {
        Self::start_job(stage, adjust(stage.script(&format!("{WAIT}; {then}"))))
    }

    fn start_job(stage: &Stage, job: Job) -> Self {
        let gate = stage.site.path().join(format!("gate-{}", job.id()));
        Command::new("mkfifo").args(["-m", "644"]).arg(&gate).finish().success();
        let job = job.variable("GATE", gate.to_str().unwrap());
        let (id, pid) = stage.start_and_hear(&job);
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

fn resize(stage: &Stage, job: &Job) -> Result<(), RemoteError> {
    let token = stage.sign(&ContainerTokenIdentifier { version: Some(1), ..job.grant.clone() });
    let request = ContainerUpdateRequest { update_container_token: vec![token] };
    verdict(stage.call(job.id().attempt, UPDATE_CONTAINER, &request).failed_requests)
}

mod kernel {
    use super::*;

    fn survive_a_kill(cgroups: &str) {
        let mut stage = Stage::new(&[
            ("mohair.node.cgroups.enabled", cgroups),
            ("yarn.nodemanager.webapp.address", "0.0.0.0:0"),
            ("yarn.nodemanager.container-monitor.interval-ms", "100"),
            ("yarn.nodemanager.sleep-delay-before-sigkill.ms", "600000"),
        ]);
        if cgroups == "true" && !stage.has_cgroups() {
            return;
        }
        let small = |job: Job| job.memory_mb(32);
        let lasting = Waiter::start(&stage, "echo later; exit 9");
        let failing = Waiter::start(&stage, "echo oops >&2; exit 7");
        let (hog, grown) = (Waiter::start_as(&stage, HOG, small), Waiter::start_as(&stage, HOG, small));
        resize(&stage, &grown.job.clone().memory_mb(64)).unwrap();
        let stubborn = Waiter::start_job(&stage, stage.script(&format!("trap '' TERM; {WAIT}")));
        stage.stop(stubborn.id.attempt, stubborn.id).unwrap();
        let (unwanted, done) = (Waiter::start(&stage, ""), stage.script("echo once; exit 3"));
        stage.run(&done);
        let before = stage.registration();

        stage.stop_node(Signal::KILL);
        [&failing, &hog, &stubborn].iter().for_each(|it| it.release());
        [&failing, &hog, &stubborn].iter().for_each(|it| it.wait_until_dead());
        stage.start_node_again();

        let after = stage.registration();
        assert_eq!((&after.node_id, after.http_port), (&before.node_id, before.http_port));
        assert_eq!(
            (after.container_statuses.len(), &after.running_applications[..]),
            (7, &[APPLICATION.into()][..])
        );
        let listed =
            |id: ContainerId| after.container_statuses.iter().find(|it| it.container_id == Some(id.into()));
        assert_eq!(listed(done.id()).unwrap().container_exit_status(), 3);
        let resized = listed(grown.id).unwrap();
        assert_eq!((resized.version(), resized.resource.as_ref().unwrap().memory()), (1, 64));

        let exit = stage.exit(failing.id);
        assert_eq!((exit.status, exit.cause), (7, ExitCause::Exited));
        assert_says(exit.diagnostics, &["oops"]);
        assert_says(stage.exit(hog.id).diagnostics, &["of 32 MB physical memory"]);
        assert_eq!(stage.exit(stubborn.id).cause, ExitCause::StoppedByMaster);
        grown.release();
        assert_says(stage.exit(grown.id).diagnostics, &["of 64 MB physical memory"]);
        stage.order(NodeHeartbeatResponse {
            containers_to_cleanup: vec![unwanted.id.into()],
            ..Default::default()
        });
        assert_eq!(stage.exit(unwanted.id).cause, ExitCause::StoppedByManager);
        assert!(!is_alive(&unwanted.pid));

        // Old containers and new ones share one parent, and so its caps and weights.
        let parents = |text: String| {
            text.lines().map(|it| it.split("/container_").next().unwrap().to_owned()).collect()
        };
        let old: Vec<_> =
            parents(fs::read_to_string(format!("/proc/{}/cgroup", lasting.pid.trim())).unwrap());
        assert_eq!(parents(stage.output(&stage.script("cat /proc/self/cgroup"))), old);

        let acknowledged = vec![done.id().into(), failing.id.into()];
        stage.order(NodeHeartbeatResponse {
            containers_to_be_removed_from_nm: acknowledged,
            ..Default::default()
        });
        stage.stop_node(Signal::KILL);
        stage.start_node_again();
        assert_eq!(stage.registration().container_statuses.len(), 6);
        for replayed in [&done, &failing.job, &lasting.job] {
            stage.start(replayed);
        }
        lasting.release();
        assert_eq!(stage.exit(lasting.id).status, 9);
        assert_eq!(stage.read(lasting.id, 0, 0).stdout(), format!("{}later\n", lasting.pid).as_bytes());
        assert_eq!(stage.read(done.id(), 0, 0).stdout(), b"once\n");
        wait_until_gone(&stage.work_dir(lasting.id));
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
        let Some(gpus) = StandIns::make() else { return };
        let mut stage = Stage::new(&[
            ("yarn.resource-types", "yarn.io/gpu"),
            ("yarn.nodemanager.resource-plugins", "yarn.io/gpu"),
            (
                "yarn.nodemanager.resource-plugins.gpu.path-to-discovery-executables",
                gpus.path().to_str().unwrap(),
            ),
        ]);
        let with_gpus = |mut job: Job, count| {
            let amount =
                ResourceInformation { key: "yarn.io/gpu".into(), value: Some(count), ..Default::default() };
            job.grant.resource.as_mut().unwrap().resource_value_map = vec![amount];
            job
        };
        let holder = Waiter::start_as(&stage, &gpus.probe(), |job| with_gpus(job, 2));
        let waiting = stage.start(&with_gpus(stage.script(&gpus.probe()), 4));
        stage.stop_node(Signal::KILL);
        stage.start_node_again();

        assert_says(resize(&stage, &with_gpus(holder.job.clone(), 3)).unwrap_err(), &["from 2 to 3 GPUs"]);
        let newcomer = stage.output(&with_gpus(stage.script(&gpus.probe()), 2));
        assert!(!stage.log_dir(waiting).exists());
        holder.release();
        assert_eq!([stage.exit(holder.id).status, stage.exit(waiting).status], [0, 0]);
        let output = |id, offset| String::from_utf8(stage.read(id, offset, 0).stdout().to_vec()).unwrap();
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
    let (binary, conf_dir) = (site.path().join("mohair"), site.conf_dir().to_owned());
    let install = || {
        Command::new("install").arg(env!("CARGO_BIN_EXE_mohair")).arg(&binary).finish().success();
        let mut command = unconfigured(&binary);
        command.env("HADOOP_CONF_DIR", &conf_dir).arg("nodemanager");
        command
    };
    let mut stage = Stage::launch(site, install(), ScriptedManager::new()).registered();
    let resource = |name: &str, visibility| file(&stage.write(name, name), visibility);
    let reader = Waiter::start_as(&stage, "cat a b c $LOCAL_DIRS/shared; readlink a b >&2", |job| {
        let job = job.resource("a", resource("a", Public)).resource("b", resource("b", Private));
        job.resource("c", resource("c", Application))
    });
    let flood = Waiter::start(&stage, "seq 20000; exec sleep 600");
    let earlier =
        stage.script("echo d > $LOCAL_DIRS/shared; readlink e").resource("e", resource("e", Private));
    let unused = PathBuf::from(stage.output(&earlier).trim());
    let (token, web_port) =
        (stage.node_token(APPLICATION.attempt(1), &stage.id()), stage.registration().http_port);
    for key in [Key::generate(), Key::generate()] {
        stage.order(NodeHeartbeatResponse { nm_token_master_key: Some((&key).into()), ..Default::default() });
        stage.manager.state().node_key = key;
    }

    let upgraded = install();
    stage.stop_node(Signal::TERM).success();
    assert!(!stage.manager.state().has_unregistered);
    stage.start_node_with(upgraded);
    assert_eq!(stage.registration().http_port, web_port);
    wait_until_gone(&unused);
    let request = GetContainerStatusesRequest { container_id: vec![reader.id.into()] };
    let channel = Channel::new(stage.id(), Login::Token(token));
    let statuses = stage.site.block_on(channel.call(mohair_wire::methods::GET_CONTAINER_STATUSES, &request));
    assert_eq!(statuses.unwrap().status[0].state(), ContainerState::CRunning);

    let fresh = stage.script("cat f").resource("f", file(&stage.write("f", "f"), Public));
    assert_eq!(stage.output(&fresh.of(OTHER_APPLICATION, "ann")), "f");
    [&reader, &flood].iter().for_each(|it| it.release());
    assert_eq!([stage.exit(reader.id).status, stage.exit(flood.id).status], [0, -109]);
    let output = stage.read(reader.id, reader.pid.len(), 0);
    assert_eq!(output.stdout(), b"abcd\n");
    str::from_utf8(output.stderr()).unwrap().lines().for_each(|cached| wait_until_gone(cached.as_ref()));

    stage.end_application(APPLICATION);
    wait_until_gone(stage.work_dir(reader.id).parent().unwrap());
    wait_until_gone(stage.log_dir(reader.id).parent().unwrap());
    stage.stop_node(Signal::TERM).success();
    stage.start_node_again();
    let late = stage.script("true");
    assert_says(
        stage.try_start(late.id().attempt, stage.sign(&late.grant), &late).unwrap_err(),
        &["has ended"],
    );
}

#[test]
fn an_attached_run_and_its_logs_outlast_a_kill_of_its_node() {
    let store = crate::support::public_folder();
    let site = Site::new(&[
        ("yarn.scheduler.capacity.maximum-am-resource-percent", "1"),
        ("yarn.log-aggregation-enable", "true"),
        ("yarn.nodemanager.remote-app-log-dir", store.path().to_str().unwrap()),
    ]);
    let (_manager, mut node) = (site.start_manager(), site.start_node("a"));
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
    site.ask(async |client| client.kill(id, None).await);
    assert!(is_alive(&pid));
    let _node = site.start_node("a");
    wait_for("the container that was written off to end", || (!is_alive(&pid)).then_some(()));
    fs::write(gate, "").unwrap();
    let ran = run.finish();
    assert_eq!((ran.code, &*ran.stdout), (5, "before\nafter\n"), "{ran:?}");

    let id = site.application_named("job");
    site.wait_for_report(id, "its logs", |it| {
        it.log_aggregation_status() == LogAggregationStatus::LogSucceeded
    });
    assert_says(
        site.mohair(&["logs", &id.to_string()]).finish().success(),
        &["AGGREGATED", "before\nafter\n"],
    );
    assert_eq!(site.ask(async |client| client.nodes().await).len(), 1);
}
