//! The findings of `mohair check` about stores, and the refusals that stop a node.

use mohair_conf::{Conf, Finding, Findings};

use super::settings::DEFAULT_STORE;
use super::stores::Stores;
use super::{hdfs, s3};
use crate::location::Location;
use crate::logs::configured_root;

const SCHEMES: [&str; 5] = ["file", "hdfs", "viewfs", "s3a", "s3"];

/// Finds the store settings that will not work as asked, apart from the errors of [`Stores::for_node`].
pub fn check(conf: &Conf) -> Findings {
    let Ok(stores) = Stores::from_conf(conf) else { return Findings::default() };
    let mut findings =
        Findings(s3::check::findings(conf, &stores.settings, log_bucket(conf, &stores).as_deref()));
    findings.0.extend(hdfs::check(&stores.settings).err().map(|bad| bad.error(conf)));

    let unsupported = |location: &Location| {
        let scheme = &location.scheme;
        (!SCHEMES.contains(&scheme.as_str())).then(|| format!("{scheme}:// is not supported"))
    };
    let fix = "use hdfs://, viewfs://, s3a:// or file://";
    if let Some((key, root)) = log_root(conf, &stores) {
        let problem = stores
            .resolve(&root)
            .map_or_else(|error| Some(error.to_string()), |resolved| unsupported(&resolved));
        let problem = problem.map(|problem| format!("logs cannot be aggregated to {root}: {problem}"));
        findings.0.extend(problem.map(|problem| Finding::error(&conf.origin(&key), problem, fix)));
    }
    if let Some(problem) = unsupported(&stores.locate("/")) {
        let problem = format!("nodes cannot fetch jobs' files from here: {problem}");
        findings.push(Finding::warning(&conf.origin(DEFAULT_STORE), problem, fix));
    }
    findings
}

impl Stores {
    /// Like [`Stores::from_conf`], but it fails at once if the logs' bucket cannot be given a protection.
    pub fn for_node(conf: &Conf) -> Result<Self, Finding> {
        let stores = Self::from_conf(conf)?;
        match s3::check::refusal(&stores.settings, log_bucket(conf, &stores).as_deref()) {
            Some(bad) => Err(bad.error(conf)),
            None => Ok(stores),
        }
    }
}

/// The root of aggregated logs, and the key that chooses its store. `None` without aggregation.
fn log_root(conf: &Conf, stores: &Stores) -> Option<(String, Location)> {
    let root = configured_root(conf).ok().filter(|_| conf.flag("yarn.log-aggregation-enable").value)?;
    let key = if Location::parse(&root.value).is_some() { &root.origin.key } else { DEFAULT_STORE };
    Some((key.to_owned(), stores.locate(&root.value)))
}

fn log_bucket(conf: &Conf, stores: &Stores) -> Option<String> {
    let (_, root) = log_root(conf, stores)?;
    stores.resolve(&root).ok().filter(Location::is_in_s3).map(|root| root.authority)
}
