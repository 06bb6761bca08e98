//! The master's loop: ask, start what is granted, and count the exits.

use std::collections::HashMap;
use std::pin::pin;
use std::time::Duration;

use mohair_model::{ContainerId, Exit, ExitCause, FinalStatus};
use mohair_wire::convert::required;
use mohair_wire::proto::{
    AllocateRequest, AllocateResponse, Container, ContainerTokenIdentifier, MohairJob, ResourceRequest,
};
use mohair_wire::token::Identifier;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;

use super::container::Run;
use super::{Event, Outcome};
use crate::{Error, Master};

/// How many void containers one task may be given before it fails.
const TRIES_MAX: u32 = 5;

struct Supervisor {
    master: Master,
    work: MohairJob,
    events: Option<mpsc::Sender<Event>>,
    /// How many tasks have no container.
    unplaced: u32,
    /// The tries so far of those among them that have had one.
    tried: Vec<u32>,
    /// Each ends with its container, its task's tries, and its exit unless it was void.
    runs: JoinSet<(ContainerId, u32, Option<Exit>)>,
    /// The way to tell each run what the ResourceManager says of its end. Only the first word counts.
    verdicts: HashMap<ContainerId, oneshot::Sender<Exit>>,
    restarts: watch::Sender<u32>,
    must_ask: bool,
    releases: Vec<ContainerId>,
    outcome: Outcome,
}

/// Without `events`, output is left on the nodes. Beside the outcome is the ResourceManager's refusal to
/// record it, if there was one.
pub async fn run(
    mut master: Master,
    work: MohairJob,
    events: Option<mpsc::Sender<Event>>,
) -> Result<(Outcome, Option<Error>), Error> {
    master.register().await?;
    let mut supervisor = Supervisor {
        master,
        unplaced: work.count(),
        work,
        events,
        tried: Vec::new(),
        runs: JoinSet::new(),
        verdicts: HashMap::new(),
        restarts: watch::Sender::new(0),
        must_ask: true,
        releases: Vec::new(),
        outcome: Outcome::default(),
    };
    let result = supervisor.run_all().await;
    while let Some(Ok((id, tries, exit))) = supervisor.runs.try_join_next() {
        supervisor.count(id, tries, exit);
    }
    let is_done = supervisor.is_done();
    let Supervisor { master, outcome, .. } = supervisor;
    let recorded = match result {
        Ok(()) if outcome.failed == 0 => master.finish(FinalStatus::Succeeded, "").await,
        Ok(()) => master.finish(FinalStatus::Failed, &outcome.summary()).await,
        Err(error) if error.exception().is_some() => {
            // Leaves the reason in the report, if the application still lives.
            let _ = master.finish(FinalStatus::Failed, &error.to_string()).await;
            return Err(error);
        }
        // The work is done, whether or not a ResourceManager ever hears of it.
        Err(_) if is_done => Ok(()),
        Err(error) => return Err(error),
    };
    Ok((outcome, recorded.err().filter(|error| error.exception().is_some())))
}

impl Supervisor {
    async fn run_all(&mut self) -> Result<(), Error> {
        while !self.is_done() {
            let request = self.next_request();
            let reply = self.master.allocate(request).await?;
            let restarts = self.master.restarts();
            self.restarts.send_if_modified(|known| std::mem::replace(known, restarts) != restarts);
            self.act_on(reply)?;

            let mut news = pin!(self.master.news());
            while !self.is_done() && self.releases.is_empty() && !self.must_ask {
                tokio::select! {
                    () = &mut news => break,
                    Some(ended) = self.runs.join_next() => {
                        let (id, tries, exit) = ended.expect("a container's task is never cancelled");
                        self.count(id, tries, exit);
                    }
                }
            }
        }
        Ok(())
    }

    fn is_done(&self) -> bool {
        self.outcome.ended() >= self.work.count()
    }

    fn next_request(&mut self) -> AllocateRequest {
        let ask = std::mem::take(&mut self.must_ask).then(|| ResourceRequest {
            priority: Some(1.into()),
            resource_name: Some("*".to_owned()),
            capability: self.work.size.clone(),
            num_containers: Some(self.unplaced.try_into().unwrap_or(i32::MAX)),
            ..Default::default()
        });
        AllocateRequest {
            ask: ask.into_iter().collect(),
            release: self.releases.drain(..).map(Into::into).collect(),
            progress: Some(self.outcome.ended() as f32 / self.work.count() as f32),
            ..Default::default()
        }
    }

    fn act_on(&mut self, reply: AllocateResponse) -> Result<(), Error> {
        for container in reply.allocated_containers {
            let id = required(&container.id)?;
            if self.unplaced == 0 {
                self.releases.push(id);
                self.must_ask = true;
            } else {
                self.start(id, container)?;
            }
        }
        for status in reply.completed_container_statuses {
            let Some(exit) = status.exit() else { continue };
            match self.verdicts.remove(&required(&status.container_id)?) {
                Some(sender) => drop(sender.send(exit)),
                // It may be a grant that was taken back before we heard of it, and has used up an ask.
                None => self.must_ask |= self.unplaced > 0 && exit.is_clusters_fault(),
            }
        }
        Ok(())
    }

    fn start(&mut self, id: ContainerId, container: Container) -> Result<(), Error> {
        self.unplaced -= 1;
        let tries = self.tried.pop().unwrap_or(0) + 1;
        let (sender, verdict) = oneshot::channel();
        self.verdicts.insert(id, sender);
        let grant = container
            .container_token
            .as_ref()
            .and_then(|it| ContainerTokenIdentifier::claimed(&it.identifier));
        let run = Run {
            id,
            node: self.master.node_of(&container)?.impatient(),
            user: grant.and_then(|grant| grant.app_submitter).unwrap_or_default(),
            web_address: container.node_http_address().to_owned(),
            events: self.events.clone(),
            restarts: self.restarts.subscribe(),
            node_expiry: Duration::from_millis(self.work.node_expiry_ms()),
            may_be_replaced: tries < TRIES_MAX,
        };
        let launch = self.work.launch.clone().unwrap_or_default();
        self.runs.spawn(async move { (id, tries, run.until_exit(container, launch, verdict).await) });
        Ok(())
    }

    fn count(&mut self, id: ContainerId, tries: u32, exit: Option<Exit>) {
        let is_given_up = |exit: &Exit| matches!(exit.cause, ExitCause::NeverStarted | ExitCause::NodeLost);
        if self.verdicts.remove(&id).is_some() && exit.as_ref().is_none_or(is_given_up) {
            self.releases.push(id);
        }
        let Some(exit) = exit else {
            self.unplaced += 1;
            self.must_ask = true;
            return self.tried.push(tries);
        };
        if exit.status == 0 {
            self.outcome.succeeded += 1;
        } else {
            self.outcome.failed += 1;
            self.outcome.first_failure.get_or_insert((id, exit));
        }
    }
}

impl Outcome {
    fn ended(&self) -> u32 {
        self.succeeded + self.failed
    }

    /// For the application's diagnostics.
    fn summary(&self) -> String {
        let Some((id, Exit { status, cause, diagnostics, .. })) = &self.first_failure else {
            return String::new();
        };
        let (failed, all) = (self.failed, self.ended());
        format!(
            "{failed} of {all} containers failed. The first, {id}, {cause} with status {status}. {diagnostics}"
        )
    }
}
