//! `mohair usage`, and the stats behind it as JSON.

use rustix::process::Signal;
use serde_json::Value;

use crate::support::{Run, Site, wait_for};

/// A command that holds 200 MB until the reader of its output has ended.
const HOG: &str = "dd if=/dev/zero bs=200M count=1 iflag=fullblock";
const FORMULA: &str = "=cmd|' calc'!A0\x1b[2J";

fn usage(site: &Site, words: &[&str]) -> String {
    site.mohair(&["usage"]).args(words).finish().success()
}

fn json(site: &Site, words: &[&str]) -> Value {
    serde_json::from_str(&usage(site, &[words, &["--json"]].concat())).unwrap()
}

/// Fetches `path` from the ResourceManager, and returns the status and the body.
fn get(site: &Site, path: &str) -> (u16, Value) {
    let address = site.conf().address("yarn.resourcemanager.webapp.address", 0).unwrap().value;
    let agent: ureq::Agent =
        ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().into();
    let mut reply = agent.get(format!("http://{address}/ws/v1/mohair/{path}")).call().unwrap();
    (reply.status().as_u16(), serde_json::from_slice(&reply.body_mut().read_to_vec().unwrap()).unwrap())
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

fn iso(ms: f64) -> String {
    jiff::Timestamp::from_millisecond(ms as i64).unwrap().to_string()
}

#[test]
fn usage_sizes_the_next_run_and_adds_up_a_period_across_a_restart() {
    let site = Site::new(&[
        ("yarn.scheduler.minimum-allocation-mb", "64"),
        ("yarn.nodemanager.container-monitor.interval-ms", "100"),
    ]);
    let mut manager = site.start_manager();
    let _node = site.start_node("node");
    site.wait_for_nodes(1);
    assert!(usage(&site, &[]).starts_with("No application held a container"));
    let mut roomy =
        site.mohair(&["run", "--memory", "4G", "--vcores", "4", "--name", FORMULA, "--", "sh", "-c"]);
    roomy.arg(format!("{HOG} | (head -c 1 >/dev/null; sleep 2)"));
    roomy.env("HADOOP_USER_NAME", "=ann").finish().success();
    site.run("--memory 64M --name starved", &format!("{HOG} | sleep 600")).failure(&["memory"]);
    let [roomy, starved] = [FORMULA, "starved"].map(|name| site.application_named(name).to_string());
    wait_for("every container to be gone", || {
        (get(&site, "cluster").1["containers"]["allocated"] == 0).then_some(())
    });
    manager.signal(Signal::TERM);
    manager.finish();
    let _manager = site.start_manager();

    let size = &json(&site, &[&roomy])["sizes"][0];
    let peak = number(&size["peakMemoryMb"]);
    let next = number(&size["advice"]["memoryMb"]);
    assert!((200.0..500.0).contains(&peak) && (peak * 1.25..700.0).contains(&next), "{size}");
    let text = usage(&site, &[&roomy]);
    assert!(
        text.contains(&format!("mohair run --memory {next}M --vcores ")) && !text.contains('\x1b'),
        "{text}"
    );
    let text = usage(&site, &[&starved]);
    assert!(text.contains("1 was killed at the limit"), "{text}");
    assert!(number(&json(&site, &[&starved])["sizes"][0]["advice"]["memoryMb"]) >= 128.0);
    let csv = usage(&site, &[&roomy, "--csv"]);
    assert!(csv.contains(r",'=cmd|' calc'!A0\u{1b}[2J,'=ann,root.default,worker,1,0,4096,4096,"), "{csv}");

    let container = &get(&site, &format!("apps/{roomy}")).1["containers"][0];
    let started = number(&container["started"]);
    let ended = number(&container["ended"]);
    let of_ann = |words: &[&str]| {
        let period = json(&site, words);
        let ann = period["users"].as_array().unwrap().iter().find(|row| row["user"] == "=ann");
        ann.map_or(Value::Null, |row| row["hours"]["memory-mb"].clone())
    };
    let is_held_for = |amount: &Value, mb: f64, ms: f64| (number(amount) - mb * ms / 3.6e6).abs() < 1e-6;
    let whole = of_ann(&["--since", "1h"]);
    assert!(is_held_for(&whole["charged"], 4096.0, ended - started), "{whole}");
    assert!(is_held_for(&whole["wasted"], 4096.0 - peak, ended - started), "{whole}");
    let part = of_ann(&["--since", &iso(started + 1000.0), "--until", &iso(started + 1500.0)]);
    assert!(is_held_for(&part["charged"], 4096.0, 500.0), "{part}");
    assert_eq!(of_ann(&["--since", &iso(ended)]), Value::Null);
    let csv = usage(&site, &["--csv"]);
    assert!(
        csv.starts_with("user,queue,applications,memory_gb_hours_asked,")
            && csv.contains("\n'=ann,root.default,1,"),
        "{csv}"
    );
    let text = usage(&site, &[]);
    assert!(text.contains("\n=ann ") && text.contains("\nroot.default "), "{text}");

    site.mohair(&["usage", "--since", "yesterday"]).finish().failure(&["--since", "such as 12h"]);
    site.mohair(&["usage", "--since", "1h", "--until", "2h"]).finish().failure(&["later than --until"]);
    site.mohair(&["usage", "application_1_0001"]).finish().failure(&["application_1_0001"]);
    let statuses = [
        "nothing",
        "apps/application_1_0001",
        "nodes/a:1/containers",
        "apps/x",
        "usage?from=x",
        "usage?from=2&to=1",
    ];
    assert_eq!(statuses.map(|path| get(&site, path).0), [404, 404, 404, 400, 400, 400]);
    assert_eq!(get(&site, &format!("usage?from={}&to={}", i64::MIN, i64::MAX)).1["total"]["applications"], 2);
}

#[test]
fn only_those_who_may_view_an_application_see_its_figures() {
    let site = Site::new(&[
        ("yarn.acl.enable", "true"),
        ("yarn.admin.acl", "boss"),
        ("yarn.scheduler.capacity.root.acl_administer_queue", " "),
    ]);
    let _manager = site.start_manager();
    let _node = site.start_node("node");
    let _job =
        site.script("--name secret --memory 100M", "exec sleep 600").env("HADOOP_USER_NAME", "ann").start();
    let id = site.application_named("secret").to_string();
    let read = |user: &str, path: &str| get(&site, &format!("{path}?user.name={user}"));
    let app = wait_for("its use", || {
        Some(read("ann", "apps").1[0].take()).filter(|app| app["load"]["memory-mb"]["measured"] == 1024.0)
    });
    let rounding = "100 MB asked, 1 GB charged: yarn.scheduler.minimum-allocation-mb (default) raises each to at least 1 GB";
    assert_eq!(app["notes"][0]["text"], rounding);

    let node = format!("nodes/{}/containers", read("eve", "nodes").1[0]["id"].as_str().unwrap());
    for (user, may_view) in [("ann", true), ("boss", true), ("eve", false)] {
        let listed = read(user, "apps").1[0].take();
        assert_eq!(
            (listed["name"].as_str(), listed["load"].is_object()),
            (Some("secret"), may_view),
            "{user}"
        );
        assert_eq!(read(user, &format!("apps/{id}")).0, if may_view { 200 } else { 403 }, "{user}");
        assert_eq!(read(user, &node).1.as_array().unwrap().len(), usize::from(may_view), "{user}");
        assert_eq!(read(user, "usage").1["total"]["applications"], u64::from(may_view), "{user}");
    }
    site.mohair(&["usage", &id]).env("HADOOP_USER_NAME", "eve").finish().failure(&["eve"]);
}
