//! Reports of applications and attempts.

use mohair_lifecycle::{Application, Attempt, Cluster, Registration};
use mohair_model::{ApplicationState, AttemptState, Resources, Timestamp};
use mohair_wire::proto::*;

use super::count;
use crate::links::Links;

/// What Hadoop writes in place of a missing host or URL.
pub const ABSENT: &str = "N/A";

pub fn state_of(app: &Application) -> YarnApplicationState {
    match app.state {
        ApplicationState::Accepted => YarnApplicationState::Accepted,
        ApplicationState::Running => YarnApplicationState::Running,
        ApplicationState::Finished => YarnApplicationState::Finished,
        ApplicationState::Failed => YarnApplicationState::Failed,
        ApplicationState::Killed => YarnApplicationState::Killed,
    }
}

/// The report lacks the reason for a wait, which takes work to find, and the token of an unmanaged master.
pub fn application(app: &Application, cluster: &Cluster, links: &Links) -> ApplicationReport {
    let submission = &app.spec.submission;
    let current = app.attempt();
    let (host, port) = address(current);
    let [url, original_url] = urls(current, app, links);
    ApplicationReport {
        application_id: Some(app.id().into()),
        user: Some(submission.user.clone()),
        queue: Some(app.queue.to_string()),
        name: Some(submission.name.clone()),
        host: Some(host),
        rpc_port: Some(port),
        yarn_application_state: Some(state_of(app).into()),
        tracking_url: Some(url),
        original_tracking_url: Some(original_url),
        diagnostics: Some(app.diagnostics.clone()),
        submit_time: Some(app.submitted.0),
        start_time: Some(app.submitted.0),
        launch_time: Some(app.launched.unwrap_or_default().0),
        finish_time: Some(app.ended.unwrap_or_default().0),
        final_application_status: Some(FinalApplicationStatus::from(app.final_status).into()),
        app_resource_usage: Some(usage(app, cluster)),
        current_application_attempt_id: Some(
            current.map_or(no_attempt(Some(app.id().into())), |attempt| attempt.id.into()),
        ),
        progress: Some(if app.state.is_final() {
            1.0
        } else {
            current.map_or(0.0, |attempt| attempt.progress)
        }),
        application_type: Some(app.spec.kind.clone()),
        am_rm_token: None,
        application_tags: submission.tags.clone(),
        log_aggregation_status: Some(super::logs::status_of(cluster.log_upload(app)).into()),
        unmanaged_application: Some(app.is_unmanaged()),
        priority: Some(app.priority.into()),
        app_node_label_expression: Some(label(submission.label.as_deref(), "<Not set>")),
        am_node_label_expression: (submission.master.as_ref()).map(|master| {
            label(master.label.as_deref().or(submission.label.as_deref()), "<DEFAULT_PARTITION>")
        }),
        app_timeouts: vec![lifetime(app, cluster.now())],
    }
}

/// Hadoop's placeholder for the attempt of an application that has none, or whose attempts are hidden.
fn no_attempt(application_id: Option<ApplicationId>) -> ApplicationAttemptId {
    ApplicationAttemptId { application_id, attempt_id: Some(-1) }
}

/// Blanks a report for someone who may not view the application. The placeholders are Hadoop's.
pub fn concealed(report: ApplicationReport) -> ApplicationReport {
    let absent = || Some(ABSENT.to_owned());
    let unknown = || Some(Resource { memory: Some(-1), virtual_cores: Some(-1), ..Default::default() });
    let usage = ApplicationResourceUsageReport {
        num_used_containers: Some(-1),
        num_reserved_containers: Some(-1),
        used_resources: unknown(),
        reserved_resources: unknown(),
        needed_resources: unknown(),
        ..Default::default()
    };
    let attempt = no_attempt(report.application_id);
    ApplicationReport {
        host: absent(),
        rpc_port: Some(-1),
        tracking_url: absent(),
        original_tracking_url: absent(),
        diagnostics: absent(),
        app_resource_usage: Some(usage),
        current_application_attempt_id: Some(attempt),
        progress: Some(0.0),
        log_aggregation_status: None,
        ..report
    }
}

pub fn attempt(attempt: &Attempt, app: &Application, links: &Links) -> ApplicationAttemptReport {
    let state = match attempt.state {
        AttemptState::Scheduled => YarnApplicationAttemptState::AppAttemptScheduled,
        AttemptState::Allocated => YarnApplicationAttemptState::AppAttemptAllocated,
        AttemptState::Launched => YarnApplicationAttemptState::AppAttemptLaunched,
        AttemptState::Running => YarnApplicationAttemptState::AppAttemptRunning,
        AttemptState::Finishing => YarnApplicationAttemptState::AppAttemptFinishing,
        AttemptState::Finished => YarnApplicationAttemptState::AppAttemptFinished,
        AttemptState::Failed => YarnApplicationAttemptState::AppAttemptFailed,
        AttemptState::Killed => YarnApplicationAttemptState::AppAttemptKilled,
    };
    let (host, port) = address(Some(attempt));
    let [url, original_url] = urls(Some(attempt), app, links);
    ApplicationAttemptReport {
        application_attempt_id: Some(attempt.id.into()),
        host: Some(host),
        rpc_port: Some(port),
        tracking_url: Some(url),
        original_tracking_url: Some(original_url),
        diagnostics: Some(attempt.diagnostics.clone()),
        yarn_application_attempt_state: Some(state.into()),
        am_container_id: attempt.master.as_ref().map(|&(container, _)| container.into()),
        start_time: Some(attempt.started.0),
        finish_time: Some(attempt.ended.unwrap_or_default().0),
    }
}

