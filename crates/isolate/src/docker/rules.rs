//! Checks a launch's Docker options against `container-executor.cfg`.

use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use regex_lite::Regex;
use serde::{Deserialize, Serialize};

use super::sources::Sources;
use super::spec::{Docker, Mount, MountSource};
use crate::cgroup::GPU_MINOR_MAX;
use crate::error::{DockerError, IoError};
use crate::files::NodeDirs;
use crate::users::Account;

/// Where the Docker daemon is, and what containers may have. The lists are the `[docker]` section of
/// `container-executor.cfg`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DockerSettings {
    /// The daemon's address, as in `DOCKER_HOST`.
    pub host: String,
    /// The registries that images may come from. `None` trusts every image.
    pub trusted_registries: Option<Vec<String>>,
    /// The registries whose images may run privileged. It is empty unless privileged containers are enabled.
    pub privileged_registries: Vec<String>,
    pub capabilities: Vec<Pattern>,
    pub devices: Vec<Pattern>,
    pub networks: Vec<Pattern>,
    pub runtimes: Vec<Pattern>,
    pub volume_drivers: Vec<Pattern>,
    pub read_only_mounts: Vec<Pattern>,
    pub writable_mounts: Vec<Pattern>,
    pub host_pid_namespace: bool,
    pub no_new_privileges: bool,
    /// The file that these rules came from. No container may mount it writable.
    pub file: Option<PathBuf>,
}

/// One item of a list of allowed things.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Pattern {
    Exactly(String),
    Regex(String),
}

impl Pattern {
    pub fn anything() -> Self {
        Self::Regex(String::new())
    }

    /// Parses a name, a path, or `regex:` and a regular expression.
    pub fn parse(text: &str) -> Result<Self, regex_lite::Error> {
        match text.strip_prefix("regex:") {
            Some(regex) => Regex::new(regex).map(|_| Self::Regex(regex.to_owned())),
            None => Ok(Self::Exactly(text.to_owned())),
        }
    }

    pub fn matches(&self, name: &str) -> bool {
        match self {
            Self::Exactly(allowed) => allowed == name,
            Self::Regex(regex) => Regex::new(regex).is_ok_and(|regex| regex.is_match(name)),
        }
    }

    /// Whether the pattern allows `path`, which must be canonical. A directory covers everything inside it.
    fn covers(&self, path: &Path) -> bool {
        match self {
            Self::Exactly(allowed) => {
                allowed.starts_with('/')
                    && fs::canonicalize(allowed).is_ok_and(|allowed| path.starts_with(allowed))
            }
            Self::Regex(_) => path.to_str().is_some_and(|path| self.matches(path)),
        }
    }
}

/// The user who makes a request, and what the container was granted.
#[derive(Debug)]
pub(crate) struct Requester<'a> {
    pub account: &'a Account,
    pub daemon: &'a Account,
    pub dirs: &'a NodeDirs,
    /// The major number of the GPUs, if they are isolated.
    pub gpu_major: Option<u32>,
    /// The minor numbers of the container's own GPUs.
    pub gpus: &'a [u32],
}

impl DockerSettings {
    /// Checks `request`, and returns it with canonical paths. The files at those paths are kept open in
    /// `sources`.
    pub(crate) fn admit(
        &self,
        request: &Docker,
        requester: &Requester,
        sources: &mut Sources,
    ) -> Result<Docker, DockerError> {
        let image = with_tag(&request.image).ok_or_else(|| DockerError::ImageName(request.image.clone()))?;
        let is_trusted = self.trusted_registries.as_ref().is_none_or(|list| comes_from(&image, list));
        require(is_trusted, format!("the image {image:?}"), "docker.trusted.registries")?;
        let key = "docker.privileged-containers.enabled, with .registries or docker.trusted.registries,";
        let may_be_privileged = comes_from(&image, &self.privileged_registries);
        require(
            !request.privileged || may_be_privileged,
            format!("a privileged container of {image:?}"),
            key,
        )?;
        let may_see_all = !request.host_pid_namespace || self.host_pid_namespace;
        require(may_see_all, "the host's PID namespace".to_owned(), "docker.host-pid-namespace.enabled")?;

        require_listed("network", &request.network, &self.networks, "docker.allowed.networks")?;
        if let Some(runtime) = &request.runtime {
            require_listed("runtime", runtime, &self.runtimes, "docker.allowed.runtimes")?;
        }
        for capability in &request.capabilities {
            require_listed("capability", capability, &self.capabilities, "docker.allowed.capabilities")?;
        }
        let mut mounts = Vec::new();
        for mount in &request.mounts {
            // Docker's command line folds a repeated mount into one, and its API refuses it.
            let admitted = self.admit_mount(mount, requester, sources)?;
            mounts.extend(admitted.filter(|mount| !mounts.contains(mount)));
        }
        let mut devices = Vec::new();
        for (path, target) in &request.devices {
            devices.push((self.admit_device(path, requester, sources)?, target.clone()));
        }
        Ok(Docker { image, mounts, devices, ..request.clone() })
    }

