//! The settings that say who containers run as, and which limits are enforced on them.

use std::path::PathBuf;
use std::time::Duration;

use mohair_conf::{Conf, ExecutorConfig, Finding};
use mohair_isolate::{CgroupSettings, Protection, User, UserPolicy};
use mohair_model::{Origin, Sourced};

use super::values::{checked, positive, text};

const LINUX_EXECUTOR: &str = "yarn.nodemanager.linux-container-executor.";

#[derive(Clone, Debug)]
pub(crate) struct IsolationSettings {
    pub run_as: RunAs,
    /// Which users the launcher may become. It is `None` if containers run as the daemon.
    pub users: Option<UserPolicy>,
    /// The user that the daemon becomes once it has started its launcher.
    pub daemon_user: Option<String>,
    pub cgroups: Option<CgroupSettings>,
    /// The protections without which the node does not start, each with the setting that asks for it.
    pub required: Vec<(Protection, Origin)>,
    pub limit_memory: bool,
    pub always_poll_memory: bool,
    pub virtual_memory_ratio: Option<f64>,
    pub strict_cpu: bool,
    pub ycus_per_core: u64,
    pub processes_max: Option<u64>,
    pub sample_interval: Duration,
    /// The time between SIGTERM and SIGKILL.
    pub stop_grace: Duration,
}

/// Whose rights containers run with.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum RunAs {
    Daemon,
    OneUser(String),
    Submitter,
}

impl RunAs {
    pub(crate) fn user(&self, submitter: &str) -> User {
        match self {
            Self::Daemon => User::Daemon,
            Self::OneUser(name) => User::Named(name.clone()),
            Self::Submitter => User::Named(submitter.to_owned()),
        }
    }

    pub(super) fn from_conf(conf: &Conf) -> Result<Self, Finding> {
        let class = conf.class("yarn.nodemanager.container-executor.class")?;
        match class.value.as_str() {
            "DefaultContainerExecutor" => Ok(Self::Daemon),
            "LinuxContainerExecutor" if conf.flag(&key("nonsecure-mode.limit-users")).value => {
                Ok(Self::OneUser(conf.get(&key("nonsecure-mode.local-user"))?.value))
            }
            "LinuxContainerExecutor" => Ok(Self::Submitter),
            _ => Err(Finding::error(
                &class.origin,
                format!("Mohair cannot load the Java class {:?}", class.value),
                "name Hadoop's DefaultContainerExecutor or LinuxContainerExecutor",
            )),
        }
    }
}

impl IsolationSettings {
    pub(super) fn from_conf(conf: &Conf) -> Result<Self, Finding> {
        let run_as = RunAs::from_conf(conf)?;
        let memory_cgroups = conf.flag("yarn.nodemanager.resource.memory.enabled");
        let kernel_kills = conf.flag("yarn.nodemanager.resource.memory.enforced").value;
        let strict_cpu = conf.flag(&key("cgroups.strict-resource-usage"));
        let processes = conf.get::<u64>("mohair.node.container-process-limit")?;
        let ratio =
            || checked(conf, "yarn.nodemanager.vmem-pmem-ratio", "1 or more", |&ratio: &f64| ratio > 0.99);
        let handler = conf.get_or(&key("resources-handler.class"), String::new())?;
        let cpu_percent = conf.get::<u64>("yarn.nodemanager.resource.percentage-physical-cpu-limit")?;

        let demands = [
            (Protection::Memory, memory_cgroups.clone()),
            (Protection::CpuWeight, conf.flag("yarn.nodemanager.resource.cpu.enabled")),
            (Protection::CpuWeight, handler.map(|class| class.ends_with("CgroupsLCEResourcesHandler"))),
            (Protection::CpuCap, strict_cpu.clone()),
            (Protection::CpuCap, cpu_percent.map(|percent| percent < 100)),
            (
                Protection::Processes,
                processes.clone().map(|max| max > 0 && conf.is_set(&processes.origin.key)),
            ),
        ];
        let required = demands.into_iter().filter(|(_, asked)| asked.value);
        Ok(Self {
            users: if run_as == RunAs::Daemon { None } else { Some(user_policy(conf)?) },
            run_as,
            daemon_user: text(conf, "mohair.node.user")?.map(|user| user.value),
            cgroups: conf.flag("mohair.node.cgroups.enabled").value.then(|| cgroups(conf)).transpose()?,
            required: required.map(|(protection, Sourced { origin, .. })| (protection, origin)).collect(),
            limit_memory: conf.flag("yarn.nodemanager.pmem-check-enabled").value || memory_cgroups.value,
            always_poll_memory: !kernel_kills,
            virtual_memory_ratio: conf
                .flag("yarn.nodemanager.vmem-check-enabled")
                .value
                .then(ratio)
                .transpose()?,
            strict_cpu: strict_cpu.value,
            ycus_per_core: positive(conf, "yarn.nodemanager.resource.cpu-ycus-per-core")?,
            processes_max: Some(processes.value).filter(|&max| max > 0),
            sample_interval: sample_interval(conf)?,
            stop_grace: conf.millis("yarn.nodemanager.sleep-delay-before-sigkill.ms")?.value,
        })
    }
}

fn key(suffix: &str) -> String {
    format!("{LINUX_EXECUTOR}{suffix}")
}

fn sample_interval(conf: &Conf) -> Result<Duration, Finding> {
    positive(conf, "yarn.nodemanager.container-monitor.interval-ms").map(Duration::from_millis)
}

fn cgroups(conf: &Conf) -> Result<CgroupSettings, Finding> {
    let file = ExecutorConfig::load(conf)?;
    let either = |suffix, in_file| match text(conf, &key(suffix))? {
        None => file.get::<String>("cgroups", in_file),
        set => Ok(set),
    };
    Ok(CgroupSettings {
        hierarchy: either("cgroups.hierarchy", "yarn-hierarchy")?.map(|hierarchy| hierarchy.value),
        mount: conf.flag(&key("cgroups.mount")).value,
        mount_path: either("cgroups.mount-path", "root")?.map(|path| PathBuf::from(path.value)),
    })
}

fn user_policy(conf: &Conf) -> Result<UserPolicy, Finding> {
    let file = ExecutorConfig::load(conf)?;
    Ok(UserPolicy {
        banned: file.banned_users()?.value,
        min_uid: file.min_user_id()?.value,
        allowed_system: file.allowed_system_users()?.value,
    })
}
