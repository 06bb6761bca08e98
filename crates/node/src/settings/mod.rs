//! A node's settings, read once into typed values.

mod docker;
mod gpu;
mod health;
mod isolation;

use std::path::{Path, PathBuf};
use std::time::Duration;

use mohair_conf::{Address, Conf, Finding, Findings, Value, declared_node_resources, resource_types};
use mohair_isolate::{NodeCaps, Protection};
use mohair_model::{MEMORY, MILLI, Origin, ResourceTypes, Resources, Source, Sourced, VCORES};
use mohair_storage::Stores;

pub(crate) use docker::{DockerOffer, RuntimeSettings};
pub(crate) use gpu::GpuSettings;
pub(crate) use health::{DiskSettings, HealthScript, Room};
pub(crate) use isolation::{IsolationSettings, RunAs};

use crate::StartError;
use crate::aggregation::AggregationSettings;
use crate::container::LogLimit;
use crate::machine::{Capacity, Machine};
use crate::recovery::EarlierPorts;

const ADMIN_ENV: &str = "yarn.nodemanager.admin-env";
const WEB_PORT: u16 = 8042;

#[derive(Clone, Debug)]
pub struct Settings {
    /// A folder to remove when this process ends, however it ends.
    pub scratch: Option<PathBuf>,
    /// What containers get as `HADOOP_CONF_DIR`. At first, the folder that the settings came from.
    pub conf_dir: Option<PathBuf>,
    /// Whether to open the web port. At first, true.
    pub serves_web: bool,
    /// Where to serve the output of maps, if the settings ask for that.
    pub shuffle_port: Option<Sourced<u16>>,
    /// `None` keeps no state, and containers then end with this process.
    pub recovery: Option<RecoverySettings>,
    pub(crate) types: ResourceTypes,
    pub(crate) network: NetworkSettings,
    pub(crate) size: SizeSettings,
    pub(crate) folders: FolderSettings,
    pub(crate) stores: Stores,
    pub(crate) aggregation: Option<AggregationSettings>,
    pub(crate) log_limit: Option<LogLimit>,
    pub(crate) environment: EnvironmentSettings,
    pub(crate) isolation: IsolationSettings,
    pub(crate) runtimes: RuntimeSettings,
    pub(crate) gpus: Option<GpuSettings>,
    pub(crate) disks: DiskSettings,
    pub(crate) health_scripts: Vec<HealthScript>,
}

