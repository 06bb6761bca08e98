//! `mohair load`, at a tiny size, against both ResourceManagers.

use serde_json::Value;

use crate::support::java::Clients;
use crate::support::{Run, Site, mohair, wait_for};

fn load(site: &Site, flags: &str) -> std::process::Command {
    let mut command = mohair();
    let host = site.conf().get::<String>("yarn.resourcemanager.hostname").unwrap().value;
    command
        .args(["load", &host, "--nodes", "5", "--masters", "2", "--containers", "10"])
        .args(flags.split(' '));
    command
}

/// Checks that containers come and go, and that nothing is left behind. A slow machine may need more than one
/// try.
fn churn(site: &Site) {
    wait_for("more grants than the masters can hold at once", || {
        site.wait_for_nodes(0);
        let printed =
            load(site, "--life 10ms --interval 10ms --warm-up 0s --duration 2s --json").finish().success();
        let report: Value = serde_json::from_str(&printed).unwrap();
        assert_eq!((&report["nodes"], &report["masters"]), (&5.into(), &2.into()));
        (report["allocationsPerSecond"].as_f64().unwrap() * 2.0 > 40.0).then_some(())
    });
    site.wait_for_nodes(0);
    let applications = site.query(async |client| client.applications(Default::default()).await);
    assert!(
        applications
            .iter()
            .all(|report| report.name() == "mohair load" && report.diagnostics().contains("the load is over"))
    );
}

#[test]
fn it_loads_our_manager_unless_that_is_in_use() {
    let site = Site::new(&[]);
    let _manager = site.start_manager();
    churn(&site);
    load(&site, "--resources memory-mb=1T").finish().failure(&["1024 GB"]);

    let _node = site.start_node("real");
    site.wait_for_nodes(1);
    load(&site, "--json").finish().failure(&["is in use"]);
}

#[test]
fn it_loads_hadoops_manager() {
    let Some(clients) = Clients::find() else { return };
    let site = Site::new(&[]);
    let _manager = site.start_hadoop_manager(&clients, &[]);
    churn(&site);
}
