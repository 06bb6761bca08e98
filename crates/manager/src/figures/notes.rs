//! The line that says why, when asked, charged and used disagree badly.

use serde::{Deserialize, Serialize};

use super::amounts::{MEMORY_NAME, VCORES_NAME};
use super::rules::Rules;
use super::show::{amount, number};
use super::{Figure, Load};

/// Two amounts disagree badly when one is this many times the other, and the gap is worth having.
const RATIO: f64 = 1.25;
/// Jobs keep room for their peaks, so it takes a wider gap to call them idle.
const IDLE_RATIO: f64 = 4.0;
const STRICT_CPU: &str = "yarn.nodemanager.linux-container-executor.cgroups.strict-resource-usage";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Note {
    pub kind: NoteKind,
    pub resource: String,
    /// One line, with the numbers and the setting responsible.
    pub text: String,
}

/// The most misleading first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NoteKind {
    MemoryOnlyCalculator,
    BeyondCharge,
    /// A tag or a queue gave the containers other vcores than they asked for.
    Replaced,
    Rounding,
    Idle,
}

impl Rules {
    /// `load` is that of so many `containers`.
    pub fn notes(&self, load: &Load, containers: u64) -> Vec<Note> {
        let mut notes = Vec::new();
        for (resource, figure) in load.iter() {
            let found =
                [self.asked_against_charged(resource, figure, containers), self.use_of(resource, figure)];
            let note = |(kind, text)| Note { kind, resource: resource.to_owned(), text };
            notes.extend(found.into_iter().flatten().map(note));
        }
        notes.sort_by_key(|note| note.kind);
        notes
    }

    fn asked_against_charged(
        &self,
        resource: &str,
        &Figure { asked, charged, .. }: &Figure,
        containers: u64,
    ) -> Option<(NoteKind, String)> {
        let is_vcores = resource == VCORES_NAME;
        let (is_less, is_more) =
            (exceeds(resource, asked, charged, RATIO), exceeds(resource, charged, asked, RATIO));
        let asked_each = asked / containers.max(1) as f64;
        let (kind, because) = match &self.memory_only {
            Some(origin) if is_vcores && is_less && asked_each > 1.0 => {
                let is_fifo = !origin.key.ends_with("calculator");
                let cure = if is_fifo { "the Fair scheduler" } else { "DominantResourceCalculator" };
                let because = format!("{origin} counts memory alone and charges each container 1 vcore");
                (NoteKind::MemoryOnlyCalculator, format!("{because}; {cure} would count them"))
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

    fn use_of(&self, resource: &str, figure: &Figure) -> Option<(NoteKind, String)> {
        let (used, charged, is_memory) = (figure.used?, figure.measured, resource == MEMORY_NAME);
        // Rounding and the calculator have notes of their own, so use is set against what was asked too.
        let asked = if figure.charged > 0.0 { figure.asked * charged / figure.charged } else { 0.0 };
        let of =
            |whole, word| format!("{} used of {} {word}", amount(resource, used), amount(resource, whole));
        let where_measured = if figure.is_partly_measured() { ", where measured" } else { "" };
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
    use super::super::rules::tests::rules;
    use super::*;

    const FAIR: (&str, &str) = (
        "yarn.resourcemanager.scheduler.class",
        "org.apache.hadoop.yarn.server.resourcemanager.scheduler.fair.FairScheduler",
    );

    fn figure(asked: f64, charged: f64, used: Option<f64>) -> Figure {
        Figure { asked, charged, used, measured: used.map_or(0.0, |_| charged), ..Figure::default() }
    }

    #[track_caller]
    fn only(rules: &Rules, load: &Load, containers: u64) -> (NoteKind, String) {
        let [note] = rules.notes(load, containers).try_into().unwrap();
        (note.kind, note.text)
    }

    #[test]
    fn busy_executors_under_the_memory_only_calculator_get_one_note_that_names_it() {
        let load = Load { vcores: figure(2304.0, 72.0, Some(2200.0)), ..Load::default() };
        let (kind, text) = only(&rules(&[]), &load, 72);
        assert_eq!(kind, NoteKind::MemoryOnlyCalculator);
        let start = "2,304 vcores asked, 72 charged: yarn.scheduler.capacity.resource-calculator (default)";
        assert!(text.starts_with(start), "{text}");
        assert_eq!(only(&rules(&[FAIR]), &load, 72).0, NoteKind::Replaced);
    }

    #[test]
    fn a_tag_that_changes_vcores_is_not_blamed_on_the_calculator_or_the_minimum() {
        let load = |asked, charged| Load { vcores: figure(asked, charged, None), ..Load::default() };
        assert_eq!(only(&rules(&[]), &load(10.0, 5.0), 10).0, NoteKind::Replaced);
        assert_eq!(only(&rules(&[FAIR]), &load(10.0, 40.0), 10).0, NoteKind::Replaced);
    }

    #[test]
    fn rounding_names_the_minimum_or_the_increment() {
        let load = |asked, charged| Load { memory: figure(asked, charged, None), ..Load::default() };
        let text = only(&rules(&[FAIR]), &load(1000.0, 10_240.0), 10).1;
        assert!(text.ends_with("minimum-allocation-mb (default) raises each to at least 1 GB"), "{text}");
        let text = only(&rules(&[FAIR]), &load(11_000.0, 20_480.0), 10).1;
        assert!(text.contains("increment-allocation-mb (default) rounds each up"), "{text}");
        assert_eq!(rules(&[]).notes(&load(9000.0, 10_240.0), 10), []);
    }

    #[test]
    fn only_measured_containers_are_called_idle_or_greedy() {
        let (rules, load) = (rules(&[FAIR]), |memory, vcores| Load { memory, vcores, ..Load::default() });
        let none = Figure::default();
        assert_eq!(only(&rules, &load(figure(8192.0, 8192.0, Some(100.0)), none), 1).0, NoteKind::Idle);
        assert_eq!(only(&rules, &load(none, figure(1.0, 1.0, Some(3.0))), 1).0, NoteKind::BeyondCharge);
        let mostly_on_hadoops_nodes = Figure { measured: 1024.0, ..figure(81_920.0, 81_920.0, Some(900.0)) };
        assert_eq!(rules.notes(&load(mostly_on_hadoops_nodes, figure(80.0, 80.0, None)), 80), []);
    }
}
