//! The two schedulers alone, on the work of `mohair-workload`.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::process::{ChildStdin, ChildStdout, Command, Stdio};

use mohair_model::{MILLI, Resources};
use mohair_workload::{
    Case, GPUS, Heartbeat, Player, Recording, RunningContainer, Scale, WARM_UP_MS, Workload,
};
use rustix::process::Signal;

use crate::cluster::{Cluster, Side, Tuning};
use crate::support::{Daemon, Outcome};
use crate::table::{self, Better, Samples, Sides};
use crate::{Size, processes};

/// Each case runs in a process of its own, so that its memory can be counted.
pub const CASE_FLAG: &str = "--case=";
const PLAY_MS_MAX: i64 = 60_000;
const PREFIX: &str = "yarn.scheduler.capacity";

#[derive(Debug, serde::Deserialize, serde::Serialize)]
struct Played {
    /// Allocations for each CPU second, in each stretch.
    rates: Vec<f64>,
    fill: f64,
    memory_mib: Option<f64>,
}

pub fn batch_sizes(size: Size) -> Outcome<()> {
    beside_hadoop(Case::Heartbeats, size)?;
    beside_hadoop(Case::WithinLimits, size)
}

pub fn trace_sizes(size: Size) -> Outcome<()> {
    if let Some(obstacle) = Case::Trace.obstacle() {
        eprintln!("skipped the part trace: {obstacle}");
        return Ok(());
    }
    beside_hadoop(Case::Trace, size)
}

fn beside_hadoop(case: Case, size: Size) -> Outcome<()> {
    let played = Sides::measure(&Side::ALL, |side| match side {
        Side::Mohair => play_ours(case, size),
        _ => play_hadoops(side, &workload(case, size)?, size),
    })?;
    let measure = format!("Scheduler alone, `{}`: allocations for each CPU second", case.name());
    played.print(&measure, Some(Better::Higher), |it| Samples(it.rates.clone()));
    played.print("... percent full", None, |it| Samples::one(it.fill * 100.0));
    Ok(())
}

pub fn scaling(size: Size) -> Outcome<()> {
    let cases = Case::ALL.into_iter().filter(|case| !matches!(case, Case::WithinLimits | Case::Trace));
    let mut cases = Vec::from_iter(cases.map(|case| (case, Samples::default(), 0.0)));
    // A shared machine's speed drifts from minute to minute, so the cases take turns.
    for _ in 0..size.pick(5, 1) {
        for (case, rates, mib) in &mut cases {
            let played = play_ours(*case, size)?;
            rates.0.extend(played.rates);
            *mib = played.memory_mib.unwrap_or_default();
        }
    }
    let mut first = None;
    for (case, rates, mib) in cases {
        let rate = rates.median().unwrap_or_default();
        let (first_rate, first_mib) = *first.get_or_insert((rate, mib));
        let remark =
            format!("{:.2} times the cost; {mib:.0} MiB, {:.1} times", first_rate / rate, mib / first_mib);
        table::print_alone(&format!("Scheduler alone, `{}`", case.name()), &rates, &remark);
    }
    Ok(())
}

fn workload(case: Case, size: Size) -> Outcome<Workload> {
    Ok(case.workload(size.pick(Scale::LARGE, Scale::TINY))?)
}

fn play_ours(case: Case, size: Size) -> Outcome<Played> {
    let mut alone = Command::new(std::env::current_exe()?);
    alone.arg(format!("{CASE_FLAG}{}", case.name())).args(size.pick(None, Some("--tiny")));
    Ok(serde_json::from_str(&processes::output(&mut alone)?)?)
}

pub fn print_case(name: &str, size: Size) -> Outcome<()> {
    let workload = workload(Case::named(name)?, size)?;
    let recording = Recording::new(&workload, size.pick(15, 2), size.pick(20_000, 200))?;
    let figures = recording.measure()?;
    let memory_mib = Some(figures.memory_bytes as f64 / f64::from(1 << 20));
    Ok(serde_json::to_writer(
        std::io::stdout(),
        &Played { rates: figures.rates, fill: recording.fill, memory_mib },
    )?)
}

fn play_hadoops(side: Side, workload: &Workload, size: Size) -> Outcome<Played> {
    let settings = settings(workload);
    let settings = Vec::from_iter(settings.iter().map(|(key, value)| (key.as_str(), value.as_str())));
    let cluster = Cluster::new(side, &settings, Tuning { settings: &[], jvm: "" })?;
    let (mut hadoop, mut player) = (Hadoop::start(&cluster, workload)?, Player::new(workload, 1));
    while player.elapsed_ms() < WARM_UP_MS {
        hadoop.play_beat(&mut player)?;
    }
    let (mut rates, mut fills) = (Vec::new(), Vec::new());
    for _ in 0..size.pick(5, 2) {
        let (start, mut grants) = (hadoop.seconds_inside()?, 0);
        while grants < size.pick(5000, 200) {
            grants += hadoop.play_beat(&mut player)?;
            fills.push(player.fill());
            if player.elapsed_ms() > PLAY_MS_MAX {
                return Err("Hadoop's scheduler grants next to nothing".into());
            }
        }
        rates.push(grants as f64 / (hadoop.seconds_inside()? - start));
    }
    Ok(Played { rates, fill: fills.iter().sum::<f64>() / fills.len() as f64, memory_mib: None })
}

