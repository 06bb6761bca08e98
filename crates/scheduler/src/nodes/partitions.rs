//! Node labels, which divide the cluster into partitions.

use std::collections::BTreeMap;
use std::sync::Arc;

use mohair_model::Resources;

use crate::LabelError;

/// The nodes that have one label, with their totals.
#[derive(Clone, Debug, Default)]
pub(crate) struct Partition {
    pub label: Arc<str>,
    /// A partition that is not exclusive lends its idle nodes to asks without a label.
    pub exclusive: bool,
    /// A removed label keeps its index, which the next new label takes.
    pub removed: bool,
    /// How many usable nodes there are of each capacity.
    pub capacities: BTreeMap<Resources, u32>,
    /// The number and the total capacity of the usable nodes, when the queues' limits were last worked out.
    pub node_count: u32,
    pub total: Resources,
    /// What containers hold on the usable nodes.
    pub used: Resources,
}

impl Partition {
    pub(super) fn new(label: &str, exclusive: bool) -> Self {
        Self { label: label.into(), exclusive, ..Self::default() }
    }

    /// The number and the total capacity of the usable nodes, as they are now.
    pub fn add_up_nodes(&self) -> (u32, Resources) {
        let capacities = self.capacities.iter().map(|(capacity, &count)| capacity.times(count.into()));
        let total = capacities.fold(Resources::ZERO, |sum, capacity| &sum + &capacity);
        (self.capacities.values().sum(), total)
    }

    pub fn free(&self) -> Resources {
        (&self.total - &self.used).at_least_zero()
    }
}

pub(super) fn check_label_name(label: &str) -> Result<(), LabelError> {
    let is_valid = label.len() <= 255
        && label.starts_with(|first: char| first.is_ascii_alphanumeric())
        && label.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '-' || letter == '_');
    if is_valid { Ok(()) } else { Err(LabelError::InvalidName(label.to_owned())) }
}
