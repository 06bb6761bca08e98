//! Compiles the `.proto` files without `protoc`.

use std::error::Error;
use std::fmt::Write;
use std::path::PathBuf;

use prost_types::{DescriptorProto, FileDescriptorSet};

const FILES: [&str; 9] = [
    "rpc.proto",
    "records.proto",
    "tokens.proto",
    "client.proto",
    "master.proto",
    "containers.proto",
    "tracker.proto",
    "failover.proto",
    "mohair.proto",
];

/// The messages whose tag numbers `fast_path` needs.
const WITH_TAGS: [&str; 12] = [
    "AllocateResponse",
    "ApplicationAttemptId",
    "ApplicationId",
    "Container",
    "ContainerId",
    "ContainerStatus",
    "ContainerTokenIdentifier",
    "NodeHeartbeatRequest",
    "NodeHeartbeatResponse",
    "NodeId",
    "NodeStatus",
    "Token",
];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let mut set = protox::compile(FILES, ["proto"])?;
    for file in &mut set.file {
        file.message_type.iter_mut().for_each(shorten_message);
        file.enum_type.iter_mut().for_each(|kind| shorten(&mut kind.name));
    }
    let out_dir = PathBuf::from(std::env::var("OUT_DIR")?);
    std::fs::write(out_dir.join("tags.rs"), tag_constants(&set)?)?;
    prost_build::Config::new().bytes(["."]).compile_fds(set)?;
    Ok(())
}

/// Writes a module for each message, with a constant for each field: `node_id::HOST`.
fn tag_constants(set: &FileDescriptorSet) -> Result<String, std::fmt::Error> {
    let mut code = String::new();
    let messages = set.file.iter().flat_map(|file| &file.message_type);
    for message in messages.filter(|message| WITH_TAGS.contains(&message.name())) {
        writeln!(code, "pub mod {} {{", snake_case(message.name()))?;
        for field in &message.field {
            writeln!(
                code,
                "    pub const {}: u32 = {};",
                snake_case(field.name()).to_uppercase(),
                field.number()
            )?;
        }
        writeln!(code, "}}")?;
    }
    Ok(code)
}

fn snake_case(name: &str) -> String {
    let mut words = String::new();
    let mut follows_lowercase = false;
    for letter in name.chars() {
        if letter.is_uppercase() && follows_lowercase {
            words.push('_');
        }
        follows_lowercase = letter.is_lowercase();
        words.push(letter.to_ascii_lowercase());
    }
    words
}

/// The files keep Hadoop's names, so that a test can compare them. Rust reads better without `Proto`.
fn shorten(name: &mut Option<String>) {
    *name = name.take().map(|name| {
        name.split('.').map(|part| part.strip_suffix("Proto").unwrap_or(part)).collect::<Vec<_>>().join(".")
    });
}

fn shorten_message(message: &mut DescriptorProto) {
    shorten(&mut message.name);
    message.field.iter_mut().for_each(|field| shorten(&mut field.type_name));
    message.enum_type.iter_mut().for_each(|kind| shorten(&mut kind.name));
    message.nested_type.iter_mut().for_each(shorten_message);
}
