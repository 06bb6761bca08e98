//! What a site's settings demand of requests to a web port, and add to its replies.

use hyper::header::{HeaderValue, X_FRAME_OPTIONS};
use mohair_conf::{Conf, Finding};

use crate::authentication::Authenticator;
use crate::{Error, Request, Response};

/// The settings of Hadoop's servlet filters for one daemon's web port: authentication, CSRF and frame options.
///
/// They take effect through [`Guard::with_rules`](crate::Guard::with_rules). The default demands and adds nothing.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    pub(crate) authenticator: Authenticator,
    csrf: Option<CsrfRule>,
    frame_options: Option<HeaderValue>,
}

/// Hadoop's guard against cross-site request forgery: a browser must send a header that no form can.
#[derive(Clone, Debug)]
struct CsrfRule {
    header: String,
    exempt_methods: Vec<String>,
}

impl Rules {
    pub fn of_manager(conf: &Conf) -> Result<Self, Finding> {
        Self::from_conf(conf, "yarn.resourcemanager.webapp")
    }

    pub fn of_node(conf: &Conf) -> Result<Self, Finding> {
        Self::from_conf(conf, "yarn.nodemanager.webapp")
    }

    /// A misspelt switch is an error here, since its default might be the less safe value.
    fn from_conf(conf: &Conf, prefix: &str) -> Result<Self, Finding> {
        let mut rules = Self { authenticator: Authenticator::from_conf(conf)?, ..Self::default() };
        if conf.get::<bool>(&format!("{prefix}.rest-csrf.enabled"))?.value {
            rules.csrf = Some(CsrfRule {
                header: conf.get(&format!("{prefix}.rest-csrf.custom-header"))?.value,
                exempt_methods: conf.list(&format!("{prefix}.rest-csrf.methods-to-ignore"))?.value,
            });
        }
        if conf.get::<bool>("yarn.webapp.xfs-filter.enabled")?.value {
            let options = conf.get::<String>(&format!("{prefix}.xfs-filter.xframe-options"))?;
            let invalid =
                |_| Finding::error(&options.origin, "cannot be a header", "write SAMEORIGIN or DENY");
            rules.frame_options = Some(HeaderValue::from_str(&options.value).map_err(invalid)?);
        }
        Ok(rules)
    }

    pub(crate) fn check_csrf(&self, request: &Request) -> Result<(), Error> {
        match &self.csrf {
            Some(rule) if rule.refuses(request) => Err(Error::bad_request(format!(
                "A browser must send the header {} with this request, to guard against CSRF",
                rule.header
            ))),
            _ => Ok(()),
        }
    }

    pub(crate) fn add_headers(&self, response: &mut Response) {
        self.authenticator.add_challenge(response);
        if let Some(options) = &self.frame_options {
            response.headers_mut().insert(X_FRAME_OPTIONS, options.clone());
        }
    }
}

impl CsrfRule {
    fn refuses(&self, request: &Request) -> bool {
        let agent = request.header("user-agent").unwrap_or_default();
        let is_browser = agent.starts_with("Mozilla") || agent.starts_with("Opera");
        let is_exempt = self.exempt_methods.iter().any(|method| request.head.method == method.as_str());
        // Mohair's own pages post plain forms, which the `Guard` accepts only from their own origin.
        let is_own_page = request.segments().first().is_some_and(|first| first == "cluster");
        is_browser && !is_exempt && !is_own_page && !request.head.headers.contains_key(&self.header)
    }
}
