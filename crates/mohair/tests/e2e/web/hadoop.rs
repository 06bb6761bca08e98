//! The same requests to Hadoop's daemons and to ours must get replies with the same fields and types.

use std::collections::BTreeSet;
use std::fs;
use std::net::TcpStream;

use serde_json::{Value, json};

use super::{JSON, Reply, Web};
use crate::support::java::Clients;
use crate::support::{Site, wait_for};

const CAPACITY: [(&str, &str); 7] = [
    ("yarn.scheduler.capacity.root.queues", "default,team"),
    ("yarn.scheduler.capacity.root.default.capacity", "50"),
    ("yarn.scheduler.capacity.root.team.capacity", "50"),
    ("yarn.scheduler.capacity.root.team.queues", "batch"),
    ("yarn.scheduler.capacity.root.team.batch.capacity", "100"),
    ("yarn.cluster.max-application-priority", "9"),
    ("yarn.nodemanager.vmem-check-enabled", "false"),
];
const FAIR: [(&str, &str); 1] = [(
    "yarn.resourcemanager.scheduler.class",
    "org.apache.hadoop.yarn.server.resourcemanager.scheduler.fair.FairScheduler",
)];
const FAIR_QUEUES: &str =
    r#"<allocations><queue name="default"/><queue name="team"><queue name="batch"/></queue></allocations>"#;

/// A line for each request's status, and for each field of its reply.
#[derive(Default)]
struct Shapes(BTreeSet<String>);

impl Shapes {
    /// Reads `path` as JSON and as XML.
    fn read(&mut self, name: &str, server: &Web, path: &str) {
        self.add(name, &server.send("GET", path, &["Accept: application/json"], ""));
        self.read_xml(name, server, path);
    }

    fn read_xml(&mut self, name: &str, server: &Web, path: &str) {
        let reply = server.send("GET", path, &["Accept: application/xml"], "");
        let document =
            roxmltree::Document::parse(&reply.body).unwrap_or_else(|error| panic!("{error}: {reply:?}"));
        for element in document.descendants().filter(roxmltree::Node::is_element) {
            let path = element
                .ancestors()
                .fold(String::new(), |rest, ancestor| format!("{}/{rest}", ancestor.tag_name().name()));
            let attributes: Vec<_> =
                element.attributes().map(|attribute| (attribute.name(), attribute.value())).collect();
            self.0.insert(format!("{name} XML {} {path} {attributes:?}", reply.status));
        }
    }

    fn add(&mut self, name: &str, reply: &Reply) {
        self.walk(format!("{name} JSON {} ", reply.status), &reply.json());
    }

    fn walk(&mut self, path: String, value: &Value) {
        let kind = match value {
            Value::Object(fields) => {
                fields.iter().for_each(|(name, value)| self.walk(format!("{path}.{name}"), value));
                "object"
            }
            Value::Array(items) => {
                items.iter().for_each(|item| self.walk(format!("{path}[]"), item));
                "array"
            }
            Value::Number(number) if number.is_f64() => "float",
            Value::Number(_) => "integer",
            Value::String(_) => "string",
            Value::Bool(_) => "boolean",
            Value::Null => "null",
        };
        self.0.insert(format!("{path}: {kind}"));
    }

    #[track_caller]
    fn assert_like(&self, hadoops: &Self) {
        let [missing, extra] =
            [hadoops.0.difference(&self.0), self.0.difference(&hadoops.0)].map(Vec::from_iter);
        assert!(missing.is_empty() && extra.is_empty(), "missing: {missing:#?}\nextra: {extra:#?}");
    }
}

fn web_of(site: &Site) -> Web {
    let web = Web::of(site);
    wait_for("the web port", || TcpStream::connect(&web.0).ok());
    wait_for("REST", || (web.get("/ws/v1/cluster/info").status == 200).then_some(()));
    web
}

