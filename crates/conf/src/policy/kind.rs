//! Which scheduler a site has chosen, and so which queue file is read.

use crate::conf::Conf;
use crate::finding::{Finding, invalid};
use crate::keys::{self, Status};

pub(crate) const SCHEDULER_CLASS: &str = "yarn.resourcemanager.scheduler.class";
pub(crate) const FAIR_SCHEDULER: &str =
    "org.apache.hadoop.yarn.server.resourcemanager.scheduler.fair.FairScheduler";
pub(crate) const CAPACITY_PREFIX: &str = "yarn.scheduler.capacity.";
pub(crate) const CAPACITY_FILE: &str = "capacity-scheduler.xml";
/// The default name of Fair's allocation file, and the key that holds its text in a scenario.
pub const FAIR_FILE: &str = "fair-scheduler.xml";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SchedulerKind {
    Capacity,
    Fair,
    Fifo,
}

pub(crate) fn scheduler_kind(conf: &Conf) -> Result<SchedulerKind, Finding> {
    const PACKAGE: &str = "org.apache.hadoop.yarn.server.resourcemanager.scheduler.";
    if conf.is_set(FAIR_FILE) && !conf.is_set(SCHEDULER_CLASS) {
        return Ok(SchedulerKind::Fair);
    }
    let class = conf.get::<String>(SCHEDULER_CLASS)?;
    match class.value.strip_prefix(PACKAGE) {
        Some("capacity.CapacityScheduler") => Ok(SchedulerKind::Capacity),
        Some("fair.FairScheduler") => Ok(SchedulerKind::Fair),
        Some("fifo.FifoScheduler") => Ok(SchedulerKind::Fifo),
        _ => {
            let wanted = format!("{PACKAGE}capacity.CapacityScheduler or {FAIR_SCHEDULER}");
            Err(invalid(&class.origin, &class.value, &wanted))
        }
    }
}

/// Lays `capacity-scheduler.xml` over `conf`, if that file is in use.
pub(crate) fn with_queue_file(conf: &Conf) -> Conf {
    match scheduler_kind(conf) {
        Ok(SchedulerKind::Fair | SchedulerKind::Fifo) => conf.clone(),
        _ => conf.with_part_of_file(CAPACITY_FILE, belongs_with_queues),
    }
}

/// Whether `key` counts in the queue file. Nodes and clients do not read that file, so a key that they also
/// need must not.
pub(crate) fn belongs_with_queues(key: &str) -> bool {
    let prefixes = [
        "yarn.scheduler.",
        "yarn.resourcemanager.monitor.",
        "yarn.resourcemanager.scheduler.monitor.",
        "yarn.cluster.",
        "mohair.scheduler.",
    ];
    let is_read =
        || keys::find(key).is_some_and(|row| matches!(row.status, Status::InEffect | Status::Refused));
    prefixes.iter().any(|prefix| key.starts_with(prefix)) || !is_read()
}
