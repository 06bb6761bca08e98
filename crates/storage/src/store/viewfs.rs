//! ViewFs: a table that mounts directories of other stores.

use std::io;

use super::file::invalid;
use super::settings::StoreSettings;
use crate::location::Location;

pub(super) const TABLES: &str = "fs.viewfs.mounttable.";

/// Maps a `viewfs://` location to its target. The longest link that covers the path wins.
pub(super) fn resolve(settings: &StoreSettings, location: &Location) -> io::Result<Location> {
    let table = match location.authority.split(':').next().unwrap_or_default() {
        "" => settings.get("fs.viewfs.mounttable.default.name.key").unwrap_or("default"),
        name => name,
    };
    let prefix = format!("{TABLES}{table}.");
    let links = settings.values.iter().filter_map(|(key, target)| {
        let mount = match key.strip_prefix(&prefix)? {
            "linkFallback" | "linkMergeSlash" => "",
            rest => rest.strip_prefix("link.")?.trim_end_matches('/'),
        };
        let rest = location.path.strip_prefix(mount)?;
        (rest.is_empty() || rest.starts_with('/')).then_some((rest, key, target))
    });
    let Some((rest, key, target)) = links.min_by_key(|(rest, ..)| rest.len()) else {
        return Err(invalid(format!(
            "no link covers its path; set {prefix}link./FOLDER or {prefix}linkFallback"
        )));
    };
    let target =
        Location::parse(target).ok_or_else(|| invalid(format!("{key} is not a URL with a scheme")))?;
    Ok(target.join(rest))
}

#[cfg(test)]
mod tests {
    use crate::Stores;

    #[test]
    fn the_longest_link_wins_and_only_whole_names_match() {
        let stores = Stores::of(&[
            ("fs.defaultFS", "viewfs://site"),
            ("fs.viewfs.mounttable.site.link./data", "hdfs://one/d/"),
            ("fs.viewfs.mounttable.site.link./data/cold", "s3a://cold"),
            ("fs.viewfs.mounttable.site.linkFallback", "hdfs://two:9000/rest"),
        ]);
        let resolved = |text| stores.resolve(&stores.locate(text)).map(|location| location.to_string());
        assert_eq!(resolved("/data").unwrap(), "hdfs://one/d");
        assert_eq!(resolved("viewfs:/data/a b").unwrap(), "hdfs://one/d/a b");
        assert_eq!(resolved("viewfs://site/data/cold/x").unwrap(), "s3a://cold/x");
        assert_eq!(resolved("/database").unwrap(), "hdfs://two:9000/rest/database");
        let error = resolved("viewfs://other/data").unwrap_err().to_string();
        assert!(error.contains("fs.viewfs.mounttable.other.linkFallback"), "{error}");
    }
}
