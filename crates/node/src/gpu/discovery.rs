//! Chooses whom to ask, and turns each answer into the node's list of cards.

use std::path::Path;
use std::time::Duration;

use super::card::{Card, Survey};
use super::nvml_process::NvmlProcess;
use super::smi;
use crate::settings::GpuSettings;

/// How many late answers in a row leave the cards as they were. Each doubles the time for the next.
const DELAYS_FORGIVEN: u32 = 2;

#[derive(Debug)]
pub(super) struct Discovery {
    settings: GpuSettings,
    /// Every card that the driver has ever described, so that one that vanishes can be named.
    seen: Survey,
    nvml: NvmlProcess,
    /// How many answers in a row have not come in time.
    delays: u32,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Inventory {
    pub driver_version: Option<String>,
    /// Those that are this node's, fit or not.
    pub cards: Vec<Card>,
    /// What went wrong that is not the fault of one card.
    pub trouble: Option<String>,
}

#[derive(Debug, thiserror::Error)]
enum NoAnswer {
    /// There is nobody to ask.
    #[error("{0}")]
    NoTool(String),
    #[error("{0}")]
    Failed(String),
    #[error("{tool} gave no answer in {} ms", limit.as_millis())]
    Late { tool: String, limit: Duration },
}

impl Discovery {
    pub(super) fn new(settings: GpuSettings) -> Self {
        Self { settings, seen: Survey::default(), nvml: NvmlProcess::default(), delays: 0 }
    }

    pub(super) async fn look(&mut self) -> Inventory {
        let answer = self.ask().await;
        self.digest(answer)
    }

    fn time_limit(&self) -> Duration {
        self.settings.time_limit * 2_u32.pow(self.delays.min(DELAYS_FORGIVEN))
    }

    fn late(&self, tool: impl ToString) -> NoAnswer {
        NoAnswer::Late { tool: tool.to_string(), limit: self.settings.time_limit }
    }

    async fn ask(&mut self) -> Result<Survey, NoAnswer> {
        let configured = self.settings.tool.clone();
        let missing = match &configured {
            Some(tool) => {
                format!("there is no nvidia-smi at {}; correct {}", tool.value.display(), tool.origin)
            }
            None => match self.ask_nvml().await {
                Err(NoAnswer::NoTool(why)) => format!("{why}, and nvidia-smi is not in PATH"),
                answer => return answer,
            },
        };
        let program = smi::find_nvidia_smi(configured.as_ref().map(|tool| &*tool.value));
        self.ask_smi(&program.ok_or(NoAnswer::NoTool(missing))?).await
    }

    async fn ask_nvml(&mut self) -> Result<Survey, NoAnswer> {
        let answer = self.nvml.survey(self.time_limit()).await;
        answer.ok_or_else(|| self.late("NVML"))?.map_err(NoAnswer::NoTool)
    }

    async fn ask_smi(&self, program: &Path) -> Result<Survey, NoAnswer> {
        let limit = self.time_limit();
        let error = match smi::survey(program, None, limit).await {
            Ok(survey) => return Ok(survey),
            Err(smi::Error::Hung) => return Err(self.late(program.display())),
            Err(error) => error,
        };
        // Older drivers describe no card at all while one is lost, unless they are asked for each alone.
        let mut survivors = Survey { driver_version: self.seen.driver_version.clone(), cards: Vec::new() };
        for known in self.seen.cards.iter().filter(|_| matches!(error, smi::Error::Failed { .. })) {
            let Some(uuid) = &known.uuid else { continue };
            let cards = smi::survey(program, Some(uuid), limit).await.unwrap_or_default().cards;
            let again = cards.into_iter().find(|card| card.is(known));
            survivors.cards.extend(again.map(|card| Card { index: known.index, ..card }));
        }
        if survivors.cards.is_empty() {
            return Err(NoAnswer::Failed(format!("{} {error}", program.display())));
        }
        Ok(survivors)
    }

