//! `mohair usage`: an application's next size, or what a period has cost.

mod application;
mod csv;
mod next_run;
mod period;
mod time;

use std::process::ExitCode;

use anyhow::{anyhow, ensure};
use mohair_model::ApplicationId;
use mohair_stats::{ApplicationDetail, Query, UsageReport};

use self::period::GroupBy;
use self::time::Moment;
use crate::context::{Overrides, print, tell};
use crate::stats;
use crate::table::text::escape;
use crate::yarn::output::Output;

const EXAMPLES: &str = "\
A time is a span before now (90m, 12h, 7d, 2w), a local date (2026-03-01), a local date and time
(2026-03-01T08:00), or that with an offset (2026-03-01T08:00Z).

Examples:
  mohair usage application_1700000000000_0001
  mohair usage --since 7d
  mohair usage --since 2026-03-01 --until 2026-04-01 --by user --csv";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Set this application's sizes against their peaks, and suggest the next. Without it, report on a period
    #[arg(value_name = "APP_ID", conflicts_with_all = ["since", "until", "by"])]
    application: Option<ApplicationId>,
    /// The start of the period [default: a day before its end]
    #[arg(long, visible_alias = "from", value_name = "TIME")]
    since: Option<Moment>,
    /// The end of the period [default: now]
    #[arg(long, visible_alias = "to", value_name = "TIME")]
    until: Option<Moment>,
    /// What a row stands for [default: users, then queues; in CSV, both]
    #[arg(long)]
    by: Option<GroupBy>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    overrides: Overrides,
}

pub async fn execute(args: Args, overrides: Overrides) -> anyhow::Result<ExitCode> {
    let client = overrides.then(args.overrides).interactive_client()?;
    let explained = |error| match stats::is_from_hadoop(&error) {
        true => anyhow!(
            "this ResourceManager is Hadoop's, which keeps no record of what containers ask for and use"
        ),
        false => error,
    };
    let json = Output { is_json: true };
    if let Some(id) = args.application {
        let detail: ApplicationDetail =
            stats::read(&client, &Query::Application(id)).await.map_err(explained)?;
        match (args.json, args.csv) {
            (true, _) => json.show_json(application::json(&detail)?)?,
            (_, true) => print(csv::text(application::records(&detail))?)?,
            _ => print(application::text(&detail))?,
        }
        return Ok(ExitCode::SUCCESS);
    }

    let now = jiff::Timestamp::now().as_millisecond();
    let [from, to] = [args.since, args.until].map(|moment| moment.map(|moment| moment.at(now)));
    ensure!(from.is_none_or(|from| from <= to.unwrap_or(now)), "--since is later than --until, or than now");
    // The first call finds out quickly whether anyone is there. A long history can take a while to add up.
    client.is_hadoop().await?;
    let client = client.answer_time_max(std::time::Duration::MAX);
    let period: UsageReport = stats::read(&client, &Query::Usage { from, to }).await.map_err(explained)?;
    if period.hidden > 0 {
        tell(format!("left out: {} applications that {} may not view", period.hidden, escape(client.user())));
    }
    match (args.json, args.csv) {
        (true, _) => json.show_json(serde_json::to_value(&period)?)?,
        (_, true) => print(csv::text(period::records(&period, args.by.unwrap_or(GroupBy::Both)))?)?,
        _ => print(period::text(&period, args.by))?,
    }
    Ok(ExitCode::SUCCESS)
}
