//! Queue mappings in the older form, and the check that every rule leads to a queue.

use mohair_model::{Origin, Sourced};
use mohair_scheduler::policy::{Fallback, Matcher, QueuePolicy, Rule, Target};

use super::json_rules;
use crate::finding::{invalid, quoted};
use crate::policy::reader::PolicyReader;

const BY_USER: &str = "yarn.scheduler.capacity.queue-mappings";
const BY_NAME: &str = "yarn.scheduler.queue-placement-rules.app-name";
const VARIABLES: [&str; 6] =
    ["%user", "%primary_group", "%secondary_group", "%application", "%specified", "%default"];

pub(super) fn read(reader: &mut PolicyReader, root: &QueuePolicy) -> Vec<Rule> {
    let is_json =
        reader.choice("yarn.scheduler.capacity.mapping-rule-format", &[("legacy", false), ("json", true)]);
    let is_json = is_json.is_some_and(|format| format.value);
    let unused: &[_] = if is_json { &[BY_USER, BY_NAME] } else { &[json_rules::INLINE, json_rules::FILE] };
    for key in unused {
        if let Some(found) = reader.get::<String>(key).filter(|found| !found.value.is_empty()) {
            let fix = format!(
                "set yarn.scheduler.capacity.mapping-rule-format to {}",
                if is_json { "legacy" } else { "json" }
            );
            reader.warn(&found.origin, "these rules are not used", fix);
        }
    }
    let mut rules = if is_json { json_rules::read(reader) } else { legacy(reader) };
    // If root has no queues, that has its own error, and every rule would only repeat it.
    for rule in rules.iter_mut().filter(|_| !root.is_leaf()) {
        if let Target::Queue(path) = &mut rule.target {
            match resolve(root, path) {
                Ok(full_path) => *path = full_path,
                Err(problem) => reader.error(
                    &rule.origin,
                    format!("a rule leads to {}, but {problem}", quoted(path)),
                    "name a leaf, or a child of a parent that creates queues on demand",
                ),
            }
        }
    }
    rules
}

fn legacy(reader: &mut PolicyReader) -> Vec<Rule> {
    let mut rules = Vec::new();
    for (key, form) in [(BY_USER, "u:USER:QUEUE or g:GROUP:QUEUE"), (BY_NAME, "APPLICATION:QUEUE")] {
        let Some(Sourced { value: mappings, origin }) = reader.get::<Vec<String>>(key) else { continue };
        for mapping in mappings {
            let parts: Vec<_> = mapping.split(':').map(str::trim).filter(|part| !part.is_empty()).collect();
            let (matcher, queue) = match (key, &parts[..]) {
                (BY_USER, ["u", "%user", queue]) | (BY_NAME, ["%application", queue]) => {
                    (Matcher::Everyone, queue)
                }
                (BY_USER, ["u", user, queue]) => (Matcher::User((*user).into()), queue),
                (BY_USER, ["g", group, queue]) => (Matcher::Group((*group).into()), queue),
                (BY_NAME, [name, queue]) => (Matcher::ApplicationName((*name).into()), queue),
                _ => {
                    reader.findings.push(invalid(&origin, &mapping, form));
                    continue;
                }
            };
            rules.push(legacy_rule(matcher, queue, &origin));
        }
    }
    rules
}

fn legacy_rule(matcher: Matcher, queue: &str, origin: &Origin) -> Rule {
    Rule { matcher, fallback: Fallback::PlaceDefault, origin: origin.clone(), ..Rule::to_queue(queue, true) }
}

/// Returns `path` in full from root, unless it starts with a variable. The error says why it can never be a
/// leaf.
fn resolve(root: &QueuePolicy, path: &str) -> Result<String, String> {
    let parts: Vec<_> = path.split('.').collect();
    if VARIABLES.contains(&parts[0]) {
        return Ok(path.to_owned());
    }
    let mut named = Vec::new();
    find_named(root, "root".to_owned(), parts[0], &mut named);
    let (mut queue, mut known) = match &named[..] {
        [] => return Err(format!("there is no queue {}", quoted(parts[0]))),
        [first, _, ..] if parts[0] != "root" => {
            return Err(format!("several queues have the name of {}", first.1));
        }
        [first, ..] => first.clone(),
    };
    let mut rest = &parts[1..];
    while let Some(child) =
        rest.first().and_then(|name| queue.children.iter().find(|child| child.name == *name))
    {
        queue = child;
        known = format!("{known}.{}", child.name);
        rest = &rest[1..];
    }
    let levels =
        std::iter::successors(queue.on_demand.as_ref(), |level| level.parent.as_ref()?.on_demand.as_ref());
    match rest {
        [] if queue.is_leaf() => Ok(known),
        [] => Err(format!("{known} is a parent")),
        _ if queue.is_leaf() => Err(format!("{known} is a leaf")),
        [next, ..] if !VARIABLES.contains(next) && levels.count() < rest.len() => {
            Err(format!("{known} has no child {}, and cannot create this path", quoted(next)))
        }
        _ => Ok(format!("{known}.{}", rest.join("."))),
    }
}

fn find_named<'a>(
    queue: &'a QueuePolicy,
    path: String,
    name: &str,
    found: &mut Vec<(&'a QueuePolicy, String)>,
) {
    if queue.name == name {
        found.push((queue, path.clone()));
    }
    for child in
        queue.children.iter().filter(|child| name != "root" && (child.name == name || !child.is_leaf()))
    {
        find_named(child, format!("{path}.{}", child.name), name, found);
    }
}
