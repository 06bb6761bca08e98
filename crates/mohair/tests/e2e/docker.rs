//! Containers in a real Docker daemon, which each test starts for itself.

mod api;
mod lifetime;
mod mounts;
mod proxy;
mod site;

use std::path::Path;
use std::process::Command;
use std::{fs, thread};

use mohair_client::proto::GetContainersRequest;
use mohair_wire::methods::GET_CONTAINERS;
use mohair_wire::{Channel, Login};
use nix::sched::{CloneFlags, unshare};
use rustix::process::{Pid, Signal, kill_process};

use crate::support::docker::{Docker, IMAGE, serve_dir};
use crate::support::gpus::{FakeGpus, assert_split_in_pairs};
use crate::support::java::Clients;
use crate::support::{Finished, Run, Running, Site, is_root, mohair, unconfigured, wait_for};

const VARIABLE: &str = "--env YARN_CONTAINER_RUNTIME_DOCKER_";
const SETTING: &str = "-Dyarn.nodemanager.runtime.linux.docker.";
const PLUGIN: &str = "yarn.nodemanager.resource-plugins.gpu.docker-plugin";

/// `mohair run FLAGS -- COMMAND` on the embedded cluster, in the test's image unless the flags name another.
fn run(docker: &Docker, flags: &str, command: &[&str]) -> Command {
    let mut run = mohair();
    run.env("DOCKER_HOST", docker.host())
        .env("JAVA_HOME", "/of/host")
        .arg("run")
        .args(flags.split_whitespace());
    if !flags.contains("--docker") {
        run.args(["--docker", IMAGE]);
    }
    run.arg("--").args(command);
    run
}

fn script(docker: &Docker, flags: &str, script: &str) -> Finished {
    run(docker, flags, &["sh", "-c", script]).finish()
}

/// `command` as the arguments of `wrapper`.
fn wrapped(wrapper: &[&str], command: &Command) -> Command {
    let mut wrapped = unconfigured(wrapper[0]);
    wrapped.args(&wrapper[1..]).arg(command.get_program()).args(command.get_args());
    wrapped.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    wrapped
}

/// The flag that puts these lines in force as the `[docker]` section.
fn rules(docker: &Docker, lines: &str) -> String {
    let file = docker.path().join("etc/container-executor.cfg");
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    fs::write(&file, format!("[docker]\n{}", lines.split_whitespace().collect::<Vec<_>>().join("\n")))
        .unwrap();
    format!("-Dmohair.node.container-executor.cfg={}", file.display())
}

/// Runs `test` on a thread with mounts of its own, after the script `prepare`, in which `$0` is `dir`.
fn with_own_mounts(prepare: &str, dir: &Path, test: impl FnOnce() + Send) {
    if !is_root("a mount namespace") {
        return;
    }
    let enter_and_run = || {
        unshare(CloneFlags::CLONE_NEWNS).unwrap();
        let script = format!("mount --make-rprivate /; {prepare}");
        Command::new("sh").args(["-ec", &script]).arg(dir).finish().success();
        test();
    };
    thread::scope(|scope| scope.spawn(enter_and_run).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic));
}

const ENABLED: &str = "module.enabled=true docker.trusted.registries=rig docker.allowed.networks=host";

