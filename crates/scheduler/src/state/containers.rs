//! Containers, from their grant to their release.

use std::sync::Arc;

use mohair_model::{Allocation, ContainerId, ContainerSize, Resources};

use super::{AppKey, AskKey, Column, Container, Fate, NodeKey, Purpose, Scheduler};
use crate::index::ClassSet;
use crate::{AskError, Decision};

impl Scheduler {
    /// Frees a container's space. Call it once its node has reported it empty. Repeats do nothing.
    pub fn release(&mut self, id: ContainerId) {
        let app = self.app_keys.get(&id.application()).copied();
        let Some((app, container)) = app.and_then(|app| Some((app, self.remove_container(app, id)?))) else {
            return self.release_stray(id);
        };
        self.nodes[container.node].recent_releases += 1;
        self.freed_room_on(container.node);
        if container.fate != Fate::Running {
            self.review_claims();
        }
        self.unpark(app);
        self.forget_if_done(app);
    }

    fn release_stray(&mut self, id: ContainerId) {
        if let Some((node, size)) = self.strays.remove(&id) {
            self.nodes[node].edit(|node| node.strays -= 1);
            self.occupy(node, &size.times(-1));
            self.freed_room_on(node);
        }
    }

    /// Charges a container that was granted before a restart, whether or not it fits.
    /// Call it after the application has been admitted and its attempt resumed.
    pub fn restore(&mut self, restored: &Allocation) {
        let id = restored.id;
        let Some(&node) = self.node_keys.get(&restored.node) else { return };
        if self.locate(id).is_some() || self.strays.contains_key(&id) {
            return;
        }
        let size = self.known_amounts(&restored.size.charged);
        let Some(&app) = self.app_keys.get(&id.application()) else {
            self.occupy(node, &size);
            self.nodes[node].edit(|node| node.strays += 1);
            self.strays.insert(id, (node, size));
            return;
        };
        self.add_container(app, id, node, size, restored.is_master);
        if !restored.is_master && self.apps[app].gang.is_some() {
            // A worker shows that the gang has already started.
            self.cancel_reservations_of(app);
            self.finish_gang(app);
        }
        let app = &mut self.apps[app];
        if id.attempt == app.attempt && id.epoch() == i64::from(self.epoch) {
            app.containers_issued = app.containers_issued.max(id.sequence());
        }
    }

    /// Asks for a new size, replacing any earlier request. [`Decision::Resized`] follows: at once for a
    /// smaller size, and for a larger one when its node and its queue have room.
    pub fn resize(&mut self, id: ContainerId, asked: &Resources) -> Result<(), AskError> {
        let has_attempt = |&(app, _): &(AppKey, Container)| self.apps[app].has_attempt();
        let (app, container) = self.locate(id).filter(has_attempt).ok_or(AskError::UnknownContainer(id))?;
        let purpose = if container.is_master { Purpose::Master } else { Purpose::Worker };
        let (size, node) = (self.size_for(&self.apps[app], purpose, asked)?, container.node);
        if size.charged.fits_in(&container.size) {
            self.cancel_growth(app, id);
            self.set_size(app, id, Arc::new(size));
            self.freed_room_on(node);
            self.unpark(app);
        } else if container.size.fits_in(&size.charged) {
            self.check_fits_node(&size.charged, &self.nodes[node].capacity)?;
            let key = AskKey::of_growth(id);
            self.open_ask(app, key, size, self.nodes[node].partition);
            self.edit_ask(app, key, |ask| ask.count = 1);
        } else {
            return Err(AskError::MixedResize(id));
        }
        Ok(())
    }

    fn locate(&self, id: ContainerId) -> Option<(AppKey, Container)> {
        let app = *self.app_keys.get(&id.application())?;
        Some((app, self.find_container(&self.apps[app], id)?))
    }

    pub(super) fn cancel_growth(&mut self, app: AppKey, id: ContainerId) {
        if self.apps[app].growths > 0 {
            self.close_ask(app, AskKey::of_growth(id));
        }
    }

    pub(crate) fn set_size(&mut self, app: AppKey, id: ContainerId, size: Arc<ContainerSize>) {
        let Some(before) = self.unstore(app, id) else { return };
        self.post_container(app, &before, -1);
        let after = Container { size: size.charged.clone(), ..before };
        self.post_container(app, &after, 1);
        self.store(app, id, &after);
        self.decisions.push(Decision::Resized { container: id, size });
    }

    pub(crate) fn add_container(
        &mut self,
        app: AppKey,
        id: ContainerId,
        node: NodeKey,
        size: Resources,
        is_master: bool,
    ) {
        let container = Container { node, size, is_master, fate: Fate::Running };
        self.store(app, id, &container);
        self.post_container(app, &container, 1);
    }

    pub(crate) fn remove_container(&mut self, app: AppKey, id: ContainerId) -> Option<Container> {
        self.cancel_growth(app, id);
        let container = self.unstore(app, id)?;
        self.post_container(app, &container, -1);
        Some(container)
    }

    /// Adds a container to every total that counts it, or takes it away.
    pub(super) fn post_container(&mut self, app: AppKey, container: &Container, sign: i32) {
        let (size, node) = (&container.size, &self.nodes[container.node]);
        let amount = if sign > 0 { size } else { &size.map(i64::wrapping_neg) };
        let part = node.partition;
        if container.is_master || container.fate != Fate::Running || self.apps[app].options.limits_nodes() {
            self.post_particulars(app, container, sign);
        }
        self.occupy(container.node, amount);
        self.post(app, part, Column::Used, amount);
    }

    /// The totals that count only some containers.
    fn post_particulars(&mut self, app_key: AppKey, container: &Container, sign: i32) {
        let &Container { node: node_key, ref size, is_master, fate } = container;
        let (app, node) = (&mut self.apps[app_key], &mut self.nodes[node_key]);
        let (amount, part) = (size.times(sign.into()), node.partition);
        if is_master {
            node.edit(|node| node.masters += &amount);
            node.attainable_sizes = ClassSet::NONE;
        } else if app.options.limits_nodes() {
            let (held, count) = app.per_node.entry(node_key).or_default();
            *held += &amount;
            *count = count.saturating_add_signed(sign);
            if *count == 0 {
                app.per_node.remove(&node_key);
            }
        }
        if fate != Fate::Running {
            node.edit(|node| node.leaving += &amount);
            self.post(app_key, part, Column::Leaving, &amount);
        }
    }
}
