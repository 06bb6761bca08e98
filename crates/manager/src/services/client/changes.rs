//! The handlers of the calls of `ApplicationClientProtocol` that change something.

use std::sync::Arc;

use mohair_auth::Caller;
use mohair_lifecycle::{PollTopic, Signal};
use mohair_model::Timestamp;
use mohair_wire::convert::required;
use mohair_wire::proto::*;

use super::ClientService;
use crate::core::{CoreState, WaitFor};
use crate::error::{Error, Result};
use crate::reports;

pub async fn new_application(
    service: Arc<ClientService>,
    _: Caller,
    _: GetNewApplicationRequest,
) -> Result<GetNewApplicationResponse> {
    let (id, size_max) = service.new_application().await?;
    Ok(GetNewApplicationResponse {
        application_id: Some(id.into()),
        maximum_capability: Some(Resource::new(&size_max, service.settings.types())),
    })
}

pub async fn submit(
    service: Arc<ClientService>,
    caller: Caller,
    request: SubmitApplicationRequest,
) -> Result<SubmitApplicationResponse> {
    service.submit(&caller, request.application_submission_context.unwrap_or_default()).await?;
    Ok(SubmitApplicationResponse {})
}

/// The long poll by which an unmanaged master waits for its queue to admit it. The call also keeps it alive.
pub async fn await_launch(
    service: Arc<ClientService>,
    caller: Caller,
    request: MohairAwaitLaunchRequest,
) -> Result<MohairNews> {
    let id = required(&request.application_id)?;
    let keep_alive = move |state: &mut CoreState| {
        state.cluster.master_is_waiting(id, &caller.user);
        Ok(())
    };
    service.core.run(WaitFor::Nothing, keep_alive).await?;
    let timeout = service.settings.master_poll_timeout(request.wait_ms());
    Ok(service.core.long_poll(PollTopic::Launch(id), timeout).await)
}

pub async fn kill(
    service: Arc<ClientService>,
    caller: Caller,
    request: KillApplicationRequest,
) -> Result<KillApplicationResponse> {
    service.kill(&caller, required(&request.application_id)?, request.diagnostics()).await?;
    Ok(KillApplicationResponse { is_kill_completed: Some(true) })
}

pub async fn fail_attempt(
    service: Arc<ClientService>,
    caller: Caller,
    request: FailApplicationAttemptRequest,
) -> Result<FailApplicationAttemptResponse> {
    let id = required(&request.application_attempt_id)?;
    let diagnostics = format!("{id} was failed by user {} at {}.", caller.user, caller.address);
    service.modify(&caller, id.application, move |cluster| cluster.fail_attempt(id, diagnostics)).await?;
    Ok(FailApplicationAttemptResponse {})
}

pub async fn move_application(
    service: Arc<ClientService>,
    caller: Caller,
    request: MoveApplicationAcrossQueuesRequest,
) -> Result<MoveApplicationAcrossQueuesResponse> {
    let id = required(&Some(request.application_id))?;
    service.move_application(&caller, id, request.target_queue).await?;
    Ok(MoveApplicationAcrossQueuesResponse {})
}

pub async fn update_priority(
    service: Arc<ClientService>,
    caller: Caller,
    request: UpdateApplicationPriorityRequest,
) -> Result<UpdateApplicationPriorityResponse> {
    let id = required(&Some(request.application_id))?;
    let priority = service.set_priority(&caller, id, request.application_priority.priority()).await?;
    Ok(UpdateApplicationPriorityResponse { application_priority: Some(priority.into()) })
}

pub async fn update_lifetime(
    service: Arc<ClientService>,
    caller: Caller,
    request: UpdateApplicationTimeoutsRequest,
) -> Result<UpdateApplicationTimeoutsResponse> {
    let id = required(&Some(request.application_id))?;
    let mut timeout = request.application_timeouts.into_iter().next().unwrap_or_default();
    let wanted = timeout.expire_time().parse::<jiff::Timestamp>().map_err(|_| Error::InvalidLifetime(id))?;
    let wanted = Timestamp(wanted.as_millisecond());
    let deadline = service.modify(&caller, id, move |cluster| cluster.set_deadline(id, wanted)).await?;
    // Clients compare the text of the reply with what they sent, so it is rewritten only if the time differs.
    if deadline != wanted {
        timeout.expire_time = reports::iso_8601(deadline);
    }
    Ok(UpdateApplicationTimeoutsResponse { application_timeouts: vec![timeout] })
}

pub async fn signal(
    service: Arc<ClientService>,
    caller: Caller,
    request: SignalContainerRequest,
) -> Result<SignalContainerResponse> {
    let id = required(&Some(request.container_id))?;
    let signal = Signal(request.command().into());
    service.modify(&caller, id.application(), move |cluster| cluster.signal_container(id, signal)).await?;
    Ok(SignalContainerResponse {})
}
