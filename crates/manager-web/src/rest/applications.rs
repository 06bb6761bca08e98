//! `/ws/v1/cluster/apps`: single applications, lists and counts.

use std::sync::atomic::{AtomicUsize, Ordering};

use mohair_lifecycle::{Application, Cluster};
use mohair_manager::{Selection, filter, in_background, reports};
use mohair_model::{ApplicationId, ApplicationState};
use mohair_web::{Error, Request, fields};
use mohair_wire::proto::{FinalApplicationStatus, GetApplicationsRequest, YarnApplicationState};

use super::app_info::AppInfo;
use super::values::{every, named};
use crate::access::{Answer, Call, PublicCall, read_application};

/// Finding why an application waits takes the core's time, so a list says it only for the first ones.
const EXPLAINED_MAX: usize = 100;

pub async fn app_info(call: &Call, id: ApplicationId) -> Result<AppInfo, Error> {
    let links = call.site.service.links.clone();
    let rights = call.rights.clone();
    read_application(&call.site, id, move |app, cluster| AppInfo::of(app, cluster, &links, &rights, true))
        .await
}

pub async fn application(call: Call) -> Answer {
    let info = app_info(&call, call.request.path_param("app").parse()?).await?;
    let described = info.describe(call.site.service.settings.types(), &call.request.params("deSelects"));
    Ok(call.request.format().wrapped("app", described))
}

pub async fn state(PublicCall { site, request }: PublicCall) -> Answer {
    let id = request.path_param("app").parse()?;
    let state = read_application(&site, id, |app, _| reports::state_of(app)).await?;
    Ok(request.format().bare("appstate", fields! { "state": state.as_str_name() }))
}

pub async fn queue(PublicCall { site, request }: PublicCall) -> Answer {
    let id = request.path_param("app").parse()?;
    let queue = read_application(&site, id, |app, _| app.queue.clone()).await?;
    Ok(request.format().bare("appqueue", fields! { "queue": &queue }))
}

pub async fn priority(PublicCall { site, request }: PublicCall) -> Answer {
    let id = request.path_param("app").parse()?;
    let priority = read_application(&site, id, |app, _| app.priority).await?;
    Ok(request.format().bare("applicationpriority", fields! { "priority": priority }))
}

pub async fn timeouts(call: Call) -> Answer {
    let info = app_info(&call, call.request.path_param("app").parse()?).await?;
    Ok(call.request.format().wrapped("timeouts", info.timeouts()))
}

pub async fn list(call: Call) -> Answer {
    let wanted = read_filter(&call.request)?;
    let links = call.site.service.links.clone();
    let limit = match call.request.number::<usize>("limit")? {
        Some(0) => return Err(Error::bad_request("limit must be above 0")),
        limit => limit,
    };
    let status = call.request.param("finalStatus");
    let status = status.map(|text| named(&text, FinalApplicationStatus::as_str_name)).transpose()?;
    let queue = wanted.queues.first().cloned();
    let ended = filter::end_times(&wanted);
    let rights = call.rights.clone();
    let is_listed = call.site.service.list_filter(&rights).await?;
    let matches = move |app: &Application| {
        filter::matches(app, &wanted, "")
            && is_listed(app)
            && status.is_none_or(|status| status == app.final_status.into())
    };
    let waiting = AtomicUsize::new(0);
    let copy = move |app: &Application, cluster: &Cluster| {
        let is_explained = app.state == ApplicationState::Accepted
            && waiting.fetch_add(1, Ordering::Relaxed) < EXPLAINED_MAX;
        AppInfo::of(app, cluster, &links, &rights, is_explained)
    };
    let found = call.site.service.applications.list(Selection { matches, ended, limit }, copy).await?;
    // An unknown queue is an error only if nothing was found, because a queue that was made on demand may
    // have gone and left its applications.
    if let Some(queue) = queue.filter(|_| found.is_empty()) {
        let unknown = Error::bad_request(format!("Unknown queue: {queue}"));
        call.site.service.read(move |cluster| cluster.scheduler().queue(&queue)).await?.ok_or(unknown)?;
    }
    let format = call.request.format();
    let types = call.site.service.settings.types().clone();
    let omitted = call.request.params("deSelects");
    let count = found.len();
    let write = move || format.list("apps", "app", found.iter().map(|app| app.describe(&types, &omitted)));
    Ok(in_background(count, write).await?)
}

/// Turns the query's parameters into the filter that RPC clients send.
fn read_filter(request: &Request) -> Result<GetApplicationsRequest, Error> {
    let span = |name: &str| {
        let [begin, end] = ["Begin", "End"].map(|edge| request.number::<i64>(&format!("{name}{edge}")));
        let begin = begin?;
        let end = end?;
        if (0..=end.unwrap_or(i64::MAX)).contains(&begin.unwrap_or(0)) {
            return Ok((begin, end));
        }
        Err(Error::bad_request(format!("{name}Begin must lie between 0 and {name}End")))
    };
    let (start_begin, start_end) = span("startedTime")?;
    let (finish_begin, finish_end) = span("finishedTime")?;
    Ok(GetApplicationsRequest {
        application_types: request.params("applicationTypes"),
        application_states: read_states(request)?.into_iter().map(i32::from).collect(),
        users: request.param("user").into_iter().collect(),
        queues: request.param("queue").into_iter().collect(),
        application_tags: request.params("applicationTags"),
        name: request.param("name"),
        start_begin,
        start_end,
        finish_begin,
        finish_end,
        ..Default::default()
    })
}

fn read_states(request: &Request) -> Result<Vec<YarnApplicationState>, Error> {
    let names = [request.params("states"), request.params("state")].concat();
    names.iter().map(|text| named(text, YarnApplicationState::as_str_name)).collect()
}

pub async fn statistics(call: PublicCall) -> Answer {
    let wanted = read_states(&call.request)?;
    let kinds = call.request.params("applicationTypes");
    let kind = match &kinds[..] {
        [] => "*".to_owned(),
        [kind] => kind.to_lowercase(),
        _ => return Err(Error::bad_request("applicationTypes may name only one type here")),
    };
    let of_kind = kind.clone();
    let matches = move |app: &Application| of_kind == "*" || app.spec.kind.eq_ignore_ascii_case(&of_kind);
    let all =
        Selection { matches, ended: filter::end_times(&GetApplicationsRequest::default()), limit: None };
    let states = call.site.service.applications.list(all, |app, _| reports::state_of(app)).await?;
    let item = |state: YarnApplicationState| {
        let count = states.iter().filter(|&&other| other == state).count();
        fields! { "state": state.as_str_name(), "type": &kind, "count": count }
    };
    let items = every().filter(|state| wanted.is_empty() || wanted.contains(state)).map(item);
    Ok(call.request.format().list("appStatInfo", "statItem", items))
}
