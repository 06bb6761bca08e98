//! Watches a job that holds no container: says why, and gives up if it could only go on waiting.

use std::convert::Infallible;
use std::time::Duration;

use indicatif::ProgressBar;
use mohair_client::proto::{ApplicationReport, NodeState};
use mohair_client::{Client, Error};
use mohair_model::{ApplicationId, printable};
use mohair_wire::convert::required;
use mohair_wire::methods::GET_CLUSTER_METRICS;

use crate::context::tell;

/// How long a job may hold nothing before the reason is looked up, and how often it is looked up again.
const EXPLAIN_INTERVAL: Duration = Duration::from_secs(2);
/// For how many intervals every node must be unhealthy before the job gives up. A node often recovers within
/// a few seconds.
const UNHEALTHY_INTERVALS_MAX: u32 = 10;

/// Prints why the job waits, whenever it holds no container or the ResourceManager is away. A reason is
/// printed again only when it has changed.
pub async fn explain(client: &Client, application: ApplicationId, bar: &ProgressBar) -> Infallible {
    let mut last_headline = None;
    let mut say = |headline: String, detail: String| {
        if last_headline.replace(headline.clone()).as_ref() != Some(&headline) {
            let bar = bar.clone();
            tokio::task::spawn_blocking(move || bar.suspend(|| tell(printable(&(headline + &detail)))));
        }
    };
    loop {
        tokio::time::sleep(EXPLAIN_INTERVAL).await;
        let report = match client.report(application).await {
            Ok(report) => report,
            Err(Error::ManagerUnreachable { address, cause, .. }) => {
                say(format!("waiting for the ResourceManager at {address}"), format!(": {cause}"));
                continue;
            }
            Err(_) => continue,
        };
        if holds_containers(&report) {
            continue;
        }
        let waiting = client.explain(application).await.ok().and_then(|explanation| explanation.waiting);
        if let Some(reason) = waiting {
            say(format!("{application} is waiting: {reason}"), String::new());
        }
    }
}

/// Returns the fault if no task has run yet and every node stays unhealthy, as on a lone machine with a full disk.
/// Such a job loses nothing by failing. One that has done some work goes on waiting.
pub async fn until_no_node_can_start_it(
    client: &Client,
    application: ApplicationId,
    bar: &ProgressBar,
) -> String {
    let mut intervals = 0;
    loop {
        tokio::time::sleep(EXPLAIN_INTERVAL).await;
        if bar.position() > 0 {
            return std::future::pending().await;
        }
        let is_idle = client.report(application).await.is_ok_and(|report| !holds_containers(&report));
        let fault = if is_idle { fault_of_every_node(client).await } else { None };
        intervals = if fault.is_some() { intervals + 1 } else { 0 };
        if let Some(fault) = fault.filter(|_| intervals >= UNHEALTHY_INTERVALS_MAX) {
            return fault;
        }
    }
}

/// Describes an unhealthy node if there are nodes and all that have not left the cluster are unhealthy.
async fn fault_of_every_node(client: &Client) -> Option<String> {
    let counts = client.call(GET_CLUSTER_METRICS, Default::default()).await.ok()?.cluster_metrics?;
    if counts.num_active_nms() > 0 || counts.num_unhealthy_nms() == 0 {
        return None;
    }
    let nodes = client.nodes().await.ok()?;
    let node = nodes.iter().find(|node| node.node_state() == NodeState::NsUnhealthy)?;
    let id = required(&node.node_id).ok()?;
    Some(format!("no node can start a container. Node {id} is unhealthy: {}", node.health_report()))
}

fn holds_containers(report: &ApplicationReport) -> bool {
    report.app_resource_usage.as_ref().is_some_and(|usage| usage.num_used_containers() > 0)
}
