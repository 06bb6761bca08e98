//! Shows and changes which ResourceManager of a failover group is active.

use mohair_client::proto::*;
use mohair_client::{Client, Error};
use mohair_conf::Port;
use mohair_model::printable;
use mohair_wire::methods;
use serde_json::json;

use crate::context::tell;
use crate::yarn::session::{Outcome, Session};

/// A request to one ResourceManager of the group.
#[derive(Clone, Copy, Debug)]
pub enum HaRequest {
    State,
    Health,
    Active { is_manual: bool, force_active: bool },
    Standby { is_manual: bool },
}

/// Sends `request` to the ResourceManager `id`. Without failover there is no id, and a lone ResourceManager
/// still reports its state and health.
pub async fn execute(request: HaRequest, id: Option<String>, session: &Session) -> anyhow::Result<Outcome> {
    let option = match request {
        HaRequest::State => "-getServiceState",
        HaRequest::Health => "-checkHealth",
        HaRequest::Active { .. } => "-transitionToActive",
        HaRequest::Standby { .. } => "-transitionToStandby",
    };
    let ids = session.conf.manager_group()?.map(|group| group.ids.value).unwrap_or_default();
    let client = match &id {
        None if ids.is_empty() && matches!(request, HaRequest::State | HaRequest::Health) => {
            session.client.clone()
        }
        _ if ids.is_empty() => return refuse_without_failover(option, session),
        Some(id) if ids.contains(id) => session.client.clone().administering(id)?,
        _ => anyhow::bail!("{option} needs the id of a ResourceManager: one of {}", ids.join(", ")),
    };
    match request {
        HaRequest::State => {
            let state = state_of(&client).await?;
            session.out.show(&state, json!({ "state": state }))?;
            return Ok(Outcome::Done);
        }
        HaRequest::Health => drop(client.call(methods::MONITOR_HEALTH, Default::default()).await?),
        HaRequest::Active { is_manual, force_active } => {
            for other in ids.iter().filter(|&other| !force_active && Some(other) != id.as_ref()) {
                // A ResourceManager that does not answer is no danger, since the new active one waits for its
                // leader lease to expire.
                let state = state_of(&session.client.clone().administering(other)?).await;
                if state.is_ok_and(|state| state == "active") {
                    tell(printable(&format!(
                        "{other} is already active. To make it stand down, add --forceactive"
                    )));
                    return Ok(Outcome::Refused);
                }
            }
            client
                .call(methods::MAKE_ACTIVE, TransitionToActiveRequest { req_info: by_user(is_manual) })
                .await?;
        }
        HaRequest::Standby { is_manual } => {
            client
                .call(methods::MAKE_STANDBY, TransitionToStandbyRequest { req_info: by_user(is_manual) })
                .await?;
        }
    }
    session.out.show_json(json!({}))?;
    Ok(Outcome::Done)
}

pub async fn print_all(session: &Session) -> anyhow::Result<Outcome> {
    let Some(group) = session.conf.manager_group()? else {
        return refuse_without_failover("-getAllServiceState", session);
    };
    let mut queries = Vec::new();
    for id in group.ids.value {
        let client = session.client.clone().administering(&id)?;
        let address = session.conf.manager(Port::Admin, &id)?;
        queries.push((id, address.value.to_string(), tokio::spawn(async move { state_of(&client).await })));
    }
    let mut lines = Vec::new();
    let mut rows = Vec::new();
    for (id, address, answer) in queries {
        let answer = answer.await?.map_err(|error| match error {
            Error::ManagerUnreachable { cause, .. } => cause.to_string(),
            error => error.to_string(),
        });
        let text = answer.clone().unwrap_or_else(|error| format!("Failed to connect: {error}"));
        lines.push(format!("{address:<50} {text:<10}"));
        rows.push(json!({ "id": id, "address": address, "state": answer.as_ref().ok(), "error": answer.as_ref().err() }));
    }
    session.out.show(&lines.join("\n"), rows.into())?;
    Ok(Outcome::Done)
}

fn refuse_without_failover(option: &str, session: &Session) -> anyhow::Result<Outcome> {
    session.refuse(format!("Cannot run {option} when ResourceManager HA is not enabled"))
}

async fn state_of(client: &Client) -> Result<String, Error> {
    let status = client.call(methods::GET_SERVICE_STATUS, Default::default()).await?;
    Ok(status.state().as_str_name().to_lowercase())
}

fn by_user(is_forced: bool) -> HaStateChangeRequestInfo {
    let source =
        if is_forced { HaRequestSource::RequestByUserForced } else { HaRequestSource::RequestByUser };
    HaStateChangeRequestInfo { req_source: source.into() }
}
