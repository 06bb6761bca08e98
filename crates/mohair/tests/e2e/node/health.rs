//! An unhealthy node says why, and recovers by itself.

use std::fs;

use mohair_model::ExitCause;
use mohair_wire::proto::LocalResourceVisibility::{Application, Private};

use super::manager::ScriptedManager;
use super::stage::{APPLICATION, OTHER_APPLICATION, Stage, assert_says, file};
use crate::support::{Run, Site, skip, unconfigured, wait_for};

const OFTEN: (&str, &str) = ("yarn.nodemanager.disk-health-checker.interval-ms", "20");

/// Waits until the latest heartbeat has this verdict, and a report that holds `words` or is as empty.
#[track_caller]
fn wait_for_health(stage: &Stage, is_healthy: bool, words: &str) -> String {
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
    assert_eq!((exit.status, exit.cause), (-101, ExitCause::DisksFailed));
    assert_says(exit.diagnostics, &["nm-local-dir has", key]);
}

#[test]
fn a_full_disk_harms_neither_the_daemon_nor_the_next_container() {
    let site = Site::new(&[
        ("yarn.nodemanager.disk-health-checker.max-disk-utilization-per-disk-percentage", "90"),
        ("yarn.nodemanager.log-dirs", "${hadoop.tmp.dir}/nm-local-dir/logs"),
    ]);
    let disk = site.path().join("nm-local-dir");
    fs::create_dir(&disk).unwrap();
    // The small disk exists only in a mount namespace of the node's own.
    let on_small_disk = |args: &[&str]| {
        let mut command = unconfigured("unshare");
        command.args([
            "--mount",
            "sh",
            "-c",
            r#"mount -t tmpfs -o size=4m,mode=755 small "$0" && exec "$@""#,
        ]);
        command.arg(&disk).args(args).env("HADOOP_CONF_DIR", site.conf_dir());
        command
    };
    let trial = on_small_disk(&["true"]).finish();
    if trial.code != 0 {
        return skip(&format!("no small disk can be mounted: {}", trial.stderr));
    }
    let command = on_small_disk(&[env!("CARGO_BIN_EXE_mohair"), "nodemanager"]);
    let stage = Stage::launch(site, command, ScriptedManager::new()).registered();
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

    // Its complaint has no room either, and a write to a log that is lost ends the writer.
    let exit = stage.run(&stage.script("head -c 8M /dev/zero > $LOCAL_DIRS/spill 2>/dev/null"));
    assert_eq!((exit.status, exit.cause), (1, ExitCause::Exited));
    assert_ne!(next().status, 0);
    assert_says(wait_for_health(&stage, false, "% full"), &["max-disk-utilization-per-disk-percentage"]);

    stage.end_application(APPLICATION);
    wait_for_health(&stage, true, "");
    assert_eq!(stage.run(&stage.hadoop("true").of(OTHER_APPLICATION, "ann")).status, 0);
}
