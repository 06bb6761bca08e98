//! What a master asks of the core: to register, to allocate and to finish.

use std::collections::BTreeSet;
use std::sync::Arc;

use mohair_model::{
    Allocation, ApplicationState, AttemptId, AttemptState, ContainerId, Exit, FinalStatus, NodeId, Resources,
};
use mohair_scheduler::{ANY, AskRow, Terms};

use crate::counters::AskTimes;
use crate::tables::NodeSet;
use crate::{
    Attempt, Cluster, Effect, NodeView, Refusal, Registration, Resize, ResizeRefusal, Topic, next_response_id,
};

/// A master's inbox, and where its conversation stands.
#[derive(Debug, Default)]
pub(crate) struct Session {
    pub granted: Vec<(ContainerId, Terms)>,
    pub exits: Vec<(ContainerId, Exit)>,
    /// Containers of earlier attempts that their nodes have brought back after a restart.
    pub inherited: Vec<ContainerId>,
    /// Each with whether it grew.
    pub resized: Vec<(Allocation, bool)>,
    pub changed_nodes: BTreeSet<NodeId>,
    /// Containers that are about to be preempted. Every reply lists them all.
    pub warned: BTreeSet<ContainerId>,
    pub has_new_warning: bool,
    pub asked: AskTimes,
    /// False again after a restart of the ResourceManager.
    pub is_registered: bool,
    /// How many it has had. Unlike their ids, this never wraps.
    pub replies: u64,
    /// Containers from before a restart that it gave back before their nodes returned.
    pub early_releases: BTreeSet<ContainerId>,
    /// Nodes for which it has a token.
    pub known_nodes: NodeSet,
    /// Those tokens are by a key that is being retired.
    has_old_node_tokens: bool,
    /// The connection that it registered on.
    connection: u64,
    pub last_reply: Option<Arc<AllocateReply>>,
}

/// The reply to a registration.
#[derive(Clone, Debug)]
pub struct Welcome {
    pub user: Arc<str>,
    pub queue: Arc<str>,
    pub size_max: Resources,
    /// Containers that earlier attempts left running.
    pub inherited: Vec<Allocation>,
}

#[derive(Clone, Debug, Default)]
pub struct AllocateCall {
    /// The connection that it came on, if that is known. Later connections have higher numbers.
    pub connection: Option<u64>,
    pub response_id: i32,
    pub progress: f32,
    pub asks: Vec<AskRow>,
    pub releases: Vec<ContainerId>,
    pub blacklisted: Vec<String>,
    pub unblacklisted: Vec<String>,
    pub resizes: Vec<Resize>,
    pub tracking_url: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct AllocateReply {
    pub response_id: i32,
    pub granted: Vec<Allocation>,
    /// Of those, the first on each node for which the master has no token yet.
    pub first_on_node: Vec<usize>,
    /// Running containers of earlier attempts, whose nodes have returned after a restart. The master may know them.
    pub inherited: Vec<Allocation>,
    /// One container on each further node for which the master needs a token: by a new key, or to reach `inherited`.
    pub on_renewed_nodes: Vec<Allocation>,
    pub exits: Vec<(ContainerId, Exit)>,
    /// Each with whether it grew.
    pub resized: Vec<(Allocation, bool)>,
    pub refused_resizes: Vec<ResizeRefusal>,
    pub changed_nodes: Vec<NodeView>,
    pub to_be_preempted: Vec<Allocation>,
    pub headroom: Resources,
    /// As in Hadoop, without the unhealthy ones.
    pub node_count: usize,
    pub priority: i32,
}

impl Session {
    pub fn has_news(&self) -> bool {
        !self.granted.is_empty()
            || !self.inherited.is_empty()
            || !self.exits.is_empty()
            || !self.resized.is_empty()
            || self.has_new_warning
    }
}

impl Cluster {
    /// A second registration is a master's bug, as in Hadoop, unless it is the first one repeated:
    /// the same words on a new connection, with no `allocate` in between.
    pub fn register_master(
        &mut self,
        id: AttemptId,
        registration: Registration,
        connection: u64,
    ) -> Result<Welcome, Refusal> {
        if self.live_attempt(id)?.state == AttemptState::Allocated {
            // A quick master can be here before its node's reply.
            self.mark_launched(id);
        }
        self.count_master_registration(id);
        let now = self.uptime;
        let attempt = self.live_attempt(id)?;
        let Session { last_reply, connection: first_connection, is_registered, .. } = &attempt.session;
        // After a restart, the first `allocate` may be an old one that was long under way.
        let is_repeat = last_reply.as_ref().is_none_or(|reply| reply.response_id == 1 && attempt.is_resumed)
            && *first_connection != connection
            && attempt.registration.as_ref() == Some(&registration);
        match attempt.state {
            AttemptState::Launched => {}
            AttemptState::Running if is_repeat || !is_registered => {}
            AttemptState::Scheduled => return Err(Refusal::NotLaunched(id)),
            _ => return Err(Refusal::AlreadyRegistered(id)),
        }
        (attempt.state, attempt.registration, attempt.last_heard) =
            (AttemptState::Running, Some(registration), now);
        (attempt.session.connection, attempt.session.is_registered) =
            (connection.max(attempt.session.connection), true);
        if let Some((master, _)) = attempt.master {
            self.note_good_launch(master);
        }
        self.effects.push(Effect::Checkpoint(id.application));

        let inherited = self.take_inherited(id);
        let size_max = self.scheduler.maximum_allocation(Some(id.application));
        let app = self.application_mut(id.application);
        app.state = ApplicationState::Running;
        Ok(Welcome { user: app.owner.clone(), queue: app.queue.clone(), size_max, inherited })
    }

