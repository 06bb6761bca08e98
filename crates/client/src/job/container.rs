//! One container of a job, from its grant to its end.

use std::future::pending;
use std::pin::pin;
use std::time::Duration;

use mohair_model::{Exit, ExitCause, exit_status};
use mohair_wire::proto::{Container, ContainerLaunchContext, ContainerTokenIdentifier};
use mohair_wire::token::Identifier;
use tokio::sync::watch;
use tokio::time::sleep;

use super::Event;
use super::inquiry::{Answer, Inquiry};
use super::output::{Ending, Output, Sink};
use super::start::{Start, Starter};
use super::timing::{RETRY_INTERVAL, running_for};
use crate::{Error, Node};

/// A node that is away for less, as in a restart, is not worth telling the user of.
const QUIET_OUTAGE_TIME: Duration = Duration::from_secs(15);

pub struct ContainerRun {
    pub inquiry: Inquiry,
    /// `None` if the output stays on the node.
    pub sink: Option<Sink>,
    /// The exit as the ResourceManager reports it. The node's own word usually comes first.
    pub verdict: watch::Receiver<Option<Exit>>,
    /// Changes when the ResourceManager has restarted.
    pub restarts: watch::Receiver<u32>,
    /// Whether its task gets another container if this one never starts.
    pub may_be_replaced: bool,
}

/// What a container's end means for its task.
pub enum End {
    Finished(Exit),
    /// None of its code ran, so the task needs another container.
    Replaced,
}

impl ContainerRun {
    pub async fn start(self, node: Node, container: Container, launch: ContainerLaunchContext) -> End {
        let starter = Starter { node: &node, container: &container, launch: &launch, inquiry: &self.inquiry };
        let start = starter.start(self.verdict()).await;
        let output = self.sink.clone().map(|sink| {
            let token = container.container_token.as_ref();
            let grant = token.and_then(|token| ContainerTokenIdentifier::claimed(&token.identifier));
            let user = grant.and_then(|grant| grant.app_submitter).unwrap_or_default();
            Output::new(self.inquiry.container, node, container.node_http_address().to_owned(), user, sink)
        });
        drop((container, launch));
        self.tell(Event::Granted(self.inquiry.container)).await;
        match start {
            Start::Accepted => self.await_end(output, self.exit(true)).await,
            Start::Unknown => self.await_end(output, self.exit(false)).await,
            Start::NeverStarted(exit) => self.replace(exit).await,
            Start::Refused(exit) => self.finish(exit).await,
            Start::NodeLost(exit) => {
                let verdict = self.verdict.borrow().clone();
                let reason = exit.diagnostics.clone();
                self.finish_without_output(verdict.unwrap_or(exit), reason).await
            }
        }
    }

    /// Takes over a container of an earlier attempt, which may have ended before it sent the start.
    pub async fn adopt(self, is_known_to_manager: bool) -> End {
        let answer = tokio::select! {
            biased;
            answer = self.inquiry.answer() => answer,
            exit = self.verdict() => Answer::Ended(exit),
        };
        match answer {
            Answer::NeverStarted(exit) => self.replace(exit).await,
            Answer::Ended(exit) | Answer::NodeLost(exit) => self.await_end(None, async { exit }).await,
            Answer::Live => self.await_end(None, self.exit(is_known_to_manager)).await,
            Answer::Unknown | Answer::NotArrived => self.await_end(None, self.exit(false)).await,
        }
    }

    async fn await_end(&self, output: Option<Output>, exit: impl Future<Output = Exit>) -> End {
        let Ending { exit, loss } = match output {
            Some(output) => self.follow(output, exit).await,
            None => Ending { exit: exit.await, loss: None },
        };
        if exit.cause == ExitCause::NeverStarted {
            return self.replace(exit).await;
        }
        let exit = match self.confirm(&exit).await {
            Some(Answer::NeverStarted(_)) => return self.replace(exit).await,
            // It succeeded before the order to stop it arrived.
            Some(Answer::Ended(own)) if own.status == exit_status::SUCCESS => own,
            _ => exit,
        };
        match loss {
            Some(reason) => self.finish_without_output(exit, reason).await,
            None => self.finish(exit).await,
        }
    }

    /// The node's last word on a container that the cluster has ended. Only the node knows whether it ran.
    async fn confirm(&self, exit: &Exit) -> Option<Answer> {
        if !exit.is_clusters_fault() || matches!(exit.cause, ExitCause::NodeLost | ExitCause::NodeShutdown) {
            return None;
        }
        loop {
            match self.inquiry.answer().await {
                Answer::Live => sleep(RETRY_INTERVAL).await,
                answer => return Some(answer),
            }
        }
    }

