//! The shuffle service, with the test as the reducer.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use mohair_model::ApplicationId;
use mohair_wire::Exception;
use mohair_wire::proto::StringBytesMap;

use super::rig::{APPLICATION, NodeRig, OTHER_APPLICATION, TestContainer, assert_says};
use crate::support::{DEADLINE, Run, Site, is_root};

const SERVICES: (&str, &str) = ("yarn.nodemanager.aux-services", "spark_shuffle, mapreduce_shuffle");
const ANY_PORT: (&str, &str) = ("mapreduce.shuffle.port", "0");
const JOB: &str = "job=job_1700000000000_0001";

struct Reply {
    status: u16,
    head: String,
    body: Vec<u8>,
}

fn with_service(mut job: TestContainer, name: &str, data: &str) -> TestContainer {
    job.context
        .service_data
        .push(StringBytesMap { key: Some(name.into()), value: Some(data.to_owned().into()) });
    job
}

/// Runs a task whose job has a `key` of three letters, and returns the port that it is told of.
fn run_task(rig: &NodeRig, application: ApplicationId, key: &str) -> u16 {
    let task = rig.hadoop("echo -n $NM_AUX_SERVICE_mapreduce_shuffle").of(application, "ann");
    let told = rig.output(&with_service(task, "mapreduce_shuffle", &format!("\0\x03{key}\0\0")));
    u32::from_be_bytes(BASE64_STANDARD.decode(told).unwrap().try_into().unwrap()).try_into().unwrap()
}

/// Writes the files that a map task would leave, and returns their directory.
fn write_output(rig: &NodeRig, application: ApplicationId, map: &str, segments: &[&[u8]]) -> PathBuf {
    let dir = rig.local(format!("usercache/ann/appcache/{application}/output/{map}"));
    let mut index = Vec::new();
    let mut offset = 0;
    for length in segments.iter().map(|segment| segment.len() as u64) {
        index.extend([offset, length + 1, length].into_iter().flat_map(u64::to_be_bytes));
        offset += length;
    }
    index.extend(u64::from(crc32fast::hash(&index)).to_be_bytes());
    fs::create_dir_all(&dir).unwrap();
    fs::write(dir.join("file.out.index"), index).unwrap();
    fs::write(dir.join("file.out"), segments.concat()).unwrap();
    dir
}

fn sign(key: &str, text: &str) -> String {
    let mac = Hmac::<sha1::Sha1>::new_from_slice(key.as_bytes()).unwrap();
    BASE64_STANDARD.encode(mac.chain_update(text).finalize().into_bytes())
}

fn url_hash(port: u16, key: &str, query: &str) -> String {
    sign(key, &format!("{port}/mapOutput?{query}"))
}

fn send(rig: &NodeRig, port: u16, query: &str, hash: &str) -> Reply {
    let mut stream = TcpStream::connect((&*rig.id().host, port)).unwrap();
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    // A reply with output closes the connection by itself.
    let close = if query.contains("map=attempt_good") { "" } else { "Connection: close\r\n" };
    let headers = format!("name: mapreduce\r\nversion: 1.0.0\r\nUrlHash: {hash}\r\n{close}");
    stream.write_all(format!("GET /mapOutput?{query} HTTP/1.1\r\n{headers}\r\n").as_bytes()).unwrap();
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).unwrap();
    let body = bytes.split_off(bytes.windows(4).position(|window| window == b"\r\n\r\n").unwrap() + 4);
    let head = String::from_utf8(bytes).unwrap();
    Reply { status: head[9..12].parse().unwrap(), head, body }
}

fn fetch(rig: &NodeRig, port: u16, reducer: u32, maps: &str) -> Reply {
    let query = format!("{JOB}&reduce={reducer}&map={maps}");
    send(rig, port, &query, &url_hash(port, "key", &query))
}

#[track_caller]
fn assert_refused(reply: Reply, status: u16, why: &str) {
    let body = String::from_utf8_lossy(&reply.body);
    assert!(reply.status == status && body.contains(why) && !body.contains("secret"), "{}{body}", reply.head);
}

#[test]
fn a_reducer_gets_its_segments_until_the_job_ends() {
    let mut rig = NodeRig::new(&[SERVICES, ANY_PORT]);
    let port = run_task(&rig, APPLICATION, "key");
    let large: Vec<_> = (0..300_000_u32).map(|number| (number % 251) as u8).collect();
    write_output(&rig, APPLICATION, "attempt_good", &[b"secret", &large, b"secret"]);
    write_output(&rig, APPLICATION, "attempt_2", &[b"secret", b""]);
    // The port, the key and the output outlast the node.
    rig.stop_node(rustix::process::Signal::KILL);
    rig.start_node_again();

    let reply = fetch(&rig, port, 1, "attempt_good,attempt_2");
    let first = b"\x0cattempt_good\x8d\x04\x93\xe0\x8d\x04\x93\xe1\x01";
    assert!(reply.body == [first, &large[..], b"\x09attempt_2\0\x01\x01"].concat(), "{}", reply.head);
    let hash = url_hash(port, "key", &format!("{JOB}&reduce=1&map=attempt_good,attempt_2"));
    assert_says(reply.head, &[&sign("key", &hash), "mapreduce", "1.0.0"]);

    rig.end_application(APPLICATION);
    assert_refused(fetch(&rig, port, 0, "attempt_2"), 401, "not running");
}

