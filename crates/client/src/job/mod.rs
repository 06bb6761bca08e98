//! Runs one command in several containers.
//!
//! A [`Job`] describes the work and submits it. Its master (`job_master`) asks for containers and gives each
//! a task (`tasks`). Each container is then driven by an async task (`container`), which starts it (`start`),
//! copies its output (`output`) and, when in doubt, asks its node for its state (`status_query`).

mod attachment;
mod blacklist;
mod container;
mod detached;
mod event;
mod job_master;
mod launch;
mod lines;
mod outcome;
mod output;
mod start;
mod status_query;
mod tasks;
mod timing;

use std::ffi::OsString;

use mohair_model::{ApplicationId, MILLI, ResourceTypes, Resources};
use mohair_wire::proto::{
    ApplicationSubmissionContext, ContainerLaunchContext, MohairJob, Resource, YarnApplicationState,
};
use tokio::sync::mpsc;

pub use self::attachment::Attachment;
pub use self::detached::{DETACHED_MASTER_COMMAND, run_detached_master};
pub use self::event::{Event, Stream};
use self::job_master::JobMaster;
pub use self::outcome::Outcome;
use self::output::EventSink;
use crate::error::DETACHED_COUNT_MAX;
use crate::{Client, Error};

/// An attached master that falls silent for this long has vanished, and its application ends.
const ATTACHED_EXPIRY_MS: i64 = 45_000;

/// A command to run in one or more containers.
///
/// Start from [`Job::new`] and set the fields. Then either call [`Job::submit_attached`] and [`Job::run`],
/// which make this process the job's master, or call [`Job::submit_detached`], which leaves the job to the
/// cluster.
#[derive(Clone, Debug)]
pub struct Job {
    /// The program and its arguments. No shell reads them.
    pub command: Vec<OsString>,
    /// How many containers run the command.
    pub count: u32,
    /// The size of each container.
    pub size: Resources,
    /// The resource types that `size` counts. For any beyond memory and vcores, take this from
    /// [`Client::resource_types`].
    pub types: ResourceTypes,
    /// Variables for every container.
    pub environment: Vec<(OsString, OsString)>,
    /// Files for every container's working directory.
    pub attachments: Vec<Attachment>,
    /// The application's name. The default is the program's.
    pub name: Option<String>,
    /// The queue to run in. The default leaves the choice to the cluster's placement rules.
    pub queue: Option<String>,
    /// The application's priority. A higher number goes first.
    pub priority: Option<i32>,
    /// The node label to run on.
    pub label: Option<String>,
    /// Application tags.
    pub tags: Vec<String>,
}

impl Job {
    /// Describes a job with one container of 512 MB and 1 vcore.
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

    /// Makes every container run in a Docker image.
    pub fn use_docker_image(&mut self, image: &str) {
        self.environment.push(("YARN_CONTAINER_RUNTIME_TYPE".into(), "docker".into()));
        self.environment.push(("YARN_CONTAINER_RUNTIME_DOCKER_IMAGE".into(), image.into()));
    }

    /// Submits the job with this process as its master. [`run`](Self::run) comes next.
    pub async fn submit_attached(&self, client: &Client) -> Result<ApplicationId, Error> {
        // A missing setting should be reported before anything is submitted.
        client.cluster_settings()?;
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
        let refusal =
            match JobMaster::new(master, self.spec(client)?, Some(EventSink::new(events))).run().await {
                Ok((outcome, None)) => return Ok(outcome),
                // The ResourceManager stored the result, and its reply was lost in a restart.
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
            am_container_spec: Some(detached::master_launch(&self.spec(client)?)),
            resource: Some(Resource::new(&detached::MASTER_SIZE, &self.types)),
            ..self.submission()
        };
        let application = self.submit(client, context).await?;
        let client = client.with_master_timeout()?;
        // A queue turns an application down by failing it, not by refusing the call.
        match client.live_report(application).await {
            Err(Error::Ended { .. }) if client.report(application).await?.launch_time() > 0 => {
                Ok(application)
            }
            report => report.map(|_| application),
        }
    }

    /// Submits the job, unless it needs one of Mohair's additions and the ResourceManager is Hadoop's, which
    /// would ignore the addition in silence.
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

    fn spec(&self, client: &Client) -> Result<MohairJob, Error> {
        Ok(MohairJob {
            count: Some(self.count),
            size: Some(Resource::new(&self.size, &self.types)),
            launch: Some(launch::context(self)),
            ..client.cluster_settings()?
        })
    }
}

async fn has_finished(client: &Client, application: ApplicationId) -> Result<bool, Error> {
    Ok(client.report(application).await?.yarn_application_state() == YarnApplicationState::Finished)
}
