//! Lets a local cluster use this machine's GPUs without any settings.

use mohair_conf::Conf;
use mohair_model::GPU;

const TYPES: &str = "yarn.resource-types";
const PLUGINS: &str = "yarn.nodemanager.resource-plugins";

/// Turns Hadoop's GPU plugin on, if there is any sign of a GPU and the settings leave that open.
pub fn offer(conf: Conf) -> anyhow::Result<Conf> {
    let is_configured = !conf.keys_under(&format!("{PLUGINS}.gpu.")).is_empty();
    if conf.is_set(PLUGINS) || !(is_configured || mohair_node::may_have_gpus()) {
        return Ok(conf);
    }
    let mut types = conf.list(TYPES)?.value;
    if !types.iter().any(|name| name == GPU) {
        types.push(GPU.to_owned());
    }
    let with_gpus = conf.clone().with(TYPES, types.join(",")).with(PLUGINS, GPU);
    // Queue files that count only memory should not fail for a card that nobody asked for.
    Ok(if is_configured || mohair_conf::policy(&with_gpus).is_ok() { with_gpus } else { conf })
}

/// Gives the node zero GPUs, for a job that wants none. The cards stay closed to the job, and start-up does
/// not wait for the driver to list them.
pub fn withhold(conf: Conf) -> Conf {
    if conf.is_set(PLUGINS) {
        conf.with_fallback(&format!("yarn.nodemanager.resource-type.{GPU}"), 0)
    } else {
        conf
    }
}
