//! An unhealthy node says why, and recovers by itself.

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use mohair_model::ExitCause;
use mohair_wire::proto::LocalResourceVisibility::{Application, Private};
use rustix::process::Signal;

use super::manager::ScriptedManager;
use super::rig::{NodeRig, OTHER_APPLICATION, assert_says, file};
use super::small_disk::SmallDisk;
use crate::support::{Run, Site, is_alive, wait_for};

const OFTEN: (&str, &str) = ("yarn.nodemanager.disk-health-checker.interval-ms", "20");

/// Waits until the latest heartbeat has this health, and a report that holds `words`. Empty `words` demand an
/// empty report.
#[track_caller]
pub fn wait_for_health(rig: &NodeRig, is_healthy: bool, words: &str) -> String {
    wait_for(&format!("health {is_healthy}, with {words:?}"), || {
        let health = rig.manager.state().heartbeats.last()?.node_health_status.clone()?;
        let report = health.health_report();
        let fits = report.contains(words) && report.is_empty() == words.is_empty();
        (health.is_node_healthy() == is_healthy && fits).then(|| report.to_owned())
    })
}

#[test]
fn a_health_script_takes_a_node_out_and_lets_it_back() {
    let rig = NodeRig::new(&[
        ("yarn.nodemanager.health-checker.scripts", "fans"),
        ("yarn.nodemanager.health-checker.fans.path", "/bin/cat"),
        ("yarn.nodemanager.health-checker.fans.opts", "${hadoop.tmp.dir}/verdict"),
        ("yarn.nodemanager.health-checker.interval-ms", "20"),
    ]);
    wait_for_health(&rig, true, "");
    rig.write("verdict", "checking\nERROR fan 2 has stopped\n");
    assert_eq!(wait_for_health(&rig, false, "fan"), "ERROR fan 2 has stopped");
    rig.write("verdict", "fine\n");
    wait_for_health(&rig, true, "");
}

#[test]
fn a_script_needs_no_first_line_and_one_that_cannot_be_run_is_only_reported() {
    let rig = NodeRig::new(&[
        ("yarn.nodemanager.health-checker.script.path", "${hadoop.tmp.dir}/check"),
        ("yarn.nodemanager.health-checker.script.opts", "fan"),
        ("yarn.nodemanager.health-checker.interval-ms", "20"),
    ]);
    // Another process writes the script, since a descriptor open for writing here could leak into a fork and
    // block the exec.
    let install = |mode: &str, contents: &[u8]| {
        let draft = rig.write("draft", contents);
        let script = rig.site.path().join("check");
        Command::new("install").args(["-m", mode]).args([draft, script]).finish().success();
    };
    assert_says(wait_for_health(&rig, true, "check cannot be run"), &["No such file"]);
    install("644", b"echo ERROR $1\n");
    wait_for_health(&rig, true, "Permission denied");
    install("755", b"echo ERROR $1\n");
    assert_eq!(wait_for_health(&rig, false, "ERROR"), "ERROR fan");
    install("755", b"\x7fELF\0\0\0\0");
    wait_for_health(&rig, true, "Exec format error");
}

#[test]
fn a_scripts_time_limit_does_not_run_while_the_node_is_stopped() {
    let site = Site::new(&[
        ("yarn.nodemanager.health-checker.script.path", "/bin/sh"),
        ("yarn.nodemanager.health-checker.script.opts", "${hadoop.tmp.dir}/check"),
        ("yarn.nodemanager.health-checker.timeout-ms", "4000"),
    ]);
    let script = "cd $(dirname $0); kill -STOP $PPID; echo $$ > pid; until [ -e go ]; do sleep 0.05; done; echo ERROR seen";
    fs::write(site.path().join("check"), script).unwrap();
    let command = site.mohair(&["nodemanager"]);
    let pid_file = site.path().join("pid");
    let rig = NodeRig::launch(site, command, ScriptedManager::new());
    let pid =
        wait_for("the script", || fs::read_to_string(&pid_file).ok().filter(|text| text.ends_with('\n')));
    let stopped = Instant::now();
    wait_for("the limit to pass", || (stopped.elapsed() > Duration::from_secs(4)).then_some(()));

    rig.node.signal(Signal::CONT);
    let rig = rig.registered();
    assert!(is_alive(&pid));
    rig.write("go", "");
    assert_eq!(wait_for_health(&rig, false, "E"), "ERROR seen");
}

