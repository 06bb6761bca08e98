//! The pages for people. What needs no browser is checked here, on the HTML itself.

mod browser;

use std::fs;
use std::os::unix::fs::FileExt;

use mohair_client::proto::LogAggregationStatus;
use serde_json::json;

use super::Web;
use crate::support::{Cluster, Site, wait_for};

/// Writes a queue `research` with this percentage, and `etl` with the rest. Either may fill the cluster.
fn write_queues(site: &Site, percent: &str) {
    let rest = (100 - percent.parse::<u8>().unwrap()).to_string();
    let settings = [
        ("yarn.scheduler.capacity.root.queues", "etl,research"),
        ("yarn.scheduler.capacity.root.etl.capacity", &rest),
        ("yarn.scheduler.capacity.root.etl.user-limit-factor", "10"),
        ("yarn.scheduler.capacity.root.research.capacity", percent),
        ("yarn.scheduler.capacity.root.research.user-limit-factor", "10"),
        ("yarn.scheduler.capacity.maximum-am-resource-percent", "1"),
        ("yarn.scheduler.capacity.root.acl_administer_queue", " "),
        ("yarn.scheduler.minimum-allocation-mb", "64"),
    ];
    site.write_settings("capacity-scheduler.xml", &settings);
}

impl Web {
    #[track_caller]
    fn page(&self, path: &str) -> String {
        self.get(path).expect(200).body
    }

    /// The names in a list of applications, and whether another page follows.
    #[track_caller]
    fn listed(&self, rest: &str) -> (Vec<String>, bool) {
        let page = self.page(&format!("/cluster/apps{rest}"));
        let name = |link: &str| link.split(['>', '<']).nth(1).unwrap().to_owned();
        (page.split("href=\"/cluster/app/").skip(1).map(name).collect(), page.contains("rel=\"next\""))
    }
}

#[test]
fn the_list_is_searched_and_paged_over_live_applications_and_the_history() {
    let site = Site::new(&[]);
    write_queues(&site, "25");
    let manager = site.start_manager();
    let web = Web::of(&site);
    for number in 0..60 {
        let queue = if number < 5 { "etl" } else { "research" };
        let tags = json!({"tag": [format!("batch{}", number / 20)]});
        let id = web.submit(
            "true",
            &json!({"application-name": format!("Job{number}"), "queue": queue, "application-tags": tags}),
        );
        if number != 3 {
            site.query(async |client| client.kill(id, None).await);
        }
    }
    let check = || {
        let (first, has_more) = web.listed("");
        let (second, is_endless) = web.listed("?page=2");
        assert_eq!(
            (&*first[0], first.len(), has_more, second.len(), is_endless),
            ("Job3", 50, true, 10, false)
        );
        assert!(second.iter().all(|name| !first.contains(name)));
        assert_eq!(web.listed("?page=99999999999").0, second);
        assert_eq!([web.listed("/ACCEPTED").0, web.listed("/WAITING").0], [["Job3"]; 2]);
        assert_eq!([web.listed("/RUNNING").0.len(), web.listed("/NEW_SAVING").0.len()], [0, 0]);
        assert_eq!(web.listed("/killed?queue=root.etl&user=ann").0.len(), 4);
        assert_eq!(web.listed("?q=BATCH1+job2").0.len(), 10);
    };
    wait_for("the figures", || (web.listed("/WAITING").0 == ["Job3"]).then_some(()));
    check();
    drop(manager);
    let _manager = site.start_manager();
    check();
    web.get("/cluster/apps/DOZING").refusal(404, "ACCEPTED, RUNNING");
    web.get("/cluster/apps?page=-1").refusal(400, "page must be a whole number");
    web.get("/cluster/app/nonsense").refusal(400, "<html");
    web.get("/cluster/node/nowhere:1").refusal(404, "No node nowhere:1");
}

#[test]
fn settings_show_what_is_in_force_and_no_secret() {
    let site = Site::new(&[
        ("fs.s3a.secret.key", "${kept.elsewhere}"),
        ("kept.elsewhere", "sesame1"),
        ("hadoop.zk.auth", "digest:rm:sesame2"),
        ("some.url", "https://ann:sesame3@host/"),
        ("yarn.nodemanager.log.retain-seconds", "${fs.s3a.secret.key}"),
        ("yarn.resourcemanager.hostnme", "<b>"),
        ("yarn.resourcemanager.webapp.ui-actions.enabled", "false"),
    ]);
    write_queues(&site, "25");
    let _manager = site.start_manager();
    let web = Web::of(&site);
    let page = web.page("/cluster/settings");
    assert!(!page.contains("sesame") && !page.contains("<b>"), "{page}");
    for text in
        ["https://ann:******@host/", "yarn-site.xml:", "hostnme</code>: ", "retain-seconds</code>: ******"]
    {
        assert!(page.contains(text), "{text}: {page}");
    }
    assert!(web.page("/cluster/settings?q=sesame").contains("No setting matches"));

    let share = || web.page("/cluster/settings?q=root.research.capacity");
    write_queues(&site, "40");
    assert!(share().contains("<code>25</code>") && share().contains("Changed in its file"));
    site.query(async |client| client.refresh_queues().await);
    assert!(share().contains("<code>40</code>") && !share().contains("Changed in its file"));

    let id = web.submit("true", &json!({"queue": "etl"}));
    assert!(!web.page(&format!("/cluster/app/{id}")).contains("/kill"));
    web.send("POST", &format!("/cluster/app/{id}/kill"), &[], "").refusal(403, "ui-actions.enabled");
}

