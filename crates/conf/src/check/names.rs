//! Checks every key that is set against the table of known keys.

use std::collections::HashSet;

use mohair_model::{Origin, Source};
use mohair_scheduler::policy::{Mode, Policy};

use super::queue_keys::{QueueKey, QueuePaths};
use crate::conf::Conf;
use crate::finding::{Finding, Findings, Severity, quoted};
use crate::keys::{self, Key, Status};
use crate::policy::{CAPACITY_PREFIX, FAIR_FILE, SCHEDULER_CLASS, SchedulerKind, scheduler_kind};
use crate::spelling::{did_you_mean, fill_like, within_edits, within_one_word};
use crate::value::Value;
use crate::variables;

/// The most searches for a similar key. Each takes about a millisecond, and a file can hold very many keys.
const SEARCHES_MAX: usize = 200;

pub(super) fn check(conf: &Conf, policy: &Policy, findings: &mut Findings) {
    let set = conf.keys_under("").into_iter().filter(|key| conf.is_set(key) && *key != FAIR_FILE);
    let written: Vec<_> = set.filter_map(|key| conf.written(key)).collect();
    let mut checker = KeyChecker {
        conf,
        tree: matches!(policy.mode, Mode::Capacity(_)).then(|| QueuePaths::new(&policy.root)),
        variables: written.iter().flat_map(|entry| variables::names(&entry.value)).collect(),
        searches: 0,
    };
    for entry in &written {
        findings.0.extend(checker.key(&entry.origin, Some(&entry.value)));
    }
    for origin in conf.blank_keys() {
        findings.0.extend(checker.key(origin, None));
    }
}

/// The finding that follows from a key's status in the table, whatever its value is.
pub(super) fn by_status(row: &Key, origin: &Origin, value: &str) -> Option<Finding> {
    let is_off = value.is_empty() || row.default.is_some_and(|off| value.eq_ignore_ascii_case(off));
    match row.status {
        Status::Unsupported if !is_off => {
            let problem = format!("unsupported: this release does not have {}", row.topic);
            Some(Finding::warning(origin, problem, "remove it, or expect it to have no effect"))
        }
        Status::NotNeeded => {
            Some(Finding::note(origin, format!("not needed: {}", row.topic), "you may remove it"))
        }
        Status::Dead => {
            let fix = if row.sentence.is_empty() { "remove it" } else { row.sentence };
            Some(Finding::warning(origin, format!("dead key: {}", row.topic), fix))
        }
        _ => None,
    }
}

/// Checks keys one at a time, and gives at most one finding for each.
struct KeyChecker<'a> {
    conf: &'a Conf,
    tree: Option<QueuePaths>,
    /// The keys that other values refer to, which a site may name as it likes.
    variables: HashSet<&'a str>,
    searches: usize,
}

