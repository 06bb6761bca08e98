//! `/metrics` on both daemons, as promtool and a real Prometheus see them, and what is shipped for them.

use std::fs;
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;

use regex_lite::Regex;
use serde_json::{Value, json};

use super::Web;
use crate::support::{Cluster, Run, Site, has_programs, own_loopback_address, repository, wait_for};

const QUEUES: [(&str, &str); 7] = [
    ("yarn.scheduler.capacity.root.queues", "team"),
    ("yarn.scheduler.capacity.root.team.capacity", "100"),
    ("yarn.scheduler.capacity.root.team.queues", "batch"),
    ("yarn.scheduler.capacity.root.team.batch.capacity", "100"),
    ("yarn.scheduler.capacity.root.team.batch.user-limit-factor", "-1"),
    ("yarn.scheduler.capacity.maximum-am-resource-percent", "1"),
    (
        "yarn.scheduler.capacity.resource-calculator",
        "org.apache.hadoop.yarn.util.resource.DominantResourceCalculator",
    ),
];
const BATCH: &str = r#"queue="root.team.batch""#;
const MIB: f64 = (1 << 20) as f64;

struct Scrape(String);

impl Scrape {
    fn of(server: &Web) -> Self {
        Self(server.get("/metrics").expect(200).body)
    }

    /// The sum of the samples of `name` that have `labels`.
    fn sum(&self, name: &str, labels: &[&str]) -> Option<f64> {
        let samples = self
            .0
            .lines()
            .filter(|line| line.strip_prefix(name).is_some_and(|rest| rest.starts_with(['{', ' '])));
        let chosen = samples.filter(|line| labels.iter().all(|label| line.contains(label)));
        chosen
            .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .reduce(|sum, value| sum + value)
    }

    #[track_caller]
    fn has(&self, expected: &[(&str, &[&str], f64)]) {
        for &(name, labels, value) in expected {
            assert_eq!(self.sum(name, labels), Some(value), "{name} {labels:?} in\n{}", self.0);
        }
    }

