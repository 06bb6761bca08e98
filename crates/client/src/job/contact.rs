//! What a job learns of a container from the node itself, while either daemon may be restarting.

use std::time::Duration;

use mohair_model::{ContainerId, Exit, ExitCause, exit_status};
use mohair_wire::Exception;
use mohair_wire::proto::{Container, ContainerLaunchContext};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::{Error, Node};

pub const RETRY_INTERVAL: Duration = Duration::from_millis(250);
/// After this, another container on another node is the quicker way.
const UNREACHED_TIME_MAX: Duration = Duration::from_secs(10);
const INQUIRY_INTERVAL: Duration = Duration::from_secs(2);
/// A node forgets a container whose exit it has passed on, so that exit gets this long to arrive.
const DISOWNED_TIME_MAX: Duration = Duration::from_secs(30);

/// What came of starting a container.
pub enum Start {
    Accepted,
    /// It has not run and never will, but another container might.
    Void(Error),
    /// It has not run, and no other would.
    Refused(Error),
    /// It may have run.
    Unknown(Exit),
}

/// Repeats the start until its result is certain, or the node has been away for `node_expiry`.
pub async fn start(
    node: &Node,
    id: ContainerId,
    container: &Container,
    launch: &ContainerLaunchContext,
    node_expiry: Duration,
) -> Start {
    let (since, mut may_have_arrived) = (Instant::now(), false);
    loop {
        let error = match node.reach().await {
            Err(error) if !may_have_arrived && since.elapsed() >= UNREACHED_TIME_MAX => {
                return Start::Void(error);
            }
            Err(error) => error,
            Ok(()) => match node.start(container, launch.clone()).await {
                Ok(()) => return Start::Accepted,
                Err(error) if is_passing(&error) => {
                    may_have_arrived |= error.exception().is_none();
                    error
                }
                Err(refusal) if !may_have_arrived => return never_started(refusal),
                // The repeat can be refused although the first try was not: its token may have aged since.
                Err(refusal) => match node.status(id).await {
                    Ok(Some(_)) => return Start::Accepted,
                    Ok(None) => return never_started(refusal),
                    Err(error) => error,
                },
            },
        };
        if since.elapsed() >= node_expiry.max(UNREACHED_TIME_MAX) {
            return if may_have_arrived {
                Start::Unknown(lost(&error.to_string()))
            } else {
                Start::Void(error)
            };
        }
        sleep(RETRY_INTERVAL).await;
    }
}

fn never_started(refusal: Error) -> Start {
    match refusal.exception() {
        Some(Exception::InvalidContainer | Exception::InvalidToken) => Start::Void(refusal),
        _ => Start::Refused(refusal),
    }
}

pub fn is_passing(error: &Error) -> bool {
    matches!(error, Error::Call(error) if error.may_pass())
}

/// A restarted ResourceManager knows only the containers that nodes report, so it will never tell of one
/// whose node is gone. From the first of `restarts` on, this asks the node, and ends with the container.
pub async fn inquire(
    node: &Node,
    id: ContainerId,
    mut restarts: watch::Receiver<u32>,
    node_expiry: Duration,
) -> Exit {
    if restarts.changed().await.is_err() {
        return std::future::pending().await;
    }
    let mut last_seen = Instant::now();
    loop {
        sleep(INQUIRY_INTERVAL).await;
        match node.status(id).await.map(|status| status.map(|it| it.exit())) {
            Ok(Some(Some(exit))) => return exit,
            Ok(Some(None)) => last_seen = Instant::now(),
            Ok(None) if last_seen.elapsed() >= DISOWNED_TIME_MAX.min(node_expiry) => {
                return lost("it came back without the container");
            }
            Err(error) if last_seen.elapsed() >= node_expiry => return lost(&error.to_string()),
            _ => {}
        }
    }
}

fn lost(reason: &str) -> Exit {
    Exit::new(exit_status::ABORTED, ExitCause::NodeLost, format!("Its node is lost: {reason}."))
}
