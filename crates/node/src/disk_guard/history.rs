//! Earlier measurements of one resource of one disk: when the next is due, and what has grown since.

use std::collections::HashMap;

use mohair_isolate::Tree;

use super::disk::{Disk, Resource};
use crate::health::Occupancy;

/// A disk with room is measured again once its use has changed by this share of what was free. So whoever
/// then fills it accounts for nearly all the growth since the last measurement.
const CHANGE_OF_FREE: f64 = 0.125;
/// A disk that is short of room is measured again once its use has changed by this share of its size.
const CHANGE_OF_SIZE: f64 = 0.001;

#[derive(Debug, Default)]
pub(super) struct History {
    /// The disk at its last measurement. With `None`, the next measurement does not wait for a change.
    last: Option<Reading>,
    /// The last measurement that found room on the disk. Later ones show no growth, since nothing can grow on
    /// an exhausted disk.
    baseline: Option<Baseline>,
}

#[derive(Clone, Copy, Debug)]
struct Reading {
    occupancy: Occupancy,
    is_short: bool,
}

#[derive(Debug)]
pub(super) struct Baseline {
    reading: Reading,
    pub sizes: HashMap<Tree, u64>,
}

impl History {
    pub(super) fn is_due(&self, disk: &Disk, resource: Resource) -> bool {
        let Some(last) = self.last else { return true };
        let occupancy = disk.occupancy(resource);
        let change = last.occupancy.used.abs_diff(occupancy.used) as f64;
        if disk.is_low_on(resource) {
            !last.is_short
                || change > occupancy.size() as f64 * CHANGE_OF_SIZE
                || occupancy.free < last.occupancy.free / 2
        } else {
            last.is_short || change > last.occupancy.free as f64 * CHANGE_OF_FREE
        }
    }

    pub(super) fn make_due(&mut self) {
        self.last = None;
    }

    /// The sizes to compare with. While the disk is not exhausted, growth from before it ran short does not
    /// count.
    pub(super) fn baseline(&self, is_exhausted: bool) -> Option<&Baseline> {
        self.baseline.as_ref().filter(|baseline| is_exhausted || baseline.reading.is_short)
    }

    /// `before` and `after` are the disk as it was just before and just after `sizes` were taken.
    pub(super) fn record(
        &mut self,
        before: &Disk,
        after: &Disk,
        resource: Resource,
        sizes: HashMap<Tree, u64>,
    ) {
        let reading = Reading { occupancy: after.occupancy(resource), is_short: after.is_low_on(resource) };
        match (before.is_out_of(resource), after.is_out_of(resource)) {
            (false, false) => {
                *self = Self { last: Some(reading), baseline: Some(Baseline { reading, sizes }) }
            }
            (true, true) => self.last = Some(reading),
            // The sizes may be from either side of the change.
            _ => self.make_due(),
        }
    }
}

impl Baseline {
    pub(super) fn disk_growth(&self, now: Occupancy) -> u64 {
        now.used.saturating_sub(self.reading.occupancy.used)
    }
}
