//! Nodes that fall silent, or cannot launch.

use mohair_lifecycle::{AllocateCall, Effect};
use mohair_model::{Allocation, AttemptId, Exit, ExitCause, NodeState, ReportedState};
use mohair_scheduler::{ANY, AskRow};

use crate::world::*;

fn suspecting(names: &[&str]) -> World {
    World::suspecting_after(5 * SECOND, names)
}

/// Lets time pass, in which only the nodes in `heard` send heartbeats.
fn pass(world: &mut World, seconds: u32, heard: &[&str]) {
    for _ in 0..seconds {
        world.wait(SECOND);
        heard.iter().for_each(|name| drop(world.heartbeat(name)));
    }
}

fn report_of(world: &World, name: &str) -> String {
    world.cluster.node_view(&node(name)).unwrap().health.report
}

fn is_suspect(world: &World, name: &str) -> bool {
    report_of(world, name).starts_with("Suspect")
}

fn hosts(allocations: &[Allocation]) -> Vec<&str> {
    allocations.iter().map(|allocation| &*allocation.node.host).collect()
}

fn ask_only_at(world: &mut World, master: AttemptId, places: &[&str]) -> Vec<Allocation> {
    let row = |place: &str| AskRow {
        place: place.to_owned(),
        relax_locality: place != ANY,
        ..AskRow::anywhere(1, GIGABYTE, 1)
    };
    let asks = places.iter().copied().chain([ANY]).map(row).collect();
    world.allocate(master, AllocateCall { asks, ..Default::default() }).unwrap().granted.clone()
}

fn fail_launch(world: &mut World, master: AttemptId, name: &str) {
    let allocation = ask_only_at(world, master, &[name]).remove(0);
    world.report(
        &allocation,
        ReportedState::Ended(Exit::new(-1000, ExitCause::LaunchFailed, "No such user.")),
    );
}

fn fail_new_applications(world: &mut World, count: usize, name: &str) {
    for _ in 0..count {
        let master = world.master();
        fail_launch(world, master, name);
    }
}

#[test]
fn a_silent_node_keeps_its_containers_and_gets_no_more_until_it_is_heard() {
    let mut world = suspecting(&["a", "b"]);
    let master = world.master();
    world.ask(master, 2);
    let headroom = world.poll(master).headroom.clone();
    pass(&mut world, 4, &["b"]);
    assert!(!is_suspect(&world, "a"));
    pass(&mut world, 1, &["b"]);
    assert!(report_of(&world, "a").contains("silent for more than 5 s"));
    assert!(world.take_effects().iter().any(|effect| matches!(effect, Effect::NodeSuspected(_, Some(_)))));

    let reply = world.poll(master);
    assert_eq!((reply.exits.len(), reply.changed_nodes.len(), &reply.headroom), (0, 0, &headroom));
    assert_eq!(hosts(&world.ask(master, 6)), ["b"; 3]);
    let why = world.cluster.scheduler().why(master.application).unwrap().to_string();
    assert!(why.contains("a:1: silent"), "{why}");

    assert!(world.heartbeat("a").stops.is_empty());
    assert_eq!((hosts(&world.poll(master).granted), report_of(&world, "a")), (vec!["a"; 3], String::new()));
    pass(&mut world, 5, &["b"]);
    assert!(is_suspect(&world, "a"));
    world.wait(60 * MINUTE);
    assert_eq!(world.cluster.node_view(&node("a")).unwrap().state, NodeState::Lost);
}

#[test]
fn a_stalled_manager_neither_suspects_nor_expires_its_nodes() {
    for stalls in [&[5 * SECOND][..], &[4 * SECOND, 30 * SECOND], &[90 * MINUTE]] {
        let mut world = suspecting(&["a"]);
        stalls.iter().for_each(|&stall| world.wait(stall));
        assert_eq!(report_of(&world, "a"), "");
        world.heartbeat("a");
    }
}

#[test]
fn a_grant_that_its_master_has_not_heard_of_goes_to_another_place_that_it_named() {
    let mut world = suspecting(&[]);
    let master = world.master();
    ask_only_at(&mut world, master, &["a", "c"]);
    ["a", "b"].iter().for_each(|name| world.register(name, &[]));
    pass(&mut world, 5, &["b"]);
    world.register("c", &[]);
    let reply = world.poll(master);
    assert_eq!((hosts(&reply.granted), reply.exits.len()), (vec!["c"], 0));
}

#[test]
fn an_unheard_grant_also_moves_when_its_node_shuts_down() {
    let mut world = World::with_nodes(&[]);
    let master = world.master();
    world.ask(master, 1);
    ["a", "b"].iter().for_each(|name| world.register(name, &[]));
    world.step(|cluster| cluster.unregister_node(&node("a")));
    assert_eq!(hosts(&world.poll(master).granted), ["b"]);
}

#[test]
fn a_master_that_waits_for_a_silent_node_moves_if_there_is_another() {
    for others in [&[][..], &["b"]] {
        let mut world = suspecting(&["a"]);
        let id = world.submit_managed(|spec| spec.attempts = Some(1));
        others.iter().for_each(|name| world.register(name, &[]));
        pass(&mut world, 5, others);
        let (attempt, host) = if others.is_empty() { (1, "a") } else { (2, "b") };
        let allocation = world.launch();
        assert_eq!((allocation.id.attempt, allocation.node), (id.attempt(attempt), node(host)));
    }
}

#[test]
fn a_node_where_three_applications_fail_to_launch_is_set_aside_for_a_while() {
    let mut world = World::with_nodes(&["a", "b"]);
    fail_new_applications(&mut world, 3, "a");
    let report = report_of(&world, "a");
    assert!(
        report.contains("launches of 3 applications failed") && report.contains("No such user"),
        "{report}"
    );
    let master = world.master();
    assert_eq!(hosts(&world.ask(master, 5)), ["b"; 4]);
    let why = world.cluster.scheduler().why(master.application).unwrap().to_string();
    assert!(why.contains("a:1: set aside"), "{why}");
    world.wait(5 * MINUTE);
    assert_eq!(hosts(&world.poll(master).granted), ["a"]);
}

#[test]
fn one_application_cannot_set_a_node_aside_nor_can_several_that_fail_everywhere() {
    let mut world = World::with_nodes(&["a", "b"]);
    let master = world.master();
    (0..10).for_each(|_| fail_launch(&mut world, master, "a"));
    for _ in 0..5 {
        let master = world.master();
        ["a", "b"].iter().for_each(|name| fail_launch(&mut world, master, name));
    }
    assert!(!is_suspect(&world, "a") && !is_suspect(&world, "b"));
}

#[test]
fn a_good_launch_or_time_clears_the_record() {
    let mut world = World::with_nodes(&["a", "b"]);
    let master = world.master();
    fail_new_applications(&mut world, 2, "a");
    let allocation = ask_only_at(&mut world, master, &["a"]).remove(0);
    world.report(&allocation, exited(1));
    fail_new_applications(&mut world, 2, "a");
    world.wait(5 * MINUTE);
    fail_new_applications(&mut world, 2, "a");
    assert!(!is_suspect(&world, "a"));
}

#[test]
fn the_last_node_is_never_set_aside() {
    let mut world = World::with_nodes(&["a", "b"]);
    ["a", "b"].iter().for_each(|name| fail_new_applications(&mut world, 3, name));
    assert!(is_suspect(&world, "a") && !is_suspect(&world, "b"));
    world.step(|cluster| cluster.unregister_node(&node("b")));
    assert!(!is_suspect(&world, "a"));
}
