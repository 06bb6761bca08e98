//! What a ResourceManager says of its own role, and where a standby sends everything else.

use mohair_web::header::{self, HeaderValue};
use mohair_web::{
    Error, Method, PLAIN_TEXT, Request, Response, StatusCode, build_version, fields, point_to, respond,
};
use mohair_wire::HADOOP_VERSION;

use super::Answer;
use crate::Context;
use crate::failover::Role;
use crate::links::reachable;

const RETRY_SECONDS: HeaderValue = HeaderValue::from_static("3");

/// `None` for a request that only the active ResourceManager can answer. A standby has no `context`.
pub fn describe(role: &Role, context: Option<&Context>, request: &Request) -> Option<Response> {
    match (request.method(), request.head.uri.path().trim_end_matches('/')) {
        (Method::GET, "/ws/v1/cluster/info") => Some(info(role, context, request)),
        (Method::GET, "/ws/v1/cluster") if context.is_some() => Some(info(role, context, request)),
        (Method::GET, "/isActive") if context.is_some() => {
            Some(respond(PLAIN_TEXT, "I am Active!\n".to_owned()))
        }
        (Method::GET, "/isActive") => {
            let mut response = respond(PLAIN_TEXT, "I am not Active!\n".to_owned());
            *response.status_mut() = StatusCode::METHOD_NOT_ALLOWED;
            Some(response)
        }
        _ => None,
    }
}

/// A 307, so that the method and the body are sent again.
pub fn redirect(role: &Role, request: &Request) -> Answer {
    if let Some(active) = role.active_web_address() {
        let rest = request.head.uri.path_and_query().map(|it| it.as_str()).filter(|it| it.starts_with('/'));
        return point_to(
            StatusCode::TEMPORARY_REDIRECT,
            &format!("http://{}{}", reachable(active), rest.unwrap_or("/")),
        );
    }
    let trouble = role.trouble().map(|trouble| format!(". It {trouble}")).unwrap_or_default();
    let message = format!("{} is a standby, and knows of none that is active{trouble}", role.name());
    if request.head.uri.path().starts_with("/ws/") {
        return Err(Error::new(StatusCode::SERVICE_UNAVAILABLE, message));
    }
    let mut response = respond(PLAIN_TEXT, message + "\n");
    *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
    response.headers_mut().extend([(header::RETRY_AFTER, RETRY_SECONDS), (header::REFRESH, RETRY_SECONDS)]);
    Ok(response)
}

fn info(role: &Role, context: Option<&Context>, request: &Request) -> Response {
    let started = context.map_or(role.started.0, |context| context.tokens.manager_id);
    let zookeeper = role.settings.zookeeper.as_ref();
    let connection = match zookeeper.and_then(|it| it.peers.as_ref()) {
        None => "ResourceManager HA is not enabled.",
        Some(_) if role.trouble().is_some() => "DISCONNECTED",
        Some(_) => "CONNECTED",
    };
    let info = fields! {
        "id": started,
        "startedOn": started,
        "state": "STARTED",
        "haState": if context.is_some() { "ACTIVE" } else { "STANDBY" },
        "rmStateStoreName": if zookeeper.is_some() { "mohair-zookeeper" } else { "mohair" },
        "resourceManagerVersion": HADOOP_VERSION,
        "resourceManagerBuildVersion": build_version(),
        "resourceManagerVersionBuiltOn": "",
        "hadoopVersion": HADOOP_VERSION,
        "hadoopBuildVersion": build_version(),
        "hadoopVersionBuiltOn": "",
        "haZooKeeperConnectionState": connection,
    };
    request.format().wrapped("clusterInfo", info)
}
