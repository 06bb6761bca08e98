//! The kernel holds each container to its grant. CI runs these on cgroup v1, and on v2 in a guest.

mod node_cap;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use rustix::thread::{CpuSet, sched_getaffinity};

use crate::support::{Cluster, OtherUser, Run, Running, Site, is_alive, is_root, mohair, skip, wait_for};

const NODE: &str = "--node-resources memory-mb=4096,vcores=8";
const NO_CGROUPS: &str = "-Dmohair.node.cgroups.enabled=false";
const POLL_OFTEN: &str = "-Dyarn.nodemanager.container-monitor.interval-ms=100";
const EXECUTOR: &str = "yarn.nodemanager.linux-container-executor";
/// The exit code after a kill for memory, which is the low byte of -104.
const MEMORY_KILL_CODE: i32 = 152;

/// Whether a node can use cgroups here. If it cannot, the test is skipped.
fn has_cgroups() -> bool {
    let report = mohair().arg("doctor").finish().success();
    let missing = report.lines().find(|line| line.starts_with("missing") && !line.contains("users"));
    missing.inspect(|line| skip(line)).is_none()
}

fn enforcing_cluster(flags: &str) -> Option<Cluster> {
    has_cgroups().then(|| Cluster::up(&format!("{NODE} {flags}")))
}

fn perl(site: &Site, flags: &str, program: &str) -> Command {
    let mut command = site.mohair(&["run"]);
    command.args(flags.split_whitespace()).args(["--", "perl", "-e", &format!("$| = 1; {program}")]);
    command
}

fn touch(megabytes: u32) -> String {
    format!("vec($x, {megabytes} << 20, 8) = 1;")
}

/// A shell command that waits until the file `go` exists in the site's directory.
fn until_go(site: &Site) -> String {
    format!("select undef, undef, undef, 0.05 until -e '{}/go';", site.path().display())
}

fn go(site: &Site) {
    fs::write(site.path().join("go"), "").unwrap();
}

/// The last word of the first line that holds `label`.
fn word_after(running: &mut Running, label: &str) -> String {
    running.wait_for_line(label).rsplit(' ').next().unwrap().to_owned()
}

/// A container that spins on one core.
struct Spinner {
    _run: Running,
    pid: String,
}

/// Held by each test that has a spinner, since those of different tests would share the core.
static CORE: Mutex<()> = Mutex::new(());

fn core() -> usize {
    let allowed = sched_getaffinity(None).unwrap();
    (0..CpuSet::MAX_CPU).rfind(|&cpu| allowed.is_set(cpu)).unwrap()
}

impl Spinner {
    fn start(site: &Site, flags: &str) -> Self {
        let script = format!("exec taskset -c {} sh -c 'echo pid $$; while :; do :; done'", core());
        let mut run = site.script(flags, &script).start();
        Self { pid: word_after(&mut run, "pid "), _run: run }
    }

    fn cpu_seconds(&self) -> f64 {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.pid)).unwrap();
        seconds(stat.split(' ').skip(13).take(2))
    }

    /// Returns the spinner's share of the core, and the share that was idle, while it uses two seconds of CPU
    /// time.
    fn shares(&self) -> (f64, f64) {
        let start = Instant::now();
        let cpu = self.cpu_seconds();
        let idle = idle_seconds();
        wait_for("two seconds of CPU time", || (self.cpu_seconds() >= cpu + 2.0).then_some(()));
        let cpu = self.cpu_seconds() - cpu;
        let idle = idle_seconds() - idle;
        let elapsed = start.elapsed().as_secs_f64();
        (cpu / elapsed, idle / elapsed)
    }
}

fn idle_seconds() -> f64 {
    let stat = fs::read_to_string("/proc/stat").unwrap();
    let line = stat.lines().find(|line| line.starts_with(&format!("cpu{} ", core()))).unwrap();
    seconds(line.split(' ').skip(4).take(2))
}

fn seconds<'a>(ticks: impl Iterator<Item = &'a str>) -> f64 {
    ticks.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>()
        / rustix::param::clock_ticks_per_second() as f64
}

#[test]
fn a_busy_core_is_shared_by_vcores_and_an_idle_one_is_used() {
    let Some(cluster) = enforcing_cluster("") else { return };
    let _core = CORE.lock().unwrap_or_else(PoisonError::into_inner);
    let small = Spinner::start(&cluster, "--vcores 1");
    // Other work on the machine takes its part, so "all of it" means that none is left idle.
    let (used, idle) = small.shares();
    assert!(idle < 0.05, "alone it used {used:.2} of the core, and left {idle:.2} idle");

    let large = Spinner::start(&cluster, "--vcores 3");
    let before = [&small, &large].map(Spinner::cpu_seconds);
    large.shares();
    let ratio = (large.cpu_seconds() - before[1]) / (small.cpu_seconds() - before[0]);
    assert!((2.5..3.6).contains(&ratio), "3 vcores got {ratio:.2} times the CPU time of 1");
}

