//! Translates a launch into request bodies for the Engine API. Nothing here passes through a command line.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::Path;

use serde_json::{Map, Value, json};

use super::gpus;
use super::rules::DockerSettings;
use super::spec::{Docker, Mount, MountSource};
use crate::cgroup::{CPU_PERIOD_US, Cgroup, cpu_shares, quota_us};
use crate::container::{Launch, Limits, Program};
use crate::error::DockerError;
use crate::users::Account;

/// The path of the init inside the container.
pub(crate) const INIT_PATH: &str = "/.mohair/init";
const INIT_DIR: &str = "/.mohair";
const CGROUP_DIR: &str = "/sys/fs/cgroup";
/// The swap allowance is one page and not zero. Some versions of runc do not tell systemd of a zero limit,
/// and `daemon-reload` then lifts it.
const SWAP_BYTES: u64 = 4096;

/// The inputs of the request that creates a container.
#[derive(Debug)]
pub(crate) struct CreateRequest<'a> {
    pub launch: &'a Launch,
    pub docker: &'a Docker,
    pub settings: &'a DockerSettings,
    pub account: &'a Account,
    /// Docker's description of the image.
    pub image: &'a Value,
    /// The host's directory that holds the init.
    pub init_dir: &'a Path,
    /// The cgroup that the program will be moved into.
    pub own_cgroup: Option<&'a Cgroup>,
    /// The size of `/dev/shm`. `None` is Docker's 64 MB, which is too small for PyTorch and NCCL.
    pub shm_bytes: Option<u64>,
    pub is_for_podman: bool,
}

impl CreateRequest<'_> {
    /// The request's body, without the limits and the labels, which the caller adds.
    pub fn body(&self) -> Result<Value, DockerError> {
        let Self { launch, docker, settings, account, .. } = self;
        let mut exposed = Map::new();
        let mut bindings = BTreeMap::<_, Vec<_>>::new();
        for port in &docker.ports {
            let name = format!("{}/tcp", port.inside);
            let on_host = port.on_host.map(|port| port.to_string());
            exposed.insert(name.clone(), json!({}));
            let binding = json!({ "HostIp": port.host_address, "HostPort": on_host.unwrap_or_default() });
            bindings.entry(name).or_default().push(binding);
        }
        let cgroup_mounts = self.cgroup_mounts();
        let init_mount = read_only(self.init_dir, INIT_DIR.as_ref());
        let mounts = docker.mounts.iter().chain(&cgroup_mounts).chain([&init_mount]);
        let mut tmpfs: BTreeMap<&str, &str> = docker.tmpfs.iter().map(|path| (&**path, "")).collect();
        tmpfs.extend(cgroup_mounts.first().map(|_| (CGROUP_DIR, "mode=755")));

        Ok(json!({
            "Image": docker.image,
            "Entrypoint": [INIT_PATH],
            "Cmd": self.command()?,
            "WorkingDir": if docker.uses_entry_point { "" } else { text(&launch.work_dir)? },
            "Env": environment(launch, docker, self.image)?,
            "User": format!("{}:{}", account.uid, account.gid),
            "Hostname": docker.hostname,
            "ExposedPorts": exposed,
            "HostConfig": {
                "Init": false,
                // Output goes straight to the node's log directory.
                "LogConfig": { "Type": "none" },
                "GroupAdd": account.groups().iter().map(u32::to_string).collect::<Vec<_>>(),
                "Mounts": mounts.map(mount).collect::<Result<Vec<_>, _>>()?,
                "Tmpfs": tmpfs,
                "ShmSize": self.shm_bytes.and_then(|bytes| i64::try_from(bytes).ok()),
                // Mohair's cgroup would be outside a cgroup namespace of Docker's, so the program could not
                // find it.
                "CgroupnsMode": self.own_cgroup.map(|_| "host"),
                "Devices": self.devices()?,
                "DeviceRequests": gpus::device_requests(&docker.gpu_names, self.is_for_podman),
                "Runtime": docker.runtime,
                "NetworkMode": docker.network,
                "PortBindings": bindings,
                "CapDrop": ["ALL"],
                "CapAdd": docker.capabilities,
                "Privileged": docker.privileged,
                "PidMode": if docker.host_pid_namespace { "host" } else { "" },
                "SecurityOpt": (settings.no_new_privileges && !docker.privileged).then_some(["no-new-privileges"]),
            },
        }))
    }

    /// The command that the init runs. As with `docker run`, the launch's command follows the image's entry
    /// point.
    pub fn command(&self) -> Result<Vec<&str>, DockerError> {
        let program = match &self.launch.program {
            Program::Named(name) => name.as_os_str(),
            Program::Mohair => "mohair".as_ref(),
        };
        let args = self.launch.args.iter().map(|arg| &**arg);
        let words = Some(program).filter(|name| !name.is_empty()).into_iter().chain(args);
        let mut words = words.map(text).collect::<Result<Vec<_>, _>>()?;
        if words.is_empty() {
            words.extend(setting_of(self.image, "Cmd"));
        }
        if !self.docker.skips_entry_point {
            words.splice(..0, setting_of(self.image, "Entrypoint"));
        }
        Ok(words)
    }

    fn devices(&self) -> Result<Vec<Value>, DockerError> {
        let mut devices = self.docker.devices.clone();
        // A request that lists devices already includes its GPUs, and Podman gets the GPUs' nodes from CDI.
        if devices.is_empty() && !self.is_for_podman {
            devices
                .extend(gpus::device_nodes(&self.launch.gpus).into_iter().map(|node| (node.clone(), node)));
        }
        let device = |path, target| json!({ "PathOnHost": path, "PathInContainer": target, "CgroupPermissions": "rw" });
        devices.iter().map(|(path, target)| Ok(device(text(path)?, text(target)?))).collect()
    }

    /// The mounts that show a container its v1 cgroups. There are none if it mounts cgroups itself, or is
    /// privileged.
    fn cgroup_mounts(&self) -> Vec<Mount> {
        let has_its_own = self.docker.privileged
            || self.docker.mounts.iter().any(|mount| mount.target.starts_with(CGROUP_DIR));
        let view = self.own_cgroup.filter(|_| !has_its_own).map(Cgroup::v1_view).unwrap_or_default();
        view.iter().map(|(dir, name)| read_only(dir, &Path::new(CGROUP_DIR).join(name))).collect()
    }
}

