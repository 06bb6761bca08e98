//! One authenticated connection from a client, on which any number of calls can wait at once.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::{mpsc, oneshot};
use tokio::task::AbortHandle;

use super::channel::Login;
use super::digest::Exchange;
use super::frame::{self, FRAME_BYTES_MAX, Frame, FrameReader, HANDSHAKE_BYTES_MAX, malformed};
use super::handshake::Fatal;
use super::{AUTH_NONE, AUTH_SASL, CALL_CONTEXT, CALL_SASL, GREETING};
use crate::proto::rpc_request_header::Operation;
use crate::proto::rpc_response_header::RpcStatus;
use crate::proto::rpc_sasl::SaslState;
use crate::proto::{
    IpcConnectionContext, RequestHeader, RpcKind, RpcRequestHeader, RpcResponseHeader, RpcSasl, Token,
    UserInformation,
};
use crate::{Exception, Method, RemoteError, random_bytes};

#[derive(Debug)]
pub struct Connection {
    pub local: SocketAddr,
    pub peer: SocketAddr,
    client_id: Bytes,
    next_call: AtomicU32,
    requests: mpsc::Sender<Frame>,
    calls: Arc<Mutex<Calls>>,
    driver: AbortHandle,
}

#[derive(Debug, Default)]
struct Calls {
    waiting: HashMap<u32, oneshot::Sender<Result<Bytes, RemoteError>>>,
    /// Why the connection ended, once it has.
    ended: Option<Fatal>,
}

impl Connection {
    pub async fn open(address: &str, protocol: &str, login: &Login) -> Result<Self, Fatal> {
        // An IPv6 host may come with or without brackets.
        let (host, port) = address.rsplit_once(':').unwrap_or((address, ""));
        let port = port.parse::<u16>().map_err(|_| malformed("the address has no port"))?;
        let socket = TcpStream::connect((host.trim_matches(['[', ']']), port)).await?;
        socket.set_nodelay(true)?;
        let local = socket.local_addr()?;
        let peer = socket.peer_addr()?;
        let (reader, mut writer) = socket.into_split();
        let mut reader = FrameReader::new(reader);

        let (greeting, user_info) = match login {
            Login::User(name) => (
                greeting(AUTH_NONE),
                Some(UserInformation { effective_user: Some(name.clone()), real_user: None }),
            ),
            Login::Token(token) => {
                prove_token(&mut reader, &mut writer, token).await?;
                (Vec::new(), None)
            }
        };
        let client_id = Bytes::copy_from_slice(&random_bytes::<16>());
        let context = IpcConnectionContext { user_info, protocol: Some(protocol.to_owned()) };
        let context = Frame::starting(&header(CALL_CONTEXT, client_id.clone())).and(&context);
        writer.write_all(&[&greeting, context.as_ref()].concat()).await?;

        let (requests, queued) = mpsc::channel(64);
        let calls = Arc::default();
        let driver = tokio::spawn(drive(reader, writer, queued, Arc::clone(&calls))).abort_handle();
        Ok(Self { local, peer, client_id, next_call: AtomicU32::new(0), requests, calls, driver })
    }

    pub fn is_open(&self) -> bool {
        lock(&self.calls).ended.is_none()
    }

    /// Fails every waiting call, and every later one.
    pub fn close(&self, why: io::ErrorKind) {
        self.driver.abort();
        lock(&self.calls).end(Fatal::Broken(why.into()));
    }

