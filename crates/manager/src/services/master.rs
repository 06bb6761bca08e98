//! The masters' port: Hadoop's `ApplicationMasterProtocol`. The caller's token says which attempt it speaks for.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, AtomicU64, Ordering};

use mohair_lifecycle::{
    AllocateCall, AllocateReply, NodeView, PollTopic, Registration, Resize, ResizeFault, ResizeRefusal,
};
use mohair_model::{Allocation, AttemptId, NodeState, ResourceTypes};
use mohair_scheduler::policy::{Calculator, Mode};
use mohair_scheduler::{ANY, AskRow};
use mohair_wire::convert::{required, write_resource_types};
use mohair_wire::proto::*;
use mohair_wire::token::expected_password;
use mohair_wire::{Authenticator, Parts, Server, methods};

use super::{check_start, lengths, tasks};
use crate::applications::Applications;
use crate::core::{Core, CoreState, WaitFor};
use crate::error::{Error, Result};
use crate::keys::KeyKind;
use crate::reports;
use crate::settings::Settings;
use crate::tokens::Tokens;

/// About how many bytes a grant and an exit take on the wire, so that a reply's buffer seldom has to grow.
const GRANT_BYTES: usize = 320;
const EXIT_BYTES: usize = 48;

/// The master at the other end of one connection.
#[derive(Clone, Debug)]
pub struct Master {
    attempt: AttemptId,
    /// The number of the connection, which tells a retry after a broken connection from a call that is made twice.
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
    let for_authenticator = service.clone();
    let connections = AtomicU64::new(0);
    let authenticator = Authenticator::Token(Box::new(move |identifier| {
        let ring = for_authenticator.tokens.with_ring(KeyKind::Master, Clone::clone);
        let (token, password) = expected_password::<AmrmTokenIdentifier>(identifier, ring.iter())?;
        let key_id = Arc::new(token.key_id().into());
        let connection = connections.fetch_add(1, Ordering::Relaxed);
        Ok((Master { attempt: required(&token.app_attempt_id)?, connection, key_id }, password))
    }));
    Server::new(service.clone(), authenticator)
        .with_error()
        .with_limits(service.settings.port_limits.rpc)
        .route(methods::REGISTER_MASTER, register)
        .route_in_parts(methods::ALLOCATE, allocate)
        .route(methods::AWAIT_MASTER_NEWS, long_poll)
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
    let register = move |state: &mut CoreState| {
        let reply = state.cluster.register_master(attempt, registration, connection)?;
        if request.gang_has_run() {
            state.cluster.change_scheduler(|scheduler| scheduler.waive_gang(attempt));
        }
        Ok((reply, state.submitted_acls(attempt.application)))
    };
    let (reply, application_ac_ls) = service.core.run(WaitFor::NothingUnlessError, register).await?;

    let tokens = &service.tokens;
    let previous = &reply.from_previous_attempts;
    let nodes = BTreeSet::from_iter(previous.iter().map(|allocation| &allocation.node));
    let node_tokens = nodes.into_iter().map(|node| tokens.for_node(attempt, node, &reply.user));
    Ok(RegisterApplicationMasterResponse {
        maximum_capability: Some(Resource::new(&reply.size_max, service.settings.types())),
        application_ac_ls,
        containers_from_previous_attempts: write_containers(previous, tokens),
        queue: Some(reply.queue.to_string()),
        nm_tokens_from_previous_attempts: node_tokens.collect(),
        scheduler_resource_types: counted_resources(&service.settings.policy.mode),
        resource_types: write_resource_types(service.settings.types()),
    })
}

/// The resources that the scheduler counts, which tells a master how to read its headroom.
fn counted_resources(mode: &Mode) -> Vec<i32> {
    use SchedulerResourceTypes::{Cpu, Memory};
    match mode {
        Mode::Capacity(rules) if rules.calculator == Calculator::MemoryOnly => vec![Memory.into()],
        _ => vec![Memory.into(), Cpu.into()],
    }
}

async fn allocate(
    service: Arc<MasterService>,
    Master { attempt, key_id, connection }: Master,
    request: AllocateRequest,
) -> Result<Parts<AllocateResponse>> {
    let updates = request.update_requests.clone();
    let call = read_allocate_call(request, connection, service.settings.types())?;
    let allocate = move |state: &mut CoreState| Ok(state.cluster.allocate(attempt, call)?);
    let reply = service.core.run(WaitFor::NothingUnlessError, allocate).await?;
    // A master whose token is signed with an old key gets a new token, once on each connection.
    let newest = service.tokens.with_ring(KeyKind::Master, |ring| ring.newest().id());
    let has_old_token = key_id.swap(newest, Ordering::Relaxed) != newest;
    let am_rm_token = has_old_token.then(|| service.tokens.for_master(attempt));
    let rest = AllocateResponse { am_rm_token, ..write_allocate_reply(&service, attempt, &reply, &updates) };
    let list_bytes = GRANT_BYTES * reply.granted.len() + EXIT_BYTES * reply.exits.len();
    let mut response = methods::ALLOCATE.begin_reply(&rest, list_bytes);
    service.tokens.add_containers(&reply.granted, &mut response);
    reply.exits.iter().for_each(|(id, exit)| response.add_exit(*id, exit));
    Ok(response)
}

