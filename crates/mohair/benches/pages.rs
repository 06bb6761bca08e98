//! What readers cost a master: the 99th percentile of `allocate` under each kind of reader, against its idle value.
//!
//!     cargo bench -p mohair --bench pages
//!     cargo bench -p mohair --bench pages -- --applications 600 --nodes 600 --seconds 1
//!
//! The nodes only register: they send no heartbeats, and start none of the containers granted on them. Each reader
//! asks again as soon as it has its answer. It stands for another machine, so it runs at idle priority.

mod support;

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use clap::Parser;
use mohair_client::proto::*;
use mohair_client::{Client, Master};
use mohair_model::{NodeId, ResourceTypes, Resources};
use mohair_wire::{Channel, Login, methods};
use support::{Outcome, Site, loopback_address, wait_for};
use thread_priority::{NormalThreadSchedulePolicy, ThreadPriority, ThreadSchedulePolicy};
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinSet;

/// One application in this many has a master that holds containers.
const APPLICATIONS_PER_MASTER: u32 = 50;
const CONTAINERS_EACH: i32 = 100;
/// Each reader's time is cut into this many, spread over the run.
const SPELLS: u32 = 10;
const CALLS_IN_FLIGHT: usize = 50;
const PAUSE_BETWEEN_CALLS: Duration = Duration::from_millis(1);

const READERS: [Reader; 12] = [
    Reader::Web(&["/ws/v1/cluster/apps"]),
    Reader::Web(&["/ws/v1/cluster/nodes"]),
    Reader::Web(&["/ws/v1/cluster/metrics"]),
    Reader::Web(&["/ws/v1/cluster/scheduler"]),
    Reader::Web(&["/ws/v1/mohair/apps", "/ws/v1/mohair/nodes"]),
    Reader::Web(&["/ws/v1/mohair/usage"]),
    Reader::Web(&["/jmx"]),
    Reader::Web(&["/metrics"]),
    Reader::Web(&["/cluster", "/cluster/apps", "/cluster/nodes", "/cluster/scheduler"]),
    Reader::Applications,
    Reader::Nodes,
    Reader::Queue,
];

#[derive(Parser)]
struct Args {
    #[arg(long, default_value_t = 10_000)]
    applications: u32,
    #[arg(long, default_value_t = 5000)]
    nodes: u16,
    /// How long to time `allocate` under each reader. As long is spent idle.
    #[arg(long, default_value_t = 5)]
    seconds: u64,
    /// Cargo passes it.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy)]
enum Reader {
    Web(&'static [&'static str]),
    Applications,
    Nodes,
    Queue,
}

/// What is timed for one reader.
#[derive(Default)]
struct Times {
    idle: Vec<Duration>,
    under_reader: Vec<Duration>,
    reads: Vec<Duration>,
}

fn main() -> Outcome<()> {
    let Args { applications, nodes, seconds, .. } = Args::parse();
    let site = Site::new(&[
        ("yarn.resourcemanager.nodemanagers.heartbeat-interval-ms", "200000"),
        ("yarn.scheduler.capacity.maximum-applications", &(2 * applications).to_string()),
    ])?;
    let (_manager, runtime) = (site.start("resourcemanager")?, new_runtime()?);
    wait_for("the ResourceManager", || Ok(TcpStream::connect(address(8088)).ok()))?;
    let client = Client::new(&site.conf()?)?;
    runtime.block_on(register_nodes(nodes))?;
    let masters = applications.div_ceil(APPLICATIONS_PER_MASTER).max(1);
    let mut master = runtime.block_on(start_master(&client))?;
    for _ in 1..masters {
        master = runtime.block_on(start_master(&client))?;
    }
    runtime.block_on(submit_idle(&client, applications.saturating_sub(masters)))?;

    // Short spells with and without a reader alternate, so that a noisy moment of the machine falls on both.
    let spell = Duration::from_secs(seconds) / SPELLS;
    let mut results = READERS.map(|reader| (reader, Times::default()));
    for _ in 0..SPELLS {
        for (reader, times) in &mut results {
            times.idle.extend(time_calls(&runtime, &mut master, spell)?);
            let is_over = AtomicBool::new(false);
            let (calls, reads) = std::thread::scope(|scope| {
                let reading =
                    scope.spawn(|| reader.keep_reading(&is_over).map_err(|error| error.to_string()));
                let calls = time_calls(&runtime, &mut master, spell);
                is_over.store(true, Ordering::Relaxed);
                (calls, reading.join().expect("the reader does not panic"))
            });
            times.under_reader.extend(calls?);
            times.reads.extend(reads?);
        }
    }

    println!("{applications} applications, {nodes} nodes, {} containers\n", masters as i32 * CONTAINERS_EACH);
    println!("| Reader | Median read, ms | `allocate`'s p99 when idle, ms | Under the reader | Ratio |");
    println!("|---|---|---|---|---|");
    for (reader, mut times) in results {
        let read = percentile_ms(&mut times.reads, 50);
        let (idle, busy) = (percentile_ms(&mut times.idle, 99), percentile_ms(&mut times.under_reader, 99));
        println!("| {} | {read:.0} | {idle:.2} | {busy:.2} | {:.2} |", reader.name(), busy / idle);
    }
    Ok(())
}

