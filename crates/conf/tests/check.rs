//! The findings of `check`, on the tests' own files and on other people's.

mod common;

use std::fs;
use std::path::Path;

use mohair_conf::{Conf, Findings, Severity, check, check_dir, to_xml};

const FAIR: (&str, &str) = (
    "yarn.resourcemanager.scheduler.class",
    "org.apache.hadoop.yarn.server.resourcemanager.scheduler.fair.FairScheduler",
);

fn in_dir(files: &[(&str, &str)]) -> Findings {
    let dir = tempfile::tempdir().unwrap();
    for (name, text) in files {
        fs::write(dir.path().join(name), text).unwrap();
    }
    check_dir(Some(dir.path()), &[]).findings
}

/// The findings for `pairs`, laid over two sound queues. `CS.` stands for the Capacity prefix.
fn with_queues(pairs: &[(&str, &str)]) -> Findings {
    let queues =
        [("CS.root.queues", "etl,web"), ("CS.root.etl.capacity", "50"), ("CS.root.web.capacity", "50")];
    let pairs = queues
        .iter()
        .chain(pairs)
        .map(|(key, value)| (key.replace("CS.", "yarn.scheduler.capacity."), value));
    check(&Conf::from_pairs(pairs)).findings
}

#[track_caller]
fn assert_has(findings: &Findings, severity: Severity, text: &str) {
    let is_match =
        |finding: &mohair_conf::Finding| finding.severity == severity && finding.to_string().contains(text);
    assert!(findings.iter().any(is_match), "no {severity} with {text:?} in:\n{findings}");
}

#[test]
fn other_programs_keys_and_features_that_are_off_are_not_noise() {
    let findings = with_queues(&[
        ("yarn.application.classpath", "/x"),
        ("yarn.app.mapreduce.am.resource.mb", "1"),
        ("yarn.timeline-service.hostname", "h"),
        ("dfs.umaskmode", "022"),
        ("hadoop.proxyuser.oozie.hosts", "*"),
        ("yarn.resourcemanager.ha.enabled", "false"),
        ("yarn.http.policy", "HTTP_ONLY"),
        ("master_host", "h"),
        ("yarn.resourcemanager.hostname", "${master_host}"),
        ("CS.root.*.auto-queue-creation-v2.template.capacity", "2w"),
    ]);
    assert_eq!(findings.to_string(), "");
}

#[test]
fn each_mistake_gets_one_warning_with_its_fix() {
    for (key, value, expected) in [
        ("yarn.nodemanager.resource.menory-mb", "1", "did you mean yarn.nodemanager.resource.memory-mb?"),
        ("yran.acl.enable", "true", "did you mean yarn.acl.enable?"),
        ("hadoop.security.authentcation", "kerberos", "did you mean hadoop.security.authentication?"),
        ("yarn.schedres.minimum-allocation-mb", "1", "did you mean yarn.scheduler.minimum-allocation-mb?"),
        (
            "yarn.nodemanager.resource.gpu.allowed-gpu-devices",
            "auto",
            "resource-plugins.gpu.allowed-gpu-devices?",
        ),
        ("mohair.scheduler.placment", "pack", "did you mean mohair.scheduler.placement?"),
        ("net.topology.node.switch.mapping.impl", "com.example.Racks", "every host is in one rack"),
        (
            "CS.root.etl.maximum-capacity",
            "80",
            "holds each to 62% of it; set yarn.scheduler.capacity.root.etl.user-limit-factor to 1.6,",
        ),
        ("yarn.admin.acl", "\n  ann,bo\n", "read as groups"),
        ("yarn.made.up", "1", "unknown key"),
        (
            "CS.etl.user-limit-factor",
            "2",
            "with root.; did you mean yarn.scheduler.capacity.root.etl.user-limit-factor?",
        ),
        (
            "CS.root.etl.maximun-capacity",
            "90",
            "did you mean yarn.scheduler.capacity.root.etl.maximum-capacity?",
        ),
        ("CS.root.elt.state", "STOPPED", "there is no queue root.elt; did you mean root.etl?"),
        ("CS.root.etl.leaf-queue-template.capcity", "1", "root.etl.leaf-queue-template.capacity?"),
        ("CS.maximum-aplications", "1", "did you mean yarn.scheduler.capacity.maximum-applications?"),
        (
            "yarn.scheduler.capcity.root.etl.state",
            "STOPPED",
            "did you mean yarn.scheduler.capacity.root.etl.state?",
        ),
        ("CS.root.user-limit-factor", "2", "no effect on a parent"),
        ("CS.maximum-am-resource-percent", "50", "write 0.5 for 50%"),
        ("CS.root.etl.acl_submit_applications", "ann", "set yarn.acl.enable to true"),
        ("CS.root.etl.acl_submit_jobs", "ann", "dead key"),
        ("yarn.acl.enable", "yes", "counts as false"),
        ("yarn.nodemanager.local-dirs", "${disk}/local", "the variable \"disk\" has no value"),
        ("yarn.nodemanager.pmem-check-enabled", "false", "lifts each container's memory limit"),
        ("yarn.nodemanager.resource.cpu-vcores", "4", "DominantResourceCalculator"),
        ("yarn.nodemanager.resource-type.disk", "4", "list it in yarn.resource-types"),
        ("yarn.timeline-service.enabled", "true", "does not have the timeline server"),
        ("yarn.scheduler.fair.preemption", "true", "only the FairScheduler reads this"),
        ("topology.script.number.args", "5", "write net.topology.script.number.args"),
    ] {
        let findings = with_queues(&[(key, value)]);
        assert_has(&findings, Severity::Warning, expected);
        assert_eq!(findings.iter().count(), 1, "{findings}");
    }
}

