//! Runs a scenario on the scheduler: nodes register, masters start, every ask arrives, and only then are asks
//! granted.

use std::time::Duration;

use anyhow::ensure;
use mohair_model::{ApplicationId, NodeId, ResourceTypes, Resources, Timestamp};
use mohair_scheduler::{AskRow, AttemptSpec, MasterAsk, NodeSpec, Policy, QueueView, Scheduler, Submission};

use super::scenario::{App, Scenario};

const NODES_MAX: u64 = 1_000_000;
const CONTAINERS_MAX: usize = 10_000_000;
/// Time stands still, so nothing ends and nothing is preempted.
const NOW: Timestamp = Timestamp(0);

#[derive(Debug)]
pub struct Outcome {
    pub types: ResourceTypes,
    pub apps: Vec<AppOutcome>,
    pub queues: Vec<QueueView>,
}

#[derive(Debug)]
pub struct AppOutcome {
    pub user: String,
    pub queue: String,
    /// How many containers the application holds. This and `wanted` both count the master.
    pub containers: usize,
    pub wanted: u64,
    pub used: Resources,
    /// What was refused, and why the rest waits.
    pub remarks: Vec<String>,
}

pub fn play(scenario: &Scenario, mut policy: Policy) -> anyhow::Result<Outcome> {
    policy.sizing.shrink_to_nodes_after = Duration::ZERO;
    let types = policy.types.clone();
    let mut scheduler = Scheduler::new(policy, 0, NOW);
    register_nodes(&mut scheduler, scenario, &types)?;
    let apps = || (1..).map(|sequence| ApplicationId { cluster_timestamp: 0, sequence }).zip(&scenario.apps);
    let mut remarks = Vec::new();
    for (id, app) in apps() {
        let refusal = scheduler.admit(&submission(id, app, &types)?).err();
        remarks.push(Vec::from_iter(refusal.map(|refusal| format!("Rejected: {refusal}."))));
        scheduler.start_attempt(&AttemptSpec::new(id.attempt(1)));
    }
    schedule_until_idle(&mut scheduler)?;
    for ((id, app), remarks) in apps().zip(&mut remarks) {
        let can_ask = scheduler.application(id).is_some_and(|view| app.am.is_none() || view.containers > 0);
        for (priority, ask) in (1..).zip(&app.asks) {
            let row = AskRow {
                label: ask.size.label.clone(),
                ..AskRow::anywhere(priority, ask.size.amounts(&types)?, ask.count)
            };
            if can_ask && let Err(refusal) = scheduler.ask(id.attempt(1), &[row]) {
                remarks.push(format!("Ask {priority} is refused: {refusal}."));
            }
        }
    }
    schedule_until_idle(&mut scheduler)?;
    let apps =
        apps().zip(remarks).map(|((id, app), remarks)| outcome(&scheduler, id, app, remarks)).collect();
    Ok(Outcome { types, apps, queues: scheduler.queues() })
}

fn register_nodes(
    scheduler: &mut Scheduler,
    scenario: &Scenario,
    types: &ResourceTypes,
) -> anyhow::Result<()> {
    let count: u64 = scenario.nodes.iter().map(|nodes| u64::from(nodes.count)).sum();
    ensure!(count <= NODES_MAX, "it has {count} nodes, and the most is {NODES_MAX}");
    let mut numbers = 1..;
    for nodes in &scenario.nodes {
        let capacity = nodes.size.amounts(types)?;
        let label = nodes.size.label.clone().unwrap_or_default();
        if !label.is_empty() {
            scheduler.add_label(&label, true)?;
        }
        for number in numbers.by_ref().take(nodes.count as usize) {
            let id = NodeId::new(&format!("node{number}"), 0);
            let rack = mohair_conf::DEFAULT_RACK.to_owned();
            scheduler.add_node(NodeSpec { id, rack, capacity: capacity.clone(), label: label.clone() });
        }
    }
    Ok(())
}

fn submission(id: ApplicationId, app: &App, types: &ResourceTypes) -> anyhow::Result<Submission> {
    let master = match &app.am {
        Some(am) => Some(MasterAsk { size: am.amounts(types)?, label: am.label.clone() }),
        None => None,
    };
    let groups = app.groups.clone();
    let tags = app.tags.clone();
    Ok(Submission {
        groups,
        tags,
        priority: app.priority,
        master,
        ..Submission::new(id, &app.user, &app.queue)
    })
}

/// Schedules until nothing more can be granted.
fn schedule_until_idle(scheduler: &mut Scheduler) -> anyhow::Result<()> {
    let mut decisions = Vec::new();
    let mut count = 0;
    loop {
        scheduler.schedule(NOW, &mut decisions);
        count += decisions.drain(..).count();
        ensure!(count <= CONTAINERS_MAX, "it grants more than {CONTAINERS_MAX} containers");
        if scheduler.next_deadline().is_none_or(|deadline| deadline > NOW) {
            return Ok(());
        }
    }
}

fn outcome(scheduler: &Scheduler, id: ApplicationId, app: &App, mut remarks: Vec<String>) -> AppOutcome {
    let view = scheduler.application(id);
    remarks.extend(scheduler.why(id).map(|why| why.to_string()));
    AppOutcome {
        user: app.user.clone(),
        queue: view.as_ref().map_or(app.queue.clone(), |view| view.queue.to_string()),
        containers: view.as_ref().map_or(0, |view| view.containers),
        wanted: app.asks.iter().map(|ask| u64::from(ask.count)).sum::<u64>() + u64::from(app.am.is_some()),
        used: view.map(|view| view.used).unwrap_or_default(),
        remarks,
    }
}
