//! The statistics that the ResourceManager publishes under `/ws/v1/mohair/`, as plain types.
//!
//! The ResourceManager answers a [`Query`] with one of these types in JSON, and `mohair top` and `mohair usage`
//! read it back. The JSON is a public interface, so fields are only ever added.
//!
//! Most types compare three amounts, in a [`Load`]: what jobs **asked** for, what the scheduler **charged** for
//! that, and what the containers **used**. Times are milliseconds since the Unix epoch. Names, tags and
//! diagnostics are text that users wrote, and are not escaped.

mod amounts;
mod application;
mod cluster;
mod json;
mod query;
pub mod show;
mod usage;

pub use self::amounts::{
    Amounts, ByResource, Load, MEMORY_NAME, Note, NoteKind, ResourceLoad, VCORES_NAME, is_measurable,
};
pub use self::application::{
    Application, ApplicationDetail, Container, ContainerCounts, Exit, SizeAdvice, SizeGroup, WaitReason,
};
pub use self::cluster::{ApplicationCounts, Cluster, Node, NodeCounts, Queue};
pub use self::query::{InvalidQuery, Query};
pub use self::usage::{ResourceHours, UsageReport, UsageRow};
