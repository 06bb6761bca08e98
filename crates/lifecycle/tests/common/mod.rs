//! Shared by the scenarios and the simulation of faults.

use mohair_lifecycle::{AccumulatedUsage, Application, Attempt};
use mohair_model::Timestamp;

/// What a store keeps of an application.
pub fn stored(app: &Application, now: Timestamp) -> Application {
    let attempt = |from: &Attempt| {
        let mut to = Attempt::new(from.id, from.started);
        to.state = from.state;
        to.ended = from.ended;
        to.is_at_fault = from.is_at_fault;
        to.master = from.master.clone();
        to.registration = from.registration.clone();
        to
    };
    let mut to = Application::new(app.spec.clone(), app.submitted);
    to.queue = app.queue.clone();
    to.priority = app.priority;
    to.deadline = app.deadline;
    to.state = app.state;
    to.final_status = app.final_status;
    to.launched = app.launched;
    to.ended = app.ended;
    to.attempts = app.attempts.iter().map(attempt).collect();
    to.accumulated = AccumulatedUsage {
        charged_ms: app.charged_ms_until(now),
        counted_until: now,
        ..app.accumulated.clone()
    };
    to
}
