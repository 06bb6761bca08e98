//! Queries NVML, the driver's own library.

use nvml_wrapper::enum_wrappers::device::TemperatureSensor;
use nvml_wrapper::enums::device::SampleValue;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::struct_wrappers::device::PciInfo;
use nvml_wrapper::structs::device::FieldId;
use nvml_wrapper::sys_exports::field_id::{
    NVML_FI_DEV_GET_GPU_RECOVERY_ACTION, NVML_FI_DEV_REMAPPED_FAILURE,
};
use nvml_wrapper::{Device, Nvml};

use super::card::{BusAddress, Card, DriverReport, HAS_BAD_MEMORY, IN_MIG_MODE, NEEDS_REBOOT, NEEDS_RESET};

const LINKS_MAX: u32 = 18;
// The values of `nvmlDeviceGpuRecoveryAction_t` that leave a card unfit for new work.
const RESET: u64 = 1;
const REBOOT: u64 = 2;
const DRAIN_AND_RESET: u64 = 4;

/// Describes every card. This blocks, for ever if the driver does. The library is unloaded each time, because
/// no card can be reset while a process holds it.
pub(super) fn query() -> Result<DriverReport, NvmlError> {
    let nvml = Nvml::init()?;
    let read = |index| {
        let mut card = Card { index, ..Card::default() };
        if let Err(error) = nvml.device_by_index(index).and_then(|device| describe(&device, &mut card)) {
            card.fault = Some(format!("the driver says that {error}"));
        }
        card
    };
    let cards = (0..nvml.device_count()?).map(read).collect();
    Ok(DriverReport { driver_version: nvml.sys_driver_version().ok(), cards })
}

fn describe(device: &Device<'_>, card: &mut Card) -> Result<(), NvmlError> {
    let address = |pci: PciInfo| BusAddress { domain: pci.domain, bus: pci.bus, device: pci.device };
    card.uuid = optional(device.uuid())?;
    card.minor = optional(device.minor_number())?;
    card.model = optional(device.name())?;
    card.bus = optional(device.pci_info())?.map(address);
    card.fault = fault(device)?.map(String::from);
    card.is_persistent = optional(device.is_in_persistent_mode())?;
    card.load_percent = optional(device.utilization_rates())?.map(|rates| rates.gpu.into());
    card.celsius = optional(device.temperature(TemperatureSensor::Gpu))?.map(f64::from);
    if let Some(memory) = optional(device.memory_info())? {
        [card.memory_used_mib, card.memory_free_mib, card.memory_total_mib] =
            [memory.used, memory.free, memory.total].map(|bytes| Some(bytes >> 20));
    }
    let links = (0..LINKS_MAX).map(|link| device.link_wrapper_for(link).remote_pci_info());
    card.linked_to = links.flatten().map(address).collect();
    Ok(())
}

fn fault(device: &Device<'_>) -> Result<Option<&'static str>, NvmlError> {
    Ok(match field(device, NVML_FI_DEV_GET_GPU_RECOVERY_ACTION) {
        Some(RESET | DRAIN_AND_RESET) => Some(NEEDS_RESET),
        Some(REBOOT) => Some(NEEDS_REBOOT),
        _ if field(device, NVML_FI_DEV_REMAPPED_FAILURE).is_some_and(|failed| failed != 0) => {
            Some(HAS_BAD_MEMORY)
        }
        _ => optional(device.mig_mode())?.filter(|mode| mode.current != 0).map(|_| IN_MIG_MODE),
    })
}

/// Reads one of NVML's fields, unless the driver does not know it.
fn field(device: &Device<'_>, id: u32) -> Option<u64> {
    match device.field_values_for(&[FieldId(id)]).ok()?.pop()?.ok()?.value.ok()? {
        SampleValue::U32(value) => Some(value.into()),
        SampleValue::U64(value) => Some(value),
        SampleValue::I64(value) => value.try_into().ok(),
        SampleValue::F64(_) => None,
    }
}

/// Old drivers and small cards cannot answer everything. Only some errors mean that the card has failed.
fn optional<T>(answer: Result<T, NvmlError>) -> Result<Option<T>, NvmlError> {
    use NvmlError::{GpuLost, InsufficientPower, IrqIssue, ResetRequired, Unknown};
    match answer {
        Err(error @ (GpuLost | ResetRequired | InsufficientPower | IrqIssue | Unknown)) => Err(error),
        answer => Ok(answer.ok()),
    }
}
