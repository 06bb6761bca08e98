//! A container's output, limits and end, none of which depend on the daemon.

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use rustix::process::Signal;

use super::proxy::Proxy;
use super::{SETTING, VARIABLE, run, script, wrapped};
use crate::support::docker::{Docker, IMAGE};
use crate::support::{OtherUser, Run, Running, has_programs};

/// Starts a job that runs `rest` once the file `go` is in the directory that it also returns.
fn start_waiting(docker: &Docker, rest: &str) -> (Running, String) {
    let script = format!("echo in $PWD; until [ -e go ]; do sleep 0.1; done; {rest}");
    let mut job = run(docker, "", &["sh", "-c", &script]).start();
    let dir = job.wait_for_line("in /").replace("in /", "/");
    (job, dir)
}

#[test]
fn containers_outlive_a_daemon_with_live_restore_and_lose_no_output() {
    let Some(mut docker) = Docker::start_with(true) else { return };
    let (mut brief, brief_dir) = start_waiting(&docker, "echo unseen by Docker; exit 7");
    let rest = "seq 100000; rm go; echo counted; until [ -e go ]; do sleep 0.1; done; echo back >&2; exit 9";
    let (mut long, long_dir) = start_waiting(&docker, rest);
    let (mut stopped, _) = start_waiting(&docker, "true");
    let release = |dir: &str| fs::write(Path::new(dir).join("go"), "").unwrap();

    docker.stop();
    release(&brief_dir);
    let ran = brief.finish();
    assert!(ran.code == 7 && ran.stdout.ends_with("\nunseen by Docker\n"), "{ran:?}");
    stopped.signal(Signal::INT);
    stopped.finish().failure(&[]);
    release(&long_dir);
    long.wait_for_line("counted");

    docker.start_daemon();
    release(&long_dir);
    let ran = long.finish().failure(&["back\n"]);
    let numbers: String = (1..=100_000).map(|number| format!("{number}\n")).collect();
    assert!(ran.code == 9 && ran.stdout == format!("in {long_dir}\n{numbers}counted\n"), "{}", ran.stderr);
    docker.wait_until_empty();
}

#[test]
fn a_container_is_lost_with_a_daemon_whose_socket_stays_open_through_its_restart() {
    let Some(mut docker) = Docker::start() else { return };
    // As systemd does, the proxy keeps each request until the next daemon can answer it.
    let restart = Arc::new(Mutex::new(()));
    let awaited = restart.clone();
    let proxy = Proxy::start(&docker, move |_| {
        drop(awaited.lock());
        None
    });
    let mut job =
        run(&docker, "", &["sh", "-c", "echo started; sleep 600"]).env("DOCKER_HOST", &proxy.host).start();
    job.wait_for_line("started");

    let restarting = restart.lock().unwrap();
    docker.stop();
    docker.start_daemon();
    drop(restarting);
    job.finish().failure(&["was lost with the Docker daemon", "live-restore"]);
    assert_eq!(docker.containers(), "");
}

#[test]
fn docker_kill_is_not_taken_for_a_restart_of_the_daemon() {
    let Some(mut docker) = Docker::start_with(true) else { return };
    for restarts_first in [false, true] {
        let (mut job, _) = start_waiting(&docker, "true");
        if restarts_first {
            docker.stop();
            docker.start_daemon();
        }
        docker.shell("docker kill $(docker ps -q)");
        job.finish().failure(&["was killed by SIGKILL"]);
    }
}

#[test]
fn a_launch_that_the_daemon_hangs_up_on_is_tried_again_and_runs_once() {
    let Some(docker) = Docker::start() else { return };
    let starts = AtomicUsize::new(0);
    let pings = AtomicUsize::new(0);
    // The proxy hangs up on the first start, and on the two pings after it.
    let proxy = Proxy::start(&docker, move |line| {
        let is_away = line.contains("/start ") && starts.fetch_add(1, Ordering::SeqCst) == 0
            || line.contains("/_ping") && (1..=2).contains(&pings.fetch_add(1, Ordering::SeqCst));
        is_away.then(String::new)
    });
    assert_eq!(
        run(&docker, "", &["echo", "once"]).env("DOCKER_HOST", &proxy.host).finish().success(),
        "once\n"
    );
    assert_eq!(docker.containers(), "");
}

#[test]
fn a_node_that_is_not_root_reports_a_kill_for_memory() {
    let (Some(docker), Some(stranger)) = (Docker::start(), OtherUser::find()) else { return };
    docker.shell("chmod 666 socket");
    let mut job = stranger.mohair();
    job.env("DOCKER_HOST", docker.host()).args(["run", "--docker", IMAGE, "--memory", "64M", "--"]);
    job.args(["dd", "if=/dev/zero", "of=/dev/null", "bs=300M", "count=1"]);
    job.finish().failure(&["passing its memory limit"]);
}

