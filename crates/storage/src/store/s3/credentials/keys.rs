//! What a source of credentials returns: the keys, or the reason why it has none.

use rusty_s3::Credentials;

/// Why a source gave no keys.
pub(super) struct MissingCredentials {
    pub reason: String,
    /// Whether the source should have keys, and may have them later.
    pub is_transient: bool,
}

impl From<String> for MissingCredentials {
    fn from(reason: String) -> Self {
        Self { reason, is_transient: false }
    }
}

/// Builds credentials from the values of `names`: the access key, its secret and the session token.
pub(super) fn credentials_from<'a>(
    names: [&str; 3],
    look_up: impl Fn(&str) -> Option<&'a str>,
) -> Result<Credentials, String> {
    match names.map(look_up) {
        [Some(key), Some(secret), Some(token)] => Ok(Credentials::new_with_token(key, secret, token)),
        [Some(key), Some(secret), None] => Ok(Credentials::new(key, secret)),
        _ => Err(format!("{} and {} are not both set", names[0], names[1])),
    }
}
