//! The host's files that a container is given are those that were checked.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use super::proxy::Proxy;
use super::{ENABLED, SETTING, VARIABLE, rules, run, script, wrapped};
use crate::support::Run;
use crate::support::docker::Docker;

/// A job that prints the file `/m/file`, mounted from `open/a/b`. After the check, and just before Docker
/// starts the container, `open/<swapped>` is replaced by a link to the same name under `shut`.
fn job_with_swap(docker: &Docker, swapped: &'static str) -> Command {
    docker.shell(
        "rm -rf open shut; for top in open shut; do mkdir -p $top/a/b; echo $top >$top/a/b/file; done",
    );
    let top = docker.path().to_owned();
    let proxy = Proxy::start(docker, move |line| {
        if line.contains("/start ") {
            let path = top.join("open").join(swapped);
            fs::rename(&path, path.with_extension("moved")).unwrap();
            symlink(top.join("shut").join(swapped), path).unwrap();
        }
        None
    });
    let open = docker.path().join("open").display().to_string();
    let file = rules(docker, &format!("{ENABLED} docker.allowed.ro-mounts={open}"));
    let mount = if swapped.ends_with("file") { "a/b/file:/m/file" } else { "a/b:/m" };
    let mut job = run(docker, &format!("{file} {VARIABLE}MOUNTS={open}/{mount}:ro"), &["cat", "/m/file"]);
    job.env("DOCKER_HOST", proxy.host);
    job
}

#[test]
fn a_link_put_anywhere_in_the_path_after_the_check_is_not_followed() {
    let Some(docker) = Docker::start() else { return };
    for swapped in ["a", "a/b", "a/b/file"] {
        assert_eq!(job_with_swap(&docker, swapped).finish().success(), "open\n", "{swapped}");
    }
}

#[test]
fn where_docker_cannot_see_the_nodes_mounts_a_swap_stops_the_launch() {
    let Some(docker) = Docker::start() else { return };
    let mut apart = wrapped(&["unshare", "--mount"], &job_with_swap(&docker, "a"));
    assert_eq!(apart.finish().failure(&["is not what was checked"]).stdout, "");
}

#[test]
fn the_same_mount_twice_is_one() {
    let Some(docker) = Docker::start() else { return };
    let flags = format!(
        "{SETTING}default-ro-mounts=/etc/passwd:/etc/passwd {VARIABLE}MOUNTS=/etc/passwd:/etc/passwd:ro,/etc/./passwd:/etc/passwd:ro"
    );
    assert_eq!(script(&docker, &flags, "grep -c ' /etc/passwd ' /proc/mounts").success(), "1\n");
}

#[test]
fn shared_mounts_inside_a_source_reach_the_container_and_stay_on_the_host() {
    let Some(docker) = Docker::start() else { return };
    docker.shell(
        "mkdir top; mount -t tmpfs top top; mount --make-shared top
        mkdir top/early top/late; mount -t tmpfs early top/early; touch top/early/file",
    );
    let top = docker.path().join("top").display().to_string();
    let file = rules(&docker, &format!("{ENABLED} docker.allowed.ro-mounts={top}"));
    let wait = "ls /m/early/file; until [ -e /m/late/file ]; do sleep 0.1; done";
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        let mut job =
            run(&docker, &format!("{file} {VARIABLE}MOUNTS={top}:/m:ro+rslave"), &["sh", "-c", wait]).start();
        job.wait_for_line("/m/early/file");
        docker.shell("mount -t tmpfs late top/late; touch top/late/file");
        job.finish().success();
        assert_eq!(docker.shell("ls top/early; grep -c '^early ' /proc/mounts"), "file\n1\n");
    }));
    docker.shell("umount --recursive top");
    outcome.unwrap();
}

#[test]
fn a_mount_cannot_replace_the_init() {
    let Some(docker) = Docker::start() else { return };
    // The replacement is a working copy of the init, so that only the check can tell it from the one that was
    // installed.
    let open = docker.path().join("open").display().to_string();
    docker.shell("mkdir -m 777 open");
    let file = rules(&docker, &format!("{ENABLED} docker.allowed.rw-mounts={open}"));
    script(&docker, &format!("{file} {VARIABLE}MOUNTS={open}:/m:rw"), "cp /.mohair/init /m").success();

    let replaced =
        script(&docker, &format!("{file} {VARIABLE}MOUNTS={open}/init:/.mohair/init:ro"), "echo ran");
    assert_eq!(replaced.failure(&["a mount hides the container's init"]).stdout, "");
}
