//! Starts a container, and finds out for certain whether that worked.

use std::time::Duration;

use mohair_model::{Exit, ExitCause, exit_status};
use mohair_wire::Exception;
use mohair_wire::proto::{Container, ContainerLaunchContext};
use tokio::time::sleep;

use super::inquiry::{Answer, Inquiry};
use super::timing::{RETRY_INTERVAL, running_for};
use crate::{Error, Node};

/// After this, another container on another node is the quicker way.
const START_TIME_MAX: Duration = Duration::from_secs(10);

/// What came of starting a container.
pub enum Start {
    Accepted,
    /// It has not run and never will, but another container might.
    NeverStarted(Exit),
    /// It has not run, and no other would.
    Refused(Exit),
    /// The node cannot say whether it has run.
    Unknown,
    /// Its node was lost before it could say.
    NodeLost(Exit),
}

pub struct Starter<'a> {
    pub node: &'a Node,
    pub container: &'a Container,
    pub launch: &'a ContainerLaunchContext,
    pub inquiry: &'a Inquiry,
}

impl Starter<'_> {
    /// `taken_back` ends if the ResourceManager reports the container's end meanwhile.
    pub async fn start(&self, taken_back: impl Future<Output = Exit>) -> Start {
        let mut may_have_arrived = false;
        let mut last_error = format!("no answer from {}: it is silent", self.inquiry.node_id);
        let send = async {
            loop {
                let mut result = self.node.reach().await;
                if result.is_ok() {
                    may_have_arrived = true;
                    result = self.send().await;
                    may_have_arrived = result.as_ref().is_err_and(|error| error.exception().is_none());
                    match result {
                        Ok(()) => return Some(Start::Accepted),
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
        let verdict = tokio::select! {
            biased;
            start = send => match start {
                Some(start) => return start,
                None => None,
            },
            exit = taken_back => Some(exit),
            () = running_for(START_TIME_MAX) => None,
        };
        let exit = never_started(verdict.map_or(last_error, |exit| exit.diagnostics));
        if may_have_arrived { self.find_out(exit).await } else { Start::NeverStarted(exit) }
    }

    /// After a start that got no reply. `exit` gives the reason if it turns out not to have arrived.
    async fn find_out(&self, exit: Exit) -> Start {
        let mut refusal = None;
        loop {
            match self.inquiry.answer().await {
                Answer::Live | Answer::Ended(_) => return Start::Accepted,
                Answer::NeverStarted(_) => return Start::NeverStarted(exit),
                Answer::Unknown => return Start::Unknown,
                Answer::NodeLost(exit) => return Start::NodeLost(exit),
                Answer::NotArrived => {}
            }
            // A repeat is also refused if the first try has just arrived, so the node is asked once more.
            if let Some(refusal) = &refusal {
                return refused(refusal);
            }
            match self.send().await {
                Ok(()) => return Start::Accepted,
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
    error.exception().is_some() && !error.may_pass()
}

fn refused(refusal: &Error) -> Start {
    let exit = never_started(refusal.to_string());
    match refusal.exception() {
        Some(Exception::InvalidContainer | Exception::InvalidToken) => Start::NeverStarted(exit),
        _ => Start::Refused(exit),
    }
}

fn never_started(diagnostics: String) -> Exit {
    Exit::new(exit_status::ABORTED, ExitCause::NeverStarted, diagnostics)
}