    pub fn allocate(&mut self, id: AttemptId, call: AllocateCall) -> Result<Arc<AllocateReply>, Refusal> {
        let now = self.uptime;
        let attempt = self.live_attempt(id)?;
        // A call from before the master registered again would take the number of a new one, and displace it.
        let predates_registration = attempt.is_resumed
            && call.connection.is_some_and(|connection| connection < attempt.session.connection);
        if !attempt.session.is_registered || predates_registration {
            return Err(Refusal::NotRegistered(id));
        }
        attempt.last_heard = now;
        // One that finished before a restart counts on from where it was.
        let first = if attempt.state == AttemptState::Finishing { call.response_id } else { 0 };
        let expected = attempt.session.last_reply.as_ref().map_or(first, |reply| reply.response_id);
        match &attempt.session.last_reply {
            Some(reply) if next_response_id(call.response_id) == expected => return Ok(reply.clone()),
            _ if call.response_id == expected => {}
            _ => return Err(Refusal::WrongResponseId { attempt: id, expected, got: call.response_id }),
        }
        if attempt.state == AttemptState::Running {
            self.take_wishes(id, &call)?;
        }
        for &container in call.releases.iter().filter(|it| it.application() == id.application) {
            if !call.blacklisted.is_empty() {
                self.judge_release(container, &call.blacklisted);
            }
            match self.container(container) {
                // Its own container ends when it does.
                Some(known) if known.allocation.is_master => {}
                Some(_) => self.release(container),
                None => self.release_early(container),
            }
        }
        let refused_resizes = self.request_resizes(id, &call.resizes);
        self.settle();
        self.reply(id, next_response_id(expected), refused_resizes)
    }

    /// The key of node tokens has changed, so every master's next reply brings it new ones.
    pub fn renew_node_tokens(&mut self) {
        self.applications.values_mut().for_each(|app| {
            if let Some(attempt) = app.attempts.last_mut() {
                attempt.session.has_old_node_tokens = true;
            }
        });
    }

    /// All of them, or on an error none.
    fn take_wishes(&mut self, id: AttemptId, call: &AllocateCall) -> Result<(), Refusal> {
        if call.blacklisted.iter().any(|place| place == ANY) {
            return Err(Refusal::BlacklistsEverything);
        }
        if let Some(&container) =
            call.releases.iter().find(|container| container.application() != id.application)
        {
            return Err(Refusal::ForeignRelease { attempt: id, container });
        }
        self.scheduler.ask(id, &call.asks)?;
        self.scheduler.blacklist(id, &call.blacklisted, &call.unblacklisted);
        let (now, attempt) = (self.uptime, self.live_attempt(id)?);
        attempt.session.asked.note(&call.asks, now);
        attempt.progress = if call.progress.is_nan() { 0.0 } else { call.progress.clamp(0.0, 1.0) };
        attempt.set_tracking_url(call.tracking_url.as_deref());
        Ok(())
    }

