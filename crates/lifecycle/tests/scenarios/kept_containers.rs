//! What a new attempt learns, when its application keeps its containers.

use mohair_model::{Allocation, ApplicationId, ContainerId, NodeState};

use crate::recovery::RUNNING;
use crate::world::*;

/// A master on node `m`, which is full, and four running containers on node `a`.
fn keeping() -> (World, ApplicationId, Allocation, Vec<Allocation>) {
    let mut world = World::with_nodes(&["m"]);
    let id = world.submit_managed(|spec| {
        spec.keeps_containers = true;
        spec.submission.master.as_mut().unwrap().size = GIGABYTE.times(4);
    });
    let master = world.launch();
    world.register_master(id.attempt(1)).unwrap();
    world.register("a", &[]);
    let allocations = world.ask(id.attempt(1), 4);
    allocations.iter().for_each(|allocation| drop(world.report(allocation, RUNNING)));
    (world, id, master, allocations)
}

fn ids(allocations: &[Allocation]) -> Vec<ContainerId> {
    allocations.iter().map(|allocation| allocation.id).collect()
}

#[test]
fn a_new_attempt_hears_every_exit_that_was_not_acknowledged_and_the_node_keeps_them_until_then() {
    let (mut world, id, master, allocations) = keeping();
    world.report(&allocations[0], exited(0));
    world.poll(id.attempt(1));
    world.report(&allocations[1], exited(1));
    // This acknowledges the first exit, and its reply has the second.
    world.poll(id.attempt(1));
    assert_eq!(world.report(&allocations[2], exited(2)).acknowledged, [allocations[0].id]);
    world.report(&master, exited(9));
    assert!(world.report(&allocations[3], exited(3)).acknowledged.is_empty());

    world.launch();
    assert!(world.register_master(id.attempt(2)).unwrap().from_previous_attempts.is_empty());
    let statuses: Vec<_> = world.poll(id.attempt(2)).exits.iter().map(|(_, exit)| exit.status).collect();
    assert_eq!(statuses, [1, 2, 3]);
    assert!(world.heartbeat("a").acknowledged.is_empty());
    world.poll(id.attempt(2));
    assert_eq!(world.heartbeat("a").acknowledged, ids(&allocations[1..]));
}

#[test]
fn a_new_attempt_hears_of_containers_whose_node_returns_after_it_has_registered() {
    let (mut world, id, _, allocations) = keeping();
    world.restart();
    world.come_back("m", &[]);
    world.wait(MINUTE);
    world.launch();
    assert!(world.register_master(id.attempt(2)).unwrap().from_previous_attempts.is_empty());

    world.come_back(
        "a",
        &[(&allocations[0], RUNNING), (&allocations[1], RUNNING), (&allocations[2], exited(5))],
    );
    let reply = world.poll(id.attempt(2));
    assert_eq!(
        (ids(&reply.from_previous_attempts), reply.exits[0].0),
        (ids(&allocations[..2]), allocations[2].id)
    );
    assert_eq!(reply.nodes_needing_tokens, [node("a")]);
    assert!(world.poll(id.attempt(2)).from_previous_attempts.is_empty());
}

#[test]
fn a_new_attempt_hears_once_of_containers_whose_node_returned_before_its_launch() {
    let (mut world, id, _, allocations) = keeping();
    world.restart();
    world.come_back("m", &[]);
    world.come_back("a", &[(&allocations[0], RUNNING)]);
    world.launch();
    assert_eq!(
        ids(&world.register_master(id.attempt(2)).unwrap().from_previous_attempts),
        [allocations[0].id]
    );
    assert!(world.poll(id.attempt(2)).from_previous_attempts.is_empty());
}

#[test]
fn a_new_attempt_hears_of_a_node_that_left_between_the_attempts() {
    let (mut world, id, master, _) = keeping();
    world.report(&master, exited(9));
    world.launch();
    world.step(|cluster| cluster.unregister_node(&node("a")));
    world.register_master(id.attempt(2)).unwrap();
    let reply = world.poll(id.attempt(2));
    assert_eq!((reply.exits.len(), reply.changed_nodes[0].state), (4, NodeState::Shutdown));
}
