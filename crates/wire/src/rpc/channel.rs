//! The RPC client, with its retries and its failover between servers.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;
use std::{fmt, io};

use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::connection::Connection;
use super::handshake::Fatal;
use crate::methods::GET_SERVICE_STATUS;
use crate::proto::{HaServiceState, Token};
use crate::{Exception, Method, RemoteError};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// This is well past the longest that a server keeps a long poll open.
const CALL_TIMEOUT: Duration = Duration::from_secs(60);
/// When a reply is this much overdue, the server is probed to see whether it is alive.
const LIVENESS_PROBE_INTERVAL: Duration = Duration::from_secs(5);
const LIVENESS_PROBE_TIMEOUT: Duration = Duration::from_secs(10);
/// While a reply is overdue, the other servers are asked this often whether one of them has taken over.
const FAILOVER_PROBE_INTERVAL: Duration = Duration::from_millis(250);
const FAILOVER_PROBE_TIMEOUT: Duration = Duration::from_secs(2);
const BACKOFF_MIN: Duration = Duration::from_millis(1);
const BACKOFF_MAX: Duration = Duration::from_millis(250);

/// Who a client says it is.
#[derive(Clone)]
pub enum Login {
    User(String),
    Token(Token),
}

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error(transparent)]
    Refused(#[from] RemoteError),
    #[error("no answer from {address}: {cause}")]
    Unreachable { address: String, cause: io::Error },
}

/// A connection's local address, and then the server's.
pub type Endpoints = (SocketAddr, SocketAddr);

/// A client of one server, or of whichever of several is active.
///
/// Make one with [`new`](Self::new), and [`call`](Self::call) methods on it. It connects when needed. It is cheap
/// to clone: clones share one connection, and their calls do not wait for each other.
#[derive(Clone, Debug)]
pub struct Channel {
    shared: Arc<Shared>,
    retry_timeout: Duration,
    long_poll_time: Duration,
}

#[derive(Debug)]
struct Shared {
    servers: Vec<Server>,
    /// The index of the server to try first.
    current: AtomicUsize,
    login: RwLock<Arc<Login>>,
}

#[derive(Debug)]
struct Server {
    address: String,
    connection: Mutex<Option<Arc<Connection>>>,
}

impl CallError {
    pub fn exception(&self) -> Option<Exception> {
        match self {
            Self::Refused(error) => Some(error.exception),
            Self::Unreachable { .. } => None,
        }
    }

    /// Whether the server lacks the method, as Hadoop lacks ours.
    pub fn is_unsupported(&self) -> bool {
        matches!(self.exception(), Some(Exception::NoSuchMethod | Exception::NoSuchProtocol))
    }

    /// Whether the same call may succeed later.
    pub fn is_transient(&self) -> bool {
        use Exception::{NodeNotReady, Retriable, Standby};
        match self {
            Self::Refused(error) => matches!(error.exception, Retriable | Standby | NodeNotReady),
            Self::Unreachable { cause, .. } => cause.kind() != io::ErrorKind::InvalidData,
        }
    }
}

impl Channel {
    /// `address` is `host:port`, or several with commas between, of which one serves at a time. A call is
    /// tried once on each, unless the channel is given a [retry timeout](Self::with_retry_timeout).
    pub fn new(address: impl ToString, login: Login) -> Self {
        let server = |address: &str| Server { address: address.to_owned(), connection: Mutex::default() };
        let servers = address.to_string().split(',').map(server).collect();
        let shared = Shared { servers, current: AtomicUsize::new(0), login: RwLock::new(login.into()) };
        Self { shared: Arc::new(shared), retry_timeout: Duration::ZERO, long_poll_time: Duration::ZERO }
    }

    /// Keeps trying for this long after a call first fails. Every method is safe to repeat.
    #[must_use]
    pub fn with_retry_timeout(self, retry_timeout: Duration) -> Self {
        Self { retry_timeout, ..self }
    }

    /// Makes a channel for long polls, whose replies are not overdue until this much time has passed.
    #[must_use]
    pub fn for_long_polls(self, long_poll_time: Duration) -> Self {
        Self { long_poll_time, ..self }
    }

