//! `yarn application`: lists, shows, kills, moves and changes applications.

use std::collections::BTreeSet;

use anyhow::Context;
use mohair_client::proto::*;
use mohair_model::{ApplicationId, ResourceTypes};
use mohair_wire::{Exception, methods};
use serde_json::{Value, json};

use super::java_text::{self, ABSENT, hash_order, id_or_absent, id_text, or_null, unprefixed};
use super::options::items;
use super::output::{FieldList, Table, cell};
use super::session::{Outcome, Session, has_ended, refuse_name};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// List the applications that have not ended
    #[arg(long, group = "action")]
    list: bool,
    /// With -list: only these states, or ALL
    #[arg(long = "appStates", value_name = "STATES", num_args = 1.., value_delimiter = ',')]
    states: Vec<String>,
    /// With -list: only these types, such as SPARK,MAPREDUCE
    #[arg(long = "appTypes", value_name = "TYPES", num_args = 1.., value_delimiter = ',')]
    types: Vec<String>,
    /// With -list: only those with one of these tags
    #[arg(long = "appTags", value_name = "TAGS", num_args = 1.., value_delimiter = ',')]
    tags: Vec<String>,
    /// Show one application
    #[arg(long, group = "action", value_name = "APP_ID")]
    status: Option<String>,
    /// Kill applications
    #[arg(long, group = "action", value_name = "APP_ID", num_args = 1..)]
    kill: Vec<ApplicationId>,
    /// Move an application to the queue named by -queue
    #[arg(long = "movetoqueue", group = "action", value_name = "APP_ID", requires = "queue")]
    moved: Option<ApplicationId>,
    /// With -movetoqueue: where to
    #[arg(long)]
    queue: Option<String>,
    /// The application for the next three options
    #[arg(long = "appId", value_name = "APP_ID")]
    id: Option<ApplicationId>,
    /// Move it to this queue
    #[arg(long = "changeQueue", group = "action", value_name = "QUEUE", requires = "id")]
    new_queue: Option<String>,
    /// Set its priority. Higher goes first
    #[arg(long = "updatePriority", group = "action", requires = "id", allow_negative_numbers = true)]
    priority: Option<i32>,
    /// Have it killed this many seconds from now
    #[arg(long = "updateLifetime", group = "action", value_name = "SECONDS", requires = "id")]
    #[arg(allow_negative_numbers = true)]
    lifetime_s: Option<i64>,
}

pub async fn execute(args: Args, session: &Session) -> anyhow::Result<Outcome> {
    match args {
        Args { list: true, .. } => list(&args, session).await,
        Args { status: Some(id), .. } => match id.parse() {
            Ok(id) => status(id, session).await,
            Err(error) => Ok(refuse_name(error)),
        },
        Args { kill: ids, .. } if !ids.is_empty() => kill(&ids, session).await,
        Args { moved: Some(id), queue: Some(queue), .. }
        | Args { id: Some(id), new_queue: Some(queue), .. } => change_queue(id, &queue, session).await,
        Args { id: Some(id), priority: Some(priority), .. } => set_priority(id, priority, session).await,
        Args { id: Some(id), lifetime_s: Some(seconds), .. } => set_lifetime(id, seconds, session).await,
        _ => Ok(Outcome::NoAction),
    }
}

/// Parses `-appStates`. The error is the word that names no state.
fn wanted_states(words: &[String]) -> Result<BTreeSet<YarnApplicationState>, &str> {
    use YarnApplicationState::{Accepted, Running, Submitted};
    let mut states = BTreeSet::new();
    for word in items(words) {
        if word.eq_ignore_ascii_case("ALL") {
            return Ok(all_states().collect());
        }
        states.insert(YarnApplicationState::from_str_name(&word.to_uppercase()).ok_or(word)?);
    }
    Ok(if states.is_empty() { [Submitted, Accepted, Running].into() } else { states })
}

fn all_states() -> impl Iterator<Item = YarnApplicationState> {
    (1..).map_while(|number| number.try_into().ok())
}

fn names(states: impl IntoIterator<Item = YarnApplicationState>) -> Vec<&'static str> {
    states.into_iter().map(|state| state.as_str_name()).collect()
}

