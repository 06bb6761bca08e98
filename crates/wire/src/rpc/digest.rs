//! SASL DIGEST-MD5 (RFC 2831) as Hadoop uses it: one round, `qop=auth`, a token for name and password.

use base64::prelude::{BASE64_STANDARD, Engine};
use md5::{Digest, Md5};
use subtle::ConstantTimeEq;

use crate::random_bytes;

pub const REALM: &str = "default";

/// The values from which both sides compute their digests.
#[derive(Debug)]
pub struct Exchange {
    username: String,
    realm: String,
    nonce: String,
    cnonce: String,
    uri: String,
}

pub fn new_nonce() -> String {
    BASE64_STANDARD.encode(random_bytes::<30>())
}

pub fn challenge(nonce: &str) -> String {
    format!("realm=\"{REALM}\",nonce=\"{nonce}\",qop=\"auth\",charset=utf-8,algorithm=md5-sess")
}

impl Exchange {
    /// Starts the client's side from a challenge. It gives `None` if the server insists on signing or encryption.
    pub fn for_client(challenge: &str, identifier: &[u8]) -> Option<Self> {
        directive(challenge, "qop").unwrap_or("auth").split(',').find(|qop| qop.trim() == "auth")?;
        let realm = directive(challenge, "realm").unwrap_or(REALM).to_owned();
        Some(Self {
            username: BASE64_STANDARD.encode(identifier),
            uri: format!("/{realm}"),
            realm,
            nonce: directive(challenge, "nonce")?.to_owned(),
            cnonce: new_nonce(),
        })
    }

    /// Starts the server's side from a response. The nonce is the server's own, so a response to any other
    /// challenge fails to verify.
    pub fn for_server(response: &str, nonce: &str) -> Option<Self> {
        let field = |name| directive(response, name).map(str::to_owned);
        Some(Self {
            username: field("username")?,
            realm: REALM.to_owned(),
            nonce: nonce.to_owned(),
            cnonce: field("cnonce")?,
            uri: field("digest-uri")?,
        })
    }

    pub fn identifier(&self) -> Option<Vec<u8>> {
        BASE64_STANDARD.decode(&self.username).ok()
    }

    pub fn response(&self, password: &[u8]) -> String {
        let Self { username, realm, nonce, cnonce, uri } = self;
        format!(
            "charset=utf-8,username=\"{username}\",realm=\"{realm}\",nonce=\"{nonce}\",nc=00000001,\
             cnonce=\"{cnonce}\",digest-uri=\"{uri}\",maxbuf=65536,response={},qop=auth",
            self.digest(password, "AUTHENTICATE")
        )
    }

    pub fn verifies(&self, response: &str, password: &[u8]) -> bool {
        let given = directive(response, "response").unwrap_or_default();
        given.as_bytes().ct_eq(self.digest(password, "AUTHENTICATE").as_bytes()).into()
    }

    /// The server's proof that it, too, knows the password.
    pub fn proof(&self, password: &[u8]) -> String {
        format!("rspauth={}", self.digest(password, ""))
    }

    fn digest(&self, password: &[u8], method: &str) -> String {
        let Self { username, realm, nonce, cnonce, uri } = self;
        let secret = Md5::digest(format!("{username}:{realm}:{}", BASE64_STANDARD.encode(password)));
        let session = md5_hex([&secret[..], format!(":{nonce}:{cnonce}").as_bytes()].concat());
        let target = md5_hex(format!("{method}:{uri}"));
        md5_hex(format!("{session}:{nonce}:00000001:{cnonce}:auth:{target}"))
    }
}

fn md5_hex(data: impl AsRef<[u8]>) -> String {
    format!("{:032x}", u128::from_be_bytes(Md5::digest(data).into()))
}

/// The value of `name` in `a=1,b="x,y"`.
fn directive<'a>(mut list: &'a str, name: &str) -> Option<&'a str> {
    loop {
        let (key, rest) = list.split_once('=')?;
        let (value, rest) = match rest.strip_prefix('"') {
            Some(quoted) => quoted.split_once('"')?,
            None => rest.split_once(',').unwrap_or((rest, "")),
        };
        if key.trim_matches([',', ' ']) == name {
            return Some(value);
        }
        list = rest;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unhex(text: &str) -> Vec<u8> {
        (0..text.len()).step_by(2).map(|at| u8::from_str_radix(&text[at..at + 2], 16).unwrap()).collect()
    }

    #[test]
    fn an_exchange_recorded_from_a_java_client_verifies() {
        let nonce = "X7GDZL3af0KnUAn2PRNQY9Mh7YlMD0Cee+h8ao+1";
        let identifier = unhex("0a0d0a09080110dbc0e4e8aa3410011001");
        let password = unhex("a82a7e7d030727ac4bd448dded856f86fd917e84");
        let mut client = Exchange::for_client(&challenge(nonce), &identifier).unwrap();
        client.cnonce = "IDKsDsouueqPKbHRh1S0ZHpYtRlfETyXd0ejOmf/".into();
        let response = client.response(&password);
        assert!(response.contains("response=bc10f7a4efc2448707262e07aa7c46c5"), "{response}");

        let server = Exchange::for_server(&response, nonce).unwrap();
        assert_eq!(server.identifier(), Some(identifier));
        assert!(server.verifies(&response, &password));
        assert_eq!(server.proof(&password), "rspauth=f0edb6a80e60fd37698941d70fb09ee1");
        assert!(!server.verifies(&response, b"another password"));
        assert!(!Exchange::for_server(&response, "another nonce").unwrap().verifies(&response, &password));
    }

    #[test]
    fn a_server_that_insists_on_encryption_is_not_for_server() {
        assert!(Exchange::for_client("nonce=\"n\",qop=\"auth-conf\"", b"id").is_none());
        assert!(Exchange::for_client("qop=\"auth-conf,auth\",nonce=\"n\"", b"id").is_some());
    }
}
