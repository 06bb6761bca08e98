//! Hadoop's `ContainerManagementProtocol`, which masters call to start, stop and resize their containers.

mod dir_watcher;
mod exception;
mod output;

use std::sync::Arc;
use std::time::Duration;

use mohair_model::{ContainerId, ExitCause, ResourceTypes, exit_status};
use mohair_wire::convert::WireId;
use mohair_wire::methods::{
    CHECK_START, GET_CONTAINER_STATUSES, INCREASE_CONTAINERS, READ_OUTPUT, SIGNAL_CONTAINER,
    START_CONTAINERS, STOP_CONTAINERS, UPDATE_CONTAINER,
};
use mohair_wire::proto::{self, ContainerExceptionMap, Token};
use mohair_wire::token::Identifier;
use mohair_wire::{Authenticator, Listener, RemoteError, Server};
use tokio::sync::RwLockReadGuard;

use self::dir_watcher::DirWatcher;
use crate::clock::timeout;
use crate::container::Runner;
use crate::refusal::Refusal;
use crate::state::Ownership;
use crate::table::{ContainerTable, plain_exit};
use crate::tokens::{NodeTokenHolder, TokenVerifier};

/// How long a call waits for the node to register, before its caller is told to try again.
const REGISTRATION_TIMEOUT: Duration = Duration::from_secs(10);

/// The node's RPC port. It checks tokens, and leaves the work to the table and the runner.
pub(crate) struct ContainerService {
    verifier: Arc<TokenVerifier>,
    table: Arc<ContainerTable>,
    runner: Arc<Runner>,
    watcher: DirWatcher,
}

/// The results of a call that names several containers, each of which succeeds or fails alone.
type BatchResults<T> = (Vec<T>, Vec<ContainerExceptionMap>);

impl ContainerService {
    pub(crate) fn new(verifier: Arc<TokenVerifier>, table: Arc<ContainerTable>, runner: Arc<Runner>) -> Self {
        Self { verifier, table, runner, watcher: DirWatcher::default() }
    }

    pub(crate) async fn serve(self, listener: Listener) {
        let verifier = self.verifier.clone();
        let authenticator =
            Authenticator::Token(Box::new(move |identifier| Ok(verifier.holder(identifier)?)));
        let limits = self.runner.settings.network.limits.rpc;
        Server::new(Arc::new(self), authenticator)
            .with_error::<Refusal>()
            .with_limits(limits)
            .route(START_CONTAINERS, async |node, holder, request| {
                node.start_containers(holder, request).await
            })
            .route(STOP_CONTAINERS, async |node, holder, request| {
                let (succeeded_requests, failed_requests) = for_each(holder, &request.container_id, |id| {
                    let exit = plain_exit(id, exit_status::KILLED_BY_MASTER, ExitCause::StoppedByMaster);
                    node.table.stop(id, exit).map(|()| id.into())
                });
                Ok(proto::StopContainersResponse { succeeded_requests, failed_requests })
            })
            .route(GET_CONTAINER_STATUSES, async |node, holder, request| {
                let (status, failed_requests) = for_each(holder, &request.container_id, |id| {
                    Ok(node.table.report(id)?.status(node.types()))
                });
                Ok(proto::GetContainerStatusesResponse { status, failed_requests })
            })
            .route(UPDATE_CONTAINER, async |node, holder, request| {
                let _registered = node.until_registered().await?;
                let (succeeded_requests, failed_requests) =
                    node.resize(holder, &request.update_container_token);
                Ok(proto::ContainerUpdateResponse { succeeded_requests, failed_requests })
            })
            .route(INCREASE_CONTAINERS, async |node, holder, request| {
                let _registered = node.until_registered().await?;
                let (succeeded_requests, failed_requests) = node.resize(holder, &request.increase_containers);
                Ok(proto::IncreaseContainersResourceResponse { succeeded_requests, failed_requests })
            })
            .route(SIGNAL_CONTAINER, async |node, holder, request| {
                let id = managed(holder, Some(request.container_id))?;
                node.table.signal(id, request.command(), ExitCause::StoppedByMaster)?;
                Ok(proto::SignalContainerResponse {})
            })
            .route(CHECK_START, async |node, holder, request| {
                let id = managed(holder, request.container_id)?;
                let never_started = node.table.check_start(id, Duration::from_millis(request.age_ms()))?;
                let status = node.table.report(id).ok().map(|report| report.status(node.types()));
                Ok(proto::MohairCheckStartResponse {
                    status,
                    never_started: Some(never_started),
                    departure: None,
                })
            })
            .route(READ_OUTPUT, async |node, holder, request| {
                let id = managed(holder, request.container_id)?;
                output::read(id, &request, &node.table, &node.watcher).await
            })
            .serve(listener)
            .await;
    }

