//! A small cluster that checks the scheduler's invariants after every step.

use std::time::Duration;

use mohair_model::{
    Allocation, ApplicationId, ContainerId, GPU, MILLI, NodeId, Resources, Sourced, Timestamp, Unit,
};
use mohair_scheduler::policy::{Amount, Amounts, Calculator, Mode, Policy, QueuePolicy};
use mohair_scheduler::{AskRow, AttemptSpec, Decision, MasterAsk, NodeSpec, Scheduler, Submission};

pub struct Rig {
    pub scheduler: Scheduler,
    pub now: Timestamp,
    /// Every decision so far.
    pub log: Vec<Decision>,
    /// The containers that have not been released, oldest first.
    pub live: Vec<Allocation>,
    nodes: usize,
    apps: i32,
}

/// A size with its memory in GB, and whole vcores.
pub fn size(gb: i64, vcores: i64) -> Resources {
    Resources::new(gb * 1024, vcores * MILLI)
}

pub fn with_gpus(size: Resources, gpus: i64) -> Resources {
    size.with(2, gpus * MILLI)
}

pub fn set<T>(key: &str, value: T) -> Sourced<T> {
    Sourced::default_of(key, value)
}

pub fn percent(key: &str, percent: f32) -> Option<Sourced<Amounts>> {
    Some(set(key, Amounts::Uniform(Amount::Percent(percent))))
}

/// A Capacity leaf that one user may fill, with no limit on masters.
pub fn leaf(name: &str, capacity: f32) -> QueuePolicy {
    let mut queue = QueuePolicy::capacity(&format!("root.{name}"));
    queue.default_share().guarantee = percent("capacity", capacity);
    queue.users.as_mut().unwrap().factor.value = -1.0;
    queue.master_fraction = None;
    queue
}

/// The dominant calculator with GPUs, and no bound on sizes but the nodes.
pub fn capacity(children: Vec<QueuePolicy>) -> Policy {
    let mut policy = unbounded(Policy::capacity(QueuePolicy { children, ..QueuePolicy::capacity("root") }));
    let Mode::Capacity(rules) = &mut policy.mode else { unreachable!() };
    rules.calculator = Calculator::Dominant;
    policy
}

pub fn fair(children: Vec<QueuePolicy>) -> Policy {
    unbounded(Policy::fair(QueuePolicy { children, ..QueuePolicy::fair("root") }))
}

pub fn one_queue() -> Policy {
    capacity(vec![leaf("default", 100.0)])
}

fn unbounded(mut policy: Policy) -> Policy {
    policy.types.add(GPU, Unit::NONE).unwrap();
    policy.sizing.maximum.clear();
    policy.sizing.shrink_to_nodes_after = Duration::ZERO;
    policy
}

pub fn node(number: usize) -> NodeId {
    NodeId::new(&format!("n{number}"), 1)
}

impl Rig {
    pub fn new(policy: Policy, nodes: &[Resources]) -> Self {
        let scheduler = Scheduler::new(policy, 0, Timestamp(0));
        let mut rig = Self { scheduler, now: Timestamp(0), log: vec![], live: vec![], nodes: 0, apps: 0 };
        for capacity in nodes {
            rig.add_node(capacity.clone(), "/rack", "");
        }
        rig
    }

    pub fn add_node(&mut self, capacity: Resources, rack: &str, label: &str) -> NodeId {
        let id = node(self.nodes);
        self.nodes += 1;
        self.scheduler.add_node(NodeSpec {
            id: id.clone(),
            rack: rack.into(),
            capacity,
            label: label.into(),
        });
        self.step();
        id
    }

    pub fn submission(&mut self, user: &str, queue: &str) -> Submission {
        self.apps += 1;
        Submission::new(ApplicationId { cluster_timestamp: 1, sequence: self.apps }, user, queue)
    }

    pub fn start(&mut self, submission: &Submission) -> ApplicationId {
        self.scheduler.admit(submission).unwrap();
        self.scheduler.start_attempt(&AttemptSpec::new(submission.id.attempt(1)));
        self.step();
        submission.id
    }

    /// An application with an unmanaged master.
    pub fn app(&mut self, user: &str, queue: &str) -> ApplicationId {
        self.tagged(user, queue, &[])
    }

    pub fn tagged(&mut self, user: &str, queue: &str, tags: &[&str]) -> ApplicationId {
        let tags = tags.iter().map(|&tag| tag.to_owned()).collect();
        let submission = Submission { tags, ..self.submission(user, queue) };
        self.start(&submission)
    }

    pub fn managed(&mut self, user: &str, queue: &str, size: Resources) -> ApplicationId {
        let submission =
            Submission { master: Some(MasterAsk { size, label: None }), ..self.submission(user, queue) };
        self.start(&submission)
    }

    pub fn ask(&mut self, app: ApplicationId, count: u32, size: Resources) {
        self.rows(app, &[AskRow::anywhere(1, size, count)]);
    }

    pub fn rows(&mut self, app: ApplicationId, rows: &[AskRow]) {
        self.scheduler.ask(app.attempt(1), rows).unwrap();
        self.step();
    }

    pub fn step(&mut self) {
        let mut decisions = Vec::new();
        self.scheduler.schedule(self.now, &mut decisions);
        self.scheduler.check_invariants().unwrap();
        for decision in decisions {
            if let Decision::Granted(grant, _) = &decision {
                self.live.push(grant.clone());
            }
            self.log.push(decision);
        }
    }

    /// Lets time pass, stopping at every deadline.
    pub fn wait(&mut self, millis: u64) {
        let end = self.now + Duration::from_millis(millis);
        while self.now < end {
            self.now = self.scheduler.next_deadline().map_or(end, |deadline| deadline.min(end));
            self.step();
        }
    }

    pub fn release(&mut self, container: ContainerId) {
        self.live.retain(|grant| grant.id != container);
        self.scheduler.release(container);
        self.step();
    }

    /// Releases an application's oldest containers, one at a time.
    pub fn release_some(&mut self, app: ApplicationId, count: usize) {
        for grant in self.of(app).into_iter().take(count) {
            self.release(grant.id);
        }
    }

    pub fn finish(&mut self, app: ApplicationId) {
        self.scheduler.remove_application(app);
        self.step();
        self.release_some(app, usize::MAX);
    }

    pub fn of(&self, app: ApplicationId) -> Vec<Allocation> {
        self.live.iter().filter(|grant| grant.id.application() == app).cloned().collect()
    }

    pub fn counts<const N: usize>(&self, apps: [ApplicationId; N]) -> [usize; N] {
        apps.map(|app| self.of(app).len())
    }

    pub fn per_node(&self, app: ApplicationId) -> Vec<usize> {
        (0..self.nodes)
            .map(|number| self.of(app).iter().filter(|grant| grant.node == node(number)).count())
            .collect()
    }

    #[track_caller]
    pub fn assert_why(&self, app: ApplicationId, parts: &[&str]) {
        let sentence = self.scheduler.why(app).expect("it is waiting").to_string();
        assert!(parts.iter().all(|part| sentence.contains(part)), "{sentence}");
    }
}
