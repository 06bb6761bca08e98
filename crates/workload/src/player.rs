//! Acts a workload's nodes and masters, and checks what a scheduler grants them.

use std::collections::{BTreeMap, VecDeque};

use fastrand::Rng;
use mohair_model::{MILLI, Resources};

use crate::plan::TURNOVER;
use crate::{Pace, Workload};

/// A running container. Applications, demands and nodes go by their index in the workload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RunningContainer {
    pub application: usize,
    pub demand: usize,
    pub node: usize,
    /// The scheduler's number for the container, within its application.
    pub number: i64,
}

/// The heartbeat of a node or a master.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Heartbeat {
    Node {
        node: usize,
        ended: Vec<RunningContainer>,
    },
    /// For each demand that has grown, how many containers it now waits for.
    Master {
        application: usize,
        waiting: Vec<(usize, u32)>,
    },
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Violation {
    #[error("{0:?} was not asked for")]
    NotAsked(RunningContainer),
    #[error("{0:?} was granted as {1:?}, which is not the size that was asked for")]
    WrongSize(RunningContainer, Resources),
    #[error("{0:?} overfills its node")]
    NodeOverfilled(RunningContainer),
    #[error("{0:?} went to a user who already held {1:.3} times their limit")]
    UserAboveLimit(RunningContainer, f64),
}

#[derive(Debug)]
pub struct Player<'a> {
    workload: &'a Workload,
    rng: Rng,
    /// Nodes and then masters, by number, in the order of their heartbeats within each second.
    order: Vec<usize>,
    turns: usize,
    due: VecDeque<Heartbeat>,
    running: Vec<Vec<RunningContainer>>,
    /// The counts of each application and demand.
    asks: Vec<Vec<AskCounts>>,
    used: Resources,
    used_on_node: Vec<Resources>,
    used_by_user: BTreeMap<(usize, usize), Resources>,
}

#[derive(Clone, Copy, Debug)]
struct AskCounts {
    /// How many containers the scheduler has been asked for.
    waiting: u32,
    /// How many more the master will ask for in its next heartbeat.
    unsent: u32,
}

impl<'a> Player<'a> {
    /// The cluster starts empty, and fills in the first second.
    pub fn new(workload: &'a Workload, seed: u64) -> Self {
        let nodes = workload.nodes.len();
        let mut rng = Rng::with_seed(seed);
        let mut order = Vec::from_iter(0..nodes + workload.applications.len());
        rng.shuffle(&mut order);
        let asks = workload.applications.iter().map(|app| {
            app.demands.iter().map(|demand| AskCounts { waiting: 0, unsent: demand.count }).collect()
        });
        Self {
            workload,
            rng,
            order,
            turns: 0,
            due: VecDeque::new(),
            running: vec![Vec::new(); nodes],
            asks: asks.collect(),
            used: Resources::ZERO,
            used_on_node: vec![Resources::ZERO; nodes],
            used_by_user: BTreeMap::new(),
        }
    }

    /// The time of the last beat.
    pub fn elapsed_ms(&self) -> i64 {
        (self.turns * 1000 / self.order.len()) as i64
    }

    /// How full the cluster is, in its scarcest resource.
    pub fn fill(&self) -> f64 {
        self.workload.share(&self.used)
    }

    pub fn containers_running(&self) -> usize {
        self.running.iter().map(Vec::len).sum()
    }

    pub fn containers_waiting(&self) -> usize {
        self.asks.iter().flatten().map(|ask| ask.waiting as usize).sum()
    }

    /// Returns the next heartbeat. Report the grants that it brings before taking another.
    pub fn next_beat(&mut self) -> Heartbeat {
        loop {
            match self.due.pop_front() {
                Some(Heartbeat::Node { node, ended }) => {
                    ended.iter().for_each(|held| self.end(held));
                    return Heartbeat::Node { node, ended };
                }
                Some(Heartbeat::Master { application, .. }) => {
                    return Heartbeat::Master { application, waiting: self.send_asks(application) };
                }
                None => self.take_turn(),
            }
        }
    }

    /// The next beat with an end or an ask in it. Hadoop's scheduler needs the others too, since it grants
    /// only when a node calls.
    pub fn next_nonempty_beat(&mut self) -> Heartbeat {
        loop {
            match self.next_beat() {
                Heartbeat::Node { ended, .. } if ended.is_empty() => {}
                Heartbeat::Master { waiting, .. } if waiting.is_empty() => {}
                beat => return beat,
            }
        }
    }

