//! The capacities that nodes have, which bound the size of a container.

use std::collections::BTreeMap;

use mohair_model::Resources;

#[derive(Clone, Debug, Default)]
pub(crate) struct NodeSizes {
    counts: BTreeMap<Resources, u32>,
    /// The capacities that fit in no other. They are few, even where every node differs a little.
    largest: Vec<Resources>,
    /// The most that any node has, resource by resource.
    most: Option<Resources>,
}

impl NodeSizes {
    pub fn count(&mut self, capacity: &Resources, by: i32) {
        super::count(&mut self.counts, capacity, by);
        if by > 0 {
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

    /// `None` without nodes.
    pub fn most(&self) -> Option<&Resources> {
        self.most.as_ref()
    }

    pub fn any_holds(&self, size: &Resources) -> bool {
        self.largest.iter().any(|capacity| size.fits_in(capacity))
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
        let (tall, wide, large) = (Resources::new(8, 1), Resources::new(1, 8), Resources::new(9, 9));
        let mut sizes = NodeSizes::default();
        [&tall, &large, &wide].iter().for_each(|capacity| sizes.count(capacity, 1));
        assert!(sizes.any_holds(&Resources::new(2, 2)));
        sizes.count(&large, -1);
        assert_eq!(sizes.most(), Some(&Resources::new(8, 8)));
        assert!(sizes.any_holds(&tall) && sizes.any_holds(&wide) && !sizes.any_holds(&Resources::new(2, 2)));
    }
}
