//! Daemons on several hosts, whose names and addresses are wrong, missing or changing.

use std::fs;
use std::io::ErrorKind;
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use mohair_client::proto::{HaServiceState, NodeReport, NodeState};
use mohair_model::NodeId;
use mohair_wire::convert::required;
use mohair_wire::methods::GET_SERVICE_STATUS;
use rustix::process::Signal;

use crate::support::network::hosts::{Host, with_hosts};
use crate::support::zookeeper::ZooKeeper;
use crate::support::{Run, Running, Site, is_alive, wait_for};
use crate::web::Web;

const ALLOW_ROOT: &str = "mohair.security.allow-root-containers";

/// A site whose ResourceManager is on the host `manager`.
fn site_with(settings: &[(&str, &str)]) -> Site {
    Site::new(&[&[("yarn.resourcemanager.hostname", "manager"), (ALLOW_ROOT, "true")], settings].concat())
}

fn start_manager(host: &Host, site: &Site) -> Running {
    let mut manager = host.enter(&site.mohair(&["resourcemanager"])).start();
    manager.wait_for_line("ResourceManager is listening");
    manager
}

fn start_node(host: &Host, site: &Site, flags: &[&str]) -> Running {
    let dir = format!("-Dhadoop.tmp.dir={}", site.path().join(host.name()).display());
    host.enter(site.mohair(&["nodemanager", &dir]).args(flags)).start()
}

/// Gives `host` Debian's line for its own name, as line 2, and true lines for the `others`.
fn write_debian_hosts_file(host: &Host, others: &[&Host]) {
    let mut lines = vec![format!("127.0.1.1\t{0}.example.com {0}", host.name())];
    lines.extend(others.iter().map(|other| other.hosts_line()));
    host.write_hosts_file(&lines);
}

fn nodes(site: &Site) -> Vec<NodeReport> {
    site.query(async |client| client.nodes().await)
}

fn id_of(node: &NodeReport) -> NodeId {
    required(&node.node_id).unwrap()
}

#[track_caller]
fn wait_for_health_report(site: &Site, holds: impl Fn(&str) -> bool) -> NodeReport {
    wait_for("the node's health report", || nodes(site).pop().filter(|node| holds(node.health_report())))
}

/// A job that prints `done` and succeeds once [`open_gate`] has been called.
fn start_gated_job(site: &Site) -> Running {
    let gate = site.path().join("gate");
    let script = format!("echo started; until [ -e {} ]; do sleep 0.05; done; echo done", gate.display());
    let mut job = site.script("", &script).start();
    job.wait_for_line("started");
    job
}

fn open_gate(site: &Site) {
    fs::write(site.path().join("gate"), "").unwrap();
}

#[test]
fn a_job_runs_across_hosts_that_the_test_can_cut_off_move_and_kill() {
    with_hosts(["manager", "worker"], |own, [manager, worker]| {
        let site = site_with(&[]);
        let _manager = start_manager(manager, &site);
        let node = start_node(worker, &site, &[]);
        site.wait_for_nodes(1);
        assert_eq!(site.run("", "hostname").success(), "worker\n");
        drop(node);

        let connect = || {
            let attempt = TcpStream::connect_timeout(&(worker.address(), 1).into(), Duration::from_secs(1));
            attempt.unwrap_err().kind()
        };
        own.drop_packets(worker);
        assert_eq!(connect(), ErrorKind::TimedOut);
        own.restore_packets(worker);
        assert_eq!(connect(), ErrorKind::ConnectionRefused);
        worker.change_address(99);
        assert_eq!(connect(), ErrorKind::ConnectionRefused);

        own.write_hosts_file(&[]);
        assert!(TcpListener::bind((own.name(), 0)).is_err());

        let stray = worker.command("sh").args(["-c", "sleep 600 & echo $!"]).finish().success();
        worker.kill_processes();
        assert!(!is_alive(&stray));
    });
}

#[test]
fn daemons_whose_own_names_lead_to_loopback_are_reached_from_other_hosts() {
    with_hosts(["manager", "named", "unnamed"], |_, [manager, named, unnamed]| {
        write_debian_hosts_file(manager, &[named, unnamed]);
        write_debian_hosts_file(named, &[manager]);
        write_debian_hosts_file(unnamed, &[manager]);
        let site = site_with(&[("yarn.nodemanager.resource.memory-mb", "1024")]);
        let mut daemon = start_manager(manager, &site);
        daemon.wait_for_line("\"127.0.1.1 manager.example.com manager\" at /etc/hosts:2");
        let _nodes = [
            start_node(manager, &site, &[]),
            start_node(named, &site, &["-Dyarn.nodemanager.hostname=named"]),
            start_node(unnamed, &site, &[]),
        ];
        site.wait_for_nodes(3);

        // Each node has room for one, and none ends before all have started.
        let dir = site.path().join("started");
        fs::create_dir(&dir).unwrap();
        let script = format!(
            "cd {}; touch $(hostname); until [ $(ls | wc -l) = 3 ]; do sleep 0.05; done",
            dir.display()
        );
        site.run("-n 3", &script).success();
        for node in nodes(&site) {
            assert_eq!(Web(node.http_address().to_owned()).get("/ws/v1/node/info").status, 200);
        }
        let report = manager.enter(&site.mohair(&["doctor"])).finish().success();
        assert!(
            report.contains("/etc/hosts:2") && report.contains("yarn.resourcemanager.hostname"),
            "{report}"
        );
    });
}

