//! The ledger's entries on their way to the journal, and back.

use std::io;
use std::sync::Arc;

use mohair_model::{ApplicationId, ContainerId, Timestamp};
use tokio::sync::mpsc::{self, UnboundedReceiver};

use super::{Books, Ended, Ledger, Live, Order};
use crate::application::Application;
use crate::lock;
use crate::output::Logs;
use crate::state::{
    ApplicationRecord, Blob, ContainerRecord, EndedRecord, Interventions, Journal, LiveRecord, Stage,
};
use crate::tokens::Grant;

impl Ledger {
    /// Enters an application that was here before a restart.
    pub(crate) fn restore_application(&self, application: Arc<Application>) {
        lock(&self.books).applications.insert(application.id, application);
    }

    pub(crate) fn restore_ended_application(&self, id: ApplicationId, at: Timestamp) {
        lock(&self.books).ended_applications.insert(id, at);
    }

    /// Its orders begin with those that the earlier node may not have lived to pass on.
    pub(crate) fn restore_live(
        &self,
        grant: Grant,
        stage: Stage,
        interventions: Interventions,
        logs: Option<Arc<Logs>>,
    ) -> UnboundedReceiver<Order> {
        let (sender, orders) = mpsc::unbounded_channel();
        let resize = (grant.version > 0).then(|| Order::Resize(grant.clone()));
        let stop = interventions.stop.clone().map(|exit| Order::Stop(exit.into()));
        resize.into_iter().chain(stop).for_each(|order| drop(sender.send(order)));
        let live = Live { stage: Some(stage), interventions, ..Live::new(grant, sender) };
        live.launched.send_replace(logs);
        lock(&self.books).live.insert(live.grant.id, live);
        orders
    }

    pub(crate) fn restore_ended(
        &self,
        id: ContainerId,
        record: EndedRecord,
        grant: Option<Grant>,
        logs: Option<Logs>,
    ) {
        let EndedRecord { exit, is_settled, was_started, remember_until_ms, .. } = record;
        let ended = Ended {
            exit: exit.into(),
            logs,
            was_started,
            remember_until: Timestamp(remember_until_ms),
            sweeps: 0,
            is_saved: true,
        };
        let mut books = lock(&self.books);
        books.ended.insert(id, ended);
        if !is_settled {
            books.unsettled.insert(id, grant);
        }
    }
}

impl Application {
    pub(super) fn save(&self, journal: &Journal) {
        let shuffle_key = lock(&self.shuffle_key).as_ref().map(|key| Blob(key.secret()));
        let _ = journal.put(self.id, || ApplicationRecord::Running { note: self.note.clone(), shuffle_key });
    }
}

impl Live {
    pub(super) fn save(&self, journal: &Journal) -> io::Result<()> {
        let Some(stage) = &self.stage else { return Ok(()) };
        journal.put(self.grant.id, || {
            ContainerRecord::Live(LiveRecord {
                token: Blob(self.grant.identifier.clone()),
                stage: stage.clone(),
                interventions: self.interventions.clone(),
            })
        })
    }
}

impl Books {
    pub(super) fn save_ended(&self, id: ContainerId, journal: &Journal) -> io::Result<()> {
        let Some(Ended { exit, logs, was_started, remember_until, is_saved: true, .. }) = self.ended.get(&id)
        else {
            return Ok(());
        };
        let unsettled = self.unsettled.get(&id);
        journal.put(id, || {
            ContainerRecord::Ended(EndedRecord {
                exit: exit.into(),
                is_settled: unsettled.is_none(),
                token: unsettled.and_then(Option::as_ref).map(|grant| Blob(grant.identifier.clone())),
                was_started: *was_started,
                log_dir: logs.as_ref().map(|logs| logs.folder()),
                is_output_awaited: logs.as_ref().is_some_and(|logs| logs.is_awaited),
                remember_until_ms: remember_until.0,
            })
        })
    }
}