#[test]
fn a_huge_log_is_paged_and_only_for_those_who_may_view_it() {
    const SIZE: u64 = 10 << 30;
    let cluster =
        Cluster::up_with("-Dyarn.acl.enable=true -Dyarn.admin.acl=boss", |site| write_queues(site, "25"));
    let web = Web::of(&cluster);
    let acls = json!({"entry": [{"key": "VIEW_APP", "value": "vera"}]});
    let spec = json!({"commands": {"command": "echo private ><LOG_DIR>/stdout; exec sleep 600"}, "application-acls": acls});
    let id = web.submit("", &json!({"queue": "etl", "am-container-spec": spec}));
    let app = format!("/cluster/app/{id}");
    wait_for("its log", || web.page(&format!("{app}?user.name=vera")).contains("private\n").then_some(()));
    let node = web.read("/nodes")["nodes"]["node"][0]["id"].as_str().unwrap().to_owned();
    let container = id.attempt(1).container(0, 1);
    let huge = fs::File::create(cluster.node_dir(1).join(format!("logs/{id}/{container}/huge"))).unwrap();
    huge.write_all_at(b"the middle", SIZE / 2).unwrap();
    huge.write_all_at(b"the end", SIZE - 7).unwrap();

    let logs = format!("/cluster/logs/{node}/{container}");
    let part = |query: &str| web.page(&format!("{logs}/huge?user.name=vera&{query}"));
    assert!(part("").contains("the end</pre>") && part("").contains("of 10,737,418,240"));
    let middle = part(&format!("start={}", SIZE / 2));
    assert!(
        middle.contains("<pre>the middle")
            && middle.contains(&format!("start={}\">Later", SIZE / 2 + (1 << 20)))
    );
    assert_eq!(web.page(&format!("{logs}/stdout?plain=1&user.name=ann")), "private\n");
    web.get(&format!("/cluster/logs/127.0.0.1:1/{container}?user.name=ann")).refusal(404, "has not run on");

    let of_container = format!("/cluster/container/{container}?");
    for path in [format!("{app}?"), format!("{app}/logs?"), of_container, format!("{logs}/stdout?plain=1&")] {
        web.get(&format!("{path}user.name=eve")).refusal(403, "eve");
        web.get(&format!("{path}user.name=boss")).expect(200);
    }
    let on_node =
        |user| web.page(&format!("/cluster/node/{node}?user.name={user}")).contains(&container.to_string());
    assert_eq!([on_node("eve"), on_node("vera")], [false, true]);
    let list = web.page("/cluster/apps?user.name=eve");
    assert!(list.contains(&id.to_string()) && !list.contains("class=\"meter\""));

    let has_button = |user| web.page(&format!("{app}?user.name={user}")).contains("/kill");
    assert_eq!([has_button("vera"), has_button("ann")], [false, true]);
    let kill =
        |user, headers: &[&str]| web.send("POST", &format!("{app}/kill?user.name={user}"), headers, "");
    kill("vera", &[]).refusal(403, "MODIFY_APP");
    kill("ann", &["Origin: http://elsewhere.test"]).refusal(403, "another origin");
    kill("ann", &[]).expect(303);
    assert!(web.page(&format!("{app}?user.name=vera")).contains("killed by user ann"));
}

#[test]
fn logs_are_found_after_the_end_on_the_node_or_aggregated() {
    let store = crate::support::public_dir();
    let aggregation = format!(
        "-Dyarn.log-aggregation-enable=true -Dyarn.nodemanager.remote-app-log-dir={}",
        store.path().display()
    );
    for flags in ["", &aggregation] {
        let cluster = Cluster::up(flags);
        let web = Web::of(&cluster);
        cluster.run("--name job -n 2", "echo $CONTAINER_ID; seq 300000; echo grumble >&2").success();
        let id = cluster.application_named("job");
        if !flags.is_empty() {
            cluster.wait_for_report(id, "its upload", |report| {
                report.log_aggregation_status() == LogAggregationStatus::LogSucceeded
            });
            wait_for("the node's copy to go", || {
                (!cluster.node_dir(1).join(format!("logs/{id}")).exists()).then_some(())
            });
        }
        let index = web.page(&format!("/cluster/app/{id}/logs"));
        let dirs: Vec<_> = index.split('"').filter(|link| link.starts_with("/cluster/logs/")).collect();
        assert_eq!(dirs.len(), 2, "{index}");
        for dir in dirs {
            let container = dir.rsplit('/').next().unwrap();
            assert!(web.page(&format!("/cluster/container/{container}")).contains("\n300000\n</pre>"));
            assert!(web.page(&format!("{dir}/stdout?start=0")).contains(&format!("<pre>{container}\n1\n")));
            assert!(web.page(&format!("{dir}/stderr")).contains("<pre>grumble\n</pre>"));
            assert!(web.page(&format!("{dir}/absent")).contains("has no log"));
        }
    }
}
