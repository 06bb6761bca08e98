//! One container of a job, from its grant to its end.

use std::future::pending;
use std::pin::pin;
use std::time::Duration;

use mohair_model::{Exit, ExitCause, exit_status};
use mohair_wire::proto::{Container, ContainerLaunchContext, ContainerTokenIdentifier};
use mohair_wire::token::Identifier;
use tokio::sync::watch;
use tokio::time::sleep;

use super::event::Event;
use super::output::{EventSink, OutputEnd, OutputReader};
use super::start::{StartResult, Starter};
use super::status_query::{ReportedState, StatusQuery};
use super::timing::{RETRY_INTERVAL, sleep_while_running};
use crate::{Error, Node};

/// The user is told of a node's outage only after this time, so that a restart passes in silence.
const QUIET_OUTAGE_TIME: Duration = Duration::from_secs(15);

/// Drives the container of one task, in an async task of its own.
///
/// The job's master calls [`TaskContainer::start`] for a new container, or [`TaskContainer::adopt`] for one
/// of an earlier attempt. Either returns once the container has ended.
pub struct TaskContainer {
    pub status_query: StatusQuery,
    /// Where the container's events go, or `None` if its output stays on the node.
    pub sink: Option<EventSink>,
    /// The exit as the ResourceManager reports it. The node's own report usually comes first.
    pub manager_exit: watch::Receiver<Option<Exit>>,
    /// A counter that changes whenever the ResourceManager has restarted.
    pub restarts: watch::Receiver<u32>,
    /// Whether its task gets another container if this one never starts.
    pub may_be_replaced: bool,
}

/// What a container's end means for its task.
pub enum ContainerEnd {
    Finished(Exit),
    /// None of the container's code ran, so the task needs another container.
    Replaced,
}

impl TaskContainer {
    /// Starts a new container on its node, and follows it to its end.
    pub async fn start(
        self,
        node: Node,
        container: Container,
        launch: ContainerLaunchContext,
    ) -> ContainerEnd {
        let starter =
            Starter { node: &node, container: &container, launch: &launch, status_query: &self.status_query };
        let start = starter.start(self.manager_exit()).await;
        let output = self.sink.clone().map(|sink| {
            let token = container.container_token.as_ref();
            let identifier = token.and_then(|token| ContainerTokenIdentifier::claimed(&token.identifier));
            let user = identifier.and_then(|identifier| identifier.app_submitter).unwrap_or_default();
            OutputReader::new(
                self.status_query.container,
                node,
                container.node_http_address().to_owned(),
                user,
                sink,
            )
        });
        drop((container, launch));
        self.send_event(Event::Granted(self.status_query.container)).await;
        match start {
            StartResult::Accepted => self.await_end(output, self.exit(true)).await,
            StartResult::Unknown => self.await_end(output, self.exit(false)).await,
            StartResult::NeverStarted(exit) => self.replace(exit).await,
            StartResult::Refused(exit) => self.finish(exit).await,
            StartResult::NodeLost(exit) => {
                let manager_exit = self.manager_exit.borrow().clone();
                let reason = exit.diagnostics.clone();
                self.finish_without_output(manager_exit.unwrap_or(exit), reason).await
            }
        }
    }

    /// Takes over a container of an earlier attempt, which may have ended before it sent the start.
    pub async fn adopt(self, is_known_to_manager: bool) -> ContainerEnd {
        let state = tokio::select! {
            biased;
            state = self.status_query.state() => state,
            exit = self.manager_exit() => ReportedState::Ended(exit),
        };
        match state {
            ReportedState::NeverStarted(exit) => self.replace(exit).await,
            ReportedState::Ended(exit) | ReportedState::NodeLost(exit) => {
                self.await_end(None, async { exit }).await
            }
            ReportedState::Live => self.await_end(None, self.exit(is_known_to_manager)).await,
            ReportedState::Unknown | ReportedState::NotArrived => {
                self.await_end(None, self.exit(false)).await
            }
        }
    }

    /// Waits for the container's end, copying its output meanwhile, and decides what the end means for its
    /// task.
    async fn await_end(
        &self,
        output: Option<OutputReader>,
        exit: impl Future<Output = Exit>,
    ) -> ContainerEnd {
        let OutputEnd { exit, loss } = match output {
            Some(output) => self.follow(output, exit).await,
            None => OutputEnd { exit: exit.await, loss: None },
        };
        if exit.cause == ExitCause::NeverStarted {
            return self.replace(exit).await;
        }
        let exit = match self.confirm(&exit).await {
            Some(ReportedState::NeverStarted(_)) => return self.replace(exit).await,
            // The container succeeded before the order to stop it arrived.
            Some(ReportedState::Ended(own)) if own.status == exit_status::SUCCESS => own,
            _ => exit,
        };
        match loss {
            Some(reason) => self.finish_without_output(exit, reason).await,
            None => self.finish(exit).await,
        }
    }

