//! Running programs, and what the kernel has counted of them.

use std::fs;
use std::process::{Command, Stdio};
use std::time::Instant;

use crate::support::Outcome;

/// What it printed, if it succeeded.
pub fn output(command: &mut Command) -> Outcome<String> {
    let output = command.stdin(Stdio::null()).output().map_err(|error| format!("{command:?}: {error}"))?;
    if !output.status.success() {
        return Err(
            format!("{command:?}: {}\n{}", output.status, String::from_utf8_lossy(&output.stderr)).into()
        );
    }
    Ok(String::from_utf8(output.stdout)?)
}

pub fn seconds_to_run(command: &mut Command) -> Outcome<f64> {
    let start = Instant::now();
    output(command)?;
    Ok(start.elapsed().as_secs_f64())
}

pub fn children(pid: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists =
        String::from_iter(threads.flat_map(|thread| fs::read_to_string(thread.path().join("children"))));
    lists.split_whitespace().filter_map(|child| child.parse().ok()).collect()
}

/// The process and all its descendants.
pub fn family(pid: u32) -> Vec<u32> {
    children(pid).into_iter().flat_map(family).chain([pid]).collect()
}

/// Proportional size, in which a page that they share counts once.
pub fn memory_mib(pids: &[u32]) -> Outcome<f64> {
    mib_after("\nPss:", pids)
}

/// Without their code, whose proportional size falls when another process runs it too.
pub fn data_mib(pids: &[u32]) -> Outcome<f64> {
    mib_after("\nAnonymous:", pids)
}

fn mib_after(label: &str, pids: &[u32]) -> Outcome<f64> {
    let kib = |pid| number_after(&fs::read_to_string(format!("/proc/{pid}/smaps_rollup"))?, label);
    Ok(pids.iter().map(kib).sum::<Outcome<f64>>()? / 1024.0)
}

/// Of these processes themselves, without their children.
pub fn cpu_seconds(pids: &[u32]) -> Outcome<f64> {
    let of = |pid| {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
        seconds_in_fields(stat.rsplit_once(") ").ok_or("a process has no name")?.1, &[11, 12])
    };
    pids.iter().map(of).sum()
}

/// Of every process, and of the kernel's work for them.
pub fn machine_cpu_seconds() -> Outcome<f64> {
    seconds_in_fields(&fs::read_to_string("/proc/stat")?, &[1, 2, 3, 6, 7])
}

fn seconds_in_fields(text: &str, fields: &[usize]) -> Outcome<f64> {
    let ticks = |&field| Ok(text.split_whitespace().nth(field).unwrap_or_default().parse::<f64>()?);
    Ok(fields.iter().map(ticks).sum::<Outcome<f64>>()? / rustix::param::clock_ticks_per_second() as f64)
}

pub fn number_after(text: &str, label: &str) -> Outcome<f64> {
    let rest = text.split_once(label).ok_or_else(|| format!("there is no {label:?} in {text:?}"))?.1;
    Ok(rest.trim_start().split(|it: char| !it.is_ascii_digit()).next().unwrap_or_default().parse()?)
}
