//! One run of the ResourceManager: the real core, called as `mohair-manager` calls it.

use std::collections::BTreeSet;

use mohair_lifecycle::{
    AllocateCall, Application, Cluster, Effect, Heartbeat, Limits, Refusal, Registration,
};
use mohair_model::{Allocation, ApplicationId, AttemptState, NodeId, ReportedState, Timestamp};
use mohair_scheduler::Policy;

use crate::common::stored;
use crate::machine::machine_of;
use crate::network::{Call, Envelope, Network, Party, Reply, Request, START_TIMEOUT, Token};
use crate::plan::Flaw;
use crate::store::{Change, Store, Writer};
use crate::truth::outcome;

/// A longer time between two steps of the ResourceManager is a pause.
const GAP_MAX: i64 = 1000;

pub struct Manager {
    run: usize,
    pub cluster: Cluster,
    /// When the process of this run ends.
    pub ends_at: i64,
    pub stalled_until: i64,
    /// When this run last read its clock.
    last_step: i64,
    writer: Writer,
    stored_nodes: BTreeSet<NodeId>,
    /// The answers and launches that are held back, each with the store's mark that it waits for.
    answers: Vec<(u64, Envelope, Reply)>,
    launches: Vec<(u64, Allocation)>,
    starts: Vec<Call>,
}

fn copy(app: &Application) -> Application {
    stored(app, app.accumulated.counted_until)
}

impl Manager {
    pub fn start(run: usize, policy: Policy, limits: Limits, store: &mut Store, net: &mut Network) -> Self {
        store.owner = run;
        net.latest_run = run;
        let epoch = if net.flaw == Some(Flaw::ReusesEpoch) { run.min(1) } else { run };
        let mut manager = Self {
            run,
            cluster: Cluster::new(policy, limits, epoch as u32, net.time()),
            ends_at: i64::MAX,
            stalled_until: 0,
            last_step: net.now,
            writer: Writer::default(),
            stored_nodes: store.nodes.clone(),
            answers: Vec::new(),
            launches: Vec::new(),
            starts: Vec::new(),
        };
        manager.cluster.recover(store.applications.values().map(copy).collect(), store.nodes.clone());
        manager.check_promises(store, net);
        for node in &store.nodes {
            net.truth.require(manager.cluster.node(node).is_some(), || format!("{node} is in no list"));
        }
        manager.carry_out_effects(true, store, net);
        manager
    }

    pub fn check_promises(&self, store: &Store, net: &mut Network) {
        net.truth
            .check_promises(|id| self.cluster.application(id).ok().or(store.history.get(&id)).map(outcome));
    }

    pub fn tick(&mut self, store: &mut Store, net: &mut Network) {
        self.advance(store, net);
        self.starts.iter_mut().for_each(|start| start.repeat_if_due(net));
        let now = net.now;
        while let Some(index) = self.starts.iter().position(|start| now - start.began > START_TIMEOUT) {
            self.end_launch(index, &Reply::NotStarted("no answer"), store, net);
        }
        if self.writer.written == self.writer.mark && store.owner == self.run && net.rng.u8(..4) == 0 {
            for app in self.cluster.ready_for_history().map(copy).collect::<Vec<_>>() {
                self.cluster.forget(app.id());
                self.writer.put(Change::Application(app.id(), None));
                store.history.insert(app.id(), app);
            }
        }
        self.writer.write(self.run, true, store, net);
    }

    pub fn step_clock(&mut self, step: i64, store: &Store, net: &mut Network) {
        self.advance(store, net);
        self.cluster.set_time_of_day(Timestamp(self.cluster.now().0 + step));
        *net.truth.clock_errors.entry(self.run).or_default() += step;
        self.carry_out_effects(true, store, net);
    }

    pub fn written(&mut self, store: &mut Store, net: &mut Network) {
        self.writer.land(self.run, store, net);
        if net.now < self.ends_at {
            self.send_what_is_stored(store, net);
        }
    }

    pub fn take_reply(&mut self, envelope: Envelope, reply: &Reply, store: &Store, net: &mut Network) {
        if let Some(index) = self.starts.iter().position(|start| start.is_answered_by(envelope)) {
            self.advance(store, net);
            self.end_launch(index, reply, store, net);
        }
    }

