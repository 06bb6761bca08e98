//! Attempts, asks, containers and nodes coming and going.

use std::time::Duration;

use mohair_model::{Allocation, ContainerSize, MILLI, Resources};
use mohair_scheduler::policy::{Policy, QueuePolicy};
use mohair_scheduler::{AskError, AskRow, AttemptSpec, Decision, Submission};

use crate::rig::*;

#[test]
fn the_master_is_container_one_and_asks_are_granted_at_once() {
    let mut rig = Rig::new(one_queue(), &[size(4, 4), size(4, 4)]);
    let app = rig.managed("ann", "", size(1, 1));
    rig.ask(app, 3, Resources::new(1500, MILLI));
    let granted: Vec<_> =
        rig.live.iter().map(|g| (g.id.sequence(), g.is_master, g.size.charged.memory_mb())).collect();
    assert_eq!(granted, [(1, true, 1024), (2, false, 2048), (3, false, 2048), (4, false, 2048)]);
    assert_eq!(rig.scheduler.headroom(app).memory_mb(), 1024);
    assert_eq!((rig.scheduler.why(app), rig.scheduler.next_deadline()), (None, None));
}

#[test]
fn an_unmanaged_master_is_activated_once() {
    let mut rig = Rig::new(fair(vec![]), &[size(4, 4)]);
    let app = rig.app("ann", "");
    rig.ask(app, 0, size(1, 1));
    assert_eq!(rig.log, [Decision::Activated(app.attempt(1))]);
    assert_eq!(&*rig.scheduler.application(app).unwrap().queue, "root.ann");
}

#[test]
fn containers_stay_charged_after_their_application_until_released() {
    let mut rig = Rig::new(one_queue(), &[size(4, 4)]);
    let [first, second] = ["ann", "bo"].map(|user| rig.app(user, ""));
    rig.ask(first, 9, size(1, 1));
    rig.ask(second, 9, size(1, 1));
    rig.scheduler.remove_application(first);
    rig.step();
    assert_eq!(rig.counts([first, second]), [4, 0]);
    rig.assert_why(second, &["full", "0 MB free of 4 GB"]);
    rig.finish(first);
    assert_eq!((rig.counts([second]), rig.scheduler.application(first)), ([4], None));
}

#[test]
fn one_bad_row_refuses_them_all() {
    let mut rig = Rig::new(one_queue(), &[size(64, 4), with_gpus(size(8, 4), 2)]);
    let app = rig.app("ann", "");
    let mut refusal = |bad: Resources| {
        let rows = [AskRow::anywhere(1, size(1, 1), 1), AskRow::anywhere(2, bad, 1)];
        rig.scheduler.ask(app.attempt(1), &rows).unwrap_err().to_string()
    };
    assert!(refusal(size(65, 1)).ends_with("for lack of memory-mb; the largest possible is 64 GB"));
    assert!(refusal(with_gpus(size(16, 1), 1)).contains("no node could hold"));
    assert!(refusal(size(-1, 1)).contains("negative"));
    assert!(refusal(size(1, 1).with(9, 1)).contains("resource type"));
    rig.step();
    assert_eq!(rig.counts([app]), [0]);
}

#[test]
fn the_maximum_shrinks_to_the_nodes_only_after_the_start_up_wait() {
    let mut policy = one_queue();
    policy.sizing.shrink_to_nodes_after = Duration::from_secs(10);
    let mut rig = Rig::new(policy, &[size(4, 4)]);
    let app = rig.app("ann", "");
    rig.ask(app, 1, size(6, 1));
    rig.assert_why(app, &["large enough", "ask for at most 4 GB"]);
    rig.wait(10_000);
    assert_eq!(rig.scheduler.maximum_allocation(Some(app)), size(4, 4));
}

