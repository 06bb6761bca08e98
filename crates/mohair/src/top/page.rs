//! The pages of `top`, and the stats that fill them.

use mohair_model::{ApplicationId, NodeId};
use mohair_stats::{Application, ApplicationDetail, Cluster, Container, Node, Queue};

/// One of the tables that the user can open.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Page {
    Applications,
    Queues,
    Nodes,
    /// The applications of a queue and its subtree.
    Queue(String),
    /// The containers of an application.
    Application(ApplicationId),
    /// The containers on a node.
    Node(NodeId),
}

/// The rows that were fetched for a [`Page`].
#[derive(Debug)]
pub enum Listing {
    Applications(Vec<Application>),
    Queues(Vec<Queue>),
    Nodes(Vec<Node>),
    Application(Box<ApplicationDetail>),
    Containers(Vec<Container>),
}

/// The stats that the header shows.
#[derive(Debug)]
pub struct Overview {
    pub cluster: Cluster,
    /// Whether the ResourceManager is Hadoop's, which knows only what is charged.
    pub is_hadoop: bool,
}
