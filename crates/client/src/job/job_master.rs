//! The ApplicationMaster of a job: it asks for containers, gives each a task, and counts the exits.

use std::collections::{HashMap, HashSet};
use std::pin::pin;
use std::time::Duration;

use mohair_model::{ContainerId, Exit, ExitCause, FinalStatus, NodeId};
use mohair_wire::convert::required;
use mohair_wire::proto::{AllocateRequest, AllocateResponse, Container, MohairJob, ResourceRequest};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::blacklist::Blacklist;
use super::container::{ContainerEnd, TaskContainer};
use super::outcome::Outcome;
use super::output::EventSink;
use super::status_query::StatusQuery;
use super::tasks::{Assignment, Tasks};
use crate::{Error, Master, Node};

/// How many containers that never start one task may be given before it fails.
const TRIES_MAX: u32 = 5;

/// Runs a job's tasks through a [`Master`]. An attached job calls [`JobMaster::run`], and a detached one
/// calls [`JobMaster::run_with_record`].
pub struct JobMaster {
    master: Master,
    spec: MohairJob,
    /// Where the job's events go, or `None` if the output stays on the nodes.
    sink: Option<EventSink>,
    tasks: Tasks,
    /// Whether the ResourceManager stores the tasks, for a later attempt.
    is_recorded: bool,
    containers: JoinSet<(ContainerId, NodeId, ContainerEnd)>,
    /// Passes each container the exit that the ResourceManager reports for it. Only the first report counts.
    manager_exits: HashMap<ContainerId, watch::Sender<Option<Exit>>>,
    restarts: watch::Sender<u32>,
    blacklist: Blacklist,
    /// Whether the next `allocate` must say again how many containers are wanted.
    must_ask: bool,
    releases: Vec<ContainerId>,
}

/// A job's result, and the ResourceManager's refusal to record it, if there was one.
pub type JobResult = (Outcome, Option<Error>);

impl JobMaster {
    pub fn new(master: Master, spec: MohairJob, sink: Option<EventSink>) -> Self {
        Self {
            master,
            sink,
            tasks: Tasks::new(spec.count()),
            is_recorded: false,
            containers: JoinSet::new(),
            manager_exits: HashMap::new(),
            restarts: watch::Sender::new(0),
            // This spreads a task's tries over one node expiry.
            blacklist: Blacklist::new(Duration::from_millis(spec.node_expiry_ms()) / (TRIES_MAX - 1)),
            must_ask: true,
            releases: Vec::new(),
            spec,
        }
    }

    /// Runs a job that has only this one attempt.
    pub async fn run(mut self) -> Result<JobResult, Error> {
        self.master.register().await?;
        let result = self.run_tasks().await;
        self.unregister(result).await
    }

    /// Runs a job from where its earlier attempts left it, and keeps a record for the later ones.
    pub async fn run_with_record(mut self, is_first_attempt: bool) -> Result<JobResult, Error> {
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
        self.unregister(result).await
    }

    async fn restore_tasks(&mut self) -> Result<Vec<Assignment>, Error> {
        let mut assignments = Vec::new();
        let mut first_page = 0;
        loop {
            let pages = self.master.read_tasks(first_page).await?;
            let Some(last) = pages.last() else { break };
            first_page = last.number() + 1;
            assignments.extend(pages.into_iter().flat_map(|page| self.tasks.restore(page)));
        }
        self.is_recorded = true;
        Ok(assignments)
    }

    /// Takes over the containers of an earlier attempt. `inherited` are those that the ResourceManager knows.
    fn adopt(&mut self, assignments: Vec<Assignment>, inherited: &[Container]) -> Result<(), Error> {
        let known_to_manager: HashSet<_> =
            inherited.iter().map(|container| required(&container.id)).collect::<Result<_, _>>()?;
        self.release_those_without_a_task(inherited)?;
        for assignment in assignments {
            let container = assignment.container;
            let node = assignment.node.clone();
            let driver = self.task_container(assignment).adopt(known_to_manager.contains(&container));
            self.containers.spawn(async move { (container, node, driver.await) });
        }
        Ok(())
    }

    /// Releases the inherited containers that have no stored task, since an earlier master never starts a
    /// container before it has stored its task.
    fn release_those_without_a_task(&mut self, inherited: &[Container]) -> Result<(), Error> {
        for container in inherited {
            let id = required(&container.id)?;
            if !self.tasks.has(id) {
                self.releases.push(id);
            }
        }
        Ok(())
    }

    /// The main loop. It calls `allocate`, and then waits until the ResourceManager has something new or this
    /// master has something to send.
    async fn run_tasks(&mut self) -> Result<(), Error> {
        while !self.tasks.is_done() {
            let request = self.next_request();
            let reply = self.master.allocate(request).await?;
            let restarts = self.master.restarts();
            self.restarts.send_if_modified(|known| std::mem::replace(known, restarts) != restarts);
            self.handle_response(reply).await?;

            let mut long_poll = pin!(self.master.news());
            while !self.tasks.is_done() && !self.has_request() {
                tokio::select! {
                    () = &mut long_poll => break,
                    () = self.blacklist.next_removal() => {}
                    Some(ended) = self.containers.join_next() => self.on_container_end(ended.expect("a container's task is never cancelled")),
                }
            }
        }
        Ok(())
    }

