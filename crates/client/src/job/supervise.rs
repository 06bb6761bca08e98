//! The master's loop: ask for containers, give each a task, and count the exits.

use std::collections::{HashMap, HashSet};
use std::pin::pin;
use std::time::Duration;

use mohair_model::{ContainerId, Exit, ExitCause, FinalStatus, NodeId};
use mohair_wire::convert::required;
use mohair_wire::proto::{AllocateRequest, AllocateResponse, Container, MohairJob, ResourceRequest};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::Outcome;
use super::avoidance::Avoidance;
use super::container::{ContainerRun, End};
use super::inquiry::Inquiry;
use super::output::Sink;
use super::tasks::{Assignment, Tasks};
use crate::{Error, Master, Node};

/// How many containers that never start one task may be given before it fails.
const TRIES_MAX: u32 = 5;

pub struct Supervisor {
    master: Master,
    work: MohairJob,
    /// `None` if the output stays on the nodes.
    sink: Option<Sink>,
    tasks: Tasks,
    /// Whether the ResourceManager stores the tasks, for a later attempt.
    is_recorded: bool,
    runs: JoinSet<(ContainerId, NodeId, End)>,
    /// The way to tell each run what the ResourceManager says of its end. Only the first word counts.
    verdicts: HashMap<ContainerId, watch::Sender<Option<Exit>>>,
    restarts: watch::Sender<u32>,
    avoidance: Avoidance,
    must_ask: bool,
    releases: Vec<ContainerId>,
}

/// A job's result, and the ResourceManager's refusal to record it, if there was one.
pub type Conclusion = (Outcome, Option<Error>);

impl Supervisor {
    pub fn new(master: Master, work: MohairJob, sink: Option<Sink>) -> Self {
        Self {
            master,
            sink,
            tasks: Tasks::new(work.count()),
            is_recorded: false,
            runs: JoinSet::new(),
            verdicts: HashMap::new(),
            restarts: watch::Sender::new(0),
            // This spreads a task's tries over one node expiry.
            avoidance: Avoidance::new(Duration::from_millis(work.node_expiry_ms()) / (TRIES_MAX - 1)),
            must_ask: true,
            releases: Vec::new(),
            work,
        }
    }

    /// Runs a job that has only this one attempt.
    pub async fn run(mut self) -> Result<Conclusion, Error> {
        self.master.register().await?;
        let result = self.run_tasks().await;
        self.conclude(result).await
    }

    /// Runs a job from where its earlier attempts left it, and keeps a record for the later ones.
    pub async fn run_with_record(mut self, is_first_attempt: bool) -> Result<Conclusion, Error> {
        let restored = match self.restore_tasks().await {
            Err(Error::Call(error)) if error.is_unsupported() && is_first_attempt => Ok(Vec::new()),
            Err(Error::Call(error)) if error.is_unsupported() => Err(Error::NoTaskRecord),
            restored => restored,
        };
        self.master.gang_has_run = self.tasks.outcome().ended() > 0;
        let inherited = self.master.register().await?.containers_from_previous_attempts;
        let result = async {
            self.adopt(restored?, &inherited)?;
            self.run_tasks().await
        };
        let result = result.await;
        self.conclude(result).await
    }

    async fn restore_tasks(&mut self) -> Result<Vec<Assignment>, Error> {
        let (mut assignments, mut first_page) = (Vec::new(), 0);
        loop {
            let pages = self.master.read_tasks(first_page).await?;
            let Some(last) = pages.last() else { break };
            first_page = last.number() + 1;
            assignments.extend(pages.into_iter().flat_map(|page| self.tasks.restore(page)));
        }
        self.is_recorded = true;
        Ok(assignments)
    }

    fn adopt(&mut self, assignments: Vec<Assignment>, inherited: &[Container]) -> Result<(), Error> {
        let known_to_manager: HashSet<_> =
            inherited.iter().map(|it| required(&it.id)).collect::<Result<_, _>>()?;
        self.release_those_without_a_task(inherited)?;
        for assignment in assignments {
            let (container, node) = (assignment.container, assignment.node.clone());
            let run = self.new_run(assignment).adopt(known_to_manager.contains(&container));
            self.runs.spawn(async move { (container, node, run.await) });
        }
        Ok(())
    }

    /// An earlier master never started a container for which it had not stored a task.
    fn release_those_without_a_task(&mut self, inherited: &[Container]) -> Result<(), Error> {
        for container in inherited {
            let id = required(&container.id)?;
            if !self.tasks.has(id) {
                self.releases.push(id);
            }
        }
        Ok(())
    }

    async fn run_tasks(&mut self) -> Result<(), Error> {
        while !self.tasks.is_done() {
            let request = self.next_request();
            let reply = self.master.allocate(request).await?;
            let restarts = self.master.restarts();
            self.restarts.send_if_modified(|known| std::mem::replace(known, restarts) != restarts);
            self.act_on(reply).await?;

            let mut news = pin!(self.master.news());
            while !self.tasks.is_done() && !self.has_request() {
                tokio::select! {
                    () = &mut news => break,
                    () = self.avoidance.until_lifted() => {}
                    Some(ended) = self.runs.join_next() => self.note_end(ended.expect("a run is never cancelled")),
                }
            }
        }
        Ok(())
    }

