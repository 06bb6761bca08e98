//! Localization from a real HDFS, through ViewFs, and from a real S3 server.

mod archives;
mod faults;
mod protection;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::AtomicBool;

use mohair_client::proto::LogAggregationStatus;
use mohair_model::ApplicationId;
use mohair_storage::{Fetch, Stores, UnpackMode};

use crate::support::hdfs::Hdfs;
use crate::support::java::Clients;
use crate::support::s3::S3;
use crate::support::{Cluster, Run, Site, own_loopback_address};

const FILES: [&str; 6] = ["big.txt", "tree/a b+c.txt", "tree/deep/empty", "pack.tgz", "pack.zip", "bad.tgz"];

const AGGREGATION: [(&str, &str); 2] =
    [("yarn.log-aggregation-enable", "true"), ("yarn.nodemanager.remote-app-log-dir", "s3a://bucket/logs")];

/// Runs the site's first job, and waits until its logs have been uploaded.
#[track_caller]
fn aggregated_job(site: &Site, flags: &str, script: &str) -> ApplicationId {
    site.run(&format!("--name job {flags}"), script).success();
    let id = site.application_named("job");
    site.wait_for_report(id, "the upload", |report| {
        report.log_aggregation_status() == LogAggregationStatus::LogSucceeded
    });
    id
}

/// Writes the files to localize. `big.txt` spans several blocks of HDFS.
fn make_files(dir: &Path) {
    let script = "mkdir -p data/tree/deep; cd data; seq 400000 > big.txt; echo spaced > 'tree/a b+c.txt'; \
                  : > tree/deep/empty; tar czf pack.tgz tree big.txt; python3 -m zipfile -c pack.zip tree; \
                  head -c 100000 pack.tgz > bad.tgz; chmod -R a+rX .";
    Command::new("sh").args(["-ec", script]).current_dir(dir).finish().success();
}

/// Checks that a job gets its files. `data` is the URL of the directory that [`make_files`] filled.
fn check_localization(site: &Site, data: &str) {
    let flags = format!(
        "-n 3 --memory 64M --vcores 0.1 --file {data}/big.txt#numbers --file {data}/tree \
         --archive {data}/pack.tgz#tar --archive {data}/pack.zip#zip"
    );
    let script = "set -e; seq 400000 | cmp - numbers; cmp numbers tar/big.txt; test -f tree/deep/empty; \
                  echo $(cat tree/a* tar/tree/a* zip/tree/a*) $(readlink -f numbers)";
    let printed = site.run(&flags, script).success();
    let lines: Vec<_> =
        printed.lines().filter_map(|line| line.split_once("spaced spaced spaced /")).collect();
    assert_eq!(lines.len(), 3, "{printed}");
    assert!(lines.iter().all(|line| line.1 == lines[0].1), "it was fetched more than once: {printed}");

    site.run(&format!("--file {data}/absent"), "true").failure(&[data, "does not exist"]);
    site.run(&format!("--archive {data}/bad.tgz"), "true").failure(&[&format!("{data}/bad.tgz"), "damaged"]);
}

/// Why a node cannot fetch `url` for a job that saw it `age_ms` older than it is.
fn refusal(stores: &Stores, user: &str, url: &str, public: bool, age_ms: i64) -> String {
    let location = stores.locate(url);
    let modified_ms = stores.place(&location).unwrap().status().unwrap().modified_ms.unwrap() - age_ms;
    let fetch = Fetch { location, modified_ms, treatment: UnpackMode::Copy, public, unpacked_bytes_max: 0 };
    let dir = tempfile::tempdir().unwrap();
    fetch
        .run(&stores.as_user(user), &dir.path().join("copy"), &AtomicBool::new(false))
        .unwrap_err()
        .to_string()
}

#[test]
fn files_come_from_an_hdfs_name_service_and_through_viewfs() {
    let Some(clients) = Clients::find() else { return };
    let hdfs = Hdfs::start(&clients, &["standby", "active"], |root| {
        make_files(root);
        fs::write(root.join("secret"), "for the superuser").unwrap();
        fs::set_permissions(root.join("secret"), Permissions::from_mode(0o600)).unwrap();
    });
    let mounts = [("fs.viewfs.mounttable.site.link./mounted", "hdfs://service/data")];
    let cluster = Cluster::up_with("", |site| hdfs.configure(site.conf_dir(), &mounts));
    check_localization(&cluster, "hdfs://service/data");
    check_localization(&cluster, "viewfs://site/mounted");

    // The node reads as the submitter, who may see that the file exists, and no more.
    let mut job = cluster.script("--file hdfs:///secret", "cat secret");
    assert_eq!(job.finish().success(), "for the superuser");
    job.env("HADOOP_USER_NAME", "alice")
        .finish()
        .failure(&["hdfs://service/secret", "Permission denied: user=alice"]);

    let stores = Stores::from_conf(&cluster.conf()).unwrap();
    assert!(refusal(&stores, "alice", "/secret", true, 0).contains("marked PUBLIC"));
    assert!(
        refusal(&stores, "alice", "/data/big.txt", true, 1).contains("changed after the job was submitted")
    );
    assert_eq!(hdfs.place("/data/tree").list().unwrap().len(), 2);
}

#[test]
fn files_come_from_s3() {
    let Some(s3) = S3::start() else { return };
    let cluster = Cluster::up_with("", |site| site.write_settings("core-site.xml", &s3.settings()));
    make_files(cluster.path());
    for name in FILES {
        s3.put(&format!("data/{name}"), &fs::read(cluster.path().join("data").join(name)).unwrap());
    }
    check_localization(&cluster, "s3a://bucket/data");

    let stores = Stores::from_conf(&cluster.conf()).unwrap();
    assert!(refusal(&stores, "alice", "s3a://bucket/data/big.txt", true, 1000).contains("changed after"));
    let wrong_key = cluster.run("-Dfs.s3a.secret.key=wrong --file s3a://bucket/data/big.txt", "true");
    let told = wrong_key.failure(&["s3a://bucket/data/big.txt", "SignatureDoesNotMatch"]).stderr;
    assert!(!told.contains("X-Amz"), "{told}");
    cluster.run("--file s3a://absent/file", "true").failure(&["NoSuchBucket"]);
}

#[test]
fn a_store_that_the_node_cannot_reach_fails_the_container() {
    let Some(s3) = S3::start() else { return };
    s3.put("file", b"reached\n");
    let [(_, endpoint), ..] = s3.settings();
    let closed = format!("http://{}:9000", own_loopback_address());
    let cluster = Cluster::up_with(
        &format!("-Dfs.s3a.bucket.bucket.endpoint={closed} -Dfs.s3a.retry.interval=1ms"),
        |site| {
            site.write_settings("core-site.xml", &s3.settings());
        },
    );
    let flags = format!("-Dfs.s3a.bucket.bucket.endpoint={endpoint} --file s3a://bucket/file");
    cluster.run(&flags, "cat file").failure(&[
        "could not be launched",
        "s3a://bucket/file",
        &closed,
        "refused",
    ]);
}

#[test]
fn up_passes_the_settings_of_hdfs_on_to_clients_and_containers() {
    let cluster = Cluster::up("-Ddfs.replication=7");
    assert_eq!(cluster.conf().get::<u32>("dfs.replication").unwrap().value, 7);
    cluster.run("", "grep -q dfs.replication $HADOOP_CONF_DIR/hdfs-site.xml").success();
}
