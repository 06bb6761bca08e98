//! `mohair top`: what is asked, charged and used, live or printed once.
//!
//! `source` fetches the listing of a `page`, `contents` turns it into a table, and a `view` sorts and filters
//! that. `screen` holds the open views and handles the keys, `draw` turns it into lines, and `live` runs the
//! loop.

pub mod contents;
mod draw;
mod hadoop;
mod header;
mod live;
mod page;
mod pager;
mod screen;
mod source;
mod view;

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::ensure;
use mohair_model::ApplicationId;

use self::contents::ContentsBuilder;
use self::page::{Listing, Overview, Page};
use self::screen::{Screen, TABS};
use self::source::{ApplicationFilter, Source};
use self::view::View;
use crate::context::{Overrides, print};
use crate::table::Column;
use crate::table::text::escape;

const EXAMPLES: &str = "\
Press ? for the keys. Hadoop's -queues, -users, -types, -delay, -cols and -rows work with one dash too.

Examples:
  mohair top
  mohair top --queues batch --sort vcores-used
  mohair top --once --view nodes
  mohair top application_1700000000000_0001";

const HADOOPS_OPTIONS: [&str; 6] = ["-queues", "-users", "-types", "-delay", "-cols", "-rows"];

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Start at this application's containers
    #[arg(value_name = "APP_ID", conflicts_with = "view")]
    application: Option<ApplicationId>,
    /// Print the figures once, as plain text. So does a `top` whose output is no terminal
    #[arg(long)]
    once: bool,
    /// The view to start at, or with --once the only one to print
    #[arg(long)]
    view: Option<Tab>,
    /// The column to sort that view by, such as user, time or memory-used
    #[arg(long, value_name = "COLUMN")]
    sort: Option<String>,
    /// Only its rows that hold every one of these words
    #[arg(long, value_name = "WORDS", default_value = "", hide_default_value = true)]
    filter: String,
    #[command(flatten)]
    selection: ApplicationFilter,
    /// Seconds between refreshes
    #[arg(long, value_name = "SECONDS", default_value = "2", value_parser = delay)]
    delay: Duration,
    /// Use at most this many of the terminal's columns
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    cols: Option<u16>,
    /// Use at most this many of its rows
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    rows: Option<u16>,
    #[command(flatten)]
    overrides: Overrides,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Tab {
    #[value(alias = "apps")]
    Applications,
    Queues,
    Nodes,
}

/// Rewrites a command line so that Hadoop's options for `top` have two dashes.
pub fn with_two_dashes(words: impl Iterator<Item = OsString>) -> impl Iterator<Item = OsString> {
    words.scan(false, |is_top, word| {
        *is_top |= word == "top";
        let hadoops = HADOOPS_OPTIONS.iter().find(|option| *is_top && word == **option);
        Some(hadoops.map_or(word, |option| format!("-{option}").into()))
    })
}

pub async fn execute(args: Args, overrides: Overrides) -> anyhow::Result<ExitCode> {
    let client = overrides.then(args.overrides.clone()).interactive_client()?;
    let source = Source { client, selection: args.selection.clone() };
    let is_plain = args.once
        || !io::stdout().is_terminal()
        || std::env::var_os("TERM").is_some_and(|term| term == "dumb");
    let overview = source.overview().await?;
    let builder = ContentsBuilder { overview: &overview, is_plain };
    let page = args
        .application
        .map_or_else(|| TABS[args.view.map_or(0, |tab| tab as usize)].clone(), Page::Application);
    let listing = source.listing(&page, &overview).await?;
    let first = args.first_view(page, builder, &listing)?;
    if !is_plain {
        let columns_max = args.cols.unwrap_or(u16::MAX);
        let rows_max = args.rows.unwrap_or(u16::MAX);
        let options = live::Options { delay: args.delay, columns_max, rows_max };
        return live::run(source, Screen::new(overview, first), options).await;
    }

    let mut paragraphs =
        vec![plain_header(&overview), plain(&first), notes_of_applications(&listing, &overview)];
    for page in TABS[1..].iter().filter(|_| args.view.is_none() && args.application.is_none()) {
        let mut view = View::new(page.clone());
        view.show(builder.contents(&source.listing(page, &overview).await?));
        paragraphs.push(plain(&view));
    }
    paragraphs.retain(|paragraph| !paragraph.is_empty());
    print(paragraphs.join("\n\n"))?;
    Ok(ExitCode::SUCCESS)
}

impl Args {
    fn first_view(&self, page: Page, builder: ContentsBuilder, listing: &Listing) -> anyhow::Result<View> {
        let mut view = View { filter: self.filter.clone(), ..View::new(page) };
        let contents = builder.contents(listing);
        if let Some(sort) = self.sort.as_deref().map(str::to_lowercase) {
            let names: Vec<_> = contents.table.columns.iter().map(Column::name).collect();
            ensure!(
                names.is_empty() || names.contains(&sort),
                "--sort: there is no column {sort:?}; write one of {}",
                names.join(", ")
            );
            view.sort = Some(sort);
        }
        view.show(contents);
        Ok(view)
    }
}

fn plain_header(overview: &Overview) -> String {
    let counts = header::counts(&overview.cluster, false).map(|line| line.to_string());
    let resources = header::resources(overview);
    let notes: String = header::notes(overview).map(|note| format!("\n! {}", escape(note))).collect();
    format!("{}\n{}{notes}", counts.join("\n"), resources.plain(0..resources.rows.len()))
}

fn plain(view: &View) -> String {
    let Some(contents) = &view.contents else { return String::new() };
    let table = if view.rows.is_empty() {
        view.empty_message().to_owned()
    } else {
        contents.table.plain(view.rows.iter().copied())
    };
    let line = |(at, text)| format!("{}{}\n", if at == 0 { "" } else { "! " }, escape(text));
    contents.preface.iter().enumerate().map(line).chain([table]).collect()
}

/// Prints the applications' notes of kinds that the header lacks, which happens when the rest of the cluster
/// outweighs them.
fn notes_of_applications(listing: &Listing, overview: &Overview) -> String {
    let Listing::Applications(applications) = listing else { return String::new() };
    let notes = applications.iter().flat_map(|app| app.notes.iter().map(|note| (app.id, note)));
    let unsaid = notes.filter(|(_, note)| {
        !overview
            .cluster
            .notes
            .iter()
            .any(|shown| (shown.kind, &shown.resource) == (note.kind, &note.resource))
    });
    unsaid.map(|(id, note)| format!("! {id}: {}", escape(&note.text))).collect::<Vec<_>>().join("\n")
}

fn delay(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.1..=86_400.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("write a number of seconds from 0.1 to 86400")
}
