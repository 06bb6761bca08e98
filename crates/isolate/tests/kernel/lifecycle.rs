//! How containers start and end, and what is left afterwards.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use mohair_isolate::{
    Event, Launch, Launcher, Limits, Settings, StartError, TerminationReason, User, WaitStatus, boot_id,
};
use mohair_model::ContainerId;
use rustix::process::Signal;

use crate::rig::{self, MB, Mode, Rig, TIMEOUT, TestResult, hog, is_running, parent_of, send, wait_until};
use crate::roles::Daemon;

/// Prints three pids: its own, that of an orphan in another session, and that of a child that ignores
/// SIGTERM.
const FAMILY: &str =
    "echo $$; (setsid sleep 300 & echo $!); sh -c 'trap \"\" TERM; echo $$; exec sleep 300' &";

pub fn a_container_gets_what_it_was_given_and_nothing_else() -> TestResult {
    // This descriptor stays open across exec, as if a careless parent of the daemon had left it.
    let _inherited = rustix::io::dup(std::io::stderr()).unwrap();
    let rig = Rig::new(Mode::Bare)?;
    let output_of = |launch: Launch| {
        let id = rig.launch(launch);
        assert_eq!(rig.termination(id).reason, TerminationReason::Exited(WaitStatus::Code(0)));
        fs::read(rig.dir(id).join("stdout")).unwrap()
    };
    let text_of = |argv: &[&str]| String::from_utf8(output_of(rig.command(User::Daemon, argv))).unwrap();

    let mut printf = rig.command(User::Daemon, &["printf", "%s|", "a b", "$X'\"", "é", ""]);
    printf.args.push(OsString::from_vec(vec![0xff]));
    assert_eq!(output_of(printf), ["a b|$X'\"|é||".as_bytes(), b"\xff|"].concat());
    assert_eq!(text_of(&["env"]), "PATH=/usr/bin:/bin\n");
    // The fourth descriptor belongs to `ls` itself.
    assert_eq!(text_of(&["ls", "/proc/self/fd"]), "0\n1\n2\n3\n");
    assert_eq!(text_of(&["readlink", "/proc/self/fd/0"]), "/dev/null\n");
    assert_eq!(text_of(&["grep", "-cE", "^Sig(Blk|Ign):.0*$", "/proc/self/status"]), "2\n");
    let stat = text_of(&["cat", "/proc/self/stat"]);
    assert_eq!(stat.split(' ').next(), stat.split(' ').nth(5), "it leads its own session");
    assert!(text_of(&["pwd"]).contains("/local/container_"));
    Ok(())
}

pub fn a_failed_launch_names_what_failed() -> TestResult {
    let rig = Rig::new(Mode::Bare)?;
    let failure = |launch: Launch| match rig.termination(rig.launch(launch)).reason {
        TerminationReason::LaunchFailed(error) => (error.exit_code(), error.to_string()),
        other => panic!("{other:?}"),
    };
    let command = |program| rig.command(User::Daemon, &[program]);
    let missing = "cannot run \"no-such\": No such file or directory (os error 2)".to_owned();
    assert_eq!(failure(command("no-such")), (Some(127), missing));
    assert_eq!(failure(command("/etc/passwd")).0, Some(126));
    assert_eq!(failure(command("nul\0")).0, Some(126));
    let outside = "cannot enter /: it is outside the node's local and log folders".to_owned();
    assert_eq!(failure(Launch { work_dir: "/".into(), ..command("true") }), (None, outside));
    let not_text = rig.local.join(OsString::from_vec(vec![0xff]));
    assert!(failure(Launch { work_dir: not_text, ..command("true") }).1.contains("UTF-8"));
    Ok(())
}

pub fn programs_are_found_as_a_shell_finds_them() -> TestResult {
    let rig = Rig::new(Mode::Bare)?;
    let reason = |mode, path: &str| {
        let launch =
            Launch { env: vec![("PATH".into(), path.into())], ..rig.command(User::Daemon, &["tool"]) };
        let tool = launch.work_dir.join("tool");
        fs::write(&tool, "exit 7").unwrap();
        fs::set_permissions(tool, fs::Permissions::from_mode(mode)).unwrap();
        match rig.termination(rig.launch(launch)).reason {
            TerminationReason::Exited(status) => Some(status.shell_code()),
            TerminationReason::LaunchFailed(error) => error.exit_code(),
            other => panic!("{other:?}"),
        }
    };
    assert_eq!(reason(0o700, "/no-such:/etc/passwd::/bin"), Some(7));
    assert_eq!(reason(0o600, ".:/bin"), Some(126));
    assert_eq!(reason(0o700, "/bin"), Some(127));
    Ok(())
}

