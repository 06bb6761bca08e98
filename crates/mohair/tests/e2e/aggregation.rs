//! Log aggregation to each store, against Hadoop's own reader and writer, and the limit on logs.

mod interruptions;
mod links;

use std::fs;
use std::os::unix::fs::MetadataExt;

use mohair_client::proto::LogAggregationStatus as Status;
use mohair_model::ApplicationId;
use rustix::process::Signal;

use crate::support::hdfs::Hdfs;
use crate::support::java::Clients;
use crate::support::s3::S3;
use crate::support::{Cluster, DEADLINE, Run, Site, is_root, public_dir, wait_for};

const ENABLE: &str = "yarn.log-aggregation-enable";
const ROOT: &str = "yarn.nodemanager.remote-app-log-dir";
const COMPRESSION: &str = "yarn.nodemanager.log-aggregation.compression-type";

fn run(site: &Site, name: &str, flags: &str, script: &str) -> ApplicationId {
    site.run(&format!("--name {name} {flags}"), script).success();
    site.application_named(name)
}

#[track_caller]
fn wait_for_status(site: &Site, id: ApplicationId, status: Status) {
    site.wait_for_report(id, status.as_str_name(), |report| report.log_aggregation_status() == status);
}

#[track_caller]
fn logs(site: &Site, id: ApplicationId, flags: &str) -> String {
    site.mohair(&["logs", "-applicationId", &id.to_string()])
        .args(flags.split_whitespace())
        .finish()
        .success()
}

/// Fetches `url`. Returns where the reply redirects to, if it does, and its body.
#[track_caller]
fn get(url: &str) -> (Option<String>, String) {
    let config = ureq::Agent::config_builder().proxy(None).max_redirects(0).timeout_global(Some(DEADLINE));
    let mut reply = ureq::Agent::from(config.build()).get(url).call().unwrap();
    let location = reply.headers().get("location").map(|value| value.to_str().unwrap().to_owned());
    (location, reply.body_mut().read_to_string().unwrap())
}

/// Runs our `logs` and Hadoop's, and returns what both print. Hadoop takes the nodes in the order in which
/// the store lists them.
#[track_caller]
fn logs_by_both(site: &Site, clients: &Clients, id: ApplicationId, flags: &str) -> String {
    let mut hadoop = clients.java_with_servers(site.conf_dir());
    hadoop.arg("org.apache.hadoop.yarn.client.cli.LogsCLI");
    hadoop.args(["-applicationId", &id.to_string()]).args(flags.split_whitespace());
    let ours = logs(site, id, flags);
    assert_eq!(hadoop.finish().success(), ours);
    ours
}

#[test]
fn hadoop_reads_what_two_nodes_aggregated_to_hdfs() {
    let Some(clients) = Clients::find() else { return };
    let hdfs = Hdfs::start(&clients, &["only"], |_| {});
    let flags =
        format!("--nodes 2 -D{ENABLE}=true -D{COMPRESSION}=gz -Dyarn.log-aggregation.retain-seconds=9999");
    let cluster = Cluster::up_with(&flags, |site| hdfs.configure(site.conf_dir(), &[]));
    // The bytes are random, so that the files span blocks even when compressed.
    let script = "head -c 1200000 /dev/urandom | base64; echo complaint >&2";
    let mut job = cluster.script("--name job -n 2 --node-limit containers=1", script);
    let written = job.env("HADOOP_USER_NAME", "alice").finish().success();
    let id = cluster.application_named("job");
    wait_for_status(&cluster, id, Status::LogSucceeded);

    let dir = hdfs.place(&format!("/tmp/logs/alice/bucket-logs-tfile/0001/{id}"));
    let modes: Vec<_> = dir.list().unwrap().iter().map(|file| file.mode).collect();
    assert_eq!((dir.status().unwrap().mode, &*modes), (0o770, &[0o640; 2][..]));
    assert_eq!(hdfs.place("/tmp/logs").status().unwrap().mode, 0o1777);

    let printed = logs_by_both(&cluster, &clients, id, "");
    assert_eq!(printed.matches("LogContents:\ncomplaint\n").count(), 2);
    assert!(printed.contains(written.trim_end().rsplit([' ', '\n']).next().unwrap()));
    logs_by_both(&cluster, &clients, id, "-show_container_log_info");
    let mut stranger = cluster.mohair(&["logs", &id.to_string()]);
    stranger.env("HADOOP_USER_NAME", "bob").finish().failure(&["Permission denied: user=bob"]);
}

#[test]
fn what_hadoops_node_aggregated_is_read() {
    let Some(clients) = Clients::find() else { return };
    let site = Site::new(&[(ENABLE, "true"), (ROOT, "${hadoop.tmp.dir}/store"), (COMPRESSION, "gz")]);
    let _manager = site.start_manager();
    let _node = site.start_hadoop_node(&clients, &[]);
    site.wait_for_nodes(1);
    let id = run(&site, "job", "", "seq 300000");
    wait_for_status(&site, id, Status::LogSucceeded);

    let numbers: String = (1..=300_000).map(|number| format!("{number}\n")).collect();
    let whole = logs(&site, id, "-log_files stdout");
    assert!(whole.contains("AGGREGATED") && whole.contains(&numbers));
    assert!(logs_by_both(&site, &clients, id, "-size -7").contains("LogContents:\n300000\n"));
}

