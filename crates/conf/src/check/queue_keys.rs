//! Checks keys of the form `yarn.scheduler.capacity.<path>.<setting>`. Only the queue tree says where the
//! path ends.

use std::collections::BTreeSet;

use mohair_model::Origin;
use mohair_scheduler::policy::QueuePolicy;

use crate::finding::Finding;
use crate::keys::{self, Key, Status};
use crate::policy::CAPACITY_PREFIX;
use crate::spelling::{did_you_mean, fill_like, nearest, within_edits};

/// This is deeper than any queue tree that is accepted.
const PATH_PARTS_MAX: usize = 70;

/// The paths of the declared queues.
pub(super) struct QueuePaths {
    paths: BTreeSet<String>,
}

pub(super) enum QueueKey {
    Known(&'static Key),
    Wrong(Finding),
    NotOfAQueue,
}

impl QueuePaths {
    pub fn new(root: &QueuePolicy) -> Self {
        Self { paths: super::queues::walk(root).into_iter().map(|(path, _)| path).collect() }
    }

    /// Classifies a key, of which `rest` is the part after the prefix. Similar names are searched for only if
    /// `may_search`.
    pub fn classify(&self, rest: &str, origin: &Origin, may_search: bool) -> QueueKey {
        let wrong = |problem: String, fix: String| QueueKey::Wrong(Finding::warning(origin, problem, fix));
        let splits =
            || rest.match_indices('.').take(PATH_PARTS_MAX).map(|(dot, _)| (&rest[..dot], &rest[dot + 1..]));
        let mut settings =
            splits().filter_map(|(path, setting)| Some((path, setting, setting_row(setting)?)));
        if let Some((.., row)) = settings.clone().find(|(path, setting, _)| self.takes(path, setting)) {
            return QueueKey::Known(row);
        }
        let undeclared = settings.next();
        if !rest.starts_with("root.") {
            let Some((path, setting, _)) = undeclared.filter(|_| nearest_global(rest, may_search).is_none())
            else {
                return QueueKey::NotOfAQueue;
            };
            let whole =
                self.paths.iter().filter(|_| may_search).find(|whole| whole.ends_with(&format!(".{path}")));
            let whole =
                whole.cloned().or_else(|| nearest(path, self.paths.iter().filter(|_| may_search)).cloned());
            let meant = format!("{CAPACITY_PREFIX}{}.{setting}", whole.unwrap_or(format!("root.{path}")));
            return wrong(
                "this is ignored, because a queue's path must start with root.".into(),
                did_you_mean(Some(meant)),
            );
        }
        let (path, setting) = splits()
            .take_while(|(path, _)| self.paths.contains(path.trim_end_matches(".*")))
            .last()
            .unwrap_or_default();
        let meant = may_search.then(|| nearest_setting(setting)).flatten();
        match (meant, undeclared) {
            (Some(meant), _) => {
                wrong("misspelt key".into(), did_you_mean(Some(format!("{CAPACITY_PREFIX}{path}.{meant}"))))
            }
            (None, Some((missing, ..))) => {
                let fix =
                    match nearest(missing, self.paths.iter().filter(|whole| may_search && *whole != path)) {
                        Some(whole) => {
                            format!("did you mean {whole}? If not, list it in {CAPACITY_PREFIX}{path}.queues")
                        }
                        None => format!("list it in {CAPACITY_PREFIX}{path}.queues, or remove this setting"),
                    };
                wrong(format!("this is ignored, because there is no queue {missing}"), fix)
            }
            (None, None) => wrong("unknown key".into(), did_you_mean(None::<&str>)),
        }
    }

    /// Whether `path` names a queue or, for a template, a set of them.
    fn takes(&self, path: &str, setting: &str) -> bool {
        let is_template = setting.starts_with("auto-queue-creation-v2.");
        self.paths.contains(if is_template { path.trim_end_matches(".*") } else { path })
    }
}

/// The cluster-wide key that `rest` may be a misspelling of. Such a key can end like a queue's.
fn nearest_global(rest: &str, may_search: bool) -> Option<&'static str> {
    let globals = keys::all().iter().filter_map(|row| row.name.strip_prefix(CAPACITY_PREFIX));
    within_edits(rest, globals.filter(|name| may_search && !name.contains('<')), 1)
}

/// The part of `setting` that names a template, and the setting inside it.
fn split_template(setting: &str) -> (&str, &str) {
    let row = keys::find_queue_setting(setting).and_then(Key::queue_setting);
    setting.split_at(row.and_then(|pattern| pattern.strip_suffix("<setting>")).map_or(0, str::len))
}

fn setting_row(setting: &str) -> Option<&'static Key> {
    keys::find_queue_setting(split_template(setting).1)
}

fn nearest_setting(setting: &str) -> Option<String> {
    let (template, inner) = split_template(setting);
    let patterns = keys::all().iter().filter(|row| row.status != Status::Dead).filter_map(Key::queue_setting);
    Some(format!("{template}{}", nearest(inner, patterns.filter_map(|pattern| fill_like(pattern, inner)))?))
}
