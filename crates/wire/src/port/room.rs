//! The process's open connections, and which of them goes when a limit is reached.
//!
//! Turning newcomers away would let whoever fills a port keep it. So a newcomer always gets in, and the
//! client that has the most connections doing nothing loses its quietest. Descriptors and memory belong to
//! the process, so all ports share one room.

use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, Ipv4Addr};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

use super::{PortLimits, Seldom};

/// Requests from one address to one port that are worked on at once.
const TURNS_PER_PEER: usize = 64;
/// The kernel's usual ceiling, for a hard limit that names none.
const DESCRIPTORS_MAX: u64 = 1 << 20;
/// Choosing whom to evict looks at every connection, so this share of a client's go together.
const EVICTED_ONE_IN: usize = 64;
/// Less is not worth counting: the limits on connections and calls bound it.
const HELD_BYTES_MIN: usize = 4096;

static ROOM: LazyLock<Mutex<Room>> = LazyLock::new(Mutex::default);
static HELD_BYTES: AtomicUsize = AtomicUsize::new(0);
static NEXT_ID: AtomicU64 = AtomicU64::new(0);

/// One port's way into the room.
#[derive(Clone, Copy, Debug)]
pub(super) struct Door {
    id: u64,
    limits: PortLimits,
    descriptors_each: usize,
}

/// One address, on one port.
type ClientId = (u64, IpAddr);

#[derive(Default)]
struct Room {
    clients: HashMap<ClientId, Client>,
    connections_by_door: HashMap<u64, usize>,
    descriptors: usize,
}

struct Client {
    connections: BTreeMap<u64, Arc<Connection>>,
    turns: Arc<Semaphore>,
}

#[derive(Debug)]
struct Connection {
    id: u64,
    door: Door,
    peer: IpAddr,
    active_ms: AtomicU64,
    held_bytes: AtomicUsize,
    turns: Arc<Semaphore>,
    evicted: Notify,
}

/// A connection's place in the room, which it leaves with the last clone.
#[derive(Clone, Debug)]
pub struct Seat(Arc<Lease>);

#[derive(Debug)]
struct Lease(Arc<Connection>);

/// The right to be worked for, until dropped. A client's connections take turns in order.
#[derive(Debug)]
pub struct Turn(#[expect(dead_code, reason = "it is only dropped")] Option<OwnedSemaphorePermit>);

/// Bytes that are in memory for a connection, until dropped.
#[derive(Debug, Default)]
pub struct Held(Option<(Arc<Connection>, usize)>);

impl Door {
    pub(super) fn new(limits: PortLimits, descriptors_each: usize) -> Self {
        Self { id: NEXT_ID.fetch_add(1, Relaxed), limits, descriptors_each }
    }

    /// Also says whether others had to go.
    pub(super) fn admit(self, peer: IpAddr) -> (Seat, bool) {
        let (mut room, client) = (room(), (self.id, peer.to_canonical()));
        let (before, of_client) =
            (room.descriptors, room.clients.get(&client).map_or(0, |it| it.connections.len()));
        if of_client >= self.limits.connections_per_peer_max {
            room.evict_quietest(|id| id == client, "mohair.limits.connections-per-peer");
        } else if room.connections_by_door.get(&self.id) >= Some(&self.limits.connections_max) {
            room.evict_quietest(
                |id| id.0 == self.id,
                "mohair.limits.connections or ipc.server.max.connections",
            );
        } else if before + self.descriptors_each > descriptors_for_connections(before) {
            room.evict_quietest(|_| true, OPEN_FILES);
        }
        let has_evicted = room.descriptors < before;
        (Seat(Arc::new(Lease(room.add(self, client.1)))), has_evicted)
    }
}

const OPEN_FILES: &str = "the hard limit on open files (LimitNOFILE, or ulimit -Hn)";

/// For when something other than connections has used the descriptors up.
pub(super) fn free_descriptors() {
    let mut room = room();
    if !raise_descriptor_limit() {
        room.evict_quietest(|_| true, OPEN_FILES);
    }
}

/// A quarter are left for files and for the daemon's own calls.
fn descriptors_for_connections(in_use: usize) -> usize {
    let limit = || getrlimit(Resource::Nofile).current.unwrap_or(DESCRIPTORS_MAX) as usize;
    // Not sooner, because the launcher and so every container would inherit the higher limit.
    if in_use > limit() / 2 {
        raise_descriptor_limit();
    }
    limit() / 4 * 3
}

fn raise_descriptor_limit() -> bool {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(DESCRIPTORS_MAX).min(DESCRIPTORS_MAX);
    current.is_some_and(|current| current < wanted)
        && setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum }).is_ok()
}

impl Room {
    fn add(&mut self, door: Door, peer: IpAddr) -> Arc<Connection> {
        let client = self.clients.entry((door.id, peer)).or_insert_with(|| Client {
            connections: BTreeMap::new(),
            turns: Arc::new(Semaphore::new(TURNS_PER_PEER)),
        });
        let connection = Arc::new(Connection {
            id: NEXT_ID.fetch_add(1, Relaxed),
            door,
            peer,
            active_ms: now_ms().into(),
            held_bytes: 0.into(),
            turns: client.turns.clone(),
            evicted: Notify::new(),
        });
        client.connections.insert(connection.id, connection.clone());
        *self.connections_by_door.entry(door.id).or_default() += 1;
        self.descriptors += door.descriptors_each;
        connection
    }

