//! Counts the core's running totals again from its containers, a little at a time, and reports any that differ.

use std::fmt::{Debug, Display};
use std::ops::Bound;
use std::time::Duration;

use mohair_model::{ApplicationId, NodeId, Resources, Uptime};

use crate::application::Application;
use crate::node::Node;
use crate::state::ClusterState;
use crate::timers::Timer;
use crate::usage::Load;

/// The audit runs one slice in this much uptime.
const SLICE_INTERVAL: Duration = Duration::from_millis(100);
/// A slice ends once it has visited this many containers, nodes and applications.
const SLICE_BUDGET: usize = 1000;
/// A recount cannot be split, since containers come and go between slices. The containers of an application with
/// more than this many are therefore recounted only with their nodes.
const RECOUNTED_CONTAINERS_MAX: usize = 10_000;

/// A running total or an index that no longer matches what it was made from. This is always a bug in the core.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Drift(String);

/// How far the periodic audit has got. It goes through all nodes, then all applications, and starts again.
#[derive(Debug, Default)]
pub(crate) struct Audit {
    due: Uptime,
    /// The last node and the last application that were checked in this pass.
    last_node: Option<NodeId>,
    last_application: Option<ApplicationId>,
}

impl Audit {
    /// Checks the next slice, here and in the scheduler, if one is due.
    pub fn run_slice(&mut self, state: &mut ClusterState) -> Result<(), Drift> {
        if state.clock.uptime() < self.due {
            return Ok(());
        }
        self.due = state.clock.uptime() + SLICE_INTERVAL;
        state.scheduler.audit(SLICE_BUDGET).map_err(Drift)?;
        let mut visited = 0;
        while visited < SLICE_BUDGET {
            if let Some((id, node)) = state.nodes.range(after(self.last_node.clone())).next() {
                self.last_node = Some(id.clone());
                visited += 1 + node.load.containers as usize;
                check_node(state, id, node)?;
            } else if let Some(app) = state.applications.range(after(self.last_application)).next() {
                self.last_application = Some(app.id());
                visited += 1;
                check_application(state, app)?;
                if app.containers().len() <= RECOUNTED_CONTAINERS_MAX {
                    visited += app.containers().len();
                    check_containers_of(state, app)?;
                }
            } else {
                self.last_node = None;
                self.last_application = None;
                break;
            }
        }
        Ok(())
    }
}

fn after<Id>(last: Option<Id>) -> (Bound<Id>, Bound<Id>) {
    (last.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded)
}

/// Checks everything at once, including what cannot be checked in slices.
pub(crate) fn check_all(state: &ClusterState) -> Result<(), Drift> {
    state.scheduler.check_invariants().map_err(Drift)?;
    for (id, node) in state.nodes.range(..) {
        check_node(state, id, node)?;
    }
    for app in state.applications.iter() {
        check_application(state, app)?;
        check_containers_of(state, app)?;
    }
    let on_nodes = state.nodes.range(..).map(|(_, node)| node.load.containers as usize).sum();
    let in_applications: usize = state.applications.iter().map(|app| app.containers().len()).sum();
    same(&"all nodes", "number of containers", on_nodes, in_applications)?;

    // A live application has at most four timers, a registered node one or two, and recovery two.
    let live_applications = state.applications.iter().count() - state.applications.retired().len();
    let timers_max = 4 * live_applications
        + state.nodes.registered_count()
        + state.nodes.all_set_aside().len()
        + 2 * usize::from(state.epoch > 0);
    require(state.timers.len() <= timers_max, || format!("timers leak: {:?}", state.timers))
}

fn check_node(state: &ClusterState, id: &NodeId, node: &Node) -> Result<(), Drift> {
    require(state.nodes.is_listed_by_state(id), || {
        format!("node {id} is {:?}, but not listed so", node.state)
    })?;

    let ids = state.container_ids_on(id);
    require(ids.is_sorted(), || format!("the containers of node {id} are out of order"))?;
    let containers = Vec::from_iter(ids.iter().filter_map(|&id| state.applications.container(id)));
    if let Some(other) =
        containers.iter().map(|container| &container.allocation).find(|other| other.node != *id)
    {
        return Err(Drift(format!("{} is on node {}, but is charged to node {id}", other.id, other.node)));
    }
    same(&format_args!("node {id}"), "usage", &node.load, &Load::of(containers))?;

    let Some(in_scheduler) = state.scheduler.node(id) else {
        return require(!node.state.is_active() && node.load == Load::default(), || {
            format!("node {id} is {:?} with {:?}, but the scheduler does not have it", node.state, node.load)
        });
    };
    require(node.state.is_active(), || format!("node {id} is {:?}, but the scheduler has it", node.state))?;
    let held = &node.load.charged;
    let charged = &in_scheduler.used;
    // The scheduler also charges a node's orphans, whose sizes only it knows. If the node reported absurd sizes,
    // their sum can wrap to below zero, which is no drift.
    let is_explained_by_orphans =
        !node.orphans.is_empty() && (held.fits_in(charged) || !Resources::ZERO.fits_in(charged));
    require(held == charged || is_explained_by_orphans, || {
        format!("node {id} holds {held:?}, but the scheduler charges it {charged:?}")
    })
}

/// The checks of an application that take the same time whatever its size.
fn check_application(state: &ClusterState, app: &Application) -> Result<(), Drift> {
    let id = app.id();
    same(&id, "number of containers", app.load.containers as usize, app.containers().len())?;
    let live = app.attempts.iter().filter(|attempt| !attempt.has_ended()).count();
    require(live == 1 || (live == 0 && app.state.is_final()), || format!("{id} has {live} live attempts"))?;
    let is_done = live == 0 && app.load.containers == 0;
    same(&id, "retirement", state.applications.is_retired(id), is_done)
}

fn check_containers_of(state: &ClusterState, app: &Application) -> Result<(), Drift> {
    let id = app.id();
    same(&id, "usage", &app.load, &Load::of(app.containers().unordered()))?;
    let has_ended = app.live_attempt().is_none();
    let expiry_due = state.timers.due(&Timer::StartExpiry(id));
    for container in app.containers().unordered() {
        let container_id = container.allocation.id;
        require(!has_ended || container.is_stopping(), || {
            format!("{id} has ended, but {container_id} goes on")
        })?;
        let is_timed =
            container.start_by().is_none_or(|start_by| expiry_due.is_some_and(|due| due <= start_by));
        require(is_timed, || format!("{container_id} has not started, and no timer will expire it"))?;
    }
    Ok(())
}

fn require(holds: bool, describe: impl FnOnce() -> String) -> Result<(), Drift> {
    if holds { Ok(()) } else { Err(Drift(describe())) }
}

fn same<T: PartialEq + Debug>(owner: &dyn Display, what: &str, kept: T, recounted: T) -> Result<(), Drift> {
    require(kept == recounted, || format!("the {what} of {owner} is kept as {kept:?}, but is {recounted:?}"))
}
