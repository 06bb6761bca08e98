//! What the ResourceManager's REST calls do, and the values that they give.

use std::fs;
use std::os::unix::fs::MetadataExt;

use mohair_client::proto::ApplicationSubmissionContext;
use mohair_model::ApplicationId;
use serde_json::{Value, json};

use super::{JSON, Web};
use crate::support::{Cluster, Site, wait_for};

const TWO_QUEUES: &str = "--node-resources memory-mb=4096,vcores=4 -Dyarn.cluster.max-application-priority=9 \
                          -Dyarn.scheduler.capacity.root.queues=default,batch \
                          -Dyarn.scheduler.capacity.root.default.capacity=75 \
                          -Dyarn.scheduler.capacity.root.batch.capacity=25";
const SLEEP: &str = "touch <LOG_DIR>/up; exec sleep 600";

#[track_caller]
fn assert_holds(found: &Value, wanted: &Value) {
    for (name, value) in wanted.as_object().unwrap() {
        assert_eq!(&found[name], value, "{name} in {found}");
    }
}

#[test]
fn an_application_is_submitted_moved_raised_and_killed() {
    let mut cluster = Cluster::up(TWO_QUEUES);
    let web = Web::of(&cluster);
    cluster.process.wait_for_line(&format!("http://{}/", web.0));
    let name = "<b>&\"\u{1b}";
    let id = web.submit(SLEEP, &json!({"application-name": name, "application-tags": {"tag": ["B", "a"]}}));
    let (node, container) = web.master_with_log(id, "up");
    let app = || web.read(&format!("/apps/{id}"))["app"].take();
    let put = |what, body| web.change("PUT", &format!("/apps/{id}/{what}?user.name=ann"), &body);

    let logs = format!("http://{}/node/containerlogs/{container}/ann", node.0);
    assert_holds(
        &app(),
        &json!({"name": name, "user": "ann", "applicationTags": "a,b", "amContainerLogs": logs}),
    );
    assert_eq!(cluster.report(id).tracking_url(), format!("http://{}/proxy/{id}/", web.0));
    assert_holds(
        &web.read("/metrics")["clusterMetrics"],
        &json!({"appsRunning": 1, "allocatedMB": 1024, "availableMB": 3072, "totalVirtualCores": 4, "activeNodes": 1}),
    );
    assert_holds(
        &web.read("/nodes")["nodes"]["node"][0],
        &json!({"usedMemoryMB": 1024, "nodeHTTPAddress": node.0}),
    );
    for page in ["/cluster".to_owned(), format!("/cluster/app/{id}")] {
        assert!(web.get(&page).expect(200).body.contains("&lt;b&gt;&amp;&#34;\\u{1b}"));
    }

    assert_eq!(put("priority", json!({"priority": "50"})).expect(200).json(), json!({"priority": 9}));
    assert_eq!(put("queue", json!({"queue": "batch"})).expect(200).json(), json!({"queue": "root.batch"}));
    put("queue", json!({"queue": "nowhere"})).refusal(400, "nowhere");
    let queues = web.read("/scheduler")["scheduler"]["schedulerInfo"]["queues"]["queue"].take();
    let batch = queues.as_array().unwrap().iter().find(|queue| queue["queueName"] == "batch").unwrap();
    assert_holds(
        batch,
        &json!({"capacity": 25.0, "usedCapacity": 100.0, "numContainers": 1, "numApplications": 1}),
    );

    put("state", json!({"state": "FINISHED"})).refusal(400, "KILLED");
    put("state", json!({"state": "KILLED", "diagnostics": "enough"})).expect(202);
    assert_eq!(put("state", json!({"state": "KILLED"})).expect(200).json(), json!({"state": "KILLED"}));
    let page = format!("http://{}/cluster/app/{id}", web.0);
    assert_holds(&app(), &json!({"finalStatus": "KILLED", "allocatedMB": -1, "trackingUrl": page}));
    assert!(
        app()["diagnostics"]
            .as_str()
            .unwrap()
            .contains("by user ann at 127.0.0.1 with diagnostic message: enough")
    );
    assert_holds(
        &web.read("/metrics")["clusterMetrics"],
        &json!({"appsSubmitted": 1, "appsKilled": 1, "appsRunning": 0}),
    );
}

