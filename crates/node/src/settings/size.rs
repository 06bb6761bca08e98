//! How much of the machine a node offers.

use mohair_conf::{Conf, Finding, declared_node_resources};
use mohair_model::{MEMORY, MILLI, ResourceTypes, Resources, Sourced, VCORES};

use super::values::{checked, positive};

#[derive(Clone, Debug)]
pub(crate) struct SizeSettings {
    /// The size that the settings give. Where memory or vcores are zero, the machine is measured.
    pub declared: Resources,
    pub reserved_memory_mb: Sourced<Option<u64>>,
    pub count_threads: bool,
    pub vcores_per_core: f64,
    pub cpu_percent: u64,
}

impl SizeSettings {
    pub(super) fn from_conf(conf: &Conf, types: &ResourceTypes) -> Result<Self, Finding> {
        let amount = |key| {
            let wanted = "a positive number, or -1 to measure the machine";
            checked(conf, key, wanted, |&amount: &i32| amount > 0 || amount == -1)
                .map(|number| i64::from(number.max(0)))
        };
        let memory_mb = amount("yarn.nodemanager.resource.memory-mb")?;
        let mut declared = Resources::new(memory_mb, amount("yarn.nodemanager.resource.cpu-vcores")? * MILLI);
        for (index, amount) in declared_node_resources(conf, types)? {
            // As in Hadoop, the newer spelling wins for the two built-in types.
            if amount.value > 0 || !matches!(index, MEMORY | VCORES) {
                declared.set(index, amount.value);
            }
        }
        let reserved = conf.get::<i64>("yarn.nodemanager.resource.system-reserved-memory-mb")?;
        let percent_key = "yarn.nodemanager.resource.percentage-physical-cpu-limit";
        Ok(Self {
            declared,
            reserved_memory_mb: reserved.map(|mb| mb.try_into().ok()),
            count_threads: conf.flag("yarn.nodemanager.resource.count-logical-processors-as-cores").value,
            vcores_per_core: positive(conf, "yarn.nodemanager.resource.pcores-vcores-multiplier")?,
            cpu_percent: positive::<u64>(conf, percent_key)?.min(100),
        })
    }
}
