//! Logs that a node has uploaded. Its file has no index of them, so it is read as a stream, and only the
//! wanted part is kept.

use std::collections::BTreeSet;
use std::io::{self, Read};
use std::sync::{Arc, Weak};

use mohair_model::{ApplicationId, ContainerId};
use mohair_storage::{LogEntry, LogStore, is_of_node, node_name};
use mohair_web::pages::LogFile;
use mohair_web::{Error, StatusCode};
use tokio::sync::Semaphore;

use super::super::in_turn;
use super::{Excerpt, Wanted, Whereabouts};
use crate::Context;

pub struct Uploaded {
    store: LogStore,
    application: ApplicationId,
    owner: String,
    /// A node that was restarted may have uploaded under another port, and is then known by its host.
    host_prefix: String,
    own_name: String,
    turns: Arc<Semaphore>,
}

/// Gives up once the reader of the page has left.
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

impl Uploaded {
    pub(super) fn new(
        context: &Context,
        application: ApplicationId,
        place: &Whereabouts,
    ) -> Result<Self, Error> {
        Ok(Self {
            store: LogStore::from_conf(&context.settings.conf).map_err(unreadable)?.as_user(&place.owner),
            application,
            owner: place.owner.clone(),
            host_prefix: format!("{}_", place.node.host.replace(':', "_")),
            own_name: node_name(&place.node),
            turns: context.pages.log_scanners.clone(),
        })
    }

    pub(super) async fn containers(self) -> Result<BTreeSet<ContainerId>, Error> {
        let note = |found: &mut BTreeSet<_>, entry: &LogEntry, _: &mut dyn Read| {
            found.insert(entry.container);
            Ok(true)
        };
        self.scan(BTreeSet::new(), note).await
    }

    pub(super) async fn read(self, wanted: &Wanted) -> Result<Excerpt, Error> {
        let wanted = wanted.clone();
        let note = move |excerpt: &mut Excerpt, entry: &LogEntry, bytes: &mut dyn Read| {
            // A container's logs are together.
            if entry.container != wanted.container {
                return Ok(excerpt.files.is_empty());
            }
            let file = LogFile { name: entry.name.clone(), bytes: entry.bytes };
            if wanted.prefers(&file, excerpt.shown.as_ref().map(|(best, _)| best)) {
                let (range, mut contents) = (wanted.window.within(file.bytes), Vec::new());
                skip(bytes, range.start)?;
                bytes.take(range.end - range.start).read_to_end(&mut contents)?;
                excerpt.shown = Some((file.clone(), contents));
            }
            excerpt.files.push(file);
            Ok(excerpt.files.len() < super::FILES_MAX)
        };
        self.scan(Excerpt { files: Vec::new(), shown: None }, note).await
    }

    /// Gives `note` each log in turn, for as long as it says to go on.
    async fn scan<T: Send + 'static>(
        self,
        mut found: T,
        mut note: impl FnMut(&mut T, &LogEntry, &mut dyn Read) -> io::Result<bool> + Send + 'static,
    ) -> Result<T, Error> {
        let (waiting, turns) = (Arc::new(()), self.turns.clone());
        let reader = Arc::downgrade(&waiting);
        let scan = move || {
            let mut files = self.store.files(self.application, Some(&self.owner)).map_err(unreadable)?;
            let is_own = |name: &str| is_of_node(name, &self.own_name);
            let has_own = files.iter().any(|it| is_own(&it.status.name));
            files.retain(|it| {
                if has_own { is_own(&it.status.name) } else { it.status.name.starts_with(&self.host_prefix) }
            });
            let mut goes_on = true;
            for file in files {
                let read = file.read(|entry, bytes| {
                    let bytes = &mut WhileWanted { bytes, reader: &reader };
                    goes_on = note(&mut found, entry, bytes)?;
                    if goes_on { skip(bytes, u64::MAX) } else { Err(io::ErrorKind::Other.into()) }
                });
                if !goes_on {
                    break;
                }
                read.map_err(unreadable)?;
            }
            Ok(found)
        };
        in_turn(&turns, scan).await?
    }
}