#[test]
fn a_bad_disk_is_left_out_until_it_is_mended() {
    let site = Site::new(&[
        OFTEN,
        ("yarn.nodemanager.local-dirs", "${hadoop.tmp.dir}/one/l,${hadoop.tmp.dir}/two/l"),
    ]);
    fs::write(site.path().join("one"), "in the way").unwrap();
    let rig = NodeRig::at(site);
    let local_dirs = || rig.output(&rig.exec(&["printenv", "LOCAL_DIRS"]));
    assert_says(wait_for_health(&rig, true, "1/2 local-dirs are bad"), &["one/l is unusable"]);
    assert!(!local_dirs().contains("one/l"));

    fs::remove_file(rig.site.path().join("one")).unwrap();
    wait_for_health(&rig, true, "");
    assert_says(local_dirs(), &["one/l/usercache", "two/l/usercache"]);
}

#[test]
fn a_node_with_no_room_names_the_limit_and_starts_nothing() {
    let key = "yarn.nodemanager.disk-health-checker.min-free-space-per-disk-mb";
    let rig = NodeRig::new(&[(key, "999999999999")]);
    assert!(!rig.registration().node_status.unwrap().node_health_status.unwrap().is_node_healthy());
    let exit = rig.run(&rig.script("true"));
    assert_eq!((exit.status, exit.cause), (-100, ExitCause::NeverStarted));
    assert_says(exit.diagnostics, &["nm-local-dir has", key]);
}

#[test]
fn a_full_disk_harms_neither_the_daemon_nor_the_next_container() {
    let site = Site::new(&[
        ("yarn.nodemanager.disk-health-checker.max-disk-utilization-per-disk-percentage", "90"),
        ("yarn.nodemanager.log-dirs", "${hadoop.tmp.dir}/nm-local-dir/logs"),
    ]);
    let Some(disk) = SmallDisk::mount(&site, "nm-local-dir", "size=4m") else { return };
    let rig = disk.rig(site);
    let fetcher =
        |name, bytes| rig.script("true").resource(name, file(&rig.write(name, vec![1; bytes]), Private));
    let next = || rig.run(&rig.hadoop("true"));

    // Before the node gives up on the disk, it deletes what a failed fetch began, and evicts what is cached.
    assert_says(rig.run(&fetcher("large", 8 << 20)).diagnostics, &["large", "No space left"]);
    wait_for("the next container", || (next().status == 0).then_some(()));
    assert_eq!(rig.run(&fetcher("cached", 3700 << 10)).status, 0);
    // This file has application visibility, so that it cannot be evicted in its turn.
    let more =
        || rig.script("true").resource("more", file(&rig.write("more", vec![1; 1 << 20]), Application));
    wait_for("the cache to make way", || (rig.run(&more()).status == 0).then_some(()));

    let exit = rig.run(&rig.script("head -c 8M /dev/zero > $LOCAL_DIRS/spill"));
    assert_eq!((exit.status, exit.cause), (-109, ExitCause::FilledDisk));
    wait_for("the next container", || (next().status == 0).then_some(()));

    disk.fill();
    assert_ne!(next().status, 0);
    assert_says(wait_for_health(&rig, false, "% full"), &["max-disk-utilization-per-disk-percentage"]);

    disk.make_room();
    wait_for_health(&rig, true, "");
    assert_eq!(rig.run(&rig.hadoop("true").of(OTHER_APPLICATION, "ann")).status, 0);
}
