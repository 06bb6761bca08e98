//! Users' groups, from the settings or else from the machine's user database.

use std::collections::HashMap;
use std::ffi::CString;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use nix::unistd::{Group, User, getgrouplist};
use tokio::task::spawn_blocking;

use crate::StaticGroups;
use crate::caller::USER_NAME_BYTES_MAX;

/// Answers are cached because the database may be a slow server. This is Hadoop's default for
/// `hadoop.security.groups.cache.secs`.
const CACHE_TIME: Duration = Duration::from_secs(300);
const CACHED_USERS_MAX: usize = 10_000;

#[derive(Debug)]
pub(crate) struct Groups(Mutex<Known>);

#[derive(Debug)]
struct Known {
    from_settings: StaticGroups,
    cache: HashMap<String, Cached>,
}

#[derive(Debug)]
struct Cached {
    groups: Vec<String>,
    looked_up: Instant,
}

impl Known {
    fn groups_of(&self, user: &str) -> Option<Vec<String>> {
        if let Some(groups) = self.from_settings.get(user) {
            return Some(groups.clone());
        }
        let cached = self.cache.get(user)?;
        (cached.looked_up.elapsed() < CACHE_TIME).then(|| cached.groups.clone())
    }
}

impl Groups {
    pub(crate) fn new(from_settings: StaticGroups) -> Self {
        Self(Mutex::new(Known { from_settings, cache: HashMap::new() }))
    }

    pub(crate) fn reset(&self, from_settings: StaticGroups) {
        *self.known() = Known { from_settings, cache: HashMap::new() };
    }

    pub(crate) async fn of(&self, user: &str) -> Vec<String> {
        if let Some(groups) = self.known().groups_of(user) {
            return groups;
        }
        // Anyone can ask for the groups of any name, and must not be able to fill the cache with long ones.
        if user.len() > USER_NAME_BYTES_MAX {
            return Vec::new();
        }
        let name = user.to_owned();
        let groups = spawn_blocking(move || look_up(&name)).await.ok().flatten().unwrap_or_default();
        let cache = &mut self.known().cache;
        if cache.len() >= CACHED_USERS_MAX {
            cache.clear();
        }
        cache.insert(user.to_owned(), Cached { groups: groups.clone(), looked_up: Instant::now() });
        groups
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn look_up(user: &str) -> Option<Vec<String>> {
    let primary = User::from_name(user).ok()??.gid;
    let all = getgrouplist(&CString::new(user).ok()?, primary).ok()?;
    let primary_first = std::iter::once(primary).chain(all.into_iter().filter(|&gid| gid != primary));
    Some(primary_first.filter_map(|gid| Some(Group::from_gid(gid).ok()??.name)).collect())
}
