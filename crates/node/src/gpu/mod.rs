//! The node's GPUs: which there are, which are usable, and which container holds each.

mod card;
mod discovery;
mod nvml;
mod nvml_process;
mod smi;
mod topology;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use mohair_model::{ContainerId, MILLI, Resources};
use tokio::sync::Notify;
use tokio::time::sleep;

pub use self::card::{BusAddress, Card};
pub use self::discovery::may_have_gpus;
use self::discovery::{Discovery, Inventory};
pub(crate) use self::nvml_process::run_if_nvml_process;
pub use self::smi::find_nvidia_smi;
use crate::clock::timeout;
use crate::health::Health;
use crate::settings::GpuSettings;
use crate::sync::lock;

/// The variable that tells CUDA which cards to use.
pub(crate) const CUDA_DEVICES: &str = "CUDA_VISIBLE_DEVICES";
/// The variable that tells NVIDIA's container runtime which cards to give.
pub(crate) const NVIDIA_DEVICES: &str = "NVIDIA_VISIBLE_DEVICES";

/// How long a container waits for its cards. Hadoop's ResourceManager grants a killed container's GPUs again
/// before its processes have gone.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(120);
const FIRST_RETRY: Duration = Duration::from_millis(500);

/// Hands out the node's cards. The ResourceManager grants only a number of GPUs, and a container's task then
/// calls [`Self::assign`] to learn which.
#[derive(Debug)]
pub(crate) struct Gpus {
    state: Mutex<State>,
    /// Notified when a card has been released, withdrawn or found.
    changes: Notify,
    type_index: usize,
    offered_max: usize,
}

#[derive(Debug, Default)]
struct State {
    inventory: Inventory,
    /// The holder of each card by its minor number, which is all that a launch record says of a container's
    /// GPUs.
    holders: BTreeMap<u32, ContainerId>,
}

/// A node's GPUs at one moment.
#[derive(Clone, Debug, Default)]
pub struct GpuReport {
    pub driver_version: Option<String>,
    /// Each card with its holder. Those that are left out have a fault.
    pub cards: Vec<(Card, Option<ContainerId>)>,
    /// Why there are no cards, or fewer than the machine has.
    pub complaint: Option<String>,
}

/// The cards of one container, which are free again when this is dropped.
#[derive(Debug)]
pub(crate) struct GpuAssignment {
    gpus: Arc<Gpus>,
    holder: ContainerId,
    pub cards: Vec<Card>,
}

/// Why a container cannot have its GPUs. Each message completes "could not be launched: ...".
#[derive(Debug, thiserror::Error)]
pub(crate) enum AssignError {
    #[error("it was granted {count} GPUs, and this node now has {usable}{}", after_colon(problem.as_deref()))]
    TooFew { count: usize, usable: usize, problem: Option<String> },
    #[error("it was granted {count} GPUs, and {} still hold them", list(holders))]
    StillHeld { count: usize, holders: Vec<ContainerId> },
}

fn after_colon(text: Option<&str>) -> String {
    text.map(|text| format!(": {text}")).unwrap_or_default()
}

fn list(ids: &[ContainerId]) -> String {
    Vec::from_iter(ids.iter().map(ToString::to_string)).join(", ")
}

impl Gpus {
    /// Queries the driver once, and also returns the task that goes on querying it.
    pub(crate) async fn discover(
        settings: GpuSettings,
        health: Arc<Health>,
    ) -> (Arc<Self>, impl Future<Output = ()>) {
        let GpuSettings { interval, type_index, offered_max, .. } = settings;
        let gpus =
            Arc::new(Self { state: Mutex::default(), changes: Notify::new(), type_index, offered_max });
        let mut discovery = Discovery::new(settings);
        // A node that is to offer no GPUs need not wait for the driver.
        if offered_max > 0 {
            gpus.set_inventory(discovery.poll().await, &health);
        }
        let watched = gpus.clone();
        let watch = async move {
            if offered_max == 0 {
                return;
            }
            let mut retry = FIRST_RETRY;
            loop {
                let has_error = lock(&watched.state).inventory.error.is_some();
                sleep(if has_error { retry.min(interval) } else { interval }).await;
                retry = if has_error { retry.saturating_mul(2) } else { FIRST_RETRY };
                watched.set_inventory(discovery.poll().await, &health);
            }
        };
        (gpus, watch)
    }

