//! `yarn container`: lists, shows and signals containers.

use anyhow::Context;
use mohair_client::proto::*;
use mohair_model::{AttemptId, ContainerId};
use mohair_wire::methods;
use serde_json::{Value, json};

use super::java_text::{self, ABSENT, id_or_absent, id_text, or_null, unprefixed};
use super::output::{FieldList, Table};
use super::session::{Outcome, Session, refuse_name};

const SIGNALS: &str = "OUTPUT_THREAD_DUMP, GRACEFUL_SHUTDOWN or FORCEFUL_SHUTDOWN";

#[derive(Debug, clap::Args)]
#[group(multiple = false)]
pub struct Args {
    /// List the live containers of an attempt
    #[arg(long, value_name = "ATTEMPT_ID")]
    list: Option<String>,
    /// Show one container
    #[arg(long, value_name = "CONTAINER_ID")]
    status: Option<ContainerId>,
    #[arg(long, value_names = ["CONTAINER_ID", "SIGNAL"], num_args = 1..=2)]
    #[arg(help = format!("Send a container {SIGNALS}. The first is the default"))]
    signal: Vec<String>,
}

pub async fn execute(args: Args, session: &Session) -> anyhow::Result<Outcome> {
    match (args.list, args.status, args.signal.first()) {
        (Some(id), ..) => match id.parse() {
            Ok(id) => list(id, session).await,
            Err(error) => Ok(refuse_name(error)),
        },
        (_, Some(id), _) => status(id, session).await,
        (.., Some(id)) => {
            signal(id.parse()?, args.signal.get(1).map_or("OUTPUT_THREAD_DUMP", |name| name), session).await
        }
        _ => Ok(Outcome::NoAction),
    }
}

async fn list(id: AttemptId, session: &Session) -> anyhow::Result<Outcome> {
    let request = GetContainersRequest { application_attempt_id: Some(id.into()) };
    let containers = session.client.call(methods::GET_CONTAINERS, request).await?.containers;
    let mut table = Table::new(
        format!("Total number of containers :{}", containers.len()),
        [
            ("Container-Id", 30),
            ("Start Time", 20),
            ("Finish Time", 20),
            ("State", 20),
            ("Host", 20),
            ("Node Http Address", 20),
            ("LOG-URL", 35),
        ],
    );
    let time = |ms| if ms > 0 { java_text::date(ms) } else { ABSENT.to_owned() };
    for container in &containers {
        table.row([
            &id_or_absent(&container.container_id),
            &time(container.creation_time()),
            &time(container.finish_time()),
            &state(container),
            &id_or_absent(&container.node_id),
            &container.node_http_address.as_deref().unwrap_or(ABSENT),
            &or_null(&container.log_url),
        ]);
    }
    session.out.show(&table.text, containers.iter().map(to_json).collect())?;
    Ok(Outcome::Done)
}

async fn status(id: ContainerId, session: &Session) -> anyhow::Result<Outcome> {
    let request = GetContainerReportRequest { container_id: Some(id.into()) };
    let container = match session.client.call(methods::GET_CONTAINER_REPORT, request).await {
        Ok(reply) => reply.container_report.unwrap_or_default(),
        Err(error) => return session.refuse_unknown(error, "Container", id),
    };
    let report = FieldList::new("Container Report : ")
        .field("Container-Id", id)
        .field("Start-Time", container.creation_time())
        .field("Finish-Time", container.finish_time())
        .field("State", state(&container))
        .field("Execution-Type", container.execution_type().as_str_name())
        .field("LOG-URL", or_null(&container.log_url))
        .field("Host", id_or_absent(&container.node_id))
        .field("NodeHttpAddress", container.node_http_address.as_deref().unwrap_or(ABSENT))
        .field("ExposedPorts", container.exposed_ports())
        .lines("Diagnostics", or_null(&container.diagnostics_info));
    session.out.show(&report.0, to_json(&container))?;
    Ok(Outcome::Done)
}

async fn signal(id: ContainerId, name: &str, session: &Session) -> anyhow::Result<Outcome> {
    let command = SignalContainerCommand::from_str_name(name)
        .with_context(|| format!("{name:?} is not a signal; write {SIGNALS}"))?;
    session.out.say(format!("Signalling container {id}"))?;
    let request = SignalContainerRequest { container_id: id.into(), command: command.into() };
    session.client.call(methods::SIGNAL_THROUGH_MANAGER, request).await?;
    session.out.show_json(json!({ "id": id.to_string(), "signal": name }))?;
    Ok(Outcome::Done)
}

fn state(container: &ContainerReport) -> &'static str {
    unprefixed(container.container_state().as_str_name())
}

fn to_json(container: &ContainerReport) -> Value {
    json!({
        "id": id_text(&container.container_id),
        "state": state(container),
        "nodeId": id_text(&container.node_id),
        "nodeHttpAddress": container.node_http_address,
        "logUrl": container.log_url,
        "diagnostics": container.diagnostics_info,
        "startedTime": container.creation_time(),
        "finishedTime": container.finish_time(),
        "allocated": java_text::resource_json(&container.resource),
        "usage": container.usage.map(|usage| json!({
            "cpuMs": usage.cpu_ms(),
            "throttledMs": usage.throttled_ms(),
            "memoryBytes": usage.memory_bytes(),
            "peakMemoryBytes": usage.peak_memory_bytes(),
        })),
    })
}
