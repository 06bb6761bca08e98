//! What a node finds out reaches the user, through the real ResourceManager.

use std::fs;

use mohair_client::proto::NodeState;

use super::rig::assert_says;
use crate::support::{Cluster, Run, Site, wait_for};

#[test]
fn a_memory_kill_is_explained_by_run_and_by_why() {
    let cluster = Cluster::up("-Dyarn.nodemanager.container-monitor.interval-ms=100");
    let hog = "echo loading >&2; (head -c 400M /dev/zero; sleep 600) | tail -n 1";
    let story = ["of 128 MB physical memory used", "Largest processes", "tail -n 1", "--memory ", "loading"];
    cluster.run("--name hog --memory 128M", hog).failure(&story);

    let why = cluster.mohair(&["why", &cluster.application_named("hog").to_string()]).finish().success();
    assert_says(why, &story);
}

#[test]
fn an_unhealthy_node_says_why_to_its_jobs_and_takes_new_ones_once_it_recovers() {
    let site = Site::new(&[
        ("yarn.nodemanager.health-checker.script.path", "/bin/cat"),
        ("yarn.nodemanager.health-checker.script.opts", "${hadoop.tmp.dir}/verdict"),
        ("yarn.nodemanager.health-checker.interval-ms", "20"),
    ]);
    let _manager = site.start_manager();
    let _node = site.start_node("a");
    let mut victim = site.script("", "echo started; exec sleep 600").start();
    victim.wait_for_line("started");

    let first_failure = site.path().join("a/verdict");
    fs::write(&first_failure, "ERROR the fan has stopped\n").unwrap();
    victim.finish().failure(&["unhealthy", "the fan has stopped"]);
    let node = site.query(async |client| client.nodes().await).remove(0);
    assert_eq!(
        (node.node_state(), node.health_report()),
        (NodeState::NsUnhealthy, "ERROR the fan has stopped")
    );

    let mut waiting = site.script("--name waiting", "echo ran").start();
    let id = site.application_named("waiting").to_string();
    let why = || site.mohair(&["why", &id]).finish().success();
    wait_for("`why` to blame the node", || why().contains("the fan has stopped").then_some(()));
    fs::remove_file(first_failure).unwrap();
    assert_eq!(waiting.finish().success(), "ran\n");
}
