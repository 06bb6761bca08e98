//! Who gets an answer at all.
//!
//! A browser is a process of its user, so the kernel's word on the caller does not say which site's page
//! is asking. The headers that browsers add, and that pages cannot forge, do.

use std::net::IpAddr;

use hyper::header::ORIGIN;
use hyper::http::uri::Authority;
use mohair_wire::PortLimits;

use crate::{Error, Limits, Request, Rules};

#[derive(Clone, Debug)]
pub struct Guard {
    /// The one user who is served, if there is such a rule.
    pub(crate) owner: Option<u32>,
    /// What the settings call this machine. On loopback, no other name is answered to.
    names: Option<Vec<String>>,
    pub(crate) limits: PortLimits,
    pub(crate) rules: Rules,
}

impl Guard {
    /// For a port whose requests carry their own proof.
    pub fn open() -> Self {
        Self { owner: None, names: None, limits: Limits::default().http, rules: Rules::default() }
    }

    /// For a port on `ip`, which the settings know by `names`.
    pub fn new<'a>(owner: Option<u32>, ip: IpAddr, names: impl IntoIterator<Item = &'a str>) -> Self {
        let names = ip.is_loopback().then(|| names.into_iter().map(str::to_owned).collect());
        Self { owner, names, ..Self::open() }
    }

    #[must_use]
    pub fn within(self, limits: PortLimits) -> Self {
        Self { limits, ..self }
    }

    #[must_use]
    pub fn with_rules(self, rules: &Rules) -> Self {
        Self { rules: rules.clone(), ..self }
    }

    /// `uid` is the caller's, if it is on this machine.
    pub(crate) fn admit(&self, request: &Request, uid: Option<u32>) -> Result<(), Error> {
        if let Some(owner) = self.owner.filter(|&owner| uid != Some(owner)) {
            let caller = uid.map_or_else(|| request.peer.ip().to_string(), |uid| format!("uid {uid}"));
            return Err(Error::forbidden(format!(
                "This cluster serves only its owner, uid {owner} on its own machine, and the call came from \
                 {caller}. Start a cluster of your own with `mohair up`"
            )));
        }
        if let Some(host) = request.host().filter(|host| !self.answers_to(host)) {
            return Err(Error::forbidden(format!(
                "This server listens on loopback and is not {host:?}. Call it by its address or as localhost"
            )));
        }
        if !request.method().is_safe() && is_from_another_origin(request) {
            return Err(Error::forbidden("A web page from another origin cannot change anything here"));
        }
        // Ours change nothing. So such a page is a master's, which the proxy serves from our origin, or
        // that of a stranger who has pointed a name at this machine.
        if !request.method().is_safe() && request.is_for_programs() && is_from_a_page(request) {
            return Err(Error::forbidden(
                "No web page can change anything here, since it might be an application's or from another \
                 origin. Use the command line, or a client that sends no Origin header",
            ));
        }
        self.rules.admit(request)
    }

    /// Anyone can point a name of theirs at 127.0.0.1, which makes their pages of the same origin as ours.
    fn answers_to(&self, host: &str) -> bool {
        let Some(names) = &self.names else { return true };
        let Ok(authority) = host.parse::<Authority>() else { return false };
        let host = authority.host();
        host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || names.iter().map(String::as_str).chain(["localhost"]).any(|it| it.eq_ignore_ascii_case(host))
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
