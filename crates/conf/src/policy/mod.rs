//! Compiles a site's Capacity or Fair files into the scheduler's [`Policy`].
//!
//! What Hadoop refuses is an error. What it accepts but does not do as the author meant is a warning, and
//! has the effect that it has in Hadoop.

mod capacity;
mod fair;
mod sizing;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use mohair_model::{Origin, ResourceTypes, Source, Sourced};
use mohair_scheduler::policy::{JobOptions, Placement, Policy};

use crate::finding::invalid;
use crate::keys::{self, Status};
use crate::{Conf, Finding, Findings, Value, resource_types};

pub(crate) const SCHEDULER_CLASS: &str = "yarn.resourcemanager.scheduler.class";
pub(crate) const FAIR_SCHEDULER: &str =
    "org.apache.hadoop.yarn.server.resourcemanager.scheduler.fair.FairScheduler";
pub(crate) const CAPACITY_PREFIX: &str = "yarn.scheduler.capacity.";
pub(crate) const CAPACITY_FILE: &str = "capacity-scheduler.xml";
/// The default name of Fair's allocation file, and the key that holds its text in a scenario.
pub const FAIR_FILE: &str = "fair-scheduler.xml";

const QUEUES_MAX: usize = 50_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SchedulerKind {
    Capacity,
    Fair,
    Fifo,
}

/// A policy, as far as it could be read, and all that was found on the way.
pub(crate) struct Compiled {
    pub policy: Policy,
    pub findings: Findings,
    /// With `capacity-scheduler.xml` laid over it, if that file is in use.
    pub conf: Conf,
}

/// Reads the queue file as it is now. Without a file there is one queue, `root.default`.
pub fn policy(conf: &Conf) -> Result<Policy, Findings> {
    let Compiled { policy, findings, .. } = compile(conf);
    findings.or_errors(policy)
}

/// Reads every file again. A queue file that has gone missing is an error, and not a wish for one queue.
pub fn reload_policy(conf: &Conf, previous: &Policy) -> Result<Policy, Findings> {
    let policy = policy(&conf.reload()?)?;
    match (&previous.root.origin.source, &policy.root.origin.source) {
        (Source::File { path, .. }, Source::Default) if !Path::new(&**path).exists() => {
            let source = Source::File { path: path.clone(), line: 0 };
            Err(Finding::at(source, "the queue file is gone", "put it back").into())
        }
        _ => Ok(policy),
    }
}

