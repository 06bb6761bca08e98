//! Why an operation on aggregated logs failed.

use std::io;

use crate::location::Location;
use crate::store::StorePath;

#[derive(Debug, thiserror::Error)]
#[error("cannot {action} {location}: {cause}")]
pub struct LogError {
    action: &'static str,
    location: Location,
    pub cause: io::Error,
}

impl LogError {
    pub(super) fn new(action: &'static str, location: Location, cause: io::Error) -> Self {
        Self { action, location, cause }
    }

    /// A function for `map_err` that reports a failure to do `action` to `place`.
    pub(super) fn of(action: &'static str, place: &StorePath) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::new(action, place.location().clone(), cause)
    }
}
