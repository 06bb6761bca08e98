//! Asked, charged and used, for every resource type.

use std::collections::BTreeMap;

use mohair_model::{GPU, MEMORY, ResourceTypes, Resources, VCORES};
use serde::{Deserialize, Serialize};

pub const MEMORY_NAME: &str = "memory-mb";
pub const VCORES_NAME: &str = "vcores";

/// A value for each resource type. Memory is in MiB, vcores and GPUs are in whole units, and any other type is
/// in its own unit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ByResource<T> {
    #[serde(rename = "memory-mb")]
    pub memory: T,
    pub vcores: T,
    /// Every other type that the cluster has, including GPUs.
    #[serde(flatten)]
    pub others: BTreeMap<String, T>,
}

pub type Amounts = ByResource<f64>;
pub type Load = ByResource<ResourceLoad>;

/// The amounts of one resource type, summed over some containers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ResourceLoad {
    /// What the jobs requested for the containers that they hold.
    pub asked: f64,
    /// What the scheduler counts for those containers. Hadoop calls this amount "allocated".
    pub charged: f64,
    /// What the kernel measured. `None` when containers are held and none of them is measured.
    pub used: Option<f64>,
    /// The part of `charged` that `used` covers. Hadoop's nodes measure nothing, and no node measures GPUs.
    pub measured: f64,
    /// What the jobs still wait for, as it would be charged.
    pub pending: f64,
    pub reserved: f64,
}

/// Says why asked, charged and used are far apart for one resource type.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Note {
    pub kind: NoteKind,
    pub resource: String,
    /// One line, with the numbers and the setting responsible.
    pub text: String,
}

/// Notes are sorted by kind, so the kinds that mislead most come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NoteKind {
    /// The scheduler charges each container one vcore, whatever it asked for.
    MemoryOnlyCalculator,
    /// The containers use more than they are charged.
    BeyondCharge,
    /// A tag or a queue gave the containers other vcores than they asked for.
    Replaced,
    /// The minimum allocation or the increment raised the charge.
    Rounding,
    /// The containers use much less than they asked for.
    Idle,
}

/// Whether nodes can report how much of `resource` is used.
pub fn is_measurable(resource: &str) -> bool {
    [MEMORY_NAME, VCORES_NAME].contains(&resource)
}

impl<T> ByResource<T> {
    /// Calls `value` with each type's index, and with the number that stands for one unit in [`Resources`].
    pub fn from_fn(types: &ResourceTypes, mut value: impl FnMut(usize, f64) -> T) -> Self {
        let mut of = |index: usize| value(index, types[index].scale() as f64);
        Self {
            memory: of(MEMORY),
            vcores: of(VCORES),
            others: types.iter().skip(2).map(|(index, kind)| (kind.name().to_owned(), of(index))).collect(),
        }
    }

    /// The values with Hadoop's names for their types, memory and vcores first.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &T)> {
        let others = self.others.iter().map(|(name, value)| (name.as_str(), value));
        [(MEMORY_NAME, &self.memory), (VCORES_NAME, &self.vcores)].into_iter().chain(others)
    }

    pub fn get(&self, resource: &str) -> Option<&T> {
        self.iter().find(|&(name, _)| name == resource).map(|(_, value)| value)
    }

    /// Returns `None` on a cluster that has no resource type for GPUs.
    pub fn gpus(&self) -> Option<&T> {
        self.others.get(GPU)
    }
}

impl Amounts {
    pub fn of(amounts: &Resources, types: &ResourceTypes) -> Self {
        Self::from_fn(types, |index, scale| amounts.get(index) as f64 / scale)
    }
}

impl ResourceLoad {
    /// Whether `used` leaves out some of the containers.
    pub fn is_partly_measured(&self) -> bool {
        self.used.is_some() && self.measured < self.charged
    }
}
