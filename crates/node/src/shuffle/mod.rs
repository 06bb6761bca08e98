//! `mapreduce_shuffle`: the auxiliary service from which reducers fetch the output of maps.
//!
//! A master hands over its job's [`Key`] with every task that it starts, and learns the port in return.
//! The key stays with the application, so output is served after its map has ended, until the job does.

mod key;
mod output;

use std::sync::Arc;

use mohair_conf::SHUFFLE_SERVICE;
use mohair_model::{ApplicationId, ContainerId, PortLimits, Source, Sourced, printable};
use mohair_web::header::{CONNECTION, HeaderValue};
use mohair_web::{Body, Error, Guard, Method, Rejection, Request, Response, Router, StatusCode};
use mohair_wire::proto::StringBytesMap;
use mohair_wire::{BindError, Exception, Listener, RemoteError};
use tokio::sync::Semaphore;

pub(crate) use self::key::Key;
use self::output::MapName;
use crate::address::OwnAddress;
use crate::application::Application;
use crate::ledger::Ledger;
use crate::{address, blocking, lock};

/// Both sides state these headers, and refuse any other values.
const PROTOCOL: [(&str, &str); 2] = [("name", "mapreduce"), ("version", "1.0.0")];
/// MapReduce asks for 20 at a time.
const MAPS_MAX: usize = 1000;
/// Requests that read indexes at one time. Each takes a thread, which containers need too.
const LOOKUPS_MAX: usize = 16;

#[derive(Debug)]
pub(crate) struct ShufflePort {
    listener: Listener,
    number: u16,
}

struct Shuffle {
    port: u16,
    ledger: Arc<Ledger>,
    lookups: Semaphore,
}

impl ShufflePort {
    /// Masters are told the port, so when nobody chose it and it is taken, any other will do.
    /// `wanted` is left at the one that was opened.
    pub(crate) fn open(
        own: &OwnAddress,
        wanted: &mut Sourced<u16>,
        earlier: Option<u16>,
    ) -> Result<Self, BindError> {
        let is_chosen = wanted.origin.source != Source::Default;
        let listener = address::listen_near(own, earlier, wanted.value, is_chosen, &wanted.origin)?;
        wanted.value = listener.local_addr().map_or(wanted.value, |address| address.port());
        Ok(Self { listener, number: wanted.value })
    }

    pub(crate) async fn serve(self, ledger: Arc<Ledger>, limits: PortLimits) {
        tracing::info!("{SHUFFLE_SERVICE} is listening on port {}", self.number);
        let shuffle = Arc::new(Shuffle { port: self.number, ledger, lookups: Semaphore::new(LOOKUPS_MAX) });
        let guard = Guard::open().within(limits);
        // As in Hadoop, the path is ignored.
        Router::new(shuffle).fallback(holder_of_job_key, Fetch::answer).serve(self.listener, guard).await;
    }
}

/// What masters and containers are told of the service.
pub(crate) fn metadata(port: u16) -> StringBytesMap {
    let value = u32::from(port).to_be_bytes().to_vec().into();
    StringBytesMap { key: Some(SHUFFLE_SERVICE.to_owned()), value: Some(value) }
}

/// Checks that this node has every service that a container asks for, and returns the key if one came.
pub(crate) fn key_among(
    services: &[StringBytesMap],
    is_offered: bool,
    id: ContainerId,
) -> Result<Option<Key>, RemoteError> {
    let refuse = |message: String| Exception::InvalidAuxService.with(message);
    if let Some(lacking) = services.iter().find(|service| !is_offered || service.key() != SHUFFLE_SERVICE) {
        let (name, fix) = match lacking.key() {
            SHUFFLE_SERVICE => (SHUFFLE_SERVICE, "List it in yarn.nodemanager.aux-services"),
            other => (other, "The only one that Mohair has is mapreduce_shuffle"),
        };
        return Err(refuse(format!("This node has no auxiliary service {name:?}, which {id} needs. {fix}")));
    }
    let damaged = || refuse(format!("The data for {SHUFFLE_SERVICE} that came with {id} is not a job token"));
    let token = services.last().and_then(|service| service.value.clone()).filter(|data| !data.is_empty());
    token.map(|token| Key::from_token(token).ok_or_else(damaged)).transpose()
}

