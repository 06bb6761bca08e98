//! The container protocol, which ApplicationMasters call.

use std::sync::Arc;
use std::time::Duration;

use mohair_model::{ContainerId, ExitCause, ResourceTypes, exit_status};
use mohair_wire::convert::required;
use mohair_wire::methods::{
    CHECK_START, GET_CONTAINER_STATUSES, INCREASE_CONTAINERS, READ_OUTPUT, SIGNAL_CONTAINER,
    START_CONTAINERS, STOP_CONTAINERS, UPDATE_CONTAINER,
};
use mohair_wire::proto::{self, ContainerExceptionMap, ContainerState, ContainerSubState, Token};
use mohair_wire::token::Identifier;
use mohair_wire::{Exception, Gate, Listener, RemoteError, Server};
use tokio::sync::RwLockReadGuard;

use crate::aggregation::Note;
use crate::container::{Runner, Spec};
use crate::deadline::timeout;
use crate::ledger::{Ledger, Order, Report, State, plain_exit};
use crate::tokens::{Caller, Verifier};
use crate::watcher::Watcher;
use crate::{output, shuffle};

/// How long a call waits for the node to register, before its caller is told to try again.
const REGISTRATION_PATIENCE: Duration = Duration::from_secs(10);

pub(crate) struct Service {
    pub types: ResourceTypes,
    pub verifier: Arc<Verifier>,
    pub ledger: Arc<Ledger>,
    pub runner: Arc<Runner>,
    pub watcher: Watcher,
}

/// The results of a call that names several containers, each of which succeeds or fails alone.
type Verdicts<T> = (Vec<T>, Vec<ContainerExceptionMap>);

impl Service {
    pub(crate) async fn serve(self, listener: Listener) {
        let verifier = self.verifier.clone();
        let gate = Gate::Token(Box::new(move |identifier| verifier.caller(identifier)));
        let limits = self.runner.settings.network.limits.rpc;
        Server::new(Arc::new(self), gate)
            .within(limits)
            .route(START_CONTAINERS, async |node, caller, request| {
                let _inside = node.enter().await?;
                let starts = request.start_container_request.into_iter();
                let (succeeded_requests, failed_requests) = verdicts(starts.map(|start| {
                    let token = start.container_token.unwrap_or_default();
                    let context = start.container_launch_context.unwrap_or_default();
                    (claimed_container(&token), node.start(caller, &token, context))
                }));
                let services_meta_data = node.shuffle_port().map(shuffle::metadata).into_iter().collect();
                Ok(proto::StartContainersResponse { services_meta_data, succeeded_requests, failed_requests })
            })
            .route(STOP_CONTAINERS, async |node, caller, request| {
                let (succeeded_requests, failed_requests) = for_each(caller, &request.container_id, |id| {
                    let exit = plain_exit(id, exit_status::KILLED_BY_MASTER, ExitCause::StoppedByMaster);
                    node.ledger.order(id, Order::Stop(exit)).map(|()| id.into())
                });
                Ok(proto::StopContainersResponse { succeeded_requests, failed_requests })
            })
            .route(GET_CONTAINER_STATUSES, async |node, caller, request| {
                let (status, failed_requests) = for_each(caller, &request.container_id, |id| {
                    Ok(container_status(&node.ledger.report(id)?, &node.types))
                });
                Ok(proto::GetContainerStatusesResponse { status, failed_requests })
            })
            .route(UPDATE_CONTAINER, async |node, caller, request| {
                let _inside = node.enter().await?;
                let (succeeded_requests, failed_requests) =
                    node.resize(caller, &request.update_container_token);
                Ok(proto::ContainerUpdateResponse { succeeded_requests, failed_requests })
            })
            .route(INCREASE_CONTAINERS, async |node, caller, request| {
                let _inside = node.enter().await?;
                let (succeeded_requests, failed_requests) = node.resize(caller, &request.increase_containers);
                Ok(proto::IncreaseContainersResourceResponse { succeeded_requests, failed_requests })
            })
            .route(SIGNAL_CONTAINER, async |node, caller, request| {
                let id = managed(caller, Some(request.container_id))?;
                node.ledger.order(id, Order::signal(request.command(), ExitCause::StoppedByMaster))?;
                Ok(proto::SignalContainerResponse {})
            })
            .route(CHECK_START, async |node, caller, request| {
                let id = managed(caller, request.container_id)?;
                let never_started = node.ledger.check_start(id, Duration::from_millis(request.age_ms()))?;
                let status = node.ledger.report(id).ok().map(|it| container_status(&it, &node.types));
                Ok(proto::MohairCheckStartResponse {
                    status,
                    never_started: Some(never_started),
                    departure: None,
                })
            })
            .route(READ_OUTPUT, async |node, caller, request| {
                let id = managed(caller, request.container_id)?;
                output::read(id, &request, &node.ledger, &node.watcher).await
            })
            .serve(listener)
            .await;
    }

