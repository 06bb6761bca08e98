//! Delivers events, inflicts faults, and sees that everything comes to an end.

use mohair_lifecycle::Limits;
use mohair_model::{Exit, ExitCause, Resources};
use mohair_scheduler::Policy;

use crate::client::Client;
use crate::machine::{Machine, Process, machine_of};
use crate::manager::Manager;
use crate::master::Master;
use crate::network::{Envelope, Event, Network, Party, Reply, Request};
use crate::plan::{self, CALM, Fault, Flaw, pick};
use crate::store::Store;
use crate::truth::EventCounts;

const TICK: i64 = 250;
/// The deadline is many times what the work needs.
const DEADLINE: i64 = CALM + 900_000;
/// A machine that comes back empty cannot tell a spent token, so it stays away until nobody offers one.
const REPLACEMENT_TIME: i64 = 16_000;

pub struct World {
    net: Network,
    store: Store,
    policy: Policy,
    limits: Limits,
    /// Every run of the ResourceManager so far.
    managers: Vec<Manager>,
    machines: Vec<Machine>,
    masters: Vec<Master>,
    clients: Vec<Client>,
}

impl World {
    pub fn new(seed: u64, flaw: Option<Flaw>, trace_lines: usize) -> Self {
        let mut net = Network::new(seed, flaw, trace_lines);
        net.after(1, Event::StartManager);
        net.after(TICK, Event::Tick);
        let faults = plan::faults(&mut net.rng);
        // The queues' limits on masters need three machines.
        let spares = u16::from(faults.iter().any(|&(_, fault)| fault == Fault::CrashWithMachine));
        faults.into_iter().for_each(|(at, fault)| net.after(2 + at, Event::Fault(fault)));
        Self {
            store: Store::default(),
            policy: plan::policy(&mut net.rng),
            limits: plan::limits(&mut net.rng),
            managers: Vec::new(),
            machines: (0..net.rng.u16(3..=5) + spares).map(|index| Machine::new(index, &mut net)).collect(),
            masters: Vec::new(),
            clients: (0..net.rng.usize(3..=8)).map(|index| Client::new(index, &mut net)).collect(),
            net,
        }
    }

    pub fn trace(&mut self) -> String {
        self.net.trace.make_contiguous().join("\n")
    }

    pub fn event_counts(&self) -> EventCounts {
        self.net.truth.event_counts.clone()
    }

    pub fn run(&mut self) -> Result<(), String> {
        loop {
            let event = self.net.next_event();
            let may_be_over = matches!(event, Event::Tick) && self.net.now > CALM + TICK;
            self.handle(event);
            self.net.truth.violation.take().map_or(Ok(()), Err)?;
            if may_be_over
                && (self.clients.iter().all(|client| client.outcome.is_some()) || self.net.now > DEADLINE)
            {
                match self.unfinished() {
                    None => return self.check_results(),
                    Some(what) if self.net.now > DEADLINE => {
                        return Err(format!("long after the faults, {what}"));
                    }
                    Some(_) => {}
                }
            }
        }
    }

    fn handle(&mut self, event: Event) {
        let Self { net, store, managers, .. } = self;
        let run = match event {
            Event::Request(Envelope { to: Party::Manager(run), .. }, _)
            | Event::Reply(Envelope { to: Party::Manager(run), .. }, _) => Some(run),
            _ => None,
        };
        match run.map(|run| &managers[run]) {
            Some(manager) if net.now >= manager.ends_at => return,
            Some(manager) if net.now < manager.stalled_until => {
                return net.after(manager.stalled_until - net.now, event);
            }
            _ => {}
        }
        net.note_event(&event);
        match event {
            Event::Request(envelope, request) => self.serve(envelope, *request),
            Event::Reply(envelope, reply) => self.deliver(envelope, reply),
            Event::Tick => self.tick(),
            Event::Fault(fault) => self.inflict(fault),
            Event::StartManager => {
                managers.push(Manager::start(
                    managers.len(),
                    self.policy.clone(),
                    self.limits.clone(),
                    store,
                    net,
                ));
            }
            Event::Written(run) => managers[run].written(store, net),
            Event::StartMaster(attempt, container) => {
                let client = self.clients.iter().find(|client| client.id == Some(attempt.application));
                let job = client.expect("only submitted applications run").job.clone();
                let mut master = Master::new(self.masters.len(), attempt, container, job, net);
                let earlier =
                    self.masters.iter().filter(|master| master.attempt.application == attempt.application);
                let previous =
                    earlier.max_by_key(|master| master.attempt).filter(|master| master.attempt < attempt);
                previous.into_iter().for_each(|previous| master.carry_on_from(previous, net));
                self.masters.push(master);
            }
            Event::MasterExits(node, id, code) => {
                self.machines[machine_of(&node)].end(id, Exit::new(code, ExitCause::Exited, ""), net);
            }
        }
    }

