//! Stands between a node and the test's Docker daemon, to see requests and to answer as other daemons would.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::Value;

use crate::support::docker::Docker;

/// A function that is given a request's first line, and may return a whole reply in place of the daemon's.
type Intercept = dyn Fn(&str) -> Option<String> + Send + Sync;

pub struct Proxy {
    /// The proxy's address, for `DOCKER_HOST`.
    pub host: String,
    /// The first line and the body of each request.
    requests: Arc<Mutex<Vec<(String, Value)>>>,
}

impl Proxy {
    pub fn start(
        docker: &Docker,
        intercept: impl Fn(&str) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        let dir = tempfile::tempdir_in(docker.path()).unwrap().keep();
        let listener = UnixListener::bind(dir.join("socket")).unwrap();
        let proxy = Self { host: format!("unix://{}/socket", dir.display()), requests: Arc::default() };
        let shared = Arc::new((docker.path().join("socket"), proxy.requests.clone(), intercept));
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let shared = shared.clone();
                thread::spawn(move || serve(client, &shared.0, &shared.1, &shared.2));
            }
        });
        proxy
    }

    pub fn request_lines(&self) -> Vec<String> {
        self.requests.lock().unwrap().iter().map(|(line, _)| line.clone()).collect()
    }

    /// The `HostConfig` of the last container that was asked for.
    pub fn host_config(&self) -> Value {
        let requests = self.requests.lock().unwrap();
        requests.iter().rfind(|(line, _)| line.contains("/containers/create")).unwrap().1["HostConfig"]
            .clone()
    }
}

fn serve(
    mut client: UnixStream,
    daemon: &Path,
    requests: &Mutex<Vec<(String, Value)>>,
    intercept: &Intercept,
) -> io::Result<()> {
    let mut reader = BufReader::new(&client);
    let head: Vec<_> =
        (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let length = head.iter().find_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body)?;
    requests.lock().unwrap().push((head[0].clone(), serde_json::from_slice(&body).unwrap_or_default()));
    if let Some(reply) = intercept(&head[0]) {
        return client.write_all(reply.as_bytes());
    }
    // The daemon would refuse a request for CDI devices. Older versions of Podman ignore it, as it does now.
    let mut body = String::from_utf8_lossy(&body).into_owned();
    if body.contains(r#""Driver":"cdi""#) {
        body = body.replace("DeviceRequests", &"X".repeat("DeviceRequests".len()));
    }
    let mut daemon = UnixStream::connect(daemon)?;
    daemon.write_all(&[head.join("\r\n").as_bytes(), b"\r\n\r\n", body.as_bytes()].concat())?;
    io::copy(&mut daemon, &mut client).map(drop)
}
