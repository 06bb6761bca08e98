//! An ApplicationMaster's conversation with the ResourceManager.

use std::collections::HashMap;
use std::time::Duration;

use mohair_model::{FinalStatus, NodeId};
use mohair_wire::convert::required;
use mohair_wire::proto::*;
use mohair_wire::{Channel, Exception, Login, methods};

use crate::outstanding::OutstandingRequests;
use crate::relay::Relay;
use crate::{Error, LONG_POLL, LONG_POLL_MS, Node};

/// How long a call waits for a ResourceManager that is away. This is Hadoop's default.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(900);
/// The pause between polls of Hadoop's ResourceManager, which has no long polls.
const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// An ApplicationMaster's connection to the ResourceManager. It keeps track of response ids, tokens and
/// outstanding asks.
///
/// Call [`register`](Self::register) first. Then call [`allocate`](Self::allocate) in a loop, waiting on
/// [`news`](Self::news) in between, and start each container through [`node_of`](Self::node_of). End with
/// [`finish`](Self::finish).
///
/// A master outlasts a restart or a failover of the ResourceManager, by registering again and repeating its
/// outstanding asks and releases. Afterwards an exit may be reported a second time, and a node refuses a
/// container that was granted before the restart and not yet started: ask for another.
#[derive(Debug)]
pub struct Master {
    scheduler_address: String,
    channel: Channel,
    timeout: Duration,
    response_id: i32,
    nodes: HashMap<NodeId, Node>,
    /// The connection that the relays share. It is separate from `channel`, which is replaced whenever the
    /// token is.
    relay_channel: Channel,
    relays: HashMap<NodeId, Relay>,
    outstanding: OutstandingRequests,
    restarts: u32,
    /// Whether any member of the gang has ended. Each registration says so, so that the ResourceManager does
    /// not wait to grant the whole gang again.
    pub(crate) gang_has_run: bool,
}

impl Master {
    /// `token` comes from the credentials file, or for an unmanaged master from the application's report.
    /// With failover, `scheduler_address` lists every ResourceManager's, with commas between.
    pub fn new(scheduler_address: &str, token: Token) -> Self {
        Self {
            scheduler_address: scheduler_address.to_owned(),
            channel: Channel::new(scheduler_address, Login::Token(token.clone()))
                .with_retry_timeout(CONNECT_TIMEOUT),
            timeout: CONNECT_TIMEOUT,
            response_id: 0,
            nodes: HashMap::new(),
            relay_channel: Channel::new(scheduler_address, Login::Token(token)),
            relays: HashMap::new(),
            outstanding: OutstandingRequests::default(),
            restarts: 0,
            gang_has_run: false,
        }
    }

    /// Sets how long a call waits for a ResourceManager that is away. The default is fifteen minutes.
    #[must_use]
    pub fn patience(self, timeout: Duration) -> Self {
        Self { channel: self.channel.with_retry_timeout(timeout), timeout, ..self }
    }

    /// How many times this master has had to register again, because the ResourceManager had restarted.
    pub fn restarts(&self) -> u32 {
        self.restarts
    }

    /// Registers the master, which must come before any other call. The application is `RUNNING` afterwards.
    pub async fn register(&mut self) -> Result<RegisterApplicationMasterResponse, Error> {
        let host = nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned();
        let request = RegisterApplicationMasterRequest {
            host: Some(host),
            rpc_port: Some(-1),
            gang_has_run: self.gang_has_run.then_some(true),
            ..Default::default()
        };
        let reply = self.channel.call(methods::REGISTER_MASTER, &request).await?;
        self.response_id = 0;
        self.store_node_tokens(&reply.nm_tokens_from_previous_attempts)?;
        Ok(reply)
    }

