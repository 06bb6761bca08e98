//! The smallest and largest container, and the steps between them.

use mohair_model::{MEMORY, Resources, Sourced, VCORES};
use mohair_scheduler::policy::{Bounds, Sizing};

use super::kind::SchedulerKind;
use super::reader::PolicyReader;
use crate::resources;

/// A bound's name under `yarn.resource-types.<type>.`, then the older keys for memory and vcores.
type BoundKeys = (&'static str, [&'static str; 2]);

const MINIMUM: BoundKeys = (
    "minimum-allocation",
    ["yarn.scheduler.minimum-allocation-mb", "yarn.scheduler.minimum-allocation-vcores"],
);
const MAXIMUM: BoundKeys = (
    "maximum-allocation",
    ["yarn.scheduler.maximum-allocation-mb", "yarn.scheduler.maximum-allocation-vcores"],
);
const INCREMENT: BoundKeys = (
    "increment-allocation",
    ["yarn.scheduler.increment-allocation-mb", "yarn.scheduler.increment-allocation-vcores"],
);

pub(super) fn read(reader: &mut PolicyReader, kind: SchedulerKind) -> Sizing {
    let minimum = bounds(reader, MINIMUM);
    let maximum = bounds(reader, MAXIMUM);
    let step = if kind == SchedulerKind::Fair { bounds(reader, INCREMENT) } else { minimum.clone() };
    for (&index, step) in step.range(MEMORY..=VCORES).filter(|(_, step)| step.value <= 0) {
        let problem =
            format!("container sizes cannot go in steps of {}", reader.types[index].describe(step.value));
        reader.error(&step.origin, problem, "write a positive number");
    }
    for (&index, least) in &minimum {
        let describe = |amount| reader.types[index].describe(amount);
        if least.value < 0 && kind == SchedulerKind::Fair {
            reader.error(&least.origin, "the minimum is negative", "write 0 or more");
        } else if let Some(most) = maximum.get(&index).filter(|most| most.value < least.value) {
            let problem = format!(
                "the minimum of {} is above the maximum of {}, set by {}",
                describe(least.value),
                describe(most.value),
                most.origin
            );
            let at = if reader.conf.is_set(&least.origin.key) { &least.origin } else { &most.origin };
            reader.error(at, problem, "lower the minimum or raise the maximum");
        }
    }
    let width = reader.types.count();
    let amounts = |bounds: &Bounds| {
        Resources::from_fn(width, |index| bounds.get(&index).map_or(0, |bound| bound.value))
    };
    let mut sizing = Sizing {
        minimum: amounts(&minimum),
        step: amounts(&step),
        origins: (minimum.iter())
            .map(|(index, least)| {
                (*index, [least, step.get(index).unwrap_or(least)].map(|bound| bound.origin.clone()))
            })
            .collect(),
        maximum,
        shrink_to_nodes_after: Default::default(),
    };
    let start_up_wait = "yarn.resourcemanager.work-preserving-recovery.scheduling-wait-ms";
    reader.fill_millis(&mut sizing.shrink_to_nodes_after, start_up_wait);
    sizing
}

fn bounds(reader: &mut PolicyReader, (name, older_keys): BoundKeys) -> Bounds {
    let types = reader.types.clone();
    let bound = |(index, kind): (usize, _)| {
        let key = format!("yarn.resource-types.{}.{name}", types[index].name());
        let newer = reader.findings.keep(resources::amount(&reader.conf, &key, kind)).flatten();
        Some((index, newer.or_else(|| whole(reader, older_keys.get(index)?, index))?))
    };
    types.iter().filter_map(bound).collect()
}

/// Reads a key that holds a plain number of the resource at `index`.
pub(super) fn whole(reader: &mut PolicyReader, key: &str, index: usize) -> Option<Sourced<i64>> {
    Some(reader.get::<i64>(key)?.map(|whole| whole.saturating_mul(reader.types[index].scale())))
}
