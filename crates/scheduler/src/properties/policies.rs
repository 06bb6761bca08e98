//! Random policies.

use std::time::Duration;

use fastrand::Rng;
use mohair_model::{GPU, MEMORY, MILLI, Sourced, Unit, VCORES};

use crate::policy::{
    Amount, Amounts, Calculator, FairPreemption, Mode, OnDemand, Order, Placement, Policy, Preemption,
    QueuePolicy, Share, Wait, WithinQueue,
};

pub const LABELS: [&str; 3] = ["", "own", "lent"];

/// What a reload cannot change.
#[derive(Clone, Copy, Debug)]
pub struct Kind {
    /// The CapacityScheduler's calculator, or `None` for the FairScheduler.
    pub calculator: Option<Calculator>,
    pub has_labels: bool,
}

pub fn pick<T: Clone>(rng: &mut Rng, options: &[T]) -> T {
    options[rng.usize(..options.len())].clone()
}

/// Makes a value one time in `times`.
pub fn rarely<T>(rng: &mut Rng, times: u32, make: impl FnOnce(&mut Rng) -> T) -> Option<T> {
    (rng.u32(..times) == 0).then(|| make(rng))
}

fn set<T>(value: T) -> Sourced<T> {
    Sourced::default_of("key", value)
}

pub fn policy(rng: &mut Rng, kind: Kind) -> Policy {
    let children = ["a", "b", "c"].iter().map(|name| queue(rng, kind, &format!("root.{name}"))).collect();
    let root = QueuePolicy { children, ..queue(rng, kind, "root") };
    let mut policy = if kind.calculator.is_some() { Policy::capacity(root) } else { Policy::fair(root) };
    if let (Mode::Capacity(rules), Some(calculator)) = (&mut policy.mode, kind.calculator) {
        rules.calculator = calculator;
        rules.legacy_queue_mode = rng.bool();
        rules.trade_reservations = rng.u8(..4) > 0;
    }
    if kind.calculator != Some(Calculator::MemoryOnly) {
        policy.types.add(GPU, Unit::NONE).unwrap();
    }
    policy.labels_enabled = kind.has_labels;
    policy.priority_max = 2;
    policy.placement = pick(rng, &[Placement::Spread, Placement::Pack]);
    policy.running_max_per_user = rarely(rng, 5, |rng| set(rng.u32(1..4)));
    policy.locality.rack_wait.value =
        pick(rng, &[Wait::ByAskSize, Wait::Offers(3), Wait::Time(Duration::from_secs(4))]);
    policy.preemption = rng.bool().then(|| Preemption {
        wait_before_kill: Duration::from_secs(rng.u64(0..4)),
        within_queue: rarely(rng, 2, |rng| WithinQueue {
            utilization_min: 0.5,
            round_max: 0.2,
            priority_first: rng.bool(),
        }),
        ..if kind.calculator.is_some() { Preemption::capacity() } else { Preemption::fair() }
    });
    policy
}

/// `root.a` has children, and `root.b` gains them on demand.
fn queue(rng: &mut Rng, kind: Kind, path: &str) -> QueuePolicy {
    let is_fair = kind.calculator.is_none();
    let mut made = if is_fair { QueuePolicy::fair(path) } else { QueuePolicy::capacity(path) };
    match path {
        "root.a" => {
            made.children =
                ["x", "y"].iter().map(|name| queue(rng, kind, &format!("{path}.{name}"))).collect()
        }
        "root.b" => {
            let leaf = queue(rng, kind, "root.b.new");
            let idle_max = Some(Duration::from_secs(5));
            made.on_demand = Some(Box::new(OnDemand { leaf, parent: None, children_max: None, idle_max }));
        }
        _ => {}
    }
    let orders: &[Order] = match (is_fair, made.is_leaf() && path != "root") {
        (true, true) => &[Order::Fair, Order::Drf, Order::Fifo],
        (true, false) => &[Order::Fair, Order::Drf],
        (false, true) => &[Order::Fifo, Order::Fair],
        (false, false) => &[Order::Utilization, Order::PriorityUtilization],
    };
    made.order = pick(rng, orders);
    made.weight = pick(rng, &[0.0, 0.5, 1.0, 1.0, 3.0]);
    made.priority = rng.i32(0..2);
    if path == "root" {
        let timeout = Some(Duration::from_secs(1));
        made.fair_preemption = FairPreemption {
            below_minimum_for: timeout,
            below_share_for: timeout,
            share_threshold: Some(0.9),
        };
        return made;
    }
    made.shares = LABELS.iter().map(|&label| (label.to_owned(), share(rng, is_fair))).collect();
    made.master_fraction = Some(set(pick(rng, &[0.1, 0.5, 1.0, 1.0])));
    made.running_max = rarely(rng, 6, |rng| set(rng.u32(1..3)));
    made.preemptable = rarely(rng, 8, |_| false);
    made.labels = rarely(rng, 8, |_| set(["lent".to_owned()].into()));
    made.job_options.node_limit.extend(rarely(rng, 10, |_| (MEMORY, set(3072))));
    if let Some(users) = &mut made.users {
        users.factor.value = pick(rng, &[1.0, 2.0, 10.0, -1.0]);
        users.percent_min.value = pick(rng, &[100.0, 50.0, 20.0]);
        users.weights.extend(rarely(rng, 4, |rng| ("u0".to_owned(), pick(rng, &[0.5, 2.0]))));
    }
    made
}

fn share(rng: &mut Rng, is_fair: bool) -> Share {
    let absolute = |rng: &mut Rng, gb: std::ops::Range<i64>| {
        let amounts = [(MEMORY, rng.i64(gb.clone()) * 1024), (VCORES, rng.i64(gb) * MILLI)];
        Amounts::Each(amounts.map(|(resource, amount)| (resource, Amount::Absolute(amount))).into())
    };
    let guarantee = match rng.u8(..6) {
        0 => Some(absolute(rng, 0..8)),
        1 => None,
        _ if is_fair => None,
        2 => Some(Amounts::Uniform(Amount::Weight(2.0))),
        _ => Some(Amounts::Uniform(Amount::Percent(pick(rng, &[10.0, 33.3, 50.0])))),
    };
    let maximum = match rng.u8(..6) {
        0 => Some(absolute(rng, 3..20)),
        1 => Some(Amounts::Uniform(Amount::Percent(pick(rng, &[25.0, 50.0, 80.0])))),
        _ => None,
    };
    Share { guarantee: guarantee.map(set), maximum: maximum.map(set), master_fraction: None }
}
