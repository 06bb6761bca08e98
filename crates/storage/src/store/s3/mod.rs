//! S3 and the stores that speak its protocol, set up by the keys of Hadoop's `s3a://`.

mod agent;
pub(super) mod check;
mod client;
mod credentials;
mod endpoint;
mod options;
mod protection;
mod upload;

use std::io::{self, Read};
use std::sync::Arc;

use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use rusty_s3::Method;
use rusty_s3::actions::{ListObjectsV2, ListObjectsV2Response};
use ureq::Body;
use ureq::http::{Response, StatusCode};

use self::client::{Call, Client};
pub(super) use self::options::PREFIX;
pub(super) use self::upload::Upload;
use super::retry::Resuming;
use super::{Fill, Status, Stores, last_part, missing};

/// S3 has no modes, and Hadoop shows everything in it as open to all.
const MODE: u32 = 0o777;

#[derive(Debug)]
pub(super) struct Bucket {
    client: Client,
}

impl Bucket {
    pub(super) fn new(stores: &Stores, name: &str) -> io::Result<Self> {
        Ok(Self { client: Client::new(stores, name)? })
    }

    pub(super) fn status(&self, key: &str) -> io::Result<Status> {
        use io::ErrorKind::{InvalidInput, NotFound, PermissionDenied};
        if key.is_empty() {
            return Ok(folder(String::new()));
        }
        let error = match self.head(key) {
            Err(error) if matches!(error.kind(), NotFound | PermissionDenied | InvalidInput) => error,
            status => return status,
        };
        // The answer to HEAD has no body. The listing also finds out why it was refused, or the right region.
        let urls = self.client.urls();
        if !self.page(key, &[("max-keys", "1")])?.contents.is_empty() {
            return Ok(folder(last_part(key)));
        }
        if self.client.urls().region() == urls.region() { Err(error) } else { self.head(key) }
    }

    pub(super) fn list(&self, key: &str) -> io::Result<Vec<Status>> {
        let entries = self.entries(key, &[("delimiter", "/")])?;
        if entries.is_empty() && !key.is_empty() {
            return Err(missing());
        }
        // A key that ends in a slash only marks the folder itself.
        let inner = entries.into_iter().filter(|entry| entry.is_folder || !entry.name.ends_with('/'));
        Ok(inner.map(|entry| Status { name: last_part(&entry.name), ..entry }).collect())
    }

    pub(super) fn read_from(self: &Arc<Self>, key: &str, offset: u64) -> io::Result<Box<dyn Read>> {
        let (bucket, key) = (self.clone(), key.to_owned());
        let mut first_tag = None;
        let open_at = move |offset| {
            let mut call = bucket.call_on_contents(Method::Get, &key);
            call.headers.extend((offset > 0).then(|| ("range", format!("bytes={offset}-"))));
            let response = bucket.client.send(&call)?;
            let tag = header(&response, "etag").map(str::to_owned);
            if *first_tag.get_or_insert_with(|| tag.clone()) != tag {
                return Err(io::Error::other("it changed while it was being read"));
            }
            // A server that knows no ranges sends the whole object.
            let unwanted = if response.status() == StatusCode::PARTIAL_CONTENT { 0 } else { offset };
            let mut body = response.into_body().into_reader();
            io::copy(&mut body.by_ref().take(unwanted), &mut io::sink())?;
            Ok(Box::new(body) as Box<dyn Read>)
        };
        Ok(Box::new(Resuming::open(offset, self.client.retries().after_fault, open_at)?))
    }

    pub(super) fn write(self: &Arc<Self>, key: &str, fill: Fill) -> io::Result<()> {
        let mut upload = Upload::new(self.clone(), key);
        fill(&mut upload)?;
        upload.finish()
    }

    pub(super) fn remove_folder(&self, key: &str) -> io::Result<()> {
        for entry in self.entries(key, &[])? {
            self.client.send(&Call::new(Method::Delete, &entry.name))?;
        }
        Ok(())
    }

    fn call_on_contents<'a>(&self, method: Method, key: &'a str) -> Call<'a> {
        Call { headers: self.client.protection().on_contents.clone(), ..Call::new(method, key) }
    }

    fn head(&self, key: &str) -> io::Result<Status> {
        let head = self.client.send(&self.call_on_contents(Method::Head, key))?;
        let modified = header(&head, "last-modified").map(|text| DateTimeParser::new().parse_timestamp(text));
        Ok(Status {
            name: last_part(key),
            is_folder: false,
            bytes: header(&head, "content-length").and_then(|text| text.parse().ok()).unwrap_or_default(),
            modified_ms: modified.and_then(Result::ok).map(Timestamp::as_millisecond),
            mode: MODE,
        })
    }

    /// From every page, and named by their whole keys.
    fn entries(&self, folder_key: &str, query: &[(&str, &str)]) -> io::Result<Vec<Status>> {
        let mut entries = Vec::new();
        let mut page = self.page(folder_key, query)?;
        loop {
            entries.extend(page.contents.into_iter().map(|object| Status {
                name: object.key,
                is_folder: false,
                bytes: object.size.unwrap_or_default(),
                modified_ms:
                    object.last_modified.and_then(|it| it.parse().ok()).map(Timestamp::as_millisecond),
                mode: MODE,
            }));
            entries.extend(page.common_prefixes.into_iter().map(|common| folder(common.prefix)));
            let Some(token) = page.next_continuation_token else { return Ok(entries) };
            page = self.page(folder_key, &[query, &[("continuation-token", &token)]].concat())?;
        }
    }

    fn page(&self, folder_key: &str, query: &[(&str, &str)]) -> io::Result<ListObjectsV2Response> {
        let prefix = format!("{folder_key}/");
        let mut query = [query, &[("list-type", "2"), ("encoding-type", "url")]].concat();
        if !folder_key.is_empty() {
            query.push(("prefix", &prefix));
        }
        let listing = self.client.send_for_text(&Call { query, ..Call::new(Method::Get, "") })?;
        ListObjectsV2::parse_response(&listing).map_err(unintelligible)
    }
}

fn folder(name: String) -> Status {
    Status { name, is_folder: true, bytes: 0, modified_ms: None, mode: MODE }
}

fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

fn unintelligible(error: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("the answer is not S3's ({error}); check fs.s3a.endpoint"))
}
