//! From an allocation's size to the limits that the kernel is given.

use mohair_isolate::Limits;
use mohair_model::ContainerSize;

use crate::machine::Capacity;
use crate::settings::IsolationSettings;

pub(super) fn of(size: &ContainerSize, settings: &IsolationSettings, node: &Capacity) -> Limits {
    let at_least_one = |amount: i64| amount.max(1).cast_unsigned();
    let memory_bytes = at_least_one(size.charged.memory_mb()).saturating_mul(1 << 20);
    let weight = at_least_one(size.cpu_weight_milli);

    // The cap follows the smaller of the weight and the charged vcores. The memory-only calculator charges
    // one vcore whatever was asked, and a container must not get a higher cap than it is charged for.
    let vcores = weight.min(at_least_one(size.charged.vcores_milli()));
    let node_vcores = at_least_one(node.size.vcores_milli());
    let strict_cap = (settings.strict_cpu && vcores < node_vcores)
        .then(|| node.millicores.saturating_mul(vcores) / node_vcores);
    let ycu_cap = size.ycus.map(|ycus| u64::from(ycus) * 1000 / settings.ycus_per_core);
    Limits {
        memory_bytes: settings.limit_memory.then_some(memory_bytes),
        virtual_memory_bytes: settings.virtual_memory_ratio.map(|ratio| (memory_bytes as f64 * ratio) as u64),
        cpu_weight_milli: weight,
        cpu_cap_millicores: strict_cap.into_iter().chain(ycu_cap).min().map(|cap| cap.max(1)),
        processes: settings.processes_max,
    }
}

#[cfg(test)]
mod tests {
    use mohair_conf::Conf;
    use mohair_model::Resources;

    use super::*;
    use crate::settings::Settings;

    const STRICT: (&str, &str) = ("linux-container-executor.cgroups.strict-resource-usage", "true");

    /// The limits on the node of Hadoop's own example: 75% of 4 cores, offered as 8 vcores.
    fn limits(pairs: &[(&str, &str)], charged_milli: i64, asked_milli: i64, ycus: Option<u32>) -> Limits {
        let pairs = pairs.iter().map(|(key, value)| (format!("yarn.nodemanager.{key}"), value));
        let settings = Settings::from_conf(&Conf::from_pairs(pairs)).unwrap().isolation;
        let size = ContainerSize {
            cpu_weight_milli: asked_milli,
            ycus,
            ..ContainerSize::exactly(Resources::new(1000, charged_milli))
        };
        of(&size, &settings, &Capacity { size: Resources::new(8192, 8000), millicores: 3000 })
    }

    #[test]
    fn cpu_is_capped_only_when_asked() {
        let cap = |pairs, charged, asked, ycus| limits(pairs, charged, asked, ycus).cpu_cap_millicores;
        assert_eq!(cap(&[], 2000, 2000, None), None);
        assert_eq!(cap(&[STRICT], 2000, 2000, None), Some(750));
        assert_eq!(cap(&[STRICT], 8000, 8000, None), None);
        assert_eq!(cap(&[STRICT], 1000, 4000, None), Some(375));
        assert_eq!(cap(&[], 500, 500, Some(360)), Some(500));
        assert_eq!(cap(&[STRICT], 2000, 2000, Some(360)), Some(500));
        assert_eq!(limits(&[], 1000, 4000, None).cpu_weight_milli, 4000);
    }

    #[test]
    fn memory_follows_its_switches() {
        let memory = |pairs: &[_]| {
            let limits = limits(pairs, 1000, 1000, None);
            [limits.memory_bytes, limits.virtual_memory_bytes].map(|bytes| bytes.map(|bytes| bytes >> 20))
        };
        let unchecked = ("pmem-check-enabled", "false");
        assert_eq!(memory(&[]), [Some(1000), None]);
        assert_eq!(memory(&[("vmem-check-enabled", "true")]), [Some(1000), Some(2100)]);
        assert_eq!(memory(&[unchecked]), [None, None]);
        assert_eq!(memory(&[unchecked, ("resource.memory.enabled", "true")]), [Some(1000), None]);
    }
}
