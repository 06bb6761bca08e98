//! Several hosts on one machine, each with its own address, host name and `/etc/hosts`.
//!
//! A host is a set of network, mount and UTS namespaces. The bridge between the hosts is in the test's own
//! namespace, so no packet leaves the test. All hosts share the machine's files and process ids.

use std::cell::Cell;
use std::ffi::OsStr;
use std::fs;
use std::net::Ipv4Addr;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use nix::sched::{CloneFlags, unshare};
use rustix::process::{Pid, Signal, kill_process};

use super::with_only_loopback;
use crate::support::{DEADLINE, Run, Running, public_dir, unconfigured};

/// The name of every host's interface. On the test's own host it is the bridge.
const INTERFACE: &str = "eth0";
/// No interface has this hardware address, so what is sent to it is lost without an error.
const UNUSED_MAC: &str = "02:00:00:00:00:00";

/// One host of [`with_hosts`]. Run commands on it with [`Host::enter`]. Its processes are killed when it is
/// dropped.
pub struct Host {
    name: String,
    address: Cell<Ipv4Addr>,
    /// The file that is mounted over `/etc/hosts`.
    hosts_file: PathBuf,
    /// An idle process that keeps the namespaces alive.
    holder: Running,
}

/// Runs `test` with one host for each name, at 10.0.0.11, 10.0.0.12 and so on.
///
/// The test's thread, and what it starts in the ordinary way, is on one more host: `test` at 10.0.0.1, which
/// is the first argument. At first every host resolves every name. There is no DNS.
#[track_caller]
pub fn with_hosts<const N: usize>(names: [&str; N], test: impl FnOnce(&Host, &[Host; N]) + Send) {
    with_only_loopback(|| {
        let dir = public_dir();
        let own = Host::of_this_thread(dir.path());
        let hosts = std::array::from_fn(|index| Host::new(names[index], 11 + index as u8, dir.path()));
        let all = || hosts.iter().chain([&own]);
        let lines: Vec<_> = all().map(Host::hosts_line).collect();
        for host in all() {
            host.write_hosts_file(&lines);
        }
        test(&own, &hosts);
    });
}

impl Host {
    fn of_this_thread(dir: &Path) -> Self {
        unshare(CloneFlags::CLONE_NEWNS).unwrap();
        Command::new("mount").args(["--make-rprivate", "/"]).finish().success();
        let host = Self::start("test", 1, dir, &[]);
        let only_files = dir.join("nsswitch.conf");
        fs::write(&only_files, "passwd: files\ngroup: files\nhosts: files\n").unwrap();
        host.mount(&only_files, "/etc/nsswitch.conf");
        host.ip(&format!("link add {INTERFACE} address 02:00:00:00:00:01 type bridge"));
        host.bring_up();
        host
    }

    fn new(name: &str, number: u8, dir: &Path) -> Self {
        let host = Self::start(name, number, dir, &["--net", "--mount", "--uts"]);
        for line in [
            format!("link add port{number} type veth peer name {INTERFACE} netns {}", host.holder_pid()),
            format!("link set port{number} master {INTERFACE} up"),
        ] {
            Command::new("ip").args(line.split(' ')).finish().success();
        }
        host.bring_up();
        host
    }

    fn start(name: &str, number: u8, dir: &Path, new_namespaces: &[&str]) -> Self {
        let script = format!("hostname {name} && echo ready && exec sleep 3600");
        let mut holder = Command::new("unshare").args(new_namespaces).args(["sh", "-c", &script]).start();
        holder.wait_for_line("ready");
        let host = Self {
            name: name.to_owned(),
            address: Cell::new(Ipv4Addr::new(10, 0, 0, number)),
            hosts_file: dir.join(format!("hosts-{name}")),
            holder,
        };
        fs::write(&host.hosts_file, "").unwrap();
        host.mount(&host.hosts_file, "/etc/hosts");
        host
    }

