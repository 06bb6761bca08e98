//! Reading single settings again, on an administrator's word. A bad file changes nothing.

use std::fmt::Display;

use mohair_conf::{Conf, Finding};
use mohair_web::AclSettings;
use mohair_wire::proto::*;
use mohair_wire::{Exception, RemoteError};

use super::{Context, Reply};
use crate::access::Caller;
use crate::core::State;

/// Reads the setting `key` from the files as they are now.
async fn fresh<T>(
    context: &Context,
    caller: &Caller,
    key: &str,
    read: impl FnOnce(&Conf) -> Result<T, Finding>,
) -> Reply<T> {
    context.require_administrator(caller).await?;
    let conf = context.settings.conf.clone();
    let conf = tokio::task::spawn_blocking(move || conf.reload()).await.map_err(kept)?.map_err(kept)?;
    read(&conf).map_err(kept).inspect(|_| context.pages.in_force().refresh(key, &conf))
}

fn kept(why: impl Display) -> RemoteError {
    Exception::Yarn.with(format!("The settings stay as they were: {why}"))
}

pub async fn groups(
    context: Context,
    caller: Caller,
    _: RefreshUserToGroupsMappingsRequest,
) -> Reply<RefreshUserToGroupsMappingsResponse> {
    let key = "hadoop.user.group.static.mapping.overrides";
    context.groups.start_afresh(fresh(&context, &caller, key, AclSettings::from_conf).await?.static_groups);
    Ok(RefreshUserToGroupsMappingsResponse {})
}

/// Whether ACLs are on at all is settled at start-up, as in Hadoop.
pub async fn administrators(
    context: Context,
    caller: Caller,
    _: RefreshAdminAclsRequest,
) -> Reply<RefreshAdminAclsResponse> {
    let acls = fresh(&context, &caller, "yarn.admin.acl", AclSettings::from_conf).await?;
    *context.administrators.write().await = acls.administrators;
    Ok(RefreshAdminAclsResponse {})
}

pub async fn priority_max(
    context: Context,
    caller: Caller,
    _: RefreshClusterMaxPriorityRequest,
) -> Reply<RefreshClusterMaxPriorityResponse> {
    let key = "yarn.cluster.max-application-priority";
    let priority_max = fresh(&context, &caller, key, |conf| conf.get(key)).await?.value;
    let apply = move |State { cluster, .. }: &mut State| {
        let mut policy = cluster.scheduler().policy().clone();
        policy.priority_max = priority_max;
        cluster.change_scheduler(|scheduler| scheduler.reconfigure(policy)).map_err(kept)
    };
    context.core.with(apply).await.map(|()| RefreshClusterMaxPriorityResponse {})
}
