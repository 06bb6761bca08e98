//! RPC and SASL, as a server and as a client, and the credentials file.

use std::sync::LazyLock;

use mohair_model::{ApplicationId, NodeId, ResourceTypes, Resources};
use mohair_wire::convert::{WireId, required};
use mohair_wire::fast_path::SplitHeartbeat;
use mohair_wire::methods::*;
use mohair_wire::proto::rpc_sasl::{SaslAuth, SaslState};
use mohair_wire::proto::*;
use mohair_wire::token::{Key, expected_password, verify};
use mohair_wire::{Authenticator, Method, Server, credentials, in_memory};
use prost::Message;
use prost::bytes::Bytes;
use tokio::runtime::{Builder, Runtime};

use super::Reader;

pub const RPC: Reader = Reader { name: "rpc", read: read_calls, samples: calls };
pub const SASL: Reader = Reader { name: "sasl", read: read_sasl, samples: sasl_exchanges };
pub const CREDENTIALS: Reader =
    Reader { name: "credentials", read: read_credentials, samples: credential_files };

const APPLICATION: ApplicationId = ApplicationId { cluster_timestamp: 7, sequence: 1 };
const CALL_CONTEXT: i32 = -3;
const CALL_SASL: i32 = -33;

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().enable_time().build().unwrap());
static KEY: LazyLock<Key> =
    LazyLock::new(|| Key::from(&MasterKey { key_id: Some(1), bytes: Some("k".into()) }));

/// Each handler does its work before it returns a future, which the end of the input would drop.
static OPEN_PORT: LazyLock<Server<(), ()>> = LazyLock::new(|| {
    fn done<Response: Default>() -> std::future::Ready<Result<Response, mohair_wire::RemoteError>> {
        std::future::ready(Ok(Response::default()))
    }
    Server::new((), Authenticator::Simple(Box::new(|_| Ok(()))))
        .route(SUBMIT_APPLICATION, |(), (), request| {
            let submitted = request.application_submission_context.unwrap_or_default();
            drop(required(&submitted.application_id).map(|id| id.to_string()));
            read_size(submitted.resource);
            submitted.am_container_spec.and_then(|spec| spec.tokens).map(|tokens| read_credentials(&tokens));
            done()
        })
        .route(ALLOCATE, |(), (), request| {
            request.ask.into_iter().for_each(|ask| read_size(ask.capability));
            request.release.iter().filter_map(WireId::read).for_each(|id| drop(id.to_string()));
            done()
        })
        .route_with_reader(NODE_HEARTBEAT, SplitHeartbeat::take, |(), (), heartbeat| {
            let status = heartbeat.rest.node_status.unwrap_or_default();
            drop(required(&status.node_id).map(|id| id.to_string()));
            heartbeat.containers.iter().for_each(|(id, _)| drop(id.to_string()));
            std::future::ready(Ok(NODE_HEARTBEAT.begin_reply(&Default::default(), 0)))
        })
        .route(START_CONTAINERS, |(), (), request| {
            for token in request.start_container_request.into_iter().filter_map(|it| it.container_token) {
                if let Ok(grant) = verify::<ContainerTokenIdentifier>(&token, [&*KEY]) {
                    assert_eq!(grant, container_grant(), "a forged token verifies");
                }
            }
            done()
        })
        .route(REGISTER_NODE, |(), (), _| done())
        .route(GET_APPLICATIONS, |(), (), _| done())
        .route(AWAIT_NODE_NEWS, |(), (), _| done())
});

static TOKEN_PORT: LazyLock<Server<(), AmrmTokenIdentifier>> = LazyLock::new(|| {
    Server::new((), Authenticator::Token(Box::new(|claim| Ok(expected_password(claim, [&*KEY])?))))
});

fn read_size(size: Option<Resource>) {
    let (size, types) = (size.unwrap_or_default(), ResourceTypes::default());
    drop(size.amounts(&types));
    let known = size.known_amounts(&types);
    drop((types.describe(&known), Resource::new(&known, &types)));
}

fn read_calls(input: &[u8]) -> bool {
    RUNTIME.block_on(async {
        in_memory::count_replies(input).await;
        let written = in_memory::serve(&OPEN_PORT, input).await;
        // Lets the calls that were started end.
        tokio::task::yield_now().await;
        written.is_empty() && !input.is_empty()
    })
}

/// The input is tried as all that a peer says, and as the DIGEST-MD5 text inside sound frames. It cannot
/// hold this exchange's nonce, so no peer is ever believed.
fn read_sasl(input: &[u8]) -> bool {
    let master = master_token();
    RUNTIME.block_on(async {
        let mut is_well_formed = false;
        for from_client in [input, &client_says(input)] {
            let written = in_memory::serve(&TOKEN_PORT, from_client).await;
            let says = |text: &str| written.windows(text.len()).any(|part| part == text.as_bytes());
            assert!(!says("rspauth="), "a client got in without the password");
            is_well_formed |= says("wrong password");
        }
        for from_server in [input, &server_says(input)] {
            assert!(!in_memory::log_in(&master, from_server).await, "a server was believed without proof");
        }
        is_well_formed
    })
}

fn read_credentials(input: &[u8]) -> bool {
    credentials::take_token(&mut Bytes::copy_from_slice(input));
    let Ok(read) = credentials::read(Bytes::copy_from_slice(input)) else { return false };
    let written = credentials::write(&read);
    assert_eq!(credentials::read(written.clone()).map(|again| credentials::write(&again)), Ok(written));
    true
}

