//! Hadoop's options, whose long names have one dash, read by clap, whose long names have two.

use std::ffi::OsString;
use std::marker::PhantomData;
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{Args, FromArgMatches};
use mohair_model::printable;

use super::help;
use crate::context::{Overrides, print, tell};

/// The exit code of a refusal, which is Java's `System.exit(-1)`.
pub const REFUSED: u8 = 255;
/// The exit code of a JVM on an exception that nothing caught.
pub const THROWN: u8 = 1;

#[derive(Debug, Args)]
pub struct Common {
    /// Print the result as JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub overrides: Overrides,
}

/// Parses one subcommand's arguments into its `Own` options and the [`Common`] ones.
pub struct Parser<Own> {
    command: clap::Command,
    own: PhantomData<Own>,
}

impl<Own: Args> Parser<Own> {
    pub fn new(name: &'static str) -> Self {
        let command = Common::augment_args(Own::augment_args(clap::Command::new(name)));
        let command = command.about(None).after_help(help::examples(name));
        Self { command: command.no_binary_name(true).max_term_width(100), own: PhantomData }
    }

    pub fn into_command(self) -> clap::Command {
        self.command
    }

    pub fn parse(&mut self, words: Vec<OsString>) -> Result<(Own, Common), clap::Error> {
        let matches = self.command.try_get_matches_from_mut(words.into_iter().map(with_two_dashes))?;
        Ok((Own::from_arg_matches(&matches)?, Common::from_arg_matches(&matches)?))
    }

    pub fn help(&mut self) -> String {
        with_one_dash(&self.command.render_help().to_string())
    }
}

/// Prints the help or the mistake, and returns the exit code. Hadoop catches some mistakes and refuses them,
/// and treats the rest as any other error.
pub fn report(error: &clap::Error, error_code: u8) -> anyhow::Result<ExitCode> {
    let text = with_one_dash(&error.to_string());
    if error.kind() == ErrorKind::DisplayHelp {
        print(text.trim_end())?;
        return Ok(ExitCode::SUCCESS);
    }
    tell(printable(text.trim_start_matches("error: ").trim_end()));
    let is_uncaught = matches!(error.kind(), ErrorKind::UnknownArgument | ErrorKind::ValueValidation);
    Ok(ExitCode::from(if is_uncaught { error_code } else { REFUSED }))
}

/// The items of an option that takes a list, without the blank ones.
pub fn items(list: &[String]) -> impl Iterator<Item = &str> {
    list.iter().map(|item| item.trim()).filter(|item| !item.is_empty())
}

fn with_two_dashes(word: OsString) -> OsString {
    match word.to_str().and_then(|word| word.strip_prefix('-')) {
        Some(name) if name.starts_with(|c: char| c.is_ascii_alphabetic() && c != 'D') && name != "h" => {
            format!("--{name}").into()
        }
        _ => word,
    }
}

fn with_one_dash(text: &str) -> String {
    text.replace("--", "-").replace("-json", "--json").replace("-config ", "--config ")
}
