//! The table of known keys. Its rows are in the `keys` directory, whose README gives the format.

use std::collections::HashMap;
use std::sync::LazyLock;

const IN_EFFECT: &str = include_str!("../keys/in-effect.txt");
const RENAMED: &str = include_str!("../keys/renamed.txt");
const TABLES: [(Status, &str); 6] = [
    (Status::InEffect, IN_EFFECT),
    (Status::Refused, include_str!("../keys/refused.txt")),
    (Status::Unsupported, include_str!("../keys/unsupported.txt")),
    (Status::NotNeeded, include_str!("../keys/not-needed.txt")),
    (Status::Dead, include_str!("../keys/dead.txt")),
    (Status::Others, include_str!("../keys/others.txt")),
];

/// How the rows for each Capacity queue's settings begin.
const EACH_QUEUE: &str = "yarn.scheduler.capacity.<queue>.";

/// What Mohair does with a key. Each status has its own file in `keys/`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    InEffect,
    /// The key asks for a protection that this release cannot give.
    Refused,
    Unsupported,
    NotNeeded,
    /// Hadoop does not read the key either.
    Dead,
    /// The key belongs to clients or to another program.
    Others,
}

/// One row of the table. The table supplies the defaults, the checks of `mohair check`, and the manual's page
/// of settings.
#[derive(Clone, Copy, Debug)]
pub struct Key {
    /// The key or its pattern, in which `<word>` and a final `*` stand for any text.
    pub name: &'static str,
    pub status: Status,
    pub default: Option<&'static str>,
    /// The heading that the row is under.
    pub topic: &'static str,
    pub sentence: &'static str,
}

impl Key {
    /// Whether the row stands for every key with a prefix.
    pub(crate) fn is_family(&self) -> bool {
        self.name.ends_with('*')
    }

    /// The part after the queue's path, if the row is a setting of each Capacity queue.
    pub(crate) fn queue_setting(&self) -> Option<&'static str> {
        self.name.strip_prefix(EACH_QUEUE)
    }
}

/// Every row, in the order of the files.
pub fn all() -> &'static [Key] {
    static ALL: LazyLock<Vec<Key>> =
        LazyLock::new(|| TABLES.into_iter().flat_map(|(status, table)| rows(status, table)).collect());
    &ALL
}

/// The row for `key`. A Capacity queue's keys are left to `find_queue_setting`, since splitting them needs
/// the queue tree.
pub fn find(key: &str) -> Option<&'static Key> {
    static BY_NAME: LazyLock<HashMap<&str, &Key>> =
        LazyLock::new(|| all().iter().map(|row| (row.name, row)).collect());
    static PATTERNS: LazyLock<Vec<&Key>> = LazyLock::new(|| {
        all().iter().filter(|row| row.name.contains(['<', '*']) && row.queue_setting().is_none()).collect()
    });
    BY_NAME.get(key).or_else(|| PATTERNS.iter().find(|row| matches(row.name, key))).copied()
}

/// The row for a Capacity queue's `setting`, such as `maximum-capacity`.
pub(crate) fn find_queue_setting(setting: &str) -> Option<&'static Key> {
    static SETTINGS: LazyLock<Vec<(&str, &Key)>> =
        LazyLock::new(|| all().iter().filter_map(|row| Some((row.queue_setting()?, row))).collect());
    SETTINGS.iter().find(|(pattern, _)| matches(pattern, setting)).map(|(_, row)| *row)
}

/// The default of `key`, with its variables not yet expanded. Every command calls this, so it parses only one
/// of the files.
pub(crate) fn default_of(key: &str) -> Option<&'static str> {
    static DEFAULTS: LazyLock<HashMap<&str, &str>> = LazyLock::new(|| defaults(IN_EFFECT));
    DEFAULTS.get(key).copied()
}

/// The name that replaced `key` if it is deprecated, else `key`.
pub(crate) fn current_name(key: &str) -> &str {
    static NEW_NAMES: LazyLock<HashMap<&str, &str>> = LazyLock::new(|| defaults(RENAMED));
    NEW_NAMES.get(key).copied().unwrap_or(key)
}

/// The text before and after the first part of `pattern` that stands for any text.
pub(crate) fn around_placeholder(pattern: &str) -> Option<(&str, &str)> {
    let named = pattern.split_once('<').and_then(|(before, rest)| Some((before, rest.split_once('>')?.1)));
    named.or_else(|| Some((pattern.strip_suffix('*')?, "")))
}

fn matches(pattern: &str, key: &str) -> bool {
    let Some((before, after)) = around_placeholder(pattern) else { return pattern == key };
    key.strip_prefix(before)
        .and_then(|rest| rest.strip_suffix(after))
        .is_some_and(|middle| !middle.is_empty())
}

fn rows(status: Status, table: &'static str) -> impl Iterator<Item = Key> {
    let mut topic = "";
    table.lines().filter(|line| !line.is_empty()).filter_map(move |line| {
        if let Some(heading) = line.strip_prefix("# ") {
            topic = heading;
            return None;
        }
        let (setting, sentence) = line.split_once('|').unwrap_or((line, ""));
        let (name, default) =
            setting.split_once('=').map_or((setting, None), |(name, text)| (name, Some(text)));
        Some(Key {
            name: name.trim(),
            status,
            default: default.map(str::trim),
            topic,
            sentence: sentence.trim(),
        })
    })
}

fn defaults(table: &'static str) -> HashMap<&'static str, &'static str> {
    rows(Status::InEffect, table).filter_map(|key| Some((key.name, key.default?))).collect()
}