    fn end_launch(&mut self, index: usize, reply: &Reply, store: &Store, net: &mut Network) {
        let Request::Start(Token { allocation, .. }) = self.starts.remove(index).request else { return };
        match reply {
            Reply::NotStarted(why) => self.cluster.master_launch_failed(allocation.id.attempt, why),
            _ => self.cluster.master_launched(allocation.id.attempt),
        }
        self.carry_out_effects(true, store, net);
    }

    pub fn serve(&mut self, envelope: Envelope, request: Request, store: &Store, net: &mut Network) {
        self.advance(store, net);
        let is_routine = match &request {
            Request::Heartbeat(_, heartbeat) => {
                heartbeat.containers.iter().all(|(_, reported)| is_running(reported))
            }
            Request::Allocate(_, call) => call.asks.is_empty() && call.releases.is_empty(),
            other => matches!(other, Request::Report(_)),
        };
        let is_masters = matches!(request, Request::RegisterMaster(_) | Request::Allocate(..));
        let always_waits = !matches!(
            request,
            Request::NewId | Request::RegisterMaster(_) | Request::Allocate(..) | Request::Heartbeat(..)
        );
        let past = subject(&request).and_then(|id| store.history.get(&id));
        let recalled = past.filter(|app| self.cluster.recall(copy(app)));
        let reply = self.answer(envelope.connection, request, net).unwrap_or_else(Reply::Refused);
        recalled.into_iter().for_each(|app| self.cluster.forget(app.id()));
        self.carry_out_effects(!is_routine, store, net);

        let waits = match &reply {
            Reply::Heartbeat(orders, _) => orders.awaits_store,
            Reply::Refused(_) if is_masters => true,
            _ => always_waits,
        };
        let mark = if waits && net.flaw != Some(Flaw::AnswersAtOnce) { self.writer.mark } else { 0 };
        self.answers.push((mark, envelope, reply));
        self.send_what_is_stored(store, net);
    }

    fn answer(&mut self, connection: u64, request: Request, net: &mut Network) -> Result<Reply, Refusal> {
        let cluster = &mut self.cluster;
        Ok(match request {
            Request::NewId => Reply::Id(cluster.new_application_id()),
            Request::Submit(spec) => {
                let id = spec.submission.id;
                cluster.submit(*spec).map(|_| Reply::Accepted(id))?
            }
            Request::Report(id) => report(cluster.application(id)?),
            Request::Kill(id) => cluster.kill(id, String::new()).and(cluster.application(id).map(report))?,
            Request::FailAttempt(id) => {
                let attempt = cluster.application(id)?.attempt().map_or(id.attempt(1), |attempt| attempt.id);
                cluster.fail_attempt(attempt, String::new()).map(|()| Reply::Done)?
            }
            Request::RegisterMaster(id) => Reply::MasterRegistered(
                cluster.register_master(id, Registration::default(), connection)?.from_previous_attempts,
            ),
            Request::Allocate(id, call) => {
                Reply::Allocate(cluster.allocate(id, AllocateCall { connection: Some(connection), ..call })?)
            }
            Request::Finish(id, status) => {
                cluster.finish_master(id, status, String::new(), None)?;
                Reply::Ended(id.application, (mohair_model::ApplicationState::Finished, status))
            }
            Request::RegisterNode(id, details, status, inventory) => {
                self.note_reported(&id, &status, true, net);
                self.cluster.register_node(id, details, String::new(), status, &inventory);
                Reply::Registered(self.cluster.uptime())
            }
            Request::Heartbeat(id, heartbeat) => {
                let orders = cluster.heartbeat(&id, heartbeat.clone())?;
                let unknown = orders.stops.iter().filter(|(id, _)| cluster.container(*id).is_none());
                unknown.for_each(|&(id, _)| net.truth.disown(id));
                self.note_reported(&id, &heartbeat, false, net);
                Reply::Heartbeat(orders, self.cluster.uptime())
            }
            Request::UnregisterNode(id) => {
                cluster.unregister_node(&id);
                Reply::Done
            }
            Request::Start(_) => unreachable!("only nodes start containers"),
        })
    }

    fn note_reported(&self, node: &NodeId, status: &Heartbeat, is_registering: bool, net: &mut Network) {
        let is_new =
            is_registering && self.cluster.node_view(node).is_none_or(|view| !view.state.is_active());
        for &(id, _) in status.containers.iter().filter(|(_, reported)| is_running(reported)) {
            if is_new || self.cluster.container(id).is_some_and(|container| container.has_started()) {
                net.truth.reported.insert(id);
            }
            if is_new && id.epoch() < self.run as i64 {
                net.truth.count("containers adopted");
            }
        }
    }

