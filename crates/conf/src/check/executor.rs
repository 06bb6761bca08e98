//! Mistakes in `container-executor.cfg`.

use std::collections::HashMap;

use super::names::by_status;
use crate::conf::Conf;
use crate::executor::{Entry, ExecutorConfig};
use crate::finding::{Finding, Findings, quoted};
use crate::keys;
use crate::spelling::{did_you_mean, nearest};

/// The most entries that are checked, which is more than any real file has.
const ENTRIES_MAX: usize = 1000;

pub(super) fn check(conf: &Conf, findings: &mut Findings) {
    let Some(config) = findings.keep(ExecutorConfig::load(conf)) else { return };
    findings.extend(config.warnings.clone());
    findings.keep(config.min_user_id());
    let mut first_origins = HashMap::new();
    for entry @ Entry { section, value, origin } in config.entries.iter().take(ENTRIES_MAX) {
        let name = format!("[{section}] {}", origin.key);
        findings.0.extend(
            keys::find(&name).map_or_else(|| Some(unknown(entry)), |row| by_status(row, origin, value)),
        );
        if value.starts_with(['"', '\'']) {
            findings.push(Finding::warning(
                origin,
                "the quotes are read as part of the value",
                "remove them",
            ));
        }
        let first = *first_origins.entry(name).or_insert(origin);
        if first != origin {
            let problem =
                format!("duplicate: also set at {}, and in this file the first value wins", first.source);
            findings.push(Finding::warning(origin, problem, "keep only one"));
        }
    }
    if let Some(Some(isolated)) = findings.keep(config.flag("gpu", "module.enabled"))
        && !isolated.value
    {
        let problem = "every container can open every GPU, whatever it was granted";
        findings.push(Finding::warning(&isolated.origin, problem, "set it to true"));
    }
    cgroups(conf, &config, findings);
    docker(conf, &config, findings);
    let is_unswitched = findings.keep(config.flag("docker", "module.enabled")) == Some(None)
        && !config.enables_docker().unwrap_or(false);
    if let Some(first) = config.entries.iter().find(|entry| entry.section == "docker" && is_unswitched) {
        let problem = "the [docker] section is not enabled";
        findings.push(Finding::warning(&first.origin, problem, "add module.enabled=true to it"));
    }
}

/// Finds settings with which every container that asks for Docker would be refused.
fn docker(conf: &Conf, config: &ExecutorConfig, findings: &mut Findings) {
    let Ok(runtimes) = conf.list("yarn.nodemanager.runtime.linux.allowed-runtimes") else { return };
    let mut warn = |problem: &str, fix: &str| findings.push(Finding::warning(&runtimes.origin, problem, fix));
    for name in runtimes.value.iter().filter(|name| !["default", "docker"].contains(&&*name.to_lowercase())) {
        warn(&format!("the runtime {} is not supported", quoted(name)), "list only default and docker");
    }
    let is_listed = runtimes.value.iter().any(|name| name.eq_ignore_ascii_case("docker"));
    let is_linux = conf
        .class("yarn.nodemanager.container-executor.class")
        .is_ok_and(|class| class.value == "LinuxContainerExecutor");
    let lacks = |key| matches!(config.get::<String>("docker", key), Ok(None));
    match (is_listed, config.enables_docker().unwrap_or(false)) {
        (false, true) => warn(
            "container-executor.cfg enables Docker, but it is not listed here",
            "set it to default,docker",
        ),
        (true, false) if is_linux || config.has_section("docker") => {
            warn(
                "Docker is not enabled in container-executor.cfg",
                "add module.enabled=true under [docker] there",
            );
        }
        (true, true)
            if lacks("docker.trusted.registries") && lacks("docker.privileged-containers.registries") =>
        {
            warn("container-executor.cfg trusts no Docker image", "set docker.trusted.registries there");
        }
        (true, true) if lacks("docker.allowed.networks") => {
            warn("container-executor.cfg allows no Docker network", "set docker.allowed.networks there");
        }
        _ => {}
    }
}

fn cgroups(conf: &Conf, config: &ExecutorConfig, findings: &mut Findings) {
    for (in_file, suffix) in [("root", "mount-path"), ("yarn-hierarchy", "hierarchy")] {
        let key = format!("yarn.nodemanager.linux-container-executor.cgroups.{suffix}");
        if let Ok(Some(ours)) = config.get::<String>("cgroups", in_file)
            && let Ok(Some(sites)) = conf.optional::<String>(&key)
            && ours.value.trim_matches('/') != sites.value.trim_matches('/')
        {
            let problem =
                format!("{} says {}, and that is the one in effect", sites.origin, quoted(&sites.value));
            findings.push(Finding::warning(&ours.origin, problem, "make the two the same"));
        }
    }
}

fn unknown(Entry { section, origin, .. }: &Entry) -> Finding {
    let rows = || keys::all().iter().filter_map(|row| row.name.strip_prefix('[')?.split_once("] "));
    let fix = match rows().find(|(_, key)| **key == *origin.key) {
        Some(("", _)) => "move it above the first section".to_owned(),
        Some((right_section, _)) => {
            format!(
                "put it under [{}]",
                nearest(section, rows().map(|(right_section, _)| right_section)).unwrap_or(right_section)
            )
        }
        None => {
            let names = || rows().filter(|(right_section, _)| right_section == section).map(|(_, key)| key);
            did_you_mean(
                nearest(&origin.key, names())
                    .or_else(|| nearest(&format!("{section}.{}", origin.key), names())),
            )
        }
    };
    let location =
        if section.is_empty() { "outside a section".to_owned() } else { format!("in [{section}]") };
    Finding::warning(origin, format!("unknown key {location}"), fix)
}
