//! Applications, their attempts and their asks.

mod app;
mod applications;
mod ask;
mod asks;
mod parking;
mod pending;
mod small_map;

pub(crate) use app::{App, FailedTry, NodeUsage, Phase};
pub(crate) use applications::{Applications, Vetted};
pub(crate) use ask::{Ask, AskKey, AskSize, LocalityLevel};
pub(crate) use asks::ASKS_MAX;
pub(crate) use parking::Parking;
pub(crate) use pending::{PendingApps, WaitList};
