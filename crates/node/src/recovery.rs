//! Takes up what an earlier node left: its ports, its applications and its containers.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use mohair_isolate::{Files, boot_id};
use mohair_model::{
    ApplicationId, ContainerId, Exit, ExitCause, NodeId, ResourceTypes, Timestamp, exit_status,
};
use mohair_wire::proto::ContainerLaunchContext;
use prost::Message;

use crate::aggregation::Note;
use crate::application::Application;
use crate::container::{Heirloom, Inheritance, Runner, Spec};
use crate::folders::{Kept, Roots};
use crate::ledger::{Admission, Ledger, Order};
use crate::output::Logs;
use crate::settings::Settings;
use crate::state::{ApplicationRecord, ContainerRecord, LiveRecord, Placement, Recollection, Stage};
use crate::tokens::Grant;
use crate::{lock, shuffle};

/// The ports to open again.
#[derive(Clone, Debug, Default)]
pub(crate) struct EarlierPorts {
    /// The host in the node's id, and whether any application knows the node by it.
    pub host: Option<String>,
    pub has_applications: bool,
    pub containers: Option<u16>,
    /// Containers may be running, which their masters can reach at no other port.
    pub is_needed: bool,
    pub web: Option<u16>,
    pub shuffle: Option<u16>,
}

struct Recovery<'a> {
    runner: &'a Arc<Runner>,
    ledger: &'a Arc<Ledger>,
    node: &'a NodeId,
    /// Why a container that seems never to have been launched is not launched now.
    doubt: Option<&'static str>,
    /// Each with access to its folders, if its user could be found.
    applications: HashMap<ApplicationId, (Arc<Application>, Option<Files>)>,
    heirlooms: HashMap<PathBuf, Arc<Heirloom>>,
}

impl Recollection {
    /// A default port that was taken last time is tried again, unless somebody was told of its stand-in.
    pub(crate) fn ports(&self, settings: &Settings) -> EarlierPorts {
        let is_known = !self.notes(&settings.types).is_empty();
        let unless_free_to_move = |port: Option<u16>, wanted: u16| port.filter(|_| is_known || wanted == 0);
        let by_tokens = || {
            let grant = self.live().find_map(|(_, live)| live.grant(&settings.types))?;
            grant.node.parse::<NodeId>().ok()
        };
        let (node, shuffle) = (self.node.as_ref(), settings.shuffle_port.as_ref().map_or(0, |it| it.value));
        EarlierPorts {
            host: node.and_then(|it| it.host.clone()).or_else(|| Some(by_tokens()?.host.to_string())),
            has_applications: is_known,
            containers: node.map(|it| it.port).or_else(|| Some(by_tokens()?.port)),
            is_needed: self.live().next().is_some() && !self.is_of_another_boot(),
            web: unless_free_to_move(
                node.and_then(|it| it.web_port),
                settings.network.web_address.value.port,
            ),
            shuffle: unless_free_to_move(node.and_then(|it| it.shuffle_port), shuffle),
        }
    }

    /// What must stay on the disks.
    pub(crate) fn kept(&self, types: &ResourceTypes) -> Kept {
        let cached = self.live().flat_map(|(_, live)| match &live.stage {
            Stage::Launched(placement) => placement.cached.clone(),
            Stage::Accepted(_) => Vec::new(),
        });
        Kept {
            submitters: self.notes(types).into_iter().map(|(id, note)| (id, note.owner)).collect(),
            cached: cached.collect(),
            ended: self.ended_applications().collect(),
        }
    }

    /// The applications that were running, or still had containers.
    fn notes(&self, types: &ResourceTypes) -> BTreeMap<ApplicationId, Note> {
        let by_tokens = self
            .live()
            .filter_map(|(id, live)| Some((id.application(), Note::of(&live.grant(types)?.submitter, &[]))));
        let recorded = self.applications.iter().filter_map(|(&id, record)| match record {
            ApplicationRecord::Running { note, .. } => Some((id, note.clone())),
            ApplicationRecord::Ended { .. } => None,
        });
        let mut notes = BTreeMap::from_iter(by_tokens);
        notes.extend(recorded);
        notes
    }

