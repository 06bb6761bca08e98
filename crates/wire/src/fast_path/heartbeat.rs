//! Reading a node's heartbeat, which lists every one of its containers.

use bytes::Bytes;
use mohair_model::{ContainerId, Exit, ReportedState, Usage, exit_status};
use prost::Message;

use super::fields::{self, Value, WriteFields, pick};
use super::tags::container_status::{CONTAINER_ID, DIAGNOSTICS, EXIT_CAUSE, EXIT_STATUS, STATE, USAGE};
use super::tags::node_heartbeat_request::NODE_STATUS;
use super::tags::node_status::CONTAINERS_STATUSES;
use crate::convert::exit_cause;
use crate::metered::{self, Undecodable};
use crate::proto::{ContainerState, MohairUsage, NodeHeartbeatRequest};

/// The state of one container takes the memory of this many fields.
const FIELDS_PER_CONTAINER: usize = 2;
/// A real status takes at least about this much on the wire.
const STATUS_BYTES: usize = 32;
/// Room is reserved for at most this many containers, so that a bad message cannot claim much memory.
const CONTAINERS_EXPECTED_MAX: usize = 1024;

/// A `NodeHeartbeatRequest` whose container statuses have been read straight into the model's types.
#[derive(Debug, PartialEq)]
pub struct SplitHeartbeat {
    /// A status without a valid id is left out.
    pub containers: Vec<(ContainerId, ReportedState)>,
    /// The request without its container statuses.
    pub rest: NodeHeartbeatRequest,
}

impl SplitHeartbeat {
    /// Reads the next message, which follows its length, and says about how many fields it has.
    pub fn take(bytes: &mut Bytes, fields_max: usize) -> Result<(Self, usize), Undecodable> {
        let (message, _) = metered::take_raw(bytes, fields_max)?;
        let mut containers = Vec::with_capacity((message.len() / STATUS_BYTES).min(CONTAINERS_EXPECTED_MAX));
        let mut rest = Vec::new();
        let mut fields = 0;
        let read = split(&message, &mut rest, |status| {
            let [id, state @ ..] =
                pick(status, [CONTAINER_ID, STATE, DIAGNOSTICS, EXIT_STATUS, EXIT_CAUSE, USAGE])?;
            if let Some(id) = id.and_then(Value::container_id) {
                containers.push((id, read_state(state)?));
                fields += FIELDS_PER_CONTAINER;
            }
            (fields <= fields_max).then_some(())
        });
        let left = fields_max.checked_sub(fields).ok_or(Undecodable::TooManyFields(fields_max))?;
        read.ok_or(Undecodable::Garbled)?;
        let (rest, more) = metered::take(&mut rest.into(), left)?;
        Ok((Self { containers, rest }, fields + more))
    }
}

/// Gives `visit` each container's status, and writes all else to `rest`, after its length.
fn split(request: &[u8], rest: &mut Vec<u8>, mut visit: impl FnMut(&[u8]) -> Option<()>) -> Option<()> {
    let keep = |rest: &mut Vec<u8>, tag, value| {
        rest.value(tag, value);
        Some(())
    };
    rest.delimited(|rest| {
        fields::read(request, |tag, value| match tag {
            NODE_STATUS => rest.nested(NODE_STATUS, |rest| {
                fields::read(value.bytes()?, |tag, value| match tag {
                    CONTAINERS_STATUSES => visit(value.bytes()?),
                    _ => keep(rest, tag, value),
                })
            }),
            _ => keep(rest, tag, value),
        })
    })
}

