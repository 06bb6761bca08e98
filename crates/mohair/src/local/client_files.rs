//! The Hadoop files by which clients, and the masters they submit, find a local cluster.

use std::fs;
use std::path::Path;

use anyhow::{Context, bail};
use mohair_conf::{Conf, to_xml};

const CORE_SITE: &str = "core-site.xml";
/// The `dfs.` keys need a file of their own, since Java reads its HDFS defaults after `core-site.xml` and
/// they would win.
const HDFS_SITE: &str = "hdfs-site.xml";
const YARN_SITE: &str = "yarn-site.xml";
/// The last line of every file written here. Only a file that ends with it may be replaced.
const MARK: &str = "<!-- Written by `mohair up`, and replaced each time it starts. -->\n";

/// Writes the files into `dir`. `yarn-site.xml` appears last and atomically, so a script can take it as the
/// sign that the cluster is ready.
pub fn write(conf: &Conf, dir: &Path) -> anyhow::Result<()> {
    let mut pairs = Vec::new();
    for key in conf.keys_under("") {
        pairs.extend(conf.untrimmed(key)?.map(|setting| (key, setting.value)));
    }
    // Queue settings belong to the ResourceManager, and make no sense apart from its queue file.
    pairs.retain(|(key, _)| !key.starts_with("yarn.scheduler.capacity.root."));
    let (yarn, core): (Vec<_>, Vec<_>) =
        pairs.into_iter().partition(|(key, _)| key.starts_with("yarn.") || key.starts_with("mohair."));
    let (hdfs, core): (Vec<_>, Vec<_>) = core.into_iter().partition(|(key, _)| key.starts_with("dfs."));
    for (name, pairs) in [(CORE_SITE, core), (HDFS_SITE, hdfs), (YARN_SITE, yarn)] {
        let path = dir.join(name);
        let draft = dir.join(format!(".{name}.new"));
        if path.exists() {
            continue;
        }
        let save = || {
            fs::create_dir_all(dir)?;
            fs::write(&draft, to_xml(pairs) + MARK)?;
            fs::rename(&draft, &path)
        };
        save().with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

/// Removes what [`write`] wrote. A user's own `core-site.xml` stays, and is used.
pub fn remove(dir: &Path) -> anyhow::Result<()> {
    for name in [YARN_SITE, HDFS_SITE, CORE_SITE] {
        let path = dir.join(name);
        match fs::read(&path) {
            Ok(bytes) if bytes.ends_with(MARK.as_bytes()) => {
                fs::remove_file(&path).with_context(|| format!("cannot replace {}", path.display()))?;
            }
            Ok(_) if name == YARN_SITE => bail!(
                "{} was not written by `mohair up`, which would have to replace it; \
                 keep your files in another folder, and name that in HADOOP_CONF_DIR",
                path.display()
            ),
            _ => {}
        }
    }
    Ok(())
}
