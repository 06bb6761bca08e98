//! Which settings are secret, and text with the secrets taken out. In doubt, a value is hidden.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex_lite::{Captures, Regex};

use crate::conf::Conf;
use crate::finding::Finding;
use crate::keys::{self, Status};
use crate::variables;

const PATTERNS_KEY: &str = "hadoop.security.sensitive-config-keys";
const MASK: &str = "******";
/// The shortest secret that is searched for in all text. A shorter one may be an ordinary word, and is hidden
/// only in the settings that use it.
const SOUGHT_BYTES_MIN: usize = 8;

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("our own pattern")
}

/// Matches the names that Hadoop hides by default, ZooKeeper's digests, and the usual names of secret
/// environment variables.
static SECRET_NAME: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        "(?i)secret|passw|passphrase|oauth|(credentials?|username|token|pwd|[._-]pass)$|zk[.-](auth|acl)|\
         root-node.acl|(access|account|api|private|encryption|sas).?key|encryption.algorithm|\\.sas\\.|^sig$|\
         extra-?headers",
    )
});
static ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| regex(r"([\w.-]+)\s*=\s*"));
static ASSIGNED: LazyLock<Regex> = LazyLock::new(|| regex(r#"^("[^"]*"|'[^']*'|\S+)"#));
static LOGIN: LazyLock<Regex> = LazyLock::new(|| regex(r"(://[^\s:/@]*:)\S*(@)|(\bdigest:[^\s:]*:)[^\s,]+"));
static QUOTED: LazyLock<Regex> = LazyLock::new(|| regex(r#""(\\.|[^"\\])*""#));

/// The secret keys and values of a configuration. Fill it with [`Self::learn`], and then pass everything that
/// is shown through [`Self::shown`] or [`Self::hide_in`].
#[derive(Debug, Default)]
pub(crate) struct Secrets {
    keys: BTreeSet<String>,
    values: BTreeSet<String>,
}

impl Secrets {
    /// Adds the secrets of `conf`: the keys with a secret's name, the variables that they use, and the keys
    /// that use either.
    pub(crate) fn learn(&mut self, conf: &Conf) {
        let listed = conf.list(PATTERNS_KEY).map(|list| list.value).unwrap_or_default();
        // A pattern that only Java can parse might match any key, so it is taken to match all.
        let patterns: Vec<_> = listed
            .iter()
            .flat_map(|item| item.split_whitespace())
            .map(|pattern| Regex::new(pattern).ok())
            .collect();
        let is_secret = |key: &str| {
            let spelling = conf.origin(key).key;
            let matches = |regex: &Regex| regex.is_match(key) || regex.is_match(&spelling);
            key == PATTERNS_KEY
                || matches(&SECRET_NAME)
                || patterns.iter().any(|pattern| pattern.as_ref().is_none_or(matches))
        };
        let is_ordinary = |key: &str| keys::find(key).is_some_and(|row| row.status == Status::InEffect);
        let all: Vec<_> = conf.keys_under("").into_iter().map(|key| (key, sources(conf, key))).collect();
        for (key, sources) in &all {
            let text = value_of(conf, key);
            let holds_secret = mask_inline(&text) != text;
            if is_secret(key) || holds_secret {
                self.keys.extend(sources.iter().filter(|source| !is_ordinary(source)).cloned());
            }
            self.keys.extend(is_secret(key).then(|| (*key).to_owned()));
        }
        let derived =
            all.iter().filter(|(_, sources)| sources.iter().any(|source| self.keys.contains(source)));
        self.keys.extend(derived.map(|(key, _)| (*key).to_owned()).collect::<Vec<_>>());
        let values = self.keys.iter().map(|key| value_of(conf, key));
        self.values.extend(values.filter(|value| value.len() >= SOUGHT_BYTES_MIN));
    }

    /// The value of `key` as it may be shown, or `None` for a secret. Environment variables are not expanded,
    /// since they may hold secrets too.
    pub(crate) fn shown(&self, conf: &Conf, key: &str) -> Option<String> {
        let written = conf.written(key)?.value;
        let text = if uses_environment(conf, key) { written.trim().to_owned() } else { value_of(conf, key) };
        (!self.keys.contains(key)).then(|| self.mask(&text))
    }

    pub(crate) fn hide_in(&self, finding: &mut Finding, conf: &Conf) {
        let may_quote_secret = finding.key.as_deref().map(keys::current_name).is_some_and(|key| {
            let text = value_of(conf, key);
            self.keys.contains(key) || uses_environment(conf, key) || self.mask(&text) != text
        });
        for text in [&mut finding.problem, &mut finding.fix] {
            *text = self.mask(text);
            if may_quote_secret {
                *text = QUOTED.replace_all(text, MASK).into_owned();
            }
        }
    }

    fn mask(&self, text: &str) -> String {
        // In reverse order, a secret is masked before any shorter secret that is its prefix.
        mask_inline(
            &self.values.iter().rev().fold(text.to_owned(), |text, secret| text.replace(secret, MASK)),
        )
    }
}

fn value_of(conf: &Conf, key: &str) -> String {
    let expanded = conf.untrimmed(key).ok().flatten().map(|found| found.value);
    expanded.or_else(|| Some(conf.written(key)?.value.to_string())).unwrap_or_default().trim().to_owned()
}

/// Every key that is read on the way to the value of `key`.
fn sources(conf: &Conf, key: &str) -> BTreeSet<String> {
    let read = RefCell::new(BTreeSet::new());
    let lookup = |name: &str| {
        let value = conf.variable(name)?;
        read.borrow_mut().extend(conf.written(name).map(|_| keys::current_name(name).to_owned()));
        Some(value)
    };
    conf.written(key).map(|written| variables::expand(&written.value, lookup));
    read.into_inner()
}

fn uses_environment(conf: &Conf, key: &str) -> bool {
    let mentions = |key: &str| conf.written(key).is_some_and(|written| written.value.contains("env."));
    mentions(key) || sources(conf, key).iter().any(|source| mentions(source))
}

/// Hides the passwords in URLs and digests, and what follows `password=` and the like.
fn mask_inline(text: &str) -> String {
    let text = LOGIN.replace_all(text, |found: &Captures| {
        let part = |index| found.get(index).map_or("", |group| group.as_str());
        format!("{}{}{MASK}{}", part(1), part(3), part(2))
    });
    let mut masked = String::new();
    let mut rest = &*text;
    while let Some(found) = ASSIGNMENT.captures(rest) {
        let (name, after) = rest.split_at(found.get(0).map_or(rest.len(), |whole| whole.end()));
        masked += name;
        rest = after;
        if let Some(value) = ASSIGNED.find(rest).filter(|_| SECRET_NAME.is_match(&found[1])) {
            masked += MASK;
            rest = &rest[value.end()..];
        }
    }
    masked + rest
}