pub fn signals_are_told_apart_from_stops() -> TestResult {
    let rig = Rig::new(Mode::Bare)?;
    let sleeper = || rig.launch(rig.command(User::Daemon, &["sleep", "300"]));
    let killed = sleeper();
    let signalled = sleeper();
    let stopped = sleeper();
    send(Signal::KILL, rig.started(killed));
    rig.launcher.signal(signalled, libc::SIGUSR1);
    rig.launcher.stop(stopped, TIMEOUT * 2);
    assert_eq!(rig.termination(killed).reason, TerminationReason::Exited(WaitStatus::Signal(libc::SIGKILL)));
    assert_eq!(
        rig.termination(signalled).reason,
        TerminationReason::Exited(WaitStatus::Signal(libc::SIGUSR1))
    );
    assert_eq!(
        rig.termination(stopped).reason,
        TerminationReason::Stopped(WaitStatus::Signal(libc::SIGTERM))
    );
    Ok(())
}

pub fn stopping_ends_every_process(mode: Mode) -> TestResult {
    let rig = Rig::new(mode)?;
    let id = rig.shell(&format!("trap 'exit 5' TERM; {FAMILY} wait"), Limits::default());
    let pids = rig.pids(id, 3);
    rig.launcher.stop(id, TIMEOUT * 2);
    wait_until("SIGTERM to act", || !is_running(pids[0]) && !is_running(pids[1]));
    assert!(is_running(pids[2]), "it has its grace");
    rig.launcher.stop(id, Duration::from_millis(10));
    assert_eq!(rig.termination(id).reason, TerminationReason::Stopped(WaitStatus::Code(5)));
    rig.assert_gone(id, &pids);
    Ok(())
}

pub fn what_the_first_process_leaves_is_killed(mode: Mode) -> TestResult {
    let rig = Rig::new(mode)?;
    let script = format!("{FAMILY} until [ $(wc -l <stdout) = 3 ]; do sleep 0.01; done; exit 3");
    let id = rig.shell(&script, Limits::default());
    assert_eq!(rig.termination(id).reason, TerminationReason::Exited(WaitStatus::Code(3)));
    rig.assert_gone(id, &rig.pids(id, 3));
    Ok(())
}

pub fn a_killed_supervisor_takes_its_container_along(mode: Mode) -> TestResult {
    let rig = Rig::new(mode)?;
    let [victim, neighbour] = [(); 2].map(|()| rig.shell(&format!("{FAMILY} wait"), Limits::default()));
    let pids = rig.pids(victim, 3);
    let neighbours = rig.pids(neighbour, 3);
    send(Signal::KILL, parent_of(pids[0]));
    assert_eq!(rig.termination(victim).reason, TerminationReason::SupervisorLost);
    rig.assert_gone(victim, &pids);
    assert!(neighbours.into_iter().all(is_running));
    Ok(())
}

fn lingering_daemon(settings: &Settings) -> (Daemon, Vec<u32>, Vec<PathBuf>) {
    let mut daemon = Daemon::start("linger", settings, None, &[]);
    let (pids, cgroups) = serde_json::from_str(&daemon.line()).unwrap();
    (daemon, pids, cgroups)
}

pub fn a_killed_daemon_leaves_nothing(mode: Mode) -> TestResult {
    Rig::new(mode)?;
    let dir = rig::temp_dir();
    let scratch = dir.path().join("scratch");
    let settings = Settings { scratch: Some(scratch.clone()), ..rig::settings(&scratch, mode) };
    let (daemon, pids, cgroups) = lingering_daemon(&settings);
    let launcher = parent_of(parent_of(pids[0]));
    drop(daemon);
    wait_until("the launcher to end", || !is_running(launcher));
    assert!(!pids.into_iter().any(is_running));
    assert_eq!(cgroups.iter().chain([&scratch]).find(|path| path.exists()), None);
    Ok(())
}

/// Leaves one container running, with neither daemon nor launcher.
fn orphan(dir: &Path, mode: Mode) -> (Settings, Vec<u32>, Vec<PathBuf>) {
    let settings = Settings { containers_outlive_daemon: true, ..rig::settings(dir, mode) };
    let (daemon, pids, cgroups) = lingering_daemon(&settings);
    let launcher = parent_of(parent_of(pids[0]));
    drop(daemon);
    wait_until("the launcher to end", || !is_running(launcher));
    (settings, pids, cgroups)
}

fn adopt(settings: &Settings) -> (Rig, ContainerId) {
    let rig = Rig::start(settings.clone());
    let id = rig::container_id(1);
    assert_eq!(Vec::from_iter(rig.launcher.inherited()), [&id]);
    rig.launcher.adopt(id);
    (rig, id)
}

pub fn an_exit_between_launchers_is_recorded(mode: Mode) -> TestResult {
    Rig::new(mode)?;
    let dir = rig::temp_dir();
    let (settings, pids, cgroups) = orphan(dir.path(), mode);
    let supervisor = parent_of(pids[0]);
    fs::write(dir.path().join("local/go"), "").unwrap();
    wait_until("the supervisor to end", || !is_running(supervisor));
    assert_eq!(cgroups.iter().find(|path| path.exists()), None);

    let (rig, id) = adopt(&settings);
    assert_eq!(rig.termination(id).reason, TerminationReason::Exited(WaitStatus::Code(7)));
    rig.launcher.forget(id);
    wait_until("the record to go", || fs::read_dir(&settings.state_dir).unwrap().count() == 0);
    Ok(())
}

