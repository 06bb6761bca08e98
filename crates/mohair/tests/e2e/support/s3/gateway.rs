//! An HTTP server in front of MinIO that records requests, and fails or delays those that a test chooses.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use crate::support::{own_loopback_address, wait_for};

/// What the gateway does with one request.
pub enum Action {
    Pass,
    /// Answers without asking MinIO. The text is the end of the status line and any headers, such as `429
    /// Slow`.
    Answer(&'static str),
    /// Closes the connection after so many bytes of MinIO's reply.
    CutAfter(u64),
    /// Keeps MinIO's reply back until [`Gateway::release`].
    Hold,
}

type Rule = Box<dyn FnMut(&str) -> Action + Send>;

/// A running gateway, stopped when dropped. It also works as a proxy, but whatever host a client names, it
/// only ever calls its own MinIO.
pub struct Gateway {
    pub host: String,
    shared: Arc<Shared>,
}

struct Shared {
    upstream: String,
    rule: Mutex<Rule>,
    heads: Mutex<Vec<String>>,
    is_holding: AtomicBool,
    is_closed: AtomicBool,
}

impl Gateway {
    pub const PORT: u16 = 9000;

    pub(super) fn start(upstream: &str) -> Self {
        let host = own_loopback_address();
        let listener = TcpListener::bind((&*host, Self::PORT)).unwrap();
        let shared = Arc::new(Shared {
            upstream: upstream.to_owned(),
            rule: Mutex::new(Box::new(|_| Action::Pass)),
            heads: Mutex::default(),
            is_holding: AtomicBool::new(false),
            is_closed: AtomicBool::new(false),
        });
        let server = shared.clone();
        thread::spawn(move || {
            for client in
                listener.incoming().flatten().take_while(|_| !server.is_closed.load(Ordering::SeqCst))
            {
                let server = server.clone();
                thread::spawn(move || server.serve(&client));
            }
        });
        Self { host, shared }
    }

    pub fn endpoint(&self) -> String {
        format!("http://{}:{}", self.host, Self::PORT)
    }

    /// From now on, `rule` chooses the action for each request from its head.
    pub fn set_rule(&self, rule: impl FnMut(&str) -> Action + Send + 'static) {
        *self.shared.rule.lock().unwrap() = Box::new(rule);
    }

    /// Holds the reply to the next request whose head begins with `start`.
    pub fn hold_next(&self, start: &'static str) {
        let mut wanted = Some(start);
        self.set_rule(move |head| {
            wanted.take_if(|prefix| head.starts_with(*prefix)).map_or(Action::Pass, |_| Action::Hold)
        });
    }

    #[track_caller]
    pub fn wait_until_holding(&self) {
        wait_for("a reply to hold", || self.shared.is_holding.load(Ordering::SeqCst).then_some(()));
    }

    pub fn release(&self) {
        self.shared.is_holding.store(false, Ordering::SeqCst);
    }

    /// The heads of the requests so far that begin with `start`.
    pub fn heads(&self, start: &str) -> Vec<String> {
        self.shared.heads.lock().unwrap().iter().filter(|head| head.starts_with(start)).cloned().collect()
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        self.release();
        self.shared.is_closed.store(true, Ordering::SeqCst);
        let _ = TcpStream::connect((&*self.host, Self::PORT));
    }
}

impl Shared {
    /// Serves one request, which is all that a connection carries.
    fn serve(&self, mut client: &TcpStream) -> io::Result<()> {
        let mut reader = BufReader::new(client);
        let mut head = self.read_head(&mut reader)?;
        if head.starts_with("CONNECT ") {
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
            head = self.read_head(&mut reader)?;
        }
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let mut body = vec![0; length.unwrap_or(0)];
        reader.read_exact(&mut body)?;

        let action = (self.rule.lock().unwrap())(&head);
        if let Action::Answer(status) = action {
            return write!(client, "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: 0\r\n\r\n");
        }
        let mut server = TcpStream::connect(&self.upstream)?;
        write!(server, "{}\r\nconnection: close\r\n\r\n", head.trim_end())?;
        server.write_all(&body)?;
        let mut reply = Vec::new();
        server
            .take(if let Action::CutAfter(bytes) = action { bytes } else { u64::MAX })
            .read_to_end(&mut reply)?;
        if let Action::Hold = action {
            self.is_holding.store(true, Ordering::SeqCst);
            wait_for("the release", || (!self.is_holding.load(Ordering::SeqCst)).then_some(()));
        }
        client.write_all(&reply)
    }

    fn read_head(&self, reader: &mut impl BufRead) -> io::Result<String> {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if reader.read_line(&mut head)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        self.heads.lock().unwrap().push(head.clone());
        Ok(head)
    }
}
