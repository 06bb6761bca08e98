//! A client that submits one job, perhaps interferes with it, and waits for its result.

use mohair_lifecycle::Refusal;
use mohair_model::{ApplicationId, ApplicationState};

use crate::network::{Envelope, Event, Link, Network, Party, Reply, Request};
use crate::plan::{Job, MANY_ATTEMPTS, MASTER_EXPIRY};
use crate::truth::Outcome;

pub struct Client {
    pub job: Job,
    pub id: Option<ApplicationId>,
    pub outcome: Option<Outcome>,
    link: Link,
    is_accepted: bool,
    has_failed_attempt: bool,
    has_started_master: bool,
    next_call: i64,
}

impl Client {
    pub fn new(index: usize, net: &mut Network) -> Self {
        let job = Job::draw(&mut net.rng);
        Self {
            next_call: job.submit_at,
            job,
            id: None,
            outcome: None,
            link: Link::new(Party::Client(index), net),
            is_accepted: false,
            has_failed_attempt: false,
            has_started_master: false,
        }
    }

    pub fn tick(&mut self, net: &mut Network) {
        if self.outcome.is_some() || self.link.is_busy(net) || net.now < self.next_call {
            return;
        }
        let is_due = |time: Option<i64>| time.is_some_and(|time| time <= net.now);
        let request = match self.id {
            None => Request::NewId,
            Some(id) if !self.is_accepted => Request::Submit(Box::new(self.job.spec(id))),
            Some(id) if is_due(self.job.kill_at) => Request::Kill(id),
            Some(id) if is_due(self.job.fail_at) && !self.has_failed_attempt => Request::FailAttempt(id),
            Some(id) => Request::Report(id),
        };
        self.next_call = net.now + if self.is_accepted { 2000 } else { 0 };
        self.link.call(request, net);
    }

    pub fn take_reply(&mut self, envelope: Envelope, reply: Reply, net: &mut Network) {
        let Some(request) = self.link.answered(envelope) else { return };
        match (reply, request) {
            (Reply::Id(id), _) => self.id = Some(id),
            (Reply::Accepted(_), _) => self.is_accepted = true,
            (Reply::Ended(_, outcome), _) => self.outcome = Some(outcome),
            (Reply::Done, _) => self.has_failed_attempt = true,
            (Reply::Live(may_register), Request::Report(id)) => {
                if may_register
                    && !self.job.is_managed
                    && !std::mem::replace(&mut self.has_started_master, true)
                {
                    net.after(0, Event::StartMaster(id.attempt(1), None));
                }
            }
            (Reply::Refused(Refusal::UnknownApplication(id)), _) => {
                net.truth.require(false, || format!("{id} was acknowledged, and is lost"));
            }
            (reply, request) => net.truth.require(false, || format!("{request:?} got {reply:?}")),
        }
    }

    /// Whether what happened to the job explains its result. `silence` is the longest silence of its master.
    pub fn accepts(&self, (state, status): Outcome, silence: Option<i64>) -> bool {
        // Either end may see a call late, so half of the expiry is enough to explain it.
        let may_have_expired = silence.is_none_or(|silence| silence > MASTER_EXPIRY / 2);
        match state {
            ApplicationState::Killed => self.job.kill_at.is_some(),
            ApplicationState::Failed if self.job.is_managed => self.job.attempts < MANY_ATTEMPTS,
            ApplicationState::Failed => self.job.fail_at.is_some() || may_have_expired,
            _ => status == self.job.result,
        }
    }
}
