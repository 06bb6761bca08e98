//! A stream of jobs on real processes, through faults drawn from a seed. The tasks' own records must show that
//! none ran twice, and that no task or output went missing without the job saying so.
//!
//! One seed brings every fault once. `MOHAIR_CHAOS_SEEDS=0..20` runs more than the usual one. A seed fixes the
//! faults, their targets and their lengths, but not the processes' timing.

mod faults;
mod jobs;
mod rig;

use std::ops::Range;
use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;

use self::faults::Fault;
use self::jobs::Job;
use self::rig::Rig;
use crate::support::network::hosts::with_hosts;

/// How many jobs run at once. More would only wait in the queue, where no fault reaches them.
const LIVE_JOBS_MAX: usize = 4;

fn seeds() -> Range<u64> {
    let text = std::env::var("MOHAIR_CHAOS_SEEDS").unwrap_or_else(|_| "0..1".to_owned());
    let range = text.split_once("..").and_then(|(from, to)| Some(from.parse().ok()?..to.parse().ok()?));
    range.expect("MOHAIR_CHAOS_SEEDS is a range, such as 0..20")
}

#[test]
fn every_task_runs_once_and_no_output_vanishes_unsaid() {
    for seed in seeds() {
        with_hosts(["manager", "client", "a", "b", "c"], |_, [manager, client, nodes @ ..]| {
            if let Some(rig) = Rig::start(manager, client, nodes) {
                run(rig, seed);
            }
        });
    }
}

fn run(mut rig: Rig, seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let mut faults = Fault::all();
    rng.shuffle(&mut faults);
    // Odd seeds take minutes, since their faults outlast the time limits of calls and starts.
    let length_max_ms = if seed.is_multiple_of(2) { 3_000 } else { 25_000 };
    let mut live = Vec::<Job>::new();
    let mut submitted = 0;
    while !faults.is_empty() {
        for job in live.drain(..live.len().saturating_sub(LIVE_JOBS_MAX - 2)) {
            job.check(&rig);
        }
        for is_detached in [true, false] {
            submitted += 1;
            live.push(Job::start(&rig, format!("job{submitted}"), is_detached));
        }
        sleep(Duration::from_millis(rng.u64(..300)));

        let together = faults.split_off(faults.len().saturating_sub(rng.usize(1..=2)));
        let length = Duration::from_millis(rng.u64(300..length_max_ms));
        println!("seed {seed}: {together:?} for {length:?}, under the jobs up to job{submitted}");
        let repairs: Vec<_> =
            together.iter().map(|fault| fault.inject(&mut rig, &mut live, &mut rng)).collect();
        sleep(length);
        repairs.into_iter().for_each(|repair| repair.carry_out(&mut rig));
        rig.wait_until_whole();
    }
    live.into_iter().for_each(|job| job.check(&rig));
    for is_detached in [true, false] {
        Job::start(&rig, format!("last-{is_detached}"), is_detached).check(&rig);
    }
}
