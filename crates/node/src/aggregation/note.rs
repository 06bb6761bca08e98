//! What a node keeps on its disk so that, after a restart, it can still upload an application's logs.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use mohair_model::ApplicationId;
use mohair_scheduler::Acl;
use serde::{Deserialize, Serialize};

const FORMAT_VERSION: u32 = 1;
const SUFFIX: &str = ".to-upload";

/// It lies beside the application's log folder, where no container can change it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Note {
    version: u32,
    pub owner: String,
    pub(super) acls: Vec<(String, String)>,
}

impl Note {
    pub(super) fn new(owner: &str, acls: Vec<(String, String)>) -> Self {
        Self { version: FORMAT_VERSION, owner: owner.to_owned(), acls }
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