/// [`Workload::policy`], in Hadoop's keys.
fn settings(workload: &Workload) -> Vec<(String, String)> {
    let cluster = [
        // The heartbeat costs the least for each allocation: an asynchronous thread searches without pause.
        ("yarn.scheduler.capacity.schedule-asynchronously.enable", "false"),
        (
            "yarn.scheduler.capacity.resource-calculator",
            "org.apache.hadoop.yarn.util.resource.DominantResourceCalculator",
        ),
        ("yarn.scheduler.capacity.maximum-applications", "100000000"),
        ("yarn.scheduler.capacity.maximum-am-resource-percent", "1"),
        ("yarn.scheduler.maximum-allocation-mb", "100000000"),
        ("yarn.scheduler.maximum-allocation-vcores", "1000"),
        ("yarn.resource-types", if workload.total.get(GPUS) > 0 { "yarn.io/gpu" } else { "" }),
    ];
    let mut settings = Vec::from_iter(cluster.map(|(key, value)| (key.to_owned(), value.to_owned())));
    let mut queues = vec![("root".to_owned(), workload.policy().root)];
    while let Some((path, queue)) = queues.pop() {
        let mut set =
            |path: &str, key: &str, value: String| settings.push((format!("{PREFIX}.{path}.{key}"), value));
        set(&path, "queues", Vec::from_iter(queue.children.iter().map(|child| &*child.name)).join(","));
        set(&path, "user-limit-factor", workload.user_limit_factor.to_string());
        set(&path, "minimum-user-limit-percent", workload.user_percent_min.to_string());
        let percent = 100.0 / queue.children.len() as f32;
        for child in queue.children {
            let path = format!("{path}.{}", child.name);
            set(&path, "capacity", percent.to_string());
            queues.push((path, child));
        }
    }
    settings
}

/// The other end of `Scheduler.java`.
struct Hadoop {
    _process: Daemon,
    commands: BufWriter<ChildStdin>,
    replies: BufReader<ChildStdout>,
}

impl Hadoop {
    fn start(cluster: &Cluster, workload: &Workload) -> Outcome<Self> {
        cluster.compile("Scheduler")?;
        let mut java = cluster.java("daemons");
        java.args(["-XX:+UseParallelGC", "-Xms4g", "Scheduler"]).stdin(Stdio::piped()).stdout(Stdio::piped());
        if cluster.side == Side::Defaults {
            java.stderr(File::create(cluster.site.path().join("scheduler.log"))?);
        }
        let mut process = Daemon::start(&mut java, Signal::KILL)?;
        let pipes =
            process.child().stdin.take().zip(process.child().stdout.take()).ok_or("Java has no pipes")?;
        let mut commands = BufWriter::new(pipes.0);
        let words = |size: &Resources| {
            format!("{} {} {}", size.memory_mb(), size.vcores_milli() / MILLI, size.get(GPUS) / MILLI)
        };
        for node in (0..workload.nodes.len()).map(|node| workload.node_spec(node)) {
            writeln!(commands, "node {} {} {}", node.id.host, node.rack, words(&node.capacity))?;
        }
        for app in &workload.applications {
            let sizes = Vec::from_iter(app.demands.iter().map(|demand| words(&demand.size))).join(" ");
            writeln!(commands, "application user{} {} {sizes}", app.user, workload.scale.path(app.leaf))?;
        }
        Ok(Self { _process: process, commands, replies: BufReader::new(pipes.1) })
    }

    /// Returns how many grants it brought, each checked by the player.
    fn play_beat(&mut self, player: &mut Player<'_>) -> Outcome<usize> {
        let (node, ended) = match player.next_beat() {
            Heartbeat::Node { node, ended } => (node, ended),
            Heartbeat::Master { application, waiting } => {
                let asks =
                    String::from_iter(waiting.iter().map(|(demand, count)| format!(" {demand} {count}")));
                writeln!(self.commands, "allocate {application}{asks}")?;
                return Ok(0);
            }
        };
        let ended =
            String::from_iter(ended.iter().map(|held| format!(" {} {}", held.application, held.number)));
        let numbers = self.ask(&format!("heartbeat {node}{ended}"))?;
        let (grants, _) = numbers.as_chunks();
        for &[application, number, demand, was_reserved, memory_mb, vcores, gpus] in grants {
            let held =
                RunningContainer { application: application as usize, demand: demand as usize, node, number };
            let size = Resources::new(memory_mb, vcores * MILLI).with(GPUS, gpus * MILLI);
            let check = if was_reserved == 1 { Player::granted_as_reserved } else { Player::granted };
            check(player, held, &size)?;
        }
        Ok(grants.len())
    }

    fn seconds_inside(&mut self) -> Outcome<f64> {
        Ok(*self.ask("time")?.first().ok_or("Java gave no time")? as f64 / 1e9)
    }

    fn ask(&mut self, command: &str) -> Outcome<Vec<i64>> {
        writeln!(self.commands, "{command}")?;
        self.commands.flush()?;
        let mut reply = String::new();
        if self.replies.read_line(&mut reply)? == 0 {
            return Err("Hadoop's scheduler has ended".into());
        }
        Ok(reply.split_whitespace().map(str::parse).collect::<Result<_, _>>()?)
    }
}
