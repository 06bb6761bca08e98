//! A real client and a real server, over loopback.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use mohair_model::Origin;
use mohair_wire::methods::{ALLOCATE, AWAIT_MASTER_NEWS, GET_GROUPS, REGISTER_MASTER};
use mohair_wire::proto::*;
use mohair_wire::token::{Key, expected_password};
use mohair_wire::{Authenticator, Channel, Exception, Login, Peer, Server, listen};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;

fn port() -> (TcpListener, SocketAddr) {
    let listener = listen(([127, 0, 0, 1], 0).into(), &Origin::default_of("port")).unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

/// Starts a server whose `allocate` adds one to the response id, and also ends a waiting long poll.
fn token_server(key: &Key, listener: TcpListener) -> tokio::task::JoinHandle<()> {
    let key = key.clone();
    let authenticator = Authenticator::Token(Box::new(move |bytes| {
        Ok(expected_password::<AmrmTokenIdentifier>(bytes, [&key])?)
    }));
    let server = Server::new(Arc::new(Notify::new()), authenticator)
        .route(ALLOCATE, |allocated, _, request| async move {
            allocated.notify_one();
            Ok(AllocateResponse { response_id: Some(request.response_id() + 1), ..Default::default() })
        })
        .route(AWAIT_MASTER_NEWS, |allocated, _, _| async move {
            allocated.notified().await;
            Ok(MohairNews { arrived: Some(true) })
        });
    tokio::spawn(server.serve(listener))
}

fn token(key: &Key) -> Token {
    key.sign(&AmrmTokenIdentifier { app_attempt_id: None, key_id: Some(key.id()) }, String::new())
}

async fn allocate(channel: &Channel) -> Result<i32, Option<Exception>> {
    let request = AllocateRequest {
        response_id: Some(6),
        tracking_url: Some("x".repeat(100_000)),
        ..Default::default()
    };
    channel.call(ALLOCATE, &request).await.map(|reply| reply.response_id()).map_err(|error| error.exception())
}

#[tokio::test]
async fn a_simple_port_learns_the_claimed_name_and_the_real_uid() {
    let (listener, address) = port();
    let authenticator =
        Authenticator::Simple(Box::new(|peer: Peer| Ok(vec![peer.user, format!("{:?}", peer.uid)])));
    let server = Server::new((), authenticator)
        .route(GET_GROUPS, |(), groups, _| async { Ok(GetGroupsForUserResponse { groups }) });
    tokio::spawn(server.serve(listener));
    let reply = Channel::new(address, Login::User("ann".into())).call(GET_GROUPS, &Default::default()).await;
    let uid = format!("{:?}", Some(rustix::process::geteuid().as_raw()));
    assert_eq!(reply.unwrap().groups, ["ann", &uid]);
}

#[tokio::test]
async fn a_token_port_serves_only_a_right_token() {
    let key = Key::generate();
    let (listener, address) = port();
    token_server(&key, listener);
    let try_login = async |login| allocate(&Channel::new(address, login)).await;
    let wrong_password = Token { password: "guess".into(), ..token(&key) };
    assert_eq!(try_login(Login::Token(wrong_password)).await, Err(Some(Exception::InvalidToken)));
    assert_eq!(try_login(Login::Token(token(&Key::generate()))).await, Err(Some(Exception::InvalidToken)));
    assert_eq!(try_login(Login::User("ann".into())).await, Err(Some(Exception::AccessControl)));
    assert_eq!(try_login(Login::Token(token(&key))).await, Ok(7));
}

#[tokio::test]
async fn a_long_poll_and_an_unknown_method_leave_the_connection_usable() {
    let key = Key::generate();
    let (listener, address) = port();
    token_server(&key, listener);
    let channel = Channel::new(address, Login::Token(token(&key)));
    assert!(channel.call(REGISTER_MASTER, &Default::default()).await.unwrap_err().is_unsupported());
    let endpoints = channel.endpoints().await;
    let wait = Default::default();
    let (polled, allocated) = tokio::join!(channel.call(AWAIT_MASTER_NEWS, &wait), allocate(&channel));
    assert!(polled.unwrap().arrived());
    assert_eq!((allocated, channel.endpoints().await), (Ok(7), endpoints));
}

#[tokio::test]
async fn malformed_bytes_end_that_connection_and_no_other() {
    let key = Key::generate();
    let (listener, address) = port();
    token_server(&key, listener);
    let bystander = Channel::new(address, Login::Token(token(&key)));
    assert_eq!(allocate(&bystander).await, Ok(7));
    let endpoints = bystander.endpoints().await;
    let cases: [(&[u8], &str); 5] = [
        (b"GET / HTTP/1.1\r\n\r\n", "speaks Hadoop RPC"),
        (b"hrpc\x09\0\x07", "unknown authentication"),
        (b"hrpc\x09\0\xdf\xff\xff\xff\xff", "over the limit"),
        (b"hrpc\x09\0\xdf\0\0\0\x03\x7f\x01\x02", "failed to decode"),
        (b"hrpc\x09\0\xdf\0\0\0\x01\0", "where the handshake expects"),
    ];
    for (bytes, complaint) in cases {
        let mut socket = TcpStream::connect(address).await.unwrap();
        let mut reply = Vec::new();
        socket.write_all(bytes).await.unwrap();
        socket.read_to_end(&mut reply).await.unwrap();
        assert!(String::from_utf8_lossy(&reply).contains(complaint), "{complaint}: {reply:?}");
    }
    assert_eq!((allocate(&bystander).await, bystander.endpoints().await), (Ok(7), endpoints));
}

#[tokio::test]
async fn a_channel_with_a_retry_timeout_outlasts_a_restart() {
    let key = Key::generate();
    let (listener, address) = port();
    let listener = listener.into_std().unwrap();
    let first = token_server(&key, TcpListener::from_std(listener.try_clone().unwrap()).unwrap());
    let channel =
        Channel::new(address, Login::Token(token(&key))).with_retry_timeout(Duration::from_secs(60));
    assert_eq!(allocate(&channel).await, Ok(7));
    first.abort();
    assert!(first.await.is_err());
    token_server(&key, TcpListener::from_std(listener).unwrap());
    assert_eq!(allocate(&channel).await, Ok(7));
}

#[tokio::test]
async fn a_port_in_use_names_its_key() {
    let (_listener, address) = port();
    let error = listen(address, &Origin::default_of("yarn.resourcemanager.address")).unwrap_err();
    assert!(error.to_string().contains("yarn.resourcemanager.address"), "{error}");
}

#[tokio::test]
async fn a_channel_finds_the_active_server_past_an_absent_a_standby_and_a_silent_one() {
    let key = Key::generate();
    let absent = port().1;
    let (standby, second) = port();
    let (_silent, third) = port();
    let (active, fourth) = port();
    let refuse = Authenticator::<()>::Token(Box::new(|_| Err(Exception::Standby.with("It is a standby"))));
    tokio::spawn(Server::new((), refuse).serve(standby));
    let channel = |addresses: String| Channel::new(addresses, Login::Token(token(&key)));
    let error = channel(format!("{absent},{second}")).call(ALLOCATE, &Default::default()).await.unwrap_err();
    assert!(error.to_string().contains(&format!("{absent} or {second}")), "{error}");
    assert!(error.to_string().contains("It is a standby"), "{error}");

    token_server(&key, active);
    let channel = channel(format!("{absent},{second},{third},{fourth}"));
    assert_eq!((allocate(&channel).await, channel.address()), (Ok(7), &*fourth.to_string()));
}