fn read_only(source: &Path, target: &Path) -> Mount {
    Mount {
        source: MountSource::Host(source.into()),
        target: target.into(),
        writable: false,
        propagation: None,
    }
}

/// One of the lists in an image's configuration.
fn setting_of<'a>(image: &'a Value, name: &str) -> impl Iterator<Item = &'a str> {
    image["Config"][name].as_array().into_iter().flatten().filter_map(Value::as_str)
}

/// The limits as Docker's fields, for creating or resizing a container.
pub(crate) fn resources(limits: &Limits) -> [(&'static str, Value); 6] {
    let signed = |amount: u64| i64::try_from(amount).unwrap_or(i64::MAX);
    let memory = limits.memory_bytes.map_or(0, signed);
    let memory_and_swap = limits.memory_bytes.map_or(0, |bytes| signed(bytes.saturating_add(SWAP_BYTES)));
    [
        ("Memory", memory),
        ("MemorySwap", memory_and_swap),
        ("CpuShares", signed(cpu_shares(limits.cpu_weight_milli))),
        ("CpuPeriod", signed(CPU_PERIOD_US)),
        ("CpuQuota", limits.cpu_cap_millicores.map(quota_us).map_or(-1, signed)),
        ("PidsLimit", limits.processes.map_or(-1, signed)),
    ]
    .map(|(name, amount)| (name, amount.into()))
}

fn environment(launch: &Launch, docker: &Docker, image: &Value) -> Result<Vec<String>, DockerError> {
    let of_image: Vec<&str> = setting_of(image, "Env").filter_map(|pair| pair.split('=').next()).collect();
    let fallback = docker.fallback_env.iter().map(|(name, value)| (&**name, &**value));
    let mut variables: BTreeMap<_, _> = fallback.filter(|(name, _)| !of_image.contains(name)).collect();
    for (name, value) in &launch.env {
        variables.insert(text(name)?, text(value)?);
    }
    Ok(variables.into_iter().map(|(name, value)| format!("{name}={value}")).collect())
}

fn mount(Mount { source, target, writable, propagation }: &Mount) -> Result<Value, DockerError> {
    let mut mount = match source {
        MountSource::Own(path) | MountSource::Cache(path) | MountSource::Host(path) => {
            json!({ "Type": "bind", "Source": text(path)?, "BindOptions": { "Propagation": propagation } })
        }
        MountSource::Volume { name, driver } => {
            let options = json!({ "NoCopy": true, "DriverConfig": { "Name": driver } });
            json!({ "Type": "volume", "Source": name, "VolumeOptions": options })
        }
    };
    mount["Target"] = text(target)?.into();
    mount["ReadOnly"] = (!writable).into();
    Ok(mount)
}

fn text(text: &(impl AsRef<OsStr> + ?Sized)) -> Result<&str, DockerError> {
    let text = text.as_ref();
    text.to_str().ok_or_else(|| DockerError::NotText(text.to_string_lossy().chars().take(200).collect()))
}
