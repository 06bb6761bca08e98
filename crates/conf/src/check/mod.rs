//! Finds everything that is wrong with a configuration in one pass, by reading files only.

mod executor;
mod names;
mod protection;
mod queue_keys;
mod queues;
mod site;

use std::path::Path;

use mohair_model::Source;
use mohair_scheduler::policy::Policy;

use crate::conf::{Conf, FILES};
use crate::executor::EXECUTOR_FILE;
use crate::finding::{Finding, Findings, Severity, whole_file};
use crate::policy::{self, CAPACITY_FILE, FAIR_FILE, SCHEDULER_CLASS};

pub use protection::check_protection;
pub use queues::unbounded_cluster;

/// The result of [`check`]. `mohair check` prints it, and a daemon logs its findings at start-up.
#[derive(Debug)]
pub struct Report {
    /// The findings, with errors first, and within each severity by file and line.
    pub findings: Findings,
    /// The compiled policy, or `None` if the queues have errors.
    pub policy: Option<Policy>,
    /// The settings that were checked.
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

/// Checks settings that have already been loaded.
pub fn check(conf: &Conf) -> Report {
    let compiled = policy::compile(conf);
    let conf = compiled.conf;
    let mut findings = compiled.findings;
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

/// Loads and checks a directory. A broken file hides only its own settings.
pub fn check_dir(dir: Option<&Path>, overrides: &[(String, String)]) -> Report {
    let mut conf = Conf::load_lenient(dir, overrides);
    let has = |name| dir.is_some_and(|dir| dir.join(name).exists());
    // A directory with only an allocation file is checked as if the FairScheduler were chosen.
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
