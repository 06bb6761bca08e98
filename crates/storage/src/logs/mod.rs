//! Aggregated logs, in Hadoop's layout and format:
//!
//! ```text
//! <root>/<user>/bucket-logs-tfile/<application's number mod 10000>/<application>/<host>_<port>
//! ```

mod node_file;
mod numbers;
mod tfile;
mod upload;

use std::io;
use std::os::unix::net::UnixStream;

use mohair_conf::{Conf, Finding};
use mohair_model::{ApplicationId, NodeId, Sourced};
use serde::{Deserialize, Serialize};

pub use self::node_file::{LogEntry, NodeFile};
pub use self::upload::Upload;
use crate::store::DRAFT_SUFFIX;
use crate::{Location, Place, Status, Stores};

const ROOT_MODE: u32 = 0o1777;
const ABOVE_ROOT_MODE: u32 = 0o755;
const BUCKETS: i32 = 10_000;

/// Where a site keeps its aggregated logs. It can be sent to another process, and every call blocks.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LogStore {
    stores: Stores,
    root: Location,
    /// The folder that holds a user's buckets.
    buckets: String,
    /// The folders in which earlier releases of Hadoop kept a user's applications, without buckets.
    older: Vec<String>,
    group: Option<String>,
    compresses: bool,
    /// Whether Hadoop's readers are set up to look for TFiles.
    pub is_format_listed: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot {action} {location}: {cause}")]
pub struct LogError {
    action: &'static str,
    location: Location,
    pub cause: io::Error,
}

/// `<host>_<port>`
pub fn node_name(node: &NodeId) -> String {
    node.to_string().replace(':', "_")
}

/// `node` is from [`node_name`]. A node's later files have a time after that.
pub fn is_of_node(file_name: &str, node: &str) -> bool {
    file_name.strip_prefix(node).is_some_and(|rest| rest.is_empty() || rest.starts_with('_'))
}