    fn types(&self) -> &ResourceTypes {
        &self.runner.settings.types
    }

    /// Waits until no registration is under way, and keeps one from beginning until the guard is dropped.
    async fn until_registered(&self) -> Result<RwLockReadGuard<'_, ()>, Refusal> {
        timeout(REGISTRATION_TIMEOUT, self.table.registration_lock.read())
            .await
            .map_err(|_| Refusal::NotRegistered)
    }

    async fn start_containers(
        &self,
        holder: NodeTokenHolder,
        request: proto::StartContainersRequest,
    ) -> Result<proto::StartContainersResponse, Refusal> {
        let _registered = self.until_registered().await?;
        let results = request.start_container_request.into_iter().map(|start| {
            let token = start.container_token.unwrap_or_default();
            let context = start.container_launch_context.unwrap_or_default();
            let started = self.start(holder, &token, context);
            (claimed_container(&token), started)
        });
        let (succeeded_requests, failed_requests) = split_results(results);
        let services_meta_data = self.table.aux_services.metadata();
        Ok(proto::StartContainersResponse { services_meta_data, succeeded_requests, failed_requests })
    }

    /// Admits one container, and starts the task that runs it.
    fn start(
        &self,
        holder: NodeTokenHolder,
        token: &Token,
        context: proto::ContainerLaunchContext,
    ) -> Result<proto::ContainerId, Refusal> {
        let token = self.verifier.verify(token)?;
        let id = token.id();
        holder.may_manage(id)?;
        // A master whose first call got no answer must not take a running container for a refused one.
        if self.table.has_started(id) {
            return Ok(id.into());
        }
        self.verifier.check_fresh(&token)?;
        let retries = context.container_retry_context.unwrap_or_default();
        if retries.retry_policy() != proto::ContainerRetryPolicy::NeverRetry && retries.max_retries() != 0 {
            return Err(Refusal::RetryPolicy(id));
        }
        let service_data = self.table.aux_services.read_data(id, &context.service_data)?;
        let start_application = || {
            let ownership = Ownership::new(&token.allocation.user, &context.application_ac_ls);
            self.runner.start_application(id.application(), ownership)
        };
        if let Some(admission) = self.table.admit(&token, &context, service_data, start_application)? {
            self.verifier.hold(holder);
            self.runner.start(token.allocation, context, admission, &self.table);
        }
        Ok(id.into())
    }

    fn resize(&self, holder: NodeTokenHolder, tokens: &[Token]) -> BatchResults<proto::ContainerId> {
        let resize = |token| {
            let token = self.verifier.verify_fresh(token)?;
            let id = token.id();
            holder.may_manage(id)?;
            self.table.resize(token, self.runner.gpus.as_deref()).map(|()| id.into())
        };
        split_results(tokens.iter().map(|token| (claimed_container(token), resize(token))))
    }
}

/// The container that a token names, genuine or not. Clients look for a refusal under that id.
fn claimed_container(token: &Token) -> Option<proto::ContainerId> {
    proto::ContainerTokenIdentifier::claimed(&token.identifier)?.container_id
}

/// Reads the id of a container that `holder` may manage.
fn managed(holder: NodeTokenHolder, id: Option<proto::ContainerId>) -> Result<ContainerId, Refusal> {
    let id = id.and_then(|id| id.read()).ok_or(Refusal::MissingId { kind: "container" })?;
    holder.may_manage(id).map(|()| id)
}

fn for_each<T>(
    holder: NodeTokenHolder,
    ids: &[proto::ContainerId],
    act: impl Fn(ContainerId) -> Result<T, Refusal>,
) -> BatchResults<T> {
    split_results(ids.iter().map(|&id| (Some(id), managed(holder, Some(id)).and_then(&act))))
}

fn split_results<T>(
    results: impl Iterator<Item = (Option<proto::ContainerId>, Result<T, Refusal>)>,
) -> BatchResults<T> {
    let mut succeeded = Vec::new();
    let mut failed = Vec::new();
    for (container_id, result) in results {
        match result {
            Ok(value) => succeeded.push(value),
            Err(refusal) => {
                let exception = Some(RemoteError::from(refusal).into());
                failed.push(ContainerExceptionMap { container_id, exception });
            }
        }
    }
    (succeeded, failed)
}
