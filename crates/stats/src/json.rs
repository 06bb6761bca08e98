//! Writes ids and states in JSON the way Hadoop spells them.

use mohair_model::{ApplicationState, FinalStatus, NodeState};
use serde::{Deserialize, Serialize};

/// Writes an id in its text form, such as `application_1_0001`.
pub mod as_text {
    use std::fmt::Display;
    use std::str::FromStr;

    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(id: &impl Display, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(id)
    }

    pub fn deserialize<'de, T: FromStr<Err: Display>, D: Deserializer<'de>>(from: D) -> Result<T, D::Error> {
        String::deserialize(from)?.parse().map_err(D::Error::custom)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "NodeState", rename_all = "UPPERCASE")]
pub enum NodeStateName {
    New,
    Running,
    Unhealthy,
    Decommissioning,
    Decommissioned,
    Lost,
    Shutdown,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ApplicationState", rename_all = "UPPERCASE")]
pub enum ApplicationStateName {
    Accepted,
    Running,
    Finished,
    Failed,
    Killed,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "FinalStatus", rename_all = "UPPERCASE")]
pub enum FinalStatusName {
    Undefined,
    Succeeded,
    Failed,
    Killed,
    Ended,
}
