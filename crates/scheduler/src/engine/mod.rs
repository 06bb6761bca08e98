//! The decisions: which applications start, and what is granted, reserved or taken back.

mod activation;
mod agenda;
mod entitlement;
mod gang;
mod grant;
mod parking;
mod placement;
mod preemption;
mod refresh;
mod reservation;
mod resize;
mod turn;
mod warnings;

use mohair_model::Timestamp;

pub(crate) use agenda::{Agenda, Timer};
pub(crate) use grant::{Obstacle, Verdict};
pub(crate) use parking::{ParkedUser, Watch};
#[cfg(test)]
pub(crate) use placement::{Goal, Search};
pub(crate) use placement::{Nearness, Refusal};
pub(crate) use reservation::Reservation;

use crate::Decision;
use crate::state::Scheduler;

/// One call stops at this many steps or decisions, and leaves the rest to a deadline that has already come.
const STEPS_MAX: usize = 100_000;

impl Scheduler {
    /// Decides everything that can be decided at `now`, and appends it to `decisions`.
    pub fn schedule(&mut self, now: Timestamp, decisions: &mut Vec<Decision>) {
        self.schedule_by(Self::serve_next, now, decisions);
    }

    /// When [`schedule`](Self::schedule) has to be called again, if nothing else happens first.
    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.agenda.next_deadline().filter(|_| self.hold.is_none())
    }

    /// `serve_next` takes one step for the ask whose turn it is, and says whether there was one.
    pub(crate) fn schedule_by(
        &mut self,
        serve_next: fn(&mut Self) -> bool,
        now: Timestamp,
        decisions: &mut Vec<Decision>,
    ) {
        self.now = self.now.max(now);
        self.agenda.start_counting(self.now);

        let mut decided = 0;
        for step in 0.. {
            self.catch_up();
            if self.hold.is_some() {
                break;
            }
            if step.max(self.decisions.len()) >= STEPS_MAX {
                self.agenda.set_timer(Timer::Unfinished, self.now);
                break;
            }
            // Preemption waits until everything that fits has been granted.
            let is_due = self.agenda.is_anything_due(self.now);
            let has_stepped = (is_due && self.ring_next(|timer| !timer.preempts()))
                || (!self.reservations.is_empty() && self.trade_next())
                || serve_next(self)
                || (is_due && self.ring_next(Timer::preempts));
            if has_stepped {
                continue;
            }
            // Grants move limits too, and change which nodes a gang would be placed on.
            let has_decided = std::mem::replace(&mut decided, self.decisions.len()) < self.decisions.len();
            if !has_decided || !self.retry_unindexed() {
                break;
            }
        }

        self.publish_all();
        self.keep_timers_running();
        if decisions.is_empty() {
            std::mem::swap(decisions, &mut self.decisions)
        } else {
            decisions.append(&mut self.decisions)
        }
    }

    /// Works off the agenda, until the index of nodes describes the cluster as it is.
    fn catch_up(&mut self) {
        while self.agenda.has_chores() {
            self.refresh_limits();
            if let Some(node) = self.agenda.reserved_nodes.pop_first() {
                self.settle_node(node);
            } else if !self.activate() {
                break;
            }
        }
        if std::mem::take(&mut self.agenda.has_freed) {
            self.retry_unindexed();
        }
        self.refresh_nodes();
    }

    /// Handles one timer that is due.
    fn ring_next(&mut self, kind: fn(Timer) -> bool) -> bool {
        let Some(timer) = self.agenda.pop_due(self.now, kind) else { return false };
        match timer {
            Timer::Startup | Timer::Unfinished | Timer::NodeCount => {}
            Timer::Locality(app, key) => self.unpark_ask(app, key),
            Timer::Masters => self.agenda.recheck_masters(),
            Timer::Reservations => self.review_reservations(),
            Timer::Preemption => self.preempt(),
            Timer::Kill(node) => self.kill_due(node),
            Timer::IdleQueue(queue) => self.remove_if_idle(queue),
        }
        true
    }
}
