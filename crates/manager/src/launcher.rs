//! Starts ApplicationMasters, through the same call by which they start their own containers.

use std::sync::Arc;
use std::time::Duration;

use mohair_model::{Allocation, ContainerId, Timestamp, Uptime};
use mohair_wire::proto::{
    ContainerLaunchContext, StartContainerRequest, StartContainersRequest, StringStringMap,
};
use mohair_wire::{CallError, Channel, Exception, Login, RemoteError, credentials, methods};
use tokio::sync::mpsc::UnboundedReceiver;

use crate::Context;
use crate::store::Mark;

/// After this, another attempt on another node is the quicker way.
const PATIENCE: Duration = Duration::from_secs(10);
/// From Hadoop's `ContainerManagerImpl`.
const HADOOPS_SHUTDOWN_REFUSAL: &str =
    "Container start failed as the NodeManager is in the process of shutting down";

#[derive(Clone, Debug)]
pub struct Launch {
    pub allocation: Allocation,
    pub spec: ContainerLaunchContext,
    pub submitted: Timestamp,
    /// A master that started before its attempt was stored could be given a twin after a crash.
    pub after: Mark,
}

pub async fn serve(context: Arc<Context>, mut launches: UnboundedReceiver<Launch>) {
    while let Some(launch) = launches.recv().await {
        let context = context.clone();
        tokio::spawn(async move {
            let master = launch.allocation.id;
            let attempt = master.attempt;
            if !context.core.progress.reached_at_last(launch.after).await {
                return Ok(());
            }
            let result = start_despite_pauses(&context, launch).await;
            let report = context.core.at_once(move |state| {
                match result {
                    Ok(()) => state.cluster.master_launched(attempt),
                    Err(CallError::Refused(refusal)) if is_shutting_down(&refusal, master) => {
                        state.cluster.master_node_is_stopping(attempt);
                    }
                    Err(error) => state.cluster.master_launch_failed(attempt, &error.to_string()),
                }
                Ok(())
            });
            report.await
        });
    }
}

/// Neither Mohair's nodes nor Hadoop's have an exception for this alone. The whole message must match, since
/// other refusals quote what users wrote.
fn is_shutting_down(refusal: &RemoteError, master: ContainerId) -> bool {
    match refusal.exception {
        Exception::InvalidContainer => {
            refusal.message == format!("Cannot start {master}: the node is shutting down")
        }
        Exception::Yarn => refusal.message == HADOOPS_SHUTDOWN_REFUSAL,
        _ => false,
    }
}

/// A pause of this process uses up [`PATIENCE`] through no fault of the node, so the start is then repeated.
async fn start_despite_pauses(context: &Context, launch: Launch) -> Result<(), CallError> {
    let offset = || context.tokens.uptime_offset.time_of_day_at(Uptime(0));
    loop {
        let before = offset();
        let result = start(context, launch.clone()).await;
        let is_unanswered = result.as_ref().is_err_and(|error| error.exception().is_none());
        // The core notices a pause before it runs its next task.
        if !is_unanswered || context.core.run(|_| ()).await.is_err() || offset() == before {
            return result;
        }
    }
}

async fn start(
    context: &Context,
    Launch { allocation, mut spec, submitted, .. }: Launch,
) -> Result<(), CallError> {
    let (attempt, tokens) = (allocation.id.attempt, &context.tokens);
    let mut held =
        credentials::read(spec.tokens.take().unwrap_or_default()).map_err(|it| Exception::Yarn.with(it))?;
    held.replace_token(tokens.for_master(attempt));
    spec.tokens = Some(credentials::write(&held));
    for (name, value) in [
        ("APPLICATION_WEB_PROXY_BASE", format!("/proxy/{}", attempt.application)),
        ("APP_SUBMIT_TIME_ENV", submitted.0.to_string()),
    ] {
        spec.environment.retain(|variable| variable.key() != name);
        spec.environment.push(StringStringMap { key: Some(name.to_owned()), value: Some(value) });
    }

    let container_token = tokens.container(&allocation).container_token;
    let start = StartContainerRequest { container_launch_context: Some(spec), container_token };
    let login =
        Login::Token(tokens.for_node(attempt, &allocation.node, &allocation.user).token.unwrap_or_default());
    let node = Channel::new(&allocation.node, login).patience(PATIENCE);
    let request = StartContainersRequest { start_container_request: vec![start] };
    match node.call(methods::START_CONTAINERS, &request).await?.failed_requests.pop() {
        Some(failure) => Err(RemoteError::from(failure.exception.unwrap_or_default()).into()),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_that_only_quotes_the_words_of_a_shutdown_is_not_one() {
        let master: ContainerId = "container_1_0001_01_000001".parse().unwrap();
        for (exception, message) in [
            (Exception::InvalidContainer, format!("Cannot start {master}: the node is shutting down")),
            (Exception::Yarn, HADOOPS_SHUTDOWN_REFUSAL.to_owned()),
        ] {
            assert!(is_shutting_down(&exception.with(&message), master));
            assert!(!is_shutting_down(&exception.with(format!("No service is called {message}")), master));
            assert!(!is_shutting_down(&Exception::AccessControl.with(&message), master));
        }
    }
}
