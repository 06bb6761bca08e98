//! `fair-scheduler.xml`, and the FairScheduler's keys.

mod amounts;
mod element;
mod placement;
mod queue;

use std::path::PathBuf;
use std::time::Duration;

use mohair_model::{Source, Sourced};
use mohair_scheduler::policy::{Mode, Order, Policy, Preemption, QueuePolicy, Wait};

use self::element::origin;
use super::kind::{FAIR_FILE, SCHEDULER_CLASS};
use super::reader::PolicyReader;
use crate::conf::Conf;
use crate::finding::Finding;
use crate::text_file::TextFile;
use crate::xml::{self, Element};

const ALLOCATION_FILE: &str = "yarn.scheduler.fair.allocation.file";

/// Each file-wide default, and the element of a queue that it stands in for.
const DEFAULTS: [(&str, &str); 5] = [
    ("queueMaxAppsDefault", "maxRunningApps"),
    ("queueMaxResourcesDefault", "maxResources"),
    ("queueMaxAMShareDefault", "maxAMShare"),
    ("defaultQueueSchedulingPolicy", "schedulingPolicy"),
    ("defaultQueueSchedulingMode", "schedulingPolicy"),
];

/// Each file-wide default that is set on root and inherited from there, and the element that it stands in
/// for.
const ROOT_DEFAULTS: [(&str, &str); 4] = [
    ("defaultMinSharePreemptionTimeout", "minSharePreemptionTimeout"),
    ("defaultFairSharePreemptionTimeout", "fairSharePreemptionTimeout"),
    ("fairSharePreemptionTimeout", "fairSharePreemptionTimeout"),
    ("defaultFairSharePreemptionThreshold", "fairSharePreemptionThreshold"),
];

/// The path of the allocation file, or `None` if it is relative and there is no configuration directory.
pub(super) fn allocation_file(conf: &Conf) -> Result<Option<Sourced<PathBuf>>, Finding> {
    let named = conf.get::<PathBuf>(ALLOCATION_FILE)?;
    Ok((named.value.is_absolute() || conf.dir().is_some())
        .then(|| named.map(|path| conf.beside_files(&path))))
}

pub(super) fn read(reader: &mut PolicyReader) -> Policy {
    let file = read_file(reader);
    let elements = file.as_ref().map_or(&[][..], |file| &file.children);
    let undeclared = queue_defaults(reader, elements);
    let mut policy =
        Policy::fair(QueuePolicy { name: "root".into(), declared_parent: true, ..undeclared.clone() });
    let mut explicit_rules = None;
    for element in elements {
        let name = element.name.as_str();
        match name {
            "user" => read_user(reader, element, &mut policy),
            "userMaxAppsDefault" => policy.running_max_per_user = reader.running_apps(element),
            "queuePlacementPolicy" => explicit_rules = Some(placement::read(reader, element)),
            "reservation-agent" | "reservation-policy" | "reservation-planner" => {
                reader.warn_no_reservations(element)
            }
            "queue" | "pool" => {}
            _ => match ROOT_DEFAULTS.iter().find(|(default, _)| *default == name) {
                Some((_, setting)) => queue::apply(reader, &mut policy.root, setting, element),
                None if DEFAULTS.iter().any(|(default, _)| *default == name) => {}
                None => {
                    let defaults = DEFAULTS.iter().chain(&ROOT_DEFAULTS).map(|(name, _)| *name);
                    reader.warn_unknown(
                        element,
                        defaults.chain(["queue", "user", "userMaxAppsDefault", "queuePlacementPolicy"]),
                    );
                }
            },
        }
    }
    queue::read_tree(reader, &mut policy.root, elements, &undeclared);
    if let Some(file) = &file {
        policy.root.origin = origin(file);
    }
    policy.rules = explicit_rules.unwrap_or_else(|| placement::implied(reader));
    placement::add_default_queue(&mut policy, &undeclared);
    read_keys(reader, &mut policy, undeclared);
    policy
}

