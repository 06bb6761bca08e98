//! `--help`, the man pages, the completions, and the forms of the log.

use std::fs;
use std::process::Command;

use rustix::process::Signal;
use serde_json::Value;

use crate::support::{Run, Site, has_programs, mohair, public_dir};

fn commands() -> Vec<String> {
    let help = mohair().arg("--help").finish().success();
    let listed = help.split("Commands:\n").nth(1).unwrap().lines().take_while(|line| !line.is_empty());
    let names =
        listed.filter(|line| !line.starts_with("   ")).map(|line| line.split_whitespace().next().unwrap());
    let names: Vec<_> = names.filter(|&name| name != "help").map(str::to_owned).collect();
    assert!(names.len() >= 20, "{help}");
    names
}

#[test]
fn every_command_has_examples_in_its_help_and_in_its_man_page() {
    if !has_programs(&["man"]) {
        return;
    }
    let dir = public_dir();
    mohair().args(["man-pages", "--date", "2026-01-01"]).arg(dir.path()).finish().success();
    let page = |name: &str| {
        let mut man = Command::new("man");
        man.args(["--warnings", "--local-file"]).arg(dir.path().join(format!("{name}.1")));
        let shown = man.env("MANWIDTH", "200").env("LC_ALL", "C").finish();
        assert_eq!(shown.stderr, "", "{name}");
        shown.success()
    };
    let front = page("mohair");
    for command in commands() {
        let help = mohair().args([&command, "--help"]).finish().success();
        let (_, examples) = help.split_once("Examples:\n").unwrap_or_else(|| panic!("no examples in {help}"));
        assert!(examples.contains(&format!("mohair {command}")), "{help}");
        let page = page(&format!("mohair-{command}"));
        assert!(examples.lines().all(|example| page.contains(example.trim())), "{examples}\n{page}");
        assert!(
            front.contains(&format!("mohair-{command}(1)")) && !page.contains("ONEDASH"),
            "{front}\n{page}"
        );
    }
    assert!(page("mohair-application").contains(" -appStates "));
}

#[test]
fn each_shell_completes_commands_and_options_of_both_kinds() {
    if !has_programs(&["bash", "fish", "zsh"]) {
        return;
    }
    let dir = public_dir();
    let run = |shell: &str, script: &str| {
        let completions = mohair().args(["completions", shell]).finish().success();
        assert!(!completions.contains("ONEDASH") && !completions.contains("man-pages"));
        fs::write(dir.path().join(shell), completions).unwrap();
        let mut command = Command::new(shell);
        command.args(["-c", script]).current_dir(dir.path()).env("HOME", dir.path());
        command.finish().success()
    };
    for (words, completed) in
        [("resou", "resourcemanager"), ("run --vc", "--vcores"), ("application -appS", "-appStates")]
    {
        let last = words.rsplit(' ').next().unwrap();
        let count = words.split(' ').count();
        let ask = format!(
            "COMP_WORDS=(mohair {words}); COMP_CWORD={count}; _mohair mohair {last} x; echo $COMPREPLY"
        );
        assert_eq!(run("bash", &format!(". ./bash; {ask}")).trim(), completed);
        assert!(
            run("fish", &format!("source fish; complete --do-complete 'mohair {words}'"))
                .starts_with(completed)
        );
    }
    // zsh completes only on a terminal.
    assert!(run("zsh", "zsh -n ./zsh && cat zsh").contains("-appStates=["));
}

#[test]
fn a_daemon_logs_json_on_request_to_its_last_line() {
    let site = Site::new(&[("yarn.nodemanager.resource.menory-mb", "1")]);
    let records = |log: &str| -> Vec<Value> {
        log.lines().map(|line| serde_json::from_str(line).expect(line)).collect()
    };
    let mut first = site.mohair(&["resourcemanager", "--log-format", "json"]).start();
    let listening = records(&first.wait_for_line("is listening")).remove(0);
    assert!(listening["timestamp"].is_string() && listening["client"].as_str().unwrap().ends_with(":8032"));

    let second = site.mohair(&["resourcemanager"]).env("MOHAIR_LOG_FORMAT", "json").finish().failure(&[]);
    assert_eq!(records(&second.stderr).last().unwrap()["level"], "ERROR");
    first.signal(Signal::TERM);
    let is_finding =
        |record: &Value| record["level"] == "WARN" && record["message"].as_str().unwrap().contains("menory");
    assert!(records(&first.finish().stderr).iter().any(is_finding));

    site.mohair(&["nodemanager"])
        .env("MOHAIR_LOG", "loud")
        .finish()
        .failure(&["MOHAIR_LOG is \"loud\"; write error"]);
}
