//! The vocabulary of a cluster: ids, resource amounts, allocations, states and exit causes.
//!
//! Everything here is a plain value. Nothing reads a clock, a file or a socket.

mod allocation;
mod exit;
mod exit_counts;
mod histogram;
mod ids;
mod origin;
mod port_limits;
mod resource_types;
mod resources;
mod states;
mod text;
mod time;
mod units;

pub use allocation::{Allocation, ContainerSize};
pub use exit::{Exit, ExitCause, ReportedState, Usage, exit_status};
pub use exit_counts::ExitCounts;
pub use histogram::Histogram;
pub use ids::{ApplicationId, AttemptId, ContainerId, InvalidId, NodeId};
pub use origin::{Origin, Source, Sourced};
pub use port_limits::PortLimits;
pub use resource_types::{GPU, ResourceError, ResourceType, ResourceTypes};
pub use resources::{MEMORY, MILLI, Resources, VCORES};
pub use states::{ApplicationState, AttemptState, FinalStatus, NodeState};
pub use text::{plural, plural_as, printable, truncate_start};
pub use time::{Timestamp, Uptime};
pub use units::{
    Count, Unit, format_bytes, format_duration, format_elapsed_ms, format_elapsed_ms_compact,
    format_hadoop_time, format_memory_mb, format_rounded, format_rounded_mb, format_thousandths,
    parse_duration, parse_memory_mb, parse_thousandths,
};
