//! The web ports: REST, containers' logs, and the proxy.

mod acls;
mod clients;
mod guards;
mod hadoop;
mod jmx;
mod logs;
mod metrics;
mod pages;
mod proxy;
mod rest;

use std::io::{Read, Write};
use std::net::TcpStream;

use mohair_model::{ApplicationId, ContainerId};
use serde_json::{Value, json};

use crate::support::{DEADLINE, Site, wait_for};

const JSON: &str = "Content-Type: application/json";

/// A web server's `host:port`.
pub struct Web(pub String);

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    head: String,
    pub body: String,
}

impl Web {
    fn of(site: &Site) -> Self {
        Self(site.conf().address("yarn.resourcemanager.webapp.address", 0).unwrap().value.to_string())
    }

    /// Splits `url` into its server and the rest.
    fn at(url: &str) -> (Self, &str) {
        let rest = url.strip_prefix("http://").unwrap();
        let (address, path) = rest.split_at(rest.find('/').unwrap());
        (Self(address.to_owned()), path)
    }

    /// Sends a request in HTTP/1.0, so that the reply is never in chunks.
    pub fn send(&self, method: &str, path: &str, headers: &[&str], body: &str) -> Reply {
        let mut request = format!("{method} {path} HTTP/1.0\r\nContent-Length: {}\r\n", body.len());
        if !headers.iter().any(|header| header.starts_with("Host:")) {
            request += &format!("Host: {}\r\n", self.0);
        }
        request.extend(headers.iter().map(|header| format!("{header}\r\n")));
        let mut stream = TcpStream::connect(&self.0).unwrap();
        stream.set_read_timeout(Some(DEADLINE)).unwrap();
        stream.write_all(format!("{request}\r\n{body}").as_bytes()).unwrap();
        let mut bytes = Vec::new();
        stream.read_to_end(&mut bytes).unwrap();
        let text = String::from_utf8_lossy(&bytes);
        let (head, body) = text.split_once("\r\n\r\n").unwrap();
        Reply { status: head[9..12].parse().unwrap(), head: head.to_owned(), body: body.to_owned() }
    }

    pub fn get(&self, path: &str) -> Reply {
        self.send("GET", path, &[], "")
    }

    /// Reads the JSON at `path`, which is below `/ws/v1/cluster`.
    #[track_caller]
    pub fn read(&self, path: &str) -> Value {
        self.send("GET", &format!("/ws/v1/cluster{path}"), &["Accept: application/json"], "")
            .expect(200)
            .json()
    }

    fn change(&self, method: &str, path: &str, body: &Value) -> Reply {
        self.send(
            method,
            &format!("/ws/v1/cluster{path}"),
            &[JSON, "Accept: application/json"],
            &body.to_string(),
        )
    }

    fn new_application(&self) -> ApplicationId {
        let issued =
            self.change("POST", "/apps/new-application?user.name=ann", &json!({})).expect(200).json();
        issued["application-id"].as_str().unwrap().parse().unwrap()
    }

    /// Submits `command` as ann's master. `more` overrides the other fields.
    #[track_caller]
    fn submit(&self, command: &str, more: &Value) -> ApplicationId {
        let id = self.new_application();
        let mut submission = json!({
            "application-id": id.to_string(),
            "am-container-spec": {"commands": {"command": command}},
            "resource": {"memory": 1024, "vCores": 1},
            "max-app-attempts": 1,
        });
        submission.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        self.change("POST", "/apps?user.name=ann", &submission).expect(202);
        id
    }

    /// The node and the container of an application's master, once that has written the log `name`.
    fn master_with_log(&self, id: ApplicationId, name: &str) -> (Self, ContainerId) {
        wait_for(&format!("{name} of {id}"), || {
            let attempt =
                self.read(&format!("/apps/{id}/appattempts"))["appAttempts"]["appAttempt"][0].clone();
            let container: ContainerId = attempt["containerId"].as_str()?.parse().ok()?;
            let node = Self(attempt["nodeHttpAddress"].as_str()?.to_owned());
            let logs = node.get(&format!("/ws/v1/node/containers/{container}/logs"));
            (logs.body.contains(&format!("\"{name}\"")) && attempt["appAttemptState"] != "ALLOCATED")
                .then_some((node, container))
        })
    }
}

impl Reply {
    #[track_caller]
    fn expect(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{self:?}");
        self
    }

    #[track_caller]
    fn refusal(self, status: u16, text: &str) {
        assert!(self.status == status && self.body.contains(text), "not {status} with {text:?}: {self:?}");
    }

    #[track_caller]
    fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        let mut headers = self.head.lines().filter_map(|line| line.split_once(": "));
        headers.find(|(found, _)| found.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }
}
