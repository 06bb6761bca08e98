//! What a node tells its ResourceManager, and how it takes orders.

use std::time::Duration;

use mohair_model::ExitCause;
use mohair_wire::methods::START_CONTAINERS;
use mohair_wire::proto::*;
use mohair_wire::token::Key;
use mohair_wire::{Channel, Exception, Login};
use rustix::process::Signal;
use tokio::time::timeout;

use super::manager::ScriptedManager;
use super::rig::{APPLICATION, NodeRig, TestContainer, assert_says, first_failure};
use crate::support::{Site, is_alive, is_root, wait_for};

const SLEEPER: &str = "echo $$; exec sleep 600";

fn resync() -> NodeHeartbeatResponse {
    NodeHeartbeatResponse { node_action: Some(NodeAction::Resync.into()), ..Default::default() }
}

#[test]
fn a_node_registers_its_size_and_what_it_enforces() {
    let rig = NodeRig::new(&[
        ("yarn.resource-types", "licences"),
        ("yarn.nodemanager.resource-type.licences", "3"),
        ("mohair.node.cgroups.enabled", "false"),
    ]);
    let registration = rig.registration();
    let size = registration.resource.unwrap();
    assert_eq!((size.memory(), size.virtual_cores(), size.resource_value_map[0].value()), (8192, 8, 3));
    let enforcement = registration.enforcement.unwrap();
    assert_eq!(enforcement.summary(), "memory by polling");
    assert_says(enforcement.shortfall(), &["CPU"]);
}

#[test]
fn an_exit_is_told_once_for_each_registration_until_it_is_acknowledged() {
    let rig = NodeRig::new(&[]);
    rig.manager.state().interval_ms = 10;
    rig.order(Default::default());
    let id = rig.start(&rig.script("true"));
    rig.exit(id);
    rig.order(resync());
    assert_eq!(rig.registration().container_statuses.len(), 1);
    let beats = rig.manager.state().heartbeats.len();
    wait_for("more heartbeats", || (rig.manager.state().heartbeats.len() > beats + 5).then_some(()));
    assert_eq!(rig.statuses(id).iter().filter_map(ContainerStatus::exit).count(), 1);

    rig.order(NodeHeartbeatResponse {
        containers_to_be_removed_from_nm: vec![id.into()],
        ..Default::default()
    });
    rig.order(resync());
    assert_eq!(rig.registration().container_statuses, []);
}

#[test]
fn no_start_slips_between_a_registration_and_its_reply() {
    let rig = NodeRig::new(&[]);
    let mut early = rig.script(SLEEPER);
    let late = rig.script("true");
    let asked = Resource { memory: Some(200), virtual_cores: Some(4), ..Default::default() };
    early.grant.asked = Some(asked.clone());
    early.grant.cpu_weight_milli = Some(4000);
    rig.start(&early);

    let registration_lock = rig.manager.registration_lock.blocking_lock();
    rig.manager.state().identifier = 2;
    rig.manager.order(resync());
    wait_for("a new registration", || (rig.manager.state().registrations.len() == 2).then_some(()));
    let listed = rig.registration().container_statuses.remove(0);
    assert_eq!((listed.asked, listed.cpu_weight_milli), (Some(asked), Some(4000)));

    let start = StartContainerRequest {
        container_launch_context: Some(late.context.clone()),
        container_token: Some(rig.sign(&late.grant)),
    };
    let request = StartContainersRequest { start_container_request: vec![start] };
    let channel = Channel::new(rig.id(), Login::Token(rig.node_token(late.id().attempt, &rig.id())));
    let mut reply = std::pin::pin!(channel.call(START_CONTAINERS, &request));
    assert!(rig.site.block_on(async { timeout(Duration::from_millis(300), &mut reply).await }).is_err());
    drop(registration_lock);
    let refusal = first_failure(rig.site.block_on(reply).unwrap().failed_requests).unwrap_err();
    assert_eq!(refusal.exception, Exception::InvalidContainer);
    assert_says(refusal, &["previous ResourceManager"]);
    // This container's token is just as old, but the container has already started.
    rig.start(&early);
}

#[test]
fn usage_is_reported_while_a_container_runs_and_when_it_ends() {
    let rig = NodeRig::new(&[("yarn.nodemanager.container-monitor.interval-ms", "20")]);
    rig.manager.state().interval_ms = 20;
    rig.order(Default::default());
    let id = rig.start(&rig.script("x=$(head -c 20M /dev/zero | tr '\\0' x); sleep 600"));
    wait_for("its usage", || {
        let usage = rig.statuses(id).pop()?.usage?;
        (usage.cpu_ms() > 0 && usage.memory_bytes() >= 20 << 20).then_some(())
    });
    rig.stop(id.attempt, id).unwrap();
    assert!(rig.exit(id).usage.unwrap().peak_memory_bytes >= 20 << 20);
}