    /// Asks the node about a container that the cluster has ended, since only the node knows whether it ran.
    async fn confirm(&self, exit: &Exit) -> Option<ReportedState> {
        if !exit.is_clusters_fault() || matches!(exit.cause, ExitCause::NodeLost | ExitCause::NodeShutdown) {
            return None;
        }
        loop {
            match self.status_query.state().await {
                ReportedState::Live => sleep(RETRY_INTERVAL).await,
                state => return Some(state),
            }
        }
    }

    /// Waits for the container's exit. A restarted ResourceManager knows only the containers that nodes
    /// report, so it would never report one whose node is gone. The node is therefore polled too, unless the
    /// ResourceManager is sure to know the container.
    async fn exit(&self, is_known_to_manager: bool) -> Exit {
        let polled = async {
            if is_known_to_manager && self.restarts.clone().changed().await.is_err() {
                return pending().await;
            }
            self.status_query.exit().await
        };
        tokio::select! {
            biased;
            exit = self.manager_exit() => exit,
            exit = Box::pin(polled) => exit,
        }
    }

    async fn manager_exit(&self) -> Exit {
        let mut manager_exit = self.manager_exit.clone();
        let exit = manager_exit.wait_for(Option::is_some).await.ok().and_then(|exit| exit.clone());
        match exit {
            Some(exit) => exit,
            None => pending().await,
        }
    }

    /// Copies the container's output to its end. If the output cannot be reached, `exit` tells how the
    /// container ended.
    async fn follow(&self, mut output: OutputReader, exit: impl Future<Output = Exit>) -> OutputEnd {
        let outage = watch::Sender::new(None);
        let mut exit = pin!(exit);
        let mut known_exit = None;
        let out_of_reach = async {
            let exit = known_exit.insert(exit.as_mut().await);
            Box::pin(self.until_out_of_reach(exit, outage.subscribe())).await
        };
        let failure = tokio::select! {
            biased;
            result = output.follow(&outage) => match result {
                // A failed launch may leave no logs to read, and its own diagnosis says enough.
                Ok(ending) if ending.exit.cause == ExitCause::LaunchFailed => return OutputEnd { loss: None, ..ending },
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
        output.flush_unfinished_lines().await;
        OutputEnd { exit, loss }
    }

    /// Waits until the node of a container that has ended is no longer worth waiting for, and returns the
    /// reason.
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
            let report_delay = async {
                sleep_while_running(QUIET_OUTAGE_TIME).await;
                let node = self.status_query.node_id.clone();
                self.send_event(Event::OutputDelayed { node, reason: reason.clone() }).await;
                pending().await
            };
            tokio::select! {
                biased;
                _ = outage.changed() => {}
                departure = self.status_query.departure() => return departure,
                () = sleep_while_running(self.status_query.node_expiry) => return reason.clone(),
                never = report_delay => return never,
            }
        }
    }

    async fn replace(&self, exit: Exit) -> ContainerEnd {
        if !self.may_be_replaced {
            return self.finish(exit).await;
        }
        let StatusQuery { container, node_id, .. } = &self.status_query;
        self.send_event(Event::Replaced { container: *container, node: node_id.clone(), exit }).await;
        ContainerEnd::Replaced
    }

    /// A task whose output is missing has failed, whatever its program returned.
    async fn finish_without_output(&self, exit: Exit, reason: String) -> ContainerEnd {
        let container = self.status_query.container;
        self.send_event(Event::OutputLost { container, reason }).await;
        if exit.status != exit_status::SUCCESS {
            return self.finish(exit).await;
        }
        let diagnostics =
            format!("Container {container} exited with 0, but not all of its output could be read.");
        let lost = Exit::new(exit_status::DISKS_FAILED, ExitCause::OutputLost, diagnostics);
        self.finish(Exit { usage: exit.usage, ..lost }).await
    }

    async fn finish(&self, exit: Exit) -> ContainerEnd {
        self.send_event(Event::Exited { container: self.status_query.container, exit: exit.clone() }).await;
        ContainerEnd::Finished(exit)
    }

    async fn send_event(&self, event: Event) {
        if let Some(sink) = &self.sink {
            sink.send(event).await;
        }
    }
}
