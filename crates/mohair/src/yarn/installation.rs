//! `yarn jar` and `yarn classpath`: finding the site's Java and Hadoop jars, as Hadoop's scripts do.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, bail, ensure};

use super::help::{self, CLASSPATH_USAGE, JAR_USAGE};
use super::output::Output;
use crate::context::{Overrides, print};

/// For each part of Hadoop: its directory under `share/hadoop`, and the variables that override its home,
/// that directory and the directory of its libraries.
const PARTS: [[&str; 4]; 4] = [
    ["common", "HADOOP_COMMON_HOME", "HADOOP_COMMON_DIR", "HADOOP_COMMON_LIB_JARS_DIR"],
    ["hdfs", "HADOOP_HDFS_HOME", "HDFS_DIR", "HDFS_LIB_JARS_DIR"],
    ["mapreduce", "HADOOP_MAPRED_HOME", "MAPRED_DIR", "MAPRED_LIB_JARS_DIR"],
    ["yarn", "HADOOP_YARN_HOME", "YARN_DIR", "YARN_LIB_JARS_DIR"],
];

/// The site's Hadoop, described by the environment variables as they are after its `hadoop-env.sh` and
/// related scripts have run.
struct Installation(BTreeMap<OsString, OsString>);

pub fn run_jar(words: &[OsString], overrides: &Overrides) -> anyhow::Result<ExitCode> {
    match words.first() {
        None => bail!("name a jar: {JAR_USAGE}"),
        Some(word) if asks_for_help(word) => {
            print(format!("Usage: {JAR_USAGE}\n\n{}", help::examples("jar")))?
        }
        Some(_) => {
            ensure!(
                overrides.pairs.is_empty(),
                "the program reads its own -D options; put them after its name"
            );
            return Err(Installation::find(overrides)?.exec_java("org.apache.hadoop.util.RunJar", words));
        }
    }
    Ok(ExitCode::SUCCESS)
}