    async fn conclude(mut self, result: Result<(), Error>) -> Result<Conclusion, Error> {
        while let Some(Ok(ended)) = self.runs.try_join_next() {
            self.note_end(ended);
        }
        let Self { master, tasks, .. } = self;
        let outcome = tasks.outcome().clone();
        let recorded = match result {
            Ok(()) if outcome.failed == 0 => master.finish(FinalStatus::Succeeded, "").await,
            Ok(()) => master.finish(FinalStatus::Failed, &outcome.summary()).await,
            Err(error) if error.exception().is_some() || matches!(error, Error::NoTaskRecord) => {
                // Leaves the reason in the report, if the application still lives.
                let _ = master.finish(FinalStatus::Failed, &error.to_string()).await;
                return Err(error);
            }
            // The work is done, whether or not a ResourceManager ever hears of it.
            Err(_) if tasks.is_done() => Ok(()),
            Err(error) => return Err(error),
        };
        Ok((outcome, recorded.err().filter(|error| error.exception().is_some())))
    }

    fn has_request(&self) -> bool {
        self.must_ask || !self.releases.is_empty() || self.avoidance.has_changed()
    }

    fn next_request(&mut self) -> AllocateRequest {
        self.master.gang_has_run = self.tasks.outcome().ended() > 0;
        let ask = std::mem::take(&mut self.must_ask).then(|| ResourceRequest {
            priority: Some(1.into()),
            resource_name: Some("*".to_owned()),
            capability: self.work.size.clone(),
            num_containers: Some(self.tasks.unassigned().try_into().unwrap_or(i32::MAX)),
            ..Default::default()
        });
        AllocateRequest {
            ask: ask.into_iter().collect(),
            release: self.releases.drain(..).map(Into::into).collect(),
            blacklist_request: self.avoidance.take_changes(),
            progress: Some(self.tasks.progress()),
            ..Default::default()
        }
    }

    async fn act_on(&mut self, reply: AllocateResponse) -> Result<(), Error> {
        let mut starts = Vec::new();
        for container in reply.allocated_containers {
            let (id, node) = (required(&container.id)?, self.master.node_of(&container)?.impatient());
            match self.tasks.assign(id, required(&container.node_id)?) {
                Some(assignment) => starts.push((self.new_run(assignment), node, container)),
                None => {
                    self.releases.push(id);
                    self.must_ask = true;
                }
            }
        }
        // These are on nodes that returned after this master had registered.
        self.release_those_without_a_task(&reply.containers_from_previous_attempts)?;
        for status in reply.completed_container_statuses {
            if let Some(exit) = status.exit() {
                self.note_verdict(required(&status.container_id)?, exit);
            }
        }
        // Stored before any container starts, and before the next call lets the nodes forget these exits.
        let pages = self.tasks.take_changes();
        if self.is_recorded && !pages.is_empty() {
            self.master.save_tasks(pages).await?;
        }
        for (run, node, container) in starts {
            let (id, node_id) = (run.inquiry.container, run.inquiry.node_id.clone());
            let run = run.start(node, container, self.work.launch.clone().unwrap_or_default());
            self.runs.spawn(async move { (id, node_id, run.await) });
        }
        Ok(())
    }

    fn new_run(&mut self, Assignment { container, node, tries, age }: Assignment) -> ContainerRun {
        let (sender, verdict) = watch::channel(None);
        self.verdicts.insert(container, sender);
        let inquiry = Inquiry {
            container,
            node: self.master.node(&node).map(Node::impatient),
            relay: self.master.relay_to(&node),
            node_id: node,
            node_expiry: Duration::from_millis(self.work.node_expiry_ms()),
            since: Instant::now(),
            earlier_age: age,
        };
        ContainerRun {
            inquiry,
            sink: self.sink.clone(),
            verdict,
            restarts: self.restarts.subscribe(),
            may_be_replaced: tries < TRIES_MAX,
        }
    }

    fn note_verdict(&mut self, container: ContainerId, exit: Exit) {
        let Some(verdict) = self.verdicts.remove(&container) else {
            // It may be a grant that was taken back before we heard of it, and has used up an ask.
            self.must_ask |= self.tasks.unassigned() > 0 && exit.is_clusters_fault();
            return;
        };
        // With no output to wait for, and no doubt that it ran, the exit can be stored at once.
        if self.sink.is_none() && !exit.is_clusters_fault() {
            self.tasks.finish(container, exit.clone());
        }
        verdict.send_replace(Some(exit));
    }

    fn note_end(&mut self, (container, node_id, end): (ContainerId, NodeId, End)) {
        let is_given_up = match &end {
            End::Finished(exit) => matches!(exit.cause, ExitCause::NeverStarted | ExitCause::NodeLost),
            End::Replaced => true,
        };
        if self.verdicts.remove(&container).is_some() && is_given_up {
            self.releases.push(container);
        }
        match end {
            End::Finished(exit) => self.tasks.finish(container, exit),
            End::Replaced => {
                self.tasks.unassign(container);
                self.must_ask = true;
                if let Some(node) = self.master.node(&node_id) {
                    self.avoidance.avoid(node_id, node.impatient(), container);
                }
            }
        }
    }
}
