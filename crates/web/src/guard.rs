//! The checks that a web port makes on every request, whatever its route.
//!
//! A browser runs as its user, so the owner rule cannot tell which site's page is making a request. The
//! headers that browsers add can, since a page cannot forge them.

use std::net::IpAddr;

use hyper::header::ORIGIN;
use hyper::http::uri::Authority;
use mohair_conf::PortSettings;
use mohair_model::PortLimits;

use crate::{Error, Request, Rules};

/// Says which requests a web port accepts at all. It is given to [`Router::serve`](crate::Router::serve).
#[derive(Clone, Debug)]
pub struct Guard {
    /// The only user who is served, if the owner rule applies.
    pub(crate) owner_uid: Option<u32>,
    /// The names that a port on loopback accepts in `Host`. Any other port has `None`, and accepts every name.
    host_names: Option<Vec<String>>,
    pub(crate) limits: PortLimits,
    pub(crate) rules: Rules,
}

impl Guard {
    /// The guard for a port whose requests carry their own proof, as the shuffle's do.
    pub fn open() -> Self {
        Self {
            owner_uid: None,
            host_names: None,
            limits: PortSettings::default().http,
            rules: Rules::default(),
        }
    }

    /// The guard for a port that listens on `ip`, and that the settings call by `host_names`.
    pub fn new<'a>(
        owner_uid: Option<u32>,
        ip: IpAddr,
        host_names: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        let host_names = ip.is_loopback().then(|| host_names.into_iter().map(str::to_owned).collect());
        Self { owner_uid, host_names, ..Self::open() }
    }

    #[must_use]
    pub fn with_limits(self, limits: PortLimits) -> Self {
        Self { limits, ..self }
    }

    #[must_use]
    pub fn with_rules(self, rules: &Rules) -> Self {
        Self { rules: rules.clone(), ..self }
    }

    /// Refuses the requests that another site's page could make through the user's browser.
    pub(crate) fn check_origin(&self, request: &Request) -> Result<(), Error> {
        if let Some(host) = request.host().filter(|host| !self.accepts_host(host)) {
            return Err(Error::forbidden(format!(
                "This server listens on loopback and is not {host:?}. Call it by its address or as localhost"
            )));
        }
        if request.method().is_safe() {
            return Ok(());
        }
        if is_from_another_origin(request) {
            return Err(Error::forbidden("A web page from another origin cannot change anything here"));
        }
        // Our own pages change nothing over REST. A page that tries is either a master's, which the proxy
        // serves from our origin, or belongs to a stranger who has pointed a name at this machine.
        if request.is_rest() && is_from_a_page(request) {
            return Err(Error::forbidden(
                "No web page can change anything here, since it might be an application's or from another \
                 origin. Use the command line, or a client that sends no Origin header",
            ));
        }
        Ok(())
    }

    /// Guards against DNS rebinding: anyone can point a name at 127.0.0.1, and so give their pages our origin.
    fn accepts_host(&self, host: &str) -> bool {
        let Some(names) = &self.host_names else { return true };
        let Ok(authority) = host.parse::<Authority>() else { return false };
        let host = authority.host();
        host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || names
                .iter()
                .map(String::as_str)
                .chain(["localhost"])
                .any(|name| name.eq_ignore_ascii_case(host))
    }
}

fn is_from_a_page(request: &Request) -> bool {
    request.head.headers.contains_key(ORIGIN) || request.header("sec-fetch-site").is_some()
}

fn is_from_another_origin(request: &Request) -> bool {
    if let Some(site) = request.header("sec-fetch-site") {
        return !matches!(site, "same-origin" | "none");
    }
    let is_ours =
        |origin: &str| origin.split_once("://").is_some_and(|(_, host)| Some(host) == request.host());
    request.head.headers.get(ORIGIN).is_some_and(|origin| !origin.to_str().is_ok_and(is_ours))
}
