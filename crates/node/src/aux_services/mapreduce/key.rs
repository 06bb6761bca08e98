//! The secret by which a job's reducers and this node know each other.

use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use sha1::Sha1;

#[derive(Clone)]
pub(super) struct JobKey {
    keyed: Hmac<Sha1>,
}

impl JobKey {
    pub(super) fn new(secret: &[u8]) -> Option<Self> {
        let keyed = Hmac::new_from_slice(secret).ok().filter(|_| !secret.is_empty())?;
        Some(Self { keyed })
    }

    pub(super) fn sign(&self, text: &str) -> String {
        BASE64_STANDARD.encode(self.keyed.clone().chain_update(text).finalize().into_bytes())
    }

    /// Checks a signature, in a time that does not show where it is wrong.
    pub(super) fn has_signed(&self, text: &str, signature: &str) -> bool {
        let signature = BASE64_STANDARD.decode(signature);
        signature.is_ok_and(|bytes| self.keyed.clone().chain_update(text).verify_slice(&bytes).is_ok())
    }
}

impl fmt::Debug for JobKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JobKey").finish_non_exhaustive()
    }
}
