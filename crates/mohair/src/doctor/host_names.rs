//! Checks that the daemons' host names resolve on this machine, and not to loopback by mistake.

use std::collections::BTreeMap;
use std::fmt::Write;

use mohair_conf::{Conf, Finding, LoopbackName, Port, addresses_of, machine_name};

const TOPIC: &str = "host names";
const HOST_KEYS: [&str; 2] = ["yarn.resourcemanager.bind-host", "yarn.nodemanager.bind-host"];

/// Returns lines in the form of `doctor`'s other findings. It blocks on name lookups.
pub fn report(conf: &Conf) -> Result<String, Finding> {
    let mut addresses = vec![conf.address("yarn.nodemanager.address", 0)?];
    for port in [Port::Client, Port::Scheduler, Port::Tracker, Port::Admin, Port::Web] {
        addresses.extend(conf.managers(port)?);
    }
    let mut hosts =
        BTreeMap::from_iter(addresses.into_iter().map(|address| (address.value.host, address.origin)));
    for key in HOST_KEYS {
        hosts.extend(
            conf.optional::<String>(key)?
                .filter(|host| !host.value.is_empty())
                .map(|host| (host.value, host.origin)),
        );
    }

    let mut text = String::new();
    let mut warn = |problem: String, effect: &str, fix: &str| {
        let _ = writeln!(text, "warning  {TOPIC:<15} {problem}\n         so: {effect}\n         fix: {fix}");
    };
    let real_address = "if other hosts join, give that name the machine's real address, or delete the line";
    for (host, origin) in &hosts {
        match addresses_of(host).map(|all| LoopbackName::find(host, &all)) {
            Ok(None) => {}
            Ok(Some(name)) => warn(
                format!("{name}, and {origin} uses that name"),
                "the daemons listen on every interface, or only on loopback if they serve only their owner",
                real_address,
            ),
            Err(error) => warn(
                format!("{host} does not resolve: {error}"),
                "a daemon cannot listen there or connect to it, and a node waits",
                &format!("add it to DNS or /etc/hosts, or correct {origin}"),
            ),
        }
    }
    if let Some(name) = LoopbackName::of_machine().filter(|_| !hosts.contains_key(&machine_name())) {
        warn(name.to_string(), "a node here goes by its IP address, and not by that name", real_address);
    }
    if text.is_empty() {
        text = format!("ok       {TOPIC:<15} every daemon's host resolves, and none to loopback by mistake");
    }
    Ok(text.trim_end().to_owned())
}
