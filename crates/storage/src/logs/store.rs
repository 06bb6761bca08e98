//! The tree of aggregated logs: its root, finding an application's files, and retention.

use std::io;
use std::os::unix::net::UnixStream;

use mohair_conf::{Conf, Finding};
use mohair_model::{ApplicationId, Sourced};
use serde::{Deserialize, Serialize};

use super::error::LogError;
use super::node_file::NodeFile;
use crate::location::Location;
use crate::store::{FileStatus, StorePath, Stores, TEMP_SUFFIX};

const ROOT_MODE: u32 = 0o1777;
const ABOVE_ROOT_MODE: u32 = 0o755;
const BUCKETS: i32 = 10_000;

/// A site's aggregated logs. Nodes call [`Self::upload`], readers call [`Self::files`], and retention calls
/// [`Self::expire`].
///
/// It can be sent to another process, and every call blocks.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LogStore {
    pub(super) stores: Stores,
    pub(super) root: Location,
    /// The directory that holds a user's buckets.
    pub(super) buckets: String,
    /// The directories in which earlier releases of Hadoop kept a user's applications, without buckets.
    older: Vec<String>,
    group: Option<String>,
    pub(super) compresses: bool,
    /// Whether Hadoop's readers are set up to look for TFiles.
    pub is_format_listed: bool,
}

impl LogStore {
    pub fn from_conf(conf: &Conf) -> Result<Self, Finding> {
        let text = |key: &str| {
            Ok::<_, Finding>(
                conf.optional::<String>(key)?.map(|found| found.value).filter(|text| !text.is_empty()),
            )
        };
        let listed = listed_format(conf)?;
        let format = listed.as_deref().unwrap_or("TFile");
        let plain_suffix = conf.get::<String>("yarn.nodemanager.remote-app-log-dir-suffix")?.value;
        let suffix = text(&format!("yarn.log-aggregation.{format}.remote-app-log-dir-suffix"))?;
        let suffix = suffix.unwrap_or_else(|| format!("{plain_suffix}-{}", format.to_lowercase()));
        let stores = Stores::from_conf(conf)?;
        let buckets = format!("bucket-{suffix}");
        let mut older = vec![plain_suffix, suffix];
        older.dedup();
        older.retain(|_| conf.flag("yarn.nodemanager.remote-app-log-dir-include-older").value);
        Ok(Self {
            root: stores.locate(&configured_root(conf)?.value),
            stores,
            buckets,
            older,
            group: text("yarn.nodemanager.remote-app-log-dir.groupname")?,
            compresses: text("yarn.nodemanager.log-aggregation.compression-type")?
                .is_some_and(|codec| codec == "gz"),
            is_format_listed: listed.is_some(),
        })
    }

    pub fn as_user(&self, name: &str) -> Self {
        Self { stores: self.stores.as_user(name), ..self.clone() }
    }

    /// See [`Stores::without_secrets`].
    pub fn without_secrets(self) -> Self {
        Self { stores: self.stores.without_secrets(), ..self }
    }

    /// See [`Stores::through`].
    pub fn through(self, relay: Option<UnixStream>) -> Self {
        Self { stores: self.stores.through(relay), ..self }
    }

    /// Creates the root directory unless it exists. Every user may create a directory in it.
    pub fn make_root(&self) -> Result<(), LogError> {
        let root = self.root()?;
        let is_missing =
            |place: &StorePath| place.status().is_err_and(|error| error.kind() == io::ErrorKind::NotFound);
        if !root.is_file_system() || !is_missing(&root) {
            return Ok(());
        }
        let above: Vec<_> =
            std::iter::successors(root.parent(), StorePath::parent).take_while(is_missing).collect();
        for (dir, mode) in
            above.iter().rev().map(|ancestor| (ancestor, ABOVE_ROOT_MODE)).chain([(&root, ROOT_MODE)])
        {
            dir.make_dir(mode).map_err(LogError::of("make", dir))?;
        }
        match &self.group {
            Some(group) => root.set_group(group).map_err(LogError::of("set the group of", &root)),
            None => {
                // The store may not know this user as a member, and then the inherited group stays.
                let own = nix::unistd::Group::from_gid(nix::unistd::getegid()).ok().flatten();
                drop(own.map(|group| root.set_group(&group.name)));
                Ok(())
            }
        }
    }

    /// The finished files of an application. Without `owner`, every user's directory is searched.
    pub fn files(&self, application: ApplicationId, owner: Option<&str>) -> Result<Vec<NodeFile>, LogError> {
        let root = self.root()?;
        let Some(owner) = owner else {
            // Most users' directories are closed to the caller, so errors are ignored.
            let files_of = |user: &FileStatus| self.files_in(&root.join(&user.name), application).ok();
            return Ok(list(&root)?
                .iter()
                .filter_map(files_of)
                .find(|files| !files.is_empty())
                .unwrap_or_default());
        };
        self.files_in(&root.join(owner), application)
    }

