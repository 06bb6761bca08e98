//! What a ResourceManager says about its own role.

use mohair_web::{PLAIN_TEXT, StatusCode, build_version, fields, respond};
use mohair_wire::HADOOP_VERSION;

use crate::access::{Answer, RoleCall, redirect_to_active};

/// Load balancers call this, and go by the status code.
pub async fn is_active(RoleCall { site, .. }: RoleCall) -> Answer {
    if site.is_some() {
        return Ok(respond(PLAIN_TEXT, "I am Active!\n".to_owned()));
    }
    let mut response = respond(PLAIN_TEXT, "I am not Active!\n".to_owned());
    *response.status_mut() = StatusCode::METHOD_NOT_ALLOWED;
    Ok(response)
}

/// `/ws/v1/cluster` has the same reply as `/ws/v1/cluster/info`, but as in Hadoop a standby redirects it.
pub async fn info_of_active(call: RoleCall) -> Answer {
    if call.site.is_some() { info(call).await } else { redirect_to_active(&call.role, &call.request) }
}

pub async fn info(RoleCall { role, site, request }: RoleCall) -> Answer {
    let started = site.as_ref().map_or(role.started(), |site| site.service.started()).0;
    let zookeeper = role.settings().zookeeper.as_ref();
    let connection = match zookeeper.and_then(|ensemble| ensemble.peers.as_ref()) {
        None => "ResourceManager HA is not enabled.",
        Some(_) if role.zookeeper_error().is_some() => "DISCONNECTED",
        Some(_) => "CONNECTED",
    };
    let info = fields! {
        "id": started,
        "startedOn": started,
        "state": "STARTED",
        "haState": if site.is_some() { "ACTIVE" } else { "STANDBY" },
        "rmStateStoreName": if zookeeper.is_some() { "mohair-zookeeper" } else { "mohair" },
        "resourceManagerVersion": HADOOP_VERSION,
        "resourceManagerBuildVersion": build_version(),
        "resourceManagerVersionBuiltOn": "",
        "hadoopVersion": HADOOP_VERSION,
        "hadoopBuildVersion": build_version(),
        "hadoopVersionBuiltOn": "",
        "haZooKeeperConnectionState": connection,
    };
    Ok(request.format().wrapped("clusterInfo", info))
}
