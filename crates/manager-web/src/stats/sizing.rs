//! The settings by which a charge differs from an ask, and the advice on sizes that follows from them.

use std::collections::BTreeMap;

use mohair_model::{MEMORY, MILLI, Origin, ResourceTypes, Resources, VCORES};
use mohair_scheduler::Policy;
use mohair_scheduler::policy::{Calculator, Mode};

use mohair_stats::{MEMORY_NAME, SizeAdvice, SizeGroup};

/// Advice leaves room above the peak, since no two runs are the same.
const MEMORY_MARGIN: f64 = 1.25;
const MEMORY_MARGIN_MB_MIN: f64 = 64.0;
/// CPU gets a wider margin, because a mean hides bursts.
const CPU_MARGIN: f64 = 1.5;
const MEMORY_STEP_MB_MIN: i64 = 64;

/// A copy of the sizing rules of the policy in force, for use away from the core's thread.
#[derive(Clone, Debug)]
pub struct SizingRules {
    pub types: ResourceTypes,
    /// The setting that chose the memory-only calculator, if that calculator is in force.
    pub memory_only: Option<Origin>,
    minimum: Resources,
    step: Resources,
    origins: BTreeMap<usize, [Origin; 2]>,
}

impl SizingRules {
    pub fn of(policy: &Policy) -> Self {
        let memory_only = match &policy.mode {
            Mode::Capacity(rules) if rules.calculator == Calculator::MemoryOnly => {
                Some(rules.calculator_origin.clone())
            }
            _ => None,
        };
        let sizing = &policy.sizing;
        Self {
            types: policy.types.clone(),
            memory_only,
            minimum: sizing.minimum.clone(),
            step: sizing.step.clone(),
            origins: sizing.origins.clone(),
        }
    }

    /// Completes "because ...", for containers that asked for `asked_each` of a resource on average.
    pub fn rounding(&self, resource: &str, asked_each: f64) -> Option<String> {
        let index = self.types.index_of(resource)?;
        let [minimum, step] = [&self.minimum, &self.step].map(|amounts| amounts.get(index));
        let [of_minimum, of_step] = self.origins.get(&index)?;
        let kind = &self.types[index];
        if asked_each * (kind.scale() as f64) < minimum as f64 {
            Some(format!("{of_minimum} raises each to at least {}", kind.describe(minimum)))
        } else {
            (step > kind.scale())
                .then(|| format!("{of_step} rounds each up to a multiple of {}", kind.describe(step)))
        }
    }

    pub fn advise(&self, size: &SizeGroup) -> Option<SizeAdvice> {
        let (needed_mb, mut reason) = match (size.memory_kills, size.peak_memory_mb) {
            (0, None) => return None,
            (0, Some(peak)) => (
                (peak * MEMORY_MARGIN).max(peak + MEMORY_MARGIN_MB_MIN),
                format!("the peak of {} and a margin", mohair_model::format_rounded_mb(peak)),
            ),
            // The peak of a killed container shows only where it was stopped, not what it needed.
            (kills, peak) => (
                2.0 * size.charged.memory.max(peak.unwrap_or(0.0)),
                format!(
                    "twice the memory, since {kills} {} killed at the limit and the true need is unknown",
                    if kills == 1 { "was" } else { "were" }
                ),
            ),
        };
        let step = self.step.get(MEMORY).max(MEMORY_STEP_MB_MIN) as f64;
        let memory_mb = (needed_mb / step).ceil() * step;
        if memory_mb.max(self.minimum.get(MEMORY) as f64) > 2.0 * needed_mb {
            let rounding = self.rounding(MEMORY_NAME, needed_mb);
            reason.extend(rounding.map(|rounding| format!("; less would save nothing, as {rounding}")));
        }
        let memory_mb = (memory_mb as i64).max(self.minimum.get(MEMORY));
        Some(SizeAdvice { memory_mb, vcores: self.vcores_for(size), reason })
    }

    /// Advises more vcores than were asked only if the containers used more. After a kill for memory their
    /// need is unknown, so the advice is what was asked.
    fn vcores_for(&self, size: &SizeGroup) -> f64 {
        let asked = size.asked.vcores;
        let Some(mean) = size.mean_vcores.filter(|_| size.memory_kills == 0) else { return asked };
        let least = self.minimum.get(VCORES).max(MILLI) as f64 / MILLI as f64;
        let (step, least) = if asked.fract() == 0.0 { (1.0, least) } else { (0.25, 0.25) };
        if mean > asked * 1.1 {
            (mean / step).ceil() * step
        } else {
            ((mean * CPU_MARGIN / step).ceil() * step).max(least).min(asked)
        }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use mohair_conf::Conf;

    use super::*;
    use mohair_stats::Amounts;

    pub fn rules(settings: &[(&str, &str)]) -> SizingRules {
        SizingRules::of(&mohair_conf::policy(&Conf::from_pairs(settings.iter().copied())).unwrap())
    }

    fn size(memory: f64, vcores: f64, peak: f64, mean: f64) -> SizeGroup {
        let asked = Amounts { memory, vcores, ..Amounts::default() };
        SizeGroup {
            charged: asked.clone(),
            asked,
            peak_memory_mb: Some(peak),
            mean_vcores: Some(mean),
            ..SizeGroup::default()
        }
    }

    fn advice(size: &SizeGroup) -> (i64, f64) {
        let advice = rules(&[("yarn.scheduler.minimum-allocation-mb", "128")]).advise(size).unwrap();
        (advice.memory_mb, advice.vcores)
    }

    #[test]
    fn advice_leaves_room_above_what_was_used() {
        assert_eq!(advice(&size(8192.0, 8.0, 2000.0, 1.9)), (2560, 3.0));
        assert_eq!(advice(&size(1024.0, 2.0, 1000.0, 2.05)), (1280, 2.0));
        assert_eq!(advice(&size(1024.0, 1.0, 1.0, 3.2)), (128, 4.0));
        assert_eq!(advice(&size(1024.0, 0.5, 100.0, 0.0)), (256, 0.25));
    }

    #[test]
    fn a_container_killed_for_memory_needs_more_whatever_its_last_sample_said() {
        assert_eq!(advice(&SizeGroup { memory_kills: 1, ..size(1024.0, 4.0, 20.0, 0.1) }), (2048, 4.0));
        let on_hadoops_node =
            SizeGroup { memory_kills: 2, peak_memory_mb: None, ..size(512.0, 1.0, 0.0, 0.0) };
        assert_eq!(advice(&on_hadoops_node), (1024, 1.0));
    }

    #[test]
    fn nothing_measured_gets_no_advice() {
        assert_eq!(
            rules(&[]).advise(&SizeGroup { peak_memory_mb: None, ..size(512.0, 1.0, 0.0, 0.0) }),
            None
        );
    }
}
