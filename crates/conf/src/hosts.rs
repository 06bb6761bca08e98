//! The include and exclude files, which say which nodes may join.

mod list;

use std::path::{Path, PathBuf};
use std::time::Duration;

use mohair_model::{NodeId, Origin, Source, Sourced};

use self::list::HostList;
use crate::conf::Conf;
use crate::finding::{Finding, quoted};
use crate::host_names::addresses_of;
use crate::text_file::TextFile;
use crate::xml;

const INCLUDE: &str = "yarn.resourcemanager.nodes.include-path";
const EXCLUDE: &str = "yarn.resourcemanager.nodes.exclude-path";

/// The include and exclude lists. The ResourceManager reads them at start-up and on `refreshNodes`, and asks
/// [`Self::exclusion`] about each node.
#[derive(Debug, Default)]
pub struct HostLists {
    /// The include list, or `None` if it is unset or empty, which admits every node.
    included: Option<Sourced<HostList>>,
    excluded: HostList,
}

/// Why a node may not be in the cluster.
#[derive(Clone, Debug, PartialEq)]
pub struct Exclusion {
    /// The reason, which completes the sentence "the node is ...".
    pub reason: String,
    /// The host's own decommissioning timeout, from an XML file. `Some(None)` is no limit.
    pub timeout: Option<Option<Duration>>,
}

impl HostLists {
    /// Reads both files. A file that is named must exist.
    pub fn read(conf: &Conf) -> Result<Self, Finding> {
        let excluded = read_list(conf, EXCLUDE)?.map(|list| list.value).unwrap_or_default();
        Ok(Self { excluded, ..Self::read_included(conf)? })
    }

    /// Like [`Self::read`], but a missing exclude file counts as empty, since sites name one long before they
    /// need it.
    pub fn read_at_start(conf: &Conf) -> Result<Self, Finding> {
        if path(conf, EXCLUDE)?.is_some_and(|path| path.value.exists()) {
            Self::read(conf)
        } else {
            Self::read_included(conf)
        }
    }

    fn read_included(conf: &Conf) -> Result<Self, Finding> {
        Ok(Self {
            included: read_list(conf, INCLUDE)?.filter(|list| !list.value.is_empty()),
            excluded: HostList::default(),
        })
    }

    /// Whether every node may join, so that [`Self::exclusion`] never blocks.
    pub fn is_open(&self) -> bool {
        self.included.is_none() && self.excluded.is_empty()
    }

    /// Why `node` may not join, or `None` if it may. Blocks while names are looked up.
    pub fn exclusion(&self, node: &NodeId) -> Option<Exclusion> {
        if self.is_open() {
            return None;
        }
        let addresses = addresses_of(&node.host).unwrap_or_default();
        let listed = |list: &HostList| list.find(node, &addresses);
        let omitting = self.included.as_ref().filter(|list| listed(&list.value).is_none());
        listed(&self.excluded).or_else(|| {
            Some(Exclusion {
                reason: format!("not in the file that {} names", omitting?.origin),
                timeout: None,
            })
        })
    }
}

fn path(conf: &Conf, key: &str) -> Result<Option<Sourced<PathBuf>>, Finding> {
    let named = conf.optional::<PathBuf>(key)?.filter(|path| !path.value.as_os_str().is_empty());
    Ok(named.map(|found| found.map(|path| conf.beside_files(&path))))
}

fn read_list(conf: &Conf, key: &str) -> Result<Option<Sourced<HostList>>, Finding> {
    let Some(Sourced { value: path, origin }) = path(conf, key)? else { return Ok(None) };
    let file = TextFile::read(&path)?.ok_or_else(|| missing(&path, &origin))?;
    let entries = if path.extension().is_some_and(|suffix| suffix.eq_ignore_ascii_case("xml")) {
        xml_entries(&file)?
    } else {
        file.lines().map(|(line, names)| (file.source(line), names.to_owned(), None)).collect()
    };
    let mut list = HostList::default();
    for (source, names, timeout) in entries {
        for name in names.split(|c: char| c == ',' || c.is_whitespace()).filter(|name| !name.is_empty()) {
            list.insert(name, Exclusion { reason: format!("excluded by {source}"), timeout });
        }
    }
    Ok(Some(Sourced { value: list, origin }))
}

