//! The calls by which a master keeps a record of its tasks.

use mohair_lifecycle::{Application, Refusal};
use mohair_model::AttemptId;

use mohair_wire::proto::{
    MohairReadTasksRequest, MohairReadTasksResponse, MohairSaveTasksRequest, MohairSaveTasksResponse,
};

use crate::core::{Core, CoreState, WaitFor};
use crate::error::{Error, Result};
use crate::store::TaskPage;

const PAGES_IN_A_REPLY_MAX: usize = 64;

pub async fn read(
    core: &Core,
    attempt: AttemptId,
    request: MohairReadTasksRequest,
) -> Result<MohairReadTasksResponse> {
    let id = attempt.application;
    let read = move |state: &mut CoreState| {
        let application = application_of(state, attempt)?;
        if !state.tasks.exists(id) {
            // A master creates the record before it registers, so one that registered without it kept none.
            if let Some(earlier) = application.attempts.iter().find(|earlier| earlier.registration.is_some())
            {
                return Err(Error::NoTaskRecord(earlier.id));
            }
            state.tasks.create(id, &mut state.store);
        }
        let pages = state.tasks.pages(id, request.first_page()).take(PAGES_IN_A_REPLY_MAX);
        Ok(pages.cloned().collect::<Vec<_>>())
    };
    let pages = core.run(WaitFor::Commit, read).await?;
    Ok(MohairReadTasksResponse { pages: pages.iter().map(TaskPage::contents).collect() })
}

pub async fn save(
    core: &Core,
    attempt: AttemptId,
    request: MohairSaveTasksRequest,
) -> Result<MohairSaveTasksResponse> {
    let pages = request.pages.iter().map(TaskPage::new).collect();
    let save = move |state: &mut CoreState| {
        application_of(state, attempt)?;
        Ok(state.tasks.save(attempt.application, pages, &mut state.store)?)
    };
    core.run(WaitFor::Commit, save).await?;
    Ok(MohairSaveTasksResponse {})
}

/// Returns the application of a live attempt. An attempt that has ended is refused, because its master may
/// still be running beside its successor.
pub(super) fn application_of(state: &CoreState, attempt: AttemptId) -> Result<&Application> {
    let application = state.cluster.application(attempt.application).ok();
    let is_its_attempt =
        |app: &&Application| app.attempt().is_some_and(|latest| latest.id == attempt && !latest.has_ended());
    application.filter(is_its_attempt).ok_or_else(|| Refusal::UnknownAttempt(attempt).into())
}
