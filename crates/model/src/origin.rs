//! Where a setting came from, so that a refusal can point at the line to change.

use std::fmt;
use std::sync::Arc;

/// What gave a setting its value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    /// Nobody set the key.
    Default,
    File {
        path: Arc<str>,
        line: u32,
    },
    /// The key was set with `-D key=value`.
    CommandLine,
    /// The key was set by an application's tag.
    Tag,
}

/// A key, and what gave it its value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    pub key: Arc<str>,
    pub source: Source,
}

/// A value that remembers its [`Origin`].
#[derive(Clone, Debug, PartialEq)]
pub struct Sourced<T> {
    pub value: T,
    pub origin: Origin,
}

impl Origin {
    pub fn default_of(key: &str) -> Self {
        Self { key: key.into(), source: Source::Default }
    }
}

impl<T> Sourced<T> {
    pub fn default_of(key: &str, value: T) -> Self {
        Self { value, origin: Origin::default_of(key) }
    }

    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Sourced<U> {
        Sourced { value: change(self.value), origin: self.origin }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default => f.write_str("default"),
            Self::File { path, line } => write!(f, "{path}:{line}"),
            Self::CommandLine => f.write_str("command line"),
            Self::Tag => f.write_str("application tag"),
        }
    }
}

/// Prints, for example, `yarn.resourcemanager.address (/etc/hadoop/yarn-site.xml:12)`
impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.key, self.source)
    }
}
