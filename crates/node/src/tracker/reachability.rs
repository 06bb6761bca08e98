//! Keeps a node where masters can reach it, and has the ResourceManager grant nothing on it while they
//! cannot.

use std::convert::Infallible;
use std::time::Duration;

use mohair_conf::is_local;
use mohair_model::{NodeId, printable};
use mohair_wire::Channel;
use mohair_wire::methods::PROBE_NODE;
use mohair_wire::proto::MohairProbeNodeRequest;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use crate::address::NodeAddress;
use crate::blocking::blocking;

/// The time between two checks of the machine's addresses, and the least between two probes.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// The time between two lookups of the node's name, while its address is in place.
const LOOKUP_INTERVAL: Duration = Duration::from_secs(10);
/// The time until the next probe, when one has had no answer.
const RETRY_INTERVAL: Duration = Duration::from_secs(10);

/// Moves the node's ports when its address changes, and asks the ResourceManager to probe the node from
/// outside.
#[derive(Debug)]
pub(super) struct Reachability {
    id: NodeId,
    address: NodeAddress,
    manager: Channel,
    probe_wanted: Notify,
}

impl Reachability {
    pub(super) fn new(id: NodeId, address: NodeAddress, manager: Channel) -> Self {
        Self { id, address, manager, probe_wanted: Notify::new() }
    }

    /// Call this after a registration, at which the ResourceManager takes the node to be reachable without
    /// trying.
    pub(super) fn probe_now(&self) {
        self.probe_wanted.notify_one();
    }

    pub(super) async fn watch(&self) -> Infallible {
        if self.address.is_all_on_loopback() {
            return std::future::pending().await;
        }
        tokio::select! {
            never = self.follow_address() => never,
            never = self.keep_probing() => never,
        }
    }

    async fn follow_address(&self) -> Infallible {
        let mut looked_up = Instant::now();
        let mut known_fault = None;
        loop {
            sleep(CHECK_INTERVAL).await;
            // The kernel does not end a connection whose address has gone. It only falls silent.
            self.manager.disconnect_where(|(local, _)| !is_local(local.ip()));
            if !is_local(self.address.ip()) || looked_up.elapsed() >= LOOKUP_INTERVAL {
                let address = self.address.clone();
                if blocking(move || address.update()).await {
                    self.probe_now();
                }
                looked_up = Instant::now();
            }
            let fault = self.address.fault();
            if fault != known_fault {
                if let Some(fault) = &fault {
                    tracing::warn!("no master can reach node {}: {fault}", self.id);
                }
                known_fault = fault;
                self.probe_now();
            }
        }
    }

    async fn keep_probing(&self) -> Infallible {
        let mut pause = Duration::MAX;
        let mut was_unreachable = false;
        loop {
            let _ = timeout(pause, self.probe_wanted.notified()).await;
            let request =
                MohairProbeNodeRequest { node_id: Some((&self.id).into()), fault: self.address.fault() };
            let reply = match self.manager.call(PROBE_NODE, &request).await {
                Ok(reply) => reply,
                Err(error) => {
                    // Hadoop's ResourceManager has no such call.
                    pause = if error.is_unsupported() { Duration::MAX } else { RETRY_INTERVAL };
                    continue;
                }
            };
            match (&reply.fault, was_unreachable) {
                (Some(fault), false) => tracing::warn!("node {} is set aside: {}", self.id, printable(fault)),
                (None, true) => tracing::info!("node {} can be reached again", self.id),
                _ => {}
            }
            was_unreachable = reply.fault.is_some();
            let interval = Duration::from_millis(reply.interval_ms().into());
            pause = CHECK_INTERVAL.max(if was_unreachable { interval / 5 } else { interval });
        }
    }
}