fn frame(messages: &[Vec<u8>]) -> Vec<u8> {
    let body = messages.concat();
    [&(body.len() as u32).to_be_bytes()[..], &body].concat()
}

fn part(message: &impl Message) -> Vec<u8> {
    message.encode_length_delimited_to_vec()
}

fn header(call_id: i32) -> Vec<u8> {
    part(&RpcRequestHeader { call_id, ..Default::default() })
}

fn call<Request: Message, Response>(method: &Method<Request, Response>, request: &Request) -> Vec<u8> {
    let user = UserInformation { effective_user: Some("ann".into()), real_user: None };
    let context = IpcConnectionContext { user_info: Some(user), protocol: Some(method.protocol.into()) };
    let target = RequestHeader {
        method_name: method.name.into(),
        declaring_class_protocol_name: method.protocol.into(),
        client_protocol_version: 1,
    };
    let frames =
        [frame(&[header(CALL_CONTEXT), part(&context)]), frame(&[header(1), part(&target), part(request)])];
    [b"hrpc\x09\0\0".to_vec(), frames.concat()].concat()
}

fn calls() -> Vec<Vec<u8>> {
    let (container, node) = (APPLICATION.attempt(1).container(0, 2), NodeId::new("host", 1));
    let size = Some(Resource::new(&Resources::new(1024, 1000), &ResourceTypes::default()));
    let launch = Some(ContainerLaunchContext {
        command: vec!["true".into()],
        tokens: Some(credentials::write(&held_credentials())),
        ..Default::default()
    });
    let submitted = ApplicationSubmissionContext {
        application_id: Some(APPLICATION.into()),
        am_container_spec: launch.clone(),
        resource: size.clone(),
        ..Default::default()
    };
    let ask = ResourceRequest { capability: size.clone(), num_containers: Some(2), ..Default::default() };
    let ended = ContainerStatus {
        container_id: Some(container.into()),
        state: Some(ContainerState::CComplete.into()),
        exit_status: Some(-104),
        ..Default::default()
    };
    let node_id = Some((&node).into());
    let status =
        NodeStatus { node_id: node_id.clone(), containers_statuses: vec![ended], ..Default::default() };
    let container_token = Some(KEY.sign(&container_grant(), String::new()));
    let start = StartContainerRequest { container_launch_context: launch, container_token };
    vec![
        call(
            SUBMIT_APPLICATION,
            &SubmitApplicationRequest { application_submission_context: Some(submitted) },
        ),
        call(
            ALLOCATE,
            &AllocateRequest { ask: vec![ask], release: vec![container.into()], ..Default::default() },
        ),
        call(NODE_HEARTBEAT, &NodeHeartbeatRequest { node_status: Some(status), ..Default::default() }),
        call(START_CONTAINERS, &StartContainersRequest { start_container_request: vec![start] }),
        call(REGISTER_NODE, &RegisterNodeManagerRequest { node_id, resource: size, ..Default::default() }),
        call(GET_APPLICATIONS, &GetApplicationsRequest { limit: Some(1), ..Default::default() }),
        call(AWAIT_NODE_NEWS, &Default::default()),
    ]
}

fn container_grant() -> ContainerTokenIdentifier {
    ContainerTokenIdentifier {
        master_key_id: Some(KEY.id()),
        app_submitter: Some("ann".into()),
        ..Default::default()
    }
}

fn master_token() -> Token {
    KEY.sign(&AmrmTokenIdentifier { app_attempt_id: None, key_id: Some(KEY.id()) }, String::new())
}

fn sasl(state: SaslState, token: &[u8], auths: Vec<SaslAuth>) -> Vec<u8> {
    part(&RpcSasl { state: state.into(), token: Some(Bytes::copy_from_slice(token)), auths })
}

fn client_says(response: &[u8]) -> Vec<u8> {
    let steps =
        [sasl(SaslState::Negotiate, b"", Vec::new()), sasl(SaslState::Initiate, response, Vec::new())];
    [b"hrpc\x09\0\xdf".to_vec(), steps.map(|step| frame(&[header(CALL_SASL), step])).concat()].concat()
}

fn server_says(challenge: &[u8]) -> Vec<u8> {
    let offer = SaslAuth {
        mechanism: "DIGEST-MD5".into(),
        challenge: Some(Bytes::copy_from_slice(challenge)),
        ..Default::default()
    };
    let steps =
        [sasl(SaslState::Negotiate, b"", vec![offer]), sasl(SaslState::Success, challenge, Vec::new())];
    steps.map(|step| frame(&[part(&RpcResponseHeader::default()), step])).concat()
}

fn sasl_exchanges() -> Vec<Vec<u8>> {
    // The name is that of `master_token`, in Base64.
    let text = br#"charset=utf-8,username="EAE=",realm="default",nonce="n",nc=00000001,cnonce="c",digest-uri="/default",response=00,qop=auth"#;
    vec![text.to_vec(), client_says(text), [client_says(text), server_says(text)].concat(), server_says(text)]
}

fn held_credentials() -> Credentials {
    let mut held = Credentials::default();
    held.replace_token(master_token());
    held.secrets.push(CredentialsKv { alias: "key".into(), token: None, secret: Some(vec![7; 200].into()) });
    held
}

fn credential_files() -> Vec<Vec<u8>> {
    let held = held_credentials();
    vec![credentials::write(&held).into(), [b"HDTS\x01".to_vec(), part(&held)].concat()]
}