/// Reads a state by the same rules as
/// [`ContainerStatus::reported_state`](crate::proto::ContainerStatus::reported_state).
fn read_state([state, diagnostics, status, cause, usage]: [Option<Value<'_>>; 5]) -> Option<ReportedState> {
    let usage = match usage {
        Some(usage) => Some(Usage::from(MohairUsage::decode(usage.bytes()?).ok()?)),
        None => None,
    };
    if state.and_then(Value::number) != Some(ContainerState::CComplete as i32) {
        return Some(ReportedState::Running(usage));
    }
    let status = status.map_or(Some(exit_status::UNKNOWN), Value::number)?;
    let cause = exit_cause(cause.map_or(Some(0), Value::number)?, status);
    let diagnostics = String::from_utf8_lossy(diagnostics.map_or(Some(&[][..]), Value::bytes)?).into_owned();
    Some(ReportedState::Ended(Exit { status, cause, diagnostics, usage }))
}

#[cfg(test)]
mod tests {
    use proptest::option::of;
    use proptest::prelude::*;

    use super::*;
    use crate::proto::{self, ContainerStatus, MasterKey, NodeStatus, ResourceUtilization};

    prop_compose! {
        /// Any part may be missing or negative.
        fn container_ids()(
            application in of((of(-1..5), of(-1..5_i64))), attempt in of(-1..5), id in of(-1..300_i64),
        ) -> proto::ContainerId {
            let application_id = application.map(|(id, cluster_timestamp)| proto::ApplicationId { id, cluster_timestamp });
            let app_attempt_id = Some(proto::ApplicationAttemptId { application_id, attempt_id: attempt });
            proto::ContainerId { app_attempt_id, id }
        }
    }

    prop_compose! {
        fn statuses()(
            container_id in of(container_ids()), state in of(1..5), diagnostics in of(".{0,50}"),
            exit_status: Option<i32>, exit_cause in of(-1..30), cpu_ms: Option<Option<u64>>,
        ) -> ContainerStatus {
            let usage = cpu_ms.map(|cpu_ms| MohairUsage { cpu_ms, ..Default::default() });
            let capability = Some(proto::Resource::default());
            ContainerStatus { container_id, state, diagnostics, exit_status, exit_cause, usage, capability, ..Default::default() }
        }
    }

    fn request(containers_statuses: Vec<ContainerStatus>) -> NodeHeartbeatRequest {
        let status = NodeStatus {
            response_id: Some(-3),
            containers_statuses,
            node_utilization: Some(ResourceUtilization { cpu: Some(0.5), ..Default::default() }),
            ..Default::default()
        };
        NodeHeartbeatRequest {
            node_status: Some(status),
            last_known_nm_token_master_key: Some(MasterKey { key_id: Some(9), bytes: None }),
            ..Default::default()
        }
    }

    fn read(request: &NodeHeartbeatRequest, fields_max: usize) -> Result<SplitHeartbeat, Undecodable> {
        SplitHeartbeat::take(&mut request.encode_length_delimited_to_vec().into(), fields_max)
            .map(|(heartbeat, _)| heartbeat)
    }

    proptest! {
        #[test]
        fn it_reads_what_the_generated_code_would(statuses in prop::collection::vec(statuses(), 0..30)) {
            let containers = statuses.iter().filter_map(ContainerStatus::reported_state).collect();
            let expected = SplitHeartbeat { containers, rest: request(Vec::new()) };
            prop_assert_eq!(read(&request(statuses), 1000).unwrap(), expected);
        }
    }

    #[test]
    fn containers_count_toward_the_limit_on_fields() {
        let id = mohair_model::ApplicationId { cluster_timestamp: 1, sequence: 1 }.attempt(1).container(0, 1);
        let request =
            request(vec![ContainerStatus { container_id: Some(id.into()), ..Default::default() }; 100]);
        assert_eq!(read(&request, 220).unwrap().containers.len(), 100);
        assert!(matches!(read(&request, 150), Err(Undecodable::TooManyFields(150))));
    }

    #[test]
    fn a_status_that_is_cut_short_fails_the_whole_heartbeat() {
        let mut bytes = Vec::new();
        bytes.delimited(|request| request.nested(1, |status| status.bytes(3, &[0x0a, 9, 0])));
        assert!(matches!(SplitHeartbeat::take(&mut bytes.into(), 100), Err(Undecodable::Garbled)));
    }
}
