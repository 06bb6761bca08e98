//! Asks a node about a container through the ResourceManager, for a master that cannot reach the node itself.

use std::sync::Arc;

use mohair_wire::proto::{MohairCheckStartRequest, MohairCheckStartResponse};
use mohair_wire::{Channel, methods};
use tokio::sync::Semaphore;

use crate::Error;

/// The limit on calls to one node. The ResourceManager relays only a few calls at once, and those for a
/// silent node must leave room for the other nodes'.
const CALLS_AT_ONCE: usize = 4;

/// The route to one node. Clones share the limit on calls.
#[derive(Clone, Debug)]
pub(crate) struct Relay {
    manager: Channel,
    permits: Arc<Semaphore>,
}

impl Relay {
    pub fn new(manager: Channel) -> Self {
        Self { manager, permits: Arc::new(Semaphore::new(CALLS_AT_ONCE)) }
    }

    /// Relays one query. The request is built only once a permit is held, since it contains the container's
    /// current age.
    pub async fn check_start(
        &self,
        request: impl FnOnce() -> MohairCheckStartRequest,
    ) -> Result<MohairCheckStartResponse, Error> {
        let _permit = self.permits.acquire().await;
        Ok(self.manager.call(methods::CHECK_START, &request()).await?)
    }
}
