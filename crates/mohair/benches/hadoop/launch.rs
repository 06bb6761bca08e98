//! One real node: how soon it is up, and what a container costs on it.

use std::process::Command;
use std::time::{Duration, Instant};

use crate::Size;
use crate::cluster::{Cluster, Settings, Side, Tuning};
use crate::processes::{self, seconds_to_run};
use crate::support::Outcome;
use crate::table::{self, Better, Samples, Sides, rounded};

/// Room for more containers than the machine can keep busy.
const ROOMY_NODE: Settings<'static> = &[
    ("yarn.nodemanager.resource.memory-mb", "16384"),
    ("yarn.nodemanager.resource.cpu-vcores", "64"),
    ("yarn.scheduler.minimum-allocation-mb", "256"),
];

pub const ONE_NODE_TUNING: Tuning<'static> = Tuning {
    settings: &[
        ("yarn.resourcemanager.nodemanagers.heartbeat-interval-ms", "100"),
        ("yarn.scheduler.capacity.schedule-asynchronously.scheduling-interval-ms", "1"),
    ],
    jvm: "-XX:+UseSerialGC -XX:TieredStopAtLevel=1",
};

/// Supervisors wait a second for another container before they exit.
const SETTLING_TIME: Duration = Duration::from_secs(2);

pub fn java_master(size: Size) -> Outcome<()> {
    let played = Sides::measure(&Side::ALL, |side| {
        let cluster = Cluster::new(side, ROOMY_NODE, ONE_NODE_TUNING)?.with_manager_and_node()?;
        cluster.compile("TrueMaster")?;
        let mut master = cluster.java("daemons");
        master.args(["-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "TrueMaster"]);
        let printed = processes::output(master.args(size.pick(["20000", "5000", "5"], ["0", "500", "1"])))?;
        std::thread::sleep(SETTLING_TIME);
        Ok((printed, processes::memory_mib(&cluster.pids())?))
    })?;
    let numbers = |printed: &str, label| {
        Samples(printed.lines().filter_map(|line| line.strip_prefix(label)?.parse().ok()).collect())
    };
    played.print("Java master: ms from ask to reported exit", Some(Better::Lower), |it| {
        numbers(&it.0, "latency ")
    });
    played.print("... containers a second", Some(Better::Higher), |it| numbers(&it.0, "rate "));
    played.print("... MiB of both daemons afterwards", Some(Better::Lower), |it| Samples::one(it.1));
    Ok(())
}

pub fn beside_xargs(size: Size) -> Outcome<()> {
    let cluster = Cluster::new(Side::Mohair, &[], ONE_NODE_TUNING)?.with_manager_and_node()?;
    let mut one = cluster.site.mohair(&["run", "--", "/bin/true"]);
    seconds_to_run(&mut one)?;
    std::thread::sleep(SETTLING_TIME);
    table::print_alone(
        "MiB of both daemons, idle",
        &Samples::one(processes::memory_mib(&cluster.pids())?),
        "",
    );

    let (ours, bare) =
        in_turn(size.pick(200, 2), &mut one, &mut Command::new("/bin/true"), |it| it * 1000.0)?;
    let remark = format!("{} times a fork and exec, at {bare}", ratio(&ours, &bare));
    table::print_alone("`mohair run -- /bin/true`: ms", &ours, &remark);

    let count = size.pick(2000, 20);
    let mut many = cluster.site.mohair(&["run", "-n", &count.to_string(), "--", "/bin/true"]);
    let mut xargs = Command::new("sh");
    xargs.arg("-c").arg(format!("seq {count} | xargs -n1 -P2 /bin/true"));
    let (ours, bare) = in_turn(size.pick(5, 1), &mut many, &mut xargs, |seconds| f64::from(count) / seconds)?;
    let remark = format!("{} of `xargs -P2`, at {bare}", ratio(&ours, &bare));
    table::print_alone(&format!("`mohair run -n {count} -- /bin/true`: containers a second"), &ours, &remark);
    Ok(())
}

fn in_turn(
    rounds: usize,
    ours: &mut Command,
    bare: &mut Command,
    from_seconds: impl Fn(f64) -> f64,
) -> Outcome<(Samples, Samples)> {
    let round = |_| Ok((from_seconds(seconds_to_run(ours)?), from_seconds(seconds_to_run(bare)?)));
    let (ours, bare) = (0..rounds).map(round).collect::<Outcome<_>>()?;
    Ok((Samples(ours), Samples(bare)))
}

fn ratio(ours: &Samples, bare: &Samples) -> String {
    ours.median().zip(bare.median()).map(|(ours, bare)| rounded(ours / bare)).unwrap_or_default()
}

pub fn start_up(size: Size) -> Outcome<()> {
    let times = Sides::measure(&Side::ALL, |side| {
        let round = |_| {
            let (cluster, start) = (Cluster::new(side, &[], ONE_NODE_TUNING)?, Instant::now());
            let _running = cluster.with_manager_and_node()?;
            Ok(start.elapsed().as_secs_f64() * 1000.0)
        };
        (0..size.pick(5, 1)).map(round).collect::<Outcome<_>>().map(Samples)
    })?;
    times.print("Start of both daemons to the node registered: ms", Some(Better::Lower), Samples::clone);
    Ok(())
}
