//! `mohair run`, by itself and on a cluster.

mod attempts;
mod output;
mod partition;

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use mohair_client::proto::{FinalApplicationStatus, YarnApplicationState};
use mohair_model::ContainerId;
use rustix::process::Signal;

use crate::support::{Cluster, OtherUser, Run, is_alive, mohair, public_dir, wait_for};

/// Runs the README's first example, and checks that it leaves nothing in `TMPDIR`.
fn print_four_ids(mut command: Command) -> String {
    let scratch = public_dir();
    fs::set_permissions(&scratch, fs::Permissions::from_mode(0o1777)).unwrap();
    command.env("TMPDIR", scratch.path()).args(["run", "-n", "4", "--memory", "256M"]);
    let finished = command.args(["--", "sh", "-c", "echo $CONTAINER_ID"]).finish();
    let stderr = finished.stderr.clone();
    let ids: BTreeSet<ContainerId> = finished.success().lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(ids.len(), 4);
    assert_eq!(fs::read_dir(&scratch).unwrap().count(), 0);
    stderr
}

#[test]
fn with_no_configuration_it_prints_four_ids() {
    let stderr = print_four_ids(mohair());
    assert!(stderr.lines().count() <= 1, "{stderr}");
}

#[test]
fn an_ordinary_user_is_told_in_one_line_what_is_not_enforced() {
    let Some(stranger) = OtherUser::find() else { return };
    let stderr = print_four_ids(stranger.mohair());
    assert!(stderr.lines().count() == 1 && stderr.contains("CPU"), "{stderr}");
}

#[test]
fn arguments_and_variables_arrive_unchanged() {
    let words = [
        "two  words",
        "",
        "it's",
        "\"quoted\"",
        "$HOME",
        "`id`",
        "{{PWD}}",
        "<LOG_DIR>",
        "naïve 日本",
        "-n",
        "a\nb",
        "\\",
    ];
    let printed = mohair().args(["run", "--", "printf", "[%s]"]).args(words).finish().success();
    assert_eq!(printed, format!("[{}]", words.join("][")));

    let value = "$PATH {{X}} <CPS> \"'=é";
    let printed =
        mohair().args(["run", "--env", &format!("V={value}"), "--", "printenv", "V"]).finish().success();
    assert_eq!(printed, format!("{value}\n"));

    let mut latin1 = mohair();
    latin1.args(["run", "--", "sh", "-c", "printf %s \"$0\" | od -An -tx1"]).arg(OsStr::from_bytes(b"\xe9"));
    assert_eq!(latin1.finish().success().trim(), "e9");
}

#[test]
fn a_failure_comes_back_with_its_code_and_its_name() {
    let cluster = Cluster::up("");
    let second_fails =
        cluster.run("-n 3 --name mixed", "echo oops >&2; case $CONTAINER_ID in *2) exit 42;; esac");
    assert_eq!(second_fails.failure(&["oops", "exited with code 42", "1 of 3 containers failed"]).code, 42);
    let application = cluster.application_named("mixed");
    assert_eq!(cluster.report(application).final_application_status(), FinalApplicationStatus::AppFailed);
    let why = cluster.mohair(&["why", &application.to_string()]).finish().success();
    assert!(why.contains("failed") && why.contains("42") && why.contains("oops"), "{why}");

    assert_eq!(cluster.mohair(&["run", "no-such-program"]).finish().failure(&["no-such-program"]).code, 127);
    cluster.run("--file /no/such.txt", "true").failure(&["/no/such.txt"]);
    cluster.run("--archive /no/such.zip", "true").failure(&["/no/such.zip"]);
}

#[test]
fn a_size_that_no_node_has_is_refused_with_the_largest_that_fits() {
    let cluster = Cluster::up("--node-resources memory-mb=2048,vcores=2,example.com/licence=3");
    for mode in ["", "--detach"] {
        cluster.run(&format!("{mode} --memory 3G"), "true").failure(&["memory", "2 GB"]);
    }
    cluster.run("--vcores 3", "true").failure(&["vcores", "2 vcores"]);
    cluster.run("--resources example.com/licence=4", "true").failure(&["3 example.com/licence"]);
    cluster.run("--resources widgets=1", "true").failure(&["widgets", "example.com/licence"]);
    cluster.run("--gpus 1", "true").failure(&["yarn.io/gpu"]);
    cluster.run("--queue nowhere", "true").failure(&["nowhere"]);
    cluster.run("-n 2 --resources memory-mb=2048,vcores=2,example.com/licence=3", "true").success();
}

#[test]
fn lines_of_different_containers_never_mix() {
    let cluster = Cluster::up("--nodes 2 --node-resources memory-mb=4096,vcores=4");
    let script =
        "for i in $(seq 300); do printf '%s ' $CONTAINER_ID; printf '%03000d ' $i; echo $CONTAINER_ID; done
                  printf unfinished";
    let stdout = cluster.run("-n 6", script).success();
    let (unfinished, lines): (Vec<_>, Vec<_>) = stdout.lines().partition(|&line| line == "unfinished");
    assert_eq!((unfinished.len(), lines.len()), (6, 1800));
    for words in lines.iter().map(|line| line.split(' ').collect::<Vec<_>>()) {
        assert!(words.len() == 3 && words[0] == words[2] && words[1].len() == 3000, "{words:?}");
    }
}

