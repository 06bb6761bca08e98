//! What is wrong with a configuration: where, what, and how to put it right.

use std::collections::HashSet;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use mohair_model::{Origin, Source, printable};

use crate::variables;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// Hadoop would refuse the setting, or it stops Mohair's start-up.
    Error,
    /// The setting does not do what its author expects.
    Warning,
    /// The setting has no effect, and nothing is lost by that.
    Note,
}

/// One problem in a configuration, with its file and line and its fix. It is also the error type of every
/// getter of [`Conf`](crate::Conf).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub severity: Severity,
    /// Where the problem is. Line 0 stands for a file as a whole.
    pub source: Source,
    pub key: Option<Arc<str>>,
    pub problem: String,
    pub fix: String,
}

/// Several findings, in the order they were made.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Findings(pub Vec<Finding>);

impl Finding {
    /// An error in the setting at `origin`. The texts are clauses, with no capital and no full stop.
    pub fn error(origin: &Origin, problem: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { key: Some(origin.key.clone()), ..Self::at(origin.source.clone(), problem, fix) }
    }

    pub fn warning(origin: &Origin, problem: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::error(origin, problem, fix).with_severity(Severity::Warning)
    }

    pub fn note(origin: &Origin, problem: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::error(origin, problem, fix).with_severity(Severity::Note)
    }

    /// An error that has a source but no key.
    pub(crate) fn at(source: Source, problem: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { severity: Severity::Error, source, key: None, problem: problem.into(), fix: fix.into() }
    }

    pub(crate) fn with_severity(self, severity: Severity) -> Self {
        Self { severity, ..self }
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    /// The source as text: `/etc/hadoop/yarn-site.xml:12`, `command line` or `default`.
    pub fn place(&self) -> String {
        match &self.source {
            Source::File { path, line: 0 } => path.to_string(),
            source => source.to_string(),
        }
    }
}

impl Findings {
    pub fn push(&mut self, finding: Finding) {
        self.0.push(finding);
    }

    pub fn extend(&mut self, more: Self) {
        self.0.extend(more.0);
    }

    /// Returns the value, or records the finding and returns `None`, so that reading can continue.
    pub fn keep<T>(&mut self, result: Result<T, Finding>) -> Option<T> {
        result.map_err(|finding| self.push(finding)).ok()
    }

    pub fn iter(&self) -> std::slice::Iter<'_, Finding> {
        self.0.iter()
    }

    pub fn errors(&self) -> impl Iterator<Item = &Finding> {
        self.iter().filter(|finding| finding.is_error())
    }

    pub fn has_errors(&self) -> bool {
        self.errors().next().is_some()
    }

    /// Removes duplicates, which arise because a key that many queues share is read once for each.
    pub(crate) fn remove_repeats(&mut self) {
        let mut seen = HashSet::new();
        self.0.retain(|finding| seen.insert(finding.to_string()));
    }

    /// Returns `value` if there is no error, and otherwise the errors without the other findings.
    pub fn or_errors<T>(mut self, value: T) -> Result<T, Self> {
        self.0.retain(Finding::is_error);
        self.remove_repeats();
        if self.0.is_empty() { Ok(value) } else { Err(self) }
    }
}

impl From<Finding> for Findings {
    fn from(finding: Finding) -> Self {
        Self(vec![finding])
    }
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Error => "error",
            Self::Warning => "warning",
            Self::Note => "note",
        })
    }
}

/// Prints as in `yarn-site.xml:12: yarn.acl.enable: "yes" is not true or false; write true or false`.
impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = self.key.as_ref().map(|key| format!("{key}: ")).unwrap_or_default();
        f.write_str(&printable(&format!("{}: {key}{}; {}", self.place(), self.problem, self.fix)))
    }
}

/// Prints one finding on each line.
impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.iter().map(Finding::to_string).collect::<Vec<_>>().join("\n"))
    }
}

impl std::error::Error for Finding {}
impl std::error::Error for Findings {}

/// The error for an invalid value. `wanted` completes the sentence "write ...".
pub(crate) fn invalid(origin: &Origin, text: &str, wanted: &str) -> Finding {
    let fix = match variables::first_variable(text) {
        Some((_, name)) => format!("set the variable {}, or write {wanted}", quoted(name)),
        None => format!("write {wanted}"),
    };
    Finding::error(origin, format!("{} is not a valid value", quoted(text)), fix)
}

/// The error for a setting that names a missing file.
pub(crate) fn missing_file(origin: &Origin, path: &Path) -> Finding {
    Finding::error(origin, format!("{} does not exist", path.display()), "correct the path")
}

pub(crate) fn whole_file(path: &Path) -> Source {
    Source::File { path: path.to_string_lossy().into(), line: 0 }
}

/// A user's text in quotes, cut short so that a huge value cannot bury the message.
pub(crate) fn quoted(text: &str) -> String {
    const BYTES_MAX: usize = 160;
    let shown = &text[..text.floor_char_boundary(BYTES_MAX)];
    format!("{shown:?}{}", if shown.len() < text.len() { "..." } else { "" })
}
