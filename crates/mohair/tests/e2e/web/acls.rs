//! One set of ACLs gives the same answers over RPC, over REST, for logs and through the proxy.

use mohair_client::proto::*;
use mohair_client::{Client, Error};
use mohair_model::{ApplicationId, ContainerId};
use mohair_wire::{Exception, methods};
use serde_json::json;

use super::{JSON, Reply, Web};
use crate::support::java::Clients;
use crate::support::{Finished, Run, Running, Site, wait_for};

const SECRET: &str = "the secret";
/// The users who may view the application: its owner, one in VIEW_APP by her group, the queue's administrator
/// and the cluster's.
const VIEWERS: [&str; 4] = ["ann", "vera", "quinn", "ada"];
/// The users who may not view it: one in MODIFY_APP alone, another queue's administrator, and whoever gives
/// no name.
const STRANGERS: [&str; 3] = ["mo", "otto", "dr.who"];

struct Guarded {
    _daemons: [Running; 2],
    site: Site,
    web: Web,
    node: Web,
    id: ApplicationId,
    master: ContainerId,
}

impl Guarded {
    fn start(more: &[(&str, &str)]) -> Self {
        let settings = [
            ("yarn.acl.enable", "true"),
            ("yarn.admin.acl", "ada"),
            ("hadoop.user.group.static.mapping.overrides", "vera=auditors"),
            ("yarn.cluster.max-application-priority", "5"),
            ("yarn.log-aggregation-enable", "true"),
            ("yarn.scheduler.capacity.root.queues", "work,other"),
            ("yarn.scheduler.capacity.root.acl_administer_queue", " "),
            ("yarn.scheduler.capacity.root.acl_submit_applications", " "),
            ("yarn.scheduler.capacity.root.work.capacity", "50"),
            ("yarn.scheduler.capacity.root.work.acl_submit_applications", "ann"),
            ("yarn.scheduler.capacity.root.work.acl_administer_queue", "quinn"),
            ("yarn.scheduler.capacity.root.other.capacity", "50"),
            ("yarn.scheduler.capacity.root.other.acl_administer_queue", "otto"),
        ];
        let site = Site::new(&[&settings, more].concat());
        let logs = site.path().join("aggregated");
        site.write_settings(
            "core-site.xml",
            &[("yarn.nodemanager.remote-app-log-dir", logs.to_str().unwrap())],
        );
        let daemons = [site.start_node("node"), site.start_manager()];
        let web = Web::of(&site);
        site.wait_for_nodes(1);
        let acls =
            [json!({"key": "VIEW_APP", "value": " auditors"}), json!({"key": "MODIFY_APP", "value": "mo"})];
        let command = format!("echo {SECRET} > <LOG_DIR>/stdout; exec sleep 600");
        let spec = json!({"commands": {"command": command}, "application-acls": {"entry": acls}});
        let id = web.submit("", &json!({"queue": "work", "am-container-spec": spec}));
        let (node, master) = wait_for("the master's log", || {
            let attempts = web.read(&format!("/apps/{id}/appattempts?user.name=ann"));
            let attempt = &attempts["appAttempts"]["appAttempt"][0];
            let node = attempt["nodeHttpAddress"].as_str()?;
            let master = attempt["containerId"].as_str()?;
            let node = Web(node.to_owned());
            let master = master.parse::<ContainerId>().ok()?;
            let log = node.get(&format!("/ws/v1/node/containers/{master}/logs/stdout?user.name=ann"));
            log.body.contains(SECRET).then_some((node, master))
        });
        Self { _daemons: daemons, site, web, node, id, master }
    }

    fn call<T>(&self, user: &str, call: impl AsyncFnOnce(Client) -> Result<T, Error>) -> Result<T, Error> {
        self.site.block_on(call(Client::as_user(&self.site.conf(), user).unwrap()))
    }

    fn command(&self, user: &str, words: &str) -> Finished {
        self.site.mohair(&words.split(' ').collect::<Vec<_>>()).env("HADOOP_USER_NAME", user).finish()
    }

    fn listed_for(&self, user: &str, scope: ApplicationsRequestScope) -> Vec<ApplicationReport> {
        let filter = GetApplicationsRequest { scope: Some(scope.into()), ..Default::default() };
        self.call(user, async |client| client.applications(filter).await).unwrap()
    }

