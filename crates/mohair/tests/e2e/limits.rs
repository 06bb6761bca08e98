//! The limits on clients, on every port of daemons that the test has started.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;

use mohair_model::Resources;
use mohair_wire::methods::{
    ALLOCATE, FINISH_MASTER, GET_APPLICATIONS, GET_CLUSTER_METRICS, GET_GROUPS, REGISTER_MASTER,
};
use mohair_wire::proto::*;
use mohair_wire::{Channel, Login, Method};
use prost::Message;
use rustix::process::{Resource, Rlimit, prlimit};

use crate::support::{DEADLINE, Run, Running, Site, is_root, wait_for};

const SHUFFLE_PORT: u16 = 13562;

struct Daemons {
    node: Running,
    manager: Running,
    site: Site,
    /// The ResourceManager's four RPC ports, and the node's.
    rpc: [String; 5],
    /// The HTTP ports of the ResourceManager, the node and the shuffle.
    http: [String; 3],
}

impl Daemons {
    fn start(settings: &[(&str, &str)]) -> Self {
        let host = crate::support::own_loopback_address();
        let own = [
            ("yarn.nodemanager.aux-services", "mapreduce_shuffle"),
            ("yarn.nodemanager.hostname", &host),
            ("yarn.scheduler.capacity.maximum-am-resource-percent", "1"),
        ];
        let site = Site::new(&[&own, settings].concat());
        let manager = site.start_manager();
        let node = site.start_node("node");
        site.wait_for_nodes(1);
        let report = site.query(async |client| client.nodes().await).remove(0);
        let manager_host = site.conf().get::<String>("yarn.resourcemanager.hostname").unwrap().value;
        let at = |port: u16| format!("{manager_host}:{port}");
        let containers = format!("{host}:{}", report.node_id.as_ref().unwrap().port());
        let http = [at(8088), report.http_address().to_owned(), format!("{host}:{SHUFFLE_PORT}")];
        Self { rpc: [at(8032), at(8030), at(8031), at(8033), containers], http, node, manager, site }
    }

    #[track_caller]
    fn assert_serving(&self) {
        assert_eq!(self.site.run("", "echo served").success(), "served\n");
        for address in &self.http {
            assert!(
                read_until_closed(send(address, b"GET /none HTTP/1.0\r\n\r\n")).starts_with("HTTP/1.0 40")
            );
        }
    }

    /// Submits an application whose report is about 60 kB.
    fn submit_bulky(&self) {
        let bulky = ApplicationSubmissionContext {
            application_name: Some("n".repeat(60_000)),
            unmanaged_am: Some(true),
            ..Default::default()
        };
        self.site.query(async |client| client.submit(bulky).await);
    }
}

fn send(address: &str, bytes: &[u8]) -> TcpStream {
    let mut socket = TcpStream::connect(address).unwrap();
    socket.set_read_timeout(Some(DEADLINE)).unwrap();
    socket.set_write_timeout(Some(DEADLINE)).unwrap();
    // The daemon may already have closed the connection.
    let _ = socket.write_all(bytes);
    socket
}

