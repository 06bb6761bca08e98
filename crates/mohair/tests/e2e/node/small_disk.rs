//! A small file system for a node to fill.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::manager::ScriptedManager;
use super::rig::NodeRig;
use crate::support::{Run, Running, Site, is_root, skip, unconfigured};

/// A tmpfs that exists only in a mount namespace of its own, which the node joins.
pub struct SmallDisk {
    holder: Running,
    mount_point: PathBuf,
    conf_dir: PathBuf,
}

impl SmallDisk {
    /// Mounts a tmpfs with `options` on `dir` of the site, or skips the test and returns `None`.
    #[track_caller]
    pub fn mount(site: &Site, dir: &str, options: &str) -> Option<Self> {
        if !is_root("mounting a small disk") {
            return None;
        }
        let mount_point = site.path().join(dir);
        fs::create_dir_all(&mount_point).unwrap();
        let script = r#"mount -t tmpfs -o "$1,mode=755" small "$0" && echo mount: done || echo mount: failed; sleep 600"#;
        let mut holder = Command::new("unshare")
            .args(["--mount", "sh", "-c", script])
            .arg(&mount_point)
            .arg(options)
            .start();
        if holder.wait_for_line("mount: ") != "mount: done" {
            skip("no small disk can be mounted");
            return None;
        }
        Some(Self { holder, mount_point, conf_dir: site.conf_dir().to_owned() })
    }

    /// A NodeManager that sees the disk.
    pub fn node(&self) -> Command {
        let namespace = format!("--mount=/proc/{}/ns/mnt", self.holder.pid().as_raw_nonzero());
        let mut command = unconfigured("nsenter");
        command.args([&namespace, env!("CARGO_BIN_EXE_mohair"), "nodemanager"]);
        command.env("HADOOP_CONF_DIR", &self.conf_dir);
        command
    }

    pub fn rig(&self, site: Site) -> NodeRig {
        NodeRig::launch(site, self.node(), ScriptedManager::new()).registered()
    }

    /// The path by which the test reaches what the node calls `path`.
    pub fn reach(&self, path: &Path) -> PathBuf {
        format!("/proc/{}/root{}", self.holder.pid().as_raw_nonzero(), path.display()).into()
    }

    pub fn fill(&self) {
        let mut filler = fs::File::create(self.filler()).unwrap();
        std::io::copy(&mut std::io::repeat(1), &mut filler).unwrap_err();
    }

    /// Undoes [`Self::fill`].
    pub fn make_room(&self) {
        fs::remove_file(self.filler()).unwrap();
    }

    fn filler(&self) -> PathBuf {
        self.reach(&self.mount_point.join("filler"))
    }
}
