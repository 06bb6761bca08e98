//! The calls that anyone may make to the ResourceManager.

use std::io;
use std::time::Duration;

use mohair_conf::{Address, Conf, Finding, Port, join_addresses};
use mohair_model::{ApplicationId, ResourceTypes, Sourced};
use mohair_wire::convert::{read_resource_types, required};
use mohair_wire::proto::*;
use mohair_wire::{CallError, Channel, Login, Method, methods};
use nix::unistd::{User, geteuid};
use prost::Message;

use crate::{Error, LONG_POLL, LONG_POLL_MS, Master};

/// How long a call keeps trying to connect. This suits both a ResourceManager that is just starting and a
/// person at a prompt.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// The pause between polls of Hadoop's ResourceManager, which has no long polls.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// A user's connection to the ResourceManager, or to the active one of several.
///
/// Make one with [`Client::new`], and then submit, list or kill applications through it. Clones are cheap and
/// share the connection. [`Client::call`] sends any call that has no method of its own here.
#[derive(Clone, Debug)]
pub struct Client {
    applications: ManagerChannel,
    /// This address and the next may be missing, since with failover a client's files need give only the
    /// addresses that it uses. The error is kept until a call needs the address.
    admin: Result<ManagerChannel, Finding>,
    scheduler_address: Result<String, Finding>,
    user: String,
    conf: Conf,
}

/// A channel to one port of the ResourceManager. Its errors name the setting that gave the address.
#[derive(Clone, Debug)]
struct ManagerChannel {
    channel: Channel,
    address: Sourced<String>,
    /// How long it may take for a standby to take over.
    failover_time: Duration,
    answer_time_max: Duration,
}

impl ManagerChannel {
    fn new(conf: &Conf, addresses: &[Sourced<Address>], user: &str) -> Result<Self, Finding> {
        let mut failover_time = Duration::ZERO;
        let mut origin = addresses[0].origin.clone();
        if let Some(group) = conf.manager_group()?.filter(|_| addresses.len() > 1) {
            let session = conf.millis("hadoop.zk.timeout-ms")?.value;
            failover_time = session.saturating_mul(2).min(conf.manager_connect_timeout()?);
            origin = group.ids.origin;
        }
        let address = Sourced { value: join_addresses(addresses), origin };
        let channel = Channel::new(&address.value, Login::User(user.to_owned()));
        let channel = channel.with_retry_timeout(CONNECT_TIMEOUT.saturating_add(failover_time));
        Ok(Self { channel, address, failover_time, answer_time_max: Duration::MAX })
    }

    async fn call<Request: Message, Response: Message + Default>(
        &self,
        method: &Method<Request, Response>,
        request: Request,
    ) -> Result<Response, Error> {
        let reply = tokio::time::timeout(self.answer_time_max, self.channel.call(method, &request)).await;
        let timed_out = |_| CallError::Unreachable {
            address: self.address.value.to_string(),
            cause: io::Error::new(
                io::ErrorKind::TimedOut,
                format!("no answer in {:?}", self.answer_time_max),
            ),
        };
        reply.map_err(timed_out).flatten().map_err(|error| match error {
            CallError::Unreachable { address, cause } => {
                Error::ManagerUnreachable { address, origin: self.address.origin.clone(), cause }
            }
            refusal => refusal.into(),
        })
    }
}

impl Client {
    /// Acts as `HADOOP_USER_NAME`, else as the user of this process. Connects at the first call.
    pub fn new(conf: &Conf) -> Result<Self, Error> {
        let user = std::env::var("HADOOP_USER_NAME").ok().filter(|name| !name.is_empty());
        let user = user.or_else(|| Some(User::from_uid(geteuid()).ok()??.name));
        Self::as_user(conf, &user.unwrap_or_else(|| geteuid().to_string()))
    }

    /// Claims to be `user`. Without Kerberos, a cluster takes a client's word for it.
    pub fn as_user(conf: &Conf, user: &str) -> Result<Self, Error> {
        let channel = |port| ManagerChannel::new(conf, &conf.managers(port)?, user);
        Ok(Self {
            applications: channel(Port::Client)?,
            admin: channel(Port::Admin),
            scheduler_address: conf.managers(Port::Scheduler).map(|all| join_addresses(&all)),
            user: user.to_owned(),
            conf: conf.clone(),
        })
    }

