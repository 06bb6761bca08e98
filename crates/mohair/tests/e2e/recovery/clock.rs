//! Pauses of the ResourceManager, and steps of the wall clock under libfaketime.

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use mohair_client::proto::YarnApplicationState;
use mohair_model::ApplicationId;
use rustix::process::Signal;

use super::{kill, submit};
use crate::support::clock::FakeClock;
use crate::support::{Run, Site, mohair, public_dir, wait_for};

/// A clock step that is longer than a token's ten minutes.
const STEP_SECONDS: i64 = 900;

fn now_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis().try_into().unwrap()
}

/// Runs a job, and checks its reported times against a clock that is `seconds_ahead`.
#[track_caller]
fn assert_job_runs(run: &mut Command, site: &Site, seconds_ahead: i64) {
    let before = now_ms();
    let container = run.finish().success();
    let id: ApplicationId = container.trim().parse::<mohair_model::ContainerId>().unwrap().application();
    let report = site.wait_for_report(id, "its end", |report| report.finish_time() > 0);
    let true_times = before - 1000..now_ms() + 1000;
    for time in [report.start_time(), report.finish_time()] {
        assert!(true_times.contains(&(time - 1000 * seconds_ahead)), "{seconds_ahead} s ahead: {report:?}");
    }
}

#[test]
fn jobs_run_under_mohair_up_after_the_clock_is_stepped() {
    let site = Site::new(&[]);
    let dir = public_dir();
    let Some(clock) = FakeClock::new(dir.path()) else { return };
    let mut up = clock.apply_to(mohair().arg("up").arg("--dir").arg(dir.path().join("cluster"))).start();
    up.wait_for_line("Mohair is up");
    for file in fs::read_dir(dir.path().join("cluster/conf")).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), site.conf_dir().join(file.file_name())).unwrap();
    }
    for seconds_ahead in [STEP_SECONDS, -STEP_SECONDS] {
        clock.set(seconds_ahead);
        assert_job_runs(&mut site.script("", "echo $CONTAINER_ID"), &site, seconds_ahead);
    }
}

#[test]
fn jobs_run_after_the_clock_of_one_daemon_is_stepped() {
    let site = Site::new(&[("yarn.scheduler.capacity.maximum-am-resource-percent", "1")]);
    let dirs = [public_dir(), public_dir()];
    let [Some(managers), Some(nodes)] = dirs.each_ref().map(|dir| FakeClock::new(dir.path())) else {
        return;
    };
    let _manager = managers.apply_to(&mut site.mohair(&["resourcemanager"])).start();
    let node_dir = format!("-Dhadoop.tmp.dir={}", site.path().join("a").display());
    let _node = nodes.apply_to(&mut site.mohair(&["nodemanager", &node_dir])).start();
    assert_job_runs(&mut site.script("", "echo $CONTAINER_ID"), &site, 0);

    let began = Instant::now();
    let spanning = submit(&site, "spans the steps");
    for (manager_ahead, node_ahead) in [(0, STEP_SECONDS), (STEP_SECONDS, -STEP_SECONDS), (-STEP_SECONDS, 0)]
    {
        managers.set(manager_ahead);
        nodes.set(node_ahead);
        assert_job_runs(&mut site.script("", "echo $CONTAINER_ID"), &site, manager_ahead);
    }
    assert_eq!(site.report(spanning).finish_time(), 0);
    kill(&site, spanning);
    let report = site.report(spanning);
    let longest_ms = i64::try_from(began.elapsed().as_millis()).unwrap() + 1000;
    assert!((0..longest_ms).contains(&(report.finish_time() - report.start_time())), "{report:?}");
}

#[test]
fn nothing_expires_while_the_manager_is_stopped() {
    const EXPIRY: Duration = Duration::from_secs(6);
    let expiry_ms = EXPIRY.as_millis().to_string();
    let site = Site::new(&[
        ("yarn.am.liveness-monitor.expiry-interval-ms", &expiry_ms),
        ("yarn.nm.liveness-monitor.expiry-interval-ms", &expiry_ms),
        ("mohair.resourcemanager.suspect.missed-heartbeats", "0"),
    ]);
    let manager = site.start_manager();
    let _node = site.start_node("a");
    let script = format!("echo started; until [ -e {}/go ]; do sleep 0.05; done", site.path().display());
    let mut run = site.script("--name waits", &script).start();
    run.wait_for_line("started");

    manager.signal(Signal::STOP);
    let stopped = Instant::now();
    wait_for("the expiry to pass", || (stopped.elapsed() > EXPIRY + Duration::from_secs(1)).then_some(()));
    manager.signal(Signal::CONT);

    let report = site.report(site.application_named("waits"));
    assert_eq!(report.yarn_application_state(), YarnApplicationState::Running, "{report:?}");
    fs::write(site.path().join("go"), "").unwrap();
    run.finish().success();
    assert!(!manager.stderr().contains("was silent"), "{}", manager.stderr());
}
