//! Files and users. The accounts are ones that every Debian system has.

use std::fs::{self, Permissions};
use std::io::{self, BufRead, BufReader, Write};
use std::net::Shutdown;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::path::Path;
use std::thread;

use mohair_isolate::{
    FileOp, Launch, LaunchError, Limits, Settings, TerminationReason, User, UserError, UserPolicy, WaitStatus,
};
use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, prlimit};

use crate::rig::{self, Mode, Rig, Skip, TestResult, is_running, need_root, wait_until};
use crate::roles::{Daemon, task_arguments};

fn named(name: &str) -> User {
    User::Named(name.into())
}

fn policy() -> Option<UserPolicy> {
    Some(UserPolicy { allowed_system: vec!["games".into(), "root".into()], ..UserPolicy::default() })
}

fn rig_with_users() -> Result<Rig, Skip> {
    need_root()?;
    Rig::with(Mode::Bare, |settings| settings.users = policy())
}

fn owner_and_mode(path: &Path) -> (u32, u32) {
    let metadata = fs::symlink_metadata(path).unwrap();
    (metadata.uid(), metadata.mode() & 0o7777)
}

pub fn links_lead_nowhere() -> TestResult {
    let rig = Rig::new(Mode::Bare)?;
    let files = rig.launcher.files(&User::Daemon).unwrap();
    let outside = rig::temp_dir();
    let precious = outside.path().join("precious");
    fs::write(&precious, "safe").unwrap();
    let launch = rig.command(User::Daemon, &["echo", "spoilt"]);
    let dir = launch.work_dir.clone();
    symlink(outside.path(), dir.join("dir")).unwrap();
    for name in ["stdout", "tokens"] {
        symlink(&precious, dir.join(name)).unwrap();
    }
    rustix::fs::mkfifoat(rustix::fs::CWD, dir.join("pipe"), 0o600.into()).unwrap();

    let refusals = [
        files.open_read(&dir.join("stdout")).map(drop),
        files.open_read(&dir.join("dir/precious")).map(drop),
        files.list(&dir.join("dir")).map(drop),
        files.write_private(&dir.join("dir/new"), b""),
        files.create_dir(&dir.join("dir/new"), 0o700),
        files.claim_dir(&dir.join("dir"), 0o700),
        files.remove(&dir.join("dir/precious")),
    ];
    for refusal in refusals {
        assert!(refusal.unwrap_err().to_string().contains("is a symbolic link"));
    }
    assert!(files.open_read(&dir.join("pipe")).unwrap_err().to_string().contains("not a regular file"));
    assert!(files.remove(&rig.local.join("../state")).unwrap_err().to_string().contains("outside"));
    assert!(rig.launcher.remove_leftover(&precious).unwrap_err().to_string().contains("outside"));
    assert!(matches!(
        rig.termination(rig.launch(launch)).reason,
        TerminationReason::LaunchFailed(LaunchError::File(_))
    ));

    files.write_private(&dir.join("tokens"), b"secret").unwrap();
    let listed: Vec<_> =
        files.list(&dir).unwrap().into_iter().map(|entry| (entry.name, entry.bytes)).collect();
    assert_eq!(listed, [("tokens".into(), 6)]);
    files.remove(&dir).unwrap();
    assert!(!dir.exists());

    // The node's own directory cannot be swapped for a link either, once the launcher runs.
    fs::remove_dir(&rig.local).unwrap();
    symlink(outside.path(), &rig.local).unwrap();
    assert!(rig.launcher.remove_leftover(&rig.local.join("precious")).is_err());
    assert!(files.claim_dir(&rig.local.join("new"), 0o700).is_err());
    assert_eq!(fs::read_dir(outside.path()).unwrap().count(), 1);
    assert_eq!(fs::read_to_string(precious).unwrap(), "safe");
    Ok(())
}

/// A rig and a user other than root, since root ignores modes and owners.
fn rig_with_ordinary_user() -> Result<(Rig, User), Skip> {
    match rig_with_users() {
        Ok(rig) => Ok((rig, named("nobody"))),
        Err(_) => Ok((Rig::new(Mode::Bare)?, User::Daemon)),
    }
}

pub fn piped_output_survives_being_opened_again() -> TestResult {
    let (rig, user) = rig_with_ordinary_user()?;
    let script = "echo one; echo two >/dev/stdout; seq 100000 | tee /dev/stderr; printf end";
    let id = rig.launch(Launch { piped: true, ..rig.command(user, &["sh", "-ec", script]) });
    assert_eq!(rig.termination(id).reason, TerminationReason::Exited(WaitStatus::Code(0)));
    let numbers: String = (1..=100_000).map(|number| format!("{number}\n")).collect();
    assert!(rig.stdout(id) == format!("one\ntwo\n{numbers}end"));
    assert!(fs::read_to_string(rig.dir(id).join("stderr")).unwrap() == numbers);
    Ok(())
}

