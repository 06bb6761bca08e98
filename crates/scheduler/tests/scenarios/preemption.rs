//! Taking containers back: a warning first, and never a kill for nobody.

use std::time::Duration;

use mohair_model::{ApplicationId, ContainerId, Resources};
use mohair_scheduler::policy::{Policy, Preemption, QueuePolicy, WithinQueue};
use mohair_scheduler::{Decision, Submission};

use crate::rig::*;

fn halves() -> Policy {
    Policy { preemption: Some(Preemption::capacity()), ..capacity(vec![leaf("a", 50.0), leaf("b", 50.0)]) }
}

/// Queue `a` fills the nodes with 1 GB containers. Then an application starts in `b`.
fn crowded(policy: Policy, nodes: &[Resources]) -> (Rig, [ApplicationId; 2]) {
    let mut rig = Rig::new(policy, nodes);
    let hog = rig.app("ann", "a");
    rig.ask(hog, 999, size(1, 1));
    let starved = rig.app("bo", "b");
    (rig, [hog, starved])
}

/// The containers warned, spared and killed so far.
fn tally(rig: &Rig) -> [Vec<ContainerId>; 3] {
    let mut tally = <[Vec<_>; 3]>::default();
    for decision in &rig.log {
        match decision {
            Decision::PreemptionWarned { container, .. } => tally[0].push(*container),
            Decision::PreemptionWithdrawn(container) => tally[1].push(*container),
            Decision::Preempted { container, .. } => tally[2].push(*container),
            _ => {}
        }
    }
    tally
}

fn counted(rig: &Rig) -> [usize; 3] {
    tally(rig).map(|containers| containers.len())
}

/// Runs for two minutes, with nodes that stop whatever is killed.
fn run_out(rig: &mut Rig) {
    for _ in 0..120 {
        rig.wait(1000);
        let [.., killed] = tally(rig);
        killed.into_iter().for_each(|container| rig.release(container));
    }
}

#[test]
fn a_guarantee_comes_back_after_a_warning_and_borrowed_room_stays() {
    let (mut rig, apps) = crowded(halves(), &[size(4, 4), size(4, 4)]);
    rig.ask(apps[1], 99, size(1, 1));
    rig.wait(17_999);
    assert_eq!(counted(&rig), [4, 0, 0]);
    assert_eq!(tally(&rig)[0][0].sequence(), 8, "the newest goes first");
    rig.assert_why(apps[1], &["being preempted for it"]);
    run_out(&mut rig);
    assert_eq!((rig.counts(apps), counted(&rig)), ([4, 4], [4, 0, 4]));
}

#[test]
fn a_killed_container_that_lingers_causes_no_second_kill() {
    let (mut rig, apps) = crowded(halves(), &[size(8, 8)]);
    rig.ask(apps[1], 1, size(1, 1));
    rig.wait(600_000);
    assert_eq!((counted(&rig), rig.counts(apps)), ([1, 0, 1], [8, 0]));
}

#[test]
fn a_large_ask_takes_all_its_room_on_one_node() {
    let (mut rig, apps) = crowded(halves(), &vec![size(4, 4); 4]);
    rig.ask(apps[1], 1, size(3, 1));
    run_out(&mut rig);
    assert_eq!((rig.counts(apps), counted(&rig)), ([13, 1], [3, 0, 3]));
}

#[test]
fn nothing_is_killed_when_the_ask_would_still_not_fit() {
    let (mut rig, apps) = crowded(halves(), &[size(8, 8)]);
    rig.ask(apps[1], 1, size(6, 1));
    run_out(&mut rig);
    assert_eq!(counted(&rig), [0, 0, 0]);
}

#[test]
fn a_warning_is_withdrawn_when_room_turns_up_or_the_ask_goes() {
    let ways: [fn(&mut Rig, [ApplicationId; 2]); 3] = [
        |rig, [hog, _]| rig.release_some(hog, 1),
        |rig, _| _ = rig.add_node(size(1, 1), "/rack", ""),
        |rig, [_, starved]| rig.ask(starved, 0, size(1, 1)),
    ];
    for way in ways {
        let (mut rig, apps) = crowded(halves(), &[size(8, 8)]);
        rig.ask(apps[1], 1, size(1, 1));
        rig.wait(3000);
        way(&mut rig, apps);
        run_out(&mut rig);
        assert_eq!(counted(&rig), [1, 1, 0]);
    }
}

