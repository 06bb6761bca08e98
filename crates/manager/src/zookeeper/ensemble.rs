//! Hadoop's keys for failover and for ZooKeeper.

use std::fmt;
use std::time::Duration;

use mohair_conf::{Address, Conf, Finding, Group, Port, addresses_of, is_local};
use mohair_model::{Origin, Sourced};
use zookeeper_client::{Acl, Acls, AuthId, CreateMode, CreateOptions, Permission};

use crate::rpc_ports::{RpcAddresses, TermPorts};

const ADDRESS_KEYS: [&str; 2] = ["yarn.resourcemanager.zk-address", "hadoop.zk.address"];
const CLUSTER_ID: &str = "yarn.resourcemanager.cluster-id";
const OWN_ID: &str = "yarn.resourcemanager.ha.id";
const SESSION_TIMEOUT_MIN: Duration = Duration::from_millis(100);
const ZNODE_BYTES_MIN: usize = 8 << 10;

/// The settings of the ZooKeeper ensemble that holds the state.
#[derive(Clone, Debug)]
pub struct Ensemble {
    /// The connection string, as `host:port,host:port/chroot`.
    pub address: Sourced<String>,
    pub session_timeout: Duration,
    pub retries: u32,
    pub retry_interval: Duration,
    pub acl: Vec<Acl>,
    pub logins: Vec<Login>,
    /// The root of our own znodes, beside Hadoop's `ZKRMStateRoot`.
    pub root: Sourced<String>,
    pub znode_bytes_max: usize,
    /// How many finished applications stay in ZooKeeper, for the next active ResourceManager.
    pub finished_kept: usize,
    /// `None` if failover is off.
    pub peers: Option<Peers>,
}

#[derive(Clone)]
pub struct Login {
    pub scheme: String,
    pub secret: String,
}

/// The ResourceManagers that stand in for each other, this one included.
#[derive(Clone, Debug)]
pub struct Peers {
    pub members: Vec<Member>,
    own_id: Option<String>,
    origin: Origin,
    /// The cluster's id, which may be empty only with manual failover.
    pub cluster_id: String,
    /// The parent znode of Hadoop's lock. `None` if failover is manual.
    pub election: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Member {
    pub id: String,
    pub addresses: RpcAddresses,
    pub web: Sourced<Address>,
}

impl Ensemble {
    /// Returns `None` if the state is kept on this machine.
    pub fn from_conf(conf: &Conf) -> Result<Option<Self>, Finding> {
        let Some(wanted_by) = conf.zookeeper_origin()? else { return Ok(None) };
        let session = conf.millis("hadoop.zk.timeout-ms")?;
        if !(SESSION_TIMEOUT_MIN..=Duration::from_millis(i32::MAX as u64)).contains(&session.value) {
            return Err(Finding::error(
                &session.origin,
                "is no usable timeout",
                "write milliseconds, such as 10000",
            ));
        }
        let znode = conf.get::<usize>("yarn.resourcemanager.zk-max-znode-size.bytes")?;
        if znode.value < ZNODE_BYTES_MIN {
            return Err(Finding::error(
                &znode.origin,
                "is too small",
                format!("write {ZNODE_BYTES_MIN} or more"),
            ));
        }
        let parent = path(conf, "yarn.resourcemanager.zk-state-store.parent-path")?;
        let ensemble = Self {
            peers: conf.manager_group()?.map(|group| Peers::from_conf(conf, group)).transpose()?,
            address: address(conf, &wanted_by)?,
            session_timeout: session.value,
            retries: conf.get("hadoop.zk.num-retries")?.value,
            retry_interval: conf.millis("hadoop.zk.retry-interval-ms")?.value,
            acl: Vec::new(),
            logins: Vec::new(),
            root: parent.map(|parent| parent + "/Mohair"),
            znode_bytes_max: znode.value,
            finished_kept: conf.get("yarn.resourcemanager.state-store.max-completed-applications")?.value,
        };
        ensemble.with_access(conf, false).map(Some)
    }