    fn set_inventory(&self, inventory: Inventory, health: &Health) {
        let offered = self.offered();
        let problem = inventory.problem();
        lock(&self.state).inventory = inventory;
        self.changes.notify_waiters();
        health.set_gpu_problem(problem);
        if self.offered() != offered {
            health.changed.notify_one();
        }
    }

    /// How many cards the ResourceManager may grant.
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
            complaint: inventory.problem(),
        }
    }

    /// Gives a container the cards that it held before a restart, even if they are not listed now.
    pub(crate) fn reclaim(self: &Arc<Self>, holder: ContainerId, minors: &[u32]) -> GpuAssignment {
        let State { inventory, holders } = &mut *lock(&self.state);
        holders.extend(minors.iter().map(|&minor| (minor, holder)));
        let cards =
            inventory.cards.iter().filter(|card| card.minor.is_some_and(|minor| minors.contains(&minor)));
        GpuAssignment { gpus: self.clone(), holder, cards: cards.cloned().collect() }
    }

    /// Gives a container `count` cards, and waits for those whose holders are still being stopped.
    pub(crate) async fn assign(
        self: &Arc<Self>,
        holder: ContainerId,
        count: usize,
    ) -> Result<GpuAssignment, AssignError> {
        let take = async {
            loop {
                let changed = self.changes.notified();
                if let Some(cards) = lock(&self.state).take(holder, count)? {
                    return Ok(GpuAssignment { gpus: self.clone(), holder, cards });
                }
                changed.await;
            }
        };
        timeout(RELEASE_TIMEOUT, take).await.unwrap_or_else(|_| {
            Err(AssignError::StillHeld {
                count,
                holders: lock(&self.state).holders.values().copied().collect(),
            })
        })
    }
}

impl State {
    /// Returns `None` if too many cards are held.
    fn take(&mut self, holder: ContainerId, count: usize) -> Result<Option<Vec<Card>>, AssignError> {
        let usable = self.inventory.usable().count();
        if usable < count {
            return Err(AssignError::TooFew { count, usable, problem: self.inventory.problem() });
        }
        let free = self.inventory.usable().filter(|(minor, _)| !self.holders.contains_key(minor));
        let (minors, free): (Vec<u32>, Vec<&Card>) = free.unzip();
        if free.len() < count {
            return Ok(None);
        }
        let chosen = if count == 0 { Vec::new() } else { topology::choose(&free, count) };
        self.holders.extend(chosen.iter().map(|&index| (minors[index], holder)));
        Ok(Some(chosen.into_iter().map(|index| free[index].clone()).collect()))
    }
}

impl GpuAssignment {
    pub(crate) fn minors(&self) -> Vec<u32> {
        self.cards.iter().filter_map(|card| card.minor).collect()
    }

    /// What the driver calls the cards outside any container.
    pub(crate) fn names(&self) -> Vec<String> {
        self.cards.iter().map(|card| card.uuid.clone().unwrap_or_else(|| card.index.to_string())).collect()
    }

    /// The value of [`NVIDIA_DEVICES`].
    pub(crate) fn for_nvidia_runtime(&self) -> String {
        if self.cards.is_empty() { "void".to_owned() } else { self.names().join(",") }
    }

    /// A sentence for each of the cards that has failed since it was assigned.
    pub(crate) fn failures(&self) -> String {
        let state = lock(&self.gpus.state);
        let own =
            state.inventory.cards.iter().filter(|card| self.cards.iter().any(|held| held.is_same(card)));
        own.filter_map(|card| Some(format!("\nIts {card} has been withdrawn: {}.", card.fault.as_ref()?)))
            .collect()
    }
}

impl Drop for GpuAssignment {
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

        let one = gpus.assign(id(1), 1).await.unwrap();
        let first = gpus.assign(id(2), 2).await.unwrap();
        assert_eq!((one.minors(), first.minors()), (vec![7], vec![6, 5]));
        assert_eq!(first.for_nvidia_runtime(), "1,2");
        assert!(gpus.assign(id(3), 4).await.unwrap_err().to_string().contains("now has 3"));

        let mut second = std::pin::pin!(gpus.assign(id(4), 2));
        assert!(tokio::time::timeout(Duration::ZERO, &mut second).await.is_err());
        drop(first);
        assert_eq!(second.await.unwrap().minors(), [6, 5]);
    }
}
