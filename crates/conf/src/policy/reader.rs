//! Typed access to settings while a policy is compiled.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use mohair_model::{Origin, ResourceTypes, Sourced};
use mohair_scheduler::policy::{JobOptions, Placement, Policy};

use crate::conf::Conf;
use crate::finding::{Finding, Findings, invalid};
use crate::value::Value;

const QUEUES_MAX: usize = 50_000;

/// The state that the Capacity and Fair readers share while they compile one policy.
///
/// Its getters record a [`Finding`] for a bad value and return `None`. Reading then continues, so that one
/// run finds every mistake.
pub(super) struct PolicyReader {
    pub conf: Conf,
    pub types: ResourceTypes,
    ycus_per_core: u32,
    pub findings: Findings,
    queue_count: usize,
    /// The keys of the capacities that already have an error.
    pub unread_capacities: HashSet<Arc<str>>,
}

impl PolicyReader {
    pub fn new(conf: Conf, types: ResourceTypes, findings: Findings) -> Self {
        let mut reader = Self {
            conf,
            types,
            ycus_per_core: 1,
            findings,
            queue_count: 0,
            unread_capacities: HashSet::new(),
        };
        reader.ycus_per_core = reader.read_ycus_per_core();
        reader
    }

    /// The key's value or default, or `None` if it has neither or the value is invalid.
    pub fn get<T: Value>(&mut self, key: &str) -> Option<Sourced<T>> {
        self.findings.keep(self.conf.optional(key)).flatten()
    }

    /// Overwrites `field` with the key's value or default, if it has one.
    pub fn fill<T: Value>(&mut self, field: &mut T, key: &str) {
        if let Some(found) = self.get(key) {
            *field = found.value;
        }
    }

    pub fn fill_millis(&mut self, field: &mut Duration, key: &str) {
        if let Some(found) = self.get::<i64>(key).filter(|found| found.value >= 0) {
            *field = Duration::from_millis(found.value.unsigned_abs());
        }
    }

    pub fn flag(&self, key: &str) -> bool {
        self.conf.flag(key).value
    }

    /// The meaning of whichever of `choices` the key names.
    pub fn choice<T: Copy>(&mut self, key: &str, choices: &[(&str, T)]) -> Option<Sourced<T>> {
        let Sourced { value: text, origin } = self.get::<String>(key)?;
        let choice = choices.iter().find(|(name, _)| *name == text);
        if choice.is_none() {
            let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
            self.findings.push(invalid(&origin, &text, &names.join(" or ")));
        }
        Some(Sourced { value: choice?.1, origin })
    }

    pub fn error(&mut self, origin: &Origin, problem: impl Into<String>, fix: impl Into<String>) {
        self.findings.push(Finding::error(origin, problem, fix));
    }

    pub fn warn(&mut self, origin: &Origin, problem: impl Into<String>, fix: impl Into<String>) {
        self.findings.push(Finding::warning(origin, problem, fix));
    }

    /// Counts one more queue, and returns whether it is within the limit.
    pub fn admit_queue(&mut self, origin: &Origin) -> bool {
        self.queue_count += 1;
        if self.queue_count == QUEUES_MAX + 1 {
            self.error(origin, format!("the tree passes the limit of {QUEUES_MAX} queues"), "declare fewer");
        }
        self.queue_count <= QUEUES_MAX
    }

    /// Converts a limit on running applications. As in Hadoop, a negative limit lets none run.
    pub fn running_max(&mut self, found: Sourced<i32>) -> Sourced<u32> {
        if found.value < 0 {
            self.warn(
                &found.origin,
                "a negative limit lets no application run",
                "remove it to have no limit",
            );
        }
        found.map(|limit| limit.max(0).unsigned_abs())
    }

    /// Sets a queue's default for the `mohair.` tag `name`.
    pub fn job_option(&mut self, options: &mut JobOptions, name: &str, found: Sourced<String>) {
        let origin = found.origin.clone();
        if let Err(error) = options.set(name, &found.value, found.origin, &self.types, self.ycus_per_core) {
            self.error(&origin, error.to_string(), "correct or remove the setting");
        }
    }

    fn read_ycus_per_core(&mut self) -> u32 {
        let Some(found) = self.get::<u32>("yarn.nodemanager.resource.cpu-ycus-per-core") else { return 1 };
        if found.value == 0 {
            self.findings.push(invalid(&found.origin, "0", "a positive number, such as 720"));
        }
        found.value.max(1)
    }

    /// Reads the settings that do not depend on the kind of scheduler.
    pub fn read_common(&mut self, policy: &mut Policy) {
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
