//! The node's GPUs: which there are, which are fit, and who holds each.

mod card;
mod discovery;
mod nvml;
mod nvml_process;
mod smi;
mod topology;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use mohair_isolate::Countdown;
use mohair_model::{ContainerId, MILLI, Resources};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

pub use self::card::{BusAddress, Card};
pub use self::discovery::may_have_gpus;
use self::discovery::{Discovery, Inventory};
pub(crate) use self::nvml_process::run_if_nvml_process;
pub use self::smi::find_nvidia_smi;
use crate::health::Health;
use crate::lock;
use crate::settings::GpuSettings;

/// The variable that tells CUDA which cards to use.
pub(crate) const CUDA_DEVICES: &str = "CUDA_VISIBLE_DEVICES";
/// The variable that tells NVIDIA's container runtime which cards to give.
pub(crate) const NVIDIA_DEVICES: &str = "NVIDIA_VISIBLE_DEVICES";

/// Hadoop's ResourceManager grants a killed container's GPUs again before its processes have gone.
const RELEASE_PATIENCE: Duration = Duration::from_secs(120);
const FIRST_RETRY: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub(crate) struct Gpus {
    state: Mutex<State>,
    /// A card has been released, withdrawn or found.
    changes: Notify,
    type_index: usize,
    offered_max: usize,
}

#[derive(Debug, Default)]
struct State {
    inventory: Inventory,
    /// By minor number, which is also all that a container's launch records of its GPUs.
    holders: BTreeMap<u32, ContainerId>,
}

/// A node's GPUs at one moment.
#[derive(Clone, Debug, Default)]
pub struct GpuReport {
    pub driver_version: Option<String>,
    /// Each with its holder. Those that are left out have a fault.
    pub cards: Vec<(Card, Option<ContainerId>)>,
    /// Why there are none, or fewer than the machine has.
    pub complaint: Option<String>,
}

/// The cards of one container, which are free again when this is dropped.
#[derive(Debug)]
pub(crate) struct Assignment {
    gpus: Arc<Gpus>,
    holder: ContainerId,
    pub cards: Vec<Card>,
}

impl Gpus {
    /// Looks once, and returns the task that goes on looking.
    pub(crate) async fn discover(
        settings: GpuSettings,
        health: Arc<Health>,
    ) -> (Arc<Self>, impl Future<Output = ()>) {
        let GpuSettings { interval, type_index, offered_max, .. } = settings;
        let gpus =
            Arc::new(Self { state: Mutex::default(), changes: Notify::new(), type_index, offered_max });
        let mut discovery = Discovery::new(settings);
        // A node that is to offer none need not wait for the driver.
        if offered_max > 0 {
            gpus.adopt(discovery.look().await, &health);
        }
        let watched = gpus.clone();
        let watch = async move {
            if offered_max == 0 {
                return;
            }
            let mut retry = FIRST_RETRY;
            loop {
                let is_troubled = lock(&watched.state).inventory.trouble.is_some();
                sleep(if is_troubled { retry.min(interval) } else { interval }).await;
                retry = if is_troubled { retry.saturating_mul(2) } else { FIRST_RETRY };
                watched.adopt(discovery.look().await, &health);
            }
        };
        (gpus, watch)
    }

    fn adopt(&self, inventory: Inventory, health: &Health) {
        let offered = self.offered();
        let complaint = inventory.complaint();
        lock(&self.state).inventory = inventory;
        self.changes.notify_waiters();
        health.note_gpus(complaint);
        if self.offered() != offered {
            health.news.notify_one();
        }
    }

    /// How many the ResourceManager may grant.
    fn offered(&self) -> usize {
        lock(&self.state).inventory.usable().count().min(self.offered_max)
    }

    /// `size`, with as many GPUs as are on offer now.
    pub(crate) fn added_to(&self, size: &Resources) -> Resources {
        size.clone().with(self.type_index, self.offered() as i64 * MILLI)
    }

    /// How many whole cards there are in `size`.
    pub(crate) fn count_in(&self, size: &Resources) -> usize {
        usize::try_from(size.get(self.type_index)).unwrap_or(0).div_ceil(MILLI as usize)
    }

    pub(crate) fn report(&self) -> GpuReport {
        let State { inventory, holders } = &*lock(&self.state);
        let with_holder = |card: &Card| {
            let fault = card.usable_minor().err().map(String::from);
            (Card { fault, ..card.clone() }, card.minor.and_then(|minor| holders.get(&minor).copied()))
        };
        GpuReport {
            driver_version: inventory.driver_version.clone(),
            cards: inventory.cards.iter().map(with_holder).collect(),
            complaint: inventory.complaint(),
        }
    }

    /// For a container that held these cards before a restart. They are its even if they are not listed now.
    pub(crate) fn reclaim(self: &Arc<Self>, holder: ContainerId, minors: &[u32]) -> Assignment {
        let State { inventory, holders } = &mut *lock(&self.state);
        holders.extend(minors.iter().map(|&minor| (minor, holder)));
        let cards = inventory.cards.iter().filter(|card| card.minor.is_some_and(|it| minors.contains(&it)));
        Assignment { gpus: self.clone(), holder, cards: cards.cloned().collect() }
    }

