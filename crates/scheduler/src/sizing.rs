//! From the size that was asked for to the size that is granted.

use std::sync::Arc;

use mohair_model::{ContainerSize, MILLI, ResourceTypes, Resources, Source, Sourced, VCORES};
use rustc_hash::FxHashMap;

use crate::AskError;
use crate::apps::{App, AskSize};
use crate::calculator::round_up;
use crate::config::Config;
use crate::keys::{QueueKey, UNLABELLED};
use crate::policy::{Amount, JobOptions};
use crate::queues::QueueTree;
use crate::state::SchedulerState;

/// When the cache holds this many sizes, it forgets them all.
const CACHED_MAX: usize = 4096;

/// Remembers what sizes were rounded to, because masters ask for the same few again and again.
/// Asks of one size, and their allocations, also share the memory of the answer. Replace it at a reload.
#[derive(Clone, Debug, Default)]
pub(crate) struct SizeCache {
    sizes: FxHashMap<CacheKey, Arc<AskSize>>,
    /// The version of the nodes' capacities for which the answers hold.
    capacities_version: u64,
}

/// All that decides a worker's size, apart from the nodes, the policy and its application's options.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct CacheKey {
    asked: Resources,
    container_max: Resources,
    nodes_bound_sizes: bool,
}

impl SizeCache {
    /// Checks and rounds the size of one of an application's workers.
    pub fn worker_size(
        &mut self,
        state: &SchedulerState,
        app: &App,
        asked: &Resources,
    ) -> Result<Arc<AskSize>, AskError> {
        let options = &app.options;
        if options.vcores_milli.is_some() || options.ycus.is_some() || !options.node_limit.is_empty() {
            return worker_size(state, app, asked);
        }
        check_bounds(&state.queues, app.leaf, asked)?;
        let version = state.nodes.capacities().version();
        if self.capacities_version != version || self.sizes.len() == CACHED_MAX {
            self.sizes.clear();
            self.capacities_version = version;
        }
        let key = CacheKey {
            asked: asked.clone(),
            container_max: state.queues[app.leaf].container_max.clone(),
            nodes_bound_sizes: nodes_bound_sizes(state),
        };
        if let Some(size) = self.sizes.get(&key) {
            return Ok(size.clone());
        }
        let size = worker_size(state, app, asked)?;
        self.sizes.insert(key, size.clone());
        Ok(size)
    }
}

/// Checks and rounds the size of one of an application's workers, without the cache.
pub(crate) fn worker_size(
    state: &SchedulerState,
    app: &App,
    asked: &Resources,
) -> Result<Arc<AskSize>, AskError> {
    let size = container_size(state, app.leaf, Some(&app.options), asked)?;
    Ok(Arc::new(AskSize::new(Arc::new(size), &Resources::ZERO, &state.config.calculator)))
}

/// Checks and rounds the size of a container in a leaf. `options` is `None` for a master, to which none applies.
pub(crate) fn container_size(
    state: &SchedulerState,
    leaf: QueueKey,
    options: Option<&JobOptions>,
    asked: &Resources,
) -> Result<ContainerSize, AskError> {
    let vcores = options.and_then(|options| options.vcores_milli.as_ref()).map(|vcores| vcores.value);
    let meant = match vcores {
        Some(vcores) => &asked.clone().with(VCORES, vcores),
        None => asked,
    };
    check_bounds(&state.queues, leaf, meant)?;
    check_some_node_holds(state, meant)?;
    let size = round(&state.config, asked, vcores, &container_max(state, Some(leaf)));
    // A node limit from a queue's defaults lets an oversized container run alone on its node. A tag does not.
    let limits = options.into_iter().flat_map(|options| &options.node_limit);
    for (&resource, limit) in limits.filter(|(_, limit)| limit.origin.source == Source::Tag) {
        check_bound(&state.config.policy.types, resource, size.charged.get(resource), limit)?;
    }
    Ok(ContainerSize { ycus: options.and_then(|options| options.ycus), ..size })
}

/// Rounds a size without checking it. `vcores` replaces what was asked, and like any fraction of a core it is
/// granted exactly.
pub(crate) fn round(
    config: &Config,
    asked: &Resources,
    vcores: Option<i64>,
    maximum: &Resources,
) -> ContainerSize {
    let sizing = &config.policy.sizing;
    let exact = vcores.or(Some(asked.vcores_milli()).filter(|vcores| vcores % MILLI != 0));
    // Fair allows minimums of zero, but a container of nothing would fit any number of times.
    let at_least =
        if asked.is_zero() { &config.calculator.smallest } else { asked }.each_max(&sizing.minimum);
    let rounded = at_least.zip(&sizing.step, round_up).each_min(maximum);
    let (charged, cpu_weight_milli) = if config.calculator.memory_only() {
        let charged = Resources::new(rounded.memory_mb(), exact.unwrap_or(MILLI).min(MILLI));
        (charged, exact.unwrap_or(asked.vcores_milli().max(MILLI)))
    } else {
        let vcores = exact.unwrap_or(rounded.vcores_milli());
        (rounded.with(VCORES, vcores), vcores)
    };
    ContainerSize { asked: asked.clone(), charged, cpu_weight_milli, ycus: None }
}

