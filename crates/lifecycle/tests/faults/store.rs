//! What outlives a ResourceManager, and the writer that takes its time to get it there.

use std::collections::{BTreeMap, BTreeSet};

use mohair_lifecycle::Application;
use mohair_model::{ApplicationId, NodeId};

use crate::network::{Event, Network};
use crate::plan::Flaw;

#[derive(Default)]
pub struct Store {
    pub applications: BTreeMap<ApplicationId, Application>,
    pub nodes: BTreeSet<NodeId>,
    pub history: BTreeMap<ApplicationId, Application>,
    /// The only run that may write.
    pub owner: usize,
    pub slow_until: i64,
}

pub enum Change {
    Application(ApplicationId, Option<Box<Application>>),
    /// A node, with whether it is registered.
    Node(NodeId, bool),
}

/// Writes changes in group commits. A mark is a point in the order of changes, which an answer can wait for.
#[derive(Default)]
pub struct Writer {
    pub mark: u64,
    pub written: u64,
    gathered: Vec<Change>,
    under_way: Option<(u64, Vec<Change>)>,
}

impl Writer {
    pub fn put(&mut self, change: Change) {
        self.gathered.push(change);
    }

    /// Begins a commit if one is awaited, or `is_time` for changes that nobody waits for.
    pub fn write(&mut self, run: usize, is_time: bool, store: &Store, net: &mut Network) {
        if self.under_way.is_none() && (self.written < self.mark || is_time && !self.gathered.is_empty()) {
            self.under_way = Some((self.mark, std::mem::take(&mut self.gathered)));
            let delay = net.rng.i64(1..if net.now < store.slow_until { 6000 } else { 400 });
            net.after(delay, Event::Written(run));
        }
    }

    /// A commit is whole or not at all. It may outlive its process, but not the start of the next run.
    pub fn land(&mut self, run: usize, store: &mut Store, net: &Network) {
        let may_write = store.owner == run || net.flaw == Some(Flaw::HasNoFence);
        let Some((mark, changes)) = self.under_way.take_if(|_| may_write) else { return };
        self.written = mark;
        for change in changes {
            match change {
                Change::Application(id, Some(app)) => _ = store.applications.insert(id, *app),
                Change::Application(id, None) => _ = store.applications.remove(&id),
                Change::Node(id, true) => _ = store.nodes.insert(id),
                Change::Node(id, false) => _ = store.nodes.remove(&id),
            }
        }
    }
}
