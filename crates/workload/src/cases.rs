//! The workloads that have names.

use std::path::{Path, PathBuf};

use crate::{Mix, Pace, Scale, TraceError, Workload};

/// Nobody wants this many times what the average user does.
const DISTANT_USER_CAP: f64 = 100.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Case {
    Heartbeats,
    /// No user reaches their cap, so no ask waits for long. Hadoop searches those that do at every heartbeat.
    WithinLimits,
    Singly,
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

    /// Why it cannot be played on this machine.
    pub fn obstacle(self) -> Option<String> {
        let is_absent = self == Self::Trace && !traces().exists();
        is_absent.then(|| format!("{} is absent; MOHAIR_TRACES names another folder", traces().display()))
    }

    pub fn workload(self, mut scale: Scale) -> Result<Workload, TraceError> {
        let [top, middle, bottom] = scale.fan_out;
        match self {
            Self::TenTimesNodes => scale.nodes *= 10,
            Self::TenTimesQueues => scale.fan_out = [top * 2, middle * 2, bottom * 5 / 2],
            Self::TenTimesApplications => scale.applications *= 10,
            Self::Heartbeats | Self::WithinLimits | Self::Singly | Self::Trace => {}
        }
        let mix = if self == Self::Trace { Mix::from_trace(&traces())? } else { Mix::batch() };
        let pace = if self == Self::Singly { Pace::Singly } else { Pace::Heartbeats };
        Ok(match self {
            Self::WithinLimits => Workload::with_user_cap(scale, &mix, pace, 1, DISTANT_USER_CAP),
            _ => Workload::new(scale, &mix, pace, 1),
        })
    }
}

fn traces() -> PathBuf {
    let beside_the_checkout = || Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/traces");
    std::env::var_os("MOHAIR_TRACES").map_or_else(beside_the_checkout, Into::into)
}
