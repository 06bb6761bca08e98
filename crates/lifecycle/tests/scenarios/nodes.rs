//! Nodes that join, fall silent, turn unhealthy, drain and change size.

use mohair_lifecycle::{Health, Heartbeat, Refusal};
use mohair_model::{ExitCause, NodeState, ReportedState};

use crate::world::*;

#[test]
fn a_silent_node_is_lost_with_its_containers_and_must_register_again() {
    let mut world = World::with_nodes(&["a"]);
    world.wait(55 * MINUTE);
    let master = world.master();
    let allocation = world.ask(master, 1).remove(0);
    world.wait(5 * MINUTE);
    let reply = world.poll(master);
    assert_eq!(
        (causes(&reply.exits), reply.changed_nodes[0].state),
        (vec![(-100, ExitCause::NodeLost)], NodeState::Lost)
    );
    assert_eq!(world.try_heartbeat(&node("a"), Heartbeat::default()), Err(Refusal::NodeOutOfStep(node("a"))));
    world.register("a", &[allocation.id]);
    assert_eq!(causes(&world.heartbeat("a").stops), [(-106, ExitCause::StoppedByManager)]);
}

#[test]
fn a_node_that_registers_again_keeps_what_it_still_runs() {
    let mut world = World::with_nodes(&["a"]);
    let master = world.master();
    let allocations = world.ask(master, 3);
    for allocation in &allocations[..2] {
        world.report(allocation, ReportedState::Running(None));
    }
    world.register("a", &[allocations[0].id]);
    (0..3).for_each(|_| drop(world.heartbeat("a")));
    assert_eq!(world.poll(master).exits.iter().map(|exit| exit.0).collect::<Vec<_>>(), [allocations[1].id]);
}

#[test]
fn a_lost_reply_to_a_heartbeat_loses_no_order() {
    let mut world = World::with_nodes(&["a"]);
    let master = world.master();
    world.ask(master, 1);
    world.step(|cluster| cluster.kill(master.application, String::new())).unwrap();
    let orders = world.heartbeat("a");
    assert_eq!(orders.stops.len(), 1);
    assert_eq!(world.cluster.heartbeat(&node("a"), Heartbeat::default()), Ok(orders));
}

#[test]
fn an_unhealthy_node_loses_its_containers_and_gets_none_until_it_recovers() {
    let mut world = World::with_nodes(&["a"]);
    let master = world.master();
    let allocation = world.ask(master, 1).remove(0);
    let health = |is_unhealthy| Heartbeat {
        health: Some(Health { is_unhealthy, report: "disk".into(), ..Default::default() }),
        ..Default::default()
    };
    assert_eq!(
        causes(&world.try_heartbeat(&node("a"), health(true)).unwrap().stops),
        [(-100, ExitCause::NodeUnhealthy)]
    );
    world.report(&allocation, exited(143));
    assert!(world.ask(master, 1).is_empty());
    assert!(world.cluster.scheduler().why(master.application).unwrap().to_string().contains("disk"));
    world.try_heartbeat(&node("a"), health(false)).unwrap();
    assert_eq!(world.poll(master).granted.len(), 1);
}

#[test]
fn a_drain_waits_for_the_applications_that_ran_there_or_for_its_timeout() {
    let mut world = World::with_nodes(&["a", "b"]);
    let master = world.master();
    for allocation in world.ask(master, 2) {
        world.report(&allocation, exited(0));
    }
    world.step(|cluster| cluster.drain(&node("a"), "old", None));
    world.step(|cluster| cluster.drain(&node("b"), "old", Some(MINUTE)));
    world.heartbeat("b");
    world.wait(MINUTE);
    assert!(matches!(world.try_heartbeat(&node("b"), Heartbeat::default()), Err(Refusal::NodeDismissed(_))));
    world.heartbeat("a");
    world.step(|cluster| cluster.kill(master.application, String::new())).unwrap();
    assert_eq!(world.heartbeat("a").ended_applications, [master.application]);
    assert!(matches!(world.try_heartbeat(&node("a"), Heartbeat::default()), Err(Refusal::NodeDismissed(_))));
}

#[test]
fn a_resized_node_is_used_at_its_new_size() {
    let mut world = World::with_nodes(&["a"]);
    let master = world.master();
    world.ask(master, 9);
    world.step(|cluster| cluster.resize_node(&node("a"), GIGABYTE.times(6))).unwrap();
    assert_eq!(
        (world.poll(master).granted.len(), &world.heartbeat("a").capacity),
        (2, &Some(GIGABYTE.times(6)))
    );
}
