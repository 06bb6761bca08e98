//! The scheduler through its public API, one behaviour at a time, in virtual time.

mod admission;
mod lifecycle;
mod limits;
mod placement;
mod preemption;
mod rig;
mod scale;
mod what_if;
