//! The real core among modelled clients, masters, nodes and a store, under faults drawn from a seed.
//!
//! `MOHAIR_SEEDS=17` replays one seed, and `MOHAIR_SEEDS=0..10000` runs a range. `MOHAIR_TRACE_LINES` says how
//! much of a failure's trace to print.

#![allow(clippy::disallowed_methods, reason = "the core's rules do not bind the program that drives it")]

#[path = "../common/mod.rs"]
mod common;

mod client;
mod machine;
mod manager;
mod master;
mod network;
mod plan;
mod store;
mod trace;
mod truth;
mod world;

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{env, thread};

use plan::Flaw;
use truth::EventCounts;
use world::World;

const QUICK_BATCH: Range<u64> = 0..60;
const FAILURES_SHOWN: usize = 3;

/// A panic in the core is a failure like any other.
fn run(world: &mut World) -> Result<(), String> {
    catch_unwind(AssertUnwindSafe(|| world.run())).unwrap_or_else(|_| Err("the core panicked".to_owned()))
}

/// Runs are repeatable, so only one that failed is traced.
fn failure_report(seed: u64) -> String {
    let lines = env::var("MOHAIR_TRACE_LINES").map_or(60, |lines| lines.parse().expect("a number of lines"));
    let mut world = World::new(seed, None, lines);
    let fault = run(&mut world).expect_err("a seed that fails does so every time");
    format!("{}\nMOHAIR_SEEDS={seed} fails: {fault}\n", world.trace())
}

fn seeds() -> Range<u64> {
    let Ok(text) = env::var("MOHAIR_SEEDS") else { return QUICK_BATCH };
    let number = |text: &str| text.parse::<u64>().expect("MOHAIR_SEEDS is a seed, or a range such as 0..100");
    text.split_once("..")
        .map_or_else(|| number(&text)..number(&text) + 1, |(from, to)| number(from)..number(to))
}

#[test]
fn nothing_is_lost_or_doubled_and_all_work_finishes() {
    let threads = thread::available_parallelism().map_or(1, usize::from);
    let share = |first| {
        let outcome = |seed| {
            let mut world = World::new(seed, None, 0);
            (seed, run(&mut world).err(), world.event_counts())
        };
        seeds().skip(first).step_by(threads).map(outcome).collect::<Vec<_>>()
    };
    let outcomes: Vec<_> = thread::scope(|scope| {
        let shares: Vec<_> = (0..threads).map(|first| scope.spawn(move || share(first))).collect();
        shares.into_iter().flat_map(|share| share.join().unwrap()).collect()
    });

    let mut total = EventCounts::new();
    let mut failures = BTreeMap::new();
    for (seed, fault, event_counts) in outcomes {
        failures.extend(fault.map(|fault| (seed, fault)));
        event_counts.into_iter().for_each(|(what, count)| *total.entry(what).or_default() += count);
    }
    println!("seeds {:?}: {total:#?}", seeds());
    failures.keys().take(FAILURES_SHOWN).for_each(|&seed| println!("{}", failure_report(seed)));
    assert!(failures.is_empty(), "{} seeds fail: {failures:#?}", failures.len());
    if seeds() == QUICK_BATCH {
        for what in [
            "failovers",
            "preemptions",
            "suspicions",
            "nodes given up",
            "containers adopted",
            "containers inherited",
            "machines lost for good",
            "steps of the clock",
        ] {
            assert!(total.contains_key(what), "the batch has no {what}");
        }
    }
}

#[test]
fn a_seed_always_plays_out_alike() {
    let trace = || {
        let mut world = World::new(1, None, usize::MAX);
        (run(&mut world), world.trace())
    };
    assert!(trace() == trace());
}

#[track_caller]
fn assert_caught(flaw: Flaw, complaint: &str) {
    let is_caught =
        |seed| run(&mut World::new(seed, Some(flaw), 0)).is_err_and(|fault| fault.contains(complaint));
    assert!((0..300).any(is_caught), "{flaw:?} went unnoticed");
}

#[test]
fn answering_before_the_store_has_written_is_caught() {
    assert_caught(Flaw::AnswersAtOnce, "was acknowledged, and is lost");
}

#[test]
fn reusing_an_epoch_is_caught() {
    assert_caught(Flaw::ReusesEpoch, "was granted twice");
}

#[test]
fn a_store_without_a_fence_is_caught() {
    assert_caught(Flaw::HasNoFence, "was acknowledged");
}

#[test]
fn a_node_that_takes_an_older_managers_tokens_is_caught() {
    assert_caught(Flaw::TakesOldTokens, "is over-committed");
}

#[test]
fn a_node_that_forgets_an_exit_once_it_is_sent_is_caught() {
    assert_caught(Flaw::ForgetsExits, "never heard of the end");
}