#[test]
fn an_image_without_bash_has_the_files_limits_and_endings_of_a_bare_container() {
    let Some(docker) = Docker::start() else { return };
    fs::write(docker.path().join("input"), "from a file\n").unwrap();
    let flags = format!("--file {}/input --env A=--privileged", docker.path().display());
    let ran = script(&docker, &flags, "ls /in-image; cat input; echo $A $JAVA_HOME; echo oops >&2; exit 7");
    assert_eq!((ran.code, &*ran.stdout), (7, "/in-image\nfrom a file\n--privileged /of/image\n"), "{ran:?}");
    assert!(ran.stderr.contains("oops"), "{ran:?}");

    let limits =
        "cd /sys/fs/cgroup; cat cpu/cpu.shares cpu/cpu.cfs_quota_us pids/pids.max 2>/dev/null || echo v2";
    let limits = script(&docker, "--ycus 360", limits).success();
    assert!(limits == "512\n50000\n10000\n" || limits == "v2\n", "{limits}");
    // The limit is reported even when the process that the kernel kills is not the container's first.
    let hog =
        script(&docker, "--memory 64M", "dd if=/dev/zero of=/dev/null bs=300M count=1; sleep 1; exit 1");
    hog.failure(&["passing its memory limit", "of 64 MB physical memory"]);
    script(&docker, "", "kill -SEGV $$").failure(&["SIGSEGV"]);
    assert_eq!(run(&docker, "", &["no-such-program"]).finish().failure(&["no-such-program"]).code, 127);

    let entry_point = format!("{VARIABLE}RUN_OVERRIDE_DISABLE=true");
    assert_eq!(run(&docker, &entry_point, &["pwd"]).finish().success(), "/\n");
    let offline = format!(
        "{VARIABLE}CONTAINER_NETWORK=none {VARIABLE}CONTAINER_HOSTNAME=alone {VARIABLE}TMPFS_MOUNTS=/t"
    );
    assert_eq!(
        script(&docker, &offline, "hostname; grep -c '^tmpfs /t ' /proc/mounts").success(),
        "alone\n1\n"
    );
    assert_eq!(docker.containers(), "");
}

#[test]
fn images_are_pulled_and_every_failure_names_its_cause() {
    let Some(mut docker) = Docker::start() else { return };
    let registry = docker.registry();
    assert_eq!(
        script(&docker, &format!("--docker {registry}/pulled"), "ls /in-image").success(),
        "/in-image\n"
    );
    script(&docker, &format!("--docker {registry}/absent"), "true")
        .failure(&["cannot pull the image", "/absent"]);
    script(&docker, "--docker=--privileged", "true").failure(&["\"--privileged\" is not the name"]);
    script(&docker, "-Dyarn.nodemanager.runtime.linux.allowed-runtimes=default", "true")
        .failure(&["allowed-runtimes"]);

    let mut running = run(&docker, "", &["sh", "-c", "echo started; sleep 600"]).start();
    running.wait_for_line("started");
    docker.stop();
    running.finish().failure(&["cannot reach the Docker daemon"]);
    script(&docker, "", "true").failure(&["cannot reach the Docker daemon", &docker.host()]);
}

#[test]
fn both_files_must_allow_what_a_container_asks_for() {
    let Some(docker) = Docker::start() else { return };
    docker.shell("mkdir -m 777 open shut; echo hello >open/file; ln -s ../shut open/link");
    let dir = docker.path().display();
    let refused = |flags: &str, texts: &[&str]| drop(script(&docker, flags, "true").failure(texts));
    let mount = |what: &str| format!("{VARIABLE}MOUNTS={dir}/{what}");
    refused(&mount("open:/m:ro"), &["/open\" is not allowed", "docker.allowed.ro-mounts"]);
    refused(&rules(&docker, "docker.allowed.networks=host"), &["module.enabled=true"]);
    refused(
        &rules(&docker, "module.enabled=true docker.trusted.registries=ri"),
        &[IMAGE, "trusted.registries"],
    );

    let lines = format!(
        "{ENABLED} docker.allowed.ro-mounts={dir}/open docker.allowed.rw-mounts={dir}/etc docker.allowed.capabilities=KILL,SYS_ADMIN"
    );
    let file = rules(&docker, &lines);
    let shown = "cat /m/file; touch /m/new || echo read-only; grep CapBnd /proc/self/status";
    let shown = script(&docker, &format!("{file} {}", mount("open:/m:ro")), shown).success();
    assert_eq!(shown, "hello\nread-only\nCapBnd:\t0000000000000020\n");
    let privileged = format!("{VARIABLE}RUN_PRIVILEGED_CONTAINER=true");
    let site_agrees = format!(
        "{privileged} {SETTING}privileged-containers.allowed=true {SETTING}privileged-containers.acl=root"
    );
    for (flags, text) in [
        (mount("open:/m:rw"), "docker.allowed.rw-mounts"),
        (mount("open/../shut:/m:ro"), "/shut\", is not allowed"),
        (mount("open/link:/m:ro"), "/shut\", is not allowed"),
        (mount("open/missing:/m:ro"), "open/missing"),
        (mount("etc:/m:rw"), "rewrite container-executor.cfg"),
        (format!("{VARIABLE}MOUNTS=../..:/m:ro"), "local resources"),
        (format!("{VARIABLE}CONTAINER_NETWORK=none"), "docker.allowed.networks"),
        (format!("{VARIABLE}CONTAINER_NETWORK=other"), "allowed-container-networks"),
        (format!("{VARIABLE}CONTAINER_RUNTIME=runc"), "docker.allowed.runtimes"),
        (format!("{VARIABLE}CONTAINER_PID_NAMESPACE=host"), "host-pid-namespace.allowed"),
        (format!("{SETTING}capabilities=NET_ADMIN"), "docker.allowed.capabilities"),
        (site_agrees.clone(), "docker.privileged-containers.enabled"),
    ] {
        refused(&format!("{file} {flags}"), &[text]);
    }

    let file = rules(&docker, &format!("{ENABLED} docker.privileged-containers.enabled=true"));
    refused(&format!("{file} {privileged}"), &["privileged-containers.allowed"]);
    refused(
        &format!("{file} {site_agrees} {SETTING}privileged-containers.acl=ann"),
        &["privileged-containers.acl"],
    );
    assert_eq!(docker.containers(), "");
}

