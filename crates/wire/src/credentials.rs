//! The credentials file (`container_tokens`), in both of Hadoop's formats.

use bytes::{Buf, BufMut, Bytes};

use crate::metered::{self, Undecodable};
use crate::proto::{Credentials, CredentialsKv, Token};

const MAGIC: &[u8] = b"HDTS";
const WRITABLE: u8 = 0;
const PROTOBUF: u8 = 1;
/// The most tokens that a file may hold, and the most secrets. A job has a token for each file system and service that it uses.
const ENTRIES_MAX: usize = 10_000;
const FIELDS_PER_ENTRY: usize = 8;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum CredentialsError {
    #[error("the credentials do not start with HDTS; write them with Credentials.writeTokenStorageToStream")]
    NotCredentials,
    #[error("the credentials are in format {0}; only 0 and 1 are known")]
    UnknownFormat(u8),
    #[error("the credentials are cut short or damaged")]
    Damaged,
    #[error("the credentials hold more than the limit of {ENTRIES_MAX} tokens or secrets")]
    TooMany,
}

/// Reads either format. Empty input means no credentials, as in a launch context that sets none.
pub fn read(mut bytes: Bytes) -> Result<Credentials, CredentialsError> {
    if bytes.is_empty() {
        return Ok(Credentials::default());
    }
    if !bytes.starts_with(MAGIC) {
        return Err(CredentialsError::NotCredentials);
    }
    bytes.advance(MAGIC.len());
    match bytes.try_get_u8().map_err(|_| CredentialsError::Damaged)? {
        WRITABLE => read_writable(&mut bytes),
        PROTOBUF => match metered::take::<Credentials>(&mut bytes, 2 * ENTRIES_MAX * FIELDS_PER_ENTRY) {
            Ok((read, _)) if read.tokens.len().max(read.secrets.len()) <= ENTRIES_MAX => Ok(read),
            Err(Undecodable::Malformed(_)) => Err(CredentialsError::Damaged),
            _ => Err(CredentialsError::TooMany),
        },
        format => Err(CredentialsError::UnknownFormat(format)),
    }
}

/// Writes the older format, which every version of Hadoop reads.
pub fn write(credentials: &Credentials) -> Bytes {
    let mut out = [MAGIC, &[WRITABLE]].concat();
    let tokens = || credentials.tokens.iter().filter_map(|entry| Some((&entry.alias, entry.token.as_ref()?)));
    put_vint(&mut out, tokens().count());
    for (alias, Token { identifier, password, kind, service }) in tokens() {
        for field in [alias.as_bytes(), identifier, password, kind.as_bytes(), service.as_bytes()] {
            put_string(&mut out, field);
        }
    }
    put_vint(&mut out, credentials.secrets.len());
    for entry in &credentials.secrets {
        put_string(&mut out, entry.alias.as_bytes());
        put_string(&mut out, entry.secret());
    }
    out.into()
}

impl Credentials {
    pub fn token_of_kind(&self, kind: &str) -> Option<&Token> {
        self.tokens.iter().filter_map(|entry| entry.token.as_ref()).find(|token| token.kind == kind)
    }

    /// Adds a token under its service, and drops any other of the same kind that the submitter left in.
    pub fn replace_token(&mut self, token: Token) {
        self.tokens.retain(|entry| entry.token.as_ref().is_some_and(|old| old.kind != token.kind));
        self.tokens.push(CredentialsKv { alias: token.service.clone(), token: Some(token), secret: None });
    }
}

fn read_writable(bytes: &mut Bytes) -> Result<Credentials, CredentialsError> {
    let tokens = take_entries(bytes, |bytes| {
        Some(CredentialsKv { alias: take_text(bytes)?, token: Some(take_token(bytes)?), secret: None })
    })?;
    let secrets = take_entries(bytes, |bytes| {
        Some(CredentialsKv { alias: take_text(bytes)?, token: None, secret: Some(take_string(bytes)?) })
    })?;
    Ok(Credentials { tokens, secrets })
}

fn take_entries(
    bytes: &mut Bytes,
    take: fn(&mut Bytes) -> Option<CredentialsKv>,
) -> Result<Vec<CredentialsKv>, CredentialsError> {
    match take_vint(bytes).ok_or(CredentialsError::Damaged)? {
        count @ ..=ENTRIES_MAX => (0..count).map(|_| take(bytes).ok_or(CredentialsError::Damaged)).collect(),
        _ => Err(CredentialsError::TooMany),
    }
}

