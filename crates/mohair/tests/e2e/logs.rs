//! `mohair logs`.

use std::fs;

use serde_json::Value;

use crate::support::{Cluster, Finished, Run};

fn logs(cluster: &Cluster, flags: &str) -> Finished {
    cluster.mohair(&["logs"]).args(flags.split_whitespace()).finish()
}

/// The value of `field` in each line.
fn fields(lines: &str, field: &str) -> Vec<String> {
    let read = |line| serde_json::from_str::<Value>(line).unwrap()[field].as_str().unwrap().to_owned();
    lines.lines().map(read).collect()
}

#[test]
fn without_aggregation_logs_come_from_the_nodes() {
    let cluster = Cluster::up("--nodes 2");
    let script = "seq 3; echo oh >&2; printf odd > \"$LOG_DIRS/a b?%\"";
    cluster.run("--name job -n 2 --node-limit containers=1", script).success();
    let id = cluster.application_named("job");
    let all = logs(&cluster, &format!("-applicationId {id}")).success();
    for text in
        ["LogLength:6\nLogContents:\n1\n2\n3\nEnd of LogType:stdout", "LogType:a b?%\nLogLast", "\noh\n"]
    {
        assert_eq!(all.matches(text).count(), 2, "{text:?} in {all}");
    }

    let listed = logs(&cluster, &format!("{id} -show_application_log_info --json")).success();
    let containers = fields(&listed, "container");
    let nodes = fields(&listed, "node");
    assert!(containers.len() == 2 && nodes[0] != nodes[1], "{listed}");
    let container = &containers[1];
    let node = &nodes[1];
    let text = |flags: &str| fields(&logs(&cluster, &format!("--json {flags}")).success(), "text");
    assert_eq!(text(&format!("-containerId {container} -log_files stdout")), ["1\n", "2\n", "3\n"]);
    assert_eq!(text(&format!("{id} -nodeAddress {node} -log_files stdout,stderr -size -2")), ["h\n", "3\n"]);
    assert_eq!(text(&format!("{container} -log_files_pattern ^a -size 2")), ["od"]);

    let out = cluster.path().join("out");
    assert_eq!(logs(&cluster, &format!("{id} -out {}", out.display())).success(), "");
    let saved = fs::read_to_string(out.join(node.replace(':', "_")).join(container)).unwrap();
    assert_eq!(saved, logs(&cluster, container).success());

    for (flags, complaint) in [
        (String::new(), "name an application"),
        (format!("{id} -log_files absent"), "found no such logs"),
        (format!("{id} -size_limit_mb 0"), "-size_limit_mb"),
        (format!("{id} -am 0"), "ALL, -1 or a number"),
        (format!("application_1_0001 -containerId {container}"), "is not one of"),
        ("application_1_0001".to_owned(), "found no such logs"),
    ] {
        let flags = format!("-Dyarn.nodemanager.remote-app-log-dir={} {flags}", out.display());
        assert_eq!(logs(&cluster, &flags).failure(&[complaint]).code, 255);
    }
}

#[test]
fn following_prints_each_line_once_until_the_end() {
    for aggregates in [false, true] {
        let store = tempfile::tempdir().unwrap();
        let root = format!("-Dyarn.nodemanager.remote-app-log-dir={}", store.path().display());
        let cluster = Cluster::up(&format!("-Dyarn.log-aggregation-enable={aggregates} {root}"));
        let gate = cluster.path().join("gate");
        let script = format!(
            "printf 'one\\ntw'; until [ -e {} ]; do sleep 0.05; done; printf 'o\\nend'",
            gate.display()
        );
        let id = cluster.run("--detach --memory 64M --vcores 0.1", &script).success();
        let id = id.trim();
        let mut follower = cluster.mohair(&["logs", id, "-follow", "-log_files", "stdout", "--json"]).start();
        follower.wait_for_line("one");

        let running = logs(&cluster, &format!("{id} -show_application_log_info")).success();
        assert!(
            running.starts_with("Application State: Running.\n") && running.lines().count() == 3,
            "{running}"
        );
        let masters = fields(
            &logs(&cluster, &format!("{id} -am -1 -show_application_log_info --json")).success(),
            "container",
        );
        assert!(masters.len() == 1 && masters[0].ends_with("_000001"), "{masters:?}");

        fs::write(gate, "").unwrap();
        let printed = follower.finish().success();
        let of_task: Vec<_> = printed.lines().filter(|line| !line.contains(&masters[0])).collect();
        assert_eq!(fields(&of_task.join("\n"), "text"), ["one\n", "two\n", "end"]);
    }
}
