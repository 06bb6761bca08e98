//! Our `.proto` files and method names, against the descriptors compiled into Hadoop's jars.

use std::collections::BTreeMap;
use std::fs;

use mohair_wire::methods::{CATALOGUE, MOHAIR_PROTOCOL};
use prost::Message;
use prost_types::{DescriptorProto, EnumDescriptorProto, FileDescriptorSet};

use crate::support::java::{Clients, program};
use crate::support::{Run, repository};

const CLASSES: [&str; 10] = [
    "ha.proto.HAServiceProtocolProtos",
    "ipc.protobuf.RpcHeaderProtos",
    "ipc.protobuf.IpcConnectionContextProtos",
    "ipc.protobuf.ProtobufRpcEngine2Protos",
    "yarn.proto.ApplicationClientProtocol",
    "yarn.proto.ApplicationMasterProtocol",
    "yarn.proto.ContainerManagementProtocol",
    "yarn.proto.ResourceManagerAdministrationProtocol",
    "yarn.proto.ResourceTracker",
    "yarn.proto.YarnSecurityTokenProtos",
];
const FIRST_OWN_FIELD: i32 = 10_000;

/// Every message, field, enum value and method by its full name, with all that must agree about it.
#[derive(Default)]
struct Facts(BTreeMap<String, String>);

impl Facts {
    fn of(set: &FileDescriptorSet) -> Self {
        let mut facts = Self::default();
        for file in &set.file {
            facts.add(file.package(), &file.message_type, &file.enum_type);
            for (service, method) in file.service.iter().flat_map(|s| s.method.iter().map(move |m| (s, m))) {
                let messages = format!("{} {}", method.input_type(), method.output_type());
                facts.0.insert(format!("{}.{}", service.name(), method.name()), messages);
            }
        }
        facts
    }

    fn add(&mut self, scope: &str, messages: &[DescriptorProto], enums: &[EnumDescriptorProto]) {
        for message in messages.iter().filter(|message| !message.name().starts_with("Mohair")) {
            let name = format!("{scope}.{}", message.name());
            let fields = message.field.iter().filter(|field| field.number() < FIRST_OWN_FIELD);
            for f in fields.clone() {
                let fact = (f.number(), f.label(), f.r#type(), f.type_name(), &f.default_value);
                self.0.insert(format!("{name}.{}", f.name()), format!("{fact:?}"));
            }
            // Java refuses a message that lacks one of these, so none may be left out.
            let required =
                fields.filter(|field| field.label() == prost_types::field_descriptor_proto::Label::Required);
            self.0.insert(
                name.clone(),
                format!("requires {:?}", required.map(|f| f.number()).collect::<Vec<_>>()),
            );
            self.add(&name, &message.nested_type, &message.enum_type);
        }
        for (kind, value) in enums.iter().flat_map(|kind| kind.value.iter().map(move |value| (kind, value))) {
            self.0.insert(format!("{scope}.{}.{}", kind.name(), value.name()), value.number().to_string());
        }
    }
}

#[test]
fn our_protocol_files_agree_with_hadoops() {
    let Some(clients) = Clients::find() else { return };
    let dir = tempfile::tempdir().unwrap();
    let dump = dir.path().join("descriptors");
    let classes = CLASSES.map(|class| format!("org.apache.hadoop.{class}"));
    clients.java(dir.path()).arg(program("Descriptors.java")).arg(&dump).args(classes).finish().success();
    let theirs = Facts::of(&FileDescriptorSet::decode(&*fs::read(dump).unwrap()).unwrap());

    let sources = repository().join("crates/wire/proto");
    let files = fs::read_dir(&sources).unwrap().map(|entry| entry.unwrap().file_name());
    let mut ours = Facts::of(&protox::compile(files, [&sources]).unwrap());
    for [protocol, name, request, response] in CATALOGUE.iter().filter(|method| method[0] != MOHAIR_PROTOCOL)
    {
        let service = protocol.rsplit('.').next().unwrap().trim_end_matches("PB");
        let package = if protocol.contains(".yarn.") { "yarn" } else { "common" };
        ours.0.insert(
            format!("{service}Service.{name}"),
            format!(".hadoop.{package}.{request}Proto .hadoop.{package}.{response}Proto"),
        );
    }

    assert!(ours.0.contains_key("ResourceTrackerService.nodeHeartbeat") && ours.0.len() > 500);
    // Resource profiles are always refused, so that reply is never written.
    ours.0.remove("hadoop.yarn.GetAllResourceProfilesResponseProto");
    // Hadoop's files clash over this one name, so ours gives it a prefix.
    let unprefixed = |text: String| text.replace("DECOMMISSION_TYPE_NORMAL", "NORMAL");
    ours.0 = ours.0.into_iter().map(|(name, fact)| (unprefixed(name), unprefixed(fact))).collect();
    let differing = ours.0.iter().filter(|&(name, fact)| theirs.0.get(name) != Some(fact));
    let report: Vec<_> =
        differing.map(|(name, fact)| format!("{name}: {fact}, not {:?}", theirs.0.get(name))).collect();
    assert!(report.is_empty(), "{}", report.join("\n"));
}
