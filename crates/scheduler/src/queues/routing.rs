//! The placement rules, which lead from a submission to its leaf queue and may create that queue.

use mohair_model::Origin;

use super::tree::QueueTree;
use crate::keys::QueueKey;
use crate::policy::{Fallback, Matcher, QueuePolicy, Rule, Target};
use crate::{Rejection, Submission};

const DEFAULT_QUEUE: &str = "root.default";
const DEPTH_MAX: usize = 64;
const PATH_BYTES_MAX: usize = 1024;
/// The most children that a parent gains on demand when it sets no limit of its own.
const CHILDREN_MAX: u32 = 100_000;

/// Which missing queues may be created.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Create {
    Nothing,
    Leaf,
    /// The leaf and its missing ancestors.
    Path,
}

pub(crate) fn route(tree: &mut QueueTree, submission: &Submission) -> Result<QueueKey, Rejection> {
    let config = tree.config.clone();
    let conventions = &config.conventions;
    let asked = Some(submission.queue.trim()).filter(|&queue| !queue.is_empty() && queue != "default");
    if let Some(name) = asked.filter(|_| conventions.submitter_overrides_rules || submission.recovered) {
        return find_leaf(tree, name, Create::Path);
    }
    let mut default = DEFAULT_QUEUE.to_owned();
    for rule in config.policy.rules.iter().filter(|rule| matches(&rule.matcher, submission)) {
        let rejection = || Rejection::ByRule { user: submission.user.clone(), origin: rule.origin.clone() };
        let (Target::Queue(pattern) | Target::SetDefault(pattern)) = &rule.target else {
            return Err(rejection());
        };
        let name = expand(tree, pattern, submission, asked, &default);
        if matches!(rule.target, Target::SetDefault(_)) {
            default = name.unwrap_or(default);
            continue;
        }
        match (name.map(|name| find_leaf(tree, &name, creation(rule))), rule.fallback) {
            (Some(Ok(leaf)), _) => return Ok(leaf),
            (Some(Err(error @ Rejection::InvalidQueueName(_))), _) => return Err(error),
            // Hadoop tells the submitter why the queue that they named could not be created.
            (Some(Err(error)), _) if conventions.requires_rule && rule.create && pattern == "%specified" => {
                return Err(error);
            }
            (_, Fallback::Skip) => {}
            (_, Fallback::Reject) => return Err(rejection()),
            (_, Fallback::PlaceDefault) => return find_leaf(tree, &default, creation(rule)),
        }
    }
    if conventions.requires_rule {
        return Err(Rejection::NoRule { user: submission.user.clone(), queue: submission.queue.clone() });
    }
    find_leaf(tree, asked.unwrap_or("default"), Create::Path)
}

/// Replaces the variables in a rule's pattern. Returns `None` if one has no value for this submission.
fn expand(
    tree: &QueueTree,
    pattern: &str,
    submission: &Submission,
    asked: Option<&str>,
    default: &str,
) -> Option<String> {
    let escape = |name: &str| name.trim().replace('.', "_dot_");
    let mut segments: Vec<String> = Vec::new();
    for segment in pattern.split('.') {
        let names_queue = |group: &String| {
            let path = segments.iter().chain([group]).cloned().collect::<Vec<_>>().join(".");
            find_queue(tree, &path).is_some()
        };
        let value = match segment {
            "%user" => escape(&submission.user),
            "%application" => escape(&submission.name),
            "%primary_group" => escape(submission.groups.first()?),
            "%secondary_group" => {
                submission.groups.iter().skip(1).map(|group| escape(group)).find(names_queue)?
            }
            "%specified" => asked?.to_owned(),
            "%default" => default.to_owned(),
            literal => literal.to_owned(),
        };
        segments.push(value);
    }
    Some(segments.join("."))
}

/// Finds a queue by its path, by its path without `root.`, or where the mode allows it by its unique name.
pub(crate) fn find_queue(tree: &QueueTree, name: &str) -> Option<QueueKey> {
    tree.by_path.get(full_path(tree, name).ok()?.as_str()).copied()
}

fn full_path(tree: &QueueTree, name: &str) -> Result<String, Rejection> {
    let (first, rest) = name.split_at(name.find('.').unwrap_or(name.len()));
    if first == "root" {
        return Ok(name.to_owned());
    }
    if !tree.config.conventions.allows_short_names {
        return Ok(format!("root.{name}"));
    }
    let namesakes = tree.iter().filter(|queue| queue.settings.name == first);
    match &namesakes.map(|queue| &*queue.path).collect::<Vec<_>>()[..] {
        [path] => Ok(format!("{path}{rest}")),
        paths if paths.is_empty() || !rest.is_empty() => Ok(format!("root.{name}")),
        paths => Err(Rejection::AmbiguousQueue { name: name.to_owned(), paths: paths.join(", ") }),
    }
}

