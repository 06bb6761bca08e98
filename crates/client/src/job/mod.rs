//! One command in several containers.

mod attachment;
mod avoidance;
mod container;
mod detached;
mod inquiry;
mod launch;
mod lines;
mod output;
mod start;
mod supervise;
mod tasks;
mod timing;

use std::ffi::OsString;

use bytes::Bytes;
use mohair_model::{ApplicationId, ContainerId, Exit, MILLI, NodeId, ResourceTypes, Resources, exit_status};
use mohair_wire::proto::{
    ApplicationSubmissionContext, ContainerLaunchContext, MohairJob, Resource, YarnApplicationState,
};
use tokio::sync::mpsc;

pub use self::attachment::Attachment;
pub use self::detached::{DETACHED_MASTER_COMMAND, run_detached_master};
use self::output::Sink;
use self::supervise::Supervisor;
use crate::{Client, Error};

/// An attached master that falls silent for this long has vanished, and its application ends.
const ATTACHED_EXPIRY_MS: i64 = 45_000;
/// The ResourceManager keeps a record of each task of a detached job.
pub(crate) const DETACHED_COUNT_MAX: u32 = 1_000_000;

/// What to run, and where. Start from [`Job::new`].
#[derive(Clone, Debug)]
pub struct Job {
    /// The program and its arguments. No shell reads them.
    pub command: Vec<OsString>,
    /// How many containers run it.
    pub count: u32,
    /// The size of each.
    pub size: Resources,
    /// The meaning of `size`. Beyond memory and vcores, take it from [`Client::resource_types`].
    pub types: ResourceTypes,
    /// Variables for every container.
    pub environment: Vec<(OsString, OsString)>,
    /// Files for every container's working folder.
    pub attachments: Vec<Attachment>,
    /// The application's name. The default is the program's.
    pub name: Option<String>,
    /// The default leaves it to the cluster's placement rules.
    pub queue: Option<String>,
    /// Among applications, a higher number goes first.
    pub priority: Option<i32>,
    /// The node label to run on.
    pub label: Option<String>,
    /// Application tags.
    pub tags: Vec<String>,
}

/// One of a container's two outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Stream {
    Stdout,
    Stderr,
}

/// What happens while a job runs.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the variants say what their fields are")]
pub enum Event {
    /// A container was granted, and handed to its node.
    Granted(ContainerId),
    /// Whole lines. Only the end of a stream, or a line of many megabytes, can lack its newline.
    Output { container: ContainerId, stream: Stream, bytes: Bytes },
    /// A container has ended, and the rest of its output waits for a node that does not answer.
    OutputDelayed { node: NodeId, reason: String },
    /// The rest of a container's output is out of reach. Its exit then counts as a failure.
    OutputLost { container: ContainerId, reason: String },
    /// The last event of a container that never started. Another container takes its place.
    Replaced { container: ContainerId, node: NodeId, exit: Exit },
    /// The last event of any other container.
    Exited { container: ContainerId, exit: Exit },
}

/// How a job's containers ended.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Outcome {
    /// How many exited with 0.
    pub succeeded: u32,
    /// How many did not.
    pub failed: u32,
    /// The earliest of those.
    pub first_failure: Option<(ContainerId, Exit)>,
}

impl Outcome {
    fn ended(&self) -> u32 {
        self.succeeded + self.failed
    }

