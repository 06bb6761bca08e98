//! Passes a master's question on to a node that the master cannot reach, or has no token for.

use std::time::Duration;

use mohair_model::AttemptId;
use mohair_wire::convert::required;
use mohair_wire::proto::{MohairCheckStartRequest, MohairCheckStartResponse};
use mohair_wire::{CallError, Channel, Exception, Login, methods};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::tasks::application_of;
use super::{Context, Reply};
use crate::core::State;

const ANSWER_TIME_MAX: Duration = Duration::from_secs(5);
/// Each call opens a connection, so their number is limited.
static CONNECTIONS: Semaphore = Semaphore::const_new(256);

pub async fn check_start(
    context: Context,
    attempt: AttemptId,
    request: MohairCheckStartRequest,
) -> Reply<MohairCheckStartResponse> {
    let node = required(&request.node_id)?;
    let id = node.clone();
    let look_up = move |state: &mut State| {
        let user = application_of(state, attempt)?.user().to_owned();
        // Only a node of the cluster is dialled, whatever address the master names.
        let unknown = || Exception::Retriable.with(format!("Node {id} has not registered"));
        let node = state.cluster.node(&id).ok_or_else(unknown)?;
        Ok((user, node.state.has_left().then(|| node.health.report.clone())))
    };
    let (user, departure) = context.core.with(look_up).await?;
    if departure.is_some() {
        return Ok(MohairCheckStartResponse { departure, ..Default::default() });
    }
    let token = context.tokens.for_node(attempt, &node, &user).token.unwrap_or_default();
    let ask = async {
        let _connection = CONNECTIONS.acquire().await;
        Channel::new(&node, Login::Token(token)).call(methods::CHECK_START, &request).await
    };
    let unreachable =
        |why| Exception::Retriable.with(format!("The ResourceManager cannot reach {node}: {why}"));
    match timeout(ANSWER_TIME_MAX, ask).await {
        Ok(Ok(reply)) => Ok(reply),
        Ok(Err(CallError::Refused(refusal))) => Err(refusal),
        Ok(Err(CallError::Unreachable { cause, .. })) => Err(unreachable(cause.to_string())),
        Err(_) => Err(unreachable("it is silent".to_owned())),
    }
}
