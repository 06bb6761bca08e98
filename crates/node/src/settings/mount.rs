//! Hadoop's syntax for a Docker mount, which the node's settings and a container's variables share.

use std::path::{Component, Path};

use mohair_isolate::{Mount, MountSource};

const PROPAGATIONS: [&str; 6] = ["shared", "rshared", "slave", "rslave", "private", "rprivate"];

/// Reads `SOURCE:TARGET`, then perhaps `:ro` or `:rw`, then perhaps `+` and a propagation.
pub(crate) fn parse_mount(text: &str) -> Option<Mount> {
    let mut parts = text.splitn(3, ':');
    let source = parts.next()?;
    let target = parts.next()?;
    let options = parts.next().unwrap_or("rw");
    let (mode, propagation) = match options.split_once('+') {
        Some((mode, propagation)) => (mode, Some(propagation)),
        None if PROPAGATIONS.contains(&options) => ("rw", Some(options)),
        None => (options, None),
    };
    let is_valid = matches!(mode, "ro" | "rw") && propagation.is_none_or(|name| PROPAGATIONS.contains(&name));
    (is_valid && !source.is_empty() && is_mount_target(target)).then(|| Mount {
        source: MountSource::Host(source.into()),
        target: target.into(),
        writable: mode == "rw",
        propagation: propagation.map(String::from),
    })
}

/// Whether something may be mounted at `path` in a container.
pub(crate) fn is_mount_target(path: &str) -> bool {
    path.starts_with('/') && Path::new(path).components().all(|part| part != Component::ParentDir)
}
