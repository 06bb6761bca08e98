//! One ask: some number of like containers.

use std::collections::BTreeMap;
use std::sync::Arc;

use mohair_model::{ApplicationId, ContainerId, ContainerSize, Resources, Timestamp};

use crate::calculator::ResourceCalculator;
use crate::counters::{adjust, adjust_entry};
use crate::index::Class;
use crate::keys::{PartitionIndex, UNLABELLED};
use crate::{ANY, AskRow};

/// The most that one ask adds to the totals of pending resources, so that a few huge asks cannot overflow them.
const PENDING_MAX: i64 = 1 << 44;

/// Names one of an application's asks, and sorts in the order in which they are served.
/// Hadoop's `SchedulerRequestKey`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum AskKey {
    /// The ask for the master's own container.
    Master,
    /// The ask to enlarge the running container that has these numbers.
    Increase { attempt: i32, container: i64 },
    /// An ask of the master for new containers. A *worker* is any container but the master's.
    Worker { priority: i32, request_id: i64 },
}

/// How close a node is to the places that an ask names. Hadoop's `NodeType`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum LocalityLevel {
    Host,
    Rack,
    Anywhere,
}

/// The rows of one priority and request id together. Hadoop's `AppPlacementAllocator`.
#[derive(Clone, Debug)]
pub(crate) struct Ask {
    pub size: Arc<AskSize>,
    pub class: Class,
    pub partition: PartitionIndex,
    /// How many containers are still wanted.
    pub count: u32,
    /// How many of `count` have a node reserved.
    pub reserved: u32,
    /// Whether any node will do in the end.
    pub relaxed: bool,
    /// Whether no node that the ask could use has room, in the ask's own partition.
    pub parked: bool,
    /// Whether no node that the ask could use has room, in the partitions that lend.
    pub parked_borrowing: bool,
    places: Option<Box<Places>>,
}

/// The amounts of one of an ask's containers.
#[derive(Debug)]
pub(crate) struct AskSize {
    /// The size that the container will have.
    pub container: Arc<ContainerSize>,
    /// What one grant adds to the usage. For an increase, that is the difference between the two sizes.
    pub charge: Resources,
    /// The part of `charge` that has to fit, which depends on the resource calculator.
    pub need: Resources,
    /// The largest count that stays within [`PENDING_MAX`].
    count_max: i64,
}

/// The hosts and racks on which an ask wants its containers, each with a number of containers.
#[derive(Clone, Debug, Default)]
pub(crate) struct Places {
    pub hosts: BTreeMap<Arc<str>, u32>,
    pub racks: BTreeMap<Arc<str>, RackRow>,
    /// When the ask first passed up room in order to wait for a nearer node.
    pub waiting_since: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct RackRow {
    pub count: u32,
    /// Whether any node of the rack will do.
    pub relaxed: bool,
}

impl AskKey {
    pub fn of_row(row: &AskRow) -> Self {
        Self::Worker { priority: row.priority, request_id: row.request_id }
    }

    pub fn of_increase(id: ContainerId) -> Self {
        Self::Increase { attempt: id.attempt.number, container: id.number }
    }

    pub fn is_worker(self) -> bool {
        matches!(self, Self::Worker { .. })
    }

    pub fn is_increase(self) -> bool {
        matches!(self, Self::Increase { .. })
    }

    /// The container of `app` that this ask would enlarge, if it is an increase.
    pub fn increased_container(self, app: ApplicationId) -> Option<ContainerId> {
        let Self::Increase { attempt, container } = self else { return None };
        Some(ContainerId { attempt: app.attempt(attempt), number: container })
    }
}

impl AskSize {
    /// `held` is what the container already has, which is zero for a new one.
    pub fn new(container: Arc<ContainerSize>, held: &Resources, calculator: &ResourceCalculator) -> Self {
        let charge = &container.charged - held;
        let largest = (0..charge.width()).map(|resource| charge.get(resource)).fold(1, i64::max);
        Self { container, need: calculator.counted(&charge), charge, count_max: PENDING_MAX / largest }
    }
}

impl Ask {
    /// Makes an ask with a count of zero. The hosts and racks of the ask that it `replaces` carry over.
    pub fn new(size: Arc<AskSize>, class: Class, partition: PartitionIndex, replaces: Option<Self>) -> Self {
        let mut places = replaces.and_then(|old| old.places);
        if let Some(places) = &mut places {
            places.waiting_since = None;
        }
        Self {
            size,
            class,
            partition,
            count: 0,
            reserved: 0,
            relaxed: true,
            parked: false,
            parked_borrowing: false,
            places,
        }
    }

