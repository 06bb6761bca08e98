//! A node's settings, read once into typed values.

mod dirs;
mod docker;
mod environment;
mod gpu;
mod health;
mod isolation;
mod logs;
mod mount;
mod network;
mod size;
mod values;

use std::path::PathBuf;

use mohair_conf::{Conf, Findings, resource_types};
use mohair_isolate::Protection;
use mohair_model::{Origin, ResourceTypes, Sourced};
use mohair_storage::Stores;

pub(crate) use self::dirs::DirSettings;
pub use self::dirs::RecoverySettings;
pub(crate) use self::docker::{DockerConfig, GpuPlugin, NoDocker, RuntimeSettings};
pub(crate) use self::environment::EnvironmentSettings;
pub(crate) use self::gpu::GpuSettings;
pub(crate) use self::health::{DiskSettings, HealthScript, SpaceLimit};
pub(crate) use self::isolation::{IsolationSettings, RunAs};
pub(crate) use self::logs::{AggregationSettings, LogLimit};
pub(crate) use self::mount::{is_mount_target, parse_mount};
pub(crate) use self::network::NetworkSettings;
pub(crate) use self::size::SizeSettings;

/// Everything that a node is configured with. Read it with [`Settings::from_conf`], change the public fields
/// if the node is part of a larger program, and pass it to [`Node::start`](crate::Node::start).
#[derive(Clone, Debug)]
pub struct Settings {
    /// A directory to remove when this process ends, however it ends.
    pub scratch: Option<PathBuf>,
    /// What containers get as `HADOOP_CONF_DIR`. By default, it is the directory that the settings came from.
    pub conf_dir: Option<PathBuf>,
    /// Whether to open the web port. By default, it is opened.
    pub serves_web: bool,
    /// The port of the MapReduce shuffle, if the settings ask for that service.
    pub shuffle_port: Option<Sourced<u16>>,
    /// Where the node keeps its state. With `None` it keeps none, and containers end with this process.
    pub recovery: Option<RecoverySettings>,
    pub(crate) types: ResourceTypes,
    pub(crate) network: NetworkSettings,
    pub(crate) size: SizeSettings,
    pub(crate) dirs: DirSettings,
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
        let dirs = findings.keep(DirSettings::from_conf(conf));
        let aggregation =
            dirs.as_ref().and_then(|dirs| findings.keep(AggregationSettings::from_conf(conf, dirs)));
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
                dirs: dirs?,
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

    /// Gives this node its share of the GPUs of a machine that runs several `nodes`. `node_index` counts from
    /// 0.
    pub fn share_gpus(&mut self, node_index: u16, nodes: u16) {
        if let Some(gpus) = &mut self.gpus {
            gpus.share = (node_index.into(), nodes.max(1).into());
        }
    }

    /// The protections without which the node does not start, and the settings that ask for them.
    pub fn required_protections(&self) -> &[(Protection, Origin)] {
        &self.isolation.required
    }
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
