//! The calls by which a master keeps a record of its tasks.

use mohair_lifecycle::{Application, Refusal};
use mohair_model::AttemptId;
use mohair_wire::Exception;
use mohair_wire::proto::{
    MohairReadTasksRequest, MohairReadTasksResponse, MohairSaveTasksRequest, MohairSaveTasksResponse,
};

use super::{Context, Reply};
use crate::core::State;
use crate::refusal::remote;
use crate::store::TaskPage;

const PAGES_IN_A_REPLY_MAX: usize = 64;

pub async fn read(
    context: Context,
    attempt: AttemptId,
    request: MohairReadTasksRequest,
) -> Reply<MohairReadTasksResponse> {
    let id = attempt.application;
    let read = move |state: &mut State| {
        let application = application_of(state, attempt)?;
        if !state.tasks.exists(id) {
            // A master creates the record before it registers, so one that registered without it kept none.
            if let Some(earlier) = application.attempts.iter().find(|it| it.registration.is_some()) {
                return Err(Exception::Yarn.with(format!(
                    "There is no record of the tasks that {} ran, so they cannot be told from the rest; \
                     submit what is left as a new job",
                    earlier.id
                )));
            }
            state.tasks.create(id, &mut state.store);
        }
        let pages = state.tasks.pages(id, request.first_page()).take(PAGES_IN_A_REPLY_MAX);
        Ok(pages.cloned().collect::<Vec<_>>())
    };
    let pages = context.core.change(read).await?;
    Ok(MohairReadTasksResponse { pages: pages.iter().map(TaskPage::contents).collect() })
}

pub async fn save(
    context: Context,
    attempt: AttemptId,
    request: MohairSaveTasksRequest,
) -> Reply<MohairSaveTasksResponse> {
    let pages = request.pages.iter().map(TaskPage::new).collect();
    let save = move |state: &mut State| {
        application_of(state, attempt)?;
        let saved = state.tasks.save(attempt.application, pages, &mut state.store);
        saved.map_err(|error| Exception::Yarn.with(error))
    };
    context.core.change(save).await?;
    Ok(MohairSaveTasksResponse {})
}

/// Refuses an attempt that has ended, whose master may still be running beside its successor.
pub(super) fn application_of(state: &State, attempt: AttemptId) -> Reply<&Application> {
    let application = state.cluster.application(attempt.application).ok();
    let is_its_attempt =
        |app: &&Application| app.attempt().is_some_and(|latest| latest.id == attempt && !latest.has_ended());
    application.filter(is_its_attempt).ok_or_else(|| remote(Refusal::UnknownAttempt(attempt)))
}
