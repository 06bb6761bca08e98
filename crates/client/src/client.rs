//! The calls that anyone may make to the ResourceManager.

use std::io;
use std::time::Duration;

use mohair_conf::{Address, Conf, Finding, Port, with_commas};
use mohair_model::{ApplicationId, ResourceTypes, Sourced};
use mohair_wire::convert::{read_resource_types, required};
use mohair_wire::proto::*;
use mohair_wire::{CallError, Channel, Login, Method, methods};
use nix::unistd::{User, geteuid};
use prost::Message;

use crate::{Error, HOLD, HOLD_MS, Master};

/// Long enough for a ResourceManager that is just starting, short enough for a person at a prompt.
const PATIENCE: Duration = Duration::from_secs(3);
/// Hadoop's ResourceManager holds no calls, so it has to be asked again.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// A user's connection to the ResourceManager, or to the active one of several. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Client {
    applications: Link,
    /// With failover, a client's files may give only the addresses that it uses.
    admin: Result<Link, Finding>,
    scheduler_address: Result<String, Finding>,
    user: String,
    conf: Conf,
}

#[derive(Clone, Debug)]
struct Link {
    channel: Channel,
    address: Sourced<String>,
    /// How long it may take for a standby to take over.
    failover_time: Duration,
    answer_time_max: Duration,
}

impl Link {
    fn new(conf: &Conf, addresses: &[Sourced<Address>], user: &str) -> Result<Self, Finding> {
        let mut failover_time = Duration::ZERO;
        let mut origin = addresses[0].origin.clone();
        if let Some(group) = conf.manager_group()?.filter(|_| addresses.len() > 1) {
            let session = conf.millis("hadoop.zk.timeout-ms")?.value;
            failover_time = session.saturating_mul(2).min(conf.manager_patience()?);
            origin = group.ids.origin;
        }
        let address = Sourced { value: with_commas(addresses), origin };
        let channel = Channel::new(&address.value, Login::User(user.to_owned()));
        let channel = channel.patience(PATIENCE.saturating_add(failover_time));
        Ok(Self { channel, address, failover_time, answer_time_max: Duration::MAX })
    }

    async fn call<Request: Message, Response: Message + Default>(
        &self,
        method: &Method<Request, Response>,
        request: Request,
    ) -> Result<Response, Error> {
        let reply = tokio::time::timeout(self.answer_time_max, self.channel.call(method, &request)).await;
        let silence = |_| CallError::Unreachable {
            address: self.address.value.to_string(),
            cause: io::Error::new(
                io::ErrorKind::TimedOut,
                format!("no answer in {:?}", self.answer_time_max),
            ),
        };
        reply.map_err(silence).flatten().map_err(|error| match error {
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
        let link = |port| Link::new(conf, &conf.managers(port)?, user);
        Ok(Self {
            applications: link(Port::Client)?,
            admin: link(Port::Admin),
            scheduler_address: conf.managers(Port::Scheduler).map(|all| with_commas(&all)),
            user: user.to_owned(),
            conf: conf.clone(),
        })
    }

    /// Sends administrators' calls to the ResourceManager that has `id`, whether or not it is active.
    pub fn administering(mut self, id: &str) -> Result<Self, Error> {
        let link = Link::new(&self.conf, &[self.conf.manager(Port::Admin, id)?], &self.user)?;
        self.admin = Ok(Link { answer_time_max: self.applications.answer_time_max, ..link });
        Ok(self)
    }

    /// Gives up on a call after this long, for someone who would rather know than wait. The time that a
    /// failover takes comes on top.
    #[must_use]
    pub fn answer_time_max(mut self, time: Duration) -> Self {
        for link in self.admin.iter_mut().chain([&mut self.applications]) {
            link.answer_time_max = time.saturating_add(link.failover_time);
        }
        self
    }

    /// For work that has begun, and so waits for the ResourceManager as long as a master does.
    pub(crate) fn patient(&self) -> Result<Self, Error> {
        let mut client = self.clone();
        client.applications.channel = client.applications.channel.patience(self.conf.manager_patience()?);
        Ok(client)
    }

    /// What a job's master needs to know of the cluster.
    pub(crate) fn bearings(&self) -> Result<MohairJob, Error> {
        let patience_ms = self.conf.manager_patience()?.as_millis().try_into().unwrap_or(u64::MAX);
        Ok(MohairJob {
            scheduler_address: Some(self.scheduler_address.clone()?),
            manager_patience_ms: Some(patience_ms),
            node_expiry_ms: Some(self.conf.get("yarn.nm.liveness-monitor.expiry-interval-ms")?.value),
            ..Default::default()
        })
    }

    /// Who it claims to be.
    pub fn user(&self) -> &str {
        &self.user
    }

    /// Any call of [`methods`] that clients or administrators make, on the port that serves it.
    pub async fn call<Request: Message, Response: Message + Default>(
        &self,
        method: &Method<Request, Response>,
        request: Request,
    ) -> Result<Response, Error> {
        let admin_protocols = [methods::REFRESH_QUEUES.protocol, methods::GET_SERVICE_STATUS.protocol];
        let link = match admin_protocols.contains(&method.protocol) {
            true => self.admin.as_ref().map_err(Finding::clone)?,
            false => &self.applications,
        };
        match link.call(method, request).await {
            Err(Error::Call(error)) if error.is_unsupported() => {
                Err(Error::Unsupported { address: link.channel.address().to_owned(), method: method.name })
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
        let fresh = self.applications.call(methods::GET_NEW_APPLICATION, Default::default()).await?;
        context.application_id = fresh.application_id;
        let request = SubmitApplicationRequest { application_submission_context: Some(context) };
        self.applications.call(methods::SUBMIT_APPLICATION, request).await?;
        Ok(required(&fresh.application_id)?)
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

    /// Has the ResourceManager read its queue files again. For administrators.
    pub async fn refresh_queues(&self) -> Result<(), Error> {
        self.call(methods::REFRESH_QUEUES, Default::default()).await.map(drop)
    }

    /// Waits until an unmanaged application's queue lets it start, and returns its master, yet to register.
    pub async fn unmanaged_master(&self, application: ApplicationId) -> Result<Master, Error> {
        let (client, address) = (self.patient()?, self.scheduler_address.clone()?);
        let held =
            Link { channel: client.applications.channel.clone().holding(HOLD), ..self.applications.clone() };
        loop {
            let report = client.live_report(application).await?;
            if let Some(token) = report.am_rm_token {
                return Ok(Master::new(&address, token).patience(self.conf.manager_patience()?));
            }
            let wait =
                MohairAwaitLaunchRequest { application_id: report.application_id, wait_ms: Some(HOLD_MS) };
            match held.call(methods::AWAIT_LAUNCH, wait).await {
                Err(Error::Call(error)) if error.is_unsupported() => tokio::time::sleep(POLL_INTERVAL).await,
                other => drop(other?),
            }
        }
    }
}
