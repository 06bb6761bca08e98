//! The settings that the stores read.

use std::collections::BTreeMap;

use std::{fmt, io};

use mohair_conf::{Conf, Finding};
use serde::{Deserialize, Serialize};

use super::file::invalid;

pub(super) const DEFAULT_STORE: &str = "fs.defaultFS";

/// The site's settings for HDFS, ViewFs and S3. Unlike a [`Conf`], they can be sent to another process.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct StoreSettings {
    /// Hadoop's keys, and some environment variables of the process that read them.
    pub(super) values: BTreeMap<String, String>,
    /// The user name for HDFS. The default is `HADOOP_USER_NAME`, or else the user of this process.
    pub(super) user: Option<String>,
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

impl StoreSettings {
    pub(super) fn get(&self, key: &str) -> Option<&str> {
        self.values.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }
}

/// The values are left out, since some of them are secret.
impl fmt::Debug for StoreSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stores").field("user", &self.user).finish_non_exhaustive()
    }
}

#[cfg(test)]
impl StoreSettings {
    /// Settings for a test, without any environment variable of whoever runs it.
    pub(crate) fn of(pairs: &[(&str, &str)]) -> Self {
        Self {
            values: pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect(),
            ..Self::default()
        }
    }
}
