//! `ApplicationClientProtocol`: its routes, and the calls that change something.

use mohair_lifecycle::{Cluster, Refusal, Signal, Topic};
use mohair_model::{ApplicationId, Timestamp, printable};
use mohair_wire::convert::required;
use mohair_wire::proto::*;
use mohair_wire::{Exception, Server, methods};
use prost::Message;

use super::{Context, Reply, queries, submission};
use crate::access::{self, Caller};
use crate::core::{State, Wait};
use crate::refusal::remote;

pub fn server(context: &Context) -> Server<Context, Caller> {
    Server::new(context.clone(), access::gate(context.settings.owner))
        .within(context.settings.port_limits.rpc)
        .route(methods::GET_NEW_APPLICATION, new_application)
        .route(methods::SUBMIT_APPLICATION, submit)
        .route(methods::AWAIT_LAUNCH, await_launch)
        .route(methods::KILL_APPLICATION, kill)
        .route(methods::FAIL_ATTEMPT, fail_attempt)
        .route(methods::MOVE_APPLICATION, move_application)
        .route(methods::UPDATE_PRIORITY, update_priority)
        .route(methods::UPDATE_TIMEOUTS, update_lifetime)
        .route(methods::SIGNAL_THROUGH_MANAGER, signal)
        .route(methods::GET_APPLICATION_REPORT, queries::application)
        .route_in_parts(methods::GET_APPLICATIONS, queries::applications)
        .route(methods::EXPLAIN, queries::explain)
        .route(methods::READ_FIGURES, crate::figures::serve)
        .route(methods::GET_ATTEMPT_REPORT, queries::attempt)
        .route(methods::GET_ATTEMPTS, queries::attempts)
        .route(methods::GET_CONTAINER_REPORT, queries::container)
        .route_in_parts(methods::GET_CONTAINERS, queries::containers)
        .route(methods::GET_CLUSTER_METRICS, queries::metrics)
        .route_in_parts(methods::GET_CLUSTER_NODES, queries::nodes)
        .route(methods::GET_CLUSTER_LABELS, queries::labels)
        .route(methods::GET_NODE_LABELS, queries::node_labels)
        .route(methods::GET_LABELLED_NODES, queries::labelled_nodes)
        .route(methods::GET_CLUSTER_ATTRIBUTES, queries::attributes)
        .route_in_parts(methods::GET_QUEUE_INFO, queries::queue)
        .route(methods::GET_QUEUE_USER_ACLS, queries::queue_rights)
        .route(methods::GET_RESOURCE_TYPES, queries::resource_types)
        .route(methods::GET_RESOURCE_PROFILES, queries::resource_profiles)
}

pub async fn new_application(
    context: Context,
    _: Caller,
    _: GetNewApplicationRequest,
) -> Reply<GetNewApplicationResponse> {
    let issue = |State { cluster, .. }: &mut State| {
        Ok((cluster.new_application_id(), cluster.scheduler().maximum_allocation(None)))
    };
    let (id, size_max) = context.core.at_once(issue).await?;
    Ok(GetNewApplicationResponse {
        application_id: Some(id.into()),
        maximum_capability: Some(Resource::new(&size_max, &context.types)),
    })
}

pub async fn submit(
    context: Context,
    caller: Caller,
    request: SubmitApplicationRequest,
) -> Reply<SubmitApplicationResponse> {
    let mut submitted = request.application_submission_context.unwrap_or_default();
    let spec = submission::read(&submitted, &caller.user, context.groups.of(&caller.user).await, &context)?;
    let (id, launch) =
        (spec.submission.id, submitted.am_container_spec.take().unwrap_or_default().encode_to_vec());
    let refusal = move |trouble| {
        Exception::Yarn.with(format!("{id} was refused, since it cannot be stored: {trouble}"))
    };
    let trouble = context.core.progress.failure().or_else(|| context.folder.as_ref()?.shortage());
    let submit = move |state: &mut State| {
        if let Some(trouble) = trouble.filter(|_| state.cluster.application(id).is_err()) {
            return Err(refusal(trouble));
        }
        let is_new = state.cluster.submit(spec).map_err(remote)?;
        if is_new {
            state.master_specs.insert(id, launch.into());
        }
        state.carry_out_effects();
        Ok((is_new, state.store.mark()))
    };
    let (is_new, mark) = context.with_application(id, Wait::ToTell, submit).await?;
    let stored = context.core.progress.reached(mark).await;
    if let Some(trouble) = context.core.progress.failure().filter(|_| is_new && stored.is_err()) {
        // Its submitter hears of a failure, so it must not run once there is room again.
        let diagnostics = refusal(trouble.clone()).message;
        context.core.at_once(move |state| state.cluster.kill(id, diagnostics).map_err(remote)).await?;
        return Err(refusal(trouble));
    }
    stored?;
    if is_new {
        tracing::info!(user = %printable(&caller.user), name = ?submitted.application_name(), "{id} was submitted");
    }
    Ok(SubmitApplicationResponse {})
}

