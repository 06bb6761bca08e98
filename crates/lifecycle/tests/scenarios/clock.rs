//! Pauses of the ResourceManager, and steps of its wall clock.

use std::time::Duration;

use mohair_lifecycle::Refusal;
use mohair_model::{ApplicationState, ExitCause, NodeState, Timestamp};

use crate::recovery::{RUNNING, busy};
use crate::world::*;

const DAY: Duration = Duration::from_secs(86_400);
const DAY_MS: i64 = 86_400_000;

fn step_clock(world: &mut World, step_ms: i64) {
    world.step(|cluster| cluster.set_time_of_day(Timestamp(cluster.now().0 + step_ms)));
    world.wait(Duration::ZERO);
}

/// A pause, a step forward and a step back.
const DISTURBANCES: [fn(&mut World); 3] =
    [|world| world.pause(DAY), |world| step_clock(world, DAY_MS), |world| step_clock(world, -DAY_MS)];

#[test]
fn containers_masters_and_nodes_expire_by_running_time_alone() {
    for disturb in DISTURBANCES {
        let mut world = World::with_nodes(&["a"]);
        let master = world.master();
        world.ask(master, 1);
        world.wait(9 * MINUTE);
        disturb(&mut world);
        assert!(world.poll(master).exits.is_empty());
        world.wait(MINUTE);
        assert_eq!(causes(&world.poll(master).exits), [(-100, ExitCause::StartExpired)]);

        world.wait(14 * MINUTE);
        disturb(&mut world);
        assert_eq!(world.app(master.application).state, ApplicationState::Running);
        world.wait(MINUTE);
        assert_eq!(world.allocate(master, asking(1)), Err(Refusal::UnknownAttempt(master)));

        world.wait(34 * MINUTE);
        disturb(&mut world);
        assert_eq!(world.state_of("a"), NodeState::Running);
        world.wait(MINUTE);
        assert_eq!(world.state_of("a"), NodeState::Lost);
    }
}

#[test]
fn lifetimes_and_drains_end_by_running_time_alone() {
    for disturb in DISTURBANCES {
        let mut world = World::with_nodes(&["a"]);
        let id = world.submit_managed(|spec| spec.submission.lifetime = Some(3 * MINUTE));
        world.step(|cluster| cluster.drain(&node("a"), "excluded", Some(2 * MINUTE)));
        world.wait(MINUTE);
        disturb(&mut world);
        world.heartbeat("a");
        assert_eq!(world.app(id).deadline, Some(world.cluster.now() + 2 * MINUTE));
        world.wait(MINUTE);
        world.try_heartbeat(&node("a"), Default::default()).unwrap_err();
        assert!(!world.app(id).state.is_final());
        world.wait(MINUTE);
        assert!(world.app(id).diagnostics.contains("lifetime of 3 min"), "{}", world.app(id).diagnostics);
    }
}

#[test]
fn times_follow_a_step_and_durations_do_not() {
    for step_ms in [DAY_MS, -DAY_MS] {
        let (mut world, master, allocations) = busy(1);
        let start = world.cluster.now();
        world.wait(MINUTE);
        step_clock(&mut world, step_ms);
        world.wait(MINUTE);
        world.report(&allocations[0], exited(0));
        world.step(|cluster| cluster.kill(master.application, String::new())).unwrap();

        let app = world.app(master.application);
        let end = Timestamp(start.0 + step_ms) + 2 * MINUTE;
        assert_eq!((app.ended, end.since(app.submitted)), (Some(end), 2 * MINUTE));
        assert_eq!(
            (app.charged_ms_until(end), app.accumulated.sizes[0].held_ms),
            (GIGABYTE.times(120_000), 120_000)
        );

        step_clock(&mut world, step_ms);
        assert_eq!(world.app(master.application).ended, Some(end));
    }
}

#[test]
fn a_container_is_charged_for_a_pause() {
    let (mut world, master, allocations) = busy(1);
    world.pause(MINUTE);
    world.report(&allocations[0], RUNNING);
    assert_eq!(world.app(master.application).charged_ms_until(world.cluster.now()), GIGABYTE.times(60_000));
}
