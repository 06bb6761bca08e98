//! Who may view an application's logs and diagnostics.
//!
//! Only the ResourceManager knows who administers a queue, and who owned an application that has left this
//! node. So it is asked about every caller whom the node cannot vouch for by itself.

use std::collections::BTreeMap;
use std::time::Duration;

use mohair_conf::with_commas;
use mohair_model::ApplicationId;
use mohair_web::{AclSettings, Error, Groups, Request, StatusCode, daemon_user};
use mohair_wire::methods::GET_ATTEMPTS;
use mohair_wire::proto::GetApplicationAttemptsRequest;
use mohair_wire::{CallError, Channel, Login};
use tokio::time::timeout;

use crate::ledger::Ledger;
use crate::settings::NetworkSettings;

const ANSWER_TIME_MAX: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(super) struct Access {
    settings: AclSettings,
    groups: Groups,
    daemon_user: Option<String>,
    /// The ResourceManagers' ports for clients.
    managers: String,
}

/// What one caller may see of the applications that its request is about.
pub(super) struct View {
    user: String,
    /// `None` for a caller who may view every application.
    verdicts: Option<BTreeMap<ApplicationId, bool>>,
    filters_lists: bool,
}

impl Access {
    pub(super) fn new(network: &NetworkSettings) -> Self {
        Self {
            groups: Groups::new(network.acls.static_groups.clone()),
            settings: network.acls.clone(),
            daemon_user: network.acls.are_enabled.then(daemon_user).flatten(),
            managers: with_commas(&network.managers_for_clients),
        }
    }

    pub(super) async fn view(
        &self,
        request: &Request,
        subjects: impl FnOnce() -> Vec<ApplicationId>,
        ledger: &Ledger,
    ) -> Result<View, Error> {
        let AclSettings { are_enabled, administrators, filters_lists, anonymous_user, .. } = &self.settings;
        let user = request.user().unwrap_or_else(|| anonymous_user.clone());
        let mut verdicts = None;
        let groups = if *are_enabled { self.groups.of(&user).await } else { Vec::new() };
        if *are_enabled
            && self.daemon_user.as_ref() != Some(&user)
            && !administrators.value.allows(&user, &groups)
        {
            let manager = Channel::new(&self.managers, Login::User(user.clone()));
            let verdicts = verdicts.insert(BTreeMap::new());
            for id in subjects() {
                let is_named = ledger
                    .application(id)
                    .is_some_and(|it| it.submitter == user || it.note.viewers().allows(&user, &groups));
                verdicts.insert(id, is_named || is_shown(&manager, id).await?);
            }
        }
        Ok(View { user, verdicts, filters_lists: *filters_lists })
    }
}

/// Hadoop's ResourceManager, like ours, tells of an application's attempts only those who may view it.
async fn is_shown(manager: &Channel, id: ApplicationId) -> Result<bool, Error> {
    let request = GetApplicationAttemptsRequest { application_id: Some(id.into()) };
    let why = match timeout(ANSWER_TIME_MAX, manager.call(GET_ATTEMPTS, &request)).await {
        Ok(Ok(_)) => return Ok(true),
        Ok(Err(refusal @ CallError::Refused(_))) if !refusal.may_pass() => return Ok(false),
        Ok(Err(error)) => error.to_string(),
        Err(_) => format!("no answer from {}", manager.address()),
    };
    let message = format!("Only the ResourceManager can say whether you may view {id}: {why}");
    Err(Error::new(StatusCode::SERVICE_UNAVAILABLE, message))
}

impl View {
    pub(super) fn shows(&self, id: ApplicationId) -> bool {
        self.verdicts.as_ref().is_none_or(|verdicts| verdicts.get(&id) == Some(&true))
    }

    pub(super) fn lists(&self, id: ApplicationId) -> bool {
        !self.filters_lists || self.shows(id)
    }

    pub(super) fn require_all(&self) -> Result<(), Error> {
        let Some((id, _)) = self.verdicts.iter().flatten().find(|(_, is_shown)| !**is_shown) else {
            return Ok(());
        };
        Err(Error::forbidden(format!(
            "User {} may not view the logs of {id}: only its owner, those in its VIEW_APP ACL, and administrators \
             can. Say who you are with ?user.name=NAME",
            self.user
        )))
    }
}
