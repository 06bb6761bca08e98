//! From the size that was asked for to the size that is granted.

use std::sync::Arc;

use mohair_model::{ApplicationId, ContainerSize, MILLI, Resources, Source, Sourced, VCORES};

use super::arithmetic::round_up;
use crate::AskError;
use crate::policy::Amount;
use crate::state::{App, AppKey, Purpose, QueueKey, Scheduler, Shape, UNLABELLED};

/// Past this many remembered shapes, all are forgotten.
const SHAPES_MAX: usize = 4096;

/// All that decides a worker's shape, beside the nodes, the policy and its application's options.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ShapeKey {
    asked: Resources,
    container_max: Resources,
    nodes_bound_sizes: bool,
}

impl Scheduler {
    /// Masters ask for the same few sizes again and again, so the answer is remembered and shared.
    pub(crate) fn worker_shape(&mut self, app: AppKey, asked: &Resources) -> Result<Arc<Shape>, AskError> {
        let app = &self.apps[app];
        let work_out = || {
            let size = self.size_for(app, Purpose::Worker, asked)?;
            Ok(Arc::new(Shape::new(size.charged.clone(), size, &self.math)))
        };
        if app.options.vcores_milli.is_some()
            || app.options.ycus.is_some()
            || !app.options.node_limit.is_empty()
        {
            return work_out();
        }
        self.check_bounds(app.leaf, asked)?;
        let container_max = self.queues[app.leaf].container_max.clone();
        let key =
            ShapeKey { asked: asked.clone(), container_max, nodes_bound_sizes: self.nodes_bound_sizes() };
        if let Some(shape) = self.shapes.get(&key) {
            return Ok(shape.clone());
        }
        let shape = work_out()?;
        if self.shapes.len() == SHAPES_MAX {
            self.shapes.clear();
        }
        self.shapes.insert(key, shape.clone());
        Ok(shape)
    }

    /// What an application would be granted for a container of this size, without asking for one.
    pub fn check_size(&self, id: ApplicationId, asked: &Resources) -> Result<ContainerSize, AskError> {
        let app = self.live_app(id).ok_or(AskError::NoAttempt(id))?;
        self.size_for(&self.apps[app], Purpose::Worker, asked)
    }

    pub(crate) fn size_for(
        &self,
        app: &App,
        purpose: Purpose,
        asked: &Resources,
    ) -> Result<ContainerSize, AskError> {
        let options = (purpose != Purpose::Master).then_some(&app.options);
        let vcores = options.and_then(|options| options.vcores_milli.as_ref()).map(|vcores| vcores.value);
        let meant = match vcores {
            Some(vcores) => &asked.clone().with(VCORES, vcores),
            None => asked,
        };
        self.check_bounds(app.leaf, meant)?;
        if self.nodes_bound_sizes() && !self.node_sizes.any_holds(meant) {
            self.refuse_for_closest_node(meant)?;
        }
        let size = self.round(asked, vcores, &self.container_max(Some(app.leaf)));
        // A queue's default lets an oversized container run alone on its node. A tag means what it says.
        let limits = options.into_iter().flat_map(|options| &options.node_limit);
        for (&resource, limit) in limits.filter(|(_, limit)| limit.origin.source == Source::Tag) {
            self.check_bound(resource, size.charged.get(resource), limit)?;
        }
        Ok(ContainerSize { ycus: options.and_then(|options| options.ycus), ..size })
    }

    /// `vcores` replaces what was asked. Like any fraction of a core, it is granted exactly.
    pub(crate) fn round(&self, asked: &Resources, vcores: Option<i64>, maximum: &Resources) -> ContainerSize {
        let sizing = &self.policy.sizing;
        let exact = vcores.or(Some(asked.vcores_milli()).filter(|vcores| vcores % MILLI != 0));
        // Fair allows minimums of zero, but a container of nothing would fit any number of times.
        let at_least = if asked.is_zero() { &self.math.smallest } else { asked }.each_max(&sizing.minimum);
        let rounded = at_least.zip(&sizing.step, round_up).each_min(maximum);
        let (charged, enforced_vcores) = if self.math.memory_only() {
            let charged = Resources::new(rounded.memory_mb(), exact.unwrap_or(MILLI).min(MILLI));
            (charged, exact.unwrap_or(asked.vcores_milli().max(MILLI)))
        } else {
            let vcores = exact.unwrap_or(rounded.vcores_milli());
            (rounded.with(VCORES, vcores), vcores)
        };
        ContainerSize { asked: asked.clone(), cpu_weight_milli: enforced_vcores, ycus: None, charged }
    }