pub fn output_that_cannot_be_stored_is_reported() -> TestResult {
    let rig = Rig::new(Mode::Bare)?;
    let script = "until [ -e go ]; do sleep 0.01; done; exec yes";
    let id = rig.launch(Launch { piped: true, ..rig.command(User::Daemon, &["sh", "-c", script]) });
    // A limit on the size of the supervisor's files stands in for a full disk.
    let supervisor = Pid::from_raw(rig::parent_of(rig.started(id)).cast_signed());
    prlimit(supervisor, Resource::Fsize, Rlimit { current: Some(4096), maximum: Some(4096) }).unwrap();
    fs::write(rig.dir(id).join("go"), "").unwrap();
    let termination = rig.termination(id);
    assert_eq!(termination.reason, TerminationReason::Exited(WaitStatus::Signal(libc::SIGPIPE)));
    assert_eq!(termination.lost_output.unwrap().kind(), io::ErrorKind::FileTooLarge);
    Ok(())
}

pub fn any_tree_can_be_removed() -> TestResult {
    let (rig, user) = rig_with_ordinary_user()?;
    let script = "mkdir -p a/b ro; touch a/b/c ro/d; chmod 0 a/b a; chmod 500 ro; \
                  perl -e 'mkdir q(deep) and chdir q(deep) or die for 1..1500'; chmod 0 .";
    let id = rig.launch(rig.command(user.clone(), &["sh", "-ec", script]));
    assert_eq!(rig.termination(id).reason, TerminationReason::Exited(WaitStatus::Code(0)));
    let files = rig.launcher.files(&user).unwrap();
    files.remove(&rig.dir(id)).unwrap();
    assert!(!rig.dir(id).exists());
    files.remove(&rig.dir(id).join("gone/already")).unwrap();
    Ok(())
}

pub fn users_are_kept_apart() -> TestResult {
    let rig = rig_with_users()?;
    let games = named("games");
    let nobody = named("nobody");
    let first = rig.command(games.clone(), &["sh", "-c", "id -un; id -Gn; cat link/tokens"]);
    let files = rig.launcher.files(&games).unwrap();
    let secret = first.work_dir.join("private/tokens");
    files.create_dir(secret.parent().unwrap(), 0o750).unwrap();
    files.write_private(&secret, b"secret\n").unwrap();
    files
        .apply(vec![FileOp::Symlink { target: "private".into(), link: first.work_dir.join("link") }])
        .unwrap();
    assert_eq!(owner_and_mode(&secret), (files.account().uid, 0o600));
    assert_eq!(rig.lines(rig.launch(first), 3), ["games", "games", "secret"]);
    assert_eq!(io::read_to_string(files.open_read(&secret).unwrap()).unwrap(), "secret\n");

    let second = rig.launch(rig.command(nobody.clone(), &["cat", secret.to_str().unwrap()]));
    assert_eq!(rig.termination(second).reason, TerminationReason::Exited(WaitStatus::Code(1)));
    let others = rig.launcher.files(&nobody).unwrap();
    assert_eq!(others.open_read(&secret).unwrap_err().kind(), io::ErrorKind::PermissionDenied);
    assert_eq!(others.remove(&secret).unwrap_err().kind(), io::ErrorKind::PermissionDenied);
    assert!(others.claim_dir(&rig.local, 0o700).is_err());
    Ok(())
}

pub fn a_user_cannot_stop_the_process_that_handles_their_files() -> TestResult {
    let rig = rig_with_users()?;
    let files = rig.launcher.files(&named("nobody")).unwrap();
    let script = "until [ -s pid ]; do sleep 0.01; done; kill -STOP $(cat pid)";
    let id = rig.launch(rig.command(named("nobody"), &["sh", "-c", script]));
    let launcher = rig::parent_of(rig::parent_of(rig.started(id)));
    let status = |pid: i32| fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let is_worker = |pid: &i32| {
        let status = status(*pid);
        let uids = status.lines().find_map(|line| line.strip_prefix("Uid:\t")).unwrap_or_default();
        status.contains(&format!("PPid:\t{launcher}\n"))
            && uids.split('\t').nth(1) == Some(&files.account().uid.to_string())
    };
    let steps = vec![FileOp::CreateDir { path: rig.dir(id).join("made"), mode: 0o700 }; 20_000];

    // A worker is short-lived, so the test holds one still, and tries again if it has missed it.
    loop {
        let files = files.clone();
        let steps = steps.clone();
        let job = thread::spawn(move || files.apply(steps));
        let mut worker = None;
        while worker.is_none() && !job.is_finished() {
            let names = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.file_name());
            worker = names.filter_map(|name| name.to_str()?.parse().ok()).find(is_worker);
        }
        let Some(worker) = worker else {
            job.join().unwrap().unwrap();
            continue;
        };
        let signal = |signal| kill_process(Pid::from_raw(worker).unwrap(), signal);
        let _ = signal(Signal::STOP);
        let is_stopped = || status(worker).contains("State:\tT");
        wait_until("the worker to stop or end", || is_stopped() || status(worker).is_empty());
        if is_stopped() {
            fs::write(rig.dir(id).join("pid"), worker.to_string()).unwrap();
            let reason = rig.termination(id).reason;
            signal(Signal::CONT).unwrap();
            assert_eq!(reason, TerminationReason::Exited(WaitStatus::Code(1)));
            job.join().unwrap().unwrap();
            return Ok(());
        }
    }
}

