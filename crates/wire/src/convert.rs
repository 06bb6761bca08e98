//! Conversions between protobuf messages and the types of `mohair-model`.
//!
//! `Some(id.into())` fills a field, and `required(&message.field)?` reads one.

mod allocation;

use mohair_model::{
    ApplicationId, AttemptId, ContainerId, Exit, ExitCause, FinalStatus, MEMORY, NodeId, ReportedState,
    ResourceTypes, Resources, Unit, Usage, VCORES,
};

use crate::{Exception, RemoteError, proto};

/// A message that stands for one of our ids.
pub trait WireId {
    type Id;
    const NAME: &str;

    /// Reads the id, or gives `None` if a part is missing or out of range.
    fn read(&self) -> Option<Self::Id>;
}

/// Reads the id in a field that the sender had to fill.
pub fn required<W: WireId>(field: &Option<W>) -> Result<W::Id, RemoteError> {
    let id = field.as_ref().and_then(W::read);
    id.ok_or_else(|| Exception::Yarn.with(format!("The message has no valid {} id", W::NAME)))
}

impl WireId for proto::ApplicationId {
    type Id = ApplicationId;
    const NAME: &str = "application";

    fn read(&self) -> Option<ApplicationId> {
        let id = ApplicationId { cluster_timestamp: self.cluster_timestamp(), sequence: self.id() };
        (id.cluster_timestamp >= 0 && id.sequence >= 0).then_some(id)
    }
}

impl WireId for proto::ApplicationAttemptId {
    type Id = AttemptId;
    const NAME: &str = "attempt";

    fn read(&self) -> Option<AttemptId> {
        (self.attempt_id() >= 0).then_some(self.application_id?.read()?.attempt(self.attempt_id()))
    }
}

impl WireId for proto::ContainerId {
    type Id = ContainerId;
    const NAME: &str = "container";

    fn read(&self) -> Option<ContainerId> {
        (self.id() >= 0).then_some(ContainerId { attempt: self.app_attempt_id?.read()?, number: self.id() })
    }
}

impl WireId for proto::NodeId {
    type Id = NodeId;
    const NAME: &str = "node";

    fn read(&self) -> Option<NodeId> {
        let host = self.host();
        let is_host = (1..=255).contains(&host.len()) && host.bytes().all(|byte| byte.is_ascii_graphic());
        is_host.then_some(NodeId::new(host, self.port().try_into().ok()?))
    }
}

impl From<ApplicationId> for proto::ApplicationId {
    fn from(id: ApplicationId) -> Self {
        Self { id: Some(id.sequence), cluster_timestamp: Some(id.cluster_timestamp) }
    }
}

impl From<AttemptId> for proto::ApplicationAttemptId {
    fn from(id: AttemptId) -> Self {
        Self { application_id: Some(id.application.into()), attempt_id: Some(id.number) }
    }
}

impl From<ContainerId> for proto::ContainerId {
    fn from(id: ContainerId) -> Self {
        Self { app_attempt_id: Some(id.attempt.into()), id: Some(id.number) }
    }
}

impl From<&NodeId> for proto::NodeId {
    fn from(id: &NodeId) -> Self {
        Self { host: Some(id.host.to_string()), port: Some(id.port.into()) }
    }
}

impl From<i32> for proto::Priority {
    fn from(priority: i32) -> Self {
        Self { priority: Some(priority) }
    }
}

impl From<Usage> for proto::MohairUsage {
    fn from(usage: Usage) -> Self {
        Self {
            cpu_ms: Some(usage.cpu_ms),
            throttled_ms: Some(usage.throttled_ms),
            memory_bytes: Some(usage.memory_bytes),
            peak_memory_bytes: Some(usage.peak_memory_bytes),
        }
    }
}

impl From<proto::MohairUsage> for Usage {
    fn from(usage: proto::MohairUsage) -> Self {
        Self {
            cpu_ms: usage.cpu_ms(),
            throttled_ms: usage.throttled_ms(),
            memory_bytes: usage.memory_bytes(),
            peak_memory_bytes: usage.peak_memory_bytes(),
        }
    }
}

impl From<FinalStatus> for proto::FinalApplicationStatus {
    fn from(status: FinalStatus) -> Self {
        match status {
            FinalStatus::Undefined => Self::AppUndefined,
            FinalStatus::Succeeded => Self::AppSucceeded,
            FinalStatus::Failed => Self::AppFailed,
            FinalStatus::Killed => Self::AppKilled,
            FinalStatus::Ended => Self::AppEnded,
        }
    }
}

impl From<proto::FinalApplicationStatus> for FinalStatus {
    fn from(status: proto::FinalApplicationStatus) -> Self {
        match status {
            proto::FinalApplicationStatus::AppUndefined => Self::Undefined,
            proto::FinalApplicationStatus::AppSucceeded => Self::Succeeded,
            proto::FinalApplicationStatus::AppFailed => Self::Failed,
            proto::FinalApplicationStatus::AppKilled => Self::Killed,
            proto::FinalApplicationStatus::AppEnded => Self::Ended,
        }
    }
}

impl proto::ContainerStatus {
    /// The status of a container that has ended.
    pub fn complete(id: ContainerId, exit: &Exit) -> Self {
        Self {
            container_id: Some(id.into()),
            state: Some(proto::ContainerState::CComplete.into()),
            diagnostics: Some(exit.diagnostics.clone()),
            exit_status: Some(exit.status),
            exit_cause: Some(exit.cause as i32),
            usage: exit.usage.map(Usage::into),
            ..Self::default()
        }
    }