fn read_file(reader: &mut PolicyReader) -> Option<Element> {
    let root = match reader.conf.written(FAIR_FILE) {
        Some(inline) => reader.findings.keep(xml::parse(&TextFile::new(FAIR_FILE, &inline.value)))?,
        None => {
            let path = reader.findings.keep(allocation_file(&reader.conf))??;
            let root = reader.findings.keep(xml::read(&path.value))?;
            if root.is_none() {
                let named_by =
                    if path.origin.source == Source::Default { SCHEDULER_CLASS } else { ALLOCATION_FILE };
                let problem = format!("{} does not exist, so no queue is declared", path.value.display());
                reader.warn(
                    &reader.conf.origin(named_by),
                    problem,
                    format!("create it, or set {ALLOCATION_FILE}"),
                );
            }
            root?
        }
    };
    if root.name != "allocations" {
        reader.error(
            &origin(&root),
            "this is not the outermost element of an allocation file",
            "write <allocations>",
        );
        return None;
    }
    Some(root)
}

fn queue_defaults(reader: &mut PolicyReader, elements: &[Element]) -> QueuePolicy {
    let mut defaults = QueuePolicy::fair("");
    for element in elements {
        if let Some((_, setting)) = DEFAULTS.iter().find(|(name, _)| *name == element.name) {
            queue::apply(reader, &mut defaults, setting, element);
            if defaults.order == Order::Fifo {
                defaults.order = Order::Fair;
                reader.error(
                    &origin(element),
                    "fifo cannot be the default, as it is for leaves only",
                    "write fair or drf",
                );
            }
        }
    }
    defaults
}

fn read_user(reader: &mut PolicyReader, user: &Element, policy: &mut Policy) {
    let name = user.attribute("name").unwrap_or_default().trim();
    if name.is_empty() {
        reader.warn(&origin(user), "this names no user", "add name=\"USER\"");
    }
    for element in &user.children {
        if element.name == "maxRunningApps" {
            policy
                .running_max_by_user
                .extend(reader.running_apps(element).map(|limit| (name.to_owned(), limit)));
        } else {
            reader.warn_unknown(element, ["maxRunningApps"]);
        }
    }
}

fn read_keys(reader: &mut PolicyReader, policy: &mut Policy, undeclared: QueuePolicy) {
    if let Mode::Fair(rules) = &mut policy.mode {
        rules.undeclared_queue = undeclared;
        rules.size_based_weight = reader.flag("yarn.scheduler.fair.sizebasedweight");
        reader.fill(
            &mut rules.reservation_increments_min,
            "yarn.scheduler.reservation-threshold.increment-multiple",
        );
        reader.fill(&mut rules.reservable_nodes, "yarn.scheduler.fair.reservable-nodes");
    }
    let is_timed = reader.flag("yarn.scheduler.fair.continuous-scheduling-enabled");
    for (level, wait) in [("node", &mut policy.locality.host_wait), ("rack", &mut policy.locality.rack_wait)]
    {
        let found = if is_timed {
            let millis = reader.get::<i64>(&format!("yarn.scheduler.fair.locality-delay-{level}-ms"));
            millis.map(|found| {
                found.map(|millis| Wait::Time(Duration::from_millis(millis.max(0).unsigned_abs())))
            })
        } else {
            let fraction = reader.get::<f32>(&format!("yarn.scheduler.fair.locality.threshold.{level}"));
            fraction
                .filter(|found| (0.0..=1.0).contains(&found.value))
                .map(|found| found.map(Wait::FractionOfNodes))
        };
        if let Some(found) = found {
            *wait = found;
        }
    }
    if reader.flag("yarn.scheduler.fair.preemption") {
        let mut preemption = Preemption::fair();
        reader.fill_millis(&mut preemption.interval, "yarn.scheduler.fair.update-interval-ms");
        reader.fill_millis(&mut preemption.wait_before_kill, "yarn.scheduler.fair.waitTimeBeforeKill");
        reader.fill(
            &mut preemption.utilization_min,
            "yarn.scheduler.fair.preemption.cluster-utilization-threshold",
        );
        policy.preemption = Some(preemption);
    }
}
