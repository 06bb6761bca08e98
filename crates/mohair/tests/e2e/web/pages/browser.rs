//! A reader's way through the pages, in one Chromium.

use std::fs;
use std::ops::RangeInclusive;

use mohair_client::proto::{RegisterNodeManagerRequest, Resource};
use mohair_conf::Port;
use mohair_model::{NodeId, ResourceTypes, Resources};
use mohair_wire::{Channel, Login, methods};
use serde_json::json;
use tokio::task::JoinSet;

use super::{Web, write_queues};
use crate::support::browser::{Browser, ENTER};
use crate::support::gpus::FakeGpus;
use crate::support::{Cluster, Run, Site, own_loopback_address, wait_for};

const MARKUP: &str = "</pre></title>\"'><img src=x onerror=alert(1)><script>alert(2)</script>";
const FOREVER: &str = "echo started; exec sleep 600";

struct Reader<'a> {
    browser: &'a Browser,
    web: Web,
}

impl std::ops::Deref for Reader<'_> {
    type Target = Browser;

    fn deref(&self) -> &Browser {
        self.browser
    }
}

impl Reader<'_> {
    fn go(&self, path: &str) {
        self.open(&format!("http://{}{path}", self.web.0));
    }

    /// Checks what must hold on every page, on a desk and on a phone.
    #[track_caller]
    fn inspect(&self, name: &str) {
        for (scheme, width) in [("dark", 390), ("dark", 1360), ("light", 1360)] {
            self.prefer(scheme);
            self.resize(width, 800);
            assert_eq!(
                self.eval("document.documentElement.scrollWidth > innerWidth"),
                false,
                "{name} at {width}"
            );
            self.screenshot(&format!("{name}-{scheme}-{width}"));
        }
        assert_eq!(self.texts("main img, main script, [onerror]"), [""; 0], "{name}");
        assert_eq!(self.texts("h1").len(), 1, "{name}");
        let foreign =
            "performance.getEntriesByType('resource').filter(it => !it.name.startsWith(origin + '/'))";
        assert_eq!(self.eval(foreign), json!([]), "{name}");
        assert_eq!(json!(self.console_errors()), json!([]), "{name}");
    }

    #[track_caller]
    fn visit(&self, path: &str, name: &str, text: &str) {
        self.go(path);
        self.sees("main", text);
        self.inspect(name);
    }
}

#[test]
fn a_reader_finds_out_what_the_cluster_is_doing() {
    let Some(browser) = Browser::start() else { return };
    let site = Site::new(&[("yarn.resourcemanager.nodemanagers.heartbeat-interval-ms", "200000")]);
    let manager = site.start_manager();
    let reader = Reader { browser: &browser, web: Web::of(&site) };
    an_empty_cluster_says_what_to_do(&reader);
    the_map_holds_any_number_of_nodes(&reader, &site);
    keys_and_themes_work(&reader);
    manager.signal(rustix::process::Signal::KILL);
    reader.sees("#live", "No answer");

    let flags = "--nodes 2 --node-resources memory-mb=4096,vcores=8 -Dyarn.nodemanager.container-monitor.interval-ms=200";
    let cluster = Cluster::up_with(flags, |site| write_queues(site, "25"));
    let reader = Reader { browser: &browser, web: Web::of(&cluster) };
    a_failure_is_explained(&reader, &cluster);
    users_text_stays_text(&reader, &cluster);
    a_log_is_followed_until_the_job_is_killed(&reader, &cluster);
    a_busy_cluster_explains_itself(&reader, &cluster);
    gpus_are_on_the_map(&browser);
}

fn an_empty_cluster_says_what_to_do(reader: &Reader) {
    reader.visit("/", "empty-overview", "No node is running");
    reader.visit("/cluster/apps", "empty-applications", "mohair run");
    reader.visit("/cluster/scheduler", "empty-queues", "default");
    reader.visit("/cluster/queue/root.default", "empty-queue", "0 applications running");
    reader.visit("/cluster/nodes", "empty-nodes", "mohair nodemanager");
    reader.visit("/cluster/settings", "settings", "yarn.resourcemanager.hostname");
    reader.visit("/cluster/app/application_1_0001", "missing", "There is no application_1_0001");
}

