//! `container-executor.cfg`: what a node's privileged side may do, whatever a request says.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use mohair_model::{Origin, Sourced};

use crate::conf::Conf;
use crate::finding::{Finding, Findings, invalid, missing_file, quoted, whole_file};
use crate::text_file::TextFile;
use crate::value::Value;

pub(crate) const EXECUTOR_FILE: &str = "container-executor.cfg";
const PATH_KEY: &str = "mohair.node.container-executor.cfg";

/// The entries of `container-executor.cfg`. The node calls [`Self::load`] at start-up, and builds its
/// launcher's settings from them.
///
/// The lines before the first `[section]` are in the section `""`. The default value has no entries.
#[derive(Clone, Debug, Default)]
pub struct ExecutorConfig {
    path: Option<PathBuf>,
    pub(crate) entries: Vec<Entry>,
    pub(crate) warnings: Findings,
}

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub section: String,
    pub value: String,
    pub origin: Origin,
}

impl ExecutorConfig {
    /// Reads the file at `mohair.node.container-executor.cfg`, else the one in the directory, if it has one.
    pub fn load(conf: &Conf) -> Result<Self, Finding> {
        match (conf.optional::<PathBuf>(PATH_KEY)?, conf.dir()) {
            (Some(named), _) => {
                let path = conf.beside_files(&named.value);
                Self::read(&path)?.ok_or_else(|| missing_file(&named.origin, &path))
            }
            (None, Some(dir)) => Ok(Self::read(&dir.join(EXECUTOR_FILE))?.unwrap_or_default()),
            (None, None) => Ok(Self::default()),
        }
    }

    /// Reads the file at `path`, or returns `None` if there is no such file.
    pub fn read(path: &Path) -> Result<Option<Self>, Finding> {
        let Some(file) = TextFile::read(path)? else { return Ok(None) };
        let mut config = Self { path: Some(path.to_owned()), ..Self::default() };
        let mut section = "";
        for (number, line) in file.lines() {
            if let Some(heading) = line.strip_prefix('[') {
                let problem = format!("{} is not a section heading", quoted(line));
                let unclosed = || Finding::at(file.source(number), problem, "write it as in [docker]");
                section = heading.strip_suffix(']').ok_or_else(unclosed)?.trim();
                continue;
            }
            let (key, value) = line.split_once('=').map_or((line, None), |(key, value)| (key, Some(value)));
            let origin = Origin { key: key.trim().into(), source: file.source(number) };
            match value.map(str::trim) {
                None => {
                    let fix = "write KEY=VALUE, or remove the line";
                    config.warnings.push(Finding::warning(&origin, "has no value, so it sets nothing", fix));
                }
                // The file that Hadoop ships leaves its keys blank like this.
                Some("") => {}
                Some(value) => {
                    config.entries.push(Entry { section: section.into(), value: value.into(), origin })
                }
            }
        }
        Ok(Some(config))
    }

    /// The file that was read, if there was one.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// Fails if a user other than root can change the file, since it decides what a root launcher will do.
    pub fn require_only_root_can_change(&self) -> Result<(), Finding> {
        let is_exposed = |path: &&Path| {
            path.metadata().is_ok_and(|metadata| metadata.uid() != 0 || metadata.mode() & 0o022 != 0)
        };
        let Some(path) = self.path().filter(is_exposed) else { return Ok(()) };
        Err(Finding::at(
            whole_file(path),
            "a user other than root can change it",
            "run chown root and chmod go-w on it",
        ))
    }

    /// The value of `key` in `section`. Unlike in the XML files, the first of two duplicates wins.
    pub fn get<T: Value>(&self, section: &str, key: &str) -> Result<Option<Sourced<T>>, Finding> {
        let entry = self.entries.iter().find(|entry| entry.section == section && *entry.origin.key == *key);
        let Some(Entry { value, origin, .. }) = entry else { return Ok(None) };
        let value = T::parse(value).map_err(|wanted| invalid(origin, value, &wanted))?;
        Ok(Some(Sourced { value, origin: origin.clone() }))
    }

    /// A switch, which this file writes as `true`, `false`, `1` or `0`.
    pub fn flag(&self, section: &str, key: &str) -> Result<Option<Sourced<bool>>, Finding> {
        match self.get::<u16>(section, key) {
            Ok(Some(number)) if number.value <= 1 => Ok(Some(number.map(|value| value == 1))),
            _ => self.get(section, key),
        }
    }

    pub fn has_section(&self, name: &str) -> bool {
        self.entries.iter().any(|entry| entry.section == name)
    }

    /// Whether Docker is enabled. Hadoop accepts either of two switches.
    pub fn enables_docker(&self) -> Result<bool, Finding> {
        let switches = [self.flag("docker", "module.enabled")?, self.flag("", "feature.docker.enabled")?];
        Ok(switches.into_iter().flatten().any(|switch| switch.value))
    }

    /// Users whose containers are refused.
    pub fn banned_users(&self) -> Result<Sourced<Vec<String>>, Finding> {
        self.top_level("banned.users", ["yarn", "mapred", "hdfs", "bin"].map(String::from).into())
    }

    /// Users below this id are refused, unless they are among [`Self::allowed_system_users`].
    pub fn min_user_id(&self) -> Result<Sourced<u32>, Finding> {
        self.top_level("min.user.id", 1000)
    }

    pub fn allowed_system_users(&self) -> Result<Sourced<Vec<String>>, Finding> {
        self.top_level("allowed.system.users", Vec::new())
    }

    fn top_level<T: Value>(&self, key: &str, default: T) -> Result<Sourced<T>, Finding> {
        Ok(self.get("", key)?.unwrap_or_else(|| Sourced::default_of(key, default)))
    }
}
