//! Jobs through `kill -9` of the daemons.

use std::collections::BTreeSet;
use std::fs;
use std::net::TcpListener;
use std::sync::PoisonError;

use mohair_client::proto::FinalApplicationStatus::{AppFailed, AppSucceeded};
use mohair_model::ApplicationId;
use serde_json::{Value, json};

use super::{Pair, ROOMY, gate, kill, open_gate, wait_until_active};
use crate::spark::{ONE_AT_A_TIME, jars_in_place, spark_submit};
use crate::support::java::{Clients, program};
use crate::support::{Run, Running, Site, wait_for};
use crate::web::Web;

const FAULTS: usize = 2;

/// Spark, an attached job and a detached one, each of which holds work open through every fault.
struct Jobs<'a> {
    site: &'a Site,
    spark: Running,
    spark_id: ApplicationId,
    attached: Running,
    detached: ApplicationId,
}

impl<'a> Jobs<'a> {
    fn start(site: &'a Site, clients: &Clients, mode: &str) -> Self {
        let mut submit = spark_submit(clients, site, mode);
        submit.args(jars_in_place(clients)).args(["--num-executors", "2", "--executor-memory", "512m"]);
        submit.args([
            "--conf",
            "spark.task.maxFailures=1",
            "--conf",
            "spark.ui.port=0",
            "--conf",
            &format!("spark.ui.enabled={}", mode == "client"),
        ]);
        let spark = submit.arg(program("through_faults.py")).arg(site.path()).arg(FAULTS.to_string()).start();

        // The third container is granted only after the faults, on an ask that had to be repeated.
        let flags = "-n 3 --node-limit containers=2";
        let steps: String = (0..FAULTS)
            .map(|step| format!("echo before {step}; {}; ", gate(site, &format!("go-{step}"))))
            .collect();
        let script = |name: &str, code| {
            format!("echo $CONTAINER_ID >> {}/{name}; {steps} echo end; exit {code}", site.path().display())
        };
        let attached = site.script(&format!("{flags} --name attached"), &script("attached", 7)).start();
        let detached =
            site.run(&format!("{flags} --detach"), &script("detached", 0)).success().trim().parse().unwrap();
        Self { site, spark, spark_id: site.application_named(mode), attached, detached }
    }

    fn lines(&self, file: &str) -> Vec<String> {
        fs::read_to_string(self.site.path().join(file))
            .unwrap_or_default()
            .lines()
            .map(str::to_owned)
            .collect()
    }

    fn through(&mut self, number: usize, fault: impl FnOnce()) {
        wait_for(&format!("every job to be busy before fault {number}"), || {
            self.spark.assert_running();
            self.attached.assert_running();
            let printed = self.attached.stdout().matches(&format!("before {number}")).count();
            ([self.lines(&format!("busy-{number}")).len(), self.lines("detached").len(), printed] == [2; 3])
                .then_some(())
        });
        fault();
        self.site.wait_for_nodes(1);
        open_gate(self.site, &format!("go-{number}"));
    }

    fn finish(mut self) {
        let attached = self.attached.finish();
        let mut printed: Vec<_> = attached.stdout.lines().collect();
        printed.sort_unstable();
        assert_eq!(printed, [["before 0"; 3], ["before 1"; 3], ["end"; 3]].concat(), "{attached:?}");
        assert_eq!(attached.code, 7, "{attached:?}");
        self.spark.finish().success();
        let attached = self.site.application_named("attached");
        for (id, result) in
            [(self.spark_id, AppSucceeded), (self.detached, AppSucceeded), (attached, AppFailed)]
        {
            let report = self.site.wait_for_report(id, "its end", |report| report.finish_time() > 0);
            let attempt = report.current_application_attempt_id.unwrap().attempt_id();
            assert_eq!((report.final_application_status(), attempt), (result, 1), "{report:?}");
        }
        assert_eq!([self.lines("attached").len(), self.lines("detached").len()], [3, 3], "tasks that ran");

        let answer: Value =
            serde_json::from_slice(&fs::read(self.site.path().join("answer.json")).unwrap()).unwrap();
        assert_eq!(answer, json!([[2450, 2500], [2450, 2500]]));
        let executors = |number| BTreeSet::from_iter(self.lines(&format!("busy-{number}")));
        assert_eq!((executors(0).len(), executors(0)), (2, executors(1)));
        let containers =
            fs::read_dir(self.site.path().join(format!("node/logs/userlogs/{}", self.spark_id))).unwrap();
        assert_eq!(containers.count(), 3, "a master and two executors");
    }
}

