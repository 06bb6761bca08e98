//! An ApplicationMaster's conversation with the ResourceManager.

use std::collections::HashMap;
use std::time::Duration;

use mohair_model::{FinalStatus, NodeId};
use mohair_wire::convert::required;
use mohair_wire::proto::*;
use mohair_wire::{Channel, Exception, Login, methods};

use crate::relay::Relay;
use crate::wishes::Wishes;
use crate::{Error, HOLD, HOLD_MS, Node};

/// Hadoop's default.
const PATIENCE: Duration = Duration::from_secs(900);
/// Hadoop's ResourceManager holds no calls, so it has to be asked again.
const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// Keeps the books that the protocol asks of a master: response ids, tokens, and what is still asked for.
///
/// It outlasts a restart or a failover of the ResourceManager, by registering again and repeating its open
/// asks and releases. Afterwards an exit may be reported a second time, and a node refuses a container that
/// was granted before and not yet started: ask for another.
#[derive(Debug)]
pub struct Master {
    scheduler_address: String,
    channel: Channel,
    patience: Duration,
    response_id: i32,
    nodes: HashMap<NodeId, Node>,
    /// A connection apart from `channel`, which is replaced when the token is.
    relay_channel: Channel,
    relays: HashMap<NodeId, Relay>,
    wishes: Wishes,
    restarts: u32,
    /// Told at each registration, so that a gang whose members have ended is not waited for again.
    pub(crate) gang_has_run: bool,
}

impl Master {
    /// `token` comes from the credentials file, or for an unmanaged master from the application's report.
    /// With failover, `scheduler_address` lists every ResourceManager's, with commas between.
    pub fn new(scheduler_address: &str, token: Token) -> Self {
        Self {
            scheduler_address: scheduler_address.to_owned(),
            channel: Channel::new(scheduler_address, Login::Token(token.clone())).patience(PATIENCE),
            patience: PATIENCE,
            response_id: 0,
            nodes: HashMap::new(),
            relay_channel: Channel::new(scheduler_address, Login::Token(token)),
            relays: HashMap::new(),
            wishes: Wishes::default(),
            restarts: 0,
            gang_has_run: false,
        }
    }

    /// How long a call waits for a ResourceManager that is away. At first, fifteen minutes.
    #[must_use]
    pub fn patience(self, patience: Duration) -> Self {
        Self { channel: self.channel.patience(patience), patience, ..self }
    }

    /// How many times it has found a ResourceManager that had forgotten it.
    pub fn restarts(&self) -> u32 {
        self.restarts
    }

    /// Comes before any other call. The application is `RUNNING` afterwards.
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
        self.learn_nodes(&reply.nm_tokens_from_previous_attempts)?;
        Ok(reply)
    }

    /// Sends asks and releases, and fetches grants and exits. It is also the master's sign of life.
    pub async fn allocate(&mut self, mut request: AllocateRequest) -> Result<AllocateResponse, Error> {
        let reply = loop {
            request.response_id = Some(self.response_id);
            match self.channel.call(methods::ALLOCATE, &request).await {
                Err(error) if error.exception() == Some(Exception::MasterNotRegistered) => {
                    self.register_again().await?;
                    request = self.wishes.restate(&request);
                }
                reply => break reply?,
            }
        };
        self.response_id = reply.response_id();
        self.wishes.add(&request);
        self.wishes.settle(&reply);
        self.learn_nodes(&reply.nm_tokens)?;
        if let Some(token) = reply.am_rm_token.clone() {
            self.relay_channel.renew(Login::Token(token.clone()));
            self.channel = Channel::new(&self.scheduler_address, Login::Token(token)).patience(self.patience);
        }
        Ok(reply)
    }

    /// Ends when [`allocate`](Self::allocate) has something new, or after a few seconds. May be dropped.
    pub fn news(&self) -> impl Future<Output = ()> + Send + use<> {
        let channel = self.channel.clone().patience(Duration::ZERO).holding(HOLD);
        async move {
            let wait = MohairAwaitMasterNewsRequest { wait_ms: Some(HOLD_MS) };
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

    /// The next few pages of the application's task record. The first call must come before the registration.
    pub(crate) async fn read_tasks(&self, first_page: u32) -> Result<Vec<MohairTaskPage>, Error> {
        let request = MohairReadTasksRequest { first_page: Some(first_page) };
        Ok(self.channel.call(methods::READ_TASKS, &request).await?.pages)
    }

    /// Returns once the pages are durable.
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

    fn learn_nodes(&mut self, tokens: &[NmToken]) -> Result<(), Error> {
        for NmToken { node_id, token } in tokens {
            let (id, token) = (required(node_id)?, token.clone().ok_or(Error::Incomplete("a node's token"))?);
            match self.nodes.get(&id) {
                Some(node) => node.renew(token),
                None => drop(self.nodes.insert(id.clone(), Node::new(&id, token))),
            }
        }
        Ok(())
    }
}
