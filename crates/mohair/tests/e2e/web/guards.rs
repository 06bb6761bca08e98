//! Who gets an answer, and on which ports.

use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::process::Command;

use serde_json::json;

use super::{JSON, Web};
use crate::support::{Cluster, Run, Site, is_root};

#[test]
fn a_page_from_another_origin_can_neither_submit_nor_kill() {
    let cluster = Cluster::up("");
    let web = Web::of(&cluster);
    let id = web.submit("exec sleep 600", &json!({}));
    let kill = |header: &str| {
        web.send("PUT", &format!("/ws/v1/cluster/apps/{id}/state"), &[JSON, header], r#"{"state": "KILLED"}"#)
    };
    for header in [
        "Origin: http://elsewhere.test",
        "Origin: null",
        "Origin: http://127.0.0.1:1",
        "Sec-Fetch-Site: same-site",
    ] {
        kill(header).refusal(403, "another origin");
        web.send("POST", "/ws/v1/cluster/apps", &[JSON, header], "{}").refusal(403, "another origin");
    }
    // A master's page behind the proxy has our origin, and so has a page whose name was pointed at us.
    for header in [&*format!("Origin: http://{}", web.0), "Sec-Fetch-Site: same-origin"] {
        kill(header).refusal(403, "No web page");
        web.send("POST", "//%77s/v1/cluster/apps", &[JSON, header], "{}").refusal(403, "No web page");
    }
    let form = "Content-Type: text/plain";
    web.send("POST", "/ws/v1/cluster/apps", &[form], "{}").refusal(415, "application/json");
    kill("Host: elsewhere.test").refusal(403, "listens on loopback");
    let preflight =
        web.send("OPTIONS", "/ws/v1/cluster/apps", &["Origin: http://elsewhere.test"], "").expect(200);
    assert_eq!((preflight.header("Access-Control-Allow-Origin"), &*preflight.body), (None, ""));
    assert_eq!(web.read(&format!("/apps/{id}/state")), json!({"state": "ACCEPTED"}));
    kill("User-Agent: curl").expect(202);
}

#[test]
fn another_user_of_the_machine_gets_no_reply_no_log_and_no_proxy() {
    if !is_root("acting as another user") {
        return;
    }
    let cluster = Cluster::up("");
    let web = Web::of(&cluster);
    let id = web.submit("touch <LOG_DIR>/up; exec sleep 600", &json!({}));
    let (node, container) = web.master_with_log(id, "up");
    for (server, path) in [
        (&web, "/ws/v1/cluster/apps?user.name=root".to_owned()),
        (&web, format!("/proxy/{id}/")),
        (&node, format!("/node/containerlogs/{container}/ann/up")),
    ] {
        let fetch = r#"exec 3<>"/dev/tcp/$0" && printf 'GET %s HTTP/1.0\r\n\r\n' "$1" >&3 && cat <&3"#;
        let mut bash = Command::new("bash");
        bash.uid(65534).current_dir("/").args(["-c", fetch, &server.0.replace(':', "/"), &path]);
        let reply = bash.finish().success();
        assert!(reply.starts_with("HTTP/1.0 403") && reply.contains("came from uid 65534"), "{reply}");
    }
}

#[test]
fn a_chosen_port_must_be_free_but_nodes_share_a_machine_without_choosing() {
    let site = Site::new(&[]);
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    for daemon in ["resourcemanager", "nodemanager"] {
        let key = format!("yarn.{daemon}.webapp.address");
        site.mohair(&[daemon, &format!("-D{key}={}", taken.local_addr().unwrap())]).finish().failure(&[&key]);
    }

    let _daemons = [site.start_manager(), site.start_node("one"), site.start_node("two")];
    site.wait_for_nodes(2);
    let web = Web::of(&site);
    assert!(web.0.ends_with(":8088"));
    for node in web.read("/nodes")["nodes"]["node"].as_array().unwrap() {
        let info = Web(node["nodeHTTPAddress"].as_str().unwrap().to_owned()).get("/ws/v1/node/info").json();
        assert_eq!(info["nodeInfo"]["id"], node["id"]);
    }
}

#[test]
fn a_daemon_whose_containers_run_as_root_opens_no_web_port_beyond_loopback() {
    if !is_root("the rule for root's daemons") {
        return;
    }
    // The address is one reserved for documentation, and is refused before any attempt to listen on it.
    for daemon in ["resourcemanager", "nodemanager"] {
        let key = format!("yarn.{daemon}.webapp.address");
        Site::new(&[(&key, "192.0.2.1:0")])
            .mohair(&[daemon])
            .finish()
            .failure(&[&key, "allow-root-containers"]);
    }
}
