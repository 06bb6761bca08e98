//! Which ResourceManager of a failover group is active.

use mohair_client::proto::*;
use mohair_client::{Client, Error};
use mohair_conf::Port;
use mohair_model::printable;
use mohair_wire::methods;
use serde_json::json;

use crate::context::tell;
use crate::yarn::{Outcome, Session};

/// What is wanted of one of them.
#[derive(Clone, Copy, Debug)]
pub enum Order {
    State,
    Health,
    Active { is_manual: bool, may_depose: bool },
    Standby { is_manual: bool },
}

/// Without failover there is no id, and a lone ResourceManager still tells its state and health.
pub async fn execute(order: Order, id: Option<String>, session: &Session) -> anyhow::Result<Outcome> {
    let option = match order {
        Order::State => "-getServiceState",
        Order::Health => "-checkHealth",
        Order::Active { .. } => "-transitionToActive",
        Order::Standby { .. } => "-transitionToStandby",
    };
    let ids = session.conf.manager_group()?.map(|group| group.ids.value).unwrap_or_default();
    let client = match &id {
        None if ids.is_empty() && matches!(order, Order::State | Order::Health) => session.client.clone(),
        _ if ids.is_empty() => return refuse_without_failover(option, session),
        Some(id) if ids.contains(id) => session.client.clone().administering(id)?,
        _ => anyhow::bail!("{option} needs the id of a ResourceManager: one of {}", ids.join(", ")),
    };
    match order {
        Order::State => {
            let state = state_of(&client).await?;
            session.out.show(&state, json!({ "state": state }))?;
            return Ok(Outcome::Done);
        }
        Order::Health => drop(client.call(methods::MONITOR_HEALTH, Default::default()).await?),
        Order::Active { is_manual, may_depose } => {
            for other in ids.iter().filter(|&other| !may_depose && Some(other) != id.as_ref()) {
                // One that does not answer is no danger: its lease is waited for.
                if state_of(&session.client.clone().administering(other)?)
                    .await
                    .is_ok_and(|it| it == "active")
                {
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
        Order::Standby { is_manual } => {
            client
                .call(methods::MAKE_STANDBY, TransitionToStandbyRequest { req_info: by_user(is_manual) })
                .await?;
        }
    }
    session.out.conclude(json!({}))?;
    Ok(Outcome::Done)
}

pub async fn print_all(session: &Session) -> anyhow::Result<Outcome> {
    let Some(group) = session.conf.manager_group()? else {
        return refuse_without_failover("-getAllServiceState", session);
    };
    let mut asked = Vec::new();
    for id in group.ids.value {
        let (client, address) =
            (session.client.clone().administering(&id)?, session.conf.manager(Port::Admin, &id)?);
        asked.push((id, address.value.to_string(), tokio::spawn(async move { state_of(&client).await })));
    }
    let (mut lines, mut rows) = (Vec::new(), Vec::new());
    for (id, address, answer) in asked {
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
