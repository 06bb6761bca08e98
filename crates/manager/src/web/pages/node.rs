//! `/cluster/node/<host:port>`: one node, its GPUs and its containers.

use std::time::Duration;

use askama::Template;
use mohair_model::{ContainerId, GPU, NodeId};
use mohair_web::{Error, segment};
use serde_json::Value;

use super::badge::Badge;
use super::logs::NodePort;
use super::query::{Pager, Query};
use super::widgets::{self, Span, counted};
use super::{Answer, Sheet, Visit};
use crate::figures::{Container, Node, show};

const ROWS: usize = 100;
/// The page is worth having without the cards.
const PATIENCE: Duration = Duration::from_secs(1);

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

impl Visit {
    pub(super) async fn node(&self, id: NodeId) -> Answer {
        let (snapshot, name) = (self.context.snapshot().await?, id.to_string());
        let Some(node) = snapshot.nodes.iter().find(|node| node.id == name).cloned() else {
            return Err(Error::not_found(format!("No node {name} has registered here")));
        };
        let query = Query::of(&self.request, format!("/cluster/node/{}", segment(&name)), &[])?;
        let containers = self.context.containers_on(id, self.rights.clone()).await?;
        let has_cards = node.state.is_active() && node.capacity.gpus().is_some_and(|&gpus| gpus > 0.0);
        let cards = if has_cards { self.cards_of(&node).await } else { Ok(Vec::new()) };
        let draw = move |sheet: Sheet| {
            let (now, pager) = (snapshot.cluster.now, &query.pager(containers.len(), ROWS));
            sheet.show(
                &name,
                true,
                Page { node: &node, now, cards, pager, containers: pager.of(&containers) },
            )
        };
        self.render(draw).await
    }

    async fn cards_of(&self, node: &Node) -> Result<Vec<Card>, Error> {
        let port = NodePort::new(node.web_address.parse()?, &self.caller.user, PATIENCE);
        let report = port.read_json(&format!("/ws/v1/node/resources/{}", segment(GPU))).await?;
        let cards = report["gpuDeviceInformation"]["gpus"].as_array();
        Ok(cards.into_iter().flatten().map(Card::read).collect())
    }
}

impl Card {
    fn read(card: &Value) -> Self {
        let text = |name: &str| card[name].as_str().map(str::to_owned);
        let memory = |name: &str| card["gpuMemoryUsage"][name].as_f64().map(show::memory);
        let load = card["gpuUtilizations"]["overallGpuUtilization"].as_f64();
        let memory = memory("usedMemoryMiB").zip(memory("totalMemoryMiB"));
        Self {
            name: text("productName").unwrap_or_else(|| "GPU".to_owned()),
            uuid: text("uuid").unwrap_or_default(),
            holder: text("containerId").and_then(|it| it.parse().ok()),
            load: load.map_or_else(|| "–".to_owned(), |it| format!("{it:.0}%")),
            memory: memory.map_or_else(|| "–".to_owned(), |(used, total)| format!("{used} of {total}")),
            fault: text("fault"),
        }
    }
}
