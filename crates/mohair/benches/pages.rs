//! How long the pages take on a large cluster, and what readers cost a master.
//!
//!     cargo bench -p mohair --bench pages
//!
//! The nodes only register: they send no heartbeats, and start none of the containers granted on them.

use std::error::Error;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use mohair_client::proto::*;
use mohair_client::{Client, Conf, Master};
use mohair_manager::{Manager, Settings};
use mohair_model::{ApplicationId, NodeId, ResourceTypes, Resources};
use mohair_wire::{Channel, Login, methods};

const NODES: u16 = 10_000;
const APPLICATIONS: i32 = 200;
const CONTAINERS_EACH: i32 = 200;
const READS: usize = 15;
const READERS: usize = 8;
const TRIAL: Duration = Duration::from_secs(10);
/// As long as a browser waits between two updates.
const PAUSE: Duration = Duration::from_secs(2);

type Outcome<T> = Result<T, Box<dyn Error>>;

fn main() -> Outcome<()> {
    let (folder, runtime) = (tempfile::tempdir()?, tokio::runtime::Runtime::new()?);
    let ports =
        ["address", "scheduler.address", "resource-tracker.address", "admin.address", "webapp.address"];
    let conf = Conf::from_pairs(ports.map(|port| (format!("yarn.resourcemanager.{port}"), "127.0.0.1:0")))
        .with("hadoop.tmp.dir", folder.path().display())
        .with("yarn.resourcemanager.nodemanagers.heartbeat-interval-ms", 200_000);
    let manager = runtime.block_on(Manager::start(Settings::from_conf(&conf)?))?;
    let addresses = manager.addresses();
    let web = addresses.web.ok_or("there is no web port")?;
    let conf = conf.with("yarn.resourcemanager.address", addresses.client);
    let client = Client::new(&conf.with("yarn.resourcemanager.scheduler.address", addresses.scheduler))?;
    runtime.block_on(register_nodes(addresses.tracker))?;
    let mut masters = Vec::new();
    for _ in 0..APPLICATIONS {
        masters.push(runtime.block_on(start_application(&client))?);
    }
    let (id, mut master) = masters.pop().ok_or("there is no application")?;

    println!("{NODES} nodes, {APPLICATIONS} applications, {} containers", APPLICATIONS * CONTAINERS_EACH);
    let paths = ["", "/nodes", "/nodes?q=99&sort=memory-mb", "/apps", "/scheduler", &format!("/app/{id}")];
    for path in paths {
        let mut times = Vec::new();
        for _ in 0..READS {
            std::thread::sleep(PAUSE / 4);
            let start = Instant::now();
            read(web, path)?;
            times.push(start.elapsed());
        }
        println!("/cluster{path}: {}, {} KB", spread(times), read(web, path)?.len() >> 10);
    }
    for (readers, pause, name) in
        [(0, PAUSE, "no reader"), (READERS, PAUSE, "open tabs"), (READERS, Duration::ZERO, "tight loops")]
    {
        let is_over = AtomicBool::new(false);
        let times = std::thread::scope(|scope| {
            let keep_reading = || {
                paths.iter().cycle().take_while(|_| !is_over.load(Ordering::Relaxed)).for_each(|path| {
                    read(web, path).expect("a page");
                    std::thread::sleep(pause);
                })
            };
            (0..readers).for_each(|_| drop(scope.spawn(keep_reading)));
            let times = runtime.block_on(time_calls(&mut master));
            is_over.store(true, Ordering::Relaxed);
            times
        });
        println!("allocate beside {readers} readers ({name}): {}", spread(times?));
    }
    Ok(())
}

fn size(memory_mb: i64, vcores: i64) -> Option<Resource> {
    Some(Resource::new(&Resources::new(memory_mb, vcores * 1000), &ResourceTypes::default()))
}

async fn register_nodes(tracker: SocketAddr) -> Outcome<()> {
    let channel = Channel::new(tracker, Login::User("nodes".into()));
    let mut calls = tokio::task::JoinSet::new();
    for port in 1..=NODES {
        let node_id = Some((&NodeId::new("127.0.0.1", port)).into());
        let request =
            RegisterNodeManagerRequest { node_id, resource: size(64 << 10, 32), ..Default::default() };
        let channel = channel.clone();
        calls.spawn(async move { channel.call(methods::REGISTER_NODE, &request).await });
        while calls.len() > 100 || port == NODES && !calls.is_empty() {
            calls.join_next().await.transpose()?.transpose()?;
        }
    }
    Ok(())
}

async fn start_application(client: &Client) -> Outcome<(ApplicationId, Master)> {
    let submission = ApplicationSubmissionContext {
        unmanaged_am: Some(true),
        am_container_spec: Some(ContainerLaunchContext::default()),
        ..Default::default()
    };
    let id = client.submit(submission).await?;
    let mut master = client.unmanaged_master(id).await?;
    master.register().await?;
    let ask = ResourceRequest {
        priority: Some(1.into()),
        resource_name: Some("*".into()),
        capability: size(8192, 4),
        num_containers: Some(CONTAINERS_EACH),
        ..Default::default()
    };
    let reply = master.allocate(AllocateRequest { ask: vec![ask], ..Default::default() }).await?;
    if reply.allocated_containers.len() != CONTAINERS_EACH as usize {
        return Err(format!("{id} was granted {} containers", reply.allocated_containers.len()).into());
    }
    Ok((id, master))
}

/// Each call waits its turn on the core's thread, as any grant does.
async fn time_calls(master: &mut Master) -> Outcome<Vec<Duration>> {
    let (mut times, end) = (Vec::new(), Instant::now() + TRIAL);
    while Instant::now() < end {
        tokio::time::sleep(Duration::from_millis(1)).await;
        let start = Instant::now();
        master.allocate(AllocateRequest::default()).await?;
        times.push(start.elapsed());
    }
    Ok(times)
}

fn read(web: SocketAddr, path: &str) -> Outcome<String> {
    let (mut stream, mut reply) = (TcpStream::connect(web)?, String::new());
    stream.write_all(format!("GET /cluster{path} HTTP/1.0\r\nHost: {web}\r\n\r\n").as_bytes())?;
    stream.read_to_string(&mut reply)?;
    if reply.starts_with("HTTP/1.0 200") { Ok(reply) } else { Err(reply.into()) }
}

fn spread(mut times: Vec<Duration>) -> String {
    times.sort_unstable();
    let at = |percent: usize| times[(times.len() - 1) * percent / 100].as_secs_f64() * 1000.0;
    let p99 = if times.len() >= 1000 { format!(", p99 {:.2}", at(99)) } else { String::new() };
    format!("median {:.2} ms{p99}, longest {:.2}", at(50), at(100))
}