#[test]
fn one_machine_whose_name_leads_to_loopback_works_without_a_network() {
    with_hosts(["manager"], |_, [manager]| {
        write_debian_hosts_file(manager, &[]);
        manager.ip("address flush dev eth0");
        for allows_root in ["true", "false"] {
            let site = site_with(&[(ALLOW_ROOT, allows_root)]);
            let _manager = start_manager(manager, &site);
            let _node = start_node(manager, &site, &[]);
            assert_eq!(manager.enter(&site.script("", "echo ran")).finish().success(), "ran\n");
        }
    });
}

#[test]
fn a_standby_whose_name_leads_to_loopback_serves_other_hosts_or_does_not_start() {
    with_hosts(["manager", "standby"], |own, [manager, standby]| {
        let Some(_zookeeper) = ZooKeeper::start(&own.address().to_string()) else { return };
        write_debian_hosts_file(standby, &[manager]);
        let site = site_with(&[
            ("yarn.resourcemanager.ha.enabled", "true"),
            ("yarn.resourcemanager.ha.rm-ids", "rm1,rm2"),
            ("yarn.resourcemanager.cluster-id", "pair"),
            ("yarn.resourcemanager.hostname.rm1", "manager"),
            ("yarn.resourcemanager.hostname.rm2", "standby"),
            ("hadoop.zk.address", "test:2181"),
        ]);
        let only_owner = site.mohair(&["resourcemanager", &format!("-D{ALLOW_ROOT}=false")]);
        standby.enter(&only_owner).finish().failure(&["/etc/hosts:2", "rm1 is on another host"]);

        // ZooKeeper's name does not resolve at first.
        let mut daemon = start_manager(standby, &site);
        daemon.wait_for_line("cannot use ZooKeeper");
        write_debian_hosts_file(standby, &[manager, own]);
        daemon.wait_for_line("is active");
        let status = site.query(async |client| {
            client.administering("rm2")?.call(GET_SERVICE_STATUS, Default::default()).await
        });
        assert_eq!(status.state(), HaServiceState::Active);
        assert!(nodes(&site).is_empty());
    });
}

#[test]
fn a_node_that_restarts_while_its_name_does_not_resolve_keeps_its_id_and_containers() {
    for flags in [&[][..], &["-Dyarn.nodemanager.hostname=worker"]] {
        with_hosts(["manager", "worker"], |_, [manager, worker]| {
            let site = site_with(&[]);
            let _manager = start_manager(manager, &site);
            let mut node = start_node(worker, &site, flags);
            let mut job = start_gated_job(&site);
            node.signal(Signal::KILL);
            node.finish();
            worker.write_hosts_file(&[manager.hosts_line()]);

            let mut node = start_node(worker, &site, flags);
            node.wait_for_line("has registered");
            let hosts: Vec<_> = nodes(&site).iter().map(|node| id_of(node).host.to_string()).collect();
            assert_eq!(hosts, ["worker"]);
            open_gate(&site);
            assert_eq!(job.finish().success(), "started\ndone\n");
        });
    }
}

#[test]
fn a_node_waits_for_the_name_of_the_manager_to_resolve() {
    with_hosts(["manager", "worker"], |_, [manager, worker]| {
        let site = site_with(&[]);
        let _manager = start_manager(manager, &site);
        worker.write_hosts_file(&[worker.hosts_line()]);
        let no_wait = ["-Dyarn.resourcemanager.connect.max-wait.ms=0"];
        start_node(worker, &site, &no_wait).finish().failure(&["manager", "yarn.resourcemanager.hostname"]);

        let mut stopped = start_node(worker, &site, &[]);
        stopped.wait_for_line("waiting for the network");
        stopped.signal(Signal::TERM);
        stopped.finish().success();

        let mut node = start_node(worker, &site, &[]);
        node.wait_for_line("waiting for the network");
        worker.write_hosts_file(&[worker.hosts_line(), manager.hosts_line()]);
        assert_eq!(site.run("", "hostname").success(), "worker\n");
    });
}

