//! A cluster and what is wanted of it, from a seed.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use mohair_model::Resources;

use crate::Mix;

/// How full the cluster is kept, in its scarcest resource.
const FILL: f64 = 0.9;
/// A container ends at each heartbeat of its node with this chance.
pub(crate) const TURNOVER: f64 = 0.1;
const SIZES_PER_APPLICATION: usize = 3;
/// A user may hold this many times what the average user does. Some want more, and wait.
const USER_CAP: f64 = 2.5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scale {
    pub nodes: usize,
    /// The number of children of each queue, level by level. Siblings have equal guarantees.
    pub fan_out: [usize; 3],
    pub applications: usize,
}

/// How ends and asks reach the scheduler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// Every second each node reports what has ended on it, and each master asks to replace what it has lost.
    Heartbeats,
    /// Each end is reported alone, and its master asks for another container at once.
    Singly,
}

#[derive(Clone, Debug)]
pub struct Workload {
    pub scale: Scale,
    pub pace: Pace,
    pub nodes: Vec<Resources>,
    pub total: Resources,
    /// Every leaf's `user-limit-factor` and `minimum-user-limit-percent`.
    pub user_limit_factor: f32,
    pub user_percent_min: f32,
    pub applications: Vec<Application>,
}

#[derive(Clone, Debug)]
pub struct Application {
    pub leaf: usize,
    pub user: usize,
    /// The index of each demand is the priority of its asks.
    pub demands: Vec<Demand>,
}

/// Containers that an application keeps running, by asking again for each one that ends.
#[derive(Clone, Debug)]
pub struct Demand {
    pub size: Resources,
    pub count: u32,
}

impl Scale {
    pub const LARGE: Self = Self { nodes: 10_000, fan_out: [10, 10, 10], applications: 5_000 };
    pub const TINY: Self = Self { nodes: 100, fan_out: [2, 2, 3], applications: 50 };

    pub fn leaves(self) -> usize {
        self.fan_out.iter().product()
    }

    /// The full path of a leaf.
    pub fn path(self, leaf: usize) -> String {
        let [_, middle, bottom] = self.fan_out;
        format!("root.a{}.b{}.c{}", leaf / bottom / middle, leaf / bottom % middle, leaf % bottom)
    }
}

impl Workload {
    pub fn new(scale: Scale, mix: &Mix, pace: Pace, seed: u64) -> Self {
        Self::with_user_cap(scale, mix, pace, seed, USER_CAP)
    }

    /// `user_cap` is a multiple of what the average user holds.
    pub fn with_user_cap(scale: Scale, mix: &Mix, pace: Pace, seed: u64, user_cap: f64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let draw = |rng: &mut Rng, sizes: &[Resources]| sizes[rng.usize(..sizes.len())].clone();
        let nodes: Vec<_> = (0..scale.nodes).map(|_| draw(&mut rng, &mix.nodes)).collect();
        let total = nodes.iter().fold(Resources::ZERO, |sum, node| &sum + node);
        let user_names = (scale.applications / scale.leaves()).max(2);
        let application = |_| Application {
            leaf: rng.usize(..scale.leaves()),
            user: rng.usize(..user_names),
            demands: (0..SIZES_PER_APPLICATION)
                .map(|_| Demand { size: draw(&mut rng, &mix.containers), count: 0 })
                .collect(),
        };
        let applications: Vec<_> = (0..scale.applications).map(application).collect();
        let users = BTreeSet::from_iter(applications.iter().map(|app| (app.leaf, app.user))).len();
        let user_limit_factor = (user_cap * FILL * scale.leaves() as f64 / users as f64) as f32;
        let mut workload =
            Self { scale, pace, nodes, total, user_limit_factor, user_percent_min: 25.0, applications };
        workload.add_demand(&mut rng);
        workload
    }

    /// The largest fraction that `amounts` is of any of the cluster's resources.
    pub fn share(&self, amounts: &Resources) -> f64 {
        let present = (0..self.total.width()).filter(|&resource| self.total.get(resource) > 0);
        present
            .map(|resource| amounts.get(resource) as f64 / self.total.get(resource) as f64)
            .fold(0.0, f64::max)
    }

    /// The share of the cluster above which a user gets no more in one leaf.
    pub fn user_cap(&self) -> f64 {
        f64::from(self.user_limit_factor) / self.scale.leaves() as f64
    }

    /// Applications differ widely in how much they want. What users want beyond their cap comes on top of the fill, and has to wait.
    fn add_demand(&mut self, rng: &mut Rng) {
        let mut sum = 0.0;
        let weights = self.applications.iter().map(|_| {
            sum -= (1.0 - rng.f64()).ln();
            sum
        });
        let cumulative: Vec<f64> = weights.collect();
        // An ended container is missing until its master's next heartbeat, unless another was already waiting.
        let fill = if self.pace == Pace::Heartbeats { FILL * (1.0 + TURNOVER / 5.0) } else { FILL };
        let mut allowed = Resources::ZERO;
        let mut by_user = BTreeMap::<_, Resources>::new();
        while self.share(&allowed) < fill {
            let drawn = rng.f64() * sum;
            let app = &mut self.applications[cumulative.partition_point(|&below| below < drawn)];
            let wanted = by_user.entry((app.leaf, app.user)).or_default();
            let demand = &mut app.demands[rng.usize(..SIZES_PER_APPLICATION)];
            demand.count += 1;
            let size = demand.size.clone();
            if self.share(wanted) <= self.user_cap() {
                allowed += &size;
            }
            *wanted += &size;
        }
    }
}