#[test]
fn no_container_remains_after_any_kill() {
    let Some(docker) = Docker::start() else { return };
    let start = || {
        let mut job = run(&docker, "", &["sh", "-c", "trap '' TERM; echo started; sleep 600"]).start();
        job.wait_for_line("started");
        assert_ne!(docker.containers(), "");
        job
    };
    let mut job = start();
    job.signal(Signal::INT);
    job.finish().failure(&[]);
    assert_eq!(docker.containers(), "");

    start().signal(Signal::KILL);
    docker.wait_until_empty();

    let mut job = start();
    let child_named = |parent: Pid, name: &str| {
        let stats = fs::read_dir("/proc")
            .unwrap()
            .filter_map(|entry| fs::read_to_string(entry.ok()?.path().join("stat")).ok());
        let is_it = |stat: &String| {
            stat.contains(name) && stat.split(' ').nth(3) == Some(&parent.as_raw_pid().to_string())
        };
        let pids = stats.filter(is_it).map(|stat| stat.split(' ').next().unwrap().parse().unwrap());
        Pid::from_raw(pids.min().unwrap()).unwrap()
    };
    kill_process(child_named(child_named(job.pid(), "(mohair-launcher)"), "(mohair-watch)"), Signal::KILL)
        .unwrap();
    job.finish().failure(&["supervised it"]);
    assert_eq!(docker.containers(), "");
}

#[test]
fn the_nvidia_runtime_and_device_requests_are_told_which_gpus() {
    let (Some(docker), Some(gpus)) = (Docker::start(), FakeGpus::make()) else { return };
    let with_runtime =
        format!("{} -D{PLUGIN}=nvidia-docker-v2 --env NVIDIA_VISIBLE_DEVICES=all", gpus.flag());
    assert_eq!(script(&docker, &with_runtime, "echo $NVIDIA_VISIBLE_DEVICES").success(), "void\n");
    assert!(!docker.path().join("nvidia.log").exists());
    let told = script(&docker, &format!("{with_runtime} --gpus 2"), "echo $NVIDIA_VISIBLE_DEVICES").success();
    assert_eq!(told, "GPU-2,GPU-3\n");
    assert!(docker.path().join("nvidia.log").exists());
    // The daemon has accepted the request for a GPU, and has no driver for it.
    script(&docker, &format!("{} --gpus 1", gpus.flag()), "true").failure(&["Container Toolkit", "[[gpu]]"]);
}

