//! One GPU as a driver describes it. Whatever the driver leaves out is `None`.

use mohair_isolate::GPU_MINOR_MAX;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Card {
    /// The card's position in the driver's list, which changes when another card drops out.
    pub index: u32,
    /// The number in `/dev/nvidia<minor>`, by which the kernel knows the card.
    pub minor: Option<u32>,
    pub uuid: Option<String>,
    pub model: Option<String>,
    pub bus: Option<BusAddress>,
    /// The far ends of the card's NVLinks.
    pub linked_to: Vec<BusAddress>,
    pub load_percent: Option<f64>,
    pub memory_used_mib: Option<u64>,
    pub memory_free_mib: Option<u64>,
    pub memory_total_mib: Option<u64>,
    pub celsius: Option<f64>,
    /// Whether the driver keeps the card set up while no process uses it.
    pub is_persistent: Option<bool>,
    /// Why the card cannot be given out. The text completes "GPU 0 is left out: ...".
    pub fault: Option<String>,
}

/// The driver's answer to one query.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct DriverReport {
    pub driver_version: Option<String>,
    pub cards: Vec<Card>,
}

pub(super) const IN_MIG_MODE: &str = "it is in MIG mode, and Mohair gives out only whole GPUs";
pub(super) const NEEDS_RESET: &str = "it needs a reset";
pub(super) const NEEDS_REBOOT: &str = "it needs a reboot of the machine";
pub(super) const HAS_BAD_MEMORY: &str = "its memory has a fault that cannot be mapped out";

/// A place on the PCI bus.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BusAddress {
    pub domain: u32,
    pub bus: u32,
    pub device: u32,
}

impl BusAddress {
    /// Reads `00000000:1E:00.0`.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.split([':', '.']).map(|part| u32::from_str_radix(part, 16).ok());
        Some(Self { domain: numbers.next()??, bus: numbers.next()??, device: numbers.next()?? })
    }
}

impl Card {
    /// The card's minor number if a container can be confined to it, and otherwise the text of its fault.
    pub(super) fn usable_minor(&self) -> Result<u32, &str> {
        match (&self.fault, self.minor) {
            (Some(fault), _) => Err(fault),
            (None, Some(minor @ ..=GPU_MINOR_MAX)) => Ok(minor),
            (None, _) => Err("the driver gives no minor number for it; list it in allowed-gpu-devices"),
        }
    }

    /// Whether two answers of the driver speak of the same card.
    pub(super) fn is_same(&self, other: &Self) -> bool {
        match (&self.uuid, &other.uuid, self.minor.zip(other.minor)) {
            (Some(one), Some(other), _) => one == other,
            (.., Some((one, other))) => one == other,
            _ => self.index == other.index,
        }
    }
}

impl std::fmt::Display for Card {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let known: Vec<&str> = self.model.iter().chain(&self.uuid).map(String::as_str).collect();
        write!(f, "GPU {}", self.index)?;
        if known.is_empty() { Ok(()) } else { write!(f, " ({})", known.join(", ")) }
    }
}
