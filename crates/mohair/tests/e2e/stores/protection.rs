//! What a site asks of S3 to protect its data, and the secrecy of its keys.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use mohair_client::proto::LogAggregationStatus as Status;

use super::{AGGREGATION, aggregated_job};
use crate::support::s3::{Action, Gateway, KMS_KEY_ID, S3};
use crate::support::{Cluster, Run, Site, has_programs, is_root, mohair};

/// A script that prints a text which its own command line does not hold, since that line is among the logs
/// too.
const PRINT_SECRET: &str = "echo confi''dential";
const CUSTOMER_KEY: &str = "MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=";
const NOBODY: u32 = 65534;

#[test]
fn logs_are_encrypted_as_each_spelling_of_the_keys_asks() {
    let Some(s3) = S3::start() else { return };
    let kms = [
        ("fs.s3a.encryption.algorithm", "DSSE-KMS"),
        ("fs.s3a.bucket.bucket.server-side-encryption-algorithm", "SSE-KMS"),
        ("fs.s3a.server-side-encryption.key", KMS_KEY_ID),
        ("fs.s3a.encryption.context", "team=etl"),
    ];
    let in_parts = format!("{PRINT_SECRET}; head -c 17000000 /dev/zero > $LOG_DIRS/zeros");
    let kms_headers = [
        "encryption: aws:kms\r".to_owned(),
        format!("kms-key-id: {KMS_KEY_ID}\r"),
        format!("encryption-context: {}\r", BASE64_STANDARD.encode(r#"{"team":"etl"}"#)),
    ];
    for (settings, script, request, headers) in [
        (
            &[("fs.s3a.encryption.algorithm", "AES256")][..],
            PRINT_SECRET,
            "PUT",
            &["encryption: AES256\r".into()][..],
        ),
        (&kms, &in_parts, "POST", &kms_headers),
    ] {
        let gateway = s3.gateway();
        let cluster =
            Cluster::up_with("", |site| s3.configure(site, &gateway, &[&AGGREGATION, settings].concat()));
        let id = aggregated_job(&cluster, "", script);
        let creation = &gateway.heads(request)[0];
        assert!(headers.iter().all(|header| creation.contains(header)), "{creation}");
        let printed = cluster.mohair(&["logs", &id.to_string(), "-log_files", "stdout"]).finish().success();
        assert!(printed.contains("AGGREGATED") && printed.contains("confidential"), "{printed}");
        assert!(!s3.has_on_disk("confidential"));
    }
}

/// MinIO implements none of these, so only the requests are checked.
#[test]
fn requests_carry_the_acl_the_payer_dual_encryption_and_the_proxys_password() {
    let Some(s3) = S3::start() else { return };
    let gateway = s3.gateway();
    gateway.set_rule(|head| if head.starts_with("PUT") { Action::Answer("200 OK") } else { Action::Pass });
    let port = Gateway::PORT.to_string();
    let settings = [
        ("fs.s3a.encryption.algorithm", "DSSE-KMS"),
        ("fs.s3a.acl.default", "BucketOwnerFullControl"),
        ("fs.s3a.requester.pays.enabled", "true"),
        ("fs.s3a.proxy.host", &gateway.host),
        ("fs.s3a.proxy.port", &port),
        ("fs.s3a.proxy.username", "ann"),
        ("fs.s3a.proxy.password", "p@ss:/"),
    ];
    let cluster =
        Cluster::up_with("", |site| s3.configure(site, &gateway, &[&AGGREGATION[..], &settings].concat()));
    aggregated_job(&cluster, "", "echo");

    let put = &gateway.heads("PUT")[0];
    for header in ["encryption: aws:kms:dsse", "x-amz-acl: bucket-owner-full-control", "payer: requester"] {
        assert!(put.contains(header), "{put}");
    }
    assert!(gateway.heads("GET")[0].contains("payer: requester"));
    assert!(gateway.heads("CONNECT")[0].contains(&format!("Basic {}", BASE64_STANDARD.encode("ann:p@ss:/"))));
}

#[test]
fn a_customers_key_encrypts_uploads_and_opens_fetches() {
    if !has_programs(&["openssl"]) {
        return;
    }
    let Some(s3) = S3::start_with_tls() else { return };
    let encryption = [("fs.s3a.encryption.algorithm", "SSE-C"), ("fs.s3a.encryption.key", CUSTOMER_KEY)];
    let site = Site::new(&[&s3.settings()[..], &AGGREGATION, &encryption].concat());
    let trust = [("SSL_CERT_FILE", s3.certificate())];
    let _daemons = (site.start_manager(), site.mohair(&["nodemanager"]).envs(trust.clone()).start());
    let id =
        aggregated_job(&site, "", &format!("{PRINT_SECRET}; head -c 17000000 /dev/zero > $LOG_DIRS/zeros"));
    assert!(!s3.has_on_disk("confidential"));

    let flags =
        format!("--file s3a://bucket/logs/{}/bucket-logs-tfile/0001/{id}#logs", site.report(id).user());
    site.script(&flags, "grep -q confidential logs/*").envs(trust.clone()).finish().success();
    let other_key = format!("-Dfs.s3a.encryption.key={}", BASE64_STANDARD.encode([7; 32]));
    site.mohair(&["logs", &other_key, &id.to_string()]).envs(trust).finish().failure(&["S3 says"]);
}

#[test]
fn what_cannot_be_given_stops_the_node_and_check_names_what_will_not_work() {
    for (key, value) in [
        ("fs.s3a.encryption.algorithm", "CSE-KMS"),
        ("fs.s3a.server-side-encryption-algorithm", "SSE-C"),
        ("fs.s3a.bucket.bucket.encryption.algorithm", "ROT13"),
        ("fs.s3a.acl.default", "Secret"),
        ("fs.s3a.proxy.domain", "CORP"),
        ("fs.s3a.accesspoint.required", "true"),
        ("fs.s3a.delegation.token.binding", "a.RoleTokenBinding"),
    ] {
        let site = Site::new(&[AGGREGATION[0], AGGREGATION[1], (key, value)]);
        assert!(
            site.mohair(&["check"]).finish().failure(&[]).stdout.contains(&format!("error: {key}")),
            "{key}"
        );
        site.start_node("node").finish().failure(&[key]);
    }
    let logs_in_s3 = "yarn.nodemanager.remote-app-log-dir=s3a://bucket/logs";
    for (settings, finding) in [
        (&["fs.defaultFS=gs://bucket"][..], "error: fs.defaultFS: logs cannot be aggregated to gs://"),
        (&[logs_in_s3, "fs.s3a.aws.credentials.provider=a.Vault"], "error: fs.s3a.aws.credentials.provider"),
        (&["fs.s3a.aws.credentials.provider=a.Vault"], "warning: fs.s3a.aws.credentials.provider"),
        (
            &["fs.s3a.bucket.a.b.encryption.algorithm=CSE-KMS"],
            "warning: fs.s3a.bucket.a.b.encryption.algorithm",
        ),
        (&["fs.s3a.bucket.b.assumed.role.arn=role"], "warning: fs.s3a.bucket.b.assumed.role.arn"),
        (&["fs.s3a.encryption.key=unused"], "nothing is encrypted"),
        (&["dfs.blocksize=large"], "error: dfs.blocksize"),
    ] {
        let mut check = mohair();
        check.args(["check", "-Dyarn.log-aggregation-enable=true"]);
        let printed = check.args(settings.iter().map(|setting| format!("-D{setting}"))).finish().stdout;
        assert!(printed.contains(finding), "{settings:?}: {printed}");
    }
}

#[test]
fn what_cannot_be_given_to_a_bucket_without_logs_only_fails_each_fetch_from_it() {
    let Some(s3) = S3::start() else { return };
    s3.put("file", b"fetched\n");
    let site = Site::new(&[]);
    let gateway = s3.gateway();
    let key = "fs.s3a.signing-algorithm";
    s3.configure(&site, &gateway, &[(key, "S3SignerType")]);
    let printed = site.mohair(&["check"]).finish().stdout;
    assert!(printed.contains(&format!("warning: {key}")), "{printed}");
    let _manager = site.start_manager();
    let _node = site.start_node("node");
    site.script("--file s3a://bucket/file", "cat file").finish().failure(&[key]);
}

#[test]
fn no_process_of_the_jobs_user_holds_the_nodes_s3_keys() {
    if !is_root("running containers as another user") {
        return;
    }
    let Some(s3) = S3::start() else { return };
    s3.put("file", b"fetched\n");
    let gateway = s3.gateway();
    let executor = "org.apache.hadoop.yarn.server.nodemanager.LinuxContainerExecutor";
    let site = Site::new(&[("yarn.nodemanager.container-executor.class", executor)]);
    s3.configure(
        &site,
        &gateway,
        &[AGGREGATION[0], AGGREGATION[1], ("fs.s3a.bucket.b.encryption.key", CUSTOMER_KEY)],
    );
    let _manager = site.start_manager();
    let node = site.mohair(&["nodemanager"]).env("AWS_SESSION_TOKEN", "token-of-the-node").start();
    let secrets = [s3.settings()[3].1, CUSTOMER_KEY, "token-of-the-node"];
    let inspect = |argument: &str| {
        gateway.wait_until_holding();
        let is_users =
            |pid: &&u32| fs::metadata(format!("/proc/{pid}")).is_ok_and(|metadata| metadata.uid() == NOBODY);
        let has_argument = |pid: &&u32| {
            fs::read_to_string(format!("/proc/{pid}/cmdline")).is_ok_and(|cmdline| cmdline.contains(argument))
        };
        let processes = descendants(node.pid().as_raw_nonzero().get().cast_unsigned());
        // The launcher's forks become that user without an exec.
        let environments = processes.iter().flat_map(|pid| fs::read(format!("/proc/{pid}/environ")));
        assert!(!String::from_utf8_lossy(&environments.flatten().collect::<Vec<_>>()).contains(secrets[2]));
        let memory = writable_memory(*processes.iter().filter(is_users).find(has_argument).unwrap());
        assert!(memory.contains("bucket"), "this is not the memory of the task");
        assert_eq!(secrets.map(|secret| memory.contains(secret)), [false; 3], "{argument}");
    };

    gateway.hold_next("GET /bucket/file");
    let mut job = site.script("--name job --file s3a://bucket/file", "cat file").start();
    inspect("--internal-fetch");
    gateway.hold_next("PUT");
    gateway.release();
    assert_eq!(job.finish().success(), "fetched\n");
    inspect("--internal-upload");
    gateway.release();
    let id = site.application_named("job");
    site.wait_for_report(id, "the upload", |report| report.log_aggregation_status() == Status::LogSucceeded);
}

fn descendants(ancestor: u32) -> Vec<u32> {
    let parent_of = |pid: &u32| {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        stat.rsplit_once(") ")?.1.split(' ').nth(1)?.parse().ok()
    };
    let all =
        fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    all.filter(|pid| std::iter::successors(parent_of(pid), parent_of).any(|parent| parent == ancestor))
        .collect()
}

/// Reads a process's heap and stacks, which include its environment.
fn writable_memory(pid: u32) -> String {
    let memory = File::open(format!("/proc/{pid}/mem")).unwrap();
    let mut text = String::new();
    for line in
        fs::read_to_string(format!("/proc/{pid}/maps")).unwrap().lines().filter(|line| line.contains(" rw"))
    {
        let (start, end) = line.split(' ').next().unwrap().split_once('-').unwrap();
        let [start, end] = [start, end].map(|address| u64::from_str_radix(address, 16).unwrap());
        let mut bytes = vec![0; (end - start) as usize];
        memory.read_exact_at(&mut bytes, start).unwrap();
        text += &String::from_utf8_lossy(&bytes);
    }
    text
}
