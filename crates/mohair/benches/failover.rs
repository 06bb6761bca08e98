//! How long a pair of ResourceManagers runs no job after the active one fails. Needs Debian's ZooKeeper.
//!
//!     cargo bench -p mohair --bench failover

mod support;

use std::fs;
use std::process::{ExitCode, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use mohair_client::Client;
use mohair_client::proto::ApplicationSubmissionContext;
use rustix::process::Signal;

use self::support::{Daemon, Outcome, Site, loopback_address, wait_for};

/// Hadoop's default.
const SESSION: Duration = Duration::from_secs(10);
const TARGET: Duration = SESSION.saturating_add(Duration::from_secs(1));
const APPLICATIONS: usize = 10_000;
const SUBMITTERS: usize = 50;
const ROUNDS: u32 = 3;
const IDS: [&str; 2] = ["rm1", "rm2"];

struct Pair<'a> {
    site: &'a Site,
    managers: [Daemon; 2],
}

fn main() -> Outcome<ExitCode> {
    let site = &describe_pair()?;
    let _zookeeper = start_zookeeper(site)?;
    let mut pair = Pair { site, managers: [start_manager(site, 0)?, start_manager(site, 1)?] };
    let _node = site.start("nodemanager")?;
    pair.active()?;

    println!("From the signal to the end of `mohair run -- true`, with a session timeout of {SESSION:?}:");
    let mut worst = Duration::ZERO;
    for count in [0, APPLICATIONS] {
        submit(site, count)?;
        for (name, signal) in
            [("kill -9", Signal::KILL), ("SIGSTOP", Signal::STOP), ("SIGTERM", Signal::TERM)]
        {
            let mut times =
                (0..ROUNDS).map(|round| pair.fail_over(signal, round)).collect::<Outcome<Vec<_>>>()?;
            times.sort();
            println!("{count} live applications, {name}: {times:.2?}");
            worst = times.into_iter().fold(worst, Duration::max);
        }
    }
    println!("worst: {worst:.2?}, of {TARGET:?} allowed");
    Ok(if worst <= TARGET { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

impl Pair<'_> {
    /// Waits until one is active and the other could take over.
    fn active(&self) -> Outcome<usize> {
        let ask = |option, id| self.site.mohair(&["rmadmin", option, id]).stderr(Stdio::null()).output();
        wait_for("the pair to settle", || {
            for (active, standby) in [(0, 1), (1, 0)] {
                if ask("-getServiceState", IDS[active])?.stdout == b"active\n"
                    && ask("-checkHealth", IDS[standby])?.status.success()
                {
                    return Ok(Some(active));
                }
            }
            Ok(None)
        })
    }

    fn fail_over(&mut self, signal: Signal, round: u32) -> Outcome<Duration> {
        let active = self.active()?;
        run_job(self.site)?;
        // Each round strikes at another moment between two renewals of the lease.
        sleep(SESSION / 10 + SESSION / 10 * round / ROUNDS);
        let start = Instant::now();
        self.managers[active].signal(signal)?;
        if signal != Signal::STOP {
            self.managers[active].child().wait()?;
        }
        run_job(self.site)?;
        let time = start.elapsed();
        self.managers[active].crash()?;
        self.managers[active] = start_manager(self.site, active)?;
        Ok(time)
    }
}

fn start_manager(site: &Site, index: usize) -> Outcome<Daemon> {
    site.start(&format!("resourcemanager -Dyarn.resourcemanager.ha.id={}", IDS[index]))
}

fn run_job(site: &Site) -> Outcome<()> {
    let output = site.mohair(&["run", "--", "true"]).output()?;
    if output.status.success() { Ok(()) } else { Err(String::from_utf8_lossy(&output.stderr).into()) }
}

/// They wait in a queue of their own.
fn submit(site: &Site, count: usize) -> Outcome<()> {
    let client = Client::new(&site.conf()?)?;
    let submit_share = |client: Client| async move {
        for _ in 0..count / SUBMITTERS {
            let queue = Some("parked".to_owned());
            client
                .submit(ApplicationSubmissionContext {
                    unmanaged_am: Some(true),
                    queue,
                    ..Default::default()
                })
                .await?;
        }
        Ok::<_, mohair_client::Error>(())
    };
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let submitters: tokio::task::JoinSet<_> =
            (0..SUBMITTERS).map(|_| submit_share(client.clone())).collect();
        Ok(submitters.join_all().await.into_iter().collect::<Result<(), _>>()?)
    })
}

/// It has the tick of its sample file, and syncs its log.
fn start_zookeeper(site: &Site) -> Outcome<Daemon> {
    let host = loopback_address(1);
    let settings = format!(
        "tickTime=2000\ndataDir=./zoo\nclientPortAddress={host}\nclientPort=2181\nadmin.enableServer=false\n"
    );
    fs::write(site.path().join("zoo.cfg"), settings)?;
    let mut java = site.command("java");
    java.args(["-cp", "/usr/share/java/zookeeper.jar:/usr/share/java/slf4j-nop.jar"]);
    Daemon::start(java.args(["org.apache.zookeeper.server.ZooKeeperServerMain", "./zoo.cfg"]), Signal::KILL)
}

fn describe_pair() -> Outcome<Site> {
    let [first, second] = [1, 2].map(loopback_address);
    Site::new(&[
        ("yarn.resourcemanager.ha.enabled", "true"),
        ("yarn.resourcemanager.ha.rm-ids", &IDS.join(",")),
        ("yarn.resourcemanager.cluster-id", "bench"),
        ("yarn.resourcemanager.hostname.rm1", &first),
        ("yarn.resourcemanager.hostname.rm2", &second),
        ("hadoop.zk.address", &first),
        ("hadoop.zk.timeout-ms", &SESSION.as_millis().to_string()),
        ("yarn.scheduler.capacity.maximum-applications", "100000"),
        ("yarn.scheduler.capacity.root.queues", "default,parked"),
        ("yarn.scheduler.capacity.root.default.capacity", "50"),
        ("yarn.scheduler.capacity.root.parked.capacity", "50"),
    ])
}
