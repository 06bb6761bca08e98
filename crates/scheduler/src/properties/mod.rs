//! Random trees and random events, with every promise checked after every step.
//!
//! A failure prints its seed. `MOHAIR_SEEDS=17..18` replays one, and a wider range searches further.

mod events;
mod policies;
mod promises;
mod reference;

use std::collections::BTreeSet;

use fastrand::Rng;
use mohair_model::{Resources, Timestamp};

use self::events::World;
use self::promises::Witness;
use crate::engine::pass;
use crate::state::SchedulerState;
use crate::{Decision, Scheduler};

const STEPS: usize = 150;

/// Prints what led to a failure.
struct Run {
    seed: u64,
    history: Vec<String>,
}

impl Drop for Run {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}\nfailed with seed {}", self.history.join("\n"), self.seed);
        }
    }
}

fn schedule(
    scheduler: &mut Scheduler,
    now: Timestamp,
    serve_next: fn(&mut SchedulerState) -> bool,
) -> Vec<Decision> {
    pass::run(scheduler.state_mut(), now, serve_next);
    std::mem::take(&mut scheduler.state_mut().decisions)
}

/// Plays one seed, and adds the kinds of decision and cause that came up to `seen`.
fn run(seed: u64, seen: &mut BTreeSet<String>) {
    let mut rng = Rng::with_seed(seed);
    let mut run = Run { seed, history: Vec::new() };
    let mut world = World::new(&mut rng);
    let mut fast = Scheduler::new(world.policy(&mut rng), 0, Timestamp(0));
    if seed % 8 == 7 {
        // This leaves two free classes, so that most asks share `Class::OTHER`.
        (0..125)
            .for_each(|size| _ = fast.state_mut().apps.classes_mut().acquire(&Resources::new(1 << 40, size)));
    }
    let mut plain = fast.clone();
    let mut witness = Witness::default();
    for _ in 0..STEPS {
        for _ in 0..rng.usize(1..=3) {
            let event = world.next_event(&mut rng, &fast);
            run.history.push(format!("{:.400}", format!("{event:?}")));
            assert_eq!(event.apply(&mut fast), event.apply(&mut plain));
            // The audit has to hold between passes too.
            fast.audit(20).unwrap();
        }
        let decisions = schedule(&mut fast, world.now, promises::serve_next_watched);
        let expected = schedule(&mut plain, world.now, reference::serve_next);
        run.history.push(format!("at {:?}: {decisions:?}", world.now));
        assert_eq!(decisions, expected, "the indexes and the plain scan disagree");
        fast.check_invariants().unwrap();
        witness.check_decisions(fast.state(), &decisions);
        promises::check_nothing_could_run(fast.state());
        let causes = promises::check_reasons(&fast);
        let kinds = decisions
            .iter()
            .map(|decision| format!("{decision:?}"))
            .chain(causes.iter().map(|cause| format!("{cause:?}")));
        seen.extend(kinds.map(|text| text.chars().take_while(char::is_ascii_alphabetic).collect::<String>()));
        world.killed.extend(decisions.iter().filter_map(|decision| match decision {
            Decision::Preempted { container, .. } => Some(*container),
            _ => None,
        }));
    }
}

#[test]
#[expect(clippy::disallowed_methods, reason = "only the choice of seeds comes from outside")]
fn promises_hold_for_random_trees_and_events() {
    let chosen = std::env::var("MOHAIR_SEEDS").ok();
    let (from, to) = chosen.as_deref().unwrap_or("0..48").split_once("..").expect("MOHAIR_SEEDS=FROM..TO");
    let mut seen = BTreeSet::new();
    for seed in from.parse().unwrap()..to.parse().unwrap() {
        run(seed, &mut seen);
    }
    let everything = "Granted Activated Resized PreemptionWarned PreemptionWithdrawn Preempted NoUsableNode \
        RunningLimit MasterLimit UserLimit QueueMaximum QueueRoomHeld TooLarge Full Fragmented Reserved \
        ReservedForOther Preempting LocalityWait StrictLocality Blacklisted NodeLimit GangIncomplete GangDoesNotFit";
    let missed: Vec<_> = everything.split(' ').filter(|&kind| !seen.contains(kind)).collect();
    assert!(chosen.is_some() || missed.is_empty(), "the random events never led to {missed:?}");
}
