//! Earlier measurements of one resource of one disk: when the next is due, and what has grown since.

use std::collections::HashMap;

use mohair_isolate::Tree;

use super::disk::{Disk, Resource};
use crate::health::Stock;

/// A disk with room is measured again once its use has changed by this share of what was free. So whoever
/// then fills it accounts for nearly all the growth since the last measurement.
const CHANGE_OF_FREE: f64 = 0.125;
/// A disk that is short of room is measured again once its use has changed by this share of its size.
const CHANGE_OF_SIZE: f64 = 0.001;

#[derive(Debug, Default)]
pub(super) struct History {
    /// The disk at its last measurement. `None` if the next must not wait for a change.
    last: Option<Reading>,
    /// The last measurement with room on the disk. Nothing can grow on an exhausted one.
    baseline: Option<Baseline>,
}

#[derive(Clone, Copy, Debug)]
struct Reading {
    stock: Stock,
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
        let stock = disk.stock(resource);
        let change = last.stock.used.abs_diff(stock.used) as f64;
        if disk.lacks(resource) {
            !last.is_short
                || change > stock.size() as f64 * CHANGE_OF_SIZE
                || stock.free < last.stock.free / 2
        } else {
            last.is_short || change > last.stock.free as f64 * CHANGE_OF_FREE
        }
    }

    pub(super) fn make_due(&mut self) {
        self.last = None;
    }

    /// While the disk has room, growth from before it ran short is not held against anybody.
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
        let reading = Reading { stock: after.stock(resource), is_short: after.lacks(resource) };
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
    pub(super) fn disk_growth(&self, now: Stock) -> u64 {
        now.used.saturating_sub(self.reading.stock.used)
    }
}
