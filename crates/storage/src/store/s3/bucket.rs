//! A bucket's objects, presented as files and directories.

use std::io::{self, Read};
use std::sync::Arc;

use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use rusty_s3::Method;
use rusty_s3::actions::{ListObjectsV2, ListObjectsV2Response};
use ureq::http::StatusCode;

use super::client::{Call, Client};
use super::response::{header, not_s3};
use super::upload::ObjectUpload;
use crate::store::file::{FileStatus, WriteContents, last_part, missing};
use crate::store::retry::ResumingReader;
use crate::store::settings::StoreSettings;

/// S3 has no modes, and Hadoop shows everything in it as open to all.
const MODE: u32 = 0o777;

#[derive(Debug)]
pub(in crate::store) struct Bucket {
    pub(super) client: Client,
}

impl Bucket {
    pub fn new(settings: &StoreSettings, name: &str) -> io::Result<Self> {
        Ok(Self { client: Client::new(settings, name)? })
    }

    pub fn status(&self, key: &str) -> io::Result<FileStatus> {
        use io::ErrorKind::{InvalidInput, NotFound, PermissionDenied};
        if key.is_empty() {
            return Ok(dir_status(String::new()));
        }
        let error = match self.head(key) {
            Err(error) if matches!(error.kind(), NotFound | PermissionDenied | InvalidInput) => error,
            status => return status,
        };
        // The key may be a directory. A response to HEAD has no body, so the listing also reveals why HEAD
        // was refused, or the right region.
        let urls = self.client.urls();
        if !self.page(key, &[("max-keys", "1")])?.contents.is_empty() {
            return Ok(dir_status(last_part(key)));
        }
        if self.client.urls().region() == urls.region() { Err(error) } else { self.head(key) }
    }

    pub fn list(&self, key: &str) -> io::Result<Vec<FileStatus>> {
        let entries = self.entries(key, &[("delimiter", "/")])?;
        if entries.is_empty() && !key.is_empty() {
            return Err(missing());
        }
        // A key that ends in a slash only marks the directory itself.
        let inner = entries.into_iter().filter(|entry| entry.is_dir || !entry.name.ends_with('/'));
        Ok(inner.map(|entry| FileStatus { name: last_part(&entry.name), ..entry }).collect())
    }

    pub fn read_from(self: &Arc<Self>, key: &str, offset: u64) -> io::Result<Box<dyn Read>> {
        let bucket = self.clone();
        let key = key.to_owned();
        let mut first_tag = None;
        let open_at = move |offset| {
            let mut call = bucket.call_on_contents(Method::Get, &key);
            call.headers.extend((offset > 0).then(|| ("range", format!("bytes={offset}-"))));
            let response = bucket.client.send(&call)?;
            let tag = header(&response, "etag").map(str::to_owned);
            if *first_tag.get_or_insert_with(|| tag.clone()) != tag {
                return Err(io::Error::other("it changed while it was being read"));
            }
            // A server that does not support ranges sends the whole object.
            let unwanted = if response.status() == StatusCode::PARTIAL_CONTENT { 0 } else { offset };
            let mut body = response.into_body().into_reader();
            io::copy(&mut body.by_ref().take(unwanted), &mut io::sink())?;
            Ok(Box::new(body) as Box<dyn Read>)
        };
        Ok(Box::new(ResumingReader::open(offset, self.client.retries().after_fault, open_at)?))
    }

    pub fn write(self: &Arc<Self>, key: &str, fill: WriteContents) -> io::Result<()> {
        let mut upload = ObjectUpload::new(self.clone(), key);
        fill(&mut upload)?;
        upload.finish()
    }

    pub fn remove_dir(&self, key: &str) -> io::Result<()> {
        for entry in self.entries(key, &[])? {
            self.client.send(&Call::new(Method::Delete, &entry.name))?;
        }
        Ok(())
    }

    pub(super) fn call_on_contents<'a>(&self, method: Method, key: &'a str) -> Call<'a> {
        Call { headers: self.client.protection().on_contents.clone(), ..Call::new(method, key) }
    }

    fn head(&self, key: &str) -> io::Result<FileStatus> {
        let head = self.client.send(&self.call_on_contents(Method::Head, key))?;
        let modified = header(&head, "last-modified").map(|text| DateTimeParser::new().parse_timestamp(text));
        Ok(FileStatus {
            name: last_part(key),
            is_dir: false,
            bytes: header(&head, "content-length").and_then(|text| text.parse().ok()).unwrap_or_default(),
            modified_ms: modified.and_then(Result::ok).map(Timestamp::as_millisecond),
            mode: MODE,
        })
    }

    /// Lists every page of entries, named by their whole keys.
    fn entries(&self, dir_key: &str, query: &[(&str, &str)]) -> io::Result<Vec<FileStatus>> {
        let mut entries = Vec::new();
        let mut page = self.page(dir_key, query)?;
        loop {
            entries.extend(page.contents.into_iter().map(|object| FileStatus {
                name: object.key,
                is_dir: false,
                bytes: object.size.unwrap_or_default(),
                modified_ms:
                    object.last_modified.and_then(|time| time.parse().ok()).map(Timestamp::as_millisecond),
                mode: MODE,
            }));
            entries.extend(page.common_prefixes.into_iter().map(|common| dir_status(common.prefix)));
            let Some(token) = page.next_continuation_token else { return Ok(entries) };
            page = self.page(dir_key, &[query, &[("continuation-token", &token)]].concat())?;
        }
    }

    fn page(&self, dir_key: &str, query: &[(&str, &str)]) -> io::Result<ListObjectsV2Response> {
        let prefix = format!("{dir_key}/");
        let mut query = [query, &[("list-type", "2"), ("encoding-type", "url")]].concat();
        if !dir_key.is_empty() {
            query.push(("prefix", &prefix));
        }
        let listing = self.client.send_for_text(&Call { query, ..Call::new(Method::Get, "") })?;
        ListObjectsV2::parse_response(&listing).map_err(not_s3)
    }
}

fn dir_status(name: String) -> FileStatus {
    FileStatus { name, is_dir: true, bytes: 0, modified_ms: None, mode: MODE }
}