    /// Reports the job's result to the ResourceManager, which ends the application.
    async fn unregister(mut self, result: Result<(), Error>) -> Result<JobResult, Error> {
        while let Some(Ok(ended)) = self.containers.try_join_next() {
            self.on_container_end(ended);
        }
        let Self { master, tasks, .. } = self;
        let outcome = tasks.outcome().clone();
        let recorded = match result {
            Ok(()) if outcome.failed == 0 => master.finish(FinalStatus::Succeeded, "").await,
            Ok(()) => master.finish(FinalStatus::Failed, &outcome.summary()).await,
            Err(error) if error.exception().is_some() || matches!(error, Error::NoTaskRecord) => {
                // This leaves the reason in the application's report, if the application is still running.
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
        self.must_ask || !self.releases.is_empty() || self.blacklist.has_changed()
    }

    fn next_request(&mut self) -> AllocateRequest {
        self.master.gang_has_run = self.tasks.outcome().ended() > 0;
        let ask = std::mem::take(&mut self.must_ask).then(|| ResourceRequest {
            priority: Some(1.into()),
            resource_name: Some("*".to_owned()),
            capability: self.spec.size.clone(),
            num_containers: Some(self.tasks.unassigned().try_into().unwrap_or(i32::MAX)),
            ..Default::default()
        });
        AllocateRequest {
            ask: ask.into_iter().collect(),
            release: self.releases.drain(..).map(Into::into).collect(),
            blacklist_request: self.blacklist.take_changes(),
            progress: Some(self.tasks.progress()),
            ..Default::default()
        }
    }

    async fn handle_response(&mut self, reply: AllocateResponse) -> Result<(), Error> {
        let mut starts = Vec::new();
        for container in reply.allocated_containers {
            let id = required(&container.id)?;
            let node = self.master.node_of(&container)?.without_retries();
            match self.tasks.assign(id, required(&container.node_id)?) {
                Some(assignment) => starts.push((self.task_container(assignment), node, container)),
                None => {
                    self.releases.push(id);
                    self.must_ask = true;
                }
            }
        }
        // These containers are on nodes that returned after this master had registered.
        self.release_those_without_a_task(&reply.containers_from_previous_attempts)?;
        for status in reply.completed_container_statuses {
            if let Some(exit) = status.exit() {
                self.on_manager_exit(required(&status.container_id)?, exit);
            }
        }
        // The tasks are stored before any container starts, and before the next call lets the nodes forget
        // these exits.
        let pages = self.tasks.take_changes();
        if self.is_recorded && !pages.is_empty() {
            self.master.save_tasks(pages).await?;
        }
        for (driver, node, container) in starts {
            let id = driver.status_query.container;
            let node_id = driver.status_query.node_id.clone();
            let driver = driver.start(node, container, self.spec.launch.clone().unwrap_or_default());
            self.containers.spawn(async move { (id, node_id, driver.await) });
        }
        Ok(())
    }

    fn task_container(&mut self, Assignment { container, node, tries, age }: Assignment) -> TaskContainer {
        let (sender, manager_exit) = watch::channel(None);
        self.manager_exits.insert(container, sender);
        let status_query = StatusQuery {
            container,
            node: self.master.node(&node).map(Node::without_retries),
            relay: self.master.relay_to(&node),
            node_id: node,
            node_expiry: Duration::from_millis(self.spec.node_expiry_ms()),
            since: Instant::now(),
            earlier_age: age,
        };
        TaskContainer {
            status_query,
            sink: self.sink.clone(),
            manager_exit,
            restarts: self.restarts.subscribe(),
            may_be_replaced: tries < TRIES_MAX,
        }
    }

    fn on_manager_exit(&mut self, container: ContainerId, exit: Exit) {
        let Some(manager_exit) = self.manager_exits.remove(&container) else {
            // The container may have been taken back before this master heard of it, and has then used up an
            // ask.
            self.must_ask |= self.tasks.unassigned() > 0 && exit.is_clusters_fault();
            return;
        };
        // With no output to wait for, and no doubt that it ran, the exit can be stored at once.
        if self.sink.is_none() && !exit.is_clusters_fault() {
            self.tasks.finish(container, exit.clone());
        }
        manager_exit.send_replace(Some(exit));
    }

    fn on_container_end(&mut self, (container, node_id, end): (ContainerId, NodeId, ContainerEnd)) {
        let is_given_up = match &end {
            ContainerEnd::Finished(exit) => {
                matches!(exit.cause, ExitCause::NeverStarted | ExitCause::NodeLost)
            }
            ContainerEnd::Replaced => true,
        };
        if self.manager_exits.remove(&container).is_some() && is_given_up {
            self.releases.push(container);
        }
        match end {
            ContainerEnd::Finished(exit) => self.tasks.finish(container, exit),
            ContainerEnd::Replaced => {
                self.tasks.unassign(container);
                self.must_ask = true;
                if let Some(node) = self.master.node(&node_id) {
                    self.blacklist.add(node_id, node.without_retries(), container);
                }
            }
        }
    }
}
