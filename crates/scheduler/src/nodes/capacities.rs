//! The capacities that nodes have, which bound the size of a container.

use std::collections::BTreeMap;

use mohair_model::Resources;

use crate::counters::adjust_entry;

#[derive(Clone, Debug, Default)]
pub(crate) struct Capacities {
    counts: BTreeMap<Resources, u32>,
    /// The capacities that fit in no other. They are few, even where every node differs a little.
    largest: Vec<Resources>,
    most: Option<Resources>,
    version: u64,
}

impl Capacities {
    /// Counts one node in or out.
    pub(super) fn count(&mut self, capacity: &Resources, sign: i32) {
        self.version += 1;
        adjust_entry(&mut self.counts, capacity, sign);
        if sign > 0 {
            keep_if_largest(&mut self.largest, capacity);
        } else if !self.counts.contains_key(capacity) && self.largest.contains(capacity) {
            self.largest.clear();
            self.counts.keys().rev().for_each(|capacity| keep_if_largest(&mut self.largest, capacity));
        }
        self.most = self.largest.iter().cloned().reduce(|most, capacity| most.each_max(&capacity));
    }

    pub fn all(&self) -> impl Iterator<Item = &Resources> {
        self.counts.keys()
    }

    /// The most that any node has, resource by resource, or `None` without nodes.
    pub fn most(&self) -> Option<&Resources> {
        self.most.as_ref()
    }

    pub fn any_holds(&self, size: &Resources) -> bool {
        self.largest.iter().any(|capacity| size.fits_in(capacity))
    }

    /// A number that grows with every change, so that a cache can tell when it is out of date.
    pub fn version(&self) -> u64 {
        self.version
    }
}

fn keep_if_largest(largest: &mut Vec<Resources>, capacity: &Resources) {
    if !largest.iter().any(|other| capacity.fits_in(other)) {
        largest.retain(|other| !other.fits_in(capacity));
        largest.push(capacity.clone());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn smaller_nodes_set_the_bounds_again_once_the_largest_has_left() {
        let tall = Resources::new(8, 1);
        let wide = Resources::new(1, 8);
        let large = Resources::new(9, 9);
        let mut sizes = Capacities::default();
        [&tall, &large, &wide].iter().for_each(|capacity| sizes.count(capacity, 1));
        assert!(sizes.any_holds(&Resources::new(2, 2)));
        sizes.count(&large, -1);
        assert_eq!(sizes.most(), Some(&Resources::new(8, 8)));
        assert!(sizes.any_holds(&tall) && sizes.any_holds(&wide) && !sizes.any_holds(&Resources::new(2, 2)));
    }
}
