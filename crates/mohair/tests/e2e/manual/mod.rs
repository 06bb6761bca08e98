//! Runs the commands of the README and the quick start as written, in the empty home of a new user.
//!
//! Each `sh` block runs in turn. A `text` block after it shows whole lines of its output, in order. In those
//! lines, `...` stands for any text and [`SAMPLE_TIMESTAMP`] for the cluster's own. All else must match.

mod links;
mod settings;

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::PoisonError;

use regex_lite::Regex;
use tempfile::TempDir;

use crate::spark::{ONE_AT_A_TIME, jars_in_place};
use crate::support::java::{Clients, QUICK_START};
use crate::support::network::with_only_loopback;
use crate::support::{Run, public_dir, repository, wait_for};

/// Commands that start with one of these are not run here. `.ci/run` and the tests of the package cover them.
const SKIPPED_COMMANDS: [&str; 4] = ["cargo install ", "tests/run", "packaging/build", "sudo "];
/// The binary under test replaces this command.
const BUILD_AND_RUN: &str = "cargo run --";
/// The manual's ids have this in place of the time at which the ResourceManager started.
const SAMPLE_TIMESTAMP: &str = "1700000000000";

/// A fenced block of a page.
struct Block {
    language: String,
    text: String,
}

fn blocks(page: &str) -> Vec<Block> {
    let text = fs::read_to_string(repository().join(page)).unwrap();
    let mut prose = text.split("```").step_by(2);
    assert!(
        !prose.any(|paragraphs| paragraphs.contains("\n\n    ")),
        "{page} has a block that is not fenced, and would not be run"
    );
    let fenced = text.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap());
    fenced.map(|(language, text)| Block { language: language.to_owned(), text: text.to_owned() }).collect()
}

/// Whether `output` has each line of `expected`, in order.
fn has_lines(output: &str, expected: &str) -> bool {
    // Where memory is polled, the suggested size depends on how far the program grew between two samples.
    let is_polled = !output.contains("The kernel stopped it there");
    let mut printed = output.lines();
    expected.lines().map(str::trim).all(|line| {
        let line = if is_polled && line.starts_with("Try ") { "Try ...: --memory ...M." } else { line };
        let pattern = regex_lite::escape(line).replace(r"\.\.\.", ".*").replace(SAMPLE_TIMESTAMP, r"\d{13}");
        let pattern = Regex::new(&format!("^{pattern}$")).unwrap();
        printed.any(|candidate| pattern.is_match(candidate.trim()))
    })
}

/// The shell of a new user, who has `mohair`, and perhaps Spark, on the `PATH`.
struct Shell {
    home: TempDir,
    path: String,
}

impl Shell {
    fn new(spark: Option<&Clients>) -> Self {
        let home = public_dir();
        let binary_dir = Path::new(env!("CARGO_BIN_EXE_mohair")).parent().unwrap();
        let mut path = format!("{}:{}", binary_dir.display(), std::env::var("PATH").unwrap());
        if let Some(clients) = spark {
            path = format!("{}/bin:{path}", clients.spark_home().display());
            // Spark uses its jars in place, as at a real site, so that each job does not zip them again.
            let [_, setting] = jars_in_place(clients);
            fs::write(home.path().join("spark-defaults.conf"), setting).unwrap();
        }
        fs::write(home.path().join(".variables"), "").unwrap();
        Self { home, path }
    }

    fn command(&self, script: &str) -> Command {
        let home = self.home.path();
        let mut bash = Command::new("bash");
        bash.args(["-ec", script]).current_dir(home);
        bash.env_clear().env("HOME", home).env("PATH", &self.path).env("SPARK_CONF_DIR", home);
        // Java does not take its home from the environment.
        bash.env("JAVA_TOOL_OPTIONS", format!("{QUICK_START} -Duser.home={}", home.display()));
        bash
    }

    /// Repeats `script` until it prints `expected`, since the test can get ahead of the cluster where a reader
    /// would not. Variables that the script sets are kept for the next one.
    fn run_until_it_prints(&self, script: &str, expected: &str) {
        let wrapped = format!("exec 2>&1; set -a; . ~/.variables\n{script}\nexport -p >~/.variables");
        let mut is_first_try = true;
        wait_for(&format!("{expected} from {script}"), || {
            let output = self.command(&wrapped).finish().success();
            let is_expected = has_lines(&output, expected);
            if !is_expected && is_first_try {
                eprintln!("{script}\nprinted\n{output}");
            }
            is_first_try = false;
            is_expected.then_some(())
        });
    }
}

/// Runs the `sh` blocks of `page`, and returns how many it ran.
fn follow(page: &str, spark: Option<&Clients>) -> usize {
    let shell = Shell::new(spark);
    let blocks = blocks(page);
    let mut clusters = Vec::new();
    let mut count = 0;
    for (index, block) in blocks.iter().enumerate().filter(|(_, block)| block.language == "sh") {
        let is_skipped = |line: &str| SKIPPED_COMMANDS.iter().any(|start| line.starts_with(start));
        let lines: Vec<_> = block.text.lines().filter(|line| !is_skipped(line)).collect();
        if lines.is_empty() {
            continue;
        }
        count += 1;
        let script = lines.join("\n").replace(BUILD_AND_RUN, "mohair");
        if script.starts_with("mohair up") {
            let mut cluster = shell.command(&format!("exec {script}")).start();
            cluster.wait_for_line("Mohair is up");
            clusters.push(cluster);
        } else {
            let output = blocks.get(index + 1).filter(|next| next.language == "text");
            shell.run_until_it_prints(&script, output.map_or("", |output| &output.text));
        }
    }
    count
}

#[test]
fn only_timestamps_and_ellipses_may_differ_from_the_manual() {
    let expected = "container_1700000000000_0001 of ... (status -104)\nexit code 152\n";
    let output = "container_1799999999999_0001 of ann (status -104)\nanother line\nexit code 152\n";
    assert!(has_lines(output, expected));
    for (right, wrong) in [("-104", "-103"), ("152", "137"), ("152", "1520"), ("_0001", "_0002")] {
        assert!(!has_lines(&output.replace(right, wrong), expected), "{wrong} passes for {right}");
    }
}

#[test]
fn the_readme_works_as_written() {
    assert!(follow("README.md", None) >= 3);
}

#[test]
fn the_quick_start_works_as_written() {
    let Some(clients) = Clients::find() else { return };
    let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    // Spark's driver listens on every address.
    with_only_loopback(|| assert!(follow("docs/quick-start.md", Some(&clients)) >= 8));
}
