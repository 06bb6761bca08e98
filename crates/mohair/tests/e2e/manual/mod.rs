//! The commands of the README and the quick start, as written, in the empty home of a new user.
//!
//! Each `sh` block runs in turn. A `text` block after it shows its output, where `...` stands for any text and
//! a number for any other.

mod settings;

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::PoisonError;

use regex_lite::Regex;

use crate::spark::{ONE_AT_A_TIME, jars_in_place};
use crate::support::java::{Clients, QUICK_START};
use crate::support::network::with_only_loopback;
use crate::support::{Run, public_folder, repository, wait_for};

/// `.ci/run` and the tests of the package cover these.
const BUILDS_OR_INSTALLS: [&str; 4] = ["cargo install ", "tests/run", "packaging/build", "sudo "];
const BUILD_AND_RUN: &str = "cargo run --release --";

/// The language and the text of each fenced block.
fn blocks(page: &str) -> Vec<(String, String)> {
    let text = fs::read_to_string(repository().join(page)).unwrap();
    let mut prose = text.split("```").step_by(2);
    assert!(
        !prose.any(|it| it.contains("\n\n    ")),
        "{page} has a block that is not fenced, and would not be run"
    );
    let fenced = text.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap());
    fenced.map(|(language, text)| (language.to_owned(), text.to_owned())).collect()
}

fn shows(output: &str, line: &str) -> bool {
    let literal = regex_lite::escape(line.trim()).replace(r"\.\.\.", ".*");
    let pattern = Regex::new(r"\d+").unwrap().replace_all(&literal, r"\d+").replace(' ', " +");
    Regex::new(&pattern).unwrap().is_match(output)
}

/// Returns how many blocks it ran.
fn follow(page: &str, spark: Option<&Clients>) -> usize {
    let (home, blocks) = (public_folder(), blocks(page));
    let own = Path::new(env!("CARGO_BIN_EXE_mohair")).parent().unwrap();
    let mut path = format!("{}:{}", own.display(), std::env::var("PATH").unwrap());
    if let Some(clients) = spark {
        path = format!("{}/bin:{path}", clients.spark_home().display());
        // As a site would, so that each job does not zip them again.
        let [_, setting] = jars_in_place(clients);
        fs::write(home.path().join("spark-defaults.conf"), setting).unwrap();
    }
    let terminal = |script: &str| {
        let mut bash = Command::new("bash");
        bash.args(["-ec", script]).env_clear().env("HOME", home.path()).env("PATH", &path).current_dir(&home);
        bash.env("SPARK_CONF_DIR", home.path());
        // Java does not take its home from the environment.
        bash.env("JAVA_TOOL_OPTIONS", format!("{QUICK_START} -Duser.home={}", home.path().display()));
        bash
    };
    fs::write(home.path().join(".variables"), "").unwrap();
    let (mut clusters, mut count) = (Vec::new(), 0);
    for (index, (_, text)) in blocks.iter().enumerate().filter(|(_, (language, _))| language == "sh") {
        let lines = text.lines().filter(|line| !BUILDS_OR_INSTALLS.iter().any(|it| line.starts_with(it)));
        let script = lines.collect::<Vec<_>>().join("\n").replace(BUILD_AND_RUN, "mohair");
        let shown = blocks.get(index + 1).filter(|(language, _)| language == "text").map_or("", |it| &it.1);
        count += usize::from(!script.is_empty());
        if script.starts_with("mohair up") {
            clusters.push(terminal(&format!("exec {script}")).start());
            clusters.last_mut().unwrap().wait_for_line("Mohair is up");
            continue;
        }
        // A reader is slower than the cluster, so a block that comes too early is tried again.
        let script = format!("exec 2>&1; set -a; . ~/.variables\n{script}\nexport -p >~/.variables");
        let mut last = String::new();
        wait_for(&format!("{shown} from {text}"), || {
            let output = terminal(&script).finish().success();
            let is_shown = shown.lines().all(|line| shows(&output, line));
            if !is_shown && std::mem::replace(&mut last, output.clone()).is_empty() {
                eprintln!("{text}printed\n{output}");
            }
            is_shown.then_some(())
        });
    }
    count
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

#[test]
fn every_page_is_in_the_readme_and_every_link_leads_somewhere() {
    let (root, link) = (repository(), Regex::new(r"\]\(([^):#]*)#?([^):]*)\)").unwrap());
    let readme = fs::read_to_string(root.join("README.md")).unwrap();
    let pages = fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages: Vec<_> = pages.filter(|path| path.is_file()).collect();
    for page in &pages {
        assert!(readme.contains(&format!("({})", page.strip_prefix(&root).unwrap().display())), "{page:?}");
    }
    let anchor_of = |heading: &str| {
        let words = heading.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    let mut broken = Vec::new();
    for page in
        pages.into_iter().chain(["README.md", "ARCHITECTURE.md", "CHANGELOG.md"].map(|name| root.join(name)))
    {
        for (whole, [file, anchor]) in
            link.captures_iter(&fs::read_to_string(&page).unwrap()).map(|it| it.extract())
        {
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let text = fs::read_to_string(&target).unwrap_or_default();
            let has_anchor = text.lines().any(|line| line.starts_with('#') && anchor_of(line) == anchor);
            if !target.exists() || !(anchor.is_empty() || has_anchor) {
                broken.push(format!("{}: {whole}", page.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}