#[test]
fn a_leafs_acl_needs_a_closed_root() {
    let leaf = [("yarn.acl.enable", "true"), ("CS.root.etl.acl_submit_applications", "ann")];
    assert_has(&with_queues(&leaf), Severity::Warning, "keeps nobody out");
    assert_eq!(with_queues(&[leaf[0], leaf[1], ("CS.root.acl_submit_applications", " ")]).to_string(), "");
}

#[test]
fn protections_that_cannot_be_given_are_errors() {
    assert_has(&with_queues(&[("hadoop.security.authentication", "Kerberos")]), Severity::Error, "Kerberos");
    assert_has(&with_queues(&[("yarn.http.policy", "HTTPS_ONLY")]), Severity::Error, "TLS");
    for (key, harmless, asking) in [
        ("hadoop.rpc.protection", "privacy, Authentication", "integrity,privacy"),
        ("hadoop.security.secret-manager.key-length", "256", "512"),
        (
            "hadoop.http.filter.initializers",
            "org.apache.hadoop.http.lib.StaticUserWebFilter",
            "com.example.Sso",
        ),
    ] {
        assert!(!with_queues(&[(key, harmless)]).has_errors(), "{key}");
        assert_has(&with_queues(&[(key, asking)]), Severity::Error, key);
    }
    let seccomp = ("yarn.nodemanager.runtime.linux.runc.seccomp-profile", "/etc/profile.json");
    assert!(!with_queues(&[seccomp]).has_errors());
    let runc = ("yarn.nodemanager.runtime.linux.allowed-runtimes", "default,runc");
    assert_has(&with_queues(&[seccomp, runc]), Severity::Error, seccomp.0);
    let core = to_xml([("hadoop.security.authorization", "true")]);
    let with_acl = |acl| {
        in_dir(&[
            ("core-site.xml", &core),
            ("hadoop-policy.xml", &to_xml([("security.resourcetracker.protocol.acl", acl)])),
        ])
    };
    assert_has(&with_acl("yarn"), Severity::Error, "hadoop-policy.xml:4");
    assert!(!with_acl("*").has_errors());
}

