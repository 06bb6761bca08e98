//! What must hold between any two events.

use mohair_model::NodeState;

use crate::cluster::Timer;
use crate::container::Phase;
use crate::{Cluster, Container, Load};

fn require(holds: bool, fault: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(fault()) }
}

fn load_of<'a>(containers: impl Iterator<Item = &'a Container>) -> Load {
    let mut load = Load::default();
    containers.for_each(|container| load.post(container, 1));
    load
}

impl Cluster {
    /// Checks the books of nodes, applications and the scheduler against each other. For tests: it is slow.
    pub fn check_invariants(&self) -> Result<(), String> {
        self.scheduler.check_invariants()?;
        let containers = Vec::from_iter(self.applications().flat_map(|app| self.containers_of(app.id())));
        for (id, node) in self.nodes.iter() {
            let on_node = containers.iter().copied().filter(|container| container.allocation.node == *id);
            require(on_node.clone().map(|it| it.allocation.id).eq(self.container_ids_on(id)), || {
                format!("{id} lists others")
            })?;
            let is_listed = [self.absent.contains_key(id), self.unhealthy.contains(id)];
            require(is_listed == [NodeState::New, NodeState::Unhealthy].map(|it| it == node.state), || {
                format!("{id} is {:?}, and not counted so", node.state)
            })?;
            require(load_of(on_node) == node.load, || format!("{id} miscounts"))?;
            let (used, charged) = (&node.load.charged, self.scheduler.node(id).map(|books| books.used));
            let is_balanced = charged.as_ref().map_or(!node.state.is_active(), |charged| {
                charged == used || (!node.strays.is_empty() && used.fits_in(charged))
            });
            require(is_balanced, || format!("{id} holds {used:?} and is charged {charged:?}"))?;
            require(node.state.is_active() || used.is_zero(), || {
                format!("{id} is gone, but has containers")
            })?;
        }
        for (&id, app) in self.applications.iter() {
            require(load_of(self.containers_of(id)) == app.load, || format!("{id} miscounts"))?;
            let live = app.attempts.iter().filter(|attempt| !attempt.has_ended()).count();
            require(live == 1 || (live == 0 && app.state.is_final()), || {
                format!("{id} has {live} live attempts")
            })?;
            let is_cleared = self.containers_of(id).all(|container| container.is_stopping());
            require(live == 1 || is_cleared, || format!("{id} has ended, but its containers go on"))?;
            require(self.retired.contains(&id) == (live == 0 && app.load.containers == 0), || {
                format!("{id} is wrongly retired or not")
            })?;
        }
        for Container { allocation, phase, .. } in containers {
            let Phase::Acquired { start_by } = *phase else { continue };
            let application = allocation.id.application();
            let is_timed =
                |due| due <= start_by && self.timers.contains(&(due, Timer::Unstarted(application)));
            require(self.applications[&application].unstarted_due.is_some_and(is_timed), || {
                format!("{} never expires", allocation.id)
            })?;
        }
        let timers_max = self.registered_node_count()
            + 4 * (self.applications.len() - self.retired.len())
            + self.set_aside.len()
            + 2 * usize::from(self.epoch > 0);
        require(self.timers.len() <= timers_max, || format!("timers leak: {:?}", self.timers))
    }
}
