//! The process's open connections, and which of them is evicted when a limit is reached.
//!
//! Refusing new connections would let whoever fills a port keep it. So a new one is always admitted, and the
//! client whose connections have been idle the most loses its idlest. Descriptors and memory belong to the
//! process, so all ports share one table.

use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, Ipv4Addr};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use mohair_model::PortLimits;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

use super::{LogLimiter, descriptors, now_ms};

/// How many requests from one address to one port are worked on at once.
const PERMITS_PER_CLIENT: usize = 64;
/// Choosing whom to evict scans every connection, so one in this many of a client's are evicted together.
const EVICTED_ONE_IN: usize = 64;
/// Smaller buffers are not counted, since the limits on connections and calls already bound their sum.
const CHARGED_BYTES_MIN: usize = 4096;
const OPEN_FILES_LIMIT: &str = "the hard limit on open files (LimitNOFILE, or ulimit -Hn)";

static TABLE: LazyLock<Mutex<ConnectionTable>> = LazyLock::new(Mutex::default);
/// The sum of all [`BufferCharge`]s. It is outside the table so that a request need not take the lock.
static BUFFERED_BYTES: AtomicUsize = AtomicUsize::new(0);
static NEXT_ID: AtomicU64 = AtomicU64::new(0);

/// A listening port, as the table knows it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Port {
    id: u64,
    limits: PortLimits,
    descriptors_each: usize,
}

/// A client is one address on one port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct ClientId {
    port_id: u64,
    peer: IpAddr,
}

#[derive(Default)]
struct ConnectionTable {
    clients: HashMap<ClientId, Client>,
    connections_by_port: HashMap<u64, usize>,
    descriptors: usize,
}

struct Client {
    connections: BTreeMap<u64, Arc<Connection>>,
    permits: Arc<Semaphore>,
}

#[derive(Debug)]
struct Connection {
    id: u64,
    port: Port,
    client_id: ClientId,
    last_active_ms: AtomicU64,
    buffered_bytes: AtomicUsize,
    /// Shared by all of the client's connections.
    permits: Arc<Semaphore>,
    evicted: Notify,
}

/// A connection's entry in the table, which is removed when the last clone is dropped.
///
/// For each request, a server calls [`touch`](Self::touch), waits for a [`permit`](Self::permit), and
/// [`charge`](Self::charge)s whatever it keeps in memory.
#[derive(Clone, Debug)]
pub struct ConnectionSlot(Arc<RemoveOnDrop>);

#[derive(Debug)]
struct RemoveOnDrop(Arc<Connection>);

/// Allows one of a client's requests to be worked on, until it is dropped.
#[derive(Debug)]
pub struct RequestPermit {
    _permit: Option<OwnedSemaphorePermit>,
}

/// Counts a buffer against its connection and the process, until it is dropped.
#[derive(Debug, Default)]
pub struct BufferCharge(Option<(Arc<Connection>, usize)>);

impl Port {
    pub(super) fn new(limits: PortLimits, descriptors_each: usize) -> Self {
        Self { id: NEXT_ID.fetch_add(1, Relaxed), limits, descriptors_each }
    }

    /// Enters a new connection in the table, and says whether others were evicted for it.
    pub(super) fn admit(self, peer: IpAddr) -> (ConnectionSlot, bool) {
        let client_id = ClientId { port_id: self.id, peer: peer.to_canonical() };
        let mut table = table();
        let descriptors_before = table.descriptors;
        let of_client = table.clients.get(&client_id).map_or(0, |client| client.connections.len());
        if of_client >= self.limits.connections_per_peer_max {
            table.evict_idlest(|other| other == client_id, "mohair.limits.connections-per-peer");
        } else if table.connections_by_port.get(&self.id) >= Some(&self.limits.connections_max) {
            let limit = "mohair.limits.connections or ipc.server.max.connections";
            table.evict_idlest(|other| other.port_id == self.id, limit);
        } else if descriptors_before + self.descriptors_each
            > descriptors::allowed_for_connections(descriptors_before)
        {
            table.evict_idlest(|_| true, OPEN_FILES_LIMIT);
        }
        let has_evicted = table.descriptors < descriptors_before;
        (ConnectionSlot(Arc::new(RemoveOnDrop(table.add(self, client_id)))), has_evicted)
    }
}

