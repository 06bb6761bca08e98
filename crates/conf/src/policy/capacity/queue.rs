//! The settings of one Capacity queue, apart from its children.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use mohair_model::{MEMORY, Origin, Sourced, VCORES};
use mohair_scheduler::policy::{Acl, Order, PriorityAcl, QueuePolicy, UserLimits};

use super::keys::QueueKeys;
use super::shares;
use crate::finding::{Finding, invalid, quoted};
use crate::policy::reader::PolicyReader;
use crate::policy::sizing;
use crate::value::Value;

/// Settings that have no effect on a parent. They get a warning, because people expect them to be inherited.
const FOR_LEAVES: [&str; 6] = [
    "user-limit-factor",
    "minimum-user-limit-percent",
    "maximum-am-resource-percent",
    "maximum-applications",
    "default-application-priority",
    "acl_application_max_priority",
];

/// The ancestors' settings that a queue inherits, or that its own are checked against.
#[derive(Clone, Default)]
pub(super) struct Inherited {
    by_priority: bool,
    stopped: Option<Origin>,
    lifetime_max: Option<Sourced<i64>>,
    /// The labels that the queue may use. `None` allows every label.
    labels: Option<Sourced<BTreeSet<String>>>,
    user_weights: BTreeMap<String, Sourced<f32>>,
}

/// Reads one queue without its children. Also returns what its children inherit.
pub(super) fn read(
    reader: &mut PolicyReader,
    keys: &QueueKeys,
    is_parent: bool,
    inherited: &Inherited,
) -> (QueuePolicy, Inherited) {
    let mut builder =
        QueueBuilder { reader, keys, queue: QueuePolicy::capacity(&keys.path), inherited: inherited.clone() };
    builder.queue.shares = shares::read(builder.reader, keys);
    builder.state();
    builder.labels();
    builder.lifetimes();
    builder.container_max();
    builder.user_weights();
    builder.plain_settings();
    if is_parent {
        builder.parent_settings()
    } else {
        builder.leaf_settings()
    }
    (builder.queue, builder.inherited)
}

/// A queue that is being read. Each method fills in one group of its settings.
struct QueueBuilder<'a> {
    reader: &'a mut PolicyReader,
    keys: &'a QueueKeys<'a>,
    queue: QueuePolicy,
    inherited: Inherited,
}

