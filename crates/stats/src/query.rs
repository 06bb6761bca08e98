//! The stats that can be asked for, over HTTP or RPC.

use std::fmt;
use std::str::FromStr;

use mohair_model::{ApplicationId, InvalidId, NodeId};

/// A request for stats. Its text form is its path below `/ws/v1/mohair/`, which the RPC call also carries.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Query {
    Cluster,
    Queues,
    Nodes,
    ContainersOn(NodeId),
    Applications,
    Application(ApplicationId),
    /// The ends of the period are not part of the path, and are sent as separate parameters.
    Usage {
        from: Option<i64>,
        to: Option<i64>,
    },
}

#[derive(Debug, thiserror::Error)]
pub enum InvalidQuery {
    #[error("There are no figures called {0:?}; ask for cluster, queues, nodes, apps or usage")]
    Unknown(String),
    #[error(transparent)]
    Id(#[from] InvalidId),
}

impl FromStr for Query {
    type Err = InvalidQuery;

    fn from_str(path: &str) -> Result<Self, InvalidQuery> {
        Ok(match path.split('/').collect::<Vec<_>>()[..] {
            ["cluster"] => Self::Cluster,
            ["queues"] => Self::Queues,
            ["nodes"] => Self::Nodes,
            ["nodes", id, "containers"] => Self::ContainersOn(id.parse()?),
            ["apps"] => Self::Applications,
            ["apps", id] => Self::Application(id.parse()?),
            ["usage"] => Self::Usage { from: None, to: None },
            _ => return Err(InvalidQuery::Unknown(path.chars().take(100).collect())),
        })
    }
}

impl fmt::Display for Query {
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

impl Query {
    /// Sets the period of a query about usage. Other queries have no period, and are returned as they are.
    #[must_use]
    pub fn between(self, from: Option<i64>, to: Option<i64>) -> Self {
        if matches!(self, Self::Usage { .. }) { Self::Usage { from, to } } else { self }
    }
}
