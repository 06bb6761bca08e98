//! Mohair and Hadoop in turn, on the same work. Needs root, a JDK, and what `tests/clients/fetch` fetches.
//!
//!     cargo bench -p mohair --bench hadoop [-- [--tiny] [PART...]]
//!
//! It fails when either side does the work wrongly, and never over a figure.

mod cluster;
mod jobs;
mod launch;
mod load;
mod processes;
mod scheduler;
#[path = "../support/mod.rs"]
mod support;
mod table;

use std::process::{Command, ExitCode};

use nix::sched::{CloneFlags, unshare};

use self::support::Outcome;

type Part = fn(Size) -> Outcome<()>;

const PARTS: [(&str, Part); 9] = [
    ("scheduler", scheduler::batch_sizes),
    ("trace", scheduler::trace_sizes),
    ("scaling", scheduler::scaling),
    ("manager", load::rate_and_latency),
    ("million", load::million),
    ("master", launch::java_master),
    ("run", launch::beside_xargs),
    ("start", launch::start_up),
    ("jobs", jobs::whole_jobs),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Size {
    Full,
    /// Only shows that the benchmark works.
    Tiny,
}

impl Size {
    fn pick<T>(self, full: T, tiny: T) -> T {
        if self == Self::Full { full } else { tiny }
    }
}

fn main() -> ExitCode {
    run().unwrap_or_else(|error| {
        eprintln!("error: {error}");
        ExitCode::FAILURE
    })
}

fn run() -> Outcome<ExitCode> {
    let (flags, names): (Vec<_>, Vec<_>) = std::env::args().skip(1).partition(|word| word.starts_with("--"));
    let size = if flags.iter().any(|flag| flag == "--tiny") { Size::Tiny } else { Size::Full };
    if let Some(case) = flags.iter().find_map(|flag| flag.strip_prefix(scheduler::CASE_FLAG)) {
        return scheduler::print_case(case, size).map(|()| ExitCode::SUCCESS);
    }
    let known = PARTS.map(|(name, _)| name);
    let is_unknown =
        |word: &&String| !known.contains(&word.as_str()) && *word != "--tiny" && *word != "--bench";
    if let Some(word) = flags.iter().chain(&names).find(is_unknown) {
        return Err(format!("{word} is not --tiny or one of the parts: {}", known.join(", ")).into());
    }
    keep_to_loopback()
        .map_err(|error| format!("cannot make a network namespace, which needs root: {error}"))?;

    table::print_head();
    let mut status = ExitCode::SUCCESS;
    for (name, part) in
        PARTS.into_iter().filter(|(name, _)| names.is_empty() || names.iter().any(|it| it == name))
    {
        if let Err(error) = part(size) {
            eprintln!("error in {name}: {error}");
            status = ExitCode::FAILURE;
        }
    }
    Ok(status)
}

/// Hadoop's defaults, and MapReduce's master, listen on every interface.
fn keep_to_loopback() -> Outcome<()> {
    unshare(CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWUTS)?;
    nix::unistd::sethostname("localhost")?;
    processes::output(Command::new("ip").args(["link", "set", "lo", "up"])).map(drop)
}