    /// Sends asks and releases, and fetches new containers and exits. The call is also the master's
    /// heartbeat.
    pub async fn allocate(&mut self, mut request: AllocateRequest) -> Result<AllocateResponse, Error> {
        let reply = loop {
            request.response_id = Some(self.response_id);
            match self.channel.call(methods::ALLOCATE, &request).await {
                Err(error) if error.exception() == Some(Exception::MasterNotRegistered) => {
                    self.register_again().await?;
                    request = self.outstanding.merged_with(&request);
                }
                reply => break reply?,
            }
        };
        self.response_id = reply.response_id();
        self.outstanding.add(&request);
        self.outstanding.remove_answered(&reply);
        self.store_node_tokens(&reply.nm_tokens)?;
        if let Some(token) = reply.am_rm_token.clone() {
            self.relay_channel.renew(Login::Token(token.clone()));
            self.channel =
                Channel::new(&self.scheduler_address, Login::Token(token)).with_retry_timeout(self.timeout);
        }
        Ok(reply)
    }

    /// Waits until [`allocate`](Self::allocate) has something new, or a few seconds have passed. This is a
    /// long poll that carries no data, so it is safe to cancel.
    pub fn news(&self) -> impl Future<Output = ()> + Send + use<> {
        let channel = self.channel.clone().with_retry_timeout(Duration::ZERO).for_long_polls(LONG_POLL);
        async move {
            let wait = MohairAwaitMasterNewsRequest { wait_ms: Some(LONG_POLL_MS) };
            // Any fault that matters will show in the next allocate.
            if channel.call(methods::AWAIT_MASTER_NEWS, &wait).await.is_err() {
                tokio::time::sleep(POLL_INTERVAL).await;
            }
        }
    }

    /// The node that a granted container is on.
    pub fn node_of(&self, container: &Container) -> Result<Node, Error> {
        self.node(&required(&container.node_id)?).ok_or(Error::Incomplete("a token for the node"))
    }

    pub(crate) fn node(&self, id: &NodeId) -> Option<Node> {
        self.nodes.get(id).cloned()
    }

    pub(crate) fn relay_to(&mut self, node: &NodeId) -> Relay {
        self.relays.entry(node.clone()).or_insert_with(|| Relay::new(self.relay_channel.clone())).clone()
    }

    /// Reads the next few pages of the application's task record. The first call must come before the
    /// registration.
    pub(crate) async fn read_tasks(&self, first_page: u32) -> Result<Vec<MohairTaskPage>, Error> {
        let request = MohairReadTasksRequest { first_page: Some(first_page) };
        Ok(self.channel.call(methods::READ_TASKS, &request).await?.pages)
    }

    /// Stores pages of the task record, and returns once they are durable.
    pub(crate) async fn save_tasks(&self, pages: Vec<MohairTaskPage>) -> Result<(), Error> {
        self.channel.call(methods::SAVE_TASKS, &MohairSaveTasksRequest { pages }).await?;
        Ok(())
    }

    /// Ends the application. The cluster stops whatever containers are left.
    pub async fn finish(mut self, status: FinalStatus, diagnostics: &str) -> Result<(), Error> {
        let request = FinishApplicationMasterRequest {
            diagnostics: Some(diagnostics.to_owned()),
            tracking_url: None,
            final_application_status: Some(FinalApplicationStatus::from(status).into()),
        };
        loop {
            match self.channel.call(methods::FINISH_MASTER, &request).await {
                Ok(reply) if reply.is_unregistered() => return Ok(()),
                Ok(_) => tokio::time::sleep(POLL_INTERVAL).await,
                Err(error) if error.exception() == Some(Exception::MasterNotRegistered) => {
                    self.register_again().await?;
                }
                Err(error) => return Err(error.into()),
            }
        }
    }

    async fn register_again(&mut self) -> Result<(), Error> {
        self.restarts += 1;
        self.register().await.map(drop)
    }

    fn store_node_tokens(&mut self, tokens: &[NmToken]) -> Result<(), Error> {
        for NmToken { node_id, token } in tokens {
            let id = required(node_id)?;
            let token = token.clone().ok_or(Error::Incomplete("a node's token"))?;
            match self.nodes.get(&id) {
                Some(node) => node.renew(token),
                None => drop(self.nodes.insert(id.clone(), Node::new(&id, token))),
            }
        }
        Ok(())
    }
}
