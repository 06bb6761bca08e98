//! The ResourceManager crashes, and carries on from what it had been told to save.

use mohair_lifecycle::{AllocateCall, Effect, Refusal};
use mohair_model::{Allocation, ApplicationState, AttemptId, ExitCause, FinalStatus, ReportedState};
use mohair_scheduler::Cause;

use crate::world::*;

pub const RUNNING: ReportedState = ReportedState::Running(None);

/// An unmanaged master with `count` containers running on node `a`.
pub fn busy(count: u32) -> (World, AttemptId, Vec<Allocation>) {
    let mut world = World::with_nodes(&["a"]);
    let master = world.master();
    let allocations = world.ask(master, count);
    allocations.iter().for_each(|allocation| drop(world.report(allocation, RUNNING)));
    (world, master, allocations)
}

#[test]
fn running_containers_are_adopted_and_new_ones_get_new_ids() {
    let (mut world, master, allocations) = busy(3);
    world.restart();
    assert_eq!(world.allocate(master, asking(1)), Err(Refusal::NotRegistered(master)));
    assert!(world.register_master(master).unwrap().from_previous_attempts.is_empty());
    assert!(world.ask(master, 2).is_empty());

    world.come_back("a", &allocations.iter().map(|allocation| (allocation, RUNNING)).collect::<Vec<_>>());
    assert!(world.heartbeat("a").stops.is_empty());
    let granted = world.poll(master).granted.clone();
    assert_eq!((granted.len(), granted[0].id.epoch()), (1, 1));
    assert_eq!(world.app(master.application).load.charged, GIGABYTE.times(4));
}

#[test]
fn nothing_is_granted_until_every_known_node_is_back_or_the_wait_is_over() {
    for waits_it_out in [true, false] {
        let mut world = World::with_nodes(&["a", "b"]);
        let master = world.master();
        world.restart();
        world.come_back("a", &[]);
        world.register_master(master).unwrap();
        assert!(world.ask(master, 1).is_empty());
        let why = world.cluster.scheduler().why(master.application).unwrap();
        assert!(matches!(why.cause, Cause::Recovering { nodes: 1, .. }), "{why}");

        if waits_it_out {
            world.wait(MINUTE)
        } else {
            world.come_back("b", &[])
        }
        assert_eq!(world.poll(master).granted.len(), 1);
    }
}

#[test]
fn a_node_keeps_an_exit_until_the_master_has_shown_that_it_heard() {
    let (mut world, master, allocations) = busy(1);
    assert!(world.report(&allocations[0], exited(3)).acknowledged.is_empty());
    assert_eq!(world.poll(master).exits.len(), 1);
    // Hadoop's nodes say it again.
    assert!(world.report(&allocations[0], exited(3)).acknowledged.is_empty());
    world.poll(master);
    assert_eq!(world.heartbeat("a").acknowledged, [allocations[0].id]);
}

#[test]
fn an_exit_during_the_restart_reaches_the_master() {
    let (mut world, master, allocations) = busy(1);
    world.restart();
    world.come_back("a", &[(&allocations[0], exited(7))]);
    world.register_master(master).unwrap();
    assert_eq!(causes(&world.poll(master).exits), [(7, ExitCause::Exited)]);
    assert_eq!(world.app(master.application).accumulated.recently_ended[0].status, 7);
}

#[test]
fn a_release_waits_for_its_node() {
    let (mut world, master, allocations) = busy(1);
    world.restart();
    world.register_master(master).unwrap();
    world.allocate(master, AllocateCall { releases: vec![allocations[0].id], ..Default::default() }).unwrap();
    world.come_back("a", &[(&allocations[0], RUNNING)]);
    assert_eq!(world.heartbeat("a").stops[0].1.cause, ExitCause::Released);
}

#[test]
fn containers_of_a_killed_application_are_stopped_and_take_room_until_they_end() {
    let (mut world, master, allocations) = busy(4);
    world.step(|cluster| cluster.kill(master.application, String::new())).unwrap();
    world.restart();
    assert_eq!(world.app(master.application).state, ApplicationState::Killed);
    world.come_back("a", &allocations.iter().map(|allocation| (allocation, RUNNING)).collect::<Vec<_>>());
    assert_eq!(world.heartbeat("a").stops.len(), 4);

    let next = world.master();
    assert!(world.ask(next, 4).is_empty());
    world.report(&allocations[0], exited(137));
    assert_eq!(world.poll(next).granted.len(), 1);
}

#[test]
fn a_master_is_saved_before_its_launch_and_replaced_if_that_never_happened() {
    let mut world = World::with_nodes(&["a"]);
    let id = world.submit_managed(|spec| spec.attempts = Some(1));
    let effects = world.take_effects();
    assert!(matches!(effects[..], [.., Effect::Save(_), Effect::LaunchMaster(_)]), "{effects:?}");

    world.restart();
    world.come_back("a", &[]);
    assert_eq!(world.launch().id.attempt, id.attempt(2));
}

#[test]
fn a_master_that_had_finished_may_still_exit_by_itself() {
    let mut world = World::with_nodes(&["a"]);
    let id = world.submit_managed(|_| {});
    let allocation = world.launch();
    let master = id.attempt(1);
    world.register_master(master).unwrap();
    world.step(|cluster| cluster.finish_master(master, FinalStatus::Succeeded, String::new(), None)).unwrap();
    world.restart();

    world.come_back("a", &[(&allocation, RUNNING)]);
    assert!(world.heartbeat("a").stops.is_empty());
    let late = AllocateCall { response_id: 41, ..Default::default() };
    assert_eq!(world.step(|cluster| cluster.allocate(master, late)).unwrap().response_id, 42);
    world.report(&allocation, exited(0));
    assert_eq!(world.cluster.ready_for_history().next().unwrap().final_status, FinalStatus::Succeeded);
}

#[test]
fn time_held_is_counted_across_a_restart() {
    let (mut world, master, allocations) = busy(1);
    world.wait(5 * MINUTE);
    world.restart();
    world.come_back("a", &[(&allocations[0], RUNNING)]);
    let app = world.app(master.application);
    let now = world.cluster.now();
    assert_eq!(app.charged_ms_until(now), GIGABYTE.times(now.0 - allocations[0].created.0));
}
