//! Writes an object whose size is not known beforehand, holding one part of it at a time.

use std::io::{self, Write};
use std::sync::Arc;

use rusty_s3::Method;
use rusty_s3::actions::CreateMultipartUpload;

use super::bucket::Bucket;
use super::client::Call;
use super::response::{header, not_s3};

/// S3 accepts 10,000 parts, so an object can have about 160 GiB.
const PART_BYTES: usize = 16 << 20;

/// An object that is being written. Write to it, and then call [`Self::finish`]. Dropping it aborts the
/// upload.
pub(in crate::store) struct ObjectUpload {
    bucket: Arc<Bucket>,
    key: String,
    part: Vec<u8>,
    /// The id of the multipart upload. It is `None` while the object fits in one request, and once it is
    /// complete.
    id: Option<String>,
    etags: Vec<String>,
}

impl ObjectUpload {
    pub(in crate::store) fn new(bucket: Arc<Bucket>, key: &str) -> Self {
        Self { bucket, key: key.to_owned(), part: Vec::new(), id: None, etags: Vec::new() }
    }

    pub(in crate::store) fn key(&self) -> &str {
        &self.key
    }

    pub(in crate::store) fn finish(mut self) -> io::Result<()> {
        let Some(id) = self.id.clone() else {
            let put = Call { body: &self.part, ..self.creation(Method::Put) };
            return self.bucket.client.send(&put).map(drop);
        };
        self.send_part()?;
        let urls = self.bucket.client.urls();
        let etags = self.etags.iter().map(String::as_str);
        let parts = urls.complete_multipart_upload(None, &self.key, &id, etags).body();
        self.bucket.client.send_for_text(&Call {
            query: vec![("uploadId", &id)],
            body: parts.as_bytes(),
            ..self.bucket.call_on_contents(Method::Post, &self.key)
        })?;
        self.id = None;
        Ok(())
    }

    /// The request that creates the object, and so says how it is to be stored.
    fn creation(&self, method: Method) -> Call<'_> {
        let mut call = self.bucket.call_on_contents(method, &self.key);
        call.headers.extend_from_slice(&self.bucket.client.protection().on_creation);
        call
    }

    fn begin_parts(&self) -> io::Result<String> {
        let call = Call { query: vec![("uploads", "")], ..self.creation(Method::Post) };
        let reply = self.bucket.client.send_for_text(&call)?;
        Ok(CreateMultipartUpload::parse_response(&reply).map_err(not_s3)?.upload_id().to_owned())
    }

    fn send_part(&mut self) -> io::Result<()> {
        let id = match self.id.take() {
            Some(id) => id,
            None => self.begin_parts()?,
        };
        let id = self.id.insert(id);
        let number = (self.etags.len() + 1).to_string();
        let response = self.bucket.client.send(&Call {
            query: vec![("partNumber", &number), ("uploadId", id)],
            body: &self.part,
            ..self.bucket.call_on_contents(Method::Put, &self.key)
        })?;
        self.etags.push(header(&response, "etag").ok_or_else(|| not_s3("no ETag"))?.to_owned());
        self.part.clear();
        Ok(())
    }
}

impl Write for ObjectUpload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.part.len() == PART_BYTES {
            self.send_part()?;
        }
        self.part.write(&bytes[..bytes.len().min(PART_BYTES - self.part.len())])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// An unfinished upload is aborted, since S3 charges for its parts without listing them.
impl Drop for ObjectUpload {
    fn drop(&mut self) {
        if let Some(id) = &self.id {
            let abort = Call { query: vec![("uploadId", id)], ..Call::new(Method::Delete, &self.key) };
            let _ = self.bucket.client.send(&abort);
        }
    }
}
