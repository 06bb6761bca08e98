//! One ask: some number of like containers.

use std::collections::BTreeMap;
use std::sync::Arc;

use mohair_model::{ApplicationId, ContainerId, ContainerSize, Resources, Timestamp};

use super::{Part, UNLABELLED};
use crate::engine::Nearness;
use crate::index::Class;
use crate::rules::Arithmetic;
use crate::{ANY, AskRow};

/// What one ask may add to the totals of pending resources, which then cannot overflow.
const PENDING_MAX: i64 = 1 << 44;

/// Sorts in the order in which an application's asks are served.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct AskKey {
    pub purpose: Purpose,
    /// For a growth, these two are the numbers of the attempt and of the container.
    pub priority: i32,
    pub request_id: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Purpose {
    Master,
    /// More for a container that is already running.
    Growth,
    Worker,
}

#[derive(Clone, Debug)]
pub(crate) struct Ask {
    pub shape: Arc<Shape>,
    pub class: Class,
    pub partition: Part,
    pub count: u32,
    /// How many of `count` have a node reserved.
    pub reserved: u32,
    /// Whether any node will do in the end.
    pub relaxed: bool,
    /// No node that it can use has room, in its own partition and in those that lend.
    pub parked: bool,
    pub parked_borrowing: bool,
    places: Option<Box<Places>>,
}

/// The amounts of one container.
#[derive(Debug)]
pub(crate) struct Shape {
    /// For a growth, the size that the container will have.
    pub size: Arc<ContainerSize>,
    /// What one grant adds to the books.
    pub charge: Resources,
    /// The part of `charge` that has to fit.
    pub need: Resources,
    /// So many stay within [`PENDING_MAX`].
    count_max: i64,
}

/// Where an ask wants its containers.
#[derive(Clone, Debug, Default)]
pub(crate) struct Places {
    pub hosts: BTreeMap<Arc<str>, u32>,
    pub racks: BTreeMap<Arc<str>, RackRow>,
    /// When it first let room go by to wait for a nearer node.
    pub passing_since: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct RackRow {
    pub count: u32,
    /// Whether any node of the rack will do.
    pub relaxed: bool,
}

impl AskKey {
    pub const FIRST: Self = Self { purpose: Purpose::Master, priority: i32::MIN, request_id: i64::MIN };
    pub const MASTER: Self = Self { purpose: Purpose::Master, priority: 0, request_id: -1 };

    pub fn of_row(row: &AskRow) -> Self {
        Self { purpose: Purpose::Worker, priority: row.priority, request_id: row.request_id }
    }

    pub fn of_growth(id: ContainerId) -> Self {
        Self { purpose: Purpose::Growth, priority: id.attempt.number, request_id: id.number }
    }

    /// The container of `app` that it would enlarge.
    pub fn growing(self, app: ApplicationId) -> Option<ContainerId> {
        let id = ContainerId { attempt: app.attempt(self.priority), number: self.request_id };
        (self.purpose == Purpose::Growth).then_some(id)
    }
}

impl Shape {
    pub fn new(charge: Resources, size: ContainerSize, math: &Arithmetic) -> Self {
        let largest = (0..charge.width()).map(|resource| charge.get(resource)).fold(1, i64::max);
        Self { size: Arc::new(size), need: math.counted(&charge), charge, count_max: PENDING_MAX / largest }
    }
}

impl Ask {
    /// With a count of zero. The hosts and racks of one that it `replaces` carry over.
    pub fn new(shape: Arc<Shape>, class: Class, partition: Part, replaces: Option<Self>) -> Self {
        let mut places = replaces.and_then(|old| old.places);
        if let Some(places) = &mut places {
            places.passing_since = None;
        }
        let (parked, parked_borrowing) = (false, false);
        Self {
            shape,
            class,
            partition,
            count: 0,
            reserved: 0,
            relaxed: true,
            parked,
            parked_borrowing,
            places,
        }
    }

    pub fn places(&self) -> &Places {
        static NONE: Places = Places { hosts: BTreeMap::new(), racks: BTreeMap::new(), passing_since: None };
        self.places.as_deref().unwrap_or(&NONE)
    }

    pub fn places_mut(&mut self) -> &mut Places {
        self.places.get_or_insert_default()
    }

    pub fn names_places(&self) -> bool {
        self.places.as_ref().is_some_and(|places| !places.hosts.is_empty() || !places.racks.is_empty())
    }

    pub fn is_wanted(&self) -> bool {
        self.count > self.reserved && !self.parked
    }

    pub fn would_borrow(&self, key: AskKey) -> bool {
        key.purpose == Purpose::Worker
            && self.partition == UNLABELLED
            && self.count > 0
            && !self.parked_borrowing
    }

    /// What it has pending now, less what it would have with a count of `other`.
    pub fn pending_beyond(&self, other: u32) -> Resources {
        let (count, other) = (i64::from(self.count), i64::from(other));
        if count.max(other) <= self.shape.count_max {
            return self.shape.charge.map(|amount| amount * (count - other));
        }
        let pending = |amount: i64, count| amount.saturating_mul(count).min(PENDING_MAX);
        self.shape.charge.map(|amount| pending(amount, count) - pending(amount, other))
    }

    /// Counts off the rows that a container satisfies by its place.
    pub fn count_off_places(&mut self, [host, address, rack]: [&Arc<str>; 3], nearness: Nearness) {
        let places = self.places_mut();
        if nearness == Nearness::Host {
            let host = if places.hosts.contains_key(address) { address } else { host };
            super::count(&mut places.hosts, host, -1);
            places.passing_since = None;
        }
        if let Some(row) = places.racks.get_mut(rack) {
            row.count -= 1;
            if row.count == 0 {
                places.racks.remove(rack);
            }
        }
    }

    pub fn apply(&mut self, row: &AskRow) {
        if row.place == ANY {
            (self.count, self.relaxed) = (row.count, row.relax_locality);
        } else {
            self.places_mut().apply(row);
        }
        (self.parked, self.parked_borrowing) = (false, false);
    }
}

impl Places {
    pub fn len(&self) -> usize {
        self.hosts.len() + self.racks.len()
    }

    /// Its hosts, and the racks of which any node will do.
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
