//! Who may start, stop and resize what.

use std::fs;

use mohair_model::{ExitCause, NodeId};
use mohair_wire::methods::{GET_CONTAINER_STATUSES, INCREASE_CONTAINERS, UPDATE_CONTAINER};
use mohair_wire::proto::*;
use mohair_wire::token::Key;
use mohair_wire::{Channel, Exception, Login};

use super::rig::{APPLICATION, NodeRig, OTHER_APPLICATION, TestContainer, assert_says, first_failure};

fn connect(rig: &NodeRig, login: Login) -> Result<(), Option<Exception>> {
    let channel = Channel::new(rig.id(), login);
    let request = GetContainerStatusesRequest::default();
    rig.site
        .block_on(channel.call(GET_CONTAINER_STATUSES, &request))
        .map(drop)
        .map_err(|error| error.exception())
}

#[test]
fn a_connection_needs_a_node_token_for_this_node() {
    let rig = NodeRig::new(&[]);
    let good = rig.node_token(APPLICATION.attempt(1), &rig.id());
    let for_another = rig.node_token(APPLICATION.attempt(1), &NodeId::new("127.0.0.1", 1));
    let guessed = Token { password: "guess".into(), ..good.clone() };
    assert_eq!(connect(&rig, Login::User("ann".into())), Err(Some(Exception::AccessControl)));
    assert_eq!(connect(&rig, Login::Token(for_another)), Err(Some(Exception::InvalidToken)));
    assert_eq!(connect(&rig, Login::Token(guessed)), Err(Some(Exception::InvalidToken)));
    assert_eq!(connect(&rig, Login::Token(good)), Ok(()));
}

#[test]
fn a_container_token_is_checked_in_every_part() {
    let rig = NodeRig::new(&[]);
    let job = rig.script("true");
    let attempt = job.id().attempt;
    let good = rig.sign(&job.grant);
    let signed = |change: fn(&mut ContainerTokenIdentifier)| {
        let mut grant = job.grant.clone();
        change(&mut grant);
        rig.sign(&grant)
    };
    let enlarged = Token { password: good.password.clone(), ..rig.sign(&job.clone().memory_mb(9999).grant) };
    for (caller, token, fault) in [
        (attempt, enlarged, "wrong password"),
        (attempt, Token::default(), "not from this cluster"),
        (attempt, signed(|token| token.nm_host_addr = Some("127.0.0.1:1".into())), "is for 127.0.0.1:1"),
        (attempt, signed(|token| token.expiry_time_stamp = Some(1)), "expired"),
        (attempt, signed(|token| token.rm_identifier = Some(0)), "previous ResourceManager"),
        (OTHER_APPLICATION.attempt(1), good.clone(), "does not belong"),
        (APPLICATION.attempt(0), good.clone(), "does not belong"),
    ] {
        assert_says(rig.try_start(caller, token, &job).unwrap_err(), &[fault]);
    }
    assert_says(rig.stop(attempt, job.id()).unwrap_err(), &["is not handled by this NodeManager"]);
    assert_eq!(rig.run(&job).status, 0);
}

#[test]
fn a_token_starts_its_container_once() {
    let rig = NodeRig::new(&[]);
    let tally = rig.write("tally", "");
    let job = rig.script(&format!("echo run >> {}; echo up; exec sleep 600", tally.display()));
    let (id, _) = rig.start_and_read(&job);
    rig.start(&job);
    assert_says(rig.stop(OTHER_APPLICATION.attempt(1), id).unwrap_err(), &["does not belong"]);
    // A later attempt inherits the container.
    rig.stop(APPLICATION.attempt(2), id).unwrap();
    rig.exit(id);
    rig.order(NodeHeartbeatResponse {
        containers_to_be_removed_from_nm: vec![id.into()],
        ..Default::default()
    });

    rig.start(&job);
    rig.stop(id.attempt, id).unwrap();
    let request = GetContainerStatusesRequest { container_id: vec![id.into()] };
    assert_eq!(rig.call(id.attempt, GET_CONTAINER_STATUSES, &request).status[0].exit_status(), -105);
    assert_eq!(fs::read_to_string(tally).unwrap(), "run\n");
}

#[test]
fn rolled_keys_retire_old_tokens_except_those_of_running_applications() {
    let rig = NodeRig::new(&[]);
    rig.run(&rig.script("true"));
    let [running, idle] = [APPLICATION, OTHER_APPLICATION].map(|id| rig.node_token(id.attempt(1), &rig.id()));
    let job = rig.script("true");
    let stale = rig.sign(&job.grant);
    let roll = || {
        let container = Key::generate();
        let node = Key::generate();
        rig.order(NodeHeartbeatResponse {
            container_token_master_key: Some((&container).into()),
            nm_token_master_key: Some((&node).into()),
            ..Default::default()
        });
        let mut state = rig.manager.state();
        state.container_key = container;
        state.node_key = node;
    };

    roll();
    assert_eq!(connect(&rig, Login::Token(idle.clone())), Ok(()));
    roll();
    assert_eq!(connect(&rig, Login::Token(running)), Ok(()));
    assert_eq!(connect(&rig, Login::Token(idle)), Err(Some(Exception::InvalidToken)));
    assert!(rig.try_start(APPLICATION.attempt(1), stale, &job).is_err());
    assert_eq!(rig.run(&job).status, 0);
}

#[test]
fn a_running_container_grows_and_shrinks() {
    let rig = NodeRig::new(&[("yarn.nodemanager.container-monitor.interval-ms", "50")]);
    let script = "mkfifo go; echo up; cat go; x=$(head -c 60M /dev/zero | tr '\\0' x); echo full; sleep 600";
    let job = rig.script(script).memory_mb(32);
    let (id, _) = rig.start_and_read(&job);
    let resized = |memory_mb, version| {
        let TestContainer { grant, .. } = job.clone().memory_mb(memory_mb);
        rig.sign(&ContainerTokenIdentifier { version: Some(version), ..grant })
    };
    let update = |token| {
        let request = ContainerUpdateRequest { update_container_token: vec![token] };
        first_failure(rig.call(id.attempt, UPDATE_CONTAINER, &request).failed_requests)
    };
    let request = IncreaseContainersResourceRequest { increase_containers: vec![resized(64, 1)] };
    first_failure(rig.call(id.attempt, INCREASE_CONTAINERS, &request).failed_requests).unwrap();
    update(resized(512, 2)).unwrap();
    update(resized(512, 2)).unwrap();
    assert_says(update(resized(64, 1)).unwrap_err(), &["version 1", "version 2"]);

    // The launcher takes orders in turn, so the new limit is in force once a later container has run.
    rig.run(&rig.script("true"));
    fs::write(rig.work_dir(id).join("go"), "").unwrap();
    assert_eq!(rig.wait_for_stdout(id, 3), "full\n");
    assert_eq!(rig.statuses(id).last().unwrap().capability.as_ref().unwrap().memory(), 512);

    let shrunk = Container { container_token: Some(resized(16, 3)), ..Default::default() };
    rig.order(NodeHeartbeatResponse { containers_to_update: vec![shrunk], ..Default::default() });
    let exit = rig.exit(id);
    assert_eq!((exit.status, exit.cause), (-104, ExitCause::MemoryLimit), "{exit:?}");
    assert_says(exit.diagnostics, &["of 16 MB physical memory used"]);
}
