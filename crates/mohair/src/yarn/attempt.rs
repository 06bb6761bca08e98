//! `yarn applicationattempt`: lists, shows and fails attempts.

use mohair_client::proto::*;
use mohair_model::{ApplicationId, AttemptId};
use mohair_wire::methods;
use serde_json::{Value, json};

use super::java_text::{id_or_absent, id_text, or_null};
use super::output::{FieldList, Table};
use super::session::{Outcome, Session};

#[derive(Debug, clap::Args)]
#[group(multiple = false)]
pub struct Args {
    /// List the attempts of an application
    #[arg(long, value_name = "APP_ID")]
    list: Option<ApplicationId>,
    /// Show one attempt
    #[arg(long, value_name = "ATTEMPT_ID")]
    status: Option<AttemptId>,
    /// Fail an attempt. The application starts another, if it has any left
    #[arg(long, value_name = "ATTEMPT_ID")]
    fail: Option<AttemptId>,
}

pub async fn execute(args: Args, session: &Session) -> anyhow::Result<Outcome> {
    match args {
        Args { list: Some(id), .. } => list(id, session).await,
        Args { status: Some(id), .. } => status(id, session).await,
        Args { fail: Some(id), .. } => fail(id, session).await,
        _ => Ok(Outcome::NoAction),
    }
}

async fn list(id: ApplicationId, session: &Session) -> anyhow::Result<Outcome> {
    let request = GetApplicationAttemptsRequest { application_id: Some(id.into()) };
    let attempts = session.client.call(methods::GET_ATTEMPTS, request).await?.application_attempts;
    let mut table = Table::new(
        format!("Total number of application attempts :{}", attempts.len()),
        [("ApplicationAttempt-Id", 30), ("State", 20), ("AM-Container-Id", 35), ("Tracking-URL", 35)],
    );
    for attempt in &attempts {
        table.row([
            &id_or_absent(&attempt.application_attempt_id),
            &state(attempt),
            &id_or_absent(&attempt.am_container_id),
            &or_null(&attempt.tracking_url),
        ]);
    }
    session.out.show(&table.text, attempts.iter().map(to_json).collect())?;
    Ok(Outcome::Done)
}

async fn status(id: AttemptId, session: &Session) -> anyhow::Result<Outcome> {
    let request = GetApplicationAttemptReportRequest { application_attempt_id: Some(id.into()) };
    let attempt = match session.client.call(methods::GET_ATTEMPT_REPORT, request).await {
        Ok(reply) => reply.application_attempt_report.unwrap_or_default(),
        Err(error) => return session.refuse_unknown(error, "Application Attempt", id),
    };
    let report = FieldList::new("Application Attempt Report : ")
        .field("ApplicationAttempt-Id", id)
        .field("State", state(&attempt))
        .field("AMContainer", id_or_absent(&attempt.am_container_id))
        .field("Tracking-URL", or_null(&attempt.tracking_url))
        .field("RPC Port", attempt.rpc_port())
        .field("AM Host", or_null(&attempt.host))
        .lines("Diagnostics", or_null(&attempt.diagnostics));
    session.out.show(&report.0, to_json(&attempt))?;
    Ok(Outcome::Done)
}

async fn fail(id: AttemptId, session: &Session) -> anyhow::Result<Outcome> {
    session.out.say(format!("Failing attempt {id} of application {}", id.application))?;
    let request = FailApplicationAttemptRequest { application_attempt_id: Some(id.into()) };
    session.client.call(methods::FAIL_ATTEMPT, request).await?;
    session.out.show_json(json!({ "id": id.to_string() }))?;
    Ok(Outcome::Done)
}

fn state(attempt: &ApplicationAttemptReport) -> &'static str {
    attempt.yarn_application_attempt_state().as_str_name().trim_start_matches("APP_ATTEMPT_")
}

fn to_json(attempt: &ApplicationAttemptReport) -> Value {
    json!({
        "id": id_text(&attempt.application_attempt_id),
        "state": state(attempt),
        "amContainerId": id_text(&attempt.am_container_id),
        "host": attempt.host,
        "rpcPort": attempt.rpc_port(),
        "trackingUrl": attempt.tracking_url,
        "diagnostics": attempt.diagnostics,
        "startedTime": attempt.start_time(),
        "finishedTime": attempt.finish_time(),
    })
}
