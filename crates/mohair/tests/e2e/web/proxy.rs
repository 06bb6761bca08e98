//! The proxy, in front of a scripted master and of Spark.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::PoisonError;
use std::thread;

use mohair_client::proto::{AllocateRequest, ApplicationSubmissionContext};
use mohair_model::FinalStatus;

use super::{Reply, Web};
use crate::spark::{ONE_AT_A_TIME, jars_in_place, spark_submit};
use crate::support::java::{Clients, program};
use crate::support::{Cluster, Run, wait_for};

/// Answers one request with `reply` while `ask` runs. Returns the request's head, and what `ask` got.
fn exchange(pages: &TcpListener, reply: &str, ask: impl FnOnce() -> Reply) -> (String, Reply) {
    let pages = pages.try_clone().unwrap();
    let reply = format!("HTTP/1.0 {reply}");
    let server = thread::spawn(move || {
        let (mut stream, _) = pages.accept().unwrap();
        let lines = BufReader::new(&stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
        let head = lines.collect::<Vec<_>>().join("\n");
        stream.write_all(reply.as_bytes()).unwrap();
        head
    });
    let answer = ask();
    wait_for(&format!("the request behind {answer:?}"), || server.is_finished().then_some(()));
    (server.join().unwrap(), answer)
}

#[test]
fn the_proxy_reaches_only_the_address_that_was_registered() {
    let cluster = Cluster::up("");
    let web = Web::of(&cluster);
    let [pages, other] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [own, elsewhere] = [&pages, &other].map(|listener| listener.local_addr().unwrap());
    let unmanaged = ApplicationSubmissionContext { unmanaged_am: Some(true), ..Default::default() };
    let id = cluster.query(async |client| client.submit(unmanaged).await);
    let proxied = |rest: &str| web.get(&format!("/proxy/{id}/{rest}"));
    assert_eq!(proxied("").header("Location").unwrap(), format!("/cluster/app/{id}"));
    web.get("/proxy/application_1_0001/").refusal(404, "not found");

    let mut master = cluster.query(async |client| client.unmanaged_master(id).await);
    cluster.block_on(master.register()).unwrap();
    let mut announce = |url: String| {
        let request = AllocateRequest { tracking_url: Some(url), ..Default::default() };
        cluster.block_on(master.allocate(request)).unwrap();
    };
    announce(own.to_string());

    let path = format!("/proxy/{id}/@{elsewhere}/a%20b?user.name=bob");
    let ask = || web.send("GET", &path, &["Cookie: session=private"], "");
    let (asked, reply) = exchange(&pages, "200 OK\r\nContent-Type: text/css\r\n\r\nbody", ask);
    assert!(asked.starts_with(&format!("GET /@{elsewhere}/a%20b?user.name=bob ")), "{asked}");
    assert!(asked.contains("proxy-user=bob") && !asked.contains("private"), "{asked}");
    assert_eq!((reply.status, reply.header("Content-Type"), &*reply.body), (200, Some("text/css"), "body"));

    let redirected =
        |to: &str| exchange(&pages, &format!("302 Found\r\nLocation: {to}\r\n\r\n"), || proxied("")).1;
    assert_eq!(
        redirected(&format!("http://{own}/jobs/")).header("Location").unwrap(),
        format!("/proxy/{id}/jobs/")
    );
    let away = format!("http://{elsewhere}/");
    assert_eq!(redirected(&away).header("Location").unwrap(), away);
    redirected(&format!("http://{}/proxy/redirect/{id}/", web.0))
        .refusal(502, "yarn.resourcemanager.webapp.address");
    other.set_nonblocking(true).unwrap();
    assert!(other.accept().is_err(), "the proxy went elsewhere");

    assert_eq!(
        web.get(&format!("/proxy/redirect/{id}/a?b")).header("Location").unwrap(),
        format!("/proxy/{id}/a?b")
    );
    exchange(&pages, "nonsense", || proxied("")).1.refusal(502, &own.to_string());
    announce(format!("http://{}/proxy/{id}/", web.0));
    proxied("").refusal(508, "leads back");
    cluster.block_on(master.finish(FinalStatus::Succeeded, "")).unwrap();
    assert_eq!(proxied("").header("Location").unwrap(), format!("/cluster/app/{id}"));
}

#[test]
fn the_spark_ui_opens_through_the_proxy_and_its_log_links_work() {
    let Some(clients) = Clients::find() else { return };
    let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    let cluster = Cluster::up("--node-resources memory-mb=4096,vcores=2");
    let mut submit = spark_submit(&clients, &cluster, "cluster");
    submit.args(jars_in_place(&clients));
    // With no job there is no executor, which saves a JVM.
    for setting in ["ui.enabled=true", "ui.port=0", "dynamicAllocation.enabled=true"] {
        submit.args(["--conf", &format!("spark.{setting}")]);
    }
    let stop = cluster.path().join("stop");
    let mut spark = submit.arg(program("idle_driver.py")).arg(&stop).start();
    let printed = spark.wait_for_line("tracking URL: ");
    let (web, entrance) = Web::at(printed.split_once("URL: ").unwrap().1);
    let id = cluster.application_named("cluster");
    let (node, container) = web.master_with_log(id, "stdout");
    let log = format!("/ws/v1/mohair/containers/{container}/logs/stdout");
    wait_for("Spark's start", || {
        spark.assert_running();
        node.get(&log).body.contains("driver is up").then_some(())
    });

    let jobs = web.get(entrance).expect(302).header("Location").unwrap().to_owned();
    assert_eq!(jobs, format!("/proxy/{id}/jobs/"));
    let page = web.get(&jobs).expect(200).body;
    let style = format!("/proxy/{id}/static/webui.css");
    assert!(page.contains("Spark Jobs") && page.contains(&style), "{page}");
    web.get(&style).expect(200);
    let executors = web.get(&format!("{entrance}api/v1/applications/{id}/1/executors")).expect(200).json();
    let (node, link) = Web::at(executors[0]["executorLogs"]["stdout"].as_str().unwrap());
    assert!(node.get(link).expect(200).body.contains("driver is up"));

    fs::write(stop, "").unwrap();
    spark.finish().success();
}
