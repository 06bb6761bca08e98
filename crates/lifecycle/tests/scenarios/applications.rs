//! Applications and their attempts, from submission to the history.

use mohair_lifecycle::{Refusal, Registration};
use mohair_model::{ApplicationState, ExitCause, FinalStatus, ReportedState};

use crate::world::*;

#[test]
fn a_failing_master_is_tried_again_elsewhere_until_its_attempts_run_out() {
    let mut world = World::with_nodes(&["a", "b"]);
    let id = world.submit_managed(|_| {});
    let first = world.launch();
    world.report(&first, exited(1));
    let second = world.launch();
    assert_eq!(second.id.attempt.number, 2);
    assert_ne!(second.node, first.node);
    world.report(&second, exited(0));
    assert_eq!(world.app(id).state, ApplicationState::Failed);
    assert!(
        world.app(id).diagnostics.contains("failed 2 times")
            && world.app(id).diagnostics.contains("without unregistering")
    );
}

#[test]
fn a_lost_node_and_an_old_failure_use_up_no_attempt() {
    let mut world = World::with_nodes(&["a", "b"]);
    let id = world.submit_managed(|spec| spec.failure_window = Some(MINUTE));
    let master = world.launch();
    world.step(|cluster| cluster.unregister_node(&master.node));
    for _ in 0..3 {
        let master = world.launch();
        world.wait(2 * MINUTE);
        world.report(&master, exited(1));
    }
    assert_eq!((world.app(id).state, world.app(id).attempts.len()), (ApplicationState::Accepted, 5));
}

#[test]
fn the_cluster_caps_the_attempts_that_an_application_asks_for() {
    let mut world = World::with_nodes(&["a"]);
    let id = world.submit_managed(|spec| spec.attempts = Some(50));
    for _ in 0..3 {
        let master = world.launch();
        world.report(&master, exited(1));
    }
    assert_eq!(world.app(id).state, ApplicationState::Failed);
}

#[test]
fn the_next_attempt_inherits_containers_only_if_asked() {
    for keeps in [true, false] {
        let mut world = World::with_nodes(&["a"]);
        world.submit_managed(|spec| spec.keeps_containers = keeps);
        let master = world.launch();
        world.register_master(master.id.attempt).unwrap();
        let worker = world.ask(master.id.attempt, 1).remove(0);
        assert_eq!(world.report(&master, exited(1)).stops.is_empty(), keeps);

        let next = world.launch().id.attempt;
        assert_eq!(world.register_master(next).unwrap().from_previous_attempts.len(), usize::from(keeps));
        world.report(&worker, exited(5));
        assert_eq!(world.poll(next).exits.len(), usize::from(keeps));
        assert_eq!(
            world.allocate(master.id.attempt, asking(1)),
            Err(Refusal::UnknownAttempt(master.id.attempt))
        );
    }
}

#[test]
fn a_master_that_has_unregistered_may_exit_in_its_own_time() {
    let mut world = World::with_nodes(&["a"]);
    let id = world.submit_managed(|_| {});
    let master = world.launch();
    world.register_master(master.id.attempt).unwrap();
    let worker = world.ask(master.id.attempt, 1).remove(0);
    let finish = |cluster: &mut mohair_lifecycle::Cluster| {
        cluster.finish_master(id.attempt(1), FinalStatus::Succeeded, "ok".into(), None)
    };
    world.step(finish).unwrap();
    world.step(|cluster| cluster.kill(id, "too late".into())).unwrap();
    assert!(world.report(&worker, ReportedState::Running(None)).stops.is_empty());

    let orders = world.report(&master, exited(0));
    assert_eq!(
        (causes(&orders.stops), &orders.ended_applications),
        (vec![(-107, ExitCause::ApplicationEnded)], &vec![id])
    );
    world.step(finish).unwrap();
    assert_eq!((world.app(id).final_status, &*world.app(id).diagnostics), (FinalStatus::Succeeded, "ok"));
}

