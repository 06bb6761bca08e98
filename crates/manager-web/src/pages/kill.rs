//! The button that kills an application.

use std::net::IpAddr;

use mohair_model::ApplicationId;
use mohair_web::{Error, Uri};

use super::redirects::go_to;
use crate::access::{Answer, Call};

const ACTIONS_KEY: &str = "yarn.resourcemanager.webapp.ui-actions.enabled";

pub fn is_offered(call: &Call) -> bool {
    call.site.service.settings.conf.flag(ACTIONS_KEY).value
}

pub async fn kill(call: Call) -> Answer {
    let id: ApplicationId = call.request.path_param("app").parse()?;
    let refuse = |why: String| Err(Error::forbidden(format!("{why}. Use `mohair application -kill {id}`")));
    if !is_offered(&call) {
        return refuse(format!(
            "Killing from a page is turned off by {}",
            call.site.service.settings.conf.origin(ACTIONS_KEY)
        ));
    }
    // Behind the proxy, a master's pages have our origin. A script on them must not be able to kill, so the
    // browser has to confirm a click.
    if call.request.header("sec-fetch-site").is_some() && call.request.header("sec-fetch-user") != Some("?1")
    {
        return refuse("Only a click on the button kills, and no script".to_owned());
    }
    if !is_called_by_a_known_name(&call) {
        let origin = &call.site.service.settings.web.address.origin;
        return refuse(format!(
            "The button works only when the page is opened by its IP address, or by the name in {origin}"
        ));
    }
    call.site.service.kill(&call.caller, id, "").await?;
    go_to(&format!("/cluster/app/{id}"))
}

/// Guards against DNS rebinding: anyone can point a name of theirs at this machine, which gives their pages
/// the same origin as ours.
fn is_called_by_a_known_name(call: &Call) -> bool {
    let Some(uri) = call.request.host().and_then(|host| host.parse::<Uri>().ok()) else { return false };
    let host = uri.host().unwrap_or_default();
    let machine = nix::unistd::gethostname().unwrap_or_default();
    let names =
        [&*call.site.service.settings.web.address.value.host, "localhost", &machine.to_string_lossy()];
    host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        || names.iter().any(|name| name.eq_ignore_ascii_case(host))
}