    /// Waits for cards whose holders are still on their way out. The error completes "could not be launched".
    pub(crate) async fn assign(
        self: &Arc<Self>,
        holder: ContainerId,
        count: usize,
    ) -> Result<Assignment, String> {
        let mut patience = Countdown::new(RELEASE_PATIENCE);
        loop {
            let changed = self.changes.notified();
            if let Some(cards) = lock(&self.state).take(holder, count)? {
                return Ok(Assignment { gpus: self.clone(), holder, cards });
            }
            let Some(wait) = patience.next_wait() else {
                let holders: Vec<_> = lock(&self.state).holders.values().map(ToString::to_string).collect();
                return Err(format!(
                    "it was granted {count} GPUs, and {} still hold them",
                    holders.join(", ")
                ));
            };
            let _ = timeout(wait, changed).await;
        }
    }
}

impl State {
    /// `None` if too many are held.
    fn take(&mut self, holder: ContainerId, count: usize) -> Result<Option<Vec<Card>>, String> {
        let usable = self.inventory.usable().count();
        if usable < count {
            let why = self.inventory.complaint().map(|text| format!(": {text}")).unwrap_or_default();
            return Err(format!("it was granted {count} GPUs, and this node now has {usable}{why}"));
        }
        let free = self.inventory.usable().filter(|(minor, _)| !self.holders.contains_key(minor));
        let (minors, free): (Vec<u32>, Vec<&Card>) = free.unzip();
        if free.len() < count {
            return Ok(None);
        }
        let chosen = if count == 0 { Vec::new() } else { topology::choose(&free, count) };
        self.holders.extend(chosen.iter().map(|&place| (minors[place], holder)));
        Ok(Some(chosen.into_iter().map(|place| free[place].clone()).collect()))
    }
}

impl Inventory {
    /// Each with its minor number, and no number twice.
    fn usable(&self) -> impl Iterator<Item = (u32, &Card)> {
        let mut seen = std::collections::BTreeSet::new();
        let fit = self.cards.iter().filter_map(|card| Some((card.usable_minor().ok()?, card)));
        fit.filter(move |(minor, _)| seen.insert(*minor))
    }

    fn complaint(&self) -> Option<String> {
        if let Some(trouble) = &self.trouble {
            let lead = if self.usable().next().is_none() {
                "no GPU is offered"
            } else {
                "the listed GPUs are unchecked"
            };
            return Some(format!("{lead}: {trouble}"));
        }
        let left_out = |card: &Card| Some(format!("{card} is left out: {}", card.usable_minor().err()?));
        Some(self.cards.iter().filter_map(left_out).collect::<Vec<_>>().join("; "))
            .filter(|it| !it.is_empty())
    }
}

impl Assignment {
    pub(crate) fn minors(&self) -> Vec<u32> {
        self.cards.iter().filter_map(|card| card.minor).collect()
    }

    /// What the driver calls them outside any container.
    pub(crate) fn names(&self) -> Vec<String> {
        self.cards.iter().map(|card| card.uuid.clone().unwrap_or_else(|| card.index.to_string())).collect()
    }

    /// The value of [`NVIDIA_DEVICES`].
    pub(crate) fn for_nvidia_runtime(&self) -> String {
        if self.cards.is_empty() { "void".to_owned() } else { self.names().join(",") }
    }

    /// A sentence for each of its cards that has failed since.
    pub(crate) fn failures(&self) -> String {
        let state = lock(&self.gpus.state);
        let own = state.inventory.cards.iter().filter(|card| self.cards.iter().any(|held| held.is(card)));
        own.filter_map(|card| Some(format!("\nIts {card} has been withdrawn: {}.", card.fault.as_ref()?)))
            .collect()
    }
}

impl Drop for Assignment {
    fn drop(&mut self) {
        lock(&self.gpus.state).holders.retain(|_, holder| *holder != self.holder);
        self.gpus.changes.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_card_goes_to_its_next_holder_only_once_it_is_released() {
        let cards = (0..3).map(|index| Card { index, minor: Some(7 - index), ..Card::default() }).collect();
        let state = State { inventory: Inventory { cards, ..Inventory::default() }, ..State::default() };
        let gpus =
            Arc::new(Gpus { state: state.into(), changes: Notify::new(), type_index: 2, offered_max: 3 });
        let id = |number| format!("container_1_0001_01_00000{number}").parse().unwrap();

        let (one, first) = (gpus.assign(id(1), 1).await.unwrap(), gpus.assign(id(2), 2).await.unwrap());
        assert_eq!((one.minors(), first.minors()), (vec![7], vec![6, 5]));
        assert_eq!(first.for_nvidia_runtime(), "1,2");
        assert!(gpus.assign(id(3), 4).await.unwrap_err().contains("now has 3"));

        let mut second = std::pin::pin!(gpus.assign(id(4), 2));
        assert!(timeout(Duration::ZERO, &mut second).await.is_err());
        drop(first);
        assert_eq!(second.await.unwrap().minors(), [6, 5]);
    }
}
