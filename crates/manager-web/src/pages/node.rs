//! `/cluster/node/<host:port>`: one node, its GPUs and its containers.

use std::time::Duration;

use askama::Template;
use mohair_model::{ContainerId, Count, GPU, NodeId};
use mohair_web::{Error, segment};
use serde_json::Value;

use super::badge::Badge;
use super::layout::{Layout, render};
use super::list::{ListQuery, Pager};
use super::logs::NodeClient;
use super::widgets::{self};
use crate::access::{Answer, Call};
use crate::stats;
use mohair_stats::{Container, Node};

const ROWS: usize = 100;
/// The wait for the node's list of GPUs is short, because the page is useful without it.
const GPU_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Template)]
#[template(path = "node.html")]
struct Page<'a> {
    node: &'a Node,
    now: i64,
    cards: Result<Vec<Card>, Error>,
    pager: &'a Pager,
    containers: &'a [Container],
}

/// A GPU, as its node describes it.
struct Card {
    name: String,
    uuid: String,
    holder: Option<ContainerId>,
    load: String,
    memory: String,
    fault: Option<String>,
}

pub async fn page(call: Call) -> Answer {
    let id: NodeId = call.request.path_param("node").parse()?;
    let snapshot = call.snapshot().await?;
    let name = id.to_string();
    let Some(node) = snapshot.nodes.iter().find(|node| node.id == name).cloned() else {
        return Err(Error::not_found(format!("No node {name} has registered here")));
    };
    let query = ListQuery::of(&call.request, format!("/cluster/node/{}", segment(&name)), &[])?;
    let containers = stats::containers_on(&call.site.service, id, call.rights.clone()).await?;
    let has_cards = node.state.is_active() && node.capacity.gpus().is_some_and(|&gpus| gpus > 0.0);
    let cards = if has_cards { cards_of(&call, &node).await } else { Ok(Vec::new()) };
    let draw = move |layout: Layout| {
        let now = snapshot.cluster.now;
        let pager = &query.pager(containers.len(), ROWS);
        layout.show(&name, true, Page { node: &node, now, cards, pager, containers: pager.of(&containers) })
    };
    render(&call, draw).await
}

async fn cards_of(call: &Call, node: &Node) -> Result<Vec<Card>, Error> {
    let port = NodeClient::new(node.web_address.parse()?, &call.caller.user, GPU_TIMEOUT);
    let report = port.read_json(&format!("/ws/v1/node/resources/{}", segment(GPU))).await?;
    let cards = report["gpuDeviceInformation"]["gpus"].as_array();
    Ok(cards.into_iter().flatten().map(Card::read).collect())
}

impl Card {
    fn read(card: &Value) -> Self {
        let text = |name: &str| card[name].as_str().map(str::to_owned);
        let memory = |name: &str| card["gpuMemoryUsage"][name].as_f64().map(mohair_model::format_rounded_mb);
        let load = card["gpuUtilizations"]["overallGpuUtilization"].as_f64();
        let memory = memory("usedMemoryMiB").zip(memory("totalMemoryMiB"));
        Self {
            name: text("productName").unwrap_or_else(|| "GPU".to_owned()),
            uuid: text("uuid").unwrap_or_default(),
            holder: text("containerId").and_then(|id| id.parse().ok()),
            load: load.map_or_else(|| "–".to_owned(), |percent| format!("{percent:.0}%")),
            memory: memory.map_or_else(|| "–".to_owned(), |(used, total)| format!("{used} of {total}")),
            fault: text("fault"),
        }
    }
}
