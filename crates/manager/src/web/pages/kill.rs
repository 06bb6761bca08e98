//! The button that kills an application.

use std::net::IpAddr;

use mohair_model::ApplicationId;
use mohair_web::{Error, Uri};
use mohair_wire::proto::KillApplicationRequest;

use super::{Answer, Visit, go_to};
use crate::services::client;

const ACTIONS_KEY: &str = "yarn.resourcemanager.webapp.ui-actions.enabled";

impl Visit {
    pub(super) fn offers_kills(&self) -> bool {
        self.context.settings.conf.flag(ACTIONS_KEY).value
    }

    pub(super) async fn kill(&self, id: ApplicationId) -> Answer {
        let refuse =
            |why: String| Err(Error::forbidden(format!("{why}. Use `mohair application -kill {id}`")));
        if !self.offers_kills() {
            return refuse(format!(
                "Killing from a page is turned off by {}",
                self.context.settings.conf.origin(ACTIONS_KEY)
            ));
        }
        // A master's pages have our origin behind the proxy, so a script of theirs must not be enough.
        if self.request.header("sec-fetch-site").is_some()
            && self.request.header("sec-fetch-user") != Some("?1")
        {
            return refuse("Only a click on the button kills, and no script".to_owned());
        }
        if !self.is_called_by_a_known_name() {
            let origin = &self.context.settings.web.address.origin;
            return refuse(format!(
                "The button works only when the page is opened by its IP address, or by the name in {origin}"
            ));
        }
        let request = KillApplicationRequest { application_id: Some(id.into()), diagnostics: None };
        client::kill(self.context.clone(), self.caller.clone(), request).await?;
        go_to(&format!("/cluster/app/{id}"))
    }

    /// Anyone can point a name of theirs at this machine, which makes their pages of the same origin as ours.
    fn is_called_by_a_known_name(&self) -> bool {
        let Some(uri) = self.request.host().and_then(|host| host.parse::<Uri>().ok()) else { return false };
        let (host, machine) =
            (uri.host().unwrap_or_default(), nix::unistd::gethostname().unwrap_or_default());
        let names = [&*self.context.settings.web.address.value.host, "localhost", &machine.to_string_lossy()];
        host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || names.iter().any(|it| it.eq_ignore_ascii_case(host))
    }
}
