//! A workload on Mohair's scheduler: played once with every check, and then again against the clock.

use std::collections::BTreeMap;
use std::hint::black_box;
use std::io;
use std::time::Duration;

use mohair_model::{ApplicationId, AttemptId, ContainerId, GPU, NodeId, Sourced, Timestamp, Unit};
use mohair_scheduler::policy::{Amount, Amounts, Calculator, Mode, Policy, QueuePolicy};
use mohair_scheduler::{AskRow, AttemptSpec, Decision, NodeSpec, Scheduler, Submission};

use crate::{GPUS, Heartbeat, Player, RunningContainer, Violation, Workload};

/// By then the cluster is full, and over a third of its first containers have been replaced.
pub const WARM_UP_MS: i64 = 5000;
const NODES_PER_RACK: usize = 40;

/// The calls of one play of a workload. Make it with [`new`](Self::new), and time it with [`measure`](Self::measure).
#[derive(Debug)]
pub struct Recording<'a> {
    workload: &'a Workload,
    warm_up: Stretch,
    timed: Vec<Stretch>,
    /// The scheduler of the first play. It is kept, or the second would reuse its memory and seem to need none.
    _first: Scheduler,
    /// How full the cluster was, on average over the timed beats.
    pub fill: f64,
    /// How many containers were running at the end, and how many waiting.
    pub running: usize,
    pub waiting: usize,
}

#[derive(Clone, Debug)]
pub struct Measurement {
    /// Allocations for each second of CPU time, in each stretch, from the slowest to the fastest.
    pub rates: Vec<f64>,
    /// What the scheduler added to the resident size of the process.
    pub memory_bytes: u64,
}

#[derive(Debug, Default)]
struct Stretch {
    calls: Vec<(Timestamp, Call)>,
    grants: usize,
}

#[derive(Debug)]
enum Call {
    Release(Vec<ContainerId>),
    Ask(AttemptId, Vec<AskRow>),
}

impl Workload {
    /// The CapacityScheduler with the dominant calculator, where only the user limits hold anybody back.
    pub fn policy(&self) -> Policy {
        let mut policy = Policy::capacity(self.queue("root", 100.0, &self.scale.fan_out));
        if self.total.get(GPUS) > 0 {
            policy.types.add(GPU, Unit::NONE).expect("it is the first type added");
        }
        policy.sizing.maximum.clear();
        policy.sizing.shrink_to_nodes_after = Duration::ZERO;
        if let Mode::Capacity(rules) = &mut policy.mode {
            rules.calculator = Calculator::Dominant;
            rules.applications_max.value = u32::MAX;
        }
        policy
    }

    fn queue(&self, path: &str, percent: f32, fan_out: &[usize]) -> QueuePolicy {
        let mut queue = QueuePolicy::capacity(path);
        queue.default_share().guarantee =
            Some(Sourced::default_of("capacity", Amounts::Uniform(Amount::Percent(percent))));
        queue.master_fraction = queue.master_fraction.map(|fraction| fraction.map(|_| 1.0));
        if let Some(users) = &mut queue.users {
            users.factor.value = self.user_limit_factor;
            users.percent_min.value = self.user_percent_min;
        }
        if let Some((&count, below)) = fan_out.split_first() {
            let letter = ["c", "b", "a"][below.len()];
            let child = |number| self.queue(&format!("{path}.{letter}{number}"), 100.0 / count as f32, below);
            queue.children = (0..count).map(child).collect();
        }
        queue
    }

    pub fn node_spec(&self, node: usize) -> NodeSpec {
        NodeSpec {
            id: NodeId::new(&format!("node{node}"), 8041),
            rack: format!("/rack{}", node / NODES_PER_RACK),
            capacity: self.nodes[node].clone(),
            label: String::new(),
        }
    }

    /// The submission of one application, with an unmanaged master.
    pub fn submission(&self, application: usize) -> Submission {
        let app = &self.applications[application];
        Submission::new(
            attempt(application).application,
            &format!("user{}", app.user),
            &self.scale.path(app.leaf),
        )
    }

    /// A scheduler with every node and application, in which nothing has been asked for yet.
    pub fn scheduler(&self) -> Scheduler {
        let mut scheduler = Scheduler::new(self.policy(), 0, Timestamp(0));
        (0..self.nodes.len()).for_each(|node| scheduler.add_node(self.node_spec(node)));
        for application in 0..self.applications.len() {
            scheduler.admit(&self.submission(application)).expect("its queue exists and has room");
            scheduler.start_attempt(&AttemptSpec::new(attempt(application)));
        }
        scheduler
    }

    fn call(&self, beat: Heartbeat) -> Call {
        match beat {
            Heartbeat::Node { ended, .. } => Call::Release(
                ended.iter().map(|held| attempt(held.application).container(0, held.number)).collect(),
            ),
            Heartbeat::Master { application, waiting } => {
                let demands = &self.applications[application].demands;
                let row = |(index, count): (usize, u32)| {
                    AskRow::anywhere(index as i32, demands[index].size.clone(), count)
                };
                Call::Ask(attempt(application), waiting.into_iter().map(row).collect())
            }
        }
    }
}

fn attempt(application: usize) -> AttemptId {
    ApplicationId { cluster_timestamp: 1_700_000_000_000, sequence: application as i32 + 1 }.attempt(1)
}

