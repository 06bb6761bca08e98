//! The records in the journal. Their shapes are a stored format.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use mohair_model::{ApplicationId, ContainerId, Exit, ExitCause, Usage};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::aggregation::Note;

/// The other records are named by their application or container.
pub(crate) const NODE_RECORD: &str = "node";
pub(crate) const KEYS_RECORD: &str = "keys";

/// All that an earlier node left.
#[derive(Debug, Default)]
pub(crate) struct Recollection {
    pub node: Option<NodeRecord>,
    pub keys: Option<KeysRecord>,
    pub applications: BTreeMap<ApplicationId, ApplicationRecord>,
    pub containers: BTreeMap<ContainerId, ContainerRecord>,
    /// If not, any record may be older than it seems.
    pub is_intact: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct NodeRecord {
    pub boot: String,
    /// The host in its id. Mohair 0.1.0 did not write it.
    pub host: Option<String>,
    pub port: u16,
    pub web_port: Option<u16>,
    pub shuffle_port: Option<u16>,
    /// The time after boot from which the journal has every start. Absent in a journal that does not say.
    pub complete_since: Option<Duration>,
}

/// Each key is its id and its secret. The current ones come first.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct KeysRecord {
    pub container: Vec<(i32, Blob)>,
    pub node: Vec<(i32, Blob)>,
    /// By attempt.
    pub held: BTreeMap<String, (i32, Blob)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum ApplicationRecord {
    Running { note: Note, shuffle_key: Option<Blob> },
    Ended { at_ms: i64 },
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum ContainerRecord {
    Live(LiveRecord),
    Ended(EndedRecord),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct LiveRecord {
    /// The identifier of its latest token.
    pub token: Blob,
    pub stage: Stage,
    pub interventions: Interventions,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Stage {
    /// With its launch context.
    Accepted(Blob),
    /// Recorded before the launcher hears of it.
    Launched(Placement),
}

/// What a launched container uses, and what it takes to explain its end.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Placement {
    pub work_dir: PathBuf,
    pub log_dir: PathBuf,
    /// One on each disk, `log_dir` among them.
    pub log_dirs: Vec<PathBuf>,
    /// The folders of its PUBLIC and PRIVATE files.
    pub cached: Vec<PathBuf>,
    /// By minor number.
    pub gpus: Vec<u32>,
    pub is_in_docker: bool,
    pub is_shell: bool,
    /// The first word of its command.
    pub program: String,
}

/// What was done to a container on request.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Interventions {
    /// The exit that came with the first order to stop.
    pub stop: Option<ExitRecord>,
    /// Each signal, and the number of the [`ExitCause`] that says who asked for it last.
    pub signals: BTreeMap<i32, i32>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct EndedRecord {
    pub exit: ExitRecord,
    /// Whether the ResourceManager has acknowledged the exit.
    pub is_settled: bool,
    /// Until then, if it was started.
    pub token: Option<Blob>,
    pub was_started: bool,
    pub log_dir: Option<PathBuf>,
    pub is_output_awaited: bool,
    pub remember_until_ms: i64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ExitRecord {
    pub status: i32,
    #[serde(serialize_with = "write_cause", deserialize_with = "read_cause")]
    pub cause: ExitCause,
    diagnostics: String,
    /// CPU time, time throttled, memory, and its peak.
    usage: Option<[u64; 4]>,
}

/// Bytes, stored in base64.
#[derive(Clone, Default)]
pub(crate) struct Blob(pub Bytes);

impl Recollection {
    /// Returns whether the record could be read.
    pub(super) fn take_in(&mut self, name: &str, json: &str) -> bool {
        let read = match (name, name.parse(), name.parse()) {
            (NODE_RECORD, ..) => serde_json::from_str(json).map(|it| self.node = it),
            (KEYS_RECORD, ..) => serde_json::from_str(json).map(|it| self.keys = it),
            (_, Ok(id), _) => serde_json::from_str(json).map(|it| drop(self.applications.insert(id, it))),
            (.., Ok(id)) => serde_json::from_str(json).map(|it| drop(self.containers.insert(id, it))),
            _ => return false,
        };
        read.is_ok()
    }

    pub(crate) fn live(&self) -> impl Iterator<Item = (ContainerId, &LiveRecord)> {
        self.containers.iter().filter_map(|(&id, record)| match record {
            ContainerRecord::Live(live) => Some((id, live)),
            ContainerRecord::Ended(_) => None,
        })
    }
}

impl From<&Exit> for ExitRecord {
    fn from(exit: &Exit) -> Self {
        let usage = exit.usage.map(|it| [it.cpu_ms, it.throttled_ms, it.memory_bytes, it.peak_memory_bytes]);
        Self { status: exit.status, cause: exit.cause, diagnostics: exit.diagnostics.clone(), usage }
    }
}

impl From<ExitRecord> for Exit {
    fn from(ExitRecord { status, cause, diagnostics, usage }: ExitRecord) -> Self {
        let read = |[cpu_ms, throttled_ms, memory_bytes, peak_memory_bytes]: [u64; 4]| Usage {
            cpu_ms,
            throttled_ms,
            memory_bytes,
            peak_memory_bytes,
        };
        Self { status, cause, diagnostics, usage: usage.map(read) }
    }
}

fn write_cause<S: Serializer>(cause: &ExitCause, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_i32(*cause as i32)
}

fn read_cause<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ExitCause, D::Error> {
    ExitCause::from_number(i32::deserialize(deserializer)?).ok_or_else(|| de::Error::custom("unknown cause"))
}

impl Serialize for Blob {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Blob {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(de::Error::custom)?;
        Ok(Self(bytes.into()))
    }
}

/// Many are secrets.
impl std::fmt::Debug for Blob {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Blob({} bytes)", self.0.len())
    }
}