impl Reader {
    fn name(self) -> String {
        match self {
            Self::Web(paths) => paths.join(", "),
            Self::Applications => "getApplications".to_owned(),
            Self::Nodes => "getClusterNodes".to_owned(),
            Self::Queue => "getQueueInfo, with applications".to_owned(),
        }
    }

    /// Returns how long each read took. There is at least one.
    fn keep_reading(self, is_over: &AtomicBool) -> Outcome<Vec<Duration>> {
        let idle = ThreadSchedulePolicy::Normal(NormalThreadSchedulePolicy::Idle);
        thread_priority::set_thread_priority_and_policy(
            thread_priority::thread_native_id(),
            ThreadPriority::Min,
            idle,
        )?;
        let (runtime, mut times) = (new_runtime()?, Vec::new());
        let channel = Channel::new(address(8032), Login::User("reader".into()));
        while times.is_empty() || !is_over.load(Ordering::Relaxed) {
            let start = Instant::now();
            runtime.block_on(self.read(times.len(), &channel))?;
            times.push(start.elapsed());
        }
        Ok(times)
    }

    async fn read(self, round: usize, channel: &Channel) -> Outcome<()> {
        match self {
            Self::Web(paths) => get(paths[round % paths.len()])?,
            Self::Applications => drop(channel.call(methods::GET_APPLICATIONS, &Default::default()).await?),
            Self::Nodes => drop(channel.call(methods::GET_CLUSTER_NODES, &Default::default()).await?),
            Self::Queue => {
                let request = GetQueueInfoRequest {
                    queue_name: Some("root".to_owned()),
                    include_applications: Some(true),
                    ..Default::default()
                };
                channel.call(methods::GET_QUEUE_INFO, &request).await?;
            }
        }
        Ok(())
    }
}

fn new_runtime() -> io::Result<Runtime> {
    Builder::new_current_thread().enable_all().build()
}

fn address(port: u16) -> String {
    format!("{}:{port}", loopback_address(1))
}

fn size(memory_mb: i64, vcores: i64) -> Option<Resource> {
    Some(Resource::new(&Resources::new(memory_mb, vcores * 1000), &ResourceTypes::default()))
}

fn unmanaged() -> ApplicationSubmissionContext {
    ApplicationSubmissionContext { unmanaged_am: Some(true), ..Default::default() }
}

async fn register_nodes(count: u16) -> Outcome<()> {
    let channel = Channel::new(address(8031), Login::User("nodes".into()));
    let register = |port| {
        let node_id = Some((&NodeId::new(&loopback_address(2), port)).into());
        let request =
            RegisterNodeManagerRequest { node_id, resource: size(64 << 10, 32), ..Default::default() };
        let channel = channel.clone();
        async move { channel.call(methods::REGISTER_NODE, &request).await }
    };
    make_all((1..=count).map(register)).await
}

/// Applications whose masters never register.
async fn submit_idle(client: &Client, count: u32) -> Outcome<()> {
    let submit = |_| {
        let client = client.clone();
        async move { client.submit(unmanaged()).await }
    };
    make_all((0..count).map(submit)).await
}

async fn make_all<T: Send + 'static, Error: std::error::Error + Send + 'static>(
    calls: impl Iterator<Item = impl Future<Output = Result<T, Error>> + Send + 'static>,
) -> Outcome<()> {
    let mut in_flight = JoinSet::new();
    for call in calls {
        in_flight.spawn(call);
        if in_flight.len() == CALLS_IN_FLIGHT {
            in_flight.join_next().await.transpose()?.transpose()?;
        }
    }
    for result in in_flight.join_all().await {
        result?;
    }
    Ok(())
}

async fn start_master(client: &Client) -> Outcome<Master> {
    let id = client.submit(unmanaged()).await?;
    let mut master = client.unmanaged_master(id).await?;
    master.register().await?;
    let ask = ResourceRequest {
        priority: Some(1.into()),
        resource_name: Some("*".into()),
        capability: size(1024, 1),
        num_containers: Some(CONTAINERS_EACH),
        ..Default::default()
    };
    master.allocate(AllocateRequest { ask: vec![ask], ..Default::default() }).await?;
    Ok(master)
}

/// Each call waits its turn on the core's thread, as any grant does.
fn time_calls(runtime: &Runtime, master: &mut Master, time: Duration) -> Outcome<Vec<Duration>> {
    let (mut times, end) = (Vec::new(), Instant::now() + time);
    while times.is_empty() || Instant::now() < end {
        std::thread::sleep(PAUSE_BETWEEN_CALLS);
        let start = Instant::now();
        runtime.block_on(master.allocate(AllocateRequest::default()))?;
        times.push(start.elapsed());
    }
    Ok(times)
}

fn get(path: &str) -> Outcome<()> {
    let (mut stream, mut status) = (TcpStream::connect(address(8088))?, [0; 12]);
    stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: {}\r\n\r\n", address(8088)).as_bytes())?;
    stream.read_exact(&mut status)?;
    io::copy(&mut stream, &mut io::sink())?;
    if status.ends_with(b"200") { Ok(()) } else { Err(format!("{path}: {}", status.escape_ascii()).into()) }
}

fn percentile_ms(times: &mut [Duration], percent: usize) -> f64 {
    times.sort_unstable();
    times[(times.len() - 1) * percent / 100].as_secs_f64() * 1000.0
}
