//! Upload markers: the files from which a restarted node can still upload an application's logs.
//!
//! A marker holds the application's [`Ownership`]. It lies beside the application's log directory, where no
//! container can change it.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use mohair_model::ApplicationId;

use crate::state::Ownership;

const SUFFIX: &str = ".to-upload";
/// Takes the place of [`SUFFIX`] once the logs have been given up. A full disk still allows a renaming.
const LOST_SUFFIX: &str = ".lost";
/// Why the logs of an application with such a marker are lost.
pub(super) const LOSS: &str = "they could not be uploaded, and were deleted because the node's disk was full";

/// The applications whose logs the previous run has not uploaded.
pub(crate) fn find_pending_uploads(roots: &[PathBuf]) -> BTreeMap<ApplicationId, Ownership> {
    let read = |entry: fs::DirEntry| {
        let id = entry.file_name().to_str()?.strip_suffix(SUFFIX)?.parse().ok()?;
        let json = fs::read(entry.path()).ok();
        let ownership =
            json.and_then(|json| serde_json::from_slice(&json).ok()).filter(Ownership::is_readable);
        if ownership.is_none() {
            tracing::warn!("cannot read {}, so those logs are not uploaded", entry.path().display());
        }
        Some((id, ownership?))
    };
    roots.iter().flat_map(fs::read_dir).flatten().flatten().filter_map(read).collect()
}

pub(super) fn write(root: &Path, id: ApplicationId, ownership: &Ownership) -> io::Result<()> {
    let path = path(root, id);
    let bytes = serde_json::to_vec(ownership)?;
    // On a full disk, writing the same marker again could leave it empty.
    if fs::read(&path).is_ok_and(|found| found == bytes) { Ok(()) } else { fs::write(path, bytes) }
}

pub(super) fn path(root: &Path, id: ApplicationId) -> PathBuf {
    root.join(format!("{id}{SUFFIX}"))
}

/// Renames a marker to say that its logs are lost, and returns its path from now on.
pub(super) fn mark_lost(root: &Path, id: ApplicationId) -> PathBuf {
    let pending = path(root, id);
    let lost = root.join(format!("{id}{LOST_SUFFIX}"));
    if fs::rename(&pending, &lost).is_ok() { lost } else { pending }
}

/// The markers that [`mark_lost`] has left.
pub(super) fn find_lost(roots: &[PathBuf]) -> BTreeMap<ApplicationId, Vec<PathBuf>> {
    let mut lost = BTreeMap::<_, Vec<_>>::new();
    for entry in roots.iter().flat_map(fs::read_dir).flatten().flatten() {
        if let Some(id) =
            entry.file_name().to_str().and_then(|name| name.strip_suffix(LOST_SUFFIX)?.parse().ok())
        {
            lost.entry(id).or_default().push(entry.path());
        }
    }
    lost
}

#[cfg(test)]
mod tests {
    use mohair_auth::Acl;

    use super::*;

    #[test]
    fn the_committed_sample_still_opens() {
        let pending =
            find_pending_uploads(&[Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/samples/notes-1")]);
        let ownership = &pending[&ApplicationId { cluster_timestamp: 7, sequence: 1 }];
        assert_eq!((&*ownership.owner, ownership.viewers()), ("ann", Acl::parse("bo ops")));
    }
}
