//! Man pages and shell completions, made from the same definitions as `--help`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::{Arg, Command, CommandFactory, ValueEnum};
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, roman};

use crate::context::print;
use crate::{Cli, yarn};

/// A mark on each of Hadoop's options. clap gives every long option two dashes and Hadoop's have one, so the
/// mark is replaced in the finished text.
const ONE_DASH: &str = "ONEDASH";

const COMPLETION_EXAMPLES: &str = "\
Examples:
  source <(mohair completions bash)
  mohair completions fish > ~/.config/fish/completions/mohair.fish";

const ENVIRONMENT: [(&str, &str); 3] = [
    (
        "YARN_CONF_DIR, HADOOP_CONF_DIR",
        "The folder of Hadoop's configuration files. The first that is set wins.",
    ),
    ("MOHAIR_LOG", "How much a daemon logs: error, warn, info or debug."),
    ("MOHAIR_LOG_FORMAT", "How it logs: text or json."),
];

#[derive(Debug, clap::Args)]
#[command(after_help = COMPLETION_EXAMPLES)]
pub struct CompletionArgs {
    /// The shell that will read it
    shell: Shell,
}

#[derive(Debug, clap::Args)]
pub struct PageArgs {
    /// Where to write them
    #[arg(value_name = "FOLDER")]
    dir: PathBuf,
    /// The date at the foot of each, as YYYY-MM-DD
    #[arg(long)]
    date: String,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Shell {
    Bash,
    Zsh,
    Fish,
}

pub fn print_completions(args: &CompletionArgs) -> anyhow::Result<ExitCode> {
    let (shell, long, single) = match args.shell {
        Shell::Bash => (clap_complete::Shell::Bash, "--", "-"),
        Shell::Zsh => (clap_complete::Shell::Zsh, "--", "-"),
        Shell::Fish => (clap_complete::Shell::Fish, " -l ", " -o "),
    };
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut commands(), "mohair", &mut script);
    print(String::from_utf8(script)?.replace(&format!("{long}{ONE_DASH}"), single).trim_end())?;
    Ok(ExitCode::SUCCESS)
}

pub fn write_pages(PageArgs { dir, date }: &PageArgs) -> anyhow::Result<ExitCode> {
    let mut root = commands();
    root.build();
    for command in root.get_subcommands().chain([&root]) {
        let name = command.get_display_name().unwrap_or(command.get_name());
        let mut page = Vec::new();
        write_page(command, name, date, &mut page)?;
        let path = dir.join(format!("{name}.1"));
        std::fs::write(&path, String::from_utf8(page)?.replace(&format!(r"\-\-{ONE_DASH}"), r"\-"))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// The public commands, each with all its options.
fn commands() -> Command {
    let parsed = Cli::command();
    let with_options = |command: &Command| {
        let Some(full) = yarn::with_options(command.get_name()) else { return command.clone() };
        let aliases = command.get_visible_aliases().map(|alias| leak(alias.to_owned()));
        let about = command.get_about().cloned().unwrap_or_default();
        full.about(about).visible_aliases(aliases).no_binary_name(false).mut_args(with_one_dash)
    };
    Command::new("mohair")
        .version(env!("CARGO_PKG_VERSION"))
        .about(parsed.get_about().cloned().unwrap_or_default())
        .long_about(parsed.get_long_about().cloned().unwrap_or_default())
        .after_help(crate::EXAMPLES)
        .args(parsed.get_arguments())
        .subcommands(parsed.get_subcommands().filter(|command| !command.is_hide_set()).map(with_options))
        .subcommand_required(true)
        .disable_help_subcommand(true)
}

fn with_one_dash(option: Arg) -> Arg {
    let marked = |name: &str| leak(format!("{ONE_DASH}{name}"));
    let Some(long) = option.get_long().filter(|long| !["json", "config"].contains(long)).map(marked) else {
        return option;
    };
    let aliases: Vec<_> = option.get_visible_aliases().into_iter().flatten().map(marked).collect();
    option.long(long).visible_alias(None).visible_aliases(aliases)
}

/// Makes the `'static` name that clap needs. The leak is harmless in a command that prints one text and
/// exits.
fn leak(name: String) -> &'static str {
    name.leak()
}

fn write_page(command: &Command, name: &str, date: &str, page: &mut dyn Write) -> io::Result<()> {
    let source = concat!("Mohair ", env!("CARGO_PKG_VERSION"));
    let usage = command.clone().render_usage().to_string().replace("Usage: ", "");
    let man = Man::new(command.clone().override_usage(usage))
        .title(name.to_uppercase())
        .date(date)
        .source(source)
        .manual("Mohair");
    let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    let (notes, examples) = help.split_once("Examples:\n").unwrap_or((&help, ""));

    man.render_title(page)?;
    // Options and keys must not be hyphenated, or stretched apart.
    Roff::new().control("nh", []).control("ad", ["l"]).to_writer(page)?;
    man.render_name_section(page)?;
    man.render_synopsis_section(page)?;
    man.render_description_section(page)?;
    let mut roff = Roff::new();
    for paragraph in notes.trim().split_terminator("\n\n") {
        roff.control("PP", []).text([roman(paragraph)]);
    }
    roff.to_writer(page)?;
    man.render_options_section(page)?;
    if command.has_subcommands() {
        man.render_subcommands_section(page)?;
    }

    let mut roff = Roff::new();
    roff.control("SH", ["EXAMPLES"]);
    for example in examples.lines() {
        roff.control("PP", []).text([roman(example.trim())]);
    }
    if command.has_subcommands() {
        roff.control("SH", ["ENVIRONMENT"]);
        for (variable, meaning) in ENVIRONMENT {
            roff.control("TP", []).text([bold(variable)]).text([roman(meaning)]);
        }
    }
    roff.control("SH", ["SEE ALSO"]);
    if !command.has_subcommands() {
        roff.text([bold("mohair"), roman("(1).")]);
    }
    roff.text([roman("The package puts the manual in /usr/share/doc/mohair.")]).to_writer(page)
}
