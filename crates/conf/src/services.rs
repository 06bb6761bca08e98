//! A node's auxiliary services. Hadoop loads them as Java classes; Mohair has one built in.

use mohair_model::Sourced;

use crate::conf::Conf;
use crate::finding::{Finding, Findings};

pub const SHUFFLE_SERVICE: &str = "mapreduce_shuffle";
const SERVICES: &str = "yarn.nodemanager.aux-services";
/// Hadoop's shuffle handler reads this file, although the rest of its NodeManager does not.
pub(crate) const JOBS_FILE: &str = "mapred-site.xml";

/// The shuffle service's port, or `None` if the service is not listed.
pub fn shuffle_port(conf: &Conf) -> Result<Option<Sourced<u16>>, Finding> {
    let is_listed = conf.list(SERVICES)?.value.iter().any(|name| name == SHUFFLE_SERVICE);
    is_listed.then(|| conf.with_file(JOBS_FILE).get("mapreduce.shuffle.port")).transpose()
}

pub(crate) fn check(conf: &Conf, findings: &mut Findings) {
    let Some(Sourced { value: names, origin }) = findings.keep(conf.list(SERVICES)) else { return };
    for name in names.iter().filter(|name| *name != SHUFFLE_SERVICE) {
        let fix = match name.as_str() {
            "mapreduce.shuffle" | "mapreduce-shuffle" => "write mapreduce_shuffle",
            spark if spark.starts_with("spark") => {
                "remove it; give jobs spark.shuffle.service.enabled=false, and \
                 spark.dynamicAllocation.shuffleTracking.enabled=true for dynamic allocation"
            }
            _ => "remove it; the only service is mapreduce_shuffle",
        };
        let problem = format!("there is no service {name:?}, so containers that need it are refused");
        findings.push(Finding::warning(&origin, problem, fix));
    }
    findings.keep(shuffle_port(conf));
}
