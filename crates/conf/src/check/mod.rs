//! Everything that is wrong with a configuration, found in one pass. It reads files and nothing else.

mod executor;
mod names;
mod protection;
mod queue_keys;
mod queues;
mod site;

use std::path::Path;

use mohair_model::Source;
use mohair_scheduler::policy::Policy;

use crate::conf::FILES;
use crate::executor::EXECUTOR_FILE;
use crate::finding::whole_file;
use crate::policy::{self, CAPACITY_FILE, SCHEDULER_CLASS};
use crate::{Conf, FAIR_FILE, Finding, Findings, Severity};

pub use protection::check_protection;
pub use queues::vast_cluster;

#[derive(Debug)]
pub struct Report {
    /// Errors first, and within each severity by file and line.
    pub findings: Findings,
    /// `None` if the queues have errors.
    pub policy: Option<Policy>,
    /// The settings that were judged.
    pub conf: Conf,
}

impl Report {
    /// Adds findings from elsewhere, such as a daemon's own reading of its settings.
    pub fn add(&mut self, more: Findings) {
        self.findings.extend(more);
        self.findings.remove_repeats();
        self.findings.0.sort_by_cached_key(|finding| match &finding.source {
            Source::File { path, line } => (finding.severity, Some(path.clone()), *line),
            _ => (finding.severity, None, 0),
        });
    }
}

/// The findings that a daemon logs at start.
pub fn check(conf: &Conf) -> Report {
    let compiled = policy::compile(conf);
    let (conf, mut findings) = (compiled.conf, compiled.findings);
    let is_sound = !findings.has_errors();
    names::check(&conf, &compiled.policy, &mut findings);
    findings.extend(check_protection(&conf).err().unwrap_or_default());
    site::check(&conf, &compiled.policy, &mut findings);
    executor::check(&conf, &mut findings);
    if is_sound {
        queues::check(&conf, &compiled.policy, &mut findings);
    }
    let mut report =
        Report { findings: Findings::default(), policy: is_sound.then_some(compiled.policy), conf };
    report.add(findings);
    report
}

/// The same for a directory that may not load: a broken file hides only its own settings.
pub fn check_dir(dir: Option<&Path>, overrides: &[(String, String)]) -> Report {
    let mut conf = Conf::load_what_can_be(dir, overrides);
    let has = |name| dir.is_some_and(|dir| dir.join(name).exists());
    // Whoever checks an allocation file by itself wants that file read.
    if has(FAIR_FILE) && !has("yarn-site.xml") && !has(CAPACITY_FILE) {
        conf = conf.with_fallback(SCHEDULER_CLASS, policy::FAIR_SCHEDULER);
    }
    let mut report = check(&conf);
    let queue_and_node_files = [CAPACITY_FILE, FAIR_FILE, EXECUTOR_FILE];
    if let Some(dir) =
        dir.filter(|dir| dir.is_dir() && !FILES.into_iter().chain(queue_and_node_files).any(has))
    {
        let finding = Finding::at(
            whole_file(dir),
            "there is no configuration file here",
            "name the folder that holds yarn-site.xml",
        );
        report.add(finding.with_severity(Severity::Warning).into());
    }
    report
}
