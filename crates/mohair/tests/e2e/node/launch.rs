//! What a container starts with, and how its output is read.

use std::collections::HashMap;
use std::fs;

use mohair_model::ExitCause;
use mohair_wire::proto::{Credentials, CredentialsKv, StringBytesMap};
use mohair_wire::{Exception, credentials};

use super::manager::ScriptedManager;
use super::rig::{NodeRig, OTHER_APPLICATION, assert_says};
use crate::support::{Site, wait_for};

#[test]
fn a_hadoop_container_gets_hadoops_environment_and_none_of_the_daemons_secrets() {
    let site = Site::new(&[("yarn.nodemanager.admin-env", "SITE=$ZONE/x")]);
    let mut command = site.mohair(&["nodemanager"]);
    command.envs([("TZ", "Asia/Tokyo"), ("LANG", "C"), ("ZONE", "east"), ("SECRET", "hidden")]);
    let rig = NodeRig::launch(site, command, ScriptedManager::new()).registered();
    let job = rig
        .hadoop("test -d tmp && test $JVM_PID -gt 0 && env 1> <LOG_DIR>/out")
        .variable("CLASSPATH", "{{PWD}}<CPS>$LIB/*")
        .variable("LIB", "<LOG_DIR>/lib")
        .variable("LANG", "$LANG.UTF-8")
        .variable("CONTAINER_ID", "mine")
        .variable("with.dots", "kept");
    rig.output(&job);

    let id = job.id();
    let node = rig.id();
    let printed = fs::read_to_string(rig.log_dir(id).join("out")).unwrap();
    let found: HashMap<_, _> = printed.lines().filter_map(|line| line.split_once('=')).collect();
    let [work, logs] = [rig.work_dir(id), rig.log_dir(id)].map(|path| path.display().to_string());
    for (name, value) in [
        ("CONTAINER_ID", &*id.to_string()),
        ("NM_HOST", &node.host),
        ("NM_PORT", &node.port.to_string()),
        ("LOCAL_DIRS", work.rsplit_once('/').unwrap().0),
        ("LOG_DIRS", &logs),
        ("USER", "ann"),
        ("PWD", &work),
        ("HADOOP_TOKEN_FILE_LOCATION", &format!("{work}/container_tokens")),
        ("HADOOP_CONF_DIR", rig.site.conf_dir().to_str().unwrap()),
        ("CLASSPATH", &format!("{work}:{logs}/lib/*")),
        ("TZ", "Asia/Tokyo"),
        ("LANG", "C.UTF-8"),
        ("SITE", "east/x"),
        ("with.dots", "kept"),
    ] {
        assert_eq!(found.get(name), Some(&value), "{name}");
    }
    assert!(found["NM_HTTP_PORT"].parse::<u16>().unwrap() > 0);
    assert!(found["LOCALIZATION_COUNTERS"].starts_with("0,0,0,0,"));
    assert!(!printed.contains("hidden"), "{printed}");
}

#[test]
fn credentials_arrive_in_a_private_file() {
    let rig = NodeRig::new(&[]);
    let secret = CredentialsKv { alias: "shuffle".into(), token: None, secret: Some("key".into()) };
    let bytes = credentials::write(&Credentials { secrets: vec![secret], ..Default::default() });
    let mut job = rig.hadoop("stat -c %a $HADOOP_TOKEN_FILE_LOCATION; cat $HADOOP_TOKEN_FILE_LOCATION");
    job.context.tokens = Some(bytes.clone());
    assert_eq!(rig.output(&job).as_bytes(), [b"600\n", &bytes[..]].concat());
}

#[test]
fn an_exact_command_meets_no_shell() {
    let rig = NodeRig::new(&[]);
    let odd = "$PWD {{X}} <LOG_DIR> \"'é";
    assert_eq!(rig.output(&rig.exec(&["printf", "%s", odd])), odd);
    assert_eq!(rig.output(&rig.exec(&["printenv", "V"]).variable("V", odd)), format!("{odd}\n"));

    let mut own = rig.exec(&["anything", "--version"]);
    own.context.exec.as_mut().unwrap().own_binary = Some(true);
    assert_says(rig.output(&own), &["mohair"]);
}

#[test]
fn a_launch_that_cannot_work_fails_with_the_name_of_the_thing() {
    let rig = NodeRig::new(&[]);
    let mut bad_tokens = rig.script("true");
    bad_tokens.context.tokens = Some("junk".into());
    for (job, status, named) in [
        (rig.exec(&["no-such-program"]), 127, "no-such-program"),
        (rig.exec(&["/dev/null"]), 126, "/dev/null"),
        (rig.exec(&[]), -1000, "no command"),
        (bad_tokens, -1000, "credentials"),
        (rig.script("true").variable("A=B", ""), -1000, "A=B"),
        (rig.script("true").variable("YARN_CONTAINER_RUNTIME_TYPE", "docker"), -1000, "docker"),
        (rig.script("true").of(OTHER_APPLICATION, "../ann"), -1000, "../ann"),
    ] {
        let exit = rig.run(&job);
        assert_eq!((exit.status, exit.cause), (status, ExitCause::LaunchFailed), "{exit:?}");
        assert_says(exit.diagnostics, &[named]);
    }
    let exit = rig.run(&rig.hadoop("no-such-program 2>/dev/null"));
    assert_says(exit.diagnostics, &["code 127", "no-such-program"]);

    let mut job = rig.hadoop("true");
    job.context.service_data.push(StringBytesMap { key: Some("spark_shuffle".into()), value: None });
    let refusal = rig.try_start(job.id().attempt, rig.sign(&job.grant), &job).unwrap_err();
    assert_eq!(refusal.exception, Exception::InvalidAuxService);
}

#[test]
fn a_held_read_returns_as_soon_as_there_is_more() {
    let rig = NodeRig::new(&[]);
    let (id, first) = rig.start_and_read(&rig.script("mkfifo go; echo one; cat go >&2; exec sleep 600"));
    assert_eq!(first, "one\n");
    let pipe = rig.work_dir(id).join("go");
    let node = rig.node.pid().as_raw_nonzero();
    let writer = std::thread::spawn(move || {
        let is_watch = |entry: fs::DirEntry| {
            fs::read_to_string(entry.path()).is_ok_and(|text| text.contains("inotify wd"))
        };
        wait_for("a watch", || {
            fs::read_dir(format!("/proc/{node}/fdinfo")).unwrap().flatten().any(is_watch).then_some(())
        });
        fs::write(pipe, "two").unwrap();
    });
    let reply = rig.read(id, 4, 0);
    assert_eq!((reply.stdout(), reply.stderr(), &reply.status), (&b""[..], &b"two"[..], &None));
    writer.join().unwrap();
}

#[test]
fn the_status_comes_only_with_the_last_of_the_output() {
    let rig = NodeRig::new(&[]);
    let id = rig.start(&rig.script("seq 200000; exit 3"));
    rig.exit(id);
    let mut stdout = Vec::new();
    let status = loop {
        let reply = rig.read(id, stdout.len(), 0);
        stdout.extend_from_slice(reply.stdout());
        if let Some(status) = reply.status {
            break status;
        }
    };
    assert_eq!(status.exit_status(), 3);
    assert!(stdout == (1..=200_000).flat_map(|n| format!("{n}\n").into_bytes()).collect::<Vec<_>>());
}