type Entry = (Source, String, Option<Option<Duration>>);

/// Parses `<hosts><host><name>a,b</name><timeout>600</timeout></host></hosts>`.
fn xml_entries(file: &TextFile) -> Result<Vec<Entry>, Finding> {
    if file.text.trim().is_empty() {
        return Ok(Vec::new());
    }
    let entry = |host: &xml::Element| {
        let text = |tag| host.children.iter().find(|child| child.name == tag).map(|child| child.text.trim());
        let fault = |problem: String, fix| Finding::at(host.source.clone(), problem, fix);
        let names = text("name").ok_or_else(|| fault("a <host> has no <name>".into(), "name the host"))?;
        let seconds = text("timeout").map(|text| {
            let problem = format!("the timeout {} is not a number", quoted(text));
            text.parse::<i64>().map_err(|_| fault(problem, "write seconds, or -1 for no limit"))
        });
        let timeout = seconds.transpose()?.map(|seconds| seconds.try_into().ok().map(Duration::from_secs));
        Ok((host.source.clone(), names.to_owned(), timeout))
    };
    xml::parse(file)?.children.iter().filter(|child| child.name == "host").map(entry).collect()
}

fn missing(path: &Path, origin: &Origin) -> Finding {
    Finding::error(
        origin,
        format!("{} does not exist", path.display()),
        "create it, even empty, or correct the path",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lists(key: &str, file: &str, text: &str) -> Result<HostLists, Finding> {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join(file), text).unwrap();
        HostLists::read(&Conf::from_pairs([(key, dir.path().join(file).display())]))
    }

    #[test]
    fn a_text_file_names_hosts_or_single_nodes() {
        let lists = lists(EXCLUDE, "out", "\u{feff}# going\r\n127.0.0.2 127.0.0.3:7 # soon\r\n").unwrap();
        let reason = |host, port| lists.exclusion(&NodeId::new(host, port)).map(|exclusion| exclusion.reason);
        assert!(reason("127.0.0.2", 1).unwrap().ends_with("out:2"));
        assert!(reason("127.0.0.3", 7).is_some());
        assert_eq!(reason("127.0.0.3", 8), None);
    }

    #[test]
    fn an_include_file_shuts_out_the_rest_unless_it_is_empty() {
        let only = lists(INCLUDE, "in", "127.0.0.2").unwrap();
        assert_eq!(only.exclusion(&NodeId::new("127.0.0.2", 1)), None);
        assert!(only.exclusion(&NodeId::new("127.0.0.3", 1)).unwrap().reason.contains(INCLUDE));
        assert!(lists(INCLUDE, "in", "# nobody yet").unwrap().is_open());
    }

    #[test]
    fn an_xml_file_gives_hosts_their_own_timeouts() {
        let xml = "<hosts><host><name>127.0.0.2, 127.0.0.3</name><timeout>60</timeout></host>
                   <host><name>127.0.0.4</name><timeout>-1</timeout></host></hosts>";
        let read = lists(EXCLUDE, "out.xml", xml).unwrap();
        let timeout = |host| read.exclusion(&NodeId::new(host, 1)).unwrap().timeout;
        assert_eq!(
            [timeout("127.0.0.3"), timeout("127.0.0.4")],
            [Some(Some(Duration::from_secs(60))), Some(None)]
        );
        let error = lists(EXCLUDE, "out.xml", &xml.replace("-1", "soon")).unwrap_err();
        assert!(error.to_string().contains("out.xml:2"), "{error}");
    }

    #[test]
    fn only_a_missing_exclude_file_is_forgiven_and_only_at_start() {
        let missing = |key| Conf::from_pairs([(key, "/no/such/file")]);
        assert!(HostLists::read_at_start(&missing(EXCLUDE)).unwrap().is_open());
        assert!(
            HostLists::read(&missing(EXCLUDE)).is_err()
                && HostLists::read_at_start(&missing(INCLUDE)).is_err()
        );
    }
}
