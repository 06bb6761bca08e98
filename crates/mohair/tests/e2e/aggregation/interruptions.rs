//! Uploads that meet a crash, a drain, or a store that stays away.

use std::fs;
use std::io::{self, Read};
use std::path::PathBuf;

use mohair_client::proto::LogAggregationStatus as Status;
use mohair_model::ApplicationId;
use rustix::process::Signal;

use super::{ENABLE, ROOT, get, logs, run, wait_for_status};
use crate::support::s3::S3;
use crate::support::{Run, Site, has_programs, is_root, unconfigured, wait_for};

const IN_S3: [(&str, &str); 2] = [(ENABLE, "true"), (ROOT, "s3a://bucket/logs")];

#[track_caller]
fn assert_aggregated_once(site: &Site, id: ApplicationId) {
    wait_for_status(site, id, Status::LogSucceeded);
    let printed = logs(site, id, "-log_files stdout");
    assert_eq!(printed.matches("LogContents:\nprecious\n").count(), 1, "{printed}");
}

#[test]
fn a_node_killed_during_aggregation_reports_success_and_uploads_once() {
    let Some(s3) = S3::start() else { return };
    let site = Site::new(&[("yarn.resourcemanager.nodemanagers.heartbeat-interval-ms", "10")]);
    let gateway = s3.gateway();
    s3.configure(&site, &gateway, &IN_S3);
    let manager = site.start_manager();
    let mut node = site.start_node("node");
    let log_root = site.path().join("node/logs/userlogs");

    for (name, is_upload_seen) in [("before-the-reply", false), ("before-the-report", true)] {
        gateway.hold_next("PUT");
        let id = run(&site, name, "", "echo precious");
        gateway.wait_until_holding();
        manager.signal(Signal::STOP);
        if is_upload_seen {
            gateway.release();
            wait_for("the local logs to go", || (!log_root.join(id.to_string()).exists()).then_some(()));
        }
        node.signal(Signal::KILL);
        node.finish();
        gateway.release();
        manager.signal(Signal::CONT);
        node = site.start_node("node");
        assert_aggregated_once(&site, id);
        let is_of_job = |entry: fs::DirEntry| entry.file_name().to_string_lossy().contains(&id.to_string());
        wait_for("nothing to be left", || {
            (!fs::read_dir(&log_root).unwrap().flatten().any(is_of_job)).then_some(())
        });
    }
}

#[test]
fn a_decommissioned_node_uploads_and_reports_before_it_leaves() {
    let Some(s3) = S3::start() else { return };
    for flags in [&["-g", "-server"][..], &[]] {
        let site = Site::new(&[("yarn.resourcemanager.nodes.exclude-path", "excluded")]);
        let gateway = s3.gateway();
        s3.configure(&site, &gateway, &IN_S3);
        let excluded = site.conf_dir().join("excluded");
        let go = site.path().join("go");
        fs::write(&excluded, "").unwrap();
        let _manager = site.start_manager();
        let mut node = site.start_node("node");
        let script = format!("echo precious; until [ -e {} ]; do sleep 0.05; done", go.display());
        let mut job = site.script("--name job", &script).start();
        job.wait_for_line("precious");
        let id = site.application_named("job");
        let report_of_node = || site.query(async |client| client.nodes().await).pop().unwrap();

        gateway.hold_next("PUT");
        fs::write(&excluded, report_of_node().node_id.unwrap().host()).unwrap();
        site.mohair(&["rmadmin", "-refreshNodes"]).args(flags).finish().success();
        if flags.is_empty() {
            site.query(async |client| client.kill(id, None).await);
        } else {
            fs::write(&go, "").unwrap();
            let is_held = || report_of_node().health_report().contains("its uploads of logs");
            wait_for("the drain to wait for the upload", || is_held().then_some(()));
        }
        gateway.wait_until_holding();
        gateway.release();
        node.finish().failure(&["decommissioned"]);
        assert_aggregated_once(&site, id);
    }
}

