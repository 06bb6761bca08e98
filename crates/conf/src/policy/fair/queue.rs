//! The `<queue>` elements of an allocation file.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use mohair_model::{Origin, Sourced};
use mohair_scheduler::policy::{Acl, Amount, Amounts, OnDemand, Order, QueuePolicy};

use super::amounts;
use super::element::{is_true, origin};
use crate::finding::{invalid, quoted};
use crate::policy::reader::PolicyReader;
use crate::xml::Element;

const ELEMENTS: [&str; 15] = [
    "queue",
    "weight",
    "minResources",
    "maxResources",
    "maxChildResources",
    "maxContainerAllocation",
    "maxRunningApps",
    "maxAMShare",
    "schedulingPolicy",
    "aclSubmitApps",
    "aclAdministerApps",
    "allowPreemptionFrom",
    "minSharePreemptionTimeout",
    "fairSharePreemptionTimeout",
    "fairSharePreemptionThreshold",
];

fn is_queue(element: &Element) -> bool {
    element.name == "queue" || element.name == "pool"
}

fn name_of(element: &Element) -> &str {
    element.attribute("name").unwrap_or_default().trim()
}

/// Fills `root` from the top-level `elements`, which may or may not wrap their queues in one named root.
pub(super) fn read_tree(
    reader: &mut PolicyReader,
    root: &mut QueuePolicy,
    elements: &[Element],
    defaults: &QueuePolicy,
) {
    let queues: Vec<_> = elements.iter().filter(|element| is_queue(element)).collect();
    match queues.iter().find(|queue| name_of(queue).eq_ignore_ascii_case("root")) {
        Some(declared_root) => {
            if let Some(beside) = queues.iter().find(|queue| !std::ptr::eq(**queue, *declared_root)) {
                let problem = format!("queue {} stands beside root", quoted(name_of(beside)));
                reader.error(&origin(beside), problem, "move it inside <queue name=\"root\">");
            }
            read_queue(reader, root, declared_root, defaults);
        }
        None => read_children(reader, root, queues, defaults),
    }
    check_orders(reader, root);
}

fn read_children(
    reader: &mut PolicyReader,
    parent: &mut QueuePolicy,
    elements: Vec<&Element>,
    defaults: &QueuePolicy,
) {
    let mut positions: HashMap<_, _> =
        parent.children.iter().map(|child| child.name.clone()).zip(0..).collect();
    for element in elements {
        let name = name_of(element);
        let origin = origin(element);
        if name.is_empty() || name.contains('.') {
            reader.error(
                &origin,
                format!("{} is not a queue's name", quoted(name)),
                "give it a name with no dot",
            );
        } else if let Some(&position) = positions.get(name) {
            let earlier: &mut QueuePolicy = &mut parent.children[position];
            let problem =
                format!("duplicate: queue {} is also declared at {}", quoted(name), earlier.origin.source);
            reader.warn(&origin, problem, "join the two, where the later settings now win");
            read_queue(reader, earlier, element, defaults);
        } else if reader.admit_queue(&origin) {
            let mut child = QueuePolicy { name: name.to_owned(), origin, ..defaults.clone() };
            read_queue(reader, &mut child, element, defaults);
            positions.insert(name.to_owned(), parent.children.len());
            parent.children.push(child);
        }
    }
}

fn read_queue(reader: &mut PolicyReader, queue: &mut QueuePolicy, element: &Element, defaults: &QueuePolicy) {
    let (children, settings): (Vec<_>, Vec<_>) = element.children.iter().partition(|child| is_queue(child));
    queue.declared_parent |= element.attribute("type") == Some("parent");
    read_children(reader, queue, children, defaults);
    let mut seen = HashSet::new();
    for setting in settings {
        if !seen.insert(&setting.name) {
            reader.warn(&origin(setting), "duplicate: this later value wins", "keep only one");
        }
        match setting.name.as_str() {
            "maxChildResources" if queue.is_leaf() => {
                reader.warn(
                    &origin(setting),
                    "this has no effect on a leaf",
                    "add type=\"parent\" to the queue",
                );
            }
            "maxChildResources" => {
                let mut child = defaults.clone();
                apply(reader, &mut child, "maxResources", setting);
                let on_demand =
                    OnDemand { leaf: child.clone(), parent: Some(child), children_max: None, idle_max: None };
                queue.on_demand = Some(Box::new(on_demand));
            }
            "reservation" if !queue.is_leaf() => {
                reader.error(&origin(setting), "a parent cannot be reservable", "remove this element");
            }
            name => apply(reader, queue, name, setting),
        }
    }
    warn_of_low_maximum(reader, queue);
}

