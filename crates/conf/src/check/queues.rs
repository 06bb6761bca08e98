//! Finds queue settings that are valid, but do not do what their author expects.

use mohair_model::{ResourceTypes, Resources, Source, Sourced};
use mohair_scheduler::Scheduler;
use mohair_scheduler::policy::{Acl, Calculator, DEFAULT_PARTITION, Mode, Policy, QueuePolicy};

use crate::conf::Conf;
use crate::finding::{Finding, Findings};
use crate::policy::CAPACITY_PREFIX;

pub(super) fn check(conf: &Conf, policy: &Policy, findings: &mut Findings) {
    let queues = walk(&policy.root);
    acls(policy, &queues, findings);
    labels(policy, &queues, findings);
    unreachable_maxima(policy, findings);
    match &policy.mode {
        Mode::Capacity(rules) if rules.calculator == Calculator::MemoryOnly => ignored_vcores(conf, findings),
        Mode::Capacity(_) => {}
        Mode::Fair(_) => fair_preemption(conf, policy, &queues, findings),
    }
}

/// Every declared queue with its path, parents first.
pub(super) fn walk(root: &QueuePolicy) -> Vec<(String, &QueuePolicy)> {
    let mut queues = vec![(root.name.clone(), root)];
    let mut next = 0;
    while let Some((path, queue)) = queues.get(next).cloned() {
        queues.extend(queue.children.iter().map(|child| (format!("{path}.{}", child.name), child)));
        next += 1;
    }
    queues
}

/// A stand-in for a cluster of unknown size. It is so large that no absolute amount fills it, and rounding
/// does not show.
pub fn unbounded_cluster(types: &ResourceTypes) -> Resources {
    Resources::from_fn(types.count(), |_| 1 << 40)
}

fn unreachable_maxima(policy: &Policy, findings: &mut Findings) {
    for queue in Scheduler::preview(policy.clone(), &unbounded_cluster(&policy.types)) {
        let written = queue.settings.shares.get(DEFAULT_PARTITION).and_then(|share| share.maximum.as_ref());
        let Some(written) = written else { continue };
        let Some(users) = &queue.settings.users else { continue };
        let Some(share) = queue.shares.first() else { continue };
        // Without a cap, only rounding to whole containers keeps a user below the maximum.
        let Some(user_max) = share.user_max.as_ref().filter(|_| users.factor.value >= 0.0) else { continue };
        let [reached, maximum, guarantee] =
            [user_max, &share.maximum, &share.guarantee].map(|amount| amount.memory_mb() as f64);
        if reached < 0.99 * maximum && guarantee > 0.0 {
            let problem = format!(
                "no single user can reach this maximum: a user-limit-factor of {} holds each to {:.0}% of it",
                users.factor.value,
                100.0 * reached / maximum
            );
            let needed = (100.0 * maximum / guarantee).round() / 100.0;
            let fix = format!("set {CAPACITY_PREFIX}{}.user-limit-factor to {needed}, or to -1", queue.path);
            findings.push(Finding::warning(&written.origin, problem, fix));
        }
    }
}

fn acls(policy: &Policy, queues: &[(String, &QueuePolicy)], findings: &mut Findings) {
    type AclOf = fn(&QueuePolicy) -> &Option<Sourced<Acl>>;
    let kinds: [AclOf; 2] = [|queue| &queue.submit_acl, |queue| &queue.administer_acl];
    for acl_of in kinds {
        let closed = |queue| acl_of(queue).as_ref().filter(|acl| !acl.value.allows_everyone());
        let Some(first) = queues.iter().find_map(|(_, queue)| closed(queue)) else { continue };
        if !policy.acls_enabled {
            let problem = "no queue's ACL has any effect, because ACLs are off";
            return findings.push(Finding::warning(&first.origin, problem, "set yarn.acl.enable to true"));
        }
        if closed(&policy.root).is_none() {
            let problem = "this keeps nobody out, because root allows everyone and permission on any ancestor is enough";
            findings.push(Finding::warning(&first.origin, problem, "set the same ACL of root to one space"));
        }
    }
}

fn labels(policy: &Policy, queues: &[(String, &QueuePolicy)], findings: &mut Findings) {
    let mut defaults = queues.iter().filter_map(|(_, queue)| queue.label_default.as_ref());
    if let Some(label) = defaults.find(|label| !label.value.is_empty()).filter(|_| !policy.labels_enabled) {
        let problem = "this asks for a label, and labels are off";
        findings.push(Finding::warning(&label.origin, problem, "set yarn.node-labels.enabled to true"));
    }
}

fn ignored_vcores(conf: &Conf, findings: &mut Findings) {
    let keys = [
        "yarn.nodemanager.resource.cpu-vcores",
        "yarn.scheduler.minimum-allocation-vcores",
        "yarn.scheduler.maximum-allocation-vcores",
    ];
    let names_vcores = |key: &&str| {
        key.ends_with("vcores") || conf.written(key).is_some_and(|text| text.value.contains("vcores="))
    };
    let of_queues = conf.keys_under("yarn.scheduler.capacity.root.").into_iter().filter(names_vcores);
    let mut origins = keys.into_iter().chain(of_queues).map(|key| conf.origin(key));
    if let Some(origin) = origins.find(|origin| origin.source != Source::Default) {
        findings.push(Finding::warning(
            &origin,
            "vcores are ignored in placing containers: DefaultResourceCalculator counts memory alone, and charges 1 vcore for each",
            "set yarn.scheduler.capacity.resource-calculator to org.apache.hadoop.yarn.util.resource.DominantResourceCalculator",
        ));
    }
}

fn fair_preemption(conf: &Conf, policy: &Policy, queues: &[(String, &QueuePolicy)], findings: &mut Findings) {
    let has_timeout = |queue: &QueuePolicy| {
        queue.fair_preemption.below_minimum_for.or(queue.fair_preemption.below_share_for).is_some()
    };
    match (&policy.preemption, queues.iter().find(|(_, queue)| has_timeout(queue))) {
        (Some(_), None) => findings.push(Finding::warning(
            &conf.origin("yarn.scheduler.fair.preemption"),
            "nothing is ever preempted, because no queue has a timeout",
            "add defaultFairSharePreemptionTimeout to the allocation file",
        )),
        (None, Some((path, queue))) => findings.push(Finding::warning(
            &queue.origin,
            format!("the preemption timeout of {path} has no effect, because preemption is off"),
            "set yarn.scheduler.fair.preemption to true",
        )),
        _ => {}
    }
}
