//! Nodes that the ResourceManager passes over: one that is silent, and one that cannot launch.

use std::fs;

use rustix::process::Signal;

use crate::support::{Run, Site, is_alive, wait_for};

fn wait_for_output(site: &Site, args: &[&str], text: &str) {
    wait_for(&format!("{text:?} from {args:?}"), || {
        site.mohair(args).finish().stdout.contains(text).then_some(())
    });
}

/// The node that a line of the ResourceManager's log is about.
fn node_in(line: &str) -> &str {
    line.split(' ').skip_while(|&word| word != "node").nth(1).unwrap()
}

#[test]
fn a_silent_node_is_passed_over_and_so_is_one_that_cannot_launch() {
    let site = Site::new(&[
        ("yarn.nodemanager.disk-health-checker.enable", "false"),
        ("yarn.scheduler.capacity.maximum-am-resource-percent", "1"),
    ]);
    let mut manager = site.start_manager();
    let troubled = site.start_node("troubled");
    let mut old = site.script("", "echo pid $$; exec sleep 600").start();
    let pid = old.wait_for_line("pid").replace("pid ", "");

    troubled.signal(Signal::STOP);
    let line = manager.wait_for_line("gets no new containers: silent for more than 5 s");
    let status = ["node", "-status", node_in(&line)];
    wait_for_output(&site, &status, "mohair.resourcemanager.suspect.missed-heartbeats");
    let mut waiting = site.script("--name waiting", "echo done").start();
    let id = site.application_named("waiting").to_string();
    wait_for_output(&site, &["why", &id], &format!("{}: silent", node_in(&line)));
    troubled.signal(Signal::CONT);
    assert_eq!(waiting.finish().success(), "done\n");
    assert!(is_alive(&pid));
    old.signal(Signal::INT);
    old.finish();

    let _sound = site.start_node("sound");
    site.wait_for_nodes(2);
    let files = site.path().join("troubled/nm-local-dir");
    fs::rename(&files, site.path().join("moved")).unwrap();
    fs::write(&files, "in the way").unwrap();
    // No node has room for both.
    let pair = |name: &str, script| site.script(&format!("--name {name} -n 2 --memory 6g"), script).start();
    wait_for("the node to be set aside", || {
        pair("probe", "true").finish();
        manager.stderr().contains("launches of 3 applications failed").then_some(())
    });
    wait_for_output(&site, &status, "set aside for 5 min");
    assert_eq!(pair("spared", "echo ran").finish().success().matches("ran").count(), 2);
    let _held = pair("held", "exec sleep 600");
    let id = site.application_named("held").to_string();
    wait_for_output(&site, &["why", &id], &format!("{}: set aside", node_in(&line)));
}
