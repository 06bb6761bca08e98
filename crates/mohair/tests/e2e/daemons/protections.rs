//! A protection that the settings ask for is given, or the daemon does not start.

use crate::support::{Cluster, Run, Site};
use crate::web::Web;

/// The web ports of the ResourceManager and of the node.
fn web_ports(cluster: &Cluster) -> [Web; 2] {
    let manager = cluster.conf().address("yarn.resourcemanager.webapp.address", 0).unwrap().value;
    let node = cluster.query(async |client| client.nodes().await).remove(0);
    [Web(manager.to_string()), Web(node.http_address().to_owned())]
}

#[test]
fn a_protection_that_cannot_be_given_stops_both_daemons() {
    for (file, key, value) in [
        ("core-site.xml", "hadoop.rpc.protection", "privacy"),
        ("core-site.xml", "hadoop.zk.ssl.enabled", "true"),
        ("core-site.xml", "hadoop.security.instrumentation.requires.admin", "true"),
        ("core-site.xml", "hadoop.http.authentication.simple.anonymous.allowed", "flase"),
        ("core-site.xml", "yarn.resourcemanager.zk-state-store.root-node.acl", "sasl:rm:rwcda"),
        ("core-site.xml", "yarn.nodemanager.runtime.linux.sandbox-mode", "enforcing"),
        ("core-site.xml", "yarn.authorization-provider", "com.example.Authorizer"),
        ("mapred-site.xml", "mapreduce.shuffle.ssl.enabled", "true"),
    ] {
        let site = Site::new(&[]);
        site.write_settings(file, &[(key, value)]);
        for daemon in ["resourcemanager", "nodemanager"] {
            site.mohair(&[daemon]).finish().failure(&[key, &format!("{file}:4")]);
        }
    }
}

#[test]
fn without_anonymous_access_every_web_port_wants_a_name_and_the_commands_give_one() {
    let cluster = Cluster::up("-Dhadoop.http.authentication.simple.anonymous.allowed=false");
    for (web, root) in web_ports(&cluster).iter().zip(["/ws/v1/cluster/info", "/ws/v1/node/info"]) {
        for path in [root, "/metrics", "/", "/metrics?user.name="] {
            let reply = web.get(path);
            assert_eq!((reply.status, reply.header("www-authenticate")), (401, Some("PseudoAuth")), "{path}");
        }
        let named = web.get(&format!("{root}?user.name=ann"));
        let cookie = format!("Cookie: {}", named.header("set-cookie").unwrap().split(';').next().unwrap());
        assert_eq!([named.status, web.send("GET", "/metrics", &[&cookie], "").status], [200, 200]);
    }

    let mut job = cluster.script("--name named", "echo the-output; exec sleep 600").start();
    job.wait_for_line("the-output");
    let id = cluster.application_named("named").to_string();
    assert!(cluster.mohair(&["logs", &id]).finish().success().contains("the-output"));
}

#[test]
fn the_guards_against_forged_requests_and_framing_are_given() {
    let cluster = Cluster::up(
        "-Dyarn.resourcemanager.webapp.rest-csrf.enabled=true -Dyarn.nodemanager.webapp.rest-csrf.enabled=true \
         -Dyarn.nodemanager.webapp.rest-csrf.methods-to-ignore=HEAD \
         -Dyarn.nodemanager.webapp.xfs-filter.xframe-options=DENY",
    );
    let [manager, node] = web_ports(&cluster);
    let browser = "User-Agent: Mozilla/5.0";
    let proof = "X-XSRF-Header: 1";
    for (web, method, path, frames) in [
        (manager, "POST", "/ws/v1/cluster/apps/new-application", "SAMEORIGIN"),
        (node, "GET", "/ws/v1/node/info", "DENY"),
    ] {
        let replies =
            [&[browser][..], &[browser, proof], &[]].map(|headers| web.send(method, path, headers, ""));
        assert_eq!(replies.each_ref().map(|reply| reply.status), [400, 200, 200], "{path}");
        assert_eq!(replies[1].header("x-frame-options"), Some(frames));
    }
}
