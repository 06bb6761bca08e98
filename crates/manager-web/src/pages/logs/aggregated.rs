//! Reads the logs that a node has uploaded. The file has no index, so it is read as a stream, and only the
//! wanted part is kept.

use std::collections::BTreeSet;
use std::io::{self, Read};
use std::sync::{Arc, Weak};

use mohair_model::{ApplicationId, ContainerId};
use mohair_storage::{LogEntry, LogStore, is_of_node, node_name};
use mohair_web::pages::LogFile;
use mohair_web::{Error, StatusCode};
use tokio::sync::Semaphore;

use super::{Excerpt, LogLocation, LogRequest};
use crate::site::Site;

pub struct AggregatedLogs {
    store: LogStore,
    application: ApplicationId,
    owner: String,
    /// A node that was restarted may have uploaded under another port, and is then known by its host.
    host_prefix: String,
    own_name: String,
    scanners: Arc<Semaphore>,
}

/// A stream that fails once the request for it has been dropped.
struct WhileWanted<'a> {
    bytes: &'a mut dyn Read,
    reader: &'a Weak<()>,
}

impl Read for WhileWanted<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.reader.upgrade().ok_or(io::ErrorKind::ConnectionAborted)?;
        self.bytes.read(buffer)
    }
}

fn unreadable(error: impl std::fmt::Display) -> Error {
    Error::new(StatusCode::BAD_GATEWAY, format!("The aggregated logs are out of reach: {error}"))
}

fn skip(bytes: &mut dyn Read, count: u64) -> io::Result<()> {
    io::copy(&mut bytes.take(count), &mut io::sink()).map(drop)
}

impl AggregatedLogs {
    pub(super) fn new(
        site: &Site,
        application: ApplicationId,
        location: &LogLocation,
    ) -> Result<Self, Error> {
        Ok(Self {
            store: LogStore::from_conf(&site.service.settings.conf)
                .map_err(unreadable)?
                .as_user(&location.owner),
            application,
            owner: location.owner.clone(),
            host_prefix: format!("{}_", location.node.host.replace(':', "_")),
            own_name: node_name(&location.node),
            scanners: site.log_scanners.clone(),
        })
    }

    pub(super) async fn containers(self) -> Result<BTreeSet<ContainerId>, Error> {
        let visit = |found: &mut BTreeSet<_>, entry: &LogEntry, _: &mut dyn Read| {
            found.insert(entry.container);
            Ok(true)
        };
        self.scan(BTreeSet::new(), visit).await
    }

    pub(super) async fn read(self, wanted: &LogRequest) -> Result<Excerpt, Error> {
        let wanted = wanted.clone();
        let visit = move |excerpt: &mut Excerpt, entry: &LogEntry, bytes: &mut dyn Read| {
            // A container's logs lie together in the file, so the scan can stop after them.
            if entry.container != wanted.container {
                return Ok(excerpt.files.is_empty());
            }
            let file = LogFile { name: entry.name.clone(), bytes: entry.bytes };
            if wanted.prefers(&file, excerpt.shown.as_ref().map(|(best, _)| best)) {
                let range = wanted.window.within(file.bytes);
                let mut contents = Vec::new();
                skip(bytes, range.start)?;
                bytes.take(range.end - range.start).read_to_end(&mut contents)?;
                excerpt.shown = Some((file.clone(), contents));
            }
            excerpt.files.push(file);
            Ok(excerpt.files.len() < super::FILES_MAX)
        };
        self.scan(Excerpt { files: Vec::new(), shown: None }, visit).await
    }

    /// Calls `visit` with each log in turn, for as long as it returns true.
    async fn scan<T: Send + 'static>(
        self,
        mut found: T,
        mut visit: impl FnMut(&mut T, &LogEntry, &mut dyn Read) -> io::Result<bool> + Send + 'static,
    ) -> Result<T, Error> {
        let permit = self.scanners.clone().acquire_owned().await;
        // This future holds the only strong reference, so the scan notices when the future is dropped.
        let waiting = Arc::new(());
        let reader = Arc::downgrade(&waiting);
        let scan = move || {
            let _permit = permit;
            let mut files = self.store.files(self.application, Some(&self.owner)).map_err(unreadable)?;
            let is_own = |name: &str| is_of_node(name, &self.own_name);
            let has_own = files.iter().any(|file| is_own(&file.status.name));
            files.retain(|file| {
                if has_own {
                    is_own(&file.status.name)
                } else {
                    file.status.name.starts_with(&self.host_prefix)
                }
            });
            let mut goes_on = true;
            for file in files {
                let read = file.read(|entry, bytes| {
                    let bytes = &mut WhileWanted { bytes, reader: &reader };
                    goes_on = visit(&mut found, entry, bytes)?;
                    if goes_on { skip(bytes, u64::MAX) } else { Err(io::ErrorKind::Other.into()) }
                });
                if !goes_on {
                    break;
                }
                read.map_err(unreadable)?;
            }
            Ok(found)
        };
        let found = tokio::task::spawn_blocking(scan).await;
        found.map_err(|error| Error::new(StatusCode::INTERNAL_SERVER_ERROR, error))?
    }
}
