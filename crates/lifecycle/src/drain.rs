//! Graceful decommissioning.

use std::collections::BTreeSet;
use std::time::Duration;

use mohair_model::{ApplicationId, Uptime, format_duration, plural};

/// How many applications a description names.
const NAMED_MAX: usize = 3;

/// The state of a node that takes no new containers, and leaves the cluster when nothing needs it.
#[derive(Clone, Debug)]
pub(crate) struct Drain {
    /// Words that complete "the node is ...".
    reason: String,
    since: Uptime,
    deadline: Option<Uptime>,
    /// Nothing else holds the node, but it has logs to upload.
    awaits_logs: bool,
}

impl Drain {
    /// If this replaces an `earlier` drain, the timeout counts from the start of that one.
    pub fn new(reason: &str, timeout: Option<Duration>, earlier: Option<&Self>, now: Uptime) -> Self {
        let since = earlier.map_or(now, |earlier| earlier.since);
        let deadline = timeout.map(|timeout| since + timeout);
        Self { reason: reason.to_owned(), since, deadline, awaits_logs: false }
    }

    pub fn reason(&self) -> &str {
        &self.reason
    }

    /// The reason for decommissioning the node at once, if the timeout has passed.
    pub fn reason_if_overdue(&self, now: Uptime) -> Option<String> {
        let deadline = self.deadline.filter(|&deadline| deadline <= now)?;
        let timeout = format_duration(deadline.since(self.since));
        Some(format!("{}, and its {timeout} to finish have passed", self.reason))
    }

    pub fn await_logs(&mut self) {
        self.awaits_logs = true;
    }

    /// Says what the drain is waiting for, given what the node still has.
    pub fn describe(&self, containers: u32, applications: &BTreeSet<ApplicationId>, now: Uptime) -> String {
        let mut awaited = Vec::new();
        if containers > 0 {
            awaited.push(plural(containers, "container"));
        }
        awaited.extend(applications.iter().take(NAMED_MAX).map(ToString::to_string));
        if applications.len() > NAMED_MAX {
            awaited.push(format!("{} more", applications.len() - NAMED_MAX));
        }
        if self.awaits_logs {
            awaited.push("its uploads of logs".to_owned());
        }
        let awaited = if awaited.is_empty() {
            "its next heartbeat".to_owned()
        } else {
            format!("the end of {}", awaited.join(", "))
        };
        let limit = match self.deadline {
            Some(deadline) => format!(", for at most {} s more", deadline.since(now).as_secs()),
            None => String::new(),
        };
        format!("Decommissioning, since it is {}. Waiting for {awaited}{limit}.", self.reason)
    }
}
