//! Containers' logs on a node's web port.

use std::fs;

use serde_json::json;

use super::Web;
use crate::support::Cluster;

#[test]
fn logs_are_served_in_part_or_whole_as_text_and_after_the_end() {
    let cluster = Cluster::up("");
    let web = Web::of(&cluster);
    let secret = cluster.path().join("secret");
    fs::write(&secret, "hidden").unwrap();
    let command = format!(
        "cd <LOG_DIR>; seq 500000 >long; printf '<script>\\033' >stdout; ln -s {} link; mkfifo pipe; touch up; exec sleep 600",
        secret.display()
    );
    let id = web.submit(&command, &json!({}));
    let (node, container) = web.master_with_log(id, "up");
    let framed = |rest: &str| node.get(&format!("/ws/v1/node/containers/{container}/logs/{rest}"));
    let bare =
        |rest: &str| node.get(&format!("/ws/v1/mohair/containers/{container}/logs/{rest}")).expect(200);
    let page = |rest: &str| node.get(&format!("/node/containerlogs/{container}/ann{rest}")).expect(200).body;

    let long: String = (1..=500_000).map(|number| format!("{number}\n")).collect();
    assert!(bare("long").body == long);
    assert_eq!([bare("long?start=-7").body, bare("long?start=99999999").body], ["500000\n", ""]);
    assert_eq!(bare("stdout").header("X-Content-Type-Options"), Some("nosniff"));
    assert!(
        framed("long?size=4")
            .body
            .contains("LogContents:\n1\n2\nEnd of LogType:long.This log file belongs to a running")
    );
    assert!(
        framed("long?size=-7")
            .body
            .contains(&format!("LogLength:{}\nLogContents:\n500000\nEnd of", long.len()))
    );
    for name in ["link", "pipe", "missing", "..%2F..%2F..%2F..%2F..%2Fsecret", "%2E%2E", "%00"] {
        framed(name).refusal(404, "has no log");
    }

    assert!(page("").contains("/stdout?start=-"));
    assert!(page("/stdout?start=-4096").contains("<pre>&lt;script&gt;\\u{1b}</pre>"));
    let first = page("/long?start=0");
    assert!(
        first.contains("<pre>1\n2\n")
            && first.contains("long?start=1048576\">Later")
            && first.len() < long.len()
    );

    cluster.query(async |client| client.kill(id, None).await);
    crate::support::wait_for("the node to forget it", || {
        (node.get(&format!("/ws/v1/node/apps/{id}")).status == 404).then_some(())
    });
    assert_eq!(bare("stdout").body, "<script>\u{1b}");
    let listed = node.get(&format!("/ws/v1/mohair/apps/{id}/containers")).json();
    assert_eq!(listed, json!({"containers": {"container": [{"id": container.to_string()}]}}));
}
