//! Allocations for each second of CPU time in the scheduler alone. It builds quickly, and suits a profiler.
//!
//!     cargo bench -p mohair-scheduler --bench allocate [-- CASE]
//!
//! The work is described in `mohair-workload`. An allocation includes the ask before it and the release after it.

use mohair_workload::{Case, Recording, Scale};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let name = std::env::args().skip(1).find(|word| word != "--bench");
    let workload = name.map_or(Ok(Case::Heartbeats), |name| Case::named(&name))?.workload(Scale::LARGE)?;
    let recording = Recording::new(&workload, 15, 20_000)?;
    let stats = recording.measure()?;
    println!(
        "{} containers running and {} waiting, {:.0}% full, in {} MiB",
        recording.running,
        recording.waiting,
        recording.fill * 100.0,
        stats.memory_bytes >> 20
    );
    println!("allocations a second: {:.0?}", stats.rates);
    Ok(())
}
