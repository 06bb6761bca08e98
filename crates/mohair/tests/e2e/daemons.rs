//! The daemons as separate processes: starting, stopping, falling silent, and whom they serve.

mod addresses;
mod log;
mod protections;
mod state_dir;

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use mohair_client::proto::{DecommissionType, NodeState, RefreshNodesRequest, YarnApplicationState};
use mohair_wire::methods::REFRESH_NODES;
use mohair_wire::{Channel, Login};
use rustix::process::Signal;

use crate::support::{Cluster, OtherUser, Run, Site, is_alive, is_root, mohair, wait_for};

#[test]
fn a_node_may_start_first_and_outlives_a_manager_that_lost_its_state() {
    let site = Site::new(&[]);
    let _node = site.start_node("a");
    let mut manager = site.start_manager();
    let mut run = site.script("", "echo pid $$; exec sleep 600").start();
    let pid = run.wait_for_line("pid").replace("pid ", "");

    manager.signal(Signal::KILL);
    manager.finish();
    // The manager's state is removed, since with it the container would be kept running.
    fs::remove_dir_all(site.path().join("mohair-manager")).unwrap();
    let _manager = site.start_manager();
    wait_for("the orphaned container to be stopped", || (!is_alive(&pid)).then_some(()));
    assert_ne!(run.finish().code, 0);
    assert_eq!(site.run("", "echo again").success(), "again\n");
}

#[test]
fn a_node_that_stops_says_so_and_one_that_is_silent_expires() {
    let site = Site::new(&[
        ("yarn.nm.liveness-monitor.expiry-interval-ms", "8000"),
        ("yarn.resourcemanager.nodemanagers.heartbeat-interval-ms", "200"),
    ]);
    let _manager = site.start_manager();
    for (name, signal, cause) in
        [("a", Signal::INT, "shut down"), ("b", Signal::KILL, "was lost with its node")]
    {
        let node = site.start_node(name);
        let mut run = site.script("", "echo started; exec sleep 600").start();
        run.wait_for_line("started");
        node.signal(signal);
        run.finish().failure(&[cause]);
        site.wait_for_nodes(0);
    }
    let mut states: Vec<_> =
        site.query(async |client| client.nodes().await).iter().map(|node| node.node_state()).collect();
    states.sort();
    assert_eq!(states, [NodeState::NsLost, NodeState::NsShutdown]);
}

#[test]
fn the_application_of_a_vanished_run_ends() {
    let cluster = Cluster::up("-Dyarn.am.liveness-monitor.expiry-interval-ms=8000");
    let mut run = cluster.script("--name orphan", "echo pid $$; exec sleep 600").start();
    let pid = run.wait_for_line("pid").replace("pid ", "");
    run.signal(Signal::KILL);
    let report = cluster
        .wait_for_report(cluster.application_named("orphan"), "its end", |report| report.finish_time() > 0);
    assert_eq!(report.yarn_application_state(), YarnApplicationState::Failed);
    assert!(report.diagnostics().contains("yarn.am.liveness-monitor.expiry-interval-ms"), "{report:?}");
    wait_for("the container to end", || (!is_alive(&pid)).then_some(()));
}

#[test]
fn a_port_in_use_stops_start_up_with_its_key() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    for (daemon, key) in [
        ("resourcemanager", "yarn.resourcemanager.scheduler.address"),
        ("nodemanager", "yarn.nodemanager.address"),
    ] {
        Site::new(&[(key, &address)]).mohair(&[daemon]).finish().failure(&[key, &address, "yarn-site.xml:"]);
    }
}

#[test]
fn a_broken_file_stops_start_up_with_its_line() {
    let site = Site::new(&[]);
    fs::write(site.conf_dir().join("yarn-site.xml"), "<configuration>\n<property>\n</name>\n").unwrap();
    for command in [&["resourcemanager"][..], &["nodemanager"], &["up"], &["run", "true"]] {
        site.mohair(command).finish().failure(&["yarn-site.xml:3"]);
    }
}

#[test]
fn an_absent_manager_is_named_with_the_key_that_places_it() {
    Site::new(&[]).run("", "true").failure(&["cannot reach", ":8032", "yarn.resourcemanager.hostname"]);
}

#[test]
fn garbage_on_a_port_ends_only_that_connection() {
    let cluster = Cluster::up("");
    let node = cluster.query(async |client| client.nodes().await).remove(0).node_id.unwrap();
    let keys = ["address", "scheduler.address", "resource-tracker.address", "admin.address"];
    let ports =
        keys.map(|key| cluster.conf().address(&format!("yarn.resourcemanager.{key}"), 0).unwrap().value.port);
    for port in ports.into_iter().chain([node.port() as u16]) {
        for garbage in [
            &b"GET / HTTP/1.0\r\n\r\n"[..],
            b"hrpc\x09\0\0\x7f\xff\xff\xff",
            b"hrpc\x09\0\xdf\0\0\0\x02\x09\x09",
        ] {
            let mut socket = TcpStream::connect(("127.0.0.1", port)).unwrap();
            let mut reply = Vec::new();
            socket.set_read_timeout(Some(crate::support::DEADLINE)).unwrap();
            socket.write_all(garbage).unwrap();
            socket.read_to_end(&mut reply).unwrap();
            assert!(String::from_utf8_lossy(&reply).contains("org.apache.hadoop."), "{reply:?}");
        }
    }
    cluster.run("", "true").success();
}