#[derive(Clone, Debug)]
pub struct RecoverySettings {
    /// The parent of the node's state folder.
    pub(crate) dir: Sourced<PathBuf>,
    /// Whether a node that is asked to stop will be started again.
    pub(crate) is_supervised: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct NetworkSettings {
    /// At least one.
    pub managers: Vec<Sourced<Address>>,
    pub address: Sourced<Address>,
    pub bind_host: Option<Sourced<String>>,
    pub web_address: Sourced<Address>,
    /// Nobody chose the web port, so any other will do when it is taken.
    pub web_port_is_default: bool,
    /// The web port once it is open, and zero without one.
    pub http_port: u16,
    pub earlier: EarlierPorts,
    pub owner_only: bool,
    /// How long the ResourceManager may be away. `None` is for ever.
    pub patience: Option<Duration>,
    pub retry_pause_max: Duration,
    pub allow_root_containers: bool,
    pub limits: mohair_web::Limits,
    pub acls: mohair_web::AclSettings,
    /// Where the node asks who may view an application.
    pub managers_for_clients: Vec<Sourced<Address>>,
}

#[derive(Clone, Debug)]
pub(crate) struct SizeSettings {
    /// Memory or vcores at zero are to be measured.
    pub declared: Resources,
    pub reserved_memory_mb: Sourced<Option<u64>>,
    pub count_threads: bool,
    pub vcores_per_core: f64,
    pub cpu_percent: u64,
}

#[derive(Clone, Debug)]
pub(crate) struct FolderSettings {
    pub local: Sourced<Vec<PathBuf>>,
    pub logs: Sourced<Vec<PathBuf>>,
    /// `hadoop.tmp.dir`, if it is at its default: a name in /tmp that anyone could have taken first.
    pub guessable: Option<Sourced<PathBuf>>,
    pub log_retention: Duration,
    pub deletion_delay: Duration,
    pub cache_bytes: u64,
    pub unpacked_bytes_max: u64,
    pub stderr_tail_bytes: u64,
}

#[derive(Clone, Debug)]
pub(crate) struct EnvironmentSettings {
    pub inherited: Vec<String>,
    /// Values may mention the daemon's variables.
    pub admin: Vec<(String, String)>,
    pub home: Option<String>,
}

impl Settings {
    /// Reads and checks the settings, and looks at nothing else on the machine.
    pub fn from_conf(conf: &Conf) -> Result<Self, Findings> {
        let types = resource_types(conf)?;
        let mut findings = Findings::default();
        let network = findings.keep(NetworkSettings::from_conf(conf));
        let size = findings.keep(SizeSettings::from_conf(conf, &types));
        let folders = findings.keep(FolderSettings::from_conf(conf));
        let aggregation =
            folders.as_ref().and_then(|it| findings.keep(AggregationSettings::from_conf(conf, it)));
        let log_limit = findings.keep(LogLimit::from_conf(conf));
        let stores = findings.keep(Stores::from_conf(conf));
        let environment = findings.keep(EnvironmentSettings::from_conf(conf));
        let runtimes = findings.keep(RuntimeSettings::from_conf(conf));
        let gpus = findings.keep(GpuSettings::from_conf(conf, &types));
        let mut isolation = findings.keep(IsolationSettings::from_conf(conf));
        if let (Some(isolation), Some(Some(gpus))) = (&mut isolation, &gpus) {
            isolation.required.extend(gpus.isolation_demand.clone().map(|origin| (Protection::Gpus, origin)));
        }
        let disks = findings.keep(DiskSettings::from_conf(conf));
        let health_scripts = findings.keep(HealthScript::all_from_conf(conf));
        let shuffle_port = findings.keep(mohair_conf::shuffle_port(conf));
        let recovery = findings.keep(RecoverySettings::from_conf(conf));
        let complete = || {
            Some(Self {
                scratch: None,
                conf_dir: conf.dir().map(PathBuf::from),
                serves_web: true,
                shuffle_port: shuffle_port?,
                recovery: Some(recovery?),
                types,
                network: network?,
                size: size?,
                folders: folders?,
                stores: stores?,
                aggregation: aggregation?,
                log_limit: log_limit?,
                environment: environment?,
                isolation: isolation?,
                gpus: gpus?,
                runtimes: runtimes?,
                disks: disks?,
                health_scripts: health_scripts?,
            })
        };
        complete().ok_or(findings)
    }

    /// What a node with these settings offers on this machine.
    pub fn measure(&self) -> Result<Resources, StartError> {
        Ok(self.capacity()?.size)
    }

    /// For node `turn`, from 0, of several `nodes` on one machine: no two of them get the same GPU.
    pub fn share_gpus(&mut self, turn: u16, nodes: u16) {
        if let Some(gpus) = &mut self.gpus {
            gpus.share = (turn.into(), nodes.max(1).into());
        }
    }

    /// The protections without which the node does not start, and the settings that ask for them.
    pub fn required_protections(&self) -> &[(Protection, Origin)] {
        &self.isolation.required
    }

    /// What this node would tell its launcher, but with every folder inside `dir`.
    pub fn trial_launcher(&self, dir: &Path) -> Result<mohair_isolate::Settings, StartError> {
        Ok(self.launcher(&self.capacity()?, dir.join("state"), vec![dir.join("local")]))
    }

    pub(crate) fn launcher(
        &self,
        capacity: &Capacity,
        state_dir: PathBuf,
        folders: Vec<PathBuf>,
    ) -> mohair_isolate::Settings {
        let isolation = &self.isolation;
        let memory_bytes = capacity.size.memory_mb().cast_unsigned().saturating_mul(1 << 20);
        mohair_isolate::Settings {
            daemon_user: isolation.daemon_user.clone(),
            users: isolation.users.clone(),
            cgroups: isolation.cgroups.clone(),
            node_caps: NodeCaps {
                // Where each container has a limit, a second one could only kill the innocent.
                memory_bytes: (!isolation.limit_memory).then_some(memory_bytes),
                cpu_millicores: (self.size.cpu_percent < 100).then_some(capacity.millicores),
            },
            docker: self.runtimes.docker.as_ref().ok().map(|offer| offer.rules.clone()),
            gpu_major: self.gpus.as_ref().filter(|gpus| gpus.is_isolated).map(|gpus| gpus.major),
            always_poll_memory: isolation.always_poll_memory,
            sample_interval: isolation.sample_interval,
            stop_grace: isolation.stop_grace,
            scratch: self.scratch.clone(),
            ..mohair_isolate::Settings::new(state_dir, folders)
        }
    }

