//! An unhealthy node says why, and recovers by itself.

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use mohair_model::ExitCause;
use mohair_wire::proto::LocalResourceVisibility::{Application, Private};
use rustix::process::Signal;

use super::manager::ScriptedManager;
use super::small_disk::SmallDisk;
use super::stage::{OTHER_APPLICATION, Stage, assert_says, file};
use crate::support::{Run, Site, is_alive, wait_for};

const OFTEN: (&str, &str) = ("yarn.nodemanager.disk-health-checker.interval-ms", "20");

/// Waits until the latest heartbeat has this verdict, and a report that holds `words` or is as empty.
#[track_caller]
pub fn wait_for_health(stage: &Stage, is_healthy: bool, words: &str) -> String {
    wait_for(&format!("health {is_healthy}, with {words:?}"), || {
        let health = stage.manager.state().heartbeats.last()?.node_health_status.clone()?;
        let report = health.health_report();
        let fits = report.contains(words) && report.is_empty() == words.is_empty();
        (health.is_node_healthy() == is_healthy && fits).then(|| report.to_owned())
    })
}

#[test]
fn a_health_script_takes_a_node_out_and_lets_it_back() {
    let stage = Stage::new(&[
        ("yarn.nodemanager.health-checker.scripts", "fans"),
        ("yarn.nodemanager.health-checker.fans.path", "/bin/cat"),
        ("yarn.nodemanager.health-checker.fans.opts", "${hadoop.tmp.dir}/verdict"),
        ("yarn.nodemanager.health-checker.interval-ms", "20"),
    ]);
    wait_for_health(&stage, true, "");
    stage.write("verdict", "checking\nERROR fan 2 has stopped\n");
    assert_eq!(wait_for_health(&stage, false, "fan"), "ERROR fan 2 has stopped");
    stage.write("verdict", "fine\n");
    wait_for_health(&stage, true, "");
}

#[test]
fn a_script_needs_no_first_line_and_one_that_cannot_be_run_is_only_reported() {
    let stage = Stage::new(&[
        ("yarn.nodemanager.health-checker.script.path", "${hadoop.tmp.dir}/check"),
        ("yarn.nodemanager.health-checker.script.opts", "fan"),
        ("yarn.nodemanager.health-checker.interval-ms", "20"),
    ]);
    // By another process: a descriptor open for writing here could leak into a fork, and block the exec.
    let install = |mode: &str, contents: &[u8]| {
        let (draft, script) = (stage.write("draft", contents), stage.site.path().join("check"));
        Command::new("install").args(["-m", mode]).args([draft, script]).finish().success();
    };
    assert_says(wait_for_health(&stage, true, "check cannot be run"), &["No such file"]);
    install("644", b"echo ERROR $1\n");
    wait_for_health(&stage, true, "Permission denied");
    install("755", b"echo ERROR $1\n");
    assert_eq!(wait_for_health(&stage, false, "ERROR"), "ERROR fan");
    install("755", b"\x7fELF\0\0\0\0");
    wait_for_health(&stage, true, "Exec format error");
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
    let (command, pid_file) = (site.mohair(&["nodemanager"]), site.path().join("pid"));
    let stage = Stage::launch(site, command, ScriptedManager::new());
    let pid = wait_for("the script", || fs::read_to_string(&pid_file).ok().filter(|it| it.ends_with('\n')));
    let stopped = Instant::now();
    wait_for("the limit to pass", || (stopped.elapsed() > Duration::from_secs(4)).then_some(()));

    stage.node.signal(Signal::CONT);
    let stage = stage.registered();
    assert!(is_alive(&pid));
    stage.write("go", "");
    assert_eq!(wait_for_health(&stage, false, "E"), "ERROR seen");
}

#[test]
fn a_bad_disk_is_left_out_until_it_is_mended() {
    let site = Site::new(&[
        OFTEN,
        ("yarn.nodemanager.local-dirs", "${hadoop.tmp.dir}/one/l,${hadoop.tmp.dir}/two/l"),
    ]);
    fs::write(site.path().join("one"), "in the way").unwrap();
    let stage = Stage::at(site);
    let local_dirs = || stage.output(&stage.exec(&["printenv", "LOCAL_DIRS"]));
    assert_says(wait_for_health(&stage, true, "1/2 local-dirs are bad"), &["one/l is unusable"]);
    assert!(!local_dirs().contains("one/l"));

    fs::remove_file(stage.site.path().join("one")).unwrap();
    wait_for_health(&stage, true, "");
    assert_says(local_dirs(), &["one/l/usercache", "two/l/usercache"]);
}

#[test]
fn a_node_with_no_room_names_the_limit_and_starts_nothing() {
    let key = "yarn.nodemanager.disk-health-checker.min-free-space-per-disk-mb";
    let stage = Stage::new(&[(key, "999999999999")]);
    assert!(!stage.registration().node_status.unwrap().node_health_status.unwrap().is_node_healthy());
    let exit = stage.run(&stage.script("true"));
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
    let stage = disk.stage(site);
    let fetcher =
        |name, bytes| stage.script("true").resource(name, file(&stage.write(name, vec![1; bytes]), Private));
    let next = || stage.run(&stage.hadoop("true"));

    // What a failed fetch began is deleted, and what is cached makes way, before the node gives up on the disk.
    assert_says(stage.run(&fetcher("large", 8 << 20)).diagnostics, &["large", "No space left"]);
    wait_for("the next container", || (next().status == 0).then_some(()));
    assert_eq!(stage.run(&fetcher("cached", 3700 << 10)).status, 0);
    // The application's own, so that it cannot make way in its turn.
    let more =
        || stage.script("true").resource("more", file(&stage.write("more", vec![1; 1 << 20]), Application));
    wait_for("the cache to make way", || (stage.run(&more()).status == 0).then_some(()));

    let exit = stage.run(&stage.script("head -c 8M /dev/zero > $LOCAL_DIRS/spill"));
    assert_eq!((exit.status, exit.cause), (-109, ExitCause::FilledDisk));
    wait_for("the next container", || (next().status == 0).then_some(()));

    disk.fill();
    assert_ne!(next().status, 0);
    assert_says(wait_for_health(&stage, false, "% full"), &["max-disk-utilization-per-disk-percentage"]);

    disk.make_room();
    wait_for_health(&stage, true, "");
    assert_eq!(stage.run(&stage.hadoop("true").of(OTHER_APPLICATION, "ann")).status, 0);
}
