//! Adds everything up again from the containers, asks and reservations, and compares it with the running totals.

use std::collections::BTreeMap;
use std::fmt::Debug;

use mohair_model::Resources;

use crate::index::Sizes;
use crate::state::{App, AppKey, Books, Column, Fate, NodeKey, Part, Phase, Purpose, QueueKey, Scheduler};

fn same<T: PartialEq + Debug>(what: impl Debug, kept: T, recounted: T) -> Result<(), String> {
    if kept == recounted {
        Ok(())
    } else {
        Err(format!("{what:?}: {kept:?} is kept, but a recount gives {recounted:?}"))
    }
}

fn sum<'a>(amounts: impl IntoIterator<Item = &'a Resources>) -> Resources {
    amounts.into_iter().fold(Resources::ZERO, |sum, amount| &sum + amount)
}

impl Scheduler {
    /// Recounts what about `budget` containers hold, going on from where the last call stopped.
    pub fn audit(&mut self, budget: usize) -> Result<(), String> {
        self.audits += 1;
        let round = self.audits;
        let slices = (self.nodes.len() + self.kinds.references()) / budget.max(1) + 1;
        for (key, node) in self.nodes.iter().skip((round % slices as u64) as usize).step_by(slices) {
            let sizes = Vec::from_iter(
                self.containers_on(key).into_iter().map(|(app, id)| self.container(app, id).size),
            );
            let strays = self.strays.values().filter(|(at, _)| *at == key).map(|(_, size)| size);
            same((&node.id, "used"), &node.used, &sum(sizes.iter().chain(strays)))?;
        }
        Ok(())
    }

    /// Checks the books and the indexes, after a call of [`schedule`](Self::schedule). It is slow, and meant for tests.
    pub fn check_invariants(&self) -> Result<(), String> {
        self.nodes.keys().try_for_each(|node| self.check_node(node))?;
        for (part, partition) in self.partitions.iter().enumerate() {
            let nodes = || self.nodes.values().filter(|node| node.partition == part && node.is_usable());
            let (_, total) = partition.add_up_nodes();
            if self.agenda.uncounted_nodes.is_empty() {
                same((&partition.label, "counted"), &partition.total, &total)?;
            }
            same((&partition.label, "total"), &total, &sum(nodes().map(|node| &node.capacity)))?;
            same((&partition.label, "used"), &partition.used, &sum(nodes().map(|node| &node.used)))?;
            self.apps.iter().try_for_each(|(key, app)| self.check_seat(key, app, part))?;
            self.queues.keys().try_for_each(|queue| self.check_lane(queue, part))?;
        }
        same(
            "containers of all kinds",
            self.kinds.references(),
            self.apps.values().map(|app| app.containers.len()).sum(),
        )?;
        let asks = self.apps.values().flat_map(|app| app.asks.values());
        same("open asks", self.open_asks as usize, asks.filter(|ask| ask.count > 0).count())?;
        let lanes = self.queues.values().flat_map(|queue| queue.lanes.iter());
        same("rooms held", self.rooms_held as usize, lanes.filter(|lane| lane.held_for.is_some()).count())?;
        let mut running = BTreeMap::new();
        for app in self.apps.values().filter(|app| app.is_running()) {
            *running.entry(app.user_name.clone()).or_insert(0) += 1;
        }
        same("running applications by user", &self.running_by_user, &running)
    }

    fn check_node(&self, key: NodeKey) -> Result<(), String> {
        let node = &self.nodes[key];
        let all = self.apps.values().flat_map(|app| self.containers_of(app));
        let here = Vec::from_iter(all.filter(|(_, container)| container.node == key));
        let containers = || here.iter().map(|(_, container)| container);
        let strays = self.strays.values().filter(|(at, _)| *at == key).map(|(_, size)| size);
        let reserved = self.reservations.values().filter(|reservation| reservation.node == key);
        same((&node.id, "containers"), node.tenants.len(), containers().count())?;
        same((&node.id, "listed containers"), self.containers_on(key).len(), here.len())?;
        same((&node.id, "strays"), node.details().strays as usize, strays.clone().count())?;
        same(
            (&node.id, "used"),
            &node.used,
            &sum(containers().map(|container| &container.size).chain(strays)),
        )?;
        same(
            (&node.id, "masters"),
            &node.details().masters,
            &sum(containers().filter(|c| c.is_master).map(|c| &c.size)),
        )?;
        same(
            (&node.id, "leaving"),
            &node.details().leaving,
            &sum(containers().filter(|c| c.fate != Fate::Running).map(|c| &c.size)),
        )?;
        same(
            (&node.id, "reserved"),
            &node.details().reserved,
            &sum(reserved.map(|found| &self.apps[found.app].asks[&found.key].shape.need)),
        )?;
        same(
            (&node.id, "offer"),
            self.offers.sizes_at(node.slot),
            if node.takes_containers() {
                self.offer(node, self.classes.fitting(&node.attainable()))
            } else {
                Sizes::NONE
            },
        )?;
        let is_warned = containers().any(|container| matches!(container.fate, Fate::Warned { .. }));
        same((&node.id, "warnings without a claim"), is_warned && self.takers_on(key).next().is_none(), false)
    }

