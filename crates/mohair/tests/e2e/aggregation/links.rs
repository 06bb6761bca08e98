//! Links to a container's logs, after the node has uploaded them.

use mohair_client::proto::LogAggregationStatus as Status;

use super::{ENABLE, ROOT, get, wait_for_status};
use crate::support::{Run, Site, wait_for};

/// Runs a master that prints a text, and returns its `amContainerLogs` once the node has no logs of it.
fn link_after_upload(site: &Site) -> String {
    site.script("--detach --name job", "true").finish().success();
    let id = site.application_named("job");
    wait_for_status(site, id, Status::LogSucceeded);
    wait_for("the local logs to go", || {
        (!site.path().join(format!("logs/userlogs/{id}")).exists()).then_some(())
    });
    let manager = site.conf().address("yarn.resourcemanager.webapp.address", 0).unwrap().value;
    let report: serde_json::Value =
        serde_json::from_str(&get(&format!("http://{manager}/ws/v1/cluster/apps/{id}")).1).unwrap();
    report["app"]["amContainerLogs"].as_str().unwrap().to_owned()
}

#[test]
fn a_link_leads_to_the_aggregated_log_on_the_managers_pages() {
    let site = Site::new(&[(ENABLE, "true"), (ROOT, "${hadoop.tmp.dir}/store")]);
    let _daemons = (site.start_manager(), site.mohair(&["nodemanager"]).start());
    let link = link_after_upload(&site);
    let follow = |url: &str| get(&get(url).0.unwrap_or_else(|| panic!("{url} leads nowhere"))).1;
    let page = follow(&link);
    assert!(page.contains("/stderr") && page.contains("/stdout") && !page.contains("No logs"), "{page}");
    assert!(follow(&format!("{link}/stderr?start=-4096")).contains("/stderr"));

    site.run("--name task", "echo preci''ous").success();
    let id = site.application_named("task");
    wait_for_status(&site, id, Status::LogSucceeded);
    let node = link.split("/node/").next().unwrap();
    let listed = super::logs(&site, id, "-show_container_log_info");
    let container = listed.split_whitespace().find(|word| word.starts_with("container_")).unwrap();
    let link = format!("{node}/node/containerlogs/{container}/ann/stdout?start=-5");
    wait_for("the link to move", || get(&link).0);
    assert!(follow(&link).contains("<pre>ious\n"));
}

#[test]
fn a_link_leads_to_the_sites_log_server() {
    let server = "http://history.test:19888/jobhistory/logs";
    let site =
        Site::new(&[(ENABLE, "true"), (ROOT, "${hadoop.tmp.dir}/store"), ("yarn.log.server.url", server)]);
    let _daemons = (site.start_manager(), site.mohair(&["nodemanager"]).start());
    let link = link_after_upload(&site);
    let (container, user) = link.split_once("/containerlogs/").unwrap().1.split_once('/').unwrap();
    let node = site.query(async |client| client.nodes().await).pop().unwrap().node_id.unwrap();
    let page = format!("{server}/{}:{}/{container}/{container}/{user}", node.host(), node.port());
    assert_eq!(get(&format!("{link}/stdout?start=-4096")).0, Some(format!("{page}/stdout?start=-4096")));
    assert_eq!(get(&link).0, Some(page));
}
