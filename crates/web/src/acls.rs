//! The settings about ACLs, which both daemons read.

use std::collections::HashMap;

use mohair_auth::Acl;
use mohair_conf::{Conf, Finding};
use mohair_model::Sourced;
use nix::unistd::{Uid, User};

#[derive(Clone, Debug)]
pub struct AclSettings {
    /// Those of applications and queues. The administrators' applies either way, as in Hadoop.
    pub are_enabled: bool,
    pub administrators: Sourced<Acl>,
    /// Whether lists leave out the applications that their reader may not view.
    pub filters_lists: bool,
    /// Who a caller on the web is that gives no name.
    pub anonymous_user: String,
    pub static_groups: HashMap<String, Vec<String>>,
}

impl AclSettings {
    pub fn from_conf(conf: &Conf) -> Result<Self, Finding> {
        let key = "yarn.admin.acl";
        let listed = conf.untrimmed(key)?.unwrap_or_else(|| Sourced::default_of(key, String::new()));
        Ok(Self {
            are_enabled: conf.flag("yarn.acl.enable").value,
            administrators: listed.map(|text| Acl::parse(&text)),
            filters_lists: conf.flag("yarn.webapp.filter-entity-list-by-user").value,
            anonymous_user: conf.get("hadoop.http.staticuser.user")?.value,
            static_groups: static_groups(conf)?,
        })
    }
}

/// The name of the user that this process runs as, who is always an administrator. It may block.
pub fn daemon_user() -> Option<String> {
    Some(User::from_uid(Uid::effective()).ok()??.name)
}

/// `ann=staff,dev;bob=`
fn static_groups(conf: &Conf) -> Result<HashMap<String, Vec<String>>, Finding> {
    let text = conf.get_or("hadoop.user.group.static.mapping.overrides", String::new())?.value;
    let entry = |entry: &str| {
        let (user, groups) = entry.split_once('=').unwrap_or((entry, ""));
        let groups = groups.split(',').map(str::trim).filter(|group| !group.is_empty());
        (user.trim().to_owned(), groups.map(str::to_owned).collect())
    };
    Ok(text.split(';').map(entry).collect())
}