/// Sets the queue's `setting` from the text of `element`, which for a file-wide default has another name.
pub(super) fn apply(reader: &mut PolicyReader, queue: &mut QueuePolicy, setting: &str, element: &Element) {
    let preemption = &mut queue.fair_preemption;
    match setting {
        "weight" => queue.weight = reader.text_of::<f32>(element).map_or(1.0, |weight| weight.value.max(0.0)),
        "minResources" => queue.default_share().guarantee = amounts::absolute(reader, element),
        "maxResources" => queue.default_share().maximum = amounts::maximum(reader, element),
        "maxContainerAllocation" => queue.container_max = amounts::bounds(reader, element),
        "maxRunningApps" => queue.running_max = reader.running_apps(element),
        "maxAMShare" => queue.master_fraction = master_fraction(reader, element),
        "schedulingPolicy" | "schedulingMode" => queue.order = order(reader, element).unwrap_or(queue.order),
        "aclSubmitApps" => queue.submit_acl = acl(reader, element),
        "aclAdministerApps" => queue.administer_acl = acl(reader, element),
        "allowPreemptionFrom" => queue.preemptable = Some(is_true(reader, &element.text, element)),
        "minSharePreemptionTimeout" => preemption.below_minimum_for = timeout(reader, element),
        "fairSharePreemptionTimeout" => preemption.below_share_for = timeout(reader, element),
        "fairSharePreemptionThreshold" => {
            preemption.share_threshold =
                reader.text_of::<f32>(element).map(|found| found.value.clamp(0.0, 1.0));
        }
        "reservation" | "aclAdministerReservations" | "aclListReservations" | "aclSubmitReservations" => {
            reader.warn_no_reservations(element);
        }
        _ if setting.starts_with("mohair.") => {
            let found = Sourced { value: element.text.trim().to_owned(), origin: origin(element) };
            reader.job_option(&mut queue.job_options, setting, found);
        }
        _ => reader.warn_unknown(element, ELEMENTS),
    }
}

fn master_fraction(reader: &mut PolicyReader, element: &Element) -> Option<Sourced<f32>> {
    let found = reader.text_of::<f32>(element).filter(|found| found.value != -1.0)?;
    let clamped = found.value.clamp(0.0, 1.0);
    if clamped != found.value {
        let problem = format!("{} counts as {clamped}", found.value);
        reader.warn(&found.origin, problem, "write a fraction from 0 to 1, or -1 for no limit");
    }
    Some(found.map(|_| clamped))
}

fn order(reader: &mut PolicyReader, element: &Element) -> Option<Order> {
    const PACKAGE: &str = "org.apache.hadoop.yarn.server.resourcemanager.scheduler.fair.policies.";
    let text = element.text.trim();
    match text.strip_prefix(PACKAGE).unwrap_or(&text.to_ascii_lowercase()) {
        "fair" | "FairSharePolicy" => Some(Order::Fair),
        "drf" | "DominantResourceFairnessPolicy" => Some(Order::Drf),
        "fifo" | "FifoPolicy" => Some(Order::Fifo),
        _ => reader.findings.keep(Err(invalid(&origin(element), text, "fair, drf or fifo"))),
    }
}

fn acl(reader: &mut PolicyReader, element: &Element) -> Option<Sourced<Acl>> {
    if element.text.is_empty() {
        reader.error(
            &origin(element),
            "an ACL cannot be empty",
            "write one space for nobody, or * for everyone",
        );
    }
    Some(Sourced { value: Acl::parse(&element.text), origin: origin(element) })
}

/// Reads a preemption timeout. A negative one is `None`, which inherits the parent's.
fn timeout(reader: &mut PolicyReader, element: &Element) -> Option<Duration> {
    reader.text_of::<i64>(element)?.value.try_into().ok().map(Duration::from_secs)
}

fn warn_of_low_maximum(reader: &mut PolicyReader, queue: &QueuePolicy) {
    let Some(share) = queue.shares.get("") else { return };
    let Some(Sourced { value: Amounts::Each(maxima), origin }) = &share.maximum else { return };
    for (&index, most) in maxima {
        let least = share.guarantee.as_ref().and_then(|least| least.value.get(index));
        let kind = &reader.types[index];
        let (problem, fix) = match (*most, least.unwrap_or(Amount::Absolute(0))) {
            (Amount::Absolute(most), Amount::Absolute(least)) if most < least => (
                format!(
                    "the maximum of {} is raised to the minimum of {}",
                    kind.describe(most),
                    kind.describe(least)
                ),
                "raise the maximum, or lower the minimum".to_owned(),
            ),
            (Amount::Absolute(0) | Amount::Percent(0.0), Amount::Absolute(0)) => (
                format!(
                    "this maximum allows no {0}, so every container that needs {0} is refused",
                    kind.name()
                ),
                "for no limit on a resource, leave it out of the form memory-mb=4096,vcores=4".to_owned(),
            ),
            _ => continue,
        };
        reader.warn(origin, problem, fix);
    }
}

/// Warns of ordering policies that do not fit the parent's. Hadoop logs an error and leaves such queues out,
/// but Mohair keeps them.
fn check_orders(reader: &mut PolicyReader, queue: &mut QueuePolicy) {
    let warn = |reader: &mut PolicyReader, origin: &Origin, problem: String, fix| {
        reader.warn(
            origin,
            format!("{problem}; Hadoop would not create the queue, but it is kept here"),
            fix,
        );
    };
    for child in &mut queue.children {
        match (queue.order, child.order) {
            (Order::Fifo, _) => {
                let problem =
                    format!("the parent of {} uses fifo, which is for leaves only", quoted(&child.name));
                warn(reader, &child.origin, problem, "give the parent fair or drf");
            }
            (Order::Fair, Order::Drf) => {
                let problem = format!("{} uses drf under a parent that uses fair", quoted(&child.name));
                warn(
                    reader,
                    &child.origin,
                    problem,
                    "give its ancestors drf, or set defaultQueueSchedulingPolicy",
                );
            }
            _ => {}
        }
        check_orders(reader, child);
    }
    if queue.order == Order::Fifo && !queue.is_leaf() {
        queue.order = Order::Fair;
    }
}
