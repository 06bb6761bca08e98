//! An imaginary node. It reports as Hadoop's does: every container in each heartbeat, and an exit at once.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{bail, ensure};
use mohair_model::{ContainerId, Exit, ExitCause, NodeId, ResourceTypes, Resources};
use mohair_wire::convert::WireId;
use mohair_wire::proto::{self, *};
use mohair_wire::{Channel, HADOOP_VERSION, methods};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::tally::Tally;

/// On loopback, so that the ResourceManager looks up no name and could reach no stranger.
const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 128, 0, 1);
const PORT: u16 = 1;
const INTERVAL_MIN: Duration = Duration::from_millis(1);

#[derive(Debug)]
pub struct Node {
    id: NodeId,
    capacity: Resources,
    contents: RefCell<Contents>,
    /// Rung when it gains its only container, which may end before the next heartbeat is due.
    started: Notify,
}

#[derive(Debug, Default)]
struct Contents {
    /// All live equally long, so the first ends first.
    containers: VecDeque<(Instant, ContainerId, Resources)>,
    used: Resources,
}

/// A node's side of its conversation.
#[derive(Debug)]
pub struct Tracker {
    channel: Channel,
    next: NodeHeartbeatRequest,
}

impl Node {
    pub fn new(number: u32, capacity: Resources) -> Self {
        let id = NodeId::new(&Ipv4Addr::from(FIRST_ADDRESS.to_bits() + number).to_string(), PORT);
        Self { id, capacity, contents: RefCell::default(), started: Notify::new() }
    }

    /// The inverse of [`new`](Self::new).
    pub fn number_of(id: &proto::NodeId) -> Option<usize> {
        id.host().parse::<Ipv4Addr>().ok()?.to_bits().checked_sub(FIRST_ADDRESS.to_bits())?.try_into().ok()
    }

    pub fn start(&self, container: ContainerId, size: Resources, end: Instant) -> anyhow::Result<()> {
        let mut contents = self.contents.borrow_mut();
        contents.used += &size;
        ensure!(contents.used.fits_in(&self.capacity), "{container} over-commits node {}", self.id);
        contents.containers.push_back((end, container, size));
        if contents.containers.len() == 1 {
            self.started.notify_one();
        }
        Ok(())
    }

    fn status(&self, response_id: i32, containers_statuses: Vec<ContainerStatus>) -> Option<NodeStatus> {
        let health = NodeHealthStatus { is_node_healthy: Some(true), ..Default::default() };
        Some(NodeStatus {
            node_id: Some((&self.id).into()),
            response_id: Some(response_id),
            containers_statuses,
            node_health_status: Some(health),
            ..Default::default()
        })
    }

    pub async fn register(&self, channel: Channel, types: &ResourceTypes) -> anyhow::Result<Tracker> {
        let request = RegisterNodeManagerRequest {
            node_id: Some((&self.id).into()),
            http_port: Some(PORT.into()),
            resource: Some(Resource::new(&self.capacity, types)),
            nm_version: Some(HADOOP_VERSION.to_owned()),
            node_status: self.status(0, Vec::new()),
            ..Default::default()
        };
        let reply = channel.call(methods::REGISTER_NODE, &request).await?;
        ensure!(
            reply.node_action() == NodeAction::Normal,
            "node {} was turned away: {}",
            self.id,
            reply.diagnostics_message()
        );
        let next = NodeHeartbeatRequest {
            last_known_container_token_master_key: reply.container_token_master_key,
            last_known_nm_token_master_key: reply.nm_token_master_key,
            ..Default::default()
        };
        Ok(Tracker { channel, next })
    }

    /// Its first heartbeat is at `due`. Never ends but on a fault.
    pub async fn play(
        &self,
        tracker: &mut Tracker,
        mut due: Instant,
        tally: &mut Tally,
    ) -> anyhow::Result<()> {
        let mut response_id = 0;
        loop {
            self.wait_for_exit_or(due).await;
            let (statuses, exits) = self.take_statuses();
            tracker.next.node_status = self.status(response_id, statuses);
            let sent = Instant::now();
            let reply = tracker.channel.call(methods::NODE_HEARTBEAT, &tracker.next).await?;
            tally.note_call(sent, exits);
            if reply.node_action() != NodeAction::Normal {
                bail!("node {} was lost: {}", self.id, reply.diagnostics_message());
            }
            response_id = reply.response_id();
            let interval = Duration::from_millis(reply.next_heart_beat_interval().try_into().unwrap_or(0));
            due = Instant::now() + interval.max(INTERVAL_MIN);
            self.stop(reply.containers_to_cleanup.iter().filter_map(WireId::read));
        }
    }

    async fn wait_for_exit_or(&self, due: Instant) {
        loop {
            let first_end = self.contents.borrow().containers.front().map_or(due, |&(end, ..)| end);
            if timeout_at(due.min(first_end), self.started.notified()).await.is_err() {
                return;
            }
        }
    }

    /// Also returns how many have ended.
    fn take_statuses(&self) -> (Vec<ContainerStatus>, usize) {
        let (mut contents, now, mut statuses) = (self.contents.borrow_mut(), Instant::now(), Vec::new());
        while let Some((_, id, size)) = contents.containers.pop_front_if(|(end, ..)| *end <= now) {
            contents.used -= &size;
            statuses.push(ContainerStatus::complete(id, &Exit::new(0, ExitCause::Exited, "")));
        }
        let exits = statuses.len();
        let state = Some(ContainerState::CRunning.into());
        let running = |&(_, id, _): &(_, ContainerId, _)| ContainerStatus {
            container_id: Some(id.into()),
            state,
            ..Default::default()
        };
        statuses.extend(contents.containers.iter().map(running));
        (statuses, exits)
    }

    /// They end now, and so come first.
    fn stop(&self, ids: impl Iterator<Item = ContainerId>) {
        let Contents { containers, .. } = &mut *self.contents.borrow_mut();
        for id in ids {
            let place = containers.iter().position(|&(_, other, _)| other == id);
            if let Some((_, id, size)) = place.and_then(|place| containers.remove(place)) {
                containers.push_front((Instant::now(), id, size));
            }
        }
    }

    pub async fn unregister(&self, tracker: Tracker) {
        let request = UnRegisterNodeManagerRequest { node_id: Some((&self.id).into()) };
        let _ = tracker.channel.call(methods::UNREGISTER_NODE, &request).await;
    }
}
