//! The CPU time of filling a scheduler with nodes and applications: `cargo bench -p mohair-scheduler --bench start_up`.
//!
//! As in the ResourceManager, it schedules after each node and each submission, and once after a recovery.
//! They arrive at 10,000 in a second of its time.

use std::io;

use mohair_model::{MILLI, Resources, Timestamp};
use mohair_scheduler::policy::{Policy, QueuePolicy};
use mohair_scheduler::{AskRow, AttemptSpec, MasterAsk, Scheduler, Submission};
use mohair_workload::{Mix, Pace, Scale, Workload, thread_time};

const COUNT: usize = 10_000;
const SMALL: Resources = Resources::new(2048, MILLI);

struct Run {
    scheduler: Scheduler,
    events: i64,
}

impl Run {
    fn new(policy: Policy) -> Self {
        Self { scheduler: Scheduler::new(policy, 0, Timestamp(0)), events: 0 }
    }

    /// Schedules after each `batch` of events.
    fn repeat(&mut self, batch: usize, event: impl Fn(&mut Scheduler, usize)) -> &mut Self {
        for number in 0..COUNT {
            event(&mut self.scheduler, number);
            self.events += 1;
            if (number + 1) % batch == 0 {
                self.scheduler.schedule(Timestamp(self.events * 1000 / COUNT as i64), &mut Vec::new());
            }
        }
        self
    }

    fn time(&mut self, name: &str, batch: usize, event: impl Fn(&mut Scheduler, usize)) -> io::Result<()> {
        let started = thread_time()?;
        self.repeat(batch, event);
        println!("| {name} | {} ms |", (thread_time()? - started).as_millis());
        Ok(())
    }
}

fn start(scheduler: &mut Scheduler, submission: &Submission, resumed: bool) {
    scheduler.admit(submission).expect("its queue has room");
    scheduler.start_attempt(&AttemptSpec { resumed, ..AttemptSpec::new(submission.id.attempt(1)) });
}

fn main() -> io::Result<()> {
    let workload =
        Workload::new(Scale { applications: COUNT, ..Scale::LARGE }, &Mix::batch(), Pace::Singly, 1);
    let join = |scheduler: &mut Scheduler, node| scheduler.add_node(workload.node_spec(node));
    // Every other master was running, and the rest have yet to start.
    let recover = |queue: fn(usize) -> Option<String>| {
        let workload = &workload;
        move |scheduler: &mut Scheduler, number| {
            let mut submission = Submission { recovered: true, ..workload.submission(number) };
            submission.master = Some(MasterAsk { size: SMALL, label: None });
            submission.queue = queue(number).unwrap_or(submission.queue);
            start(scheduler, &submission, number % 2 == 0);
        }
    };
    let ask_for_too_much = |scheduler: &mut Scheduler, number| {
        let submission = workload.submission(number);
        start(scheduler, &submission, true);
        let row = AskRow::anywhere(1, Resources::new(64 * 1024, MILLI), 10);
        scheduler.ask(submission.id.attempt(1), &[row]).expect("a node can hold it");
    };
    let capacity = || Run::new(workload.policy());
    let fair = || Run::new(Policy::fair(QueuePolicy::fair("root")));
    let one_leaf = |_| Some(Scale::LARGE.path(0));
    let made_leaves = |number| Some(format!("root.user{}", number % 1000));

    println!("| 10,000 times | CPU time |\n|---|---|");
    capacity().time("A node joins, under 1,000 leaves", 1, join)?;
    capacity().repeat(1, ask_for_too_much).time("The same, while 10,000 applications wait", 1, join)?;
    capacity().repeat(1, join).time("A node registers again", 1, join)?;
    for (batch, event) in [(COUNT, "is recovered"), (1, "arrives alone")] {
        let name = |place| format!("An application {event}, {place}");
        capacity().time(&name("among 1,000 leaves"), batch, recover(|_| None))?;
        capacity().time(&name("in one leaf"), batch, recover(one_leaf))?;
        fair().time(&name("in one Fair leaf"), batch, recover(one_leaf))?;
        fair().time(&name("among 1,000 Fair leaves made on demand"), batch, recover(made_leaves))?;
    }
    Ok(())
}
