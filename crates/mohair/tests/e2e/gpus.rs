//! GPUs, on stand-ins. Those in `kernel` are meant also for cgroup v2, in the guest.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::gpus::{FakeGpus, MINORS, assert_split_in_pairs};
use crate::support::{Cluster, OtherUser, Run, Site, is_alive, mohair, repository, wait_for};

const QUICK_CHECKS: &str = "-Dmohair.node.gpu-check-interval-ms=50";

fn run(flags: &str, script: &str) -> Command {
    let mut command = mohair();
    command.arg("run").args(flags.split_whitespace()).args(["--", "sh", "-c", script]);
    command
}

/// Waits until the one node offers `count` GPUs, and its health report holds `text`.
fn wait_for_offer(site: &Site, count: i64, text: &str) {
    wait_for(&format!("{count} GPUs and {text:?}"), || {
        let (nodes, types) =
            site.query(async |client| Ok((client.nodes().await?, client.resource_types().await?)));
        let node = nodes.first()?;
        let offered = node.capability.as_ref()?.known_amounts(&types).get(types.gpu()?);
        (offered == count * mohair_model::MILLI && node.health_report().contains(text)).then_some(())
    });
}

fn report_of_node(site: &Site) -> Value {
    let address = site.query(async |client| client.nodes().await).remove(0).http_address.unwrap();
    let mut stream = TcpStream::connect(&address).unwrap();
    let mut reply = String::new();
    write!(stream, "GET /ws/v1/node/resources/yarn.io%2Fgpu HTTP/1.0\r\nHost: {address}\r\n\r\n").unwrap();
    stream.read_to_string(&mut reply).unwrap();
    serde_json::from_str(reply.split_once("\r\n\r\n").unwrap().1).unwrap()
}

/// Checks that two containers get two GPUs each, and that a third waits, is told why, and gets its own when
/// they are killed.
fn share_out(site: &Site, gpus: &FakeGpus) {
    let hold = format!("{}; exec sleep 600", gpus.probe());
    let size = "--resources memory-mb=3072,vcores=1,yarn.io/gpu=2";
    let mut pair = site.script(&format!("-n 2 --name pair {size}"), &hold).start();
    pair.wait_for_line("GPU-0");
    pair.wait_for_line("GPU-2");
    assert_split_in_pairs(pair.stdout().lines());
    assert_eq!(site.run("", &gpus.probe()).success(), "[] ctl\n");

    let mut third = site.script(&format!("--name third {size}"), &gpus.probe()).start();
    let id = site.application_named("third").to_string();
    wait_for("the reason", || {
        site.mohair(&["why", &id]).finish().success().contains("yarn.io/gpu").then_some(())
    });
    assert_eq!(third.stdout(), "");
    let holder = site.application_named("pair");
    site.query(async |client| client.kill(holder, None).await);
    assert_eq!(third.finish().success().split(' ').count(), 4);
}

mod kernel {
    use super::*;

    #[test]
    fn each_container_opens_only_its_own() {
        let Some(gpus) = FakeGpus::make() else { return };
        share_out(&Cluster::up(&format!("--node-resources memory-mb=16384,vcores=8 {}", gpus.flag())), &gpus);
    }

    /// This configuration makes a cgroup at the top of each hierarchy, so its node is started only in the
    /// guest.
    #[test]
    fn the_configuration_of_hadoops_guide_works_unchanged() {
        let Some(gpus) = FakeGpus::make() else { return };
        let site = site_of_the_guide(&gpus);
        let findings = site.mohair(&["check"]).finish().success();
        for text in ["docker.allowed.volume-drivers", "has no value", "the [docker] section is not enabled"] {
            assert!(findings.contains(text), "{findings}");
        }
        if fs::read_to_string("/proc/cmdline").unwrap().contains(" cgroups=v") {
            let _daemons = (site.start_manager(), site.start_node("node"));
            wait_for_offer(&site, 4, "");
            share_out(&site, &gpus);
            assert!(site.run("", "cat /proc/self/cgroup").success().contains(":/yarn/container_"));
        }
    }
}

