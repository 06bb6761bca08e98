//! What a master has asked for and not got yet. A ResourceManager that restarts has to be told it all again.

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

#[derive(Clone, Debug, Default)]
pub struct Wishes {
    /// Each is for at least one container.
    asks: BTreeMap<Row, ResourceRequest>,
    releases: BTreeSet<ContainerId>,
    resizes: BTreeMap<ContainerId, UpdateContainerRequest>,
    blacklist: BTreeSet<String>,
}

/// An ask replaces the earlier one that agrees with it in these.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Row {
    priority: i32,
    request_id: i64,
    place: String,
    /// Encoded, since a `Resource` has no order.
    size: Vec<u8>,
}

impl Wishes {
    pub fn add(&mut self, request: &AllocateRequest) {
        for ask in &request.ask {
            match ask.num_containers() {
                1.. => self.asks.insert(Row::of(ask), ask.clone()),
                _ => self.asks.remove(&Row::of(ask)),
            };
        }
        self.releases.extend(request.release.iter().filter_map(WireId::read));
        let resizes = request.update_requests.iter();
        self.resizes.extend(resizes.filter_map(|it| Some((it.container_id.read()?, it.clone()))));
        if let Some(changes) = &request.blacklist_request {
            self.blacklist.extend(changes.blacklist_additions.iter().cloned());
            for place in &changes.blacklist_removals {
                self.blacklist.remove(place);
            }
        }
    }

    /// Strikes out what `reply` has fulfilled or refused.
    pub fn settle(&mut self, reply: &AllocateResponse) {
        reply.allocated_containers.iter().for_each(|container| self.count_grant(container));
        for id in reply.completed_container_statuses.iter().filter_map(|it| it.container_id?.read()) {
            self.releases.remove(&id);
            self.resizes.remove(&id);
        }
        let resized = reply.updated_containers.iter().filter_map(|it| it.container.id);
        let refused =
            reply.update_errors.iter().filter_map(|it| Some(it.update_request.as_ref()?.container_id));
        for id in resized.chain(refused).filter_map(|id| id.read()) {
            self.resizes.remove(&id);
        }
    }

    /// `request`, with all that is still open besides.
    pub fn restate(&self, request: &AllocateRequest) -> AllocateRequest {
        let mut all = self.clone();
        all.add(request);
        // What `request` takes back stays in the result, which is added in its place.
        request.ask.iter().for_each(|ask| drop(all.asks.remove(&Row::of(ask))));
        let removals = request.blacklist_request.iter().flat_map(|it| it.blacklist_removals.clone());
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

    /// A grant does not name its ask, and its size may have been rounded up. So it counts for the largest
    /// ask that it holds. Rows for racks stay as they are, since the row for anywhere caps them.
    fn count_grant(&mut self, container: &Container) {
        let (priority, request_id) =
            (container.priority.unwrap_or_default().priority(), container.allocation_request_id());
        let row = |place: &str, size| Row { priority, request_id, place: place.to_owned(), size };
        let is_kin = |it: &Row| (it.priority, it.request_id, &*it.place) == (priority, request_id, ANYWHERE);
        let open = self.asks.range(row(ANYWHERE, Vec::new())..).take_while(|(row, _)| is_kin(row));
        let granted = amounts(container.resource.as_ref());
        let best = open.max_by_key(|(_, ask)| {
            let (memory, vcores) = amounts(ask.capability.as_ref());
            (memory <= granted.0, vcores <= granted.1, memory, vcores)
        });
        let Some(size) = best.map(|(row, _)| row.size.clone()) else { return };
        let host = container.node_id.as_ref().map(|node| node.host()).unwrap_or_default();
        for place in [ANYWHERE, host] {
            if let Entry::Occupied(mut ask) = self.asks.entry(row(place, size.clone())) {
                match ask.get().num_containers() - 1 {
                    0 => drop(ask.remove()),
                    left => ask.get_mut().num_containers = Some(left),
                }
            }
        }
    }
}

impl Row {
    fn of(ask: &ResourceRequest) -> Self {
        Self {
            priority: ask.priority.unwrap_or_default().priority(),
            request_id: ask.allocation_request_id(),
            place: ask.resource_name().to_owned(),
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
        let resource_name = Some(ANYWHERE.to_owned());
        ResourceRequest {
            resource_name,
            capability: size(memory),
            num_containers: Some(count),
            ..Default::default()
        }
    }

    #[test]
    fn only_what_is_still_open_is_said_again() {
        let [gone, going]: [ContainerId; 2] =
            ["container_1_0001_01_000002", "container_1_0001_01_000003"].map(|id| id.parse().unwrap());
        let mut wishes = Wishes::default();
        wishes.add(&AllocateRequest {
            ask: vec![ask(500, 9), ask(2000, 1), ask(500, 3), ask(4000, 1)],
            release: vec![gone.into(), going.into()],
            ..Default::default()
        });
        wishes.settle(&AllocateResponse {
            allocated_containers: [1024, 2048]
                .map(|it| Container { resource: size(it), ..Default::default() })
                .into(),
            completed_container_statuses: vec![ContainerStatus::complete(
                gone,
                &Exit::new(0, ExitCause::Exited, ""),
            )],
            ..Default::default()
        });
        let again = wishes.restate(&AllocateRequest { ask: vec![ask(4000, 5)], ..Default::default() });
        assert_eq!((again.ask, again.release), (vec![ask(500, 2), ask(4000, 5)], vec![going.into()]));
    }

    #[test]
    fn an_ask_that_is_taken_back_during_a_restart_stays_so() {
        let mut wishes = Wishes::default();
        wishes.add(&AllocateRequest { ask: vec![ask(500, 9)], ..Default::default() });
        wishes.add(&wishes.restate(&AllocateRequest { ask: vec![ask(500, 0)], ..Default::default() }));
        assert_eq!(wishes.restate(&AllocateRequest::default()).ask, []);
    }
}