#[test]
fn filters_choose_among_applications_and_a_waiting_one_says_why() {
    let cluster = Cluster::up(TWO_QUEUES);
    let web = Web::of(&cluster);
    let first =
        web.submit(SLEEP, &json!({"queue": "batch", "application-type": "SPARK", "application-name": "a b"}));
    let waiting = web.submit(SLEEP, &json!({"queue": "batch", "application-tags": {"tag": "x"}, "resource": {"memory": 4096, "vCores": 1}}));
    let failed = web.submit(SLEEP, &json!({"queue": "nowhere"}));
    let chosen = |query: &str| -> Vec<ApplicationId> {
        let apps = web.read(&format!("/apps?{query}"))["apps"]["app"].as_array().cloned().unwrap_or_default();
        apps.iter().map(|app| app["id"].as_str().unwrap().parse().unwrap()).collect()
    };
    for (query, wanted) in [
        ("", &[first, waiting, failed][..]),
        ("states=accepted,running", &[first, waiting]),
        ("state=FAILED", &[failed]),
        ("finalStatus=FAILED", &[failed]),
        ("queue=batch&limit=1", &[first]),
        ("applicationTypes=spark&applicationTypes=flink", &[first]),
        ("applicationTags=X", &[waiting]),
        ("name=a+b", &[first]),
        ("finishedTimeBegin=1", &[failed]),
        ("startedTimeEnd=1", &[]),
        ("user=bob", &[]),
    ] {
        assert_eq!(chosen(query), wanted, "{query}");
    }
    let counts = web.read("/appstatistics?states=accepted&applicationTypes=Spark");
    assert_eq!(
        counts["appStatInfo"]["statItem"],
        json!([{"state": "ACCEPTED", "type": "spark", "count": 1}])
    );
    let listed = web.read("/apps?applicationTags=x&deSelects=timeouts")["apps"]["app"][0].take();
    assert!(listed["diagnostics"] != "" && listed["timeouts"].is_null(), "{listed}");
}

#[test]
fn a_list_that_is_read_in_several_slices_is_whole_and_in_order() {
    const COUNT: usize = 300;
    let site = Site::new(&[]);
    let _manager = site.start_manager();
    let web = Web::of(&site);
    let ids = site.query(async |client| {
        let mut ids = Vec::new();
        for _ in 0..COUNT {
            let idle = ApplicationSubmissionContext { unmanaged_am: Some(true), ..Default::default() };
            ids.push(client.submit(idle).await?.to_string());
        }
        Ok(ids)
    });
    let listed = |query: &str| -> Vec<String> {
        let apps = web.read(&format!("/apps?{query}"))["apps"]["app"].take();
        apps.as_array().unwrap().iter().map(|app| app["id"].as_str().unwrap().to_owned()).collect()
    };
    assert_eq!(listed(""), ids);
    assert_eq!(listed("limit=270"), ids[..270]);
    assert_eq!(site.query(async |client| client.applications(Default::default()).await).len(), COUNT);
    assert_eq!(web.read("/metrics")["clusterMetrics"]["appsSubmitted"], COUNT);
}

