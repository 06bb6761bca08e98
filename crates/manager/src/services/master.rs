//! `ApplicationMasterProtocol`. The token says which attempt is calling.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, AtomicU64, Ordering};

use mohair_lifecycle::{
    AllocateCall, AllocateReply, Registration, Resize, ResizeFault, ResizeRefusal, Topic,
};
use mohair_model::{Allocation, AttemptId, ResourceTypes};
use mohair_scheduler::policy::{Calculator, Mode};
use mohair_scheduler::{ANY, AskRow};
use mohair_wire::convert::{required, write_resource_types};
use mohair_wire::proto::*;
use mohair_wire::token::expected_password;
use mohair_wire::{Exception, Gate, Parts, Server, methods};

use super::{Context, Reply, check_start, lengths, tasks};
use crate::core::{State, Wait};
use crate::keys::Kind;
use crate::refusal::remote;
use crate::reports;

/// About what each takes on the wire.
const GRANT_BYTES: usize = 320;
const EXIT_BYTES: usize = 48;

#[derive(Clone, Debug)]
pub struct Master {
    attempt: AttemptId,
    /// Tells a call that is repeated after a broken connection from one that is made twice.
    connection: u64,
    /// The key of the latest token that was shown, or sent, on this connection.
    key_id: Arc<AtomicI32>,
}

pub fn server(context: &Context) -> Server<Context, Master> {
    let (for_gate, connections) = (context.clone(), AtomicU64::new(0));
    let gate = Gate::Token(Box::new(move |identifier| {
        let ring = for_gate.tokens.with_ring(Kind::Master, Clone::clone);
        let (token, password) = expected_password::<AmrmTokenIdentifier>(identifier, ring.iter())?;
        let key_id = Arc::new(token.key_id().into());
        let connection = connections.fetch_add(1, Ordering::Relaxed);
        Ok((Master { attempt: required(&token.app_attempt_id)?, connection, key_id }, password))
    }));
    Server::new(context.clone(), gate)
        .within(context.settings.port_limits.rpc)
        .route(methods::REGISTER_MASTER, register)
        .route_in_parts(methods::ALLOCATE, allocate)
        .route(methods::AWAIT_MASTER_NEWS, await_news)
        .route(methods::FINISH_MASTER, finish)
        .route(methods::READ_TASKS, |context, master, request| tasks::read(context, master.attempt, request))
        .route(methods::SAVE_TASKS, |context, master, request| tasks::save(context, master.attempt, request))
        .route(methods::CHECK_START, |context, master, request| {
            check_start::check_start(context, master.attempt, request)
        })
}

async fn register(
    context: Context,
    Master { attempt, connection, .. }: Master,
    request: RegisterApplicationMasterRequest,
) -> Reply<RegisterApplicationMasterResponse> {
    if !request.placement_constraints.is_empty() {
        return Err(no_placement_constraints());
    }
    lengths::check("The master's host", request.host(), lengths::NAME)?;
    lengths::check("The tracking URL", request.tracking_url(), lengths::URL)?;
    let registration = Registration {
        host: request.host().to_owned(),
        port: request.rpc_port(),
        tracking_url: request.tracking_url().trim().to_owned(),
    };
    let register = move |state: &mut State| {
        let welcome = state.cluster.register_master(attempt, registration, connection).map_err(remote)?;
        if request.gang_has_run() {
            state.cluster.change_scheduler(|scheduler| scheduler.waive_gang(attempt));
        }
        let acls = state.master_spec(attempt.application).map(|spec| spec.application_ac_ls);
        Ok((welcome, acls.unwrap_or_default()))
    };
    let (welcome, application_ac_ls) = answer(&context, register).await?;

    let nodes: BTreeSet<_> = welcome.inherited.iter().map(|allocation| &allocation.node).collect();
    let counts_cpu = !matches!(&context.settings.policy.mode, Mode::Capacity(rules) if rules.calculator == Calculator::MemoryOnly);
    let counted =
        [SchedulerResourceTypes::Memory].into_iter().chain(counts_cpu.then_some(SchedulerResourceTypes::Cpu));
    Ok(RegisterApplicationMasterResponse {
        maximum_capability: Some(Resource::new(&welcome.size_max, &context.types)),
        application_ac_ls,
        containers_from_previous_attempts: welcome
            .inherited
            .iter()
            .map(|it| context.tokens.container(it))
            .collect(),
        queue: Some(welcome.queue.to_string()),
        nm_tokens_from_previous_attempts: nodes
            .iter()
            .map(|it| context.tokens.for_node(attempt, it, &welcome.user))
            .collect(),
        scheduler_resource_types: counted.map(i32::from).collect(),
        resource_types: write_resource_types(&context.types),
    })
}