fn site_of_the_guide(gpus: &FakeGpus) -> Site {
    let site = Site::new(&[
        ("yarn.nodemanager.resource-plugins", "yarn.io/gpu"),
        ("yarn.nodemanager.resource-plugins.gpu.allowed-gpu-devices", "auto"),
        (
            "yarn.nodemanager.resource-plugins.gpu.path-to-discovery-executables",
            gpus.path().to_str().unwrap(),
        ),
        ("yarn.nodemanager.linux-container-executor.cgroups.mount", "true"),
        ("yarn.nodemanager.linux-container-executor.cgroups.mount-path", "/sys/fs/cgroup"),
        ("yarn.nodemanager.linux-container-executor.cgroups.hierarchy", "yarn"),
        (
            "yarn.nodemanager.container-executor.class",
            "org.apache.hadoop.yarn.server.nodemanager.LinuxContainerExecutor",
        ),
        ("yarn.nodemanager.linux-container-executor.group", "yarn"),
    ]);
    site.write_settings("resource-types.xml", &[("yarn.resource-types", "yarn.io/gpu")]);
    let queues = [
        (
            "yarn.scheduler.capacity.resource-calculator",
            "org.apache.hadoop.yarn.util.resource.DominantResourceCalculator",
        ),
        ("yarn.scheduler.capacity.maximum-am-resource-percent", "1"),
        ("yarn.scheduler.capacity.root.queues", "default"),
        ("yarn.scheduler.capacity.root.default.capacity", "100"),
    ];
    site.write_settings("capacity-scheduler.xml", &queues);
    let rules = "yarn.nodemanager.linux-container-executor.group=yarn\n[gpu]\nmodule.enabled=true\n\
        [cgroups]\nroot=/sys/fs/cgroup\nyarn-hierarchy=yarn\n[docker]\n\
        docker.allowed.devices=/dev/nvidiactl,/dev/nvidia-uvm,/dev/nvidia-uvm-tools,/dev/nvidia1,/dev/nvidia0\n\
        docker.allowed.volume-drivers\ndocker.allowed.ro-mounts=nvidia_driver_375.66\ndocker.allowed.runtimes=nvidia\n";
    fs::write(site.conf_dir().join("container-executor.cfg"), rules).unwrap();
    site
}

fn compile_nvml(gpus: &FakeGpus) {
    let mut compile = Command::new("cc");
    compile.args(["-shared", "-fPIC", "-o"]).arg(gpus.path().join("libnvidia-ml.so.1"));
    compile.arg(repository().join("tests/rigs/nvml.c")).finish().success();
}

#[test]
fn nvml_leaks_nothing_into_the_node_may_hang_once_and_tells_of_a_reset() {
    let Some(gpus) = FakeGpus::make() else { return };
    compile_nvml(&gpus);
    let site = Site::new(&[
        ("yarn.resource-types", "yarn.io/gpu"),
        ("yarn.nodemanager.resource-plugins", "yarn.io/gpu"),
        ("yarn.nodemanager.resource-plugins.gpu.discovery-timeout", "2s"),
    ]);
    let _manager = site.start_manager();
    let mut node = site.mohair(&["nodemanager", QUICK_CHECKS]);
    let node = node.env("LD_LIBRARY_PATH", gpus.path()).env("NVML_STAND_IN", gpus.path()).start();
    wait_for_offer(&site, 2, "");
    let maps = fs::read_to_string(format!("/proc/{}/maps", node.pid().as_raw_nonzero())).unwrap();
    let descriptors = fs::read_dir(format!("/proc/{}/fd", node.pid().as_raw_nonzero())).unwrap();
    let mut opened = descriptors.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
    assert!(!maps.contains("libnvidia-ml") && !opened.any(|path| path.starts_with(gpus.path())));

    let callers = || fs::read_to_string(gpus.path().join("callers")).unwrap();
    let hang = gpus.path().join("hang");
    fs::write(&hang, "").unwrap();
    wait_for("a call to hang", || (!hang.exists()).then_some(()));
    let before = callers();
    wait_for("two more calls", || (callers().lines().count() >= before.lines().count() + 2).then_some(()));
    assert!(!before.lines().any(is_alive), "{before}");
    assert!(!node.stderr().contains("no answer"), "{}", node.stderr());

    for (file, value, text) in [
        ("field-230", 1, "needs a reset"),
        ("field-230", 2, "needs a reboot"),
        ("field-145", 1, "mapped out"),
    ] {
        fs::write(gpus.path().join(file), value.to_string()).unwrap();
        wait_for_offer(&site, 1, text);
        fs::remove_file(gpus.path().join(file)).unwrap();
        wait_for_offer(&site, 2, "");
    }
}