    /// Empties the inbox into a numbered reply.
    fn reply(
        &mut self,
        id: AttemptId,
        response_id: i32,
        refused_resizes: Vec<ResizeRefusal>,
    ) -> Result<Arc<AllocateReply>, Refusal> {
        let mut session = std::mem::take(&mut self.live_attempt(id)?.session);
        // First, so that the new one is written where the old one was just read.
        session.last_reply = None;
        let mut granted = Vec::with_capacity(session.granted.len());
        granted.extend(std::mem::take(&mut session.granted).iter().filter_map(|&(id, _)| self.acquire(id)));
        let mut on_renewed_nodes = Vec::new();
        let stay_of = |allocation: &Allocation| self.nodes[&allocation.node].stay;
        if std::mem::take(&mut session.has_old_node_tokens) {
            session.known_nodes = NodeSet::default();
            let allocations = self.containers_of(id.application).map(|container| &container.allocation);
            on_renewed_nodes.extend(
                allocations.filter(|allocation| session.known_nodes.insert(stay_of(allocation))).cloned(),
            );
        }
        let inherited =
            std::mem::take(&mut session.inherited).into_iter().filter_map(|id| self.container(id));
        let inherited =
            Vec::from_iter(inherited.filter(|it| it.can_be_inherited()).map(|it| it.allocation.clone()));
        on_renewed_nodes.extend(
            inherited.iter().filter(|allocation| session.known_nodes.insert(stay_of(allocation))).cloned(),
        );
        let is_first = |&index: &usize| session.known_nodes.insert(stay_of(&granted[index]));
        let allocation_of = |container: &ContainerId| Some(self.container(*container)?.allocation.clone());
        let room_for_as_many = Vec::with_capacity(session.exits.len());
        let reply = Arc::new(AllocateReply {
            response_id,
            first_on_node: (0..granted.len()).filter(is_first).collect(),
            inherited,
            on_renewed_nodes,
            granted,
            exits: std::mem::replace(&mut session.exits, room_for_as_many),
            resized: std::mem::take(&mut session.resized),
            refused_resizes,
            changed_nodes: std::mem::take(&mut session.changed_nodes)
                .iter()
                .filter_map(|it| self.node_view(it))
                .collect(),
            to_be_preempted: session.warned.iter().filter_map(allocation_of).collect(),
            headroom: self.scheduler.headroom(id.application),
            node_count: self.registered_node_count() - self.unhealthy.len(),
            priority: self.applications[&id.application].priority,
        });
        session.replies += 1;
        self.live_attempt(id)?.session =
            Session { last_reply: Some(reply.clone()), has_new_warning: false, ..session };
        Ok(reply)
    }

    /// Fixes the application's result. A managed master then has time to exit by itself.
    pub fn finish_master(
        &mut self,
        id: AttemptId,
        status: FinalStatus,
        diagnostics: String,
        tracking_url: Option<&str>,
    ) -> Result<(), Refusal> {
        let state = self.attempt(id).ok_or(Refusal::UnknownAttempt(id))?.state;
        if matches!(state, AttemptState::Finishing | AttemptState::Finished) {
            return Ok(());
        }
        let now = self.uptime;
        let attempt = self.live_attempt(id)?;
        // Its own pages end with it.
        attempt.registration.as_mut().ok_or(Refusal::NotRegistered(id))?.tracking_url.clear();
        (attempt.state, attempt.progress, attempt.last_heard) = (AttemptState::Finishing, 1.0, now);
        attempt.set_tracking_url(tracking_url);
        self.conclude(id.application, ApplicationState::Finished, status, diagnostics);
        if self.applications[&id.application].is_unmanaged() {
            self.finish_attempt(id.application);
        }
        self.settle();
        Ok(())
    }

    /// The live attempt that answers for a container: its own, or the one that inherited it.
    pub(crate) fn heir_of(&mut self, container: ContainerId) -> Option<&mut Attempt> {
        let app = self.applications.get_mut(&container.application())?;
        let is_heir = |attempt: &&mut Attempt| attempt.id == container.attempt || app.spec.keeps_containers;
        app.attempts.last_mut().filter(is_heir).filter(|attempt| !attempt.has_ended())
    }

    /// Puts something about `container` in its master's inbox.
    pub(crate) fn tell_master(&mut self, container: ContainerId, tell: impl FnOnce(&mut Session)) {
        let Some(attempt) = self.heir_of(container) else { return };
        let (id, had_news) = (attempt.id, attempt.session.has_news());
        tell(&mut attempt.session);
        if !had_news {
            self.effects.push(Effect::News(Topic::Master(id)));
        }
    }
}

impl Attempt {
    fn set_tracking_url(&mut self, url: Option<&str>) {
        if let (Some(registration), Some(url)) = (&mut self.registration, url.filter(|url| !url.is_empty())) {
            url.clone_into(&mut registration.tracking_url);
        }
    }
}