async fn allocate(
    context: Context,
    Master { attempt, key_id, connection }: Master,
    request: AllocateRequest,
) -> Reply<Parts<AllocateResponse>> {
    let updates = request.update_requests.clone();
    let call = read_call(request, connection, &context.types)?;
    let allocated =
        answer(&context, move |state| state.cluster.allocate(attempt, call).map_err(remote)).await?;
    let newest = context.tokens.with_ring(Kind::Master, |ring| ring.newest().id());
    let am_rm_token =
        (key_id.swap(newest, Ordering::Relaxed) != newest).then(|| context.tokens.for_master(attempt));
    let rest = AllocateResponse { am_rm_token, ..write_allocation(&context, attempt, &allocated, &updates) };
    let AllocateReply { granted, exits, .. } = &*allocated;
    let mut reply =
        methods::ALLOCATE.begin_reply(&rest, GRANT_BYTES * granted.len() + EXIT_BYTES * exits.len());
    context.tokens.add_containers(granted, &mut reply);
    exits.iter().for_each(|(id, exit)| reply.add_exit(*id, exit));
    Ok(reply)
}

/// Only a refusal waits for the store: a master leaves on hearing of its end, which a crash must not undo.
async fn answer<T: Send + 'static>(
    context: &Context,
    task: impl FnOnce(&mut State) -> Reply<T> + Send + 'static,
) -> Reply<T> {
    match context.core.run(task).await? {
        (Ok(reply), _) => Ok(reply),
        (refusal, mark) => context.core.after(mark, Wait::ToTell, refusal).await,
    }
}

async fn await_news(
    context: Context,
    master: Master,
    request: MohairAwaitMasterNewsRequest,
) -> Reply<MohairNews> {
    let wait = context.settings.master_hold_time(request.wait_ms());
    context.core.news(Topic::Master(master.attempt), wait).await
}

async fn finish(
    context: Context,
    Master { attempt, .. }: Master,
    request: FinishApplicationMasterRequest,
) -> Reply<FinishApplicationMasterResponse> {
    lengths::check("The tracking URL", request.tracking_url(), lengths::URL)?;
    let finish = move |state: &mut State| {
        let (status, diagnostics) =
            (request.final_application_status().into(), request.diagnostics().to_owned());
        state
            .cluster
            .finish_master(attempt, status, diagnostics, request.tracking_url.as_deref())
            .map_err(remote)
    };
    context
        .with_application(attempt.application, Wait::ToPromise, finish)
        .await
        .map(|()| FinishApplicationMasterResponse { is_unregistered: Some(true) })
}

fn no_placement_constraints() -> mohair_wire::RemoteError {
    Exception::Yarn
        .with("Mohair has no placement constraints; ask with ResourceRequest, not SchedulingRequest")
}

fn read_call(request: AllocateRequest, connection: u64, types: &ResourceTypes) -> Reply<AllocateCall> {
    if !request.scheduling_requests.is_empty() {
        return Err(no_placement_constraints());
    }
    lengths::check("The tracking URL", request.tracking_url(), lengths::URL)?;
    let (response_id, progress) = (request.response_id(), request.progress());
    let blacklist = request.blacklist_request.unwrap_or_default();
    for place in &blacklist.blacklist_additions {
        lengths::check("A name on the blacklist", place, lengths::NAME)?;
    }
    Ok(AllocateCall {
        connection: Some(connection),
        response_id,
        progress,
        asks: request.ask.into_iter().map(|ask| read_ask(ask, types)).collect::<Reply<_>>()?,
        releases: request.release.into_iter().map(|id| required(&Some(id))).collect::<Reply<_>>()?,
        blacklisted: blacklist.blacklist_additions,
        unblacklisted: blacklist.blacklist_removals,
        resizes: request
            .update_requests
            .iter()
            .map(|update| read_update(update, types))
            .collect::<Reply<_>>()?,
        tracking_url: request.tracking_url,
    })
}

fn read_ask(ask: ResourceRequest, types: &ResourceTypes) -> Reply<AskRow> {
    lengths::check("The host or rack of a request", ask.resource_name(), lengths::NAME)?;
    lengths::check("The label of a request", ask.node_label_expression(), lengths::NAME)?;
    let size = ask
        .capability
        .as_ref()
        .ok_or_else(|| Exception::InvalidResourceRequest.with("A request gives no size"));
    Ok(AskRow {
        priority: ask.priority.unwrap_or_default().priority(),
        request_id: ask.allocation_request_id(),
        size: size?.amounts(types)?,
        count: ask.num_containers().try_into().unwrap_or(0),
        relax_locality: ask.relax_locality(),
        place: ask.resource_name.unwrap_or_else(|| ANY.to_owned()),
        label: ask.node_label_expression,
    })
}

