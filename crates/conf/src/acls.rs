//! The settings about ACLs, which both daemons read.

use mohair_auth::{Acl, AclSettings, StaticGroups};
use mohair_model::Sourced;

use crate::{Conf, Finding};

pub fn acl_settings(conf: &Conf) -> Result<AclSettings, Finding> {
    let key = "yarn.admin.acl";
    let listed = conf.untrimmed(key)?.unwrap_or_else(|| Sourced::default_of(key, String::new()));
    Ok(AclSettings {
        are_enabled: conf.flag("yarn.acl.enable").value,
        administrators: listed.map(|text| Acl::parse(&text)),
        filters_lists: conf.flag("yarn.webapp.filter-entity-list-by-user").value,
        static_groups: static_groups(conf)?,
    })
}

/// Reads a mapping that is written like `ann=staff,dev;bob=`.
fn static_groups(conf: &Conf) -> Result<StaticGroups, Finding> {
    let text = conf.get_or("hadoop.user.group.static.mapping.overrides", String::new())?.value;
    let entry = |entry: &str| {
        let (user, groups) = entry.split_once('=').unwrap_or((entry, ""));
        let groups = groups.split(',').map(str::trim).filter(|group| !group.is_empty());
        (user.trim().to_owned(), groups.map(str::to_owned).collect())
    };
    Ok(text.split(';').map(entry).collect())
}
