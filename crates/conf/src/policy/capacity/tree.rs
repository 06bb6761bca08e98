//! Walks the tree that the `queues` keys declare, and adds the templates for auto-created queues.

use std::collections::BTreeSet;
use std::time::Duration;

use mohair_model::{Origin, Source, Sourced};
use mohair_scheduler::policy::{Amount, Amounts, OnDemand, QueuePolicy};

use super::consistency;
use super::keys::{FLEXIBLE, QueueKeys};
use super::queue::{self, Inherited};
use crate::finding::{Finding, Severity, quoted, whole_file};
use crate::policy::kind::{CAPACITY_FILE, CAPACITY_PREFIX};
use crate::policy::reader::PolicyReader;

const DEPTH_MAX: usize = 60;
const ON_DEMAND_DEPTH_MAX: usize = 4;

pub(super) fn read(reader: &mut PolicyReader) -> QueuePolicy {
    let conf = reader.conf.clone();
    let keys = QueueKeys::declared(&conf, "root".to_owned());
    let mut origin = conf.origin(&keys.key("queues"));
    if origin.source == Source::Default
        && !keys.has("queues")
        && let Some(dir) = conf.dir()
    {
        origin.source = whole_file(&dir.join(CAPACITY_FILE));
    }
    let root = declared(reader, &keys, origin, &Inherited::default());
    // A file that could not be read has its own error.
    if root.is_leaf() && !conf.file_findings().has_errors() {
        reader.error(&root.origin, "root has no queues", "list them in this key, such as default");
    }
    root
}

fn declared(
    reader: &mut PolicyReader,
    keys: &QueueKeys,
    origin: Origin,
    inherited: &Inherited,
) -> QueuePolicy {
    let names = child_names(reader, keys);
    let is_managed = keys.flag("auto-create-child-queue.enabled") == Some(true);
    let is_flexible = !is_managed && keys.flag(&format!("{FLEXIBLE}.enabled")) == Some(true);
    let is_parent = !names.value.is_empty() || is_managed || is_flexible;
    let (mut queue, inherited) = queue::read(reader, keys, is_parent, inherited);
    queue.origin = origin;
    for name in &names.value {
        if reader.admit_queue(&names.origin) {
            queue.children.push(declared(reader, &keys.child(name), names.origin.clone(), &inherited));
        }
    }
    if is_parent && keys.flag("reservable") == Some(true) {
        let origin = reader.conf.origin(&keys.key("reservable"));
        reader.error(&origin, "only a leaf can be reservable", "remove this setting");
    }
    let first_of_templates = reader.findings.0.len();
    if is_managed {
        queue.on_demand = Some(Box::new(managed(reader, keys, &inherited)));
    } else if is_flexible {
        let key = keys.key_or_global(&format!("{FLEXIBLE}.maximum-queue-depth"));
        let depth = reader.get::<usize>(&key).map_or(2, |depth| depth.value).clamp(1, ON_DEMAND_DEPTH_MAX);
        queue.on_demand = Some(Box::new(flexible(reader, keys, &inherited, depth, depth)));
    }
    downgrade_template_errors(&mut reader.findings.0[first_of_templates..], is_managed);
    consistency::check(reader, keys, &queue, is_managed);
    queue
}

/// Turns errors in templates into warnings, since Hadoop starts with a faulty template and fails only when it
/// creates a queue. The exception is the capacities of a `leaf-queue-template`, which it reads at start-up.
fn downgrade_template_errors(findings: &mut [Finding], is_managed: bool) {
    for finding in findings.iter_mut().filter(|finding| finding.is_error()) {
        let key = finding.key.as_deref().unwrap_or_default();
        if key.contains("template.") && !(is_managed && key.ends_with("capacity")) {
            finding.severity = Severity::Warning;
        }
    }
}

fn child_names(reader: &mut PolicyReader, keys: &QueueKeys) -> Sourced<Vec<String>> {
    let key = keys.key("queues");
    let Sourced { value: mut names, origin } =
        reader.get(&key).unwrap_or(Sourced::default_of(&key, Vec::new()));
    if !names.is_empty() && keys.path.split('.').count() >= DEPTH_MAX {
        reader.error(
            &origin,
            format!("queues are nested past the depth limit of {DEPTH_MAX}"),
            "flatten the tree",
        );
        names.clear();
    }
    let mut seen = BTreeSet::new();
    names.retain(|name: &String| {
        let (problem, fix) = if name.contains('.') {
            ("has a dot in its name", "list only the last part of each path, under its own parent")
        } else if !seen.insert(name.clone()) {
            ("is listed twice", "list it once")
        } else {
            return true;
        };
        reader.error(&origin, format!("queue {} {problem}", quoted(name)), fix);
        false
    });
    Sourced { value: names, origin }
}

/// Reads the template of a parent with `auto-create-child-queue.enabled`.
fn managed(reader: &mut PolicyReader, keys: &QueueKeys, inherited: &Inherited) -> OnDemand {
    let (leaf, _) = queue::read(reader, &keys.leaf_queue_template(), false, inherited);
    OnDemand {
        leaf,
        parent: None,
        children_max: reader.get(&keys.key("auto-create-child-queue.max-queues")),
        idle_max: None,
    }
}

/// Reads the templates of a parent with `auto-queue-creation-v2.enabled`, for `levels` of new queues beneath
/// it.
fn flexible(
    reader: &mut PolicyReader,
    keys: &QueueKeys,
    inherited: &Inherited,
    levels: usize,
    wildcards: usize,
) -> OnDemand {
    let leaf_keys = keys.flexible_template("leaf", wildcards);
    let (mut leaf, _) = flexible_queue(reader, &leaf_keys, false, inherited);
    if let Some(users) = leaf.users.as_mut().filter(|_| !leaf_keys.has("user-limit-factor")) {
        users.factor = Sourced::default_of(&leaf_keys.key("user-limit-factor"), -1.0);
    }
    if !leaf_keys.has("maximum-am-resource-percent") {
        leaf.master_fraction = Some(Sourced::default_of(&leaf_keys.key("maximum-am-resource-percent"), 1.0));
    }
    let parent = (levels > 1).then(|| {
        let parent_keys = keys.flexible_template("parent", wildcards);
        let (parent, inherited) = flexible_queue(reader, &parent_keys, true, inherited);
        let on_demand = flexible(reader, &parent_keys, &inherited, levels - 1, wildcards);
        QueuePolicy { on_demand: Some(Box::new(on_demand)), ..parent }
    });
    let limit_key = keys.key(&format!("{FLEXIBLE}.max-queues"));
    let is_kept = leaf_keys.flag(&format!("{FLEXIBLE}.queue-auto-removal.enable")) == Some(false);
    let idle_seconds =
        reader.get(&format!("{CAPACITY_PREFIX}{FLEXIBLE}.queue-expiration-time")).filter(|_| !is_kept);
    OnDemand {
        leaf,
        parent,
        children_max: reader.get(&limit_key).or(Some(Sourced::default_of(&limit_key, 1000))),
        idle_max: idle_seconds.map(|seconds| Duration::from_secs(seconds.value)),
    }
}

fn flexible_queue(
    reader: &mut PolicyReader,
    keys: &QueueKeys,
    is_parent: bool,
    inherited: &Inherited,
) -> (QueuePolicy, Inherited) {
    let (mut queue, inherited) = queue::read(reader, keys, is_parent, inherited);
    let weight_one = Sourced::default_of(&keys.key("capacity"), Amounts::Uniform(Amount::Weight(1.0)));
    queue.default_share().guarantee.get_or_insert(weight_one);
    (queue, inherited)
}
