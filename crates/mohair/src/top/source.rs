//! Fetches what `top` shows, from either kind of ResourceManager.

use mohair_client::Client;
use mohair_stats::{Application, Query};

use super::hadoop;
use super::page::{Listing, Overview, Page};
use crate::stats::{is_from_hadoop, read};

/// Which applications to list. An empty list lets all pass.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct ApplicationFilter {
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

/// Fetches stats. Each refresh calls [`Source::overview`] and then [`Source::listing`].
#[derive(Clone, Debug)]
pub struct Source {
    pub client: Client,
    pub selection: ApplicationFilter,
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

    pub async fn listing(&self, page: &Page, overview: &Overview) -> anyhow::Result<Listing> {
        let client = &self.client;
        let mut listing = match page {
            _ if overview.is_hadoop => hadoop::listing(client, page).await?,
            Page::Applications | Page::Queue(_) => {
                Listing::Applications(read(client, &Query::Applications).await?)
            }
            Page::Queues => Listing::Queues(read(client, &Query::Queues).await?),
            Page::Nodes => Listing::Nodes(read(client, &Query::Nodes).await?),
            Page::Application(id) => Listing::Application(read(client, &Query::Application(*id)).await?),
            Page::Node(id) => Listing::Containers(read(client, &Query::ContainersOn(id.clone())).await?),
        };
        if let Listing::Applications(applications) = &mut listing {
            let is_here =
                |app: &Application| !matches!(page, Page::Queue(queue) if !is_within(&app.queue, queue));
            applications.retain(|app| is_here(app) && self.selection.passes(app));
        }
        Ok(listing)
    }
}

impl ApplicationFilter {
    fn passes(&self, app: &Application) -> bool {
        let any = |wanted: &[String], matches: &dyn Fn(&str) -> bool| {
            wanted.is_empty() || wanted.iter().any(|item| matches(item.trim()))
        };
        any(&self.queues, &|queue| is_within(&app.queue, queue))
            && any(&self.users, &|user| user == app.user)
            && any(&self.types, &|kind| kind.eq_ignore_ascii_case(&app.kind))
    }
}

/// Whether the queue at `path` is `queue` or below it. `queue` may leave out the start of its path, as a
/// submitter may.
fn is_within(path: &str, queue: &str) -> bool {
    format!(".{path}.").contains(&format!(".{queue}."))
}
