//! Finds out who sent an HTTP request.
//!
//! The only method is Hadoop's `simple` one, in which callers state their own names. Another, such as SPNEGO,
//! belongs in [`Authenticator::authenticate`], with its challenge in [`Authenticator::add_challenge`].

use hyper::StatusCode;
use hyper::header::{COOKIE, HeaderValue, WWW_AUTHENTICATE};
use mohair_auth::AuthMethod;
use mohair_conf::{Conf, Finding};
use percent_encoding::percent_decode_str;

use crate::{Error, Request, Response, segment};

const ANONYMOUS_ALLOWED: &str = "hadoop.http.authentication.simple.anonymous.allowed";
const NAME_PARAMETER: &str = "user.name";
/// The cookie in which Hadoop's clients, and browsers, keep the name that they gave at first.
const COOKIE_NAME: &str = "hadoop.auth";

/// The server's authentication step, like Hadoop's `AuthenticationFilter`. The default refuses nobody.
#[derive(Clone, Debug, Default)]
pub(crate) struct Authenticator {
    requires_name: bool,
    /// The user whom a request without a name stands for.
    anonymous_user: String,
}

/// The outcome of authentication. The name is checked only if a route asks for [`Request::caller`].
#[derive(Debug, Default)]
pub(crate) struct Identity {
    pub user: String,
    pub method: AuthMethod,
}

impl Authenticator {
    pub(crate) fn from_conf(conf: &Conf) -> Result<Self, Finding> {
        Ok(Self {
            requires_name: !conf.get::<bool>(ANONYMOUS_ALLOWED)?.value,
            anonymous_user: conf.get("hadoop.http.staticuser.user")?.value,
        })
    }

    pub(crate) fn authenticate(&self, request: &Request) -> Result<Identity, Error> {
        match request.param(NAME_PARAMETER).or_else(|| name_in_cookie(request)) {
            Some(user) => Ok(Identity { user, method: AuthMethod::Simple }),
            None if self.requires_name => Err(Error::new(
                StatusCode::UNAUTHORIZED,
                format!("Say who you are with ?user.name=NAME, since {ANONYMOUS_ALLOWED} is false"),
            )),
            None => Ok(Identity { user: self.anonymous_user.clone(), method: AuthMethod::Anonymous }),
        }
    }

    /// Tells the receiver of a 401 how to authenticate.
    pub(crate) fn add_challenge(&self, response: &mut Response) {
        if self.requires_name && response.status() == StatusCode::UNAUTHORIZED {
            response.headers_mut().entry(WWW_AUTHENTICATE).or_insert(HeaderValue::from_static("PseudoAuth"));
        }
    }
}

/// The cookie that remembers a name given in the query. Since the name proves nothing, the cookie is not
/// signed and does not expire.
pub(crate) fn cookie_to_set(request: &Request) -> Option<HeaderValue> {
    let user = segment(&request.param(NAME_PARAMETER)?).to_string();
    let claims = format!("u={user}&p={user}&t=simple&e={}", i64::MAX);
    format!("{COOKIE_NAME}=\"{claims}\"; Path=/; HttpOnly; SameSite=Lax").try_into().ok()
}

fn name_in_cookie(request: &Request) -> Option<String> {
    let lines = request.head.headers.get_all(COOKIE).iter().filter_map(|line| line.to_str().ok());
    let mut cookies =
        lines.flat_map(|line| line.split(';')).filter_map(|cookie| cookie.trim().split_once('='));
    let (_, claims) = cookies.find(|(name, _)| *name == COOKIE_NAME)?;
    let user = claims.trim_matches('"').split('&').find_map(|claim| claim.strip_prefix("u="))?;
    Some(percent_decode_str(user).decode_utf8_lossy().into_owned()).filter(|user| !user.is_empty())
}
