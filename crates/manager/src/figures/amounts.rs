//! Asked, charged and used, for every resource.

use std::collections::BTreeMap;

use mohair_model::{GPU, MEMORY, ResourceTypes, Resources, VCORES};
use serde::{Deserialize, Serialize};

pub const MEMORY_NAME: &str = "memory-mb";
pub const VCORES_NAME: &str = "vcores";

/// A value for each resource. Memory is in MiB, vcores and GPUs are whole ones, and the rest have their own unit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ByResource<T> {
    #[serde(rename = "memory-mb")]
    pub memory: T,
    pub vcores: T,
    /// Every other type that the cluster has, GPUs too.
    #[serde(flatten)]
    pub others: BTreeMap<String, T>,
}

pub type Amounts = ByResource<f64>;
pub type Load = ByResource<Figure>;

/// One resource, over some containers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Figure {
    /// What the jobs requested for the containers that they hold.
    pub asked: f64,
    /// What the scheduler counts for them. Hadoop calls it allocated.
    pub charged: f64,
    /// What the kernel measured. `None` when containers are held and none of them is measured.
    pub used: Option<f64>,
    /// The part of `charged` that `used` covers. Hadoop's nodes measure nothing, and no node measures GPUs.
    pub measured: f64,
    /// What is still wanted, as it would be charged.
    pub pending: f64,
    pub reserved: f64,
}

/// Whether nodes can report how much of it is used.
pub fn is_measurable(resource: &str) -> bool {
    [MEMORY_NAME, VCORES_NAME].contains(&resource)
}

impl<T> ByResource<T> {
    /// `value` is given each type's index, and how much one of it is in [`Resources`].
    pub fn from_fn(types: &ResourceTypes, mut value: impl FnMut(usize, f64) -> T) -> Self {
        let mut of = |index: usize| value(index, types[index].scale() as f64);
        Self {
            memory: of(MEMORY),
            vcores: of(VCORES),
            others: types.iter().skip(2).map(|(index, kind)| (kind.name().to_owned(), of(index))).collect(),
        }
    }

    /// Each with Hadoop's name for it, memory and vcores first.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &T)> {
        let others = self.others.iter().map(|(name, value)| (name.as_str(), value));
        [(MEMORY_NAME, &self.memory), (VCORES_NAME, &self.vcores)].into_iter().chain(others)
    }

    pub fn get(&self, name: &str) -> Option<&T> {
        self.iter().find(|&(own, _)| own == name).map(|(_, value)| value)
    }

    /// `None` on a cluster that has no such type.
    pub fn gpus(&self) -> Option<&T> {
        self.others.get(GPU)
    }
}

impl Amounts {
    pub fn of(amounts: &Resources, types: &ResourceTypes) -> Self {
        Self::from_fn(types, |index, scale| amounts.get(index) as f64 / scale)
    }
}

impl Figure {
    /// Whether `used` leaves out some of the containers.
    pub fn is_partly_measured(&self) -> bool {
        self.used.is_some() && self.measured < self.charged
    }
}

/// A [`Load`] in the core's integers, so that sums are exact.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub asked: Resources,
    pub charged: Resources,
    pub used: Resources,
    pub measured: Resources,
    pub pending: Resources,
    pub reserved: Resources,
}

impl From<&mohair_lifecycle::Load> for Tally {
    fn from(load: &mohair_lifecycle::Load) -> Self {
        let mohair_lifecycle::Load { asked, charged, used, measured, .. } = load.clone();
        Self { asked, charged, used, measured, ..Self::default() }
    }
}

impl Tally {
    /// One container. `used` is `None` if its node does not say.
    pub fn of_one(asked: &Resources, charged: &Resources, used: Option<Resources>) -> Self {
        let measured = if used.is_some() { charged.clone() } else { Resources::ZERO };
        let (asked, charged, used) = (asked.clone(), charged.clone(), used.unwrap_or_default());
        Self { asked, charged, used, measured, ..Self::default() }
    }

    pub fn add(&mut self, more: &Self) {
        self.asked += &more.asked;
        self.charged += &more.charged;
        self.used += &more.used;
        self.measured += &more.measured;
        self.pending += &more.pending;
        self.reserved += &more.reserved;
    }

    pub fn to_load(&self, types: &ResourceTypes) -> Load {
        Load::from_fn(types, |index, scale| {
            let [asked, charged, used, measured, pending, reserved] =
                [&self.asked, &self.charged, &self.used, &self.measured, &self.pending, &self.reserved]
                    .map(|amounts| amounts.get(index) as f64 / scale);
            let measured = if index <= VCORES { measured } else { 0.0 };
            let is_known = index <= VCORES && (measured > 0.0 || charged == 0.0);
            Figure { asked, charged, used: is_known.then_some(used), measured, pending, reserved }
        })
    }
}