    fn serve(&mut self, envelope: Envelope, request: Request) {
        match (envelope.to, request) {
            (Party::Manager(run), request) => {
                self.managers[run].serve(envelope, request, &self.store, &mut self.net)
            }
            (Party::Machine(index), Request::Start(token)) => {
                let before = self.machines[index].processes.len();
                let Some(reply) = self.machines[index].start(token, &mut self.net) else { return };
                self.net.reply(envelope, reply);
                if self.machines[index].processes.len() > before {
                    self.check_room(index);
                }
            }
            other => unreachable!("nobody serves {other:?}"),
        }
    }

    fn deliver(&mut self, envelope: Envelope, reply: Reply) {
        let net = &mut self.net;
        match envelope.to {
            Party::Manager(run) => self.managers[run].take_reply(envelope, &reply, &self.store, net),
            Party::Machine(index) => self.machines[index].take_reply(envelope, reply, net),
            Party::Master(index) if !self.masters[index].is_alive(net) => {}
            Party::Master(index) => self.masters[index].take_reply(envelope, reply, net),
            Party::Client(index) => self.clients[index].take_reply(envelope, reply, net),
        }
    }

    fn tick(&mut self) {
        let now = self.net.now;
        let net = &mut self.net;
        net.after(TICK, Event::Tick);
        for manager in
            self.managers.iter_mut().filter(|manager| (manager.stalled_until..manager.ends_at).contains(&now))
        {
            manager.tick(&mut self.store, net);
        }
        self.machines.iter_mut().for_each(|machine| machine.tick(net));
        self.clients.iter_mut().for_each(|client| client.tick(net));
        for master in &mut self.masters {
            if master.is_alive(net) {
                master.tick(net);
            }
        }
    }

    /// Hadoop's protocol leaves two gaps, in which a token that was taken back still starts its container until
    /// the next heartbeat: on Hadoop's nodes, and on a node that has returned after being given up.
    fn check_room(&mut self, index: usize) {
        let machine = &self.machines[index];
        let truth = &mut self.net.truth;
        let is_in_gap = |Process { token, .. }: &Process| {
            let id = token.allocation.id;
            (machine.is_hadoop || truth.was_given_up(id))
                && !truth.reported.contains(&id)
                && self.managers[token.issuer].cluster.container(id).is_none()
        };
        let counted: Vec<_> = machine
            .processes
            .values()
            .filter(|process| !is_in_gap(process))
            .map(|process| &process.token.allocation)
            .collect();
        let used = counted.iter().fold(Resources::ZERO, |sum, allocation| &sum + &allocation.size.charged);
        truth.require(used.memory_mb() <= machine.capacity.memory_mb(), || {
            let ids: Vec<_> = counted.iter().map(|allocation| allocation.id.to_string()).collect();
            format!("{} is over-committed, with {} MB in {ids:?}", machine.id, used.memory_mb())
        });
    }

