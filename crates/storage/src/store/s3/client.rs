//! Signs requests and sends them until they are answered, in whichever region the bucket turns out to be.

use std::fmt;
use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use rusty_s3::{Credentials, Method};
use ureq::http::{HeaderMap, Request, Response, StatusCode};
use ureq::{Agent, Body};

use super::options::{Options, check_bucket_name};
use super::protection::{Header, Protection};
use super::response::{Failure, classify_error};
use super::{agent, credentials, endpoint};
use crate::store::file::invalid;
use crate::store::retry::Backoff;
use crate::store::settings::{BadSetting, StoreSettings};

const SIGNATURE_LIFE_SECONDS: u64 = 900;
/// Amazon's services hand out new temporary keys at least five minutes before the old ones expire.
const CREDENTIALS_LIFE: Duration = Duration::from_secs(240);

/// The HTTP client of one bucket. [`Self::send`] signs a [`Call`], retries it, and follows one redirect to
/// another region.
pub(super) struct Client {
    settings: StoreSettings,
    bucket: String,
    agent: Agent,
    protection: Protection,
    retries: Retries,
    urls: Mutex<rusty_s3::Bucket>,
    /// The cached credentials and when they were fetched. The inner `None` is anonymous access.
    credentials: Mutex<Option<(Instant, Option<Credentials>)>>,
}

#[derive(Clone, Copy)]
pub(super) struct Retries {
    pub after_fault: Backoff,
    after_throttling: Backoff,
}

/// One request to S3, before it is signed.
pub(super) struct Call<'a> {
    pub method: Method,
    /// The object's key, or empty for the bucket itself.
    pub key: &'a str,
    pub query: Vec<(&'a str, &'a str)>,
    pub headers: Vec<Header>,
    pub body: &'a [u8],
}

impl Retries {
    pub(super) fn new(options: &Options) -> Result<Self, BadSetting> {
        Ok(Self {
            after_fault: Backoff::new(
                options.number("fs.s3a.retry.limit", 7)?,
                options.duration("fs.s3a.retry.interval", Duration::from_millis(500))?,
            ),
            after_throttling: Backoff::new(
                options.number("fs.s3a.retry.throttle.limit", 20)?,
                options.duration("fs.s3a.retry.throttle.interval", Duration::from_millis(100))?,
            ),
        })
    }
}

impl<'a> Call<'a> {
    pub(super) fn new(method: Method, key: &'a str) -> Self {
        Self { method, key, query: Vec::new(), headers: Vec::new(), body: &[] }
    }
}

impl Client {
    pub(super) fn new(settings: &StoreSettings, bucket: &str) -> io::Result<Self> {
        check_bucket_name(bucket)?;
        let options = Options { settings, bucket };
        let urls = endpoint::urls(&options, endpoint::configured_region(&options))?;
        Ok(Self {
            settings: settings.clone(),
            bucket: bucket.to_owned(),
            agent: agent::new(&options, urls.base_url().scheme() == "https")?,
            protection: Protection::new(&options)?,
            retries: Retries::new(&options)?,
            urls: urls.into(),
            credentials: Mutex::default(),
        })
    }

    pub(super) fn protection(&self) -> &Protection {
        &self.protection
    }

    pub(super) fn retries(&self) -> Retries {
        self.retries
    }

    pub(super) fn urls(&self) -> rusty_s3::Bucket {
        lock(&self.urls).clone()
    }

    /// Sends `call`, and returns once the head of a successful response has arrived.
    pub(super) fn send(&self, call: &Call) -> io::Result<Response<Body>> {
        self.send_and_read(call, Ok)
    }

    /// Sends `call`, and returns a response body of at most ten megabytes.
    pub(super) fn send_for_text(&self, call: &Call) -> io::Result<String> {
        self.send_and_read(call, |response| {
            let text = response.into_body().read_to_string().map_err(|error| self.unreachable(error))?;
            // Completing a multipart upload can fail after S3 has answered 200.
            if text.contains("<Error>") {
                return Err(classify_error(StatusCode::OK, &HeaderMap::new(), &text));
            }
            Ok(text)
        })
    }

