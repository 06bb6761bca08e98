//! The requests that a master has sent and that are not fulfilled yet. A ResourceManager that restarts has to
//! be sent them all again.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use mohair_model::ContainerId;
use mohair_wire::convert::WireId;
use mohair_wire::proto::{
    AllocateRequest, AllocateResponse, Container, Resource, ResourceBlacklistRequest, ResourceRequest,
    UpdateContainerRequest,
};
use prost::Message;

const ANYWHERE: &str = "*";

/// Follows a master's `allocate` calls. Give it each request with [`OutstandingRequests::add`] and each reply
/// with [`OutstandingRequests::remove_answered`]. After a restart, [`OutstandingRequests::merged_with`]
/// builds the request that repeats everything.
#[derive(Clone, Debug, Default)]
pub struct OutstandingRequests {
    /// The asks that still want at least one container.
    asks: BTreeMap<AskKey, ResourceRequest>,
    releases: BTreeSet<ContainerId>,
    resizes: BTreeMap<ContainerId, UpdateContainerRequest>,
    blacklist: BTreeSet<String>,
}

/// The identity of an ask. An ask replaces an earlier one with the same key.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct AskKey {
    priority: i32,
    request_id: i64,
    resource_name: String,
    /// The size in its encoded form, since a `Resource` has no order.
    size: Vec<u8>,
}

impl OutstandingRequests {
    pub fn add(&mut self, request: &AllocateRequest) {
        for ask in &request.ask {
            match ask.num_containers() {
                1.. => self.asks.insert(AskKey::of(ask), ask.clone()),
                _ => self.asks.remove(&AskKey::of(ask)),
            };
        }
        self.releases.extend(request.release.iter().filter_map(WireId::read));
        let resizes = request.update_requests.iter();
        self.resizes.extend(resizes.filter_map(|resize| Some((resize.container_id.read()?, resize.clone()))));
        if let Some(changes) = &request.blacklist_request {
            self.blacklist.extend(changes.blacklist_additions.iter().cloned());
            for resource_name in &changes.blacklist_removals {
                self.blacklist.remove(resource_name);
            }
        }
    }

    /// Removes the requests that `reply` has fulfilled or refused.
    pub fn remove_answered(&mut self, reply: &AllocateResponse) {
        reply.allocated_containers.iter().for_each(|container| self.subtract_granted(container));
        for id in reply.completed_container_statuses.iter().filter_map(|status| status.container_id?.read()) {
            self.releases.remove(&id);
            self.resizes.remove(&id);
        }
        let resized = reply.updated_containers.iter().filter_map(|update| update.container.id);
        let refused =
            reply.update_errors.iter().filter_map(|error| Some(error.update_request.as_ref()?.container_id));
        for id in resized.chain(refused).filter_map(|id| id.read()) {
            self.resizes.remove(&id);
        }
    }

    /// Returns `request` with every outstanding request added to it.
    pub fn merged_with(&self, request: &AllocateRequest) -> AllocateRequest {
        let mut all = self.clone();
        all.add(request);
        // An ask for zero containers must stay in the result, since the caller passes the result to `add` in
        // place of `request`.
        request.ask.iter().for_each(|ask| drop(all.asks.remove(&AskKey::of(ask))));
        let removals =
            request.blacklist_request.iter().flat_map(|changes| changes.blacklist_removals.clone());
        AllocateRequest {
            ask: all.asks.into_values().chain(request.ask.clone()).collect(),
            release: all.releases.into_iter().map(Into::into).collect(),
            update_requests: all.resizes.into_values().collect(),
            blacklist_request: Some(ResourceBlacklistRequest {
                blacklist_additions: all.blacklist.into_iter().collect(),
                blacklist_removals: removals.collect(),
            }),
            ..request.clone()
        }
    }

