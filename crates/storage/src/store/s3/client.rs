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
use super::{agent, credentials, endpoint};
use crate::store::retry::Backoff;
use crate::store::settings::BadSetting;
use crate::store::{Stores, invalid, missing};

const SIGNATURE_LIFE_SECONDS: u64 = 900;
/// Amazon's services hand out new temporary keys at least five minutes before the old ones expire.
const CREDENTIALS_LIFE: Duration = Duration::from_secs(240);

pub(super) struct Client {
    stores: Stores,
    bucket: String,
    agent: Agent,
    protection: Protection,
    retries: Retries,
    urls: Mutex<rusty_s3::Bucket>,
    /// When they were found. Inside, `None` is anonymous access.
    credentials: Mutex<Option<(Instant, Option<Credentials>)>>,
}

#[derive(Clone, Copy)]
pub(super) struct Retries {
    pub after_fault: Backoff,
    after_throttling: Backoff,
}

pub(super) struct Call<'a> {
    pub method: Method,
    /// Empty for the bucket itself.
    pub key: &'a str,
    pub query: Vec<(&'a str, &'a str)>,
    pub headers: Vec<Header>,
    pub body: &'a [u8],
}

/// How one try failed. No error holds the URL, whose signature would let its reader make the same request.
pub(super) enum Failure {
    Final(io::Error),
    Transient(io::Error),
    Throttled(io::Error),
    WrongRegion(io::Error, String),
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
    pub(super) fn new(stores: &Stores, bucket: &str) -> io::Result<Self> {
        check_bucket_name(bucket)?;
        let options = Options { stores, bucket };
        let urls = endpoint::urls(&options, endpoint::configured_region(&options))?;
        Ok(Self {
            stores: stores.clone(),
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

    /// Returns once the head of a successful reply has come.
    pub(super) fn send(&self, call: &Call) -> io::Result<Response<Body>> {
        self.send_and_read(call, Ok)
    }

    /// The body of a reply of at most ten megabytes.
    pub(super) fn send_for_text(&self, call: &Call) -> io::Result<String> {
        self.send_and_read(call, |response| {
            let text = response.into_body().read_to_string().map_err(|error| self.unreachable(error))?;
            // The end of a multipart upload can fail after it has answered 200.
            if text.contains("<Error>") {
                return Err(refusal(StatusCode::OK, &HeaderMap::new(), &text));
            }
            Ok(text)
        })
    }

    fn send_and_read<T>(
        &self,
        call: &Call,
        read: impl Fn(Response<Body>) -> Result<T, Failure>,
    ) -> io::Result<T> {
        // A URL drops such parts, and would then name another object or another bucket.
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
        Err(refusal(head.status, &head.headers, &body.read_to_string().unwrap_or_default()))
    }

    /// The URL of the call. Its signature covers S3's own headers.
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
        Options { stores: &self.stores, bucket: &self.bucket }
    }

    fn unreachable(&self, error: ureq::Error) -> Failure {
        let failure = if agent::is_transient(&error) { Failure::Transient } else { Failure::Final };
        failure(io::Error::other(format!("cannot reach {}: {}", self.urls().base_url(), error.into_io())))
    }
}

/// Leaves out the keys.
impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("bucket", &self.bucket).finish_non_exhaustive()
    }
}

/// The text of the first element called `name`, which must hold no other.
pub(super) fn element<'a>(xml: &'a str, name: &str) -> Option<&'a str> {
    Some(xml.split_once(&format!("<{name}>"))?.1.split_once('<')?.0)
}

fn refusal(status: StatusCode, headers: &HeaderMap, body: &str) -> Failure {
    let code = element(body, "Code");
    let kind = match (status.as_u16(), code) {
        (404, None | Some("NoSuchKey")) => return Failure::Final(missing()),
        (400, _) => io::ErrorKind::InvalidInput,
        (403, _) => io::ErrorKind::PermissionDenied,
        _ => io::ErrorKind::Other,
    };
    let mut why = format!("S3 says: {status}");
    why.extend([code, element(body, "Message")].into_iter().flatten().map(|text| format!(": {text:.300}")));
    let error = io::Error::new(kind, why);
    let region = headers.get("x-amz-bucket-region").and_then(|value| value.to_str().ok());
    let region = region.or_else(|| element(body, "Region")).filter(|name| endpoint::is_plain_region(name));
    match (status.as_u16(), code, region) {
        (429 | 503, ..) | (_, Some("SlowDown" | "ThrottlingException" | "KMS.ThrottlingException"), _) => {
            Failure::Throttled(error)
        }
        (501 | 505, ..) => Failure::Final(error),
        (408 | 500.., ..) | (_, Some("RequestTimeout" | "InternalError" | "OperationAborted"), _) => {
            Failure::Transient(error)
        }
        (301 | 307 | 400, _, Some(region)) => Failure::WrongRegion(error, region.to_owned()),
        _ => Failure::Final(error),
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