    fn files_in(&self, user: &StorePath, application: ApplicationId) -> Result<Vec<NodeFile>, LogError> {
        let mut files = Vec::new();
        for parent in [&format!("{}/{}", self.buckets, bucket_of(application))].into_iter().chain(&self.older)
        {
            files.extend(finished_files(&user.join(parent).join(&application.to_string()))?);
        }
        Ok(files)
    }

    /// Deletes the logs of every application that `has_ended`, and whose newest file is from before
    /// `time_ms`.
    ///
    /// It continues past whatever it cannot reach. Returns how many applications it deleted, and the first
    /// failure.
    pub fn expire(
        &self,
        time_ms: i64,
        has_ended: impl Fn(ApplicationId) -> bool,
    ) -> (usize, Option<LogError>) {
        let root = match self.root() {
            Ok(root) => root,
            Err(error) => return (0, Some(error)),
        };
        let mut expiry = Expiry { time_ms, deleted: 0, failure: None };
        for (user, _) in expiry.dirs_in(&root) {
            let buckets = expiry.dirs_in(&user.join(&self.buckets)).into_iter().map(|(bucket, _)| bucket);
            for parent in buckets.chain(self.older.iter().map(|name| user.join(name))) {
                for (dir, status) in expiry.dirs_in(&parent) {
                    if status.name.parse().is_ok_and(&has_ended) {
                        let deleted = expiry.delete_if_old(&dir, &status);
                        expiry.deleted += usize::from(expiry.keep(deleted));
                    }
                }
            }
        }
        (expiry.deleted, expiry.failure)
    }

    pub(super) fn root(&self) -> Result<StorePath, LogError> {
        self.stores.place(&self.root).map_err(|cause| LogError::new("use", self.root.clone(), cause))
    }
}

/// The progress of one [`LogStore::expire`].
struct Expiry {
    time_ms: i64,
    deleted: usize,
    failure: Option<LogError>,
}

impl Expiry {
    fn dirs_in(&mut self, place: &StorePath) -> Vec<(StorePath, FileStatus)> {
        let dirs = self.keep(list(place)).into_iter().filter(|entry| entry.is_dir);
        dirs.map(|status| (place.join(&status.name), status)).collect()
    }

    fn delete_if_old(&self, dir: &StorePath, status: &FileStatus) -> Result<bool, LogError> {
        let is_old = |status: &FileStatus| status.modified_ms.is_none_or(|modified| modified < self.time_ms);
        if !is_old(status) || !list(dir)?.iter().all(is_old) {
            return Ok(false);
        }
        dir.remove_dir().map(|()| true).map_err(LogError::of("delete", dir))
    }

    fn keep<T: Default>(&mut self, result: Result<T, LogError>) -> T {
        result.unwrap_or_else(|error| {
            self.failure.get_or_insert(error);
            T::default()
        })
    }
}

/// The name under which the site lists the TFile format, if it does.
fn listed_format(conf: &Conf) -> Result<Option<String>, Finding> {
    let is_tfile = |name: &String| match conf
        .optional::<String>(&format!("yarn.log-aggregation.file-controller.{name}.class"))
    {
        Ok(Some(class)) if !class.value.is_empty() => class.value.ends_with("TFileController"),
        _ => name == "TFile",
    };
    Ok(conf.list("yarn.log-aggregation.file-formats")?.value.into_iter().find(is_tfile))
}

pub(crate) fn configured_root(conf: &Conf) -> Result<Sourced<String>, Finding> {
    let format = listed_format(conf)?.unwrap_or_else(|| "TFile".to_owned());
    match conf.optional::<String>(&format!("yarn.log-aggregation.{format}.remote-app-log-dir"))? {
        Some(root) if !root.value.is_empty() => Ok(root),
        _ => conf.get("yarn.nodemanager.remote-app-log-dir"),
    }
}

/// The nodes' files in an application's directory.
pub(super) fn finished_files(dir: &StorePath) -> Result<Vec<NodeFile>, LogError> {
    // Hadoop's local file system keeps checksums in hidden files.
    let is_finished = |entry: &FileStatus| {
        !entry.is_dir && !entry.name.ends_with(TEMP_SUFFIX) && !entry.name.starts_with('.')
    };
    let finished = list(dir)?.into_iter().filter(is_finished);
    Ok(finished.map(|status| NodeFile { place: dir.join(&status.name), status }).collect())
}

/// Lists a directory. One that does not exist counts as empty.
fn list(dir: &StorePath) -> Result<Vec<FileStatus>, LogError> {
    match dir.list() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries.map_err(LogError::of("list", dir)),
    }
}

pub(super) fn bucket_of(application: ApplicationId) -> String {
    format!("{:04}", application.sequence % BUCKETS)
}
