//! What is written and read a field at a time must agree with the generated code.

use bytes::Bytes;
use mohair_model::{Allocation, ApplicationId, ContainerId, Exit, ExitCause, NodeId, Usage};
use mohair_wire::fast_path::fields::{self, WriteFields};
use mohair_wire::fast_path::{GrantTemplate, write_exit};
use mohair_wire::proto::{self, Container, ContainerStatus, ContainerTokenIdentifier};
use mohair_wire::token::Key;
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
    fn a_grant_has_the_token_that_hadoop_would_sign(
        id in container_ids(), host in "[a-z.:]{1,255}", port: u16, http_port: u16, user in ".{0,100}",
        version: i32,
    ) {
        let key = Key::generate();
        let node = NodeId::new(&host, port);
        let container = Container { version: Some(version), ..Default::default() };
        let identifier = ContainerTokenIdentifier {
            app_submitter: Some(user),
            master_key_id: Some(key.id()),
            ycus: Some(7),
            ..Default::default()
        };
        let allocation = Allocation { http_port, ..Allocation::new(id, node.clone(), "".into(), Default::default()) };
        let mut written = Vec::new();
        GrantTemplate::new(container.clone(), identifier.clone(), &key).write(&allocation, &mut written);

        let identifier =
            ContainerTokenIdentifier { container_id: Some(id.into()), nm_host_addr: Some(node.to_string()), ..identifier };
        let expected = Container {
            id: Some(id.into()),
            node_id: Some((&node).into()),
            node_http_address: Some(format!("{host}:{http_port}")),
            container_token: Some(key.sign(&identifier, node.to_string())),
            ..container
        };
        prop_assert_eq!(Container::decode(&written[..]).unwrap(), expected);
    }

    #[test]
    fn an_exit_has_the_usual_bytes(id in container_ids(), status: i32, story in ".{0,300}", cpu_ms: Option<u64>) {
        let usage = cpu_ms.map(|cpu_ms| Usage { cpu_ms, ..Usage::default() });
        let exit = Exit { usage, ..Exit::new(status, ExitCause::MemoryLimit, story) };
        let mut written = Vec::new();
        write_exit(&mut written, id, &exit);
        prop_assert_eq!(written, ContainerStatus::complete(id, &exit).encode_to_vec());
    }

    #[test]
    fn a_field_of_any_length_can_be_nested(length in prop_oneof![0..300_usize, 16_380..16_390_usize]) {
        let content = Bytes::from_iter((0..length).map(|byte| byte as u8));
        let mut written = Vec::new();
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