/// The address of the application's own pages, if its master gave one.
pub fn own_url(app: &Application) -> Option<&str> {
    Some(&*registration(app.attempt()?)?.tracking_url).filter(|url| !matches!(*url, "" | ABSENT))
}

/// The master's registration, unless the attempt has failed or was killed, after which its address is stale.
fn registration(attempt: &Attempt) -> Option<&Registration> {
    attempt.registration.as_ref().filter(|_| !has_failed_or_was_killed(attempt))
}

fn has_failed_or_was_killed(attempt: &Attempt) -> bool {
    matches!(attempt.state, AttemptState::Failed | AttemptState::Killed)
}

fn address(attempt: Option<&Attempt>) -> (String, i32) {
    attempt
        .and_then(registration)
        .map_or((ABSENT.to_owned(), -1), |master| (master.host.clone(), master.port))
}

/// Returns the tracking URL and the original tracking URL. As in Hadoop, an unmanaged master is not proxied.
fn urls(attempt: Option<&Attempt>, app: &Application, links: &Links) -> [String; 2] {
    let own = attempt
        .and_then(registration)
        .map(|master| master.tracking_url.clone())
        .filter(|url| !url.is_empty());
    let urls = match attempt {
        Some(attempt) if has_failed_or_was_killed(attempt) => {
            [links.page_of(app.id()), links.page_of(app.id())]
        }
        Some(_) if !app.is_unmanaged() => [links.proxy_to(app.id()).or_else(|| own.clone()), own],
        _ => [own.clone(), own],
    };
    urls.map(|url| url.unwrap_or_else(|| ABSENT.to_owned()))
}

fn label(label: Option<&str>, unset: &str) -> String {
    match label.map(str::trim) {
        None => unset,
        Some("") => "<DEFAULT_PARTITION>",
        Some(label) => label,
    }
    .to_owned()
}

fn usage(app: &Application, cluster: &Cluster) -> ApplicationResourceUsageReport {
    let scheduler = cluster.scheduler();
    let accumulated = &app.accumulated;
    let types = &scheduler.policy().types;
    let (reserved, reserved_count) = scheduler
        .application(app.id())
        .map(|view| (view.reserved, view.reserved_containers))
        .unwrap_or_default();
    let seconds = |unit_ms: &Resources| -> Vec<StringLongMap> {
        let entry = |(index, kind): (usize, &mohair_model::ResourceType)| StringLongMap {
            key: kind.name().to_owned(),
            value: unit_ms.get(index) / kind.scale() / 1000,
        };
        types.iter().map(entry).collect()
    };
    let spent = seconds(&app.charged_ms_until(cluster.now()));
    let preempted = seconds(&accumulated.preempted_ms);
    let percent_of = |whole: Option<Resources>| {
        let whole = whole.map_or(0, |whole| whole.memory_mb());
        if whole > 0 { 100.0 * app.load.charged.memory_mb() as f32 / whole as f32 } else { 0.0 }
    };
    let is_holding = app.load.containers > 0;
    let queue_share = is_holding.then(|| scheduler.fair_share(&app.queue)).flatten();
    let everything = is_holding.then(|| scheduler.labels().swap_remove(0).total);
    ApplicationResourceUsageReport {
        num_used_containers: Some(count(app.load.containers as usize)),
        num_reserved_containers: Some(count(reserved_count)),
        used_resources: Some(Resource::new(&app.load.charged, types)),
        reserved_resources: Some(Resource::new(&reserved, types)),
        needed_resources: Some(Resource::new(&(&app.load.charged + &reserved), types)),
        memory_seconds: Some(spent[mohair_model::MEMORY].value),
        vcore_seconds: Some(spent[mohair_model::VCORES].value),
        queue_usage_percentage: Some(percent_of(queue_share)),
        cluster_usage_percentage: Some(percent_of(everything)),
        preempted_memory_seconds: Some(preempted[mohair_model::MEMORY].value),
        preempted_vcore_seconds: Some(preempted[mohair_model::VCORES].value),
        application_resource_usage_map: spent,
        application_preempted_resource_usage_map: preempted,
    }
}

fn lifetime(app: &Application, now: Timestamp) -> AppTimeoutsMap {
    let kind = ApplicationTimeoutType::AppTimeoutLifetime.into();
    let remaining = |deadline: Timestamp| {
        if app.state.is_final() { 0 } else { deadline.since(now).as_secs().cast_signed() }
    };
    let timeout = ApplicationTimeout {
        application_timeout_type: kind,
        expire_time: Some(app.deadline.and_then(iso_8601).unwrap_or_else(|| "UNLIMITED".to_owned())),
        remaining_time: Some(app.deadline.map_or(-1, remaining)),
    };
    AppTimeoutsMap { application_timeout_type: Some(kind), application_timeout: Some(timeout) }
}

/// Formats a time as Hadoop's `Times.formatISO8601` does, in UTC.
pub fn iso_8601(time: Timestamp) -> Option<String> {
    Some(jiff::Timestamp::from_millisecond(time.0).ok()?.strftime("%Y-%m-%dT%H:%M:%S%.3f+0000").to_string())
}