/// Makes descriptors available when something other than connections has used them up.
pub(super) fn free_descriptors() {
    let mut table = table();
    if !descriptors::raise_soft_limit() {
        table.evict_idlest(|_| true, OPEN_FILES_LIMIT);
    }
}

impl ConnectionTable {
    fn add(&mut self, port: Port, client_id: ClientId) -> Arc<Connection> {
        let client = self.clients.entry(client_id).or_insert_with(|| Client {
            connections: BTreeMap::new(),
            permits: Arc::new(Semaphore::new(PERMITS_PER_CLIENT)),
        });
        let connection = Arc::new(Connection {
            id: NEXT_ID.fetch_add(1, Relaxed),
            port,
            client_id,
            last_active_ms: now_ms().into(),
            buffered_bytes: 0.into(),
            permits: client.permits.clone(),
            evicted: Notify::new(),
        });
        client.connections.insert(connection.id, connection.clone());
        *self.connections_by_port.entry(port.id).or_default() += 1;
        self.descriptors += port.descriptors_each;
        connection
    }

    /// Does nothing for a connection that has already been evicted.
    fn remove(&mut self, Connection { id, port, client_id, .. }: &Connection) {
        let Some(client) = self.clients.get_mut(client_id) else { return };
        if client.connections.remove(id).is_none() {
            return;
        }
        if client.connections.is_empty() {
            self.clients.remove(client_id);
        }
        self.descriptors -= port.descriptors_each;
        self.connections_by_port.entry(port.id).and_modify(|count| *count -= 1);
        self.connections_by_port.retain(|_, count| *count > 0);
    }

    /// Finds the candidate whose connections have the most idle time in sum, and evicts its idlest.
    fn evict_idlest(&mut self, is_candidate: impl Fn(ClientId) -> bool, limit: &str) {
        let now = now_ms();
        let idle_ms = |client: &&Client| -> u64 {
            client.connections.values().map(|connection| connection.idle_ms(now)).sum()
        };
        let candidates = self.clients.iter().filter(|(id, _)| is_candidate(**id)).map(|(_, client)| client);
        let Some(client) = candidates.max_by_key(idle_ms) else { return };
        let mut connections: Vec<_> = client.connections.values().cloned().collect();
        connections.sort_by_cached_key(|connection| connection.last_active_ms.load(Relaxed));
        for connection in &connections[..connections.len().div_ceil(EVICTED_ONE_IN)] {
            self.evict(connection, limit);
        }
    }

    /// If the connections buffer more than `bytes_max`, evicts the one that has kept the most for the longest.
    /// Evicted connections are left out of the sum, although their memory may take a moment to be freed.
    fn evict_largest(&mut self, bytes_max: usize) {
        let now = now_ms();
        let connections = || self.clients.values().flat_map(|client| client.connections.values());
        let bytes = |connection: &Arc<Connection>| connection.buffered_bytes.load(Relaxed);
        if connections().map(bytes).sum::<usize>() <= bytes_max {
            return;
        }
        let weight = |connection: &&Arc<Connection>| {
            (bytes(connection) as u64).saturating_mul(connection.idle_ms(now))
        };
        if let Some(largest) = connections().max_by_key(weight).cloned() {
            self.evict(&largest, "mohair.limits.buffered-mb");
        }
    }

    /// Closes a connection. `limit` names the setting that the warning tells the operator to raise.
    fn evict(&mut self, connection: &Connection, limit: &str) {
        static WARNING: LogLimiter = LogLimiter::new();
        self.remove(connection);
        connection.evicted.notify_one();
        if WARNING.is_due() {
            let peer = connection.client_id.peer;
            tracing::warn!("closing connections from {peer} to make room. If they are wanted, raise {limit}");
        }
    }
}

