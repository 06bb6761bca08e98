//! Compiles a site's Capacity or Fair files into the scheduler's [`Policy`].
//!
//! What Hadoop refuses is an error. What it accepts but does not do as the author meant is a warning, and
//! has the effect that it has in Hadoop.

mod capacity;
mod fair;
mod kind;
mod reader;
mod sizing;

use std::path::{Path, PathBuf};

use mohair_model::Source;
use mohair_scheduler::policy::Policy;

pub use self::kind::FAIR_FILE;
pub(crate) use self::kind::{
    CAPACITY_FILE, CAPACITY_PREFIX, FAIR_SCHEDULER, SCHEDULER_CLASS, SchedulerKind, belongs_with_queues,
    scheduler_kind, with_queue_file,
};
use self::reader::PolicyReader;
use crate::conf::Conf;
use crate::finding::{Finding, Findings};
use crate::resources::resource_types;

/// A policy, as far as it could be read, and the findings that were made while reading it.
pub(crate) struct Compiled {
    pub policy: Policy,
    pub findings: Findings,
    /// The settings, with `capacity-scheduler.xml` laid over them if that file is in use.
    pub conf: Conf,
}

/// Compiles the queue file as it is now. Without a file there is one queue, `root.default`.
pub fn policy(conf: &Conf) -> Result<Policy, Findings> {
    let Compiled { policy, findings, .. } = compile(conf);
    findings.or_errors(policy)
}

/// Reads every file again, and compiles the policy. A queue file that has gone missing is an error, since
/// falling back to one queue would remove all the others.
pub fn reload_policy(conf: &Conf, previous: &Policy) -> Result<Policy, Findings> {
    let policy = policy(&conf.reload()?)?;
    match (&previous.root.origin.source, &policy.root.origin.source) {
        (Source::File { path, .. }, Source::Default) if !Path::new(&**path).exists() => {
            let source = Source::File { path: path.clone(), line: 0 };
            Err(Finding::at(source, "the queue file is gone", "put it back").into())
        }
        _ => Ok(policy),
    }
}

/// The file to watch for changes, under the FairScheduler. It may not exist yet.
pub fn fair_allocation_file(conf: &Conf) -> Option<PathBuf> {
    let is_fair = scheduler_kind(conf) == Ok(SchedulerKind::Fair);
    Some(fair::allocation_file(conf).ok().flatten().filter(|_| is_fair)?.value)
}

pub(crate) fn compile(conf: &Conf) -> Compiled {
    let mut findings = Findings::default();
    let kind = findings.keep(scheduler_kind(conf)).unwrap_or(SchedulerKind::Capacity);
    let conf = with_queue_file(conf);
    findings.extend(conf.file_findings().clone());
    let types = findings.keep(resource_types(&conf)).unwrap_or_default();
    let mut reader = PolicyReader::new(conf, types, findings);
    let mut policy = match kind {
        SchedulerKind::Capacity => capacity::read(&mut reader),
        SchedulerKind::Fair => fair::read(&mut reader),
        SchedulerKind::Fifo => capacity::fifo(reader.conf.origin(SCHEDULER_CLASS)),
    };
    policy.sizing = sizing::read(&mut reader, kind);
    if kind == SchedulerKind::Capacity {
        capacity::check_container_sizes(&mut reader, &policy.root, &policy.sizing);
    }
    reader.read_common(&mut policy);
    Compiled { policy, findings: reader.findings, conf: reader.conf }
}
