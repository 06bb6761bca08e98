//! Submits applications and changes them, after checking that the caller may.

use mohair_auth::{Caller, Operation};
use mohair_lifecycle::{Cluster, Refusal};
use mohair_model::{ApplicationId, Resources, printable};
use mohair_wire::proto::ApplicationSubmissionContext;

use super::{ClientService, submission};
use crate::access::ApplicationRights;
use crate::core::{CoreState, MasterSpec, WaitFor};
use crate::error::{Error, Result};

impl ClientService {
    /// Returns an id to submit an application under, and the size of the largest container allowed.
    pub async fn new_application(&self) -> Result<(ApplicationId, Resources)> {
        let issue = |CoreState { cluster, .. }: &mut CoreState| {
            Ok((cluster.new_application_id(), cluster.scheduler().maximum_allocation(None)))
        };
        self.core.run(WaitFor::Nothing, issue).await
    }

    /// Returns once the application is stored. Submitting it a second time changes nothing.
    pub async fn submit(&self, caller: &Caller, mut submitted: ApplicationSubmissionContext) -> Result<()> {
        let groups = self.authorizer.groups_of(&caller.user).await;
        let spec = submission::read(&submitted, &caller.user, groups, &self.settings)?;
        let id = spec.submission.id;
        let master_spec = MasterSpec::new(submitted.am_container_spec.take().unwrap_or_default());
        let commits = self.core.commits();
        let outage = commits.failure().or_else(|| self.applications.disk_shortage());
        let submit = move |state: &mut CoreState| {
            if let Some(cause) = outage.filter(|_| state.cluster.application(id).is_err()) {
                return Err(Error::SubmissionNotStored { id, cause });
            }
            let is_new = state.submit(spec, master_spec)?;
            Ok((is_new, state.store.latest_commit()))
        };
        // The commit is awaited separately, because a new application whose commit fails must also be killed.
        let (is_new, commit) = self.applications.change(id, WaitFor::CommitOrOutage, submit).await?;
        let stored = commits.until_stored_or_outage(commit).await;
        if let Some(cause) = commits.failure().filter(|_| is_new && stored.is_err()) {
            // The submitter hears of a failure, so the application must not run once the store works again.
            let error = Error::SubmissionNotStored { id, cause };
            let diagnostics = error.to_string();
            self.core.run(WaitFor::Nothing, move |state| Ok(state.cluster.kill(id, diagnostics)?)).await?;
            return Err(error);
        }
        stored?;
        if is_new {
            tracing::info!(user = %printable(&caller.user), name = ?submitted.application_name(), "{id} was submitted");
        }
        Ok(())
    }

    /// Kills an application. `message` is added to its diagnostics unless it is blank.
    pub async fn kill(&self, caller: &Caller, id: ApplicationId, message: &str) -> Result<()> {
        let mut diagnostics =
            format!("Application {id} was killed by user {} at {}", caller.user, caller.address);
        if !message.trim().is_empty() {
            diagnostics += &format!(" with diagnostic message: {}", message.trim());
        }
        self.modify(caller, id, move |cluster| cluster.kill(id, diagnostics)).await
    }

    pub async fn move_application(&self, caller: &Caller, id: ApplicationId, queue: String) -> Result<()> {
        let rights = self.rights(caller).await;
        let transfer = move |CoreState { cluster, .. }: &mut CoreState| {
            rights.require(Operation::Modify, cluster.application(id)?, cluster)?;
            if cluster.scheduler().queue_rights(&rights.user, &rights.groups, &queue) == Some((false, false))
            {
                return Err(Error::MoveForbidden { user: rights.user, queue, id });
            }
            Ok(cluster.move_application(id, &queue)?)
        };
        self.applications.change(id, WaitFor::Commit, transfer).await
    }

    /// Returns the priority that the application has afterwards, which may differ from `priority`.
    pub async fn set_priority(&self, caller: &Caller, id: ApplicationId, priority: i32) -> Result<i32> {
        self.modify(caller, id, move |cluster| cluster.set_priority(id, priority)).await
    }

    /// Runs `change` if the caller may modify application `id`, and returns once the change is stored.
    pub(super) async fn modify<T: Send + 'static>(
        &self,
        caller: &Caller,
        id: ApplicationId,
        change: impl FnOnce(&mut Cluster) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T> {
        let rights = self.rights(caller).await;
        let checked = move |CoreState { cluster, .. }: &mut CoreState| {
            rights.require(Operation::Modify, cluster.application(id)?, cluster)?;
            Ok(change(cluster)?)
        };
        self.applications.change(id, WaitFor::Commit, checked).await
    }
}
