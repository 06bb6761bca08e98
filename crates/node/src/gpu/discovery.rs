//! Queries the driver through NVML or `nvidia-smi`, and turns each answer into the node's list of cards.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use mohair_model::Origin;

use super::card::{Card, DriverReport};
use super::nvml_process::{NvmlFailure, NvmlProcess};
use super::smi;
use crate::settings::GpuSettings;

/// How many timeouts in a row leave the cards as they were. Each doubles the time for the next query.
const TIMEOUTS_TOLERATED: u32 = 2;

/// Remembers what the driver has said so far. Call [`Self::poll`] at intervals.
#[derive(Debug)]
pub(super) struct Discovery {
    settings: GpuSettings,
    /// Every card that the driver has ever described, so that one that vanishes can be named.
    seen: DriverReport,
    nvml: NvmlProcess,
    /// How many queries in a row have timed out.
    timeouts: u32,
}

/// The node's cards after one query.
#[derive(Clone, Debug, Default)]
pub(super) struct Inventory {
    pub driver_version: Option<String>,
    /// The cards that are this node's, usable or not.
    pub cards: Vec<Card>,
    /// The text for the health report, if something went wrong that is not the fault of one card.
    pub error: Option<String>,
}

#[derive(Debug, thiserror::Error)]
enum QueryError {
    #[error("there is no nvidia-smi at {}; correct {origin}", path.display())]
    NoConfiguredTool { path: PathBuf, origin: Origin },
    #[error("{0}, and nvidia-smi is not in PATH")]
    NoTool(NvmlFailure),
    #[error("{} {cause}", program.display())]
    Smi { program: PathBuf, cause: smi::Error },
    #[error("{tool} gave no answer in {} ms", limit.as_millis())]
    TimedOut { tool: String, limit: Duration },
}

impl Inventory {
    /// The usable cards, each with its minor number, and no number twice.
    pub(super) fn usable(&self) -> impl Iterator<Item = (u32, &Card)> {
        let mut seen = BTreeSet::new();
        let fit = self.cards.iter().filter_map(|card| Some((card.usable_minor().ok()?, card)));
        fit.filter(move |(minor, _)| seen.insert(*minor))
    }

    /// Why the node has no GPUs, or fewer than the machine has.
    pub(super) fn problem(&self) -> Option<String> {
        if let Some(error) = &self.error {
            let has_none = self.usable().next().is_none();
            let lead = if has_none { "no GPU is offered" } else { "the listed GPUs are unchecked" };
            return Some(format!("{lead}: {error}"));
        }
        let left_out = |card: &Card| Some(format!("{card} is left out: {}", card.usable_minor().err()?));
        let problems: Vec<_> = self.cards.iter().filter_map(left_out).collect();
        (!problems.is_empty()).then(|| problems.join("; "))
    }
}

impl Discovery {
    pub(super) fn new(settings: GpuSettings) -> Self {
        Self { settings, seen: DriverReport::default(), nvml: NvmlProcess::default(), timeouts: 0 }
    }

    pub(super) async fn poll(&mut self) -> Inventory {
        let answer = self.query().await;
        self.update_inventory(answer)
    }

    fn timeout(&self) -> Duration {
        self.settings.timeout * 2_u32.pow(self.timeouts.min(TIMEOUTS_TOLERATED))
    }

    fn timed_out(&self, tool: impl ToString) -> QueryError {
        QueryError::TimedOut { tool: tool.to_string(), limit: self.settings.timeout }
    }

    /// Uses the `nvidia-smi` that the settings name. If they name none, it tries NVML and then looks for one.
    async fn query(&mut self) -> Result<DriverReport, QueryError> {
        let program = match &self.settings.tool {
            Some(tool) => smi::find_nvidia_smi(Some(&tool.value)).ok_or_else(|| {
                QueryError::NoConfiguredTool { path: tool.value.clone(), origin: tool.origin.clone() }
            }),
            None => match self.nvml.query(self.timeout()).await {
                Some(Ok(report)) => return Ok(report),
                Some(Err(failure)) => smi::find_nvidia_smi(None).ok_or(QueryError::NoTool(failure)),
                None => return Err(self.timed_out("NVML")),
            },
        };
        self.query_smi(&program?).await
    }

