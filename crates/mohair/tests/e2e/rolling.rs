//! Applications that outlive the keys of their tokens.

use mohair_wire::methods::ALLOCATE;
use mohair_wire::proto::ApplicationSubmissionContext;
use mohair_wire::{Channel, Exception, Login};
use rustix::process::Signal;

use crate::support::java::Clients;
use crate::support::{Run, Running, Site, wait_for};

const INTERVAL: &str = "master-key-rolling-interval-secs";

fn kill(mut manager: Running) {
    manager.signal(Signal::KILL);
    manager.finish();
}

/// Starts a ResourceManager whose keys and liveness expire quickly. Its masters must be running already,
/// since a JVM can take longer to start than they may be silent.
fn start_hasty_manager(site: &Site) -> Running {
    let expiries =
        ["am", "nm"].map(|role| format!("-Dyarn.{role}.liveness-monitor.expiry-interval-ms=10000"));
    let intervals = ["am-rm", "nm", "container"]
        .map(|kind| format!("-Dyarn.resourcemanager.{kind}-tokens.{INTERVAL}=31"));
    site.mohair(&["resourcemanager"]).args(expiries).args(intervals).start()
}

fn wait_for_second_new_keys(manager: &Running) {
    for kind in ["master", "node", "container"] {
        let line = format!("a new key for {kind} tokens is being handed out");
        wait_for(&line, || (manager.stderr().matches(&line).count() >= 2).then_some(()));
    }
}

#[test]
fn our_master_and_javas_start_containers_after_keys_have_rolled_between_restarts() {
    let Some(clients) = Clients::find() else { return };
    let class_path = format!("$HADOOP_CONF_DIR,{}", clients.hadoop_class_path());
    let site = Site::new(&[
        ("yarn.application.classpath", &class_path),
        ("yarn.scheduler.capacity.maximum-am-resource-percent", "1"),
        ("yarn.resourcemanager.connect.retry-interval.ms", "500"),
    ]);
    let manager = site.start_manager();
    let _node = site.start_node("node");
    site.wait_for_nodes(1);
    let unmanaged = ApplicationSubmissionContext { unmanaged_am: Some(true), ..Default::default() };
    let idle = site.query(async |client| client.submit(unmanaged).await);
    let first_token =
        site.wait_for_report(idle, "a token", |report| report.am_rm_token.is_some()).am_rm_token.unwrap();
    let use_first_token = || {
        let channel = Channel::new(site.client().scheduler_address(), Login::Token(first_token.clone()));
        site.block_on(channel.call(ALLOCATE, &Default::default())).unwrap_err().exception()
    };
    assert_ne!(use_first_token(), Some(Exception::InvalidToken));

    // Each job holds one container at a time, so its second starts only after the gate has opened.
    let gate = site.path().join("gate");
    let arrivals = crate::support::public_dir();
    let arrive = format!("touch {}/$CONTAINER_ID", arrivals.path().display());
    let is_open = format!("[ -e {} ]", gate.display());
    let script = format!("{arrive}; until {is_open}; do sleep 0.2; done; echo through");
    let mut ours = site.script("-n 2 --node-limit containers=1", &script).start();
    let mut shell = clients.java(site.conf_dir());
    shell.arg(format!("-Duser.home={}", site.path().display()));
    shell.args(["org.apache.hadoop.yarn.applications.distributedshell.Client", "-jar"]);
    shell.arg(clients.distributed_shell_jar()).args(["-shell_command", &format!("sh -c '{script}'")]);
    shell.args(["-num_containers", "2", "-application_tags", "mohair.node-limit.containers=1"]);
    let mut javas = shell.args(["-master_memory", "512"]).start();

    wait_for("the first containers", || (arrivals.path().read_dir().unwrap().count() == 2).then_some(()));

    kill(manager);
    let manager = start_hasty_manager(&site);
    wait_for_second_new_keys(&manager);
    kill(manager);
    let _manager = site.start_manager();
    assert_eq!(use_first_token(), Some(Exception::InvalidToken));

    std::fs::write(gate, "").unwrap();
    assert_eq!(ours.finish().success(), "through\nthrough\n");
    javas.finish().success();
}

#[test]
fn an_interval_too_short_for_everyone_to_hear_of_a_key_is_refused() {
    let key = format!("yarn.resourcemanager.nm-tokens.{INTERVAL}");
    let refused = Site::new(&[(&key, "1800")]).mohair(&["resourcemanager"]).finish();
    refused.failure(&[&key, "write more than 1800", "yarn.nm.liveness-monitor.expiry-interval-ms"]);
}