/// Daemons under `LinuxContainerExecutor`, whose node gives up root and cannot itself reach Docker.
fn split_site(docker: &Docker, gpus: &FakeGpus, more: &[(&str, &str)]) -> (Site, [Running; 2]) {
    let dir = gpus.path().display();
    let devices = ["ctl", "0", "1", "2", "3"].map(|name| format!("--device={dir}/nvidia{name}")).join(" ");
    fs::write(
        docker.path().join("cli"),
        format!("{devices} --volume-driver=local --volume=driver_1:/driver:ro"),
    )
    .unwrap();
    let endpoint = format!("http://{}/cli", serve_dir(docker.path().to_owned()));
    let settings = [
        ("yarn.resource-types", "yarn.io/gpu"),
        ("yarn.nodemanager.resource.memory-mb", "16384"),
        ("yarn.nodemanager.resource-plugins", "yarn.io/gpu"),
        ("yarn.nodemanager.resource-plugins.gpu.path-to-discovery-executables", &dir.to_string()),
        (PLUGIN, "nvidia-docker-v1"),
        (&format!("{PLUGIN}.nvidia-docker-v1.endpoint"), &endpoint),
        (
            "yarn.nodemanager.container-executor.class",
            "org.apache.hadoop.yarn.server.nodemanager.LinuxContainerExecutor",
        ),
        ("yarn.nodemanager.runtime.linux.allowed-runtimes", "default,docker"),
        ("yarn.nodemanager.runtime.linux.docker.default-ro-mounts", &format!("{dir}/probe:{dir}/probe")),
        ("yarn.nodemanager.container-monitor.interval-ms", "100"),
        ("yarn.scheduler.capacity.maximum-am-resource-percent", "1"),
        ("mohair.node.user", "daemon"),
    ];
    let site = Site::new(&[&settings, more].concat());
    let allowed = format!(
        "docker.allowed.devices=regex:^{dir}/nvidia docker.allowed.volume-drivers=local docker.allowed.ro-mounts={dir},driver_1"
    );
    rules(docker, &format!("{ENABLED} {allowed}"));
    fs::rename(
        docker.path().join("etc/container-executor.cfg"),
        site.conf_dir().join("container-executor.cfg"),
    )
    .unwrap();
    let daemons =
        [site.start_manager(), site.mohair(&["nodemanager"]).env("DOCKER_HOST", docker.host()).start()];
    site.wait_for_nodes(1);
    (site, daemons)
}

#[test]
fn a_restarted_node_adopts_its_containers_in_docker_and_their_gpus() {
    let (Some(docker), Some(gpus)) = (Docker::start(), FakeGpus::make()) else { return };
    let (site, [_manager, mut node]) = split_site(&docker, &gpus, &[]);
    let start =
        |gpus: u8, script: &str| site.script(&format!("--docker {IMAGE} --gpus {gpus}"), script).start();
    let wait = "echo id $CONTAINER_ID; until [ -e go ]; do sleep 0.1; done";
    let mut holder = start(2, &format!("{wait}; {}; exit 6", gpus.probe()));
    let mut brief = start(0, &format!("{wait}; exit 7"));
    let [holder_id, brief_id] =
        [&mut holder, &mut brief].map(|run| run.wait_for_line("id container_").replace("id ", ""));

    node.signal(Signal::KILL);
    node.finish();
    let release = |id: &str| docker.shell(&format!("docker exec -d {id} touch go"));
    release(&brief_id);
    wait_for("one container to end", || (docker.containers().lines().count() == 1).then_some(()));
    let _node = site.mohair(&["nodemanager"]).env("DOCKER_HOST", docker.host()).start();
    assert_eq!(brief.finish().code, 7);

    let newcomer = start(2, &gpus.probe()).finish().success();
    release(&holder_id);
    let held = holder.finish();
    assert_eq!(held.code, 6, "{held:?}");
    assert_split_in_pairs(held.stdout.lines().skip(1).chain(newcomer.lines()));
    docker.wait_until_empty();
}

