//! Finds the security settings that Mohair cannot honour, which stop start-up.

use crate::conf::Conf;
use crate::finding::{Finding, Findings};
use crate::keys::{self, Key, Status};
use crate::services::JOBS_FILE;

/// The entries of `hadoop-policy.xml` that guard the protocols of Mohair's daemons.
const SERVICES: [&str; 6] = [
    "applicationclient",
    "applicationmaster",
    "containermanagement",
    "ha.service",
    "resourcemanager-administration",
    "resourcetracker",
];

/// Hadoop's own filters for its web ports. None of them keeps anybody out under simple authentication, except
/// by settings that Mohair obeys.
const HARMLESS_FILTERS: [&str; 8] = [
    "AmFilterInitializer",
    "AuthFilterInitializer",
    "AuthenticationFilterInitializer",
    "HttpCrossOriginFilterInitializer",
    "ProxyUserAuthenticationFilterInitializer",
    "RMAuthenticationFilterInitializer",
    "StaticUserWebFilter",
    "TimelineAuthenticationFilterInitializer",
];

/// Refuses every key of `refused.txt` that asks for its protection, and limits on who may call a protocol.
pub fn check_protection(conf: &Conf) -> Result<(), Findings> {
    let mut findings = Findings::default();
    let with_jobs_file = conf.with_file(JOBS_FILE);
    for row in keys::all().iter().filter(|row| row.status == Status::Refused) {
        let source = if row.name.starts_with("mapreduce.") { &with_jobs_file } else { conf };
        if let Some(found) = findings.keep(source.optional::<String>(row.name)).flatten()
            && !is_harmless(conf, row, &found.value)
        {
            let problem =
                format!("this asks for {}, which Mohair cannot give, so it will not start", row.topic);
            let fix = match (row.sentence, row.default) {
                ("", Some(harmless)) => format!("set it to {harmless} only if that is safe"),
                ("", None) => "remove it only if that is safe".to_owned(),
                (fix, _) => fix.to_owned(),
            };
            findings.push(Finding::error(&found.origin, problem, fix));
        }
    }
    if conf.flag("hadoop.security.authorization").value {
        check_services(&conf.with_file("hadoop-policy.xml"), &mut findings);
    }
    findings.or_errors(())
}

fn is_harmless(conf: &Conf, row: &Key, value: &str) -> bool {
    let is_default = |text: &str| row.default.is_some_and(|default| default.eq_ignore_ascii_case(text));
    let mut items = value.split(',').map(str::trim).filter(|item| !item.is_empty());
    match row.name {
        _ if value.is_empty() => true,
        // Each level in this list is one that the site accepts.
        "hadoop.rpc.protection" => items.any(is_default),
        "hadoop.http.filter.initializers" => items.all(|class| {
            let name = class.strip_prefix("org.apache.hadoop.").and_then(|name| name.rsplit('.').next());
            name.is_some_and(|name| HARMLESS_FILTERS.contains(&name))
        }),
        // Mohair's keys have 256 bits.
        "hadoop.security.secret-manager.key-length" => value.parse().is_ok_and(|bits: u32| bits <= 256),
        // The profile concerns only containers of that runtime.
        "yarn.nodemanager.runtime.linux.runc.seccomp-profile" => conf
            .list("yarn.nodemanager.runtime.linux.allowed-runtimes")
            .is_ok_and(|allowed| !allowed.value.iter().any(|name| name.eq_ignore_ascii_case("runc"))),
        _ => is_default(value),
    }
}

fn check_services(conf: &Conf, findings: &mut Findings) {
    findings.extend(conf.file_findings().clone());
    let prefixes = SERVICES.map(|service| format!("security.{service}.protocol."));
    let prefixes = prefixes.iter().map(String::as_str).chain(["security.service.authorization.default."]);
    for key in prefixes.flat_map(|prefix| conf.keys_under(prefix)) {
        let open = if key.ends_with(".blocked") { "" } else { "*" };
        if let Some(found) = findings.keep(conf.get::<String>(key)).filter(|found| found.value != open) {
            let problem =
                "limits on who may call a protocol are not supported, and Mohair will not start without them";
            findings.push(Finding::error(&found.origin, problem, "use yarn.acl.enable and the queues' ACLs"));
        }
    }
}