    #[track_caller]
    fn is_accepted(&self, site: &Site) {
        let file = site.path().join("scrape");
        fs::write(&file, &self.0).unwrap();
        Command::new("sh").args(["-c", r#"promtool check metrics <"$0""#]).arg(file).finish().success();
    }
}

fn shipped(name: &str) -> PathBuf {
    repository().join("packaging/monitoring").join(name)
}

fn only_node(manager: &Web) -> Web {
    Web(manager.read("/nodes")["nodes"]["node"][0]["nodeHTTPAddress"].as_str().unwrap().to_owned())
}

#[test]
fn both_daemons_count_what_happens_and_the_dashboard_can_show_it() {
    if !has_programs(&["prometheus", "promtool"]) {
        return;
    }
    // Some metrics exist only with log aggregation.
    let store = crate::support::public_dir();
    let flags = format!(
        "--node-resources memory-mb=5120,vcores=4,slots=3 -D yarn.nodemanager.container-monitor.interval-ms=100 \
         -D yarn.log-aggregation-enable=true -D yarn.nodemanager.remote-app-log-dir={}",
        store.path().display()
    );
    let cluster = Cluster::up_with(&flags, |site| site.write_settings("capacity-scheduler.xml", &QUEUES));
    let manager = Web::of(&cluster);
    let node = only_node(&manager);
    cluster.run("--queue batch -n 2", "true").success();
    cluster.run("--queue batch", "exit 3").failure(&[]);
    cluster.run("--queue unheard-of", "true").failure(&[]);
    let (prometheus, _server) = start_prometheus(&cluster, &manager, &node);

    // Two containers fit. Whichever removes the file ends, and makes room for the next.
    let hold = format!("until rm {}/go 2>/dev/null; do sleep 0.1; done", cluster.path().display());
    let _job = cluster.script("--queue batch -n 1000 --memory 1500M --resources slots=1", &hold).start();
    let once = |server, name: &str, labels: &[&str], least: f64| {
        wait_for(name, || Some(Scrape::of(server)).filter(|scrape| scrape.sum(name, labels) >= Some(least)))
    };
    let scrape = once(&manager, "mohair_queue_measured_memory_bytes", &[BATCH], 4096.0 * MIB);
    scrape.is_accepted(&cluster);
    scrape.has(&[
        ("mohair_manager_active", &[], 1.0),
        ("mohair_queue_asked_memory_bytes", &[BATCH, r#"leaf="true""#], 3000.0 * MIB),
        ("mohair_queue_charged_memory_bytes", &[r#"queue="root.team""#], 4096.0 * MIB),
        ("mohair_queue_pending_vcores", &[r#"queue="root""#], 998.0),
        ("mohair_queue_charged_resources", &[BATCH, r#"resource="slots""#], 2.0),
        ("mohair_queue_waiting_applications", &[BATCH], 1.0),
        ("mohair_queue_container_exits_total", &[BATCH, r#"cause="succeeded""#], 2.0),
        ("mohair_cluster_container_exits_total", &[r#"cause="failed""#], 1.0),
        ("mohair_queue_ended_applications_total", &[BATCH, r#"result="failed""#], 1.0),
        ("mohair_queue_admitted_applications_total", &[], 3.0),
        ("mohair_cluster_rejected_applications_total", &[], 1.0),
        ("mohair_queue_grant_wait_seconds_count", &[BATCH, r#"kind="worker""#], 5.0),
        ("mohair_cluster_node_asked_memory_bytes", &[], 3000.0 * MIB),
        ("mohair_cluster_node_state", &[r#"state="running""#], 1.0),
        ("mohair_manager_store_failures_total", &[], 0.0),
    ]);
    for name in ["mohair_queue_used_memory_bytes", "mohair_manager_core_wait_seconds_sum"] {
        assert!(scrape.sum(name, &[]) > Some(0.0), "{name}");
    }
    assert!(!scrape.0.contains("unheard-of"));

    let of_node = once(&node, "mohair_node_used_memory_bytes", &[], 1.0);
    of_node.is_accepted(&cluster);
    of_node.has(&[
        ("mohair_node_capacity_resources", &[], 3.0),
        ("mohair_node_asked_memory_bytes", &[], 3000.0 * MIB),
        ("mohair_node_charged_memory_bytes", &[], 4096.0 * MIB),
        ("mohair_node_containers", &[r#"state="running""#], 2.0),
        ("mohair_node_container_exits_total", &[r#"cause="failed""#], 1.0),
        ("mohair_node_launch_seconds_count", &[], 5.0),
        ("mohair_node_healthy", &[], 1.0),
    ]);
    once(&node, "mohair_node_used_cpu_seconds_total", &[], 0.001);

    // The third container has waited at least since the first was measured.
    let end_one = || fs::write(cluster.path().join("go"), "").unwrap();
    end_one();
    let later = once(&manager, "mohair_queue_grant_wait_seconds_count", &[], 6.0);
    let waited = |scrape: &Scrape| scrape.sum("mohair_queue_grant_wait_seconds_sum", &[]).unwrap();
    assert!(waited(&later) - waited(&scrape) >= 0.1, "{}", later.0);

    check_names(&(later.0 + &of_node.0));
    check_dashboard(&prometheus, end_one);
}

fn start_prometheus(site: &Site, manager: &Web, node: &Web) -> (Web, crate::support::Running) {
    let job = |name, Web(target): &Web| json!({"job_name": name, "static_configs": [{"targets": [target]}]});
    let settings = json!({
        "global": {"scrape_interval": "1s"},
        "rule_files": [shipped("alerts.yml")],
        "scrape_configs": [job("mohair", manager), job("mohair-nodes", node)],
    });
    fs::write(site.path().join("prometheus.yml"), settings.to_string()).unwrap();
    let address = format!("{}:9090", own_loopback_address());
    let mut command = Command::new("prometheus");
    command.args([
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        "--web.listen-address",
        &address,
    ]);
    let mut server = command.current_dir(site.path()).start();
    wait_for("Prometheus", || {
        server.assert_running();
        TcpStream::connect(&address).ok()
    });
    (Web(address), server)
}

/// Checks that the rules and the dashboard name only metrics that exist, and that the manual names each that
/// does.
fn check_names(scraped: &str) {
    let pattern = Regex::new(r"\b(mohair|process)_[a-z_]+").unwrap();
    for file in ["alerts.yml", "dashboard.json"] {
        let text = fs::read_to_string(shipped(file)).unwrap();
        assert!(pattern.is_match(&text));
        for name in pattern.find_iter(&text).map(|found| found.as_str().trim_end_matches("_bucket")) {
            assert!(scraped.contains(&format!("# TYPE {name} ")), "{file} uses {name}");
        }
    }
    let manual = fs::read_to_string(repository().join("docs/monitoring.md")).unwrap();
    for name in scraped.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        let stem = ["_memory_bytes", "_vcores", "_resources"].iter().find_map(|unit| name.strip_suffix(unit));
        let is_listed = manual.contains(&format!("`{name}`"))
            || stem.is_some_and(|stem| manual.contains(&format!("`{stem}_*`")));
        assert!(is_listed, "the manual lacks {name}");
    }
}

/// Checks that each of the dashboard's queries gives a series. `stir` moves the counters, for the queries
/// that show only what has changed.
fn check_dashboard(prometheus: &Web, stir: impl Fn()) {
    let dashboard: Value = serde_json::from_slice(&fs::read(shipped("dashboard.json")).unwrap()).unwrap();
    let targets =
        dashboard["panels"].as_array().unwrap().iter().filter_map(|panel| panel["targets"].as_array());
    let queries: Vec<_> = targets.flatten().map(|target| target["expr"].as_str().unwrap()).collect();
    assert!(queries.len() > 20);
    wait_for("Prometheus to be ready", || (prometheus.get("/-/ready").status == 200).then_some(()));
    for query in queries {
        let query =
            query.replace("$job", "mohair").replace("$queue", ".*").replace("$__rate_interval", "10m");
        let path = format!(
            "/api/v1/query?query={}",
            query.bytes().map(|byte| format!("%{byte:02x}")).collect::<String>()
        );
        wait_for(&query, || {
            let has_series = prometheus.get(&path).expect(200).json()["data"]["result"][0].is_object();
            if !has_series && query.contains("rate(") {
                stir();
            }
            has_series.then_some(())
        });
    }
}

#[test]
fn each_alert_fires_for_the_sick_and_not_for_the_well() {
    if !has_programs(&["promtool"]) {
        return;
    }
    Command::new("promtool")
        .args(["check", "rules", "--lint-fatal"])
        .arg(shipped("alerts.yml"))
        .finish()
        .success();
    Command::new("promtool").args(["test", "rules"]).arg(shipped("alerts.test.yml")).finish().success();
    let [rules, tests] =
        ["alerts.yml", "alerts.test.yml"].map(|name| fs::read_to_string(shipped(name)).unwrap());
    for alert in rules.lines().filter_map(|line| line.split_once("- alert: ")) {
        assert!(tests.contains(alert.1), "{} has no test", alert.1);
    }
}

#[test]
fn the_name_of_a_queue_that_a_user_made_stays_text() {
    if !has_programs(&["promtool"]) {
        return;
    }
    let site = Site::new(&[super::jmx::FAIR]);
    let _manager = site.start_manager();
    let _node = site.start_node("node");
    site.mohair(&["run", "--queue", "a\"}\\,=é", "--", "true"]).finish().success();
    let manager = Web::of(&site);
    let scrape = Scrape::of(&manager);
    scrape.is_accepted(&site);
    scrape.has(&[("mohair_queue_admitted_applications_total", &[r#"queue="root.a\"}\\,=é""#], 1.0)]);
    assert!(scrape.sum("mohair_manager_store_commit_seconds_count", &[]) >= Some(1.0));

    let reply = manager.get("/jmx?qry=Hadoop:name=QueueMetrics,q1=a*,*").expect(200);
    assert_eq!(reply.json()["beans"][0]["tag.Queue"], "root.a\"}\\,=é");
}
