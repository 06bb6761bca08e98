//! Kills for memory, and whose limit caused each one.

use std::fs;
use std::time::Duration;

use mohair_isolate::{Limits, MemoryKill, TerminationReason};

use crate::rig::{MB, Mode, Rig, TestResult, hog, is_running, memory};

fn assert_blames_perl(kill: &MemoryKill) {
    assert!(kill.largest.first().is_some_and(|process| process.command.starts_with("perl")), "{kill:?}");
}

pub fn the_kill_of_any_process_ends_the_container() -> TestResult {
    let rig = Rig::new(Mode::Cgroups)?;
    let id = rig.shell(&format!("echo $$; {}; sleep 300", hog(200)), memory(64));
    let TerminationReason::MemoryLimit(kill) = rig.termination(id).reason else {
        panic!("{:?}", rig.termination(id))
    };
    assert_eq!((kill.limit_bytes, kill.polled), (Some(64 * MB), false));
    assert!((64 * MB..70 * MB).contains(&kill.peak_bytes), "{kill:?}");
    assert_blames_perl(&kill);
    rig.assert_gone(id, &rig.pids(id, 1));
    Ok(())
}

pub fn the_nodes_shortage_is_not_the_containers_fault() -> TestResult {
    let rig = Rig::with(Mode::Cgroups, |settings| settings.node_caps.memory_bytes = Some(64 * MB))?;
    let neighbour = rig.shell("echo $$; exec sleep 300", memory(32));
    let pid = rig.pids(neighbour, 1)[0];
    for limits in [memory(512), Limits::default()] {
        let termination = rig.termination(rig.shell(&hog(300), limits));
        assert!(matches!(termination.reason, TerminationReason::HostOutOfMemory(_)), "{termination:?}");
    }
    assert!(is_running(pid));
    let whole_node = rig.termination(rig.shell(&hog(300), memory(64)));
    assert!(matches!(whole_node.reason, TerminationReason::MemoryLimit(_)), "{whole_node:?}");
    Ok(())
}

pub fn a_grown_container_lives_and_a_shrunk_one_dies() -> TestResult {
    let rig = Rig::new(Mode::Cgroups)?;
    let script = "trap '. ./hog' USR1; echo ready; while :; do sleep 0.05; done";
    let id = rig.shell(script, memory(32));
    fs::write(rig.dir(id).join("hog"), format!("exec {}", hog(80))).unwrap();
    rig.lines(id, 1);
    // Commands are handled in order, so the limit has grown by the time of the signal.
    rig.launcher.set_limits(id, memory(128));
    rig.launcher.signal(id, libc::SIGUSR1);
    assert_eq!(rig.lines(id, 2)[1], "full");

    rig.launcher.set_limits(id, memory(48));
    let TerminationReason::MemoryLimit(kill) = rig.termination(id).reason else {
        panic!("{:?}", rig.termination(id))
    };
    assert_eq!(kill.limit_bytes, Some(48 * MB));
    assert_blames_perl(&kill);
    Ok(())
}

pub fn polling_kills_a_steady_excess() -> TestResult {
    let rig = Rig::with(Mode::Bare, |settings| settings.sample_interval = Duration::from_millis(50))?;
    let id = rig.shell(&format!("setsid {} & wait", hog(80)), memory(64));
    let TerminationReason::MemoryLimit(kill) = rig.termination(id).reason else {
        panic!("{:?}", rig.termination(id))
    };
    assert!(kill.polled && (64 * MB..90 * MB).contains(&kill.peak_bytes), "{kill:?}");
    assert_blames_perl(&kill);
    rig.assert_gone(id, &[kill.largest[0].pid]);
    Ok(())
}

pub fn address_space_is_limited_when_asked() -> TestResult {
    let rig = Rig::with(Mode::Bare, |settings| settings.sample_interval = Duration::from_millis(50))?;
    let limits = Limits { virtual_memory_bytes: Some(128 * MB), ..memory(64) };
    // Reading from /dev/null makes room for the data and never touches it.
    let id = rig.shell("perl -e 'sysread STDIN, $x, 400 << 20; sleep 300'", limits);
    let TerminationReason::VirtualMemoryLimit(kill) = rig.termination(id).reason else {
        panic!("{:?}", rig.termination(id))
    };
    assert!(kill.limit_bytes == Some(128 * MB) && kill.peak_bytes > 400 * MB, "{kill:?}");
    assert_blames_perl(&kill);
    Ok(())
}
