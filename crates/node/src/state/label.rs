//! The name of a state directory, and the label that says whose it is.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// The version of the format, which covers the journal and every record in it.
pub(super) const VERSION: u32 = 1;
pub(super) const NAME: &str = "mohair-node";
pub(super) const LABEL: &str = "label.json";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Label {
    pub version: u32,
    #[serde(default)]
    pub local_dirs: Vec<PathBuf>,
}

impl Label {
    /// Whether the label is that of the node with these local roots. One root in common is enough.
    pub(super) fn belongs_to(&self, local_dirs: &[PathBuf]) -> bool {
        self.local_dirs.iter().any(|dir| local_dirs.contains(dir))
    }
}

/// The name of the state directory of the `number`th node that uses the same parent, counted from 1.
pub(super) fn dir_name(number: u32) -> String {
    if number == 1 { NAME.to_owned() } else { format!("{NAME}-{number}") }
}
