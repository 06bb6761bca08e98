//! The names of records, the small ones' formats, and reading them all at start-up.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use bytes::Bytes;
use mohair_model::{ApplicationId, NodeId, ResourceTypes, Timestamp};
use mohair_web::segment;
use mohair_wire::convert::WireId;
use mohair_wire::proto;
use prost::Message;

use super::application::{self, Stored};
use super::seal::{damaged, seal, unseal};
use super::tasks::{self, TaskRecords};
use super::{Backend, Changes, Detail, Error};
use crate::keys::StoredKeys;

/// What a damaged record's name gains. It is kept for whoever wants to look, and never read again.
const SET_ASIDE: &str = "damaged-";
/// Without it ids could repeat, so there are two.
const RUN_COPIES: [&str; 2] = ["run", "run-copy"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Name {
    Application(ApplicationId),
    /// One that is registered, and so worth waiting for after a restart.
    Node(NodeId),
    /// Says that an application's masters keep a record of its tasks.
    Tasks(ApplicationId),
    TaskPage(ApplicationId, u32),
    Labels,
    Keys,
}

/// The latest start of a ResourceManager.
#[derive(Clone, Copy, PartialEq, Eq, Message)]
struct Run {
    #[prost(uint32, tag = "1")]
    epoch: u32,
    #[prost(int64, tag = "2")]
    started: i64,
}

#[derive(Clone, PartialEq, Eq, Message)]
pub struct Labels {
    /// Each with whether it is exclusive.
    #[prost(btree_map = "string, bool", tag = "1")]
    pub known: BTreeMap<String, bool>,
    /// By `host:port`.
    #[prost(btree_map = "string, string", tag = "2")]
    pub given: BTreeMap<String, String>,
}

/// All that a run starts from.
#[derive(Debug, Default)]
pub struct Loaded {
    pub epoch: u32,
    /// Later than the start of any earlier run, even if the clock was set back.
    pub started: Timestamp,
    pub keys: StoredKeys,
    pub labels: Labels,
    pub nodes: BTreeSet<NodeId>,
    pub applications: Vec<Stored>,
    pub tasks: TaskRecords,
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Application(id) => id.fmt(f),
            Self::Node(id) => write!(f, "node_{}_{}", segment(&id.host), id.port),
            Self::Tasks(id) => write!(f, "{}{id}", tasks::PREFIX),
            Self::TaskPage(id, number) => write!(f, "{}{id}-{number}", tasks::PREFIX),
            Self::Labels => f.write_str("labels"),
            Self::Keys => f.write_str("keys"),
        }
    }
}

/// Reads the store, sets aside what is damaged, and notes that a new run has begun.
pub fn load(backend: &mut dyn Backend, types: &ResourceTypes, now: Timestamp) -> Result<Loaded, Error> {
    let (mut loaded, mut changes) = (Loaded { started: now, ..Loaded::default() }, Changes::new());
    for (name, contents) in backend.load()? {
        match loaded.take(&name, &contents, types) {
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
    let is_live = |stored: &&Stored| !stored.application.state.is_final();
    let live = loaded.applications.iter().filter(is_live).map(|stored| stored.application.id()).collect();
    changes.extend(loaded.tasks.discard_unusable(&live).iter().map(|name| (name.to_string(), None)));
    let run = seal(&Run { epoch: loaded.epoch, started: loaded.started.0 });
    changes.extend(RUN_COPIES.map(|name| (name.to_owned(), Some(run.clone()))));
    loaded.keys.complete(now);
    changes.insert(Name::Keys.to_string(), Some(seal(&loaded.keys)));
    backend.commit(&changes)?;
    Ok(loaded)
}

impl Loaded {
    fn take(&mut self, name: &str, contents: &Bytes, types: &ResourceTypes) -> Result<(), Error> {
        match name {
            "labels" => self.labels = unseal(name, contents)?,
            "keys" => self.keys = unseal(name, contents)?,
            _ if RUN_COPIES.contains(&name) => {
                let last: Run = unseal(name, contents)?;
                self.epoch = self.epoch.max(last.epoch.saturating_add(1));
                self.started = self.started.max(Timestamp(last.started.saturating_add(1)));
            }
            _ if name.starts_with("node_") => {
                let id = unseal::<proto::NodeId>(name, contents)?.read();
                let id = id.filter(|id| Name::Node(id.clone()).to_string() == name);
                self.nodes.insert(id.ok_or_else(|| damaged(name, "it is another node's"))?);
            }
            _ if name.starts_with("application_") => {
                let stored = application::decode(name, contents, types, Detail::Whole)?;
                if stored.application.id().to_string() != name {
                    return Err(damaged(name, "it is another application's"));
                }
                self.applications.push(stored);
            }
            _ if name.starts_with(tasks::PREFIX) => self.tasks.load(name, contents)?,
            _ if name.starts_with(SET_ASIDE) => {}
            _ => return Err(damaged(name, "no record has such a name")),
        }
        Ok(())
    }
}
