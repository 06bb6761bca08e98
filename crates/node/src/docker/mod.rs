//! Reads what a container's variables ask of Docker, and holds that to `yarn-site.xml`.
//!
//! The launcher then holds it to `container-executor.cfg`, and is the only one to speak to Docker.

mod gpus;

use std::ffi::{CString, OsStr};
use std::path::{Component, Path};

use mohair_isolate::{Docker, Mount, MountSource, Port};
use mohair_model::Sourced;
use nix::unistd::{Group, User, getgrouplist};

pub(crate) use self::gpus::{GpuAccess, GpuPlugin};
use crate::container::{Spec, Variables};
use crate::settings::{DockerOffer, RuntimeSettings};

const RUNTIME: &str = "YARN_CONTAINER_RUNTIME_TYPE";
const PREFIX: &str = "YARN_CONTAINER_RUNTIME_DOCKER_";
const PROPAGATIONS: [&str; 6] = ["shared", "rshared", "slave", "rslave", "private", "rprivate"];

/// A container's variables. An empty one counts as unset.
struct Wishes<'a>(&'a Variables);

impl Wishes<'_> {
    fn named(&self, name: &str) -> Option<String> {
        let value = self.0.get(OsStr::new(name))?.to_string_lossy();
        Some(value.trim().to_owned()).filter(|value| !value.is_empty())
    }

    fn get(&self, suffix: &str) -> Option<String> {
        self.named(&format!("{PREFIX}{suffix}"))
    }

    fn is(&self, suffix: &str, word: &str) -> bool {
        self.get(suffix).is_some_and(|value| value.eq_ignore_ascii_case(word))
    }

    fn list<T>(&self, suffix: &str, form: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Vec<T>, String> {
        let text = self.get(suffix).unwrap_or_default();
        let items = text.split(',').map(str::trim).filter(|item| !item.is_empty());
        items
            .map(|item| parse(item).ok_or_else(|| format!("{item:?} in {PREFIX}{suffix} is not {form}")))
            .collect()
    }
}

impl RuntimeSettings {
    /// `None` for a plain process. The error completes "could not be launched: ...".
    pub(crate) fn choose(&self, variables: &Variables) -> Result<Option<&DockerOffer>, String> {
        let name = Wishes(variables).named(RUNTIME).unwrap_or_else(|| self.default.clone());
        let is_allowed = self.allowed.value.iter().any(|it| it.eq_ignore_ascii_case(&name));
        match name.to_ascii_lowercase().as_str() {
            "docker" => self
                .docker
                .as_ref()
                .map(Some)
                .map_err(|why| format!("it asks for Docker in {RUNTIME}, and on this node {why}")),
            "default" if is_allowed => Ok(None),
            "default" => Err(format!(
                "it names no runtime in {RUNTIME}, and default is not listed in {}",
                self.allowed.origin
            )),
            _ => Err(format!(
                "it asks for the runtime {name:?} in {RUNTIME}, and there are only default and docker"
            )),
        }
    }
}

impl DockerOffer {
    /// All but the container's own folders and its GPUs. It may wait for the user database.
    pub(crate) fn request(&self, spec: &Spec, submitter: &str, work_dir: &Path) -> Result<Docker, String> {
        let (wishes, mut docker) = (Wishes(&spec.variables), self.defaults.clone());
        docker.image = wishes.get("IMAGE").unwrap_or(docker.image);
        if docker.image.is_empty() {
            return Err(format!("it asks for Docker, and names no image in {PREFIX}IMAGE"));
        }
        if wishes.is("SERVICE_MODE", "true") {
            return Err(format!("{PREFIX}SERVICE_MODE is not supported"));
        }
        docker.uses_entry_point = asks_for_entry_point(&spec.variables);
        docker.skips_entry_point = wishes.is("SKIP_ENTRYPOINT", "true");
        docker.hostname = wishes.get("CONTAINER_HOSTNAME");
        docker.network =
            listed("network", wishes.get("CONTAINER_NETWORK").unwrap_or(docker.network), &self.networks)?;
        let runtime = wishes.get("CONTAINER_RUNTIME").or_else(|| wishes.get("RUNTIME"));
        docker.runtime = runtime.map(|name| listed("runtime", name, &self.runtimes)).transpose()?;
        docker.ports = wishes.list("PORTS_MAPPING", "[[ADDRESS:]HOST_PORT]:PORT", parse_port)?;
        docker.tmpfs.extend(
            wishes.list("TMPFS_MOUNTS", "an absolute path", |it| is_target(it).then(|| it.to_owned()))?,
        );
        for mount in wishes.list("MOUNTS", "SOURCE:/TARGET, with :ro or :rw", parse_mount)? {
            docker.mounts.push(of_local_resource(mount, work_dir)?);
        }

        docker.host_pid_namespace = wishes.is("CONTAINER_PID_NAMESPACE", "host");
        if docker.host_pid_namespace && !self.host_pid_namespace.value {
            return Err(format!(
                "the host's PID namespace is not allowed by {}",
                self.host_pid_namespace.origin
            ));
        }
        docker.privileged = wishes.is("RUN_PRIVILEGED_CONTAINER", "true");
        if docker.privileged && !self.privileged.value {
            return Err(format!("privileged containers are not allowed by {}", self.privileged.origin));
        }
        if docker.privileged && !self.privileged_users.value.allows(submitter, &groups_of(submitter)) {
            let origin = &self.privileged_users.origin;
            return Err(format!("{submitter:?} may not run privileged containers, by {origin}"));
        }
        Ok(docker)
    }
}

