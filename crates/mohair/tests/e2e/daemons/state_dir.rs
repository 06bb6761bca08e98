//! Where the daemons keep their state when the site names no place, and how it gets there from `/tmp`.

use std::fs;
use std::os::unix::fs::chown;
use std::path::{Path, PathBuf};

use rustix::process::Signal;

use crate::support::network::hosts::{Host, with_hosts};
use crate::support::{Run, Running, Site, wait_for};

/// The option that makes a daemon keep its state where Mohair 0.1.0 did by default.
const FORMER_DIR: &str = "-Dhadoop.tmp.dir=/tmp/hadoop-root";
const NOBODY: u32 = 65534;

/// A host with a `/tmp` and a `/var/lib` of its own, and a site that names no directory.
struct Machine<'a> {
    host: &'a Host,
    site: Site,
}

impl<'a> Machine<'a> {
    fn new(host: &'a Host, settings: &[(&str, &str)]) -> Self {
        let site = Site::new(&[]);
        let own = [
            ("yarn.resourcemanager.hostname", host.name()),
            ("mohair.security.allow-root-containers", "true"),
            ("yarn.nodemanager.disk-health-checker.max-disk-utilization-per-disk-percentage", "100"),
        ];
        site.write_settings("yarn-site.xml", &[&own, settings].concat());
        // Two mounts count as two file systems, even on one disk. The site stays in sight beneath `/tmp`.
        let script = r#"mkdir -p "$1/lib" "$1$1" && chmod 1777 "$1/tmp" && mount --bind "$1" "$1$1" &&
                        mount --bind "$1/lib" /var/lib && mount --rbind "$1/tmp" /tmp"#;
        fs::create_dir(site.path().join("tmp")).unwrap();
        host.command("sh").args(["-c", script, "sh"]).arg(site.path()).finish().success();
        Self { host, site }
    }

    fn start(&self, flags: &[&str]) -> [Running; 2] {
        [("resourcemanager", "is listening"), ("nodemanager", "has registered")].map(|(daemon, ready)| {
            let mut daemon = self.host.enter(self.site.mohair(&[daemon]).args(flags)).start();
            daemon.wait_for_line(ready);
            daemon
        })
    }

    fn former_place(&self) -> PathBuf {
        self.site.path().join("tmp/hadoop-root")
    }

    fn place(&self) -> PathBuf {
        self.site.path().join("lib/mohair")
    }

    fn node_ids(&self) -> Vec<String> {
        let nodes = self.site.query(async |client| client.nodes().await);
        nodes.iter().map(|node| format!("{:?}", node.node_id)).collect()
    }
}

fn stop(daemons: [Running; 2], signal: Signal) {
    for mut daemon in daemons.into_iter().rev() {
        daemon.signal(signal);
        daemon.finish();
    }
}

#[test]
fn state_moves_out_of_tmp_under_a_running_job_and_then_survives_a_reboot() {
    with_hosts(["machine"], |_, [host]| {
        let machine = Machine::new(host, &[]);
        let site = &machine.site;
        let daemons = machine.start(&[FORMER_DIR]);
        let gate = site.path().join("gate");
        let script = format!("echo started; until [ -e {} ]; do sleep 0.05; done; echo done", gate.display());
        let mut job = site.script("--name through", &script).start();
        job.wait_for_line("started");
        let application = site.application_named("through");
        let nodes = machine.node_ids();
        for daemon in ["resourcemanager", "nodemanager"] {
            let second = site.mohair(&[daemon, "-Dyarn.resourcemanager.hostname=127.0.0.1"]);
            host.enter(&second).finish().failure(&["/tmp/hadoop-root", "another daemon is using it"]);
        }

        // The second start finds the launcher's records still in the former place.
        stop(daemons, Signal::KILL);
        stop(machine.start(&[]), Signal::KILL);
        let daemons = machine.start(&[]);
        fs::write(gate, "").unwrap();
        assert_eq!(job.finish().success(), "started\ndone\n");
        assert!(!machine.former_place().join("mohair-manager").exists());
        assert!(!machine.former_place().join("yarn-nm-recovery/mohair-node/journal-a").exists());

        stop(daemons, Signal::KILL);
        fs::remove_dir_all(machine.former_place()).unwrap();
        let _daemons = machine.start(&[]);
        assert_eq!((site.report(application).name(), machine.node_ids()), ("through", nodes));
        assert_eq!(site.run("", "echo again").success(), "again\n");
        assert!(machine.place().join("mohair-node/containers").symlink_metadata().unwrap().is_dir());
    });
}