    pub async fn call<Request, Response>(
        &self,
        method: &Method<Request, Response>,
        request: &Request,
    ) -> Result<Response, Fatal> {
        // Negative ids belong to the handshake.
        let id = self.next_call.fetch_add(1, Ordering::Relaxed) & i32::MAX.cast_unsigned();
        let (sender, reply) = oneshot::channel();
        if let Calls { waiting, ended: None } = &mut *lock(&self.calls) {
            waiting.insert(id, sender);
        } else {
            drop(sender);
        }
        let target = RequestHeader {
            method_name: method.name.to_owned(),
            declaring_class_protocol_name: method.protocol.to_owned(),
            client_protocol_version: 1,
        };
        let frame = Frame::starting(&header(id.cast_signed(), self.client_id.clone()))
            .and(&target)
            .and_by(method.request, request);
        // A failed send can be ignored: the connection has ended, so the wait for the reply fails at once.
        let _ = self.requests.send(frame).await;
        match reply.await {
            Ok(body) => Ok((method.response.read)(&mut body?, usize::MAX).map_err(malformed)?.0),
            Err(_) => Err(match &lock(&self.calls).ended {
                Some(Fatal::Refused(error)) => error.clone().into(),
                Some(Fatal::Broken(error)) => io::Error::new(error.kind(), error.to_string()).into(),
                None => io::Error::from(io::ErrorKind::ConnectionAborted).into(),
            }),
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.driver.abort();
    }
}

impl Calls {
    fn end(&mut self, why: Fatal) {
        self.ended.get_or_insert(why);
        self.waiting.clear();
    }
}

fn lock(calls: &Mutex<Calls>) -> MutexGuard<'_, Calls> {
    calls.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The connection's task. It writes requests and delivers replies until the connection ends.
async fn drive(
    mut reader: FrameReader<OwnedReadHalf>,
    mut writer: OwnedWriteHalf,
    mut requests: mpsc::Receiver<Frame>,
    calls: Arc<Mutex<Calls>>,
) {
    let deliver = async {
        loop {
            let (call_id, reply) = match read_reply(&mut reader, FRAME_BYTES_MAX).await {
                Ok(reply) => reply,
                Err(fatal) => return fatal,
            };
            if let Some(caller) = lock(&calls).waiting.remove(&call_id) {
                let _ = caller.send(reply);
            }
        }
    };
    // A write error is ignored, because the reader is about to see a better reason, such as a fatal response.
    let write = async {
        let _ = frame::write_all(&mut writer, &mut requests).await;
        std::future::pending().await
    };
    let why = tokio::select! {
        why = deliver => why,
        why = write => why,
    };
    lock(&calls).end(why);
}

/// Reads one reply, and returns its call's id with its body or error.
pub(super) async fn read_reply(
    reader: &mut FrameReader<impl AsyncRead + Unpin>,
    bytes_max: usize,
) -> Result<(u32, Result<Bytes, RemoteError>), Fatal> {
    let mut frame = reader.frame(bytes_max).await?;
    let header: RpcResponseHeader = frame::take(&mut frame)?;
    // Hadoop appends a stack trace to the message, which is cut off here.
    let message = header.error_msg().split("\n\tat ").next().unwrap_or_default();
    let error = || Exception::from_class_name(header.exception_class_name()).with(message);
    match header.status() {
        RpcStatus::Success => Ok((header.call_id, Ok(frame))),
        RpcStatus::Error => Ok((header.call_id, Err(error()))),
        RpcStatus::Fatal => Err(error().into()),
    }
}

/// The client's side of token authentication, in which each side proves that it knows the password.
pub(super) async fn prove_token(
    reader: &mut FrameReader<impl AsyncRead + Unpin>,
    writer: &mut (impl AsyncWrite + Unpin),
    token: &Token,
) -> Result<(), Fatal> {
    let sasl = |message| Frame::starting(&header(CALL_SASL, Bytes::new())).and(&message);
    let negotiate = sasl(RpcSasl { state: SaslState::Negotiate.into(), ..Default::default() });
    writer.write_all(&[&greeting(AUTH_SASL), negotiate.as_ref()].concat()).await?;

    let offers: RpcSasl = frame::take(&mut read_reply(reader, HANDSHAKE_BYTES_MAX).await?.1?)?;
    let unsupported = || Exception::AccessControl.with("The server offers no plain DIGEST-MD5 for a token");
    let mut offer =
        offers.auths.into_iter().find(|auth| auth.mechanism == "DIGEST-MD5").ok_or_else(unsupported)?;
    let challenge = offer.challenge.take().unwrap_or_default();
    let exchange = Exchange::for_client(&String::from_utf8_lossy(&challenge), &token.identifier)
        .ok_or_else(unsupported)?;
    let response = Some(exchange.response(&token.password).into());
    let initiate = sasl(RpcSasl { state: SaslState::Initiate.into(), token: response, auths: vec![offer] });
    writer.write_all(initiate.as_ref()).await?;

    let verdict: RpcSasl = frame::take(&mut read_reply(reader, HANDSHAKE_BYTES_MAX).await?.1?)?;
    if verdict.token() != exchange.proof(&token.password).as_bytes() {
        return Err(Exception::AccessControl
            .with("The server could not prove that it knows the token")
            .into());
    }
    Ok(())
}

fn greeting(auth: u8) -> Vec<u8> {
    [&GREETING[..], &[0, auth]].concat()
}

fn header(call_id: i32, client_id: Bytes) -> RpcRequestHeader {
    RpcRequestHeader {
        rpc_kind: Some(RpcKind::RpcProtocolBuffer.into()),
        rpc_op: Some(Operation::RpcFinalPacket.into()),
        call_id,
        client_id,
        retry_count: Some(if call_id < 0 { -1 } else { 0 }),
    }
}
