//! The jobs of the stream, and what must hold of each once it has ended.

use std::collections::BTreeSet;

use mohair_client::proto::FinalApplicationStatus;
use mohair_model::ApplicationId;
use rustix::process::Pid;

use super::rig::{Disk, Rig};
use crate::support::start_log::StartLog;
use crate::support::{Run, Running};

const TASKS: usize = 18;

pub struct Job {
    name: String,
    start_log: StartLog,
    master: Master,
    /// Whether a fault may have ended some of the job's tasks, or their output.
    pub may_fail: bool,
}

enum Master {
    Attached(Running),
    /// An attached `run` that the test has killed.
    Killed,
    Detached(ApplicationId),
}

/// What a job told its user.
struct ReportedResult {
    output: String,
    messages: String,
    has_succeeded: bool,
}

impl Job {
    /// Starts a job, and returns once its first task has started.
    pub fn start(rig: &Rig, name: String, is_detached: bool) -> Self {
        let start_log = StartLog::new(rig.site.path(), &name);
        let script =
            format!("{}; echo first $CONTAINER_ID; sleep 0.5; echo last $CONTAINER_ID", start_log.record());
        let flags = format!("-n {TASKS} --name {name} {}", if is_detached { "--detach" } else { "" });
        let mut run = rig.client.enter(&rig.site.script(&flags, &script)).start();
        let master = match is_detached {
            true => Master::Detached(run.finish().success().trim_end().parse().unwrap()),
            false => Master::Attached(run),
        };
        start_log.wait_for_starts(1);
        Self { name, start_log, master, may_fail: false }
    }

    pub fn attached_process(&self) -> Option<Pid> {
        match &self.master {
            Master::Attached(run) => Some(run.pid()),
            _ => None,
        }
    }

    pub fn note_kill(&mut self, pid: Pid) {
        if self.attached_process() == Some(pid) {
            self.master = Master::Killed;
        }
    }

    /// Waits for the job's end, and checks what it reported against the tasks' own records.
    pub fn check(mut self, rig: &Rig) {
        let account = self.account(rig);
        let starts = self.start_log.starts();
        let started: BTreeSet<_> = starts.iter().map(|line| line.split(' ').next().unwrap()).collect();
        let name = &self.name;
        assert!(
            starts.len() <= TASKS && started.len() == starts.len(),
            "{name} ran a task twice: {starts:#?}"
        );
        let Some(ReportedResult { output, messages, has_succeeded }) = account else { return };
        let story = format!("{name}\n-- messages\n{messages}\n-- output\n{output}\n-- starts\n{starts:#?}");

        let lines: BTreeSet<_> = output.lines().collect();
        assert_eq!(lines.len(), output.lines().count(), "output came twice: {story}");
        let is_whole =
            |id: &&str| ["first", "last"].iter().all(|word| lines.contains(&*format!("{word} {id}")));
        let (whole, cut_short): (Vec<&str>, Vec<&str>) = started.into_iter().partition(is_whole);
        println!("{name}: {} started, {} whole. {messages}", starts.len(), whole.len());
        if has_succeeded {
            return assert_eq!(whole.len(), TASKS, "it succeeded with work missing: {story}");
        }
        assert!(self.may_fail, "it failed through faults that it should outlast: {story}");
        let summary = messages.split_once(&format!(" of {TASKS} containers failed"));
        let failed = summary.and_then(|(before, _)| before.rsplit(' ').next()?.parse::<usize>().ok());
        assert!(failed >= Some(TASKS - whole.len()), "more is missing than it says: {story}");
        if matches!(self.master, Master::Attached(_)) {
            assert!(cut_short.iter().all(|id| messages.contains(id)), "a loss has no message: {story}");
        }
    }

    fn account(&mut self, rig: &Rig) -> Option<ReportedResult> {
        match &mut self.master {
            Master::Attached(run) => {
                let finished = run.finish();
                Some(ReportedResult {
                    has_succeeded: finished.code == 0,
                    output: finished.stdout,
                    messages: finished.stderr,
                })
            }
            Master::Killed => {
                let application = rig.site.application_named(&self.name);
                rig.site.query(async |client| client.kill(application, None).await);
                None
            }
            Master::Detached(application) => {
                let report =
                    rig.site.wait_for_report(*application, "its end", |report| report.finish_time() > 0);
                let logs = rig.nodes().iter().map(|node| {
                    let script =
                        format!("cat {}/logs/{application}/*/stdout", node.disk(Disk::Logs).display());
                    node.host.command("sh").args(["-c", &script]).finish().stdout
                });
                Some(ReportedResult {
                    output: logs.collect(),
                    messages: report.diagnostics().to_owned(),
                    has_succeeded: report.final_application_status() == FinalApplicationStatus::AppSucceeded,
                })
            }
        }
    }
}
