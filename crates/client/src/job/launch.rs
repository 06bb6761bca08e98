//! Builds the launch context that runs a job's command.

use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;

use bytes::Bytes;
use mohair_wire::proto::{ContainerLaunchContext, MohairExec};

use super::Job;

pub fn context(job: &Job) -> ContainerLaunchContext {
    let assignments =
        job.environment.iter().map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes()].concat());
    let exec = MohairExec {
        argv: job.command.iter().map(|word| Bytes::copy_from_slice(word.as_bytes())).collect(),
        environment: assignments.map(Bytes::from).collect(),
        own_binary: None,
    };
    let local_resources = job.attachments.iter().map(|attachment| attachment.0.clone()).collect();
    ContainerLaunchContext { local_resources, ..running(exec) }
}

/// Hadoop's nodes ignore `exec`, so the same command also travels in the form that they run.
pub fn running(exec: MohairExec) -> ContainerLaunchContext {
    let mut command = vec!["exec env --".to_owned()];
    command.extend(exec.environment.iter().chain(&exec.argv).map(|word| shell_word(word)));
    command.push("1><LOG_DIR>/stdout 2><LOG_DIR>/stderr".to_owned());
    ContainerLaunchContext { command, exec: Some(exec), ..Default::default() }
}

/// Quotes an argument so that it survives Hadoop's text replacements, then double quotes, then a second bash.
fn shell_word(bytes: &[u8]) -> String {
    let mut word = String::from("\\$'");
    for &byte in bytes {
        if byte.is_ascii_alphanumeric() || b" -_./=:,".contains(&byte) {
            word.push(byte.into());
        } else {
            let _ = write!(word, "\\x{byte:02x}");
        }
    }
    word + "'"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_survive_two_shells() {
        let words = ["a  b", "", "it's \"x\"", "$HOME `id` \\", "{{A}} <LOG_DIR>", "naïve\n*"];
        let quoted = words.map(|word| shell_word(word.as_bytes())).join(" ");
        assert!(!quoted.contains(['{', '}', '<']));
        let script = format!("exec /bin/bash -c \"printf '[%s]' {quoted}\"");
        let output = std::process::Command::new("bash").args(["-c", &script]).output().unwrap();
        assert_eq!(String::from_utf8(output.stdout).unwrap(), format!("[{}]", words.join("][")));
    }
}
