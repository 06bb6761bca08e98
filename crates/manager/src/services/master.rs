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
use mohair_wire::{Gate, Server, methods};

use super::{check_start, lengths, tasks};
use crate::applications::Applications;
use crate::core::{Core, State, WaitFor};
use crate::error::{Error, Result};
use crate::keys::KeyKind;
use crate::reports;
use crate::settings::Settings;
use crate::tokens::Tokens;

#[derive(Clone, Debug)]
pub struct Master {
    attempt: AttemptId,
    /// Tells a call that is repeated after a broken connection from one that is made twice.
    connection: u64,
    /// The key of the latest token that was shown, or sent, on this connection.
    key_id: Arc<AtomicI32>,
}

/// The state of the masters' port during one term.
#[derive(Debug)]
pub struct MasterService {
    pub core: Arc<Core>,
    pub applications: Applications,
    pub tokens: Arc<Tokens>,
    pub settings: Arc<Settings>,
}

pub fn server(service: &Arc<MasterService>) -> Server<Arc<MasterService>, Master, Error> {
    let (for_gate, connections) = (service.clone(), AtomicU64::new(0));
    let gate = Gate::Token(Box::new(move |identifier| {
        let ring = for_gate.tokens.with_ring(KeyKind::Master, Clone::clone);
        let (token, password) = expected_password::<AmrmTokenIdentifier>(identifier, ring.iter())?;
        let key_id = Arc::new(token.key_id().into());
        let connection = connections.fetch_add(1, Ordering::Relaxed);
        Ok((Master { attempt: required(&token.app_attempt_id)?, connection, key_id }, password))
    }));
    Server::new(service.clone(), gate)
        .with_error()
        .within(service.settings.port_limits.rpc)
        .route(methods::REGISTER_MASTER, register)
        .route(methods::ALLOCATE, allocate)
        .route(methods::AWAIT_MASTER_NEWS, await_news)
        .route(methods::FINISH_MASTER, finish)
        .route(methods::READ_TASKS, async |service, master, request| {
            tasks::read(&service.core, master.attempt, request).await
        })
        .route(methods::SAVE_TASKS, async |service, master, request| {
            tasks::save(&service.core, master.attempt, request).await
        })
        .route(methods::CHECK_START, async |service, master, request| {
            check_start::check_start(&service.core, &service.tokens, master.attempt, request).await
        })
}

async fn register(
    service: Arc<MasterService>,
    Master { attempt, connection, .. }: Master,
    request: RegisterApplicationMasterRequest,
) -> Result<RegisterApplicationMasterResponse> {
    if !request.placement_constraints.is_empty() {
        return Err(Error::NoPlacementConstraints);
    }
    lengths::check("The master's host", request.host(), lengths::NAME)?;
    lengths::check("The tracking URL", request.tracking_url(), lengths::URL)?;
    let registration = Registration {
        host: request.host().to_owned(),
        port: request.rpc_port(),
        tracking_url: request.tracking_url().trim().to_owned(),
    };
    let register = move |state: &mut State| {
        let welcome = state.cluster.register_master(attempt, registration, connection)?;
        if request.gang_has_run() {
            state.cluster.change_scheduler(|scheduler| scheduler.waive_gang(attempt));
        }
        Ok((welcome, state.submitted_acls(attempt.application)))
    };
    let (welcome, application_ac_ls) = service.core.run(WaitFor::CommitIfRefused, register).await?;

    let nodes: BTreeSet<_> = welcome.inherited.iter().map(|allocation| &allocation.node).collect();
    let counts_cpu = !matches!(&service.settings.policy.mode, Mode::Capacity(rules) if rules.calculator == Calculator::MemoryOnly);
    let counted =
        [SchedulerResourceTypes::Memory].into_iter().chain(counts_cpu.then_some(SchedulerResourceTypes::Cpu));
    Ok(RegisterApplicationMasterResponse {
        maximum_capability: Some(Resource::new(&welcome.size_max, service.settings.types())),
        application_ac_ls,
        containers_from_previous_attempts: welcome
            .inherited
            .iter()
            .map(|it| service.tokens.container(it))
            .collect(),
        queue: Some(welcome.queue.to_string()),
        nm_tokens_from_previous_attempts: nodes
            .iter()
            .map(|it| service.tokens.for_node(attempt, it, &welcome.user))
            .collect(),
        scheduler_resource_types: counted.map(i32::from).collect(),
        resource_types: write_resource_types(service.settings.types()),
    })
}

