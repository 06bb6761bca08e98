//! Allocations for each second of CPU time in the scheduler alone: `cargo bench -p mohair-scheduler --bench allocate`.
//!
//! Names of cases may follow, after `--`. The work is described in `mohair-workload`. An allocation includes the ask
//! before it and the release after it. Each case runs in a process of its own, so that its memory can be counted.

use std::error::Error;
use std::path::Path;
use std::process::Command;

use mohair_workload::{Mix, Pace, Recording, Scale, Workload};

const CASES: [(&str, Scale); 7] = [
    ("heartbeats", Scale::LARGE),
    ("singly", Scale::LARGE),
    ("trace", Scale::LARGE),
    ("10x-nodes", Scale { nodes: 100_000, ..Scale::LARGE }),
    ("10x-queues", Scale { fan_out: [20, 20, 25], ..Scale::LARGE }),
    ("10x-applications", Scale { applications: 50_000, ..Scale::LARGE }),
    ("tiny", Scale::TINY),
];
const STRETCHES: usize = 15;
const GRANTS_PER_STRETCH: usize = 20_000;

fn main() -> Result<(), Box<dyn Error>> {
    let mut names: Vec<String> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    if let [flag, name] = &names[..]
        && flag == "--row"
    {
        return print_row(name);
    }
    if names.is_empty() {
        names = CASES.map(|(name, _)| name.to_owned()).into();
    }
    println!(
        "| Case | Nodes | Leaves | Applications | Running | Waiting | Full | Median a second | Range | Memory |"
    );
    println!("|---|---|---|---|---|---|---|---|---|---|");
    for name in names {
        if !Command::new(std::env::current_exe()?).args(["--row", &name]).status()?.success() {
            return Err(format!("case {name} failed").into());
        }
    }
    Ok(())
}

fn print_row(name: &str) -> Result<(), Box<dyn Error>> {
    let unknown =
        || format!("there is no case {name}: choose from {}", CASES.map(|(name, _)| name).join(", "));
    let (_, scale) = CASES.into_iter().find(|&(known, _)| known == name).ok_or_else(unknown)?;
    let traces = std::env::var_os("MOHAIR_TRACES")
        .map_or(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/traces"), Into::into);
    if name == "trace" && !traces.exists() {
        println!("| trace | skipped: {} is absent; MOHAIR_TRACES names another folder |", traces.display());
        return Ok(());
    }
    let mix = if name == "trace" { Mix::from_trace(&traces)? } else { Mix::batch() };
    let workload =
        Workload::new(scale, &mix, if name == "singly" { Pace::Singly } else { Pace::Heartbeats }, 1);
    let recording = Recording::new(&workload, STRETCHES, GRANTS_PER_STRETCH.min(10 * scale.nodes))?;
    let figures = recording.measure()?;
    let [slowest, median, fastest] = [0, STRETCHES / 2, STRETCHES - 1].map(|index| figures.rates[index]);
    println!(
        "| {name} | {} | {} | {} | {} | {} | {:.0}% | {median:.0} | {slowest:.0} to {fastest:.0} | {:.1} MiB |",
        scale.nodes,
        scale.leaves(),
        scale.applications,
        recording.running,
        recording.waiting,
        recording.fill * 100.0,
        figures.memory_bytes as f64 / f64::from(1 << 20),
    );
    Ok(())
}
