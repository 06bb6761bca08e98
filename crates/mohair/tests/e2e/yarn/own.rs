//! What our commands do beyond Hadoop's, and what needs no Java to check.

use std::fs;
use std::net::TcpListener;

use mohair_client::proto::{GetLabelsToNodesRequest, YarnApplicationState};
use mohair_wire::convert::required;
use mohair_wire::methods;
use serde_json::json;

use super::{cluster, first_node, json, sleeper};
use crate::support::{Run, Site, mohair, wait_for};

#[test]
fn every_command_answers_in_json() {
    let cluster = cluster();
    let app = sleeper(&cluster, "napper");
    let node = first_node(&cluster);
    let attempt = app.attempt(1);
    let container = app.attempt(1).container(0, 2);
    for (line, pointer, value) in [
        ("application -list", "/0/name", json!("napper")),
        ("application -list -appStates FAILED", "", json!([])),
        (&format!("application -status {app}"), "/tags", json!(["nap"])),
        (&format!("application -appId {app} -updatePriority 9"), "/priority", json!(5)),
        (&format!("application -appId {app} -changeQueue research"), "/moved", json!(true)),
        (&format!("applicationattempt -list {app}"), "/0/id", json!(attempt.to_string())),
        (&format!("applicationattempt -status {attempt}"), "/state", json!("RUNNING")),
        (&format!("container -list {attempt}"), "/0/allocated/vcores", json!(0.01)),
        (&format!("container -status {container}"), "/allocated", json!({ "memory-mb": 1024, "vcores": 1 })),
        (
            &format!("node -status {node}"),
            "/capacity",
            json!({ "memory-mb": 4096, "vcores": 4, "scratch": 10 }),
        ),
        (&format!("rmadmin -updateNodeResource {node} memory-mb=6Gi,scratch=1Ti"), "", json!({})),
        ("node -list", "/0/capacity", json!({ "memory-mb": 6144, "vcores": 4, "scratch": 1024 })),
        ("node -status nowhere:1", "", json!(null)),
        ("queue -list all", "/2/path", json!("root.teams.research")),
        ("queue -status teams", "/capacity", json!(37.5)),
        ("rmadmin -addToClusterNodeLabels fast(exclusive=false)", "", json!({})),
        (&format!("rmadmin -replaceLabelsOnNode {node}=fast"), "", json!({})),
        ("cluster -lnl", "", json!([{ "name": "fast", "exclusive": false }])),
        ("node -list", "/0/nodeLabels", json!(["fast"])),
        ("rmadmin -getGroups stranger", "/stranger", json!([])),
        ("version", "/hadoop", json!("3.5.0")),
        (&format!("application -kill {app}"), "/0/killed", json!(true)),
    ] {
        assert_eq!(json(&cluster, line).pointer(pointer), Some(&value), "{line}");
    }
    let unknown = cluster.mohair(&["app", "--json", "-status", "application_1_0001"]).finish();
    assert_eq!(unknown.failure(&["doesn't exist"]).stdout, "");

    let labelled = |label: &str| {
        let request = GetLabelsToNodesRequest { node_labels: vec![label.to_owned()] };
        cluster.query(async |client| client.call(methods::GET_LABELLED_NODES, request).await).labels_to_nodes
    };
    assert_eq!(required(&labelled("fast")[0].node_id.pop()).unwrap().to_string(), node);
    assert_eq!(labelled("slow"), []);
}

#[test]
fn signals_failed_attempts_and_lifetimes_take_effect() {
    let cluster = cluster();
    let mut job = cluster.script("--name signalled", "echo $CONTAINER_ID; exec sleep 3000").start();
    let container = job.wait_for_line("container_");
    let signalled = cluster.mohair(&["container", "-signal", &container, "FORCEFUL_SHUTDOWN"]).finish();
    assert_eq!(signalled.success(), format!("Signalling container {container}\n"));
    assert_eq!(job.finish().code, 137);

    let failed = sleeper(&cluster, "failed").attempt(1);
    json(&cluster, &format!("applicationattempt -fail {failed}"));
    assert_eq!(json(&cluster, &format!("applicationattempt -status {failed}"))["state"], "FAILED");

    let app = sleeper(&cluster, "mortal");
    json(&cluster, &format!("application -appId {app} -updateLifetime 9000"));
    // On a loaded machine, the new end may have passed before the call arrives.
    let shorten = ["application", "-appId", &app.to_string(), "-updateLifetime", "1"];
    wait_for("a shorter lifetime", || (cluster.mohair(&shorten).finish().code == 0).then_some(()));
    let is_killed = |report: &mohair_client::proto::ApplicationReport| {
        report.yarn_application_state() == YarnApplicationState::Killed
    };
    assert!(cluster.wait_for_report(app, "its end", is_killed).diagnostics().contains("lifetime"));
}

