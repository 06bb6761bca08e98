//! What kind of file system a path is on.

use std::path::{Path, PathBuf};

/// These directories are emptied at boot on common systems, whatever they are mounted on.
const CLEARED: [&str; 4] = ["/tmp", "/run", "/var/run", "/dev/shm"];
/// The name prefixes of the file system types that several machines can mount.
const NETWORK_KINDS: [&str; 11] =
    ["nfs", "cifs", "smb", "afs", "lustre", "gpfs", "beegfs", "ceph", "panfs", "wekafs", "fuse.glusterfs"];

/// The kernel's table of mounts.
pub(super) struct Mounts(String);

impl Mounts {
    pub(super) fn read() -> Self {
        Self(std::fs::read_to_string("/proc/self/mounts").unwrap_or_default())
    }

    pub(super) fn is_on_network(&self, path: &Path) -> bool {
        self.mount_of(path)
            .is_some_and(|(_, kind)| NETWORK_KINDS.iter().any(|prefix| kind.starts_with(prefix)))
    }

    /// The mount point and the kind of the file system that holds `path`, which need not exist yet.
    fn mount_of(&self, path: &Path) -> Option<(String, &str)> {
        let real = nearest_existing(path);
        let mounts = self.0.lines().filter_map(|line| {
            let mut fields = line.split(' ').skip(1);
            Some((fields.next()?.replace("\\040", " "), fields.next()?))
        });
        mounts.filter(|(point, _)| real.starts_with(point)).max_by_key(|(point, _)| point.len())
    }
}

/// Why `path`, which need not exist yet, would be empty after this machine's next boot.
pub fn lost_at_reboot(path: &Path) -> Option<String> {
    let real = nearest_existing(path);
    if let Some(cleared) =
        CLEARED.iter().find(|cleared| path.starts_with(cleared) || real.starts_with(cleared))
    {
        return Some(format!("{cleared} is emptied at boot"));
    }
    let mounts = Mounts::read();
    let (point, kind) = mounts.mount_of(path)?;
    matches!(kind, "tmpfs" | "ramfs").then(|| format!("{point} is held in memory"))
}

fn nearest_existing(path: &Path) -> PathBuf {
    path.ancestors().find_map(|part| part.canonicalize().ok()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_innermost_mount_says_whether_a_path_is_on_the_network() {
        let mounts = Mounts("/dev/sda1 / ext4 rw 0 0\nfiler:/proc /proc nfs4 rw 0 0\n".to_owned());
        assert!(mounts.is_on_network(Path::new("/proc/ann/.local/state")));
        assert!(!mounts.is_on_network(Path::new("/usr/ann")));
    }
}