#[test]
fn a_programs_own_code_is_not_taken_for_a_signal() {
    let Some(docker) = Docker::start() else { return };
    for code in [129, 137, 159] {
        let ran =
            script(&docker, "", &format!("exit {code}")).failure(&[&format!("exited with code {code}")]);
        assert!(ran.code == code && !ran.stderr.contains("SIG"), "{ran:?}");
    }
    script(&docker, "", "kill -KILL $$").failure(&["was killed by SIGKILL"]);
}

#[test]
fn the_entry_point_runs_first_unless_it_is_skipped() {
    let Some(docker) = Docker::start() else { return };
    assert_eq!(script(&docker, "", "echo $MARK").success(), "/in-image\n");
    fs::write(docker.path().join("plain"), "echo no first line $1 $MARK").unwrap();
    docker.shell("chmod +x plain");
    let skip = format!("{VARIABLE}SKIP_ENTRYPOINT=true --file {}/plain", docker.path().display());
    assert_eq!(run(&docker, &skip, &["./plain", "a"]).finish().success(), "no first line a\n");
    assert_eq!(run(&docker, &skip, &["absent"]).finish().failure(&["cannot run \"absent\""]).code, 127);
    assert_eq!(run(&docker, &skip, &["/in-image"]).finish().failure(&["Permission denied"]).code, 126);
}

#[test]
fn shared_memory_is_as_large_as_the_grant() {
    let Some(docker) = Docker::start() else { return };
    let fill = "dd if=/dev/zero of=/dev/shm/batch bs=1M count=100 2>/dev/null && grep /dev/shm /proc/mounts";
    assert!(script(&docker, "--memory 256M", fill).success().contains("size=262144k"));
}

#[test]
fn the_nodes_caps_hold_for_all_its_containers_together() {
    let Some(docker) = Docker::start() else { return };
    let node = "-Dyarn.nodemanager.pmem-check-enabled=false -Dyarn.nodemanager.resource.memory-mb=256";
    // Each container is within the cap by itself.
    let hold = "set -o pipefail; dd if=/dev/zero bs=180M count=1 | sleep 600";
    let mut pair =
        run(&docker, &format!("{node} -n 2 --memory 128M --vcores 0.1"), &["sh", "-c", hold]).start();
    pair.wait_for_line("its host ran out of memory");
    drop(pair);

    let flags = "-Dyarn.nodemanager.resource.percentage-physical-cpu-limit=50";
    let mut job = run(&docker, flags, &["sh", "-c", "cat /proc/self/cgroup; echo listed; sleep 600"]).start();
    job.wait_for_line("listed");
    let memberships = job.stdout();
    let (mount, file, path) =
        match memberships.lines().find(|line| line.split([':', ',']).any(|controller| controller == "cpu")) {
            Some(line) => ("/sys/fs/cgroup/cpu", "cpu.cfs_quota_us", line),
            None => ("/sys/fs/cgroup", "cpu.max", memberships.lines().next().unwrap()),
        };
    let quota =
        fs::read_to_string(format!("{mount}{}/../{file}", path.splitn(3, ':').nth(2).unwrap())).unwrap();
    assert!(quota.starts_with(|first: char| first.is_ascii_digit()), "{quota}");
}

#[test]
fn a_jvm_finds_its_memory_limit() {
    let Some(docker) = has_programs(&["java"]).then(Docker::start).flatten() else { return };
    let java = docker.shell("readlink -f $(command -v java)");
    let home = Path::new(java.trim()).ancestors().nth(2).unwrap().to_str().unwrap();
    let dirs = ["/usr", "/lib", "/lib64", "/etc", home].into_iter().filter(|path| Path::new(path).exists());
    let mounts = dirs.map(|dir| format!("{dir}:{dir}")).collect::<Vec<_>>().join(",");
    let flags = format!("--memory 256M {SETTING}default-ro-mounts={mounts}");
    let said =
        script(&docker, &flags, &format!("{} -XshowSettings:system -version 2>&1", java.trim())).success();
    assert!(said.contains("Memory Limit: 256.00M"), "{said}");
}

#[test]
fn without_cgroups_of_the_nodes_own_dockers_hold_the_limits() {
    let Some(docker) = Docker::start() else { return };
    let flags = "-Dmohair.node.cgroups.enabled=false --memory 64M";
    script(&docker, flags, "dd if=/dev/zero of=/dev/null bs=300M count=1; sleep 600")
        .failure(&["passing its memory limit"]);
    assert_eq!(script(&docker, flags, "sleep 600 & echo done").success(), "done\n");
    assert_eq!(docker.containers(), "");
}

#[test]
fn output_that_cannot_be_stored_is_reported_and_fails_the_job() {
    let Some(docker) = Docker::start() else { return };
    // A limit on the size of files fails a write at once, where a full disk would be waited for.
    let job = run(&docker, "", &["sh", "-c", "seq 3000000 >&2; true"]);
    let quiet = ["sh", "-c", r#"(prlimit --fsize=10000000 "$@"; echo "code $?") 2>&1 | tail -n 20"#, "sh"];
    let said = wrapped(&quiet, &job).finish().success();
    assert!(said.contains("File too large") && !said.contains("code 0\n"), "{said}");
}
