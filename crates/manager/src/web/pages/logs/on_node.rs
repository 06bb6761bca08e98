//! Asks a node's web port. Nothing that it sends is taken in beyond a limit, or waited for without one.

use std::collections::BTreeSet;
use std::time::Duration;

use http_body_util::BodyExt;
use mohair_model::{ApplicationId, ContainerId, NodeId};
use mohair_web::pages::LogFile;
use mohair_web::{Body, Error, Outgoing, PLAIN_TEXT, Response, StatusCode, header, respond, segment};
use serde_json::Value;
use tokio::time::timeout;

use super::{Excerpt, Wanted};

const JSON_BYTES_MAX: u64 = 8 << 20;

pub struct NodePort {
    pub address: NodeId,
    user: String,
    patience: Duration,
}

impl NodePort {
    pub fn new(address: NodeId, user: &str, patience: Duration) -> Self {
        Self { address, user: user.to_owned(), patience }
    }

    pub(super) async fn containers(&self, id: ApplicationId) -> Result<BTreeSet<ContainerId>, Error> {
        let list = self.read_json(&format!("/ws/v1/mohair/apps/{id}/containers")).await?;
        let listed = items(&list["containers"]["container"]).iter();
        Ok(listed.filter_map(|it| it["id"].as_str()?.parse().ok()).collect())
    }

    pub(super) async fn read(&self, wanted: &Wanted) -> Result<Excerpt, Error> {
        let id = wanted.container;
        let list = self.read_json(&format!("/ws/v1/node/containers/{id}/logs")).await?;
        let file = |it: &Value| {
            Some(LogFile {
                name: it["fileName"].as_str()?.to_owned(),
                bytes: it["fileSize"].as_str()?.parse().ok()?,
            })
        };
        let listed = items(&list["containerLogsInfo"]).iter().flat_map(|it| items(&it["containerLogInfo"]));
        let files: Vec<_> = listed.filter_map(file).take(super::FILES_MAX).collect();
        let best = files.iter().fold(None, |best, it| if wanted.prefers(it, best) { Some(it) } else { best });
        let Some(log) = best.cloned() else { return Ok(Excerpt { files, shown: None }) };
        let range = wanted.window.within(log.bytes);
        let path = format!("{}?start={}", bare_log(id, &log.name), range.start);
        let contents = self.take(self.get(&path).await?, range.end - range.start).await?;
        Ok(Excerpt { files, shown: Some((log, contents)) })
    }

    /// The whole log, as it arrives.
    pub(super) async fn relay(&self, id: ContainerId, name: &str) -> Result<Response, Error> {
        Ok(respond(PLAIN_TEXT, self.get(&bare_log(id, name)).await?))
    }

    pub async fn read_json(&self, path: &str) -> Result<Value, Error> {
        let bytes = self.take(self.get(path).await?, JSON_BYTES_MAX).await?;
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
        let (status, body) = (response.status(), Body::from(response.into_body()));
        if status == StatusCode::OK {
            return Ok(body);
        }
        let refusal: Value = serde_json::from_slice(&self.take(body, 16 << 10).await?).unwrap_or_default();
        Err(match refusal["RemoteException"]["message"].as_str() {
            Some(message) if status == StatusCode::NOT_FOUND => Error::not_found(message),
            Some(message) => self.failure(format!("answers: {message}")),
            None => {
                self.failure(format!("answers {status}. Hadoop's nodes show logs only on their own pages"))
            }
        })
    }

    /// The first bytes of `body`. Dropping the rest closes the connection.
    async fn take(&self, mut body: Body, bytes_max: u64) -> Result<Vec<u8>, Error> {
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
        let silence = |_| self.failure(format!("did not answer within {} s", self.patience.as_secs()));
        timeout(self.patience, step).await.map_err(silence)
    }

    fn failure(&self, problem: String) -> Error {
        Error::new(StatusCode::BAD_GATEWAY, format!("The node at {} {problem}", self.address))
    }
}

fn bare_log(id: ContainerId, name: &str) -> String {
    format!("/ws/v1/mohair/containers/{id}/logs/{}", segment(name))
}

/// Hadoop writes a list of one as that one alone.
fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(std::slice::from_ref(list), Vec::as_slice)
}
