//! A request, with its path and query decoded.

use std::net::SocketAddr;
use std::str::FromStr;
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Body as _;
use hyper::header::{COOKIE, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, StatusCode};
use mohair_wire::port::{Seat, Turn};
use percent_encoding::percent_decode_str;
use tokio::time::timeout;

use crate::{Body, Error, Format, segment};

/// A submission with thousands of files is about a megabyte.
const BODY_BYTES_MAX: usize = 8 << 20;
/// Where Hadoop's clients, and browsers, keep the name that they gave at first.
const COOKIE_NAME: &str = "hadoop.auth";
const NAME_PARAMETER: &str = "user.name";

#[derive(Debug)]
pub struct Request {
    pub head: Parts,
    pub body: Body,
    pub peer: SocketAddr,
    pub(crate) seat: Seat,
    /// Shared with the server, so that it lasts until the answer even if the request is dropped sooner.
    pub(crate) turn: Arc<Mutex<Option<Turn>>>,
}

impl Request {
    /// HEAD counts as GET. The server leaves the body out.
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

    /// Under `/ws/`, where errors are documents and not pages.
    pub(crate) fn is_for_programs(&self) -> bool {
        self.segments().first().is_some_and(|first| first == "ws")
    }

    /// Who the caller says it is: in the query, or else in the cookie that an earlier query earned it.
    pub fn user(&self) -> Option<String> {
        self.param(NAME_PARAMETER).or_else(|| {
            let lines = self.head.headers.get_all(COOKIE).iter().filter_map(|line| line.to_str().ok());
            let mut cookies =
                lines.flat_map(|line| line.split(';')).filter_map(|it| it.trim().split_once('='));
            let (_, claims) = cookies.find(|(name, _)| *name == COOKIE_NAME)?;
            let user = claims.trim_matches('"').split('&').find_map(|claim| claim.strip_prefix("u="))?;
            Some(percent_decode_str(user).decode_utf8_lossy().into_owned()).filter(|user| !user.is_empty())
        })
    }

    /// It proves nothing, just as the name does not, so it is neither signed nor does it expire.
    pub(crate) fn cookie_to_set(&self) -> Option<HeaderValue> {
        let user = segment(&self.param(NAME_PARAMETER)?).to_string();
        let claims = format!("u={user}&p={user}&t=simple&e={}", i64::MAX);
        format!("{COOKIE_NAME}=\"{claims}\"; Path=/; HttpOnly; SameSite=Lax").try_into().ok()
    }

    pub(crate) async fn take_turn(&self) {
        let turn = self.seat.turn().await;
        *self.turn.lock().unwrap_or_else(PoisonError::into_inner) = Some(turn);
    }

    /// Lets the caller's other requests be worked on. Call it before waiting for someone who may be slow.
    pub fn give_up_turn(&self) {
        *self.turn.lock().unwrap_or_else(PoisonError::into_inner) = None;
    }

    /// The first value that the query gives to `name`. An empty one counts as none.
    pub fn param(&self, name: &str) -> Option<String> {
        self.values(name).next()
    }

    /// All of them, whether the name is repeated or the values are joined by commas.
    pub fn params(&self, name: &str) -> Vec<String> {
        let joined = self.values(name).collect::<Vec<_>>().join(",");
        joined.split(',').map(str::trim).filter(|it| !it.is_empty()).map(str::to_owned).collect()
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

    /// JSON, unless the caller ranks XML higher.
    pub fn format(&self) -> Format {
        preferred(self.header("accept").unwrap_or_default())
    }

    pub async fn read_body(&mut self) -> Result<Bytes, Error> {
        self.give_up_turn();
        let late = || Error::new(StatusCode::REQUEST_TIMEOUT, "The request's body did not arrive in time");
        let (body, seat) = (std::mem::take(&mut self.body), &self.seat);
        let bytes =
            timeout(seat.limits().stall_time_max, collect(body, seat)).await.map_err(|_| late())??;
        let _held = seat.hold(bytes.len());
        self.take_turn().await;
        Ok(bytes)
    }

    /// The answer to a request that no route matches.
    pub fn unknown(&self) -> Error {
        Error::not_found(format!("There is no {} {} here", self.head.method, self.head.uri.path()))
    }
}

async fn collect(mut body: Body, seat: &Seat) -> Result<Bytes, Error> {
    let mut bytes = Vec::new();
    while (bytes.len() as u64).saturating_add(body.size_hint().lower()) <= BODY_BYTES_MAX as u64 {
        let _held = seat.hold(bytes.len());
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
