//! The Debian package and the tarball, each installed on a throwaway copy of this machine's system.
//! `tests/units` tries the units under systemd.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use nix::sched::{CloneFlags, unshare};
use rustix::process::Signal;

use crate::support::network::with_only_loopback;
use crate::support::{Run, Running, has_programs, public_dir, repository, unconfigured};

const SETTINGS: &str = "/etc/mohair/yarn-site.xml";

#[test]
fn the_package_and_the_tarball_each_run_a_job() {
    if !has_programs(&["dpkg-shlibdeps", "lintian", "needrestart", "systemd-analyze", "systemd-sysusers"]) {
        return;
    }
    let out = public_dir();
    let mut build = Command::new(repository().join("packaging/build"));
    build.args(["--binary", env!("CARGO_BIN_EXE_mohair"), "--out"]).arg(out.path());
    let built = build
        .env("DPKG_DEB_COMPRESSOR_TYPE", "gzip")
        .env("DPKG_DEB_COMPRESSOR_LEVEL", "1")
        .finish()
        .success();
    let [deb, tarball] = built.lines().collect::<Vec<_>>()[..] else { panic!("{built}") };

    sh(&format!("lintian --fail-on error,warning {deb}"));
    on_scratch_system(|| live_with_package(deb));
    on_scratch_system(|| {
        sh(&format!("tar -xf {tarball} -C /usr/local --strip-components=1 --no-overwrite-dir"));
        sh("cp -rn /usr/local/share/mohair/conf /etc/mohair && systemd-sysusers mohair.conf");
        sh("install -D -m 644 /usr/local/share/mohair/needrestart.conf /etc/needrestart/conf.d/mohair.conf");
        sh("install -d -o mohair -m 700 /var/lib/mohair/resourcemanager");
        check_installation("/usr/local");
    });
}

fn live_with_package(deb: &str) {
    let install = format!("dpkg --no-triggers --install {deb}");
    sh(&install);
    assert!(sh("dpkg-query --show --showformat='${Depends}' mohair").contains("libc6 (>= "));
    assert_eq!(sh("dpkg --verify mohair | grep -v '^missing */usr/share/' || true"), "");
    check_installation("/usr");

    let edited = fs::read_to_string(SETTINGS).unwrap() + "<!-- A site's own -->\n";
    fs::write(SETTINGS, &edited).unwrap();
    sh(&install);
    sh("dpkg --no-triggers --remove mohair");
    assert_eq!(fs::read_to_string(SETTINGS).unwrap(), edited);
    assert!(!Path::new("/usr/bin/mohair").exists());
    assert_ne!(fs::read_dir("/var/lib/mohair/resourcemanager").unwrap().count(), 0);

    sh("dpkg --no-triggers --purge mohair");
    for path in
        ["/etc/mohair", "/etc/default/mohair", "/var/lib/mohair", "/var/log/mohair", "/usr/share/mohair"]
    {
        assert!(!Path::new(path).exists(), "{path} is left");
    }
}

/// Starts the daemons as their units would, but with the containers' cgroups beneath the test's own.
fn check_installation(prefix: &str) {
    assert_eq!(sh("command -v mohair").trim(), format!("{prefix}/bin/mohair"));
    let verified =
        shell(&format!("systemd-analyze verify --man=no {prefix}/lib/systemd/system/mohair-*")).finish();
    assert!(verified.code == 0 && !verified.stderr.contains("mohair"), "{verified:?}");
    assert!(sh("mohair check").contains("0 errors, 0 warnings"), "{}", sh("mohair check"));

    assert_eq!(restarted_by_needrestart(), ["mohair-nodemanager.service"]);

    let start = |command: &str| -> Running { shell(&format!("exec {command}")).start() };
    let mut manager = start("setpriv --reuid mohair --regid mohair --init-groups mohair resourcemanager");
    let any_disk = "yarn.nodemanager.disk-health-checker.max-disk-utilization-per-disk-percentage=100";
    let mut node = start(&format!("mohair nodemanager -D {any_disk}"));
    node.wait_for_line("has registered");
    manager.assert_running();
    let status = fs::read_to_string(format!("/proc/{}/status", node.pid().as_raw_nonzero())).unwrap();
    assert!(status.contains(&format!("Uid:\t{}\t", sh("id -u mohair").trim())), "{status}");

    let as_anyone = "setpriv --reuid nobody --regid nogroup --clear-groups";
    let job = "id -un; ls /var/lib/mohair/resourcemanager 2>/dev/null || echo private";
    assert_eq!(
        sh(&format!("{as_anyone} mohair run --memory 128M -- sh -c '{job}'")),
        "mohair-job\nprivate\n"
    );
    assert_eq!(fs::metadata(SETTINGS).unwrap().uid(), 0);
    let listeners = sh("ss --no-header --listening --tcp --numeric");
    assert!(
        listeners.lines().count() >= 7 && listeners.lines().all(|line| line.contains(" 127.0.0.1:")),
        "{listeners}"
    );
    node.signal(Signal::INT);
    node.finish().success();
}

/// Those of a node's two units that needrestart would restart after an update, by its own settings.
fn restarted_by_needrestart() -> Vec<String> {
    let decide = r#"our %nrconf = (verbosity => 0);
        do "/etc/needrestart/needrestart.conf";
        die $@ if $@;
        my %rules = %{$nrconf{override_rc}};
        for my $unit (@ARGV) { print "$unit\n" unless grep { $unit =~ /$_/ && !$rules{$_} } keys %rules }"#;
    let units = "mohair-containers.service mohair-nodemanager.service";
    sh(&format!("perl -e '{decide}' {units}")).lines().map(String::from).collect()
}

/// Whatever `test` writes to the system's directories is gone afterwards, and it cannot reach a running systemd.
fn on_scratch_system(test: impl FnOnce() + Send) {
    with_only_loopback(|| {
        unshare(CloneFlags::CLONE_NEWNS).unwrap();
        sh("mount --make-rprivate / && mount -t tmpfs -o mode=755 scratch /run");
        for dir in ["etc", "usr", "var"] {
            let layers = format!("lowerdir=/{dir},upperdir=/run/.{dir}/upper,workdir=/run/.{dir}/work");
            sh(&format!(
                "mkdir -p /run/.{dir}/upper /run/.{dir}/work && mount -t overlay -o {layers} scratch /{dir}"
            ));
        }
        test();
    });
}

fn shell(script: &str) -> Command {
    let mut shell = unconfigured("sh");
    shell.args(["-c", script]).current_dir("/").env("HADOOP_CONF_DIR", "/etc/mohair");
    shell.env("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin");
    shell
}

#[track_caller]
fn sh(script: &str) -> String {
    shell(script).finish().success()
}
