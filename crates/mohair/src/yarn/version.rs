//! `yarn version`: Hadoop's version on the first line, where scripts read it, and then Mohair's own.

use std::ffi::OsString;
use std::process::ExitCode;

use mohair_wire::HADOOP_VERSION;
use serde_json::json;

use super::options::{self, Parser, THROWN};
use super::output::Output;

const MOHAIR_VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Debug, clap::Args)]
pub struct Args {}

pub fn execute(words: Vec<OsString>) -> anyhow::Result<ExitCode> {
    let out = match Parser::<Args>::new("version").parse(words) {
        Ok((_, common)) => Output { is_json: common.json },
        Err(error) => return options::report(&error, THROWN),
    };
    let text = format!(
        "Hadoop {HADOOP_VERSION}\nCompatible commands and protocols, provided by Mohair {MOHAIR_VERSION}"
    );
    out.show(&text, json!({ "hadoop": HADOOP_VERSION, "mohair": MOHAIR_VERSION }))?;
    Ok(ExitCode::SUCCESS)
}