#[test]
fn the_memory_only_calculator_charges_one_vcore_and_enforces_what_was_asked() {
    let root = QueuePolicy { children: vec![leaf("default", 100.0)], ..QueuePolicy::capacity("root") };
    let mut rig = Rig::new(Policy::capacity(root), &[size(8, 4)]);
    let app = rig.app("ann", "");
    rig.ask(app, 9, size(1, 4));
    assert_eq!(rig.counts([app]), [8]);
    assert_eq!((&rig.live[0].size.charged, rig.live[0].size.cpu_weight_milli), (&size(1, 1), 4 * MILLI));
    let error = rig.scheduler.check_size(app, &size(1, 5)).unwrap_err();
    assert!(
        error.to_string().contains("4 vcores, set by yarn.scheduler.maximum-allocation-vcores"),
        "{error}"
    );
}

#[test]
fn a_retried_master_keeps_off_a_bad_node_unless_it_is_the_only_one() {
    for (nodes, expected) in [(2, 1), (1, 0)] {
        let mut rig = Rig::new(one_queue(), &vec![size(4, 4); nodes]);
        let app = rig.managed("ann", "", size(1, 1));
        rig.release_some(app, 1);
        rig.scheduler
            .start_attempt(&AttemptSpec { avoid: vec![node(0)], ..AttemptSpec::new(app.attempt(2)) });
        rig.step();
        assert_eq!((&rig.live[0].node, rig.live[0].id), (&node(expected), app.attempt(2).container(0, 1)));
        assert_eq!(rig.scheduler.ask(app.attempt(1), &[]), Err(AskError::NoAttempt(app)));
    }
}

#[test]
fn an_unusable_node_takes_nothing_and_says_why() {
    let mut rig = Rig::new(one_queue(), &[size(4, 4)]);
    rig.scheduler.set_node_unusable(&node(0), Some("unhealthy: disk full".into()));
    let app = rig.managed("ann", "", size(1, 1));
    rig.assert_why(app, &["its ApplicationMaster", "n0:1: unhealthy: disk full"]);
    rig.scheduler.set_node_unusable(&node(0), None);
    rig.step();
    assert_eq!(rig.counts([app]), [1]);
}

#[test]
fn restored_containers_take_room_even_without_their_application() {
    let mut rig = Rig::new(one_queue(), &[size(4, 4)]);
    let known = Submission { recovered: true, ..rig.submission("ann", "root.default") };
    let unknown = rig.submission("", "").id;
    rig.scheduler.admit(&known).unwrap();
    rig.scheduler.start_attempt(&AttemptSpec { resumed: true, ..AttemptSpec::new(known.id.attempt(1)) });
    let [own, stray] = [known.id, unknown].map(|app| app.attempt(1).container(0, 7));
    for container in [own, stray, own] {
        let size = ContainerSize::exactly(size(2, 1)).into();
        rig.scheduler.restore(&Allocation::new(container, node(0), "".into(), size));
    }
    rig.ask(known.id, 1, size(2, 1));
    assert_eq!(rig.counts([known.id]), [0]);
    rig.release(stray);
    assert_eq!(rig.live[0].id.sequence(), 8);
}

#[test]
fn a_container_shrinks_at_once_and_grows_when_its_node_has_room() {
    let mut rig = Rig::new(one_queue(), &[size(4, 4)]);
    let app = rig.app("ann", "");
    rig.ask(app, 2, size(2, 1));
    let [first, second] = [0, 1].map(|index| rig.live[index].id);
    assert_eq!(rig.scheduler.resize(first, &size(1, 2)), Err(AskError::MixedResize(first)));
    rig.scheduler.resize(first, &size(3, 1)).unwrap();
    rig.step();
    rig.log.clear();
    rig.scheduler.resize(second, &size(1, 1)).unwrap();
    rig.step();
    let resized = rig.log.iter().map(|decision| match decision {
        Decision::Resized { container, size } => (*container, size.charged.clone()),
        other => panic!("{other:?}"),
    });
    assert_eq!(Vec::from_iter(resized), [(second, size(1, 1)), (first, size(3, 1))]);
}

#[test]
fn containers_spread_over_the_nodes() {
    let mut rig = Rig::new(one_queue(), &[size(4, 4), size(4, 4), size(8, 8)]);
    let app = rig.app("ann", "");
    rig.ask(app, 8, size(1, 1));
    assert_eq!(rig.per_node(app), [2, 2, 4]);
}