#[test]
fn spark_and_run_outlast_their_manager_and_their_node_daemon() {
    let Some(clients) = Clients::find() else { return };
    let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    let site = Site::new(&ROOMY);
    let mut manager = site.start_manager();
    let mut node = site.start_node("node");
    site.wait_for_nodes(1);
    let mut jobs = Jobs::start(&site, &clients, "cluster");
    jobs.through(0, || {
        kill(&mut manager);
        manager = site.start_manager();
    });
    jobs.through(1, || {
        kill(&mut node);
        // The commands end, and write their last lines, while no daemon watches.
        open_gate(&site, "go-1");
        node = site.start_node("node");
    });
    jobs.finish();
}

#[test]
fn spark_and_run_outlast_each_manager_of_a_pair() {
    let Some(clients) = Clients::find() else { return };
    let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    // Java may take any loopback address for localhost, and then admits a proxy only from 127.0.0.1.
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let Some(pair) = Pair::new(&[("yarn.resourcemanager.webapp.address.rm2", &proxy)]) else { return };
    let [mut first, mut second] = pair.start_both();
    let site = &pair.site;
    let _node = site.start_node("node");
    site.wait_for_nodes(1);
    let mut jobs = Jobs::start(site, &clients, "client");
    let page = format!("/proxy/{}/api/v1/applications", jobs.spark_id);
    jobs.through(0, || {
        kill(&mut first);
        wait_until_active(site, "rm2");
        first = pair.start("rm1");
        let web = Web(proxy);
        wait_for("Spark's page through the new proxy", || (web.get(&page).status == 200).then_some(()));
    });
    jobs.through(1, || {
        kill(&mut second);
        wait_until_active(site, "rm1");
    });
    jobs.finish();
}

#[test]
fn a_job_replaces_a_stale_grant_and_gives_up_on_a_node_that_is_gone() {
    let site = Site::new(
        &[&ROOMY[..], &[("yarn.resourcemanager.work-preserving-recovery.scheduling-wait-ms", "0")]].concat(),
    );
    let mut manager = site.start_manager();
    let mut node = site.start_node("node");
    site.wait_for_nodes(1);
    let short_expiry = "-Dyarn.nm.liveness-monitor.expiry-interval-ms=2000";
    let mut orphan = site.script(short_expiry, &format!("echo started; {}", gate(&site, "never"))).start();
    orphan.wait_for_line("started");

    // The job's container is granted on a node that can no longer take it, by a ResourceManager that is about
    // to end.
    kill(&mut node);
    let mut late = site.script("--name late", "echo $CONTAINER_ID").start();
    let is_held_up = |report: &mohair_client::proto::ApplicationReport| {
        report.app_resource_usage.as_ref().is_some_and(|usage| usage.num_used_containers() > 0)
            || report.start_time() + 2000 < now_ms()
    };
    site.wait_for_report(site.application_named("late"), "its grant", is_held_up);
    kill(&mut manager);
    let _manager = site.start_manager();

    assert_eq!(orphan.finish().failure(&["was lost with its node"]).code, 156);
    let _node = site.start_node("node");
    let printed = late.finish().success();
    assert!(printed.starts_with("container_e01_") && printed.lines().count() == 1, "{printed}");
}

fn now_ms() -> i64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}
