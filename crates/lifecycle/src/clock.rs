//! The core's two clocks. Records and accounts go by the time of day, and timers by [`Uptime`].

use std::time::Duration;

use mohair_model::{Timestamp, Uptime};

use crate::{Application, Cluster};

impl Cluster {
    /// The time of day.
    pub fn now(&self) -> Timestamp {
        self.now
    }

    pub fn uptime(&self) -> Uptime {
        self.uptime
    }

    /// Moves the time of day to `now`, over a pause in which the ResourceManager did not run. Containers are
    /// charged for that time, but no expiry counts it.
    pub fn resume_at(&mut self, now: Timestamp) {
        let pause = now.since(self.now);
        self.now = self.now + pause;
        let mut extended = Vec::new();
        self.applications.values_mut().for_each(|app| {
            if let Some(deadline) = app.deadline.filter(|_| !app.state.is_final()) {
                app.deadline = Some(deadline + pause);
                app.lifetime_extension += pause;
                extended.push(app.id());
            }
        });
        extended.into_iter().for_each(|id| self.checkpoint(id));
    }

    /// The machine's clock has been set to `now`. The times of applications that are not over yet move with
    /// it, so that the difference between any two of them is still a true duration.
    pub fn set_time_of_day(&mut self, now: Timestamp) {
        let step_ms = now.0.saturating_sub(self.now.0);
        self.now = now;
        let ids = self.applications().map(Application::id).filter(|id| !self.retired.contains(id));
        for id in ids.collect::<Vec<_>>() {
            self.application_mut(id).shift_times(step_ms);
            self.checkpoint(id);
        }
    }

    /// The uptime at a time of day, if there is no pause between then and now.
    pub(crate) fn uptime_at(&self, time: Timestamp) -> Uptime {
        Uptime(time.0.saturating_sub(self.now.0 - self.uptime.0))
    }

    /// The scheduler has one clock, which must neither jump nor count pauses.
    pub(crate) fn scheduler_time(&self, uptime: Uptime) -> Timestamp {
        self.started + uptime.since(Uptime(0))
    }

    /// Leaves out pauses, unless the application ended before the ResourceManager started.
    pub fn time_since_end(&self, app: &Application) -> Option<Duration> {
        let by_uptime = app.ended_at_uptime.map(|ended| self.uptime.since(ended));
        by_uptime.or_else(|| app.ended.map(|ended| self.now.since(ended)))
    }
}

impl Application {
    pub(crate) fn shift_times(&mut self, step_ms: i64) {
        let shift = |time: &mut Timestamp| time.0 = time.0.saturating_add(step_ms);
        shift(&mut self.submitted);
        shift(&mut self.saved);
        shift(&mut self.spending.counted_until);
        [&mut self.launched, &mut self.ended, &mut self.deadline].into_iter().flatten().for_each(shift);
        for attempt in &mut self.attempts {
            shift(&mut attempt.started);
            attempt.ended.iter_mut().for_each(shift);
        }
        for run in &mut self.spending.runs {
            shift(&mut run.created);
            shift(&mut run.ended);
        }
        self.containers.change_each(|container| container.times_mut().for_each(shift));
    }
}