pub fn later_launchers_adopt_a_running_container(mode: Mode) -> TestResult {
    Rig::new(mode)?;
    let dir = rig::temp_dir();
    let (settings, pids, cgroups) = orphan(dir.path(), mode);
    let supervisor = parent_of(pids[0]);
    drop(adopt(&settings));
    let (rig, id) = adopt(&settings);
    assert_eq!(rig.cgroups(), cgroups);
    rig.event(|event| matches!(event, Event::Usage { .. }).then_some(()));
    rig.launcher.stop(id, rig::TIMEOUT);
    assert_eq!(rig.termination(id).reason, TerminationReason::Stopped(WaitStatus::Signal(15)));
    rig.assert_gone(id, &pids);

    wait_until("the supervisor to end", || !is_running(supervisor));
    assert!(cgroups.iter().all(|path| path.exists()));
    drop(rig);
    assert_eq!(cgroups.iter().find(|path| path.exists()), None);
    Ok(())
}

pub fn a_container_that_nobody_can_adopt_ends(mode: Mode) -> TestResult {
    Rig::new(mode)?;
    let dir = rig::temp_dir();
    let (settings, pids, cgroups) = orphan(dir.path(), mode);
    fs::remove_dir_all(settings.state_dir).unwrap();
    wait_until("the processes to end", || !pids.iter().copied().any(is_running));
    wait_until("the cgroups to go", || !cgroups.iter().any(|path| path.exists()));
    Ok(())
}

pub fn what_a_dead_supervisor_left_is_killed_unless_the_machine_has_restarted() -> TestResult {
    Rig::new(Mode::Cgroups)?;
    let dir = rig::temp_dir();
    let (settings, pids, _) = orphan(dir.path(), Mode::Cgroups);
    let supervisor = parent_of(pids[0]);
    send(Signal::KILL, supervisor);
    wait_until("the supervisor to end", || !is_running(supervisor));

    // If the record is from another boot, whatever is in that cgroup is not the container's, and must
    // survive.
    let path = settings.state_dir.join(rig::container_id(1).to_string());
    let record = fs::read_to_string(&path).unwrap();
    let earlier = record.rsplit_once(' ').unwrap().0.replace(&boot_id(), "earlier");
    fs::write(&path, format!("{earlier} {:08x}\n", crc32fast::hash(earlier.as_bytes()))).unwrap();
    let (rig, id) = adopt(&settings);
    assert_eq!(rig.termination(id).reason, TerminationReason::MachineRestarted);
    assert!(is_running(pids[1]));
    drop(rig);

    fs::write(&path, record).unwrap();
    let (rig, id) = adopt(&settings);
    assert_eq!(rig.termination(id).reason, TerminationReason::SupervisorLost);
    rig.assert_gone(id, &pids);
    Ok(())
}

pub fn the_next_launcher_ends_what_a_crash_left_running() -> TestResult {
    Rig::new(Mode::Cgroups)?;
    let dir = rig::temp_dir();
    let settings = rig::settings(dir.path(), Mode::Cgroups);
    let crashed = Rig::start(settings.clone());
    let pids = crashed.pids(crashed.shell(&format!("{FAMILY} wait"), Limits::default()), 3);
    let supervisor = parent_of(pids[0]);
    let launcher = parent_of(supervisor);
    // The launcher is stopped first, so that it cannot clean up after the supervisor.
    send(Signal::STOP, launcher);
    send(Signal::KILL, supervisor);
    wait_until("the supervisor to end", || !is_running(supervisor));
    send(Signal::KILL, launcher);
    crashed.event(|event| matches!(event, Event::LauncherLost).then_some(()));
    assert!(is_running(pids[1]));

    let _next = Rig::start(settings);
    wait_until("the processes to end", || !pids.iter().copied().any(is_running));
    assert_eq!(crashed.cgroups().iter().find(|path| path.exists()), None);
    Ok(())
}

pub fn a_state_dir_serves_one_launcher() -> TestResult {
    let dir = rig::temp_dir();
    let settings = rig::settings(dir.path(), Mode::Bare);
    let _first = Rig::start(settings.clone());
    assert!(matches!(Launcher::start(settings, drop), Err(StartError::StateInUse(_))));
    Ok(())
}

pub fn usage_is_reported_while_running_and_at_the_end(mode: Mode) -> TestResult {
    let rig = Rig::with(mode, |settings| settings.sample_interval = Duration::from_millis(50))?;
    let spin = "perl -e '1 until (times)[0] + (times)[1] >= 0.2'";
    let id = rig.shell(&format!("{spin}; {}", hog(40)), Limits::default());
    rig.event(|event| match event {
        Event::Usage { usage, .. } => (usage.memory_bytes >= 40 * MB && usage.cpu_ms >= 190).then_some(()),
        _ => None,
    });
    rig.launcher.stop(id, Duration::ZERO);
    let usage = rig.termination(id).usage;
    assert!(usage.cpu_ms >= 190 && (40 * MB..60 * MB).contains(&usage.peak_memory_bytes), "{usage:?}");
    Ok(())
}