#[test]
fn a_local_cluster_and_a_root_manager_serve_only_their_owner() {
    let Some(stranger) = OtherUser::find() else { return };
    let cluster = Cluster::up("");
    let site = Site::new(&[]);
    let _manager = site.start_manager();
    for conf_dir in [cluster.conf_dir(), site.conf_dir()] {
        let own_dir = format!("-Dhadoop.tmp.dir={}/stranger", site.path().display());
        fs::create_dir_all(site.path().join("stranger")).unwrap();
        std::os::unix::fs::chown(site.path().join("stranger"), Some(65534), None).unwrap();
        for args in [&["run", "true"][..], &["rmadmin", "-refreshQueues"], &["nodemanager", &own_dir]] {
            let mut command = stranger.mohair();
            command.env("HADOOP_CONF_DIR", conf_dir).env("HADOOP_USER_NAME", "root").args(args);
            command.finish().failure(&["serves only"]);
        }
    }
}

#[test]
fn root_containers_beyond_loopback_need_the_risk_accepted() {
    if !is_root("a daemon that runs containers as root") {
        return;
    }
    for (daemon, key) in
        [("resourcemanager", "yarn.resourcemanager.bind-host"), ("nodemanager", "yarn.nodemanager.bind-host")]
    {
        // The daemon runs in an empty network namespace, in case it does listen.
        let site = Site::new(&[(key, "0.0.0.0")]);
        let mut command = crate::support::unconfigured("unshare");
        command.env("HADOOP_CONF_DIR", site.conf_dir()).args(["--net", env!("CARGO_BIN_EXE_mohair"), daemon]);
        command.finish().failure(&[key, "mohair.security.allow-root-containers"]);
    }
}

#[test]
fn up_keeps_its_dir_to_itself_and_replaces_only_its_own_files() {
    let mut cluster = Cluster::up("");
    let again = || {
        let mut command = mohair();
        command.arg("up").arg("--dir").arg(cluster.path().join("cluster"));
        command
    };
    let mut second = again();
    let mut third = again();
    let mut fourth = again();
    second.finish().failure(&["another cluster is running"]);
    cluster.process.signal(Signal::INT);
    cluster.process.finish().success();

    let mut restarted = third.start();
    restarted.wait_for_line("Mohair is up");
    cluster.run("", "true").success();
    drop(restarted);

    cluster.write_settings("yarn-site.xml", &[("yarn.acl.enable", "true")]);
    fourth.finish().failure(&["yarn-site.xml was not written by"]);
    assert!(cluster.conf().flag("yarn.acl.enable").value);
}

#[test]
fn a_draining_node_says_what_it_waits_for_and_then_leaves() {
    let site = Site::new(&[("yarn.resourcemanager.nodes.exclude-path", "excluded")]);
    let _manager = site.start_manager();
    let mut node = site.start_node("a");
    let gate = site.path().join("gate");
    let script = format!("echo started; until [ -e {} ]; do sleep 0.05; done", gate.display());
    let mut job = site.script("--name last", &script).start();
    job.wait_for_line("started");
    let admin = Channel::new(
        site.conf().address("yarn.resourcemanager.admin.address", 0).unwrap().value,
        Login::User("root".into()),
    );
    let graceful = RefreshNodesRequest {
        decommission_type: Some(DecommissionType::Graceful.into()),
        decommission_timeout: None,
    };
    let refresh = |hosts| {
        fs::write(site.conf_dir().join("excluded"), hosts).unwrap();
        site.block_on(admin.call(REFRESH_NODES, &graceful)).unwrap();
        site.query(async |client| client.nodes().await).remove(0)
    };

    let draining = refresh("127.0.0.1");
    assert_eq!(draining.node_state(), NodeState::NsDecommissioning);
    let awaited = format!("1 container, {}", site.application_named("last"));
    assert!(draining.health_report().contains(&awaited), "{draining:?}");
    assert_eq!(refresh("").node_state(), NodeState::NsRunning);
    refresh("127.0.0.1");
    fs::write(gate, "").unwrap();
    job.finish().success();
    assert!(node.finish().stderr.contains("was decommissioned"));
    site.start_node("a").finish().failure(&["may not join", "excluded:1"]);
}