    fn digest(&mut self, answer: Result<Survey, NoAnswer>) -> Inventory {
        self.delays = match answer {
            Err(NoAnswer::Late { .. }) => self.delays.saturating_add(1),
            _ => 0,
        };
        // Without persistence mode the driver sets idle cards up afresh, which can take half a minute.
        let is_forgiven = (1..=DELAYS_FORGIVEN).contains(&self.delays) && !self.seen.cards.is_empty();
        let answer = if is_forgiven { Ok(self.seen.clone()) } else { answer };

        let has_list = self.settings.devices.is_some();
        let (has_answered, trouble) = match &answer {
            Ok(survey) if survey.cards.is_empty() => (true, Some("the driver knows of no GPU".to_owned())),
            Ok(_) => (true, None),
            Err(NoAnswer::NoTool(_)) if has_list && self.seen.cards.is_empty() => (false, None),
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
        let (turn, nodes) = self.settings.share;
        cards.retain(|card| card.minor.unwrap_or(card.index) % nodes == turn);
        Inventory { driver_version: self.seen.driver_version.clone(), cards, trouble }
    }

    /// Keeps the name of a card that the last answer lacks, or has with nothing but a fault.
    fn remember(&mut self, known: Card) {
        let is_same = |card: &&mut Card| card.is(&known) || card.minor.is_some() && card.minor == known.minor;
        match self.seen.cards.iter_mut().find(is_same) {
            Some(card) if card.fault.is_some() && card.uuid.is_none() => {
                (card.uuid, card.minor, card.model) = (known.uuid, known.minor, known.model);
            }
            Some(_) => {}
            None => {
                let Card { index, minor, uuid, model, bus, .. } = known;
                let fault = Some("the driver no longer reports it".to_owned());
                self.seen.cards.push(Card { index, minor, uuid, model, bus, fault, ..Card::default() });
            }
        }
    }

    /// The operator's word stands unless the driver contradicts it.
    fn listed(&self, (index, minor): (u32, u32), has_answered: bool) -> Card {
        let matches = |card: &&Card| card.minor.map_or(card.index == index, |known| known == minor);
        let unknown = || {
            let origin = &self.settings.devices.as_ref()?.origin;
            Some(format!(
                "the driver has none with the minor number {minor}; correct {index}:{minor} in {origin}"
            ))
        };
        let described = self.seen.cards.iter().find(matches).cloned();
        let stand_in = || Card { index, fault: unknown().filter(|_| has_answered), ..Card::default() };
        Card { minor: Some(minor), ..described.unwrap_or_else(stand_in) }
    }
}

/// Whether this machine may have GPUs. It looks for a few files, and runs and loads nothing.
pub fn may_have_gpus() -> bool {
    let libraries = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    Path::new("/dev/nvidiactl").exists()
        || smi::find_nvidia_smi(None).is_some()
        || std::env::split_paths(&libraries).any(|folder| folder.join("libnvidia-ml.so.1").exists())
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
        Discovery::new(crate::Settings::from_conf(&conf).unwrap().gpus.unwrap())
    }

    fn answer(minors: &[u32]) -> Result<Survey, NoAnswer> {
        let card = |(index, &minor)| Card {
            index,
            minor: Some(minor),
            uuid: Some(format!("GPU-{minor}")),
            ..Card::default()
        };
        Ok(Survey { driver_version: None, cards: (0..).zip(minors).map(card).collect() })
    }

    fn usable(discovery: &mut Discovery, answer: Result<Survey, NoAnswer>) -> Vec<u32> {
        discovery.digest(answer).cards.iter().filter_map(|card| card.usable_minor().ok()).collect()
    }

    #[test]
    fn a_card_that_vanishes_is_withdrawn_alone_until_it_returns() {
        let mut auto = discovery("auto");
        assert_eq!(usable(&mut auto, answer(&[2, 0, 1])), [2, 0, 1]);
        assert_eq!(usable(&mut auto, answer(&[0, 1])), [0, 1]);
        assert_eq!(usable(&mut auto, Err(NoAnswer::Failed("hung".into()))), [0; 0]);
        assert_eq!(auto.digest(answer(&[2, 0, 1])).cards, answer(&[2, 0, 1]).unwrap().cards);
    }

    #[test]
    fn only_the_third_late_answer_in_a_row_withdraws_the_cards() {
        let mut auto = discovery("auto");
        for _ in 0..2 {
            assert_eq!(usable(&mut auto, answer(&[0, 1])), [0, 1]);
            for (seconds, offered) in [(10, 2), (20, 2), (40, 0), (40, 0)] {
                let late = auto.late("NVML");
                assert_eq!(
                    (auto.time_limit().as_secs(), usable(&mut auto, Err(late)).len()),
                    (seconds, offered)
                );
            }
        }
    }

    #[test]
    fn a_list_is_believed_until_the_driver_contradicts_it() {
        let mut listed = discovery("0:1, 1:7");
        assert_eq!(usable(&mut listed, Err(NoAnswer::NoTool("none".into()))), [1, 7]);
        let cards = listed.digest(answer(&[1, 0])).cards;
        assert_eq!((cards.len(), cards[0].uuid.as_deref()), (2, Some("GPU-1")));
        assert!(cards[1].fault.as_ref().unwrap().contains("correct 1:7 in"), "{cards:?}");
    }
}