impl QueueBuilder<'_> {
    fn get<T: Value>(&mut self, name: &str) -> Option<Sourced<T>> {
        self.reader.get(&self.keys.key(name))
    }

    fn acl(&mut self, name: &str) -> Option<Sourced<Acl>> {
        let text = self.reader.findings.keep(self.reader.conf.untrimmed(&self.keys.key(name)))??;
        Some(text.map(|text| Acl::parse(&text)))
    }

    fn plain_settings(&mut self) {
        self.queue.submit_acl = self.acl("acl_submit_applications");
        self.queue.administer_acl = self.acl("acl_administer_queue");
        self.reader.fill(&mut self.queue.priority, &self.keys.key("priority"));
        let running_max = self.reader.get(&self.keys.key_or_global("max-parallel-apps"));
        self.queue.running_max = running_max.map(|limit| self.reader.running_max(limit));
        self.queue.preemptable = self.keys.flag("disable_preemption").map(|disabled| !disabled);
        self.queue.preemptable_within =
            self.keys.flag("intra-queue-preemption.disable_preemption").map(|disabled| !disabled);
        for option in self.keys.names_after("mohair.") {
            let name = format!("mohair.{option}");
            // The keys of a child that is itself named mohair begin the same way.
            let belongs_to_child =
                self.get::<Vec<String>>("queues").is_some_and(|names| names.value.contains(&"mohair".into()));
            if let Some(found) = self.get(&name).filter(|_| !belongs_to_child) {
                self.reader.job_option(&mut self.queue.job_options, &name, found);
            }
        }
    }

    fn state(&mut self) {
        let Some(Sourced { value: state, origin }) = self.get::<String>("state") else { return };
        match (state.to_ascii_uppercase().as_str(), &self.inherited.stopped) {
            ("STOPPED", _) => {
                self.queue.stopped = Some(origin.clone());
                self.inherited.stopped = Some(origin);
            }
            ("RUNNING", Some(ancestor)) => {
                let problem = format!("a queue cannot be RUNNING beneath one that is stopped by {ancestor}");
                self.reader.error(&origin, problem, "stop this queue too, or remove this setting");
            }
            ("RUNNING", None) => {}
            _ => self.reader.findings.push(invalid(&origin, &state, "RUNNING or STOPPED")),
        }
    }

    fn labels(&mut self) {
        let own = self.get::<Vec<String>>("accessible-node-labels").filter(|_| !self.keys.is_root());
        if let Some(own) = own.map(|labels| labels.map(BTreeSet::from_iter)) {
            if let Some(parents) = &self.inherited.labels
                && let Some(extra) = own.value.difference(&parents.value).next()
            {
                let problem =
                    format!("label {} is not among its parent's, set by {}", quoted(extra), parents.origin);
                self.reader.error(&own.origin, problem, "give the parent that label too");
            }
            self.inherited.labels = Some(own.clone()).filter(|own| !own.value.contains("*"));
            self.queue.labels = Some(own);
        }
        self.queue.label_default = self.get("default-node-label-expression");
        if let Some(label) = &self.queue.label_default
            && let Some(allowed) = &self.inherited.labels
            && !label.value.is_empty()
            && !allowed.value.contains(&label.value)
        {
            let problem = format!("the queue may not use label {}", quoted(&label.value));
            self.reader.error(&label.origin, problem, format!("add it to {}", allowed.origin));
        }
    }

    /// Reads the application lifetimes. A negative lifetime is inherited, and zero is unlimited.
    fn lifetimes(&mut self) {
        let mut seconds = |name| self.get::<i64>(name).filter(|seconds| seconds.value >= 0);
        let maximum = seconds("maximum-application-lifetime");
        let default = seconds("default-application-lifetime");
        let duration = |seconds: &Sourced<i64>| {
            (seconds.value > 0).then(|| Duration::from_secs(seconds.value.unsigned_abs()))
        };
        self.queue.lifetime_max = maximum.as_ref().map(duration);
        self.queue.lifetime_default = default.as_ref().map(duration);
        self.inherited.lifetime_max = maximum.or(self.inherited.lifetime_max.take());
        if let Some(default) = default
            && let Some(maximum) = &self.inherited.lifetime_max
            && (1..default.value).contains(&maximum.value)
        {
            let problem = format!("{} s is above the maximum of {} s", default.value, maximum.value);
            self.reader.error(&default.origin, problem, format!("lower it, or raise {}", maximum.origin));
        }
    }

    fn container_max(&mut self) {
        let Some(Sourced { value: pairs, origin }) = self.get::<Vec<String>>("maximum-allocation") else {
            for (index, name) in [(MEMORY, "maximum-allocation-mb"), (VCORES, "maximum-allocation-vcores")] {
                let size =
                    sizing::whole(self.reader, &self.keys.key(name), index).filter(|size| size.value >= 0);
                self.queue.container_max.extend(size.map(|size| (index, size)));
            }
            return;
        };
        for pair in pairs {
            let types = &self.reader.types;
            let size = pair.split_once('=').and_then(|(name, amount)| {
                let index = types.index_of(name.trim())?;
                Some((index, Sourced { value: types[index].parse(amount).ok()?, origin: origin.clone() }))
            });
            if size.is_none() {
                self.reader.findings.push(invalid(
                    &origin,
                    &pair,
                    "known resources, as in memory-mb=4096,vcores=2",
                ));
            }
            self.queue.container_max.extend(size);
        }
    }

    fn user_weights(&mut self) {
        for user in self
            .keys
            .names_after("user-settings.")
            .into_iter()
            .filter_map(|rest| rest.strip_suffix(".weight"))
        {
            let weight = self.get(&format!("user-settings.{user}.weight"));
            self.inherited.user_weights.extend(weight.map(|weight| (user.to_owned(), weight)));
        }
    }

    fn parent_settings(&mut self) {
        let orders = [("utilization", false), ("priority-utilization", true)];
        if let Some(Sourced { value: name, origin }) = self.get::<String>("ordering-policy") {
            match orders.iter().find(|(known, _)| *known == name) {
                Some(&(_, by_priority)) => self.inherited.by_priority = by_priority,
                // A template that leaves and parents share may name a policy that is meant for the leaves.
                None if origin.key.contains(".template.") => {}
                None => self.reader.error(
                    &origin,
                    format!(
                        "{} is a parent, and {} is not an ordering policy for parents",
                        self.keys.path,
                        quoted(&name)
                    ),
                    "write utilization or priority-utilization; fifo and fair belong on leaves",
                ),
            }
        }
        self.queue.order =
            if self.inherited.by_priority { Order::PriorityUtilization } else { Order::Utilization };
        // Templates get no warning, since leaves and parents can both be made from one.
        for name in
            FOR_LEAVES.into_iter().filter(|name| self.keys.has(name) && !self.keys.path.ends_with('*'))
        {
            let origin = self.reader.conf.origin(&self.keys.key(name));
            self.reader.warn(
                &origin,
                "this has no effect on a parent, and is not inherited",
                "set it on each leaf",
            );
        }
    }

    fn leaf_settings(&mut self) {
        let orders = [
            ("fifo", Order::Fifo),
            ("fair", Order::Fair),
            ("fifo-with-partitions", Order::Fifo),
            ("fifo-for-pending-apps", Order::Fifo),
            (
                "org.apache.hadoop.yarn.server.resourcemanager.scheduler.policy.FifoOrderingPolicy",
                Order::Fifo,
            ),
            (
                "org.apache.hadoop.yarn.server.resourcemanager.scheduler.policy.FairOrderingPolicy",
                Order::Fair,
            ),
        ];
        if let Some(Sourced { value: name, origin }) = self.get::<String>("ordering-policy") {
            match orders.iter().find(|(known, _)| *known == name) {
                Some(&(_, order)) => self.queue.order = order,
                None => self.reader.findings.push(invalid(
                    &origin,
                    &name,
                    "fifo or fair, as this queue is a leaf",
                )),
            }
        }
        let fraction =
            shares::master_fraction(self.reader, &self.keys.key_or_global("maximum-am-resource-percent"));
        self.queue.master_fraction = fraction.or(self.queue.master_fraction.take());
        self.queue.applications_max = self.applications_max();
        self.reader.fill(&mut self.queue.priority_default, &self.keys.key("default-application-priority"));
        if let Some(found) = self.get::<String>("acl_application_max_priority") {
            self.queue.priority_acls = self.reader.findings.keep(priority_acls(&found)).unwrap_or_default();
        }
        self.queue.users = self.queue.users.take().map(|defaults| self.user_limits(defaults));
    }

    fn applications_max(&mut self) -> Option<Sourced<u32>> {
        let own = self.get::<i32>("maximum-applications").filter(|limit| limit.value >= 0);
        let limit = own.or_else(|| {
            let each = self.reader.get::<i32>("yarn.scheduler.capacity.global-queue-max-application")?;
            let all = self.reader.get::<i32>("yarn.scheduler.capacity.maximum-applications")?;
            (each.value > 0).then_some(if all.value < each.value { all } else { each })
        });
        limit.map(|limit| self.reader.running_max(limit))
    }

    fn user_limits(&mut self, defaults: UserLimits) -> UserLimits {
        let mut get = |name| self.reader.get::<f32>(&self.keys.key_or_global(name));
        let percent_min = get("minimum-user-limit-percent").unwrap_or(defaults.percent_min);
        let factor = get("user-limit-factor").unwrap_or(defaults.factor);
        if !(0.0..=100.0).contains(&percent_min.value) {
            self.reader.warn(&percent_min.origin, "this is a percentage", "write a number from 1 to 100");
        }
        if factor.value <= 0.0 && factor.value != -1.0 {
            let problem = "a factor of zero or less leaves each user almost nothing";
            self.reader.warn(&factor.origin, problem, "write a positive number, or -1 for no limit");
        }
        let weight_max = 100.0 / percent_min.value;
        for weight in
            self.inherited.user_weights.values().filter(|weight| !(0.0..=weight_max).contains(&weight.value))
        {
            let problem = format!("a user's weight in {} must be from 0 to {weight_max}", self.keys.path);
            self.reader.error(&weight.origin, problem, format!("change it, or lower {}", percent_min.origin));
        }
        let weights =
            self.inherited.user_weights.iter().map(|(user, weight)| (user.clone(), weight.value)).collect();
        let factor = factor.map(|factor| if factor == -1.0 { factor } else { factor.max(0.0) });
        UserLimits { percent_min, factor, weights }
    }
}

/// Parses any number of entries like `[user=a,b group=c max_priority=3 default_priority=1]`. `*` sets no
/// limit.
fn priority_acls(found: &Sourced<String>) -> Result<Vec<PriorityAcl>, Finding> {
    let mut acls = Vec::new();
    for entry in found.value.split('[').skip(1).filter_map(|rest| Some(rest.split_once(']')?.0)) {
        let field = |name| {
            entry.split_whitespace().filter_map(|pair| pair.split_once('=')).find(|(key, _)| *key == name)
        };
        let text = |name| field(name).map_or("", |(_, text)| text);
        let number = |name| {
            let refuse = |_| invalid(&found.origin, entry, "whole numbers for the priorities");
            field(name).map(|(_, text)| text.parse::<i32>().map_err(refuse)).transpose()
        };
        let priority_max = number("max_priority")?;
        let priority_default = number("default_priority")?;
        if let Some(priority_max) = priority_max {
            let acl = Acl::parse(&format!("{} {}", text("user"), text("group")));
            acls.push(PriorityAcl { acl, priority_max, priority_default });
        }
    }
    Ok(acls)
}