    pub fn places(&self) -> &Places {
        static NONE: Places = Places { hosts: BTreeMap::new(), racks: BTreeMap::new(), waiting_since: None };
        self.places.as_deref().unwrap_or(&NONE)
    }

    pub fn places_mut(&mut self) -> &mut Places {
        self.places.get_or_insert_default()
    }

    pub fn names_places(&self) -> bool {
        self.places.as_ref().is_some_and(|places| !places.hosts.is_empty() || !places.racks.is_empty())
    }

    /// Whether the ask should be offered room in its own partition.
    pub fn is_wanted(&self) -> bool {
        self.count > self.reserved && !self.parked
    }

    /// Whether the ask should be offered idle nodes of the partitions that lend.
    pub fn would_borrow(&self, key: AskKey) -> bool {
        key.is_worker() && self.partition == UNLABELLED && self.count > 0 && !self.parked_borrowing
    }

    /// What the ask has pending now, less what it would have with a count of `other`.
    pub fn pending_beyond(&self, other: u32) -> Resources {
        let count = i64::from(self.count);
        let other = i64::from(other);
        if count.max(other) <= self.size.count_max {
            return self.size.charge.map(|amount| amount * (count - other));
        }
        let pending = |amount: i64, count| amount.saturating_mul(count).min(PENDING_MAX);
        self.size.charge.map(|amount| pending(amount, count) - pending(amount, other))
    }

    /// Counts off one container, and the rows for the host and the rack that its node satisfies.
    pub fn count_off(&mut self, [host, address, rack]: [&Arc<str>; 3], level: LocalityLevel) {
        adjust(&mut self.count, -1);
        if level == LocalityLevel::Anywhere {
            return;
        }
        let places = self.places_mut();
        if level == LocalityLevel::Host {
            let host = if places.hosts.contains_key(address) { address } else { host };
            adjust_entry(&mut places.hosts, host, -1);
            places.waiting_since = None;
        }
        if let Some(row) = places.racks.get_mut(rack) {
            adjust(&mut row.count, -1);
            if row.count == 0 {
                places.racks.remove(rack);
            }
        }
    }

    /// Adds one container to the ask. If `only_at` names hosts or racks, no other node will do.
    pub fn add_one(&mut self, only_at: Vec<Arc<str>>) {
        // The counts come from a master, which may already have asked for the most that they can hold.
        self.count = self.count.saturating_add(1);
        self.relaxed &= only_at.is_empty();
        for place in only_at {
            let places = self.places_mut();
            let count = if place.starts_with('/') {
                &mut places.racks.entry(place).or_insert(RackRow { count: 0, relaxed: true }).count
            } else {
                places.hosts.entry(place).or_default()
            };
            *count = count.saturating_add(1);
        }
    }

    /// Replaces the row that has the same place.
    pub fn apply(&mut self, row: &AskRow) {
        if row.place == ANY {
            self.count = row.count;
            self.relaxed = row.relax_locality;
        } else {
            self.places_mut().apply(row);
        }
        self.unpark();
    }

    pub(super) fn unpark(&mut self) {
        self.parked = false;
        self.parked_borrowing = false;
    }
}

impl Places {
    pub fn len(&self) -> usize {
        self.hosts.len() + self.racks.len()
    }

    /// The hosts, and the racks of which any node will do.
    pub fn acceptable(&self) -> impl Iterator<Item = &Arc<str>> {
        self.hosts.keys().chain(self.racks.iter().filter(|(_, row)| row.relaxed).map(|(rack, _)| rack))
    }

    fn apply(&mut self, row: &AskRow) {
        let place = row.place.as_str();
        if row.count == 0 {
            self.racks.remove(place);
            self.hosts.remove(place);
        } else if place.starts_with('/') {
            self.racks.insert(place.into(), RackRow { count: row.count, relaxed: row.relax_locality });
        } else {
            self.hosts.insert(place.into(), row.count);
        }
    }
}
