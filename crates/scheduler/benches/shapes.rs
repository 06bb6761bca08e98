//! The CPU time of an event where a scan could hide: `cargo bench -p mohair-scheduler --bench shapes`.
//!
//! Each case has one leaf and 2,000 nodes. Words after `--` choose the cases whose names contain them.

use std::hint::black_box;
use std::io;
use std::time::Duration;

use fastrand::Rng;
use mohair_model::{ApplicationId, AttemptId, ContainerId, MILLI, Resources, Sourced, Timestamp};
use mohair_scheduler::policy::{Placement, Policy, QueuePolicy};
use mohair_scheduler::{AskRow, AttemptSpec, Decision, MasterAsk, Scheduler, Submission};
use mohair_workload::{Mix, Pace, Scale, Workload, thread_time};

const SCALE: Scale = Scale { nodes: 2000, fan_out: [1, 1, 1], applications: 1 };
/// How many [`SMALL`] containers the cluster holds.
const ROOM: u32 = 2000 * 256;
const SMALL: Resources = Resources::new(1024, MILLI);
const TIMED_FOR: Duration = Duration::from_millis(500);

type Case = (&'static str, fn() -> Run, fn(&mut Run));

const CASES: [Case; 11] = [
    ("A container is replaced, 90% full", || Run::new(|_| {}).start(200, 1, 0.9), Run::replace),
    ("The same, full", || Run::new(|_| {}).start(200, 1, 1.5), Run::replace),
    ("The same, packed", || Run::new(pack).start(200, 1, 0.5), Run::replace),
    ("The same, under Fair", || Run::new(fair).start(200, 1, 0.9), Run::replace),
    (
        "The same, with 1,000 users at their limit",
        || Run::new(cap_users).start(1000, 1000, 0.9),
        Run::replace,
    ),
    (
        "The same, with 2,000 asks for absent hosts",
        || Run::new(|_| {}).start(200, 1, 0.9).ask_for_absent_hosts(),
        Run::replace,
    ),
    ("The same, and full", || Run::new(|_| {}).start(200, 1, 1.5).ask_for_absent_hosts(), Run::replace),
    (
        "A submit and a kill, behind 10,000 masters",
        || Run::new(few_masters).queue_masters(100),
        Run::submit_and_kill,
    ),
    (
        "A submit and an end, behind 10,000 masters",
        || Run::new(few_masters).queue_masters(10_000),
        Run::submit_and_finish,
    ),
    ("The same, all of one user", || Run::new(few_masters_each).queue_masters(1), Run::submit_and_finish),
    (
        "The same, behind a limit on running ones",
        || Run::new(few_running).queue_masters(100),
        Run::submit_and_finish,
    ),
];

struct Run {
    scheduler: Scheduler,
    rng: Rng,
    decisions: Vec<Decision>,
    running: Vec<ContainerId>,
    /// How many containers each application waits for.
    waiting: Vec<u32>,
    calls: i64,
}

fn leaf(policy: &mut Policy) -> &mut QueuePolicy {
    &mut policy.root.children[0].children[0].children[0]
}

fn pack(policy: &mut Policy) {
    policy.placement = Placement::Pack;
}

fn fair(policy: &mut Policy) {
    *policy = Policy::fair(QueuePolicy::fair("root"));
}

fn cap_users(policy: &mut Policy) {
    leaf(policy).users.as_mut().expect("Capacity limits users").factor.value = 0.0005;
}

fn few_masters(policy: &mut Policy) {
    leaf(policy).master_fraction = Some(Sourced::default_of("maximum-am-resource-percent", 0.0001));
}

fn few_masters_each(policy: &mut Policy) {
    leaf(policy).users.as_mut().expect("Capacity limits users").factor.value = 0.0001;
}

fn few_running(policy: &mut Policy) {
    leaf(policy).running_max = Some(Sourced::default_of("max-parallel-apps", 50));
}

fn attempt(application: usize) -> AttemptId {
    ApplicationId { cluster_timestamp: 1, sequence: application as i32 }.attempt(1)
}

impl Run {
    fn new(change: fn(&mut Policy)) -> Self {
        let mix = Mix { nodes: vec![SMALL.times(256)], containers: vec![SMALL.times(256)] };
        let workload = Workload::new(SCALE, &mix, Pace::Singly, 1);
        let mut policy = workload.policy();
        change(&mut policy);
        let mut scheduler = Scheduler::new(policy, 0, Timestamp(0));
        (0..SCALE.nodes).for_each(|node| scheduler.add_node(workload.node_spec(node)));
        Self {
            scheduler,
            rng: Rng::with_seed(1),
            decisions: Vec::new(),
            running: Vec::new(),
            waiting: Vec::new(),
            calls: 0,
        }
    }

    /// Starts applications that together want `demand` times the cluster.
    fn start(mut self, applications: usize, users: usize, demand: f64) -> Self {
        for number in 0..applications {
            let application = self.submit(number % users, None);
            self.ask_for_more(application, (f64::from(ROOM) * demand) as u32 / applications as u32);
        }
        self
    }

    fn ask_for_absent_hosts(mut self) -> Self {
        for number in 0..2000 {
            let any = AskRow { relax_locality: false, ..AskRow::anywhere(1, SMALL, 1) };
            let host = AskRow { place: format!("absent{number}"), ..AskRow::anywhere(1, SMALL, 1) };
            let application = self.submit(0, None);
            self.scheduler.ask(attempt(application), &[host, any]).expect("it is small");
            self.schedule();
        }
        self
    }

    fn queue_masters(mut self, users: usize) -> Self {
        for number in 0..10_000 {
            self.submit(number % users, Some(SMALL));
            self.schedule();
        }
        self
    }

    fn replace(&mut self) {
        let container = self.running.swap_remove(self.rng.usize(..self.running.len()));
        self.scheduler.release(container);
        self.schedule();
        self.ask_for_more(container.application().sequence as usize, 1);
    }

    fn submit_and_kill(&mut self) {
        let application = self.submit(0, Some(SMALL));
        self.schedule();
        self.scheduler.remove_application(attempt(application).application);
        self.schedule();
    }

    fn submit_and_finish(&mut self) {
        self.submit(0, Some(SMALL));
        self.schedule();
        let master = self.running.swap_remove(0);
        self.scheduler.remove_application(master.application());
        self.scheduler.release(master);
        self.schedule();
    }

    fn submit(&mut self, user: usize, master: Option<Resources>) -> usize {
        let id = attempt(self.waiting.len());
        let mut submission = Submission::new(id.application, &format!("user{user}"), &SCALE.path(0));
        submission.master = master.map(|size| MasterAsk { size, label: None });
        self.scheduler.admit(&submission).expect("its queue has room");
        self.scheduler.start_attempt(&AttemptSpec::new(id));
        self.waiting.push(submission.master.is_some().into());
        self.waiting.len() - 1
    }

    fn ask_for_more(&mut self, application: usize, count: u32) {
        self.waiting[application] += count;
        let row = AskRow::anywhere(1, SMALL, self.waiting[application]);
        self.scheduler.ask(attempt(application), &[row]).expect("it is small");
        self.schedule();
        black_box(self.scheduler.headroom(attempt(application).application));
    }

    fn schedule(&mut self) {
        self.calls += 1;
        self.scheduler.schedule(Timestamp(self.calls / 100), &mut self.decisions);
        for decision in self.decisions.drain(..) {
            if let Decision::Granted(grant, _) = decision {
                self.waiting[grant.id.application().sequence as usize] -= 1;
                self.running.push(grant.id);
            }
        }
    }
}

fn main() -> io::Result<()> {
    let words: Vec<String> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    println!("| Event | Running | CPU time |\n|---|---|---|");
    for (name, prepare, event) in
        CASES.into_iter().filter(|(name, ..)| words.iter().all(|word| name.contains(word)))
    {
        let mut run = prepare();
        let mut events = 0;
        let started = thread_time()?;
        while thread_time()? - started < TIMED_FOR {
            (0..=events).for_each(|_| event(&mut run));
            events = 2 * events + 1;
        }
        println!("| {name} | {} | {:.1?} |", run.running.len(), (thread_time()? - started) / events);
    }
    Ok(())
}