    /// Checks a grant, and records it.
    pub fn granted(&mut self, held: RunningContainer, size: &Resources) -> Result<(), Violation> {
        let app = &self.workload.applications[held.application];
        let of_user =
            self.used_by_user.get(&(app.leaf, app.user)).map_or(0.0, |used| self.workload.share(used));
        // Hadoop rounds a limit up to a whole minimum allocation, and lets the last container pass it.
        let rounding = self.workload.share(&Resources::new(1024, MILLI));
        if of_user > self.workload.user_cap() + rounding {
            return Err(Violation::UserAboveLimit(held, of_user / self.workload.user_cap()));
        }
        self.granted_as_reserved(held, size)
    }

    /// Checks and records a grant without a look at the user limit.
    ///
    /// Hadoop consults a user's limit when it reserves a node, and not again when the room is there.
    pub fn granted_as_reserved(&mut self, held: RunningContainer, size: &Resources) -> Result<(), Violation> {
        let app = &self.workload.applications[held.application];
        let ask = self.asks[held.application].get_mut(held.demand).filter(|ask| ask.waiting > 0);
        ask.ok_or(Violation::NotAsked(held))?.waiting -= 1;
        if *size != app.demands[held.demand].size {
            return Err(Violation::WrongSize(held, size.clone()));
        }
        self.charge(&held, size);
        if !self.used_on_node[held.node].fits_in(&self.workload.nodes[held.node]) {
            return Err(Violation::NodeOverfilled(held));
        }
        self.running[held.node].push(held);
        Ok(())
    }

    fn take_turn(&mut self) {
        let node = self.order[self.turns % self.order.len()];
        self.turns += 1;
        let master = |application| Heartbeat::Master { application, waiting: Vec::new() };
        let Some(running) = self.running.get_mut(node) else {
            return self.due.push_back(master(node - self.running.len()));
        };
        let ended: Vec<_> = running.extract_if(.., |_| self.rng.f64() < TURNOVER).collect();
        match self.workload.pace {
            Pace::Heartbeats => self.due.push_back(Heartbeat::Node { node, ended }),
            Pace::Singly => {
                for held in ended {
                    self.due.extend([Heartbeat::Node { node, ended: vec![held] }, master(held.application)]);
                }
            }
        }
    }

    fn end(&mut self, held: &RunningContainer) {
        self.asks[held.application][held.demand].unsent += 1;
        self.charge(held, &self.workload.applications[held.application].demands[held.demand].size.times(-1));
    }

    fn send_asks(&mut self, application: usize) -> Vec<(usize, u32)> {
        let grown = self.asks[application].iter_mut().enumerate().filter(|(_, ask)| ask.unsent > 0);
        let send = |(demand, ask): (usize, &mut AskCounts)| {
            ask.waiting += std::mem::take(&mut ask.unsent);
            (demand, ask.waiting)
        };
        grown.map(send).collect()
    }

    fn charge(&mut self, held: &RunningContainer, amount: &Resources) {
        let app = &self.workload.applications[held.application];
        self.used += amount;
        self.used_on_node[held.node] += amount;
        *self.used_by_user.entry((app.leaf, app.user)).or_default() += amount;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Mix, Scale};

    /// Grants the first application's first demand again and again, on the nodes that `node_of` gives.
    fn first_violation(count: u32, size: Option<Resources>, node_of: fn(usize) -> usize) -> Violation {
        let mut workload = Workload::new(Scale::TINY, &Mix::batch(), Pace::Heartbeats, 1);
        workload.applications[0].demands[0].count = count;
        let size = size.unwrap_or(workload.applications[0].demands[0].size.clone());
        let mut player = Player::new(&workload, 1);
        while !matches!(player.next_beat(), Heartbeat::Master { application: 0, .. }) {}
        let held = |number| RunningContainer {
            application: 0,
            demand: 0,
            node: node_of(number),
            number: number as i64,
        };
        (0..).find_map(|number| player.granted(held(number), &size).err()).unwrap()
    }

    #[test]
    fn every_kind_of_wrong_grant_is_noticed() {
        assert!(matches!(
            first_violation(2, None, |_| 0),
            Violation::NotAsked(RunningContainer { number: 2, .. })
        ));
        assert!(matches!(first_violation(2, Some(Resources::ZERO), |_| 0), Violation::WrongSize(..)));
        assert!(matches!(first_violation(9999, None, |_| 0), Violation::NodeOverfilled(_)));
        assert!(matches!(first_violation(9999, None, |number| number % 100), Violation::UserAboveLimit(..)));
    }
}