    fn advance(&mut self, store: &Store, net: &mut Network) {
        let gap = net.now - std::mem::replace(&mut self.last_step, net.now);
        let now = Timestamp(self.cluster.now().0 + gap);
        if gap > GAP_MAX {
            self.cluster.resume_at(now);
        } else {
            self.cluster.advance(now);
        }
        self.carry_out_effects(false, store, net);
    }

    /// The check of invariants is slow, so a step without effects has it only if it `is_eventful`.
    fn carry_out_effects(&mut self, is_eventful: bool, store: &Store, net: &mut Network) {
        let effects = self.cluster.take_effects();
        if is_eventful || !effects.is_empty() {
            let checked = self.cluster.check_invariants();
            net.truth.require(checked.is_ok(), || checked.unwrap_err().to_string());
        }
        let mut launches = Vec::new();
        for effect in effects {
            match &effect {
                Effect::Save(id) | Effect::Checkpoint(id) => {
                    self.save(*id, net);
                    self.writer.mark += u64::from(matches!(effect, Effect::Save(_)));
                }
                Effect::LaunchMaster(allocation) => {
                    net.truth.grant(self.run, allocation);
                    launches.push(allocation.clone());
                }
                Effect::NodeChanged(id) => self.note_node(id, net),
                Effect::NodeSuspected(_, Some(_)) => net.truth.count("suspicions"),
                _ => {}
            }
        }
        self.launches.extend(launches.into_iter().map(|allocation| (self.writer.mark, allocation)));
        self.writer.write(self.run, false, store, net);
    }

    fn save(&mut self, id: ApplicationId, net: &mut Network) {
        let Ok(app) = self.cluster.application(id) else { return };
        let attempt = app.attempt().map(|attempt| (attempt.id.number, attempt.state));
        net.note(format_args!("Manager({}) saves {id}: {:?}, attempt {attempt:?}", self.run, app.state));
        if let Some(attempt) = app.attempt().filter(|attempt| attempt.state == AttemptState::Launched) {
            net.truth.expected.entry(attempt.id).or_insert(net.now);
        }
        net.truth
            .ended_attempts
            .extend(app.attempts.iter().filter(|attempt| attempt.has_ended()).map(|attempt| attempt.id));
        self.writer.put(Change::Application(id, Some(Box::new(stored(app, self.cluster.now())))));
    }

    fn note_node(&mut self, id: &NodeId, net: &mut Network) {
        let is_active = self.cluster.node_view(id).map(|node| node.state.is_active());
        if is_active == Some(false) {
            net.note(format_args!("Manager({}) gives up {id}", self.run));
            net.truth.give_up(id, net.now);
        }
        if is_active != Some(true) {
            self.stored_nodes.remove(id);
            self.writer.put(Change::Node(id.clone(), false));
        } else if self.stored_nodes.insert(id.clone()) {
            self.writer.put(Change::Node(id.clone(), true));
            self.writer.mark += 1;
        }
    }

    fn send_what_is_stored(&mut self, store: &Store, net: &mut Network) {
        let run = self.run;
        let written = self.writer.written;
        for (_, envelope, reply) in self.answers.extract_if(.., |(mark, ..)| *mark <= written) {
            net.truth.tell(run, &reply);
            net.reply(envelope, reply);
        }
        for (_, allocation) in self.launches.extract_if(.., |(mark, _)| *mark <= written) {
            let node = machine_of(&allocation.node);
            let start = Request::Start(Token::new(allocation, run, net));
            self.starts.push(Call::new(Party::Manager(run), Party::Machine(node), start, net));
        }
        self.writer.write(run, false, store, net);
    }
}

fn is_running(reported: &ReportedState) -> bool {
    matches!(reported, ReportedState::Running(_))
}

/// The application that a call fetches from the history, if it has gone there.
fn subject(request: &Request) -> Option<ApplicationId> {
    match request {
        Request::Submit(spec) => Some(spec.submission.id),
        Request::Report(id) | Request::Kill(id) | Request::FailAttempt(id) => Some(*id),
        Request::Finish(id, _) => Some(id.application),
        _ => None,
    }
}

fn report(app: &Application) -> Reply {
    let is_launched = app.attempt().is_some_and(|attempt| attempt.state == AttemptState::Launched);
    outcome(app).map_or(Reply::Live(is_launched), |outcome| Reply::Ended(app.id(), outcome))
}