    /// Reads the container's exit, or gives `None` while the container runs.
    pub fn exit(&self) -> Option<Exit> {
        (self.state() == proto::ContainerState::CComplete).then(|| Exit {
            status: self.exit_status(),
            cause: exit_cause(self.exit_cause(), self.exit_status()),
            diagnostics: self.diagnostics.clone().unwrap_or_default(),
            usage: self.usage.map(Usage::from),
        })
    }

    /// Reads the container's id and state, or gives `None` if the status has no valid id.
    pub fn reported_state(&self) -> Option<(ContainerId, ReportedState)> {
        let running = || ReportedState::Running(self.usage.map(Usage::from));
        Some((self.container_id?.read()?, self.exit().map_or_else(running, ReportedState::Ended)))
    }
}

/// Hadoop's nodes send no cause, so it is then guessed from the status.
pub(crate) fn exit_cause(number: i32, status: i32) -> ExitCause {
    ExitCause::from_number(number).unwrap_or_else(|| ExitCause::from_status(status))
}

impl proto::Resource {
    /// Custom types at zero are left out, because a Java client warns of every type that it does not know.
    pub fn new(amounts: &Resources, types: &ResourceTypes) -> Self {
        let custom = types.iter().filter(|&(index, _)| index > VCORES && amounts.get(index) != 0);
        let vcores = &types[VCORES];
        let milli = amounts.vcores_milli();
        Self {
            memory: Some(amounts.memory_mb()),
            virtual_cores: Some(vcores.whole(milli).try_into().unwrap_or(i32::MAX)),
            vcores_milli: (milli % vcores.scale() != 0).then_some(milli),
            resource_value_map: custom
                .map(|(index, kind)| proto::ResourceInformation {
                    key: kind.name().to_owned(),
                    value: Some(kind.whole(amounts.get(index))),
                    units: Some(kind.unit().to_string()),
                    r#type: Some(proto::ResourceTypes::Countable.into()),
                })
                .collect(),
        }
    }

    /// Reads the amounts of a request. Any amount of an unknown type is an error, since no node has it.
    pub fn amounts(&self, types: &ResourceTypes) -> Result<Resources, RemoteError> {
        let invalid = |message: String| Exception::InvalidResourceRequest.with(message);
        for entry in self.resource_value_map.iter().filter(|entry| entry.value() != 0) {
            types
                .require(&entry.key)
                .map_err(|error| invalid(format!("Invalid resource request: {error}")))?;
            if Unit::parse(entry.units()).is_none() {
                let units = entry.units();
                let key = &entry.key;
                return Err(invalid(format!(
                    "Unknown unit {units:?} for {key}; use one of {}",
                    Unit::SYMBOLS
                )));
            }
        }
        Ok(self.known_amounts(types))
    }

    /// Reads the amounts of the types that this side knows, and ignores the rest.
    pub fn known_amounts(&self, types: &ResourceTypes) -> Resources {
        let vcores = &types[VCORES];
        let whole = i64::from(self.virtual_cores());
        // Java keeps fields that it does not know, so a fraction can outlive the number it refined.
        let milli = self.vcores_milli.filter(|&milli| vcores.whole(milli) == whole);
        let mut amounts = Resources::new(self.memory(), milli.unwrap_or(whole * vcores.scale()));
        for entry in &self.resource_value_map {
            let (Some(index), Some(unit)) = (types.index_of(&entry.key), Unit::parse(entry.units())) else {
                continue;
            };
            if index != MEMORY && index != VCORES {
                amounts.set(index, types[index].amount(entry.value(), unit));
            }
        }
        amounts
    }
}

pub fn write_resource_types(types: &ResourceTypes) -> Vec<proto::ResourceTypeInfo> {
    let describe = |(_, kind): (usize, &mohair_model::ResourceType)| proto::ResourceTypeInfo {
        name: kind.name().to_owned(),
        units: Some(kind.unit().to_string()),
        r#type: Some(proto::ResourceTypes::Countable.into()),
    };
    types.iter().map(describe).collect()
}

/// Reads the types that a ResourceManager lists, except those with an invalid name or an unknown unit.
pub fn read_resource_types(listed: &[proto::ResourceTypeInfo]) -> ResourceTypes {
    let mut types = ResourceTypes::default();
    for kind in listed {
        if let Some(unit) = Unit::parse(kind.units()) {
            // Memory and vcores are listed too, and are refused as duplicates.
            let _ = types.add(&kind.name, unit);
        }
    }
    types
}

#[cfg(test)]
mod tests {
    use super::*;

    fn types() -> ResourceTypes {
        let mut types = ResourceTypes::default();
        types.add(mohair_model::GPU, Unit::NONE).unwrap();
        types.add("disk", Unit::MEBI).unwrap();
        types
    }

    #[test]
    fn fractions_survive_but_yield_to_a_changed_whole_number() {
        let amounts = Resources::new(512, 500).with(2, 2000);
        let mut wire = proto::Resource::new(&amounts, &types());
        assert_eq!((wire.virtual_cores(), wire.resource_value_map[0].value()), (1, 2));
        assert_eq!(wire.amounts(&types()), Ok(amounts));
        wire.virtual_cores = Some(4);
        assert_eq!(wire.known_amounts(&types()).vcores_milli(), 4000);
    }

    #[test]
    fn units_are_converted_and_unknown_types_named() {
        let mut wire = proto::Resource::new(&Resources::ZERO.with(3, 2), &types());
        wire.resource_value_map[0].units = Some("Gi".into());
        assert_eq!(wire.amounts(&types()).unwrap().get(3), 2048);
        let error = wire.amounts(&ResourceTypes::default()).unwrap_err();
        assert!(error.message.contains("\"disk\""), "{error}");
        assert_eq!(read_resource_types(&write_resource_types(&types())), types());
    }
}
