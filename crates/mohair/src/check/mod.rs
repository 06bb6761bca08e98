//! `mohair check`: every finding in a configuration directory, and its queues.

mod tree;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use mohair_conf::{Finding, Findings, Report, Severity};
use mohair_model::{ResourceTypes, Resources, Source, plural, printable};
use serde_json::{Value, json};

use self::tree::Tree;
use crate::context::{Overrides, print};

#[derive(Debug, clap::Args)]
#[command(after_help = "Exits 1 if there are errors, and 0 otherwise. Opens no connection.

Examples:
  mohair check /etc/hadoop/conf
  mohair check -D yarn.scheduler.capacity.root.etl.capacity=40")]
pub struct Args {
    /// The directory to check [default: YARN_CONF_DIR, else HADOOP_CONF_DIR]
    conf_dir: Option<PathBuf>,
    /// Show the limits as amounts of a cluster this size, such as memory-mb=512G,vcores=128
    #[arg(long, value_name = "RESOURCES")]
    cluster: Option<String>,
    /// Print the findings and the queues as one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    overrides: Overrides,
}

pub fn execute(args: Args, overrides: Overrides) -> anyhow::Result<ExitCode> {
    let overrides = overrides.then(args.overrides);
    let dir = args.conf_dir.or_else(|| overrides.dir());
    let pairs = overrides.pairs;
    anyhow::ensure!(
        dir.is_some() || !pairs.is_empty(),
        "there is nothing to check: name a configuration directory, or set YARN_CONF_DIR or HADOOP_CONF_DIR"
    );
    let mut report = mohair_conf::check_dir(dir.as_deref(), &pairs);
    report.add(daemon_errors(&report));
    report.add(mohair_conf::check_manager_state(&report.conf));
    report.add(Findings(Vec::from_iter(mohair_node::RecoverySettings::warning(&report.conf))));
    let tree = match &report.policy {
        Some(policy) => {
            let cluster = args.cluster.map(|text| cluster_size(&text, &policy.types)).transpose();
            Some(Tree::new(policy, cluster.context("--cluster")?))
        }
        None => None,
    };
    if args.json {
        print(format_args!("{:#}", as_json(&report, tree.as_ref())))?;
    } else {
        print(printable(&as_text(&report, tree.as_ref())))?;
    }
    Ok(if report.findings.has_errors() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// Returns the findings that a running ResourceManager shows on its settings page.
pub fn full_report(conf: &mohair_conf::Conf) -> Report {
    let mut report = mohair_conf::check(conf);
    report.add(daemon_errors(&report));
    report
}

/// Returns the errors that each daemon finds in its own settings, for the keys that have no error yet.
fn daemon_errors(report: &Report) -> Findings {
    let mut errors = mohair_node::Settings::from_conf(&report.conf).err().unwrap_or_default();
    errors.extend(mohair_manager::Settings::from_conf(&report.conf).err().unwrap_or_default());
    errors.extend(mohair_storage::check(&report.conf));
    errors.0.retain(|new| {
        !report.findings.errors().any(|old| (&old.key, &old.source) == (&new.key, &new.source))
    });
    errors
}

fn cluster_size(text: &str, types: &ResourceTypes) -> anyhow::Result<Resources> {
    let mut size = Resources::ZERO;
    types.parse_into(text, &mut size)?;
    anyhow::ensure!(size.memory_mb() > 0, "give the cluster some memory, as in memory-mb=512G");
    Ok(size)
}

fn count(report: &Report, severity: Severity) -> usize {
    report.findings.iter().filter(|finding| finding.severity == severity).count()
}

fn as_text(report: &Report, tree: Option<&Tree>) -> String {
    let mut sections = vec![report.findings.iter().map(finding_text).collect::<Vec<_>>().join("\n")];
    sections.extend(tree.map(Tree::text));
    let counts = [Severity::Error, Severity::Warning, Severity::Note]
        .map(|severity| plural(count(report, severity), &severity.to_string()));
    sections.push(counts.join(", "));
    sections.retain(|section| !section.is_empty());
    sections.join("\n\n")
}

/// Prints a finding. Its first line has the `file:line:` form that editors can jump to.
fn finding_text(finding: &Finding) -> String {
    let key = finding.key.as_ref().map(|key| format!("{key}: ")).unwrap_or_default();
    format!("{}: {}: {key}{}\n  fix: {}", finding.place(), finding.severity, finding.problem, finding.fix)
}

fn as_json(report: &Report, tree: Option<&Tree>) -> Value {
    let findings = report.findings.iter().map(|finding| {
        let (file, line) = match &finding.source {
            Source::File { path, line } => (Some(&**path), Some(*line).filter(|&line| line > 0)),
            _ => (None, None),
        };
        json!({
            "severity": finding.severity.to_string(),
            "file": file,
            "line": line,
            "key": finding.key.as_deref(),
            "message": finding.problem,
            "fix": finding.fix,
        })
    });
    json!({
        "errors": count(report, Severity::Error),
        "warnings": count(report, Severity::Warning),
        "findings": findings.collect::<Vec<_>>(),
        "queues": tree.map(Tree::json).unwrap_or_default(),
    })
}