/// Reads one token in the older format, which is also what `Token.encodeToUrlString` encodes.
pub fn take_token(bytes: &mut Bytes) -> Option<Token> {
    let identifier = take_string(bytes)?;
    let password = take_string(bytes)?;
    Some(Token { identifier, password, kind: take_text(bytes)?, service: take_text(bytes)? })
}

/// Reads Hadoop's vint, which is not protobuf's: up to 127 is one byte, else `0x90 - n` and n big-endian bytes.
/// Only counts and lengths occur here, so the negative forms are damage.
fn take_vint(bytes: &mut Bytes) -> Option<usize> {
    match bytes.try_get_u8().ok()? {
        small @ 0..0x80 => Some(small.into()),
        marker @ 0x88..0x90 => bytes.try_get_uint(usize::from(0x90 - marker)).ok()?.try_into().ok(),
        _ => None,
    }
}

/// Writes a number as Java's `WritableUtils.writeVLong` does.
pub fn put_vint(out: &mut Vec<u8>, value: usize) {
    let width = value.max(1).ilog2() as u8 / 8 + 1;
    if value >= 0x80 {
        out.push(0x90 - width);
    }
    out.put_uint(value as u64, width.into());
}

fn take_string(bytes: &mut Bytes) -> Option<Bytes> {
    let length = take_vint(bytes)?;
    (length <= bytes.len()).then(|| bytes.split_to(length))
}

fn take_text(bytes: &mut Bytes) -> Option<String> {
    String::from_utf8(take_string(bytes)?.into()).ok()
}

/// Writes a string as Java's `Text.write` does.
pub fn put_string(out: &mut Vec<u8>, string: &[u8]) {
    put_vint(out, string.len());
    out.extend_from_slice(string);
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use prost::Message;

    use super::*;

    fn sample() -> Credentials {
        let token =
            Token { identifier: "id".into(), password: "pw".into(), kind: "K".into(), service: "".into() };
        let mut credentials = Credentials::default();
        credentials.replace_token(token);
        credentials.secrets.push(CredentialsKv { alias: "s".into(), token: None, secret: Some("x".into()) });
        credentials
    }

    #[test]
    fn the_layout_is_hadoops() {
        assert_eq!(write(&Credentials::default()), &b"HDTS\0\0\0"[..]);
        assert_eq!(write(&sample()), &b"HDTS\0\x01\0\x02id\x02pw\x01K\0\x01\x01s\x01x"[..]);
    }

    #[test]
    fn both_formats_read() {
        assert_eq!(read(write(&sample())), Ok(sample()));
        let protobuf = [MAGIC, &[PROTOBUF], &sample().encode_length_delimited_to_vec()].concat();
        assert_eq!(read(protobuf.into()), Ok(sample()));
    }

    #[test]
    fn vints_are_hadoops() {
        let cases: [(usize, &[u8]); 5] = [
            (0, b"\0"),
            (127, b"\x7f"),
            (128, b"\x8f\x80"),
            (300, b"\x8e\x01\x2c"),
            (70000, b"\x8d\x01\x11\x70"),
        ];
        for (value, encoded) in cases {
            let mut out = Vec::new();
            put_vint(&mut out, value);
            assert_eq!(out, encoded);
            assert_eq!(take_vint(&mut out.into()), Some(value));
        }
    }

    #[test]
    fn too_many_entries_are_refused_in_both_formats() {
        let many = Credentials { secrets: vec![Default::default(); ENTRIES_MAX + 1], tokens: Vec::new() };
        let protobuf = [MAGIC, &[PROTOBUF], &many.encode_length_delimited_to_vec()].concat();
        assert_eq!(read(write(&many)), Err(CredentialsError::TooMany));
        assert_eq!(read(protobuf.into()), Err(CredentialsError::TooMany));
    }

    #[test]
    fn every_truncation_is_an_error() {
        let whole = write(&sample());
        assert!((1..whole.len()).all(|length| read(whole.slice(..length)).is_err()));
    }

    proptest! {
        #[test]
        fn damage_is_refused_or_reads_back_the_same(place in 5..20_usize, byte: u8) {
            let mut bytes = write(&sample()).to_vec();
            bytes[place] = byte;
            if let Ok(credentials) = read(bytes.into()) {
                prop_assert_eq!(read(write(&credentials)), Ok(credentials));
            }
        }
    }
}
