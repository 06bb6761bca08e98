//! Users' groups, from the settings or the machine's user database.

use std::collections::HashMap;
use std::ffi::CString;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use nix::unistd::{Group, User, getgrouplist};

/// Hadoop's `hadoop.security.groups.cache.secs`. The database may be a slow server.
const CACHE_TIME: Duration = Duration::from_secs(300);
const CACHED_MAX: usize = 10_000;
/// No account has a longer name, and the cache must not hold whatever a caller sends.
const NAME_BYTES_MAX: usize = 255;

#[derive(Debug)]
pub struct Groups(Mutex<Known>);

#[derive(Debug)]
struct Known {
    fixed: HashMap<String, Vec<String>>,
    cache: HashMap<String, (Instant, Vec<String>)>,
}

impl Known {
    fn groups_of(&self, user: &str) -> Option<Vec<String>> {
        let cached = || self.cache.get(user).filter(|(when, _)| when.elapsed() < CACHE_TIME).map(|it| &it.1);
        self.fixed.get(user).or_else(cached).cloned()
    }
}

impl Groups {
    pub fn new(fixed: HashMap<String, Vec<String>>) -> Self {
        Self(Mutex::new(Known { fixed, cache: HashMap::new() }))
    }

    pub fn start_afresh(&self, fixed: HashMap<String, Vec<String>>) {
        *self.known() = Known { fixed, cache: HashMap::new() };
    }

    /// The primary group first. An unknown user has none.
    pub async fn of(&self, user: &str) -> Vec<String> {
        if let Some(groups) = self.known().groups_of(user) {
            return groups;
        }
        if user.len() > NAME_BYTES_MAX {
            return Vec::new();
        }
        let name = user.to_owned();
        let groups =
            tokio::task::spawn_blocking(move || look_up(&name)).await.ok().flatten().unwrap_or_default();
        let cache = &mut self.known().cache;
        if cache.len() >= CACHED_MAX {
            cache.clear();
        }
        cache.insert(user.to_owned(), (Instant::now(), groups.clone()));
        groups
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn look_up(user: &str) -> Option<Vec<String>> {
    let primary = User::from_name(user).ok()??.gid;
    let others =
        getgrouplist(&CString::new(user).ok()?, primary).ok()?.into_iter().filter(|&gid| gid != primary);
    Some(
        std::iter::once(primary)
            .chain(others)
            .filter_map(|gid| Some(Group::from_gid(gid).ok()??.name))
            .collect(),
    )
}