    /// Reads `hadoop.zk.acl` and `hadoop.zk.auth`. Either may be `@FILE`. Only the daemon needs to be able to
    /// read that file, so `check` does not set `reads_files`.
    pub fn with_access(mut self, conf: &Conf, reads_files: bool) -> Result<Self, Finding> {
        let entries = |key| -> Result<_, Finding> {
            let Sourced { value: mut text, origin } = conf.get_or(key, String::new())?;
            if let Some(file) = text.strip_prefix('@').map(str::trim) {
                let unreadable = |error| {
                    Finding::error(&origin, format!("cannot read {file}: {error}"), "correct the path")
                };
                text = if reads_files {
                    std::fs::read_to_string(file).map_err(unreadable)?
                } else {
                    String::new()
                };
            }
            let entries = text.split(',').map(str::trim).filter(|entry| !entry.is_empty());
            Ok((entries.map(str::to_owned).collect::<Vec<_>>(), origin))
        };
        let (acl, origin) = entries("hadoop.zk.acl")?;
        let acl = acl.iter().map(|entry| parse_acl(entry)).collect::<Option<Vec<_>>>();
        self.acl = acl.filter(|acl| !acl.is_empty() || !reads_files).ok_or_else(|| {
            Finding::error(
                &origin,
                "is not a list of permissions",
                "write SCHEME:ID:PERMISSIONS, such as auth::rwcda",
            )
        })?;
        let (logins, origin) = entries("hadoop.zk.auth")?;
        let login = |entry: &String| {
            entry
                .split_once(':')
                .map(|(scheme, secret)| Login { scheme: scheme.into(), secret: secret.into() })
        };
        // The text stays out of the message, since it holds a password.
        self.logins = logins.iter().map(login).collect::<Option<_>>().ok_or_else(|| {
            Finding::error(&origin, "is not a list of logins", "write digest:USER:PASSWORD, or @FILE")
        })?;
        Ok(self)
    }

    pub fn persistent(&self) -> CreateOptions<'_> {
        CreateMode::Persistent.with_acls(Acls::new(&self.acl))
    }

    pub fn ephemeral(&self) -> CreateOptions<'_> {
        CreateMode::Ephemeral.with_acls(Acls::new(&self.acl))
    }

    /// The path of the znode `name` under our root.
    pub fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.root.value)
    }

    pub fn election(&self) -> Option<&str> {
        self.peers.as_ref()?.election.as_deref()
    }

    /// Whether only an operator makes a ResourceManager active.
    pub fn is_manual(&self) -> bool {
        self.peers.as_ref().is_some_and(|peers| peers.election.is_none())
    }
}

impl Peers {
    fn from_conf(conf: &Conf, Group { ids, own_id }: Group) -> Result<Self, Finding> {
        if ids.value.len() < 2 {
            let fix = "list a second, or turn yarn.resourcemanager.ha.enabled off";
            return Err(Finding::error(&ids.origin, "failover needs at least two ResourceManagers", fix));
        }
        let members: Vec<_> =
            ids.value.iter().map(|id| Member::from_conf(conf, id)).collect::<Result<_, _>>()?;
        for (index, member) in members.iter().enumerate() {
            let address = &member.addresses.of_term.client;
            if let Some(other) =
                members[..index].iter().find(|other| other.addresses.of_term.client.value == address.value)
            {
                let problem = format!("{} and {} are both at {}", other.id, member.id, address.value);
                return Err(Finding::error(&address.origin, problem, "give each its own host or ports"));
            }
        }
        let cluster = conf.get_or(CLUSTER_ID, String::new())?;
        let mut election = None;
        if conf.flag("yarn.resourcemanager.ha.automatic-failover.enabled").value {
            if cluster.value.is_empty() {
                let fix = format!("set {CLUSTER_ID} to a name that no other cluster on that ZooKeeper has");
                return Err(Finding::error(&ids.origin, "the election needs the cluster's name", fix));
            }
            if !cluster.value.split('/').all(is_znode_name) {
                return Err(Finding::error(&cluster.origin, "cannot name a znode", "write a plain word"));
            }
            let base = path(conf, "yarn.resourcemanager.ha.automatic-failover.zk-base-path")?.value;
            election = Some(format!("{base}/{}", cluster.value));
        }
        let own_id = own_id.map(|id| id.value);
        Ok(Self { members, own_id, origin: ids.origin, cluster_id: cluster.value, election })
    }

