//! What can be asked of the figures, over HTTP or RPC, and its answer in JSON.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use mohair_model::{ApplicationId, InvalidId, NodeId};
use mohair_wire::proto::{MohairReadFiguresRequest, MohairReadFiguresResponse};
use mohair_wire::{Exception, RemoteError};
use serde::Serialize;

use crate::Context;
use crate::access::Caller;
use crate::core::in_background;

/// It reads and displays as its path below `/ws/v1/mohair/`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Question {
    Cluster,
    Queues,
    Nodes,
    ContainersOn(NodeId),
    Applications,
    Application(ApplicationId),
    /// The ends of the period travel beside the path.
    Usage {
        from: Option<i64>,
        to: Option<i64>,
    },
}

#[derive(Debug, thiserror::Error)]
pub enum BadQuestion {
    #[error("There are no figures called {0:?}; ask for cluster, queues, nodes, apps or usage")]
    Unknown(String),
    #[error(transparent)]
    Id(#[from] InvalidId),
}

impl FromStr for Question {
    type Err = BadQuestion;

    fn from_str(path: &str) -> Result<Self, BadQuestion> {
        Ok(match path.split('/').collect::<Vec<_>>()[..] {
            ["cluster"] => Self::Cluster,
            ["queues"] => Self::Queues,
            ["nodes"] => Self::Nodes,
            ["nodes", id, "containers"] => Self::ContainersOn(id.parse()?),
            ["apps"] => Self::Applications,
            ["apps", id] => Self::Application(id.parse()?),
            ["usage"] => Self::Usage { from: None, to: None },
            _ => return Err(BadQuestion::Unknown(path.chars().take(100).collect())),
        })
    }
}

impl fmt::Display for Question {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cluster => f.write_str("cluster"),
            Self::Queues => f.write_str("queues"),
            Self::Nodes => f.write_str("nodes"),
            Self::ContainersOn(id) => write!(f, "nodes/{id}/containers"),
            Self::Applications => f.write_str("apps"),
            Self::Application(id) => write!(f, "apps/{id}"),
            Self::Usage { .. } => f.write_str("usage"),
        }
    }
}

impl Question {
    /// Gives a question about usage its period. The others have none.
    #[must_use]
    pub fn between(self, from: Option<i64>, to: Option<i64>) -> Self {
        if matches!(self, Self::Usage { .. }) { Self::Usage { from, to } } else { self }
    }
}

pub(crate) async fn serve(
    context: Arc<Context>,
    caller: Caller,
    request: MohairReadFiguresRequest,
) -> Result<MohairReadFiguresResponse, RemoteError> {
    let question: Question =
        request.path().parse().map_err(|error: BadQuestion| Exception::Yarn.with(error.to_string()))?;
    let json = context.answer(question.between(request.from_ms, request.to_ms), &caller).await?;
    Ok(MohairReadFiguresResponse { json: Some(json) })
}

impl Context {
    pub(crate) async fn answer(&self, question: Question, caller: &Caller) -> Result<String, RemoteError> {
        let rights = self.rights(caller).await;
        match question {
            Question::Cluster => Ok(json(&self.snapshot().await?.cluster)),
            Question::Queues => {
                let snapshot = self.snapshot().await?;
                in_background(snapshot.queues.len(), move || json(&snapshot.queues)).await
            }
            Question::Nodes => {
                let snapshot = self.snapshot().await?;
                in_background(snapshot.nodes.len(), move || json(&snapshot.nodes)).await
            }
            Question::ContainersOn(node) => {
                let containers = self.containers_on(node, rights).await?;
                in_background(containers.len(), move || json(containers)).await
            }
            Question::Applications => {
                let snapshot = self.snapshot().await?;
                let is_filtered = rights.filters_lists;
                let hidden = self.hidden_from(&snapshot, rights).await?;
                in_background(snapshot.applications.len(), move || {
                    let mut listed = snapshot.applications_but(&hidden);
                    listed.retain(|app| !is_filtered || !hidden.contains(&app.id));
                    json(listed)
                })
                .await
            }
            Question::Application(id) => {
                let detail = self.detail(id, rights).await?;
                in_background(detail.containers.len(), move || json(detail)).await
            }
            Question::Usage { from, to } => {
                let period = self.usage(from, to, rights).await?;
                in_background(period.pairs.len(), move || json(period)).await
            }
        }
    }
}

fn json(figures: impl Serialize) -> String {
    serde_json::to_string(&figures).expect("figures have only text as keys")
}