#[test]
fn logs_go_to_s3_in_parts_and_leave_after_their_retention() {
    let Some(s3) = S3::start() else { return };
    let site = Site::new(&[&s3.settings()[..], &[(ENABLE, "true"), (ROOT, "s3a://bucket/logs")]].concat());
    let manager = site.start_manager();
    let _node = site.start_node("node");
    let id = run(&site, "job", "", "{ head -c 17000000 /dev/zero; echo the end; } > $LOG_DIRS/big");
    wait_for_status(&site, id, Status::LogSucceeded);
    let tail = logs(&site, id, "-log_files big -size -8");
    assert!(tail.contains("LogLength:17000008\nLogContents:\nthe end\n"), "{tail}");

    // A new ResourceManager knows neither the application nor its owner.
    drop(manager);
    assert_eq!(logs(&site, id, "-log_files big -size -8"), tail);
    let mut manager = site.mohair(&["resourcemanager", "-Dyarn.log-aggregation.retain-seconds=0"]).start();
    manager.wait_for_line("deleted the aggregated logs of 1 applications");
    let gone = site.mohair(&["logs", &id.to_string()]).finish().failure(&["found no such logs"]);
    assert_eq!(gone.code, 255);
}

#[test]
fn a_failed_upload_keeps_the_logs_and_is_tried_again_even_after_a_crash() {
    let site = Site::new(&[(ENABLE, "true")]);
    let obstacle = site.path().join("store");
    let root = format!("-D{ROOT}={}/logs", obstacle.display());
    let dir = format!("-Dhadoop.tmp.dir={}", site.path().display());
    let start_node =
        || site.mohair(&["nodemanager", &root, &dir, "-Dyarn.nodemanager.log.retain-seconds=0"]).start();
    let local = |id: ApplicationId| site.path().join(format!("logs/userlogs/{id}"));
    let _manager = site.start_manager();
    let mut node = start_node();

    for (name, crashes) in [("first", false), ("second", true)] {
        let _ = fs::remove_dir_all(&obstacle);
        fs::write(&obstacle, "").unwrap();
        let id = run(&site, name, "", "echo precious");
        wait_for_status(&site, id, Status::LogRunningWithFailure);
        let kept = site.mohair(&["logs", &root, &id.to_string()]).finish();
        assert!(
            kept.stderr.contains("has not uploaded its logs") && kept.stderr.contains("Not a directory"),
            "{kept:?}"
        );
        assert!(kept.stdout.contains("LOCAL") && kept.success().contains("precious"));

        if crashes {
            node.signal(Signal::KILL);
            node.finish();
        }
        fs::remove_file(&obstacle).unwrap();
        if crashes {
            node = start_node();
        }
        wait_for_status(&site, id, Status::LogSucceeded);
        wait_for("the local logs to go", || (!local(id).exists()).then_some(()));
        let uploaded = site.mohair(&["logs", &root, &id.to_string()]).finish().success();
        assert!(uploaded.contains("AGGREGATED") && uploaded.contains("precious"), "{uploaded}");
    }
}

#[test]
fn logs_are_uploaded_as_the_containers_user_and_at_a_shutdown() {
    if !is_root("running containers as another user") {
        return;
    }
    let store = public_dir();
    let executor = "org.apache.hadoop.yarn.server.nodemanager.LinuxContainerExecutor";
    let root = store.path().join("logs");
    let site = Site::new(&[
        (ENABLE, "true"),
        (ROOT, root.to_str().unwrap()),
        ("yarn.nodemanager.container-executor.class", executor),
    ]);
    let _manager = site.start_manager();
    let mut node = site.start_node("node");
    let mut job = site.script("--name job", "echo started; exec sleep 600").start();
    job.wait_for_line("started");
    let id = site.application_named("job");
    assert_eq!(site.report(id).log_aggregation_status(), Status::LogNotStart);
    node.signal(Signal::INT);
    node.finish().success();

    wait_for_status(&site, id, Status::LogSucceeded);
    assert!(logs(&site, id, "").contains("LogContents:\nstarted\n"));
    let dir = fs::metadata(root.join(format!("root/bucket-logs-tfile/0001/{id}"))).unwrap();
    assert_eq!((dir.uid(), dir.gid(), dir.mode() & 0o777), (65534, 0, 0o770));
}

#[test]
fn a_container_that_floods_its_logs_is_killed() {
    let key = "yarn.nodemanager.container-log-monitor";
    let cluster = Cluster::up(&format!(
        "-D{key}.enable=true -D{key}.interval-ms=20 -D{key}.dir-size-limit-bytes=50000"
    ));
    cluster.run("", "seq 1000; sleep 0.1").success();
    let flood = "mkdir $LOG_DIRS/deep; seq 20000 > $LOG_DIRS/deep/flood; exec sleep 600";
    let story = ["log size limit", "of 50000", "deep/flood", "dir-size-limit-bytes"];
    cluster.run("--name flood", flood).failure(&story);
    let id = cluster.application_named("flood");
    let exit = cluster.query(async |client| client.explain(id).await).failures[0].exit().unwrap();
    assert_eq!((exit.status, exit.cause), (-109, mohair_model::ExitCause::LogLimit));
}