/// The file to watch for changes, under the FairScheduler. It may not exist yet.
pub fn fair_allocation_file(conf: &Conf) -> Option<PathBuf> {
    let is_fair = scheduler_kind(conf) == Ok(SchedulerKind::Fair);
    Some(fair::allocation_file(conf).ok().flatten().filter(|_| is_fair)?.value)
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

pub(crate) fn compile(conf: &Conf) -> Compiled {
    let mut findings = Findings::default();
    let kind = findings.keep(scheduler_kind(conf)).unwrap_or(SchedulerKind::Capacity);
    let conf = with_queue_file(conf);
    findings.extend(conf.file_findings().clone());
    let types = findings.keep(resource_types(&conf)).unwrap_or_default();
    let mut reader =
        Reader { conf, types, ycus_per_core: 1, findings, queue_count: 0, unread_capacities: HashSet::new() };
    reader.ycus_per_core = reader.ycus_per_core();
    let mut policy = match kind {
        SchedulerKind::Capacity => capacity::read(&mut reader),
        SchedulerKind::Fair => fair::read(&mut reader),
        SchedulerKind::Fifo => capacity::fifo(reader.conf.origin(SCHEDULER_CLASS)),
    };
    policy.sizing = sizing::read(&mut reader, kind);
    if kind == SchedulerKind::Capacity {
        capacity::check_container_sizes(&mut reader, &policy.root, &policy.sizing);
    }
    reader.read_common(&mut policy);
    Compiled { policy, findings: reader.findings, conf: reader.conf }
}

/// With `capacity-scheduler.xml` laid over it, if that file is in use.
pub(crate) fn with_queue_file(conf: &Conf) -> Conf {
    match scheduler_kind(conf) {
        Ok(SchedulerKind::Fair | SchedulerKind::Fifo) => conf.clone(),
        _ => conf.with_part_of_file(CAPACITY_FILE, belongs_with_queues),
    }
}

/// Nodes and clients do not read the queue file, so a key that they also need must not count there.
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

/// Reads on after a mistake, so that one run finds them all.
struct Reader {
    conf: Conf,
    types: ResourceTypes,
    ycus_per_core: u32,
    findings: Findings,
    queue_count: usize,
    /// The keys of the capacities that already have an error.
    unread_capacities: HashSet<Arc<str>>,
}

impl Reader {
    /// `None` if the key has no value, or a bad one.
    fn get<T: Value>(&mut self, key: &str) -> Option<Sourced<T>> {
        self.findings.keep(self.conf.optional(key)).flatten()
    }

    /// Overwrites `field` with the key's value or default, if it has one.
    fn fill<T: Value>(&mut self, field: &mut T, key: &str) {
        if let Some(found) = self.get(key) {
            *field = found.value;
        }
    }

    fn fill_millis(&mut self, field: &mut Duration, key: &str) {
        if let Some(found) = self.get::<i64>(key).filter(|found| found.value >= 0) {
            *field = Duration::from_millis(found.value.unsigned_abs());
        }
    }

    fn flag(&self, key: &str) -> bool {
        self.conf.flag(key).value
    }

    /// The meaning of whichever of `choices` the key names.
    fn choice<T: Copy>(&mut self, key: &str, choices: &[(&str, T)]) -> Option<Sourced<T>> {
        let Sourced { value: text, origin } = self.get::<String>(key)?;
        let choice = choices.iter().find(|(name, _)| *name == text);
        if choice.is_none() {
            let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
            self.findings.push(invalid(&origin, &text, &names.join(" or ")));
        }
        Some(Sourced { value: choice?.1, origin })
    }

    fn error(&mut self, origin: &Origin, problem: impl Into<String>, fix: impl Into<String>) {
        self.findings.push(Finding::error(origin, problem, fix));
    }

    fn warn(&mut self, origin: &Origin, problem: impl Into<String>, fix: impl Into<String>) {
        self.findings.push(Finding::warning(origin, problem, fix));
    }

    /// Whether there is room for one more queue.
    fn admit_queue(&mut self, origin: &Origin) -> bool {
        self.queue_count += 1;
        if self.queue_count == QUEUES_MAX + 1 {
            self.error(origin, format!("the tree passes the limit of {QUEUES_MAX} queues"), "declare fewer");
        }
        self.queue_count <= QUEUES_MAX
    }

    /// The most applications that may run. Below zero, Hadoop runs none.
    fn running_max(&mut self, found: Sourced<i32>) -> Sourced<u32> {
        if found.value < 0 {
            self.warn(
                &found.origin,
                "a negative limit lets no application run",
                "remove it to have no limit",
            );
        }
        found.map(|limit| limit.max(0).unsigned_abs())
    }

    /// A queue's default for the `mohair.` tag `name`.
    fn job_option(&mut self, options: &mut JobOptions, name: &str, found: Sourced<String>) {
        let origin = found.origin.clone();
        if let Err(error) = options.set(name, &found.value, found.origin, &self.types, self.ycus_per_core) {
            self.error(&origin, error.to_string(), "correct or remove the setting");
        }
    }

    fn ycus_per_core(&mut self) -> u32 {
        let Some(found) = self.get::<u32>("yarn.nodemanager.resource.cpu-ycus-per-core") else { return 1 };
        if found.value == 0 {
            self.findings.push(invalid(&found.origin, "0", "a positive number, such as 720"));
        }
        found.value.max(1)
    }

    fn read_common(&mut self, policy: &mut Policy) {
        policy.types = self.types.clone();
        policy.ycus_per_core = self.ycus_per_core;
        policy.acls_enabled = self.flag("yarn.acl.enable");
        policy.labels_enabled = self.flag("yarn.node-labels.enabled");
        self.fill(&mut policy.priority_max, "yarn.cluster.max-application-priority");
        self.fill_millis(
            &mut policy.locality.heartbeat,
            "yarn.resourcemanager.nodemanagers.heartbeat-interval-ms",
        );
        let placements = [("spread", Placement::Spread), ("pack", Placement::Pack)];
        if let Some(placement) = self.choice("mohair.scheduler.placement", &placements) {
            policy.placement = placement.value;
        }
    }
}
