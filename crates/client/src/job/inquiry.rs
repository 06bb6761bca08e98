//! Asks a container's node what has become of it: directly, or failing that through the ResourceManager.

use std::time::Duration;

use mohair_model::{ContainerId, Exit, ExitCause, NodeId, exit_status};
use mohair_wire::proto::{ContainerStatus, MohairCheckStartRequest, MohairCheckStartResponse};
use tokio::time::{Instant, sleep};

use super::timing::{RETRY_INTERVAL, running_for};
use crate::relay::Relay;
use crate::{Error, Node};

/// How long a node has to answer before the ResourceManager is asked as well.
const DIRECT_ANSWER_TIME: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_secs(2);
/// A node forgets a container whose exit it has passed on, so that exit gets this long to arrive.
const UNKNOWN_TIME_MAX: Duration = Duration::from_secs(30);

/// Any question also cancels a start that has not arrived, so ask only once the start is over or given up.
pub struct Inquiry {
    pub container: ContainerId,
    pub node_id: NodeId,
    /// `None` for an earlier attempt's container on a node for which this attempt has no token.
    pub node: Option<Node>,
    pub relay: Relay,
    pub node_expiry: Duration,
    /// When this master took charge of the container.
    pub since: Instant,
    /// How long an earlier attempt had it before that.
    pub earlier_age: Duration,
}

pub enum Answer {
    Live,
    Ended(Exit),
    /// None of its code has run, and none will.
    NeverStarted(Exit),
    /// The node does not know it, and may have forgotten it.
    Unknown,
    /// Hadoop's node does not know it, and would still accept a start that is under way.
    NotArrived,
    /// The node has left the cluster, or could not be reached for as long as its expiry.
    NodeLost(Exit),
}

impl Inquiry {
    /// Repeats the question until there is an answer.
    pub async fn answer(&self) -> Answer {
        let mut last_error = "it is silent".to_owned();
        let answered = async {
            loop {
                match self.ask().await {
                    Ok(answer) => return answer,
                    Err(error) => last_error = error.to_string(),
                }
                sleep(RETRY_INTERVAL).await;
            }
        };
        tokio::select! {
            biased;
            answer = answered => return answer,
            () = running_for(self.node_expiry) => {}
        }
        let (node, seconds) = (&self.node_id, self.node_expiry.as_secs());
        Answer::NodeLost(lost(format!("Node {node} could not be reached for {seconds} s: {last_error}.")))
    }

    /// Polls until the container ends. For one that the ResourceManager may not know, and so never tell of.
    pub async fn exit(&self) -> Exit {
        let mut unknown_for = Duration::ZERO;
        loop {
            match self.answer().await {
                Answer::Ended(exit) | Answer::NeverStarted(exit) | Answer::NodeLost(exit) => return exit,
                Answer::Live => unknown_for = Duration::ZERO,
                Answer::Unknown | Answer::NotArrived => unknown_for += POLL_INTERVAL,
            }
            if unknown_for > UNKNOWN_TIME_MAX.min(self.node_expiry) {
                return lost(format!("Node {} came back without it.", self.node_id));
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Polls until the ResourceManager says that the node has left the cluster, and returns its reason.
    pub async fn departure(&self) -> String {
        loop {
            if let Ok(MohairCheckStartResponse { departure: Some(reason), .. }) = self.ask_manager().await {
                return reason;
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    async fn ask(&self) -> Result<Answer, Error> {
        let relayed = async || self.ask_manager().await.map(Answer::from);
        let Some(node) = &self.node else { return relayed().await };
        let relayed_after_a_wait = async {
            sleep(DIRECT_ANSWER_TIME).await;
            relayed().await
        };
        let error = tokio::select! {
            biased;
            result = self.ask_node(node) => match result {
                Ok(answer) => return Ok(answer),
                Err(error) => error,
            },
            Ok(answer) = relayed_after_a_wait => return Ok(answer),
        };
        relayed().await.or(Err(error))
    }

    async fn ask_node(&self, node: &Node) -> Result<Answer, Error> {
        match node.check_start(&self.request()).await {
            Err(Error::Call(error)) if error.is_unsupported() => {
                Ok(node.status(self.container).await?.map_or(Answer::NotArrived, Answer::from))
            }
            reply => reply.map(Answer::from),
        }
    }

    async fn ask_manager(&self) -> Result<MohairCheckStartResponse, Error> {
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

impl From<MohairCheckStartResponse> for Answer {
    fn from(reply: MohairCheckStartResponse) -> Self {
        let never_started = reply.never_started();
        if let Some(reason) = reply.departure {
            return Self::NodeLost(lost(reason));
        }
        match reply.status.map_or(Self::Unknown, Self::from) {
            Self::Ended(exit) if never_started => Self::NeverStarted(exit),
            answer => answer,
        }
    }
}

impl From<ContainerStatus> for Answer {
    fn from(status: ContainerStatus) -> Self {
        status.exit().map_or(Self::Live, Self::Ended)
    }
}

fn lost(diagnostics: String) -> Exit {
    Exit::new(exit_status::ABORTED, ExitCause::NodeLost, diagnostics)
}
