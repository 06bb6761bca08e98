//! Asks a node for the state of a container: directly, or failing that through the ResourceManager.

use std::time::Duration;

use mohair_model::{ContainerId, Exit, ExitCause, NodeId, exit_status};
use mohair_wire::proto::{ContainerStatus, MohairCheckStartRequest, MohairCheckStartResponse};
use tokio::time::{Instant, sleep};

use super::timing::{RETRY_INTERVAL, sleep_while_running};
use crate::relay::Relay;
use crate::{Error, Node};

/// How long a node has to answer before the ResourceManager is asked as well.
const DIRECT_QUERY_TIMEOUT: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_secs(2);
/// How long to wait for the exit of a container that its node does not know. A node forgets a container once
/// it has passed its exit on, and that exit may still be on its way.
const UNKNOWN_CONTAINER_TIMEOUT: Duration = Duration::from_secs(30);

/// Finds out what has become of one container.
///
/// A query also cancels a start that has not reached the node yet, so send one only once the start has
/// finished or has been given up.
pub struct StatusQuery {
    pub container: ContainerId,
    pub node_id: NodeId,
    /// The connection to the node. It is `None` for an earlier attempt's container on a node for which this
    /// attempt has no token.
    pub node: Option<Node>,
    pub relay: Relay,
    pub node_expiry: Duration,
    /// When this master took charge of the container.
    pub since: Instant,
    /// How long an earlier attempt had the container before `since`.
    pub earlier_age: Duration,
}

/// The state of a container, according to its node.
pub enum ReportedState {
    Live,
    Ended(Exit),
    /// None of the container's code has run, and none will.
    NeverStarted(Exit),
    /// The node does not know the container, and may have forgotten it.
    Unknown,
    /// Hadoop's node does not know the container, and would still accept a start that is under way.
    NotArrived,
    /// The node has left the cluster, or could not be reached for as long as its expiry.
    NodeLost(Exit),
}

impl StatusQuery {
    /// Repeats the query until it is answered, or the node counts as lost.
    pub async fn state(&self) -> ReportedState {
        let mut last_error = "it is silent".to_owned();
        let answered = async {
            loop {
                match self.query_once().await {
                    Ok(state) => return state,
                    Err(error) => last_error = error.to_string(),
                }
                sleep(RETRY_INTERVAL).await;
            }
        };
        tokio::select! {
            biased;
            state = answered => return state,
            () = sleep_while_running(self.node_expiry) => {}
        }
        let node = &self.node_id;
        let seconds = self.node_expiry.as_secs();
        ReportedState::NodeLost(lost(format!(
            "Node {node} could not be reached for {seconds} s: {last_error}."
        )))
    }

    /// Polls until the container ends. This is for a container that the ResourceManager may not know, and so
    /// would never report.
    pub async fn exit(&self) -> Exit {
        let mut unknown_for = Duration::ZERO;
        loop {
            match self.state().await {
                ReportedState::Ended(exit)
                | ReportedState::NeverStarted(exit)
                | ReportedState::NodeLost(exit) => return exit,
                ReportedState::Live => unknown_for = Duration::ZERO,
                ReportedState::Unknown | ReportedState::NotArrived => unknown_for += POLL_INTERVAL,
            }
            if unknown_for > UNKNOWN_CONTAINER_TIMEOUT.min(self.node_expiry) {
                return lost(format!("Node {} came back without it.", self.node_id));
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Polls until the ResourceManager says that the node has left the cluster, and returns its reason.
    pub async fn departure(&self) -> String {
        loop {
            if let Ok(MohairCheckStartResponse { departure: Some(reason), .. }) = self.query_manager().await {
                return reason;
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Asks the node, and also the ResourceManager if the node is slow or fails. The first answer wins.
    async fn query_once(&self) -> Result<ReportedState, Error> {
        let relayed = async || self.query_manager().await.map(ReportedState::from);
        let Some(node) = &self.node else { return relayed().await };
        let relayed_after_a_wait = async {
            sleep(DIRECT_QUERY_TIMEOUT).await;
            relayed().await
        };
        let error = tokio::select! {
            biased;
            result = self.query_node(node) => match result {
                Ok(state) => return Ok(state), Err(error) => error,
            },
            Ok(state) = relayed_after_a_wait => return Ok(state),
        };
        relayed().await.or(Err(error))
    }

    async fn query_node(&self, node: &Node) -> Result<ReportedState, Error> {
        match node.check_start(&self.request()).await {
            Err(Error::Call(error)) if error.is_unsupported() => {
                Ok(node.status(self.container).await?.map_or(ReportedState::NotArrived, ReportedState::from))
            }
            reply => reply.map(ReportedState::from),
        }
    }

    async fn query_manager(&self) -> Result<MohairCheckStartResponse, Error> {
        self.relay.check_start(|| self.request()).await
    }

    fn request(&self) -> MohairCheckStartRequest {
        let age = self.earlier_age.saturating_add(self.since.elapsed());
        MohairCheckStartRequest {
            container_id: Some(self.container.into()),
            node_id: Some((&self.node_id).into()),
            age_ms: Some(age.as_millis().try_into().unwrap_or(u64::MAX)),
        }
    }
}

impl From<MohairCheckStartResponse> for ReportedState {
    fn from(reply: MohairCheckStartResponse) -> Self {
        let never_started = reply.never_started();
        if let Some(reason) = reply.departure {
            return Self::NodeLost(lost(reason));
        }
        match reply.status.map_or(Self::Unknown, Self::from) {
            Self::Ended(exit) if never_started => Self::NeverStarted(exit),
            state => state,
        }
    }
}

impl From<ContainerStatus> for ReportedState {
    fn from(status: ContainerStatus) -> Self {
        status.exit().map_or(Self::Live, Self::Ended)
    }
}

fn lost(diagnostics: String) -> Exit {
    Exit::new(exit_status::ABORTED, ExitCause::NodeLost, diagnostics)
}
