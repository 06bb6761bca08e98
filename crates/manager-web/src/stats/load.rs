//! Sums of asked, charged and used.

use mohair_model::{ResourceTypes, Resources, VCORES};
use mohair_stats::{Load, ResourceLoad};

/// A [`Load`] in the core's integers, so that sums are exact.
#[derive(Clone, Debug, Default)]
pub struct ExactLoad {
    pub asked: Resources,
    pub charged: Resources,
    pub used: Resources,
    pub measured: Resources,
    pub pending: Resources,
    pub reserved: Resources,
}

impl From<&mohair_lifecycle::Load> for ExactLoad {
    fn from(load: &mohair_lifecycle::Load) -> Self {
        let mohair_lifecycle::Load { asked, charged, used, measured, .. } = load.clone();
        Self { asked, charged, used, measured, ..Self::default() }
    }
}

impl ExactLoad {
    /// The load of one container. `used` is `None` if its node does not report it.
    pub fn of_one(asked: &Resources, charged: &Resources, used: Option<Resources>) -> Self {
        let measured = if used.is_some() { charged.clone() } else { Resources::ZERO };
        Self {
            asked: asked.clone(),
            charged: charged.clone(),
            used: used.unwrap_or_default(),
            measured,
            ..Self::default()
        }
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
            ResourceLoad { asked, charged, used: is_known.then_some(used), measured, pending, reserved }
        })
    }
}
