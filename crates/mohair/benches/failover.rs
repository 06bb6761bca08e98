//! How long a pair of ResourceManagers runs no job after the active one fails. Needs Debian's ZooKeeper.
//!
//!     cargo bench -p mohair --bench failover

use std::error::Error;
use std::fs;
use std::path::Path;
use std::process::{Child, Command, ExitCode, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use mohair_client::proto::ApplicationSubmissionContext;
use mohair_client::{Client, Conf};
use rustix::process::{Pid, Signal, kill_process};

/// Hadoop's default.
const SESSION: Duration = Duration::from_secs(10);
const TARGET: Duration = SESSION.saturating_add(Duration::from_secs(1));
const APPLICATIONS: usize = 10_000;
const SUBMITTERS: usize = 50;
const ROUNDS: u32 = 3;
const IDS: [&str; 2] = ["rm1", "rm2"];
const START_TIME_MAX: Duration = Duration::from_secs(120);

type Outcome<T> = Result<T, Box<dyn Error>>;

struct Daemon(Child);

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

struct Pair<'a> {
    folder: &'a Path,
    managers: [Daemon; 2],
}

fn main() -> Outcome<ExitCode> {
    let folder = tempfile::tempdir()?;
    let folder = folder.path();
    write_conf(folder)?;
    let mut java = Command::new("java");
    java.args(["-cp", "/usr/share/java/zookeeper.jar:/usr/share/java/slf4j-nop.jar"]);
    java.arg("org.apache.zookeeper.server.ZooKeeperServerMain").arg(folder.join("zoo.cfg"));
    let _zookeeper = Daemon(java.spawn()?);
    let mut pair = Pair { folder, managers: [start_manager(folder, 0)?, start_manager(folder, 1)?] };
    let mut node = Daemon(mohair(folder, &["nodemanager"]).spawn()?);
    pair.active()?;

    println!("From the signal to the end of `mohair run -- true`, with a session timeout of {SESSION:?}:");
    let mut worst = Duration::ZERO;
    for count in [0, APPLICATIONS] {
        submit(folder, count)?;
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
    kill_process(Pid::from_child(&node.0), Signal::INT)?;
    node.0.wait()?;
    Ok(if worst <= TARGET { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

impl Pair<'_> {
    /// Waits until one is active and the other could take over.
    fn active(&self) -> Outcome<usize> {
        let start = Instant::now();
        let ask = |option, id| mohair(self.folder, &["rmadmin", option, id]).stderr(Stdio::null()).output();
        while start.elapsed() < START_TIME_MAX {
            for (active, standby) in [(0, 1), (1, 0)] {
                if ask("-getServiceState", IDS[active])?.stdout == b"active\n"
                    && ask("-checkHealth", IDS[standby])?.status.success()
                {
                    return Ok(active);
                }
            }
            sleep(Duration::from_millis(100));
        }
        Err("the pair has not settled".into())
    }

    fn fail_over(&mut self, signal: Signal, round: u32) -> Outcome<Duration> {
        let active = self.active()?;
        run_job(self.folder)?;
        // Each round strikes at another moment between two renewals of the lease.
        sleep(SESSION / 10 + SESSION / 10 * round / ROUNDS);
        let start = Instant::now();
        kill_process(Pid::from_child(&self.managers[active].0), signal)?;
        if signal != Signal::STOP {
            self.managers[active].0.wait()?;
        }
        run_job(self.folder)?;
        let time = start.elapsed();
        self.managers[active].0.kill()?;
        self.managers[active].0.wait()?;
        self.managers[active] = start_manager(self.folder, active)?;
        Ok(time)
    }
}

fn mohair(folder: &Path, args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_mohair"));
    command.env_remove("YARN_CONF_DIR").env("HADOOP_CONF_DIR", folder).env("MOHAIR_LOG", "error").args(args);
    command
}

fn start_manager(folder: &Path, index: usize) -> Outcome<Daemon> {
    let id = format!("-Dyarn.resourcemanager.ha.id={}", IDS[index]);
    Ok(Daemon(mohair(folder, &["resourcemanager", &id]).spawn()?))
}

fn run_job(folder: &Path) -> Outcome<()> {
    let output = mohair(folder, &["run", "--", "true"]).output()?;
    if output.status.success() { Ok(()) } else { Err(String::from_utf8_lossy(&output.stderr).into()) }
}

/// They wait in a queue of their own.
fn submit(folder: &Path, count: usize) -> Outcome<()> {
    let client = Client::new(&Conf::load(Some(folder), &[])?)?;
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

/// Loopback addresses of its own keep the default ports clear of any other cluster. ZooKeeper has the
/// tick of its sample file, and syncs its log.
fn write_conf(folder: &Path) -> Outcome<()> {
    let [low, high, ..] = std::process::id().to_le_bytes();
    let [first, second] = [1, 2].map(|last| format!("127.{}.{low}.{last}", high.max(1)));
    let data = folder.join("data").display().to_string();
    let zoo = format!(
        "tickTime=2000\ndataDir={data}/zoo\nclientPortAddress={first}\nclientPort=2181\nadmin.enableServer=false\n"
    );
    fs::write(folder.join("zoo.cfg"), zoo)?;
    let settings = [
        ("yarn.resourcemanager.ha.enabled", "true"),
        ("yarn.resourcemanager.ha.rm-ids", &IDS.join(",")),
        ("yarn.resourcemanager.cluster-id", "bench"),
        ("yarn.resourcemanager.hostname.rm1", &first),
        ("yarn.resourcemanager.hostname.rm2", &second),
        ("hadoop.zk.address", &first),
        ("hadoop.zk.timeout-ms", &SESSION.as_millis().to_string()),
        ("hadoop.tmp.dir", &data),
        ("yarn.nodemanager.disk-health-checker.max-disk-utilization-per-disk-percentage", "100"),
        ("yarn.scheduler.capacity.maximum-applications", "100000"),
        ("yarn.scheduler.capacity.root.queues", "default,parked"),
        ("yarn.scheduler.capacity.root.default.capacity", "50"),
        ("yarn.scheduler.capacity.root.parked.capacity", "50"),
    ];
    Ok(fs::write(folder.join("yarn-site.xml"), mohair_conf::to_xml(settings))?)
}