    fn ended_applications(&self) -> impl Iterator<Item = (ApplicationId, Timestamp)> {
        self.applications.iter().filter_map(|(&id, record)| match record {
            ApplicationRecord::Ended { at_ms } => Some((id, Timestamp(*at_ms))),
            ApplicationRecord::Running { .. } => None,
        })
    }

    fn is_of_another_boot(&self) -> bool {
        self.node.as_ref().is_some_and(|node| node.boot != boot_id())
    }

    /// Fills the ledger, and starts a task for each live container. `owed` are logs that await their upload.
    /// The ResourceManager will say which of all this has ended.
    ///
    /// Nothing may fail after this, since an application that is dropped takes its folders along.
    pub(crate) fn restore(
        self,
        owed: BTreeMap<ApplicationId, Note>,
        roots: &Roots,
        node: &NodeId,
        runner: &Arc<Runner>,
        ledger: &Arc<Ledger>,
    ) {
        let doubt = match (self.is_of_another_boot(), self.is_intact) {
            (true, _) => Some("its node's machine was restarted"),
            (false, false) => Some("its node was restarted before it was launched, or its record is damaged"),
            (false, true) => None,
        };
        if let Some(since) =
            self.node.as_ref().and_then(|node| node.complete_since).filter(|_| doubt.is_none())
        {
            ledger.extend_records_back_to(since);
        }
        let mut recovery =
            Recovery { runner, ledger, node, doubt, applications: HashMap::new(), heirlooms: HashMap::new() };
        let mut notes = self.notes(&runner.settings.types);
        notes.extend(owed);
        for (id, note) in notes {
            recovery.application(id, note, self.applications.get(&id), roots);
        }
        self.ended_applications().for_each(|(id, at)| ledger.restore_ended_application(id, at));

        let strays = runner.launcher.inherited().iter().filter(|id| !self.containers.contains_key(id));
        strays.for_each(|&id| recovery.stray(Grant::unknown(id)));
        let live = self.live().count();
        for (id, record) in self.containers {
            recovery.container(id, record);
        }
        if live > 0 {
            tracing::info!(
                "taking over {live} container{} from before the restart",
                if live == 1 { "" } else { "s" }
            );
        }
    }
}

impl LiveRecord {
    fn grant(&self, types: &ResourceTypes) -> Option<Grant> {
        Grant::read(self.token.0.clone(), types).ok()
    }
}

