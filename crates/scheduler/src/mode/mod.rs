//! Everything in which the CapacityScheduler and the FairScheduler differ.
//!
//! [`of`] is the only place that asks which of the two a policy is for. The differences that are plain values
//! become [`Conventions`](crate::config::Conventions), and those that are formulas are the methods of [`Sharing`].

mod capacity;
mod capacity_shares;
mod fair;
mod fair_shares;
mod sharing;

use std::sync::Arc;

pub(crate) use sharing::{Preemptor, Sharing, preempts_within, queue_ceiling};

use crate::config::Config;
use crate::policy::{Mode, Policy};

pub(crate) fn of(policy: &Policy) -> &dyn Sharing {
    match &policy.mode {
        Mode::Capacity(rules) => rules,
        Mode::Fair(rules) => &**rules,
    }
}

pub(crate) fn configure(policy: Policy) -> Arc<Config> {
    let conventions = of(&policy).conventions();
    Arc::new(Config::new(policy, conventions))
}
