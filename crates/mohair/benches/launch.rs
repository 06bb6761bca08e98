//! What a job costs beside a bare fork and exec, and what the idle daemons weigh.
//!
//!     cargo bench -p mohair --bench launch

mod support;

use std::fs;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use self::support::{Daemon, Outcome, Site};

const RUNS: usize = 200;
const BATCH: usize = 2000;
/// Long enough for the kernel's caches and the daemons' threads to go cold.
const PAUSE: Duration = Duration::from_millis(150);

/// Supervisors wait a second for another container before they exit.
const SETTLING_TIME: Duration = Duration::from_secs(2);

fn main() -> Outcome<()> {
    let site = Site::new(&[])?;
    let (manager, node) = (site.start("resourcemanager")?, site.start("nodemanager")?);
    let mut job = site.mohair(&["run", "--", "true"]);
    time(&mut job)?;
    std::thread::sleep(SETTLING_TIME);
    let idle = weigh(&[&manager, &node])?;

    for (name, pause, runs) in [("back to back", Duration::ZERO, RUNS), ("after a pause", PAUSE, RUNS / 4)] {
        let (mut bare, mut ours) = (Vec::new(), Vec::new());
        for _ in 0..runs {
            for (command, times) in [(&mut Command::new("/bin/true"), &mut bare), (&mut job, &mut ours)] {
                std::thread::sleep(pause);
                times.push(time(command)?);
            }
        }
        let ([bare, _], [median, p90]) = (median_and_p90_ms(bare), median_and_p90_ms(ours));
        println!(
            "mohair run -- true, {name}: {median:.1} ms (p90 {p90:.1}), {:.1} times /bin/true at {bare:.2} ms",
            median / bare
        );
    }
    println!("idle: {idle}");

    let cores = std::thread::available_parallelism()?;
    let xargs =
        time(Command::new("sh").arg("-c").arg(format!("seq {BATCH} | xargs -n1 -P{cores} /bin/true")))?;
    let ours = time(&mut site.mohair(&["run", "-n", &BATCH.to_string(), "--", "/bin/true"]))?;
    let rate = |time: Duration| BATCH as f64 / time.as_secs_f64();
    println!(
        "mohair run -n {BATCH}: {:.0} containers a second, {:.2} of xargs -P{cores} at {:.0}",
        rate(ours),
        rate(ours) / rate(xargs),
        rate(xargs)
    );
    std::thread::sleep(SETTLING_TIME);
    println!("afterwards: {}", weigh(&[&manager, &node])?);
    drop(node);
    Ok(())
}

fn time(command: &mut Command) -> Outcome<Duration> {
    let start = Instant::now();
    let status = command.stdin(Stdio::null()).status()?;
    if status.success() { Ok(start.elapsed()) } else { Err(format!("{command:?}: {status}").into()) }
}

fn median_and_p90_ms(mut times: Vec<Duration>) -> [f64; 2] {
    times.sort();
    [50, 90].map(|percent| times[times.len() * percent / 100].as_secs_f64() * 1000.0)
}

/// Proportional size counts a shared page once. Resident size counts it for each process that maps it.
fn weigh(daemons: &[&Daemon]) -> Outcome<String> {
    let daemons: Vec<String> = daemons.iter().map(|daemon| daemon.pid().to_string()).collect();
    let mut family = daemons.clone();
    for next in 0.. {
        let Some(member) = family.get(next) else { break };
        for thread in fs::read_dir(format!("/proc/{member}/task"))? {
            let children = fs::read_to_string(thread?.path().join("children")).unwrap_or_default();
            family.extend(children.split_whitespace().map(str::to_owned));
        }
    }
    let mib = |pids: &[String], field: &str| -> Outcome<f64> {
        let mut kib = 0.0;
        for pid in pids {
            let sizes = fs::read_to_string(format!("/proc/{pid}/smaps_rollup"))?;
            let value = sizes.split_once(field).and_then(|(_, rest)| rest.split_whitespace().next());
            kib += value.ok_or("smaps_rollup lacks a size")?.parse::<f64>()?;
        }
        Ok(kib / 1024.0)
    };
    Ok(format!(
        "{:.1} MiB proportional over {} processes; resident, {:.1} MiB for the two daemons and {:.1} for all",
        mib(&family, "\nPss:")?,
        family.len(),
        mib(&daemons, "\nRss:")?,
        mib(&family, "\nRss:")?
    ))
}
