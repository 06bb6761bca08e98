//! What a node says to the daemon, and how it reads the answers of newer ones and of Podman.

use serde_json::json;

use super::proxy::Proxy;
use super::{PLUGIN, SETTING, run, with_own_mounts};
use crate::support::docker::Docker;
use crate::support::gpus::FakeGpus;
use crate::support::{Finished, Run, public_dir};

fn run_true(docker: &Docker, proxy: &Proxy, flags: &str) -> Finished {
    run(docker, flags, &["true"]).env("DOCKER_HOST", &proxy.host).finish()
}

#[test]
fn every_call_but_the_ping_names_the_daemons_version() {
    let Some(docker) = Docker::start() else { return };
    let proxy = Proxy::start(&docker, |_| None);
    run_true(&docker, &proxy, "").success();
    let version = docker.shell("docker version --format '{{.Server.APIVersion}}'");
    let lines = proxy.request_lines();
    let prefix = format!(" /v{}/", version.trim());
    assert!(lines.iter().any(|line| line.contains("/containers/create")), "{lines:?}");
    assert!(lines.iter().all(|line| line.contains(&prefix) || line.starts_with("GET /_ping ")), "{lines:?}");
}

#[test]
fn a_failed_pull_is_read_from_either_field() {
    let Some(docker) = Docker::start() else { return };
    for progress in [r#"{"errorDetail":{"message":"quota spent"}}"#, r#"{"error":"quota spent"}"#] {
        let reply = format!("HTTP/1.0 200 OK\r\n\r\n{progress}\r\n");
        let proxy = Proxy::start(&docker, move |line| line.contains("/images/create").then(|| reply.clone()));
        run_true(&docker, &proxy, &format!("{SETTING}image-update=true"))
            .failure(&["cannot pull", "quota spent"]);
    }
}

#[test]
fn podman_is_asked_for_gpus_through_cdi_and_a_job_never_runs_without_them() {
    let (Some(docker), Some(gpus)) = (Docker::start(), FakeGpus::make()) else { return };
    let ping = "HTTP/1.0 200 OK\r\nApi-Version: 1.41\r\nLibpod-Api-Version: 4.3.1\r\n\r\nOK";
    let proxy = Proxy::start(&docker, |line| line.contains("/_ping").then(|| ping.to_owned()));
    run_true(&docker, &proxy, &format!("--gpus 1 {}", gpus.flag()))
        .failure(&["started it without /dev/nvidia2"]);
    let request = json!([{ "Driver": "cdi", "DeviceIDs": ["nvidia.com/gpu=GPU-2"] }]);
    assert_eq!(proxy.host_config()["DeviceRequests"], request);
}

/// Docker must be told of each device node, since it closes all others whenever it writes the container's
/// rules again.
#[test]
fn docker_is_told_of_the_gpus_device_nodes_and_keeps_them_open_through_an_update() {
    with_gpus_in_dev(|| {
        let (Some(docker), Some(gpus)) = (Docker::start(), FakeGpus::make()) else { return };
        let flags = format!("--gpus 2 {}", gpus.flag());
        let script = r#"echo id $CONTAINER_ID; until [ -e go ]; do sleep 0.1; done
            for node in /dev/nvidia*; do cat $node 2>&1 | grep -q 'not permitted' || echo $node; done
            echo ${CUDA_VISIBLE_DEVICES-unset}"#;
        let mut job =
            run(&docker, &format!("{flags} -D{PLUGIN}=nvidia-docker-v2"), &["sh", "-c", script]).start();
        let id = job.wait_for_line("id container_").replace("id ", "");
        docker.shell(&format!("docker update --cpu-shares 512 {id}; docker exec -d {id} touch go"));
        let nodes = ["/dev/nvidia2", "/dev/nvidia3", "/dev/nvidiactl"];
        assert_eq!(job.finish().success(), format!("id {id}\n{}\nunset\n", nodes.join("\n")));

        let proxy = Proxy::start(&docker, |_| None);
        run_true(&docker, &proxy, &flags).failure(&["Container Toolkit"]);
        let devices = proxy.host_config()["Devices"].take();
        assert_eq!(
            Vec::from_iter(devices.as_array().unwrap().iter().map(|device| &device["PathOnHost"])),
            nodes
        );
    });
}

/// Runs `test` on a thread whose own `/dev` has the nodes of four cards.
fn with_gpus_in_dev(test: impl FnOnce() + Send) {
    let prepare = "mount -t tmpfs -o mode=755 dev $0; cd $0
        cp -a /dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty .; mkdir shm
        for n in 0 1 2 3; do mknod -m 666 nvidia$n c 195 $n; done; mknod -m 666 nvidiactl c 195 255
        mount --move $0 /dev";
    with_own_mounts(prepare, public_dir().path(), test);
}