pub(crate) fn find_leaf(tree: &mut QueueTree, name: &str, create: Create) -> Result<QueueKey, Rejection> {
    let path = full_path(tree, name)?;
    if let Some(&key) = tree.by_path.get(path.as_str()) {
        let queue = &tree[key];
        return if queue.is_leaf() { Ok(key) } else { Err(Rejection::NotALeaf(queue.path.clone())) };
    }
    let is_name = |segment: &str| {
        !segment.is_empty() && segment.trim() == segment && !segment.contains(char::is_control)
    };
    if path.len() > PATH_BYTES_MAX || path.split('.').count() > DEPTH_MAX || !path.split('.').all(is_name) {
        return Err(Rejection::InvalidQueueName(name.chars().take(PATH_BYTES_MAX).collect()));
    }
    let mut reached = tree.root;
    let mut segments = path.split('.').skip(1).peekable();
    while let Some(segment) = segments.next() {
        let is_leaf = segments.peek().is_none();
        let may_create = create == Create::Path || (create == Create::Leaf && is_leaf);
        let child = match tree.by_path.get(format!("{}.{segment}", tree[reached].path).as_str()) {
            Some(&child) => Ok(child),
            None => match template(tree, reached, is_leaf).filter(|_| may_create) {
                Some(template) => create_queue(tree, reached, segment, &template),
                None => Err(unknown_queue(tree, name)),
            },
        };
        reached = child.inspect_err(|_| tree.remove_if_idle(reached))?;
    }
    Ok(reached)
}

/// The settings for a new child of `parent`, if it may have one.
pub(super) fn template(tree: &QueueTree, parent: QueueKey, is_leaf: bool) -> Option<QueuePolicy> {
    let parent = Some(&tree[parent]).filter(|parent| !parent.is_leaf())?;
    let rules = parent.settings.on_demand.as_ref();
    let own = rules.and_then(|rules| if is_leaf { Some(&rules.leaf) } else { rules.parent.as_ref() });
    let template = own.or(tree.config.conventions.undeclared_queue.as_ref())?.clone();
    let on_demand = template.on_demand.clone().filter(|_| !is_leaf);
    Some(QueuePolicy { declared_parent: !is_leaf, children: Vec::new(), on_demand, ..template })
}

fn create_queue(
    tree: &mut QueueTree,
    parent: QueueKey,
    name: &str,
    template: &QueuePolicy,
) -> Result<QueueKey, Rejection> {
    let above = &tree[parent];
    let configured = above.settings.on_demand.as_ref().and_then(|rules| rules.children_max.as_ref());
    let limit = configured.map_or(CHILDREN_MAX, |limit| limit.value);
    if above.children.len() >= limit as usize {
        let origin = configured.map_or(Origin::default_of("a fixed limit"), |limit| limit.origin.clone());
        return Err(Rejection::TooManyQueues { parent: above.path.clone(), limit, origin });
    }
    let key = tree.install(Some(parent), name, template);
    tree.queues[key].made_on_demand = true;
    Ok(key)
}

fn unknown_queue(tree: &QueueTree, name: &str) -> Rejection {
    const SHOWN: usize = 10;
    let leaves = tree.by_path.iter().filter(|&(_, &key)| tree[key].is_leaf());
    let mut known: Vec<&str> = leaves.map(|(path, _)| &**path).take(SHOWN + 1).collect();
    match known.len() {
        0 => known.push("only those made on demand"),
        count if count > SHOWN => known[SHOWN] = "and more",
        _ => {}
    }
    Rejection::UnknownQueue { name: name.to_owned(), known: known.join(", ") }
}

fn matches(matcher: &Matcher, submission: &Submission) -> bool {
    match matcher {
        Matcher::Everyone => true,
        Matcher::User(user) => *user == submission.user,
        Matcher::Group(group) => submission.groups.contains(group),
        Matcher::ApplicationName(name) => *name == submission.name,
    }
}

fn creation(rule: &Rule) -> Create {
    match (rule.create, rule.create_parents) {
        (false, _) => Create::Nothing,
        (true, false) => Create::Leaf,
        (true, true) => Create::Path,
    }
}