impl Recovery<'_> {
    fn application(
        &mut self,
        id: ApplicationId,
        note: Note,
        record: Option<&ApplicationRecord>,
        roots: &Roots,
    ) {
        let application = Arc::new(self.runner.new_application(id, note));
        if let Some(ApplicationRecord::Running { shuffle_key: Some(key), .. }) = record {
            *lock(&application.shuffle_key) = shuffle::Key::new(&key.0);
        }
        let files = application.take_back(roots, &self.runner.launcher);
        self.ledger.restore_application(application.clone());
        self.applications.insert(id, (application, files));
    }

    fn container(&mut self, id: ContainerId, record: ContainerRecord) {
        let Runner { settings, launcher, .. } = &**self.runner;
        let is_inherited = launcher.inherited().contains(&id);
        match record {
            ContainerRecord::Ended(mut ended) => {
                let grant = ended.token.take().and_then(|it| Grant::read(it.0, &settings.types).ok());
                let logs = ended
                    .log_dir
                    .take()
                    .and_then(|folder| self.logs(id, &folder, ended.is_output_awaited))
                    .map(Arc::unwrap_or_clone);
                self.ledger.restore_ended(id, ended, grant, logs);
                if is_inherited {
                    launcher.forget(id);
                }
            }
            ContainerRecord::Live(live) => {
                let grant = live.grant(&settings.types).unwrap_or_else(|| Grant::unknown(id));
                match (live.stage.clone(), is_inherited) {
                    // One that the launcher never had ends at once, as never started.
                    (Stage::Launched(placement), _) if is_inherited || self.doubt.is_none() => {
                        self.adopt(grant, placement, live);
                    }
                    (Stage::Accepted(_), true) => self.stray(grant),
                    _ => self.resume(grant, live),
                }
            }
        }
    }

    fn adopt(&mut self, grant: Grant, placement: Placement, record: LiveRecord) {
        let (id, earlier_node) = (grant.id, grant.node.clone());
        let logs = self.logs(id, &placement.log_dir, !placement.is_shell);
        let orders =
            self.ledger.restore_live(grant.clone(), record.stage, record.interventions, logs.clone());
        let janitor = &self.runner.janitor;
        let share = |folder: &PathBuf| {
            let new = || Arc::new(Heirloom::new(folder.clone(), janitor.clone()));
            self.heirlooms.entry(folder.clone()).or_insert_with(new).clone()
        };
        let cached = placement.cached.iter().map(share).collect();
        let application =
            self.applications.get(&id.application()).map(|(application, _)| application.clone());
        self.runner.adopt(grant, Inheritance { placement, logs, cached, application }, orders, self.ledger);
        self.stop_if_moved(id, &earlier_node);
    }

    /// The launcher has it, and the journal cannot say which GPUs and files it holds.
    fn stray(&self, grant: Grant) {
        let (id, stage) = (grant.id, Stage::Launched(Placement::default()));
        let orders = self.ledger.restore_live(grant.clone(), stage, Default::default(), None);
        self.runner.adopt(grant, Inheritance::default(), orders, self.ledger);
        let exit = lost(id, "its node was restarted, and its record is damaged");
        let _ = self.ledger.order(id, Order::Stop(exit));
    }

    /// The launcher forgets a container only after its exit is in the journal, so this one has never run.
    fn resume(&self, grant: Grant, LiveRecord { stage, interventions, .. }: LiveRecord) {
        let (id, earlier_node) = (grant.id, grant.node.clone());
        let context = match &stage {
            Stage::Accepted(context) => ContainerLaunchContext::decode(context.0.clone()).ok(),
            Stage::Launched(_) => None,
        };
        let orders = self.ledger.restore_live(grant.clone(), stage, interventions, None);
        match (context, self.applications.get(&id.application()), self.doubt) {
            (Some(context), Some((application, _)), None) => {
                self.stop_if_moved(id, &earlier_node);
                let admission = Admission { application: application.clone(), orders, room: Ok(()) };
                self.runner.start(grant, Spec::read(context), admission, self.ledger);
            }
            (.., doubt) => {
                let exit = lost(id, doubt.unwrap_or("its node was restarted as it was being launched"));
                self.runner.conclude(id, exit, self.ledger);
            }
        }
    }

    fn stop_if_moved(&self, id: ContainerId, earlier_node: &str) {
        if earlier_node != self.node.to_string() {
            let why =
                format!("its node {earlier_node} came back as {}, where no master would look", self.node);
            let _ = self.ledger.order(id, Order::Stop(lost(id, &why)));
        }
    }

    fn logs(&self, id: ContainerId, folder: &Path, is_streamed: bool) -> Option<Arc<Logs>> {
        let (application, files) = self.applications.get(&id.application())?;
        if files.is_none() {
            self.ledger.note_unreadable_logs(id);
        }
        Some(application.logs(id, folder, files.as_ref()?, is_streamed))
    }
}

fn lost(id: ContainerId, why: &str) -> Exit {
    Exit::new(exit_status::ABORTED, ExitCause::NodeLost, format!("Container {id} was lost: {why}."))
}
