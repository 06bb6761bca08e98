//! Who owns an application, and who else has rights to it.

use std::collections::BTreeMap;

use mohair_auth::Acl;
use mohair_wire::proto::ApplicationAclMap;
use serde::{Deserialize, Serialize};

const FORMAT_VERSION: u32 = 1;
/// The longest string that the format of aggregated logs can hold.
const ACL_BYTES_MAX: usize = 32 << 10;

/// An application's owner and ACLs, which its aggregated logs carry. It is stored both in the journal and in
/// the application's upload markers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Ownership {
    version: u32,
    /// The user who submitted the application.
    pub owner: String,
    /// Each right, such as `VIEW_APP`, with its ACL.
    pub acls: Vec<(String, String)>,
}

impl Ownership {
    pub(crate) fn new(owner: &str, acls: &[ApplicationAclMap]) -> Self {
        let right = |acl: &ApplicationAclMap| acl.access_type().as_str_name().replace("APPACCESS_", "");
        let short = acls.iter().filter(|entry| entry.acl().len() <= ACL_BYTES_MAX);
        let acls: BTreeMap<_, _> = short.map(|entry| (right(entry), entry.acl().to_owned())).collect();
        Self { version: FORMAT_VERSION, owner: owner.to_owned(), acls: acls.into_iter().collect() }
    }

    /// Whether this build knows the format in which it was stored.
    pub(crate) fn is_readable(&self) -> bool {
        self.version == FORMAT_VERSION
    }

    /// Who may view the application, as its master told this node.
    pub(crate) fn viewers(&self) -> Acl {
        let listed = self.acls.iter().find(|(right, _)| right == "VIEW_APP");
        listed.map(|(_, acl)| Acl::parse(acl)).unwrap_or_default()
    }
}
