//! Where the daemons keep their state.

mod default_dir;
mod legacy;
mod mounts;

use std::path::PathBuf;

use mohair_model::Sourced;

pub use self::default_dir::DefaultStateDir;
pub use self::legacy::{LegacyStateDir, is_trusted_dir};
pub use self::mounts::lost_at_reboot;
use crate::conf::Conf;
use crate::finding::{Finding, Findings};

const OWN: &str = "mohair.resourcemanager.state-dir";
const LEVELDB: &str = "yarn.resourcemanager.leveldb-state-store.path";
const FILE_SYSTEM: &str = "yarn.resourcemanager.fs.state-store.uri";
/// The name of the ResourceManager's state directory. Hadoop's own files may lie beside it.
const DIR_NAME: &str = "mohair-manager";

/// The ResourceManager's state directory. It is beneath the first of the state store keys that names a local
/// path, or else beneath the default directory.
pub fn manager_state_dir(conf: &Conf) -> Result<Sourced<PathBuf>, Finding> {
    let uses_leveldb = conf.class("yarn.resourcemanager.store.class")?.value.starts_with("Leveldb");
    let keys = if uses_leveldb { [OWN, LEVELDB, FILE_SYSTEM] } else { [OWN, FILE_SYSTEM, LEVELDB] };
    for key in keys {
        if let Some(path) = local_path(conf, key)? {
            return Ok(path.map(|path| path.join(DIR_NAME)));
        }
    }
    if let Some(default) = DefaultStateDir::find(conf) {
        return Ok(Sourced::default_of(OWN, default.path.join(DIR_NAME)));
    }
    Ok(conf.get::<String>("hadoop.tmp.dir")?.map(|path| without_scheme(&path).join(DIR_NAME)))
}

fn local_path(conf: &Conf, key: &str) -> Result<Option<Sourced<PathBuf>>, Finding> {
    let Some(text) = conf.optional::<String>(key)?.filter(|text| !text.value.is_empty()) else {
        return Ok(None);
    };
    let is_local = match text.value.split_once(":/") {
        Some((scheme, _)) => scheme.eq_ignore_ascii_case("file"),
        // Hadoop resolves a path without a scheme on the default file system.
        None if key == FILE_SYSTEM => {
            conf.get_or("fs.defaultFS", "file:".to_owned())?.value.starts_with("file:")
        }
        None => true,
    };
    if !is_local && key == OWN {
        return Err(Finding::error(
            &text.origin,
            "is not on this machine",
            "write the path of a local folder",
        ));
    }
    Ok(is_local.then(|| text.map(|text| without_scheme(&text))))
}

fn without_scheme(text: &str) -> PathBuf {
    let path = text.split_once(':').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("file"));
    path.map_or(text, |(_, path)| path.strip_prefix("//").unwrap_or(path)).into()
}

/// Warnings about the ResourceManager's state directory. They are not part of [`check`](crate::check), since
/// a local cluster has its own directory.
pub fn check_manager_state(conf: &Conf) -> Findings {
    Findings(warnings(conf).unwrap_or_default())
}

fn warnings(conf: &Conf) -> Result<Vec<Finding>, Finding> {
    let dir = manager_state_dir(conf)?;
    let mut findings = Vec::new();
    let fix = format!("set {OWN} to a folder on a local disk, such as /var/lib/mohair");
    let path = dir.value.display();
    if conf.is_set(FILE_SYSTEM) && !conf.is_set(OWN) && local_path(conf, FILE_SYSTEM)?.is_none() {
        let problem =
            format!("this is not a local path, so the ResourceManager keeps its state in {path} instead");
        findings.push(Finding::warning(&conf.origin(FILE_SYSTEM), problem, &fix));
    }
    if let Some(reason) = lost_at_reboot(&dir.value) {
        let problem =
            format!("the ResourceManager's state in {path} will not survive a reboot, since {reason}");
        findings.push(Finding::warning(&dir.origin, problem, fix));
    }
    Ok(findings)
}
