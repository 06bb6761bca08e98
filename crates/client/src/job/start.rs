//! Starts a container, and finds out for certain whether that worked.

use std::time::Duration;

use mohair_model::{Exit, ExitCause, exit_status};
use mohair_wire::Exception;
use mohair_wire::proto::{Container, ContainerLaunchContext};
use tokio::time::sleep;

use super::status_query::{ReportedState, StatusQuery};
use super::timing::{RETRY_INTERVAL, sleep_while_running};
use crate::{Error, Node};

/// How long a start is retried. After that, a new container on another node is the quicker way.
const START_TIMEOUT: Duration = Duration::from_secs(10);

/// What came of starting a container.
pub enum StartResult {
    Accepted,
    /// The container has not run and never will, but another container might.
    NeverStarted(Exit),
    /// The node refused the container, and would refuse any other for the same reason.
    Refused(Exit),
    /// The node cannot say whether the container has run.
    Unknown,
    /// The node was lost before it could say whether the container has run.
    NodeLost(Exit),
}

/// Sends one container's start to its node, and retries only where that cannot run the task twice.
pub struct Starter<'a> {
    pub node: &'a Node,
    pub container: &'a Container,
    pub launch: &'a ContainerLaunchContext,
    pub status_query: &'a StatusQuery,
}

impl Starter<'_> {
    /// Starts the container. `manager_exit` completes if the ResourceManager reports the container's end
    /// meanwhile.
    pub async fn start(&self, manager_exit: impl Future<Output = Exit>) -> StartResult {
        let mut may_have_arrived = false;
        let mut last_error = format!("no answer from {}: it is silent", self.status_query.node_id);
        // A start is sent again only while the node is sure not to have it. This gives `None` once one may
        // have arrived without a reply.
        let send = async {
            loop {
                let mut result = self.node.reach().await;
                if result.is_ok() {
                    may_have_arrived = true;
                    result = self.send().await;
                    may_have_arrived = result.as_ref().is_err_and(|error| error.exception().is_none());
                    match result {
                        Ok(()) => return Some(StartResult::Accepted),
                        Err(error) if is_final(&error) => return Some(refused(&error)),
                        Err(_) => {}
                    }
                }
                last_error = result.err().map(|error| error.to_string()).unwrap_or_default();
                if may_have_arrived {
                    return None;
                }
                sleep(RETRY_INTERVAL).await;
            }
        };
        let reported_exit = tokio::select! {
            biased;
            start = send => match start {
                Some(start) => return start,
                None => None,
            },
            exit = manager_exit => Some(exit),
            () = sleep_while_running(START_TIMEOUT) => None,
        };
        let exit = never_started(reported_exit.map_or(last_error, |exit| exit.diagnostics));
        if may_have_arrived { self.resolve_unanswered(exit).await } else { StartResult::NeverStarted(exit) }
    }

    /// Finds out what came of a start that got no reply. `exit` gives the reason if the start turns out not
    /// to have arrived.
    async fn resolve_unanswered(&self, exit: Exit) -> StartResult {
        let mut refusal = None;
        loop {
            match self.status_query.state().await {
                ReportedState::Live | ReportedState::Ended(_) => return StartResult::Accepted,
                ReportedState::NeverStarted(_) => return StartResult::NeverStarted(exit),
                ReportedState::Unknown => return StartResult::Unknown,
                ReportedState::NodeLost(exit) => return StartResult::NodeLost(exit),
                ReportedState::NotArrived => {}
            }
            // A repeat is also refused if the first try has just arrived, so the node is asked once more.
            if let Some(refusal) = &refusal {
                return refused(refusal);
            }
            match self.send().await {
                Ok(()) => return StartResult::Accepted,
                Err(error) if is_final(&error) => refusal = Some(error),
                Err(_) => sleep(RETRY_INTERVAL).await,
            }
        }
    }

    async fn send(&self) -> Result<(), Error> {
        self.node.start(self.container, self.launch.clone()).await
    }
}

/// Whether the node has answered, and would answer the same again.
fn is_final(error: &Error) -> bool {
    error.exception().is_some() && !error.is_transient()
}

fn refused(refusal: &Error) -> StartResult {
    let exit = never_started(refusal.to_string());
    match refusal.exception() {
        Some(Exception::InvalidContainer | Exception::InvalidToken) => StartResult::NeverStarted(exit),
        _ => StartResult::Refused(exit),
    }
}

fn never_started(diagnostics: String) -> Exit {
    Exit::new(exit_status::ABORTED, ExitCause::NeverStarted, diagnostics)
}