fn the_map_holds_any_number_of_nodes(reader: &Reader, site: &Site) {
    let tracker = site.conf().managers(Port::Tracker).unwrap().remove(0).value;
    let channel = Channel::new(tracker, Login::User("nodes".into()));
    let host = own_loopback_address();
    let register = |port| {
        let request = RegisterNodeManagerRequest {
            node_id: Some((&NodeId::new(&host, port)).into()),
            resource: Some(Resource::new(&Resources::new(8192, 8000), &ResourceTypes::default())),
            ..Default::default()
        };
        let channel = channel.clone();
        async move { drop(channel.call(methods::REGISTER_NODE, &request).await.unwrap()) }
    };
    let register = |ports: RangeInclusive<u16>| {
        site.block_on(async { ports.map(register).collect::<JoinSet<_>>().join_all().await });
    };
    register(1..=300);
    reader.visit("/cluster/nodes", "nodes-300", "300 nodes");
    assert_eq!(reader.texts("#map .tiles a").len(), 300);
    register(301..=1250);
    reader.sees("main", "1,250 nodes");
    reader.inspect("nodes-1250");
    reader.click("#map a:last-child");
    reader.sees("main", "1,201 to 1,250 of 1,250");
    assert_eq!(reader.texts("#nodes tbody tr").len(), 50);
    reader.press("[");
    reader.sees("main", "1,101 to 1,200");
    reader.press(&format!("/:1234{ENTER}"));
    reader.sees("#nodes h2", "1 node");
    reader.press(&format!("j{ENTER}"));
    reader.sees("h1", &format!("{host}:1234"));
    reader.inspect("empty-node");
}

fn keys_and_themes_work(reader: &Reader) {
    reader.press("gq");
    reader.sees("h1", "Queues");
    let background = || reader.eval("getComputedStyle(document.body).backgroundColor");
    let light = background();
    reader.prefer("dark");
    let dark = background();
    assert_ne!(light, dark);
    reader.press("t");
    reader.go("/cluster");
    assert_eq!(background(), light);
    reader.eval("localStorage.clear()");
    reader.press("?");
    reader.sees("#keys:popover-open", "Next and previous row");
    reader.go("/cluster");
}

fn a_failure_is_explained(reader: &Reader, cluster: &Cluster) {
    let hog = "echo loading the model >&2; exec tail /dev/zero";
    cluster.run("--name train-model --queue research --memory 64M", hog).failure(&["memory"]);
    reader.go("/cluster/apps/FAILED");
    reader.click("=train-model");
    reader.sees("#why", "passed its memory limit");
    reader.sees("#log pre", "loading the model");
    reader.inspect("failed-application");
    assert_eq!(reader.texts("[popovertarget=kill]"), [""; 0]);
}

fn users_text_stays_text(reader: &Reader, cluster: &Cluster) {
    let written = format!("{MARKUP}\u{1b}[2J\u{202e}");
    let shown = format!("{MARKUP}\\u{{1b}}[2J\\u{{202e}}");
    let logs = cluster.path().join("logs");
    fs::create_dir(&logs).unwrap();
    fs::write(logs.join("stdout"), &written).unwrap();
    fs::write(logs.join("a&b'c"), "").unwrap();
    let script = format!("cp -r {}/. <LOG_DIR>; exec sleep 600", logs.display());
    let more = json!({
        "application-name": written,
        "application-type": "<b>",
        "application-tags": {"tag": ["<img src=x>"]},
        "queue": "research",
    });
    let id = reader.web.submit(&script, &more);
    let (node, container) = reader.web.master_with_log(id, "a&b'c");
    reader.visit("/cluster/apps", "hostile-applications", &shown);
    reader.visit(&format!("/cluster/container/{container}"), "hostile-container", &shown);
    reader.click("=a&b'c");
    reader.sees("#log", "This log is empty");
    reader.open(&format!("http://{}/node/containerlogs/{container}/ann", node.0));
    assert_eq!(reader.sees("pre", "img"), shown);
    reader.inspect("log-on-node");
    reader.click("=Containers");
    reader.sees("main", &container.to_string());
    reader.inspect("containers-on-node");

    cluster.query(async |client| client.kill(id, Some(&written)).await);
    reader.visit(&format!("/cluster/app/{id}"), "hostile-application", "<img src=x>");
    ["h1", "#why pre", "#log pre"].into_iter().for_each(|place| drop(reader.sees(place, &shown)));
    reader.go("/cluster/apps");
    reader.press(&format!("/{MARKUP}x{ENTER}"));
    reader.sees("main", "No application matches");
    assert_eq!(reader.eval("document.querySelector('main input[name=q]').value"), format!("{MARKUP}x"));
    reader.inspect("no-match");
}