#[test]
fn files_and_archives_appear_in_the_working_dir() {
    let cluster = Cluster::up("");
    let path = cluster.path().display();
    fs::write(cluster.path().join("hello.sh"), "#!/bin/sh\necho hello\n").unwrap();
    Command::new("tar")
        .args(["czf", "bundle.tgz", "hello.sh"])
        .current_dir(cluster.path())
        .finish()
        .success();
    let flags =
        format!("--file {path}/hello.sh --archive {path}/bundle.tgz --archive {path}/bundle.tgz#renamed");
    let printed =
        cluster.run(&flags, "./hello.sh && sh bundle.tgz/hello.sh && sh renamed/hello.sh").success();
    assert_eq!(printed, "hello\nhello\nhello\n");
}

#[test]
fn output_streams_and_ctrl_c_kills_the_application() {
    let cluster = Cluster::up("");
    let mut run = cluster.script("--name sleeper", "echo pid $$; exec sleep 600").start();
    let pid = run.wait_for_line("pid").replace("pid ", "");
    run.signal(Signal::INT);
    assert_eq!(run.finish().code, 130);
    let report = cluster.report(cluster.application_named("sleeper"));
    assert_eq!(report.yarn_application_state(), YarnApplicationState::Killed);
    wait_for("the container to end", || (!is_alive(&pid)).then_some(()));
}

#[test]
fn a_kill_from_elsewhere_ends_it_with_the_reason() {
    let cluster = Cluster::up("--node-resources vcores=1");
    let mut run = cluster.script("-n 2 --name victim", "echo started; exec sleep 600").start();
    run.wait_for_line("started");
    let application = cluster.application_named("victim");
    cluster.query(async |client| client.kill(application, Some("Making room.")).await);
    run.finish().failure(&["was killed by user", "Making room."]);
}

#[test]
fn a_reader_that_leaves_ends_the_job() {
    let cluster = Cluster::up("");
    let mut endless = cluster.script("--name endless", "while echo y; do sleep 0.01; done");
    let mut child = endless.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    drop(child.stdout.take());
    assert_eq!(wait_for("mohair run to end", || child.try_wait().unwrap()).code(), Some(141));
    let report = cluster.report(cluster.application_named("endless"));
    assert_eq!(report.yarn_application_state(), YarnApplicationState::Killed);
}

#[test]
fn even_kill_9_leaves_nothing_of_an_embedded_cluster() {
    let scratch = public_dir();
    let mut command = mohair();
    let mut run = command
        .env("TMPDIR", scratch.path())
        .args(["run", "sh", "-c", "echo pid $$; exec sleep 600"])
        .start();
    let pid = run.wait_for_line("pid ").replace("pid ", "");
    run.signal(Signal::KILL);
    wait_for("the container to end", || (!is_alive(&pid)).then_some(()));
    wait_for("the folder to go", || fs::read_dir(&scratch).unwrap().next().is_none().then_some(()));
}

#[test]
fn a_detached_job_runs_by_itself() {
    let cluster = Cluster::up("--node-resources vcores=2");
    let application =
        cluster.run("--detach -n 3", "echo \"it's $CONTAINER_ID\"").success().trim_end().parse().unwrap();
    let report = cluster.wait_for_report(application, "its end", |report| report.finish_time() > 0);
    assert_eq!(report.final_application_status(), FinalApplicationStatus::AppSucceeded, "{report:?}");
    assert_eq!(
        cluster.logs(application, "stdout").iter().filter(|log| log.starts_with("it's container_")).count(),
        3
    );

    let application = cluster.run("--detach", "exit 3").success().trim_end().parse().unwrap();
    let report = cluster.wait_for_report(application, "its end", |report| report.finish_time() > 0);
    assert_eq!(report.final_application_status(), FinalApplicationStatus::AppFailed);
    assert!(report.diagnostics().contains("status 3"), "{report:?}");

    mohair().args(["run", "--detach", "true"]).finish().failure(&["mohair up"]);
}

#[test]
fn a_terminal_gets_a_progress_bar() {
    let line = format!("stty cols 80 rows 24; '{}' run -n 3 -- echo hello", env!("CARGO_BIN_EXE_mohair"));
    let mut script = crate::support::unconfigured("script");
    let screen = script.env("TERM", "xterm").args(["-qec", &line, "/dev/null"]).finish().success();
    assert!(screen.contains("/3 done") && screen.matches("hello").count() == 3, "{screen:?}");
}

#[test]
fn one_user_can_fill_a_local_cluster_with_small_jobs() {
    let cluster = Cluster::up("--node-resources vcores=1");
    let mut jobs = [(); 4]
        .map(|()| cluster.script("--vcores 0.25 --memory 64M", "echo started; exec sleep 600").start());
    jobs.iter_mut().for_each(|job| drop(job.wait_for_line("started")));
}
