//! Parts that the test program plays in a process of their own.

use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::process::{self, Child, ChildStdout, Command, Stdio};
use std::{env, fs};

use mohair_isolate::{Limits, Protection, Settings, TerminationReason, User, drop_privileges};

use crate::rig::{Rig, hog, memory};

const ROLE: &str = "--role";

/// Another process that holds a launcher, as a node daemon does.
pub struct Daemon {
    pub process: Child,
    output: io::Lines<BufReader<ChildStdout>>,
}

impl Daemon {
    /// Starts a process that joins `cgroups`, becomes `user` if one is given, and then plays `role`.
    pub fn start(role: &str, settings: &Settings, user: Option<&str>, cgroups: &[&Path]) -> Self {
        let mut process = Command::new(env::current_exe().unwrap())
            .args([ROLE, role, &serde_json::to_string(settings).unwrap(), user.unwrap_or_default()])
            .args(cgroups)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let output = BufReader::new(process.stdout.take().unwrap()).lines();
        Self { process, output }
    }

    pub fn line(&mut self) -> String {
        self.output.next().expect("the daemon ended early").unwrap()
    }

    /// Lets the daemon end, and returns the rest of its output.
    pub fn finish(mut self) -> String {
        drop(self.process.stdin.take());
        let said: Vec<String> = self.output.by_ref().map(Result::unwrap).collect();
        assert!(self.process.wait().unwrap().success(), "{said:?}");
        said.join("\n")
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

pub fn task_arguments() -> Vec<std::ffi::OsString> {
    vec![ROLE.into(), "echo".into()]
}

pub fn play_if_asked() {
    let args: Vec<String> = env::args().skip(1).collect();
    match args.iter().map(String::as_str).collect::<Vec<_>>().as_slice() {
        [ROLE, "echo"] => echo(),
        [ROLE, role, settings, user, cgroups @ ..] => {
            for cgroup in cgroups {
                fs::write(Path::new(cgroup).join("cgroup.procs"), "0").unwrap();
            }
            if !user.is_empty() {
                drop_privileges(user).unwrap();
            }
            let rig = Rig::start(serde_json::from_str(settings).unwrap());
            match *role {
                "linger" => linger(&rig),
                "enforce" => enforce(&rig),
                "drop" => serve_without_privilege(&rig),
                _ => panic!("there is no role {role}"),
            }
        }
        _ => return,
    }
    process::exit(0);
}

/// Prints its pid, uid and environment, echoes its input, and then waits to be killed.
fn echo() {
    println!(
        "{} {} {:?}",
        process::id(),
        rustix::process::geteuid().as_raw(),
        env::vars().collect::<Vec<_>>()
    );
    io::copy(&mut io::stdin(), &mut io::stdout()).unwrap();
    std::thread::sleep(crate::rig::TIMEOUT * 2);
}

/// Prints the pids of a container and the node's cgroups, and waits for the end of its input.
fn linger(rig: &Rig) {
    let script = "echo $$; setsid sleep 300 & echo $!; until [ -e ../go ]; do sleep 0.05; done; exit 7";
    let pids = rig.pids(rig.shell(script, Limits::default()), 2);
    println!("{}", serde_json::to_string(&(pids, rig.cgroups())).unwrap());
    io::stdin().lines().count();
}

/// Prints what is enforced, and how a container that passes its limit ends.
fn enforce(rig: &Rig) {
    println!("{:?}", rig.launcher.enforcement().summary());
    match rig.launcher.enforcement().gap(Protection::Memory) {
        Some(gap) => println!("{gap}"),
        None => println!("{}", rig.cgroup(Protection::Memory).unwrap().display()),
    }
    match rig.termination(rig.shell(&hog(100), memory(32))).reason {
        TerminationReason::MemoryLimit(kill) => println!("polled: {}", kill.polled),
        other => panic!("{other:?}"),
    }
}

/// Gives up root, and prints who each kind of container runs as.
fn serve_without_privilege(rig: &Rig) {
    drop_privileges("daemon").unwrap();
    for user in [User::Daemon, User::Named("nobody".into())] {
        let files = rig.launcher.files(&user).unwrap();
        let id = rig.launch(rig.command(user, &["id", "-un"]));
        rig.termination(id);
        io::copy(&mut files.open_read(&rig.dir(id).join("stdout")).unwrap(), &mut io::stdout()).unwrap();
        files.remove(&rig.dir(id)).unwrap();
    }
    println!("{} left", fs::read_dir(&rig.local).unwrap().count());
}
