//! The process's limit on open files.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The kernel's usual ceiling, which stands in for an unlimited hard limit.
const DESCRIPTORS_MAX: u64 = 1 << 20;

/// How many descriptors connections may use. A quarter are left for files and for the daemon's own calls.
pub(super) fn allowed_for_connections(in_use: usize) -> usize {
    let soft_limit = || getrlimit(Resource::Nofile).current.unwrap_or(DESCRIPTORS_MAX) as usize;
    // The limit is raised only when needed, because the launcher and every container would inherit it.
    if in_use > soft_limit() / 2 {
        raise_soft_limit();
    }
    soft_limit() / 4 * 3
}

/// Raises the soft limit to the hard one, and says whether that gained anything.
pub(super) fn raise_soft_limit() -> bool {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(DESCRIPTORS_MAX).min(DESCRIPTORS_MAX);
    current.is_some_and(|current| current < wanted)
        && setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum }).is_ok()
}
