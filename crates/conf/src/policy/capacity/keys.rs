//! Where a queue's settings are found: under its own path or, for an auto-created queue, in templates.

use std::collections::BTreeSet;

use crate::conf::Conf;
use crate::policy::kind::CAPACITY_PREFIX;

pub(super) const FLEXIBLE: &str = "auto-queue-creation-v2";

/// Maps the name of a setting, such as `capacity`, to its key for one queue or template.
pub(super) struct QueueKeys<'a> {
    conf: &'a Conf,
    /// The queue's path. A template's path ends in `*`.
    pub path: String,
    /// The key prefixes to try in order, each ending in a dot. The first that has the setting wins.
    prefixes: Vec<String>,
}

impl<'a> QueueKeys<'a> {
    pub fn declared(conf: &'a Conf, path: String) -> Self {
        Self { conf, prefixes: vec![format!("{CAPACITY_PREFIX}{path}.")], path }
    }

    pub fn child(&self, name: &str) -> Self {
        Self::declared(self.conf, format!("{}.{name}", self.path))
    }

    /// The template for the children of a queue with `auto-create-child-queue.enabled`.
    pub fn leaf_queue_template(&self) -> Self {
        Self {
            prefixes: vec![format!("{CAPACITY_PREFIX}{}.leaf-queue-template.", self.path)],
            ..self.child("*")
        }
    }

    /// The template for the children of a queue with `auto-queue-creation-v2.enabled`. `kind` is `leaf` or
    /// `parent`. A template may be written for a path whose last parts are `*`, and the more exact path wins.
    pub fn flexible_template(&self, kind: &str, wildcards_max: usize) -> Self {
        let parts: Vec<_> = self.path.split('.').collect();
        let paths = (0..parts.len().min(wildcards_max + 1))
            .map(|wildcards| parts[..parts.len() - wildcards].join(".") + &".*".repeat(wildcards));
        let templates = [format!("{kind}-template"), "template".to_owned()];
        let prefixes = templates.iter().flat_map(|template| {
            paths.clone().map(move |path| format!("{CAPACITY_PREFIX}{path}.{FLEXIBLE}.{template}."))
        });
        Self { prefixes: prefixes.collect(), ..self.child("*") }
    }

    pub fn is_root(&self) -> bool {
        self.path == "root"
    }

    /// The key that has the setting `name`, or that would have it.
    pub fn key(&self, name: &str) -> String {
        let mut keys = self.prefixes.iter().map(|prefix| format!("{prefix}{name}"));
        keys.find(|key| self.conf.has(key)).unwrap_or_else(|| format!("{}{name}", self.prefixes[0]))
    }

    /// Like [`Self::key`], but falls back to the key that sets `name` for every queue.
    pub fn key_or_global(&self, name: &str) -> String {
        let own = self.key(name);
        let global = format!("{CAPACITY_PREFIX}{name}");
        if !self.conf.has(&own) && self.conf.has(&global) { global } else { own }
    }

    pub fn has(&self, name: &str) -> bool {
        self.conf.has(&self.key(name))
    }

    /// The setting `name`, or `None` unless it is true or false.
    pub fn flag(&self, name: &str) -> Option<bool> {
        Some(self.conf.get(&self.key(name)).ok()?.value)
    }

    /// What follows `start` in the names of the settings that begin with it.
    pub fn names_after(&self, start: &str) -> BTreeSet<&'a str> {
        let after =
            |prefix: String| self.conf.keys_under(&prefix).into_iter().map(move |key| &key[prefix.len()..]);
        self.prefixes.iter().flat_map(|prefix| after(format!("{prefix}{start}"))).collect()
    }

    /// The partitions that the queue has settings for. For root, those that any queue has settings for.
    pub fn labels(&self) -> BTreeSet<&'a str> {
        const LABELS: &str = "accessible-node-labels.";
        let settings = if self.is_root() {
            self.names_after("").into_iter().filter_map(|name| Some(name.split_once(LABELS)?.1)).collect()
        } else {
            self.names_after(LABELS)
        };
        settings.into_iter().filter_map(|setting| Some(setting.split_once('.')?.0)).chain([""]).collect()
    }
}

pub(super) const CALCULATOR: &str = "yarn.scheduler.capacity.resource-calculator";
pub(super) const DOMINANT: &str = "org.apache.hadoop.yarn.util.resource.DominantResourceCalculator";
pub(super) const LEGACY_MODE: &str = "yarn.scheduler.capacity.legacy-queue-mode.enabled";