async fn list(args: &Args, session: &Session) -> anyhow::Result<Outcome> {
    let states = match wanted_states(&args.states) {
        Ok(states) => states,
        Err(word) => {
            session.out.say(format!("The application state {word} is invalid."))?;
            let valid = names(all_states()).join(",");
            return session
                .refuse(format!("The valid application state can be one of the following: ALL,{valid}"));
        }
    };
    let types = hash_order(items(&args.types).map(str::to_uppercase));
    let tags = hash_order(items(&args.tags));
    let filter = GetApplicationsRequest {
        application_types: types.clone(),
        application_states: states.iter().map(|&state| state.into()).collect(),
        application_tags: tags.iter().map(|tag| tag.to_lowercase()).collect(),
        ..Default::default()
    };
    let apps = session.client.applications(filter).await?;

    let types = types.join(", ");
    let states = names(states).join(", ");
    let tags = tags.join(", ");
    let filter = format!("application-types: [{types}], states: [{states}] and tags: [{tags}]");
    let mut table = Table::new(
        format!("Total number of applications ({filter}):{}", apps.len()),
        [
            ("Application-Id", 30),
            ("Application-Name", 20),
            ("Application-Type", 20),
            ("User", 10),
            ("Queue", 10),
            ("State", 18),
            ("Final-State", 18),
            ("Progress", 15),
            ("Tracking-URL", 35),
        ],
    );
    for app in &apps {
        table.row([
            &id_or_absent(&app.application_id),
            &app.name(),
            &app.application_type(),
            &app.user(),
            &app.queue(),
            &app.yarn_application_state().as_str_name(),
            &final_status(app),
            &java_text::progress(app.progress()),
            &or_null(&app.original_tracking_url),
        ]);
    }
    session.out.show(&table.text, apps.iter().map(to_json).collect())?;
    Ok(Outcome::Done)
}

async fn status(id: ApplicationId, session: &Session) -> anyhow::Result<Outcome> {
    let app = match session.client.report(id).await {
        Ok(app) => app,
        Err(error) => return session.refuse_unknown(error, "Application", id),
    };
    let types = mohair_conf::resource_types(&session.conf)?;
    let [allocated, preempted] = match &app.app_resource_usage {
        Some(usage) => [
            resource_seconds(
                [usage.memory_seconds(), usage.vcore_seconds()],
                &usage.application_resource_usage_map,
                &types,
            ),
            resource_seconds(
                [usage.preempted_memory_seconds(), usage.preempted_vcore_seconds()],
                &usage.application_preempted_resource_usage_map,
                &types,
            ),
        ],
        None => [ABSENT; 2].map(str::to_owned),
    };
    let mut report = FieldList::new("Application Report : ")
        .field("Application-Id", id)
        .field("Application-Name", app.name())
        .field("Application-Type", app.application_type())
        .field("User", app.user())
        .field("Queue", app.queue())
        .field("Application Priority", json!(app.priority.map(|priority| priority.priority())))
        .field("Start-Time", app.start_time())
        .field("Finish-Time", app.finish_time())
        .field("Progress", java_text::progress(app.progress()))
        .field("State", app.yarn_application_state().as_str_name())
        .field("Final-State", final_status(&app))
        .field("Tracking-URL", or_null(&app.original_tracking_url))
        .field("RPC Port", app.rpc_port())
        .field("AM Host", or_null(&app.host))
        .field("Aggregate Resource Allocation", allocated)
        .field("Aggregate Resource Preempted", preempted)
        .field("Log Aggregation Status", aggregation(&app).unwrap_or(ABSENT))
        .lines("Diagnostics", or_null(&app.diagnostics))
        .field("Unmanaged Application", app.unmanaged_application())
        .field("Application Node Label Expression", or_null(&app.app_node_label_expression))
        .field("AM container Node Label Expression", or_null(&app.am_node_label_expression));
    if let Some(lifetime) = lifetime(&app) {
        let end = cell(lifetime.expire_time());
        let left = lifetime.remaining_time();
        report = report
            .lines("TimeoutType", &format!("LIFETIME\tExpiryTime : {end}\tRemainingTime : {left}seconds"));
    }
    session.out.show(&(report.0 + "\n"), to_json(&app))?;
    Ok(Outcome::Done)
}

fn resource_seconds([memory, vcores]: [i64; 2], by_type: &[StringLongMap], types: &ResourceTypes) -> String {
    let mut parts = vec![format!("{memory} MB-seconds"), format!("{vcores} vcore-seconds")];
    for name in hash_order(by_type.iter().map(|entry| &entry.key)) {
        let unit = types.index_of(&name).map_or("", |index| types[index].unit().symbol());
        let entry = by_type.iter().find(|entry| entry.key == name && java_text::is_custom(&name));
        parts.extend(entry.map(|entry| format!("{} {name}-{unit}seconds", entry.value)));
    }
    parts.join(", ")
}

fn final_status(app: &ApplicationReport) -> &'static str {
    unprefixed(app.final_application_status().as_str_name())
}

fn aggregation(app: &ApplicationReport) -> Option<&'static str> {
    app.log_aggregation_status.map(|_| unprefixed(app.log_aggregation_status().as_str_name()))
}

fn lifetime(app: &ApplicationReport) -> Option<&ApplicationTimeout> {
    app.app_timeouts.first()?.application_timeout.as_ref()
}