#[test]
fn gpus_in_docker_are_shared_out_and_granted_again_after_a_kill() {
    let (Some(docker), Some(gpus)) = (Docker::start(), FakeGpus::make()) else { return };
    let (site, _daemons) = split_site(&docker, &gpus, &[]);
    let flags = format!("--docker {IMAGE} --gpus 2");
    let mut pair =
        site.script(&format!("-n 2 --name pair {flags}"), &format!("{}; sleep 600", gpus.probe())).start();
    pair.wait_for_line("GPU-0");
    pair.wait_for_line("GPU-2");
    assert_split_in_pairs(pair.stdout().lines());

    let mut third =
        site.script(&flags, "id -u; ls -d /driver; touch mine; echo $NVIDIA_VISIBLE_DEVICES | wc -c").start();
    let holder = site.application_named("pair");
    site.query(async |client| client.kill(holder, None).await);
    assert_eq!(third.finish().success(), "65534\n/driver\n12\n");
    docker.wait_until_empty();

    // Mounting a device node of its own does not let a container past the filter.
    let mounted = format!("--docker {IMAGE} {VARIABLE}MOUNTS={}:/gpus:ro", gpus.path().display());
    assert_eq!(site.run(&mounted, "sh /gpus/probe").success(), "[]\n");

    let mut busy = site.script(&format!("--docker {IMAGE} --name busy"), "while :; do :; done").start();
    let attempt = site.application_named("busy").attempt(1);
    let address = site.conf().address("yarn.resourcemanager.address", 0).unwrap().value;
    let manager = Channel::new(&address, Login::User("root".into()));
    wait_for("its use to be measured", || {
        let request = GetContainersRequest { application_attempt_id: Some(attempt.into()) };
        let containers = site.block_on(manager.call(GET_CONTAINERS, &request)).ok()?.containers;
        containers
            .iter()
            .filter_map(|container| container.usage)
            .find(|usage| usage.cpu_ms() > 20 && usage.peak_memory_bytes() > 0)
    });
    busy.signal(Signal::INT);
    busy.finish();
}

#[test]
fn distributed_shell_gets_two_gpus_for_each_container_bare_and_in_docker() {
    let (Some(clients), Some(docker), Some(gpus)) = (Clients::find(), Docker::start(), FakeGpus::make())
    else {
        return;
    };
    // The client stages files that only its own user can read.
    let as_root = [
        (
            "yarn.nodemanager.container-executor.class",
            "org.apache.hadoop.yarn.server.nodemanager.DefaultContainerExecutor",
        ),
        ("mohair.node.user", "root"),
        ("yarn.application.classpath", &format!("$HADOOP_CONF_DIR,{}", clients.hadoop_class_path())),
    ];
    let (site, _daemons) = split_site(&docker, &gpus, &as_root);
    let in_docker = [
        "YARN_CONTAINER_RUNTIME_TYPE=docker".to_owned(),
        format!("YARN_CONTAINER_RUNTIME_DOCKER_IMAGE={IMAGE}"),
    ];
    for variables in [&[][..], &in_docker] {
        let mut shell = clients.java(site.conf_dir());
        shell.arg(format!("-Duser.home={}", site.path().display()));
        shell.args(["org.apache.hadoop.yarn.applications.distributedshell.Client", "-jar"]);
        shell.arg(clients.distributed_shell_jar()).args(["-num_containers", "2", "-master_memory", "512"]);
        shell.args(["-container_resources", "memory-mb=3072,vcores=1,yarn.io/gpu=2"]);
        shell.args(variables.iter().flat_map(|variable| ["-shell_env", variable]));
        // Each container waits for the other, or the second could be given the cards of the first.
        let meet = "touch ../$CONTAINER_ID.here; until [ \\$(ls ../*.here | wc -l) = 2 ]; do sleep 0.1; done";
        let name = format!("shell{}", variables.len());
        shell.args([
            "-appname",
            &name,
            "-shell_command",
            &format!("({meet}; env | grep -o /in-image; {})", gpus.probe()),
        ]);
        shell.finish().success();

        let logs = site.path().join("logs/userlogs").join(site.application_named(&name).to_string());
        let printed: String = fs::read_dir(logs)
            .unwrap()
            .filter_map(|entry| fs::read_to_string(entry.ok()?.path().join("stdout")).ok())
            .collect();
        assert_split_in_pairs(printed.lines().filter(|line| *line != "/in-image"));
        assert_eq!(printed.matches("/in-image").count(), variables.len());
    }
}
