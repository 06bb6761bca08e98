//! What `top` shows, and fetching it.

use mohair_client::Client;
use mohair_model::{ApplicationId, NodeId};
use mohair_stats::{Application, ApplicationDetail, Cluster, Container, Node, Query, Queue};

use super::hadoop;
use crate::figures::{is_from_hadoop, read};

/// A table that can be looked at.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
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

#[derive(Debug)]
pub enum Listing {
    Applications(Vec<Application>),
    Queues(Vec<Queue>),
    Nodes(Vec<Node>),
    Application(Box<ApplicationDetail>),
    Containers(Vec<Container>),
}

/// The header's figures.
#[derive(Debug)]
pub struct Overview {
    pub cluster: Cluster,
    /// Hadoop's ResourceManager knows only what is charged.
    pub is_hadoop: bool,
}

/// Which applications to list. An empty list lets all pass.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Selection {
    /// Only applications in these queues, or below them
    #[arg(long, value_name = "Q,...", value_delimiter = ',')]
    queues: Vec<String>,
    /// Only applications of these users
    #[arg(long, value_name = "USER,...", value_delimiter = ',')]
    users: Vec<String>,
    /// Only applications of these types, such as SPARK
    #[arg(long, value_name = "TYPE,...", value_delimiter = ',')]
    types: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Source {
    pub client: Client,
    pub selection: Selection,
}

impl Source {
    pub async fn overview(&self) -> anyhow::Result<Overview> {
        match read(&self.client, &Query::Cluster).await {
            Err(error) if is_from_hadoop(&error) => {
                Ok(Overview { cluster: hadoop::cluster(&self.client).await?, is_hadoop: true })
            }
            cluster => Ok(Overview { cluster: cluster?, is_hadoop: false }),
        }
    }

    pub async fn listing(&self, place: &Place, overview: &Overview) -> anyhow::Result<Listing> {
        let client = &self.client;
        let mut listing = match place {
            _ if overview.is_hadoop => hadoop::listing(client, place).await?,
            Place::Applications | Place::Queue(_) => {
                Listing::Applications(read(client, &Query::Applications).await?)
            }
            Place::Queues => Listing::Queues(read(client, &Query::Queues).await?),
            Place::Nodes => Listing::Nodes(read(client, &Query::Nodes).await?),
            Place::Application(id) => Listing::Application(read(client, &Query::Application(*id)).await?),
            Place::Node(id) => Listing::Containers(read(client, &Query::ContainersOn(id.clone())).await?),
        };
        if let Listing::Applications(applications) = &mut listing {
            let is_here =
                |app: &Application| !matches!(place, Place::Queue(queue) if !is_within(&app.queue, queue));
            applications.retain(|app| is_here(app) && self.selection.passes(app));
        }
        Ok(listing)
    }
}

impl Selection {
    fn passes(&self, app: &Application) -> bool {
        let any = |wanted: &[String], matches: &dyn Fn(&str) -> bool| {
            wanted.is_empty() || wanted.iter().any(|it| matches(it.trim()))
        };
        any(&self.queues, &|queue| is_within(&app.queue, queue))
            && any(&self.users, &|user| user == app.user)
            && any(&self.types, &|kind| kind.eq_ignore_ascii_case(&app.kind))
    }
}

/// `queue` may leave out the start of its path, as a submitter may.
fn is_within(path: &str, queue: &str) -> bool {
    format!(".{path}.").contains(&format!(".{queue}."))
}
