//! One run of an application's master.

use std::sync::Arc;

use mohair_model::{AttemptId, AttemptState, ContainerId, NodeId, Timestamp, Uptime};

use crate::error::Refusal;
use crate::master_session::MasterSession;
use crate::protocol::master::{AllocateCall, AllocateReply, Registration};
use crate::protocol::next_response_id;

/// One try at running an application, with one master. Hadoop's `RMAppAttempt`. The public fields are stored.
#[derive(Debug)]
pub struct Attempt {
    pub id: AttemptId,
    pub state: AttemptState,
    pub started: Timestamp,
    pub ended: Option<Timestamp>,
    /// The master's container and its node. An unmanaged master has none.
    pub master: Option<(ContainerId, NodeId)>,
    pub registration: Option<Registration>,
    /// The progress that the master reports, from 0 to 1.
    pub progress: f32,
    pub diagnostics: String,
    /// Whether the attempt failed in a way that counts toward the application's limit on attempts.
    pub is_at_fault: bool,
    /// When the master last called, or else was launched.
    pub(crate) last_heard: Uptime,
    /// Whether the master was launched before the ResourceManager restarted.
    pub(crate) is_resumed: bool,
    pub(crate) session: MasterSession,
}

impl Attempt {
    pub fn new(id: AttemptId, now: Timestamp) -> Self {
        Self {
            id,
            state: AttemptState::Scheduled,
            started: now,
            ended: None,
            master: None,
            registration: None,
            progress: 0.0,
            diagnostics: String::new(),
            is_at_fault: false,
            last_heard: Uptime(0),
            is_resumed: false,
            session: MasterSession::default(),
        }
    }

    pub fn has_ended(&self) -> bool {
        self.ended.is_some()
    }

    pub(crate) fn awaits_launch(&self) -> bool {
        matches!(self.state, AttemptState::Scheduled | AttemptState::Allocated)
    }

    /// Prepares an attempt that was read from the store to carry on.
    pub(crate) fn resume(&mut self, now: Uptime, has_result: bool) {
        // The launch may have happened. If it did not, the node will register without the container.
        if self.state == AttemptState::Allocated {
            self.state = AttemptState::Launched;
        }
        self.last_heard = now;
        self.is_resumed = !self.awaits_launch();
        // A master that has only to exit is not asked to register again.
        if has_result {
            self.session.register(0);
        }
    }

    /// A second registration is a bug in the master, as in Hadoop, unless it repeats the first: the same
    /// request on a new connection, with no `allocate` in between.
    pub(crate) fn register(
        &mut self,
        registration: Registration,
        connection: u64,
        now: Uptime,
    ) -> Result<(), Refusal> {
        // After a restart, the first `allocate` may be an old one that was delayed, so it does not count.
        let has_allocated =
            self.session.last_reply().is_some_and(|reply| !(self.is_resumed && reply.response_id == 1));
        let is_repeat = !has_allocated
            && self.session.connection() != connection
            && self.registration.as_ref() == Some(&registration);
        match self.state {
            AttemptState::Launched => {}
            AttemptState::Running if is_repeat || !self.session.is_registered() => {}
            AttemptState::Scheduled => return Err(Refusal::NotLaunched(self.id)),
            _ => return Err(Refusal::AlreadyRegistered(self.id)),
        }
        self.state = AttemptState::Running;
        self.registration = Some(registration);
        self.last_heard = now;
        self.session.register(connection);
        Ok(())
    }

    /// Checks that an `allocate` call comes in turn. If it repeats the last call, returns the reply to that.
    pub(crate) fn receive(
        &mut self,
        call: &AllocateCall,
        now: Uptime,
    ) -> Result<Option<Arc<AllocateReply>>, Refusal> {
        // A call from before the master registered again would take the number of a new call, and displace it.
        let predates_registration = self.is_resumed
            && call.connection.is_some_and(|connection| connection < self.session.connection());
        if !self.session.is_registered() || predates_registration {
            return Err(Refusal::NotRegistered(self.id));
        }
        self.last_heard = now;
        let expected = match self.session.last_reply() {
            Some(reply) if reply.response_id == next_response_id(call.response_id) => {
                return Ok(Some(reply.clone()));
            }
            Some(reply) => reply.response_id,
            // A master that finished before a restart counts on from where it was.
            None if self.state == AttemptState::Finishing => call.response_id,
            None => 0,
        };
        if call.response_id != expected {
            return Err(Refusal::WrongResponseId { attempt: self.id, expected, got: call.response_id });
        }
        Ok(None)
    }

    /// The master has reported its result, and has only to exit.
    pub(crate) fn unregister(&mut self, tracking_url: Option<&str>, now: Uptime) -> Result<(), Refusal> {
        // The master's own web pages end with it, so only a URL that it gives now is of any use.
        self.registration.as_mut().ok_or(Refusal::NotRegistered(self.id))?.tracking_url.clear();
        self.set_tracking_url(tracking_url);
        self.state = AttemptState::Finishing;
        self.progress = 1.0;
        self.last_heard = now;
        Ok(())
    }

    /// An empty URL leaves the current one as it is.
    pub(crate) fn set_tracking_url(&mut self, url: Option<&str>) {
        if let Some(registration) = &mut self.registration
            && let Some(url) = url.filter(|url| !url.is_empty())
        {
            url.clone_into(&mut registration.tracking_url);
        }
    }
}
