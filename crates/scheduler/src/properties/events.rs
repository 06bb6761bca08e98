//! Random events.

use std::time::Duration;

use fastrand::Rng;
use mohair_model::{
    Allocation, ApplicationId, AttemptId, ContainerId, ContainerSize, MILLI, NodeId, Resources, Timestamp,
};

use super::policies::{self, Kind, LABELS, pick, rarely};
use crate::policy::{Calculator, Policy};
use crate::{AskRow, AttemptSpec, MasterAsk, NodeSpec, Scheduler, Submission};

const QUEUES: [&str; 5] = ["root.a.x", "root.a.y", "root.b.m", "root.b.n", "root.c"];
const TAGS: [&str; 5] = [
    "mohair.gang=3",
    "mohair.gang=2",
    "mohair.node-limit.containers=1",
    "mohair.node-limit.memory-mb=4096",
    "mohair.vcores=0.5",
];

#[derive(Debug)]
pub enum Event {
    Pass,
    AddNode(NodeSpec),
    RemoveNode(NodeId),
    ResizeNode(NodeId, Resources),
    SetUnusable(NodeId, bool),
    Relabel(NodeId, &'static str),
    Submit(Submission),
    Retry(AttemptSpec),
    EndAttempt(AttemptId),
    Remove(ApplicationId),
    Move(ApplicationId, &'static str),
    Prioritize(ApplicationId, i32),
    Ask(AttemptId, Vec<AskRow>),
    Blacklist(AttemptId, Vec<String>, Vec<String>),
    Release(ContainerId),
    Resize(ContainerId, Resources),
    Restore(Allocation),
    Reload(Box<Policy>),
}

pub struct World {
    kind: Kind,
    pub now: Timestamp,
    pub killed: Vec<ContainerId>,
    serial: i32,
}

impl Event {
    /// Returns whether the scheduler accepted the event.
    pub fn apply(&self, scheduler: &mut Scheduler) -> bool {
        match self {
            Self::Pass => {}
            Self::AddNode(spec) => {
                // With labels off this is refused, and the node gets none.
                _ = scheduler.add_label(&spec.label, spec.label == "own");
                scheduler.add_node(spec.clone());
            }
            Self::RemoveNode(node) => scheduler.remove_node(node),
            Self::ResizeNode(node, capacity) => scheduler.resize_node(node, capacity),
            Self::SetUnusable(node, is_out) => {
                scheduler.set_node_unusable(node, is_out.then(|| "ill".to_owned()))
            }
            Self::Relabel(node, label) => return scheduler.set_node_label(node, label).is_ok(),
            Self::Submit(submission) => {
                let admission = scheduler.admit(submission);
                scheduler.start_attempt(&AttemptSpec::new(submission.id.attempt(1)));
                return admission.is_ok();
            }
            Self::Retry(spec) => scheduler.start_attempt(spec),
            Self::EndAttempt(attempt) => scheduler.end_attempt(*attempt),
            Self::Remove(app) => scheduler.remove_application(*app),
            Self::Move(app, queue) => return scheduler.move_application(*app, queue).is_ok(),
            Self::Prioritize(app, priority) => return scheduler.set_priority(*app, *priority).is_ok(),
            Self::Ask(attempt, rows) => return scheduler.ask(*attempt, rows).is_ok(),
            Self::Blacklist(attempt, added, removed) => scheduler.blacklist(*attempt, added, removed),
            Self::Release(container) => scheduler.release(*container),
            Self::Resize(container, size) => return scheduler.resize(*container, size).is_ok(),
            Self::Restore(restored) => scheduler.restore(restored),
            Self::Reload(policy) => return scheduler.reconfigure((**policy).clone()).is_ok(),
        }
        true
    }
}

fn node(rng: &mut Rng) -> NodeId {
    NodeId::new(&format!("n{}", rng.u8(..6)), 1)
}

fn rack(node: &NodeId) -> String {
    format!("/{}", *node.host < *"n3")
}

impl World {
    pub fn new(rng: &mut Rng) -> Self {
        let calculator = pick(
            rng,
            &[
                None,
                None,
                Some(Calculator::MemoryOnly),
                Some(Calculator::Dominant),
                Some(Calculator::Dominant),
            ],
        );
        let kind = Kind { calculator, has_labels: rng.u8(..4) == 0 };
        Self { kind, now: Timestamp(0), killed: Vec::new(), serial: 0 }
    }

    pub fn policy(&self, rng: &mut Rng) -> Policy {
        policies::policy(rng, self.kind)
    }

    pub fn next_event(&mut self, rng: &mut Rng, scheduler: &Scheduler) -> Event {
        self.serial += 1;
        let state = scheduler.state();
        let live = state.apps.iter().filter(|app| !app.is_removed());
        let attempts: Vec<_> = live.map(|app| app.attempt).collect();
        let of_apps =
            state.apps.iter().flat_map(|app| state.containers.of(app.key)).map(|container| container.id);
        let containers: Vec<_> = of_apps.chain(state.containers.orphans().keys().copied()).collect();
        let attempt = rng.choice(&attempts).copied();
        let container = rng.choice(&containers).copied();
        match (rng.u8(..100), attempt, container) {
            (0..30, ..) if state.nodes.iter().len() < 3 => Event::AddNode(self.node_spec(rng)),
            (0..5, ..) => self.node_event(rng),
            (5..15, ..) if attempts.len() < 8 => Event::Submit(self.submission(rng)),
            (15..25, Some(attempt), _) => self.app_event(rng, attempt),
            (25..50, Some(attempt), _) => Event::Ask(attempt, self.rows(rng)),
            (50..75, _, Some(container)) => Event::Release(self.killed.pop().unwrap_or(container)),
            (75..78, _, Some(container)) => Event::Resize(container, self.size(rng)),
            (78, Some(attempt), _) => {
                let container = attempt.container(1, self.serial.into());
                let charged = self.size(rng);
                let size = ContainerSize::exactly(charged).into();
                Event::Restore(Allocation::new(container, node(rng), "".into(), size))
            }
            (79, ..) => Event::Reload(Box::new(self.policy(rng))),
            _ => {
                self.now = self.now + Duration::from_millis(pick(rng, &[1, 100, 700, 3000, 20_000]));
                Event::Pass
            }
        }
    }

    fn label(&self, rng: &mut Rng) -> &'static str {
        rarely(rng, 2, |rng| pick(rng, &LABELS)).filter(|_| self.kind.has_labels).unwrap_or("")
    }

    fn gpus(&self, rng: &mut Rng, most: i64) -> i64 {
        let has_gpus = self.kind.calculator != Some(Calculator::MemoryOnly);
        rarely(rng, 3, |rng| rng.i64(0..=most) * MILLI).filter(|_| has_gpus).unwrap_or(0)
    }

    fn size(&self, rng: &mut Rng) -> Resources {
        Resources::new(pick(rng, &[512, 1024, 1024, 2048, 3000, 6144]), pick(rng, &[1, 1, 2, 3]) * MILLI)
            .with(2, self.gpus(rng, 1))
    }

    fn node_spec(&self, rng: &mut Rng) -> NodeSpec {
        let capacity = Resources::new(pick(rng, &[4096, 7000, 8192, 16384]), pick(rng, &[4, 8, 16]) * MILLI)
            .with(2, self.gpus(rng, 4));
        let id = node(rng);
        NodeSpec { rack: rack(&id), id, capacity, label: self.label(rng).to_owned() }
    }

    fn node_event(&self, rng: &mut Rng) -> Event {
        match rng.u8(..8) {
            0 => Event::RemoveNode(node(rng)),
            1 => Event::ResizeNode(node(rng), self.node_spec(rng).capacity),
            2..5 => Event::SetUnusable(node(rng), rng.bool()),
            5 => Event::Relabel(node(rng), self.label(rng)),
            _ => Event::AddNode(self.node_spec(rng)),
        }
    }

    fn submission(&self, rng: &mut Rng) -> Submission {
        let id = ApplicationId { cluster_timestamp: 1, sequence: self.serial };
        Submission {
            priority: Some(rng.i32(0..3)),
            tags: rarely(rng, 3, |rng| pick(rng, &TAGS).to_owned()).into_iter().collect(),
            master: rarely(rng, 2, |rng| MasterAsk {
                size: Resources::new(rng.i64(1..3) * 1024, MILLI),
                label: None,
            }),
            ..Submission::new(id, &format!("u{}", rng.u8(..3)), pick(rng, &QUEUES))
        }
    }

    fn app_event(&self, rng: &mut Rng, attempt: AttemptId) -> Event {
        let app = attempt.application;
        match rng.u8(..12) {
            0 | 1 => Event::Retry(AttemptSpec {
                keeps_containers: rng.bool(),
                avoid: vec![node(rng)],
                ..AttemptSpec::new(app.attempt(attempt.number + 1))
            }),
            2 => Event::EndAttempt(attempt),
            3 | 4 => Event::Move(app, pick(rng, &QUEUES)),
            5 => Event::Prioritize(app, rng.i32(0..3)),
            6..9 => {
                Event::Blacklist(attempt, vec![node(rng).host.to_string()], vec![node(rng).host.to_string()])
            }
            _ => Event::Remove(app),
        }
    }

    fn rows(&self, rng: &mut Rng) -> Vec<AskRow> {
        let label = Some(self.label(rng).to_owned());
        let any =
            AskRow { label, ..AskRow::anywhere(rng.i32(1..3), self.size(rng), pick(rng, &[0, 1, 2, 5, 30])) };
        let Some(host) = rarely(rng, 5, node) else { return vec![any] };
        let relax_locality = rng.u8(..4) > 0;
        let on_rack =
            AskRow { place: rack(&host), relax_locality: relax_locality || rng.bool(), ..any.clone() };
        vec![
            AskRow { place: host.host.to_string(), ..any.clone() },
            on_rack,
            AskRow { relax_locality, ..any },
        ]
    }
}
