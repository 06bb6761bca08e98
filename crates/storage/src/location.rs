//! Where a file is kept.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A URL in the parts that Hadoop sends.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Location {
    /// The scheme. An empty one means `file`.
    pub scheme: String,
    /// The `host` or `host:port`, which is empty for a local file.
    pub authority: String,
    /// The path as plain text, with no percent-encoding.
    pub path: String,
}

impl Location {
    pub fn local(path: impl Into<String>) -> Self {
        Self { scheme: "file".to_owned(), authority: String::new(), path: path.into() }
    }

    /// Parses `scheme://authority/path` or `scheme:/path`. Returns `None` for anything else, such as a plain
    /// path.
    pub fn parse(text: &str) -> Option<Self> {
        let (scheme, rest) = text.split_once(":/")?;
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "+-.".contains(letter);
        if !scheme.starts_with(char::is_alphabetic) || !scheme.chars().all(is_plain) {
            return None;
        }
        let (authority, path) = match rest.strip_prefix('/') {
            Some(rest) => rest.split_once('/').unwrap_or((rest, "")),
            None => ("", rest),
        };
        Some(Self { scheme: scheme.to_owned(), authority: authority.to_owned(), path: format!("/{path}") })
    }

    pub fn join(&self, relative: &str) -> Self {
        let parts = self.path.split('/').chain(relative.split('/')).filter(|part| !part.is_empty());
        Self { path: format!("/{}", parts.collect::<Vec<_>>().join("/")), ..self.clone() }
    }

    pub fn is_local(&self) -> bool {
        self.scheme.is_empty() || self.scheme.eq_ignore_ascii_case("file")
    }

    pub(crate) fn is_in_s3(&self) -> bool {
        matches!(self.scheme.as_str(), "s3a" | "s3")
    }

    /// The last part of the path, which is always safe as the name of a directory's entry.
    pub fn file_name(&self) -> &str {
        self.path.rsplit('/').find(|part| !matches!(*part, "" | "." | "..")).unwrap_or("resource")
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.scheme.is_empty() { "file" } else { &self.scheme };
        write!(f, "{scheme}://{}{}", self.authority, self.path)
    }
}
