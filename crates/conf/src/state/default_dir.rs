//! Where the daemons keep their state when the site names no directory.

use std::env;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};
use rustix::process::geteuid;

use super::mounts::Mounts;
use crate::conf::Conf;
use crate::host_names::machine_name;

const TMP_DIR: &str = "hadoop.tmp.dir";

/// The default parent of the daemons' state directories.
#[derive(Clone, Debug)]
pub struct DefaultStateDir {
    /// A directory that survives a reboot. It may not exist yet.
    pub path: PathBuf,
    /// The default of `hadoop.tmp.dir`, beneath which Mohair 0.1.0 kept the state.
    pub legacy_path: PathBuf,
}

impl DefaultStateDir {
    /// `None` if `hadoop.tmp.dir` is the place: because the site has set it, or because this user can write
    /// to no better one.
    pub fn find(conf: &Conf) -> Option<Self> {
        if conf.is_set(TMP_DIR) {
            return None;
        }
        let mut path = state_home()?.join("mohair");
        // Many machines may have the same home directory.
        if Mounts::read().is_on_network(&path) {
            path.push(machine_name());
        }
        let legacy_path = conf.get(TMP_DIR).ok()?.value;
        can_write(&path).then_some(Self { path, legacy_path })
    }
}

fn state_home() -> Option<PathBuf> {
    if geteuid().is_root() {
        return Some("/var/lib".into());
    }
    let named = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    named.or_else(|| Some(env::home_dir().filter(|home| home.is_absolute())?.join(".local/state")))
}

/// Whether this user can write to `path`, or make it.
fn can_write(path: &Path) -> bool {
    let existing = path.ancestors().find(|part| part.exists());
    existing.is_some_and(|dir| dir.is_dir() && access(dir, Access::WRITE_OK | Access::EXEC_OK).is_ok())
}