    /// A restarted ResourceManager knows only the containers that nodes report, so it would never tell of one
    /// whose node is gone. The node is therefore polled too, unless the ResourceManager is sure to know.
    async fn exit(&self, is_known_to_manager: bool) -> Exit {
        let polled = async {
            if is_known_to_manager && self.restarts.clone().changed().await.is_err() {
                return pending().await;
            }
            self.inquiry.exit().await
        };
        tokio::select! {
            biased;
            exit = self.verdict() => exit,
            exit = Box::pin(polled) => exit,
        }
    }

    async fn verdict(&self) -> Exit {
        let mut verdict = self.verdict.clone();
        let exit = verdict.wait_for(Option::is_some).await.ok().and_then(|exit| exit.clone());
        match exit {
            Some(exit) => exit,
            None => pending().await,
        }
    }

    /// Copies the output to its end. If that is out of reach, `exit` tells how the container ended.
    async fn follow(&self, mut output: Output, exit: impl Future<Output = Exit>) -> Ending {
        let (outage, mut exit, mut known_exit) = (watch::Sender::new(None), pin!(exit), None);
        let out_of_reach = async {
            let exit = known_exit.insert(exit.as_mut().await);
            Box::pin(self.until_out_of_reach(exit, outage.subscribe())).await
        };
        let failure = tokio::select! {
            biased;
            result = output.follow(&outage) => match result {
                // A failure's own diagnosis says enough if it left no logs to read.
                Ok(ending) if ending.exit.cause == ExitCause::LaunchFailed => return Ending { loss: None, ..ending },
                Ok(ending) => return ending,
                Err(Error::Call(error)) if error.is_unsupported() => None,
                Err(error) => Some(error.to_string()),
            },
            reason = out_of_reach => Some(reason),
        };
        let exit = match known_exit {
            Some(exit) => exit,
            None => exit.await,
        };
        let loss = match failure {
            Some(reason) => Some(reason),
            None => output.fetch_over_http().await.err().map(|error| error.to_string()),
        };
        output.abandon().await;
        Ending { exit, loss }
    }

    /// For a container that has ended. Returns with the reason once its node is not worth waiting for.
    async fn until_out_of_reach(&self, exit: &Exit, mut outage: watch::Receiver<Option<String>>) -> String {
        if exit.cause == ExitCause::NodeLost {
            return "its node is lost".to_owned();
        }
        loop {
            let reason = outage.wait_for(Option::is_some).await.ok().and_then(|reason| reason.clone());
            let reason = reason.unwrap_or_default();
            if matches!(exit.cause, ExitCause::NodeShutdown | ExitCause::NeverStarted) {
                return reason;
            }
            let tell_of_delay = async {
                running_for(QUIET_OUTAGE_TIME).await;
                let node = self.inquiry.node_id.clone();
                self.tell(Event::OutputDelayed { node, reason: reason.clone() }).await;
                pending().await
            };
            tokio::select! {
                biased;
                _ = outage.changed() => {}
                departure = self.inquiry.departure() => return departure,
                () = running_for(self.inquiry.node_expiry) => return reason.clone(),
                never = tell_of_delay => return never,
            }
        }
    }

    async fn replace(&self, exit: Exit) -> End {
        if !self.may_be_replaced {
            return self.finish(exit).await;
        }
        let Inquiry { container, node_id, .. } = &self.inquiry;
        self.tell(Event::Replaced { container: *container, node: node_id.clone(), exit }).await;
        End::Replaced
    }

    /// A task whose output is missing has failed, whatever its program returned.
    async fn finish_without_output(&self, exit: Exit, reason: String) -> End {
        let container = self.inquiry.container;
        self.tell(Event::OutputLost { container, reason }).await;
        if exit.status != exit_status::SUCCESS {
            return self.finish(exit).await;
        }
        let diagnostics =
            format!("Container {container} exited with 0, but not all of its output could be read.");
        let lost = Exit::new(exit_status::DISKS_FAILED, ExitCause::OutputLost, diagnostics);
        self.finish(Exit { usage: exit.usage, ..lost }).await
    }

    async fn finish(&self, exit: Exit) -> End {
        self.tell(Event::Exited { container: self.inquiry.container, exit: exit.clone() }).await;
        End::Finished(exit)
    }

    async fn tell(&self, event: Event) {
        if let Some(sink) = &self.sink {
            sink.send(event).await;
        }
    }
}
