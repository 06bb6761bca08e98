//! A whole ResourceManager over RPC, under `mohair load`, which checks every grant and every node.

use std::process::Command;
use std::thread;
use std::time::Duration;

use serde::Deserialize;

use crate::Size;
use crate::cluster::{Cluster, Settings, Side, Tuning};
use crate::processes::{self, data_mib};
use crate::support::{Outcome, loopback_address};
use crate::table::{Better, Samples, Sides};

const SETTINGS: Settings<'static> = &[
    ("yarn.scheduler.capacity.maximum-am-resource-percent", "1"),
    // With the usual ten minutes, no node could be lost in five.
    ("yarn.nm.liveness-monitor.expiry-interval-ms", "60000"),
];

const JVM: &str = "-XX:+UseParallelGC -Xms6g -Xmx12g";
/// On two cores, the usual 50 of each only lengthen the slowest calls.
const FEW_HANDLERS: [(&str, &str); 2] = [
    ("yarn.resourcemanager.resource-tracker.client.thread-count", "4"),
    ("yarn.resourcemanager.scheduler.client.thread-count", "4"),
];

/// Grants the most.
const ASYNCHRONOUS: Tuning<'static> = Tuning {
    settings: &[
        ("yarn.scheduler.capacity.schedule-asynchronously.scheduling-interval-ms", "1"),
        ("yarn.scheduler.capacity.schedule-asynchronously.maximum-pending-backlogs", "1000"),
        FEW_HANDLERS[0],
        FEW_HANDLERS[1],
    ],
    jvm: JVM,
};

/// Answers the soonest under a light load.
const IN_THE_HEARTBEAT: Tuning<'static> = Tuning {
    settings: &[
        ("yarn.scheduler.capacity.schedule-asynchronously.enable", "false"),
        ("yarn.scheduler.capacity.per-node-heartbeat.maximum-container-assignments", "100"),
        FEW_HANDLERS[0],
        FEW_HANDLERS[1],
    ],
    jvm: JVM,
};

/// Hadoop's rate climbs for about this long, while its compiler competes with it for the cores.
const JVM_WARM_UP: &str = "--warm-up 0s --duration 100s";
const FLAT_OUT: &str = "--containers 1000 --life 0s";

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    allocations_per_second: f64,
    allocate: Calls,
    heartbeat: Calls,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Calls {
    per_second: f64,
    p99_ms: Option<f64>,
}

type RoundsByLoad = Vec<Vec<Report>>;

#[derive(Debug)]
struct Hold {
    report: Report,
    containers: f64,
    /// What the nodes and containers added to the process, and to Hadoop's heap after a full collection.
    resident_mib: f64,
    live_mib: f64,
}

pub fn rate_and_latency(size: Size) -> Outcome<()> {
    let steady_rates: &[u32] = size.pick(&[1000, 5000, 10_000], &[20]);
    let steady = steady_rates.iter().map(|rate| format!("--rate {rate}"));
    let loads = Vec::from_iter([FLAT_OUT.to_owned()].into_iter().chain(steady));
    let played = Sides::measure(&Side::ALL, |side| {
        let tunings = &[ASYNCHRONOUS, IN_THE_HEARTBEAT][..if side == Side::Tuned { 2 } else { 1 }];
        tunings.iter().map(|&tuning| play(side, tuning, &loads, size)).collect::<Outcome<Vec<_>>>()
    })?;
    let rates = |rounds: &[Report]| Samples::of(rounds, |it| it.allocations_per_second);
    let p99s = |rounds: &[Report]| Samples(rounds.iter().filter_map(|it| it.allocate.p99_ms).collect());
    played.print("Whole ResourceManager: allocations a second", Some(Better::Higher), |tunings| {
        rates(best_tuning(tunings, 0, |rounds| rates(rounds).median().map(f64::recip)))
    });
    for (load, rate) in (1..).zip(steady_rates) {
        let latency = |rounds: &[Report]| p99s(rounds).median();
        played.print(&format!("... asked for {rate} a second, it grants"), None, |tunings| {
            rates(best_tuning(tunings, load, latency))
        });
        played.print("... and p99 of `allocate` is, in ms", Some(Better::Lower), |tunings| {
            p99s(best_tuning(tunings, load, latency))
        });
    }
    Ok(())
}

