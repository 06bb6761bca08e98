//! When an application's record is stored, apart from changes of state, and when the application retires.

use std::time::Duration;

use mohair_model::ApplicationId;

use crate::effect::Effect;
use crate::state::ClusterState;
use crate::timers::Timer;

/// How long the usage of a live application may go unsaved.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(60);

/// Call this when an application's usage has changed. That happens too often to store it each time.
pub(crate) fn checkpoint_later(state: &mut ClusterState, id: ApplicationId) {
    state.timers.set_if_unset(Timer::Checkpoint(id), state.clock.uptime() + CHECKPOINT_INTERVAL);
}

pub(crate) fn checkpoint(state: &mut ClusterState, id: ApplicationId) {
    state.timers.cancel(&Timer::Checkpoint(id));
    state.effects.push(Effect::Checkpoint(id));
}

/// Call this when an application has ended, or has given something up since.
pub(crate) fn retire_if_done(state: &mut ClusterState, id: ApplicationId) {
    if state.applications.retire_if_done(id) {
        state.timers.cancel(&Timer::StartExpiry(id));
        checkpoint(state, id);
        state.effects.push(Effect::Retired);
    }
}
