//! The workloads that have names.

use std::path::PathBuf;

use crate::{Mix, Pace, Scale, TraceError, Workload};

/// A cap that no user reaches, as a multiple of what the average user holds.
const DISTANT_USER_CAP: f64 = 100.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Case {
    /// Nodes and masters each report once a second.
    Heartbeats,
    /// No user reaches their cap, so no ask waits for long. Hadoop goes through all waiting asks at every heartbeat.
    WithinLimits,
    /// Each end of a container is reported alone.
    Singly,
    /// The sizes come from a trace of a GPU cluster: see [`Mix::from_trace`].
    Trace,
    TenTimesNodes,
    TenTimesQueues,
    TenTimesApplications,
}

impl Case {
    pub const ALL: [Self; 7] = [
        Self::Heartbeats,
        Self::WithinLimits,
        Self::Singly,
        Self::Trace,
        Self::TenTimesNodes,
        Self::TenTimesQueues,
        Self::TenTimesApplications,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Heartbeats => "heartbeats",
            Self::WithinLimits => "within-limits",
            Self::Singly => "singly",
            Self::Trace => "trace",
            Self::TenTimesNodes => "10x-nodes",
            Self::TenTimesQueues => "10x-queues",
            Self::TenTimesApplications => "10x-applications",
        }
    }

    pub fn named(name: &str) -> Result<Self, String> {
        let unknown =
            || format!("there is no case {name}: choose from {}", Self::ALL.map(Self::name).join(", "));
        Self::ALL.into_iter().find(|case| case.name() == name).ok_or_else(unknown)
    }

    /// Why the case cannot be played on this machine, if it cannot.
    pub fn obstacle(self) -> Option<String> {
        if self != Self::Trace {
            return None;
        }
        match trace_dir() {
            Ok(dir) if dir.exists() => None,
            Ok(dir) => Some(format!("{} is absent; MOHAIR_TRACES names another folder", dir.display())),
            Err(error) => Some(error.to_string()),
        }
    }

    pub fn workload(self, mut scale: Scale) -> Result<Workload, TraceError> {
        let [top, middle, bottom] = scale.fan_out;
        match self {
            Self::TenTimesNodes => scale.nodes *= 10,
            Self::TenTimesQueues => scale.fan_out = [top * 2, middle * 2, bottom * 5 / 2],
            Self::TenTimesApplications => scale.applications *= 10,
            Self::Heartbeats | Self::WithinLimits | Self::Singly | Self::Trace => {}
        }
        let mix = if self == Self::Trace { Mix::from_trace(&trace_dir()?)? } else { Mix::batch() };
        let pace = if self == Self::Singly { Pace::Singly } else { Pace::Heartbeats };
        Ok(match self {
            Self::WithinLimits => Workload::with_user_cap(scale, &mix, pace, 1, DISTANT_USER_CAP),
            _ => Workload::new(scale, &mix, pace, 1),
        })
    }
}

/// The trace is not in the repository, so whoever runs its case has to say where it is.
fn trace_dir() -> Result<PathBuf, TraceError> {
    std::env::var_os("MOHAIR_TRACES").map(PathBuf::from).ok_or(TraceError::NoDirectory)
}
