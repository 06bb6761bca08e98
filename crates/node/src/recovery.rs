//! Takes over what the previous run left: its ports, its applications and its containers.
//!
//! The journal and the launcher each know something of a container. The launcher is told of a container only
//! after its launch is in the journal, and forgets it only after its exit is. So a container that neither of
//! them has seen launched has never run, and is safe to launch.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use mohair_isolate::{Files, boot_id};
use mohair_model::{
    Allocation, ApplicationId, ContainerId, Exit, ExitCause, NodeId, ResourceTypes, Timestamp, exit_status,
    plural,
};
use mohair_wire::proto::ContainerLaunchContext;
use prost::Message;

use crate::address::PreviousPorts;
use crate::application::Application;
use crate::container::{RecoveredCacheDir, RecoveredContainer, Runner};
use crate::dirs::{RetainedFiles, Roots};
use crate::logs::ContainerLogs;
use crate::settings::Settings;
use crate::state::{
    ApplicationRecord, ContainerRecord, EndedRecord, LaunchRecord, LiveRecord, Ownership, RecoveredState,
    RunningRecord, Stage,
};
use crate::table::{Admission, ContainerTable};
use crate::tokens::ContainerToken;

/// The work of [`RecoveredState::restore`] while it is under way.
struct Recovery<'a> {
    runner: &'a Arc<Runner>,
    table: &'a Arc<ContainerTable>,
    node: &'a NodeId,
    /// Why the journal cannot prove that a container was never launched, if it cannot.
    doubt: Option<&'static str>,
    /// Each application, with access to its directories if its user could be found.
    applications: HashMap<ApplicationId, (Arc<Application>, Option<Files>)>,
    cache_dirs: HashMap<PathBuf, Arc<RecoveredCacheDir>>,
}

impl RecoveredState {
    /// The ports to open again. If the previous run found a default port taken and used another, the default
    /// is tried again, unless an application may have been told of the other.
    pub(crate) fn previous_ports(&self, settings: &Settings) -> PreviousPorts {
        let has_applications = !self.ownerships(&settings.types).is_empty();
        let unless_free_to_move =
            |port: Option<u16>, wanted: u16| port.filter(|_| has_applications || wanted == 0);
        // If the node's own record is damaged, its containers' tokens still name it.
        let by_tokens = || {
            let token =
                self.live().find_map(|(_, live)| ContainerToken::recover(&live.token, &settings.types))?;
            token.node().cloned()
        };
        let node = self.node.as_ref();
        let wanted_web = settings.network.web_address.value.port;
        let wanted_shuffle = settings.shuffle_port.as_ref().map_or(0, |port| port.value);
        PreviousPorts {
            host: node.and_then(|node| node.host.clone()).or_else(|| Some(by_tokens()?.host.to_string())),
            rpc: node.map(|node| node.port).or_else(|| Some(by_tokens()?.port)),
            web: unless_free_to_move(node.and_then(|node| node.web_port), wanted_web),
            shuffle: unless_free_to_move(node.and_then(|node| node.shuffle_port), wanted_shuffle),
            has_applications,
            has_containers: self.live().next().is_some() && !self.is_of_another_boot(),
        }
    }

    /// What must stay on the disks.
    pub(crate) fn retained_files(&self, types: &ResourceTypes) -> RetainedFiles {
        let cached = self.live().flat_map(|(_, live)| match &live.stage {
            Stage::Launched(record) => record.cached.clone(),
            Stage::Accepted(_) => Vec::new(),
        });
        RetainedFiles {
            submitters: self
                .ownerships(types)
                .into_iter()
                .map(|(id, ownership)| (id, ownership.owner))
                .collect(),
            cached: cached.collect(),
            ended: self.ended_applications().collect(),
        }
    }

