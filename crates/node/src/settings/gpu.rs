//! The settings of the GPU plugin.

use std::path::PathBuf;
use std::time::Duration;

use mohair_conf::{Conf, ExecutorConfig, Finding, declared_node_resources};
use mohair_isolate::GPU_MINOR_MAX;
use mohair_model::{GPU, MILLI, Origin, ResourceTypes, Sourced, parse_duration};

use super::values::{positive, text};

const PLUGINS: &str = "yarn.nodemanager.resource-plugins";
const NVIDIA_MAJOR: u32 = 195;

#[derive(Clone, Debug)]
pub(crate) struct GpuSettings {
    /// The index of GPUs among the resource types.
    pub type_index: usize,
    /// The index and the minor number of each card that the operator lists. `None` means all that can be
    /// found.
    pub devices: Option<Sourced<Vec<(u32, u32)>>>,
    /// The path of `nvidia-smi`, or of its directory.
    pub tool: Option<Sourced<PathBuf>>,
    pub timeout: Duration,
    pub interval: Duration,
    pub offered_max: usize,
    /// This node's index among the nodes that share the machine's cards, and how many they are.
    pub share: (u32, u32),
    /// The major number of the GPUs' device nodes.
    pub major: u32,
    pub is_isolated: bool,
    /// The setting that explicitly asks for isolation, without which the node may then not start.
    pub isolation_demand: Option<Origin>,
}

impl GpuSettings {
    /// `None` if the plugin is off.
    pub(super) fn from_conf(conf: &Conf, types: &ResourceTypes) -> Result<Option<Self>, Finding> {
        let plugins = conf.list(PLUGINS)?;
        if !plugins.value.iter().any(|name| name == GPU) {
            return Ok(None);
        }
        let undeclared = || {
            let fix = format!("add {GPU} to yarn.resource-types, here and on the ResourceManager");
            Finding::error(&plugins.origin, format!("{GPU} is not a declared resource type"), fix)
        };
        let type_index = types.gpu().ok_or_else(undeclared)?;
        let declared =
            declared_node_resources(conf, types)?.into_iter().find(|(index, _)| *index == type_index);
        let list = conf.get::<String>(&key("allowed-gpu-devices"))?;
        let file = ExecutorConfig::load(conf)?;
        let module = file.flag("gpu", "module.enabled")?;
        Ok(Some(Self {
            type_index,
            devices: (!list.value.eq_ignore_ascii_case("auto")).then(|| device_list(list)).transpose()?,
            tool: text(conf, &key("path-to-discovery-executables"))?.map(|path| path.map(PathBuf::from)),
            timeout: timeout(conf.get(&key("discovery-timeout"))?)?,
            interval: Duration::from_millis(positive(conf, "mohair.node.gpu-check-interval-ms")?),
            offered_max: declared.map_or(usize::MAX, |(_, amount)| (amount.value / MILLI) as usize),
            share: (0, 1),
            major: file
                .get::<u16>("gpu", "gpu.major-device-number")?
                .map_or(NVIDIA_MAJOR, |major| major.value.into()),
            is_isolated: module.as_ref().is_none_or(|enabled| enabled.value),
            isolation_demand: module.filter(|enabled| enabled.value).map(|enabled| enabled.origin),
        }))
    }
}

fn key(suffix: &str) -> String {
    format!("{PLUGINS}.gpu.{suffix}")
}

fn device_list(
    Sourced { value: text, origin }: Sourced<String>,
) -> Result<Sourced<Vec<(u32, u32)>>, Finding> {
    let wrong = |problem: String| {
        let fix =
            "write auto, or INDEX:MINOR for each GPU, as in 0:0,1:1; `nvidia-smi -q` shows the minor numbers";
        Finding::error(&origin, problem, fix)
    };
    let mut devices: Vec<(u32, u32)> = Vec::new();
    for item in text.split(',').map(str::trim).filter(|item| !item.is_empty()) {
        let read = |(index, minor): (&str, &str)| index.trim().parse().ok().zip(minor.trim().parse().ok());
        let Some((index, minor @ ..=GPU_MINOR_MAX)) = item.split_once(':').and_then(read) else {
            return Err(wrong(format!("{item:?} is not an index and a minor number up to {GPU_MINOR_MAX}")));
        };
        if let Some((other_index, other_minor)) =
            devices.iter().find(|earlier| earlier.0 == index || earlier.1 == minor)
        {
            return Err(wrong(format!("{item:?} repeats a number of {other_index}:{other_minor}")));
        }
        devices.push((index, minor));
    }
    if devices.is_empty() {
        return Err(wrong("it lists no GPU".to_owned()));
    }
    Ok(Sourced { value: devices, origin })
}

/// Reads a time such as `10s`. As in Hadoop, a bare number is in milliseconds.
fn timeout(Sourced { value: text, origin }: Sourced<String>) -> Result<Duration, Finding> {
    let time = parse_duration(&text).or_else(|| parse_duration(&format!("{text}ms")));
    // The bound keeps the doubling of the timeout from overflowing.
    let time = time.filter(|time| !time.is_zero() && time.as_secs() / 60 <= u32::MAX.into());
    time.ok_or_else(|| {
        Finding::error(&origin, format!("{text:?} is not a time"), "write it as in 10s or 500ms")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_device_list_names_its_wrong_item() {
        let read = |text: &str| device_list(Sourced::default_of("key", text.to_owned()));
        assert_eq!(read("0:3, 1 : 0,").unwrap().value, [(0, 3), (1, 0)]);
        for item in ["1", "1:x", "1:2:3", "-1:1", "1:255", "0:1", "1:0"] {
            let error = read(&format!("0:0,{item}")).unwrap_err().to_string();
            assert!(error.contains(&format!("{item:?}")), "{error}");
        }
        assert!(read(" , ").is_err());
    }

    #[test]
    fn a_timeout_has_a_unit_or_is_in_milliseconds() {
        let read = |text: &str| {
            timeout(Sourced::default_of("key", text.to_owned())).ok().map(|time| time.as_millis())
        };
        assert_eq!(["250", "250ms", "10s", "2m"].map(read), [250, 250, 10_000, 120_000].map(Some));
        assert_eq!(["0", "0s", "-1s", "soon", ""].map(read), [None; 5]);
    }
}
