//! A client's way to a server, or to whichever of several is serving. It connects when needed, and repeats
//! a call that got no answer.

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

const CONNECT_TIME_MAX: Duration = Duration::from_secs(10);
/// Well past the longest that a server holds a call.
const CALL_TIME_MAX: Duration = Duration::from_secs(60);
/// After this long without a reply, the server is asked for a sign of life.
const DOUBT_TIME: Duration = Duration::from_secs(5);
const SIGN_OF_LIFE_TIME_MAX: Duration = Duration::from_secs(10);
/// While a reply is overdue, the other servers are asked this often whether one of them has taken over.
const GLANCE_INTERVAL: Duration = Duration::from_millis(250);
const GLANCE_TIME_MAX: Duration = Duration::from_secs(2);
const PAUSE_FIRST: Duration = Duration::from_millis(1);
const PAUSE_MAX: Duration = Duration::from_millis(250);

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

/// Our end and the server's end of a connection.
pub type Ends = (SocketAddr, SocketAddr);

/// Cheap to clone; clones share one connection, and their calls do not wait for each other.
#[derive(Clone, Debug)]
pub struct Channel {
    shared: Arc<Shared>,
    patience: Duration,
    hold: Duration,
}

#[derive(Debug)]
struct Shared {
    servers: Vec<Server>,
    /// The one to try first.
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
    pub fn may_pass(&self) -> bool {
        use Exception::{NodeNotReady, Retriable, Standby};
        match self {
            Self::Refused(error) => matches!(error.exception, Retriable | Standby | NodeNotReady),
            Self::Unreachable { cause, .. } => cause.kind() != io::ErrorKind::InvalidData,
        }
    }
}

impl Channel {
    /// `address` is `host:port`, or several with commas between, of which one serves at a time. A call is
    /// tried once on each, unless the channel is given [`patience`](Self::patience).
    pub fn new(address: impl ToString, login: Login) -> Self {
        let server = |address: &str| Server { address: address.to_owned(), connection: Mutex::default() };
        let servers = address.to_string().split(',').map(server).collect();
        let shared = Shared { servers, current: AtomicUsize::new(0), login: RwLock::new(login.into()) };
        Self { shared: Arc::new(shared), patience: Duration::ZERO, hold: Duration::ZERO }
    }

