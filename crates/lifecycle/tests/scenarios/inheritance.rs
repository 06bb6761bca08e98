//! What a new attempt learns, when its application keeps its containers.

use mohair_lifecycle::Lease;
use mohair_model::{ApplicationId, ContainerId, NodeState};

use crate::recovery::RUNNING;
use crate::world::*;

/// A master on node `m`, which is full, and four running containers on node `a`.
fn keeping() -> (World, ApplicationId, Lease, Vec<Lease>) {
    let mut world = World::with_nodes(&["m"]);
    let id = world.submit_managed(|spec| {
        spec.keeps_containers = true;
        spec.submission.master.as_mut().unwrap().size = GIGABYTE.times(4);
    });
    let master = world.launch();
    world.greet(id.attempt(1)).unwrap();
    world.register("a", &[]);
    let leases = world.ask(id.attempt(1), 4);
    leases.iter().for_each(|lease| drop(world.report(lease, RUNNING)));
    (world, id, master, leases)
}

fn ids(leases: &[Lease]) -> Vec<ContainerId> {
    leases.iter().map(|lease| lease.id).collect()
}

#[test]
fn it_hears_every_exit_that_was_not_acknowledged_and_the_node_keeps_them_until_then() {
    let (mut world, id, master, leases) = keeping();
    world.report(&leases[0], exited(0));
    world.poll(id.attempt(1));
    world.report(&leases[1], exited(1));
    // This acknowledges the first exit, and its reply has the second.
    world.poll(id.attempt(1));
    assert_eq!(world.report(&leases[2], exited(2)).acknowledged, [leases[0].id]);
    world.report(&master, exited(9));
    assert!(world.report(&leases[3], exited(3)).acknowledged.is_empty());

    world.launch();
    assert!(world.greet(id.attempt(2)).unwrap().inherited.is_empty());
    let statuses: Vec<_> = world.poll(id.attempt(2)).exits.iter().map(|(_, exit)| exit.status).collect();
    assert_eq!(statuses, [1, 2, 3]);
    assert!(world.beat("a").acknowledged.is_empty());
    world.poll(id.attempt(2));
    assert_eq!(world.beat("a").acknowledged, ids(&leases[1..]));
}

#[test]
fn it_hears_of_containers_whose_node_returns_after_it_has_registered() {
    let (mut world, id, _, leases) = keeping();
    world.restart();
    world.come_back("m", &[]);
    world.wait(MINUTE);
    world.launch();
    assert!(world.greet(id.attempt(2)).unwrap().inherited.is_empty());

    world.come_back("a", &[(&leases[0], RUNNING), (&leases[1], RUNNING), (&leases[2], exited(5))]);
    let reply = world.poll(id.attempt(2));
    assert_eq!((ids(&reply.inherited), reply.exits[0].0), (ids(&leases[..2]), leases[2].id));
    assert_eq!(ids(&reply.on_renewed_nodes), [leases[0].id]);
    assert!(world.poll(id.attempt(2)).inherited.is_empty());
}

#[test]
fn it_hears_once_of_containers_whose_node_returned_before_its_launch() {
    let (mut world, id, _, leases) = keeping();
    world.restart();
    world.come_back("m", &[]);
    world.come_back("a", &[(&leases[0], RUNNING)]);
    world.launch();
    assert_eq!(ids(&world.greet(id.attempt(2)).unwrap().inherited), [leases[0].id]);
    assert!(world.poll(id.attempt(2)).inherited.is_empty());
}

#[test]
fn it_hears_of_a_node_that_left_between_the_attempts() {
    let (mut world, id, master, _) = keeping();
    world.report(&master, exited(9));
    world.launch();
    world.step(|cluster| cluster.unregister_node(&node("a")));
    world.greet(id.attempt(2)).unwrap();
    let reply = world.poll(id.attempt(2));
    assert_eq!((reply.exits.len(), reply.changed_nodes[0].state), (4, NodeState::Shutdown));
}
