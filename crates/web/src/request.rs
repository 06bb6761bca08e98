//! A request, with its path and query decoded.

use std::net::SocketAddr;
use std::str::FromStr;
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use hyper::http::request::Parts;
use hyper::{Method, StatusCode};
use mohair_auth::Caller;
use mohair_wire::port::{ConnectionSlot, RequestPermit};
use percent_encoding::percent_decode_str;
use tokio::time::timeout;

use crate::authentication::Identity;
use crate::{Body, Error, Format};

/// A submission with thousands of files is about a megabyte.
const BODY_BYTES_MAX: usize = 8 << 20;

/// A request that the server has authenticated and routed, as an access function receives it.
#[derive(Debug)]
pub struct Request {
    pub head: Parts,
    pub body: Body,
    pub peer: SocketAddr,
    pub(crate) identity: Identity,
    pub(crate) path_params: Vec<(String, String)>,
    /// The server shares the permit, and holds it until the answer unless the handler releases it.
    pub(crate) permit: Arc<Mutex<Option<RequestPermit>>>,
    slot: ConnectionSlot,
}

impl Request {
    pub(crate) fn new(request: hyper::Request<Incoming>, peer: SocketAddr, slot: ConnectionSlot) -> Self {
        let (head, body) = request.into_parts();
        Self {
            head,
            body: body.into(),
            peer,
            identity: Identity::default(),
            path_params: Vec::new(),
            permit: Arc::default(),
            slot,
        }
    }

    /// The method, with HEAD counted as GET. The server leaves the body out of the reply to a HEAD.
    pub fn method(&self) -> Method {
        if self.head.method == Method::HEAD { Method::GET } else { self.head.method.clone() }
    }

    /// The decoded parts of the path, without empty ones. A part may itself hold a slash.
    pub fn segments(&self) -> Vec<String> {
        let parts = self.head.uri.path().split('/').filter(|part| !part.is_empty());
        parts.map(|part| percent_decode_str(part).decode_utf8_lossy().into_owned()).collect()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.headers.get(name)?.to_str().ok()
    }

    /// The host and port by which the caller knows this server.
    pub fn host(&self) -> Option<&str> {
        self.header("host")
    }

    /// Whether the path is under `/ws/`, where an error is sent as JSON or XML and not as a page.
    pub(crate) fn is_rest(&self) -> bool {
        self.segments().first().is_some_and(|first| first == "ws")
    }

    /// Who sent the request. It fails if their name is not a valid one.
    pub fn caller(&self) -> Result<Caller, Error> {
        Ok(Caller::new(&self.identity.user, self.peer.ip(), self.identity.method)?)
    }

    /// The decoded part of the path that `{name}` or `{*name}` matched. It is empty only if the route's pattern
    /// has no such name, which lets one handler serve patterns with and without it.
    pub fn path_param(&self, name: &str) -> &str {
        self.path_params.iter().find(|(key, _)| key == name).map_or("", |(_, value)| value)
    }

    pub(crate) async fn acquire_permit(&self) {
        let permit = self.slot.permit().await;
        *self.permit.lock().unwrap_or_else(PoisonError::into_inner) = Some(permit);
    }

    /// Releases the request's permit, so that the client's other requests can be worked on. Call it before
    /// waiting for another server, which may be slow.
    pub fn release_permit(&self) {
        *self.permit.lock().unwrap_or_else(PoisonError::into_inner) = None;
    }

    /// The first value that the query gives to `name`. An empty one counts as none.
    pub fn param(&self, name: &str) -> Option<String> {
        self.values(name).next()
    }

    /// Every value that the query gives to `name`, whether the name is repeated or commas join the values.
    pub fn params(&self, name: &str) -> Vec<String> {
        let joined = self.values(name).collect::<Vec<_>>().join(",");
        joined.split(',').map(str::trim).filter(|value| !value.is_empty()).map(str::to_owned).collect()
    }

    pub fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>, Error> {
        let refuse =
            |text: &str| Error::bad_request(format!("{name} must be a whole number in range, not {text:?}"));
        self.param(name).map(|text| text.trim().parse().map_err(|_| refuse(&text))).transpose()
    }

    fn values(&self, name: &str) -> impl Iterator<Item = String> {
        let pairs = form_urlencoded::parse(self.head.uri.query().unwrap_or_default().as_bytes());
        pairs.filter(move |(key, value)| key == name && !value.is_empty()).map(|pair| pair.1.into_owned())
    }

    /// The format of a REST reply: JSON, unless the `Accept` header ranks XML higher.
    pub fn format(&self) -> Format {
        preferred(self.header("accept").unwrap_or_default())
    }

    /// Reads the whole body. The request's permit is released meanwhile, since the client may be slow.
    pub async fn read_body(&mut self) -> Result<Bytes, Error> {
        self.release_permit();
        let late = || Error::new(StatusCode::REQUEST_TIMEOUT, "The request's body did not arrive in time");
        let body = std::mem::take(&mut self.body);
        let slot = &self.slot;
        let bytes =
            timeout(slot.limits().stall_time_max, collect(body, slot)).await.map_err(|_| late())??;
        let _charge = slot.charge(bytes.len());
        self.acquire_permit().await;
        Ok(bytes)
    }

    /// The answer to a request that no route matches.
    pub fn unknown(&self) -> Error {
        Error::not_found(format!("There is no {} {} here", self.head.method, self.head.uri.path()))
    }
}

async fn collect(mut body: Body, slot: &ConnectionSlot) -> Result<Bytes, Error> {
    let mut bytes = Vec::new();
    while (bytes.len() as u64).saturating_add(body.size_hint().lower()) <= BODY_BYTES_MAX as u64 {
        let _charge = slot.charge(bytes.len());
        let Some(frame) = body.frame().await else { return Ok(bytes.into()) };
        let frame =
            frame.map_err(|error| Error::bad_request(format!("The request's body broke off: {error}")))?;
        bytes.extend_from_slice(&frame.into_data().unwrap_or_default());
    }
    let refusal = format!("A request's body may have at most {} MiB", BODY_BYTES_MAX >> 20);
    Err(Error::new(StatusCode::PAYLOAD_TOO_LARGE, refusal))
}

fn preferred(accept: &str) -> Format {
    let rank = |wanted: &str| {
        let rank_in = |range: &str| {
            let mut parts = range.split(';').map(str::trim);
            let kind = parts.next()?;
            let is_exact = kind.eq_ignore_ascii_case(wanted);
            let weight = parts.find_map(|part| part.strip_prefix("q=")?.parse().ok()).unwrap_or(1.0_f32);
            (is_exact || matches!(kind, "*/*" | "application/*"))
                .then_some((is_exact, (weight * 1000.0) as u32))
        };
        // The most specific range decides a type's weight.
        accept.split(',').filter_map(rank_in).max().map(|(is_exact, weight)| (weight, is_exact))
    };
    if rank("application/xml") > rank("application/json") { Format::Xml } else { Format::Json }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn xml_is_chosen_only_when_it_ranks_above_json() {
        for accept in
            ["", "*/*", "text/plain", "application/xml, application/json", "application/xml;q=0.5,*/*"]
        {
            assert_eq!(preferred(accept), Format::Json, "{accept}");
        }
        for accept in ["application/xml", "application/xml, */*", "text/html,application/xml;q=0.9,*/*;q=0.8"]
        {
            assert_eq!(preferred(accept), Format::Xml, "{accept}");
        }
    }
}
