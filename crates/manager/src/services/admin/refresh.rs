//! Reads settings again when an administrator asks. A bad file changes nothing.

use std::fmt::Display;
use std::sync::Arc;

use mohair_auth::Caller;
use mohair_conf::{Conf, Finding, acl_settings};
use mohair_wire::proto::*;

use super::{AdminService, queue_files};
use crate::core::{CoreState, WaitFor};
use crate::error::{Error, Result};

pub async fn queues(
    service: Arc<AdminService>,
    caller: Caller,
    _: RefreshQueuesRequest,
) -> Result<RefreshQueuesResponse> {
    service.require_administrator(&caller).await?;
    queue_files::reload(&service).await.map(|()| RefreshQueuesResponse {})
}

pub async fn groups(
    service: Arc<AdminService>,
    caller: Caller,
    _: RefreshUserToGroupsMappingsRequest,
) -> Result<RefreshUserToGroupsMappingsResponse> {
    let acls = reload(&service, &caller, "hadoop.user.group.static.mapping.overrides", acl_settings).await?;
    service.authorizer.reset_groups(acls.static_groups);
    Ok(RefreshUserToGroupsMappingsResponse {})
}

/// Reloads the list of administrators. Whether ACLs are on at all is settled at start-up, as in Hadoop.
pub async fn administrators(
    service: Arc<AdminService>,
    caller: Caller,
    _: RefreshAdminAclsRequest,
) -> Result<RefreshAdminAclsResponse> {
    let acls = reload(&service, &caller, "yarn.admin.acl", acl_settings).await?;
    service.authorizer.set_administrators(acls.administrators);
    Ok(RefreshAdminAclsResponse {})
}

pub async fn priority_max(
    service: Arc<AdminService>,
    caller: Caller,
    _: RefreshClusterMaxPriorityRequest,
) -> Result<RefreshClusterMaxPriorityResponse> {
    let key = "yarn.cluster.max-application-priority";
    let priority_max = reload(&service, &caller, key, |conf| conf.get(key)).await?.value;
    let apply = move |CoreState { cluster, .. }: &mut CoreState| {
        let mut policy = cluster.scheduler().policy().clone();
        policy.priority_max = priority_max;
        cluster.change_scheduler(|scheduler| scheduler.reconfigure(policy)).map_err(not_reloaded)?;
        Ok(RefreshClusterMaxPriorityResponse {})
    };
    service.core.run(WaitFor::CommitOrOutage, apply).await
}

/// Calls `read` on the files as they are now, and records that their value of `key` is in force.
async fn reload<T>(
    service: &AdminService,
    caller: &Caller,
    key: &str,
    read: impl FnOnce(&Conf) -> Result<T, Finding>,
) -> Result<T> {
    service.require_administrator(caller).await?;
    let conf = service.settings.conf.clone();
    let conf = tokio::task::spawn_blocking(move || conf.reload())
        .await
        .map_err(not_reloaded)?
        .map_err(not_reloaded)?;
    let value = read(&conf).map_err(not_reloaded)?;
    service.lock_in_force().refresh(key, &conf);
    Ok(value)
}

fn not_reloaded(cause: impl Display) -> Error {
    Error::NotReloaded { what: "settings", cause: cause.to_string() }
}