fn to_json(app: &ApplicationReport) -> Value {
    let usage = app.app_resource_usage.clone().unwrap_or_default();
    json!({
        "id": id_text(&app.application_id),
        "name": app.name,
        "applicationType": app.application_type,
        "tags": app.application_tags,
        "user": app.user,
        "queue": app.queue,
        "priority": app.priority.map(|priority| priority.priority()),
        "state": app.yarn_application_state().as_str_name(),
        "finalStatus": final_status(app),
        "progress": app.progress() * 100.0,
        "diagnostics": app.diagnostics,
        "startedTime": app.start_time(),
        "finishedTime": app.finish_time(),
        "expiryTime": lifetime(app).map(|timeout| timeout.expire_time()),
        "trackingUrl": app.original_tracking_url,
        "currentAttemptId": id_text(&app.current_application_attempt_id),
        "unmanagedApplication": app.unmanaged_application(),
        "logAggregationStatus": aggregation(app),
        "runningContainers": usage.num_used_containers().max(0),
        "allocated": java_text::resource_json(&usage.used_resources),
        "memorySeconds": usage.memory_seconds(),
        "vcoreSeconds": usage.vcore_seconds(),
    })
}

/// Kills the applications. As in Hadoop, the command succeeds if any of them exists.
async fn kill(ids: &[ApplicationId], Session { client, out, .. }: &Session) -> anyhow::Result<Outcome> {
    let mut results = Vec::new();
    for &id in ids {
        match client.report(id).await {
            Err(error) if error.exception() == Some(Exception::ApplicationNotFound) => {
                out.say(format!("Application with id '{id}' doesn't exist in RM."))?;
            }
            report => {
                let is_live = !has_ended(&report?);
                if is_live {
                    out.say(format!("Killing application {id}"))?;
                    client.kill(id, None).await?;
                } else {
                    out.say(format!("Application {id} has already finished "))?;
                }
                results.push(json!({ "id": id.to_string(), "killed": is_live }));
            }
        }
    }
    if results.is_empty() {
        return Ok(Outcome::Refused);
    }
    out.show_json(results.into())?;
    Ok(Outcome::Done)
}

async fn change_queue(id: ApplicationId, queue: &str, session: &Session) -> anyhow::Result<Outcome> {
    let Session { client, out, .. } = session;
    let is_live = !has_ended(&client.report(id).await?);
    if is_live {
        out.say(format!("Moving application {id} to queue {queue}"))?;
        client.move_to_queue(id, queue).await?;
        out.say("Successfully completed move.")?;
    } else {
        out.say(format!("Application {id} has already finished "))?;
    }
    out.show_json(json!({ "id": id.to_string(), "moved": is_live }))?;
    Ok(Outcome::Done)
}

async fn set_priority(id: ApplicationId, wanted: i32, session: &Session) -> anyhow::Result<Outcome> {
    session.out.say(format!("Updating priority of an application {id}"))?;
    let priority = session.client.set_priority(id, wanted).await?;
    let text = if priority == wanted {
        format!("Successfully updated the application {id} with priority '{priority}'")
    } else {
        format!(
            "Updated priority of an application  {id} to cluster max priority OR keeping old priority as \
             application is in final states"
        )
    };
    session.out.show(&text, json!({ "id": id.to_string(), "priority": priority }))?;
    Ok(Outcome::Done)
}

async fn set_lifetime(id: ApplicationId, seconds: i64, session: &Session) -> anyhow::Result<Outcome> {
    let end = jiff::Timestamp::now().checked_add(jiff::SignedDuration::from_secs(seconds));
    let end = end.ok().with_context(|| format!("{seconds} seconds from now is beyond the calendar"))?;
    let wanted = java_text::local_time(end.as_millisecond(), "%Y-%m-%dT%H:%M:%S%.3f%z");
    session.out.say(format!("Updating timeout for given timeoutType: LIFETIME of an application {id}"))?;
    let timeout = ApplicationUpdateTimeoutMap {
        application_timeout_type: Some(ApplicationTimeoutType::AppTimeoutLifetime.into()),
        expire_time: Some(wanted.clone()),
    };
    let request =
        UpdateApplicationTimeoutsRequest { application_id: id.into(), application_timeouts: vec![timeout] };
    let reply = session.client.call(methods::UPDATE_TIMEOUTS, request).await?;
    let granted = reply.application_timeouts.first().context("the reply names no lifetime")?.expire_time();
    let text = if granted == wanted {
        format!("Successfully updated LIFETIME of an application {id}. New expiry time is {granted}")
    } else {
        format!(
            "Updated lifetime of an application  {id} to queue max/default lifetime. New expiry time is {granted}"
        )
    };
    session.out.show(&text, json!({ "id": id.to_string(), "expiryTime": granted }))?;
    Ok(Outcome::Done)
}
