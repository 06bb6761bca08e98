//! Reads what a container's `YARN_CONTAINER_RUNTIME_*` variables ask of Docker, and holds that to
//! `yarn-site.xml`.

use std::ffi::{CString, OsStr};
use std::path::{Component, Path};

use mohair_isolate::{Docker, Mount, MountSource, Port};
use mohair_model::Sourced;
use nix::unistd::{Group, User, getgrouplist};

use super::error::{PREFIX, RUNTIME, RuntimeError};
use crate::container::spec::Variables;
use crate::settings::{DockerConfig, RuntimeSettings, is_mount_target, parse_mount};

/// A container's variables. An empty one counts as unset.
struct DockerVariables<'a>(&'a Variables);

impl DockerVariables<'_> {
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

    /// Reads a list with commas. `form` tells the user how to write an item that `parse` refuses.
    fn list<T>(
        &self,
        suffix: &'static str,
        form: &'static str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Vec<T>, RuntimeError> {
        let text = self.get(suffix).unwrap_or_default();
        let items = text.split(',').map(str::trim).filter(|item| !item.is_empty());
        items
            .map(|item| {
                parse(item).ok_or_else(|| RuntimeError::Malformed { item: item.to_owned(), suffix, form })
            })
            .collect()
    }
}

/// Returns `None` for a plain process.
pub(super) fn requested_runtime<'a>(
    variables: &Variables,
    runtimes: &'a RuntimeSettings,
) -> Result<Option<&'a DockerConfig>, RuntimeError> {
    let name = DockerVariables(variables).named(RUNTIME).unwrap_or_else(|| runtimes.default.clone());
    let is_allowed = runtimes.allowed.value.iter().any(|allowed| allowed.eq_ignore_ascii_case(&name));
    match name.to_ascii_lowercase().as_str() {
        "docker" => runtimes.docker.as_ref().map(Some).map_err(|why| RuntimeError::NoDocker(why.clone())),
        "default" if is_allowed => Ok(None),
        "default" => Err(RuntimeError::NoPlainProcesses(runtimes.allowed.origin.clone())),
        _ => Err(RuntimeError::UnknownRuntime { name }),
    }
}

/// Reads all of the request but the container's own directories and its GPUs. It may wait for the user
/// database.
pub(super) fn read_request(
    variables: &Variables,
    config: &DockerConfig,
    submitter: &str,
    work_dir: &Path,
) -> Result<Docker, RuntimeError> {
    let requested = DockerVariables(variables);
    let mut docker = config.defaults.clone();
    docker.image = requested.get("IMAGE").unwrap_or(docker.image);
    if docker.image.is_empty() {
        return Err(RuntimeError::NoImage);
    }
    if requested.is("SERVICE_MODE", "true") {
        return Err(RuntimeError::ServiceMode);
    }
    docker.uses_entry_point = asks_for_entry_point(variables);
    docker.skips_entry_point = requested.is("SKIP_ENTRYPOINT", "true");
    docker.hostname = requested.get("CONTAINER_HOSTNAME");
    docker.network =
        listed("network", requested.get("CONTAINER_NETWORK").unwrap_or(docker.network), &config.networks)?;
    let runtime = requested.get("CONTAINER_RUNTIME").or_else(|| requested.get("RUNTIME"));
    docker.runtime = runtime.map(|name| listed("runtime", name, &config.runtimes)).transpose()?;
    docker.ports = requested.list("PORTS_MAPPING", "[[ADDRESS:]HOST_PORT]:PORT", parse_port)?;
    docker.tmpfs.extend(
        requested.list("TMPFS_MOUNTS", "an absolute path", |path| {
            is_mount_target(path).then(|| path.to_owned())
        })?,
    );
    for mount in requested.list("MOUNTS", "SOURCE:/TARGET, with :ro or :rw", parse_mount)? {
        docker.mounts.push(of_local_resource(mount, work_dir)?);
    }

    docker.host_pid_namespace = requested.is("CONTAINER_PID_NAMESPACE", "host");
    if docker.host_pid_namespace && !config.host_pid_namespace.value {
        return Err(RuntimeError::HostPidNamespace(config.host_pid_namespace.origin.clone()));
    }
    docker.privileged = requested.is("RUN_PRIVILEGED_CONTAINER", "true");
    if docker.privileged && !config.privileged.value {
        return Err(RuntimeError::Privileged(config.privileged.origin.clone()));
    }
    if docker.privileged && !config.privileged_users.value.allows(submitter, &groups_of(submitter)) {
        let origin = config.privileged_users.origin.clone();
        return Err(RuntimeError::PrivilegedUser { user: submitter.to_owned(), origin });
    }
    Ok(docker)
}

/// The variables of a container that does not want Docker.
pub(super) fn asking_for_plain_process() -> Variables {
    Variables::from([(RUNTIME.into(), "default".into())])
}

/// Whether the command is only the arguments of an image's entry point, and so may be empty.
/// As in Hadoop, the daemon's own environment gives the default.
pub(super) fn asks_for_entry_point(variables: &Variables) -> bool {
    let name = format!("{PREFIX}RUN_OVERRIDE_DISABLE");
    let value = DockerVariables(variables).named(&name).or_else(|| std::env::var(&name).ok());
    value.is_some_and(|value| value.eq_ignore_ascii_case("true"))
}

/// Returns `name` if it is among the `allowed` names of this `kind`.
fn listed(kind: &'static str, name: String, allowed: &Sourced<Vec<String>>) -> Result<String, RuntimeError> {
    if allowed.value.contains(&name) {
        return Ok(name);
    }
    Err(RuntimeError::NotListed { kind, name, origin: allowed.origin.clone() })
}

/// As in Hadoop, a relative source names one of the container's local resources.
fn of_local_resource(mount: Mount, work_dir: &Path) -> Result<Mount, RuntimeError> {
    match &mount.source {
        MountSource::Host(name)
            if name.is_relative() && name.components().any(|part| part == Component::ParentDir) =>
        {
            Err(RuntimeError::MountOutside(name.clone()))
        }
        // The mount is read-only, because other containers share the cached file.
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