    /// The applications that were running, or still had containers.
    fn ownerships(&self, types: &ResourceTypes) -> BTreeMap<ApplicationId, Ownership> {
        let by_tokens = self.live().filter_map(|(id, live)| {
            let token = ContainerToken::recover(&live.token, types)?;
            Some((id.application(), Ownership::new(&token.allocation.user, &[])))
        });
        let recorded =
            self.applications.keys().filter_map(|&id| Some((id, self.running(id)?.ownership.clone())));
        let mut ownerships = BTreeMap::from_iter(by_tokens);
        ownerships.extend(recorded);
        ownerships
    }

    fn running(&self, id: ApplicationId) -> Option<&RunningRecord> {
        match self.applications.get(&id)? {
            ApplicationRecord::Running(record) => Some(record),
            ApplicationRecord::Ended { .. } => None,
        }
    }

    fn ended_applications(&self) -> impl Iterator<Item = (ApplicationId, Timestamp)> {
        self.applications.iter().filter_map(|(&id, record)| match record {
            ApplicationRecord::Ended { at_ms } => Some((id, Timestamp(*at_ms))),
            ApplicationRecord::Running(_) => None,
        })
    }

    fn is_of_another_boot(&self) -> bool {
        self.node.as_ref().is_some_and(|node| node.boot != boot_id())
    }

    /// Fills the table, and starts a task for each live container. An application whose logs are among the
    /// `pending_uploads` is entered as running too. The ResourceManager will say which of all these have
    /// ended.
    pub(crate) fn restore(
        self,
        pending_uploads: BTreeMap<ApplicationId, Ownership>,
        roots: &Roots,
        node: &NodeId,
        runner: &Arc<Runner>,
        table: &Arc<ContainerTable>,
    ) {
        let doubt = match (self.is_of_another_boot(), self.is_intact) {
            (true, _) => Some("its node's machine was restarted"),
            (false, false) => Some("its node was restarted before it was launched, or its record is damaged"),
            (false, true) => None,
        };
        if let Some(since) =
            self.node.as_ref().and_then(|node| node.complete_since).filter(|_| doubt.is_none())
        {
            table.extend_records_back_to(since);
        }
        let mut recovery =
            Recovery { runner, table, node, doubt, applications: HashMap::new(), cache_dirs: HashMap::new() };
        let mut ownerships = self.ownerships(&runner.settings.types);
        ownerships.extend(pending_uploads);
        for (id, ownership) in ownerships {
            recovery.recover_application(id, ownership, self.running(id), roots);
        }
        self.ended_applications().for_each(|(id, at)| table.recover_ended_application(id, at));

        let strays = runner.launcher.inherited().iter().filter(|id| !self.containers.contains_key(id));
        strays.for_each(|&id| recovery.stop_stray(ContainerToken::unknown(id)));
        let live = self.live().count();
        for (id, record) in self.containers {
            match record {
                ContainerRecord::Live(record) => recovery.recover_live(id, record),
                ContainerRecord::Ended(record) => recovery.recover_ended(id, record),
            }
        }
        if live > 0 {
            tracing::info!("taking over {} from before the restart", plural(live, "container"));
        }
    }
}