impl Connection {
    /// The idle time is never zero, so that it can serve as a weight.
    fn idle_ms(&self, now_ms: u64) -> u64 {
        now_ms.saturating_sub(self.last_active_ms.load(Relaxed)) + 1
    }
}

impl ConnectionSlot {
    /// Makes a slot for a connection in memory, which came through no port.
    pub(crate) fn without_port(limits: PortLimits) -> Self {
        Port::new(limits, 0).admit(Ipv4Addr::UNSPECIFIED.into()).0
    }

    fn connection(&self) -> &Arc<Connection> {
        &self.0.0
    }

    pub fn limits(&self) -> &PortLimits {
        &self.connection().port.limits
    }

    /// Notes that the connection is in use, which makes it the last to be evicted.
    pub fn touch(&self) {
        self.connection().last_active_ms.store(now_ms(), Relaxed);
    }

    pub(crate) fn idle_time(&self) -> Duration {
        Duration::from_millis(self.connection().idle_ms(now_ms()))
    }

    /// Waits until the client may have another request worked on. Its connections are served in order.
    pub async fn permit(&self) -> RequestPermit {
        RequestPermit { _permit: self.connection().permits.clone().acquire_owned().await.ok() }
    }

    /// Counts `bytes` as buffered for this connection. Past the limit, some connection is evicted.
    pub fn charge(&self, bytes: usize) -> BufferCharge {
        if bytes < CHARGED_BYTES_MIN {
            return BufferCharge(None);
        }
        self.connection().buffered_bytes.fetch_add(bytes, Relaxed);
        if BUFFERED_BYTES.fetch_add(bytes, Relaxed) + bytes > self.limits().buffered_bytes_max {
            table().evict_largest(self.limits().buffered_bytes_max);
        }
        BufferCharge(Some((self.connection().clone(), bytes)))
    }

    /// Completes when the connection has been evicted.
    pub(super) async fn evicted(&self) {
        self.connection().evicted.notified().await;
    }
}

impl Drop for RemoveOnDrop {
    fn drop(&mut self) {
        table().remove(&self.0);
    }
}

impl Drop for BufferCharge {
    fn drop(&mut self) {
        if let Some((connection, bytes)) = &self.0 {
            connection.buffered_bytes.fetch_sub(*bytes, Relaxed);
            BUFFERED_BYTES.fetch_sub(*bytes, Relaxed);
        }
    }
}

fn table() -> MutexGuard<'static, ConnectionTable> {
    TABLE.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_in_table(slot: &ConnectionSlot) -> bool {
        let Connection { id, client_id, .. } = &**slot.connection();
        table().clients.get(client_id).is_some_and(|client| client.connections.contains_key(id))
    }

    #[test]
    fn a_full_port_evicts_from_the_client_with_the_most_idle_connections() {
        let port = Port::new(PortLimits { connections_max: 200, ..PortLimits::default() }, 1);
        let modest = IpAddr::from([192, 0, 2, 1]);
        let greedy = IpAddr::from([192, 0, 2, 2]);
        let first = port.admit(greedy).0;
        let flood: Vec<_> = (0..198).map(|_| port.admit(greedy).0).collect();
        let (wanted, has_evicted) = port.admit(modest);
        assert!(!has_evicted);
        assert!(port.admit(greedy).1);
        assert!(is_in_table(&wanted) && !is_in_table(&first) && is_in_table(&flood[197]));
        drop((first, flood, wanted));
        assert_eq!(table().connections_by_port.get(&port.id), None);
    }

    #[test]
    fn ten_thousand_connections_from_one_address_all_stay() {
        let port = Port::new(PortLimits::default(), 0);
        let slots: Vec<_> = (0..10_000).map(|_| port.admit(Ipv4Addr::LOCALHOST.into()).0).collect();
        assert!(slots.iter().all(is_in_table));
    }
}
