//! What is written and read a field at a time must agree with the generated code.

use bytes::Bytes;
use mohair_model::{ApplicationId, ContainerId, Exit, ExitCause, Usage};
use mohair_wire::fields::{self, Put};
use mohair_wire::proto::{self, ContainerStatus};
use mohair_wire::write_exit;
use proptest::prelude::*;
use prost::Message;

fn container_ids() -> impl Strategy<Value = ContainerId> {
    (0..=i64::MAX, 0..=i32::MAX, 0..=i32::MAX, 0..=i64::MAX, 0..64).prop_map(
        |(cluster_timestamp, sequence, attempt, number, shift)| ContainerId {
            attempt: ApplicationId { cluster_timestamp, sequence }.attempt(attempt),
            number: number >> shift,
        },
    )
}

proptest! {
    #[test]
    fn an_exit_has_the_usual_bytes(id in container_ids(), status: i32, story in ".{0,300}", cpu_ms: Option<u64>) {
        let usage = cpu_ms.map(|cpu_ms| Usage { cpu_ms, ..Usage::default() });
        let (exit, mut written) = (Exit { usage, ..Exit::new(status, ExitCause::MemoryLimit, story) }, Vec::new());
        write_exit(&mut written, id, &exit);
        prop_assert_eq!(written, ContainerStatus::complete(id, &exit).encode_to_vec());
    }

    #[test]
    fn a_field_of_any_length_can_be_nested(length in prop_oneof![0..300_usize, 16_380..16_390_usize]) {
        let (content, mut written) = (Bytes::from_iter((0..length).map(|it| it as u8)), Vec::new());
        written.nested(2, |field| field.extend_from_slice(&content));
        prop_assert_eq!(written, proto::MasterKey { key_id: None, bytes: Some(content) }.encode_to_vec());
    }

    #[test]
    fn any_bytes_are_read_without_a_panic(bytes: Vec<u8>) {
        let mut count = 0;
        fields::read(&bytes, |_, value| {
            count += 1;
            value.container_id().map(drop).or(Some(()))
        });
        prop_assert!(2 * count <= bytes.len());
    }
}
