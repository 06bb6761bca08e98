//! What a node does for a container in Docker when its master or the daemon acts.

use mohair_model::ExitCause;
use mohair_wire::methods::UPDATE_CONTAINER;
use mohair_wire::proto::{ContainerTokenIdentifier, ContainerUpdateRequest};

use super::manager::ScriptedManager;
use super::rig::{NodeRig, assert_says, first_failure};
use crate::support::docker::{Docker, IMAGE};
use crate::support::{Site, wait_for};

/// A script that prints its memory limit whenever that changes, and exceeds the limit once it is 96 MB.
const WATCH_LIMIT: &str = r#"cd /sys/fs/cgroup
    until [ "$limit" = 100663296 ]; do
        now=$(cat memory/memory.limit_in_bytes ".$(sed -n s/^0:://p /proc/self/cgroup)/memory.max" 2>/dev/null)
        [ "$now" = "$limit" ] || echo $now
        limit=$now; sleep 0.1
    done
    dd if=/dev/zero of=/dev/null bs=64M count=1 2>/dev/null && echo fits
    exec dd if=/dev/zero of=/dev/null bs=200M count=1"#;

fn stage_in(docker: &Docker, has_cgroups: &str) -> NodeRig {
    let site = Site::new(&[
        ("yarn.nodemanager.runtime.linux.allowed-runtimes", "docker"),
        ("yarn.nodemanager.runtime.linux.type", "docker"),
        ("yarn.nodemanager.runtime.linux.docker.image-name", IMAGE),
        ("mohair.node.cgroups.enabled", has_cgroups),
    ]);
    let mut command = site.mohair(&["nodemanager"]);
    command.env("DOCKER_HOST", docker.host());
    NodeRig::launch(site, command, ScriptedManager::new()).registered()
}

#[test]
fn a_launch_waits_for_a_daemon_that_restarts_and_can_be_stopped_meanwhile() {
    let Some(mut docker) = Docker::start() else { return };
    let rig = stage_in(&docker, "true");
    rig.output(&rig.script("true"));
    docker.stop();
    let [waiting, unwanted] = ["echo ran", "true"].map(|script| rig.start(&rig.script(script)));
    for id in [waiting, unwanted] {
        wait_for("its first try", || rig.log_dir(id).join("stdout").exists().then_some(()));
    }
    rig.stop(unwanted.attempt, unwanted).unwrap();
    assert_eq!(rig.exit(unwanted).cause, ExitCause::StoppedByMaster);
    docker.start_daemon();
    assert_eq!((rig.exit(waiting).status, rig.read(waiting, 0, 0).stdout()), (0, &b"ran\n"[..]));
}

#[test]
fn a_resize_takes_effect_in_the_nodes_cgroup_or_in_dockers() {
    let Some(docker) = Docker::start() else { return };
    for has_cgroups in ["true", "false"] {
        let rig = stage_in(&docker, has_cgroups);
        let job = rig.script(WATCH_LIMIT).memory_mb(32);
        let (id, limit) = rig.start_and_read(&job);
        assert_eq!(limit.trim(), (32 << 20).to_string());

        let token = rig.sign(&ContainerTokenIdentifier { version: Some(1), ..job.memory_mb(96).grant });
        let request = ContainerUpdateRequest { update_container_token: vec![token] };
        first_failure(rig.call(id.attempt, UPDATE_CONTAINER, &request).failed_requests).unwrap();
        assert_says(rig.exit(id).diagnostics, &["of 96 MB physical memory"]);
        wait_for("its output", || rig.read(id, 0, 0).stdout().ends_with(b"fits\n").then_some(()));
    }
}
