//! What a standby does, and how operators and Hadoop's own programs deal with a pair.

use std::net::TcpStream;

use mohair_conf::Port;
use mohair_wire::proto::HaServiceState::{Active, Standby};
use rustix::process::Signal;

use super::{IDS, Pair, gate, kill, open_gate, pair_site, state_of, wait_until_active};
use crate::support::java::Clients;
use crate::support::{Finished, OtherUser, Run, Site, wait_for};
use crate::web::Web;

const ELECTION: &str = "/yarn-leader-election/pair";

fn rmadmin(site: &Site, line: &str) -> Finished {
    site.mohair(&["rmadmin"]).args(line.split(' ')).finish()
}

fn address(site: &Site, port: Port, id: &str) -> String {
    site.conf().manager(port, id).unwrap().value.to_string()
}

#[test]
fn a_standby_points_at_the_active_one_and_takes_over_when_told_or_needed() {
    let Some(mut pair) = Pair::new(&[]) else { return };
    let [first, mut second] = pair.start_both();
    let site = &pair.site;
    let _node = site.start_node("node");
    let mut job = site.script("", &format!("echo started; {}; exit 5", gate(site, "end"))).start();
    job.wait_for_line("started");
    standby_describes_itself_and_redirects(site);
    let election = pair.zookeeper.tree(None, ELECTION);
    for name in ["ActiveStandbyElectorLock", "ActiveBreadCrumb"] {
        assert_eq!(election[&format!("{ELECTION}/{name}")], b"\x0a\x04pair\x12\x03rm1");
    }

    rmadmin(site, "-transitionToStandby rm1").failure(&["--forcemanual"]);
    rmadmin(site, "-transitionToActive --forcemanual rm2").failure(&["rm1 is already active"]);
    rmadmin(site, "-getServiceState rm3").failure(&["one of rm1, rm2"]);
    rmadmin(site, "-transitionToActive --forcemanual --forceactive rm2").success();
    assert_eq!(IDS.map(|id| state_of(site, id)), [Standby, Active]);
    rmadmin(site, "-transitionToStandby --forcemanual rm2").success();
    wait_until_active(site, "rm1");

    // Every command tries the frozen ResourceManager first, which accepts the connection and never answers.
    first.signal(Signal::STOP);
    site.mohair(&["why", &site_job(site)]).finish().success();
    rmadmin(site, "-refreshQueues").success();
    site.run("", "true").success();
    first.signal(Signal::CONT);

    second.signal(Signal::TERM);
    second.finish().success();
    wait_until_active(site, "rm1");
    assert!(
        rmadmin(site, "-getAllServiceState").success().lines().nth(1).unwrap().contains("Failed to connect")
    );

    kill(&mut pair.zookeeper.process);
    wait_for("the lease to end", || {
        (rmadmin(site, "-checkHealth rm1").stderr.contains("cannot use ZooKeeper")).then_some(())
    });
    assert_eq!(Web(address(site, Port::Web, "rm1")).get("/cluster").status, 503);
    pair.zookeeper.start_again();
    open_gate(site, "end");
    assert_eq!(job.finish().code, 5);
}

fn site_job(site: &Site) -> String {
    let listed = site.mohair(&["application", "-list", "--json"]).finish().success();
    listed.split('"').find(|word| word.starts_with("application_")).unwrap().to_owned()
}

