//! Reads all the records at the start of a term, and defines the formats of the small ones.

use std::collections::BTreeMap;

use bytes::Bytes;
use mohair_model::{NodeId, ResourceTypes, Timestamp};

use prost::Message;

use super::application::{self, StoredApplication};
use super::name::{RecordName, TASKS_PREFIX};
use super::node::{StoredDrain, StoredNode};
use super::seal::{damaged, seal, unseal};
use super::tasks::TaskRecords;
use super::{Backend, Changes, Detail, Error};
use crate::keys::StoredKeys;

/// The prefix that a damaged record is renamed with. It is kept for inspection, and never state again.
const SET_ASIDE: &str = "damaged-";
/// The [`LastStart`] is stored twice, because ids could repeat if it were lost.
const LAST_START_COPIES: [&str; 2] = ["run", "run-copy"];

/// The latest start of a term, which the next term's ids must differ from.
#[derive(Clone, Copy, PartialEq, Eq, Message)]
struct LastStart {
    #[prost(uint32, tag = "1")]
    epoch: u32,
    #[prost(int64, tag = "2")]
    started: i64,
}

#[derive(Clone, PartialEq, Eq, Message)]
pub struct StoredLabels {
    /// Every label, with whether it is exclusive.
    #[prost(btree_map = "string, bool", tag = "1")]
    pub known: BTreeMap<String, bool>,
    /// The label that each node was given, by `host:port`.
    #[prost(btree_map = "string, string", tag = "2")]
    pub given: BTreeMap<String, String>,
}

/// Everything that a term starts from.
#[derive(Debug, Default)]
pub struct StoredState {
    pub epoch: u32,
    /// The start of this term. It is later than that of any earlier term, even if the clock was set back.
    pub started: Timestamp,
    pub keys: StoredKeys,
    pub labels: StoredLabels,
    pub nodes: BTreeMap<NodeId, Option<StoredDrain>>,
    pub applications: Vec<StoredApplication>,
    pub tasks: TaskRecords,
}

/// Reads the store, sets aside the damaged records, and stores the start of a new term.
pub fn load(backend: &mut dyn Backend, types: &ResourceTypes, now: Timestamp) -> Result<StoredState, Error> {
    let mut state = StoredState { started: now, ..StoredState::default() };
    let mut changes = Changes::new();
    for (name, contents) in backend.load()? {
        match state.add_record(&name, &contents, types) {
            Err(error @ Error::Damaged { .. }) => {
                tracing::error!(
                    "{error}. It is set aside as {:?}, and the rest are loaded",
                    format!("{SET_ASIDE}{name}")
                );
                changes.insert(format!("{SET_ASIDE}{name}"), Some(contents));
                changes.insert(name, None);
            }
            other => other?,
        }
    }
    let is_live = |stored: &&StoredApplication| !stored.application.state.is_final();
    let live = state.applications.iter().filter(is_live).map(|stored| stored.application.id()).collect();
    changes.extend(state.tasks.discard_unusable(&live).iter().map(|name| (name.to_string(), None)));
    let start = seal(&LastStart { epoch: state.epoch, started: state.started.0 });
    changes.extend(LAST_START_COPIES.map(|name| (name.to_owned(), Some(start.clone()))));
    state.keys.complete(now);
    changes.insert(RecordName::Keys.to_string(), Some(seal(&state.keys)));
    backend.commit(&changes)?;
    Ok(state)
}

impl StoredState {
    fn add_record(&mut self, name: &str, contents: &Bytes, types: &ResourceTypes) -> Result<(), Error> {
        match name {
            "labels" => self.labels = unseal(name, contents)?,
            "keys" => self.keys = unseal(name, contents)?,
            _ if LAST_START_COPIES.contains(&name) => {
                let last: LastStart = unseal(name, contents)?;
                self.epoch = self.epoch.max(last.epoch.saturating_add(1));
                self.started = self.started.max(Timestamp(last.started.saturating_add(1)));
            }
            _ if name.starts_with("node_") => {
                let node: StoredNode = unseal(name, contents)?;
                let id = node.id().filter(|id| RecordName::Node(id.clone()).to_string() == name);
                self.nodes.insert(id.ok_or_else(|| damaged(name, "it is another node's"))?, node.drain);
            }
            _ if name.starts_with("application_") => {
                let stored = application::decode(name, contents, types, Detail::Whole)?;
                if stored.application.id().to_string() != name {
                    return Err(damaged(name, "it is another application's"));
                }
                self.applications.push(stored);
            }
            _ if name.starts_with(TASKS_PREFIX) => self.tasks.load(name, contents)?,
            _ if name.starts_with(SET_ASIDE) => {}
            _ => return Err(damaged(name, "no record has such a name")),
        }
        Ok(())
    }
}
