//! Works within version 2's rule that a cgroup may hold processes or enable controllers for its children, but
//! not both.
//!
//! To create cgroups beneath the daemon's own, its processes are moved into a leaf, where the same limits
//! still cover them. They are moved back when the last node that needs the leaf has gone.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use super::dir::{Controller, read, write};
use crate::error::{FileError, IoError};
use crate::processes::numbers;

const LEAF: &str = "mohair.daemon";

/// Each round moves the processes that were forked during the one before.
const MOVE_ROUNDS_MAX: usize = 20;

fn lists(dir: &Path, file: &str, controller: Controller) -> bool {
    read(dir, file).split_ascii_whitespace().any(|name| name == controller.name())
}

pub(super) fn offers(dir: &Path, controller: Controller) -> bool {
    controller == Controller::Devices || lists(dir, "cgroup.controllers", controller)
}

/// The cgroup that a process in `own` was started in.
pub(super) fn home(own: &Path) -> &Path {
    own.parent().filter(|_| own.ends_with(LEAF)).unwrap_or(own)
}

/// Lets the children of `dir` use those of `controllers` that it has itself.
pub(super) fn enable_controllers(
    dir: &Path,
    controllers: &[Controller],
    home: &Path,
) -> Result<(), FileError> {
    let missing = controllers.iter().filter(|&&controller| {
        lists(dir, "cgroup.controllers", controller) && !lists(dir, "cgroup.subtree_control", controller)
    });
    let change: Vec<String> = missing.map(|controller| format!("+{}", controller.name())).collect();
    if change.is_empty() {
        return Ok(());
    }
    // The root cgroup, which has no `cgroup.type`, is exempt from the rule.
    if dir.join("cgroup.type").exists() && !read(dir, "cgroup.procs").is_empty() {
        if dir != home {
            return Err(FileError::new("share the controllers of", dir, IoError::Errno(libc::EBUSY)));
        }
        let leaf = dir.join(LEAF);
        fs::create_dir_all(&leaf).map_err(|error| FileError::new("create the cgroup", &leaf, error))?;
        move_all(dir, &leaf)?;
    }
    write(dir, "cgroup.subtree_control", change.join(" "))
}

/// Undoes [`enable_controllers`] on `home`, unless some cgroup beneath it may still rely on the controllers.
pub(super) fn disable_controllers(home: &Path, is_in_use: impl Fn(&str) -> bool) {
    let leaf = home.join(LEAF);
    let mut entries = fs::read_dir(home).into_iter().flatten().flatten();
    if !leaf.exists() || entries.any(|entry| entry.file_name().to_str().is_some_and(&is_in_use)) {
        return;
    }
    let shared = read(home, "cgroup.subtree_control");
    let change: Vec<String> = shared.split_ascii_whitespace().map(|name| format!("-{name}")).collect();
    if write(home, "cgroup.subtree_control", change.join(" ")).and_then(|()| move_all(&leaf, home)).is_ok() {
        let _ = fs::remove_dir(leaf);
    }
}

fn move_all(from: &Path, to: &Path) -> Result<(), FileError> {
    for _ in 0..MOVE_ROUNDS_MAX {
        let list = read(from, "cgroup.procs");
        if list.is_empty() {
            return Ok(());
        }
        for pid in numbers(&list) {
            match write(to, "cgroup.procs", pid) {
                Err(error) if error.kind() == ErrorKind::PermissionDenied => return Err(error),
                // The process has exited, or the next round will find it again.
                _ => {}
            }
        }
        // A process that is exiting stays listed, and cannot be moved.
        if !read(from, "cgroup.procs").is_empty() {
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
    }
    Err(FileError::new("move the processes out of", from, IoError::Errno(libc::EBUSY)))
}
