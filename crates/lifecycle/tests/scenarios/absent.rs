//! Nodes that do not come back after a restart of the ResourceManager, or come back too late.

use mohair_lifecycle::{Health, Heartbeat};
use mohair_model::{AttemptId, ExitCause, NodeState};

use crate::recovery::{RUNNING, busy};
use crate::world::*;

/// Lets the nodes' expiry pass while `master` keeps calling, and returns the changes of nodes that it hears.
fn outlast_node_expiry(world: &mut World, master: AttemptId) -> Vec<(String, NodeState)> {
    let mut heard = Vec::new();
    for _ in 0..6 {
        world.wait(10 * MINUTE);
        heard.extend(
            world.poll(master).changed_nodes.iter().map(|view| (view.id.host.to_string(), view.state)),
        );
    }
    heard
}

#[test]
fn an_absent_node_is_listed_until_it_expires_and_then_masters_hear_that_it_is_lost() {
    let (mut world, master, _) = busy(1);
    world.restart();
    world.register_master(master).unwrap();
    assert_eq!((world.state_of("a"), world.poll(master).node_count), (NodeState::New, 0));
    assert_eq!(outlast_node_expiry(&mut world, master), [("a".to_owned(), NodeState::Lost)]);
    assert_eq!(world.state_of("a"), NodeState::Lost);
}

#[test]
fn the_master_on_an_absent_node_is_replaced_when_the_node_expires() {
    let mut world = World::with_nodes(&["a"]);
    let id = world.submit_managed(|spec| spec.attempts = Some(1));
    world.launch();
    world.restart();
    assert!(world.cluster.absent_master(id).unwrap().contains("node a:1"));
    // The master is cut off from its node only, so it does not expire first.
    world.register_master(id.attempt(1)).unwrap();
    for _ in 0..5 {
        world.wait(10 * MINUTE);
        world.poll(id.attempt(1));
    }
    world.register("b", &[]);
    world.wait(10 * MINUTE);
    assert_eq!(world.launch().id.attempt, id.attempt(2));
    assert!(world.app(id).attempts[0].diagnostics.contains("lost with its node"));
    assert_eq!(world.cluster.absent_master(id), None);
}

#[test]
fn if_a_node_returns_too_late_the_master_hears_the_end_of_each_container() {
    let (mut world, master, allocations) = busy(2);
    world.restart();
    world.register_master(master).unwrap();
    outlast_node_expiry(&mut world, master);
    world.come_back("a", &[(&allocations[0], exited(3)), (&allocations[1], RUNNING)]);
    assert_eq!(causes(&world.poll(master).exits), [(3, ExitCause::Exited), (-100, ExitCause::NodeLost)]);
    assert_eq!(world.heartbeat("a").stops[0].0, allocations[1].id);
}

#[test]
fn an_absent_node_may_unregister_without_registering() {
    let (mut world, master, _) = busy(0);
    world.restart();
    world.step(|cluster| cluster.unregister_node(&node("a")));
    world.register("b", &[]);
    world.register_master(master).unwrap();
    assert_eq!((world.state_of("a"), world.ask(master, 1).len()), (NodeState::Shutdown, 1));
}

#[test]
fn a_master_that_falls_silent_with_its_node_uses_up_no_attempt() {
    for is_node_silent in [true, false] {
        let mut world = World::with_nodes(&["a"]);
        let id = world.submit_managed(|spec| spec.attempts = Some(1));
        let master = world.launch();
        world.report(&master, RUNNING);
        world.wait(14 * MINUTE);
        if !is_node_silent {
            world.heartbeat("a");
        }
        world.wait(MINUTE);
        assert_eq!(world.app(id).attempts.len(), if is_node_silent { 2 } else { 1 });
    }
}

#[test]
fn masters_are_not_told_to_count_unhealthy_nodes() {
    let mut world = World::with_nodes(&["a", "b"]);
    let master = world.master();
    for (is_unhealthy, count) in [(true, 1), (false, 2), (true, 1)] {
        let health = Some(Health { is_unhealthy, ..Health::default() });
        world.try_heartbeat(&node("a"), Heartbeat { health, ..Heartbeat::default() }).unwrap();
        assert_eq!(world.poll(master).node_count, count);
    }
    world.step(|cluster| cluster.unregister_node(&node("a")));
    assert_eq!(world.poll(master).node_count, 1);
}