#[test]
fn overdue_logs_are_kept_until_their_disk_is_full_and_then_the_oldest_go() {
    if !is_root("mounting a small disk") || !has_programs(&["unshare", "mount"]) {
        return;
    }
    let site = Site::new(&[
        (ENABLE, "true"),
        (ROOT, "${hadoop.tmp.dir}/obstacle/logs"),
        ("yarn.nodemanager.log-dirs", "${hadoop.tmp.dir}/small"),
        ("yarn.nodemanager.log.retain-seconds", "0"),
        ("mohair.node.log-upload-patience-seconds", "0"),
    ]);
    let obstacle = site.path().join("obstacle");
    let small = site.path().join("small");
    fs::write(&obstacle, "").unwrap();
    fs::create_dir(&small).unwrap();
    let mut node = unconfigured("unshare");
    node.args(["--mount", "sh", "-c", r#"mount -t tmpfs -o size=16m,mode=755 small "$0" && exec "$@""#]);
    node.arg(&small)
        .args([env!("CARGO_BIN_EXE_mohair"), "nodemanager"])
        .env("HADOOP_CONF_DIR", site.conf_dir());
    let _manager = site.start_manager();
    let mut node = node.start();
    let line = node.wait_for_line("serves its logs at");
    let metrics = || get(&format!("{}metrics", line.rsplit(' ').next().unwrap())).1;

    let jobs = [("older", "head -c 3000000 /dev/zero > $LOG_DIRS/big"), ("newer", "echo precious")];
    let [older, newer] = jobs.map(|(name, script)| {
        let id = run(&site, name, "", script);
        node.wait_for_line(&format!("{id} is overdue"));
        wait_for_status(&site, id, Status::LogRunningWithFailure);
        id
    });
    assert!(metrics().contains("mohair_node_log_uploads{state=\"overdue\"} 2\n"), "{}", metrics());
    let kept = site.mohair(&["logs", &newer.to_string()]).finish();
    assert!(kept.stderr.contains("keeps the only copy") && kept.stdout.contains("precious"), "{kept:?}");

    let inside = PathBuf::from(format!("/proc/{}/root{}", node.pid().as_raw_nonzero(), small.display()));
    let mut filler = fs::File::create(inside.join("filler")).unwrap();
    io::copy(&mut io::repeat(0).take(16 << 20), &mut filler).unwrap_err();
    wait_for_status(&site, older, Status::LogFailed);
    site.mohair(&["logs", &older.to_string()]).finish().failure(&["disk was full"]);
    assert!(metrics().contains("mohair_node_lost_logs_total 1\n"), "{}", metrics());

    fs::remove_file(&obstacle).unwrap();
    assert_aggregated_once(&site, newer);
    node.signal(Signal::INT);
    node.finish().success();
}

#[test]
fn the_outcome_of_an_upload_outlasts_a_crash_of_the_manager() {
    let site = Site::new(&[
        (ENABLE, "true"),
        (ROOT, "${hadoop.tmp.dir}/aggregated"),
        ("yarn.resourcemanager.nodemanagers.heartbeat-interval-ms", "10"),
    ]);
    let mut manager = site.start_manager();
    let _node = site.mohair(&["nodemanager"]).start();
    let id = run(&site, "job", "", "echo precious");
    wait_for_status(&site, id, Status::LogSucceeded);
    let log_root = site.path().join("logs/userlogs");
    let is_of_job = |entry: fs::DirEntry| entry.file_name().to_string_lossy().contains(&id.to_string());
    wait_for("the node to delete its note", || {
        (!fs::read_dir(&log_root).unwrap().flatten().any(is_of_job)).then_some(())
    });
    manager.signal(Signal::KILL);
    manager.finish();
    let _manager = site.start_manager();
    assert_aggregated_once(&site, id);
}

#[test]
fn an_upload_that_works_after_its_application_went_to_the_history_is_recorded() {
    let site = Site::new(&[
        (ENABLE, "true"),
        (ROOT, "${hadoop.tmp.dir}/obstacle/logs"),
        ("yarn.resourcemanager.max-completed-applications", "1"),
        ("yarn.resourcemanager.nodemanagers.heartbeat-interval-ms", "10"),
    ]);
    let obstacle = site.path().join("obstacle");
    fs::write(&obstacle, "").unwrap();
    let _manager = site.start_manager();
    let _node = site.mohair(&["nodemanager"]).start();
    let ids = ["first", "second", "third"].map(|name| {
        let id = run(&site, name, "", "echo precious");
        wait_for_status(&site, id, Status::LogRunningWithFailure);
        id
    });
    // A list holds every application that is in memory, but only the latest one of the history.
    wait_for("the first to go to the history", || {
        let list = site.mohair(&["application", "-list", "-appStates", "ALL"]).finish().stdout;
        (list.contains("third") && !list.contains("first")).then_some(())
    });
    fs::remove_file(&obstacle).unwrap();
    ids.into_iter().for_each(|id| assert_aggregated_once(&site, id));
}