#[test]
fn a_queue_can_opt_out_and_a_site_can_only_observe() {
    let mut exempt = halves();
    let mut observing = halves();
    exempt.root.children[0].preemptable = Some(false);
    observing.preemption.as_mut().unwrap().observe_only = true;
    for policy in [exempt, observing] {
        let (mut rig, apps) = crowded(policy, &[size(8, 8)]);
        rig.ask(apps[1], 4, size(1, 1));
        run_out(&mut rig);
        assert_eq!(counted(&rig), [0, 0, 0]);
    }
}

#[test]
fn with_preemption_off_the_reason_names_its_switch() {
    let (mut rig, [hog, starved]) = crowded(Policy { preemption: None, ..halves() }, &[size(8, 8)]);
    rig.ask(starved, 1, size(1, 1));
    rig.assert_why(starved, &["full", "scheduler.monitor.enable"]);
    rig.assert_why(hog, &["full", "add a node"]);
}

#[test]
fn room_that_a_borrower_only_reserved_is_taken_without_a_kill() {
    let mut rig = Rig::new(halves(), &[size(8, 8)]);
    let [hog, starved] = ["a", "b"].map(|queue| rig.app("ann", queue));
    rig.ask(hog, 9, size(3, 1));
    rig.ask(starved, 1, size(2, 1));
    assert_eq!(rig.counts([hog, starved]), [2, 0]);
    rig.wait(3000);
    assert_eq!((rig.counts([hog, starved]), counted(&rig)), ([2, 1], [0, 0, 0]));
}

#[test]
fn workers_go_before_masters() {
    let mut rig = Rig::new(halves(), &[size(4, 4)]);
    let hog = rig.managed("ann", "a", size(1, 1));
    rig.ask(hog, 2, size(1, 1));
    let late = rig.managed("ann", "a", size(1, 1));
    let starved = rig.managed("bo", "b", size(2, 1));
    run_out(&mut rig);
    assert_eq!(rig.counts([hog, late, starved]), [1, 1, 1]);
}

#[test]
fn room_under_a_capped_parent_comes_from_the_sibling() {
    let mut team = QueuePolicy { children: vec![leaf("a", 50.0), leaf("b", 50.0)], ..leaf("team", 50.0) };
    team.default_share().maximum = percent("maximum-capacity", 50.0);
    let policy =
        Policy { preemption: Some(Preemption::capacity()), ..capacity(vec![team, leaf("rest", 50.0)]) };
    let (mut rig, apps) = crowded(policy, &[size(8, 8), size(8, 8)]);
    rig.ask(apps[1], 99, size(1, 1));
    run_out(&mut rig);
    assert_eq!((rig.counts(apps), counted(&rig)), ([4, 4], [4, 0, 4]));
}

#[test]
fn a_gang_takes_room_for_all_its_members_or_for_none() {
    for (members, expected) in [(4, [4, 4]), (6, [8, 0])] {
        let (mut rig, [hog, _]) = crowded(halves(), &[size(4, 4), size(4, 4)]);
        let gang = rig.tagged("bo", "b", &[&format!("mohair.gang={members}")]);
        rig.ask(gang, members, size(1, 1));
        run_out(&mut rig);
        assert_eq!((rig.counts([hog, gang]), counted(&rig)[2]), (expected, expected[1]));
    }
}

#[test]
fn within_a_queue_a_higher_priority_takes_from_a_lower() {
    let within_queue = Some(WithinQueue { utilization_min: 0.5, round_max: 0.2, priority_first: false });
    let preemption = Some(Preemption { within_queue, ..Preemption::capacity() });
    let mut rig = Rig::new(Policy { preemption, priority_max: 5, ..one_queue() }, &[size(8, 8)]);
    let low = rig.app("ann", "");
    rig.ask(low, 99, size(1, 1));
    let urgent = Submission { priority: Some(3), ..rig.submission("ann", "") };
    let urgent = rig.start(&urgent);
    rig.ask(urgent, 3, size(1, 1));
    run_out(&mut rig);
    assert_eq!(rig.counts([low, urgent]), [5, 3]);
}

#[test]
fn fair_takes_up_to_the_threshold_and_only_with_a_timeout() {
    for (timeout, expected) in [(Some(Duration::from_secs(5)), [6, 2]), (None, [8, 0])] {
        let mut policy = Policy { preemption: Some(Preemption::fair()), ..fair(vec![]) };
        policy.root.fair_preemption.below_share_for = timeout;
        let (mut rig, apps) = crowded(policy, &[size(8, 8)]);
        rig.ask(apps[1], 99, size(1, 1));
        rig.wait(5000);
        assert_eq!(counted(&rig), [0, 0, 0]);
        run_out(&mut rig);
        assert_eq!(rig.counts(apps), expected);
    }
}