fn a_log_is_followed_until_the_job_is_killed(reader: &Reader, cluster: &Cluster) {
    let signal = cluster.path().join("signal");
    let script =
        format!("seq 500; until [ -e {} ]; do sleep 0.1; done; echo later; exec sleep 600", signal.display());
    let mut job = cluster.script("--name nightly-report --queue etl", &script).start();
    reader.go("/cluster");
    reader.press(&format!("/{}{ENTER}", cluster.application_named("nightly-report")));
    reader.sees("#log pre", "500\n");
    fs::write(&signal, "").unwrap();
    reader.sees("#log pre", "500\nlater");
    let below =
        "(pre => pre.scrollHeight - pre.scrollTop - pre.clientHeight)(document.querySelector('#log pre'))";
    assert!(reader.eval(below).as_f64().unwrap() < 8.0);

    assert_eq!(reader.eval("fetch(location.href + '/kill', {method: 'POST'}).then(it => it.status)"), 403);
    reader.click("button.bad[popovertarget]");
    reader.screenshot("kill");
    reader.click("#kill button.bad");
    reader.sees("#why", "was killed by user");
    job.finish().failure(&["killed"]);
}

fn a_busy_cluster_explains_itself(reader: &Reader, cluster: &Cluster) {
    let mut jobs = Vec::new();
    for (name, flags) in [
        ("fine-tune", "--queue research --memory 1G"),
        ("daily-sessions", "--queue etl -n 3 --vcores 4 --memory 1G --tag team=web"),
        ("backfill", "--queue research -n 6 --memory 1G"),
    ] {
        jobs.push(cluster.script(&format!("--name {name} {flags}"), FOREVER).start());
        jobs.last_mut().unwrap().wait_for_line("started");
    }
    reader.go("/cluster");
    let trio = || reader.texts("[data-resource=vcores] dd");
    wait_for("17 vcores asked, 8 charged and some measured", || {
        matches!(&trio()[..], [asked, charged, used] if asked == "17" && charged == "8" && used != "–")
            .then_some(())
    });
    reader.sees("#notes", "yarn.scheduler.capacity.resource-calculator");
    wait_for("a line in the chart", || {
        let width = reader.eval("document.querySelector('.chart .area.charged').getBBox().width");
        (width.as_f64()? > 0.0).then_some(())
    });
    reader.inspect("overview");

    reader.visit("/cluster/apps", "applications", "Waiting for room");
    reader.click("=Waiting");
    reader.sees("[aria-label=States] [aria-current]", "Waiting");
    assert_eq!(reader.texts("#applications td:first-child > a"), ["backfill"]);
    reader.click("=backfill");
    reader.sees("#why", "To let it run");
    assert_eq!(reader.texts("#containers td.timeline").len(), 4);
    reader.inspect("waiting-application");
    reader.click("=#");
    reader.sees(".log pre", "started");
    reader.inspect("container");

    reader.visit("/cluster/scheduler", "queues", "wants 2 GB more");
    assert!(reader.sees("#queues tr", "research").contains("guarantee 2 GB"));
    reader.click("=research");
    reader.sees("#users", "5 GB");
    reader.inspect("queue");

    reader.visit("/cluster/nodes", "nodes", "2 nodes");
    reader.sees("#nodes .enforces", "memory");
    reader.click("#map .machines a");
    reader.sees("#containers h2", "4 containers");
    reader.inspect("node");
}

fn gpus_are_on_the_map(browser: &Browser) {
    let Some(gpus) = FakeGpus::make() else { return };
    let cluster = Cluster::up(&format!("--nodes 2 {}", gpus.flag()));
    let mut job = cluster.script("--gpus 1", FOREVER).start();
    job.wait_for_line("started");
    let reader = Reader { browser, web: Web::of(&cluster) };
    reader.visit("/cluster/nodes", "gpu-nodes", "1/2");
    assert_eq!((reader.texts("#map .gpus i").len(), reader.texts("#map .gpus .held").len()), (4, 1));
    reader.click("#map a:has(.held)");
    assert!(reader.sees("#gpus tr", "container_").contains("30 MB of 80 MB"));
    reader.inspect("gpu-node");
}