    fn check_seat(&self, key: AppKey, app: &App, part: Part) -> Result<(), String> {
        let (seat, mut books) = (&app.seats[part], Books::default());
        let containers = self.containers_of(app).into_iter().map(|(_, container)| container);
        for container in containers.filter(|container| self.nodes[container.node].partition == part) {
            books.add(Column::Used, &container.size);
            books.add(Column::Leaving, &container.size.times((container.fate != Fate::Running).into()));
        }
        for (&ask_key, ask) in app.asks.iter().filter(|(_, ask)| ask.partition == part) {
            let own = || self.reservations.values().filter(|own| (own.app, own.key) == (key, ask_key));
            same((app.id, ask_key, "reserved"), ask.reserved, (own().count() as u32).min(ask.count))?;
            let is_orphan = ask_key.purpose == Purpose::Growth && self.growing(app, ask_key).is_none();
            let is_lost = (ask.parked || ask.parked_borrowing) && !self.picky.contains_key(&(key, ask_key));
            same((app.id, ask_key, "orphaned or lost"), (is_orphan, is_lost), (false, false))?;
            books.add(Column::Reserved, &ask.shape.charge.times(ask.reserved.into()));
            books.add(
                Column::Claimed,
                &ask.shape.charge.times(own().filter(|own| own.is_claim).count() as i64),
            );
        }
        if app.phase == Phase::Active && part == app.home {
            books.add(Column::Masters, &seat.books[Column::Masters]);
        }
        Column::ALL
            .into_iter()
            .try_for_each(|column| same((app.id, column), &seat.books[column], &books[column]))?;
        same((app.id, "pending memory"), seat.pending_mb, app.pending(part).memory_mb())?;
        let growths = app.asks.iter().filter(|(key, _)| key.purpose == Purpose::Growth);
        same((app.id, "growths"), app.growths as usize, growths.count())?;
        let must_be_listed = app.is_asker || (app.phase == Phase::Active && app.open_asks > 0);
        same((app.id, "among the askers"), self.queues[app.leaf].askers.contains(&key), must_be_listed)?;
        let wanted =
            app.asks.values().filter(|ask| ask.partition == part && ask.is_wanted()).map(|ask| ask.class);
        same((app.id, "wanted"), seat.wanted.set(), wanted.collect())?;
        same(
            (app.id, "published"),
            self.lane(app.leaf, part).waiting.sizes_at(seat.slot),
            self.wants(app, part),
        )
    }

    fn check_lane(&self, key: QueueKey, part: Part) -> Result<(), String> {
        let (queue, lane) = (&self.queues[key], self.lane(key, part));
        let apps = || self.apps.values().filter(|app| self.lineage(app.leaf).any(|above| above == key));
        let count = |counts: fn(&App) -> bool| apps().filter(|app| counts(app)).count() as u32;
        let recounted = [
            count(|_| true),
            count(|app| !app.is_removed()),
            count(App::is_running),
            count(|app| app.phase == Phase::Active),
        ];
        same(
            (&queue.path, "applications"),
            [queue.residents, queue.admitted, queue.running, queue.active],
            recounted,
        )?;
        for column in Column::ALL {
            same(
                (&queue.path, column),
                &lane.books[column],
                &sum(apps().map(|app| &app.seats[part].books[column])),
            )?;
        }
        let pending = Vec::from_iter(apps().map(|app| app.pending(part)));
        same((&queue.path, "pending"), self.pending_in(key, part), sum(&pending))?;
        let mut active_use = Resources::ZERO;
        for (name, &user_key) in &queue.users {
            let (user, own) = (&self.users[user_key], || apps().filter(|app| app.user == user_key));
            for column in Column::ALL {
                same(
                    (name, column),
                    &user.seats[part].books[column],
                    &sum(own().map(|app| &app.seats[part].books[column])),
                )?;
            }
            let is_asking = own().flat_map(|app| app.asks.values()).any(|ask| ask.count > 0);
            same((name, "active"), user.is_active, is_asking && own().any(|app| app.phase == Phase::Active))?;
            active_use += &user.seats[part].books.taken().times(user.is_active.into());
        }
        same((&queue.path, "use by active users"), &lane.active_use, &active_use)?;
        let published = queue.parent.map(|parent| self.lane(parent, part).waiting.sizes_at(lane.slot));
        let wants = lane.waiting.sizes().within(self.admits(lane));
        same((&queue.path, "published"), published.unwrap_or(wants), wants)?;
        let could_be_served =
            queue.parent.is_none() && self.hold.is_none() && wants.meets(self.offers.sizes(part));
        same((&queue.path, "left unserved"), if could_be_served { wants } else { Sizes::NONE }, Sizes::NONE)
    }
}
