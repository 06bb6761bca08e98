//! An imaginary node. It reports as Hadoop's does: every container in each heartbeat, and an exit at once.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::net::Ipv4Addr;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{bail, ensure};
use mohair_model::{ContainerId, NodeId, ResourceTypes, Resources};
use mohair_wire::convert::WireId;
use mohair_wire::proto::*;
use mohair_wire::{Channel, HADOOP_VERSION, methods};
use prost::Message;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::fast_path::{HEARTBEAT, Heartbeat, HeartbeatReply};
use super::report::CallLog;

/// The nodes' addresses are on loopback, so that the ResourceManager looks up no name and calls no real host.
const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 128, 0, 1);
const PORT: u16 = 1;
const INTERVAL_MIN: Duration = Duration::from_millis(1);

#[derive(Debug)]
pub struct Node {
    id: NodeId,
    capacity: Resources,
    contents: RefCell<Contents>,
    /// This is notified when an empty node gets a container, which may end before the next heartbeat is due.
    started: Notify,
}

#[derive(Debug, Default)]
struct Contents {
    /// All containers run equally long, so the first in the list ends first.
    containers: VecDeque<Running>,
    used: Resources,
}

#[derive(Debug)]
struct Running {
    id: ContainerId,
    size: Rc<Resources>,
    end: Instant,
}

/// A node's connection to the ResourceManager, and the heartbeat that it fills in and sends again each time.
#[derive(Debug)]
pub struct TrackerClient {
    channel: Channel,
    next: Heartbeat,
}

impl Node {
    pub fn new(number: u32, capacity: Resources) -> Self {
        let id = NodeId::new(&Ipv4Addr::from(FIRST_ADDRESS.to_bits() + number).to_string(), PORT);
        Self { id, capacity, contents: RefCell::default(), started: Notify::new() }
    }

    /// The number that [`new`](Self::new) was given for the node with this host.
    pub fn number_of(host: &str) -> Option<usize> {
        host.parse::<Ipv4Addr>().ok()?.to_bits().checked_sub(FIRST_ADDRESS.to_bits())?.try_into().ok()
    }

    pub fn start(&self, container: ContainerId, size: Rc<Resources>, end: Instant) -> anyhow::Result<()> {
        let mut contents = self.contents.borrow_mut();
        contents.used += &*size;
        ensure!(contents.used.fits_in(&self.capacity), "{container} over-commits node {}", self.id);
        contents.containers.push_back(Running { id: container, size, end });
        if contents.containers.len() == 1 {
            self.started.notify_one();
        }
        Ok(())
    }

    pub async fn register(&self, channel: Channel, types: &ResourceTypes) -> anyhow::Result<TrackerClient> {
        let health = NodeHealthStatus { is_node_healthy: Some(true), ..Default::default() };
        let status = NodeStatus {
            node_id: Some((&self.id).into()),
            response_id: Some(0),
            node_health_status: Some(health),
            ..Default::default()
        };
        let request = RegisterNodeManagerRequest {
            node_id: Some((&self.id).into()),
            http_port: Some(PORT.into()),
            resource: Some(Resource::new(&self.capacity, types)),
            nm_version: Some(HADOOP_VERSION.to_owned()),
            node_status: Some(status.clone()),
            ..Default::default()
        };
        let reply = channel.call(methods::REGISTER_NODE, &request).await?;
        ensure!(
            reply.node_action() == NodeAction::Normal,
            "node {} was turned away: {}",
            self.id,
            reply.diagnostics_message()
        );
        let rest = NodeHeartbeatRequest {
            last_known_container_token_master_key: reply.container_token_master_key,
            last_known_nm_token_master_key: reply.nm_token_master_key,
            ..Default::default()
        };
        Ok(TrackerClient { channel, next: Heartbeat { status, rest } })
    }

    /// Sends heartbeats from `due` on. Returns only on a fault.
    pub async fn run(
        &self,
        tracker: &mut TrackerClient,
        mut due: Instant,
        log: &mut CallLog,
    ) -> anyhow::Result<()> {
        loop {
            self.wait_for_exit_or(due).await;
            let ended = self.take_ended();
            let heartbeat = tracker
                .next
                .write(&ended, self.contents.borrow().containers.iter().map(|running| running.id));
            let sent = Instant::now();
            let reply = HeartbeatReply::decode(&tracker.channel.call(&HEARTBEAT, &heartbeat).await?[..])?;
            log.record_call(sent, ended.len());
            if reply.action() != NodeAction::Normal {
                bail!("node {} was lost: {}", self.id, reply.diagnostics);
            }
            tracker.next.status.response_id = Some(reply.response_id);
            let interval = Duration::from_millis(reply.interval_ms.try_into().unwrap_or(0));
            due = Instant::now() + interval.max(INTERVAL_MIN);
            self.stop(reply.stops.iter().filter_map(WireId::read));
        }
    }

    async fn wait_for_exit_or(&self, due: Instant) {
        loop {
            let first_end = self.contents.borrow().containers.front().map_or(due, |first| first.end);
            if timeout_at(due.min(first_end), self.started.notified()).await.is_err() {
                return;
            }
        }
    }

    fn take_ended(&self) -> Vec<ContainerId> {
        let Contents { containers, used } = &mut *self.contents.borrow_mut();
        let now = Instant::now();
        let count = containers.iter().take_while(|running| running.end <= now).count();
        containers
            .drain(..count)
            .inspect(|running| *used -= &*running.size)
            .map(|running| running.id)
            .collect()
    }

    /// Makes containers end now, which moves them to the front of the list.
    fn stop(&self, ids: impl Iterator<Item = ContainerId>) {
        let Contents { containers, .. } = &mut *self.contents.borrow_mut();
        for id in ids {
            let index = containers.iter().position(|other| other.id == id);
            if let Some(stopped) = index.and_then(|index| containers.remove(index)) {
                containers.push_front(Running { end: Instant::now(), ..stopped });
            }
        }
    }

    pub async fn unregister(&self, tracker: TrackerClient) {
        let request = UnRegisterNodeManagerRequest { node_id: Some((&self.id).into()) };
        let _ = tracker.channel.call(methods::UNREGISTER_NODE, &request).await;
    }
}