#[test]
fn a_strict_half_vcore_gets_half_a_core() {
    if !has_cgroups() {
        return;
    }
    // The node measures the machine, and so has one vcore for each core.
    let cluster = Cluster::up(&format!("-D{EXECUTOR}.cgroups.strict-resource-usage=true"));
    let _core = CORE.lock().unwrap_or_else(PoisonError::into_inner);
    let (used, idle) = Spinner::start(&cluster, "--vcores 0.5").shares();
    assert!(used < 0.56, "it used {used:.2} of the core");
    // The container may get less only because others wanted the core too.
    assert!(used > 0.45 || idle < 0.45, "it used {used:.2} of the core, and {idle:.2} was idle");
}

fn a_hog_dies_and_its_neighbour_lives(cluster: &Cluster) {
    let program = format!("{} print qq(holding\\n); {}", touch(100), until_go(cluster));
    let mut neighbour = perl(cluster, "--memory 256M", &program).start();
    neighbour.wait_for_line("holding");

    let program = format!("print STDERR qq(last words\\n); {} sleep 300", touch(900));
    let told = ["passing its memory limit", "of 256 MB", "Largest processes", "perl", "Try ", "last words"];
    let hog = perl(cluster, "--memory 256M --name hog", &program).finish().failure(&told);
    assert_eq!(hog.code, MEMORY_KILL_CODE);
    let why = cluster.mohair(&["why", &cluster.application_named("hog").to_string()]).finish().success();
    assert!(told.iter().all(|text| why.contains(text)), "{why}");

    go(cluster);
    neighbour.finish().success();
}

fn what_costs_no_memory_kills_nobody(cluster: &Cluster) {
    // The mapping is private, anonymous and unreserved, so that a small machine grants it too.
    let mmap = if cfg!(target_arch = "x86_64") { 9 } else { 222 };
    let programs = [
        format!("syscall({mmap}, 0, 8 << 30, 3, 0x4022, -1, 0) == -1 and die $!; sleep 1"),
        format!("{} for (1..3) {{ fork or sleep 1, exit }} 1 while wait > 0", touch(170)),
        "open F, '>', 'big' or die $!; $x = 'x' x 2**20; syswrite F, $x or die $! for 1..600; sleep 1"
            .to_owned(),
    ];
    for mut run in programs.map(|program| perl(cluster, "--memory 256M", &program).start()) {
        run.finish().success();
    }
}

#[test]
fn the_kernel_kills_only_a_container_that_really_passes_its_limit() {
    let Some(cluster) = enforcing_cluster(POLL_OFTEN) else { return };
    a_hog_dies_and_its_neighbour_lives(&cluster);
    what_costs_no_memory_kills_nobody(&cluster);
    // Here the kernel touches the memory, and the shell would carry on after `dd` alone was killed.
    let script = "dd if=/dev/zero of=/dev/null bs=900M count=1; sleep 300";
    assert_eq!(
        cluster.run("--memory 256M", script).failure(&["The kernel stopped it"]).code,
        MEMORY_KILL_CODE
    );
}

#[test]
fn polling_kills_only_a_container_that_really_passes_its_limit() {
    let cluster = Cluster::up(&format!("{NODE} {NO_CGROUPS} {POLL_OFTEN}"));
    a_hog_dies_and_its_neighbour_lives(&cluster);
    what_costs_no_memory_kills_nobody(&cluster);
}

/// Finds every directory under `top` that is named `name`.
fn find(top: &Path, name: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(top).into_iter().flatten().flatten();
    let dirs = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    dirs.flat_map(
        |entry| if entry.file_name() == name { vec![entry.path()] } else { find(&entry.path(), name) },
    )
    .collect()
}

fn nothing_is_left(cluster: Cluster, in_cgroups: bool) {
    let script = format!(
        "mkdir -p locked/in; chmod 0 locked; (setsid sh -c 'trap \"\" TERM; echo orphan $$; exec sleep 300' &); \
         echo id $CONTAINER_ID; perl -e \"{}\"",
        until_go(&cluster)
    );
    let mut run = cluster.script("", &script).start();
    let orphan = word_after(&mut run, "orphan ");
    let id = word_after(&mut run, "id ");
    // Another test's cluster can have given out the same id, but under another parent.
    let membership = fs::read_to_string(format!("/proc/{orphan}/cgroup")).unwrap();
    let mut cgroups = find("/sys/fs/cgroup".as_ref(), &id);
    cgroups.retain(|path| membership.contains(&format!("/{}/", path.iter().nth_back(1).unwrap().display())));
    let local = cluster.node_dir(1).join("local");
    assert_eq!((!cgroups.is_empty(), find(&local, &id).len()), (in_cgroups, 1));

    go(&cluster);
    run.finish().success();
    assert!(!is_alive(&orphan));
    assert_eq!(cgroups.iter().find(|path| path.exists()), None);
    let is_empty = |dir: PathBuf| fs::read_dir(dir).map_or(true, |mut entries| entries.next().is_none());
    wait_for("its folders to go", || find(&local, "appcache").into_iter().all(is_empty).then_some(()));
    drop(cluster);
    assert_eq!(cgroups.iter().find(|path| path.parent().unwrap().exists()), None);
}

