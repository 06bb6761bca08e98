//! Reads `capacity-scheduler.xml`, or supplies a default queue where there is no such file.

mod consistency;
mod json_rules;
mod keys;
mod mappings;
mod queue;
mod shares;
mod tree;

use mohair_model::{Origin, Sourced};
use mohair_scheduler::policy::{
    Amount, Amounts, Calculator, Mode, Policy, Preemption, QueuePolicy, Rule, Sizing, Wait, WithinQueue,
};

use self::keys::{CALCULATOR, DOMINANT, LEGACY_MODE};
use super::kind::{CAPACITY_FILE, CAPACITY_PREFIX, SCHEDULER_CLASS};
use super::reader::PolicyReader;
use crate::finding::invalid;

const ROOT_QUEUES: &str = "yarn.scheduler.capacity.root.queues";

pub(super) fn read(reader: &mut PolicyReader) -> Policy {
    let has_file = reader.conf.dir().is_some_and(|dir| dir.join(CAPACITY_FILE).exists());
    if !has_file {
        use_default_queue(reader);
    }
    let mut policy = Policy::capacity(tree::read(reader));
    policy.rules = mappings::read(reader, &policy.root);
    policy.preemption = preemption(reader);
    read_user_limits(reader, &mut policy);
    if let Some(delay) = reader.get::<i32>("yarn.scheduler.capacity.node-locality-delay") {
        policy.locality.host_wait = delay.map(|offers| Wait::Offers(offers.max(0).unsigned_abs()));
    }
    if let Some(delay) = reader.get::<i32>("yarn.scheduler.capacity.rack-locality-additional-delay") {
        policy.locality.rack_wait =
            delay.map(|offers| offers.try_into().map_or(Wait::ByAskSize, Wait::Offers));
    }
    if let Mode::Capacity(rules) = &mut policy.mode {
        rules.calculator = calculator(reader);
        rules.calculator_origin = reader.conf.origin(CALCULATOR);
        rules.legacy_queue_mode = reader.flag(LEGACY_MODE);
        rules.rules_override_submitter =
            reader.flag("yarn.scheduler.capacity.queue-mappings-override.enable");
        rules.trade_reservations =
            reader.flag("yarn.scheduler.capacity.reservations-continue-look-all-nodes");
        if let Some(limit) = reader.get("yarn.scheduler.capacity.maximum-applications") {
            rules.applications_max = reader.running_max(limit);
        }
    }
    policy
}

/// The policy of the FifoScheduler: one queue with no limits, whichever queue an application names.
pub(super) fn fifo(class: Origin) -> Policy {
    let mut queue =
        QueuePolicy { master_fraction: None, users: None, ..QueuePolicy::capacity("root.default") };
    queue.default_share().guarantee =
        Some(Sourced::default_of(SCHEDULER_CLASS, Amounts::Uniform(Amount::Percent(100.0))));
    let mut policy = Policy::capacity(QueuePolicy { children: vec![queue], ..QueuePolicy::capacity("root") });
    policy.rules = vec![Rule::to_queue("root.default", false)];
    if let Mode::Capacity(rules) = &mut policy.mode {
        rules.rules_override_submitter = true;
        rules.calculator_origin = class;
    }
    policy
}

/// Supplies the single `default` queue that Hadoop's own `capacity-scheduler.xml` declares.
fn use_default_queue(reader: &mut PolicyReader) {
    let mut conf = reader.conf.clone();
    if conf.list(ROOT_QUEUES).is_ok_and(|names| names.value.is_empty() || names.value == ["default"]) {
        conf = conf
            .with_default(ROOT_QUEUES, "default")
            .with_default(&format!("{CAPACITY_PREFIX}root.default.capacity"), "100");
    }
    if reader.types.count() > 2 && !conf.is_set(ROOT_QUEUES) && !conf.has(CALCULATOR) {
        let problem = "with no capacity-scheduler.xml, these types turn on the dominant calculator, \
                       where Hadoop would refuse to start";
        reader.warn(&conf.origin("yarn.resource-types"), problem, format!("set {CALCULATOR} to {DOMINANT}"));
        conf = conf.with_fallback(CALCULATOR, DOMINANT);
    }
    reader.conf = conf;
}