    pub(crate) fn container_max(&self, leaf: Option<QueueKey>) -> Resources {
        let configured = match leaf {
            Some(leaf) => &self.queues[leaf].container_max,
            None => &self.configured_container_max(None),
        };
        match self.node_sizes.most().filter(|_| self.nodes_bound_sizes()) {
            Some(most) => most.each_min(configured),
            None => configured.clone(),
        }
    }

    pub(crate) fn configured_container_max(&self, leaf: Option<QueueKey>) -> Resources {
        let bound = |resource| self.configured_max(leaf, resource).map_or(i64::MAX, |bound| bound.value);
        Resources::from_fn(self.math.width, bound)
    }

    fn configured_max(&self, leaf: Option<QueueKey>, resource: usize) -> Option<&Sourced<i64>> {
        let of_queue = leaf.and_then(|leaf| self.queues[leaf].settings.container_max.get(&resource));
        of_queue.into_iter().chain(self.policy.sizing.maximum.get(&resource)).min_by_key(|bound| bound.value)
    }

    /// Just after start-up the largest nodes may not have registered yet.
    fn nodes_bound_sizes(&self) -> bool {
        self.now >= self.started_up
    }

    pub(crate) fn check_bounds(&self, leaf: QueueKey, asked: &Resources) -> Result<(), AskError> {
        let is_within = Resources::ZERO.fits_in(asked) && asked.fits_in(&self.queues[leaf].container_max);
        if is_within && !self.is_fair() { Ok(()) } else { self.check_each_bound(leaf, asked) }
    }

    fn check_each_bound(&self, leaf: QueueKey, asked: &Resources) -> Result<(), AskError> {
        if (self.math.width..asked.width()).any(|resource| asked.get(resource) != 0) {
            return Err(AskError::UnknownResource);
        }
        for (resource, kind) in self.policy.types.iter() {
            let amount = asked.get(resource);
            if amount < 0 {
                return Err(AskError::Negative {
                    resource: kind.name().to_owned(),
                    asked: kind.describe(amount),
                });
            }
            if let Some(bound) = self.configured_max(Some(leaf), resource) {
                self.check_bound(resource, amount, bound)?;
            }
            // Fair reads `0 vcores` in a maximum as none at all, and refuses rather than waits.
            let maxima = self.lineage(leaf).filter(|_| self.is_fair());
            for (queue, maximum) in
                maxima.filter_map(|key| Some((key, self.share(key, UNLABELLED)?.maximum.as_ref()?)))
            {
                let is_none = maximum.value.get(resource) == Some(Amount::Absolute(0));
                if is_none && self.lane(queue, UNLABELLED).guarantee.get(resource) == 0 {
                    self.check_bound(resource, amount, &maximum.clone().map(|_| 0))?;
                }
            }
        }
        Ok(())
    }

    fn check_bound(&self, resource: usize, amount: i64, bound: &Sourced<i64>) -> Result<(), AskError> {
        if amount <= bound.value {
            return Ok(());
        }
        let kind = &self.policy.types[resource];
        Err(AskError::AboveMaximum {
            resource: kind.name().to_owned(),
            asked: kind.describe(amount),
            largest: kind.describe(bound.value),
            origin: bound.origin.clone(),
        })
    }

    fn refuse_for_closest_node(&self, asked: &Resources) -> Result<(), AskError> {
        // The node that comes closest: short of the fewest resources, and by the least.
        let distance = |size: &&Resources| {
            let short = (asked - size).at_least_zero();
            ((0..self.math.width).filter(|&resource| short.get(resource) > 0).count(), short)
        };
        match self.node_sizes.all().min_by_key(distance) {
            Some(closest) => self.refuse_unless_fits(asked, closest),
            None => Ok(()),
        }
    }

    pub(crate) fn check_fits_node(&self, size: &Resources, capacity: &Resources) -> Result<(), AskError> {
        self.refuse_unless_fits(&self.math.counted(size), capacity)
    }

    fn refuse_unless_fits(&self, asked: &Resources, capacity: &Resources) -> Result<(), AskError> {
        let Some(resource) = asked.first_excess(capacity) else { return Ok(()) };
        let (types, kind) = (&self.policy.types, &self.policy.types[resource]);
        Err(AskError::NoNodeCouldHold {
            resource: kind.name().to_owned(),
            asked: types.describe(asked),
            largest: kind.describe(capacity.get(resource)),
        })
    }
}
