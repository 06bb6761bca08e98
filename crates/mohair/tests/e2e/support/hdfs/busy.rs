//! A relay in front of a NameNode that answers some calls as an overloaded one does.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use prost::Message;

use crate::support::own_loopback_address;

const METHODS: [&str; 7] =
    ["getFileInfo", "getLocatedFileInfo", "getListing", "mkdirs", "create", "addBlock", "rename2"];
const PREAMBLE_BYTES: u64 = 7;
const STATUS_ERROR: i32 = 1;

#[derive(Message)]
struct RequestHeader {
    #[prost(sint32, tag = "3")]
    call_id: i32,
}

#[derive(Message)]
struct MethodHeader {
    #[prost(string, tag = "1")]
    name: String,
}

#[derive(Message)]
struct ResponseHeader {
    #[prost(uint32, required, tag = "1")]
    call_id: u32,
    #[prost(int32, tag = "2")]
    status: i32,
    #[prost(string, tag = "4")]
    exception: String,
    #[prost(string, tag = "5")]
    message: String,
}

/// On each connection, the first call of each of [`METHODS`] gets a `RetriableException`.
pub struct BusyNameNode {
    pub url: String,
    refused: Arc<Mutex<Vec<String>>>,
}

impl BusyNameNode {
    pub fn in_front_of(url: &str) -> Self {
        let listener = TcpListener::bind((own_loopback_address(), 8020)).unwrap();
        let own = Self { url: format!("hdfs://{}", listener.local_addr().unwrap()), refused: Arc::default() };
        let upstream = url.trim_start_matches("hdfs://").to_owned();
        let refused = own.refused.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let server = TcpStream::connect(&upstream).unwrap();
                let refused = refused.clone();
                thread::spawn(move || relay(&client, &server, &refused));
            }
        });
        own
    }

    pub fn has_refused(&self, method: &str) -> bool {
        self.refused.lock().unwrap().iter().any(|name| name == method)
    }
}

fn relay(client: &TcpStream, server: &TcpStream, refused: &Mutex<Vec<String>>) {
    let to_client = Mutex::new(client);
    let answer = |frame: &[u8]| write_frame(&to_client.lock().unwrap(), frame);
    thread::scope(|scope| {
        scope.spawn(|| while read_frame(server).and_then(|frame| answer(&frame)).is_ok() {});
        let _ = relay_calls(client, server, refused, answer);
        let _ = server.shutdown(Shutdown::Both);
    });
}

fn relay_calls(
    client: &TcpStream,
    mut server: &TcpStream,
    refused: &Mutex<Vec<String>>,
    answer: impl Fn(&[u8]) -> io::Result<()>,
) -> io::Result<()> {
    io::copy(&mut client.take(PREAMBLE_BYTES), &mut server)?;
    let mut to_refuse = METHODS.to_vec();
    loop {
        let frame = read_frame(client)?;
        let mut rest = &frame[..];
        let call_id = RequestHeader::decode_length_delimited(&mut rest)?.call_id;
        let method = MethodHeader::decode_length_delimited(rest).unwrap_or_default().name;
        if !to_refuse.contains(&method.as_str()) {
            write_frame(server, &frame)?;
            continue;
        }
        to_refuse.retain(|name| *name != method);
        refused.lock().unwrap().push(method);
        let refusal = ResponseHeader {
            call_id: call_id.cast_unsigned(),
            status: STATUS_ERROR,
            exception: "org.apache.hadoop.ipc.RetriableException".to_owned(),
            message: "Server too busy".to_owned(),
        };
        answer(&refusal.encode_length_delimited_to_vec())?;
    }
}

fn read_frame(mut socket: &TcpStream) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    socket.read_exact(&mut length)?;
    let mut frame = vec![0; u32::from_be_bytes(length) as usize];
    socket.read_exact(&mut frame).map(|()| frame)
}

fn write_frame(mut socket: &TcpStream, frame: &[u8]) -> io::Result<()> {
    socket.write_all(&[&(frame.len() as u32).to_be_bytes(), frame].concat())
}