    fn put(&self, user: &str, what: &str, body: &str) -> Reply {
        self.web.send(
            "PUT",
            &format!("/ws/v1/cluster/apps/{}/{what}?user.name={user}", self.id),
            &[JSON],
            body,
        )
    }

    /// Checks that every view of the application is shown to `user` if `may` is set, and refused otherwise.
    fn assert_view(&self, user: &str, may: bool) {
        let id = self.id;
        let attempt = self.id.attempt(1);
        let master = self.master;
        let report = self.call(user, async |client| client.report(id).await).unwrap();
        let used = report.app_resource_usage.as_ref().unwrap().num_used_containers();
        assert_eq!((report.user(), used >= 0, report.tracking_url() != "N/A"), ("ann", may, may), "{user}");
        assert_eq!(
            self.listed_for(user, ApplicationsRequestScope::Viewable).len(),
            usize::from(may),
            "{user}"
        );
        let app = self.web.read(&format!("/apps/{id}?user.name={user}"));
        assert_eq!((&app["app"]["user"], app["app"].get("amContainerLogs").is_some()), (&json!("ann"), may));

        let commands = [
            format!("why {id}"),
            format!("applicationattempt -list {id}"),
            format!("applicationattempt -status {attempt}"),
            format!("container -list {attempt}"),
            format!("logs -applicationId {id}"),
        ];
        for words in commands {
            let done = self.command(user, &words);
            let said = format!("{done:?}");
            assert_eq!((done.code == 0, said.contains("VIEW_APP")), (may, !may), "{user}: {words}: {said}");
            assert_eq!(said.contains(SECRET), may && words.starts_with("logs"), "{user}: {words}: {said}");
        }
        let attempt_path = format!("/ws/v1/cluster/apps/{id}/appattempts/{attempt}");
        let mut paths = vec![
            (&self.web, format!("{attempt_path}/containers")),
            (&self.web, attempt_path),
            (&self.web, format!("/proxy/{id}/")),
        ];
        if report.finish_time() == 0 {
            let of_node = [
                format!("/ws/v1/node/containers/{master}/logs"),
                format!("/ws/v1/node/containerlogs/{master}/stdout"),
                format!("/ws/v1/mohair/containers/{master}/logs/stdout"),
                format!("/ws/v1/mohair/apps/{id}/containers"),
                format!("/node/containerlogs/{master}/{user}/stdout"),
            ];
            paths.extend(of_node.map(|path| (&self.node, path)));
        }
        for (server, path) in paths {
            let reply = server.get(&format!("{path}?user.name={user}"));
            assert_eq!((reply.status < 400, reply.status == 403), (may, !may), "{user}: {path}: {reply:?}");
        }
    }
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T, Error>) {
    assert_eq!(result.unwrap_err().exception(), Some(Exception::AccessControl));
}

#[test]
fn only_those_who_may_view_an_application_see_more_than_its_outline() {
    let cluster = Guarded::start(&[]);
    let id = cluster.id;
    let master = cluster.master;
    let check_everyone = || {
        VIEWERS.iter().for_each(|user| cluster.assert_view(user, true));
        STRANGERS.iter().for_each(|user| cluster.assert_view(user, false));
    };
    check_everyone();
    assert_eq!(cluster.listed_for("otto", ApplicationsRequestScope::All)[0].diagnostics(), "N/A");
    let in_queue = |user| {
        let queue_name = Some("work".into());
        let include_applications = Some(true);
        let request = GetQueueInfoRequest { queue_name, include_applications, ..Default::default() };
        let reply = cluster.call(user, async |client| client.call(methods::GET_QUEUE_INFO, request).await);
        reply.unwrap().queue_info.unwrap().applications.len()
    };
    assert_eq!((in_queue("vera"), in_queue("otto")), (1, 0));

    let log = format!("/node/containerlogs/{master}/ann/stdout");
    cluster.node.get(&log).refusal(403, "?user.name=");
    let named = cluster.node.get(&format!("{log}?user.name=vera"));
    let cookie = format!("Cookie: a=b; {}", named.header("Set-Cookie").unwrap().split(';').next().unwrap());
    cluster.node.send("GET", &log, &[&cookie], "").expect(200);

    let body = r#"{"state": "KILLED", "diagnostics": "a private reason"}"#;
    cluster.put("mo", "state", body).expect(202);
    let is_uploaded =
        |report: &ApplicationReport| report.log_aggregation_status() == LogAggregationStatus::LogSucceeded;
    cluster.site.wait_for_report(id, "its logs uploaded", is_uploaded);
    check_everyone();
    for path in
        ["/ws/v1/cluster/apps".to_owned(), format!("/ws/v1/cluster/apps/{id}"), format!("/cluster/app/{id}")]
    {
        let tells =
            |user| cluster.web.get(&format!("{path}?user.name={user}")).body.contains("private reason");
        assert_eq!((tells("quinn"), tells("otto")), (true, false), "{path}");
    }
}