#[test]
fn a_submission_in_xml_brings_its_files_and_variables() {
    let cluster = Cluster::up("");
    let web = Web::of(&cluster);
    let file = cluster.path().join("a file");
    fs::write(&file, "shipped").unwrap();
    let id = web.new_application();
    let about = file.metadata().unwrap();
    let submission = format!(
        "<application-submission-context><application-id>{id}</application-id><am-container-spec>
           <local-resources><entry><key>here</key><value>
             <resource>file://{}/a%20file</resource><type>FILE</type><visibility>APPLICATION</visibility>
             <size>7</size><timestamp>{}</timestamp>
           </value></entry></local-resources>
           <environment><entry><key>WORD</key><value>one &amp; two</value></entry></environment>
           <credentials><tokens/><secrets><entry><key>k</key><value>aGlkZGVu</value></entry></secrets></credentials>
           <commands><command>echo $(cat here) '$WORD' $(grep -ao hidden container_tokens) &gt;&lt;LOG_DIR&gt;/out</command></commands>
         </am-container-spec><resource><memory>128</memory><vCores>1</vCores></resource>
         <max-app-attempts>1</max-app-attempts></application-submission-context>",
        cluster.path().display(),
        about.mtime() * 1000 + about.mtime_nsec() / 1_000_000
    );
    let accepted =
        web.send("POST", "/ws/v1/cluster/apps", &["Content-Type: application/xml"], &submission).expect(202);
    assert_eq!(accepted.header("Location").unwrap(), format!("http://{}/ws/v1/cluster/apps/{id}", web.0));
    let report = cluster.wait_for_report(id, "its end", |report| report.finish_time() > 0);
    assert_eq!(cluster.logs(id, "out"), ["shipped one & two hidden\n"], "{report:?}");
    assert_eq!(report.user(), "dr.who");
}

#[test]
fn bad_requests_are_refused_by_name_and_submit_nothing() {
    let cluster = Cluster::up("--node-resources memory-mb=1024,vcores=1");
    let web = Web::of(&cluster);
    for (path, status, text) in [
        ("apps/application_1_0001", 404, "app with id: application_1_0001 not found"),
        ("apps/nonsense", 400, "nonsense"),
        ("apps?states=asleep", 400, "NEW_SAVING"),
        ("apps?limit=0", 400, "limit"),
        ("apps?limit=many", 400, "many"),
        ("apps?queue=nowhere", 400, "Unknown queue: nowhere"),
        ("apps?startedTimeBegin=5&startedTimeEnd=1", 400, "startedTimeEnd"),
        ("nodes/nowhere:1", 404, "NotFoundException"),
        ("nothing", 404, "RemoteException"),
    ] {
        web.get(&format!("/ws/v1/cluster/{path}")).refusal(status, text);
    }

    let id = web.new_application().to_string();
    let with = |spec: Value, memory: Value| {
        json!({"application-id": id, "am-container-spec": spec, "resource": {"memory": memory, "vCores": 1}})
            .to_string()
    };
    let command = json!({"commands": {"command": "true"}});
    let xml = "Content-Type: application/xml";
    for (kind, body, status, text) in [
        (JSON, "{".to_owned(), 400, "line 1"),
        (JSON, "{}".to_owned(), 400, "application-id is missing"),
        (JSON, "[".repeat(10_000), 400, "recursion"),
        (xml, "<a>".repeat(10_000), 400, "depth"),
        (JSON, with(command.clone(), json!("lots")), 400, "resource.memory"),
        (JSON, with(command, json!(1 << 20)), 400, "BadRequestException"),
        (JSON, with(json!({"environment": {"A": "b"}}), json!(64)), 400, "am-container-spec.environment"),
        ("Content-Type: text/plain", String::new(), 415, "application/json"),
    ] {
        web.send("POST", "/ws/v1/cluster/apps", &[kind], &body).refusal(status, text);
    }
    assert_eq!(web.read("/apps"), json!({"apps": {}}));
}