/// The variables of a container that does not want Docker.
pub(crate) fn asking_for_plain_process() -> Variables {
    Variables::from([(RUNTIME.into(), "default".into())])
}

/// Whether the command is only the arguments of an image's entry point, and so may be empty.
/// As in Hadoop, the daemon's own environment gives the default.
pub(crate) fn asks_for_entry_point(variables: &Variables) -> bool {
    let name = format!("{PREFIX}RUN_OVERRIDE_DISABLE");
    let value = Wishes(variables).named(&name).or_else(|| std::env::var(&name).ok());
    value.is_some_and(|value| value.eq_ignore_ascii_case("true"))
}

fn listed(kind: &str, name: String, allowed: &Sourced<Vec<String>>) -> Result<String, String> {
    if allowed.value.contains(&name) {
        return Ok(name);
    }
    Err(format!("the Docker {kind} {name:?} is not listed in {}", allowed.origin))
}

/// `SOURCE:TARGET`, then perhaps `:ro` or `:rw`, then perhaps `+` and a propagation.
pub(crate) fn parse_mount(text: &str) -> Option<Mount> {
    let mut parts = text.splitn(3, ':');
    let (source, target, options) = (parts.next()?, parts.next()?, parts.next().unwrap_or("rw"));
    let (mode, propagation) = match options.split_once('+') {
        Some((mode, propagation)) => (mode, Some(propagation)),
        None if PROPAGATIONS.contains(&options) => ("rw", Some(options)),
        None => (options, None),
    };
    let is_valid = matches!(mode, "ro" | "rw") && propagation.is_none_or(|it| PROPAGATIONS.contains(&it));
    (is_valid && !source.is_empty() && is_target(target)).then(|| Mount {
        source: MountSource::Host(source.into()),
        target: target.into(),
        writable: mode == "rw",
        propagation: propagation.map(String::from),
    })
}

fn is_target(path: &str) -> bool {
    path.starts_with('/') && Path::new(path).components().all(|part| part != Component::ParentDir)
}

/// As in Hadoop, a relative source names one of the container's local resources.
fn of_local_resource(mount: Mount, work_dir: &Path) -> Result<Mount, String> {
    match &mount.source {
        MountSource::Host(name)
            if name.is_relative() && name.components().any(|it| it == Component::ParentDir) =>
        {
            Err(format!(
                "the mount of {name:?} names neither an absolute path nor one of its local resources"
            ))
        }
        // Others share the file.
        MountSource::Host(name) if name.is_relative() => {
            Ok(Mount { source: MountSource::Own(work_dir.join(name)), writable: false, ..mount })
        }
        _ => Ok(mount),
    }
}

fn parse_port(text: &str) -> Option<Port> {
    let (host, inside) = text.rsplit_once(':')?;
    let (address, on_host) = host.rsplit_once(':').unwrap_or(("", host));
    Some(Port {
        host_address: if address.is_empty() {
            String::new()
        } else {
            address.parse::<std::net::IpAddr>().ok()?.to_string()
        },
        on_host: if on_host.is_empty() { None } else { Some(on_host.parse().ok()?) },
        inside: inside.parse().ok()?,
    })
}

fn groups_of(name: &str) -> Vec<String> {
    let ids = || getgrouplist(&CString::new(name).ok()?, User::from_name(name).ok()??.gid).ok();
    ids().into_iter().flatten().filter_map(|id| Some(Group::from_gid(id).ok()??.name)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mounts_and_ports_are_read_in_hadoops_forms() {
        let read = |text| parse_mount(text).map(|mount| (mount.writable, mount.propagation));
        assert_eq!(read("/a:/b"), Some((true, None)));
        assert_eq!(read("/a:/b:ro+rslave"), Some((false, Some("rslave".into()))));
        assert_eq!(read("/a:/b:shared"), Some((true, Some("shared".into()))));
        for wrong in ["/a", ":/b", "/a:b", "/a:/b/../c", "/a:/b:rx", "/a:/b:ro:z", "/a:/b:rw+z"] {
            assert_eq!(read(wrong), None, "{wrong}");
        }
        let port = |text| parse_port(text).map(|port| (port.host_address, port.on_host, port.inside));
        assert_eq!(port("127.0.0.1:8080:80"), Some(("127.0.0.1".into(), Some(8080), 80)));
        assert_eq!(port(":80"), Some((String::new(), None, 80)));
        assert_eq!([port("80"), port("x:1:2"), port("1:70000")], [None, None, None]);
    }
}
