//! Containers that are granted together or not at all.

use super::{grant, reserve};
use crate::WhatIf;
use crate::apps::{App, AskKey, FailedTry};
use crate::keys::{AppKey, NodeKey};
use crate::state::SchedulerState;

/// Grants an application's whole gang if it fits, and otherwise parks it until room is freed.
pub(crate) fn serve(state: &mut SchedulerState, key: AppKey) {
    match plan(state, &state.apps[key]) {
        Ok(members) => grant_all(state, key, members),
        Err(last_try) => state.apps.park_gang(key, last_try),
    }
}

/// Finds a node for each member in turn, under every limit that a lone container would meet.
/// The error is `None` if the attempt has yet to ask for the whole gang.
fn plan(state: &SchedulerState, app: &App) -> Result<Vec<(AskKey, NodeKey)>, Option<Box<FailedTry>>> {
    let size = app.gang.as_ref().map_or(0, |gang| gang.size);
    if app.workers_wanted() < size.into() {
        return Err(None);
    }
    let mut what_if = WhatIf::new(state);
    let mut members = Vec::new();
    let mut asks = app.worker_asks();
    while members.len() < size as usize
        && let Some((key, ask)) = asks.next()
    {
        let mut ask = ask.clone();
        while ask.count > 0 && members.len() < size as usize {
            match what_if.place_one(app, key, &mut ask) {
                Ok(node) => members.push((key, node)),
                Err(cause) => {
                    let placeable = members.len() as u32;
                    return Err(cause.map(|cause| Box::new(FailedTry { placeable, cause: *cause })));
                }
            }
        }
    }
    Ok(members)
}

/// Grants each member on its node.
pub(super) fn grant_all(state: &mut SchedulerState, app: AppKey, members: Vec<(AskKey, NodeKey)>) {
    end(state, app);
    for (key, node) in members {
        grant::grant(state, app, key, node);
    }
}

/// Gives up a gang's claims. From now on the attempt's containers are granted one by one.
pub(crate) fn end(state: &mut SchedulerState, app: AppKey) {
    if state.apps[app].gang.is_some() {
        reserve::cancel_all_of(state, app);
        state.apps.end_gang(app);
    }
}