    async fn enter(&self) -> Result<RwLockReadGuard<'_, ()>, RemoteError> {
        let not_ready = |_| Exception::NodeNotReady.with("This node is waiting for the ResourceManager");
        timeout(REGISTRATION_PATIENCE, self.ledger.door.read()).await.map_err(not_ready)
    }

    fn start(
        &self,
        caller: Caller,
        token: &Token,
        context: proto::ContainerLaunchContext,
    ) -> Result<proto::ContainerId, RemoteError> {
        let grant = self.verifier.genuine_grant(token)?;
        let id = grant.id;
        caller.may_manage(id)?;
        // A master whose first call got no answer must not take a running container for a refused one.
        if self.ledger.has_started(id) {
            return Ok(id.into());
        }
        self.verifier.check_fresh(&grant)?;
        let retries = context.container_retry_context.unwrap_or_default();
        if retries.retry_policy() != proto::ContainerRetryPolicy::NeverRetry && retries.max_retries() != 0 {
            let message = format!("Mohair does not restart containers; start {id} without a retry policy");
            return Err(Exception::Yarn.with(message));
        }
        let shuffle_key = shuffle::key_among(&context.service_data, self.shuffle_port().is_some(), id)?;
        let note = || Note::of(&grant.submitter, &context.application_ac_ls);
        let new_application = || self.runner.new_application(id.application(), note());
        if let Some(admission) = self.ledger.admit(&grant, &context, shuffle_key, new_application)? {
            self.verifier.hold(caller);
            self.runner.start(grant, Spec::read(context), admission, &self.ledger);
        }
        Ok(id.into())
    }

    fn shuffle_port(&self) -> Option<u16> {
        self.runner.settings.shuffle_port.as_ref().map(|port| port.value)
    }

    fn resize(&self, caller: Caller, tokens: &[Token]) -> Verdicts<proto::ContainerId> {
        let resize = |token| {
            let grant = self.verifier.grant(token)?;
            let id = grant.id;
            caller.may_manage(id)?;
            self.ledger.resize(grant, self.runner.gpus.as_deref()).map(|()| id.into())
        };
        verdicts(tokens.iter().map(|token| (claimed_container(token), resize(token))))
    }
}

/// The container that a token names, true or not: clients file a refusal under it.
fn claimed_container(token: &Token) -> Option<proto::ContainerId> {
    proto::ContainerTokenIdentifier::claimed(&token.identifier)?.container_id
}

fn managed(caller: Caller, id: Option<proto::ContainerId>) -> Result<ContainerId, RemoteError> {
    let id = required(&id)?;
    caller.may_manage(id).map(|()| id)
}

fn for_each<T>(
    caller: Caller,
    ids: &[proto::ContainerId],
    act: impl Fn(ContainerId) -> Result<T, RemoteError>,
) -> Verdicts<T> {
    verdicts(ids.iter().map(|&id| (Some(id), managed(caller, Some(id)).and_then(&act))))
}

fn verdicts<T>(
    results: impl Iterator<Item = (Option<proto::ContainerId>, Result<T, RemoteError>)>,
) -> Verdicts<T> {
    let (mut succeeded, mut failed) = (Vec::new(), Vec::new());
    for (container_id, result) in results {
        match result {
            Ok(value) => succeeded.push(value),
            Err(error) => failed.push(ContainerExceptionMap { container_id, exception: Some(error.into()) }),
        }
    }
    (succeeded, failed)
}

pub(crate) fn container_status(report: &Report, types: &ResourceTypes) -> proto::ContainerStatus {
    let live = |usage: Option<_>| proto::ContainerStatus {
        container_id: Some(report.id.into()),
        state: Some(ContainerState::CRunning.into()),
        diagnostics: Some(String::new()),
        usage: usage.map(proto::MohairUsage::from),
        ..Default::default()
    };
    let (status, sub_state) = match &report.state {
        State::Preparing => (live(None), ContainerSubState::CssScheduled),
        State::Running(usage) => (live(*usage), ContainerSubState::CssRunning),
        State::Ended(exit) => (proto::ContainerStatus::complete(report.id, exit), ContainerSubState::CssDone),
    };
    proto::ContainerStatus {
        capability: report.grant.as_ref().map(|grant| proto::Resource::new(&grant.size, types)),
        container_sub_state: Some(sub_state.into()),
        ..status
    }
}
