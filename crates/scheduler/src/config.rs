//! The policy in force, with what follows from it.

use std::time::Duration;

use mohair_model::{Resources, Sourced};

use crate::calculator::ResourceCalculator;
use crate::policy::{Calculator, Order, Policy, QueuePolicy};

/// The scheduler's parts share one `Config`, which a reload replaces as a whole.
#[derive(Debug)]
pub(crate) struct Config {
    pub policy: Policy,
    pub calculator: ResourceCalculator,
    pub conventions: Conventions,
}

/// The differences between the CapacityScheduler and the FairScheduler that are plain values.
///
/// The `mode` module fills them in, and holds the differences that are formulas.
#[derive(Debug)]
pub(crate) struct Conventions {
    pub calculator: Calculator,

    /// A queue whose name is unique may be named without its path.
    pub allows_short_names: bool,
    /// A queue that the submitter names is used without a look at the placement rules.
    pub submitter_overrides_rules: bool,
    /// An application is rejected if no rule places it, or if a rule may create its queue and cannot.
    pub requires_rule: bool,
    /// The settings of a queue that is created under a parent without a template. `None` forbids that.
    pub undeclared_queue: Option<QueuePolicy>,
    /// How long a queue created on demand may stay empty, unless its parent says otherwise.
    pub idle_timeout: Option<Duration>,
    /// The limit on applications, which leaves without one of their own divide by their capacity.
    pub applications_max: Option<Sourced<u32>>,
    /// A move that would put a queue over its limits is refused. Otherwise the queue drains.
    pub move_checks_limits: bool,

    /// Turns the order in a parent's settings into one that this mode supports among queues.
    pub parent_order: fn(Order) -> Order,
    /// Sibling queues that tie are served in the order of their names, and not of their declarations.
    pub breaks_ties_by_name: bool,
    /// An application's weight grows with its demand.
    pub size_based_weight: bool,
    /// Queues have a demand, and a fair share that moves as other queues start and stop running applications.
    pub has_fair_shares: bool,

    /// A queue's limit is rounded down to a multiple of the minimum allocation.
    pub rounds_limits: bool,
    /// A maximum of zero refuses an ask for that resource. Otherwise the ask waits.
    pub zero_maximum_refuses: bool,
    /// A queue keeps the room below its maximum for a large ask whose turn it is (Hadoop's `blockedHeadroom`).
    pub blocks_headroom: bool,
    /// A master counts against the limit on masters from the grant of its container, so the limit is checked
    /// again at that grant. Otherwise every master counts from its activation, even an unmanaged one.
    pub charges_master_at_grant: bool,

    /// The fraction of a partition's nodes that one application may reserve.
    pub reservable_nodes: f32,
    /// A reservation may be traded for another node even when only giving it up makes room below a limit.
    pub trades_reservations_at_limits: bool,
    /// A queue that is exempt from preemption exempts its whole subtree, whatever the children say.
    pub exemption_binds_subtree: bool,
}

impl Config {
    pub fn new(policy: Policy, conventions: Conventions) -> Self {
        Self { calculator: ResourceCalculator::new(&policy, conventions.calculator), policy, conventions }
    }

    /// Drops negative amounts, and resource types that the cluster does not have.
    pub fn known_amounts(&self, amounts: &Resources) -> Resources {
        Resources::from_fn(self.calculator.width, |resource| amounts.get(resource).max(0))
    }

    /// Rounds a queue's limit as the mode does.
    pub fn round_limit(&self, limit: Resources) -> Resources {
        if self.conventions.rounds_limits { self.calculator.round_down(&limit) } else { limit }
    }
}