#[test]
fn a_wrong_hash_or_a_path_outside_the_job_gets_nothing() {
    let rig = NodeRig::new(&[SERVICES, ANY_PORT]);
    let port = run_task(&rig, APPLICATION, "key");
    run_task(&rig, OTHER_APPLICATION, "two");
    let own = write_output(&rig, APPLICATION, "attempt_1", &[b"secret"]);
    let others = write_output(&rig, OTHER_APPLICATION, "attempt_9", &[b"secret"]);
    assert_eq!(fetch(&rig, port, 0, "attempt_1").status, 200);

    let query = format!("{JOB}&reduce=0&map=attempt_1");
    for hash in [url_hash(port, "two", &query), url_hash(port, "key", JOB), String::new(), "%".into()] {
        assert_refused(send(&rig, port, &query, &hash), 401, "UrlHash");
    }
    let sideways = format!("attempt_1/../../../{OTHER_APPLICATION}/output/attempt_9");
    for map in [&sideways, &sideways.replace('/', "%2F"), others.to_str().unwrap(), "..", ""] {
        assert_refused(fetch(&rig, port, 0, map), 400, "attempts of maps");
    }
    assert_refused(fetch(&rig, port, 0, "attempt_9"), 500, "has no");

    symlink(&others, own.with_file_name("attempt_linked")).unwrap();
    assert_refused(fetch(&rig, port, 0, "attempt_linked"), 500, "attempt_linked");
    fs::remove_file(own.join("file.out")).unwrap();
    symlink(others.join("file.out"), own.join("file.out")).unwrap();
    assert_refused(fetch(&rig, port, 0, "attempt_1"), 500, "file.out");
}

#[test]
fn damaged_output_is_refused_with_the_cause() {
    let rig = NodeRig::new(&[SERVICES, ANY_PORT]);
    let port = run_task(&rig, APPLICATION, "key");
    let dir = write_output(&rig, APPLICATION, "attempt_1", &[b"secret!"]);
    assert_refused(fetch(&rig, port, 1, "attempt_1"), 500, "only 1 reducers");
    fs::write(dir.join("file.out"), "secret").unwrap();
    assert_refused(fetch(&rig, port, 0, "attempt_1"), 500, "shorter than its index");
    fs::write(dir.join("file.out.index"), [1; 32]).unwrap();
    assert_refused(fetch(&rig, port, 0, "attempt_1"), 500, "checksum");
}

#[test]
fn output_is_read_as_the_user_of_the_job() {
    if !is_root("running containers as another user") {
        return;
    }
    let executor = "org.apache.hadoop.yarn.server.nodemanager.LinuxContainerExecutor";
    let rig = NodeRig::new(&[SERVICES, ANY_PORT, ("yarn.nodemanager.container-executor.class", executor)]);
    let port = run_task(&rig, APPLICATION, "key");
    let dir = write_output(&rig, APPLICATION, "attempt_1", &[b"secret"]);
    assert!(fetch(&rig, port, 0, "attempt_1").body.ends_with(b"secret"));
    fs::set_permissions(dir.join("file.out"), fs::Permissions::from_mode(0o600)).unwrap();
    assert_refused(fetch(&rig, port, 0, "attempt_1"), 500, "Permission denied");
}

#[test]
fn a_missing_service_is_named_and_fails_only_the_containers_that_need_it() {
    let site = Site::new(&[SERVICES]);
    site.write_settings("mapred-site.xml", &[ANY_PORT]);
    let checked = site.mohair(&["check"]).finish().success();
    assert_says(checked, &["no service \"spark_shuffle\"", "shuffleTracking"]);
    let rig = NodeRig::at(site);
    assert_says(rig.node.stderr(), &["no service \"spark_shuffle\""]);
    assert_ne!(run_task(&rig, APPLICATION, "key"), 13562);

    let plain = NodeRig::new(&[]);
    for (rig, name, data, why) in [
        (&rig, "spark_shuffle", "", "spark_shuffle"),
        (&rig, "mapreduce_shuffle", "\x7f", "not a job token"),
        (&plain, "mapreduce_shuffle", "", "yarn.nodemanager.aux-services"),
    ] {
        let job = with_service(rig.hadoop("true"), name, data);
        let refusal = rig.try_start(job.id().attempt, rig.sign(&job.grant), &job).unwrap_err();
        assert_eq!(refusal.exception, Exception::InvalidAuxService);
        assert_says(refusal.message, &[why]);
    }
}
