//! Calls that arrive after their own repeats, and crashes that come between a decision and its telling.

use mohair_lifecycle::{AllocateCall, Heartbeat, Registration};
use mohair_model::ExitCause;

use crate::recovery::{RUNNING, busy};
use crate::world::*;

#[test]
fn an_old_allocate_does_not_bar_a_master_from_repeating_its_registration() {
    let (mut world, master, _) = busy(1);
    world.restart();
    world.register_master(master).unwrap();
    world.poll(master);
    world.step(|cluster| cluster.register_master(master, Registration::default(), 2)).unwrap();
    world.poll(master);
    world.step(|cluster| cluster.register_master(master, Registration::default(), 3)).unwrap_err();
}

#[test]
fn an_old_registration_writes_off_nothing_that_has_started_since() {
    let (mut world, master, allocations) = busy(1);
    world.register("a", &[]);
    world.heartbeat("a");
    world.register("a", &[allocations[0].id]);
    assert!(world.heartbeat("a").stops.is_empty() && world.poll(master).exits.is_empty());
}

#[test]
fn an_exit_is_read_even_if_an_old_heartbeat_took_its_number() {
    let (mut world, master, allocations) = busy(1);
    let response_id = world.heartbeat("a").response_id - 1;
    let real =
        Heartbeat { response_id, containers: vec![(allocations[0].id, exited(3))], ..Default::default() };
    world.step(|cluster| cluster.heartbeat(&node("a"), real)).unwrap();
    assert_eq!(causes(&world.poll(master).exits), [(3, ExitCause::Exited)]);
}

#[test]
fn a_stop_that_a_restarting_node_missed_is_repeated_before_the_room_is_given_away() {
    let mut world = World::with_nodes(&["a"]);
    let master = world.master();
    let unstarted = world.ask(master, 4).remove(0);
    world.step(|cluster| cluster.kill(master.application, String::new())).unwrap();
    world.register("a", &[]);
    let next = world.master();
    assert!(world.ask(next, 1).is_empty());
    assert_eq!(world.heartbeat("a").stops.len(), 4);
    world.report(&unstarted, exited(-106));
    assert_eq!(world.poll(next).granted.len(), 1);
}

#[test]
fn a_node_that_was_given_up_keeps_an_exit_until_the_master_has_heard_so() {
    let (mut world, master, allocations) = busy(1);
    world.step(|cluster| cluster.unregister_node(&node("a")));
    world.come_back("a", &[(&allocations[0], exited(0))]);
    assert!(world.heartbeat("a").acknowledged.is_empty());
    assert_eq!(world.poll(master).exits.len(), 1);
    world.poll(master);
    assert_eq!(world.heartbeat("a").acknowledged, [allocations[0].id]);
}

#[test]
fn a_node_neither_stops_nor_forgets_anything_for_a_failure_that_is_not_stored() {
    let mut world = World::with_nodes(&["a"]);
    let master = world.submit_managed(|_| {}).attempt(1);
    world.launch();
    world.register_master(master).unwrap();
    let allocation = world.ask(master, 1).remove(0);
    assert!(!world.report(&allocation, exited(0)).awaits_store);
    world.step(|cluster| cluster.fail_attempt(master, String::new())).unwrap();
    let orders = world.heartbeat("a");
    assert_eq!(
        (&orders.acknowledged[..], orders.stops.len(), orders.awaits_store),
        (&[allocation.id][..], 1, true)
    );
    assert!(!world.heartbeat("a").awaits_store);
}

#[test]
fn a_master_whose_machine_died_during_the_restart_uses_up_no_attempt() {
    let mut world = World::with_nodes(&["a", "b"]);
    let id = world.submit_managed(|spec| spec.attempts = Some(1));
    let allocation = world.launch();
    world.report(&allocation, RUNNING);
    world.restart();
    world.come_back("b", &[]);
    world.wait(15 * MINUTE);
    assert_eq!(world.launch().id.attempt, id.attempt(2));
}

#[test]
fn a_node_that_starts_a_container_after_its_application_ended_is_told_to_clear_up() {
    let (mut world, master, allocations) = busy(1);
    world.step(|cluster| cluster.unregister_node(&node("a")));
    world.step(|cluster| cluster.kill(master.application, String::new())).unwrap();
    world.register("a", &[]);
    assert_eq!(world.report(&allocations[0], exited(0)).ended_applications, [master.application]);
}

#[test]
fn an_order_to_clear_up_outlives_a_lost_reply_and_an_old_registration() {
    let (mut world, master, _) = busy(1);
    world.step(|cluster| cluster.kill(master.application, String::new())).unwrap();
    world.heartbeat("a");
    world.register("a", &[]);
    assert_eq!(world.heartbeat("a").ended_applications, [master.application]);
}

#[test]
fn an_attempt_ends_with_an_unheard_exit_on_a_node_that_is_long_forgotten() {
    let (mut world, master, allocations) = busy(1);
    world.report(&allocations[0], exited(0));
    world.step(|cluster| cluster.unregister_node(&node("a")));
    for name in (0..1000).map(|number| format!("n{number}")) {
        world.register(&name, &[]);
        world.step(|cluster| cluster.unregister_node(&node(&name)));
    }
    assert!(world.cluster.node(&node("a")).is_none());
    world.step(|cluster| cluster.kill(master.application, String::new())).unwrap();
    assert!(world.app(master.application).state.is_final());
}

#[test]
fn a_node_that_left_and_came_back_is_new_to_the_application() {
    let (mut world, master, _) = busy(1);
    world.step(|cluster| cluster.unregister_node(&node("a")));
    world.register("a", &[]);
    assert_eq!(world.allocate(master, asking(2)).unwrap().nodes_needing_tokens, [node("a")]);
    world.step(|cluster| cluster.kill(master.application, String::new())).unwrap();
    assert_eq!(world.heartbeat("a").ended_applications, [master.application]);
}

#[test]
fn an_allocate_from_before_a_registration_does_not_displace_the_repeated_asks() {
    let (mut world, master, _) = busy(0);
    world.restart();
    world.come_back("a", &[]);
    world.register_master(master).unwrap();
    world.allocate(master, AllocateCall { connection: Some(0), ..asking(0) }).unwrap_err();
    let reply = world.allocate(master, AllocateCall { connection: Some(1), ..asking(1) }).unwrap();
    assert_eq!(reply.granted.len(), 1);
}

#[test]
fn a_launch_on_a_node_that_is_shutting_down_uses_up_no_attempt_and_is_not_repeated_there() {
    let mut world = World::with_nodes(&["a"]);
    let id = world.submit_managed(|spec| spec.attempts = Some(1));
    world.step(|cluster| cluster.master_node_is_stopping(id.attempt(1)));
    assert_eq!(world.app(id).attempt().unwrap().master, None);
    world.register("a", &[]);
    assert_eq!(world.launch().id.attempt, id.attempt(2));
}

#[test]
fn a_node_that_says_it_is_shutting_down_and_stays_shows_why_it_is_set_aside_and_is_used_again() {
    let mut world = World::with_nodes(&["a"]);
    let id = world.submit_managed(|spec| spec.attempts = Some(1));
    world.step(|cluster| cluster.master_node_is_stopping(id.attempt(1)));
    let report = |world: &World| world.cluster.node_view(&node("a")).unwrap().health.report;
    assert!(report(&world).contains("shutting down"), "{}", report(&world));
    world.wait(5 * MINUTE);
    assert_eq!(report(&world), "");
    assert_eq!(world.launch().id.attempt, id.attempt(2));
}