    /// From now on, this channel and its clones open their connections with `login`.
    pub fn renew(&self, login: Login) {
        *self.shared.login.write().unwrap_or_else(PoisonError::into_inner) = login.into();
    }

    fn login(&self) -> Arc<Login> {
        self.shared.login.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// The server that answered last, or that will be tried next.
    pub fn address(&self) -> &str {
        &self.current().address
    }

    /// The addresses of the latest connection.
    pub async fn endpoints(&self) -> Option<Endpoints> {
        self.current().connection.lock().await.as_ref().map(|connection| (connection.local, connection.peer))
    }

    /// Closes the connections that `is_dead` picks, and fails the calls that wait on them.
    pub fn disconnect_where(&self, is_dead: impl Fn(Endpoints) -> bool) {
        for server in &self.shared.servers {
            let latest = server.connection.try_lock().ok().and_then(|latest| latest.clone());
            if let Some(connection) = latest.filter(|connection| is_dead((connection.local, connection.peer)))
            {
                connection.close(io::ErrorKind::AddrNotAvailable);
            }
        }
    }

    /// Connects without making a call. Unlike a failed call, a failure here is sure to have had no effect.
    pub async fn reach(&self, protocol: &str) -> Result<(), CallError> {
        let server = self.current();
        server.connect(protocol, &self.login()).await.map(drop).map_err(|fatal| server.to_call_error(fatal))
    }

    pub async fn call<Request, Response>(
        &self,
        method: &Method<Request, Response>,
        request: &Request,
    ) -> Result<Response, CallError> {
        Ok(self.call_with_endpoints(method, request).await?.0)
    }

    /// As [`call`](Self::call), but also says which connection the reply came over.
    pub async fn call_with_endpoints<Request, Response>(
        &self,
        method: &Method<Request, Response>,
        request: &Request,
    ) -> Result<(Response, Endpoints), CallError> {
        let mut failing_since = None;
        let mut backoff = BACKOFF_MIN;
        loop {
            let due = Instant::now() + self.long_poll_time;
            let error = match self.call_each(method, request).await {
                Err(error) if error.is_transient() => error,
                result => return result,
            };
            // Time spent waiting for an overdue reply counts toward the retry timeout too.
            if failing_since.get_or_insert(due.min(Instant::now())).elapsed() >= self.retry_timeout {
                return Err(error);
            }
            sleep(backoff).await;
            backoff = (backoff * 2).min(BACKOFF_MAX);
        }
    }

    fn current(&self) -> &Server {
        &self.shared.servers[self.shared.current.load(Relaxed)]
    }

    /// Tries each server once, until one that is active answers.
    async fn call_each<Request, Response>(
        &self,
        method: &Method<Request, Response>,
        request: &Request,
    ) -> Result<(Response, Endpoints), CallError> {
        let Shared { servers, current, .. } = &*self.shared;
        let login = &*self.login();
        let mut index = current.load(Relaxed);
        let mut failures = Vec::new();
        while failures.len() < servers.len() {
            let server = &servers[index];
            let (fatal, next) = tokio::select! {
                biased;
                result = server.call(method, request, login, self.long_poll_time) => match result {
                    Ok(reply) => return Ok(reply),
                    Err(fatal) => (fatal, (index + 1) % servers.len()),
                },
                successor = self.successor_of(index, method.protocol), if servers.len() > 1 => {
                    server.disconnect();
                    (timed_out().into(), successor)
                }
            };
            let error = server.to_call_error(fatal);
            if servers.len() == 1
                || error.exception().is_some_and(|exception| exception != Exception::Standby)
            {
                return Err(error);
            }
            // Another call may have moved on already.
            let _ = current.compare_exchange(index, next, Relaxed, Relaxed);
            failures.push((&*server.address, error));
            index = next;
        }
        Err(all_failed(failures))
    }

    /// Waits until a server other than `silent` is active, and returns its index. A timeout would not do, because
    /// it cannot tell a frozen server from a busy one.
    async fn successor_of(&self, silent: usize, protocol: &str) -> usize {
        let servers = &self.shared.servers;
        let login = &*self.login();
        sleep(self.long_poll_time).await;
        loop {
            sleep(FAILOVER_PROBE_INTERVAL).await;
            for (index, server) in servers.iter().enumerate().filter(|&(index, _)| index != silent) {
                let probe = async { is_active(&*server.connect(protocol, login).await?).await };
                if let Ok(Ok(true)) = timeout(FAILOVER_PROBE_TIMEOUT, probe).await {
                    return index;
                }
            }
        }
    }
}

impl Server {
    async fn call<Request, Response>(
        &self,
        method: &Method<Request, Response>,
        request: &Request,
        login: &Login,
        long_poll_time: Duration,
    ) -> Result<(Response, Endpoints), Fatal> {
        let connection = self.connect(method.protocol, login).await?;
        tokio::select! {
            biased;
            reply = connection.call(method, request) => Ok((reply?, (connection.local, connection.peer))),
            _ = timeout(CALL_TIMEOUT, until_unresponsive(&connection, long_poll_time)) => {
                connection.close(io::ErrorKind::TimedOut);
                Err(timed_out().into())
            }
        }
    }