/// Takes an application from its submission to its kill, and reads everything on the way.
fn tour(site: &Site) -> Shapes {
    site.wait_for_nodes(1);
    let web = web_of(site);
    let mut shapes = Shapes::default();
    shapes.add("new", &web.change("POST", "/apps/new-application?user.name=ann", &json!({})));
    let id = web.submit("touch <LOG_DIR>/up; sleep 600", &json!({}));
    let (node, container) = web.master_with_log(id, "up");
    let app = format!("/apps/{id}");
    let attempt = format!("/apps/{id}/appattempts/{}", id.attempt(1));
    let node_id = web.read("/nodes")["nodes"]["node"][0]["id"].as_str().unwrap().to_owned();
    // Hadoop counts seconds and reports use only after a while.
    wait_for("the first measurements", || {
        let is_charged = web.read(&app)["app"]["resourceSecondsMap"]["entry"].is_array();
        (is_charged && web.read("/nodes")["nodes"]["node"][0]["resourceUtilization"].is_object())
            .then_some(())
    });

    let plain =
        ["/info", "/metrics", "/scheduler", "/nodes", "/nodes?states=LOST", "/apps", "/appstatistics"];
    let refused = ["/apps/nonsense", "/apps/application_1_0001", "/apps?states=asleep", "/nodes/nowhere:1"];
    let of_app = ["", "/state", "/queue", "/priority", "/timeouts", "/appattempts"]
        .map(|suffix| format!("{app}{suffix}"));
    let others = [
        format!("/nodes/{node_id}"),
        format!("{attempt}/containers"),
        format!("{attempt}/containers/{container}"),
    ];
    let label = |path: &str| path.replace(&node_id, "NODE").replace(&id.cluster_timestamp.to_string(), "");
    for path in plain.into_iter().chain(refused).chain(of_app.iter().chain(&others).map(String::as_str)) {
        shapes.read(&label(path), &web, &format!("/ws/v1/cluster{path}"));
    }
    for path in
        ["/info", "/apps", &app, "/containers", &format!("/containers/{container}"), "/containers/nonsense"]
    {
        shapes.read(&format!("node {}", label(path)), &node, &format!("/ws/v1/node{path}"));
    }
    // These are read only as XML. In JSON, Hadoop fails on the first, and writes the second's list of one as
    // the item alone.
    shapes.read_xml("attempt", &web, &format!("/ws/v1/cluster{attempt}"));
    shapes.read_xml("logs", &node, &format!("/ws/v1/node/containers/{container}/logs"));

    for (what, body) in [
        ("priority", r#"{"priority":3}"#),
        ("queue", r#"{"queue":"batch"}"#),
        ("state", r#"{"state":"KILLED"}"#),
    ] {
        let mut reply = web.send("PUT", &format!("/ws/v1/cluster{app}/{what}?user.name=ann"), &[JSON], body);
        // Hadoop says 200 if the kill is over before it answers.
        reply.status = if reply.status == 202 { 200 } else { reply.status };
        shapes.add(what, &reply);
    }
    wait_for("the kill", || {
        let app = &web.read(&app)["app"];
        (app["state"] == "KILLED" && app["resourceInfo"].is_null()).then_some(())
    });
    shapes.read("killed", &web, &format!("/ws/v1/cluster{app}"));
    shapes
}

#[test]
fn both_daemons_answer_with_the_fields_and_types_of_hadoops() {
    let Some(clients) = Clients::find() else { return };
    let [ours, hadoops] = [(); 2].map(|()| Site::new(&CAPACITY));
    let _theirs =
        [hadoops.start_hadoop_manager(&clients, &CAPACITY), hadoops.start_hadoop_node(&clients, &[])];
    let _ours = [ours.start_manager(), ours.start_node("node")];
    tour(&ours).assert_like(&tour(&hadoops));
}

#[test]
fn fair_queues_have_the_fields_and_types_of_hadoops() {
    let Some(clients) = Clients::find() else { return };
    let sites = [(); 2].map(|()| Site::new(&FAIR));
    for site in &sites {
        fs::write(site.conf_dir().join("fair-scheduler.xml"), FAIR_QUEUES).unwrap();
    }
    let _daemons = [sites[0].start_manager(), sites[1].start_hadoop_manager(&clients, &[])];
    let [ours, hadoops] = sites.each_ref().map(|site| {
        let mut shapes = Shapes::default();
        shapes.read("scheduler", &web_of(site), "/ws/v1/cluster/scheduler");
        shapes
    });
    ours.assert_like(&hadoops);
}
