//! Tells Docker to give a container its GPUs, in the way that the settings choose.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use http_body_util::{BodyExt, Limited};
use mohair_isolate::{Docker, GPU_MINOR_MAX, Mount, MountSource};
use mohair_model::printable;
use mohair_web::{Body, StatusCode, Uri, header};

use crate::clock::timeout;
use crate::gpu::GpuAssignment;
use crate::settings::{GpuPlugin, parse_mount};

const SERVICE_TIMEOUT: Duration = Duration::from_secs(30);
const ANSWER_BYTES_MAX: usize = 64 << 10;

/// What to add to a container's request. Only the fields that concern GPUs are set.
#[derive(Debug, Default)]
pub(crate) struct GpuAccess(Docker);

/// Why the service of `nvidia-docker-v1` cannot give a container its GPUs.
#[derive(Debug, thiserror::Error)]
#[error("the nvidia-docker-v1 service at {uri} {}", printable(&cause.to_string()))]
pub(crate) struct GpuServiceError {
    uri: Box<Uri>,
    cause: ServiceFault,
}

#[derive(Debug, thiserror::Error)]
enum ServiceFault {
    #[error("gave no answer")]
    TimedOut,
    #[error("cannot be asked: {0}")]
    Unreachable(Box<dyn std::error::Error + Send + Sync>),
    #[error("answered {0}")]
    Status(StatusCode),
    #[error("asks for {option:?}, which is not a device or a read-only volume")]
    UnsupportedOption { option: String },
    #[error("lists no device with the minor number {0}")]
    MissingDevice(u32),
}

impl GpuAccess {
    /// Access to the `held` cards through `plugin`. `major` is the major number of their device nodes.
    pub(crate) async fn through(
        plugin: &GpuPlugin,
        held: &GpuAssignment,
        major: u32,
    ) -> Result<Self, GpuServiceError> {
        Ok(Self(match plugin {
            _ if held.cards.is_empty() => Docker::default(),
            GpuPlugin::DeviceRequests => Docker { gpu_names: held.names(), ..Docker::default() },
            GpuPlugin::Runtime => Docker { runtime: Some("nvidia".to_owned()), ..Docker::default() },
            GpuPlugin::Service(uri) => {
                let answer = timeout(SERVICE_TIMEOUT, ask(uri)).await.unwrap_or(Err(ServiceFault::TimedOut));
                answer
                    .and_then(|options| read_options(&options, major, &held.minors()))
                    .map_err(|cause| GpuServiceError { uri: uri.clone().into(), cause })?
            }
        }))
    }

    pub(super) fn add_to(self, docker: &mut Docker) {
        let Docker { gpu_names, runtime, devices, mounts, .. } = self.0;
        docker.gpu_names = gpu_names;
        docker.devices = devices;
        docker.runtime = runtime.or(docker.runtime.take());
        docker.mounts.extend(mounts);
    }
}

async fn ask(uri: &Uri) -> Result<String, ServiceFault> {
    let request = hyper::Request::get(uri.path_and_query().map_or("/", |path| path.as_str()))
        .header(header::HOST, uri.authority().map_or("", |authority| authority.as_str()))
        .body(Body::default())
        .map_err(|error| ServiceFault::Unreachable(error.into()))?;
    let reply = mohair_web::send(uri.host().unwrap_or_default(), uri.port_u16().unwrap_or(80), request).await;
    let reply = reply.map_err(|error| ServiceFault::Unreachable(error.into()))?;
    if !reply.status().is_success() {
        return Err(ServiceFault::Status(reply.status()));
    }
    let body = Limited::new(reply.into_body(), ANSWER_BYTES_MAX).collect().await;
    Ok(String::from_utf8_lossy(&body.map_err(ServiceFault::Unreachable)?.to_bytes()).into_owned())
}

/// Reads the service's answer, which is options for `docker run` that give every GPU, and keeps the `granted`
/// ones.
fn read_options(options: &str, major: u32, granted: &[u32]) -> Result<Docker, ServiceFault> {
    let mut docker = Docker::default();
    let mut missing = granted.to_vec();
    let driver = options.split_whitespace().find_map(|option| option.strip_prefix("--volume-driver="));
    for option in options.split_whitespace() {
        let unsupported = || ServiceFault::UnsupportedOption { option: option.to_owned() };
        match option.split_once('=').ok_or_else(unsupported)? {
            ("--volume-driver", _) => {}
            ("--device", device) => {
                let (path, target) = device.split_once(':').unwrap_or((device, device));
                let minor = gpu_minor(path.as_ref(), major);
                if minor.is_none_or(|minor| granted.contains(&minor)) {
                    missing.retain(|&wanted| Some(wanted) != minor);
                    docker.devices.push((path.into(), target.into()));
                }
            }
            ("--volume", volume) => {
                let mount = parse_mount(volume).filter(|mount| !mount.writable).ok_or_else(unsupported)?;
                let source = match volume.split(':').next().filter(|source| !source.contains('/')) {
                    Some(name) => {
                        MountSource::Volume { name: name.into(), driver: driver.unwrap_or("local").into() }
                    }
                    None => mount.source,
                };
                docker.mounts.push(Mount { source, ..mount });
            }
            _ => return Err(unsupported()),
        }
    }
    missing.first().map_or(Ok(docker), |&minor| Err(ServiceFault::MissingDevice(minor)))
}

/// The minor number of a GPU's device node, or `None` for a control node. A node at which the daemon cannot
/// look is judged by its name.
fn gpu_minor(path: &Path, major: u32) -> Option<u32> {
    let Ok(number) = path.metadata().map(|node| node.rdev()) else {
        return path.file_name()?.to_str()?.strip_prefix("nvidia")?.parse().ok();
    };
    Some(rustix::fs::minor(number))
        .filter(|&minor| rustix::fs::major(number) == major && minor <= GPU_MINOR_MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_devices_and_read_only_volumes_are_taken_from_the_service() {
        let options = "--volume=driver_375.66:/usr/local/nvidia:ro --volume-driver=nvidia-docker \
                       --device=/no/nvidiactl --device=/no/nvidia0 --device=/no/nvidia1\n";
        let docker = read_options(options, 195, &[1]).unwrap();
        let devices: Vec<_> = docker.devices.iter().map(|(path, _)| path.to_str().unwrap()).collect();
        assert_eq!(devices, ["/no/nvidiactl", "/no/nvidia1"]);
        let volume = MountSource::Volume { name: "driver_375.66".into(), driver: "nvidia-docker".into() };
        assert_eq!(docker.mounts[0].source, volume);
        assert!(read_options(options, 195, &[2]).unwrap_err().to_string().contains("minor number 2"));
        for option in ["--privileged", "--volume=/:/host", "--cap-add=ALL"] {
            assert!(read_options(option, 195, &[]).unwrap_err().to_string().contains(option));
        }
    }
}
