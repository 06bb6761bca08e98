//! An attached job that loses every packet to one of two nodes, which still reaches the ResourceManager.

use std::collections::BTreeSet;

use crate::support::network::hosts::{Host, with_hosts};
use crate::support::start_log::StartLog;
use crate::support::{Run, Running, Site};

struct Rig<'a> {
    site: Site,
    start_log: StartLog,
    client: &'a Host,
    /// The node that is cut off.
    far: &'a Host,
    _daemons: [Running; 3],
}

/// Runs `test` on two nodes, each of which has room for three containers.
fn with_rig(node_expiry_ms: &str, test: impl FnOnce(&Rig) + Send) {
    with_hosts(["client", "near", "far"], |_, [client, near, far]| {
        let site = Site::new(&[
            ("yarn.resourcemanager.hostname", "test"),
            ("mohair.security.allow-root-containers", "true"),
            ("yarn.nodemanager.resource.memory-mb", "3072"),
            ("yarn.nm.liveness-monitor.expiry-interval-ms", node_expiry_ms),
        ]);
        let node = |host: &Host| {
            let dir = format!("-Dhadoop.tmp.dir={}", site.path().join(host.name()).display());
            host.enter(&site.mohair(&["nodemanager", &dir])).start()
        };
        let daemons = [site.start_manager(), node(near), node(far)];
        site.wait_for_nodes(2);
        test(&Rig { start_log: StartLog::new(site.path(), "job"), site, client, far, _daemons: daemons });
    });
}

impl Rig<'_> {
    /// Starts `count` tasks that print two lines, cuts the client off while the first six wait between the two,
    /// and lets them go on.
    fn run_and_cut(&self, count: usize) -> Running {
        let record = self.start_log.record();
        let wait = self.start_log.wait_at_gate(0);
        let script = format!("echo first $CONTAINER_ID; {record}; {wait}; echo second $CONTAINER_ID");
        let run = self.client.enter(&self.site.script(&format!("-n {count}"), &script)).start();
        self.start_log.wait_for_starts(6);
        self.client.drop_packets(self.far);
        self.start_log.open_gate();
        run
    }
}

#[test]
fn tasks_that_never_reached_the_node_run_elsewhere_and_output_waits_for_it() {
    with_rig("600000", |rig| {
        let mut run = rig.run_and_cut(45);
        rig.start_log.wait_for_starts(45);
        assert!(run.wait_for_line("which did not start on far").contains("no answer from far"));
        rig.client.restore_packets(rig.far);

        let stdout = run.finish().success();
        assert_eq!((stdout.lines().count(), BTreeSet::from_iter(stdout.lines()).len()), (90, 90));
        let starts = rig.start_log.starts();
        assert_eq!((starts.len(), starts.iter().filter(|line| line.ends_with(" far")).count()), (45, 3));
    });
}

#[test]
fn output_that_stays_out_of_reach_fails_the_job() {
    with_rig("10000", |rig| {
        let finished = rig.run_and_cut(6).finish();
        let finished = finished.failure(&["is lost: no answer from far", "3 of 6 containers failed"]);
        assert!(!finished.stderr.contains("lost with its node"), "{finished:?}");
    });
}
