//! The notes that say why asked, charged and used are far apart.

use mohair_stats::show::{amount, number};
use mohair_stats::{Load, MEMORY_NAME, Note, NoteKind, ResourceLoad, VCORES_NAME};

use super::sizing::SizingRules;

/// Two amounts are far apart when one is this many times the other, and the gap is large enough to matter.
const RATIO: f64 = 1.25;
/// Jobs keep room for their peaks, so it takes a wider gap to call them idle.
const IDLE_RATIO: f64 = 4.0;
const STRICT_CPU: &str = "yarn.nodemanager.linux-container-executor.cgroups.strict-resource-usage";

impl SizingRules {
    /// Returns the notes on `load`, which is the sum over so many `containers`.
    pub fn notes(&self, load: &Load, containers: u64) -> Vec<Note> {
        let mut notes = Vec::new();
        for (resource, amounts) in load.iter() {
            let found = [
                self.asked_against_charged(resource, amounts, containers),
                self.used_against_charged(resource, amounts),
            ];
            let note = |(kind, text)| Note { kind, resource: resource.to_owned(), text };
            notes.extend(found.into_iter().flatten().map(note));
        }
        notes.sort_by_key(|note| note.kind);
        notes
    }

    fn asked_against_charged(
        &self,
        resource: &str,
        &ResourceLoad { asked, charged, .. }: &ResourceLoad,
        containers: u64,
    ) -> Option<(NoteKind, String)> {
        let is_vcores = resource == VCORES_NAME;
        let is_less = exceeds(resource, asked, charged, RATIO);
        let is_more = exceeds(resource, charged, asked, RATIO);
        let asked_each = asked / containers.max(1) as f64;
        let (kind, because) = match &self.memory_only {
            Some(origin) if is_vcores && is_less && asked_each > 1.0 => {
                let is_fifo = !origin.key.ends_with("calculator");
                let remedy = if is_fifo { "the Fair scheduler" } else { "DominantResourceCalculator" };
                let because = format!("{origin} counts memory alone and charges each container 1 vcore");
                (NoteKind::MemoryOnlyCalculator, format!("{because}; {remedy} would count them"))
            }
            _ if is_more && let Some(rounding) = self.rounding(resource, asked_each) => {
                (NoteKind::Rounding, rounding)
            }
            _ if is_vcores && (is_less || is_more) => {
                let setting = "mohair.vcores or mohair.ycus, as a tag or a queue's setting";
                (NoteKind::Replaced, format!("{setting}, replaces what they ask"))
            }
            _ => return None,
        };
        let charged = if resource == MEMORY_NAME { amount(resource, charged) } else { number(charged) };
        Some((kind, format!("{} asked, {charged} charged: {because}", amount(resource, asked))))
    }

    fn used_against_charged(&self, resource: &str, amounts: &ResourceLoad) -> Option<(NoteKind, String)> {
        let used = amounts.used?;
        let charged = amounts.measured;
        let is_memory = resource == MEMORY_NAME;
        // Rounding and the calculator have notes of their own, so use is also compared with what was asked.
        let asked = if amounts.charged > 0.0 { amounts.asked * charged / amounts.charged } else { 0.0 };
        let of =
            |whole, word| format!("{} used of {} {word}", amount(resource, used), amount(resource, whole));
        let where_measured = if amounts.is_partly_measured() { ", where measured" } else { "" };
        if exceeds(resource, used, charged.max(asked), RATIO) {
            let because = if is_memory {
                "a node does not limit memory; see yarn.nodemanager.pmem-check-enabled there".to_owned()
            } else {
                format!("vcores are weights, and idle CPU is lent unless a node sets {STRICT_CPU}")
            };
            return Some((
                NoteKind::BeyondCharge,
                format!("{}{where_measured}: {because}", of(charged, "charged")),
            ));
        }
        let is_worth_saying = asked - used >= if is_memory { 1024.0 } else { 2.0 };
        (is_worth_saying && exceeds(resource, asked, used, IDLE_RATIO)).then(|| {
            let because = "the containers are larger than their work; `mohair usage APP_ID` suggests a size";
            (NoteKind::Idle, format!("{}{where_measured}: {because}", of(asked, "asked")))
        })
    }
}

