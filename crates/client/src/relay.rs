//! A master's way to one node through the ResourceManager.

use std::sync::Arc;

use mohair_wire::proto::{MohairCheckStartRequest, MohairCheckStartResponse};
use mohair_wire::{Channel, methods};
use tokio::sync::Semaphore;

use crate::Error;

/// The ResourceManager passes on few calls at once, and those for a silent node must leave room for the rest.
const CALLS_AT_ONCE: usize = 4;

/// Clones share the limit on calls.
#[derive(Clone, Debug)]
pub(crate) struct Relay {
    manager: Channel,
    turns: Arc<Semaphore>,
}

impl Relay {
    pub fn new(manager: Channel) -> Self {
        Self { manager, turns: Arc::new(Semaphore::new(CALLS_AT_ONCE)) }
    }

    /// The request is made when its turn comes, since it holds an age.
    pub async fn check_start(
        &self,
        request: impl FnOnce() -> MohairCheckStartRequest,
    ) -> Result<MohairCheckStartResponse, Error> {
        let _turn = self.turns.acquire().await;
        Ok(self.manager.call(methods::CHECK_START, &request()).await?)
    }
}
