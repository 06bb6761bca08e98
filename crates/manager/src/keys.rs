//! The keys that sign tokens, and how each is replaced.
//!
//! A new key is stored, then handed out for a while, and only then takes over. So whoever is asked to
//! verify a token has its key already, and no restart can lose a key that someone holds.

use std::sync::Arc;
use std::time::Duration;

use mohair_conf::{Conf, Finding};
use mohair_lifecycle::Limits;
use mohair_model::{Sourced, Timestamp};
use mohair_wire::proto::MasterKey;
use mohair_wire::token::Key;
use tokio::time::sleep;

use crate::Context;
use crate::core::{State, sleep_while_running, time_of_day};
use crate::store::{Name, seal};

const RETRY_PAUSE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Master,
    Node,
    Container,
}

const KINDS: [Kind; 3] = [Kind::Master, Kind::Node, Kind::Container];

/// The keys of one kind.
#[derive(Clone, Debug)]
pub struct Ring {
    pub current: Key,
    /// Handed out, and yet to take over.
    pub next: Option<Key>,
    /// When the newer of the two was made.
    made: Timestamp,
}

/// In the order of [`Kind`].
pub type Rings = [Ring; 3];

#[derive(Clone, Copy, Debug)]
pub struct Schedule {
    interval: Duration,
    /// Long enough that every live master, or node, has called in the meantime.
    activation_delay: Duration,
}

/// The keys as they are stored, so that tokens outlive a restart. Of each kind, the current one and any next.
#[derive(Clone, prost::Message)]
#[prost(skip_debug)]
pub struct StoredKeys {
    #[prost(message, repeated, tag = "1")]
    master: Vec<MasterKey>,
    #[prost(message, repeated, tag = "2")]
    node: Vec<MasterKey>,
    #[prost(message, repeated, tag = "3")]
    container: Vec<MasterKey>,
    /// When the newest of each kind was made.
    #[prost(int64, repeated, tag = "4")]
    made: Vec<i64>,
}

impl StoredKeys {
    fn of(rings: &Rings) -> Self {
        let [master, node, container] = rings.each_ref().map(|ring| ring.iter().map(Into::into).collect());
        Self { master, node, container, made: rings.iter().map(|ring| ring.made.0).collect() }
    }

    /// Makes a key of each kind that has none.
    pub fn complete(&mut self, now: Timestamp) {
        *self = Self::of(&self.rings(now));
    }

    pub fn rings(&self, now: Timestamp) -> Rings {
        let stored = [&self.master, &self.node, &self.container];
        std::array::from_fn(|kind| Ring {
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

impl Ring {
    pub fn iter(&self) -> impl Iterator<Item = &Key> {
        std::iter::once(&self.current).chain(&self.next)
    }

    pub fn newest(&self) -> &Key {
        self.next.as_ref().unwrap_or(&self.current)
    }

    /// Nobody could fetch a key while the ResourceManager was away, so a delay starts again at `started`.
    fn next_step(&self, schedule: Schedule, started: Timestamp) -> Timestamp {
        match self.next {
            Some(_) => self.made.max(started) + schedule.activation_delay,
            None => self.made + schedule.interval,
        }
    }

    fn step(&mut self, now: Timestamp) {
        match self.next.take() {
            Some(next) => self.current = next,
            None => (self.next, self.made) = (Some(Key::generate()), now),
        }
    }
}

/// In the order of [`Kind`].
pub fn schedules(conf: &Conf, limits: &Limits) -> Result<[Schedule; 3], Finding> {
    let read = |kind: &str, expiry: &Sourced<Duration>| {
        let key = format!("yarn.resourcemanager.{kind}.master-key-rolling-interval-secs");
        let (interval, activation_delay) =
            (conf.seconds(&key)?, expiry.value.saturating_add(expiry.value / 2));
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

pub async fn roll(context: Arc<Context>) {
    let (schedules, started) = (context.settings.key_schedules, time_of_day());
    // Only the time that was slept moves it: nobody can fetch a new key while this process is paused.
    let mut now = started;
    loop {
        let mut rings = context.tokens.rings().clone();
        let due = |kind: Kind| rings[kind as usize].next_step(schedules[kind as usize], started);
        let kind = KINDS.into_iter().min_by_key(|&kind| due(kind)).expect("there are three");
        sleep_while_running(due(kind).since(now)).await;
        now = now.max(due(kind));
        let ring = &mut rings[kind as usize];
        ring.step(now);
        let has_taken_over = ring.next.is_none();

        let record = seal(&StoredKeys::of(&rings));
        let save = move |state: &mut State| {
            state.store.put(Name::Keys, Some(record));
            state.store.commit();
            Ok(())
        };
        if context.core.change(save).await.is_err() {
            // The store says why. The keys in use stay good until it works again.
            sleep(RETRY_PAUSE).await;
            continue;
        }
        context.tokens.replace(rings);
        let step = if has_taken_over { "has taken over" } else { "is being handed out" };
        tracing::info!("a new key for {} tokens {step}", format!("{kind:?}").to_lowercase());
        if has_taken_over && kind == Kind::Node {
            let renew = |state: &mut State| state.cluster.renew_node_tokens();
            let _ = context.core.run(renew).await;
        }
    }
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

        let (ids, restart) = (|ring: &Ring| ring.iter().map(Key::id).collect::<Vec<_>>(), Timestamp(500_000));
        let stored = StoredKeys::decode(&*StoredKeys::of(&rings).encode_to_vec()).unwrap();
        let [_, mut node, _] = stored.rings(restart);
        assert_eq!((ids(&node), node.next_step(schedule, restart)), (ids(&rings[1]), Timestamp(510_000)));
        node.step(Timestamp(510_000));
        assert_eq!(ids(&node), [rings[1].newest().id()]);
    }
}
