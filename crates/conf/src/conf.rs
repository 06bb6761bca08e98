//! The settings of one process: a directory's files, the command line over them, and defaults beneath.

use std::collections::BTreeSet;
use std::env;
use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use mohair_model::{Origin, Source, Sourced};

use crate::finding::{Finding, Findings, invalid, quoted, whole_file};
use crate::properties::{Entries, Properties};
use crate::value::{Address, Value};
use crate::{keys, variables};

/// The files that every process reads, of which later ones win. Queue files are read only with the queues, so
/// that a broken one stops no client or node.
pub(crate) const FILES: [&str; 5] =
    ["core-site.xml", "hdfs-site.xml", "yarn-site.xml", "resource-types.xml", "node-resources.xml"];

/// The settings of one process, as `Configuration` is in Hadoop.
///
/// A process calls [`Self::load`] once, and each component reads its own typed settings with [`Self::get`],
/// [`Self::optional`] or [`Self::flag`]. A value comes with the file and line that set it. The command line
/// wins over the files, then come fallbacks, and last the defaults in the table of [`keys`].
///
/// Cloning is cheap. `Conf::default()` has no files, so every key is at its default.
#[derive(Clone, Debug, Default)]
pub struct Conf {
    dir: Option<Arc<Path>>,
    overrides: Arc<Entries>,
    files: Arc<Properties>,
    fallbacks: Arc<Entries>,
}

impl Conf {
    /// The directory in `YARN_CONF_DIR`, or else in `HADOOP_CONF_DIR`.
    pub fn dir_from_env() -> Option<PathBuf> {
        let mut dirs = ["YARN_CONF_DIR", "HADOOP_CONF_DIR"].into_iter().filter_map(env::var_os);
        dirs.find(|dir| !dir.is_empty()).map(PathBuf::from)
    }

    /// Reads the files in `dir`, if one is given, and lays `-D key=value` pairs over them.
    pub fn load(dir: Option<&Path>, overrides: &[(String, String)]) -> Result<Self, Findings> {
        Self::load_lenient(dir, overrides).unless_broken()
    }

    pub(crate) fn load_lenient(dir: Option<&Path>, overrides: &[(String, String)]) -> Self {
        Self { dir: dir.map(Arc::from), ..Self::from_pairs(overrides.iter().cloned()) }.read_files()
    }

    pub fn from_pairs<K: AsRef<str>, V: ToString>(pairs: impl IntoIterator<Item = (K, V)>) -> Self {
        pairs.into_iter().fold(Self::default(), |conf, (key, value)| conf.with(key.as_ref(), value))
    }

    /// The same overrides and fallbacks, with the files as they are now.
    pub fn reload(&self) -> Result<Self, Findings> {
        self.read_files().unless_broken()
    }

    fn unless_broken(self) -> Result<Self, Findings> {
        self.files.findings.clone().or_errors(self)
    }

    pub(crate) fn read_files(&self) -> Self {
        let mut files = Properties::default();
        match self.dir() {
            Some(dir) if dir.is_dir() => FILES.iter().for_each(|name| files.read(&dir.join(name))),
            Some(dir) => files.findings.push(Finding::at(
                whole_file(dir),
                "there is no such configuration directory",
                "name the folder that holds yarn-site.xml, in YARN_CONF_DIR or HADOOP_CONF_DIR",
            )),
            None => {}
        }
        Self { files: Arc::new(files), ..self.clone() }
    }

    /// Lays one more file of the directory over the others.
    pub(crate) fn with_file(&self, name: &str) -> Self {
        let mut conf = self.clone();
        if let Some(dir) = self.dir().filter(|dir| dir.is_dir()) {
            Arc::make_mut(&mut conf.files).read(&dir.join(name));
        }
        conf
    }

