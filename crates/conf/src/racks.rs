//! Which rack a host is in, from the table or the script that `net.topology.*` names.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{OnceLock, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use mohair_model::{Sourced, printable};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process_group};

use crate::conf::Conf;
use crate::finding::{Finding, missing_file};
use crate::host_names::addresses_of;
use crate::text_file::TextFile;

/// The rack of every host that has no other.
pub const DEFAULT_RACK: &str = "/default-rack";

pub(crate) const MAPPING_CLASS: &str = "net.topology.node.switch.mapping.impl";
const OUTPUT_BYTES_MAX: u64 = 1 << 20;

/// Resolves hosts to racks, as `DNSToSwitchMapping` does in Hadoop. Create it with [`Self::from_conf`], and
/// call [`Self::resolve`] where blocking is allowed.
#[derive(Clone, Debug)]
pub struct Racks(Mapping);

#[derive(Clone, Debug)]
enum Mapping {
    OneRack,
    Table { path: Sourced<PathBuf>, racks: OnceLock<HashMap<String, String>> },
    Script { path: Sourced<PathBuf>, hosts_max: usize, timeout: Duration },
}

impl Racks {
    /// Reads only the settings. The table is first read, and the script first run, by [`Self::resolve`].
    pub fn from_conf(conf: &Conf) -> Result<Self, Finding> {
        let class = conf.class(MAPPING_CLASS)?;
        let path =
            |key| Ok(conf.optional::<PathBuf>(key)?.map(|found| found.map(|path| conf.beside_files(&path))));
        let mapping = match class.value.as_str() {
            "TableMapping" => path("net.topology.table.file.name")?
                .map(|path| Mapping::Table { path, racks: OnceLock::new() }),
            "ScriptBasedMapping" | "ScriptBasedMappingWithDependency" => {
                let hosts_max = conf.get::<usize>("net.topology.script.number.args")?.value.max(1);
                let timeout = conf.millis("mohair.topology.script.timeout-ms")?.value;
                path("net.topology.script.file.name")?.map(|path| Mapping::Script {
                    path,
                    hosts_max,
                    timeout,
                })
            }
            _ => None,
        };
        Ok(Self(mapping.unwrap_or(Mapping::OneRack)))
    }

    /// Whether every host is in [`DEFAULT_RACK`], so that [`Self::resolve`] never blocks.
    pub fn is_one_rack(&self) -> bool {
        matches!(self.0, Mapping::OneRack)
    }

    /// The rack of each host. It blocks on name lookups and on the script. After an error, Hadoop logs it and
    /// uses [`DEFAULT_RACK`].
    pub fn resolve(&self, hosts: &[&str]) -> Result<Vec<String>, Finding> {
        match &self.0 {
            Mapping::OneRack => Ok(vec![DEFAULT_RACK.to_owned(); hosts.len()]),
            Mapping::Table { path, racks } => {
                let racks = match racks.get() {
                    Some(racks) => racks,
                    None => read_table(path).map(|table| racks.get_or_init(|| table))?,
                };
                let rack_of = |host: &str| racks.get(host).or_else(|| racks.get(&address_of(host)));
                Ok(hosts
                    .iter()
                    .map(|host| rack_of(host).map_or(DEFAULT_RACK, String::as_str).into())
                    .collect())
            }
            Mapping::Script { path, hosts_max, timeout } => {
                let mut racks = Vec::new();
                for batch in hosts.chunks(*hosts_max) {
                    racks.extend(run_script(&path.value, batch, *timeout).map_err(|error| {
                        let problem = format!("{} failed: {error}", path.value.display());
                        Finding::error(&path.origin, problem, "make it print one rack for each argument")
                    })?);
                }
                Ok(racks)
            }
        }
    }
}

/// Hadoop looks racks up by IP address wherever the name has one.
fn address_of(host: &str) -> String {
    addresses_of(host).map_or_else(|_| host.to_owned(), |addresses| addresses[0].to_string())
}

fn read_table(path: &Sourced<PathBuf>) -> Result<HashMap<String, String>, Finding> {
    let file = TextFile::read(&path.value)?.ok_or_else(|| missing_file(&path.origin, &path.value))?;
    let rows = file.lines().filter_map(|(_, line)| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [host, rack] => Some((host.to_owned(), rack.to_owned())),
        _ => None,
    });
    Ok(rows.collect())
}

fn run_script(script: &Path, hosts: &[&str], timeout: Duration) -> io::Result<Vec<String>> {
    // A peer chooses its own name, which must not reach the script as an option.
    if let Some(host) = hosts.iter().find(|host| host.starts_with('-')) {
        return Err(io::Error::other(format!("{host:?} is not a host name")));
    }
    let addresses: Vec<_> = hosts.iter().map(|host| address_of(host)).collect();
    let output = match run(Command::new(script).args(&addresses), timeout) {
        // The kernel cannot run a script that has no `#!` line. Java gives it to the shell.
        Err(error) if Errno::from_io_error(&error) == Some(Errno::NOEXEC) => {
            run(Command::new("/bin/sh").arg(script).args(&addresses), timeout)?
        }
        output => output?,
    };
    let racks: Vec<_> = String::from_utf8_lossy(&output).split_whitespace().map(String::from).collect();
    if racks.len() != hosts.len() {
        return Err(io::Error::other(format!("it printed {} racks for {} hosts", racks.len(), hosts.len())));
    }
    Ok(racks)
}

fn run(command: &mut Command, timeout: Duration) -> io::Result<Vec<u8>> {
    let started = Instant::now();
    let (stdout, writer) = io::pipe()?;
    let mut child =
        command.stdin(Stdio::null()).stdout(writer).stderr(Stdio::piped()).process_group(0).spawn()?;
    if let Some(stderr) = child.stderr.take() {
        thread::spawn(move || log_lines(stderr));
    }
    // The command still holds the writing end, and reading ends only when every holder has closed it.
    command.stdout(Stdio::null());
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let mut output = Vec::new();
        sender.send(stdout.take(OUTPUT_BYTES_MAX).read_to_end(&mut output).map(|_| output))
    });
    if let Ok(output) = receiver.recv_timeout(timeout) {
        while started.elapsed() < timeout {
            match child.try_wait()? {
                Some(status) if status.success() => return output,
                Some(status) => return Err(io::Error::other(status.to_string())),
                None => thread::sleep(Duration::from_millis(1)),
            }
        }
    }
    kill_process_group(Pid::from_child(&child), Signal::KILL)?;
    child.wait()?;
    Err(io::Error::other(format!("it ran past its limit of {timeout:?}")))
}

/// Logs the script's standard error. Given the daemon's own, the script would stall whenever nobody reads
/// that.
fn log_lines(stderr: impl Read) {
    for line in BufReader::new(stderr.take(OUTPUT_BYTES_MAX)).split(b'\n').map_while(Result::ok) {
        tracing::warn!("the topology script says: {}", printable(&String::from_utf8_lossy(&line)));
    }
}