fn standby_describes_itself_and_redirects(site: &Site) {
    let [active, standby] = IDS.map(|id| Web(address(site, Port::Web, id)));
    assert_eq!(
        [&active, &standby].map(|web| web.read("/info")["clusterInfo"]["haState"].clone()),
        ["ACTIVE", "STANDBY"]
    );
    assert_eq!([&active, &standby].map(|web| web.get("/isActive").status), [200, 405]);
    for (server, is_active, state) in [(&active, 1, "active"), (&standby, 0, "standby")] {
        assert!(server.get("/metrics").body.contains(&format!("\nmohair_manager_active {is_active}\n")));
        assert!(server.get("/jmx?qry=*:name=RMInfo,*").body.contains(&format!(r#""State" : "{state}""#)));
    }
    for (method, path) in
        [("GET", "/ws/v1/cluster/apps?states=RUNNING"), ("POST", "/ws/v1/cluster/apps"), ("GET", "/")]
    {
        let reply = standby.send(method, path, &[], "");
        assert_eq!(
            (reply.status, reply.header("Location")),
            (307, Some(&*format!("http://{}{path}", active.0)))
        );
    }
    assert!(TcpStream::connect(address(site, Port::Client, "rm2")).is_err());

    let states: Vec<_> = IDS
        .iter()
        .zip(["active", "standby"])
        .map(|(id, state)| format!("{:<50} {state:<10}\n", address(site, Port::Admin, id)))
        .collect();
    assert_eq!(rmadmin(site, "-getAllServiceState").success(), states.concat());
    rmadmin(site, "-checkHealth rm2").success();
    rmadmin(site, "-Dyarn.resourcemanager.ha.id=rm2 -refreshQueues").success();
    if let Some(stranger) = OtherUser::find() {
        let mut command = stranger.mohair();
        command.env("HADOOP_CONF_DIR", site.conf_dir()).args([
            "rmadmin",
            "-transitionToActive",
            "--forcemanual",
            "rm2",
        ]);
        command.finish().failure(&["serves only its owner"]);
    }
}

#[test]
fn hadoops_commands_and_node_follow_a_pair_that_is_switched_by_hand() {
    let Some(clients) = Clients::find() else { return };
    let Some(pair) = Pair::new(&[("yarn.resourcemanager.ha.automatic-failover.enabled", "false")]) else {
        return;
    };
    let [mut first, _second] = IDS.map(|id| pair.start(id));
    let site = &pair.site;
    let _node = site.start_hadoop_node(&clients, &[]);
    let theirs =
        |class, line: &str| clients.yarn(site.conf_dir(), class).args(line.split(' ')).finish().success();
    assert_eq!(theirs("RMAdminCLI", "-getServiceState rm1"), "standby\n");
    theirs("RMAdminCLI", "-transitionToActive rm1");
    site.wait_for_nodes(1);
    let started = site.path().join("started");
    let script = format!("echo $CONTAINER_ID >> {}; {}; exit 5", started.display(), gate(site, "end"));
    let mut job = site.script("", &script).start();
    wait_for("the container", || started.exists().then_some(()));

    theirs("RMAdminCLI", "-transitionToStandby rm1");
    assert_eq!(IDS.map(|id| state_of(site, id)), [Standby, Standby]);
    rmadmin(site, "-transitionToActive rm2").success();
    let states = theirs("RMAdminCLI", "-getAllServiceState");
    assert_eq!(states.split_whitespace().skip(1).step_by(2).collect::<Vec<_>>(), ["standby", "active"]);
    theirs("RMAdminCLI", "-refreshQueues");
    kill(&mut first);
    assert!(theirs("ApplicationCLI", "application -list").contains(&site_job(site)));
    site.wait_for_nodes(1);
    open_gate(site, "end");
    assert_eq!((job.finish().code, std::fs::read_to_string(started).unwrap().lines().count()), (5, 1));
}

#[test]
fn a_bad_setting_is_named_by_check_and_stops_start_up() {
    let hosts = ["${yarn.resourcemanager.hostname}", "127.0.0.1"];
    let site = pair_site(hosts, "${yarn.resourcemanager.hostname}", &[]);
    assert!(site.mohair(&["check"]).finish().success().contains("whoever reaches ZooKeeper"));
    site.mohair(&["resourcemanager"]).finish().failure(&["several of these", "yarn.resourcemanager.ha.id"]);
    for (setting, complaint) in [
        ("yarn.resourcemanager.ha.rm-ids=rm1", "at least two"),
        ("yarn.resourcemanager.ha.rm-ids=rm1,rm3", "yarn.resourcemanager.hostname.rm3"),
        ("yarn.resourcemanager.ha.id=rm3", "is not in"),
        ("yarn.resourcemanager.hostname.rm1=127.0.0.1", "are both at"),
        ("yarn.resourcemanager.cluster-id=", "the cluster's name"),
        ("yarn.resourcemanager.zk-address=zk:port", "is not ZooKeeper's address"),
        ("yarn.resourcemanager.zk-state-store.parent-path=rmstore", "is not a znode's path"),
        ("yarn.resourcemanager.zk-acl=world:anyone:all", "SCHEME:ID:PERMISSIONS"),
        ("hadoop.zk.auth=secret", "digest:USER:PASSWORD"),
        ("hadoop.zk.timeout-ms=10", "no usable timeout"),
        ("yarn.resourcemanager.zk-client-ssl.enabled=true", "TLS"),
    ] {
        let checked = site.mohair(&["check", "-D", setting]).finish();
        assert!(checked.code == 1 && checked.stdout.contains(complaint), "{setting}: {checked:?}");
        let refused = site.mohair(&["resourcemanager", "-D", setting]).finish().failure(&[complaint]);
        assert!(!refused.stderr.contains("secret"), "{refused:?}");
    }
    let no_retries = ["resourcemanager", "-Dyarn.resourcemanager.ha.id=rm1", "-Dhadoop.zk.num-retries=0"];
    site.mohair(&no_retries)
        .finish()
        .failure(&["cannot use ZooKeeper at", "yarn.resourcemanager.zk-address"]);
}

#[test]
fn a_node_that_dies_during_a_failover_is_lost_after_its_expiry() {
    let Some(pair) = Pair::new(&[("yarn.nm.liveness-monitor.expiry-interval-ms", "4000")]) else { return };
    let [mut first, _second] = pair.start_both();
    let site = &pair.site;
    let mut node = site.start_node("node");
    site.wait_for_nodes(1);
    kill(&mut first);
    kill(&mut node);
    wait_until_active(site, "rm2");
    wait_for("the node to be lost", || {
        let nodes = site.query(async |client| client.nodes().await);
        assert_eq!(nodes.len(), 1);
        (nodes[0].node_state().as_str_name() == "NS_LOST").then_some(())
    });
}