#[test]
fn a_silent_master_expires_at_the_sooner_of_its_own_limit_and_the_clusters() {
    let mut world = World::with_nodes(&["a"]);
    let usual = world.master();
    let hasty = world.submit(|spec| spec.master_expiry = Some(MINUTE)).unwrap();
    world.wait(14 * MINUTE);
    assert_eq!(world.app(hasty).state, ApplicationState::Failed);
    world.poll(usual);
    world.wait(14 * MINUTE);
    assert_eq!(world.app(usual.application).state, ApplicationState::Running);
    world.wait(MINUTE);
    assert!(
        world.app(usual.application).diagnostics.contains("silent for 15 min, the limit in master-expiry")
    );
}

#[test]
fn a_lifetime_ends_an_application() {
    let mut world = World::with_nodes(&["a"]);
    let id = world.submit(|spec| spec.submission.lifetime = Some(MINUTE)).unwrap();
    world.wait(MINUTE);
    assert_eq!(world.app(id).state, ApplicationState::Killed);
}

#[test]
fn a_queues_objection_is_a_failed_application_and_an_impossible_size_is_none() {
    let mut world = World::with_nodes(&["a"]);
    let id = world.submit(|spec| spec.submission.queue = "nowhere".into()).unwrap();
    assert!(world.app(id).diagnostics.contains("nowhere") && world.app(id).state == ApplicationState::Failed);
    let refusal = world.submit(|spec| spec.container_size = Some(GIGABYTE.with(0, 5000))).unwrap_err();
    assert!(refusal.to_string().contains("4 GB"), "{refusal}");
    assert_eq!(world.cluster.applications().count(), 1);
}

#[test]
fn a_submission_and_a_registration_can_be_repeated_but_not_taken_over() {
    let mut world = World::with_nodes(&["a"]);
    let attempt = world.master();
    let mut spec = world.app(attempt.application).spec.clone();
    assert_eq!(world.cluster.submit(spec.clone()), Ok(false));
    spec.submission.user = "bob".into();
    assert_eq!(world.cluster.submit(spec), Err(Refusal::IdTaken(attempt.application)));

    let again = |world: &mut World, connection| {
        world.cluster.register_master(attempt, Registration::default(), connection).is_ok()
    };
    assert!(!again(&mut world, 1) && again(&mut world, 2));
    world.poll(attempt);
    assert!(!again(&mut world, 3));
}

#[test]
fn an_application_leaves_for_the_history_once_its_containers_have_ended() {
    let mut world = World::with_nodes(&["a"]);
    let id = world.submit_managed(|_| {});
    let master = world.launch();
    world.step(|cluster| cluster.kill(id, String::new())).unwrap();
    world.step(|cluster| cluster.forget(id));
    assert_eq!(
        (world.app(id).state, world.cluster.ready_for_history().count()),
        (ApplicationState::Killed, 0)
    );

    world.report(&master, exited(137));
    assert_eq!(world.cluster.ready_for_history().count(), 1);
    world.step(|cluster| cluster.forget(id));
    assert!(world.cluster.application(id).is_err());
}

#[test]
fn a_master_with_its_own_limit_expires_even_while_it_is_queued() {
    let mut world = World::with_nodes(&["a"]);
    let mut policy = world.cluster.scheduler().policy().clone();
    policy.running_max_per_user = Some(mohair_model::Sourced::default_of("running", 1));
    world.step(|cluster| cluster.change_scheduler(|scheduler| scheduler.reconfigure(policy))).unwrap();
    world.master();
    let [waiting, vanished] =
        [(); 2].map(|()| world.submit(|spec| spec.master_expiry = Some(2 * MINUTE)).unwrap());
    for _ in 0..3 {
        world.wait(MINUTE);
        world.step(|cluster| cluster.master_is_waiting(waiting, "ann"));
        world.step(|cluster| cluster.master_is_waiting(vanished, "bob"));
    }
    assert_eq!(
        [waiting, vanished].map(|id| world.app(id).state),
        [ApplicationState::Accepted, ApplicationState::Failed]
    );
}