#[test]
fn state_that_another_user_could_have_planted_in_tmp_is_left_there() {
    with_hosts(["machine"], |_, [host]| {
        let machine = Machine::new(host, &[]);
        let daemons = machine.start(&[FORMER_DIR]);
        machine.site.run("--name planted", "true").success();
        stop(daemons, Signal::INT);
        let planted = ["mohair-manager", "yarn-nm-recovery"].map(|name| machine.former_place().join(name));
        for dir in &planted {
            chown(dir, Some(NOBODY), None).unwrap();
        }

        let daemons = machine.start(&[]);
        assert!(daemons.iter().all(|daemon| daemon.stderr().contains("belongs to uid 65534")));
        assert!(machine.site.query(async |client| client.applications(Default::default()).await).is_empty());
        assert!(planted[0].join("live.redb").exists() && planted[1].join("mohair-node/label.json").exists());
    });
}

#[test]
fn logs_that_await_their_upload_survive_the_move_and_a_reboot() {
    with_hosts(["machine"], |_, [host]| {
        let machine = Machine::new(host, &[("yarn.log-aggregation-enable", "true")]);
        let site = &machine.site;
        let store = site.path().join("store");
        let store_flag = format!("-Dyarn.nodemanager.remote-app-log-dir={}", store.display());
        for (name, flags, is_rebooted) in [("old", &[FORMER_DIR][..], false), ("new", &[], true)] {
            // No upload can succeed while a file is in the store's place.
            let _ = fs::remove_dir_all(&store);
            fs::write(&store, "").unwrap();
            let daemons = machine.start(&[flags, &[&store_flag]].concat());
            site.run(&format!("--name {name}"), &format!("echo {name}-output")).success();
            let id = site.application_named(name).to_string();
            stop(daemons, Signal::KILL);
            fs::remove_file(&store).unwrap();
            if is_rebooted {
                fs::remove_dir_all(machine.former_place()).unwrap();
            }

            let daemons = machine.start(&[&store_flag]);
            wait_for("the upload", || holds_text(&store, &format!("{name}-output")).then_some(()));
            assert!(site.mohair(&["logs", &store_flag, &id]).finish().success().contains("-output"));
            stop(daemons, Signal::INT);
        }
    });
}

fn holds_text(path: &Path, text: &str) -> bool {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().any(|entry| holds_text(&entry.path(), text)),
        Err(_) => fs::read(path).is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains(text)),
    }
}

#[test]
fn an_ordinary_user_keeps_state_in_the_state_home() {
    with_hosts(["machine"], |_, [host]| {
        let machine = Machine::new(host, &[]);
        let binary = machine.site.path().join("mohair");
        let home = machine.site.path().join("home");
        host.command("install").arg(env!("CARGO_BIN_EXE_mohair")).arg(&binary).finish().success();
        fs::create_dir(&home).unwrap();
        chown(&home, Some(NOBODY), None).unwrap();
        let start = |daemon: &str, variable: &str, dir: &Path| {
            let mut command = host.command("setpriv");
            command.args([format!("--reuid={NOBODY}"), format!("--regid={NOBODY}")]).arg("--clear-groups");
            command.arg(&binary).arg(daemon).env("HADOOP_CONF_DIR", machine.site.conf_dir());
            command.env_remove("XDG_STATE_HOME").env(variable, dir).start()
        };
        for (variable, place) in [("HOME", ".local/state/mohair"), ("XDG_STATE_HOME", "mohair")] {
            for (daemon, file) in
                [("resourcemanager", "mohair-manager/format"), ("nodemanager", "mohair-node/label.json")]
            {
                let _daemon = start(daemon, variable, &home);
                wait_for(file, || home.join(place).join(file).exists().then_some(()));
            }
        }
        for daemon in ["resourcemanager", "nodemanager"] {
            start(daemon, "HOME", Path::new("/nonexistent")).wait_for_line("will not survive a reboot");
        }
    });
}
