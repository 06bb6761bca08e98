//! The keys that sign tokens, and how each is replaced.
//!
//! A new key is stored, then handed out for a while, and only then takes over. So whoever is asked to
//! verify a token has its key already, and no restart can lose a key that someone holds.

use std::time::Duration;

use mohair_conf::{Conf, Finding};
use mohair_lifecycle::Limits;
use mohair_model::{Sourced, Timestamp};
use mohair_wire::proto::MasterKey;
use mohair_wire::token::Key;

/// What a key signs: Hadoop's AMRMToken, NMToken or ContainerToken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyKind {
    Master,
    Node,
    Container,
}

impl KeyKind {
    pub const ALL: [Self; 3] = [Self::Master, Self::Node, Self::Container];
}

/// The keys of one kind.
#[derive(Clone, Debug)]
pub struct KeyRing {
    pub current: Key,
    /// A key that is being handed out, and does not sign yet.
    pub next: Option<Key>,
    /// When the newer of the two keys was made.
    made: Timestamp,
}

/// A ring for each kind, in the order of [`KeyKind`].
pub type KeyRings = [KeyRing; 3];

#[derive(Clone, Copy, Debug)]
pub struct Schedule {
    interval: Duration,
    /// How long a key is handed out before it signs. Every live master or node calls within that time.
    activation_delay: Duration,
}

/// The stored form of the keys, by which tokens outlive a restart. Each list holds the current key, and then
/// the next one if there is one.
#[derive(Clone, prost::Message)]
#[prost(skip_debug)]
pub struct StoredKeys {
    #[prost(message, repeated, tag = "1")]
    master: Vec<MasterKey>,
    #[prost(message, repeated, tag = "2")]
    node: Vec<MasterKey>,
    #[prost(message, repeated, tag = "3")]
    container: Vec<MasterKey>,
    /// When the newest key of each kind was made.
    #[prost(int64, repeated, tag = "4")]
    made: Vec<i64>,
}

impl StoredKeys {
    pub fn of(rings: &KeyRings) -> Self {
        let [master, node, container] = rings.each_ref().map(|ring| ring.iter().map(Into::into).collect());
        Self { master, node, container, made: rings.iter().map(|ring| ring.made.0).collect() }
    }

    /// Makes a key of each kind that has none.
    pub fn complete(&mut self, now: Timestamp) {
        *self = Self::of(&self.rings(now));
    }

    pub fn rings(&self, now: Timestamp) -> KeyRings {
        let stored = [&self.master, &self.node, &self.container];
        std::array::from_fn(|kind| KeyRing {
            current: stored[kind].first().map_or_else(Key::generate, Key::from),
            next: stored[kind].get(1).map(Key::from),
            made: self.made.get(kind).map_or(now, |&made| Timestamp(made).min(now)),
        })
    }
}

impl std::fmt::Debug for StoredKeys {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("StoredKeys")
    }
}

impl KeyRing {
    pub fn iter(&self) -> impl Iterator<Item = &Key> {
        std::iter::once(&self.current).chain(&self.next)
    }

    pub fn newest(&self) -> &Key {
        self.next.as_ref().unwrap_or(&self.current)
    }

    /// When [`step`](Self::step) is due. Nobody could fetch a key while the ResourceManager was down, so an
    /// activation delay starts again at `started`.
    pub fn next_step(&self, schedule: Schedule, started: Timestamp) -> Timestamp {
        match self.next {
            Some(_) => self.made.max(started) + schedule.activation_delay,
            None => self.made + schedule.interval,
        }
    }

    /// Activates the next key, or makes a next key if there is none.
    pub fn step(&mut self, now: Timestamp) {
        match self.next.take() {
            Some(next) => self.current = next,
            None => {
                self.next = Some(Key::generate());
                self.made = now;
            }
        }
    }
}

/// Reads the schedule of each kind, in the order of [`KeyKind`].
pub fn schedules(conf: &Conf, limits: &Limits) -> Result<[Schedule; 3], Finding> {
    let read = |kind: &str, expiry: &Sourced<Duration>| {
        let key = format!("yarn.resourcemanager.{kind}.master-key-rolling-interval-secs");
        let interval = conf.seconds(&key)?;
        let activation_delay = expiry.value.saturating_add(expiry.value / 2);
        let too_short = activation_delay.saturating_mul(2);
        if conf.is_set(&key) && interval.value <= too_short {
            let problem = "the key would be replaced before all who need it have heard of it";
            let fix = format!("write more than {}, or lower {}", too_short.as_secs(), expiry.origin);
            return Err(Finding::error(&interval.origin, problem, fix));
        }
        Ok(Schedule { interval: interval.value.max(too_short), activation_delay })
    };
    Ok([
        read("am-rm-tokens", &limits.master_expiry)?,
        read("nm-tokens", &limits.node_expiry)?,
        read("container-tokens", &limits.node_expiry)?,
    ])
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;

    #[test]
    fn a_restart_keeps_both_keys_and_starts_the_delay_again() {
        let schedule =
            Schedule { interval: Duration::from_secs(100), activation_delay: Duration::from_secs(10) };
        let mut rings = StoredKeys::default().rings(Timestamp(0));
        assert_eq!(rings[1].next_step(schedule, Timestamp(50_000)), Timestamp(100_000));
        rings[1].step(Timestamp(100_000));
        assert_eq!(rings[1].next_step(schedule, Timestamp(0)), Timestamp(110_000));

        let ids = |ring: &KeyRing| ring.iter().map(Key::id).collect::<Vec<_>>();
        let restart = Timestamp(500_000);
        let stored = StoredKeys::decode(&*StoredKeys::of(&rings).encode_to_vec()).unwrap();
        let [_, mut node, _] = stored.rings(restart);
        assert_eq!((ids(&node), node.next_step(schedule, restart)), (ids(&rings[1]), Timestamp(510_000)));
        node.step(Timestamp(510_000));
        assert_eq!(ids(&node), [rings[1].newest().id()]);
    }
}
