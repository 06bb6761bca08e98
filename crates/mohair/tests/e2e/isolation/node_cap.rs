//! The cap on the memory of all of a node's containers, which stands in for limits that are switched off.

use std::fs;

use rustix::process::Signal;

use crate::support::{Run, Running, Site, is_root, wait_for};

const UNCHECKED: [&str; 2] =
    ["-Dyarn.nodemanager.pmem-check-enabled=false", "-Dyarn.nodemanager.resource.memory-mb=256"];

/// Starts a manager and a capped node, or skips the test and returns `None`.
fn site_with_capped_node() -> Option<(Site, Running, Running)> {
    let site =
        is_root("a node's cgroups").then(|| Site::new(&[("yarn.scheduler.minimum-allocation-mb", "32")]))?;
    let manager = site.start_manager();
    let node = site.mohair(&["nodemanager"]).args(UNCHECKED).start();
    site.wait_for_nodes(1);
    Some((site, manager, node))
}

fn fill(megabytes: u32) -> String {
    format!("exec dd if=/dev/zero of=/dev/null bs={megabytes}M count=1")
}

#[test]
fn a_restarted_node_that_needs_no_cap_lifts_the_old_one() {
    let Some((site, _manager, mut node)) = site_with_capped_node() else { return };
    // This container keeps the node's cgroup from being removed.
    let mut holder = site.script("--memory 32M", "echo started; sleep 600").start();
    holder.wait_for_line("started");
    node.signal(Signal::TERM);
    node.finish();

    let _node = site.mohair(&["nodemanager"]).start();
    let offered = || site.query(async |client| client.nodes().await).pop()?.capability?.memory;
    wait_for("the larger node", || offered().filter(|&megabytes| megabytes > 256));
    site.run("--memory 512M", &fill(400)).success();
}

#[test]
fn files_that_ended_containers_left_in_tmpfs_take_nothing_from_the_next() {
    let Some((site, _manager, _node)) = site_with_capped_node() else { return };
    let dir = tempfile::tempdir_in("/dev/shm").unwrap();
    let left = dir.path().join("left");
    site.run("--memory 256M", &format!("dd if=/dev/zero of={} bs=1M count=200", left.display())).success();
    site.run("--memory 256M", &fill(200)).success();

    fs::remove_file(left).unwrap();
    site.run("--memory 256M", &fill(400)).failure(&["its host ran out of memory"]);
}
