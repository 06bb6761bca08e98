//! All applications in the core.

use std::collections::BTreeSet;
use std::ops::{Index, IndexMut, RangeBounds};

use mohair_model::{ApplicationId, AttemptId, ContainerId, Timestamp};

use crate::application::Application;
use crate::attempt::Attempt;
use crate::container::Container;
use crate::error::Refusal;
use crate::tables::OrderedMap;

/// Applications by id, and through them their attempts and containers. They are listed in the order of the ids.
///
/// An application *retires* when it has ended and holds nothing on any node. Only then may it be forgotten, so
/// indexing with the id in a container or a timer never panics.
#[derive(Debug, Default)]
pub(crate) struct Applications {
    by_id: OrderedMap<ApplicationId, Application>,
    retired: BTreeSet<ApplicationId>,
    last_sequence: i32,
}

impl Applications {
    /// Issues an id in the run of the ResourceManager that began at `started`.
    pub fn new_id(&mut self, started: Timestamp) -> ApplicationId {
        loop {
            self.last_sequence = self.last_sequence.checked_add(1).unwrap_or(0);
            let id = ApplicationId { cluster_timestamp: started.0, sequence: self.last_sequence };
            // A client can submit under an id that it made up, so the next one may be taken.
            if !self.by_id.contains_key(&id) {
                return id;
            }
        }
    }

    pub fn insert(&mut self, app: Application) {
        self.by_id.insert(app.id(), app);
    }

    pub fn get(&self, id: ApplicationId) -> Option<&Application> {
        self.by_id.get(&id)
    }

    pub fn get_mut(&mut self, id: ApplicationId) -> Option<&mut Application> {
        self.by_id.get_mut(&id)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Application> {
        self.range(..)
    }

    pub fn range(&self, ids: impl RangeBounds<ApplicationId>) -> impl Iterator<Item = &Application> {
        self.by_id.range(ids).map(|(_, app)| app)
    }

    /// No decision may depend on the order of this list.
    pub fn unordered_mut(&mut self) -> impl Iterator<Item = &mut Application> {
        self.by_id.unordered_mut()
    }

    /// Finds an attempt, live or ended.
    pub fn attempt(&self, id: AttemptId) -> Option<&Attempt> {
        self.get(id.application)?.attempts.iter().rfind(|attempt| attempt.id == id)
    }

    /// Finds an attempt, unless it has ended.
    pub fn live_attempt(&mut self, id: AttemptId) -> Result<&mut Attempt, Refusal> {
        let attempt = self.get_mut(id.application).and_then(Application::live_attempt_mut);
        attempt.filter(|attempt| attempt.id == id).ok_or(Refusal::UnknownAttempt(id))
    }

    /// The live attempt that answers for a container: the container's own, or a later one that took it over.
    pub fn attempt_for(&mut self, container: ContainerId) -> Option<&mut Attempt> {
        self.get_mut(container.application())?.attempt_for(container)
    }

    pub fn container(&self, id: ContainerId) -> Option<&Container> {
        self.get(id.application())?.containers().get(id)
    }

    pub fn container_mut(&mut self, id: ContainerId) -> Option<&mut Container> {
        self.get_mut(id.application())?.container_mut(id)
    }

    /// Retires the application if it has ended and holds nothing. Returns whether it retired just now.
    pub fn retire_if_done(&mut self, id: ApplicationId) -> bool {
        let is_done = |app: &Application| {
            app.state.is_final() && app.live_attempt().is_none() && app.load.containers == 0 && !app.has_files
        };
        self.get(id).is_some_and(is_done) && self.retired.insert(id)
    }

    pub fn is_retired(&self, id: ApplicationId) -> bool {
        self.retired.contains(&id)
    }

    pub fn retired(&self) -> impl ExactSizeIterator<Item = &Application> {
        self.retired.iter().map(|&id| &self[id])
    }

    /// Adds an application from the history as retired. Returns false if it is here already.
    pub fn insert_retired(&mut self, app: Application) -> bool {
        let is_new = !self.by_id.contains_key(&app.id());
        if is_new {
            self.retired.insert(app.id());
            self.insert(app);
        }
        is_new
    }

    pub fn remove_if_retired(&mut self, id: ApplicationId) {
        if self.retired.remove(&id) {
            self.by_id.remove(&id);
        }
    }
}

impl Index<ApplicationId> for Applications {
    type Output = Application;

    fn index(&self, id: ApplicationId) -> &Application {
        self.get(id).expect("an application outlives its containers and timers")
    }
}

impl IndexMut<ApplicationId> for Applications {
    fn index_mut(&mut self, id: ApplicationId) -> &mut Application {
        self.get_mut(id).expect("an application outlives its containers and timers")
    }
}
