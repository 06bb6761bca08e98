//! What a container's GPUs need beyond the request that the node makes for them.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::error::DockerError;

/// The nodes that every user of a GPU opens.
const CONTROL_NODES: [&str; 3] = ["/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools"];

/// The device requests that `docker run --gpus` would make. Podman drops a request for any driver but CDI.
pub(super) fn device_requests(names: &[String], is_for_podman: bool) -> Value {
    if names.is_empty() {
        Value::Null
    } else if is_for_podman {
        let devices: Vec<_> = names.iter().map(|name| format!("nvidia.com/gpu={name}")).collect();
        json!([{ "Driver": "cdi", "DeviceIDs": devices }])
    } else {
        json!([{ "DeviceIDs": names, "Capabilities": [["gpu"]] }])
    }
}

/// The nodes that the host has for the cards with these minor numbers.
///
/// NVIDIA's hook gives a container these nodes without Docker's knowledge. Unless Docker is told of them too,
/// access is lost whenever Docker's rules are rewritten, as on `systemctl daemon-reload` or `docker update`.
pub(super) fn device_nodes(minors: &[u32]) -> Vec<PathBuf> {
    let control = CONTROL_NODES.iter().filter(|_| !minors.is_empty()).map(PathBuf::from);
    minors.iter().map(|&minor| node_of(minor)).chain(control).filter(|node| node.exists()).collect()
}

/// Checks that process `pid` has the cards, since older versions of Podman drop every device request.
pub(crate) fn verify_gpus(minors: &[u32], pid: u32) -> Result<(), DockerError> {
    let root = format!("/proc/{pid}/root");
    let is_missing = |node: &PathBuf| {
        Path::new(&format!("{root}{}", node.display())).try_exists().is_ok_and(|exists| !exists)
    };
    match minors.iter().map(|&minor| node_of(minor)).find(is_missing).filter(|_| pid != 0) {
        None => Ok(()),
        Some(node) => Err(DockerError::Refused {
            action: "give the container its GPUs".to_owned(),
            message: format!(
                "Podman started it without {}. Use a version that takes CDI device requests, and describe \
                 the cards with `nvidia-ctk cdi generate`",
                node.display()
            ),
        }),
    }
}

fn node_of(minor: u32) -> PathBuf {
    format!("/dev/nvidia{minor}").into()
}
