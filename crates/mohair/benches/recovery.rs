//! How soon a killed ResourceManager serves again, and what its history adds to that.
//!
//!     cargo bench -p mohair --bench recovery [-- LIVE FINISHED]

mod support;

use std::fs;
use std::time::{Duration, Instant};

use mohair_client::Client;
use mohair_client::proto::*;
use mohair_model::ApplicationId;
use tokio::task::JoinSet;

use self::support::{Daemon, Outcome, Site};

const RESTARTS: usize = 5;
const SUBMITTERS: usize = 64;
/// About what Spark sends to start its master.
const LAUNCH_BYTES: usize = 4096;
/// Long enough for the last finished applications to reach the history.
const SETTLING_TIME: Duration = Duration::from_secs(3);

#[tokio::main(flavor = "current_thread")]
async fn main() -> Outcome<()> {
    let mut counts = std::env::args().filter_map(|argument| argument.parse().ok());
    let (live, finished) = (counts.next().unwrap_or(10_000), counts.next().unwrap_or(100_000));
    let site = Site::new(&[("yarn.scheduler.capacity.maximum-applications", "10000000")])?;
    let mut manager = site.start("resourcemanager")?;
    let client = Client::new(&site.conf()?)?;

    let a_live_one = submit(&client, live, false).await?;
    let (without, size_without) = restart(&site, &mut manager, &[a_live_one]).await?;
    println!("{live} live: serving {without:.0?} after the start, in {size_without:.0} MiB");

    let start = Instant::now();
    let a_finished_one = submit(&client, finished, true).await?;
    println!(
        "submitted and killed {:.0} a second, each stored first",
        finished as f64 / start.elapsed().as_secs_f64()
    );
    tokio::time::sleep(SETTLING_TIME).await;
    let (with, size_with) = restart(&site, &mut manager, &[a_live_one, a_finished_one]).await?;
    println!(
        "{live} live and {finished} finished: serving {with:.0?} after the start, in {size_with:.0} MiB: \
         {:.2} times as long, and {:.2} times as large",
        with.div_duration_f64(without),
        size_with / size_without
    );

    let waiting = GetApplicationsRequest {
        application_states: vec![YarnApplicationState::Accepted.into()],
        ..Default::default()
    };
    match client.applications(waiting).await?.len() {
        found if found == live => Ok(()),
        found => Err(format!("{found} of {live} live applications came back").into()),
    }
}

/// Returns one of them.
async fn submit(client: &Client, count: usize, then_kill: bool) -> Outcome<ApplicationId> {
    let launch = ContainerLaunchContext { command: vec!["x".repeat(LAUNCH_BYTES)], ..Default::default() };
    let application = ApplicationSubmissionContext {
        application_name: Some("an application of the benchmark".to_owned()),
        am_container_spec: Some(launch),
        resource: Some(Resource { memory: Some(1024), virtual_cores: Some(1), ..Default::default() }),
        ..Default::default()
    };
    let mut submitters = JoinSet::new();
    for first in 0..SUBMITTERS {
        let (client, application) = (client.clone(), application.clone());
        submitters.spawn(async move {
            let mut last = None;
            for _ in (first..count).step_by(SUBMITTERS) {
                let id = *last.insert(client.submit(application.clone()).await?);
                if then_kill {
                    client.kill(id, None).await?;
                }
            }
            Ok::<_, mohair_client::Error>(last)
        });
    }
    let ids = submitters.join_all().await.into_iter().collect::<Result<Vec<_>, _>>()?;
    Ok(ids.into_iter().flatten().min().ok_or("both counts must be above zero")?)
}

/// The median time from the start of the process until it has reported on `ids`, and its resident MiB then.
async fn restart(site: &Site, manager: &mut Daemon, ids: &[ApplicationId]) -> Outcome<(Duration, f64)> {
    let (mut times, conf) = (Vec::new(), site.conf()?);
    let address = conf.address("yarn.resourcemanager.address", 8032)?.value.to_string();
    for _ in 0..RESTARTS {
        manager.crash()?;
        let start = Instant::now();
        *manager = site.start("resourcemanager")?;
        // A client would pause between its tries, and the pause would be counted.
        while tokio::net::TcpStream::connect(&address).await.is_err()
            && start.elapsed() < Duration::from_secs(60)
        {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        let client = Client::new(&conf)?;
        for &id in ids {
            client.report(id).await?;
        }
        times.push(start.elapsed());
    }
    times.sort();
    let pages: f64 = fs::read_to_string(format!("/proc/{}/statm", manager.pid()))?
        .split(' ')
        .nth(1)
        .unwrap_or_default()
        .parse()?;
    Ok((times[RESTARTS / 2], pages * rustix::param::page_size() as f64 / f64::from(1 << 20)))
}
