//! Fair's placement rules, with the checks of Hadoop's `QueuePlacementPolicy`.

use mohair_scheduler::policy::{Policy, QueuePolicy, Rule, Target};

use super::element::{is_true, origin};
use crate::finding::invalid;
use crate::policy::reader::PolicyReader;
use crate::xml::Element;

const DEFAULT_QUEUE: &str = "root.default";
const NAMES: &str =
    "specified, user, primaryGroup, secondaryGroupExistingQueue, nestedUserQueue, default or reject";

/// One `<rule>`, apart from the rule nested in it.
struct RulePart {
    /// The queue's path, or `None` if the rule rejects the application.
    path: Option<String>,
    /// Whether the path is a name to put under a parent, and not a whole path.
    is_relative: bool,
    create: bool,
    /// Whether the rule places or rejects every application, so that no later rule is reached.
    always_decides: bool,
}

pub(super) fn read(reader: &mut PolicyReader, policy: &Element) -> Vec<Rule> {
    let mut rules = Vec::new();
    for (number, element) in (1..).zip(&policy.children) {
        let Some((rule, always_decides)) = rule(reader, element) else { continue };
        match (always_decides, number == policy.children.len()) {
            (true, false) => {
                let problem = "this rule always decides, so the rules after it can never be reached";
                reader.error(&rule.origin, problem, "make it the last, or add create=\"false\"");
            }
            (false, true) => {
                let problem = "the last rule can leave an application without a queue";
                reader.error(
                    &rule.origin,
                    problem,
                    "end with <rule name=\"default\"/> or <rule name=\"reject\"/>",
                );
            }
            _ => {}
        }
        rules.push(rule);
    }
    if policy.children.is_empty() {
        reader.error(&origin(policy), "the policy has no rules", "add one, or remove the element");
    }
    rules
}

fn rule(reader: &mut PolicyReader, element: &Element) -> Option<(Rule, bool)> {
    let own = rule_part(reader, element)?;
    let parent = match element.children.iter().rfind(|child| child.name == "rule") {
        Some(nested) => Some((rule_part(reader, nested)?, nested.attribute("name"))),
        None => None,
    };
    let mut refuse = |problem: &str, fix| {
        reader.error(&origin(element), problem, fix);
        None
    };
    let (parent_path, create_parents, parent_decides) = match parent {
        None if element.attribute("name") == Some("nestedUserQueue") => {
            return refuse(
                "nestedUserQueue has no rule inside it",
                "nest a rule that gives the parent queue",
            );
        }
        None => ("root".to_owned(), own.create, true),
        Some(_) if !own.is_relative => {
            return refuse("this rule cannot have one inside it", "remove the inner rule");
        }
        Some((parent, name)) => match &parent.path {
            Some(path) if parent.path != own.path && name != Some("nestedUserQueue") => {
                let path = if parent.is_relative { format!("root.{path}") } else { path.clone() };
                (path, parent.create, parent.always_decides)
            }
            _ => {
                return refuse(
                    "the inner rule cannot give this rule's parent queue",
                    "nest primaryGroup or default",
                );
            }
        },
    };
    let target = match own.path {
        Some(name) if own.is_relative => Target::Queue(format!("{parent_path}.{name}")),
        path => path.map_or(Target::Reject, Target::Queue),
    };
    let rule = Rule { target, create_parents, origin: origin(element), ..Rule::to_queue("", own.create) };
    Some((rule, own.always_decides && parent_decides))
}

fn rule_part(reader: &mut PolicyReader, element: &Element) -> Option<RulePart> {
    let create =
        element.attribute("create").is_none_or(|text| text.is_empty() || is_true(reader, text, element));
    let rule_part = |path: &str, is_relative, always_decides| RulePart {
        path: Some(path.into()),
        is_relative,
        create,
        always_decides,
    };
    Some(match element.attribute("name").unwrap_or_default().trim() {
        "specified" => rule_part("%specified", false, false),
        "user" | "nestedUserQueue" => rule_part("%user", true, create),
        "primaryGroup" => rule_part("%primary_group", true, create),
        "secondaryGroupExistingQueue" => {
            RulePart { create: false, ..rule_part("%secondary_group", true, false) }
        }
        "default" => match element.attribute("queue").map(str::trim).filter(|queue| !queue.is_empty()) {
            Some(queue) if queue == "root" || queue.starts_with("root.") => rule_part(queue, false, create),
            Some(queue) => rule_part(&format!("root.{queue}"), false, create),
            None => rule_part(DEFAULT_QUEUE, false, create),
        },
        "reject" => RulePart { path: None, ..rule_part("", false, true) },
        name => {
            return reader.findings.keep(Err(invalid(&origin(element), name, &format!("a name of {NAMES}"))));
        }
    })
}

/// The rules that two older keys imply, for a file without a `<queuePlacementPolicy>`.
pub(super) fn implied(reader: &PolicyReader) -> Vec<Rule> {
    let create = reader.conf.flag("yarn.scheduler.fair.allow-undeclared-pools");
    let by_user = reader.conf.flag("yarn.scheduler.fair.user-as-default-queue");
    let mut rules = vec![Rule { origin: create.origin, ..Rule::to_queue("%specified", create.value) }];
    if by_user.value {
        rules.push(Rule { origin: by_user.origin.clone(), ..Rule::to_queue("root.%user", create.value) });
    }
    if !by_user.value || !create.value {
        rules.push(Rule { origin: by_user.origin, ..Rule::to_queue(DEFAULT_QUEUE, true) });
    }
    rules
}

/// Adds the `default` queue if a rule could create it, because clients look it up before they submit to it.
pub(super) fn add_default_queue(policy: &mut Policy, undeclared: &QueuePolicy) {
    let creates_default = |rule: &Rule| {
        rule.create
            && matches!(&rule.target, Target::Queue(path) if path == DEFAULT_QUEUE || path == "%specified")
    };
    let root = &mut policy.root;
    if policy.rules.iter().any(creates_default) && root.children.iter().all(|child| child.name != "default") {
        let template = root.on_demand.as_ref().map_or(undeclared, |on_demand| &on_demand.leaf);
        root.children.push(QueuePolicy { name: "default".into(), ..template.clone() });
    }
}
