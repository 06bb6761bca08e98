//! What it takes to reach the stores.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::{fmt, io};

use mohair_conf::{Conf, Finding};
use serde::{Deserialize, Serialize};

use super::relay::RelayClient;
use super::{hdfs, invalid, s3, viewfs};
use crate::Location;

pub(super) const DEFAULT_STORE: &str = "fs.defaultFS";
const PREFIXES: [&str; 4] = [DEFAULT_STORE, viewfs::TABLES, "dfs.", s3::PREFIX];
/// The variables that concern S3, besides those that start with `AWS_`.
const VARIABLES: [&str; 3] = ["HOME", "SSL_CERT_FILE", "SSL_CERT_DIR"];

/// The site's settings for HDFS, ViewFs and S3, and who is asking. It can be sent to another process.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Stores {
    /// Hadoop's keys, and some variables of the process that read them.
    pub(super) values: BTreeMap<String, String>,
    /// The name given to HDFS. Without one: `HADOOP_USER_NAME`, else the user of this process.
    pub(super) user: Option<String>,
    #[serde(skip)]
    pub(super) relay: Option<Arc<RelayClient>>,
}

/// A setting that cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{key}: {problem}; {fix}")]
pub(super) struct BadSetting {
    pub key: String,
    pub problem: String,
    pub fix: String,
}

impl BadSetting {
    pub(super) fn error(self, conf: &Conf) -> Finding {
        Finding::error(&conf.origin(&self.key), self.problem, self.fix)
    }

    pub(super) fn warning(self, conf: &Conf) -> Finding {
        Finding::warning(&conf.origin(&self.key), self.problem, self.fix)
    }
}

impl From<BadSetting> for io::Error {
    fn from(bad: BadSetting) -> Self {
        invalid(bad.to_string())
    }
}

impl Stores {
    pub fn from_conf(conf: &Conf) -> Result<Self, Finding> {
        let mut values: BTreeMap<_, _> = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .filter(|(name, _)| name.starts_with("AWS_") || VARIABLES.contains(&name.as_str()))
            .collect();
        for key in PREFIXES.into_iter().flat_map(|prefix| conf.keys_under(prefix)) {
            values.extend(conf.optional::<String>(key)?.map(|setting| (key.to_owned(), setting.value)));
        }
        Ok(Self { values, ..Self::default() })
    }

    pub fn as_user(&self, name: &str) -> Self {
        Self { user: Some(name.to_owned()), ..self.clone() }
    }

    /// For a process of a job's user, which reaches S3 only [through](Self::through) a relay.
    /// It gets only the keys that it reads, since some others of HDFS hold credentials.
    pub fn without_secrets(mut self) -> Self {
        self.values
            .retain(|key, _| key == DEFAULT_STORE || key.starts_with(viewfs::TABLES) || hdfs::reads(key));
        self
    }

    /// Reads a URL or a path as Hadoop does: whatever it leaves out comes from `fs.defaultFS`.
    pub fn locate(&self, text: &str) -> Location {
        self.complete(
            Location::parse(text).unwrap_or_else(|| Location { path: text.to_owned(), ..self.home() }),
        )
    }

    pub(super) fn complete(&self, mut location: Location) -> Location {
        location.scheme =
            if location.is_local() { "file".into() } else { location.scheme.to_ascii_lowercase() };
        let home = self.home();
        if location.authority.is_empty() && location.scheme.eq_ignore_ascii_case(&home.scheme) {
            location.authority = home.authority;
        }
        location
    }

    fn home(&self) -> Location {
        self.get(DEFAULT_STORE).and_then(Location::parse).unwrap_or_else(|| Location::local("/"))
    }

    pub(super) fn get(&self, key: &str) -> Option<&str> {
        self.values.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }
}

/// Leaves out the values, some of which are secret.
impl fmt::Debug for Stores {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stores").field("user", &self.user).finish_non_exhaustive()
    }
}

#[cfg(test)]
impl Stores {
    /// Unlike [`Stores::from_conf`], it sees no variable of whoever runs the tests.
    pub(crate) fn of(pairs: &[(&str, &str)]) -> Self {
        Self {
            values: pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect(),
            ..Self::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jobs_user_gets_only_the_keys_that_are_read() {
        let read =
            ["dfs.ha.namenodes.site", "dfs.replication", "fs.defaultFS", "fs.viewfs.mounttable.a.link./b"];
        let secret = ["dfs.webhdfs.oauth2.credential", "dfs.adls.oauth2.refresh.token", "fs.s3a.secret.key"];
        let pairs = Vec::from_iter(read.into_iter().chain(secret).map(|key| (key, "value")));
        assert_eq!(Vec::from_iter(Stores::of(&pairs).without_secrets().values.into_keys()), read);
    }
}