impl Recovery<'_> {
    fn recover_application(
        &mut self,
        id: ApplicationId,
        ownership: Ownership,
        record: Option<&RunningRecord>,
        roots: &Roots,
    ) {
        let application = Arc::new(self.runner.start_application(id, ownership));
        let files = application.recover_dirs(roots, &self.runner.launcher);
        self.table.recover_application(application.clone(), record);
        self.applications.insert(id, (application, files));
    }

    fn recover_ended(&self, id: ContainerId, record: EndedRecord) {
        let Runner { settings, launcher, .. } = &**self.runner;
        let token = record.token.as_ref().and_then(|token| ContainerToken::recover(token, &settings.types));
        let logs = record.log_dir.as_ref().and_then(|dir| self.logs(id, dir, record.is_output_awaited));
        self.table.recover_ended(id, record, token, logs.map(Arc::unwrap_or_clone));
        if launcher.inherited().contains(&id) {
            launcher.forget(id);
        }
    }

    fn recover_live(&mut self, id: ContainerId, record: LiveRecord) {
        let Runner { settings, launcher, .. } = &**self.runner;
        let is_known_to_launcher = launcher.inherited().contains(&id);
        let token = ContainerToken::recover(&record.token, &settings.types)
            .unwrap_or_else(|| ContainerToken::unknown(id));
        match record.stage.clone() {
            // If the launcher never had the container, it ends at once as never started.
            Stage::Launched(launch) if is_known_to_launcher || self.doubt.is_none() => {
                self.adopt(token, launch, record)
            }
            Stage::Accepted(_) if is_known_to_launcher => self.stop_stray(token),
            _ => self.start_again(token, record),
        }
    }

    fn adopt(&mut self, token: ContainerToken, launch: LaunchRecord, record: LiveRecord) {
        let id = token.id();
        let logs = self.logs(id, &launch.log_dir, !launch.is_shell);
        let events = self.table.recover_live(token.clone(), record.stage, record.interventions, logs.clone());
        let deletions = &self.runner.deletions;
        let share = |dir: &PathBuf| {
            let new = || Arc::new(RecoveredCacheDir::new(dir.clone(), deletions.clone()));
            self.cache_dirs.entry(dir.clone()).or_insert_with(new).clone()
        };
        let cached = launch.cached.iter().map(share).collect();
        let application =
            self.applications.get(&id.application()).map(|(application, _)| application.clone());
        let container = RecoveredContainer { record: launch, logs, cached, application };
        self.runner.adopt(token.allocation.clone(), container, events, self.table);
        self.stop_if_moved(&token.allocation);
    }

    /// Stops a container that the launcher has, because the journal cannot say which GPUs and files it holds.
    fn stop_stray(&self, token: ContainerToken) {
        let id = token.id();
        let stage = Stage::Launched(LaunchRecord::default());
        let events = self.table.recover_live(token.clone(), stage, Default::default(), None);
        self.runner.adopt(token.allocation, RecoveredContainer::default(), events, self.table);
        let _ = self.table.stop(id, lost(id, "its node was restarted, and its record is damaged"));
    }

    /// Starts a container that has never run. If the journal cannot prove that, the container is reported as
    /// lost.
    fn start_again(&self, token: ContainerToken, LiveRecord { stage, interventions, .. }: LiveRecord) {
        let id = token.id();
        let context = match &stage {
            Stage::Accepted(context) => ContainerLaunchContext::decode(context.0.clone()).ok(),
            Stage::Launched(_) => None,
        };
        let events = self.table.recover_live(token.clone(), stage, interventions, None);
        match (context, self.applications.get(&id.application()), self.doubt) {
            (Some(context), Some((application, _)), None) => {
                self.stop_if_moved(&token.allocation);
                application.acquire();
                let admission = Admission { application: application.clone(), events, saved: Ok(()) };
                self.runner.start(token.allocation, context, admission, self.table);
            }
            (.., doubt) => {
                let exit = lost(id, doubt.unwrap_or("its node was restarted as it was being launched"));
                self.runner.finish(id, exit, self.table);
            }
        }
    }

    fn stop_if_moved(&self, Allocation { id, node, .. }: &Allocation) {
        if node != self.node {
            let why = format!("its node {node} came back as {}, where no master would look", self.node);
            let _ = self.table.stop(*id, lost(*id, &why));
        }
    }

    fn logs(&self, id: ContainerId, dir: &Path, is_awaited: bool) -> Option<Arc<ContainerLogs>> {
        let (application, files) = self.applications.get(&id.application())?;
        if files.is_none() {
            self.table.mark_logs_unreadable(id);
        }
        Some(application.container_logs(id, dir, files.as_ref()?, is_awaited))
    }
}

fn lost(id: ContainerId, why: &str) -> Exit {
    Exit::new(exit_status::ABORTED, ExitCause::NodeLost, format!("Container {id} was lost: {why}."))
}