fn read_update(update: &UpdateContainerRequest, types: &ResourceTypes) -> Reply<Resize> {
    use ContainerUpdateType::{DecreaseResource, IncreaseResource};
    let size = update
        .capability
        .as_ref()
        .filter(|_| matches!(update.update_type(), IncreaseResource | DecreaseResource));
    Ok(Resize {
        container: required(&Some(update.container_id))?,
        version: update.container_version,
        size: size.and_then(|size| size.amounts(types).ok()),
    })
}

/// All but the grants and the exits.
fn write_allocation(
    context: &Context,
    attempt: AttemptId,
    allocated: &AllocateReply,
    updates: &[UpdateContainerRequest],
) -> AllocateResponse {
    let (tokens, types) = (&context.tokens, &context.types);
    let first_allocations = allocated
        .first_on_node
        .iter()
        .map(|&index| &allocated.granted[index])
        .chain(&allocated.on_renewed_nodes);
    let updated = |(allocation, has_grown): &(Allocation, bool)| {
        let kind = if *has_grown {
            ContainerUpdateType::IncreaseResource
        } else {
            ContainerUpdateType::DecreaseResource
        };
        UpdatedContainer { update_type: kind.into(), container: tokens.container(allocation) }
    };
    let changed_node = |node: &mohair_lifecycle::NodeView| {
        let change = match node.state {
            mohair_model::NodeState::Running => NodeUpdateType::NodeUsable,
            mohair_model::NodeState::Decommissioning => NodeUpdateType::NodeDecommissioning,
            _ => NodeUpdateType::NodeUnusable,
        };
        NodeReport { node_update_type: Some(change.into()), ..reports::node(node, types) }
    };
    AllocateResponse {
        response_id: Some(allocated.response_id),
        allocated_containers: Vec::new(),
        nm_tokens: first_allocations
            .map(|allocation| tokens.for_node(attempt, &allocation.node, &allocation.user))
            .collect(),
        completed_container_statuses: Vec::new(),
        limit: Some(Resource::new(&allocated.headroom, types)),
        updated_nodes: allocated.changed_nodes.iter().map(changed_node).collect(),
        num_cluster_nodes: Some(reports::count(allocated.node_count)),
        preempt: write_preemption(&allocated.to_be_preempted, types),
        am_rm_token: None,
        application_priority: Some(allocated.priority.into()),
        update_errors: allocated
            .refused_resizes
            .iter()
            .map(|refusal| write_update_error(refusal, updates))
            .collect(),
        updated_containers: allocated.resized.iter().map(updated).collect(),
        containers_from_previous_attempts: allocated
            .inherited
            .iter()
            .map(|it| tokens.container(it))
            .collect(),
    }
}

/// The containers that will be taken, and the same as amounts, which the master may give up instead.
fn write_preemption(allocations: &[Allocation], types: &ResourceTypes) -> Option<PreemptionMessage> {
    let as_amount = |allocation: &Allocation| ResourceRequest {
        priority: Some(allocation.priority.into()),
        resource_name: Some(allocation.node.host.to_string()),
        capability: Some(Resource::new(&allocation.size.charged, types)),
        num_containers: Some(1),
        ..Default::default()
    };
    let contract = PreemptionContract {
        resource: allocations
            .iter()
            .map(|allocation| PreemptionResourceRequest { resource: Some(as_amount(allocation)) })
            .collect(),
        container: allocations
            .iter()
            .map(|allocation| PreemptionContainer { id: Some(allocation.id.into()) })
            .collect(),
    };
    (!allocations.is_empty()).then_some(PreemptionMessage { contract: Some(contract) })
}

fn write_update_error(refusal: &ResizeRefusal, updates: &[UpdateContainerRequest]) -> UpdateContainerError {
    let reason = match refusal.fault {
        ResizeFault::UnknownContainer => "INVALID_CONTAINER_ID",
        ResizeFault::WrongVersion => "INCORRECT_CONTAINER_VERSION_ERROR",
        ResizeFault::Conflicting => "UPDATE_OUTSTANDING_ERROR",
        ResizeFault::SizeNotAllowed => "RESOURCE_OUTSIDE_ALLOWED_RANGE",
    };
    UpdateContainerError {
        reason: Some(reason.to_owned()),
        update_request: updates.get(refusal.index).cloned(),
        current_container_version: Some(refusal.current_version.unwrap_or(-1)),
    }
}