    fn inflict(&mut self, fault: Fault) {
        let Self { net, machines, masters, .. } = self;
        let longest = pick(&mut net.rng, &[1000, 8000, 40_000]);
        let time = net.rng.i64(1..longest);
        let index = net.rng.usize(..machines.len());
        let until = net.now + time;
        let machine = &mut machines[index];
        let living: Vec<usize> = (0..masters.len()).filter(|&index| masters[index].is_alive(net)).collect();
        let master = net.rng.choice(&living).copied();
        let manager = &mut self.managers[net.latest_run];
        net.note(format_args!("until {until}, at Machine({index}) or Master {master:?}"));
        let what = match (fault, master) {
            (Fault::ManagerCrash | Fault::CrashWithMachine | Fault::Failover, _)
                if manager.ends_at != i64::MAX =>
            {
                return;
            }
            (Fault::ManagerCrash, _) => {
                manager.ends_at = net.now;
                net.after(time / 4 + 1, Event::StartManager);
                "crashes of the manager"
            }
            (Fault::CrashWithMachine, _) => {
                manager.ends_at = net.now;
                net.after(time / 4 + 1, Event::StartManager);
                // It is always the same machine, so that the others can finish the work.
                machines[0].lose(i64::MAX, net);
                "machines lost for good"
            }
            (Fault::ClockStep, _) if (manager.stalled_until..manager.ends_at).contains(&net.now) => {
                manager.step_clock(pick(&mut net.rng, &[-30, -1, 1, 30]) * time, &self.store, net);
                "steps of the clock"
            }
            (Fault::ClockStep, _) => return,
            (Fault::Failover, _) => {
                manager.ends_at = until;
                net.after(1, Event::StartManager);
                "failovers"
            }
            (Fault::ManagerStall, _) => prolong(&mut manager.stalled_until, until, "stalls of the manager"),
            (Fault::SlowStore, _) => prolong(&mut self.store.slow_until, until, "spells of a slow store"),
            (Fault::Storm, _) => prolong(&mut net.storm_until, until, "network storms"),
            (Fault::NodeUnhealthy, _) => prolong(&mut machine.unhealthy_until, until, "ailing nodes"),
            (Fault::NodeCannotLaunch, _) => prolong(&mut machine.cannot_launch_until, until, "ailing nodes"),
            (Fault::DaemonRestart, _) => {
                machine.stop_daemon(until);
                "restarts of a node's daemon"
            }
            (Fault::Reboot, _) => {
                machine.reboot(until, net);
                "reboots"
            }
            (Fault::MachineLoss | Fault::NodeShutdown, _) => {
                machine.lose(until + REPLACEMENT_TIME, net);
                if fault == Fault::NodeShutdown {
                    let unregister = Request::UnregisterNode(machine.id.clone());
                    net.request(Party::Machine(index), Party::Manager(net.latest_run), &unregister);
                }
                "machines lost or shut down"
            }
            (Fault::NodeCutOff, _) => {
                let masters_there = living.into_iter().filter(|&master| masters[master].is_on(index));
                net.cut_until.extend(
                    masters_there
                        .map(Party::Master)
                        .chain([Party::Machine(index)])
                        .map(|party| (party, until)),
                );
                "partitions"
            }
            (Fault::MasterCutOff, Some(master)) => {
                prolong(net.cut_until.entry(Party::Master(master)).or_default(), until, "partitions")
            }
            (Fault::MasterCrash, Some(master)) => {
                masters[master].crash(net);
                "crashes of a master"
            }
            (Fault::MasterCutOff | Fault::MasterCrash, None) => return,
        };
        net.truth.count(what);
    }

    fn unfinished(&self) -> Option<String> {
        let manager = &self.managers[self.net.latest_run];
        let why = |id| manager.cluster.scheduler().why(id).map(|why| format!(": {why}")).unwrap_or_default();
        let living = self.masters.iter().filter(|master| master.is_alive(&self.net));
        let complaints = living.map(|master| master.complaint(&self.net) + &why(master.attempt.application));
        let kept = || manager.cluster.applications().next().map(|app| app.id());
        Some(complaints.collect::<Vec<_>>().join("; "))
            .filter(|complaints| !complaints.is_empty())
            .or_else(|| self.machines.iter().find_map(Machine::leftover))
            .or_else(|| {
                let is_awaited =
                    |machine: &&Machine| machine.is_gone_for_good() && self.store.nodes.contains(&machine.id);
                self.machines
                    .iter()
                    .find(is_awaited)
                    .map(|machine| format!("{} is dead, and not lost", machine.id))
            })
            .or_else(|| kept().map(|id| format!("{id} has not gone to the history{}", why(id))))
            .or_else(|| {
                self.clients
                    .iter()
                    .any(|client| client.outcome.is_none())
                    .then(|| "a client waits".to_owned())
            })
            .or_else(|| {
                let mut views =
                    self.machines.iter().filter_map(|machine| manager.cluster.node_view(&machine.id));
                views.find(|node| !node.used.is_zero()).map(|node| format!("{} is still charged", node.id))
            })
    }

    fn check_results(&mut self) -> Result<(), String> {
        self.managers[self.net.latest_run].check_promises(&self.store, &mut self.net);
        for client in &self.clients {
            let (Some(id), Some(outcome)) = (client.id, client.outcome) else { continue };
            let master = self.masters.iter().find(|master| master.attempt.application == id);
            let is_explained = client.accepts(outcome, master.map(|master| master.longest_silence));
            self.net.truth.require(is_explained, || format!("{id} ended as {outcome:?} for no reason"));
            self.net.truth.count("applications");
        }
        self.net.truth.violation.take().map_or(Ok(()), Err)
    }
}

fn prolong(end: &mut i64, until: i64, what: &'static str) -> &'static str {
    *end = until.max(*end);
    what
}
