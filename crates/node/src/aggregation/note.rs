//! What a node keeps on its disk so that, after a restart, it can still upload an application's logs.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use mohair_auth::Acl;
use mohair_model::ApplicationId;
use mohair_wire::proto::ApplicationAclMap;
use serde::{Deserialize, Serialize};

const FORMAT_VERSION: u32 = 1;
const SUFFIX: &str = ".to-upload";
/// Takes the place of [`SUFFIX`] once the logs have been given up. A full disk still allows a renaming.
const LOST_SUFFIX: &str = ".lost";
pub(super) const LOSS: &str = "they could not be uploaded, and were deleted because the node's disk was full";
/// The log format's own limit on a string.
const ACL_BYTES_MAX: usize = 32 << 10;

/// It lies beside the application's log folder, where no container can change it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Note {
    version: u32,
    pub owner: String,
    pub(super) acls: Vec<(String, String)>,
}

impl Note {
    pub(crate) fn of(owner: &str, acls: &[ApplicationAclMap]) -> Self {
        let right = |acl: &ApplicationAclMap| acl.access_type().as_str_name().replace("APPACCESS_", "");
        let short = acls.iter().filter(|it| it.acl().len() <= ACL_BYTES_MAX);
        let acls: BTreeMap<_, _> = short.map(|it| (right(it), it.acl().to_owned())).collect();
        Self { version: FORMAT_VERSION, owner: owner.to_owned(), acls: acls.into_iter().collect() }
    }

    /// Who may view the application, as its master told this node.
    pub(crate) fn viewers(&self) -> Acl {
        let listed = self.acls.iter().find(|(right, _)| right == "VIEW_APP");
        listed.map(|(_, acl)| Acl::parse(acl)).unwrap_or_default()
    }

    pub(crate) fn read_all(roots: &[PathBuf]) -> BTreeMap<ApplicationId, Self> {
        let read = |entry: fs::DirEntry| {
            let id = entry.file_name().to_str()?.strip_suffix(SUFFIX)?.parse().ok()?;
            let note =
                fs::read(entry.path()).ok().and_then(|bytes| serde_json::from_slice::<Self>(&bytes).ok());
            let note = note.filter(|note| note.version == FORMAT_VERSION);
            if note.is_none() {
                tracing::warn!("cannot read {}, so those logs are not uploaded", entry.path().display());
            }
            Some((id, note?))
        };
        roots.iter().flat_map(fs::read_dir).flatten().flatten().filter_map(read).collect()
    }

    pub(super) fn write(&self, root: &Path, id: ApplicationId) -> io::Result<()> {
        let (path, bytes) = (path(root, id), serde_json::to_vec(self)?);
        // On a full disk, writing it again could leave it empty.
        if fs::read(&path).is_ok_and(|found| found == bytes) { Ok(()) } else { fs::write(path, bytes) }
    }
}

pub(super) fn path(root: &Path, id: ApplicationId) -> PathBuf {
    root.join(format!("{id}{SUFFIX}"))
}

/// Returns the note's path from now on.
pub(super) fn mark_lost(root: &Path, id: ApplicationId) -> PathBuf {
    let (note, marked) = (path(root, id), root.join(format!("{id}{LOST_SUFFIX}")));
    if fs::rename(&note, &marked).is_ok() { marked } else { note }
}

/// The notes that [`mark_lost`] has left.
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
    use super::*;

    #[test]
    fn the_committed_sample_still_opens() {
        let notes = Note::read_all(&[Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/samples/notes-1")]);
        let note = &notes[&ApplicationId { cluster_timestamp: 7, sequence: 1 }];
        assert_eq!((&*note.owner, note.viewers()), ("ann", Acl::parse("bo ops")));
    }
}
