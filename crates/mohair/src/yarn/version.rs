//! `yarn version`: Hadoop's version for scripts, then our own.

use std::ffi::OsString;
use std::process::ExitCode;

use serde_json::json;

use super::THROWN;
use super::options::{self, Parser};
use super::output::Output;

/// The release whose commands these follow. Scripts read it from the first line.
const HADOOP: &str = "3.4.1";
const MOHAIR: &str = env!("CARGO_PKG_VERSION");

#[derive(Debug, clap::Args)]
pub struct Args {}

pub fn execute(words: Vec<OsString>) -> anyhow::Result<ExitCode> {
    let out = match Parser::<Args>::new("version").parse(words) {
        Ok((_, common)) => Output { is_json: common.json },
        Err(error) => return options::report(&error, THROWN),
    };
    let text = format!("Hadoop {HADOOP}\nCompatible commands and protocols, provided by Mohair {MOHAIR}");
    out.show(&text, json!({ "hadoop": HADOOP, "mohair": MOHAIR }))?;
    Ok(ExitCode::SUCCESS)
}
