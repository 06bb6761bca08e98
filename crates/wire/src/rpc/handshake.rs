//! The messages that a server exchanges before the first call: the greeting, SASL and the connection context.

use std::io;
use std::net::SocketAddr;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};

use super::frame::{self, Frame, FrameReader, HANDSHAKE_BYTES_MAX, malformed};
use super::{AUTH_NONE, AUTH_SASL, CALL_CONTEXT, CALL_INVALID, CALL_SASL, GREETING};
use crate::proto::rpc_response_header::{RpcErrorCode, RpcStatus};
use crate::proto::rpc_sasl::SaslState;
use crate::proto::{IpcConnectionContext, RpcRequestHeader, RpcResponseHeader, RpcSasl};
use crate::{Exception, RemoteError};

/// Why a connection ends.
#[derive(Debug, thiserror::Error)]
pub enum Fatal {
    #[error("{0}")]
    Broken(#[from] io::Error),
    #[error("{0}")]
    Refused(#[from] RemoteError),
}

impl Fatal {
    /// The fatal response that tells the client why, unless the client is already gone.
    pub fn response(&self) -> Option<Frame> {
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
    /// The header of a successful reply. It echoes the client's id, without which Java drops the connection.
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

/// A connection that is not yet authenticated. `authentication.rs` decides which messages are exchanged.
pub struct Handshake<'a, Reader, Writer> {
    pub reader: &'a mut FrameReader<Reader>,
    pub writer: &'a mut Writer,
    pub local: SocketAddr,
    pub peer: SocketAddr,
}

impl<Reader: AsyncRead + Unpin, Writer: AsyncWrite + Unpin> Handshake<'_, Reader, Writer> {
    /// Reads the first bytes of the connection, and says whether the client wants SASL.
    pub async fn read_greeting(&mut self) -> Result<bool, Fatal> {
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

    /// Reads the connection context, which ends every handshake.
    pub async fn read_context(&mut self) -> io::Result<IpcConnectionContext> {
        self.expect(CALL_CONTEXT).await
    }

    async fn expect<M: prost::Message + Default>(&mut self, call_id: i32) -> io::Result<M> {
        let mut frame = self.reader.frame(HANDSHAKE_BYTES_MAX).await?;
        match frame::take::<RpcRequestHeader>(&mut frame)?.call_id {
            id if id == call_id => frame::take(&mut frame),
            id => Err(malformed(format!("call {id} came where the handshake expects call {call_id}"))),
        }
    }

    pub async fn read_sasl(&mut self, state: SaslState) -> io::Result<RpcSasl> {
        let message: RpcSasl = self.expect(CALL_SASL).await?;
        if message.state() != state {
            return Err(malformed(format!("SASL state {:?} came in place of {state:?}", message.state())));
        }
        Ok(message)
    }

    pub async fn send_sasl(&mut self, message: RpcSasl) -> io::Result<()> {
        let header = RpcResponseHeader::to(RpcRequestHeader { call_id: CALL_SASL, ..Default::default() });
        self.writer.write_all(Frame::starting(&header).and(&message).as_ref()).await
    }
}