    /// Like [`Self::with_file`], but takes only the keys that `belongs` accepts. The others get a warning.
    pub(crate) fn with_part_of_file(&self, name: &str, belongs: impl Fn(&str) -> bool) -> Self {
        let mut conf = self.with_file(name);
        let files = Arc::make_mut(&mut conf.files);
        let is_stray =
            |key: &Arc<str>, entry: &mut _| self.files.entries.get(key) != Some(entry) && !belongs(key);
        for (key, stray) in files.entries.extract_if(.., is_stray).collect::<Vec<_>>() {
            files.findings.push(Finding::warning(
                &stray.origin,
                format!("this is not read from {name}"),
                "move it to yarn-site.xml",
            ));
            files.entries.extend(self.files.entries.get(&key).map(|earlier| (key, earlier.clone())));
        }
        conf
    }

    /// Replaces the keys that `is_taken` accepts with those in the files of `fresh`. A key that `fresh` lacks
    /// is removed.
    pub(crate) fn take_from(&mut self, fresh: &Self, is_taken: impl Fn(&str) -> bool) {
        let entries = &mut Arc::make_mut(&mut self.files).entries;
        entries.retain(|key, _| !is_taken(key));
        entries.extend(fresh.files.entries.clone().into_iter().filter(|(key, _)| is_taken(key)));
    }

    pub(crate) fn file_findings(&self) -> &Findings {
        &self.files.findings
    }

    /// The properties whose value is empty, and which so set nothing.
    pub(crate) fn blank_keys(&self) -> &[Origin] {
        &self.files.blanks
    }

    /// Sets `key` as `-D` does: over every file, even where it is final.
    pub fn with(mut self, key: &str, value: impl ToString) -> Self {
        insert(&mut self.overrides, key, &value.to_string(), Source::CommandLine);
        self
    }

    /// Replaces the default of `key`. Whatever the user set still wins.
    pub fn with_fallback(mut self, key: &str, value: impl ToString) -> Self {
        insert(&mut self.fallbacks, key, &value.to_string(), Source::Default);
        self
    }

    /// Adds a fallback, unless `key` is already set or has one.
    pub(crate) fn with_default(self, key: &str, value: &str) -> Self {
        if self.has(key) { self } else { self.with_fallback(key, value) }
    }

    /// Whether `key` is set or has a fallback.
    pub(crate) fn has(&self, key: &str) -> bool {
        self.layers().iter().any(|layer| layer.contains_key(key))
    }

    pub fn dir(&self) -> Option<&Path> {
        self.dir.as_deref()
    }

    /// Resolves a relative `path` against the configuration directory.
    pub(crate) fn beside_files(&self, path: &Path) -> PathBuf {
        self.dir().map_or_else(|| path.to_owned(), |dir| dir.join(path))
    }

    /// Whether a file or the command line gives `key` a value.
    pub fn is_set(&self, key: &str) -> bool {
        self.written(key).is_some_and(|entry| entry.origin.source != Source::Default)
    }

    /// Where `key` gets its value, or would get it.
    pub fn origin(&self, key: &str) -> Origin {
        self.written(key).map_or_else(|| Origin::default_of(key), |entry| entry.origin)
    }