#[test]
fn a_container_leaves_no_process_cgroup_or_dir() {
    let Some(cluster) = enforcing_cluster("") else { return };
    nothing_is_left(cluster, true);
}

#[test]
fn without_cgroups_a_container_leaves_nothing_either() {
    nothing_is_left(Cluster::up(NO_CGROUPS), false);
}

#[test]
fn a_fork_bomb_harms_neither_the_daemon_nor_the_next_container() {
    let Some(cluster) = enforcing_cluster("-Dmohair.node.container-process-limit=64") else { return };
    // Every process keeps trying to fork, in a session of its own. Should the limit fail, depth stops it at 512.
    let program = format!(
        "$SIG{{TERM}} = 'IGNORE'; $first = $$; print qq(first $$\\n); \
         until ($depth == 9 or $$ == $first && -e '{}/go') {{ \
             $child = fork; \
             if (!defined $child) {{ $told++ or print qq(refused\\n); select undef, undef, undef, 0.1; next }} \
             $depth++; $child ? print qq(child $child\\n) : setpgrp }} \
         $$ == $first or sleep 300; {} exit 1",
        cluster.path().display(),
        until_go(&cluster),
    );
    let mut bomb = perl(&cluster, "", &program).start();
    bomb.wait_for_line("refused");
    assert_eq!(cluster.run("", "echo beside | cat").success(), "beside\n");

    go(&cluster);
    let bomb = bomb.finish().failure(&["refused a new process", "mohair.node.container-process-limit"]);
    let children: Vec<&str> = bomb.stdout.lines().filter_map(|line| line.strip_prefix("child ")).collect();
    assert!((2..=64).contains(&children.len()), "{bomb:?}");
    assert_eq!(children.into_iter().find(|pid| is_alive(pid)), None);
    assert_eq!(cluster.run("", "echo after").success(), "after\n");
}

#[test]
fn without_limits_of_its_own_a_hog_meets_the_nodes_total() {
    if !has_cgroups() {
        return;
    }
    let cluster = Cluster::up("--node-resources memory-mb=256 -Dyarn.nodemanager.pmem-check-enabled=false");
    perl(&cluster, "--memory 64M", &touch(128)).finish().success();
    perl(&cluster, "--memory 64M", &touch(900)).finish().failure(&["host ran out of memory"]);
    cluster.run("--memory 64M", "true").success();
}

#[test]
fn two_users_run_under_their_own_uids_and_cannot_read_each_others_files() {
    if !is_root("running containers as other users") {
        return;
    }
    let flags = format!(
        "{NODE} -Dyarn.nodemanager.container-executor.class=LinuxContainerExecutor \
         -D{EXECUTOR}.nonsecure-mode.limit-users=false"
    );
    let cluster = Cluster::up_with(&flags, |site| {
        let policy = "banned.users=mail\nallowed.system.users=games\nmin.user.id=1000\n";
        fs::write(site.conf_dir().join("container-executor.cfg"), policy).unwrap();
    });
    let as_user = |user: &str, script: &str| cluster.script("", script).env("HADOOP_USER_NAME", user).start();
    let script = format!(
        "echo secret >file; chmod 644 file; echo user $(id -un); \
         echo paths $PWD/file,$LOG_DIRS/stdout,/proc/$$/environ; perl -e \"{}\"",
        until_go(&cluster)
    );
    let mut first = as_user("games", &script);
    assert_eq!(word_after(&mut first, "user "), "games");
    let paths = word_after(&mut first, "paths ");
    for path in paths.split(',') {
        assert!(Path::new(path).is_file(), "{path}");
        let second =
            as_user("nobody", &format!("id -un; cat {path}")).finish().failure(&["Permission denied"]);
        assert_eq!(second.stdout, "nobody\n");
    }
    go(&cluster);
    first.finish().success();

    for (user, reason) in [("mail", "banned.users"), ("news", "min.user.id"), ("no-such", "no user")] {
        as_user(user, "true").finish().failure(&[user, reason]);
    }
}

#[test]
fn doctor_gives_the_fix_for_what_is_missing_and_a_node_that_needs_it_stops() {
    let Some(stranger) = OtherUser::find() else { return };
    let report = stranger.mohair().arg("doctor").finish().success();
    for text in
        ["missing  memory limits", "missing  separate users", "why: cannot write to", "fix: start as root"]
    {
        assert!(report.contains(text), "{report}");
    }
    let key = "yarn.nodemanager.resource.memory.enabled";
    let required = format!("-D{key}=true");
    let report = stranger.mohair().args(["doctor", &required]).finish().failure(&["would not start"]);
    assert!(report.stdout.contains("required by") && report.stdout.contains(key), "{report:?}");
    stranger.mohair().args(["run", &required, "true"]).finish().failure(&[key, "start as root"]);
}
