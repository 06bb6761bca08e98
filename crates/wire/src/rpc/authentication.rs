//! Finds out who is at the other end of an RPC connection.
//!
//! Each method is a variant of [`Authenticator`] and one function here that runs its exchange. The client's
//! side of each exchange is in `connection.rs`. A port has exactly one method.
//!
//! To add Kerberos:
//!
//! 1. Add a variant and its GSSAPI exchange here. A secure client port offers KERBEROS and TOKEN together, so
//!    the negotiation must move out of `verify_token`, which offers TOKEN alone. To sign or encrypt calls,
//!    `session.rs` and `frame.rs` must wrap them as well.
//! 2. Add a [`Login`](crate::Login) and its exchange in `connection.rs`, and choose it wherever `Login::User`
//!    is chosen: in `mohair-client`, the node's tracker and web access, and `mohair load`.
//! 3. Choose the method by the settings in [`Authenticator::for_users`], which gives SIMPLE to the client,
//!    admin and tracker ports.
//! 4. In `mohair-auth`, add an [`AuthMethod`], and map principals to user names by Hadoop's `auth_to_local`
//!    rules. A [`Caller`]'s name cannot have the `/` of `nm/host@REALM`.
//! 5. Add SPNEGO to `web/src/authentication.rs`, since the web ports do not use this module.
//! 6. Move the keys that the code then reads from `refused.txt` and `unsupported.txt` to `in-effect.txt`, in
//!    `conf/keys`. A refused key stops a daemon from starting.
//!
//! A secure cluster also needs delegation tokens, and Kerberos logins to HDFS and ZooKeeper.

use std::fmt;
use std::net::SocketAddr;

use bytes::Bytes;
use mohair_auth::{AuthMethod, Caller, check_owner};
use tokio::io::{AsyncRead, AsyncWrite};

use super::digest::{self, Exchange};
use super::frame::malformed;
use super::handshake::{Fatal, Handshake};
use crate::proto::RpcSasl;
use crate::proto::rpc_sasl::{SaslAuth, SaslState};
use crate::{Exception, RemoteError, loopback_peer_uid};

/// What is known of a client that states its name without proof.
#[derive(Debug)]
pub struct Peer {
    /// The name that the client claims.
    pub user: String,
    pub address: SocketAddr,
    /// The user that the client really runs as, if it calls over loopback.
    pub uid: Option<u32>,
}

type Admit<Identity> = dyn Fn(Peer) -> Result<Identity, RemoteError> + Send + Sync;
type LookUp<Identity> = dyn Fn(&[u8]) -> Result<(Identity, Bytes), RemoteError> + Send + Sync;

/// How a [`Server`](crate::Server) authenticates its clients.
///
/// It runs once for each connection, and yields the `Identity` that handlers get with every call. That is a
/// [`Caller`] on a port for users, and what the token stands for on a port for masters.
pub enum Authenticator<Identity> {
    /// Hadoop's SIMPLE: the client states a name, and the function admits or refuses it.
    Simple(Box<Admit<Identity>>),
    /// Hadoop's TOKEN: the client proves by DIGEST-MD5 that it has a token's password. The function takes the
    /// token's identifier, and gives what it stands for and the password to expect.
    Token(Box<LookUp<Identity>>),
}

impl Authenticator<Caller> {
    /// Authenticates users by the names that they state. With an `owner_uid`, the owner rule applies first.
    pub fn for_users(owner_uid: Option<u32>) -> Self {
        Self::Simple(Box::new(move |Peer { user, address, uid }| {
            check_owner(owner_uid, uid, address.ip())?;
            Ok(Caller::new(&user, address.ip(), AuthMethod::Simple)?)
        }))
    }
}

impl<Identity: 'static> Authenticator<Identity> {
    /// Runs the whole handshake of a new connection.
    pub(super) async fn authenticate(
        &self,
        mut handshake: Handshake<'_, impl AsyncRead + Unpin, impl AsyncWrite + Unpin>,
    ) -> Result<Identity, Fatal> {
        let uses_sasl = handshake.read_greeting().await?;
        match self {
            Self::Simple(admit) => Ok(admit(read_claim(&mut handshake, uses_sasl).await?)?),
            Self::Token(look_up) if uses_sasl => verify_token(&mut handshake, look_up).await,
            Self::Token(_) => Err(Exception::AccessControl
                .with("This port serves only holders of a token. Available:[TOKEN]")
                .into()),
        }
    }
}

async fn read_claim(
    handshake: &mut Handshake<'_, impl AsyncRead + Unpin, impl AsyncWrite + Unpin>,
    uses_sasl: bool,
) -> Result<Peer, Fatal> {
    // A client that holds any token opens with SASL, even where none is needed.
    if uses_sasl {
        handshake.read_sasl(SaslState::Negotiate).await?;
        handshake.send_sasl(RpcSasl { state: SaslState::Success.into(), ..Default::default() }).await?;
    }
    let context = handshake.read_context().await?;
    let user = context.user_info.and_then(|info| info.effective_user).unwrap_or_default();
    Ok(Peer { user, address: handshake.peer, uid: loopback_peer_uid(handshake.local, handshake.peer) })
}

async fn verify_token<Identity>(
    handshake: &mut Handshake<'_, impl AsyncRead + Unpin, impl AsyncWrite + Unpin>,
    look_up: &LookUp<Identity>,
) -> Result<Identity, Fatal> {
    handshake.read_sasl(SaslState::Negotiate).await?;
    let nonce = digest::new_nonce();
    let offer = SaslAuth {
        method: "TOKEN".to_owned(),
        mechanism: "DIGEST-MD5".to_owned(),
        protocol: Some(String::new()),
        server_id: Some(digest::REALM.to_owned()),
        challenge: Some(digest::challenge(&nonce).into()),
    };
    handshake
        .send_sasl(RpcSasl { state: SaslState::Negotiate.into(), token: None, auths: vec![offer] })
        .await?;

    let answer = handshake.read_sasl(SaslState::Initiate).await?;
    let response = String::from_utf8_lossy(answer.token());
    let unreadable = || malformed("the DIGEST-MD5 response is incomplete");
    let exchange = Exchange::for_server(&response, &nonce).ok_or_else(unreadable)?;
    let (identity, password) = look_up(&exchange.identifier().ok_or_else(unreadable)?)?;
    if !exchange.verifies(&response, &password) {
        return Err(Exception::InvalidToken.with("The token has a wrong password").into());
    }
    let token = Some(exchange.proof(&password).into());
    handshake.send_sasl(RpcSasl { state: SaslState::Success.into(), token, auths: Vec::new() }).await?;
    // The token has said who the client is, so the name in the context is ignored.
    handshake.read_context().await?;
    Ok(identity)
}

impl<Identity> fmt::Debug for Authenticator<Identity> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Simple(_) => "Simple",
            Self::Token(_) => "Token",
        })
    }
}