#[test]
fn a_value_of_a_wrong_type_is_refused_by_the_name_of_its_field() {
    let cluster = Cluster::up("");
    let web = Web::of(&cluster);
    let id = web.new_application().to_string();
    let spec = |fields: Value| json!({"am-container-spec": fields});
    for (wrong, field) in [
        (json!({"resource": "4G"}), "resource must be an object"),
        (json!({"resource": ""}), "resource must be an object"),
        (json!({"resource": 4096}), "resource must be an object"),
        (json!({"resource": [{"memory": 1}, {"memory": 2}]}), "resource must be an object"),
        (json!({"resource": {"memory": 1.5}}), "resource.memory"),
        (
            json!({"resource": {"resourceInformations": {"resourceInformation": ["gpu"]}}}),
            "resourceInformation[0] must",
        ),
        (json!({"queue": {"name": "default"}}), "queue must"),
        (json!({"unmanaged-AM": "perhaps"}), "unmanaged-AM must"),
        (json!({"cancel-tokens-when-complete": "never"}), "cancel-tokens-when-complete must"),
        (json!({"log-aggregation-context": "all"}), "log-aggregation-context must"),
        (
            json!({"am-black-listing-requests": {"disable-failure-threshold": "low"}}),
            "disable-failure-threshold",
        ),
        (spec(json!("sleep 1")), "am-container-spec must"),
        (spec(json!({"credentials": "secret"})), "am-container-spec.credentials must"),
        (spec(json!({"environment": {"entry": ["A=b"]}})), "environment.entry[0] must"),
        (
            spec(json!({"local-resources": {"entry": {"key": "a", "value": "file:/a"}}})),
            "entry[0].value must",
        ),
    ] {
        let mut body = json!({"application-id": id, "am-container-spec": {"commands": {"command": "true"}}});
        body.as_object_mut().unwrap().extend(wrong.as_object().unwrap().clone());
        web.change("POST", "/apps", &body).refusal(400, field);
    }
    for resource in
        ["4G", "4G<vCores>1</vCores>", "<memory>1</memory></resource><resource><memory>2</memory>"]
    {
        let body = format!("<s><application-id>{id}</application-id><resource>{resource}</resource></s>");
        web.send("POST", "/ws/v1/cluster/apps", &["Content-Type: application/xml"], &body)
            .refusal(400, "resource ");
    }
    assert_eq!(web.read("/apps"), json!({"apps": {}}));

    let lenient =
        json!({"resource": {"memory": "512", "vCores": "1"}, "unmanaged-AM": "false", "application-name": 7});
    let id = web.submit("true", &lenient);
    let put = |what, body| web.change("PUT", &format!("/apps/{id}/{what}?user.name=ann"), &body);
    put("state", json!("KILLED")).refusal(400, "body must be an object");
    put("state", json!({"state": "KILLED", "diagnostics": {}})).refusal(400, "diagnostics must");
    put("priority", json!({"priority": "high"})).refusal(400, "priority cannot be read");
}

#[test]
fn acls_hold_as_they_do_over_rpc() {
    let cluster = Cluster::up(
        "-Dyarn.acl.enable=true -Dyarn.admin.acl=boss -Dyarn.scheduler.capacity.root.acl_administer_queue=boss",
    );
    let web = Web::of(&cluster);
    let acls = json!({"entry": {"key": "MODIFY_APP", "value": "friend"}});
    let id = web.submit(
        "",
        &json!({"am-container-spec": {"commands": {"command": SLEEP}, "application-acls": acls}}),
    );
    let body = json!({"state": "KILLED", "queue": "default", "priority": 1});
    for what in ["state", "queue", "priority", "state?user.name=bob"] {
        web.change("PUT", &format!("/apps/{id}/{what}"), &body).refusal(403, "MODIFY_APP");
    }
    web.change("PUT", &format!("/apps/{id}/state?user.name=..%2Fx"), &body).refusal(403, "cannot be a user");
    web.change("PUT", &format!("/apps/{id}/state?user.name=friend"), &body).expect(202);
    wait_for("the node to empty", || {
        (web.read("/metrics")["clusterMetrics"]["allocatedMB"] == 0).then_some(())
    });
}
