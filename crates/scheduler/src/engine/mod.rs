//! The decisions: which applications start, and what is granted, reserved or taken back.
//!
//! These are functions over the whole `SchedulerState`. Each module uses only those above it in this table.
//!
//! | Module | Job |
//! |---|---|
//! | [`refresh`] | Brings limits, ranks and indexes up to date after changes |
//! | [`activation`] | Starts attempts, as the limits on running applications and on masters allow |
//! | [`reserve`] | Makes and cancels reservations |
//! | [`asks`] | Opens and closes asks |
//! | [`charges`] | Adds containers to every total, and takes them away |
//! | [`grant`] | Turns an ask into a container |
//! | [`gang`] | Grants containers together or not at all |
//! | [`preemption`] | Takes containers back |
//! | [`fulfil`] | Turns reservations into containers, and moves those that make no progress |
//! | [`shortcut`] | Finds the next ask cheaply when nobody competes with it |
//! | [`pass`] | The loop that finds whose turn it is, and calls all the others |

pub(crate) mod activation;
pub(crate) mod asks;
pub(crate) mod charges;
pub(crate) mod fulfil;
pub(crate) mod gang;
pub(crate) mod grant;
pub(crate) mod pass;
pub(crate) mod preemption;
pub(crate) mod refresh;
pub(crate) mod reserve;
mod shortcut;