    async fn connect(&self, protocol: &str, login: &Login) -> Result<Arc<Connection>, Fatal> {
        let connect = async {
            let mut latest = self.connection.lock().await;
            if let Some(connection) = latest.as_ref().filter(|connection| connection.is_open()) {
                return Ok(connection.clone());
            }
            Ok(latest.insert(Arc::new(Connection::open(&self.address, protocol, login).await?)).clone())
        };
        timeout(CONNECT_TIMEOUT, connect).await.map_err(|_| timed_out())?
    }

    /// Closes the connection, so that the calls that still wait on it move to another server.
    fn disconnect(&self) {
        if let Some(connection) = self.connection.try_lock().ok().and_then(|mut latest| latest.take()) {
            connection.close(io::ErrorKind::TimedOut);
        }
    }

    fn to_call_error(&self, fatal: Fatal) -> CallError {
        match fatal {
            Fatal::Refused(error) => error.into(),
            Fatal::Broken(cause) => CallError::Unreachable { address: self.address.clone(), cause },
        }
    }
}

/// Asks for the server's HA state. Only the admin port has that method. A standby opens no other port, so a
/// port that lacks the method belongs to an active server.
async fn is_active(connection: &Connection) -> Result<bool, Fatal> {
    match connection.call(GET_SERVICE_STATUS, &Default::default()).await {
        Ok(status) => Ok(status.state() == HaServiceState::Active),
        Err(Fatal::Refused(error)) => Ok(CallError::from(error).is_unsupported()),
        Err(broken) => Err(broken),
    }
}

/// Completes when an overdue server has failed to answer a probe as well.
async fn until_unresponsive(connection: &Connection, long_poll_time: Duration) {
    sleep(long_poll_time + LIVENESS_PROBE_INTERVAL).await;
    while timeout(LIVENESS_PROBE_TIMEOUT, is_active(connection)).await.is_ok() {
        sleep(LIVENESS_PROBE_INTERVAL).await;
    }
}

fn timed_out() -> io::Error {
    io::Error::new(io::ErrorKind::TimedOut, "it is silent")
}

fn all_failed(failures: Vec<(&str, CallError)>) -> CallError {
    let reason = |error: &CallError| match error {
        CallError::Unreachable { cause, .. } => cause.to_string(),
        CallError::Refused(error) => error.to_string(),
    };
    let (addresses, mut reasons): (Vec<_>, Vec<_>) =
        failures.iter().map(|(address, error)| (*address, reason(error))).unzip();
    reasons.dedup();
    CallError::Unreachable { address: addresses.join(" or "), cause: io::Error::other(reasons.join("; ")) }
}

impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::User(name) => write!(f, "User({name:?})"),
            Self::Token(token) => write!(f, "Token({})", token.kind),
        }
    }
}