#[test]
fn cudas_variable_is_unset_where_the_other_cards_are_hidden_and_a_jobs_own_stands() {
    let Some(gpus) = FakeGpus::make() else { return };
    let value = |flags: &str| {
        run(&format!("{} {flags}", gpus.flag()), "echo ${CUDA_VISIBLE_DEVICES-unset}").finish().success()
    };
    let not_hidden = "-Dmohair.node.cgroups.enabled=false";
    let own = "--gpus 2 --env CUDA_VISIBLE_DEVICES=1";
    assert_eq!([value("--gpus 2"), value(""), value(own)], ["unset\n", "unset\n", "1\n"]);
    let told = ["--gpus 2", "", own].map(|flags| value(&format!("{not_hidden} {flags}")));
    assert_eq!(told, ["GPU-2,GPU-3\n", "\n", "1\n"]);
}

#[test]
fn the_embedded_cluster_finds_them_through_nvml_with_no_settings() {
    let Some(gpus) = FakeGpus::make() else { return };
    compile_nvml(&gpus);
    let run = |flags| run(flags, &gpus.probe()).env("LD_LIBRARY_PATH", gpus.path()).finish();

    let two = run("--gpus 2");
    assert!(
        two.stderr.contains("GPU 1 is left out") && two.stderr.contains("(GPU-1) is left out: it is in MIG"),
        "{two:?}"
    );
    assert_eq!(two.success(), "[GPU-3,GPU-0] 0 3 ctl\n");
    assert_eq!(run("").success(), "[] ctl\n");
    run("--gpus 3").failure(&["yarn.io/gpu"]);
}

#[test]
fn a_device_list_is_enough_and_a_wrong_one_is_named() {
    let Some(gpus) = FakeGpus::make() else { return };
    let list = "-Dyarn.nodemanager.resource-plugins.gpu.allowed-gpu-devices";
    run(&format!("--gpus 1 {list}=0:0,1"), "true").finish().failure(&["\"1\" is not", "allowed-gpu-devices"]);
    let flags = format!("--gpus 2 {list}=0:1,1:9 {}", gpus.flag());
    run(&flags, "true").finish().failure(&["correct 1:9"]);

    fs::remove_file(gpus.path().join("nvidia-smi")).unwrap();
    assert_eq!(run(&flags, &gpus.probe()).finish().success(), "[0,1] 1 ctl\n");
    let memory_only = "-Dyarn.scheduler.capacity.resource-calculator=org.apache.hadoop.yarn.util.resource.DefaultResourceCalculator";
    run(&format!("{flags} {memory_only}"), "true").finish().failure(&["DominantResourceCalculator"]);
}

#[test]
fn without_root_a_container_is_only_told_which_are_its_own() {
    let (Some(gpus), Some(stranger)) = (FakeGpus::make(), OtherUser::find()) else { return };
    let mut command = stranger.mohair();
    let ran = command.args(["run", "--gpus=1", &gpus.flag(), "--", "sh", "-c", &gpus.probe()]).finish();
    assert!(ran.stderr.contains("GPU isolation"), "{ran:?}");
    assert_eq!(ran.success(), "[GPU-2] 0 1 2 3 ctl\n");
}