/// A request for map output whose sender has proven that it has the job's key.
struct Fetch {
    shuffle: Arc<Shuffle>,
    request: Request,
    application: Arc<Application>,
    reducer: u32,
    maps: Vec<MapName>,
    proof: String,
}

/// The access function of the shuffle's only route.
async fn holder_of_job_key(shuffle: Arc<Shuffle>, request: Request) -> Result<Fetch, Rejection> {
    if request.head.method != Method::GET {
        return Err(Error::new(StatusCode::METHOD_NOT_ALLOWED, "Map output is fetched with GET").into());
    }
    if PROTOCOL.iter().any(|&(name, value)| request.header(name) != Some(value)) {
        return Err(Error::bad_request("This port speaks only version 1.0.0 of MapReduce's shuffle").into());
    }
    let (job, reducer, maps) = parameters(&request)?;
    let (application, proof) = shuffle.admit(job, &request).ok_or_else(|| {
        Error::new(StatusCode::UNAUTHORIZED, "The job is not running here, or UrlHash is not by its key")
    })?;
    Ok(Fetch { shuffle, request, application, reducer, maps, proof })
}

impl Fetch {
    async fn answer(self) -> Result<Response, Error> {
        let Self { shuffle, request, application, reducer, maps, proof } = self;
        let job = application.id;
        let _turn = shuffle.lookups.acquire().await;
        let parts =
            blocking(move || output::gather(&application, reducer, &maps)).await.map_err(|fault| {
                tracing::warn!("cannot serve reducer {reducer} of {job}: {}", printable(&fault.to_string()));
                Error::new(StatusCode::INTERNAL_SERVER_ERROR, fault)
            })?;

        let mut response = mohair_web::respond("application/octet-stream", Body::from_iter(parts));
        let headers = response.headers_mut();
        for (name, value) in PROTOCOL {
            headers.insert(name, HeaderValue::from_static(value));
        }
        headers.insert("replyhash", proof.try_into().expect("base64 is fit for a header"));
        // Thousands of reducers visit a node, and would each leave a connection idle.
        if request.param("keepAlive").is_none_or(|wish| wish != "true") {
            headers.insert(CONNECTION, HeaderValue::from_static("close"));
        }
        Ok(response)
    }
}

impl Shuffle {
    /// If the caller has the job's key: the job, and the proof that this node has the key too.
    fn admit(&self, job: ApplicationId, request: &Request) -> Option<(Arc<Application>, String)> {
        let application = self.ledger.application(job)?;
        let key = lock(&application.shuffle_key).clone()?;
        let hash = request.header("urlhash")?;
        let url = format!("{}{}", self.port, request.head.uri.path_and_query()?);
        key.has_signed(&url, hash).then(|| (application, key.sign(hash)))
    }
}

fn parameters(request: &Request) -> Result<(ApplicationId, u32, Vec<MapName>), Error> {
    let job = request.param("job").and_then(|job| {
        // A job has the numbers of its application.
        format!("application_{}", job.strip_prefix("job_")?).parse().ok()
    });
    let maps = request.params("map").into_iter().map(MapName::new).collect::<Option<Vec<_>>>();
    match (job, request.number("reduce")?, maps) {
        (Some(job), Some(reducer), Some(maps)) if (1..=MAPS_MAX).contains(&maps.len()) => {
            Ok((job, reducer, maps))
        }
        _ => Err(Error::bad_request(format!(
            "A request names a job, a reducer, and up to {MAPS_MAX} attempts of maps: \
             /mapOutput?job=job_1_0001&reduce=0&map=attempt_1_0001_m_000000_0"
        ))),
    }
}
