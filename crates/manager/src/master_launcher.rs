//! Starts ApplicationMasters, through the same call by which they start their own containers.

use std::sync::Arc;
use std::time::Duration;

use mohair_model::{ContainerId, Uptime};
use mohair_wire::proto::{StartContainerRequest, StartContainersRequest, StringStringMap};
use mohair_wire::{CallError, Channel, Exception, Login, RemoteError, credentials, methods};
use tokio::sync::mpsc::UnboundedReceiver;

use crate::core::{Core, CoreState, MasterLaunch, WaitFor};
use crate::error::Error;
use crate::tokens::Tokens;

/// After this long, another attempt on another node is the quicker way.
const START_TIMEOUT: Duration = Duration::from_secs(10);
/// The message with which Hadoop's `ContainerManagerImpl` refuses a start during its shutdown.
const HADOOPS_SHUTDOWN_REFUSAL: &str =
    "Container start failed as the NodeManager is in the process of shutting down";

/// Starts each master that the core orders.
///
/// Returns when the core's thread has stopped and dropped its end of the channel. That is how a term notices.
pub async fn serve(core: Arc<Core>, tokens: Arc<Tokens>, mut launches: UnboundedReceiver<MasterLaunch>) {
    while let Some(launch) = launches.recv().await {
        tokio::spawn(start_and_report(core.clone(), tokens.clone(), launch));
    }
}

async fn start_and_report(core: Arc<Core>, tokens: Arc<Tokens>, launch: MasterLaunch) {
    let master = launch.allocation.id;
    if !core.commits().until_stored(launch.after).await {
        return;
    }
    let result = start_despite_pauses(&core, &tokens, launch).await;
    let report = move |CoreState { cluster, .. }: &mut CoreState| {
        match result {
            Ok(()) => cluster.master_launched(master.attempt),
            Err(CallError::Refused(refusal)) if is_shutting_down(&refusal, master) => {
                cluster.master_node_is_stopping(master.attempt);
            }
            Err(error) => cluster.master_launch_failed(master.attempt, &error.to_string()),
        }
        Ok(())
    };
    let _ = core.run(WaitFor::Nothing, report).await;
}

/// Whether a node refused `master` because it is shutting down. Neither Mohair's nodes nor Hadoop's have an
/// exception for that alone. The whole message must match, because other refusals quote what users wrote.
fn is_shutting_down(refusal: &RemoteError, master: ContainerId) -> bool {
    match refusal.exception {
        Exception::InvalidContainer => {
            refusal.message == format!("Cannot start {master}: the node is shutting down")
        }
        Exception::Yarn => refusal.message == HADOOPS_SHUTDOWN_REFUSAL,
        _ => false,
    }
}

/// A pause of this process uses up [`START_TIMEOUT`] through no fault of the node, so the start is then repeated.
async fn start_despite_pauses(core: &Core, tokens: &Tokens, launch: MasterLaunch) -> Result<(), CallError> {
    let offset = || tokens.uptime_offset.time_of_day_at(Uptime(0));
    loop {
        let before = offset();
        let result = start(tokens, launch.clone()).await;
        let is_unanswered = result.as_ref().is_err_and(|error| error.exception().is_none());
        // The core notices a pause before it runs its next call.
        if !is_unanswered || core.run(WaitFor::Nothing, |_| Ok(())).await.is_err() || offset() == before {
            return result;
        }
    }
}

async fn start(
    tokens: &Tokens,
    MasterLaunch { allocation, mut spec, submitted, .. }: MasterLaunch,
) -> Result<(), CallError> {
    let attempt = allocation.id.attempt;
    let mut held = credentials::read(spec.tokens.take().unwrap_or_default())
        .map_err(|error| RemoteError::from(Error::UnreadableTokens(error.to_string())))?;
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
    let node = Channel::new(&allocation.node, login).with_retry_timeout(START_TIMEOUT);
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