async fn allocate(
    service: Arc<MasterService>,
    Master { attempt, key_id, connection }: Master,
    request: AllocateRequest,
) -> Result<AllocateResponse> {
    let updates = request.update_requests.clone();
    let call = read_call(request, connection, service.settings.types())?;
    let allocated = service
        .core
        .run(WaitFor::CommitIfRefused, move |state| Ok(state.cluster.allocate(attempt, call)?))
        .await?;
    let newest = service.tokens.with_ring(KeyKind::Master, |ring| ring.newest().id());
    let am_rm_token =
        (key_id.swap(newest, Ordering::Relaxed) != newest).then(|| service.tokens.for_master(attempt));
    Ok(AllocateResponse { am_rm_token, ..write_allocation(&service, attempt, &allocated, &updates) })
}

async fn await_news(
    service: Arc<MasterService>,
    master: Master,
    request: MohairAwaitMasterNewsRequest,
) -> Result<MohairNews> {
    let wait = service.settings.master_poll_timeout(request.wait_ms());
    Ok(service.core.long_poll(Topic::Master(master.attempt), wait).await)
}

async fn finish(
    service: Arc<MasterService>,
    Master { attempt, .. }: Master,
    request: FinishApplicationMasterRequest,
) -> Result<FinishApplicationMasterResponse> {
    lengths::check("The tracking URL", request.tracking_url(), lengths::URL)?;
    let finish = move |state: &mut State| {
        let (status, diagnostics) =
            (request.final_application_status().into(), request.diagnostics().to_owned());
        Ok(state.cluster.finish_master(attempt, status, diagnostics, request.tracking_url.as_deref())?)
    };
    service
        .applications
        .change(attempt.application, WaitFor::Commit, finish)
        .await
        .map(|()| FinishApplicationMasterResponse { is_unregistered: Some(true) })
}

fn read_call(request: AllocateRequest, connection: u64, types: &ResourceTypes) -> Result<AllocateCall> {
    if !request.scheduling_requests.is_empty() {
        return Err(Error::NoPlacementConstraints);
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
        asks: request.ask.into_iter().map(|ask| read_ask(ask, types)).collect::<Result<_>>()?,
        releases: request.release.into_iter().map(|id| required(&Some(id))).collect::<Result<_, _>>()?,
        blacklisted: blacklist.blacklist_additions,
        unblacklisted: blacklist.blacklist_removals,
        resizes: request
            .update_requests
            .iter()
            .map(|update| read_update(update, types))
            .collect::<Result<_>>()?,
        tracking_url: request.tracking_url,
    })
}

fn read_ask(ask: ResourceRequest, types: &ResourceTypes) -> Result<AskRow> {
    lengths::check("The host or rack of a request", ask.resource_name(), lengths::NAME)?;
    lengths::check("The label of a request", ask.node_label_expression(), lengths::NAME)?;
    let size = ask.capability.as_ref().ok_or(Error::AskWithoutSize);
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

fn read_update(update: &UpdateContainerRequest, types: &ResourceTypes) -> Result<Resize> {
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

fn write_allocation(
    service: &MasterService,
    attempt: AttemptId,
    allocated: &AllocateReply,
    updates: &[UpdateContainerRequest],
) -> AllocateResponse {
    let (tokens, types) = (&service.tokens, service.settings.types());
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
        allocated_containers: allocated
            .granted
            .iter()
            .map(|allocation| tokens.container(allocation))
            .collect(),
        nm_tokens: first_allocations
            .map(|allocation| tokens.for_node(attempt, &allocation.node, &allocation.user))
            .collect(),
        completed_container_statuses: allocated
            .exits
            .iter()
            .map(|(id, exit)| ContainerStatus::complete(*id, exit))
            .collect(),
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
