//! The node's web port: Hadoop's `/ws/v1/node`, containers' logs, and metrics. [`routes`] lists them all.

mod access;
mod context;
mod gpus;
mod log_files;
mod logs;
mod pages;
mod status;

use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;

use mohair_auth::Authorizer;
use mohair_model::NodeId;
use mohair_web::{Guard, Router};
use mohair_wire::Listener;
use rustix::process::geteuid;

use self::access::{Call, filtered, public, viewer};
use self::context::{Answer, Web};
use crate::address::{self, NodeAddress};
use crate::blocking::blocking;
use crate::clock::now;
use crate::container::Runner;
use crate::error::StartError;
use crate::settings::Settings;
use crate::table::ContainerTable;

/// The web port, between being opened and being served.
#[derive(Debug)]
pub(crate) struct WebPort {
    listener: Listener,
    address: SocketAddr,
    guard: Guard,
}

impl WebPort {
    /// Opens the port. Call this before the daemon gives up root, because the owner rule admits whoever started it.
    pub(crate) fn open(
        Settings { network, .. }: &Settings,
        own: &NodeAddress,
        id: &NodeId,
        trusts_only_root: bool,
    ) -> Result<Self, StartError> {
        let (listener, address) = address::listen_for_web(network, own, trusts_only_root)?;
        let owner_uid = (trusts_only_root || network.owner_only).then(|| geteuid().as_raw());
        let guard = Guard::new(owner_uid, address.ip(), [&*id.host, &network.web_address.value.host]);
        Ok(Self {
            listener,
            address,
            guard: guard.with_limits(network.limits.http).with_rules(&network.web_rules),
        })
    }

    pub(crate) fn number(&self) -> u16 {
        self.address.port()
    }

    pub(crate) async fn serve(self, id: NodeId, table: Arc<ContainerTable>, runner: Arc<Runner>) {
        tracing::info!("node {id} serves its logs at http://{}/", self.address);
        let authorizer = Authorizer::new(runner.settings.network.acls.clone());
        let web = Arc::new(Web { id, started: now(), authorizer, table, runner });
        routes(web).serve(self.listener, self.guard).await;
    }
}

/// The node's routes. The access functions look for an application under the names `app` and `container`.
fn routes(web: Arc<Web>) -> Router<Arc<Web>> {
    Router::new(web)
        // Hadoop's REST API.
        .get("/ws/v1/node", public, off_runtime(status::info))
        .get("/ws/v1/node/info", public, off_runtime(status::info))
        .get("/ws/v1/node/resources", public, off_runtime(gpus::resource))
        .get("/ws/v1/node/resources/{*name}", public, off_runtime(gpus::resource))
        .get("/ws/v1/node/apps", filtered, off_runtime(status::applications))
        .get("/ws/v1/node/apps/{app}", public, off_runtime(status::application))
        .get("/ws/v1/node/containers", filtered, off_runtime(status::containers))
        .get("/ws/v1/node/containers/{container}", filtered, off_runtime(status::container))
        .get("/ws/v1/node/containers/{container}/logs", viewer, off_runtime(logs::list))
        .get("/ws/v1/node/containers/{container}/logs/{name}", viewer, off_runtime(logs::framed))
        .get("/ws/v1/node/containerlogs/{container}/{name}", viewer, off_runtime(logs::framed))
        // Mohair's additions.
        .get("/ws/v1/mohair/apps/{app}/containers", viewer, off_runtime(logs::containers))
        .get("/ws/v1/mohair/containers/{container}/logs/{name}", viewer, off_runtime(logs::bare))
        .get("/metrics", public, off_runtime(metrics))
        // The pages. The owner in their paths is only a label, and gives no rights.
        .get("/", filtered, off_runtime(pages::front))
        .get("/node", filtered, off_runtime(pages::front))
        .get("/node/containerlogs/{container}", viewer, off_runtime(pages::log))
        .get("/node/containerlogs/{container}/{owner}", viewer, off_runtime(pages::log))
        .get("/node/containerlogs/{container}/{owner}/{name}", viewer, off_runtime(pages::log))
}

/// Runs a handler on a thread that may block, since nearly every answer reads a log directory.
fn off_runtime(
    handler: fn(&Call) -> Answer,
) -> impl Fn(Call) -> Pin<Box<dyn Future<Output = Answer> + Send>> {
    move |call| Box::pin(blocking(move || handler(&call)))
}

fn metrics(Call { web, .. }: &Call) -> Answer {
    Ok(crate::metrics::scrape(&web.table, &web.runner))
}