impl LogStore {
    pub fn from_conf(conf: &Conf) -> Result<Self, Finding> {
        let text = |key: &str| {
            Ok::<_, Finding>(conf.optional::<String>(key)?.map(|it| it.value).filter(|it| !it.is_empty()))
        };
        let listed = listed_format(conf)?;
        let format = listed.as_deref().unwrap_or("TFile");
        let plain_suffix = conf.get::<String>("yarn.nodemanager.remote-app-log-dir-suffix")?.value;
        let suffix = text(&format!("yarn.log-aggregation.{format}.remote-app-log-dir-suffix"))?;
        let suffix = suffix.unwrap_or_else(|| format!("{plain_suffix}-{}", format.to_lowercase()));
        let (stores, buckets) = (Stores::from_conf(conf)?, format!("bucket-{suffix}"));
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
                .is_some_and(|it| it == "gz"),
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

    /// Makes the root, in which every user may make a folder, unless it exists.
    pub fn make_root(&self) -> Result<(), LogError> {
        let root = self.root()?;
        let is_missing = |place: &Place| place.status().is_err_and(|it| it.kind() == io::ErrorKind::NotFound);
        if !root.is_file_system() || !is_missing(&root) {
            return Ok(());
        }
        let above: Vec<_> =
            std::iter::successors(root.parent(), Place::parent).take_while(is_missing).collect();
        for (folder, mode) in above.iter().rev().map(|it| (it, ABOVE_ROOT_MODE)).chain([(&root, ROOT_MODE)]) {
            folder.make_folder(mode).map_err(LogError::of("make", folder))?;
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

    /// The finished files of an application. Without `owner`, those of whichever user has any.
    pub fn files(&self, application: ApplicationId, owner: Option<&str>) -> Result<Vec<NodeFile>, LogError> {
        let root = self.root()?;
        let Some(owner) = owner else {
            // Most users' folders are closed to the asker.
            let of = |user: &Status| self.files_in(&root.join(&user.name), application).ok();
            return Ok(list(&root)?
                .iter()
                .filter_map(of)
                .find(|files| !files.is_empty())
                .unwrap_or_default());
        };
        self.files_in(&root.join(owner), application)
    }

    fn files_in(&self, user: &Place, application: ApplicationId) -> Result<Vec<NodeFile>, LogError> {
        let mut files = Vec::new();
        for parent in [&format!("{}/{}", self.buckets, bucket_of(application))].into_iter().chain(&self.older)
        {
            files.extend(finished_files(&user.join(parent).join(&application.to_string()))?);
        }
        Ok(files)
    }

    /// Deletes the logs of every application that `has_ended`, and whose newest file is from before `time_ms`.
    ///
    /// Goes on past whatever it cannot reach. Returns how many it deleted, and the first failure.
    pub fn expire(
        &self,
        time_ms: i64,
        has_ended: impl Fn(ApplicationId) -> bool,
    ) -> (usize, Option<LogError>) {
        let root = match self.root() {
            Ok(root) => root,
            Err(error) => return (0, Some(error)),
        };
        let mut sweep = Sweep { time_ms, deleted: 0, failure: None };
        for (user, _) in sweep.folders_in(&root) {
            let buckets = sweep.folders_in(&user.join(&self.buckets)).into_iter().map(|(bucket, _)| bucket);
            for parent in buckets.chain(self.older.iter().map(|name| user.join(name))) {
                for (folder, status) in sweep.folders_in(&parent) {
                    if status.name.parse().is_ok_and(&has_ended) {
                        let deleted = sweep.delete_if_old(&folder, &status);
                        sweep.deleted += usize::from(sweep.keep(deleted));
                    }
                }
            }
        }
        (sweep.deleted, sweep.failure)
    }

    fn root(&self) -> Result<Place, LogError> {
        self.stores.place(&self.root).map_err(|cause| LogError {
            action: "use",
            location: self.root.clone(),
            cause,
        })
    }
}

struct Sweep {
    time_ms: i64,
    deleted: usize,
    failure: Option<LogError>,
}

impl Sweep {
    fn folders_in(&mut self, place: &Place) -> Vec<(Place, Status)> {
        let folders = self.keep(list(place)).into_iter().filter(|entry| entry.is_folder);
        folders.map(|status| (place.join(&status.name), status)).collect()
    }

    fn delete_if_old(&self, folder: &Place, status: &Status) -> Result<bool, LogError> {
        let is_old = |status: &Status| status.modified_ms.is_none_or(|modified| modified < self.time_ms);
        if !is_old(status) || !list(folder)?.iter().all(is_old) {
            return Ok(false);
        }
        folder.remove_folder().map(|()| true).map_err(LogError::of("delete", folder))
    }

    fn keep<T: Default>(&mut self, result: Result<T, LogError>) -> T {
        result.unwrap_or_else(|error| {
            self.failure.get_or_insert(error);
            T::default()
        })
    }
}

impl LogError {
    fn of(action: &'static str, place: &Place) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self { action, location: place.location().clone(), cause }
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

/// The nodes' files in an application's folder.
fn finished_files(folder: &Place) -> Result<Vec<NodeFile>, LogError> {
    // Hadoop's local file system keeps checksums in hidden files.
    let is_finished =
        |it: &Status| !it.is_folder && !it.name.ends_with(DRAFT_SUFFIX) && !it.name.starts_with('.');
    let finished = list(folder)?.into_iter().filter(is_finished);
    Ok(finished.map(|status| NodeFile { place: folder.join(&status.name), status }).collect())
}

/// A folder that does not exist is empty.
fn list(folder: &Place) -> Result<Vec<Status>, LogError> {
    match folder.list() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries.map_err(LogError::of("list", folder)),
    }
}

fn bucket_of(application: ApplicationId) -> String {
    format!("{:04}", application.sequence % BUCKETS)
}
