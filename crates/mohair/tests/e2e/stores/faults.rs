//! Stores that fail for a moment, or that send the client to another region.

use std::collections::HashMap;
use std::fs;

use mohair_client::proto::LogAggregationStatus as Status;

use super::{AGGREGATION, aggregated_job};
use crate::support::hdfs::{BusyNameNode, Hdfs};
use crate::support::java::Clients;
use crate::support::s3::{Action, S3};
use crate::support::{Cluster, Run};

fn numbers() -> String {
    (1..=400_000).map(|number| format!("{number}\n")).collect()
}

#[test]
fn s3_is_asked_again_after_throttling_errors_and_cut_replies() {
    let Some(s3) = S3::start() else { return };
    s3.put("data/numbers", numbers().as_bytes());
    let gateway = s3.gateway();
    // Each kind of request first meets every fault in turn. After that, no download gets past 600 kB.
    let mut counts = HashMap::<String, usize>::new();
    gateway.set_rule(move |head| {
        let count = counts.entry(head.split('?').next().unwrap().to_owned()).or_default();
        *count += 1;
        match count {
            1 => Action::Answer("429 Too Many Requests"),
            2..=6 => Action::Answer("503 Slow Down"),
            7 => Action::Answer("500 Internal Error"),
            8 => Action::CutAfter(20),
            _ => Action::CutAfter(600_000),
        }
    });
    let quick = [("fs.s3a.retry.interval", "5ms"), ("fs.s3a.retry.throttle.interval", "2")];
    let cluster =
        Cluster::up_with("", |site| s3.configure(site, &gateway, &[&AGGREGATION[..], &quick].concat()));
    let script = "seq 400000 | cmp - data/numbers && head -c 17000000 /dev/zero > $LOG_DIRS/big";
    aggregated_job(&cluster, "--file s3a://bucket/data", script);

    assert!(!cluster.process.stderr().contains("another try"), "the whole upload was repeated");
    let downloads = gateway.heads("GET /bucket/data/numbers");
    assert!(downloads.iter().filter(|head| head.contains("range: bytes=")).count() >= 4, "{downloads:?}");
}

#[test]
fn an_object_that_changes_between_two_parts_of_a_download_fails_it() {
    let Some(s3) = S3::start() else { return };
    s3.put("numbers", numbers().as_bytes());
    let gateway = s3.gateway();
    gateway.set_rule(|head| match head.contains("range:") {
        true => Action::Answer("206 Partial Content\r\netag: \"another\""),
        false => Action::CutAfter(600_000),
    });
    let cluster = Cluster::up_with("", |site| s3.configure(site, &gateway, &[]));
    cluster.run("--file s3a://bucket/numbers", "true").failure(&["changed while it was being read"]);
}

#[test]
fn the_buckets_region_is_discovered_and_the_default_chain_finds_keys() {
    let Some(s3) = S3::start() else { return };
    s3.put("file", b"found\n");
    let gateway = s3.gateway();
    gateway.set_rule(|head| match head.contains("%2Feu-north-1%2F") {
        true => Action::Pass,
        false => Action::Answer("301 Moved Permanently\r\nx-amz-bucket-region: eu-north-1"),
    });
    let provider = "com.amazonaws.auth.DefaultAWSCredentialsProviderChain";
    let site = crate::support::Site::new(&[
        ("fs.s3a.endpoint", &gateway.endpoint()),
        ("fs.s3a.aws.credentials.provider", provider),
    ]);
    let [_, _, (_, key), (_, secret)] = s3.settings();
    let variables = [
        ("AWS_ACCESS_KEY_ID", key),
        ("AWS_SECRET_ACCESS_KEY", secret),
        ("AWS_EC2_METADATA_DISABLED", "true"),
    ];
    let _daemons = (site.start_manager(), site.mohair(&["nodemanager"]).envs(variables).start());
    let printed = site.script("--file s3a://bucket/file", "cat file").envs(variables).finish().success();
    assert_eq!(printed, "found\n");
}

#[test]
fn a_busy_namenode_is_asked_again_and_logs_get_the_sites_block_size() {
    let Some(clients) = Clients::find() else { return };
    let hdfs = Hdfs::start(&clients, &["only"], |root| fs::write(root.join("numbers"), numbers()).unwrap());
    let busy = BusyNameNode::in_front_of(&hdfs.url);
    let flags = format!(
        "-Dfs.defaultFS={} -Dyarn.log-aggregation-enable=true -Ddfs.client.failover.sleep.base.millis=5 \
         -Ddfs.replication=2 -Ddfs.blocksize=3m",
        busy.url
    );
    let cluster = Cluster::up(&flags);
    cluster.run("--name job --file hdfs:///numbers", "seq 400000 | cmp - numbers && echo same").success();
    let id = cluster.application_named("job");
    cluster
        .wait_for_report(id, "the upload", |report| report.log_aggregation_status() == Status::LogSucceeded);
    assert!(["getFileInfo", "create", "addBlock", "rename2"].iter().all(|method| busy.has_refused(method)));
    assert!(!cluster.process.stderr().contains("another try"), "the whole upload was repeated");

    let owner = cluster.report(id).user().to_owned();
    let dir = format!("{}/tmp/logs/{owner}/bucket-logs-tfile/0001/{id}", hdfs.url);
    let mut shell = clients.java_with_servers(cluster.conf_dir());
    shell.args(["org.apache.hadoop.fs.FsShell", "-stat", "%r %o", &format!("{dir}/*")]);
    assert_eq!(shell.finish().success(), "2 3145728\n");
}