    /// Subtracts a granted container from its ask. A container does not name its ask, and its size may have
    /// been rounded up, so it counts for the largest ask that fits in it. Asks for racks stay as they are,
    /// since the ask for any node caps them.
    fn subtract_granted(&mut self, container: &Container) {
        let priority = container.priority.unwrap_or_default().priority();
        let request_id = container.allocation_request_id();
        let key_of = |resource_name: &str, size| AskKey {
            priority,
            request_id,
            resource_name: resource_name.to_owned(),
            size,
        };
        let is_same_request = |other: &AskKey| {
            (other.priority, other.request_id, &*other.resource_name) == (priority, request_id, ANYWHERE)
        };
        let open =
            self.asks.range(key_of(ANYWHERE, Vec::new())..).take_while(|(key, _)| is_same_request(key));
        let granted = amounts(container.resource.as_ref());
        let best = open.max_by_key(|(_, ask)| {
            let (memory, vcores) = amounts(ask.capability.as_ref());
            (memory <= granted.0, vcores <= granted.1, memory, vcores)
        });
        let Some(size) = best.map(|(key, _)| key.size.clone()) else { return };
        let host = container.node_id.as_ref().map(|node| node.host()).unwrap_or_default();
        for resource_name in [ANYWHERE, host] {
            if let Entry::Occupied(mut ask) = self.asks.entry(key_of(resource_name, size.clone())) {
                match ask.get().num_containers() - 1 {
                    0 => drop(ask.remove()),
                    left => ask.get_mut().num_containers = Some(left),
                }
            }
        }
    }
}

impl AskKey {
    fn of(ask: &ResourceRequest) -> Self {
        Self {
            priority: ask.priority.unwrap_or_default().priority(),
            request_id: ask.allocation_request_id(),
            resource_name: ask.resource_name().to_owned(),
            size: ask.capability.as_ref().map(Message::encode_to_vec).unwrap_or_default(),
        }
    }
}

fn amounts(size: Option<&Resource>) -> (i64, i32) {
    size.map(|size| (size.memory(), size.virtual_cores())).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use mohair_model::{Exit, ExitCause};
    use mohair_wire::proto::ContainerStatus;

    use super::*;

    fn size(memory: i64) -> Option<Resource> {
        Some(Resource { memory: Some(memory), virtual_cores: Some(1), ..Default::default() })
    }

    fn ask(memory: i64, count: i32) -> ResourceRequest {
        ResourceRequest {
            resource_name: Some(ANYWHERE.to_owned()),
            capability: size(memory),
            num_containers: Some(count),
            ..Default::default()
        }
    }

    #[test]
    fn only_what_is_still_open_is_said_again() {
        let [gone, going]: [ContainerId; 2] =
            ["container_1_0001_01_000002", "container_1_0001_01_000003"].map(|id| id.parse().unwrap());
        let mut outstanding = OutstandingRequests::default();
        outstanding.add(&AllocateRequest {
            ask: vec![ask(500, 9), ask(2000, 1), ask(500, 3), ask(4000, 1)],
            release: vec![gone.into(), going.into()],
            ..Default::default()
        });
        outstanding.remove_answered(&AllocateResponse {
            allocated_containers: [1024, 2048]
                .map(|memory| Container { resource: size(memory), ..Default::default() })
                .into(),
            completed_container_statuses: vec![ContainerStatus::complete(
                gone,
                &Exit::new(0, ExitCause::Exited, ""),
            )],
            ..Default::default()
        });
        let again =
            outstanding.merged_with(&AllocateRequest { ask: vec![ask(4000, 5)], ..Default::default() });
        assert_eq!((again.ask, again.release), (vec![ask(500, 2), ask(4000, 5)], vec![going.into()]));
    }

    #[test]
    fn an_ask_that_is_taken_back_during_a_restart_stays_so() {
        let mut outstanding = OutstandingRequests::default();
        outstanding.add(&AllocateRequest { ask: vec![ask(500, 9)], ..Default::default() });
        outstanding
            .add(&outstanding.merged_with(&AllocateRequest { ask: vec![ask(500, 0)], ..Default::default() }));
        assert_eq!(outstanding.merged_with(&AllocateRequest::default()).ask, []);
    }
}