fn exceeds(resource: &str, larger: f64, smaller: f64, ratio: f64) -> bool {
    let gap_min = if resource == MEMORY_NAME { 256.0 } else { 0.5 };
    larger >= smaller * ratio && larger - smaller >= gap_min
}

#[cfg(test)]
mod tests {
    use super::super::sizing::tests::rules;
    use super::*;

    const FAIR: (&str, &str) = (
        "yarn.resourcemanager.scheduler.class",
        "org.apache.hadoop.yarn.server.resourcemanager.scheduler.fair.FairScheduler",
    );

    fn resource_load(asked: f64, charged: f64, used: Option<f64>) -> ResourceLoad {
        ResourceLoad {
            asked,
            charged,
            used,
            measured: used.map_or(0.0, |_| charged),
            ..ResourceLoad::default()
        }
    }

    #[track_caller]
    fn only(rules: &SizingRules, load: &Load, containers: u64) -> (NoteKind, String) {
        let [note] = rules.notes(load, containers).try_into().unwrap();
        (note.kind, note.text)
    }

    #[test]
    fn busy_executors_under_the_memory_only_calculator_get_one_note_that_names_it() {
        let load = Load { vcores: resource_load(2304.0, 72.0, Some(2200.0)), ..Load::default() };
        let (kind, text) = only(&rules(&[]), &load, 72);
        assert_eq!(kind, NoteKind::MemoryOnlyCalculator);
        let start = "2,304 vcores asked, 72 charged: yarn.scheduler.capacity.resource-calculator (default)";
        assert!(text.starts_with(start), "{text}");
        assert_eq!(only(&rules(&[FAIR]), &load, 72).0, NoteKind::Replaced);
    }

    #[test]
    fn a_tag_that_changes_vcores_is_not_blamed_on_the_calculator_or_the_minimum() {
        let load = |asked, charged| Load { vcores: resource_load(asked, charged, None), ..Load::default() };
        assert_eq!(only(&rules(&[]), &load(10.0, 5.0), 10).0, NoteKind::Replaced);
        assert_eq!(only(&rules(&[FAIR]), &load(10.0, 40.0), 10).0, NoteKind::Replaced);
    }

    #[test]
    fn rounding_names_the_minimum_or_the_increment() {
        let load = |asked, charged| Load { memory: resource_load(asked, charged, None), ..Load::default() };
        let text = only(&rules(&[FAIR]), &load(1000.0, 10_240.0), 10).1;
        assert!(text.ends_with("minimum-allocation-mb (default) raises each to at least 1 GB"), "{text}");
        let text = only(&rules(&[FAIR]), &load(11_000.0, 20_480.0), 10).1;
        assert!(text.contains("increment-allocation-mb (default) rounds each up"), "{text}");
        assert_eq!(rules(&[]).notes(&load(9000.0, 10_240.0), 10), []);
    }

    #[test]
    fn only_measured_containers_are_called_idle_or_greedy() {
        let rules = rules(&[FAIR]);
        let load = |memory, vcores| Load { memory, vcores, ..Load::default() };
        let none = ResourceLoad::default();
        assert_eq!(
            only(&rules, &load(resource_load(8192.0, 8192.0, Some(100.0)), none), 1).0,
            NoteKind::Idle
        );
        assert_eq!(
            only(&rules, &load(none, resource_load(1.0, 1.0, Some(3.0))), 1).0,
            NoteKind::BeyondCharge
        );
        let mostly_on_hadoops_nodes =
            ResourceLoad { measured: 1024.0, ..resource_load(81_920.0, 81_920.0, Some(900.0)) };
        assert_eq!(rules.notes(&load(mostly_on_hadoops_nodes, resource_load(80.0, 80.0, None)), 80), []);
    }
}