    fn send_and_read<T>(
        &self,
        call: &Call,
        read: impl Fn(Response<Body>) -> Result<T, Failure>,
    ) -> io::Result<T> {
        // URL parsing drops such parts, and the URL would then name another object or another bucket.
        if call.key.split('/').any(|part| matches!(part, "." | "..")) {
            return Err(invalid("a path in S3 cannot hold . or .. as a part"));
        }
        let mut retries = self.retries;
        let mut may_move = !self.options().is("fs.s3a.cross.region.access.enabled", "false");
        loop {
            match self.try_once(call).and_then(&read) {
                Ok(answer) => return Ok(answer),
                Err(Failure::Final(error)) => return Err(error),
                Err(Failure::Transient(error)) => retries.after_fault.wait(error)?,
                Err(Failure::Throttled(error)) => retries.after_throttling.wait(error)?,
                Err(Failure::WrongRegion(error, region)) => {
                    if region == self.urls().region() && may_move {
                        return Err(error);
                    }
                    if !may_move {
                        let why = format!(
                            "{error}; the bucket is in {region}: check fs.s3a.endpoint and its .region"
                        );
                        return Err(io::Error::other(why));
                    }
                    *lock(&self.urls) = endpoint::urls(&self.options(), &region)?;
                    may_move = false;
                }
            }
        }
    }

    fn try_once(&self, call: &Call) -> Result<Response<Body>, Failure> {
        let headers = call.headers.iter().chain(&self.protection.on_every_request);
        let headers: Vec<_> = headers.map(|(name, value)| (*name, value.as_str())).collect();
        let mut request = Request::builder().method(call.method.to_str()).uri(self.sign(call, &headers)?);
        for (name, value) in headers {
            request = request.header(name, value);
        }
        let sent = match call.method {
            Method::Put | Method::Post => request.body(call.body).map(|request| self.agent.run(request)),
            _ => request.body(()).map(|request| self.agent.run(request)),
        };
        let response = sent
            .map_err(|error| Failure::Final(io::Error::other(error)))?
            .map_err(|error| self.unreachable(error))?;
        if response.status().is_success() {
            return Ok(response);
        }
        let (head, mut body) = response.into_parts();
        Err(classify_error(head.status, &head.headers, &body.read_to_string().unwrap_or_default()))
    }

    /// The presigned URL of `call`. Its signature covers the `x-amz-` headers.
    fn sign(&self, call: &Call, headers: &[(&str, &str)]) -> Result<String, Failure> {
        let urls = self.urls();
        let mut url = urls.object_url(call.key);
        let Some(credentials) = self.credentials()? else {
            if !call.query.is_empty() {
                url.query_pairs_mut().extend_pairs(&call.query);
            }
            return Ok(url.into());
        };
        let mut query = call.query.clone();
        query.sort_unstable();
        let mut signed: Vec<_> =
            headers.iter().copied().filter(|(name, _)| name.starts_with("x-amz-")).collect();
        signed.sort_unstable();
        let now =
            SystemTime::now().try_into().map_err(|_| Failure::Final(invalid("the clock is out of range")))?;
        let url = rusty_s3::signing::sign(
            &now,
            call.method,
            url,
            credentials.key(),
            credentials.secret(),
            credentials.token(),
            urls.region(),
            SIGNATURE_LIFE_SECONDS,
            query.into_iter(),
            signed.into_iter(),
        );
        Ok(url.into())
    }

    fn credentials(&self) -> Result<Option<Credentials>, Failure> {
        let mut cached = lock(&self.credentials);
        if let Some((_, credentials)) =
            cached.as_ref().filter(|(found, _)| found.elapsed() < CREDENTIALS_LIFE)
        {
            return Ok(credentials.clone());
        }
        let credentials = credentials::find(&self.options())?;
        *cached = Some((Instant::now(), credentials.clone()));
        Ok(credentials)
    }

    fn options(&self) -> Options<'_> {
        Options { settings: &self.settings, bucket: &self.bucket }
    }

    fn unreachable(&self, error: ureq::Error) -> Failure {
        let failure = if agent::is_transient(&error) { Failure::Transient } else { Failure::Final };
        failure(io::Error::other(format!("cannot reach {}: {}", self.urls().base_url(), error.into_io())))
    }
}

/// The credentials are left out.
impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("bucket", &self.bucket).finish_non_exhaustive()
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
