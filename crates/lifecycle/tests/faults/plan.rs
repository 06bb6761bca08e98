//! What a seed decides beforehand: the cluster, the jobs, and the faults.

use std::time::Duration;

use fastrand::Rng;
use mohair_lifecycle::{ApplicationSpec, Limits, SuspectNodeLimits};
use mohair_model::{ApplicationId, FinalStatus, MILLI, Resources, Sourced};
use mohair_scheduler::policy::{Amount, Amounts, FairPreemption, Preemption, QueuePolicy};
use mohair_scheduler::{MasterAsk, Policy, Submission};

/// Times are milliseconds since the start. After this one there are no more faults.
pub const CALM: i64 = 60_000;
pub const MASTER_EXPIRY: i64 = 25_000;
pub const START_EXPIRY: i64 = 15_000;
const QUEUES: [&str; 3] = ["a", "b", "c"];
/// More attempts than a run's faults can use up.
pub const MANY_ATTEMPTS: u32 = 90;

/// A bug planted around the core, to show that the checks can fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    AnswersAtOnce,
    ReusesEpoch,
    HasNoFence,
    TakesOldTokens,
    ForgetsExits,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    ManagerCrash,
    /// The old ResourceManager goes on answering those who still call it.
    Failover,
    ManagerStall,
    /// The ResourceManager's wall clock is set, forward or back.
    ClockStep,
    /// The ResourceManager crashes, and a machine dies for good before it is back.
    CrashWithMachine,
    SlowStore,
    DaemonRestart,
    /// A machine's containers die, and its journal survives.
    Reboot,
    MachineLoss,
    NodeShutdown,
    NodeCutOff,
    NodeUnhealthy,
    NodeCannotLaunch,
    MasterCrash,
    MasterCutOff,
    Storm,
}

const FAULTS: [Fault; 16] = {
    use Fault::*;
    [
        ManagerCrash,
        Failover,
        ManagerStall,
        ClockStep,
        CrashWithMachine,
        SlowStore,
        DaemonRestart,
        Reboot,
        MachineLoss,
        NodeShutdown,
        NodeCutOff,
        NodeUnhealthy,
        NodeCannotLaunch,
        MasterCrash,
        MasterCutOff,
        Storm,
    ]
};

#[derive(Clone, Debug)]
pub struct Job {
    pub submit_at: i64,
    pub kill_at: Option<i64>,
    /// When an operator fails the job's current attempt.
    pub fail_at: Option<i64>,
    queue: &'static str,
    user: &'static str,
    pub is_managed: bool,
    pub attempts: u32,
    pub keeps_containers: bool,
    pub tasks: u32,
    /// How many tasks run at a time.
    pub width: u32,
    pub size: Resources,
    pub result: FinalStatus,
}

pub fn gigabytes(count: i64) -> Resources {
    Resources::new(1024 * count, MILLI * count)
}

pub fn pick<T: Copy>(rng: &mut Rng, options: &[T]) -> T {
    options[rng.usize(..options.len())]
}

fn set<T>(value: T) -> Sourced<T> {
    Sourced::default_of("key", value)
}

impl Job {
    pub fn draw(rng: &mut Rng) -> Self {
        let submit_at = rng.i64(0..CALM - 10_000);
        let mut rarely = || (rng.u8(..5) == 0).then(|| submit_at + rng.i64(0..20_000));
        Self {
            submit_at,
            kill_at: rarely(),
            fail_at: rarely(),
            queue: pick(rng, &QUEUES),
            user: pick(rng, &["ann", "bo"]),
            is_managed: rng.u8(..3) > 0,
            attempts: pick(rng, &[2, MANY_ATTEMPTS, MANY_ATTEMPTS]),
            keeps_containers: rng.u8(..3) == 0,
            tasks: rng.u32(1..12),
            width: rng.u32(2..10),
            size: gigabytes(rng.i64(1..=2)),
            result: pick(rng, &[FinalStatus::Succeeded, FinalStatus::Failed]),
        }
    }

    pub fn spec(&self, id: ApplicationId) -> ApplicationSpec {
        let master = self.is_managed.then(|| MasterAsk { size: gigabytes(1), label: None });
        ApplicationSpec {
            attempts: Some(self.attempts),
            keeps_containers: self.keeps_containers,
            ..ApplicationSpec::new(Submission { master, ..Submission::new(id, self.user, self.queue) })
        }
    }
}

/// Draws the faults and their times. Each run has only some kinds, since many bugs need one fault not to be hidden by another.
pub fn faults(rng: &mut Rng) -> Vec<(i64, Fault)> {
    let mut kinds: Vec<Fault> = FAULTS.into_iter().filter(|_| rng.u8(..3) == 0).collect();
    kinds.extend([pick(rng, &[Fault::ManagerCrash, Fault::Failover]); 2]);
    (0..rng.u8(3..25)).map(|_| (rng.i64(0..CALM), pick(rng, &kinds))).collect()
}

pub fn limits(rng: &mut Rng) -> Limits {
    let seconds = |count| set(Duration::from_secs(count));
    Limits {
        master_expiry: set(Duration::from_millis(MASTER_EXPIRY.cast_unsigned())),
        node_expiry: seconds(pick(rng, &[10, 20, 40])),
        suspect_nodes: SuspectNodeLimits {
            heartbeat_interval: Duration::from_secs(1),
            silence: seconds(pick(rng, &[0, 3, 5, 5])),
            failed_applications: set(2),
            set_aside_time: seconds(20),
        },
        start_expiry: set(Duration::from_millis(START_EXPIRY.cast_unsigned())),
        attempts_default: 2,
        attempts_max: MANY_ATTEMPTS,
        recovery_wait: seconds(pick(rng, &[0, 2, 10])),
        ended_max: 2,
        diagnostics_bytes_max: 64 << 10,
        log_upload_time: None,
    }
}

/// Three queues under either scheduler, with limits that bind, and mostly with preemption.
pub fn policy(rng: &mut Rng) -> Policy {
    let is_fair = rng.u8(..3) == 0;
    let blank = if is_fair { QueuePolicy::fair } else { QueuePolicy::capacity };
    let percent = |percent| set(Amounts::Uniform(Amount::Percent(percent)));
    let leaf = |(name, share): (&str, f32)| {
        let mut leaf = blank(&format!("root.{name}"));
        let amounts = leaf.shares.entry(String::new()).or_default();
        amounts.guarantee = (!is_fair).then(|| percent(share));
        amounts.maximum = (rng.u8(..3) == 0).then(|| percent(60.0));
        leaf.master_fraction = Some(set(0.3));
        leaf.running_max = (rng.u8(..4) == 0).then(|| set(2));
        leaf.users.iter_mut().for_each(|users| users.factor.value = pick(rng, &[2.0, 10.0]));
        leaf
    };
    let children = QUEUES.into_iter().zip([50.0, 30.0, 20.0]).map(leaf).collect();
    let mut root = QueuePolicy { children, ..blank("root") };
    let second = Duration::from_secs(1);
    root.fair_preemption =
        FairPreemption { below_minimum_for: None, below_share_for: Some(second), share_threshold: Some(0.9) };
    let (policy, usual) = if is_fair {
        (Policy::fair(root), Preemption::fair())
    } else {
        (Policy::capacity(root), Preemption::capacity())
    };
    let eager = Preemption {
        interval: second,
        wait_before_kill: second * rng.u32(0..3),
        round_max: 0.5,
        excess_per_round: 1.0,
        ..usual
    };
    Policy { preemption: (rng.u8(..3) > 0).then_some(eager), ..policy }
}
