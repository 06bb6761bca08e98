//! `mohair why`: why an application waits, or why it failed.

use std::process::ExitCode;

use mohair_client::proto::{
    ApplicationReport, FinalApplicationStatus, MohairExplainResponse, YarnApplicationState,
};
use mohair_model::{ApplicationId, plural, printable};
use mohair_wire::convert::required;

use crate::context::{Overrides, print};

const EXAMPLES: &str = "\
Examples:
  mohair why application_1700000000000_0001
  mohair why $(mohair run --detach --queue batch -- ./job)";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    overrides: Overrides,
    /// Such as application_1700000000000_0001
    #[arg(value_name = "APP_ID")]
    application: ApplicationId,
}

pub async fn execute(args: Args, overrides: Overrides) -> anyhow::Result<ExitCode> {
    let client = overrides.then(args.overrides).interactive_client()?;
    let report = client.report(args.application).await?;
    let explanation = client.explain(args.application).await?;
    print(printable(&render(args.application, &report, &explanation)?))?;
    Ok(ExitCode::SUCCESS)
}

fn render(
    id: ApplicationId,
    report: &ApplicationReport,
    explanation: &MohairExplainResponse,
) -> anyhow::Result<String> {
    let is_waiting = explanation.waiting.is_some();
    let containers = report.app_resource_usage.as_ref().map_or(0, |usage| usage.num_used_containers());
    let state = match (report.yarn_application_state(), report.final_application_status()) {
        (YarnApplicationState::Finished, FinalApplicationStatus::AppSucceeded) => "succeeded".to_owned(),
        (YarnApplicationState::Killed, _) | (_, FinalApplicationStatus::AppKilled) => "was killed".to_owned(),
        (YarnApplicationState::Failed, _) | (_, FinalApplicationStatus::AppFailed) => "failed".to_owned(),
        (YarnApplicationState::Finished, _) => "has finished".to_owned(),
        _ if is_waiting && containers == 0 => "is waiting".to_owned(),
        _ if is_waiting => format!("holds {} and is waiting for more", plural(containers, "container")),
        (YarnApplicationState::Running, _) => {
            format!("holds {} and is waiting for nothing", plural(containers, "container"))
        }
        _ => "is starting: its ApplicationMaster has yet to register".to_owned(),
    };
    let name = report.name();
    let user = report.user();
    let queue = report.queue();
    let mut paragraphs = vec![format!("{id} ({name:?} of {user}, in {queue}) {state}.")];
    let diagnostics = report.diagnostics.as_deref().unwrap_or_default();
    paragraphs.push(explanation.waiting.as_deref().unwrap_or(diagnostics).trim().to_owned());

    for failure in &explanation.failures {
        let (container, Some(exit)) = (required(&failure.container_id)?, failure.exit()) else { continue };
        let repeats_failure = |paragraph: &String| {
            paragraph.contains(&container.to_string()) && paragraph.contains(exit.diagnostics.trim())
        };
        if !paragraphs.iter().any(repeats_failure) {
            let diagnostics = exit.diagnostics.replacen(&format!("Container {container}"), "It", 1);
            let details = diagnostics.lines().map(|line| format!("\n  {line}")).collect::<String>();
            paragraphs.push(format!("{container} {} (status {}).{details}", exit.cause, exit.status));
        }
    }
    let earlier = explanation.failure_count().saturating_sub(explanation.failures.len() as u64);
    if earlier > 0 {
        paragraphs.push(format!("{} failed before these.", plural(earlier, "more container")));
    }
    paragraphs.retain(|paragraph| !paragraph.is_empty());
    Ok(paragraphs.join("\n\n"))
}