#[test]
fn a_name_can_neither_drive_the_terminal_nor_forge_a_row() {
    let cluster = cluster();
    let name = "a\x1b[2J\u{9b}\r\napplication_1_0001\tb";
    let app = sleeper(&cluster, name).to_string();
    for args in [&["app", "-list"][..], &["app", "-status", &app], &["app", "-list", "--json"]] {
        let stdout = cluster.mohair(args).finish().success();
        assert!(
            !stdout.contains(['\x1b', '\u{9b}', '\r']) && !stdout.contains("\napplication_1_0001"),
            "{stdout:?}"
        );
    }
    assert_eq!(json(&cluster, "app -list")[0]["name"], name);
    assert!(!cluster.mohair(&["app", "-\x1b[2J"]).finish().failure(&[]).stderr.contains('\x1b'));
}

#[test]
fn an_absent_or_silent_manager_is_named_with_its_key() {
    let site = Site::new(&[]);
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let silent = silent.local_addr().unwrap().to_string();
    let host = site.conf().get::<String>("yarn.resourcemanager.hostname").unwrap().value;
    let dir = site.conf_dir().to_str().unwrap();
    let commands = [
        mohair().args(["--config", dir, "node", "-list"]).start(),
        mohair().args(["rmadmin", "-refreshQueues", "--config", dir]).start(),
        site.mohair(&["application", "-D", &format!("yarn.resourcemanager.address={silent}"), "-list"])
            .start(),
    ];
    let [nodes, admin, applications] = commands.map(|mut command| command.finish());
    assert_eq!(
        nodes.failure(&[&format!("{host}:8032"), "yarn.resourcemanager.hostname", "yarn-site.xml"]).code,
        1
    );
    assert_eq!(admin.failure(&[&format!("{host}:8033")]).code, 255);
    assert_eq!(applications.failure(&[&silent, "yarn.resourcemanager.address"]).code, 1);
}

#[test]
fn each_refresh_reads_its_own_setting_and_a_bad_file_changes_nothing() {
    let site = Site::new(&[("yarn.acl.enable", "true")]);
    let write = |admins, groups, priority| {
        let settings = [
            ("yarn.admin.acl", admins),
            ("hadoop.user.group.static.mapping.overrides", groups),
            ("yarn.cluster.max-application-priority", priority),
        ];
        site.write_settings("core-site.xml", &settings);
    };
    write("ann", "", "1");
    let _manager = site.start_manager();
    let refresh = |user, what| site.mohair(&["rmadmin", what]).env("HADOOP_USER_NAME", user).finish();
    let app = site.run("--detach", "true").success();
    let priority = || json(&site, &format!("app -appId {} -updatePriority 9", app.trim()))["priority"].take();

    write(" operators", "bob=operators", "7");
    refresh("bob", "-refreshAdminAcls").failure(&["bob is not an administrator", "yarn.admin.acl"]);
    refresh("ann", "-refreshUserToGroupsMappings").success();
    assert_eq!(json(&site, "rmadmin -getGroups bob"), json!({ "bob": ["operators"] }));
    refresh("ann", "-refreshAdminAcls").success();
    refresh("ann", "-refreshClusterMaxPriority").failure(&["ann is not an administrator"]);
    assert_eq!(priority(), 1);
    refresh("bob", "-refreshClusterMaxPriority").success();
    assert_eq!(priority(), 7);

    write(" operators", "bob=operators", "high");
    refresh("bob", "-refreshClusterMaxPriority").failure(&["stay as they were", "core-site.xml"]);
    assert_eq!(priority(), 7);
    refresh("bob", "-refreshServiceAcl").failure(&["does not serve refreshServiceAcls"]);
}

#[test]
fn a_graceful_decommission_says_what_it_waits_for() {
    let site = Site::new(&[]);
    let excluded = site.path().join("excluded");
    fs::write(&excluded, "").unwrap();
    site.write_settings(
        "core-site.xml",
        &[("yarn.resourcemanager.nodes.exclude-path", excluded.to_str().unwrap())],
    );
    let _daemons = (site.start_manager(), site.start_node("node"));
    let node = first_node(&site);
    let app = sleeper(&site, "lingering");

    fs::write(&excluded, &node).unwrap();
    assert_eq!(json(&site, "rmadmin -refreshNodes -g -server"), json!({ "decommissioning": [node] }));
    let mut drain = site.mohair(&["rmadmin", "-refreshNodes", "-g", "3000", "-client"]).start();
    assert!(drain.wait_for_line("Waiting for").contains(&app.to_string()));
    drain.wait_for_line(&format!("Nodes '{node}' are still decommissioning."));
    json(&site, &format!("application -kill {app}"));
    assert!(drain.finish().success().contains("Graceful decommissioning completed in"));
    assert_eq!(json(&site, "node -list -all")[0]["state"], "DECOMMISSIONED");
}