    /// Keeps trying for this long after a call first fails. Every method is safe to repeat.
    #[must_use]
    pub fn patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// For calls that the server may hold for this long, so that their silence means nothing until then.
    #[must_use]
    pub fn holding(self, hold: Duration) -> Self {
        Self { hold, ..self }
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

    /// Those of the latest connection.
    pub async fn ends(&self) -> Option<Ends> {
        self.current().connection.lock().await.as_ref().map(|connection| (connection.local, connection.peer))
    }

    /// Closes the connections that `is_dead` picks, and fails the calls that wait on them.
    pub fn hang_up_where(&self, is_dead: impl Fn(Ends) -> bool) {
        for server in &self.shared.servers {
            let latest = server.connection.try_lock().ok().and_then(|latest| latest.clone());
            if let Some(connection) = latest.filter(|it| is_dead((it.local, it.peer))) {
                connection.close(io::ErrorKind::AddrNotAvailable);
            }
        }
    }

    /// Connects and no more. Unlike a failed call, a failure here is sure to have had no effect.
    pub async fn reach(&self, protocol: &str) -> Result<(), CallError> {
        let server = self.current();
        server.connect(protocol, &self.login()).await.map(drop).map_err(|fatal| server.explain(fatal))
    }

    pub async fn call<Request, Response>(
        &self,
        method: &Method<Request, Response>,
        request: &Request,
    ) -> Result<Response, CallError> {
        Ok(self.call_with_ends(method, request).await?.0)
    }

    /// Also says which connection the reply came over.
    pub async fn call_with_ends<Request, Response>(
        &self,
        method: &Method<Request, Response>,
        request: &Request,
    ) -> Result<(Response, Ends), CallError> {
        let (mut failing_since, mut pause) = (None, PAUSE_FIRST);
        loop {
            let due = Instant::now() + self.hold;
            let error = match self.call_each(method, request).await {
                Err(error) if error.may_pass() => error,
                result => return result,
            };
            // Time spent waiting for an overdue reply has used up patience too.
            if failing_since.get_or_insert(due.min(Instant::now())).elapsed() >= self.patience {
                return Err(error);
            }
            sleep(pause).await;
            pause = (pause * 2).min(PAUSE_MAX);
        }
    }

    fn current(&self) -> &Server {
        &self.shared.servers[self.shared.current.load(Relaxed)]
    }

    /// Goes once round the servers, until one serves.
    async fn call_each<Request, Response>(
        &self,
        method: &Method<Request, Response>,
        request: &Request,
    ) -> Result<(Response, Ends), CallError> {
        let (Shared { servers, current, .. }, login) = (&*self.shared, &*self.login());
        let (mut index, mut failures) = (current.load(Relaxed), Vec::new());
        while failures.len() < servers.len() {
            let server = &servers[index];
            let (fatal, next) = tokio::select! {
                biased;
                result = server.call(method, request, login, self.hold) => match result {
                    Ok(reply) => return Ok(reply),
                    Err(fatal) => (fatal, (index + 1) % servers.len()),
                },
                successor = self.successor_of(index, method.protocol), if servers.len() > 1 => {
                    server.hang_up();
                    (silence().into(), successor)
                }
            };
            let error = server.explain(fatal);
            if servers.len() == 1 || error.exception().is_some_and(|it| it != Exception::Standby) {
                return Err(error);
            }
            // Another call may have moved on already.
            let _ = current.compare_exchange(index, next, Relaxed, Relaxed);
            failures.push((&*server.address, error));
            index = next;
        }
        Err(all_failed(failures))
    }

    /// Ends when a server other than `silent` is serving. A timeout could not tell frozen from busy.
    async fn successor_of(&self, silent: usize, protocol: &str) -> usize {
        let (servers, login) = (&self.shared.servers, &*self.login());
        sleep(self.hold).await;
        loop {
            sleep(GLANCE_INTERVAL).await;
            for (index, server) in servers.iter().enumerate().filter(|&(index, _)| index != silent) {
                let glance = async { is_serving(&*server.connect(protocol, login).await?).await };
                if let Ok(Ok(true)) = timeout(GLANCE_TIME_MAX, glance).await {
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
        hold: Duration,
    ) -> Result<(Response, Ends), Fatal> {
        let connection = self.connect(method.protocol, login).await?;
        tokio::select! {
            biased;
            reply = connection.call(method, request) => Ok((reply?, (connection.local, connection.peer))),
            _ = timeout(CALL_TIME_MAX, until_lifeless(&connection, hold)) => {
                connection.close(io::ErrorKind::TimedOut);
                Err(silence().into())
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
        timeout(CONNECT_TIME_MAX, connect).await.map_err(|_| silence())?
    }

    /// Sends the calls that still wait here to the other servers.
    fn hang_up(&self) {
        if let Some(connection) = self.connection.try_lock().ok().and_then(|mut latest| latest.take()) {
            connection.close(io::ErrorKind::TimedOut);
        }
    }

    fn explain(&self, fatal: Fatal) -> CallError {
        match fatal {
            Fatal::Refused(error) => error.into(),
            Fatal::Broken(cause) => CallError::Unreachable { address: self.address.clone(), cause },
        }
    }
}

/// A standby opens only its admin port, which says so. The other ports refuse this call, and so are serving.
async fn is_serving(connection: &Connection) -> Result<bool, Fatal> {
    match connection.call(GET_SERVICE_STATUS, &Default::default()).await {
        Ok(status) => Ok(status.state() == HaServiceState::Active),
        Err(Fatal::Refused(error)) => Ok(CallError::from(error).is_unsupported()),
        Err(broken) => Err(broken),
    }
}

async fn until_lifeless(connection: &Connection, hold: Duration) {
    sleep(hold + DOUBT_TIME).await;
    while timeout(SIGN_OF_LIFE_TIME_MAX, is_serving(connection)).await.is_ok() {
        sleep(DOUBT_TIME).await;
    }
}

fn silence() -> io::Error {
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
