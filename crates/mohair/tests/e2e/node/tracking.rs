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
use super::stage::{APPLICATION, Job, Stage, assert_says, verdict};
use crate::support::{Site, is_alive, is_root, wait_for};

const SLEEPER: &str = "echo $$; exec sleep 600";

fn resync() -> NodeHeartbeatResponse {
    NodeHeartbeatResponse { node_action: Some(NodeAction::Resync.into()), ..Default::default() }
}

#[test]
fn a_node_registers_its_size_and_what_it_enforces() {
    let stage = Stage::new(&[
        ("yarn.resource-types", "licences"),
        ("yarn.nodemanager.resource-type.licences", "3"),
        ("mohair.node.cgroups.enabled", "false"),
    ]);
    let registration = stage.registration();
    let size = registration.resource.unwrap();
    assert_eq!((size.memory(), size.virtual_cores(), size.resource_value_map[0].value()), (8192, 8, 3));
    let enforcement = registration.enforcement.unwrap();
    assert_eq!(enforcement.summary(), "memory by polling");
    assert_says(enforcement.shortfall(), &["CPU"]);
}

#[test]
fn an_exit_is_told_once_for_each_registration_until_it_is_acknowledged() {
    let stage = Stage::new(&[]);
    stage.manager.state().interval_ms = 10;
    stage.order(Default::default());
    let id = stage.start(&stage.script("true"));
    stage.exit(id);
    stage.order(resync());
    assert_eq!(stage.registration().container_statuses.len(), 1);
    let beats = stage.manager.state().heartbeats.len();
    wait_for("more heartbeats", || (stage.manager.state().heartbeats.len() > beats + 5).then_some(()));
    assert_eq!(stage.statuses(id).iter().filter_map(ContainerStatus::exit).count(), 1);

    stage.order(NodeHeartbeatResponse {
        containers_to_be_removed_from_nm: vec![id.into()],
        ..Default::default()
    });
    stage.order(resync());
    assert_eq!(stage.registration().container_statuses, []);
}

#[test]
fn no_start_slips_between_a_registration_and_its_reply() {
    let stage = Stage::new(&[]);
    let (mut early, late) = (stage.script(SLEEPER), stage.script("true"));
    let asked = Resource { memory: Some(200), virtual_cores: Some(4), ..Default::default() };
    (early.grant.asked, early.grant.cpu_weight_milli) = (Some(asked.clone()), Some(4000));
    stage.start(&early);

    let desk = stage.manager.desk.blocking_lock();
    stage.manager.state().identifier = 2;
    stage.manager.order(resync());
    wait_for("a new registration", || (stage.manager.state().registrations.len() == 2).then_some(()));
    let listed = stage.registration().container_statuses.remove(0);
    assert_eq!((listed.asked, listed.cpu_weight_milli), (Some(asked), Some(4000)));

    let start = StartContainerRequest {
        container_launch_context: Some(late.context.clone()),
        container_token: Some(stage.sign(&late.grant)),
    };
    let request = StartContainersRequest { start_container_request: vec![start] };
    let channel = Channel::new(stage.id(), Login::Token(stage.node_token(late.id().attempt, &stage.id())));
    let mut reply = std::pin::pin!(channel.call(START_CONTAINERS, &request));
    assert!(stage.site.block_on(async { timeout(Duration::from_millis(300), &mut reply).await }).is_err());
    drop(desk);
    let refusal = verdict(stage.site.block_on(reply).unwrap().failed_requests).unwrap_err();
    assert_eq!(refusal.exception, Exception::InvalidContainer);
    assert_says(refusal, &["previous ResourceManager"]);
    // Its token is as old, but it has started.
    stage.start(&early);
}

#[test]
fn usage_is_reported_while_a_container_runs_and_when_it_ends() {
    let stage = Stage::new(&[("yarn.nodemanager.container-monitor.interval-ms", "20")]);
    stage.manager.state().interval_ms = 20;
    stage.order(Default::default());
    let id = stage.start(&stage.script("x=$(head -c 20M /dev/zero | tr '\\0' x); sleep 600"));
    wait_for("its usage", || {
        let usage = stage.statuses(id).pop()?.usage?;
        (usage.cpu_ms() > 0 && usage.memory_bytes() >= 20 << 20).then_some(())
    });
    stage.stop(id.attempt, id).unwrap();
    assert!(stage.exit(id).usage.unwrap().peak_memory_bytes >= 20 << 20);
}