    /// Finds the member that this process is. It may look up names, which blocks.
    pub fn own(&self) -> Result<&Member, Finding> {
        let is_here = |Address { host, .. }: &Address| {
            addresses_of(host).is_ok_and(|all| all.into_iter().any(is_local))
        };
        let is_own = |member: &&Member| match &self.own_id {
            Some(id) => member.id == *id,
            None => is_here(&member.addresses.of_term.client.value),
        };
        let problem = match self.members.iter().filter(is_own).collect::<Vec<_>>()[..] {
            [member] => return Ok(member),
            [] => "none of these ResourceManagers has its address on this machine",
            _ => "several of these ResourceManagers have their address on this machine",
        };
        Err(Finding::error(&self.origin, problem, format!("say which this is, with -D {OWN_ID}=ID")))
    }
}

impl Member {
    fn from_conf(conf: &Conf, id: &str) -> Result<Self, Finding> {
        let of_term = TermPorts {
            client: conf.manager(Port::Client, id)?,
            scheduler: conf.manager(Port::Scheduler, id)?,
            tracker: conf.manager(Port::Tracker, id)?,
        };
        let addresses = RpcAddresses { of_term, admin: conf.manager(Port::Admin, id)? };
        Ok(Self { id: id.to_owned(), addresses, web: conf.manager(Port::Web, id)? })
    }
}

fn address(conf: &Conf, wanted_by: &Origin) -> Result<Sourced<String>, Finding> {
    let Some(key) = ADDRESS_KEYS.into_iter().find(|key| conf.is_set(key)) else {
        let fix = format!("set {} to its servers, such as zk1:2181,zk2:2181,zk3:2181", ADDRESS_KEYS[1]);
        return Err(Finding::error(
            wanted_by,
            "this keeps the state in ZooKeeper, which has no address",
            fix,
        ));
    };
    let Sourced { value: text, origin } = conf.get::<String>(key)?;
    let (servers, chroot) = text.split_at(text.find('/').unwrap_or(text.len()));
    let servers = servers.split(',').map(str::trim).filter(|server| !server.is_empty());
    let server = |text| Some(Address::parse(text, 2181).filter(|server| server.port != 0)?.to_string());
    match (servers.map(server).collect::<Option<Vec<_>>>(), trimmed_path(chroot)) {
        (Some(servers), Some(chroot)) if !servers.is_empty() => {
            Ok(Sourced { value: servers.join(",") + chroot, origin })
        }
        _ => Err(Finding::error(
            &origin,
            "is not ZooKeeper's address",
            "write HOST:PORT,HOST:PORT, then /PATH if any",
        )),
    }
}

fn path(conf: &Conf, key: &str) -> Result<Sourced<String>, Finding> {
    let Sourced { value, origin } = conf.get::<String>(key)?;
    match trimmed_path(&value) {
        Some(path) => Ok(Sourced { value: path.to_owned(), origin }),
        None => Err(Finding::error(&origin, "is not a znode's path", "write one such as /yarn/state")),
    }
}

/// Returns a valid znode path without its trailing slash, so the root's path is empty.
fn trimmed_path(text: &str) -> Option<&str> {
    let path = text.strip_suffix('/').unwrap_or(text);
    (path.is_empty() || path.strip_prefix('/')?.split('/').all(is_znode_name)).then_some(path)
}

fn is_znode_name(name: &str) -> bool {
    !matches!(name, "" | "." | "..") && !name.contains(|c: char| c.is_control() || c >= '\u{d7ff}')
}

/// Parses an entry such as `digest:ann:HASH:rwcda`. The id in the middle may itself hold colons.
fn parse_acl(entry: &str) -> Option<Acl> {
    let (scheme, rest) = entry.split_once(':')?;
    let (id, letters) = rest.rsplit_once(':')?;
    let permission = letters.chars().try_fold(Permission::NONE, |all, letter| match letter {
        'r' => Some(all | Permission::READ),
        'w' => Some(all | Permission::WRITE),
        'c' => Some(all | Permission::CREATE),
        'd' => Some(all | Permission::DELETE),
        'a' => Some(all | Permission::ADMIN),
        _ => None,
    });
    Some(Acl::new(permission?, AuthId::new(scheme, id)))
}

impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Login({})", self.scheme)
    }
}
