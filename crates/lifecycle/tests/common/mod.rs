//! Shared by the scenarios and the simulation of faults.

use mohair_lifecycle::{Application, Attempt, Spending};
use mohair_model::Timestamp;

/// What a store keeps of an application.
pub fn stored(app: &Application, now: Timestamp) -> Application {
    let attempt = |from: &Attempt| {
        let mut to = Attempt::new(from.id, from.started);
        (to.state, to.ended, to.is_at_fault) = (from.state, from.ended, from.is_at_fault);
        (to.master, to.registration) = (from.master.clone(), from.registration.clone());
        to
    };
    let mut to = Application::new(app.spec.clone(), app.submitted);
    (to.queue, to.priority, to.deadline) = (app.queue.clone(), app.priority, app.deadline);
    (to.state, to.final_status, to.launched, to.ended) =
        (app.state, app.final_status, app.launched, app.ended);
    to.attempts = app.attempts.iter().map(attempt).collect();
    to.spending = Spending { charged_ms: app.spent_ms(now), counted_until: now, ..app.spending.clone() };
    to
}