    /// Sends administrators' calls to the ResourceManager that has `id`, whether or not it is active.
    pub fn administering(mut self, id: &str) -> Result<Self, Error> {
        let channel = ManagerChannel::new(&self.conf, &[self.conf.manager(Port::Admin, id)?], &self.user)?;
        self.admin = Ok(ManagerChannel { answer_time_max: self.applications.answer_time_max, ..channel });
        Ok(self)
    }

    /// Makes every call give up after `time`, which suits an interactive command. The time that a failover
    /// takes comes on top.
    #[must_use]
    pub fn answer_time_max(mut self, time: Duration) -> Self {
        for port in self.admin.iter_mut().chain([&mut self.applications]) {
            port.answer_time_max = time.saturating_add(port.failover_time);
        }
        self
    }

    /// Returns a client that waits for an absent ResourceManager as long as a master does, so that work which
    /// has begun survives a restart.
    pub(crate) fn with_master_timeout(&self) -> Result<Self, Error> {
        let mut client = self.clone();
        client.applications.channel =
            client.applications.channel.with_retry_timeout(self.conf.manager_connect_timeout()?);
        Ok(client)
    }

    /// Returns a job message that holds only the cluster's addresses and timeouts, which a job's master
    /// needs.
    pub(crate) fn cluster_settings(&self) -> Result<MohairJob, Error> {
        let timeout_ms = self.conf.manager_connect_timeout()?.as_millis().try_into().unwrap_or(u64::MAX);
        Ok(MohairJob {
            scheduler_address: Some(self.scheduler_address.clone()?),
            manager_patience_ms: Some(timeout_ms),
            node_expiry_ms: Some(self.conf.get("yarn.nm.liveness-monitor.expiry-interval-ms")?.value),
            ..Default::default()
        })
    }

    /// The user that this client claims to be.
    pub fn user(&self) -> &str {
        &self.user
    }

    /// Sends any call of [`methods`] that clients or administrators make, to the port that serves it.
    pub async fn call<Request: Message, Response: Message + Default>(
        &self,
        method: &Method<Request, Response>,
        request: Request,
    ) -> Result<Response, Error> {
        let admin_protocols = [methods::REFRESH_QUEUES.protocol, methods::GET_SERVICE_STATUS.protocol];
        let port = match admin_protocols.contains(&method.protocol) {
            true => self.admin.as_ref().map_err(Finding::clone)?,
            false => &self.applications,
        };
        match port.call(method, request).await {
            Err(Error::Call(error)) if error.is_unsupported() => {
                Err(Error::Unsupported { address: port.channel.address().to_owned(), method: method.name })
            }
            other => other,
        }
    }

    /// Where masters reach the ResourceManager. With failover there are several, with commas between.
    pub fn scheduler_address(&self) -> &str {
        self.scheduler_address.as_deref().unwrap_or_default()
    }

    /// The resource types that the cluster shares out.
    pub async fn resource_types(&self) -> Result<ResourceTypes, Error> {
        let reply = self.applications.call(methods::GET_RESOURCE_TYPES, Default::default()).await?;
        Ok(read_resource_types(&reply.resource_type_info))
    }

    /// Submits an application under a new id.
    pub async fn submit(&self, mut context: ApplicationSubmissionContext) -> Result<ApplicationId, Error> {
        let new_application =
            self.applications.call(methods::GET_NEW_APPLICATION, Default::default()).await?;
        context.application_id = new_application.application_id;
        let request = SubmitApplicationRequest { application_submission_context: Some(context) };
        self.applications.call(methods::SUBMIT_APPLICATION, request).await?;
        Ok(required(&new_application.application_id)?)
    }

    /// The present state of one application.
    pub async fn report(&self, application: ApplicationId) -> Result<ApplicationReport, Error> {
        let request = GetApplicationReportRequest { application_id: Some(application.into()) };
        let reply = self.applications.call(methods::GET_APPLICATION_REPORT, request).await?;
        reply.application_report.ok_or(Error::Incomplete("the report"))
    }

