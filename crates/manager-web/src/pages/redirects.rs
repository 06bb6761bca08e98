//! The paths under `/cluster` that only lead to another page.

use mohair_model::{ApplicationId, AttemptId, ContainerId};
use mohair_stats::Node;
use mohair_web::{StatusCode, point_to, segment};

use crate::access::{Answer, Call};

/// An id leads to its page, the start of a node's name to the nodes, and any other text to the applications.
pub async fn search(Call { site, request, .. }: Call) -> Answer {
    let text = request.param("q").unwrap_or_default();
    let text = text.trim();
    if let Ok(id) = text.parse::<ApplicationId>() {
        return go_to(&format!("/cluster/app/{id}"));
    }
    if let Ok(id) = text.parse::<ContainerId>() {
        return go_to(&format!("/cluster/container/{id}"));
    }
    let snapshot = site.snapshots.get(&site.service).await?;
    let is_meant = |node: &Node| {
        node.id.strip_prefix(text).is_some_and(|rest| rest.is_empty() || rest.starts_with([':', '.']))
    };
    let list = if snapshot.nodes.iter().any(is_meant) { "nodes" } else { "apps" };
    go_to(&format!("/cluster/{list}?q={}", segment(text)))
}

pub async fn attempt(call: Call) -> Answer {
    let id: AttemptId = call.request.path_param("attempt").parse()?;
    go_to(&format!("/cluster/app/{}", id.application))
}

pub fn go_to(address: &str) -> Answer {
    point_to(StatusCode::SEE_OTHER, address)
}
