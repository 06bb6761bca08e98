//! What a master has asked for and not got yet. A ResourceManager that restarts has to be told it all again.

use std::collections::{BTreeMap, BTreeSet};

use mohair_model::ContainerId;
use mohair_wire::convert::WireId;
use mohair_wire::proto::{
    AllocateRequest, AllocateResponse, Container, Resource, ResourceBlacklistRequest, ResourceRequest,
    UpdateContainerRequest,
};

const ANYWHERE: &str = "*";

#[derive(Debug, Default)]
pub struct Wishes {
    asks: Vec<ResourceRequest>,
    releases: BTreeSet<ContainerId>,
    resizes: BTreeMap<ContainerId, UpdateContainerRequest>,
    blacklist: BTreeSet<String>,
}

impl Wishes {
    pub fn add(&mut self, request: &AllocateRequest) {
        for ask in &request.ask {
            self.asks.retain(|old| row_of(old) != row_of(ask));
            self.asks.push(ask.clone());
        }
        self.releases.extend(request.release.iter().filter_map(WireId::read));
        let resizes = request.update_requests.iter();
        self.resizes.extend(resizes.filter_map(|it| Some((it.container_id.read()?, it.clone()))));
        if let Some(changes) = &request.blacklist_request {
            self.blacklist.extend(changes.blacklist_additions.iter().cloned());
            self.blacklist.retain(|place| !changes.blacklist_removals.contains(place));
        }
    }

    /// Strikes out what `reply` has fulfilled or refused.
    pub fn settle(&mut self, reply: &AllocateResponse) {
        reply.allocated_containers.iter().for_each(|container| self.count_grant(container));
        self.asks.retain(|ask| ask.num_containers() > 0);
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
        let mut all = Self {
            asks: self.asks.clone(),
            releases: self.releases.clone(),
            resizes: self.resizes.clone(),
            blacklist: self.blacklist.clone(),
        };
        all.add(request);
        AllocateRequest {
            ask: all.asks,
            release: all.releases.into_iter().map(Into::into).collect(),
            update_requests: all.resizes.into_values().collect(),
            blacklist_request: Some(ResourceBlacklistRequest {
                blacklist_additions: all.blacklist.into_iter().collect(),
                blacklist_removals: Vec::new(),
            }),
            ..request.clone()
        }
    }

    /// A grant does not name its ask, and its size may have been rounded up. So it counts for the largest
    /// ask that it holds. Rows for racks stay as they are, since the row for anywhere caps them.
    fn count_grant(&mut self, container: &Container) {
        let is_kin = |ask: &ResourceRequest| {
            ask.priority.unwrap_or_default().priority() == container.priority.unwrap_or_default().priority()
                && ask.allocation_request_id() == container.allocation_request_id()
                && ask.num_containers() > 0
        };
        let granted = amounts(container.resource.as_ref());
        let open = self.asks.iter().filter(|ask| is_kin(ask) && ask.resource_name() == ANYWHERE);
        let size = open.map(|ask| &ask.capability).max_by_key(|size| {
            let (memory, vcores) = amounts(size.as_ref());
            (memory <= granted.0, vcores <= granted.1, memory, vcores)
        });
        let Some(size) = size.cloned() else { return };
        let host = container.node_id.as_ref().map(|node| node.host()).unwrap_or_default();
        for ask in self.asks.iter_mut().filter(|ask| is_kin(ask) && ask.capability == size) {
            if [ANYWHERE, host].contains(&ask.resource_name()) {
                ask.num_containers = Some(ask.num_containers() - 1);
            }
        }
    }
}

/// An ask replaces the earlier one that agrees with it in these.
fn row_of(ask: &ResourceRequest) -> impl PartialEq {
    (ask.priority, ask.allocation_request_id(), ask.resource_name(), &ask.capability)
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
}