#[test]
fn every_file_is_reported_in_one_run() {
    let twice =
        [("yarn.scheduler.minimum-allocation-mb", "1"), ("yarn.scheduler.minimum-allocation-mb", "1g")];
    let cfg = "min.userid=1\n[docker]\ndocker.allowed.volume-drivers\ndocker.allowed.runtimes=nvidia\nbanned.users='a'";
    let findings = in_dir(&[
        ("core-site.xml", "<configuration>\n<property>"),
        ("yarn-site.xml", &to_xml(twice)),
        ("capacity-scheduler.xml", &to_xml([("yarn.scheduler.capacity.root.queues", "a")])),
        ("fair-scheduler.xml", "<allocations/>"),
        ("mapred-site.xml", &to_xml([("yarn.nodemanager.resource.memory-mb", "26624")])),
        ("container-executor.cfg", cfg),
    ]);
    for error in ["core-site.xml:2: not well-formed", "yarn-site.xml:8", "add up to 0%"] {
        assert_has(&findings, Severity::Error, error);
    }
    for warning in [
        "duplicate: also set at",
        "fair-scheduler.xml: this file is not read",
        "mapred-site.xml:4: yarn.nodemanager.resource.memory-mb: this does nothing in a job's",
        "cfg:1: min.userid: unknown key outside a section; did you mean min.user.id?",
        "cfg:3: docker.allowed.volume-drivers: has no value",
        "the [docker] section is not enabled",
        "move it above the first section",
        "the quotes are read as part of the value",
    ] {
        assert_has(&findings, Severity::Warning, warning);
    }
    assert!(findings.iter().is_sorted_by_key(|finding| finding.severity));
}

#[test]
fn mistakes_in_an_allocation_file_have_their_line() {
    let allocations = "<allocations>\n<queue name='a'>\n<wieght>2</wieght>\n<maxResources>4096 mb, 0 vcores</maxResources>\n\
                       <minSharePreemptionTimeout>5</minSharePreemptionTimeout></queue></allocations>";
    let findings = in_dir(&[("yarn-site.xml", &to_xml([FAIR])), ("fair-scheduler.xml", allocations)]);
    for warning in [
        "xml:3: wieght",
        "did you mean weight?",
        "xml:4: maxResources: this maximum allows no vcores",
        "preemption is off",
    ] {
        assert_has(&findings, Severity::Warning, warning);
    }
}

#[test]
fn a_key_that_nodes_need_does_not_count_in_the_queue_file() {
    let pairs = [
        ("yarn.scheduler.capacity.root.queues", "a"),
        ("yarn.scheduler.capacity.root.a.capacity", "100"),
        ("yarn.resource-types", "disk"),
    ];
    let findings = in_dir(&[("capacity-scheduler.xml", &to_xml(pairs))]);
    assert_has(
        &findings,
        Severity::Warning,
        "xml:12: yarn.resource-types: this is not read from capacity-scheduler.xml",
    );
    assert_eq!(findings.iter().count(), 1, "{findings}");
}

#[test]
fn a_missing_or_empty_directory_is_named() {
    assert_has(
        &check_dir(Some(Path::new("/nonexistent")), &[]).findings,
        Severity::Error,
        "/nonexistent: there is no such",
    );
    assert_has(&in_dir(&[]), Severity::Warning, "there is no configuration file here");
}

fn rows(table: &Path) -> Vec<Vec<String>> {
    let text = fs::read_to_string(table).unwrap();
    text.lines().skip(1).map(|row| row.split('\t').map(String::from).collect()).collect()
}

#[test]
fn public_misspellings_are_named_and_real_keys_are_known() {
    let Some(dir) = common::public_configs() else { return };
    for row in rows(&dir.join("keys-people-set.tsv")) {
        let key = row[0].replace("<rm-id>", "rm1");
        let findings = check(&Conf::from_pairs([(&key, "1")])).findings;
        let is_wrong = |finding: &&mohair_conf::Finding| {
            finding.problem.contains("misspelt") || finding.problem.contains("unknown key")
        };
        let fix = findings.iter().find(is_wrong).map(|finding| finding.fix.as_str());
        match row[2].strip_prefix("MISSPELT (for ") {
            Some(meant) => {
                assert!(fix.is_some_and(|fix| fix.contains(meant.trim_end_matches(')'))), "{key}: {findings}")
            }
            None => assert!(
                fix.is_none() || !key.starts_with("yarn.") && row[2].starts_with("not found"),
                "{findings}"
            ),
        }
    }
}

#[test]
fn a_user_limit_factor_that_sets_no_cap_is_not_blamed_for_rounding() {
    let is_blamed = |factor| {
        let findings = with_queues(&[
            ("CS.root.etl.capacity", "[memory=1024,vcores=1]"),
            ("CS.root.web.capacity", "[memory=1024,vcores=1]"),
            ("CS.root.etl.maximum-capacity", "[memory=2560,vcores=4]"),
            ("CS.root.etl.user-limit-factor", factor),
        ]);
        findings.to_string().contains("no single user can reach")
    };
    assert!(is_blamed("1"));
    assert!(!is_blamed("-1"));
}
