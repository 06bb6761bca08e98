//! What is asked, charged and used, and why they differ: for the pages, the metrics, `top` and `usage`.
//!
//! The core's thread only copies, in short slices. Sums and sentences are made elsewhere.

mod amounts;
mod application;
mod notes;
mod period;
mod question;
mod rules;
pub mod show;
mod snapshot;
mod types;
mod wait;

pub use self::amounts::{Amounts, ByResource, Figure, Load, MEMORY_NAME, VCORES_NAME, is_measurable};
pub use self::notes::{Note, NoteKind};
pub(crate) use self::question::serve;
pub use self::question::{BadQuestion, Question};
pub(crate) use self::snapshot::Cache;
pub use self::snapshot::Snapshot;
pub use self::types::*;
pub use self::wait::{WAIT_KINDS, Wait};