async fn long_poll(
    service: Arc<MasterService>,
    master: Master,
    request: MohairAwaitMasterNewsRequest,
) -> Result<MohairNews> {
    let timeout = service.settings.master_poll_timeout(request.wait_ms());
    Ok(service.core.long_poll(PollTopic::Master(master.attempt), timeout).await)
}

async fn finish(
    service: Arc<MasterService>,
    Master { attempt, .. }: Master,
    request: FinishApplicationMasterRequest,
) -> Result<FinishApplicationMasterResponse> {
    lengths::check("The tracking URL", request.tracking_url(), lengths::URL)?;
    let finish = move |state: &mut CoreState| {
        let status = request.final_application_status().into();
        let diagnostics = request.diagnostics().to_owned();
        Ok(state.cluster.finish_master(attempt, status, diagnostics, request.tracking_url.as_deref())?)
    };
    service
        .applications
        .change(attempt.application, WaitFor::Commit, finish)
        .await
        .map(|()| FinishApplicationMasterResponse { is_unregistered: Some(true) })
}

fn read_allocate_call(
    request: AllocateRequest,
    connection: u64,
    types: &ResourceTypes,
) -> Result<AllocateCall> {
    if !request.scheduling_requests.is_empty() {
        return Err(Error::NoPlacementConstraints);
    }
    lengths::check("The tracking URL", request.tracking_url(), lengths::URL)?;
    let response_id = request.response_id();
    let progress = request.progress();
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
            .map(|update| read_resize(update, types))
            .collect::<Result<_>>()?,
        tracking_url: request.tracking_url,
    })
}

fn read_ask(ask: ResourceRequest, types: &ResourceTypes) -> Result<AskRow> {
    lengths::check("The host or rack of a request", ask.resource_name(), lengths::NAME)?;
    lengths::check("The label of a request", ask.node_label_expression(), lengths::NAME)?;
    let size = ask.capability.as_ref().ok_or(Error::AskWithoutSize)?;
    Ok(AskRow {
        priority: ask.priority.unwrap_or_default().priority(),
        request_id: ask.allocation_request_id(),
        size: size.amounts(types)?,
        count: ask.num_containers().try_into().unwrap_or(0),
        relax_locality: ask.relax_locality(),
        place: ask.resource_name.unwrap_or_else(|| ANY.to_owned()),
        label: ask.node_label_expression,
    })
}

fn read_resize(update: &UpdateContainerRequest, types: &ResourceTypes) -> Result<Resize> {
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

/// Writes all of a reply but its grants and exits, which take the fast path.
///
/// `updates` are the call's own, since Hadoop quotes a refused update back to its sender.
fn write_allocate_reply(
    service: &MasterService,
    attempt: AttemptId,
    reply: &AllocateReply,
    updates: &[UpdateContainerRequest],
) -> AllocateResponse {
    let tokens = &service.tokens;
    let types = service.settings.types();
    let node_tokens =
        reply.nodes_needing_tokens.iter().map(|node| tokens.for_node(attempt, node, &reply.user));
    let refused_resizes = reply.refused_resizes.iter().map(|refusal| write_resize_refusal(refusal, updates));
    let resized = reply.resized.iter().map(|(allocation, has_grown)| {
        use ContainerUpdateType::{DecreaseResource, IncreaseResource};
        let update_type = if *has_grown { IncreaseResource } else { DecreaseResource };
        UpdatedContainer { update_type: update_type.into(), container: tokens.container(allocation) }
    });
    AllocateResponse {
        response_id: Some(reply.response_id),
        allocated_containers: Vec::new(),
        nm_tokens: node_tokens.collect(),
        completed_container_statuses: Vec::new(),
        limit: Some(Resource::new(&reply.headroom, types)),
        updated_nodes: reply.changed_nodes.iter().map(|node| write_changed_node(node, types)).collect(),
        num_cluster_nodes: Some(reports::count(reply.node_count)),
        preempt: write_preemption(&reply.to_be_preempted, types),
        am_rm_token: None,
        application_priority: Some(reply.priority.into()),
        update_errors: refused_resizes.collect(),
        updated_containers: resized.collect(),
        containers_from_previous_attempts: write_containers(&reply.from_previous_attempts, tokens),
    }
}

fn write_containers(allocations: &[Allocation], tokens: &Tokens) -> Vec<Container> {
    allocations.iter().map(|allocation| tokens.container(allocation)).collect()
}

fn write_changed_node(node: &NodeView, types: &ResourceTypes) -> NodeReport {
    let change = match node.state {
        NodeState::Running => NodeUpdateType::NodeUsable,
        NodeState::Decommissioning => NodeUpdateType::NodeDecommissioning,
        _ => NodeUpdateType::NodeUnusable,
    };
    NodeReport { node_update_type: Some(change.into()), ..reports::node(node, types) }
}

/// Lists the containers that will be preempted, and also their sizes, so that the master may give up others instead.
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

fn write_resize_refusal(refusal: &ResizeRefusal, updates: &[UpdateContainerRequest]) -> UpdateContainerError {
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
