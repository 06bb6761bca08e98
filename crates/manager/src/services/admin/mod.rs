//! `ResourceManagerAdministrationProtocol`, which `rmadmin` calls. Its routes are in `admin_port`.

pub mod labels;
pub mod nodes;
pub mod queue_files;
pub mod refresh;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use mohair_auth::{Authorizer, Caller};
use mohair_conf::EffectiveConf;
use mohair_wire::proto::{GetGroupsForUserRequest, GetGroupsForUserResponse};

use crate::core::Core;
use crate::error::Result;
use crate::membership::Membership;
use crate::settings::Settings;

/// Carries out an administrator's orders during one term, and remembers which settings they have reloaded.
#[derive(Debug)]
pub struct AdminService {
    core: Arc<Core>,
    authorizer: Arc<Authorizer>,
    membership: Arc<Membership>,
    settings: Arc<Settings>,
    in_force: Mutex<EffectiveConf>,
}

impl AdminService {
    pub(crate) fn new(
        core: Arc<Core>,
        authorizer: Arc<Authorizer>,
        membership: Arc<Membership>,
        settings: Arc<Settings>,
    ) -> Self {
        Self { core, authorizer, membership, in_force: EffectiveConf::new(&settings.conf).into(), settings }
    }

    /// The settings of the term's start, with whatever has been reloaded since.
    pub fn settings_in_force(&self) -> EffectiveConf {
        self.lock_in_force().clone()
    }

    pub(crate) fn core(&self) -> &Core {
        &self.core
    }

    pub(crate) async fn require_administrator(&self, caller: &Caller) -> Result<()> {
        Ok(self.authorizer.require_administrator(caller).await?)
    }

    /// Anyone may make this call, as in Hadoop.
    pub(crate) async fn groups_of_user(
        self: Arc<Self>,
        _: Caller,
        request: GetGroupsForUserRequest,
    ) -> Result<GetGroupsForUserResponse> {
        Ok(GetGroupsForUserResponse { groups: self.authorizer.groups_of(&request.user).await })
    }

    fn lock_in_force(&self) -> MutexGuard<'_, EffectiveConf> {
        self.in_force.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