#[test]
fn a_node_that_goes_by_name_listens_again_at_its_new_address() {
    with_hosts(["manager", "worker"], |own, [manager, worker]| {
        let site = site_with(&[]);
        let _manager = start_manager(manager, &site);
        let mut node = start_node(worker, &site, &[]);
        node.wait_for_line("has registered");
        worker.change_address(99);
        // The worker's own file stays as it was.
        for host in [own, manager] {
            host.write_hosts_file(&[manager.hosts_line(), worker.hosts_line()]);
        }
        node.wait_for_line("listens on 10.0.0.99");
        assert_eq!(site.run("", "hostname").success(), "worker\n");
        assert_eq!(Web(nodes(&site)[0].http_address().to_owned()).get("/ws/v1/node/info").status, 200);
    });
}

#[test]
fn a_node_that_goes_by_an_address_which_it_lost_is_set_aside_until_that_returns() {
    with_hosts(["manager", "worker"], |_, [manager, worker]| {
        write_debian_hosts_file(worker, &[manager]);
        let site = site_with(&[]);
        let _manager = start_manager(manager, &site);
        let _node = start_node(worker, &site, &[]);
        let mut job = start_gated_job(&site);
        worker.change_address(99);
        wait_for_health_report(&site, |text| text.contains("10.0.0.12, which its machine no longer has"));
        worker.change_address(12);
        wait_for_health_report(&site, str::is_empty);
        open_gate(&site);
        assert_eq!(job.finish().success(), "started\ndone\n");
    });
}

#[test]
fn a_node_to_which_there_is_no_route_is_set_aside_until_there_is_one() {
    with_hosts(["manager", "worker"], |own, [manager, worker]| {
        let site = site_with(&[]);
        worker.ip("address add 10.7.0.1/24 dev eth0");
        let _manager = start_manager(manager, &site);
        let _node = start_node(worker, &site, &["-Dyarn.nodemanager.hostname=10.7.0.1"]);
        wait_for_health_report(&site, |text| {
            text.contains("set aside") && text.contains("cannot reach it at 10.7.0.1")
        });

        let mut job = site.script("--name held", "hostname").start();
        let id = site.application_named("held").to_string();
        let why = || site.mohair(&["why", &id]).finish().success();
        wait_for("the reason for the wait", || why().contains("cannot reach it").then_some(()));
        for host in [own, manager] {
            host.ip("route add 10.7.0.0/24 dev eth0");
        }
        assert_eq!(job.finish().success(), "worker\n");
    });
}

#[test]
fn a_node_to_which_only_the_manager_has_a_route_is_set_aside_when_masters_give_up_on_it() {
    with_hosts(["manager", "near", "far"], |own, [manager, near, far]| {
        let site = site_with(&[
            ("mohair.resourcemanager.suspect.failed-applications", "2"),
            ("yarn.scheduler.capacity.maximum-am-resource-percent", "1"),
        ]);
        own.ip(&format!("route add unreachable {}", far.address()));
        let _manager = start_manager(manager, &site);
        let _nodes = [
            start_node(near, &site, &["-Dyarn.nodemanager.resource.memory-mb=1024"]),
            start_node(far, &site, &[]),
        ];
        site.wait_for_nodes(2);
        let _jobs = [(); 2].map(|()| site.script("-n 2", "exec sleep 600").start());
        let is_set_aside = |node: &NodeReport| node.health_report().contains("set aside");
        let node = wait_for("a node to be set aside", || nodes(&site).into_iter().find(is_set_aside));
        assert!(node.health_report().contains("cannot reach far:"), "{node:?}");
    });
}

#[test]
fn the_files_of_hosts_match_a_node_by_name_or_address_whichever_it_goes_by() {
    with_hosts(["manager", "one", "two"], |_, [manager, one, two]| {
        let site = site_with(&[
            ("yarn.resourcemanager.nodes.include-path", "included"),
            ("yarn.resourcemanager.nodes.exclude-path", "excluded"),
        ]);
        write_debian_hosts_file(manager, &[one, two]);
        let all = format!("manager\nONE\n{}\n", two.address());
        fs::write(site.conf_dir().join("included"), &all).unwrap();
        let _manager = start_manager(manager, &site);
        let by_address = |host: &Host| {
            start_node(host, &site, &[&format!("-Dyarn.nodemanager.hostname={}", host.address())])
        };
        let _nodes = [by_address(manager), by_address(one), start_node(two, &site, &[])];
        site.wait_for_nodes(3);

        fs::write(site.conf_dir().join("excluded"), &all).unwrap();
        site.mohair(&["rmadmin", "-refreshNodes"]).finish().success();
        let states: Vec<_> = nodes(&site).iter().map(NodeReport::node_state).collect();
        assert_eq!(states, [NodeState::NsDecommissioned; 3]);
    });
}