    /// Checks one mount. Returns `None` for a cache that does not exist yet.
    fn admit_mount(
        &self,
        mount: &Mount,
        requester: &Requester,
        sources: &mut Sources,
    ) -> Result<Option<Mount>, DockerError> {
        let (key, read_only) = match mount.writable {
            true => ("docker.allowed.rw-mounts", &[][..]),
            false => ("docker.allowed.ro-mounts", &self.read_only_mounts[..]),
        };
        let mut allowed = self.writable_mounts.iter().chain(read_only);
        let source = match &mount.source {
            MountSource::Cache(path) if !path.exists() => return Ok(None),
            MountSource::Own(path) | MountSource::Cache(path) => {
                MountSource::Host(own_path(path, mount.writable, requester, sources)?)
            }
            MountSource::Host(path) => {
                let (real, _) = sources.resolve(path)?;
                require(allowed.any(|pattern| pattern.covers(&real)), named("mount of", path, &real), key)?;
                let rules = self.file.as_ref().and_then(|file| fs::canonicalize(file).ok());
                if mount.writable && rules.is_some_and(|rules| rules.starts_with(&real)) {
                    return Err(bad_path(path, "it could then rewrite container-executor.cfg"));
                }
                MountSource::Host(real)
            }
            MountSource::Volume { name, driver } => {
                require(allowed.any(|pattern| pattern.matches(name)), format!("the volume {name:?}"), key)?;
                require_listed(
                    "volume driver",
                    driver,
                    &self.volume_drivers,
                    "docker.allowed.volume-drivers",
                )?;
                mount.source.clone()
            }
        };
        Ok(Some(Mount { source, ..mount.clone() }))
    }

    fn admit_device(
        &self,
        path: &Path,
        requester: &Requester,
        sources: &mut Sources,
    ) -> Result<PathBuf, DockerError> {
        let (real, node) = sources.resolve(path)?;
        let is_allowed = self.devices.iter().any(|pattern| pattern.covers(&real));
        require(is_allowed, named("device", path, &real), "docker.allowed.devices")?;
        // Given a directory, Docker would pass on all the devices in it.
        if !node.file_type().is_char_device() {
            return Err(bad_path(path, "it is not a character device"));
        }
        let number = node.rdev();
        let minor = rustix::fs::minor(number);
        if requester.gpu_major == Some(rustix::fs::major(number))
            && minor <= GPU_MINOR_MAX
            && !requester.gpus.contains(&minor)
        {
            return Err(bad_path(path, "it is a GPU that the container was not granted"));
        }
        Ok(real)
    }
}

/// Resolves a path in the node's directories. The owner is checked, so a planted link leads only to files
/// that the user can use anyway.
fn own_path(
    path: &Path,
    writable: bool,
    requester: &Requester,
    sources: &mut Sources,
) -> Result<PathBuf, DockerError> {
    let (real, file) = sources.resolve(path)?;
    let is_public = !writable && file.uid() == requester.daemon.uid && file.mode() & 0o004 != 0;
    if requester.dirs.contains(&real) && (file.uid() == requester.account.uid || is_public) {
        return Ok(real);
    }
    Err(bad_path(path, &format!("it leads to {real:?}, which is not among its own files")))
}

fn bad_path(path: &Path, why: &str) -> DockerError {
    DockerError::Path { path: path.to_owned(), why: IoError::Other(why.to_owned()) }
}

fn named(kind: &str, path: &Path, real: &Path) -> String {
    if path == real {
        format!("the {kind} {path:?}")
    } else {
        format!("the {kind} {path:?}, which is {real:?},")
    }
}

fn require(holds: bool, thing: String, key: &str) -> Result<(), DockerError> {
    if holds { Ok(()) } else { Err(DockerError::NotAllowed { thing, key: key.to_owned() }) }
}

fn require_listed(kind: &str, name: &str, list: &[Pattern], key: &str) -> Result<(), DockerError> {
    require(list.iter().any(|pattern| pattern.matches(name)), format!("the {kind} {name:?}"), key)
}

/// Validates an image name, and adds `:latest` if it has no tag. Without a tag Docker could take it for an
/// image id, or pull every tag. A name that passes is safe in a URL.
fn with_tag(image: &str) -> Option<String> {
    let is_word = |word: &str| {
        word.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
            && word.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
    };
    let is_name =
        image.len() <= 512 && !image.starts_with("sha256:") && image.split(['/', ':', '@']).all(is_word);
    let has_tag = image.rsplit('/').next()?.contains(':');
    is_name.then(|| if has_tag { image.to_owned() } else { format!("{image}:latest") })
}

/// As in Hadoop, a registry is the start of a name, and `library` stands for the names that have none.
fn comes_from(image: &str, registries: &[String]) -> bool {
    registries.iter().any(|registry| {
        let rest = image.strip_prefix(registry.trim_end_matches('/'));
        rest.is_some_and(|rest| rest.starts_with('/')) || (registry == "library" && !image.contains('/'))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_names_of_images_pass() {
        assert_eq!(with_tag("host:5000/a/b").unwrap(), "host:5000/a/b:latest");
        assert_eq!(with_tag("a@sha256:0f").unwrap(), "a@sha256:0f");
        for name in
            ["", "--privileged", "a b", "trusted/../other", "a?all=1", "a//b", "a:", "sha256:0f", "a\r\nX"]
        {
            assert_eq!(with_tag(name), None, "{name}");
        }
    }

    #[test]
    fn a_registry_is_a_whole_first_part_of_the_name() {
        let registries = ["library", "hub.example:5000", "team/"].map(String::from);
        for image in ["centos:7", "hub.example:5000/a/b:1", "team/a:1", "library/a:1"] {
            assert!(comes_from(image, &registries), "{image}");
        }
        for image in ["teams/a:1", "hub.example:50001/a:1", "other/team/a:1"] {
            assert!(!comes_from(image, &registries), "{image}");
        }
    }
}
