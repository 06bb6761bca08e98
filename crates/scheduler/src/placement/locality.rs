//! Delay scheduling: an ask waits a while for the hosts that it names, and then for its racks.

use std::sync::Arc;
use std::time::Duration;

use mohair_model::Timestamp;

use crate::apps::{App, Ask, LocalityLevel};
use crate::nodes::Node;
use crate::policy::Wait;
use crate::state::SchedulerState;

/// How far an ask will go for a node by now.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Allowance {
    pub level: LocalityLevel,
    /// When the ask will next go farther, if it ever will.
    pub widens_at: Option<Timestamp>,
}

/// How near a node is to the places that an ask names, or `None` if the ask will never take it.
pub(crate) fn level_of(ask: &Ask, node: &Node) -> Option<LocalityLevel> {
    let places = ask.places();
    if places.hosts.contains_key(&node.id.host) || places.hosts.contains_key(&node.address) {
        return Some(LocalityLevel::Host);
    }
    match places.racks.get(&node.rack) {
        Some(row) => row.relaxed.then_some(LocalityLevel::Rack),
        None => ask.relaxed.then_some(LocalityLevel::Anywhere),
    }
}

/// The members of a gang do not wait for locality, because each would hold up the others.
pub(crate) fn allowance(state: &SchedulerState, app: &App, ask: &Ask) -> Allowance {
    if ask.names_places() && app.forming_gang().is_none() {
        let since = ask.places().waiting_since.unwrap_or(state.now);
        let [before_rack, before_any] = delays(state, ask);
        for (level, widens_at) in
            [(LocalityLevel::Host, since + before_rack), (LocalityLevel::Rack, since + before_any)]
        {
            if state.now < widens_at {
                return Allowance { level, widens_at: Some(widens_at) };
            }
        }
    }
    Allowance { level: LocalityLevel::Anywhere, widens_at: None }
}

/// How long an ask waits before it takes any node of its racks, and before it takes any node at all.
fn delays(state: &SchedulerState, ask: &Ask) -> [Duration; 2] {
    let settings = &state.config.policy.locality;
    // There is no point in waiting for places that are not in the cluster.
    let exists = |place: &Arc<str>| !state.nodes.at_place(place).is_empty();
    let knows_host = ask.places().hosts.keys().any(exists);
    let knows_any = knows_host || ask.places().racks.keys().any(exists);
    let for_host = if knows_host { duration(state, ask, settings.host_wait.value) } else { Duration::ZERO };
    let for_any = match settings.rack_wait.value {
        _ if !knows_any => Duration::ZERO,
        // Capacity's `node-locality-delay` at 0 switches off both waits.
        Wait::ByAskSize if settings.host_wait.value == Wait::Offers(0) => Duration::ZERO,
        Wait::ByAskSize => duration(state, ask, Wait::ByAskSize),
        further => for_host.saturating_add(duration(state, ask, further)),
    };
    [for_host.min(for_any), for_any]
}

/// Turns a number of missed offers into a time, as if every node made one offer in each heartbeat interval.
fn duration(state: &SchedulerState, ask: &Ask, wait: Wait) -> Duration {
    let nodes = f64::from(state.nodes.partition(ask.partition).node_count.max(1));
    let heartbeats = match wait {
        Wait::Time(time) => return time,
        Wait::Offers(offers) => (f64::from(offers) / nodes).min(1.0),
        Wait::FractionOfNodes(fraction) => f64::from(fraction).clamp(0.0, 1.0),
        Wait::ByAskSize => {
            let spread = (ask.places().len() as f64 / nodes).min(1.0);
            (f64::from(ask.count) * spread / nodes).min(1.0)
        }
    };
    let seconds = state.config.policy.locality.heartbeat.as_secs_f64() * heartbeats;
    Duration::try_from_secs_f64(seconds).unwrap_or_default()
}
