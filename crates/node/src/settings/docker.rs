//! The settings of the Docker runtime: those of `yarn-site.xml`, and the rules for the launcher.

use std::time::Duration;

use mohair_auth::Acl;
use mohair_conf::{Conf, ExecutorConfig, Finding};
use mohair_isolate::{Docker, DockerSettings, Mount, MountSource, Pattern};
use mohair_model::{Origin, Sourced};

use super::isolation::RunAs;
use super::mount::parse_mount;
use super::values::text;

const PREFIX: &str = "yarn.nodemanager.runtime.linux.";
const USUAL_HOST: &str = "unix:///var/run/docker.sock";

/// The runtimes that containers may ask for: `default`, which is a plain process, and `docker`.
#[derive(Clone, Debug)]
pub(crate) struct RuntimeSettings {
    pub allowed: Sourced<Vec<String>>,
    /// The runtime of a container that names none.
    pub default: String,
    pub docker: Result<DockerConfig, NoDocker>,
}

/// Why a node does not offer Docker.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum NoDocker {
    #[error("docker is not listed in {0}")]
    NotAllowed(Origin),
    #[error("container-executor.cfg has no [docker] section with module.enabled=true")]
    ModuleDisabled,
}

/// The three ways in which Docker can be told to give a container its GPUs.
#[derive(Clone, Debug)]
pub(crate) enum GpuPlugin {
    /// Device requests, which is what `docker run --gpus` sends.
    DeviceRequests,
    /// `nvidia-docker-v1`: a service names the devices and the driver's volume.
    Service(mohair_web::Uri),
    /// `nvidia-docker-v2`: a runtime reads `NVIDIA_VISIBLE_DEVICES`.
    Runtime,
}

/// What containers may ask of Docker on this node, and what they get by default.
#[derive(Clone, Debug)]
pub(crate) struct DockerConfig {
    /// The rules that the launcher enforces.
    pub rules: DockerSettings,
    /// What a container gets unless its variables say otherwise.
    pub defaults: Docker,
    pub networks: Sourced<Vec<String>>,
    pub runtimes: Sourced<Vec<String>>,
    pub privileged: Sourced<bool>,
    pub privileged_users: Sourced<Acl>,
    pub host_pid_namespace: Sourced<bool>,
    pub stop_grace: Option<Duration>,
    pub gpu_plugin: GpuPlugin,
}

impl RuntimeSettings {
    pub(super) fn from_conf(conf: &Conf) -> Result<Self, Finding> {
        let allowed = conf.list(&format!("{PREFIX}allowed-runtimes"))?;
        let default = text(conf, &format!("{PREFIX}type"))?.map_or("default".into(), |name| name.value);
        let docker = if allowed.value.iter().any(|name| name.eq_ignore_ascii_case("docker")) {
            DockerConfig::from_conf(conf)?
        } else {
            Err(NoDocker::NotAllowed(allowed.origin.clone()))
        };
        Ok(Self { allowed, default, docker })
    }
}

impl DockerConfig {
    fn from_conf(conf: &Conf) -> Result<Result<Self, NoDocker>, Finding> {
        let file = ExecutorConfig::load(conf)?;
        let mounts = default_mounts(conf)?;
        // Containers that run as the daemon's own user need no rules from container-executor.cfg, unless it
        // has some.
        let mut rules = if RunAs::from_conf(conf)? == RunAs::Daemon && !file.has_section("docker") {
            rules_without_file(&mounts)
        } else if file.enables_docker()? {
            rules(&file)?
        } else {
            return Ok(Err(NoDocker::ModuleDisabled));
        };
        rules.host =
            std::env::var("DOCKER_HOST").ok().filter(|host| !host.is_empty()).unwrap_or(USUAL_HOST.into());

        let Sourced { value: mut capabilities, origin } = conf.list(&key("capabilities"))?;
        let is_default = !conf.is_set(&origin.key);
        capabilities.retain(|name| !name.eq_ignore_ascii_case("none"));
        capabilities
            .retain(|name| !is_default || rules.capabilities.iter().any(|pattern| pattern.matches(name)));
        let acl = conf.untrimmed(&key("privileged-containers.acl"))?;
        let acl =
            acl.unwrap_or_else(|| Sourced::default_of(&key("privileged-containers.acl"), String::new()));
        Ok(Ok(Self {
            rules,
            defaults: Docker {
                image: text(conf, &key("image-name"))?.map(|image| image.value).unwrap_or_default(),
                always_pull: conf.flag(&key("image-update")).value,
                network: conf.get(&key("default-container-network"))?.value,
                tmpfs: conf.list(&key("default-tmpfs-mounts"))?.value,
                mounts,
                capabilities,
                ..Docker::default()
            },
            networks: conf.list(&key("allowed-container-networks"))?,
            runtimes: conf.list(&key("allowed-container-runtimes"))?,
            privileged: conf.flag(&key("privileged-containers.allowed")),
            privileged_users: acl.map(|text| Acl::parse(&text)),
            host_pid_namespace: conf.flag(&key("host-pid-namespace.allowed")),
            stop_grace: conf
                .optional(&key("stop.grace-period"))?
                .map(|seconds| Duration::from_secs(seconds.value)),
            gpu_plugin: gpu_plugin(conf)?,
        }))
    }
}

