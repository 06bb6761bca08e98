//! `mapreduce_shuffle`: the auxiliary service from which reducers fetch the output of maps.
//!
//! A master hands over its job's [`JobKey`] with every task that it starts, and learns the port in return.
//! The service keeps the key until the job ends, so a map's output is still served after the map has ended.

mod key;
mod map_output;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use mohair_conf::SHUFFLE_SERVICE;
use mohair_model::{ApplicationId, PortLimits, Sourced, printable};
use mohair_web::header::{CONNECTION, HeaderValue};
use mohair_web::{Body, Error, Guard, Method, Rejection, Request, Response, Router, StatusCode};
use mohair_wire::{BindError, Listener, credentials};
use tokio::sync::Semaphore;

use self::key::JobKey;
use self::map_output::MapName;
use super::interface::{AuxService, InvalidData};
use crate::address::{self, NodeAddress};
use crate::application::Application;
use crate::blocking::blocking;
use crate::sync::lock;

/// Both sides state these headers, and refuse any other values.
const PROTOCOL: [(&str, &str); 2] = [("name", "mapreduce"), ("version", "1.0.0")];
/// The most maps that one request may name. MapReduce asks for 20 at a time.
const MAPS_MAX: usize = 1000;
/// How many requests may read indexes at one time. Each takes a thread, which containers need too.
const LOOKUPS_MAX: usize = 16;

#[derive(Debug)]
pub(super) struct MapReduceShuffle {
    port: u16,
    jobs: Mutex<HashMap<ApplicationId, Job>>,
    lookups: Semaphore,
}

#[derive(Clone, Debug)]
struct Job {
    application: Arc<Application>,
    key: JobKey,
}

/// The request of a reducer that has proved that it has its job's key.
struct ReducerRequest {
    shuffle: Arc<MapReduceShuffle>,
    application: Arc<Application>,
    reducer: u32,
    maps: Vec<MapName>,
    /// Proves to the reducer that this node has the key too.
    reply_hash: String,
    keeps_alive: bool,
}

impl AuxService for MapReduceShuffle {
    fn name(&self) -> &str {
        SHUFFLE_SERVICE
    }

    fn port(&self) -> u16 {
        self.port
    }

    fn metadata(&self) -> Bytes {
        u32::from(self.port).to_be_bytes().to_vec().into()
    }

    /// A master sends its job token, whose password is the job's key.
    fn read_data(&self, mut sent: Bytes) -> Result<Option<Bytes>, InvalidData> {
        if sent.is_empty() {
            return Ok(None);
        }
        let secret = credentials::take_token(&mut sent).map(|token| token.password);
        secret.filter(|secret| !secret.is_empty()).map(Some).ok_or(InvalidData { expected: "a job token" })
    }

    fn start_application(&self, application: &Arc<Application>, secret: &[u8]) {
        if let Some(key) = JobKey::new(secret) {
            lock(&self.jobs).insert(application.id, Job { application: application.clone(), key });
        }
    }

    fn stop_application(&self, id: ApplicationId) {
        lock(&self.jobs).remove(&id);
    }
}

impl MapReduceShuffle {
    /// Masters are told the port, so any other will do if the default one is taken.
    pub(super) fn open(
        address: &NodeAddress,
        wanted: &Sourced<u16>,
        previous: Option<u16>,
    ) -> Result<(Arc<Self>, Listener), BindError> {
        let listener = address::listen_for_service(address, wanted, previous)?;
        let port = listener.local_addr().map_or(wanted.value, |address| address.port());
        let shuffle = Self { port, jobs: Mutex::default(), lookups: Semaphore::new(LOOKUPS_MAX) };
        Ok((Arc::new(shuffle), listener))
    }

    pub(super) async fn serve(self: Arc<Self>, listener: Listener, limits: PortLimits) {
        tracing::info!("{SHUFFLE_SERVICE} is listening on port {}", self.port);
        // As in Hadoop, the path of a request is ignored.
        let router = Router::new(self).fallback(Self::authenticate, ReducerRequest::answer);
        router.serve(listener, Guard::open().with_limits(limits)).await;
    }

    /// Lets a request through only if its URL is signed with the key of a job that is running here.
    async fn authenticate(self: Arc<Self>, request: Request) -> Result<ReducerRequest, Rejection> {
        check_protocol(&request)?;
        let (job, reducer, maps) = parameters(&request)?;
        let (application, reply_hash) = self.check_signature(job, &request).ok_or_else(|| {
            Error::new(StatusCode::UNAUTHORIZED, "The job is not running here, or UrlHash is not by its key")
        })?;
        let keeps_alive = request.param("keepAlive").is_some_and(|value| value == "true");
        Ok(ReducerRequest { shuffle: self, application, reducer, maps, reply_hash, keeps_alive })
    }

    /// Returns the job's application and the hash for the reply, if the caller has the job's key.
    fn check_signature(&self, job: ApplicationId, request: &Request) -> Option<(Arc<Application>, String)> {
        let Job { application, key } = lock(&self.jobs).get(&job)?.clone();
        let hash = request.header("urlhash")?;
        let url = format!("{}{}", self.port, request.head.uri.path_and_query()?);
        key.has_signed(&url, hash).then(|| (application, key.sign(hash)))
    }
}

impl ReducerRequest {
    async fn answer(self) -> Result<Response, Error> {
        let Self { shuffle, application, reducer, maps, reply_hash, keeps_alive } = self;
        let job = application.id;
        let _permit = shuffle.lookups.acquire().await;
        let parts =
            blocking(move || map_output::gather(&application, reducer, &maps)).await.map_err(|error| {
                tracing::warn!("cannot serve reducer {reducer} of {job}: {}", printable(&error.to_string()));
                Error::new(StatusCode::INTERNAL_SERVER_ERROR, error)
            })?;

        let mut response = mohair_web::respond("application/octet-stream", Body::from_iter(parts));
        let headers = response.headers_mut();
        for (name, value) in PROTOCOL {
            headers.insert(name, HeaderValue::from_static(value));
        }
        headers.insert("replyhash", reply_hash.try_into().expect("base64 is fit for a header"));
        // Thousands of reducers visit a node, and would each leave a connection idle.
        if !keeps_alive {
            headers.insert(CONNECTION, HeaderValue::from_static("close"));
        }
        Ok(response)
    }
}

fn check_protocol(request: &Request) -> Result<(), Error> {
    if request.head.method != Method::GET {
        return Err(Error::new(StatusCode::METHOD_NOT_ALLOWED, "Map output is fetched with GET"));
    }
    if PROTOCOL.iter().any(|&(name, value)| request.header(name) != Some(value)) {
        return Err(Error::bad_request("This port speaks only version 1.0.0 of MapReduce's shuffle"));
    }
    Ok(())
}

/// Reads the job, the reducer and the maps that a request names.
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
