//! A node's settings, read once into typed values.

mod docker;
mod environment;
mod folders;
mod gpu;
mod health;
mod isolation;
mod network;
mod size;

use std::path::{Path, PathBuf};

use mohair_conf::{Conf, Finding, Findings, Value, resource_types};
use mohair_isolate::{NodeCaps, Protection};
use mohair_model::{Origin, ResourceTypes, Resources, Sourced};
use mohair_storage::Stores;

pub(crate) use docker::{DockerOffer, RuntimeSettings};
pub(crate) use environment::EnvironmentSettings;
pub(crate) use folders::FolderSettings;
pub use folders::RecoverySettings;
pub(crate) use gpu::GpuSettings;
pub(crate) use health::{DiskSettings, HealthScript, Room};
pub(crate) use isolation::{IsolationSettings, RunAs};
pub(crate) use network::NetworkSettings;
pub(crate) use size::SizeSettings;

use crate::StartError;
use crate::aggregation::AggregationSettings;
use crate::container::LogLimit;
use crate::machine::{Capacity, Machine};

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
        let stores = findings.keep(Stores::for_node(conf));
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

    #[test]
    fn every_group_reports_its_own_mistake() {
        let keys = [
            "yarn.nodemanager.resource.memory-mb",
            "yarn.nodemanager.container-executor.class",
            "yarn.nodemanager.disk-health-checker.interval-ms",
        ];
        let findings = Settings::from_conf(&Conf::from_pairs(keys.map(|key| (key, "0")))).unwrap_err();
        assert_eq!(findings.iter().map(|finding| finding.key.as_deref().unwrap()).collect::<Vec<_>>(), keys);
    }
}