impl Call {
    /// What the ResourceManager does for a heartbeat: it schedules after each, and tells a master its headroom.
    fn make(&self, scheduler: &mut Scheduler, now: Timestamp, decisions: &mut Vec<Decision>) {
        match self {
            Self::Release(containers) => {
                containers.iter().for_each(|&container| scheduler.release(container))
            }
            Self::Ask(attempt, rows) => scheduler.ask(*attempt, rows).expect("some node can hold each size"),
        }
        scheduler.schedule(now, decisions);
        if let Self::Ask(attempt, _) = self {
            black_box(scheduler.headroom(attempt.application));
        }
    }
}

impl<'a> Recording<'a> {
    /// Plays the warm-up, and then `stretches` of `grants` allocations each.
    pub fn new(workload: &'a Workload, stretches: usize, grants: usize) -> Result<Self, Violation> {
        let mut scheduler = workload.scheduler();
        let mut player = Player::new(workload, 1);
        let nodes: BTreeMap<_, _> =
            (0..workload.nodes.len()).map(|node| (workload.node_spec(node).id, node)).collect();
        let mut play = |player: &mut Player<'_>, stretch: &mut Stretch| {
            let call = workload.call(player.next_nonempty_beat());
            let mut decisions = Vec::new();
            let now = Timestamp(player.elapsed_ms());
            call.make(&mut scheduler, now, &mut decisions);
            stretch.calls.push((now, call));
            decisions.iter().try_for_each(|decision| {
                let Decision::Granted(grant, _) = decision else { return Ok(()) };
                stretch.grants += 1;
                let held = RunningContainer {
                    application: grant.id.application().sequence as usize - 1,
                    demand: grant.priority as usize,
                    node: nodes[&grant.node],
                    number: grant.id.number,
                };
                player.granted(held, &grant.size.charged)
            })
        };
        let mut warm_up = Stretch::default();
        let mut fills = 0.0;
        while player.elapsed_ms() < WARM_UP_MS {
            play(&mut player, &mut warm_up)?;
        }
        let mut timed = Vec::from_iter((0..stretches).map(|_| Stretch::default()));
        for stretch in &mut timed {
            while stretch.grants < grants {
                play(&mut player, stretch)?;
                fills += player.fill();
            }
        }
        let fill = fills / timed.iter().map(|stretch| stretch.calls.len()).sum::<usize>() as f64;
        let running = player.containers_running();
        let waiting = player.containers_waiting();
        Ok(Self { workload, warm_up, timed, _first: scheduler, fill, running, waiting })
    }

    /// Makes the same calls on a new scheduler. It decides as the first did, since it is a value.
    pub fn measure(&self) -> io::Result<Measurement> {
        let resident_before = resident_bytes()?;
        let mut scheduler = self.workload.scheduler();
        self.warm_up.replay(&mut scheduler);
        let mut rates = Vec::new();
        for stretch in &self.timed {
            rates.push(stretch.grants as f64 / stretch.time(&mut scheduler)?.as_secs_f64());
        }
        rates.sort_by(f64::total_cmp);
        Ok(Measurement { rates, memory_bytes: resident_bytes()?.saturating_sub(resident_before) })
    }
}

impl Stretch {
    /// This is never inlined, so that a profiler can tell the timed calls from the rest.
    #[inline(never)]
    fn time(&self, scheduler: &mut Scheduler) -> io::Result<Duration> {
        let started = thread_time()?;
        self.replay(scheduler);
        Ok(thread_time()? - started)
    }

    fn replay(&self, scheduler: &mut Scheduler) {
        let mut decisions = Vec::new();
        let mut grants = 0;
        for (now, call) in &self.calls {
            call.make(scheduler, *now, &mut decisions);
            grants +=
                decisions.drain(..).filter(|decision| matches!(decision, Decision::Granted(_, _))).count();
        }
        assert_eq!(grants, self.grants, "the same calls must bring the same grants");
    }
}

/// The CPU time of this thread so far.
pub fn thread_time() -> io::Result<Duration> {
    // The kernel adds to the count only when it schedules.
    std::thread::yield_now();
    Ok(Duration::from_nanos(number_after("/proc/thread-self/schedstat", "")?))
}

fn resident_bytes() -> io::Result<u64> {
    Ok(number_after("/proc/self/status", "VmRSS:")? * 1024)
}

fn number_after(path: &str, label: &str) -> io::Result<u64> {
    let text = std::fs::read_to_string(path)?;
    let number = text.split_once(label).and_then(|(_, rest)| rest.split_whitespace().next()?.parse().ok());
    number.ok_or_else(|| io::Error::other(format!("{path} lacks the expected number")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Mix, Pace, Scale};

    #[test]
    fn the_scheduler_keeps_a_tiny_cluster_nine_tenths_full_at_either_pace() {
        for pace in [Pace::Heartbeats, Pace::Singly] {
            let workload = Workload::new(Scale::TINY, &Mix::batch(), pace, 1);
            let recording = Recording::new(&workload, 2, 1000).unwrap();
            assert!((0.87..0.93).contains(&recording.fill), "{pace:?} gives {}", recording.fill);
            assert_eq!(recording.measure().unwrap().rates.len(), 2);
        }
    }
}