pub fn print_class_path(words: &[OsString], overrides: &Overrides) -> anyhow::Result<ExitCode> {
    match words {
        [word] if asks_for_help(word) => {
            print(format!("Usage: {CLASSPATH_USAGE}\n\n{}", help::examples("classpath")))?;
        }
        _ if words.iter().all(|word| word == "--json") => {
            let entries = Installation::find(overrides)?.class_path()?;
            let entries: Vec<_> = entries.iter().map(|entry| entry.to_string_lossy()).collect();
            Output { is_json: !words.is_empty() }.show(&entries.join(":"), entries.clone().into())?;
        }
        _ => {
            return Err(Installation::find(overrides)?.exec_java("org.apache.hadoop.util.Classpath", words));
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn asks_for_help(word: &OsStr) -> bool {
    matches!(word.to_str(), Some("-h" | "-help" | "--help"))
}

impl Installation {
    fn find(overrides: &Overrides) -> anyhow::Result<Self> {
        let mut site = Self(env::vars_os().collect());
        if let Some(home) = site.path("HADOOP_HOME").or_else(home_of_hadoop_command) {
            site.0.insert("HADOOP_HOME".into(), home.into());
        }
        let at_home = |name| Some(site.path("HADOOP_HOME")?.join(name));
        let layout = site.path("HADOOP_LIBEXEC_DIR").or_else(|| at_home("libexec"));
        let mut scripts = Vec::from_iter(layout.map(|dir| dir.join("hadoop-layout.sh")));
        if let Some(conf_dir) = overrides.dir().or_else(|| at_home("etc/hadoop")) {
            scripts.extend(["hadoop-env.sh", "yarn-env.sh"].map(|name| conf_dir.join(name)));
            site.0.insert("HADOOP_CONF_DIR".into(), conf_dir.into());
        }
        scripts.retain(|script| script.is_file());
        if scripts.is_empty() { Ok(site) } else { site.after_sourcing(&scripts) }
    }

    /// Sources `scripts` in bash, and returns the environment that they leave.
    fn after_sourcing(&self, scripts: &[PathBuf]) -> anyhow::Result<Self> {
        let mut shell = Command::new("bash");
        shell
            .args(["-c", r#"set -a; for _script; do . "$_script" >&2; done; exec env -0"#, "yarn"])
            .args(scripts);
        let output = shell.envs(&self.0).stderr(Stdio::inherit()).output();
        let output = output.with_context(|| format!("cannot start bash to read {scripts:?}"))?;
        ensure!(output.status.success() && !output.stdout.is_empty(), "one of {scripts:?} stopped the shell");
        let variable = |entry: &[u8]| {
            let mut parts =
                entry.splitn(2, |&byte| byte == b'=').map(|part| OsStr::from_bytes(part).to_owned());
            Some((parts.next()?, parts.next()?))
        };
        Ok(Self(output.stdout.split(|&byte| byte == 0).filter_map(variable).collect()))
    }

    fn get(&self, name: &str) -> Option<&OsString> {
        self.0.get(OsStr::new(name)).filter(|value| !value.is_empty())
    }

    fn path(&self, name: &str) -> Option<PathBuf> {
        self.get(name).map(PathBuf::from)
    }

    fn class_path(&self) -> anyhow::Result<Vec<PathBuf>> {
        let mut jars = Vec::new();
        for [part, home, own, libraries] in PARTS {
            let Some(home) = self.path(home).or_else(|| self.path("HADOOP_HOME")) else { continue };
            let own = home.join(self.path(own).unwrap_or_else(|| Path::new("share/hadoop").join(part)));
            let libraries = self.path(libraries).map_or_else(|| own.join("lib"), |dir| home.join(dir));
            jars.extend(own.join("webapps").is_dir().then(|| own.clone()));
            jars.extend([libraries, own].iter().filter(|dir| dir.is_dir()).map(|dir| dir.join("*")));
        }
        let users = ["HADOOP_CLASSPATH", "YARN_USER_CLASSPATH"].into_iter().filter_map(|name| self.get(name));
        let users: Vec<_> = users.flat_map(env::split_paths).filter(|entry| entry != Path::new("")).collect();
        ensure!(
            !jars.is_empty() || !users.is_empty(),
            "found no Hadoop jars. Set HADOOP_HOME to the folder that holds share/hadoop, or list them in HADOOP_CLASSPATH"
        );
        let conf_dir = Vec::from_iter(self.path("HADOOP_CONF_DIR"));
        let is_users_first =
            self.get("HADOOP_USER_CLASSPATH_FIRST").or(self.get("YARN_USER_CLASSPATH_FIRST")).is_some();
        Ok(if is_users_first { [users, conf_dir, jars] } else { [conf_dir, jars, users] }.concat())
    }

    fn java_options(&self) -> Vec<OsString> {
        let mut options = vec![OsString::from("-Djava.net.preferIPv4Stack=true")];
        let mut add = |prefix: &str, value: Option<OsString>| {
            options.extend(value.map(|value| OsString::from_iter([prefix.into(), value])));
        };
        let home = self.path("HADOOP_COMMON_HOME").or_else(|| self.path("HADOOP_HOME"));
        let native = home.as_ref().map(|home| home.join("lib/native")).filter(|dir| dir.is_dir());
        add("-Djava.library.path=", native.map(Into::into));
        add("-Dhadoop.home.dir=", home.map(Into::into));
        add("-Dhadoop.root.logger=", self.get("HADOOP_ROOT_LOGGER").cloned());
        // A bare number is megabytes.
        let heap = self
            .get("HADOOP_HEAPSIZE_MAX")
            .or(self.get("HADOOP_HEAPSIZE"))
            .map(|size| size.to_string_lossy());
        add(
            "-Xmx",
            heap.map(|size| format!("{size}{}", if size.parse::<u64>().is_ok() { "m" } else { "" }).into()),
        );
        for [newer, older] in [["HADOOP_OPTS", "YARN_OPTS"], ["HADOOP_CLIENT_OPTS", "YARN_CLIENT_OPTS"]] {
            let text = self.get(older).or(self.get(newer)).map_or(&[][..], |text| text.as_bytes());
            let words = text.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
            options.extend(words.map(|word| OsStr::from_bytes(word).to_owned()));
        }
        options
    }

    /// Replaces this process with a JVM that runs `class`. It returns only on failure.
    fn exec_java(&self, class: &str, words: &[OsString]) -> anyhow::Error {
        let class_path = match self.class_path().and_then(|entries| Ok(env::join_paths(entries)?)) {
            Ok(class_path) => class_path,
            Err(error) => return error,
        };
        let java = self.path("JAVA_HOME").map_or_else(|| "java".into(), |home| home.join("bin/java"));
        let mut command = Command::new(&java);
        command.envs(&self.0).env("CLASSPATH", class_path).args(self.java_options()).arg(class).args(words);
        anyhow::anyhow!("cannot start {}: {}. Set JAVA_HOME", java.display(), command.exec())
    }
}

/// Finds Hadoop's home from a `hadoop` command that is beside this one or on the `PATH`.
fn home_of_hadoop_command() -> Option<PathBuf> {
    let beside = env::args_os().next().and_then(|own| Some(Path::new(&own).parent()?.to_owned()));
    let path = env::var_os("PATH").unwrap_or_default();
    let dirs = beside.into_iter().chain(env::split_paths(&path)).filter(|dir| dir != Path::new(""));
    let homes =
        dirs.filter_map(|dir| Some(dir.join("hadoop").canonicalize().ok()?.ancestors().nth(2)?.to_owned()));
    homes.into_iter().find(|home| home.join("share/hadoop").is_dir())
}
