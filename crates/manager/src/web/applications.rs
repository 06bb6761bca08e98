//! Applications, alone and in lists.

use std::sync::atomic::{AtomicUsize, Ordering};

use mohair_lifecycle::{Application, Cluster};
use mohair_model::{ApplicationId, ApplicationState};
use mohair_web::{Error, fields};
use mohair_wire::Exception;
use mohair_wire::proto::{FinalApplicationStatus, GetApplicationsRequest, YarnApplicationState};

use super::app_info::AppInfo;
use super::values::{every, named};
use super::{Answer, Call};
use crate::core::{State, Wait, in_background};
use crate::history::Wanted;
use crate::refusal::remote;
use crate::reports;
use crate::services::queries::{ends, passes};

/// Finding why an application waits takes the core's time, so a list says it only for the first ones.
const EXPLAINED_MAX: usize = 100;

impl Call {
    /// Reads one application on the core's thread.
    pub(super) async fn look_at<T: Send + 'static>(
        &self,
        id: ApplicationId,
        look: impl FnOnce(&Application, &Cluster) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let look = move |State { cluster, .. }: &mut State| {
            Ok(look(cluster.application(id).map_err(remote)?, cluster))
        };
        self.context.with_application(id, Wait::ToTell, look).await.map_err(|error| match error.exception {
            Exception::ApplicationNotFound => Error::not_found(format!("app with id: {id} not found")),
            _ => error.into(),
        })
    }

    /// The same, for what only those may see who may view it.
    pub(super) async fn view<T: Send + 'static>(
        &self,
        id: ApplicationId,
        look: impl FnOnce(&Application, &Cluster) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let rights = self.rights().await?;
        Ok(self
            .look_at(id, move |app, cluster| rights.require_view(app, cluster).map(|()| look(app, cluster)))
            .await??)
    }

    pub(super) async fn app_info(&self, id: ApplicationId) -> Result<AppInfo, Error> {
        let (links, rights) = (self.context.links.clone(), self.rights().await?);
        self.look_at(id, move |app, cluster| AppInfo::of(app, cluster, &links, &rights, true)).await
    }

    pub(super) async fn application(&self, id: ApplicationId) -> Answer {
        let described =
            self.app_info(id).await?.describe(&self.context.types, &self.request.params("deSelects"));
        Ok(self.format.wrapped("app", described))
    }

    pub(super) async fn state(&self, id: ApplicationId) -> Answer {
        let state = self.look_at(id, |app, _| reports::state_of(app)).await?;
        Ok(self.format.bare("appstate", fields! { "state": state.as_str_name() }))
    }

    pub(super) async fn queue(&self, id: ApplicationId) -> Answer {
        let queue = self.look_at(id, |app, _| app.queue.clone()).await?;
        Ok(self.format.bare("appqueue", fields! { "queue": &queue }))
    }

    pub(super) async fn priority(&self, id: ApplicationId) -> Answer {
        let priority = self.look_at(id, |app, _| app.priority).await?;
        Ok(self.format.bare("applicationpriority", fields! { "priority": priority }))
    }

    pub(super) async fn timeouts(&self, id: ApplicationId) -> Answer {
        Ok(self.format.wrapped("timeouts", self.app_info(id).await?.timeouts()))
    }

    pub(super) async fn applications(&self) -> Answer {
        let (filter, links) = (self.filter()?, self.context.links.clone());
        let limit = match self.request.number::<usize>("limit")? {
            Some(0) => return Err(Error::bad_request("limit must be above 0")),
            limit => limit,
        };
        let status = self.request.param("finalStatus");
        let status = status.map(|text| named(&text, FinalApplicationStatus::as_str_name)).transpose()?;
        let (queue, ended) = (filter.queues.first().cloned(), ends(&filter));
        let rights = self.rights().await?;
        let is_listed = self.context.listable(&rights, false).await?;
        let passes = move |app: &Application| {
            passes(app, &filter, "")
                && is_listed(app)
                && status.is_none_or(|status| status == app.final_status.into())
        };
        let waiting = AtomicUsize::new(0);
        let copy = move |app: &Application, cluster: &Cluster| {
            let is_explained = app.state == ApplicationState::Accepted
                && waiting.fetch_add(1, Ordering::Relaxed) < EXPLAINED_MAX;
            AppInfo::of(app, cluster, &links, &rights, is_explained)
        };
        let found = self.context.list(Wanted { passes, ended, limit }, copy).await?;
        // A queue made on demand may have gone, and left its applications.
        if let Some(queue) = queue.filter(|_| found.is_empty()) {
            let unknown = Error::bad_request(format!("Unknown queue: {queue}"));
            self.context
                .core
                .with(move |state| Ok(state.cluster.scheduler().queue(&queue)))
                .await?
                .ok_or(unknown)?;
        }
        let (format, types) = (self.format, self.context.types.clone());
        let (left_out, count) = (self.request.params("deSelects"), found.len());
        let write =
            move || format.list("apps", "app", found.iter().map(|app| app.describe(&types, &left_out)));
        Ok(in_background(count, write).await?)
    }

    fn filter(&self) -> Result<GetApplicationsRequest, Error> {
        let request = &self.request;
        let span = |name: &str| {
            let [begin, end] = ["Begin", "End"].map(|edge| request.number::<i64>(&format!("{name}{edge}")));
            let (begin, end) = (begin?, end?);
            if (0..=end.unwrap_or(i64::MAX)).contains(&begin.unwrap_or(0)) {
                return Ok((begin, end));
            }
            Err(Error::bad_request(format!("{name}Begin must lie between 0 and {name}End")))
        };
        let ((start_begin, start_end), (finish_begin, finish_end)) =
            (span("startedTime")?, span("finishedTime")?);
        Ok(GetApplicationsRequest {
            application_types: request.params("applicationTypes"),
            application_states: self.states()?.into_iter().map(i32::from).collect(),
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

    fn states(&self) -> Result<Vec<YarnApplicationState>, Error> {
        let names = [self.request.params("states"), self.request.params("state")].concat();
        names.iter().map(|text| named(text, YarnApplicationState::as_str_name)).collect()
    }

    pub(super) async fn statistics(&self) -> Answer {
        let (wanted, kinds) = (self.states()?, self.request.params("applicationTypes"));
        let kind = match &kinds[..] {
            [] => "*".to_owned(),
            [kind] => kind.to_lowercase(),
            _ => return Err(Error::bad_request("applicationTypes may name only one type here")),
        };
        let of_kind = kind.clone();
        let passes = move |app: &Application| of_kind == "*" || app.spec.kind.eq_ignore_ascii_case(&of_kind);
        let all = Wanted { passes, ended: ends(&GetApplicationsRequest::default()), limit: None };
        let states = self.context.list(all, |app, _| reports::state_of(app)).await?;
        let item = |state: YarnApplicationState| {
            let count = states.iter().filter(|&&other| other == state).count();
            fields! { "state": state.as_str_name(), "type": &kind, "count": count }
        };
        let items = every().filter(|state| wanted.is_empty() || wanted.contains(state)).map(item);
        Ok(self.format.list("appStatInfo", "statItem", items))
    }
}