async fn await_launch(
    context: Context,
    caller: Caller,
    request: MohairAwaitLaunchRequest,
) -> Reply<MohairNews> {
    let id = required(&request.application_id)?;
    let note = move |state: &mut State| {
        state.cluster.master_is_waiting(id, &caller.user);
        Ok(())
    };
    context.core.at_once(note).await?;
    context.core.news(Topic::Launch(id), context.settings.master_hold_time(request.wait_ms())).await
}

/// Makes a change to an application, if the caller may.
async fn control<T: Send + 'static>(
    context: &Context,
    caller: &Caller,
    id: ApplicationId,
    change: impl FnOnce(&mut Cluster) -> Result<T, Refusal> + Send + 'static,
) -> Reply<T> {
    let rights = context.rights(caller).await;
    let checked = move |state: &mut State| {
        rights.require_control_of(id, &state.cluster)?;
        change(&mut state.cluster).map_err(remote)
    };
    context.with_application(id, Wait::ToPromise, checked).await
}

pub async fn kill(
    context: Context,
    caller: Caller,
    request: KillApplicationRequest,
) -> Reply<KillApplicationResponse> {
    let id = required(&request.application_id)?;
    let mut diagnostics =
        format!("Application {id} was killed by user {} at {}", caller.user, caller.address);
    if !request.diagnostics().trim().is_empty() {
        diagnostics += &format!(" with diagnostic message: {}", request.diagnostics().trim());
    }
    control(&context, &caller, id, move |cluster| cluster.kill(id, diagnostics)).await?;
    Ok(KillApplicationResponse { is_kill_completed: Some(true) })
}

async fn fail_attempt(
    context: Context,
    caller: Caller,
    request: FailApplicationAttemptRequest,
) -> Reply<FailApplicationAttemptResponse> {
    let id = required(&request.application_attempt_id)?;
    let diagnostics = format!("{id} was failed by user {} at {}.", caller.user, caller.address);
    control(&context, &caller, id.application, move |cluster| cluster.fail_attempt(id, diagnostics)).await?;
    Ok(FailApplicationAttemptResponse {})
}

pub async fn move_application(
    context: Context,
    caller: Caller,
    request: MoveApplicationAcrossQueuesRequest,
) -> Reply<MoveApplicationAcrossQueuesResponse> {
    let (id, queue) = (required(&Some(request.application_id))?, request.target_queue);
    let rights = context.rights(&caller).await;
    let transfer = move |state: &mut State| {
        rights.require_control_of(id, &state.cluster)?;
        let allowed = state.cluster.scheduler().queue_rights(&rights.user, &rights.groups, &queue);
        if allowed == Some((false, false)) {
            let refusal =
                format!("User {} may not submit to queue {queue}, so cannot move {id} there", rights.user);
            return Err(Exception::AccessControl.with(refusal));
        }
        state.cluster.move_application(id, &queue).map_err(remote)
    };
    context
        .with_application(id, Wait::ToPromise, transfer)
        .await
        .map(|()| MoveApplicationAcrossQueuesResponse {})
}

pub async fn update_priority(
    context: Context,
    caller: Caller,
    request: UpdateApplicationPriorityRequest,
) -> Reply<UpdateApplicationPriorityResponse> {
    let (id, wanted) = (required(&Some(request.application_id))?, request.application_priority.priority());
    let priority = control(&context, &caller, id, move |cluster| cluster.set_priority(id, wanted)).await?;
    Ok(UpdateApplicationPriorityResponse { application_priority: Some(priority.into()) })
}

async fn update_lifetime(
    context: Context,
    caller: Caller,
    request: UpdateApplicationTimeoutsRequest,
) -> Reply<UpdateApplicationTimeoutsResponse> {
    let id = required(&Some(request.application_id))?;
    let mut timeout = request.application_timeouts.into_iter().next().unwrap_or_default();
    let wanted = timeout.expire_time().parse::<jiff::Timestamp>().map_err(|_| {
        let example = "2030-01-31T18:00:00.000+0000";
        Exception::Yarn.with(format!("Write the end of the lifetime of {id} as {example}"))
    })?;
    let wanted = Timestamp(wanted.as_millisecond());
    let granted = control(&context, &caller, id, move |cluster| cluster.set_deadline(id, wanted)).await?;
    // Clients compare the text with what they sent.
    if granted != wanted {
        timeout.expire_time = crate::reports::iso_8601(granted);
    }
    Ok(UpdateApplicationTimeoutsResponse { application_timeouts: vec![timeout] })
}

async fn signal(
    context: Context,
    caller: Caller,
    request: SignalContainerRequest,
) -> Reply<SignalContainerResponse> {
    let (id, signal) = (required(&Some(request.container_id))?, Signal(request.command().into()));
    control(&context, &caller, id.application(), move |cluster| cluster.signal_container(id, signal)).await?;
    Ok(SignalContainerResponse {})
}
