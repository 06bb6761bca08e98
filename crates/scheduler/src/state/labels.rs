//! Node labels, which divide the cluster into partitions.

use std::collections::BTreeMap;
use std::sync::Arc;

use mohair_model::Resources;

use super::{App, Part, QueueKey, ReservationKey, Scheduler};
use crate::LabelError;
use crate::index::Tournament;
use crate::policy::DEFAULT_PARTITION;

pub(crate) const UNLABELLED: Part = 0;
const LABELS_MAX: usize = 1000;

#[derive(Clone, Debug, Default)]
pub(crate) struct Partition {
    pub label: Arc<str>,
    pub exclusive: bool,
    /// A removed label keeps its index, which the next new label takes.
    pub removed: bool,
    /// How many usable nodes there are of each capacity.
    pub node_sizes: BTreeMap<Resources, u32>,
    /// Their number and their sum, when the queues' limits were last worked out.
    pub node_count: u32,
    pub total: Resources,
    /// What containers hold on the usable nodes.
    pub used: Resources,
    /// Reservations that would move to any node with room, oldest first.
    pub trades: Tournament<ReservationKey>,
}

impl Partition {
    pub fn new(label: &str, exclusive: bool) -> Self {
        Self { label: label.into(), exclusive, ..Self::default() }
    }

    /// The number of usable nodes, and the sum of their capacities.
    pub fn add_up_nodes(&self) -> (u32, Resources) {
        let sizes = self.node_sizes.iter().map(|(size, &count)| size.times(count.into()));
        (self.node_sizes.values().sum(), sizes.fold(Resources::ZERO, |sum, size| &sum + &size))
    }

    pub fn free(&self) -> Resources {
        (&self.total - &self.used).at_least_zero()
    }
}

impl Scheduler {
    /// A non-exclusive label lends its idle nodes to asks without a label. Adding one twice does nothing.
    pub fn add_label(&mut self, label: &str, exclusive: bool) -> Result<(), LabelError> {
        if !self.policy.labels_enabled {
            return Err(LabelError::Disabled);
        }
        let is_valid = label.len() <= 255
            && label.starts_with(|c: char| c.is_ascii_alphanumeric())
            && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_');
        if !is_valid {
            return Err(LabelError::InvalidName(label.to_owned()));
        }
        if let Some(part) = self.partition_named(label) {
            let is_same = self.partitions[part].exclusive == exclusive;
            return if is_same { Ok(()) } else { Err(LabelError::ExclusivityDiffers(label.to_owned())) };
        }
        let partition = Partition::new(label, exclusive);
        match self.partitions.iter().position(|partition| partition.removed) {
            Some(part) => self.partitions[part] = partition,
            None if self.partitions.len() > LABELS_MAX => return Err(LabelError::TooMany(LABELS_MAX)),
            None => {
                self.partitions.push(partition);
                self.offers.add_partition();
                self.queues.values_mut().for_each(|queue| queue.lanes.push(Default::default()));
                self.users.values_mut().for_each(|user| user.seats.push(Default::default()));
                self.apps.values_mut().for_each(|app| app.seats.push(Default::default()));
                self.apps.values_mut().for_each(App::count_borrowing);
            }
        }
        self.agenda.limits = true;
        Ok(())
    }

    /// Its nodes lose the label. Refused while a queue lists it or an application asks for it.
    pub fn remove_label(&mut self, label: &str) -> Result<(), LabelError> {
        let part = self.require_partition(label)?;
        if part == UNLABELLED {
            return Err(LabelError::InvalidName(label.to_owned()));
        }
        let lists =
            |queue: &&super::Queue| queue.settings.labels.as_ref().is_some_and(|l| l.value.contains(label));
        let queue = self.queues.values().find(lists).map(|queue| format!("queue {}", queue.path));
        let app = || self.apps.values().find(|app| app.partitions().any(|used| used == part));
        if let Some(by) = queue.or_else(|| app().map(|app| app.id.to_string())) {
            return Err(LabelError::InUse { label: label.to_owned(), by });
        }
        let nodes: Vec<_> =
            self.nodes.iter().filter(|(_, node)| node.partition == part).map(|(key, _)| key).collect();
        for node in nodes {
            self.move_node(node, UNLABELLED);
        }
        self.partitions[part].removed = true;
        self.agenda.limits = true;
        Ok(())
    }

    pub(crate) fn partition_named(&self, label: &str) -> Option<Part> {
        self.partitions.iter().position(|partition| !partition.removed && *partition.label == *label)
    }

    pub(super) fn require_partition(&self, label: &str) -> Result<Part, LabelError> {
        match self.partition_named(label) {
            Some(part) => Ok(part),
            None if self.policy.labels_enabled => Err(LabelError::Unknown(label.to_owned())),
            None => Err(LabelError::Disabled),
        }
    }

    /// The partition for an ask in `leaf`. With labels off, Hadoop ignores the label, and so do we.
    pub(super) fn partition_for(&self, leaf: QueueKey, label: Option<&str>) -> Result<Part, LabelError> {
        if !self.policy.labels_enabled {
            return Ok(UNLABELLED);
        }
        let default = self.queues[leaf].settings.label_default.as_ref().map(|label| label.value.as_str());
        let label = label.or(default).unwrap_or(DEFAULT_PARTITION);
        let part = self.require_partition(label.trim())?;
        self.check_access(leaf, part)?;
        Ok(part)
    }

    pub(crate) fn check_access(&self, leaf: QueueKey, part: Part) -> Result<(), LabelError> {
        let (queue, label) = (&self.queues[leaf], &self.partitions[part].label);
        match &queue.settings.labels {
            Some(labels) if !queue.settings.may_use(label) => Err(LabelError::Forbidden {
                queue: queue.path.clone(),
                label: label.to_string(),
                origin: labels.origin.clone(),
            }),
            _ => Ok(()),
        }
    }
}
