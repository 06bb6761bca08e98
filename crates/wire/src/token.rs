//! Signing and verifying the three kinds of token.
//!
//! A password is HMAC-SHA1 of the identifier, as in Hadoop, so that its nodes accept our tokens.

use std::fmt;

use bytes::Bytes;
use hmac::{Hmac, KeyInit, Mac};
use prost::Message;
use sha1::Sha1;
use subtle::ConstantTimeEq;

use crate::proto::{self, Token};
use crate::{Exception, RemoteError, random_bytes};

/// A longer identifier is refused unread. Real ones have a few hundred bytes.
const IDENTIFIER_BYTES_MAX: usize = 32 << 10;

/// Why a token is not accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("The {kind} {fault}")]
pub struct InvalidToken {
    kind: &'static str,
    fault: &'static str,
}

/// The contents of a token: whom it is for, and what it allows.
pub trait Identifier: Message + Default {
    const KIND: &str;

    /// Decodes an identifier without verifying it.
    fn claimed(identifier: &[u8]) -> Option<Self> {
        (identifier.len() <= IDENTIFIER_BYTES_MAX).then(|| Self::decode(identifier).ok())?
    }

    /// The id of the key that signed the token.
    fn signer(&self) -> i32;
}

impl Identifier for proto::AmrmTokenIdentifier {
    const KIND: &str = "YARN_AM_RM_TOKEN";

    fn signer(&self) -> i32 {
        self.key_id()
    }
}

impl Identifier for proto::NmTokenIdentifier {
    const KIND: &str = "NMToken";

    fn signer(&self) -> i32 {
        self.key_id()
    }
}

impl Identifier for proto::ContainerTokenIdentifier {
    const KIND: &str = "ContainerToken";

    fn signer(&self) -> i32 {
        self.master_key_id()
    }
}

/// A secret that signs one kind of token.
#[derive(Clone)]
pub struct Key {
    id: i32,
    secret: Bytes,
    keyed: Hmac<Sha1>,
}

impl Key {
    pub fn generate() -> Self {
        Self::new(i32::from_be_bytes(random_bytes()), &random_bytes::<32>())
    }

    fn new(id: i32, secret: &[u8]) -> Self {
        let keyed = Hmac::new_from_slice(secret).expect("HMAC takes a key of any length");
        Self { id, secret: Bytes::copy_from_slice(secret), keyed }
    }

    pub fn id(&self) -> i32 {
        self.id
    }

    /// Makes a token. The `identifier` must name this key as its signer.
    pub fn sign<I: Identifier>(&self, identifier: &I, service: String) -> Token {
        debug_assert_eq!(identifier.signer(), self.id);
        let identifier = Bytes::from(identifier.encode_to_vec());
        Token { password: self.password(&identifier), identifier, kind: I::KIND.to_owned(), service }
    }

    fn password(&self, identifier: &[u8]) -> Bytes {
        Bytes::copy_from_slice(&self.digest(identifier))
    }

    pub(crate) fn digest(&self, identifier: &[u8]) -> [u8; 20] {
        self.keyed.clone().chain_update(identifier).finalize().into_bytes().into()
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Key({})", self.id)
    }
}

impl From<&proto::MasterKey> for Key {
    fn from(key: &proto::MasterKey) -> Self {
        Self::new(key.key_id(), key.bytes())
    }
}

impl From<&Key> for proto::MasterKey {
    fn from(key: &Key) -> Self {
        Self { key_id: Some(key.id), bytes: Some(key.secret.clone()) }
    }
}

/// Decodes an identifier, and derives the password that its holder must prove to an
/// [`Authenticator`](crate::Authenticator).
pub fn expected_password<'a, I: Identifier>(
    identifier: &[u8],
    keys: impl IntoIterator<Item = &'a Key>,
) -> Result<(I, Bytes), InvalidToken> {
    let decoded = I::claimed(identifier).ok_or_else(|| invalid::<I>("cannot be read"))?;
    let key = keys.into_iter().find(|key| key.id == decoded.signer());
    let key = key.ok_or_else(|| invalid::<I>("has expired, or is not from this cluster"))?;
    Ok((decoded, key.password(identifier)))
}

/// Returns a token's identifier, if one of `keys` signed it.
pub fn verify<'a, I: Identifier>(
    token: &Token,
    keys: impl IntoIterator<Item = &'a Key>,
) -> Result<I, InvalidToken> {
    let (identifier, password) = expected_password(&token.identifier, keys)?;
    if password.ct_eq(&token.password).into() {
        Ok(identifier)
    } else {
        Err(invalid::<I>("has a wrong password"))
    }
}

fn invalid<I: Identifier>(fault: &'static str) -> InvalidToken {
    InvalidToken { kind: I::KIND, fault }
}

impl From<InvalidToken> for RemoteError {
    fn from(error: InvalidToken) -> Self {
        Exception::InvalidToken.with(error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::ContainerTokenIdentifier;

    #[test]
    fn only_an_untouched_token_from_a_known_key_verifies() {
        let key = Key::generate();
        let identifier = ContainerTokenIdentifier {
            master_key_id: Some(key.id()),
            app_submitter: Some("ann".into()),
            ..Default::default()
        };
        let token = key.sign(&identifier, String::new());
        let check = |token: &Token, key: &Key| verify::<ContainerTokenIdentifier>(token, [key]);
        assert_eq!(check(&token, &Key::from(&proto::MasterKey::from(&key))), Ok(identifier.clone()));

        let other_user = ContainerTokenIdentifier { app_submitter: Some("bob".into()), ..identifier };
        let altered = Token { identifier: other_user.encode_to_vec().into(), ..token.clone() };
        assert!(check(&altered, &key).is_err());
        assert!(check(&Token { password: Bytes::new(), ..token.clone() }, &key).is_err());
        assert!(check(&token, &Key::new(key.id(), b"another secret")).is_err());
    }
}
