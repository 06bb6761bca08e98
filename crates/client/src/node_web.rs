//! A node's web port, which is the only place where Hadoop's nodes serve logs. Every call here blocks.

use std::io::{self, BufRead, BufReader, Read};
use std::time::Duration;

use mohair_model::ContainerId;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use ureq::Agent;
use ureq::http::StatusCode;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const READ_TIMEOUT: Duration = Duration::from_secs(60);
const HEADING_BYTES_MAX: u64 = 64 << 10;
/// How much a log may grow between two calls before a third is needed.
const GROWTH_BYTES: u64 = 1 << 20;

pub type Reply = Box<dyn Read + Send>;

/// An HTTP client for the logs on a node. It is shared with the `mohair` command, and is not part of this
/// library's stable interface.
#[derive(Debug)]
pub struct NodeWeb {
    agent: Agent,
    user: String,
    retries: u32,
    retry_pause: Duration,
}

impl NodeWeb {
    /// Makes a client that repeats an unanswered call up to `retries` times.
    pub fn new(user: &str, retries: u32, retry_pause: Duration) -> Self {
        let config = Agent::config_builder().proxy(None).http_status_as_error(false).max_redirects(0);
        let config = config.timeout_connect(Some(CONNECT_TIMEOUT)).timeout_per_read(Some(READ_TIMEOUT));
        Self { agent: config.build().into(), user: user.to_owned(), retries, retry_pause }
    }

    /// Fetches `path`, which is below `/ws/v1/`, from the node at `host:port`. Returns `None` if the node
    /// answers 404.
    pub fn get(&self, node: &str, path: &str, accept: &str) -> io::Result<Option<Reply>> {
        let url = format!("http://{node}/ws/v1/{path}");
        let send = || self.agent.get(&url).query("user.name", &self.user).header("accept", accept).call();
        let mut answer = send();
        for _ in 0..self.retries {
            if answer.is_ok() {
                break;
            }
            std::thread::sleep(self.retry_pause);
            answer = send();
        }
        let mut answer =
            answer.map_err(|error| io::Error::other(format!("cannot reach the node at {node}: {error}")))?;
        match answer.status() {
            StatusCode::OK => Ok(Some(Box::new(answer.into_body().into_reader()))),
            StatusCode::NOT_FOUND => Ok(None),
            status => {
                let body = answer.body_mut().read_to_string().unwrap_or_default();
                Err(io::Error::other(format!("the node at {node} says {status}: {body:.300}")))
            }
        }
    }

    /// Reads a log together with the heading and the last lines that Hadoop puts around it. A negative `size`
    /// takes the end of the log.
    pub fn framed(&self, node: &str, container: ContainerId, name: &str, size: i64) -> io::Result<Reply> {
        let path = format!("node/{}?size={size}", path_of(container, name));
        self.get(node, &path, "text/plain")?.ok_or_else(|| {
            io::Error::other(format!(
                "the node at {node} has no {name} of {container}; it may just have been deleted"
            ))
        })
    }

    /// Reads only the log's own bytes, from `start` on.
    pub fn bare(&self, node: &str, container: ContainerId, name: &str, start: u64) -> io::Result<Reply> {
        let path = format!("mohair/{}?start={start}", path_of(container, name));
        if let Some(bytes) = self.get(node, &path, "text/plain")? {
            return Ok(bytes);
        }
        // Hadoop's nodes take an offset only from the log's end, which moves as the log grows. Each reply
        // says where the end was.
        let mut from_end = if start == 0 { i64::MAX.cast_unsigned() } else { GROWTH_BYTES };
        for _ in 0..5 {
            let size = if start == 0 { i64::MAX } else { -from_end.cast_signed() };
            let mut reply = BufReader::new(self.framed(node, container, name, size)?);
            let length = read_heading(&mut reply)?;
            if let Some(surplus) = start.checked_sub(length.saturating_sub(from_end)) {
                io::copy(&mut reply.by_ref().take(surplus), &mut io::sink())?;
                return Ok(Box::new(reply.take(length.saturating_sub(start))));
            }
            from_end = (length - start).saturating_add(GROWTH_BYTES).min(i64::MAX.cast_unsigned());
        }
        Err(io::Error::other(format!("{name} of {container} grows faster than the node at {node} serves it")))
    }
}

fn path_of(container: ContainerId, name: &str) -> String {
    format!("containers/{container}/logs/{}", utf8_percent_encode(name, NON_ALPHANUMERIC))
}

/// Reads past Hadoop's heading, and returns the length of the whole log.
fn read_heading(reply: &mut impl BufRead) -> io::Result<u64> {
    let mut length = None;
    for line in reply.take(HEADING_BYTES_MAX).lines() {
        match line?.trim_end() {
            "LogContents:" => return Ok(length.unwrap_or(0)),
            line => length = length.or_else(|| line.strip_prefix("LogLength:")?.trim().parse().ok()),
        }
    }
    Err(io::Error::new(io::ErrorKind::InvalidData, "the node's answer holds no log"))
}
