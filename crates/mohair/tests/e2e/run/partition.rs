//! An attached job that loses every packet to one of two nodes, which still reaches the ResourceManager.

use std::collections::BTreeSet;

use crate::support::ledger::Ledger;
use crate::support::network::hosts::{Host, with_hosts};
use crate::support::{Run, Running, Site};

struct Rig<'a> {
    site: Site,
    ledger: Ledger,
    client: &'a Host,
    /// The node that is cut off.
    far: &'a Host,
    _daemons: [Running; 3],
}

/// Each node has room for three containers.
fn with_rig(node_expiry_ms: &str, test: impl FnOnce(&Rig) + Send) {
    with_hosts(["client", "near", "far"], |_, [client, near, far]| {
        let site = Site::new(&[
            ("yarn.resourcemanager.hostname", "test"),
            ("mohair.security.allow-root-containers", "true"),
            ("yarn.nodemanager.resource.memory-mb", "3072"),
            ("yarn.nm.liveness-monitor.expiry-interval-ms", node_expiry_ms),
        ]);
        let node = |host: &Host| {
            let folder = format!("-Dhadoop.tmp.dir={}", site.path().join(host.name()).display());
            host.enter(&site.mohair(&["nodemanager", &folder])).start()
        };
        let daemons = [site.start_manager(), node(near), node(far)];
        site.wait_for_nodes(2);
        test(&Rig { ledger: Ledger::new(site.path(), "job"), site, client, far, _daemons: daemons });
    });
}

impl Rig<'_> {
    /// Starts `count` tasks that print two lines, cuts the client off while the first six wait between the two,
    /// and lets them go on.
    fn run_and_cut(&self, count: usize) -> Running {
        let (record, wait) = (self.ledger.record(), self.ledger.wait_at_gate(0));
        let script = format!("echo first $CONTAINER_ID; {record}; {wait}; echo second $CONTAINER_ID");
        let run = self.client.enter(&self.site.script(&format!("-n {count}"), &script)).start();
        self.ledger.wait_for_starts(6);
        self.client.drop_packets(self.far);
        self.ledger.open_gate();
        run
    }
}

#[test]
fn tasks_that_never_reached_the_node_run_elsewhere_and_output_waits_for_it() {
    with_rig("600000", |rig| {
        let mut run = rig.run_and_cut(45);
        rig.ledger.wait_for_starts(45);
        assert!(run.wait_for_line("which did not start on far").contains("no answer from far"));
        rig.client.restore_packets(rig.far);

        let stdout = run.finish().success();
        assert_eq!((stdout.lines().count(), BTreeSet::from_iter(stdout.lines()).len()), (90, 90));
        let starts = rig.ledger.starts();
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