    async fn query_smi(&self, program: &Path) -> Result<DriverReport, QueryError> {
        let limit = self.timeout();
        let error = match smi::query(program, None, limit).await {
            Ok(report) => return Ok(report),
            Err(smi::Error::TimedOut) => return Err(self.timed_out(program.display())),
            Err(error) => error,
        };
        // Older drivers describe no card at all while one is lost, unless they are asked for each alone.
        let mut survivors =
            DriverReport { driver_version: self.seen.driver_version.clone(), cards: Vec::new() };
        for known in self.seen.cards.iter().filter(|_| matches!(error, smi::Error::Failed { .. })) {
            let Some(uuid) = &known.uuid else { continue };
            let cards = smi::query(program, Some(uuid), limit).await.unwrap_or_default().cards;
            let again = cards.into_iter().find(|card| card.is_same(known));
            survivors.cards.extend(again.map(|card| Card { index: known.index, ..card }));
        }
        if survivors.cards.is_empty() {
            return Err(QueryError::Smi { program: program.to_owned(), cause: error });
        }
        Ok(survivors)
    }

    fn update_inventory(&mut self, answer: Result<DriverReport, QueryError>) -> Inventory {
        self.timeouts = match answer {
            Err(QueryError::TimedOut { .. }) => self.timeouts.saturating_add(1),
            _ => 0,
        };
        // Without persistence mode the driver sets idle cards up afresh, which can take half a minute.
        let is_tolerated = (1..=TIMEOUTS_TOLERATED).contains(&self.timeouts) && !self.seen.cards.is_empty();
        let answer = if is_tolerated { Ok(self.seen.clone()) } else { answer };

        let has_list = self.settings.devices.is_some();
        let (has_answered, error) = match &answer {
            Ok(report) if report.cards.is_empty() => (true, Some("the driver knows of no GPU".to_owned())),
            Ok(_) => (true, None),
            // The operator's list needs no tool.
            Err(QueryError::NoTool(_) | QueryError::NoConfiguredTool { .. })
                if has_list && self.seen.cards.is_empty() =>
            {
                (false, None)
            }
            Err(error) => (!self.seen.cards.is_empty(), Some(error.to_string())),
        };
        let earlier = std::mem::replace(&mut self.seen, answer.unwrap_or_default()).cards;
        for known in earlier {
            self.remember(known);
        }
        self.seen.cards.sort_by_key(|card| card.index);

        let mut cards = match &self.settings.devices {
            Some(list) => list.value.iter().map(|&pair| self.listed(pair, has_answered)).collect(),
            None => self.seen.cards.clone(),
        };
        let (node_index, nodes) = self.settings.share;
        cards.retain(|card| card.minor.unwrap_or(card.index) % nodes == node_index);
        Inventory { driver_version: self.seen.driver_version.clone(), cards, error }
    }

    /// Keeps the name of a card that the last answer lacks, or has with nothing but a fault.
    fn remember(&mut self, known: Card) {
        let is_same =
            |card: &&mut Card| card.is_same(&known) || card.minor.is_some() && card.minor == known.minor;
        match self.seen.cards.iter_mut().find(is_same) {
            Some(card) if card.fault.is_some() && card.uuid.is_none() => {
                card.uuid = known.uuid;
                card.minor = known.minor;
                card.model = known.model;
            }
            Some(_) => {}
            None => {
                let Card { index, minor, uuid, model, bus, .. } = known;
                let fault = Some("the driver no longer reports it".to_owned());
                self.seen.cards.push(Card { index, minor, uuid, model, bus, fault, ..Card::default() });
            }
        }
    }

