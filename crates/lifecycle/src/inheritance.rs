//! What an attempt takes over from earlier ones, when its application keeps its containers.

use mohair_model::{Allocation, ApplicationId, AttemptId, ContainerId};

use crate::Cluster;
use crate::master::Session;

impl Cluster {
    /// Gives the new attempt the news that its predecessor had not fetched, or had not acknowledged.
    pub(crate) fn inherit_session(&mut self, id: ApplicationId, earlier: Session) {
        // A master acknowledges a reply by calling again, so the last reply may never have reached it.
        let unacknowledged = earlier.last_reply.iter().flat_map(|reply| reply.exits.iter().cloned());
        let Some(attempt) = self.application_mut(id).attempts.last_mut() else { return };
        attempt.session.exits = unacknowledged.chain(earlier.exits).collect();
        attempt.session.warned = earlier.warned;
        attempt.session.early_releases = earlier.early_releases;
    }

    /// The containers that earlier attempts left running, for the reply to a registration.
    pub(crate) fn take_inherited(&mut self, id: AttemptId) -> Vec<Allocation> {
        let app = &self.applications[&id.application];
        if !app.spec.keeps_containers {
            return Vec::new();
        }
        let inherited =
            app.containers.iter().filter(|it| it.can_be_inherited() && it.allocation.id.attempt != id);
        let inherited: Vec<Allocation> = inherited.map(|container| container.allocation.clone()).collect();
        let stays = Vec::from_iter(inherited.iter().map(|allocation| self.nodes[&allocation.node].stay));
        let departed =
            app.logs.keys().filter(|node| self.nodes.get(*node).is_some_and(|it| it.state.has_left()));
        let departed = Vec::from_iter(departed.cloned());

        if let Ok(attempt) = self.live_attempt(id) {
            stays.into_iter().for_each(|stay| _ = attempt.session.known_nodes.insert(stay));
            attempt.session.changed_nodes.extend(departed);
            // Hadoop's library does not read the list when it registers again after a restart.
            if !attempt.is_resumed {
                attempt.session.inherited.clear();
            }
        }
        inherited
    }

    /// A node has brought back a container. If it is an earlier attempt's, the master may not know of it.
    pub(crate) fn announce_if_inherited(&mut self, container: ContainerId) {
        if self.heir_of(container).is_some_and(|heir| heir.id != container.attempt) {
            self.tell_master(container, |session| session.inherited.push(container));
        }
    }
}