pub fn the_policy_refuses_users_by_name() -> TestResult {
    let refusal =
        |rig: &Rig, name| match rig.termination(rig.launch(rig.command(named(name), &["true"]))).reason {
            TerminationReason::LaunchFailed(LaunchError::User(error)) => error,
            other => panic!("{other:?}"),
        };
    let rig = rig_with_users()?;
    assert_eq!(refusal(&rig, "no-such"), UserError::Unknown("no-such".into()));
    assert_eq!(refusal(&rig, "bin"), UserError::Banned("bin".into()));
    assert_eq!(refusal(&rig, "root"), UserError::Root("root".into()));
    assert!(matches!(refusal(&rig, "mail"), UserError::BelowMinimum { .. }));
    assert_eq!(refusal(&Rig::new(Mode::Bare)?, "nobody"), UserError::NoPolicy("nobody".into()));
    Ok(())
}

pub fn a_dir_under_another_owner_is_repaired() -> TestResult {
    let rig = rig_with_users()?;
    let cache = rig.local.join("usercache/nobody");
    let outside = rig.local.with_file_name("outside");
    fs::create_dir_all(cache.join("app")).unwrap();
    fs::set_permissions(&cache, Permissions::from_mode(0o777)).unwrap();
    for path in [&outside, &cache.join("app/file"), &cache.join("foreign")] {
        fs::write(path, "").unwrap();
    }
    chown(cache.join("foreign"), Some(1), None).unwrap();
    fs::hard_link(&outside, cache.join("hard")).unwrap();
    symlink(&outside, cache.join("soft")).unwrap();

    let files = rig.launcher.files(&named("nobody")).unwrap();
    files.claim_dir(&cache, 0o700).unwrap();
    let nobody = files.account().uid;
    assert_eq!(owner_and_mode(&cache), (nobody, 0o700));
    let owners =
        ["app", "app/file", "soft", "hard", "foreign"].map(|name| owner_and_mode(&cache.join(name)).0);
    assert_eq!(owners, [nobody, nobody, nobody, 0, 1]);
    rig.launcher.remove_leftover(&cache).unwrap();
    assert!(!cache.exists() && outside.exists());
    Ok(())
}

pub fn a_helper_runs_as_its_user_until_its_socket_closes() -> TestResult {
    let rig = rig_with_users()?;
    let files = rig.launcher.files(&named("nobody")).unwrap();
    let mut socket = files.spawn_helper(task_arguments(), vec![("A".into(), "b".into())]).unwrap();
    socket.write_all(b"hello\n").unwrap();
    socket.shutdown(Shutdown::Write).unwrap();
    let lines: Vec<String> = BufReader::new(&socket).lines().take(2).map(Result::unwrap).collect();
    let (pid, rest) = lines[0].split_once(' ').unwrap();
    assert_eq!([rest, &lines[1]], [&format!("{} [(\"A\", \"b\")]", files.account().uid), "hello"]);

    // The launcher serves others meanwhile.
    rig.termination(rig.shell("true", Limits::default()));
    let pid = pid.parse().unwrap();
    assert!(is_running(pid));
    drop(socket);
    wait_until("the task to be killed", || !is_running(pid));
    Ok(())
}

pub fn a_daemon_without_privilege_still_serves_users() -> TestResult {
    need_root()?;
    let dir = rig::temp_dir();
    let daemon_user = Some("daemon".into());
    let settings = Settings { daemon_user, users: policy(), ..rig::settings(dir.path(), Mode::Cgroups) };
    assert_eq!(Daemon::start("drop", &settings, None, &[]).finish(), "daemon\nnobody\n0 left");
    Ok(())
}