    /// The card for one entry of the operator's list, which is believed unless the driver contradicts it.
    fn listed(&self, (index, minor): (u32, u32), has_answered: bool) -> Card {
        let matches = |card: &&Card| card.minor.map_or(card.index == index, |known| known == minor);
        let unknown = || {
            let origin = &self.settings.devices.as_ref()?.origin;
            Some(format!(
                "the driver has none with the minor number {minor}; correct {index}:{minor} in {origin}"
            ))
        };
        let described = self.seen.cards.iter().find(matches).cloned();
        let placeholder = || Card { index, fault: unknown().filter(|_| has_answered), ..Card::default() };
        Card { minor: Some(minor), ..described.unwrap_or_else(placeholder) }
    }
}

/// Whether this machine may have GPUs. It looks for a few files, and runs and loads nothing.
pub fn may_have_gpus() -> bool {
    let libraries = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    Path::new("/dev/nvidiactl").exists()
        || smi::find_nvidia_smi(None).is_some()
        || std::env::split_paths(&libraries).any(|dir| dir.join("libnvidia-ml.so.1").exists())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn discovery(list: &str) -> Discovery {
        let conf = mohair_conf::Conf::from_pairs([
            ("yarn.resource-types", "yarn.io/gpu"),
            ("yarn.nodemanager.resource-plugins", "yarn.io/gpu"),
            ("yarn.nodemanager.resource-plugins.gpu.allowed-gpu-devices", list),
        ]);
        Discovery::new(crate::settings::Settings::from_conf(&conf).unwrap().gpus.unwrap())
    }

    fn answer(minors: &[u32]) -> Result<DriverReport, QueryError> {
        let card = |(index, &minor)| Card {
            index,
            minor: Some(minor),
            uuid: Some(format!("GPU-{minor}")),
            ..Card::default()
        };
        Ok(DriverReport { driver_version: None, cards: (0..).zip(minors).map(card).collect() })
    }

    fn usable(discovery: &mut Discovery, answer: Result<DriverReport, QueryError>) -> Vec<u32> {
        discovery.update_inventory(answer).cards.iter().filter_map(|card| card.usable_minor().ok()).collect()
    }

    #[test]
    fn a_card_that_vanishes_is_withdrawn_alone_until_it_returns() {
        let mut auto = discovery("auto");
        assert_eq!(usable(&mut auto, answer(&[2, 0, 1])), [2, 0, 1]);
        assert_eq!(usable(&mut auto, answer(&[0, 1])), [0, 1]);
        let failed = QueryError::Smi { program: "nvidia-smi".into(), cause: smi::Error::TimedOut };
        assert_eq!(usable(&mut auto, Err(failed)), [0; 0]);
        assert_eq!(auto.update_inventory(answer(&[2, 0, 1])).cards, answer(&[2, 0, 1]).unwrap().cards);
    }

    #[test]
    fn only_the_third_late_answer_in_a_row_withdraws_the_cards() {
        let mut auto = discovery("auto");
        for _ in 0..2 {
            assert_eq!(usable(&mut auto, answer(&[0, 1])), [0, 1]);
            for (seconds, offered) in [(10, 2), (20, 2), (40, 0), (40, 0)] {
                let timed_out = auto.timed_out("NVML");
                assert_eq!(
                    (auto.timeout().as_secs(), usable(&mut auto, Err(timed_out)).len()),
                    (seconds, offered)
                );
            }
        }
    }

    #[test]
    fn a_list_is_believed_until_the_driver_contradicts_it() {
        let mut listed = discovery("0:1, 1:7");
        let no_tool = QueryError::NoTool(NvmlFailure::Spawn(std::io::ErrorKind::NotFound.into()));
        assert_eq!(usable(&mut listed, Err(no_tool)), [1, 7]);
        let cards = listed.update_inventory(answer(&[1, 0])).cards;
        assert_eq!((cards.len(), cards[0].uuid.as_deref()), (2, Some("GPU-1")));
        assert!(cards[1].fault.as_ref().unwrap().contains("correct 1:7 in"), "{cards:?}");
    }
}