    /// The keys that start with `prefix` and are set or have a fallback, in order.
    pub fn keys_under(&self, prefix: &str) -> Vec<&str> {
        let keys = self.layers().into_iter().flat_map(|layer| {
            let from_prefix = layer.range::<str, _>((Bound::Included(prefix), Bound::Unbounded));
            from_prefix.map(|(key, _)| &**key).take_while(|key| key.starts_with(prefix))
        });
        keys.collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// The value or the default, with variables expanded. Surrounding spaces are kept, since they matter in
    /// an ACL.
    pub fn untrimmed(&self, key: &str) -> Result<Option<Sourced<String>>, Finding> {
        let Some(Sourced { value, origin }) = self.written(key) else { return Ok(None) };
        match variables::expand(&value, |name| self.variable(name)) {
            Some(value) => Ok(Some(Sourced { value, origin })),
            None => Err(Finding::error(
                &origin,
                format!("the variables in {} expand without end", quoted(&value)),
                "break the cycle of keys that refer to each other",
            )),
        }
    }

    /// The value of a key that may have none, not even a default.
    pub fn optional<T: Value>(&self, key: &str) -> Result<Option<Sourced<T>>, Finding> {
        let Some(Sourced { value: text, origin }) = self.untrimmed(key)? else { return Ok(None) };
        match T::parse(text.trim()) {
            Ok(value) => Ok(Some(Sourced { value, origin })),
            Err(wanted) => Err(invalid(&origin, text.trim(), &wanted)),
        }
    }

    /// The value, or the default in the table of keys. Having neither is an error.
    pub fn get<T: Value>(&self, key: &str) -> Result<Sourced<T>, Finding> {
        self.optional(key)?.ok_or_else(|| Finding::error(&Origin::default_of(key), "has no value", "set it"))
    }

    /// The value, or `default`, for a key whose default is computed and so is not in the table.
    pub fn get_or<T: Value>(&self, key: &str, default: T) -> Result<Sourced<T>, Finding> {
        Ok(self.optional(key)?.unwrap_or_else(|| Sourced::default_of(key, default)))
    }

    /// A boolean, which is false if the key has no default. As in Hadoop, a value other than `true` or
    /// `false` leaves the default, and `check` warns of it.
    pub fn flag(&self, key: &str) -> Sourced<bool> {
        self.get(key).unwrap_or_else(|_| Sourced::default_of(key, keys::default_of(key) == Some("true")))
    }

    /// A comma-separated list, which is empty if the key has no default.
    pub fn list(&self, key: &str) -> Result<Sourced<Vec<String>>, Finding> {
        self.get_or(key, Vec::new())
    }

    /// The name of a Java class without its package, such as `FairScheduler`.
    pub fn class(&self, key: &str) -> Result<Sourced<String>, Finding> {
        Ok(self.get::<String>(key)?.map(|class| class.rsplit('.').next().unwrap_or_default().to_owned()))
    }

    pub fn millis(&self, key: &str) -> Result<Sourced<Duration>, Finding> {
        Ok(self.get(key)?.map(Duration::from_millis))
    }

    pub fn seconds(&self, key: &str) -> Result<Sourced<Duration>, Finding> {
        Ok(self.get(key)?.map(Duration::from_secs))
    }

    /// An address written as `host:port`, or as a host alone.
    pub fn address(&self, key: &str, default_port: u16) -> Result<Sourced<Address>, Finding> {
        let Sourced { value: text, mut origin } = self.get::<String>(key)?;
        // A default such as ${yarn.resourcemanager.hostname}:8032 is changed where the host is set.
        let host_key = keys::default_of(key).and_then(variables::first_variable).map(|(_, name)| name);
        if let Some(host_key) = host_key.filter(|host_key| !self.is_set(key) && self.is_set(host_key)) {
            origin = self.origin(host_key);
        }
        match Address::parse(&text, default_port) {
            Some(value) => Ok(Sourced { value, origin }),
            None => Err(invalid(&origin, &text, "HOST or HOST:PORT, with a port of at most 65535")),
        }
    }

    fn layers(&self) -> [&Entries; 3] {
        [&self.overrides, &self.files.entries, &self.fallbacks]
    }

    /// The value or the default as it was written, with no variable expanded.
    pub(crate) fn written(&self, key: &str) -> Option<Sourced<Arc<str>>> {
        let key = keys::current_name(key);
        let entry = self.layers().into_iter().find_map(|layer| layer.get(key));
        entry.cloned().or_else(|| Some(Sourced::default_of(key, keys::default_of(key)?.into())))
    }

    /// The value of `${name}`. As in Hadoop, system properties win over the files, and `-D` sets a system
    /// property.
    pub(crate) fn variable(&self, name: &str) -> Option<String> {
        let system = if self.overrides.contains_key(name) { None } else { variables::system_property(name) };
        system.or_else(|| Some(self.written(name)?.value.to_string()))
    }
}

fn insert(entries: &mut Arc<Entries>, key: &str, value: &str, source: Source) {
    let key = key.trim();
    let entry = Sourced { value: value.into(), origin: Origin { key: key.into(), source } };
    Arc::make_mut(entries).insert(keys::current_name(key).into(), entry);
}
