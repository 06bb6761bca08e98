//! The records in the journal. Their shapes are a stored format.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use mohair_conf::SHUFFLE_SERVICE;
use mohair_model::{ApplicationId, ContainerId, Exit, ExitCause, Usage};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::ownership::Ownership;

// The names of two records. Every other record is named by the id of its application or container.
pub(crate) const NODE_RECORD: &str = "node";
pub(crate) const KEYS_RECORD: &str = "keys";

/// The latest records that the previous run left in the journal. `recovery` rebuilds the node from them.
#[derive(Debug, Default)]
pub(crate) struct RecoveredState {
    pub node: Option<NodeRecord>,
    pub keys: Option<KeysRecord>,
    pub applications: BTreeMap<ApplicationId, ApplicationRecord>,
    pub containers: BTreeMap<ContainerId, ContainerRecord>,
    /// Whether no line was damaged. Otherwise any record may be older than it seems.
    pub is_intact: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct NodeRecord {
    /// The kernel's id for the boot in which the record was written.
    pub boot: String,
    /// The host in the node's id. Mohair 0.1.0 did not write it.
    pub host: Option<String>,
    pub port: u16,
    pub web_port: Option<u16>,
    pub shuffle_port: Option<u16>,
    /// The time after boot from which the journal has every start. Absent in a journal that does not say.
    pub complete_since: Option<Duration>,
}

/// The ResourceManager's keys, each as its id and its secret. The current ones come first.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct KeysRecord {
    pub container: Vec<(i32, Blob)>,
    pub node: Vec<(i32, Blob)>,
    /// The node keys that are held for masters, by attempt.
    pub held: BTreeMap<String, (i32, Blob)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum ApplicationRecord {
    Running(RunningRecord),
    Ended { at_ms: i64 },
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct RunningRecord {
    #[serde(rename = "note")]
    pub ownership: Ownership,
    /// The data of the MapReduce shuffle, which has a field of its own in this format.
    shuffle_key: Option<Blob>,
    /// The data of every other auxiliary service, by the service's name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    service_data: BTreeMap<String, Blob>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum ContainerRecord {
    Live(LiveRecord),
    Ended(EndedRecord),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct LiveRecord {
    /// The identifier of the container's latest token.
    pub token: Blob,
    pub stage: Stage,
    pub interventions: Interventions,
}

/// How far a live container has come.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Stage {
    /// The container has been admitted, with this launch context.
    Accepted(Blob),
    /// The container is being launched, or has been. This is recorded before the launcher hears of it.
    Launched(LaunchRecord),
}

/// What a launched container uses, and what it takes to explain its end.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct LaunchRecord {
    pub work_dir: PathBuf,
    pub log_dir: PathBuf,
    /// The container's log directory on each disk, `log_dir` among them.
    pub log_dirs: Vec<PathBuf>,
    /// The directories of the container's PUBLIC and PRIVATE files.
    pub cached: Vec<PathBuf>,
    /// The minor numbers of the container's GPUs.
    pub gpus: Vec<u32>,
    pub is_in_docker: bool,
    pub is_shell: bool,
    /// The first word of the container's command.
    pub program: String,
}

/// The stop and the signals that a container was sent on request, which explain its exit.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Interventions {
    /// The exit to report, from the first request to stop.
    pub stop: Option<ExitRecord>,
    /// Each signal, and the number of the [`ExitCause`] that says who asked for it last.
    pub signals: BTreeMap<i32, i32>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct EndedRecord {
    pub exit: ExitRecord,
    /// Whether the ResourceManager has acknowledged the exit.
    #[serde(rename = "is_settled")]
    pub is_acknowledged: bool,
    /// The identifier of the container's token, until the exit is acknowledged.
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

impl RecoveredState {
    /// Adds one record of the journal, and returns whether it could be read.
    pub(super) fn accept(&mut self, name: &str, json: &str) -> bool {
        let read = if name == NODE_RECORD {
            serde_json::from_str(json).map(|record| self.node = record)
        } else if name == KEYS_RECORD {
            serde_json::from_str(json).map(|record| self.keys = record)
        } else if let Ok(id) = name.parse() {
            serde_json::from_str(json).map(|record| drop(self.applications.insert(id, record)))
        } else if let Ok(id) = name.parse() {
            serde_json::from_str(json).map(|record| drop(self.containers.insert(id, record)))
        } else {
            return false;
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

impl RunningRecord {
    pub(crate) fn new(ownership: Ownership, mut service_data: BTreeMap<String, Blob>) -> Self {
        Self { ownership, shuffle_key: service_data.remove(SHUFFLE_SERVICE), service_data }
    }

    /// The application's data for each auxiliary service, by the service's name.
    pub(crate) fn service_data(&self) -> impl Iterator<Item = (&str, &Blob)> {
        let shuffle = self.shuffle_key.as_ref().map(|key| (SHUFFLE_SERVICE, key));
        self.service_data.iter().map(|(name, data)| (name.as_str(), data)).chain(shuffle)
    }
}

impl From<&Exit> for ExitRecord {
    fn from(exit: &Exit) -> Self {
        let usage = exit
            .usage
            .map(|usage| [usage.cpu_ms, usage.throttled_ms, usage.memory_bytes, usage.peak_memory_bytes]);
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

/// Prints only the length, because many blobs are secrets.
impl std::fmt::Debug for Blob {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Blob({} bytes)", self.0.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_record_of_the_committed_sample_is_written_as_it_was_read() {
        fn rewrite<T: Serialize + de::DeserializeOwned>(json: &str) -> String {
            serde_json::to_string(&serde_json::from_str::<T>(json).unwrap()).unwrap()
        }
        for line in include_str!("../../tests/samples/state-1/journal-a").lines() {
            match line.splitn(3, ' ').collect::<Vec<_>>()[..] {
                [_, NODE_RECORD, _] | [_, _, ""] => {}
                [_, KEYS_RECORD, json] => assert_eq!(rewrite::<KeysRecord>(json), json),
                [_, name, json] if name.starts_with("application") => {
                    assert_eq!(rewrite::<ApplicationRecord>(json), json);
                }
                [_, _, json] => assert_eq!(rewrite::<ContainerRecord>(json), json),
                _ => panic!("{line}"),
            }
        }
    }

    #[test]
    fn service_data_is_stored_by_name_and_the_shuffles_in_its_own_field() {
        let data = |names: &[&str]| names.iter().map(|&name| (name.into(), Blob("key".into()))).collect();
        let write = |names| {
            serde_json::to_string(&RunningRecord::new(Ownership::new("ann", &[]), data(names))).unwrap()
        };
        assert!(write(&[SHUFFLE_SERVICE]).ends_with(r#""shuffle_key":"a2V5"}"#));

        let record: RunningRecord = serde_json::from_str(&write(&[SHUFFLE_SERVICE, "other"])).unwrap();
        assert_eq!(Vec::from_iter(record.service_data().map(|(name, _)| name)), ["other", SHUFFLE_SERVICE]);
    }
}
