//! A client of a node's web port. Every reply is limited in size and in time.

use std::collections::BTreeSet;
use std::time::Duration;

use http_body_util::BodyExt;
use mohair_model::{ApplicationId, ContainerId, NodeId};
use mohair_web::node_logs::{containers_path, logs_path, read_containers, read_logs};
use mohair_web::pages::LogFile;
use mohair_web::{Body, Error, Outgoing, PLAIN_TEXT, Response, StatusCode, header, respond, segment};
use serde_json::Value;

use super::{Excerpt, LogRequest};

const JSON_BYTES_MAX: u64 = 8 << 20;

pub struct NodeClient {
    pub address: NodeId,
    user: String,
    timeout: Duration,
}

impl NodeClient {
    pub fn new(address: NodeId, user: &str, timeout: Duration) -> Self {
        Self { address, user: user.to_owned(), timeout }
    }

    pub(super) async fn containers(&self, id: ApplicationId) -> Result<BTreeSet<ContainerId>, Error> {
        let list = self.read_json(&format!("/ws/v1/{}", containers_path(id))).await?;
        Ok(read_containers(&list).collect())
    }

    pub(super) async fn read(&self, wanted: &LogRequest) -> Result<Excerpt, Error> {
        let id = wanted.container;
        let list = self.read_json(&format!("/ws/v1/{}", logs_path(id))).await?;
        let listed = read_logs(&list).map(|log| LogFile { name: log.name, bytes: log.bytes });
        let files: Vec<_> = listed.take(super::FILES_MAX).collect();
        let best =
            files.iter().fold(None, |best, file| if wanted.prefers(file, best) { Some(file) } else { best });
        let Some(log) = best.cloned() else { return Ok(Excerpt { files, shown: None }) };
        let range = wanted.window.within(log.bytes);
        let path = format!("{}?start={}", bare_log(id, &log.name), range.start);
        let contents = self.read_body(self.get(&path).await?, range.end - range.start).await?;
        Ok(Excerpt { files, shown: Some((log, contents)) })
    }

    /// Streams the whole log to the caller as it arrives.
    pub(super) async fn relay(&self, id: ContainerId, name: &str) -> Result<Response, Error> {
        Ok(respond(PLAIN_TEXT, self.get(&bare_log(id, name)).await?))
    }

    pub async fn read_json(&self, path: &str) -> Result<Value, Error> {
        let bytes = self.read_body(self.get(path).await?, JSON_BYTES_MAX).await?;
        serde_json::from_slice(&bytes).map_err(|error| self.failure(format!("sent no proper JSON: {error}")))
    }

    async fn get(&self, path: &str) -> Result<Body, Error> {
        let joint = if path.contains('?') { '&' } else { '?' };
        let request = Outgoing::builder()
            .uri(format!("{path}{joint}user.name={}", segment(&self.user)))
            .header(header::HOST, self.address.to_string())
            .header(header::ACCEPT, "application/json")
            .body(Body::default())
            .map_err(Error::bad_request)?;
        let sent = self.in_time(mohair_web::send(&self.address.host, self.address.port, request)).await?;
        let response = sent.map_err(|error| self.failure(format!("does not answer: {error}")))?;
        let status = response.status();
        let body = Body::from(response.into_body());
        if status == StatusCode::OK {
            return Ok(body);
        }
        let refusal: Value =
            serde_json::from_slice(&self.read_body(body, 16 << 10).await?).unwrap_or_default();
        Err(match refusal["RemoteException"]["message"].as_str() {
            Some(message) if status == StatusCode::NOT_FOUND => Error::not_found(message),
            Some(message) => self.failure(format!("answers: {message}")),
            None => {
                self.failure(format!("answers {status}. Hadoop's nodes show logs only on their own pages"))
            }
        })
    }

    /// Reads at most `bytes_max` of `body`. Dropping the rest closes the connection.
    async fn read_body(&self, mut body: Body, bytes_max: u64) -> Result<Vec<u8>, Error> {
        let read = async {
            let mut bytes = Vec::new();
            while (bytes.len() as u64) < bytes_max {
                let Some(frame) = body.frame().await else { break };
                bytes.extend_from_slice(&frame?.into_data().unwrap_or_default());
            }
            bytes.truncate(bytes_max as usize);
            Ok(bytes)
        };
        self.in_time(read).await?.map_err(|error: std::io::Error| self.failure(format!("broke off: {error}")))
    }

    async fn in_time<T>(&self, step: impl Future<Output = T>) -> Result<T, Error> {
        let silence = |_| self.failure(format!("did not answer within {} s", self.timeout.as_secs()));
        tokio::time::timeout(self.timeout, step).await.map_err(silence)
    }

    fn failure(&self, problem: String) -> Error {
        Error::new(StatusCode::BAD_GATEWAY, format!("The node at {} {problem}", self.address))
    }
}

fn bare_log(id: ContainerId, name: &str) -> String {
    format!("/ws/v1/mohair/containers/{id}/logs/{}", segment(name))
}