fn play(side: Side, tuning: Tuning<'_>, loads: &[String], size: Size) -> Outcome<RoundsByLoad> {
    let cast = size.pick("--nodes 2000 --masters 200", "--nodes 5 --masters 2");
    let mut cluster = Cluster::new(side, SETTINGS, tuning)?.with_manager()?;
    let mut round = |flags: &str, times: &str| {
        cluster.wait_until_unused()?;
        read(&processes::output(&mut load(&cluster, &format!("{cast} {flags} {times}")))?)
    };
    if side != Side::Mohair && size == Size::Full {
        round(FLAT_OUT, JVM_WARM_UP)?;
    }
    let (count, times) = size.pick((3, "--warm-up 4s --duration 8s"), (1, "--warm-up 0s --duration 1s"));
    loads.iter().map(|flags| (0..count).map(|_| round(flags, times)).collect()).collect()
}

/// The rounds of one load, under the tuning for which they cost the least.
fn best_tuning(tunings: &[RoundsByLoad], load: usize, cost: impl Fn(&[Report]) -> Option<f64>) -> &[Report] {
    let cost = |rounds| cost(rounds).unwrap_or(f64::INFINITY);
    let rounds = tunings.iter().map(|tuning| &tuning[load][..]);
    rounds.min_by(|one, other| cost(one).total_cmp(&cost(other))).unwrap_or_default()
}

pub fn million(size: Size) -> Outcome<()> {
    // With its defaults Hadoop has no other way to store a container, so the tuned one stands for both.
    let holds = Sides::measure(&[Side::Mohair, Side::Tuned], |side| hold(side, size))?;
    let print =
        |measure, better, value: fn(&Hold) -> f64| holds.print(measure, better, |it| Samples::one(value(it)));
    print(size.pick("10,000 nodes for five minutes: containers held", "Containers held"), None, |it| {
        it.containers
    });
    print("... heartbeats answered a second", None, |it| it.report.heartbeat.per_second);
    let bytes_each = "... bytes of resident memory for each container";
    print(bytes_each, Some(Better::Lower), |it| it.resident_mib * f64::from(1 << 20) / it.containers);
    let bytes_each = "... the same, counting only Hadoop's live heap";
    print(bytes_each, Some(Better::Lower), |it| it.live_mib * f64::from(1 << 20) / it.containers);
    Ok(())
}

fn hold(side: Side, size: Size) -> Outcome<Hold> {
    let cast = size.pick("--nodes 10000 --masters 200 --containers 5000", "--nodes 5 --masters 2");
    let (fill_seconds, hold_seconds) = size.pick((if side == Side::Mohair { 20 } else { 150 }, 300), (2, 4));
    let cluster = Cluster::new(side, SETTINGS, ASYNCHRONOUS)?.with_manager()?;
    let weigh = || -> Outcome<[f64; 2]> {
        let resident = data_mib(&cluster.pids())?;
        Ok([resident, if side == Side::Mohair { resident } else { live_heap_mib(cluster.pids()[0])? }])
    };
    let before = weigh()?;
    let flags =
        format!("{cast} --life 1h --interval 1s --warm-up {fill_seconds}s --duration {hold_seconds}s");
    let mut load = load(&cluster, &flags);
    thread::scope(|scope| {
        let printed = scope.spawn(move || processes::output(&mut load).map_err(|error| error.to_string()));
        // It holds on past this for as long as its players took to join.
        thread::sleep(Duration::from_secs(fill_seconds + hold_seconds * 9 / 10));
        let (after, containers) = (weigh(), cluster.containers());
        let report = read(&printed.join().map_err(|_| "the load's thread panicked")??)?;
        let (after, containers) = (after?, containers?.into());
        Ok(Hold { report, containers, resident_mib: after[0] - before[0], live_mib: after[1] - before[1] })
    })
}

fn live_heap_mib(pid: u32) -> Outcome<f64> {
    let classes = processes::output(Command::new("jcmd").arg(pid.to_string()).arg("GC.class_histogram"))?;
    let total = classes.split_whitespace().last().unwrap_or_default();
    Ok(total.parse::<f64>()? / f64::from(1 << 20))
}

fn load(cluster: &Cluster, flags: &str) -> Command {
    let mut command = cluster.site.mohair(&["load", &loopback_address(1), "--json"]);
    command.args(flags.split(' '));
    command
}

fn read(printed: &str) -> Outcome<Report> {
    Ok(serde_json::from_str(printed)?)
}