impl KeyChecker<'_> {
    /// Checks one key. `written` is `None` for a property with an empty value.
    fn key(&mut self, origin: &Origin, written: Option<&str>) -> Option<Finding> {
        let key = keys::current_name(&origin.key);
        if let Some(unused) = self.for_another_scheduler(key, origin) {
            return Some(unused);
        }
        let row = match (keys::find(key), key.strip_prefix(CAPACITY_PREFIX).zip(self.tree.as_ref())) {
            (Some(row), _) if row.is_family() => return self.misspelt_in_family(key, origin),
            (Some(row), _) => row,
            (None, _) if self.variables.contains(key) && !is_ours(key) => return None,
            (None, Some((rest, tree))) => match tree.classify(rest, origin, self.searches < SEARCHES_MAX) {
                QueueKey::Known(row) => row,
                QueueKey::Wrong(finding) => {
                    self.searches += 1;
                    return Some(finding);
                }
                QueueKey::NotOfAQueue => return self.unknown(key, origin),
            },
            (None, None) => return self.unknown(key, origin),
        };
        match written {
            Some(written) if row.status == Status::InEffect => self.in_effect(row, key, origin, written),
            Some(value) => by_status(row, origin, value.trim()),
            None => (key.ends_with("root.acl_submit_applications")
                || key.ends_with("root.acl_administer_queue"))
            .then(|| {
                Finding::warning(
                    origin,
                    "an empty value leaves root open to everyone",
                    "write one space for nobody",
                )
            }),
        }
    }

    fn in_effect(&self, row: &Key, key: &str, origin: &Origin, written: &str) -> Option<Finding> {
        let value = match self.conf.get::<String>(key) {
            Ok(found) => found.value,
            Err(endless) => return Some(endless),
        };
        if let Some((_, name)) = variables::first_variable(&value) {
            let problem = format!("the variable {} has no value here, so it stays as written", quoted(name));
            return Some(Finding::warning(origin, problem, "set it, or correct its name"));
        }
        if let Some(default @ ("true" | "false")) = row.default.filter(|_| bool::parse(&value).is_err()) {
            let problem = format!("{} is not a switch's value, so it counts as {default}", quoted(&value));
            return Some(Finding::warning(origin, problem, "write true or false"));
        }
        let is_acl = row.name.ends_with(".acl")
            || row.name.contains(".acl_submit")
            || row.name.contains(".acl_administer");
        if is_acl && written.starts_with('\n') && written.contains(' ') && !matches!(&*value, "" | "*") {
            let problem =
                "the first space of an ACL ends its users, so these indented names are read as groups";
            return Some(Finding::warning(origin, problem, "start the names straight after <value>"));
        }
        (*origin.key != *key)
            .then(|| Finding::warning(origin, "this name is deprecated", format!("write {key}")))
    }

    fn for_another_scheduler(&self, key: &str, origin: &Origin) -> Option<Finding> {
        let is_under = |prefixes: &[&str]| prefixes.iter().any(|prefix| key.starts_with(prefix));
        let (owner, name) = if is_under(&["yarn.scheduler.fair.", "yarn.scheduler.increment-allocation-"]) {
            keys::find(key).map(|_| (SchedulerKind::Fair, "FairScheduler"))?
        } else if is_under(&[
            CAPACITY_PREFIX,
            "yarn.resourcemanager.monitor.capacity.",
            "yarn.resourcemanager.scheduler.monitor.",
        ]) {
            (SchedulerKind::Capacity, "CapacityScheduler")
        } else {
            return None;
        };
        (scheduler_kind(self.conf).ok()? != owner).then(|| {
            let problem = format!("only the {name} reads this, and it is not in use");
            Finding::warning(origin, problem, format!("remove it, or change {SCHEDULER_CLASS}"))
        })
    }

    /// Looks for a misspelling among the keys that a row such as `hadoop.*` accepts, since that row matches
    /// misspelt keys too.
    fn misspelt_in_family(&mut self, key: &str, origin: &Origin) -> Option<Finding> {
        let family = key.split('.').next()?;
        let relatives =
            keys::all().iter().filter(|row| row.name.starts_with(family) && !row.name.contains(['<', '*']));
        let ours = relatives.clone().filter(|row| matches!(row.status, Status::InEffect | Status::Refused));
        // Only `yarn.` keys count as a search. Other programs have many keys, but each is compared with only
        // a few rows.
        if family == "yarn" {
            self.search()?;
        }
        let meant = within_edits(key, relatives.map(|row| row.name), 0)
            .or_else(|| within_edits(key, ours.map(|row| row.name), 2));
        Some(Finding::warning(origin, "misspelt key", did_you_mean(Some(meant?))))
    }

    fn unknown(&mut self, key: &str, origin: &Origin) -> Option<Finding> {
        if let Some(meant) = self.search().and_then(|()| nearest_key(key)) {
            return Some(Finding::warning(origin, "misspelt key", did_you_mean(Some(meant))));
        }
        let finding = Finding::warning(origin, "unknown key", "correct or remove it");
        // Every library on a class path may keep its keys in core-site.xml.
        let is_shared =
            matches!(&origin.source, Source::File { path, .. } if path.ends_with("core-site.xml"));
        if is_ours(key) { Some(finding) } else { (!is_shared).then(|| finding.with_severity(Severity::Note)) }
    }

    /// Counts one search. Returns `None` once there have been too many.
    fn search(&mut self) -> Option<()> {
        self.searches += 1;
        (self.searches <= SEARCHES_MAX).then_some(())
    }
}

fn is_ours(key: &str) -> bool {
    key.starts_with("yarn.") || key.starts_with("mohair.")
}

fn nearest_key(key: &str) -> Option<String> {
    let rows = keys::all()
        .iter()
        .filter(|row| row.status != Status::Dead && !row.is_family() && !row.name.starts_with('['));
    let is_plausible = |row: &&Key| row.queue_setting().is_none() || key.contains(".root.");
    let names: Vec<_> = rows.filter(is_plausible).filter_map(|row| fill_like(row.name, key)).collect();
    let exact = || {
        keys::all()
            .iter()
            .filter(|row| row.status != Status::Dead && !row.name.contains(['<', '*']))
            .map(|row| row.name)
    };
    // These mistakes appear in published guides, and differ by too many letters for the search to find them.
    let swaps =
        [("nodemanager", "resourcemanager"), ("resourcemanager", "nodemanager"), ("schedres", "scheduler")];
    let swapped =
        swaps.iter().map(|(wrong, right)| key.replacen(wrong, right, 1)).find(|name| names.contains(name));
    swapped
        .or_else(|| within_edits(key, exact(), 2).map(String::from))
        .or_else(|| within_edits(key, &names, 3).cloned())
        .or_else(|| within_one_word(key, exact()).filter(|_| is_ours(key)).map(String::from))
        .or_else(|| exact().find(|name| name.strip_prefix("yarn.") == Some(key)).map(String::from))
}