#[test]
fn only_those_who_may_modify_an_application_change_it_and_lists_can_be_filtered() {
    let cluster = Guarded::start(&[("yarn.webapp.filter-entity-list-by-user", "true")]);
    let id = cluster.id;
    let master = cluster.master;
    for (user, is_listed) in [("vera", true), ("quinn", true), ("otto", false)] {
        assert_eq!(cluster.listed_for(user, ApplicationsRequestScope::All).len(), usize::from(is_listed));
        let page = cluster.web.get(&format!("/cluster/apps?user.name={user}"));
        assert_eq!(page.body.contains(&id.to_string()), is_listed, "{user}: {page:?}");
        let lists = [
            cluster.web.get(&format!("/ws/v1/cluster/apps?user.name={user}")),
            cluster.web.get(&format!("/ws/v1/mohair/apps?user.name={user}")),
            cluster.node.get(&format!("/ws/v1/node/apps?user.name={user}")),
            cluster.node.get(&format!("/ws/v1/node/containers?user.name={user}")),
        ];
        lists
            .iter()
            .for_each(|list| assert_eq!(list.body.contains("\"ann\""), is_listed, "{user}: {list:?}"));
    }

    for user in ["vera", "otto"] {
        for words in [
            format!("application -kill {id}"),
            format!("application -movetoqueue {id} -queue other"),
            format!("application -appId {id} -updatePriority 1"),
            format!("application -appId {id} -updateLifetime 9999"),
            format!("applicationattempt -fail {}", id.attempt(1)),
            format!("container -signal {master} FORCEFUL_SHUTDOWN"),
        ] {
            cluster.command(user, &words).failure(&["MODIFY_APP"]);
        }
        cluster.put(user, "state", r#"{"state": "KILLED"}"#).refusal(403, "MODIFY_APP");
        cluster.put(user, "queue", r#"{"queue": "other"}"#).refusal(403, "MODIFY_APP");
        cluster.put(user, "priority", r#"{"priority": 1}"#).refusal(403, "MODIFY_APP");
    }
    for user in ["ann", "mo", "quinn", "ada"] {
        cluster.put(user, "priority", r#"{"priority": 1}"#).expect(200);
    }
    cluster.put("ann", "queue", r#"{"queue": "other"}"#).refusal(403, "may not submit");
    let queue = Some("work".to_owned());
    let intrusion = ApplicationSubmissionContext { queue, unmanaged_am: Some(true), ..Default::default() };
    assert_refused(cluster.call("otto", async |client| client.submit(intrusion).await));

    // Hadoop's client gives its name once, and counts on the cookie after that.
    let Some(clients) = Clients::find() else { return };
    let mut java = clients.java_with_servers(cluster.site.conf_dir());
    java.env("HADOOP_USER_NAME", "vera")
        .args(["-Duser.name=vera", "org.apache.hadoop.yarn.client.cli.LogsCLI"]);
    let printed = java.args(["-applicationId", &id.to_string(), "-log_files", "stdout"]).finish().success();
    assert!(printed.contains(SECRET), "{printed}");
}

#[test]
fn the_administrators_acl_guards_rmadmin_even_with_acls_off() {
    let site = Site::new(&[("yarn.admin.acl", "ada"), ("yarn.node-labels.enabled", "true")]);
    let _manager = site.start_manager();
    let rmadmin = |user: &str, words: &str| {
        site.mohair(&["rmadmin"]).args(words.split(' ')).env("HADOOP_USER_NAME", user).finish()
    };
    for words in [
        "-refreshQueues",
        "-refreshNodes",
        "-refreshAdminAcls",
        "-refreshUserToGroupsMappings",
        "-refreshClusterMaxPriority",
        "-addToClusterNodeLabels x",
        "-replaceLabelsOnNode host=x",
        "-removeFromClusterNodeLabels x",
    ] {
        rmadmin("eve", words).failure(&["not an administrator", "yarn.admin.acl"]);
        rmadmin("ada", words).success();
    }
}