fn calculator(reader: &mut PolicyReader) -> Calculator {
    let classes = [
        ("org.apache.hadoop.yarn.util.resource.DefaultResourceCalculator", Calculator::MemoryOnly),
        (DOMINANT, Calculator::Dominant),
    ];
    let Some(found) = reader.choice(CALCULATOR, &classes) else { return Calculator::Dominant };
    if found.value == Calculator::MemoryOnly && reader.types.count() > 2 {
        let origin = reader.conf.origin("yarn.resource-types");
        let problem = format!(
            "{} cannot be scheduled, because {} counts memory alone",
            reader.types[2].name(),
            found.origin
        );
        reader.error(&origin, problem, format!("set {CALCULATOR} to {DOMINANT}"));
    }
    found.value
}

fn read_user_limits(reader: &mut PolicyReader, policy: &mut Policy) {
    let limit = |reader: &mut PolicyReader, key: &str| reader.get(key).map(|found| reader.running_max(found));
    policy.running_max_per_user = limit(reader, "yarn.scheduler.capacity.user.max-parallel-apps");
    let conf = reader.conf.clone();
    let prefix = format!("{CAPACITY_PREFIX}user.");
    for key in conf.keys_under(&prefix) {
        if let Some(user) = key[prefix.len()..].strip_suffix(".max-parallel-apps") {
            policy.running_max_by_user.extend(limit(reader, key).map(|limit| (user.to_owned(), limit)));
        }
    }
}

fn preemption(reader: &mut PolicyReader) -> Option<Preemption> {
    let key = |name: &str| format!("yarn.resourcemanager.monitor.capacity.preemption.{name}");
    let monitors = reader.get::<Vec<String>>("yarn.resourcemanager.scheduler.monitor.policies")?.value;
    let is_listed = monitors.iter().any(|class| class.ends_with(".ProportionalCapacityPreemptionPolicy"));
    if !reader.flag("yarn.resourcemanager.scheduler.monitor.enable") || !is_listed {
        return None;
    }
    let mut preemption = Preemption::capacity();
    reader.fill_millis(&mut preemption.interval, &key("monitoring_interval"));
    reader.fill_millis(&mut preemption.wait_before_kill, &key("max_wait_before_kill"));
    reader.fill(&mut preemption.round_max, &key("total_preemption_per_round"));
    reader.fill(&mut preemption.ignored_excess, &key("max_ignored_over_capacity"));
    reader.fill(&mut preemption.excess_per_round, &key("natural_termination_factor"));
    preemption.observe_only = reader.flag(&key("observe_only"));
    if reader.flag(&key("intra-queue-preemption.enabled")) {
        let order = reader.get::<String>(&key("intra-queue-preemption.preemption-order-policy"))?;
        let priority_first = order.value.eq_ignore_ascii_case("priority_first");
        if !priority_first && !order.value.eq_ignore_ascii_case("userlimit_first") {
            reader.findings.push(invalid(&order.origin, &order.value, "userlimit_first or priority_first"));
        }
        preemption.within_queue = Some(WithinQueue {
            utilization_min: reader.get(&key("intra-queue-preemption.minimum-threshold"))?.value,
            round_max: reader.get(&key("intra-queue-preemption.max-allowable-limit"))?.value,
            priority_first,
        });
    }
    Some(preemption)
}

/// Checks that no queue allows larger containers than the cluster does.
pub(super) fn check_container_sizes(reader: &mut PolicyReader, queue: &QueuePolicy, sizing: &Sizing) {
    for (&index, own) in &queue.container_max {
        let kind = &reader.types[index];
        if let Some(cluster) = sizing.maximum.get(&index).filter(|cluster| own.value > cluster.value) {
            let own_size = kind.describe(own.value);
            let cluster_size = kind.describe(cluster.value);
            let problem = format!("{own_size} is above the cluster's largest container of {cluster_size}");
            reader.error(&own.origin, problem, format!("lower it, or raise {}", cluster.origin));
        }
    }
    for child in &queue.children {
        check_container_sizes(reader, child, sizing);
    }
}
