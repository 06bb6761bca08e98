//! The server's side of everything before the first call: the greeting, SASL and the context.

use std::io;
use std::net::SocketAddr;

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};

use super::digest::{self, Exchange};
use super::frame::{self, Frame, FrameReader, HANDSHAKE_BYTES_MAX, malformed};
use super::server::{Gate, Peer};
use super::{AUTH_NONE, AUTH_SASL, CALL_CONTEXT, CALL_INVALID, CALL_SASL, GREETING};
use crate::proto::rpc_response_header::{RpcErrorCode, RpcStatus};
use crate::proto::rpc_sasl::{SaslAuth, SaslState};
use crate::proto::{IpcConnectionContext, RpcRequestHeader, RpcResponseHeader, RpcSasl};
use crate::{Exception, RemoteError, loopback_peer_uid};

/// Why a connection ends.
#[derive(Debug, thiserror::Error)]
pub enum Fatal {
    #[error("{0}")]
    Broken(#[from] io::Error),
    #[error("{0}")]
    Refused(#[from] RemoteError),
}

impl Fatal {
    /// The last words to the client, unless it is already gone.
    pub fn farewell(&self) -> Option<Frame> {
        let (error, code) = match self {
            Self::Broken(error) if error.kind() == io::ErrorKind::InvalidData => {
                (Exception::RpcServer.with(error), RpcErrorCode::FatalDeserializingRequest)
            }
            Self::Broken(_) => return None,
            Self::Refused(error) if error.exception == Exception::VersionMismatch => {
                (error.clone(), RpcErrorCode::FatalVersionMismatch)
            }
            Self::Refused(error) => (error.clone(), RpcErrorCode::FatalUnauthorized),
        };
        let request = RpcRequestHeader { call_id: CALL_INVALID, ..Default::default() };
        Some(Frame::starting(&RpcResponseHeader::to(request).failing(RpcStatus::Fatal, code, error)))
    }
}

impl RpcResponseHeader {
    /// A client drops the connection unless its id comes back.
    pub(super) fn to(request: RpcRequestHeader) -> Self {
        Self {
            call_id: request.call_id.cast_unsigned(),
            status: RpcStatus::Success.into(),
            server_ipc_version_num: Some(GREETING[4].into()),
            client_id: Some(request.client_id),
            retry_count: request.retry_count,
            ..Self::default()
        }
    }

    pub(super) fn failing(self, status: RpcStatus, code: RpcErrorCode, error: RemoteError) -> Self {
        Self {
            status: status.into(),
            exception_class_name: Some(error.exception.class_name().to_owned()),
            error_msg: Some(error.message),
            error_detail: Some(code.into()),
            ..self
        }
    }
}

pub struct Handshake<'a, Reader, Writer> {
    pub reader: &'a mut FrameReader<Reader>,
    pub writer: &'a mut Writer,
    /// Our address and the client's.
    pub ends: (SocketAddr, SocketAddr),
}

impl<Reader: AsyncRead + Unpin, Writer: AsyncWrite + Unpin> Handshake<'_, Reader, Writer> {
    /// Who the client is, in the gate's terms.
    pub async fn run<Caller>(mut self, gate: &Gate<Caller>) -> Result<Caller, Fatal> {
        let uses_sasl = self.greeting().await?;
        match gate {
            Gate::Simple(admit) => {
                if uses_sasl {
                    // A client that holds any token opens with SASL, even where none is needed.
                    self.expect_sasl(SaslState::Negotiate).await?;
                    self.send_sasl(RpcSasl { state: SaslState::Success.into(), ..Default::default() })
                        .await?;
                }
                let context: IpcConnectionContext = self.expect(CALL_CONTEXT).await?;
                let user = context.user_info.and_then(|info| info.effective_user).unwrap_or_default();
                let (local, address) = self.ends;
                Ok(admit(Peer { user, address, uid: loopback_peer_uid(local, address) })?)
            }
            Gate::Token(_) if !uses_sasl => Err(Exception::AccessControl
                .with("This port serves only holders of a token. Available:[TOKEN]")
                .into()),
            Gate::Token(look_up) => {
                let caller = self.prove_token(look_up).await?;
                self.expect::<IpcConnectionContext>(CALL_CONTEXT).await?;
                Ok(caller)
            }
        }
    }

    async fn greeting(&mut self) -> Result<bool, Fatal> {
        let greeting = self.reader.exactly(GREETING.len() + 2).await?;
        if !greeting.starts_with(GREETING) {
            return Err(Exception::VersionMismatch.with("This port speaks Hadoop RPC, version 9").into());
        }
        match greeting[GREETING.len() + 1] {
            AUTH_NONE => Ok(false),
            AUTH_SASL => Ok(true),
            other => Err(malformed(format!("unknown authentication protocol {other}")).into()),
        }
    }

    async fn prove_token<Caller>(
        &mut self,
        look_up: &(impl Fn(&[u8]) -> Result<(Caller, Bytes), RemoteError> + Sync),
    ) -> Result<Caller, Fatal> {
        self.expect_sasl(SaslState::Negotiate).await?;
        let nonce = digest::new_nonce();
        let offer = SaslAuth {
            method: "TOKEN".to_owned(),
            mechanism: "DIGEST-MD5".to_owned(),
            protocol: Some(String::new()),
            server_id: Some(digest::REALM.to_owned()),
            challenge: Some(digest::challenge(&nonce).into()),
        };
        self.send_sasl(RpcSasl { state: SaslState::Negotiate.into(), token: None, auths: vec![offer] })
            .await?;

        let answer = self.expect_sasl(SaslState::Initiate).await?;
        let response = String::from_utf8_lossy(answer.token());
        let unreadable = || malformed("the DIGEST-MD5 response is incomplete");
        let exchange = Exchange::answered(&response, &nonce).ok_or_else(unreadable)?;
        let (caller, password) = look_up(&exchange.identifier().ok_or_else(unreadable)?)?;
        if !exchange.verifies(&response, &password) {
            return Err(Exception::InvalidToken.with("The token has a wrong password").into());
        }
        let token = Some(exchange.proof(&password).into());
        self.send_sasl(RpcSasl { state: SaslState::Success.into(), token, auths: Vec::new() }).await?;
        Ok(caller)
    }

    async fn expect<M: prost::Message + Default>(&mut self, call_id: i32) -> io::Result<M> {
        let mut frame = self.reader.frame(HANDSHAKE_BYTES_MAX).await?;
        match frame::take::<RpcRequestHeader>(&mut frame)?.call_id {
            id if id == call_id => frame::take(&mut frame),
            id => Err(malformed(format!("call {id} came where the handshake expects call {call_id}"))),
        }
    }

    async fn expect_sasl(&mut self, state: SaslState) -> io::Result<RpcSasl> {
        let message: RpcSasl = self.expect(CALL_SASL).await?;
        if message.state() != state {
            return Err(malformed(format!("SASL state {:?} came in place of {state:?}", message.state())));
        }
        Ok(message)
    }

    async fn send_sasl(&mut self, message: RpcSasl) -> io::Result<()> {
        let header = RpcResponseHeader::to(RpcRequestHeader { call_id: CALL_SASL, ..Default::default() });
        self.writer.write_all(Frame::starting(&header).and(&message).as_ref()).await
    }
}