#[test]
fn a_container_that_was_written_off_before_it_came_never_starts() {
    let stage = Stage::new(&[]);
    let job = stage.script("true");
    stage.order(NodeHeartbeatResponse { containers_to_cleanup: vec![job.id().into()], ..Default::default() });
    assert_eq!(stage.exit(job.id()).status, -106);
    let start = |job: &Job| stage.try_start(job.id().attempt, stage.sign(&job.grant), job);
    assert_says(start(&job).unwrap_err(), &["stopped by the ResourceManager"]);

    stage.end_application(APPLICATION);
    assert_says(start(&stage.script("true")).unwrap_err(), &["application has ended"]);
}

#[test]
fn a_restarted_manager_is_told_of_live_containers_and_unsettled_exits() {
    let stage = Stage::new(&[]);
    let (live, pid) = stage.start_and_hear(&stage.script(SLEEPER).memory_mb(300));
    let failed = stage.start(&stage.script("exit 3"));
    stage.exit(failed);
    {
        let mut state = stage.manager.state();
        (state.identifier, state.container_key, state.node_key) = (2, Key::generate(), Key::generate());
    }
    stage.order(resync());

    let again = stage.registration();
    let told = again.container_statuses.iter().map(|it| {
        (it.container_id.unwrap(), it.container_exit_status(), it.resource.as_ref().unwrap().memory())
    });
    assert_eq!(told.collect::<Vec<_>>(), [(live.into(), -1000, 300), (failed.into(), 3, 256)]);
    assert_eq!(again.running_applications, [APPLICATION.into()]);
    assert!(is_alive(&pid));
    assert_eq!(stage.run(&stage.script("true")).status, 0);

    stage.order(NodeHeartbeatResponse { containers_to_cleanup: vec![live.into()], ..Default::default() });
    assert_eq!(stage.exit(live).cause, ExitCause::StoppedByManager);
    assert!(!is_alive(&pid));
}

#[test]
fn a_node_that_is_stopped_reports_its_containers_and_leaves_only_logs() {
    for (signal, is_supervised) in [(Signal::INT, "true"), (Signal::TERM, "false")] {
        let mut stage = Stage::new(&[("yarn.nodemanager.recovery.supervised", is_supervised)]);
        let (id, pid) = stage.start_and_hear(&stage.script(SLEEPER));
        stage.stop_node(signal).success();
        let exit = stage.exit(id);
        assert_eq!((exit.status, exit.cause), (-100, ExitCause::NodeShutdown));
        assert!(stage.manager.state().has_unregistered && !is_alive(&pid));
        assert!(!stage.work_dir(id).parent().unwrap().exists() && stage.log_dir(id).exists());
    }
}

#[test]
fn an_idle_node_says_goodbye_and_comes_back_under_its_id_if_it_can() {
    let mut stage = Stage::new(&[]);
    let id = stage.id();
    stage.stop_node(Signal::TERM).success();
    assert!(stage.manager.state().has_unregistered);
    stage.start_node_again();
    assert_eq!(stage.id(), id);

    stage.stop_node(Signal::TERM).success();
    let _squatter = wait_for("the port", || std::net::TcpListener::bind(id.to_string()).ok());
    stage.start_node_again();
    assert_ne!(stage.id(), id);
    assert_says(stage.node.stderr(), &[&format!("cannot have port {} again", id.port)]);
}

#[test]
fn a_node_that_is_turned_away_stops_with_the_reason() {
    let mut stage = Stage::new(&[]);
    let (_, pid) = stage.start_and_hear(&stage.script(SLEEPER));
    stage.manager.order(NodeHeartbeatResponse {
        node_action: Some(NodeAction::Shutdown.into()),
        diagnostics_message: Some("decommissioned".into()),
        ..Default::default()
    });
    stage.node.finish().failure(&["turned this node away: decommissioned"]);
    assert!(!is_alive(&pid));
}

#[test]
fn a_root_node_serves_only_a_manager_that_serves_only_root() {
    if !is_root("running containers as root") {
        return;
    }
    let join_open_manager = |settings| {
        let (site, manager) = (Site::new(settings), ScriptedManager::new());
        manager.state().owner_uid = None;
        let command = site.mohair(&["nodemanager"]);
        Stage::launch(site, command, manager)
    };
    let mut stage = join_open_manager(&[]);
    stage.node.finish().failure(&["other users than root", "allow-root-containers"]);
    assert!(stage.manager.state().has_unregistered);
    for way_out in [&[("mohair.security.allow-root-containers", "true")], &[("mohair.node.user", "nobody")]] {
        let stage = join_open_manager(way_out).registered();
        assert_eq!(stage.run(&stage.script("true")).status, 0);
    }
}
