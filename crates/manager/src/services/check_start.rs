//! Asks a node whether a container ever started, for a master that cannot reach the node or has no token for
//! it.

use std::time::Duration;

use mohair_model::AttemptId;
use mohair_wire::convert::required;
use mohair_wire::proto::{MohairCheckStartRequest, MohairCheckStartResponse};
use mohair_wire::{CallError, Channel, Login, methods};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::tasks::application_of;
use crate::core::{Core, CoreState, WaitFor};
use crate::error::{Error, Result};
use crate::tokens::Tokens;

const REPLY_TIMEOUT: Duration = Duration::from_secs(5);
/// Each call opens a connection, so their number is limited.
static CONNECTIONS: Semaphore = Semaphore::const_new(256);

pub async fn check_start(
    core: &Core,
    tokens: &Tokens,
    attempt: AttemptId,
    request: MohairCheckStartRequest,
) -> Result<MohairCheckStartResponse> {
    let node = required(&request.node_id)?;
    let id = node.clone();
    let look_up = move |state: &mut CoreState| {
        let user = application_of(state, attempt)?.user().to_owned();
        // Only a node of the cluster is dialled, whatever address the master names.
        let node = state.cluster.node(&id).ok_or_else(|| Error::NodeNotRegistered(id.clone()))?;
        Ok((user, node.state.has_left().then(|| node.health.report.clone())))
    };
    let (user, departure) = core.run(WaitFor::CommitOrOutage, look_up).await?;
    if departure.is_some() {
        return Ok(MohairCheckStartResponse { departure, ..Default::default() });
    }
    let token = tokens.for_node(attempt, &node, &user).token.unwrap_or_default();
    let ask = async {
        let _connection = CONNECTIONS.acquire().await;
        Channel::new(&node, Login::Token(token)).call(methods::CHECK_START, &request).await
    };
    let unreachable = |cause| Error::NodeUnreachable { node: node.clone(), cause };
    match timeout(REPLY_TIMEOUT, ask).await {
        Ok(Ok(reply)) => Ok(reply),
        Ok(Err(CallError::Refused(refusal))) => Err(refusal.into()),
        Ok(Err(CallError::Unreachable { cause, .. })) => Err(unreachable(cause.to_string())),
        Err(_) => Err(unreachable("it is silent".to_owned())),
    }
}