    fn bring_up(&self) {
        self.ip("link set lo up");
        self.ip(&format!("address add {}/24 dev {INTERFACE}", self.address()));
        self.ip(&format!("link set {INTERFACE} up"));
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn address(&self) -> Ipv4Addr {
        self.address.get()
    }

    /// A command that runs on this host. The child's process id is the program's own.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = unconfigured("nsenter");
        command.args(["--net", "--mount", "--uts", "--target", &self.holder_pid()]).arg(program);
        command
    }

    /// `command`'s program, arguments and variables on this host, as in `host.enter(&site.mohair(..))`.
    pub fn enter(&self, command: &Command) -> Command {
        let mut entered = self.command(command.get_program());
        entered.args(command.get_args());
        for (name, value) in command.get_envs() {
            match value {
                Some(value) => entered.env(name, value),
                None => entered.env_remove(name),
            };
        }
        entered
    }

    /// Runs `ip` on this host, with `line` split at spaces.
    pub fn ip(&self, line: &str) {
        self.command("ip").args(line.split(' ')).finish().success();
    }

    /// Makes `source` appear at `target`, on this host only.
    pub fn mount(&self, source: &Path, target: &str) {
        self.command("mount").arg("--bind").arg(source).arg(target).finish().success();
    }

    /// Loses every packet between the two hosts' present addresses. Neither side gets an error.
    pub fn drop_packets(&self, other: &Self) {
        for (from, to) in [(self, other), (other, self)] {
            let to = to.address();
            from.ip(&format!("neighbour replace {to} dev {INTERFACE} lladdr {UNUSED_MAC} nud permanent"));
        }
    }

    pub fn restore_packets(&self, other: &Self) {
        for (from, to) in [(self, other), (other, self)] {
            from.ip(&format!("neighbour flush to {} nud permanent", to.address()));
        }
    }

    /// Moves the host to `10.0.0.NUMBER`. No hosts file changes.
    pub fn change_address(&self, number: u8) {
        let old = self.address.replace(Ipv4Addr::new(10, 0, 0, number));
        self.ip(&format!("address delete {old}/24 dev {INTERFACE}"));
        self.ip(&format!("address add {}/24 dev {INTERFACE}", self.address()));
    }

    /// The line of a hosts file that leads to this host.
    pub fn hosts_line(&self) -> String {
        format!("{} {}", self.address(), self.name)
    }

    /// Replaces this host's `/etc/hosts` with a line for `localhost`, followed by `lines`.
    pub fn write_hosts_file(&self, lines: &[String]) {
        let mut text = format!("127.0.0.1 localhost\n{}\n", lines.join("\n")).into_bytes();
        // A mounted file cannot be replaced by a rename, and truncating it would show readers an empty one.
        let file = fs::OpenOptions::new().write(true).open(&self.hosts_file).unwrap();
        text.resize(text.len().max(file.metadata().unwrap().len() as usize), b'\n');
        file.write_all_at(&text, 0).unwrap();
    }

    /// Kills every process on the host, as a power cut would. The host can be used again afterwards.
    pub fn kill_processes(&self) {
        let start = Instant::now();
        loop {
            let processes = self.processes();
            if processes.is_empty() || start.elapsed() > DEADLINE {
                return;
            }
            for pid in processes {
                let _ = kill_process(pid, Signal::KILL);
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// Lists the host's processes, except the holder. Only what the test started can be in the host's network
    /// namespace.
    pub fn processes(&self) -> Vec<Pid> {
        let namespace_of = |pid: Pid| fs::read_link(format!("/proc/{}/ns/net", pid.as_raw_nonzero())).ok();
        let Some(own) = namespace_of(self.holder.pid()) else { return Vec::new() };
        let entries = fs::read_dir("/proc").unwrap().flatten();
        let pids = entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?));
        pids.filter(|&pid| pid != self.holder.pid() && namespace_of(pid).as_ref() == Some(&own)).collect()
    }

    fn holder_pid(&self) -> String {
        self.holder.pid().as_raw_nonzero().to_string()
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.kill_processes();
    }
}