#[test]
fn a_container_that_was_written_off_before_it_came_never_starts() {
    let rig = NodeRig::new(&[]);
    let job = rig.script("true");
    rig.order(NodeHeartbeatResponse { containers_to_cleanup: vec![job.id().into()], ..Default::default() });
    assert_eq!(rig.exit(job.id()).status, -106);
    let start = |job: &TestContainer| rig.try_start(job.id().attempt, rig.sign(&job.grant), job);
    assert_says(start(&job).unwrap_err(), &["stopped by the ResourceManager"]);

    rig.end_application(APPLICATION);
    assert_says(start(&rig.script("true")).unwrap_err(), &["application has ended"]);
}

#[test]
fn a_restarted_manager_is_told_of_live_containers_and_unsettled_exits() {
    let rig = NodeRig::new(&[]);
    let (live, pid) = rig.start_and_read(&rig.script(SLEEPER).memory_mb(300));
    let failed = rig.start(&rig.script("exit 3"));
    rig.exit(failed);
    {
        let mut state = rig.manager.state();
        state.identifier = 2;
        state.container_key = Key::generate();
        state.node_key = Key::generate();
    }
    rig.order(resync());

    let again = rig.registration();
    let told = again.container_statuses.iter().map(|status| {
        (
            status.container_id.unwrap(),
            status.container_exit_status(),
            status.resource.as_ref().unwrap().memory(),
        )
    });
    assert_eq!(told.collect::<Vec<_>>(), [(live.into(), -1000, 300), (failed.into(), 3, 256)]);
    assert_eq!(again.running_applications, [APPLICATION.into()]);
    assert!(is_alive(&pid));
    assert_eq!(rig.run(&rig.script("true")).status, 0);

    rig.order(NodeHeartbeatResponse { containers_to_cleanup: vec![live.into()], ..Default::default() });
    assert_eq!(rig.exit(live).cause, ExitCause::StoppedByManager);
    assert!(!is_alive(&pid));
}

#[test]
fn a_node_that_is_stopped_reports_its_containers_and_leaves_only_logs() {
    for (signal, is_supervised) in [(Signal::INT, "true"), (Signal::TERM, "false")] {
        let mut rig = NodeRig::new(&[("yarn.nodemanager.recovery.supervised", is_supervised)]);
        let (id, pid) = rig.start_and_read(&rig.script(SLEEPER));
        rig.stop_node(signal).success();
        let exit = rig.exit(id);
        assert_eq!((exit.status, exit.cause), (-100, ExitCause::NodeShutdown));
        assert!(rig.manager.state().has_unregistered && !is_alive(&pid));
        assert!(!rig.work_dir(id).parent().unwrap().exists() && rig.log_dir(id).exists());
    }
}

#[test]
fn an_idle_node_says_goodbye_and_comes_back_under_its_id_if_it_can() {
    let mut rig = NodeRig::new(&[]);
    let id = rig.id();
    rig.stop_node(Signal::TERM).success();
    assert!(rig.manager.state().has_unregistered);
    rig.start_node_again();
    assert_eq!(rig.id(), id);

    rig.stop_node(Signal::TERM).success();
    let _squatter = wait_for("the port", || std::net::TcpListener::bind(id.to_string()).ok());
    rig.start_node_again();
    assert_ne!(rig.id(), id);
    assert_says(rig.node.stderr(), &[&format!("cannot have port {} again", id.port)]);
}

#[test]
fn a_node_that_is_turned_away_stops_with_the_reason() {
    let mut rig = NodeRig::new(&[]);
    let (_, pid) = rig.start_and_read(&rig.script(SLEEPER));
    rig.manager.order(NodeHeartbeatResponse {
        node_action: Some(NodeAction::Shutdown.into()),
        diagnostics_message: Some("decommissioned".into()),
        ..Default::default()
    });
    rig.node.finish().failure(&["turned this node away: decommissioned"]);
    assert!(!is_alive(&pid));
}

#[test]
fn a_root_node_serves_only_a_manager_that_serves_only_root() {
    if !is_root("running containers as root") {
        return;
    }
    let join_open_manager = |settings| {
        let site = Site::new(settings);
        let manager = ScriptedManager::new();
        manager.state().owner_uid = None;
        let command = site.mohair(&["nodemanager"]);
        NodeRig::launch(site, command, manager)
    };
    let mut rig = join_open_manager(&[]);
    rig.node.finish().failure(&["other users than root", "allow-root-containers"]);
    assert!(rig.manager.state().has_unregistered);
    for way_out in [&[("mohair.security.allow-root-containers", "true")], &[("mohair.node.user", "nobody")]] {
        let rig = join_open_manager(way_out).registered();
        assert_eq!(rig.run(&rig.script("true")).status, 0);
    }
}
