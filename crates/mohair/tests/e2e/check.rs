//! `mohair check`.

use std::fs;
use std::path::Path;

use mohair_conf::to_xml;
use serde_json::{Value, json};

use crate::support::{Run, announce_skip, mohair, repository};

fn check_json(dir: &Path) -> (i32, Value) {
    let finished = mohair().args(["check", "--json"]).arg(dir).finish();
    (finished.code, serde_json::from_str(&finished.stdout).unwrap())
}

fn queues(settings: &[(&str, &str)]) -> tempfile::TempDir {
    let dir = tempfile::tempdir().unwrap();
    let pairs = settings.iter().map(|(key, value)| (format!("yarn.scheduler.capacity.root.{key}"), value));
    fs::write(dir.path().join("capacity-scheduler.xml"), to_xml(pairs)).unwrap();
    dir
}

#[test]
fn warnings_exit_0_and_the_tree_shows_effective_limits() {
    let dir = queues(&[
        ("queues", "etl,web"),
        ("etl.capacity", "40"),
        ("etl.maximum-capacity", "80"),
        ("web.capacity", "60"),
        ("web.queues", "api"),
        ("web.api.capacity", "1w"),
        ("web.api.maximum-capacity", "[memory=4096,vcores=4]"),
    ]);
    let text = mohair().arg("check").env("HADOOP_CONF_DIR", dir.path()).finish().success();
    assert!(
        text.contains("capacity-scheduler.xml:12: warning: ") && text.contains("no single user"),
        "{text}"
    );
    let words = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(words(&text).contains("root.etl 40% 80% 40% 8% fifo"), "{text}");

    let sized = mohair().args(["check", "--cluster", "memory-mb=100G"]).arg(dir.path()).finish().success();
    assert!(words(&sized).contains("root.etl 40 GB 80 GB 40 GB"), "{sized}");

    let (_, report) = check_json(dir.path());
    assert_eq!(report["queues"][1]["guarantee"], json!({"memory-mb": {"percent": 40.0}}));
    assert_eq!(report["queues"][3]["maximum"], json!({"memory-mb": {"amount": 4096}}));
}

#[test]
fn errors_of_the_queues_and_of_both_daemons_come_in_one_run() {
    let dir = queues(&[("queues", "a"), ("a.capacity", "90")]);
    let site = [
        ("yarn.resourcemanager.admin.address", "rm:port"),
        ("yarn.nodemanager.vmem-check-enabled", "false"),
        ("yarn.nodemanager.log.retain-seconds", "3h"),
        ("hadoop.tmp.dir", "/var/lib/mohair"),
    ];
    fs::write(dir.path().join("yarn-site.xml"), to_xml(site)).unwrap();
    let (code, report) = check_json(dir.path());
    let place = |finding: &Value| format!("{} {}", finding["key"].as_str().unwrap(), finding["line"]);
    let places: Vec<_> = report["findings"].as_array().unwrap().iter().map(place).collect();
    let expected = [
        "yarn.scheduler.capacity.root.a.capacity 8",
        "yarn.resourcemanager.admin.address 4",
        "yarn.nodemanager.log.retain-seconds 12",
    ];
    assert_eq!((code, &report["errors"], places), (1, &json!(3), expected.map(String::from).into()));
}

#[test]
fn names_cannot_drive_the_terminal() {
    let text = mohair().args(["check", "-D", "yarn.\x1b[2J=1"]).finish().success();
    assert!(text.contains("unknown key") && !text.contains('\x1b'), "{text}");
}

/// Checks a directory that holds only the file `name`. It must have an error exactly if Hadoop rejects it,
/// except that a protection which Mohair cannot give is an error in any file. Returns the exit code.
#[track_caller]
fn assert_verdict(case: &str, name: &str, contents: impl AsRef<[u8]>, hadoop_rejects: bool) -> i32 {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join(name), contents).unwrap();
    let (code, report) = check_json(dir.path());
    let findings = report["findings"].as_array().unwrap().iter();
    let errors =
        findings.filter(|finding| finding["severity"] == "error").map(|error| error["message"].to_string());
    let (protections, others): (Vec<_>, Vec<_>) =
        errors.partition(|text| text.contains("which Mohair cannot give"));
    assert_eq!(!others.is_empty(), hadoop_rejects, "{case}: {others:?}");
    assert_eq!(code, i32::from(others.len() + protections.len() > 0), "{case}");
    code
}

/// Hadoop's verdicts on these queue settings are among those recorded in `crates/conf/tests/verdicts.txt`.
#[test]
fn verdicts_on_our_own_files_agree_with_hadoops() {
    let capacity_cases = [
        ("a.maximum-capacity", "130", false),
        ("a.state", "stopped", false),
        ("a.state", "DRAINING", true),
        ("a.maximum-capacity", "70%", true),
        ("a.user-limit-factor", "x", true),
    ];
    for (key, value, hadoop_rejects) in capacity_cases {
        let settings = [("queues", "a,b"), ("a.capacity", "50"), ("b.capacity", "50"), (key, value)];
        let file =
            to_xml(settings.map(|(key, value)| (format!("yarn.scheduler.capacity.root.{key}"), value)));
        assert_verdict(&format!("{key}={value}"), "capacity-scheduler.xml", file, hadoop_rejects);
    }

    let fair_cases = [
        ("2 VCORES, 1024 MB", false),
        ("50 % cpu, 25 % memory", false),
        ("1024 mb", true),
        ("50% cpu", true),
    ];
    for (maximum, hadoop_rejects) in fair_cases {
        let file = format!(
            "<allocations><queue name='a'><maxResources>{maximum}</maxResources></queue></allocations>"
        );
        assert_verdict(maximum, "fair-scheduler.xml", file, hadoop_rejects);
    }

    assert_verdict("a file cut short", "yarn-site.xml", "<configuration><property>", true);
    let kerberos = to_xml([("hadoop.security.authentication", "kerberos")]);
    assert_eq!(assert_verdict("Kerberos", "core-site.xml", kerberos, false), 1);
}

#[test]
fn verdicts_on_public_files_agree_with_hadoops() {
    let configs = repository().join("../shared/configs");
    let Ok(sources) = fs::read_to_string(configs.join("SOURCES.tsv")) else {
        return announce_skip("the sample files in ../shared/configs are absent");
    };
    let rows: Vec<_> = sources.lines().skip(1).filter(|row| !row.starts_with("nvidia-smi")).collect();
    assert!(!rows.is_empty(), "SOURCES.tsv lists no configuration file");
    for row in rows {
        let file = row.split('\t').next().unwrap();
        let hadoop_rejects = row.rsplit('\t').next().unwrap().starts_with("rejects");
        let name = format!("{}.{}", file.split('/').next().unwrap(), file.rsplit('.').next().unwrap());
        assert_verdict(file, &name, fs::read(configs.join(file)).unwrap(), hadoop_rejects);
    }
}
