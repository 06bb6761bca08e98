//! Hadoop's filter for lists of applications, which RPC and REST share.

use std::ops::RangeInclusive;

use mohair_lifecycle::Application;
use mohair_model::Timestamp;
use mohair_wire::proto::{ApplicationsRequestScope, GetApplicationsRequest, YarnApplicationState};

use crate::reports;

/// Returns the end times that a finished application needs to match `filter`, or `None` if none can match.
pub fn end_times(filter: &GetApplicationsRequest) -> Option<RangeInclusive<Timestamp>> {
    use YarnApplicationState::{Failed, Finished, Killed};
    let is_final = |state| matches!(state, Finished | Failed | Killed);
    let first = filter.finish_begin.max(filter.start_begin).unwrap_or(0);
    (filter.application_states.is_empty() || filter.application_states().any(is_final))
        .then(|| Timestamp(first)..=Timestamp(filter.finish_end.unwrap_or(i64::MAX)))
}

/// `caller` matters only to a filter for the caller's own applications.
pub fn matches(app: &Application, filter: &GetApplicationsRequest, caller: &str) -> bool {
    let within = |time: i64, from: Option<i64>, to: Option<i64>| {
        (from.unwrap_or(0)..=to.unwrap_or(i64::MAX)).contains(&time)
    };
    let is_in = |queue: &String| {
        *app.queue == **queue || app.queue.strip_suffix(queue).is_some_and(|parent| parent.ends_with('.'))
    };
    let submission = &app.spec.submission;
    is_empty_or_any(&filter.application_types, |kind| kind.eq_ignore_ascii_case(&app.spec.kind))
        && is_empty_or_any(&filter.application_states, |&state| state == reports::state_of(app) as i32)
        && is_empty_or_any(&filter.users, |user| user == app.user())
        && is_empty_or_any(&filter.queues, is_in)
        && is_empty_or_any(&filter.application_tags, |tag| submission.tags.contains(&tag.to_lowercase()))
        && within(app.submitted.0, filter.start_begin, filter.start_end)
        && within(app.ended.unwrap_or_default().0, filter.finish_begin, filter.finish_end)
        && filter.name.as_ref().is_none_or(|name| *name == submission.name)
        && (filter.scope() != ApplicationsRequestScope::Own || app.user() == caller)
}

fn is_empty_or_any<T>(wanted: &[T], matches: impl Fn(&T) -> bool) -> bool {
    wanted.is_empty() || wanted.iter().any(matches)
}
