//! What several test files need.

use std::io::Write;
use std::path::{Path, PathBuf};

/// Other people's configuration files, which are kept beside the repository and not in it.
pub fn public_configs() -> Option<PathBuf> {
    let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/configs");
    if !dir.is_dir() {
        // This writes to stderr directly, since the harness hides what a passing test prints.
        std::io::stderr().write_all(b"skipped: ../shared/configs is absent\n").unwrap();
    }
    dir.is_dir().then_some(dir)
}
