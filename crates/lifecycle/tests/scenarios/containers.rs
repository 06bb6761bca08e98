//! Asks, grants, releases and exits.

use mohair_lifecycle::{AllocateCall, Effect, PollTopic, Refusal};
use mohair_model::{ExitCause, ReportedState};

use crate::world::*;

#[test]
fn what_fits_is_granted_in_the_same_reply_and_the_rest_when_space_is_freed() {
    let mut world = World::with_nodes(&["a"]);
    let master = world.master();
    let reply = world.allocate(master, asking(5)).unwrap();
    assert_eq!(
        (reply.granted.len(), &reply.nodes_needing_tokens, reply.headroom.memory_mb()),
        (4, &vec![node("a")], 0)
    );
    assert!(!world.cluster.has_updates(&PollTopic::Master(master)));

    world.take_effects();
    world.report(&reply.granted[0], exited(3));
    assert_eq!(world.take_effects(), [Effect::WakeLongPolls(PollTopic::Master(master))]);
    let reply = world.poll(master);
    assert_eq!(
        (reply.granted.len(), reply.nodes_needing_tokens.len(), causes(&reply.exits)),
        (1, 0, vec![(3, ExitCause::Exited)])
    );
}

#[test]
fn a_repeated_call_gets_the_same_reply_and_asks_for_nothing_more() {
    let mut world = World::with_nodes(&["a"]);
    let master = world.master();
    let first = world.allocate(master, asking(2)).unwrap();
    assert_eq!(world.step(|cluster| cluster.allocate(master, asking(2))), Ok(first));
    assert_eq!(world.cluster.containers_of(master.application).count(), 2);
    let ahead = world.cluster.allocate(master, AllocateCall { response_id: 7, ..asking(1) });
    assert!(matches!(ahead, Err(Refusal::WrongResponseId { expected: 1, .. })));
}

#[test]
fn a_released_container_holds_its_space_until_its_node_says_it_is_empty() {
    let mut world = World::with_nodes(&["a"]);
    let master = world.master();
    let allocation = world.ask(master, 5).remove(0);
    let reply =
        world.allocate(master, AllocateCall { releases: vec![allocation.id], ..Default::default() }).unwrap();
    assert_eq!((causes(&reply.exits), reply.granted.len()), (vec![(-100, ExitCause::Released)], 0));
    assert_eq!(world.heartbeat("a").stops.len(), 1);
    world.report(&allocation, exited(143));
    let reply = world.poll(master);
    assert_eq!((reply.exits.len(), reply.granted.len()), (0, 1));
}

#[test]
fn a_container_that_is_never_started_is_taken_back() {
    let mut world = World::with_nodes(&["a"]);
    let master = world.master();
    let allocations = world.ask(master, 2);
    world.report(&allocations[0], ReportedState::Running(None));
    world.wait(10 * MINUTE);
    let reply = world.poll(master);
    assert_eq!(
        (reply.exits[0].0, causes(&reply.exits)),
        (allocations[1].id, vec![(-100, ExitCause::StartExpired)])
    );
}

#[test]
fn a_bad_part_fails_the_whole_call() {
    let mut world = World::with_nodes(&["a"]);
    let master = world.master();
    let other = world.master();
    let theirs = world.ask(other, 1).remove(0).id;
    assert!(world.allocate(master, AllocateCall { releases: vec![theirs], ..asking(1) }).is_err());
    assert!(world.allocate(master, AllocateCall { blacklisted: vec!["*".into()], ..asking(1) }).is_err());
    assert!(world.poll(master).granted.is_empty() && world.poll(other).exits.is_empty());
}

#[test]
fn a_blacklisted_node_is_avoided_until_it_is_forgiven() {
    let mut world = World::with_nodes(&["a", "b"]);
    let master = world.master();
    let reply = world.allocate(master, AllocateCall { blacklisted: vec!["a".into()], ..asking(5) }).unwrap();
    assert!(reply.granted.len() == 4 && reply.granted.iter().all(|allocation| allocation.node == node("b")));
    let reply = world
        .allocate(master, AllocateCall { unblacklisted: vec!["a".into()], ..Default::default() })
        .unwrap();
    assert_eq!(reply.granted[0].node, node("a"));
}

#[test]
fn accumulated_usage_is_size_by_time() {
    let mut world = World::with_nodes(&["a"]);
    let master = world.master();
    let allocations = world.ask(master, 2);
    world.wait(MINUTE);
    world.report(&allocations[0], exited(0));
    world.wait(MINUTE);
    assert_eq!(world.app(master.application).charged_ms_until(world.cluster.now()), GIGABYTE.times(180_000));
}

#[test]
fn a_new_key_brings_one_new_token_for_each_node_in_use() {
    let mut world = World::with_nodes(&["a"]);
    let master = world.master();
    world.ask(master, 2);
    world.step(|cluster| cluster.renew_node_tokens());
    assert_eq!(world.allocate(master, asking(1)).unwrap().nodes_needing_tokens, [node("a")]);
    assert!(world.poll(master).nodes_needing_tokens.is_empty());
}
