//! The connection to the ResourceManager: how long to keep trying, and whether to believe what answers.

use std::convert::Infallible;
use std::time::Duration;

use mohair_conf::join_addresses;
use mohair_isolate::Countdown;
use mohair_model::{NodeId, Origin};
use mohair_wire::methods::AWAIT_NODE_NEWS;
use mohair_wire::proto::MohairAwaitNodeNewsRequest;
use mohair_wire::{CallError, Channel, Endpoints, Exception, Login, Method, loopback_peer_uid};
use prost::Message;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use crate::clock::count_during;
use crate::error::FatalError;
use crate::settings::NetworkSettings;

const PAUSE_FIRST: Duration = Duration::from_millis(1);
/// The longest pause between two tries is short, so that a node joins a ResourceManager soon after it starts.
const PAUSE_MAX: Duration = Duration::from_millis(250);
/// Daemons that start together miss each other for a moment, which is not worth a warning.
const QUIET_TIME: Duration = Duration::from_secs(1);
const LONG_POLL_MS: u32 = 30_000;
/// The kernel cannot name the owner of a socket that has just closed, so this many replies are dropped first.
const ANONYMOUS_REPLIES_MAX: u32 = 3;

/// The node's channel to the tracker port of whichever ResourceManager is active.
#[derive(Debug)]
pub(crate) struct ManagerConnection {
    origin: Origin,
    channel: Channel,
    /// How long a call is repeated before the node gives up. `None` is for ever.
    timeout: Option<Duration>,
    pause_max: Duration,
    /// Whether the ResourceManager must be run by root, because it decides what runs here as root.
    trusts_only_root: bool,
    /// The endpoints of the connection that was last found to be root's.
    verified: Option<Endpoints>,
}

impl ManagerConnection {
    pub(crate) fn new(settings: &NetworkSettings, user: &str, trusts_only_root: bool) -> Self {
        Self {
            origin: settings.managers[0].origin.clone(),
            channel: Channel::new(join_addresses(&settings.managers), Login::User(user.to_owned())),
            timeout: settings.manager_timeout,
            pause_max: settings.retry_pause_max.clamp(PAUSE_FIRST, PAUSE_MAX),
            trusts_only_root,
            verified: None,
        }
    }

    pub(super) fn address(&self) -> &str {
        self.channel.address()
    }

    pub(super) fn channel(&self) -> Channel {
        self.channel.clone()
    }

    pub(super) fn stop_retrying(&mut self) {
        self.timeout = Some(Duration::ZERO);
    }

    /// Repeats the call until it is answered or the timeout expires.
    pub(super) async fn call<Request: Message, Response: Message + Default>(
        &mut self,
        method: &Method<Request, Response>,
        request: &Request,
    ) -> Result<Response, FatalError> {
        let started = Instant::now();
        let mut countdown = self.timeout.map(Countdown::new);
        let mut has_warned = false;
        let mut anonymous_replies = 0;
        loop {
            let call = self.channel.call_with_endpoints(method, request);
            let error = match count_during(countdown.as_mut(), call).await {
                Ok((response, endpoints)) => match self.is_trusted(endpoints) {
                    Some(true) => return Ok(response),
                    None if anonymous_replies < ANONYMOUS_REPLIES_MAX => {
                        anonymous_replies += 1;
                        continue;
                    }
                    _ => return Err(self.untrusted("is not run by this machine's root")),
                },
                Err(error) if is_final(&error) => return Err(FatalError::rejected(&error.to_string())),
                Err(error) => error,
            };
            let waited = started.elapsed();
            if countdown.as_mut().is_some_and(Countdown::has_expired) {
                let origin = self.origin.clone();
                return Err(FatalError::Unreachable { waited, cause: error.to_string(), origin });
            }
            if waited >= QUIET_TIME && !std::mem::replace(&mut has_warned, true) {
                tracing::warn!("waiting for the ResourceManager: {error}");
            }
            // The pause grows with the wait, so a node joins soon after a ResourceManager that it has waited
            // for.
            sleep((waited / 8).clamp(PAUSE_FIRST, self.pause_max)).await;
        }
    }

    /// Whether a reply on this connection can be believed, or `None` if the kernel cannot tell who sent it.
    fn is_trusted(&mut self, endpoints: Endpoints) -> Option<bool> {
        if !self.trusts_only_root {
            return Some(true);
        }
        if self.verified != Some(endpoints) && loopback_peer_uid(endpoints.0, endpoints.1)? != 0 {
            return Some(false);
        }
        self.verified = Some(endpoints);
        Some(true)
    }

    /// A node that runs containers as root refuses a ResourceManager that takes jobs from anybody else.
    /// `owner_uid` is the one user whom the ResourceManager says it serves.
    pub(super) fn check_owner(&self, owner_uid: Option<u32>) -> Result<(), FatalError> {
        if self.trusts_only_root && owner_uid != Some(0) {
            return Err(self.untrusted("takes jobs from other users than root"));
        }
        Ok(())
    }

    fn untrusted(&self, fault: &'static str) -> FatalError {
        FatalError::UntrustedManager { address: self.address().to_string(), fault }
    }

    /// Keeps a long poll open, and notifies `commands_waiting` when it is answered or breaks. It polls again
    /// only after `heartbeat_answered`, because until then the answer would be the same.
    pub(super) fn long_poll<'a>(
        &self,
        node: &NodeId,
        commands_waiting: &'a Notify,
        heartbeat_answered: &'a Notify,
    ) -> impl Future<Output = Infallible> + use<'a> {
        let channel = self.channel.clone().for_long_polls(Duration::from_millis(LONG_POLL_MS.into()));
        let request = MohairAwaitNodeNewsRequest { node_id: Some(node.into()), wait_ms: Some(LONG_POLL_MS) };
        async move {
            loop {
                heartbeat_answered.notified().await;
                let answer = channel.call(AWAIT_NODE_NEWS, &request).await;
                if answer.as_ref().is_err_and(CallError::is_unsupported) {
                    // Hadoop's ResourceManager has only the heartbeats.
                    return std::future::pending().await;
                }
                commands_waiting.notify_one();
                if answer.is_err() {
                    sleep(PAUSE_MAX).await;
                }
            }
        }
    }
}

/// Whether asking again cannot help.
fn is_final(error: &CallError) -> bool {
    error.is_unsupported() || error.exception() == Some(Exception::AccessControl)
}
