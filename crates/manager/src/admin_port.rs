//! The admin port, which a standby serves too.
//!
//! The [`Role`] answers Hadoop's `HAServiceProtocol`. The calls of `ResourceManagerAdministrationProtocol` go to
//! the current term's [`AdminService`], and a standby refuses them.

use std::pin::Pin;
use std::sync::Arc;

use mohair_auth::Caller;
use mohair_wire::proto::{MonitorHealthResponse, TransitionToActiveResponse, TransitionToStandbyResponse};
use mohair_wire::{Authenticator, Server, methods};

use crate::error::{Error, Result};
use crate::failover::Role;
use crate::services::admin::{AdminService, labels, nodes, refresh};

pub fn server(role: &Arc<Role>) -> Server<Arc<Role>, Caller, Error> {
    Server::new(role.clone(), Authenticator::for_users(role.settings().owner_uid))
        .with_error()
        .with_limits(role.settings().port_limits.rpc)
        .route(methods::REFRESH_QUEUES, when_active(refresh::queues))
        .route(methods::REFRESH_NODES, when_active(nodes::refresh))
        .route(methods::CHECK_DECOMMISSIONING, when_active(nodes::draining))
        .route(methods::UPDATE_NODE_RESOURCE, when_active(nodes::resize))
        .route(methods::REFRESH_GROUPS, when_active(refresh::groups))
        .route(methods::REFRESH_ADMINISTRATORS, when_active(refresh::administrators))
        .route(methods::REFRESH_PRIORITY_MAX, when_active(refresh::priority_max))
        .route(methods::GET_GROUPS, when_active(AdminService::groups_of_user))
        .route(methods::ADD_LABELS, when_active(labels::add))
        .route(methods::REMOVE_LABELS, when_active(labels::remove))
        .route(methods::REPLACE_LABELS, when_active(labels::replace))
        .route(methods::GET_SERVICE_STATUS, async |role, _, _| Ok(role.service_status()))
        .route(methods::MONITOR_HEALTH, async |role, _, _| {
            role.check_health().await.map(|()| MonitorHealthResponse {})
        })
        .route(methods::MAKE_ACTIVE, async |role, caller, request| {
            role.make_active(&caller, request.req_info.req_source())
                .await
                .map(|()| TransitionToActiveResponse {})
        })
        .route(methods::MAKE_STANDBY, async |role, caller, request| {
            role.make_standby(&caller, request.req_info.req_source())
                .await
                .map(|()| TransitionToStandbyResponse {})
        })
}

type BoxedReply<Response> = Pin<Box<dyn Future<Output = Result<Response>> + Send>>;

/// Turns a handler of the [`AdminService`] into one that a standby refuses.
fn when_active<Request, Response, Reply: Future<Output = Result<Response>> + Send + 'static>(
    handler: impl Fn(Arc<AdminService>, Caller, Request) -> Reply,
) -> impl Fn(Arc<Role>, Caller, Request) -> BoxedReply<Response> {
    move |role, caller, request| {
        let reply = role.admin().map(|service| handler(service, caller, request));
        Box::pin(async { reply?.await })
    }
}
