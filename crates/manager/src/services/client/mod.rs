//! `ApplicationClientProtocol`, and the same operations for the web port.

mod changes;
mod control;
pub mod filter;
mod queries;
mod submission;

use std::sync::Arc;

use mohair_auth::{Authorizer, Caller, Rights};
use mohair_lifecycle::{Application, Cluster, Node, NodeView};
use mohair_model::{NodeId, Timestamp};
use mohair_wire::{Authenticator, Server, methods, proto};

use crate::access;
use crate::applications::Applications;
use crate::core::{Core, Reader, WaitFor};
use crate::error::{Error, Result};
use crate::links::Links;
use crate::reports;
use crate::settings::Settings;
use crate::tokens::Tokens;

/// What a client can read and do during one term, whether it comes by RPC or by HTTP.
///
/// The methods that change an application check the caller's rights themselves. The ways to read check nothing,
/// so their user gets the caller's [`rights`](Self::rights) and applies them.
#[derive(Debug)]
pub struct ClientService {
    pub(crate) core: Arc<Core>,
    pub applications: Applications,
    pub(crate) authorizer: Arc<Authorizer>,
    pub(crate) tokens: Arc<Tokens>,
    pub links: Links,
    pub settings: Arc<Settings>,
}

pub fn server(service: &Arc<ClientService>) -> Server<Arc<ClientService>, Caller, Error> {
    Server::new(service.clone(), Authenticator::for_users(service.settings.owner_uid))
        .with_error()
        .with_limits(service.settings.port_limits.rpc)
        .route(methods::GET_NEW_APPLICATION, changes::new_application)
        .route(methods::SUBMIT_APPLICATION, changes::submit)
        .route(methods::AWAIT_LAUNCH, changes::await_launch)
        .route(methods::KILL_APPLICATION, changes::kill)
        .route(methods::FAIL_ATTEMPT, changes::fail_attempt)
        .route(methods::MOVE_APPLICATION, changes::move_application)
        .route(methods::UPDATE_PRIORITY, changes::update_priority)
        .route(methods::UPDATE_TIMEOUTS, changes::update_lifetime)
        .route(methods::SIGNAL_THROUGH_MANAGER, changes::signal)
        .route(methods::GET_APPLICATION_REPORT, queries::application)
        .route_in_parts(methods::GET_APPLICATIONS, queries::applications)
        .route(methods::EXPLAIN, queries::explain)
        .route(methods::GET_ATTEMPT_REPORT, queries::attempt)
        .route(methods::GET_ATTEMPTS, queries::attempts)
        .route(methods::GET_CONTAINER_REPORT, queries::container)
        .route_in_parts(methods::GET_CONTAINERS, queries::containers)
        .route(methods::GET_CLUSTER_METRICS, queries::metrics)
        .route_in_parts(methods::GET_CLUSTER_NODES, queries::nodes)
        .route(methods::GET_CLUSTER_LABELS, queries::labels)
        .route(methods::GET_NODE_LABELS, queries::node_labels)
        .route(methods::GET_LABELLED_NODES, queries::labelled_nodes)
        .route(methods::GET_CLUSTER_ATTRIBUTES, queries::attributes)
        .route_in_parts(methods::GET_QUEUE_INFO, queries::queue)
        .route(methods::GET_QUEUE_USER_ACLS, queries::queue_rights)
        .route(methods::GET_RESOURCE_TYPES, queries::resource_types)
        .route(methods::GET_RESOURCE_PROFILES, queries::resource_profiles)
}

impl ClientService {
    /// When the term started. Hadoop calls this time the cluster's id.
    pub fn started(&self) -> Timestamp {
        Timestamp(self.tokens.manager_id)
    }

    pub async fn rights(&self, caller: &Caller) -> Rights {
        self.authorizer.rights(caller).await
    }

    /// Returns a test for whether an application belongs in a list that is shown to the holder of `rights`.
    pub async fn list_filter(
        &self,
        rights: &Rights,
    ) -> Result<impl Fn(&Application) -> bool + Send + Sync + use<>> {
        access::list_filter(&self.core, rights, false).await
    }

    /// Calls `read` on the core's thread. It must be quick; a long list needs a [`reader`](Self::reader).
    pub async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Cluster) -> T + Send + 'static,
    ) -> Result<T> {
        self.core.run(WaitFor::CommitOrOutage, |state| Ok(read(&state.cluster))).await
    }

    pub fn reader(&self) -> Reader<'_> {
        Reader::new(&self.core)
    }

    /// Returns the nodes that are in one of `states`, or every node if `states` is empty.
    pub async fn nodes(&self, states: Vec<proto::NodeState>) -> Result<Vec<NodeView>> {
        let if_wanted = move |id: &NodeId, node: &Node, cluster: &Cluster| {
            let is_wanted = states.is_empty() || states.contains(&reports::node_state(node.state));
            is_wanted.then(|| cluster.node_view(id)).flatten()
        };
        let mut reader = self.reader();
        let views = reader.nodes(if_wanted).await?;
        reader.until_stored().await.map(|()| views)
    }
}