    /// Like [`report`](Self::report), but an application that has ended is an [`Error::Ended`].
    pub async fn live_report(&self, application: ApplicationId) -> Result<ApplicationReport, Error> {
        use YarnApplicationState::{Failed, Finished, Killed};
        let report = self.report(application).await?;
        if matches!(report.yarn_application_state(), Finished | Failed | Killed) {
            return Err(Error::Ended { application, diagnostics: report.diagnostics().to_owned() });
        }
        Ok(report)
    }

    /// The applications that pass `filter`. The default filter passes all.
    pub async fn applications(
        &self,
        filter: GetApplicationsRequest,
    ) -> Result<Vec<ApplicationReport>, Error> {
        Ok(self.applications.call(methods::GET_APPLICATIONS, filter).await?.applications)
    }

    /// Every node, in whatever state.
    pub async fn nodes(&self) -> Result<Vec<NodeReport>, Error> {
        Ok(self.applications.call(methods::GET_CLUSTER_NODES, Default::default()).await?.node_reports)
    }

    /// Why an application waits, and how its containers failed. Hadoop cannot answer this.
    pub async fn explain(&self, application: ApplicationId) -> Result<MohairExplainResponse, Error> {
        let request = MohairExplainRequest { application_id: Some(application.into()) };
        self.call(methods::EXPLAIN, request).await
    }

    /// Whether the ResourceManager is Hadoop's, which lacks Mohair's additions.
    pub async fn is_hadoop(&self) -> Result<bool, Error> {
        match self.applications.call(methods::EXPLAIN, Default::default()).await {
            Err(Error::Call(refusal)) => Ok(refusal.is_unsupported()),
            other => other.map(|_| false),
        }
    }

    /// Returns once the application has ended. `reason` goes into its diagnostics.
    pub async fn kill(&self, application: ApplicationId, reason: Option<&str>) -> Result<(), Error> {
        let request = KillApplicationRequest {
            application_id: Some(application.into()),
            diagnostics: reason.map(Into::into),
        };
        while !self.applications.call(methods::KILL_APPLICATION, request.clone()).await?.is_kill_completed() {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        Ok(())
    }

    /// Moves an application, with its containers, to another queue.
    pub async fn move_to_queue(&self, application: ApplicationId, queue: &str) -> Result<(), Error> {
        let request = MoveApplicationAcrossQueuesRequest {
            application_id: application.into(),
            target_queue: queue.into(),
        };
        self.applications.call(methods::MOVE_APPLICATION, request).await.map(drop)
    }

    /// Returns the priority now in effect, which the cluster may have capped.
    pub async fn set_priority(&self, application: ApplicationId, priority: i32) -> Result<i32, Error> {
        let request = UpdateApplicationPriorityRequest {
            application_id: application.into(),
            application_priority: priority.into(),
        };
        let reply = self.applications.call(methods::UPDATE_PRIORITY, request).await?;
        Ok(reply.application_priority.unwrap_or_default().priority())
    }

    /// Makes the ResourceManager read its queue files again. Only an administrator may do this.
    pub async fn refresh_queues(&self) -> Result<(), Error> {
        self.call(methods::REFRESH_QUEUES, Default::default()).await.map(drop)
    }

    /// Waits until an unmanaged application's queue lets it start. Returns its master, which has not
    /// registered yet.
    pub async fn unmanaged_master(&self, application: ApplicationId) -> Result<Master, Error> {
        let client = self.with_master_timeout()?;
        let address = self.scheduler_address.clone()?;
        let long_poll = ManagerChannel {
            channel: client.applications.channel.clone().for_long_polls(LONG_POLL),
            ..self.applications.clone()
        };
        loop {
            let report = client.live_report(application).await?;
            if let Some(token) = report.am_rm_token {
                return Ok(Master::new(&address, token).patience(self.conf.manager_connect_timeout()?));
            }
            let wait = MohairAwaitLaunchRequest {
                application_id: report.application_id,
                wait_ms: Some(LONG_POLL_MS),
            };
            match long_poll.call(methods::AWAIT_LAUNCH, wait).await {
                Err(Error::Call(error)) if error.is_unsupported() => tokio::time::sleep(POLL_INTERVAL).await,
                other => drop(other?),
            }
        }
    }
}