    fn remove(&mut self, Connection { id, door, peer, .. }: &Connection) {
        let Some(client) = self.clients.get_mut(&(door.id, *peer)) else { return };
        if client.connections.remove(id).is_none() {
            return;
        }
        if client.connections.is_empty() {
            self.clients.remove(&(door.id, *peer));
        }
        self.descriptors -= door.descriptors_each;
        self.connections_by_door.entry(door.id).and_modify(|count| *count -= 1);
        self.connections_by_door.retain(|_, count| *count > 0);
    }

    fn evict_quietest(&mut self, is_among: impl Fn(ClientId) -> bool, limit: &str) {
        let now = now_ms();
        let idleness = |client: &&Client| client.connections.values().map(|it| it.quiet_ms(now)).sum::<u64>();
        let clients = self.clients.iter().filter(|(id, _)| is_among(**id)).map(|(_, client)| client);
        let Some(client) = clients.max_by_key(idleness) else { return };
        let mut connections: Vec<_> = client.connections.values().cloned().collect();
        connections.sort_by_cached_key(|connection| connection.active_ms.load(Relaxed));
        for connection in &connections[..connections.len().div_ceil(EVICTED_ONE_IN)] {
            self.evict(connection, limit);
        }
    }

    /// Those already evicted do not count, although their memory may take a moment to go.
    fn evict_largest(&mut self, bytes_max: usize) {
        let (now, held) = (now_ms(), |connection: &Connection| connection.held_bytes.load(Relaxed));
        let all = || self.clients.values().flat_map(|client| client.connections.values());
        let largest = all().max_by_key(|it| (held(it) as u64).saturating_mul(it.quiet_ms(now))).cloned();
        if let Some(largest) = largest.filter(|_| all().map(|it| held(it)).sum::<usize>() > bytes_max) {
            self.evict(&largest, "mohair.limits.buffered-mb");
        }
    }

    fn evict(&mut self, connection: &Connection, limit: &str) {
        static WARNING: Seldom = Seldom::new();
        self.remove(connection);
        connection.evicted.notify_one();
        if WARNING.is_due() {
            let peer = connection.peer;
            tracing::warn!("closing connections from {peer} to make room. If they are wanted, raise {limit}");
        }
    }
}

impl Connection {
    /// Never zero, so that it can be a weight.
    fn quiet_ms(&self, now_ms: u64) -> u64 {
        now_ms.saturating_sub(self.active_ms.load(Relaxed)) + 1
    }
}

impl Seat {
    /// For a conversation that came through no port.
    pub(crate) fn apart(limits: PortLimits) -> Self {
        Door::new(limits, 0).admit(Ipv4Addr::UNSPECIFIED.into()).0
    }

    fn connection(&self) -> &Arc<Connection> {
        &self.0.0
    }

    pub fn limits(&self) -> &PortLimits {
        &self.connection().door.limits
    }

    /// Notes that the connection has been of use.
    pub fn touch(&self) {
        self.connection().active_ms.store(now_ms(), Relaxed);
    }

    pub(crate) fn quiet_time(&self) -> Duration {
        Duration::from_millis(self.connection().quiet_ms(now_ms()))
    }

    pub async fn turn(&self) -> Turn {
        Turn(self.connection().turns.clone().acquire_owned().await.ok())
    }

    /// Past the limit, whichever connection has kept the most for the longest is evicted.
    pub fn hold(&self, bytes: usize) -> Held {
        if bytes < HELD_BYTES_MIN {
            return Held(None);
        }
        self.connection().held_bytes.fetch_add(bytes, Relaxed);
        if HELD_BYTES.fetch_add(bytes, Relaxed) + bytes > self.limits().buffered_bytes_max {
            room().evict_largest(self.limits().buffered_bytes_max);
        }
        Held(Some((self.connection().clone(), bytes)))
    }

    pub(super) async fn evicted(&self) {
        self.connection().evicted.notified().await;
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        room().remove(&self.0);
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        if let Some((connection, bytes)) = &self.0 {
            connection.held_bytes.fetch_sub(*bytes, Relaxed);
            HELD_BYTES.fetch_sub(*bytes, Relaxed);
        }
    }
}

fn room() -> MutexGuard<'static, Room> {
    ROOM.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn now_ms() -> u64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_millis() as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_seated(seat: &Seat) -> bool {
        let Connection { id, door, peer, .. } = &**seat.connection();
        room().clients.get(&(door.id, *peer)).is_some_and(|client| client.connections.contains_key(id))
    }

    #[test]
    fn a_full_port_takes_its_room_from_the_client_with_the_most_idle_connections() {
        let door = Door::new(PortLimits { connections_max: 200, ..PortLimits::default() }, 1);
        let [modest, greedy] = [[192, 0, 2, 1], [192, 0, 2, 2]].map(IpAddr::from);
        let first = door.admit(greedy).0;
        let flood: Vec<_> = (0..198).map(|_| door.admit(greedy).0).collect();
        let (wanted, has_evicted) = door.admit(modest);
        assert!(!has_evicted);
        assert!(door.admit(greedy).1);
        assert!(is_seated(&wanted) && !is_seated(&first) && is_seated(&flood[197]));
        drop((first, flood, wanted));
        assert_eq!(room().connections_by_door.get(&door.id), None);
    }

    #[test]
    fn ten_thousand_connections_from_one_address_all_stay() {
        let door = Door::new(PortLimits::default(), 0);
        let seats: Vec<_> = (0..10_000).map(|_| door.admit(Ipv4Addr::LOCALHOST.into()).0).collect();
        assert!(seats.iter().all(is_seated));
    }
}