#[test]
fn nodes_of_one_machine_never_share_a_card() {
    let Some(gpus) = FakeGpus::make() else { return };
    let cluster = Cluster::up(&format!("--nodes 2 {}", gpus.flag()));
    let mut job = cluster.script("-n 2 --gpus 2", &format!("{}; exec sleep 600", gpus.probe())).start();
    assert_eq!(job.wait_for_line("GPU-0"), "[GPU-2,GPU-0] 0 2 ctl");
    assert_eq!(job.wait_for_line("GPU-1"), "[GPU-3,GPU-1] 1 3 ctl");
}

#[test]
fn a_node_outlasts_its_driver_and_withdraws_a_card_alone() {
    let Some(gpus) = FakeGpus::make() else { return };
    gpus.behave("echo 'NVIDIA-SMI has failed'; exit 9");
    let cluster = Cluster::up(&format!("--node-resources vcores=8 {} {QUICK_CHECKS}", gpus.flag()));
    wait_for_offer(&cluster, 0, "NVIDIA-SMI has failed");
    assert_eq!(cluster.run("", &gpus.probe()).success(), "[] ctl\n");

    gpus.list(&MINORS);
    wait_for_offer(&cluster, 4, "");
    let go = cluster.path().join("go");
    let script = format!("{}; until [ -e {} ]; do sleep 0.05; done; exit 3", gpus.probe(), go.display());
    let mut holder = cluster.script("--gpus 1 --name holder", &script).start();
    holder.wait_for_line("[GPU-2]");
    let report = report_of_node(&cluster);
    let card = &report["gpuDeviceInformation"]["gpus"][0];
    let held = &report["assignedGpuDevices"][0];
    let container = cluster.application_named("holder").attempt(1).container(0, 1).to_string();
    assert_eq!(*held, json!({ "index": 0, "minorNumber": 2, "containerId": container }));
    assert_eq!(report["totalGpuDevices"][3], json!({ "index": 3, "minorNumber": 1 }));
    assert_eq!(card["productName"], "Stand-in");
    assert_eq!(card["gpuUtilizations"]["overallGpuUtilization"].as_f64(), Some(7.0));
    assert_eq!(card["gpuMemoryUsage"], json!({ "usedMemoryMiB": 30, "totalMemoryMiB": 80 }));
    gpus.list(&MINORS[1..]);
    wait_for_offer(&cluster, 3, "GPU-2) is left out");
    fs::write(go, "").unwrap();
    assert_eq!(holder.finish().failure(&["GPU-2) has been withdrawn"]).code, 3);
    assert_eq!(cluster.run("--gpus 3", &gpus.probe()).success(), "[GPU-3,GPU-0,GPU-1] 0 1 3 ctl\n");
}

#[test]
fn a_hanging_nvidia_smi_is_killed_and_leaves_a_node_without_gpus() {
    let Some(gpus) = FakeGpus::make() else { return };
    gpus.behave("sleep 600");
    let limit = "-Dyarn.nodemanager.resource-plugins.gpu.discovery-timeout=100ms";
    let cluster = Cluster::up(&format!("{} {limit}", gpus.flag()));
    wait_for_offer(&cluster, 0, "nvidia-smi gave no answer in 100 ms");
    cluster.run("", "true").success();
}

#[test]
fn doctor_runs_nvidia_smi_with_and_without_a_grant() {
    let Some(gpus) = FakeGpus::make() else { return };
    let doctor = |flags: &[&str]| mohair().args(["doctor", "--gpus", &gpus.flag()]).args(flags).finish();
    let said = doctor(&[]).success();
    for line in [
        "GPU 3 (Stand-in, GPU-1): minor number 1",
        "with 1 GPU sees GPU 2",
        "with 0 GPU sees none",
        "GPU-1) is not in persistence mode",
    ] {
        assert!(said.contains(line), "{said}");
    }
    doctor(&["-Dmohair.node.cgroups.enabled=false"]).failure(&["with 1 GPU sees 4", "GPU isolation"]);
    gpus.behave("exit 9");
    doctor(&[]).failure(&["no GPU is offered", "nvidia-smi failed"]);
}
