//! The secret by which a job's reducers and this node know each other.

use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use hmac::{Hmac, KeyInit, Mac};
use mohair_wire::credentials;
use sha1::Sha1;

#[derive(Clone)]
pub(crate) struct Key {
    secret: Bytes,
    keyed: Hmac<Sha1>,
}

impl Key {
    pub(crate) fn new(secret: &[u8]) -> Option<Self> {
        let keyed = Hmac::new_from_slice(secret).ok().filter(|_| !secret.is_empty())?;
        Some(Self { secret: Bytes::copy_from_slice(secret), keyed })
    }

    /// It is the password of a job token.
    pub(super) fn from_token(mut token: Bytes) -> Option<Self> {
        Self::new(&credentials::take_token(&mut token)?.password)
    }

    pub(crate) fn secret(&self) -> Bytes {
        self.secret.clone()
    }

    pub(super) fn sign(&self, text: &str) -> String {
        BASE64_STANDARD.encode(self.keyed.clone().chain_update(text).finalize().into_bytes())
    }

    /// Takes the same time wherever the signature is wrong.
    pub(super) fn has_signed(&self, text: &str, signature: &str) -> bool {
        let signature = BASE64_STANDARD.decode(signature);
        signature.is_ok_and(|bytes| self.keyed.clone().chain_update(text).verify_slice(&bytes).is_ok())
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Key").finish_non_exhaustive()
    }
}