fn key(suffix: &str) -> String {
    format!("{PREFIX}docker.{suffix}")
}

fn default_mounts(conf: &Conf) -> Result<Vec<Mount>, Finding> {
    let mut mounts = Vec::new();
    for (suffix, mode) in [("default-ro-mounts", "ro"), ("default-rw-mounts", "rw")] {
        let Sourced { value: items, origin } = conf.list(&key(suffix))?;
        for item in items {
            let mount = parse_mount(&format!("{item}:{mode}")).filter(|_| item.starts_with('/'));
            let wrong =
                || Finding::error(&origin, format!("{item:?} is not a mount"), "write /SOURCE:/TARGET");
            mounts.push(mount.ok_or_else(wrong)?);
        }
    }
    Ok(mounts)
}

/// Allows whatever `yarn-site.xml` allows, but no privilege, and no part of the host beyond the default
/// mounts.
fn rules_without_file(defaults: &[Mount]) -> DockerSettings {
    let anything = || vec![Pattern::anything()];
    let sources = |writable| {
        let mounts = defaults.iter().filter(move |mount| mount.writable == writable);
        mounts.filter_map(|mount| match &mount.source {
            MountSource::Host(path) => Some(Pattern::Exactly(path.to_string_lossy().into_owned())),
            _ => None,
        })
    };
    let volumes = Pattern::Regex("^[^/]".to_owned());
    DockerSettings {
        capabilities: anything(),
        devices: anything(),
        networks: anything(),
        runtimes: anything(),
        volume_drivers: anything(),
        read_only_mounts: sources(false).chain([volumes]).collect(),
        writable_mounts: sources(true).collect(),
        ..DockerSettings::default()
    }
}

fn rules(file: &ExecutorConfig) -> Result<DockerSettings, Finding> {
    let list = |key| file.get::<Vec<String>>("docker", key);
    let flag = |key| file.flag("docker", key).map(|flag| flag.is_some_and(|flag| flag.value));
    let patterns = |key| {
        let Some(Sourced { value: items, origin }) = list(key)? else { return Ok(Vec::new()) };
        items.iter().map(|item| pattern(item, &origin)).collect::<Result<Vec<_>, Finding>>()
    };
    let trusted = list("docker.trusted.registries")?.map(|list| list.value);
    let for_privilege = list("docker.privileged-containers.registries")?.map(|list| list.value);
    let is_privilege_on = flag("docker.privileged-containers.enabled")?;
    Ok(DockerSettings {
        host: String::new(),
        // Hadoop 3.1.0 had only the second key, for both purposes.
        trusted_registries: Some(trusted.iter().chain(&for_privilege).flatten().cloned().collect()),
        privileged_registries: for_privilege.or(trusted).filter(|_| is_privilege_on).unwrap_or_default(),
        capabilities: patterns("docker.allowed.capabilities")?,
        devices: patterns("docker.allowed.devices")?,
        networks: patterns("docker.allowed.networks")?,
        runtimes: patterns("docker.allowed.runtimes")?,
        volume_drivers: patterns("docker.allowed.volume-drivers")?,
        read_only_mounts: patterns("docker.allowed.ro-mounts")?,
        writable_mounts: patterns("docker.allowed.rw-mounts")?,
        host_pid_namespace: flag("docker.host-pid-namespace.enabled")?,
        no_new_privileges: flag("docker.no-new-privileges.enabled")?,
        file: file.path().and_then(|path| std::path::absolute(path).ok()),
    })
}

fn pattern(item: &str, origin: &Origin) -> Result<Pattern, Finding> {
    Pattern::parse(item).map_err(|error| {
        Finding::error(origin, format!("{item:?}: {error}"), "correct the regular expression")
    })
}

fn gpu_plugin(conf: &Conf) -> Result<GpuPlugin, Finding> {
    let Some(name) = text(conf, "yarn.nodemanager.resource-plugins.gpu.docker-plugin")? else {
        return Ok(GpuPlugin::DeviceRequests);
    };
    match name.value.as_str() {
        "nvidia-docker-v1" => {
            let url = conf.get::<String>(
                "yarn.nodemanager.resource-plugins.gpu.docker-plugin.nvidia-docker-v1.endpoint",
            )?;
            let uri =
                url.value.parse::<mohair_web::Uri>().ok().filter(|uri| uri.scheme_str() == Some("http"));
            let wrong = || {
                Finding::error(
                    &url.origin,
                    format!("{:?} is not an HTTP address", url.value),
                    "write http://HOST:PORT/PATH",
                )
            };
            Ok(GpuPlugin::Service(uri.ok_or_else(wrong)?))
        }
        "nvidia-docker-v2" => Ok(GpuPlugin::Runtime),
        other => {
            let fix = "write nvidia-docker-v1 or nvidia-docker-v2, or remove it to use Docker's own --gpus";
            Err(Finding::error(&name.origin, format!("there is no plugin {other:?}"), fix))
        }
    }
}
