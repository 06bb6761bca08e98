//! The access functions of the node's routes. The rules themselves are in `mohair-auth`.
//!
//! As in Hadoop, anyone may see what runs on a node, but an application's logs and diagnostics are only for
//! those who may view it. Only the ResourceManager knows who administers a queue, and who owned an application
//! that has left this node. So the node asks it about every caller whom the node cannot allow by itself.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use mohair_auth::{AuthMethod, Denied, Rights};
use mohair_conf::join_addresses;
use mohair_model::{ApplicationId, ContainerId};
use mohair_web::{Error, Method, Rejection, Request, Response, StatusCode};
use mohair_wire::methods::GET_ATTEMPTS;
use mohair_wire::proto::GetApplicationAttemptsRequest;
use mohair_wire::{CallError, Channel, Login};
use tokio::time::timeout;

use super::context::Web;

const MANAGER_TIMEOUT: Duration = Duration::from_secs(10);

/// A request that has been granted access.
pub(super) struct Call {
    pub web: Arc<Web>,
    pub request: Request,
    pub visible: Visible,
}

/// Which applications the caller may view, of those that the request is about. The default is none.
#[derive(Default)]
pub(super) struct Visible {
    all: bool,
    applications: BTreeSet<ApplicationId>,
    /// Whether lists include the applications that the caller may not view.
    lists_hidden: bool,
}

impl Visible {
    /// Whether the caller may see an application's logs and diagnostics.
    pub(super) fn shows(&self, id: ApplicationId) -> bool {
        self.all || self.applications.contains(&id)
    }

    /// Whether an application and its containers belong in the caller's lists.
    pub(super) fn lists(&self, id: ApplicationId) -> bool {
        self.lists_hidden || self.shows(id)
    }
}

/// Admits everyone, and lets the handler show nothing private.
pub(super) async fn public(web: Arc<Web>, request: Request) -> Result<Call, Rejection> {
    Ok(Call { web, request, visible: Visible::default() })
}

/// Admits everyone, and tells the handler which applications the caller may view. It considers the application
/// that the path names, or else all on the node.
pub(super) async fn filtered(web: Arc<Web>, request: Request) -> Result<Call, Rejection> {
    let rights = web.authorizer.rights(&request.caller()?).await;
    let named = application_in_path(&request)?;
    let candidates = || match named {
        Some(id) => BTreeSet::from([id]),
        None => {
            let with_containers = web.table.containers().into_iter().map(|report| report.id.application());
            with_containers.chain(web.table.applications()).collect()
        }
    };
    let visible = visible_to(&web, &rights, candidates).await?;
    Ok(Call { web, request, visible })
}

/// Admits only those who may view the application that the path names.
pub(super) async fn viewer(web: Arc<Web>, request: Request) -> Result<Call, Rejection> {
    let caller = request.caller()?;
    let id = application_in_path(&request)?.ok_or_else(|| request.unknown())?;
    let rights = web.authorizer.rights(&caller).await;
    let visible = visible_to(&web, &rights, || BTreeSet::from([id])).await?;
    if visible.shows(id) {
        return Ok(Call { web, request, visible });
    }
    // `yarn logs` first checks, without a name, that the URL answers, and gives up at any error.
    if request.head.method == Method::HEAD && caller.method == AuthMethod::Anonymous {
        return Err(Response::default().into());
    }
    Err(Denied::Logs { user: caller.user, id }.into())
}

fn application_in_path(request: &Request) -> Result<Option<ApplicationId>, Error> {
    Ok(match (request.path_param("app"), request.path_param("container")) {
        ("", "") => None,
        ("", container) => Some(container.parse::<ContainerId>()?.application()),
        (app, _) => Some(app.parse()?),
    })
}

async fn visible_to(
    web: &Web,
    rights: &Rights,
    candidates: impl FnOnce() -> BTreeSet<ApplicationId>,
) -> Result<Visible, Error> {
    let mut applications = BTreeSet::new();
    if !rights.is_administrator {
        let managers = join_addresses(&web.runner.settings.network.managers_for_clients);
        let manager = Channel::new(managers, Login::User(rights.user.to_string()));
        for id in candidates() {
            let is_allowed_here = web
                .table
                .application(id)
                .is_some_and(|app| rights.allows_in_any_queue(app.submitter(), &app.ownership.viewers()));
            if is_allowed_here || manager_allows(&manager, id).await? {
                applications.insert(id);
            }
        }
    }
    Ok(Visible { all: rights.is_administrator, applications, lists_hidden: !rights.filters_lists })
}

/// Asks for the application's attempts, which both Hadoop's ResourceManager and ours list only for its viewers.
async fn manager_allows(manager: &Channel, id: ApplicationId) -> Result<bool, Error> {
    let request = GetApplicationAttemptsRequest { application_id: Some(id.into()) };
    let why = match timeout(MANAGER_TIMEOUT, manager.call(GET_ATTEMPTS, &request)).await {
        Ok(Ok(_)) => return Ok(true),
        Ok(Err(refusal @ CallError::Refused(_))) if !refusal.is_transient() => return Ok(false),
        Ok(Err(error)) => error.to_string(),
        Err(_) => format!("no answer from {}", manager.address()),
    };
    let message = format!("Only the ResourceManager can say whether you may view {id}: {why}");
    Err(Error::new(StatusCode::SERVICE_UNAVAILABLE, message))
}