/// The largest container that may be asked for in a queue, or with `None` under the cluster's settings alone.
pub(crate) fn container_max(state: &SchedulerState, queue: Option<QueueKey>) -> Resources {
    let of_cluster =
        |resource| state.config.policy.sizing.maximum.get(&resource).map_or(i64::MAX, |bound| bound.value);
    let configured = match queue {
        Some(queue) => state.queues[queue].container_max.clone(),
        None => Resources::from_fn(state.config.calculator.width, of_cluster),
    };
    match state.nodes.capacities().most().filter(|_| nodes_bound_sizes(state)) {
        Some(most) => most.each_min(&configured),
        None => configured,
    }
}

fn nodes_bound_sizes(state: &SchedulerState) -> bool {
    state.now >= state.start_up_ends_at()
}

/// Checks a size against the settings of a leaf and of the cluster.
pub(crate) fn check_bounds(queues: &QueueTree, leaf: QueueKey, asked: &Resources) -> Result<(), AskError> {
    let config = queues.config();
    let is_within = Resources::ZERO.fits_in(asked) && asked.fits_in(&queues[leaf].container_max);
    if is_within && !config.conventions.zero_maximum_refuses {
        return Ok(());
    }
    if (config.calculator.width..asked.width()).any(|resource| asked.get(resource) != 0) {
        return Err(AskError::UnknownResource);
    }
    let types = &config.policy.types;
    for (resource, kind) in types.iter() {
        let amount = asked.get(resource);
        if amount < 0 {
            return Err(AskError::Negative {
                resource: kind.name().to_owned(),
                asked: kind.describe(amount),
            });
        }
        if let Some(bound) = queues.container_bound(leaf, resource) {
            check_bound(types, resource, amount, bound)?;
        }
        if config.conventions.zero_maximum_refuses
            && let Some(bound) = zero_maximum(queues, leaf, resource)
        {
            check_bound(types, resource, amount, &bound)?;
        }
    }
    Ok(())
}

/// The nearest maximum that allows a leaf none of a resource. A minimum above zero overrides such a maximum.
fn zero_maximum(queues: &QueueTree, leaf: QueueKey, resource: usize) -> Option<Sourced<i64>> {
    queues.lineage(leaf).find_map(|queue| {
        let maximum = queues.configured_share(queue.key, UNLABELLED)?.maximum.as_ref()?;
        let is_zero = maximum.value.get(resource) == Some(Amount::Absolute(0))
            && queue.partitions[UNLABELLED].entitlement.guarantee.get(resource) == 0;
        is_zero.then(|| Sourced { value: 0, origin: maximum.origin.clone() })
    })
}

fn check_bound(
    types: &ResourceTypes,
    resource: usize,
    amount: i64,
    bound: &Sourced<i64>,
) -> Result<(), AskError> {
    if amount <= bound.value {
        return Ok(());
    }
    let kind = &types[resource];
    Err(AskError::AboveMaximum {
        resource: kind.name().to_owned(),
        asked: kind.describe(amount),
        largest: kind.describe(bound.value),
        origin: bound.origin.clone(),
    })
}

fn check_some_node_holds(state: &SchedulerState, asked: &Resources) -> Result<(), AskError> {
    let capacities = state.nodes.capacities();
    if !nodes_bound_sizes(state) || capacities.any_holds(asked) {
        return Ok(());
    }
    // The refusal names the node that comes closest: short of the fewest resources, and by the least.
    let distance = |capacity: &&Resources| {
        let short = (asked - capacity).at_least_zero();
        ((0..state.config.calculator.width).filter(|&resource| short.get(resource) > 0).count(), short)
    };
    let closest = capacities.all().min_by_key(distance);
    closest.map_or(Ok(()), |closest| check_holds(&state.config.policy.types, asked, closest))
}

/// Refuses a size that a node of this `capacity` could never hold.
pub(crate) fn check_holds(
    types: &ResourceTypes,
    asked: &Resources,
    capacity: &Resources,
) -> Result<(), AskError> {
    let Some(resource) = asked.first_excess(capacity) else { return Ok(()) };
    let kind = &types[resource];
    Err(AskError::NoNodeCouldHold {
        resource: kind.name().to_owned(),
        asked: types.describe(asked),
        largest: kind.describe(capacity.get(resource)),
    })
}
