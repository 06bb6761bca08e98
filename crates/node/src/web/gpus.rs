//! The node's GPUs, in the fields of Hadoop's `NMGpuResourceInfo`.

use mohair_model::GPU;
use mohair_web::{Fields, Value, fields};

use super::access::Call;
use super::context::Answer;
use crate::gpu::{Card, GpuReport};

/// As in Hadoop, a resource with no plugin has an empty answer.
pub(super) fn resource(Call { web, request, .. }: &Call) -> Answer {
    let format = request.format();
    let Some(gpus) = web.runner.gpus.as_ref().filter(|_| request.path_param("name") == GPU) else {
        return Ok(format.bare("nmResourceInfo", Fields::default()));
    };
    let GpuReport { driver_version, cards, complaint } = gpus.report();
    let device = |card: &Card| fields! { "index": card.index, "minorNumber": card.minor };
    let offered = cards.iter().filter(|(card, _)| card.fault.is_none()).map(|(card, _)| device(card));
    let assigned = cards
        .iter()
        .filter_map(|(card, holder)| Some(device(card).and(fields! { "containerId": (*holder)? })));
    let described = cards.iter().map(|(card, holder)| describe(card).and(fields! { "containerId": *holder }));
    let info = fields! {
        "gpuDeviceInformation": fields! { "driverVersion": driver_version, "gpus": Value::list(described) },
        "totalGpuDevices": Value::list(offered),
        "assignedGpuDevices": Value::list(assigned),
        "diagnostics": complaint,
    };
    Ok(format.bare("nmGpuResourceInfo", info))
}

fn describe(card: &Card) -> Fields {
    fields! {
        "productName": card.model.as_ref(),
        "uuid": card.uuid.as_ref(),
        "minorNumber": card.minor,
        "gpuUtilizations": fields! { "overallGpuUtilization": card.load_percent.map(|percent| percent as f32) },
        "gpuMemoryUsage": fields! {
            "usedMemoryMiB": card.memory_used_mib,
            "availMemoryMiB": card.memory_free_mib,
            "totalMemoryMiB": card.memory_total_mib,
        },
        "temperature": fields! { "currentGpuTemp": card.celsius.map(|celsius| celsius as f32) },
        "fault": card.fault.as_ref(),
    }
}
