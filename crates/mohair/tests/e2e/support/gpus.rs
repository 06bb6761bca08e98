//! Stand-ins for four GPUs: device nodes with NVIDIA's numbers, and an `nvidia-smi` that lists them.
//!
//! The kernel's check comes before any driver's, so a node that is denied gives EPERM and no other does.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use super::{Run, is_root, public_dir};

/// The cards' minor numbers, by index. They differ from the indexes so that mixing the two up fails a test.
pub const MINORS: [u32; 4] = [2, 3, 0, 1];

/// A directory with the device nodes and the `nvidia-smi`. Pass [`FakeGpus::flag`] to a cluster, and run
/// [`FakeGpus::probe`] in a container.
pub struct FakeGpus(TempDir);

impl FakeGpus {
    /// Makes the files, or skips the test and returns `None`.
    #[track_caller]
    pub fn make() -> Option<Self> {
        if !is_root("making device nodes") {
            return None;
        }
        let gpus = Self(public_dir());
        let nodes =
            "for n in 0 1 2 3; do mknod -m 666 nvidia$n c 195 $n; done; mknod -m 666 nvidiactl c 195 255";
        // Another process writes the script, since a descriptor open for writing here could leak into a fork
        // and block the exec.
        let tool = r#"printf '#!/bin/sh\n. "${0%%/*}/behaviour"\n' >nvidia-smi; chmod 755 nvidia-smi"#;
        Command::new("sh")
            .args(["-ec", &format!("{nodes}; {tool}")])
            .current_dir(gpus.path())
            .finish()
            .success();
        let probe = r#"for n in 0 1 2 3 ctl; do
            [ -e "${0%/*}/nvidia$n" ] || continue
            case $( (: <"${0%/*}/nvidia$n") 2>&1) in *'not permitted'*) ;; *) open="$open $n" ;; esac
        done
        echo "[${NVIDIA_VISIBLE_DEVICES#void}]$open""#;
        gpus.write("probe", probe);
        gpus.list(&MINORS);
        Some(gpus)
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// A command that prints the names of its cards and the nodes that open, as in `[GPU-2] 2 ctl`.
    pub fn probe(&self) -> String {
        format!("sh {}/probe", self.path().display())
    }

    /// From now on, `nvidia-smi` lists the cards with these minor numbers.
    pub fn list(&self, minors: &[u32]) {
        let card = |minor: &u32| {
            format!(
                "<gpu id='fffe:{}{minor}:00.0'><product_name>Stand-in</product_name><uuid>GPU-{minor}</uuid>\
                 <persistence_mode>Disabled</persistence_mode>\
                 <minor_number>{minor}</minor_number><utilization><gpu_util>7 %</gpu_util></utilization>\
                 <fb_memory_usage><total>80 MiB</total><used>30 MiB</used></fb_memory_usage></gpu>",
                minor / 2 * 8
            )
        };
        let cards: String = minors.iter().map(card).collect();
        let visible =
            format!("for n in $({}); do case $n in [0-3]) echo GPU $n ;; esac; done; exit", self.probe());
        self.behave(&format!(
            "if [ $1 = -L ]; then set -f; {visible}; fi; echo \"<nvidia_smi_log>{cards}</nvidia_smi_log>\""
        ));
    }

    /// From now on, `nvidia-smi` is this script.
    pub fn behave(&self, script: &str) {
        self.write("behaviour", script);
    }

    fn write(&self, name: &str, text: &str) {
        let draft = self.path().join("draft");
        let path = self.path().join(name);
        fs::write(&draft, text).unwrap();
        fs::set_permissions(&draft, fs::Permissions::from_mode(0o644)).unwrap();
        fs::rename(draft, path).unwrap();
    }

    /// The flag by which a local cluster finds these, and never the machine's own.
    pub fn flag(&self) -> String {
        format!(
            "-Dyarn.nodemanager.resource-plugins.gpu.path-to-discovery-executables={}",
            self.path().display()
        )
    }
}

/// Checks the probes of two containers of two GPUs each: neighbours, with no card in common.
#[track_caller]
pub fn assert_split_in_pairs<'a>(lines: impl Iterator<Item = &'a str>) {
    let mut lines: Vec<_> = lines.map(str::trim_end).collect();
    lines.sort_unstable();
    assert_eq!(lines, ["[GPU-0,GPU-1] 0 1 ctl", "[GPU-2,GPU-3] 2 3 ctl"]);
}
