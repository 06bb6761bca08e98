//! The three ways in which Docker can be told to give a container its GPUs.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use http_body_util::{BodyExt, Limited};
use mohair_isolate::{Docker, GPU_MINOR_MAX, Mount, MountSource};
use mohair_model::printable;
use mohair_web::{Body, Uri, header};

use crate::deadline::timeout;
use crate::gpu::Assignment;

const SERVICE_PATIENCE: Duration = Duration::from_secs(30);
const ANSWER_BYTES_MAX: usize = 64 << 10;

#[derive(Clone, Debug)]
pub(crate) enum GpuPlugin {
    /// As `docker run --gpus` makes.
    DeviceRequests,
    /// `nvidia-docker-v1`: a service names the devices and the driver's volume.
    Service(Uri),
    /// `nvidia-docker-v2`: a runtime reads `NVIDIA_VISIBLE_DEVICES`.
    Runtime,
}

/// What to add to a container. Only the fields that concern GPUs are set.
#[derive(Debug, Default)]
pub(crate) struct GpuAccess(Docker);

impl GpuPlugin {
    pub(crate) async fn access(&self, held: &Assignment, major: u32) -> Result<GpuAccess, String> {
        Ok(GpuAccess(match self {
            _ if held.cards.is_empty() => Docker::default(),
            Self::DeviceRequests => Docker { gpu_names: held.names(), ..Docker::default() },
            Self::Runtime => Docker { runtime: Some("nvidia".to_owned()), ..Docker::default() },
            Self::Service(uri) => {
                let answer =
                    timeout(SERVICE_PATIENCE, ask(uri)).await.unwrap_or(Err("gave no answer".into()));
                answer
                    .and_then(|options| read_options(&options, major, &held.minors()))
                    .map_err(|why| format!("the nvidia-docker-v1 service at {uri} {}", printable(&why)))?
            }
        }))
    }
}

impl GpuAccess {
    pub(crate) fn add_to(self, docker: &mut Docker) {
        let Docker { gpu_names, runtime, devices, mounts, .. } = self.0;
        (docker.gpu_names, docker.devices) = (gpu_names, devices);
        docker.runtime = runtime.or(docker.runtime.take());
        docker.mounts.extend(mounts);
    }
}

async fn ask(uri: &Uri) -> Result<String, String> {
    let unreachable = |error: &dyn std::fmt::Display| format!("cannot be asked: {error}");
    let request = hyper::Request::get(uri.path_and_query().map_or("/", |path| path.as_str()))
        .header(header::HOST, uri.authority().map_or("", |authority| authority.as_str()))
        .body(Body::default())
        .map_err(|error| unreachable(&error))?;
    let reply = mohair_web::send(uri.host().unwrap_or_default(), uri.port_u16().unwrap_or(80), request).await;
    let reply = reply.map_err(|error| unreachable(&error))?;
    if !reply.status().is_success() {
        return Err(format!("answered {}", reply.status()));
    }
    let body = Limited::new(reply.into_body(), ANSWER_BYTES_MAX).collect().await;
    Ok(String::from_utf8_lossy(&body.map_err(|error| unreachable(&error))?.to_bytes()).into_owned())
}

/// The service answers with options for `docker run`, which give every GPU.
fn read_options(options: &str, major: u32, granted: &[u32]) -> Result<Docker, String> {
    let (mut docker, mut missing) = (Docker::default(), granted.to_vec());
    let driver = options.split_whitespace().find_map(|option| option.strip_prefix("--volume-driver="));
    for option in options.split_whitespace() {
        let unsupported = || format!("asks for {option:?}, which is not a device or a read-only volume");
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
                let mount = super::parse_mount(volume).filter(|it| !it.writable).ok_or_else(unsupported)?;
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
    missing.first().map_or(Ok(docker), |minor| Err(format!("lists no device with the minor number {minor}")))
}

/// `None` for the control nodes. A node that we cannot look at goes by its name.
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
        assert!(read_options(options, 195, &[2]).unwrap_err().contains("minor number 2"));
        for option in ["--privileged", "--volume=/:/host", "--cap-add=ALL"] {
            assert!(read_options(option, 195, &[]).unwrap_err().contains(option));
        }
    }
}
