//! The paths of the directories beneath a local or log root.

use std::path::{Path, PathBuf};

use mohair_isolate::FILE_CACHE;
use mohair_model::ApplicationId;

/// The mode of every directory that belongs to one user.
pub(crate) const PRIVATE_MODE: u32 = 0o700;
/// The mode of the daemon's directories that containers pass through.
pub(crate) const SHARED_MODE: u32 = 0o755;

pub(super) const USER_CACHE: &str = "usercache";
pub(super) const APPLICATION_CACHE: &str = "appcache";

pub(crate) fn public_cache(local: &Path) -> PathBuf {
    local.join(FILE_CACHE)
}

pub(crate) fn user_dir(local: &Path, user: &str) -> PathBuf {
    local.join(USER_CACHE).join(user)
}

pub(crate) fn application_dir(local: &Path, user: &str, id: ApplicationId) -> PathBuf {
    user_dir(local, user).join(format!("{APPLICATION_CACHE}/{id}"))
}

/// The cache inside the directory of a user or an application.
pub(crate) fn cache_in(dir: &Path) -> PathBuf {
    dir.join(FILE_CACHE)
}

pub(crate) fn logs_of(logs: &Path, id: ApplicationId) -> PathBuf {
    logs.join(id.to_string())
}
