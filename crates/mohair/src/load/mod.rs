//! `mohair load`: runs imaginary nodes and masters against a ResourceManager, to find what it can hold.

mod args;
mod fast_path;
mod master;
mod node;
mod report;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use futures_util::future::{join_all, try_join_all};
use futures_util::{StreamExt, TryStreamExt, stream};
use mohair_client::proto::{
    ApplicationSubmissionContext, GetApplicationsRequest, NodeState, YarnApplicationState,
};
use mohair_client::{Client, Conf};
use mohair_conf::Port;
use mohair_model::{ApplicationId, ResourceTypes, Resources};
use mohair_wire::{Channel, Login};
use tokio::time::{Instant, timeout, timeout_at};

pub use self::args::Args;
use self::master::{Master, MasterSettings};
use self::node::{Node, TrackerClient};
use self::report::{CallLog, Report};
use crate::context::{Overrides, print, tell};
use crate::signals::StopSignals;

/// How many nodes or masters join or leave at once.
const JOINING_MAX: usize = 64;
const JOINING_TIME_MAX: Duration = Duration::from_secs(300);
const LEAVING_TIME_MAX: Duration = Duration::from_secs(60);
/// First heartbeats are spread over Hadoop's usual interval.
const HEARTBEAT_SPREAD: Duration = Duration::from_secs(1);

/// The imaginary nodes, and what the test has registered with the ResourceManager and must remove again.
struct LoadTest {
    client: Client,
    nodes: Vec<Node>,
    trackers: Vec<TrackerClient>,
    applications: Vec<ApplicationId>,
}

pub async fn execute(args: Args, overrides: Overrides) -> anyhow::Result<ExitCode> {
    ensure!(!args.duration.is_zero(), "--duration must be above zero");
    let mut signals = StopSignals::listen()?;
    let conf = Conf::load(None, &[&overrides.pairs[..], &args.pairs].concat())?
        .with("yarn.resourcemanager.hostname", &args.host);
    let client = Client::new(&conf)?;
    require_unused(&client).await?;
    let types = client.resource_types().await?;
    let capacity = size(&args.node_resources, &types).context("--node-resources")?;
    let nodes = (0..args.nodes).map(|number| Node::new(number, capacity.clone())).collect();

    let mut test = LoadTest { client, nodes, trackers: Vec::new(), applications: Vec::new() };
    let report = tokio::select! {
        report = test.run(&args, &conf, types) => report,
        signal = signals.next() => Err(anyhow!("stopped by {signal}")),
    };
    if timeout(LEAVING_TIME_MAX, test.leave()).await.is_err() {
        tell("some of the imaginary nodes and applications are left to expire");
    }
    print(if args.json { serde_json::to_string_pretty(&report?)? } else { report?.to_string() })?;
    Ok(ExitCode::SUCCESS)
}

/// Refuses a ResourceManager that is in use, because real jobs would be given containers on imaginary nodes.
async fn require_unused(client: &Client) -> anyhow::Result<()> {
    use YarnApplicationState::{Accepted, Running};
    let live = GetApplicationsRequest {
        application_states: vec![Accepted.into(), Running.into()],
        ..Default::default()
    };
    let applications = client.applications(live).await?.len();
    let is_present =
        |state| matches!(state, NodeState::NsRunning | NodeState::NsUnhealthy | NodeState::NsDecommissioning);
    let nodes = client.nodes().await?.iter().filter(|node| is_present(node.node_state())).count();
    ensure!(
        nodes + applications == 0,
        "that ResourceManager is in use (nodes: {nodes}, live applications: {applications}); start another one for the test"
    );
    Ok(())
}

fn size(text: &str, types: &ResourceTypes) -> anyhow::Result<Resources> {
    let mut size = Resources::ZERO;
    types.parse_into(text, &mut size)?;
    Ok(size)
}

impl LoadTest {
    async fn run(&mut self, args: &Args, conf: &Conf, types: ResourceTypes) -> anyhow::Result<Report> {
        let masters = timeout(JOINING_TIME_MAX, self.join(args, conf, &types)).await;
        let mut masters = masters
            .context("the masters did not all start; `mohair why` on one of them gives the limit")??;
        let rate = args.rate.map(|rate| f64::from(rate) / f64::from(args.masters));
        let settings = MasterSettings {
            containers: args.containers,
            life: args.life,
            interval: args.interval,
            rate,
            types,
        };

        let start = Instant::now();
        let window = start + args.warm_up..start + args.warm_up + args.duration;
        let logs = |count| Vec::from_iter((0..count).map(|_| CallLog::new(window.clone())));
        let mut node_logs = logs(args.nodes);
        let mut master_logs = logs(args.masters);
        let nodes = (0..).zip(self.nodes.iter().zip(&mut self.trackers).zip(&mut node_logs));
        let nodes = nodes.map(|(number, ((node, tracker), log))| {
            node.run(tracker, start + HEARTBEAT_SPREAD * number / args.nodes, log)
        });
        let running_masters = (0..).zip(masters.iter_mut().zip(&mut master_logs));
        let running_masters = running_masters.map(|(number, (master, log))| {
            master.run(&settings, &self.nodes, start + args.interval * number / args.masters, log)
        });
        tokio::select! {
            fault = try_join_all(nodes) => drop(fault?),
            over = timeout_at(window.end + LEAVING_TIME_MAX, try_join_all(running_masters)) => drop(over.context("allocate is not answered")??),
        }
        Ok(Report::new(&node_logs, &master_logs, args.duration))
    }

    async fn join(&mut self, args: &Args, conf: &Conf, types: &ResourceTypes) -> anyhow::Result<Vec<Master>> {
        let sizes = args
            .resources
            .iter()
            .map(|text| size(text, types))
            .collect::<Result<Vec<_>, _>>()
            .context("--resources")?;
        let address = conf.managers(Port::Tracker)?.swap_remove(0).value;
        let channel = || Channel::new(&address, Login::User(self.client.user().to_owned()));
        let mut joining =
            stream::iter(self.nodes.iter()).map(|node| node.register(channel(), types)).buffered(JOINING_MAX);
        while let Some(tracker) = joining.try_next().await? {
            self.trackers.push(tracker);
        }
        for queue in args.queue.iter().cycle().take(args.masters as usize) {
            let application = ApplicationSubmissionContext {
                application_name: Some("mohair load".to_owned()),
                queue: Some(queue.clone()),
                unmanaged_am: Some(true),
                am_container_spec: Some(Default::default()),
                ..Default::default()
            };
            self.applications.push(self.client.submit(application).await?);
        }
        let masters = stream::iter(self.applications.iter().zip(sizes.iter().cycle()));
        masters
            .map(|(&id, size)| Master::register(&self.client, id, size.clone()))
            .buffered(JOINING_MAX)
            .try_collect()
            .await
    }

    async fn leave(self) {
        join_all(self.applications.iter().map(|&id| self.client.kill(id, Some("the load is over")))).await;
        let leaving = stream::iter(self.nodes.iter().zip(self.trackers));
        leaving.for_each_concurrent(JOINING_MAX, |(node, tracker)| node.unregister(tracker)).await;
    }
}
