//! Processes as `/proc` shows them. Any of them may vanish between two reads.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::time::Duration;

const COMMAND_BYTES_MAX: u64 = 200;

/// The entries of `dir` whose names are numbers, such as process ids or descriptors.
pub fn numbered_entries(dir: impl AsRef<Path>) -> Vec<u32> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

pub fn numbers(text: &str) -> impl Iterator<Item = u32> {
    text.split_ascii_whitespace().filter_map(|word| word.parse().ok())
}

/// The number after `key` in a file of `key value` lines.
pub fn keyed_number(text: &str, key: &str) -> Option<u64> {
    let value =
        text.lines().find_map(|line| line.strip_prefix(key).filter(|rest| rest.starts_with([' ', '\t'])))?;
    value.split_ascii_whitespace().next()?.parse().ok()
}

/// Reads a file in `/proc/<pid>`. The decoding is lossy, because a process's name need not be UTF-8.
fn read(pid: u32, file: &str) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{file}")).ok()?).into_owned())
}

/// A variable of the environment that the process was started with.
pub fn variable(pid: u32, name: &str) -> Option<String> {
    let environment = read(pid, "environ")?;
    environment.split('\0').find_map(|entry| entry.strip_prefix(name)?.strip_prefix('=')).map(str::to_owned)
}

/// Every descendant of this process, except the subtrees whose root `is_excluded`.
pub fn descendants(is_excluded: impl Fn(u32) -> bool) -> Vec<u32> {
    // Not every kernel lists children. The others cost a look at each process of the machine.
    let mut by_parent = (!Path::new("/proc/thread-self/children").exists()).then(children_by_parent);
    let mut found = vec![std::process::id()];
    let mut next = 0;
    while let Some(&parent) = found.get(next) {
        let children = match &mut by_parent {
            Some(by_parent) => by_parent.remove(&parent).unwrap_or_default(),
            None => listed_children(parent),
        };
        found.extend(children.into_iter().filter(|&child| !is_excluded(child)));
        next += 1;
    }
    found.split_off(1)
}

fn listed_children(pid: u32) -> Vec<u32> {
    let threads = numbered_entries(format!("/proc/{pid}/task")).into_iter();
    let lists: String = threads.filter_map(|thread| read(pid, &format!("task/{thread}/children"))).collect();
    numbers(&lists).collect()
}

fn children_by_parent() -> HashMap<u32, Vec<u32>> {
    let mut children = HashMap::<u32, Vec<u32>>::new();
    for pid in numbered_entries("/proc") {
        if let Some(stat) = Stat::read(pid) {
            children.entry(stat.parent).or_default().push(pid);
        }
    }
    children
}

/// The fields of `/proc/<pid>/stat`, which a dead process keeps until it is reaped.
#[derive(Debug, PartialEq, Eq)]
pub struct Stat {
    pub name: String,
    pub parent: u32,
    pub is_dead: bool,
    /// Whether the children that the process has waited for touched more pages than it did itself.
    pub outgrown_by_children: bool,
    /// The CPU time of the process and of the children that it has waited for.
    cpu_ticks: u64,
}

impl Stat {
    pub fn read(pid: u32) -> Option<Self> {
        Self::parse(&read(pid, "stat")?)
    }

    fn parse(text: &str) -> Option<Self> {
        let (name, rest) = text.split_once('(')?.1.rsplit_once(')')?;
        let fields: Vec<&str> = rest.split_ascii_whitespace().collect();
        // The fields are numbered as in proc_pid_stat(5).
        let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        Some(Self {
            name: name.to_owned(),
            parent: field(4)?.try_into().ok()?,
            is_dead: fields.first() == Some(&"Z"),
            outgrown_by_children: field(11)? > field(10)?,
            cpu_ticks: (14..=17).filter_map(field).sum(),
        })
    }

    pub fn cpu(&self) -> Duration {
        Duration::from_millis(self.cpu_ticks * 1000 / rustix::param::clock_ticks_per_second())
    }
}

/// The memory of one process.
#[derive(Clone, Copy, Debug)]
pub struct Footprint {
    pub pid: u32,
    /// The resident and swapped memory. Mapped files are left out, since the kernel can drop them at any
    /// time.
    pub bytes: u64,
    pub virtual_bytes: u64,
}

impl Footprint {
    pub fn read(pid: u32) -> Option<Self> {
        let status = read(pid, "status")?;
        let bytes = sum_of_kib(&status, &["RssAnon:", "RssShmem:", "VmSwap:"])?;
        Some(Self { pid, bytes, virtual_bytes: sum_of_kib(&status, &["VmSize:"])? })
    }

    /// Divides each page among the processes that share it. This walks their page tables, so it is slow.
    pub fn discount_shared_pages(footprints: &mut [Self]) {
        footprints.iter_mut().for_each(Self::keep_own_share);
        // A process that freed pages meanwhile has inflated the shares that were read after its own, so its
        // current size caps its share.
        for footprint in footprints {
            footprint.bytes = footprint.bytes.min(Self::read(footprint.pid).map_or(0, |now| now.bytes));
        }
    }

    fn keep_own_share(&mut self) {
        let Some(rollup) = read(self.pid, "smaps_rollup") else { return };
        // Linux before 5.3 gives only a total, which includes mapped files.
        let share = sum_of_kib(&rollup, &["Pss_Anon:", "Pss_Shmem:", "SwapPss:"])
            .or_else(|| sum_of_kib(&rollup, &["Pss:", "SwapPss:"]));
        self.bytes = self.bytes.min(share.unwrap_or(0));
    }
}

fn sum_of_kib(text: &str, keys: &[&str]) -> Option<u64> {
    keys.iter().map(|key| Some(keyed_number(text, key)? * 1024)).sum()
}

/// The start of a command line, or only the name of a process that is dying.
pub fn command(pid: u32) -> Option<String> {
    let mut bytes = Vec::new();
    File::open(format!("/proc/{pid}/cmdline")).ok()?.take(COMMAND_BYTES_MAX).read_to_end(&mut bytes).ok()?;
    match String::from_utf8_lossy(&bytes).replace(['\0', '\n'], " ").trim_end() {
        "" => Some(Stat::read(pid)?.name),
        command => Some(command.to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_shift_the_fields() {
        let stat = Stat::parse("7 (a) Z 9 (b) S 42 7 7 0 -1 0 10 20 0 0 1 2 3 4 20 0 1").unwrap();
        let name = "a) Z 9 (b".to_owned();
        assert_eq!(
            stat,
            Stat { name, parent: 42, is_dead: false, outgrown_by_children: true, cpu_ticks: 10 }
        );
    }

    #[test]
    fn keys_match_whole_words() {
        let text = "oom_kill_disable 0\nunder_oom 0\noom_kill 3\n";
        assert_eq!((keyed_number(text, "oom_kill"), keyed_number(text, "oom")), (Some(3), None));
    }

    #[test]
    fn both_ways_of_finding_children_see_a_child() {
        let mut child = std::process::Command::new("sleep").arg("60").spawn().unwrap();
        let listed = descendants(|_| false);
        let scanned = children_by_parent().remove(&std::process::id());
        child.kill().unwrap();
        child.wait().unwrap();
        assert!(listed.contains(&child.id()) && scanned.unwrap().contains(&child.id()));
    }
}
