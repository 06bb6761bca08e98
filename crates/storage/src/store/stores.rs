//! Chooses the store that a URL names.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use mohair_conf::{Conf, Finding};
use serde::{Deserialize, Serialize};

use super::file::invalid;
use super::hdfs::{self, Hdfs};
use super::path::{Store, StorePath};
use super::relay::{Relay, RelayClient};
use super::s3::{self, Bucket};
use super::settings::{DEFAULT_STORE, StoreSettings};
use super::viewfs;
use crate::location::Location;

const PREFIXES: [&str; 4] = [DEFAULT_STORE, viewfs::TABLES, "dfs.", s3::PREFIX];
/// The environment variables that concern S3, besides those that start with `AWS_`.
const VARIABLES: [&str; 3] = ["HOME", "SSL_CERT_FILE", "SSL_CERT_DIR"];

/// The entry point to the site's local, HDFS, ViewFs and S3 files.
///
/// Create it with [`Self::from_conf`], and call [`Self::place`] for a URL. To act for a job's user in another
/// process, send that process [`Self::without_secrets`], and connect it [through](Self::through) a [`Relay`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Stores {
    #[serde(flatten)]
    pub(super) settings: StoreSettings,
    #[serde(skip)]
    relay: Option<Arc<RelayClient>>,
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
        Ok(Self { settings: StoreSettings { values, user: None }, relay: None })
    }

    /// The same stores, with `name` as the HDFS user.
    pub fn as_user(&self, name: &str) -> Self {
        let mut stores = self.clone();
        stores.settings.user = Some(name.to_owned());
        stores
    }

    /// Keeps only the settings that a process of a job's user needs. The S3 keys go, and so do the HDFS keys
    /// that are never read, since some of those hold credentials.
    pub fn without_secrets(mut self) -> Self {
        self.settings
            .values
            .retain(|key, _| key == DEFAULT_STORE || key.starts_with(viewfs::TABLES) || hdfs::reads(key));
        self
    }

    /// A relay that allows reading `location` and what is under it. Returns `None` unless that is in S3.
    pub fn relay_for(&self, location: &Location) -> Option<Relay> {
        let root = self.resolve(location).ok().filter(Location::is_in_s3)?;
        Some(Relay::reading(self.settings.clone(), root))
    }

    /// Reaches S3 through the [`Relay`] at the other end of `socket`, if there is one.
    pub fn through(self, socket: Option<UnixStream>) -> Self {
        Self { relay: socket.map(|socket| Arc::new(RelayClient::new(socket))), ..self }
    }

    /// Parses a URL or a path as Hadoop does: whatever it leaves out comes from `fs.defaultFS`.
    pub fn locate(&self, text: &str) -> Location {
        let in_default_store = || Location { path: text.to_owned(), ..self.default_store() };
        self.qualify(Location::parse(text).unwrap_or_else(in_default_store))
    }

    /// The path that `location` names, with a client of its store. No connection is made yet.
    pub fn place(&self, location: &Location) -> io::Result<StorePath> {
        let location = self.resolve(location)?;
        if !location.path.starts_with('/') {
            return Err(invalid("the path is not absolute"));
        }
        let store = match location.scheme.as_str() {
            "file" => Store::Disk,
            "hdfs" => Store::Hdfs(Arc::new(Hdfs::new(&self.settings, &location.authority)?)),
            _ if location.is_in_s3() => match &self.relay {
                Some(relay) => Store::RelayedS3(relay.clone()),
                None => Store::S3(Arc::new(Bucket::new(&self.settings, &location.authority)?)),
            },
            other => {
                let why = format!("{other}:// is not supported; use hdfs://, viewfs://, s3a:// or file://");
                return Err(io::Error::new(io::ErrorKind::Unsupported, why));
            }
        };
        Ok(StorePath::new(store, location))
    }

    /// Applies the ViewFs mount table, and returns the location in the store that really holds the file.
    pub(crate) fn resolve(&self, location: &Location) -> io::Result<Location> {
        let location = self.qualify(location.clone());
        match location.scheme.as_str() {
            "viewfs" => Ok(self.qualify(viewfs::resolve(&self.settings, &location)?)),
            _ => Ok(location),
        }
    }

    /// Normalizes the scheme, and takes a missing authority from `fs.defaultFS` if that has the same scheme.
    fn qualify(&self, mut location: Location) -> Location {
        location.scheme =
            if location.is_local() { "file".into() } else { location.scheme.to_ascii_lowercase() };
        let default = self.default_store();
        if location.authority.is_empty() && location.scheme.eq_ignore_ascii_case(&default.scheme) {
            location.authority = default.authority;
        }
        location
    }

    fn default_store(&self) -> Location {
        self.settings.get(DEFAULT_STORE).and_then(Location::parse).unwrap_or_else(|| Location::local("/"))
    }

    #[cfg(test)]
    pub(super) fn of(pairs: &[(&str, &str)]) -> Self {
        Self { settings: StoreSettings::of(pairs), relay: None }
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
        assert_eq!(Vec::from_iter(Stores::of(&pairs).without_secrets().settings.values.into_keys()), read);
    }
}
