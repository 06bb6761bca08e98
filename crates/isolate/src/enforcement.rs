//! Which limits a node really enforces, and for each of the others, the reason and the fix.

use std::fmt;

use serde::{Deserialize, Serialize};

/// One kind of isolation that a node may or may not be able to give.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Protection {
    /// The kernel's memory limit. Without it, memory is polled.
    Memory,
    /// Swap counts toward the memory limit.
    Swap,
    CpuWeight,
    CpuCap,
    Processes,
    /// Containers can run as other users than the daemon's.
    Users,
    /// A container can open only its own GPUs.
    Gpus,
}

impl fmt::Display for Protection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Memory => "memory limits",
            Self::Swap => "swap limits",
            Self::CpuWeight => "CPU shares",
            Self::CpuCap => "CPU caps",
            Self::Processes => "process limits",
            Self::Users => "separate users",
            Self::Gpus => "GPU isolation",
        })
    }
}

/// Why a protection is missing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gap {
    pub why: String,
    /// An instruction, starting with a verb.
    pub fix: String,
}

impl Gap {
    pub(crate) fn new(why: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { why: why.into(), fix: fix.into() }
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}; to fix it, {}", self.why, self.fix)
    }
}

/// Whether one [`Protection`] is in force.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProtectionStatus {
    pub protection: Protection,
    /// How the protection is enforced, or why it is not.
    pub state: Result<String, Gap>,
}

/// What the launcher found that it can enforce. The node logs its summary at start-up, and `mohair doctor`
/// prints it in full.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Enforcement {
    /// One entry for each [`Protection`]. GPUs are listed only where they are to be isolated.
    pub findings: Vec<ProtectionStatus>,
}

impl Enforcement {
    pub fn gap(&self, protection: Protection) -> Option<&Gap> {
        self.findings.iter().find(|finding| finding.protection == protection)?.state.as_ref().err()
    }

    /// One line on the limits that the kernel does not enforce here. `None` if it enforces them all.
    pub fn summary(&self) -> Option<String> {
        let lacks = |protection| self.gap(protection).is_some();
        let unenforced: Vec<String> = [Protection::CpuWeight, Protection::Processes, Protection::Gpus]
            .into_iter()
            .filter(|&protection| lacks(protection))
            .map(|protection| protection.to_string())
            .collect();
        let mut clauses = Vec::new();
        if !unenforced.is_empty() {
            clauses.push(format!("cannot enforce {}", unenforced.join(" or ")));
        }
        if lacks(Protection::Memory) {
            clauses.push("can only poll memory limits".to_owned());
        }
        (!clauses.is_empty()).then(|| format!("{} here; `mohair doctor` says why", clauses.join(", and ")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn summary_without(missing: &[Protection]) -> Option<String> {
        let finding = |&protection| ProtectionStatus { protection, state: Err(Gap::new("why", "fix")) };
        Enforcement { findings: missing.iter().map(finding).collect() }.summary()
    }

    #[test]
    fn the_summary_names_only_what_is_missing() {
        assert_eq!(summary_without(&[Protection::Users]), None);
        assert_eq!(
            summary_without(&[Protection::Memory, Protection::CpuWeight, Protection::Processes]).unwrap(),
            "cannot enforce CPU shares or process limits, and can only poll memory limits here; \
             `mohair doctor` says why"
        );
    }
}