    fn count(&mut self, status: i32) {
        match status {
            exit_status::SUCCESS => self.succeeded += 1,
            _ => self.failed += 1,
        }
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

impl Job {
    /// One container of 512 MB and 1 vcore.
    pub fn new(command: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Self {
            command: command.into_iter().map(Into::into).collect(),
            count: 1,
            size: Resources::new(512, MILLI),
            types: ResourceTypes::default(),
            environment: Vec::new(),
            attachments: Vec::new(),
            name: None,
            queue: None,
            priority: None,
            label: None,
            tags: Vec::new(),
        }
    }

    /// Has every container run in a Docker image.
    pub fn use_docker_image(&mut self, image: &str) {
        self.environment.push(("YARN_CONTAINER_RUNTIME_TYPE".into(), "docker".into()));
        self.environment.push(("YARN_CONTAINER_RUNTIME_DOCKER_IMAGE".into(), image.into()));
    }

    /// Submits the job with this process as its master. [`run`](Self::run) comes next.
    pub async fn submit_attached(&self, client: &Client) -> Result<ApplicationId, Error> {
        // Better to miss a setting now than after the submission.
        client.bearings()?;
        let context = ApplicationSubmissionContext {
            unmanaged_am: Some(true),
            am_container_spec: Some(ContainerLaunchContext::default()),
            master_expiry_ms: Some(ATTACHED_EXPIRY_MS),
            max_app_attempts: Some(1),
            ..self.submission()
        };
        self.submit(client, context).await
    }

    /// Runs an attached job to its end. A slow reader of `events` slows the output, and nothing else.
    pub async fn run(
        &self,
        client: &Client,
        application: ApplicationId,
        events: mpsc::Sender<Event>,
    ) -> Result<Outcome, Error> {
        let master = client.unmanaged_master(application).await?;
        let refusal = match Supervisor::new(master, self.work(client)?, Some(Sink::new(events))).run().await {
            Ok((outcome, None)) => return Ok(outcome),
            // The result was stored, and the reply lost in a restart.
            Ok((outcome, Some(_))) if has_finished(client, application).await? => return Ok(outcome),
            Err(error) if error.exception().is_none() => return Err(error),
            Ok((_, Some(refusal))) | Err(refusal) => refusal,
        };
        // To its master, a killed application looks like a refusal. The report has the reason.
        client.live_report(application).await?;
        Err(refusal)
    }

    /// Submits the job with a master that runs in the cluster. Its output stays in the nodes' logs.
    pub async fn submit_detached(&self, client: &Client) -> Result<ApplicationId, Error> {
        if self.count > DETACHED_COUNT_MAX {
            return Err(Error::TooManyTasks(self.count));
        }
        let context = ApplicationSubmissionContext {
            keep_containers_across_application_attempts: Some(true),
            am_container_spec: Some(detached::master_launch(&self.work(client)?)),
            resource: Some(Resource::new(&detached::MASTER_SIZE, &self.types)),
            ..self.submission()
        };
        let application = self.submit(client, context).await?;
        let client = client.patient()?;
        // A queue turns an application down by failing it, not by refusing the call.
        match client.live_report(application).await {
            Err(Error::Ended { .. }) if client.report(application).await?.launch_time() > 0 => {
                Ok(application)
            }
            report => report.map(|_| application),
        }
    }

    /// Hadoop would accept our additions and ignore them, so they are refused here.
    async fn submit(
        &self,
        client: &Client,
        context: ApplicationSubmissionContext,
    ) -> Result<ApplicationId, Error> {
        let tag = self
            .tags
            .iter()
            .find(|tag| tag.to_lowercase().starts_with("mohair."))
            .map(|tag| format!("the tag {tag}"));
        let fraction = (self.size.vcores_milli() % MILLI != 0).then(|| "a fraction of a vcore".to_owned());
        match tag.or(fraction) {
            Some(addition) if client.is_hadoop().await? => Err(Error::NeedsMohair(addition)),
            _ => client.submit(context).await,
        }
    }

    fn submission(&self) -> ApplicationSubmissionContext {
        let program = self.command.first().and_then(|program| std::path::Path::new(program).file_name());
        ApplicationSubmissionContext {
            application_name: self.name.clone().or(program.map(|name| name.to_string_lossy().into_owned())),
            application_type: Some("MOHAIR".to_owned()),
            queue: self.queue.clone(),
            priority: self.priority.map(Into::into),
            node_label_expression: self.label.clone(),
            application_tags: self.tags.clone(),
            container_size: Some(Resource::new(&self.size, &self.types)),
            ..Default::default()
        }
    }

    fn work(&self, client: &Client) -> Result<MohairJob, Error> {
        Ok(MohairJob {
            count: Some(self.count),
            size: Some(Resource::new(&self.size, &self.types)),
            launch: Some(launch::context(self)),
            ..client.bearings()?
        })
    }
}

async fn has_finished(client: &Client, application: ApplicationId) -> Result<bool, Error> {
    Ok(client.report(application).await?.yarn_application_state() == YarnApplicationState::Finished)
}