    pub(crate) fn capacity(&self) -> Result<Capacity, StartError> {
        Machine::measure(self.size.count_threads).capacity(&self.size)
    }
}

impl RecoverySettings {
    /// For `mohair check`. Unlike the other findings, it depends on this machine.
    pub fn warning(conf: &Conf) -> Option<Finding> {
        let Sourced { value: path, origin } = Self::from_conf(conf).ok()?.dir;
        let reason = mohair_conf::lost_at_reboot(&path)?;
        let problem =
            format!("a node's state in {} will not survive a reboot, since {reason}", path.display());
        let fix = "set yarn.nodemanager.recovery.dir to a folder on a local disk, such as /var/lib/mohair";
        Some(Finding::warning(&origin, problem, fix))
    }

    fn from_conf(conf: &Conf) -> Result<Self, Finding> {
        let dir = conf.get::<PathBuf>("yarn.nodemanager.recovery.dir")?;
        // Hadoop also takes a URI here.
        let local = dir.value.to_str().and_then(|it| it.strip_prefix("file:")).map(PathBuf::from);
        Ok(Self {
            dir: dir.map(|path| local.unwrap_or(path)),
            is_supervised: conf.flag("yarn.nodemanager.recovery.supervised").value,
        })
    }
}

impl NetworkSettings {
    fn from_conf(conf: &Conf) -> Result<Self, Finding> {
        let for_nodes = conf.optional::<i64>("yarn.nodemanager.resourcemanager.connect.max-wait.ms")?;
        let patience = for_nodes.map_or_else(|| conf.get("yarn.resourcemanager.connect.max-wait.ms"), Ok)?;
        let web_key = "yarn.nodemanager.webapp.address";
        Ok(Self {
            managers: conf.managers(mohair_conf::Port::Tracker)?,
            address: conf.address("yarn.nodemanager.address", 0)?,
            bind_host: text(conf, "yarn.nodemanager.bind-host")?,
            web_address: conf.address(web_key, WEB_PORT)?,
            web_port_is_default: !conf.is_set(web_key),
            http_port: 0,
            earlier: EarlierPorts::default(),
            owner_only: conf.flag("mohair.security.owner-only").value,
            patience: patience.value.try_into().ok().map(Duration::from_millis),
            retry_pause_max: conf.millis("yarn.resourcemanager.connect.retry-interval.ms")?.value,
            allow_root_containers: conf.flag("mohair.security.allow-root-containers").value,
            limits: mohair_web::Limits::from_conf(conf)?,
            acls: mohair_web::AclSettings::from_conf(conf)?,
            managers_for_clients: conf.managers(mohair_conf::Port::Client)?,
        })
    }
}

impl SizeSettings {
    fn from_conf(conf: &Conf, types: &ResourceTypes) -> Result<Self, Finding> {
        let amount = |key| {
            let wanted = "a positive number, or -1 to measure the machine";
            checked(conf, key, wanted, |&amount: &i32| amount > 0 || amount == -1)
                .map(|it| i64::from(it.max(0)))
        };
        let memory_mb = amount("yarn.nodemanager.resource.memory-mb")?;
        let mut declared = Resources::new(memory_mb, amount("yarn.nodemanager.resource.cpu-vcores")? * MILLI);
        for (index, amount) in declared_node_resources(conf, types)? {
            // As in Hadoop, the newer spelling wins for the two built-in types.
            if amount.value > 0 || !matches!(index, MEMORY | VCORES) {
                declared.set(index, amount.value);
            }
        }
        let reserved = conf.get::<i64>("yarn.nodemanager.resource.system-reserved-memory-mb")?;
        let percent_key = "yarn.nodemanager.resource.percentage-physical-cpu-limit";
        Ok(Self {
            declared,
            reserved_memory_mb: reserved.map(|mb| mb.try_into().ok()),
            count_threads: conf.flag("yarn.nodemanager.resource.count-logical-processors-as-cores").value,
            vcores_per_core: positive(conf, "yarn.nodemanager.resource.pcores-vcores-multiplier")?,
            cpu_percent: positive::<u64>(conf, percent_key)?.min(100),
        })
    }
}

impl FolderSettings {
    fn from_conf(conf: &Conf) -> Result<Self, Finding> {
        let folders = |key| {
            let folders = conf.get::<Vec<PathBuf>>(key)?;
            if folders.value.is_empty() {
                return Err(Finding::error(&folders.origin, "names no folder", "list at least one"));
            }
            Ok(folders)
        };
        let bytes = |key| conf.get::<u64>(key).map(|mb| mb.value.saturating_mul(1 << 20));
        // A negative time means never.
        let delay = |key| {
            conf.get::<i64>(key).map(|it| it.value.try_into().map_or(Duration::MAX, Duration::from_secs))
        };
        Ok(Self {
            local: folders("yarn.nodemanager.local-dirs")?,
            logs: folders("yarn.nodemanager.log-dirs")?,
            guessable: conf.optional("hadoop.tmp.dir")?.filter(|dir| dir.origin.source == Source::Default),
            log_retention: delay("yarn.nodemanager.log.retain-seconds")?,
            deletion_delay: delay("yarn.nodemanager.delete.debug-delay-sec")?,
            cache_bytes: bytes("yarn.nodemanager.localizer.cache.target-size-mb")?,
            unpacked_bytes_max: bytes("mohair.node.unpacked-size-limit-mb")?,
            stderr_tail_bytes: conf.get("yarn.nodemanager.container.stderr.tail.bytes")?.value,
        })
    }
}

impl EnvironmentSettings {
    fn from_conf(conf: &Conf) -> Result<Self, Finding> {
        let Sourced { value: pairs, origin } = conf.list(ADMIN_ENV)?;
        let mut admin: Vec<(String, String)> = Vec::new();
        for pair in &pairs {
            match (pair.split_once('='), admin.last_mut()) {
                (Some((name, value)), _) => admin.push((name.trim().to_owned(), value.to_owned())),
                // The comma was part of a value.
                (None, Some((_, value))) => *value = format!("{value},{pair}"),
                (None, None) => {
                    return Err(Finding::error(
                        &origin,
                        format!("{pair:?} has no value"),
                        "write NAME=VALUE",
                    ));
                }
            }
        }
        let prefix = format!("{ADMIN_ENV}.");
        for key in conf.keys_under(&prefix) {
            let name = &key[prefix.len()..];
            admin.retain(|(earlier, _)| earlier != name);
            admin.push((name.to_owned(), conf.get_or(key, String::new())?.value));
        }
        Ok(Self {
            inherited: conf.list("yarn.nodemanager.env-whitelist")?.value,
            admin,
            home: text(conf, "yarn.nodemanager.user-home-dir")?.map(|home| home.value),
        })
    }
}

/// A value that is neither missing nor blank.
fn text(conf: &Conf, key: &str) -> Result<Option<Sourced<String>>, Finding> {
    Ok(conf.optional::<String>(key)?.filter(|text| !text.value.is_empty()))
}

fn checked<T: Value + ToString>(
    conf: &Conf,
    key: &str,
    wanted: &str,
    is_valid: impl Fn(&T) -> bool,
) -> Result<T, Finding> {
    let Sourced { value, origin } = conf.get::<T>(key)?;
    if is_valid(&value) {
        return Ok(value);
    }
    Err(Finding::error(&origin, format!("{} is out of range", value.to_string()), format!("write {wanted}")))
}

fn positive<T: Value + ToString + PartialOrd + Default>(conf: &Conf, key: &str) -> Result<T, Finding> {
    checked(conf, key, "a number above zero", |value| *value > T::default())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(pairs: &[(&str, &str)]) -> Result<Settings, Findings> {
        Settings::from_conf(&Conf::from_pairs(pairs.iter().copied()))
    }

    #[test]
    fn every_group_reports_its_own_mistake() {
        let keys = [
            "yarn.nodemanager.resource.memory-mb",
            "yarn.nodemanager.container-executor.class",
            "yarn.nodemanager.disk-health-checker.interval-ms",
        ];
        let findings = read(&keys.map(|key| (key, "0"))).unwrap_err();
        assert_eq!(findings.iter().map(|finding| finding.key.as_deref().unwrap()).collect::<Vec<_>>(), keys);
    }

    #[test]
    fn admin_variables_come_from_the_list_and_from_keys_of_their_own() {
        let own_key = format!("{ADMIN_ENV}.B");
        let settings = read(&[(ADMIN_ENV, "A=1,2,B=old"), (&own_key, "x=y,z")]).unwrap();
        assert_eq!(settings.environment.admin, [("A".into(), "1,2".into()), ("B".into(), "x=y,z".into())]);
    }
}