/// Reads all that the daemon sends until it closes the connection.
#[track_caller]
fn read_until_closed(mut socket: TcpStream) -> String {
    let mut bytes = Vec::new();
    if let Err(error) = socket.read_to_end(&mut bytes) {
        assert_eq!(error.kind(), ErrorKind::ConnectionReset, "the connection stays open");
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

/// Waits for the daemon to close a connection, without reading from it.
fn await_reset(socket: &mut TcpStream) {
    socket.set_nonblocking(true).unwrap();
    wait_for("a reset", || socket.write(b"\0").err().filter(|error| error.kind() != ErrorKind::WouldBlock));
}

fn frame(call_id: i32, messages: &[Vec<u8>]) -> Vec<u8> {
    let header = RpcRequestHeader { call_id, ..Default::default() }.encode_length_delimited_to_vec();
    let body = [header, messages.concat()].concat();
    [&(body.len() as u32).to_be_bytes()[..], &body].concat()
}

/// The whole handshake, on a port without tokens.
fn hello() -> Vec<u8> {
    let user_info = Some(UserInformation { effective_user: Some("ann".into()), real_user: None });
    let context = IpcConnectionContext { user_info, protocol: None }.encode_length_delimited_to_vec();
    [b"hrpc\x09\0\0".to_vec(), frame(-3, &[context])].concat()
}

fn call<Request: Message, Response>(method: &Method<Request, Response>, request: &Request) -> Vec<u8> {
    let method_name = method.name.into();
    let declaring_class_protocol_name = method.protocol.into();
    let target = RequestHeader { method_name, declaring_class_protocol_name, client_protocol_version: 1 };
    frame(1, &[target.encode_length_delimited_to_vec(), request.encode_length_delimited_to_vec()])
}

fn announcing(bytes: u32) -> Vec<u8> {
    [&hello()[..], &bytes.to_be_bytes(), b"the start"].concat()
}

fn peak_resident_mb(daemon: &Running) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", daemon.pid().as_raw_nonzero())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<u64>().unwrap() >> 10
}

#[test]
fn what_is_too_large_is_refused_and_what_is_only_announced_costs_nothing() {
    let daemons = Daemons::start(&[("ipc.maximum.data.length", "100000000")]);
    for address in &daemons.rpc {
        let refusal = read_until_closed(send(address, b"hrpc\x09\0\xdf\0\x01\0\x01"));
        assert!(refusal.contains("over the limit of 65536"), "{address}: {refusal}");
    }
    let clients = &daemons.rpc[0];
    assert!(
        read_until_closed(send(clients, &announcing(100_000_001))).contains("over the limit of 100000000")
    );
    let crowded = GetApplicationsRequest { users: vec![String::new(); 1_000_001], ..Default::default() };
    let refusal = read_until_closed(send(clients, &[hello(), call(GET_APPLICATIONS, &crowded)].concat()));
    assert!(refusal.contains("more fields than the limit"), "{refusal}");

    let head = format!("GET / HTTP/1.1\r\nPadding: {}", "x".repeat(70_000));
    for address in &daemons.http {
        let refusal = read_until_closed(send(address, head.as_bytes()));
        assert!(refusal.starts_with("HTTP/1.1 431"), "{address}: {refusal}");
    }
    let post = |length: u32| {
        let head = "POST /ws/v1/cluster/apps HTTP/1.0\r\nContent-Type: application/json";
        send(&daemons.http[0], format!("{head}\r\nContent-Length: {length}\r\n\r\n{{").as_bytes())
    };
    assert!(read_until_closed(post(9 << 20)).starts_with("HTTP/1.0 413"));

    let before = peak_resident_mb(&daemons.manager);
    let _promises: Vec<_> =
        (0..100).map(|_| (send(clients, &announcing(99_000_000)), post(8 << 20))).collect();
    daemons.assert_serving();
    assert!(peak_resident_mb(&daemons.manager) < before + 100, "10 GB were announced, and some were taken");
}

#[test]
fn clients_that_are_silent_stall_or_never_read_are_closed_and_working_ones_are_not() {
    let daemons = Daemons::start(&[("mohair.limits.stall-ms", "2000"), ("mohair.limits.idle-ms", "2000")]);
    daemons.submit_bulky();
    let clients = &daemons.rpc[0];
    let web = &daemons.http[0];
    let mut job = daemons.site.script("", "sleep 5; echo patient").start();
    let ports = || daemons.rpc.iter().chain(&daemons.http);
    let mut silent: Vec<_> =
        ports().flat_map(|address| [send(address, b""), send(address, b"hrpc")]).collect();
    silent.push(send(clients, &hello()));
    let half_sent = send(clients, &announcing(1000));
    let body = b"PUT /ws/v1/cluster/apps/application_1_0001/state HTTP/1.0\r\n\
                 Content-Type: application/json\r\nContent-Length: 9\r\n\r\n{";
    let half_posted = send(web, body);
    let listings = call(GET_APPLICATIONS, &Default::default()).repeat(500);
    let pages = b"GET /ws/v1/cluster/apps HTTP/1.1\r\n\r\n".repeat(500);
    let mut deaf = [send(clients, &[hello(), listings].concat()), send(web, &pages)];

    silent.into_iter().for_each(|socket| drop(read_until_closed(socket)));
    assert!(read_until_closed(half_sent).contains("mohair.limits.stall-ms"));
    assert!(read_until_closed(half_posted).starts_with("HTTP/1.0 408"));
    deaf.iter_mut().for_each(await_reset);
    assert_eq!(job.finish().success(), "patient\n");
}

#[test]
fn a_flood_of_connections_past_the_limit_on_open_files_keeps_nobody_out() {
    let mut daemons = Daemons::start(&[]);
    for daemon in [&daemons.manager, &daemons.node] {
        prlimit(Some(daemon.pid()), Resource::Nofile, Rlimit { current: Some(128), maximum: Some(256) })
            .unwrap();
    }
    for address in daemons.rpc.iter().chain(&daemons.http) {
        let opening = if *address == daemons.rpc[0] { hello() } else { Vec::new() };
        let mut flood: Vec<_> = (0..300).map(|_| send(address, &opening)).collect();
        // The oldest connection is closed at once, where otherwise it would stay for ten minutes.
        read_until_closed(flood.remove(0));
        daemons.assert_serving();
    }
    daemons.manager.wait_for_line("limit on open files");
    daemons.node.wait_for_line("limit on open files");
}

#[test]
fn a_client_past_its_connections_or_its_memory_loses_its_own() {
    let limits = [("mohair.limits.connections-per-peer", "20"), ("mohair.limits.buffered-mb", "8")];
    let mut daemons = Daemons::start(&limits);
    let clients = daemons.rpc[0].clone();
    let admins = daemons.rpc[3].clone();
    let bystander = Channel::new(&admins, Login::User("bo".into()));
    let use_bystander = |site: &Site| {
        site.block_on(bystander.call(GET_GROUPS, &Default::default())).unwrap();
        site.block_on(bystander.endpoints())
    };
    let ends = use_bystander(&daemons.site);

    let mut hoarder = send(&clients, &[announcing(100 << 20), vec![0; 16 << 20]].concat());
    await_reset(&mut hoarder);
    daemons.manager.wait_for_line("mohair.limits.buffered-mb");

    let mut flood: Vec<_> = (0..30).map(|_| send(&clients, &hello())).collect();
    read_until_closed(flood.remove(0));
    daemons.assert_serving();
    assert_eq!(use_bystander(&daemons.site), ends);
}

#[test]
fn a_client_that_floods_calls_and_reads_no_reply_holds_up_only_itself() {
    let daemons = Daemons::start(&[]);
    daemons.submit_bulky();
    let before = peak_resident_mb(&daemons.manager);
    let calls = [call(GET_APPLICATIONS, &Default::default()), call(GET_CLUSTER_METRICS, &Default::default())];
    let mut flooder = send(&daemons.rpc[0], &hello());
    let burst = calls.concat().repeat(1000);
    flooder.set_write_timeout(Some(std::time::Duration::from_secs(1))).unwrap();
    let bursts = (0..1000).take_while(|_| flooder.write_all(&burst).is_ok()).count();
    assert!(bursts < 1000, "the daemon reads on, although its replies are not read");
    daemons.assert_serving();
    assert!(peak_resident_mb(&daemons.manager) < before + 100, "the replies to {bursts} bursts were kept");
}

#[test]
fn texts_past_their_limits_are_refused_and_diagnostics_keep_their_end() {
    let site = Site::new(&[("yarn.app.attempt.diagnostics.limit.kc", "1")]);
    let _daemons = [site.start_manager(), site.start_node("node")];
    site.wait_for_nodes(1);
    let long = |bytes: usize| Some("x".repeat(bytes));
    let plain = || ApplicationSubmissionContext { unmanaged_am: Some(true), ..Default::default() };
    let with_spec = |spec| ApplicationSubmissionContext { am_container_spec: Some(spec), ..plain() };
    let acls = vec![ApplicationAclMap { access_type: None, acl: long(32_769) }];
    for (submission, complaint) in [
        (ApplicationSubmissionContext { application_name: long(65_537), ..plain() }, "limit is 65536"),
        (ApplicationSubmissionContext { queue: long(1025), ..plain() }, "limit is 1024"),
        (
            ApplicationSubmissionContext { application_tags: vec!["x".repeat(101)], ..plain() },
            "max-tag.length",
        ),
        (
            with_spec(ContainerLaunchContext { application_ac_ls: acls, ..Default::default() }),
            "limit is 32768",
        ),
        (
            with_spec(ContainerLaunchContext { command: vec!["x".repeat(32 << 20)], ..Default::default() }),
            "33554432",
        ),
    ] {
        let refusal = site.block_on(site.client().submit(submission)).unwrap_err().to_string();
        assert!(refusal.contains(complaint), "{refusal}");
    }

    let id = site.query(async |client| client.submit(plain()).await);
    let token =
        site.wait_for_report(id, "a token", |report| report.am_rm_token.is_some()).am_rm_token.unwrap();
    let master = Channel::new(site.client().scheduler_address(), Login::Token(token));
    site.block_on(async {
        master.call(REGISTER_MASTER, &Default::default()).await.unwrap();
        let blacklist =
            ResourceBlacklistRequest { blacklist_additions: vec!["x".repeat(1025)], ..Default::default() };
        let ask = ResourceRequest { resource_name: long(1025), ..Default::default() };
        for request in [
            AllocateRequest { blacklist_request: Some(blacklist), ..Default::default() },
            AllocateRequest { ask: vec![ask], ..Default::default() },
            AllocateRequest { tracking_url: long(8193), ..Default::default() },
        ] {
            assert!(
                master.call(ALLOCATE, &request).await.unwrap_err().to_string().contains("and the limit is")
            );
        }
        // The asks name the hosts of a large cluster, and more containers than it could ever hold.
        let row = |place: String| ResourceRequest {
            resource_name: Some(place),
            capability: Some(mohair_wire::proto::Resource::new(
                &Resources::new(1024, 1000),
                &Default::default(),
            )),
            num_containers: Some(i32::MAX),
            ..Default::default()
        };
        let ask = (0..30_000).map(|number| format!("host{number}")).chain(["*".into()]).map(row).collect();
        master.call(ALLOCATE, &AllocateRequest { ask, ..Default::default() }).await.unwrap();
        let diagnostics = Some("x".repeat(1 << 20) + "the end");
        master
            .call(FINISH_MASTER, &FinishApplicationMasterRequest { diagnostics, ..Default::default() })
            .await
            .unwrap();
    });
    let kept = site.report(id).diagnostics.unwrap();
    assert!(kept.len() < 1100 && kept.ends_with("the end"), "{} bytes", kept.len());
}

#[test]
fn a_root_node_refuses_an_executor_file_that_others_can_change() {
    if !is_root("the rule for root's nodes") {
        return;
    }
    let site = Site::new(&[]);
    let path = site.conf_dir().join("container-executor.cfg");
    std::fs::write(&path, "min.user.id=1000\n").unwrap();
    std::os::unix::fs::chown(&path, Some(65534), None).unwrap();
    site.mohair(&["nodemanager"]).finish().failure(&["container-executor.cfg", "chown root"]);
}
