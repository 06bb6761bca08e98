//! The files that nodes copy into a job's containers.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io};

use mohair_wire::proto::{
    LocalResource, LocalResourceType, LocalResourceVisibility, StringLocalResourceMap, Url,
};

use crate::{Error, Job};

/// A file, directory or archive that nodes copy into a container's working directory.
///
/// Add one with [`Job::attach_file`], [`Job::attach_archive`] or [`Job::attach_resource`]. Nothing is
/// uploaded: each node reads the same path, so on a real cluster a local path must be on a shared disk.
#[derive(Clone, Debug)]
pub struct Attachment(pub(super) StringLocalResourceMap);

impl Job {
    /// Adds a file or a directory, given as `PATH` or `PATH#NAME`.
    pub fn attach_file(&mut self, path: &str) -> Result<(), Error> {
        self.attach(path, LocalResourceType::File)
    }

    /// Adds an archive, given as `PATH` or `PATH#NAME`. It is unpacked into a directory of that name.
    pub fn attach_archive(&mut self, path: &str) -> Result<(), Error> {
        self.attach(path, LocalResourceType::Archive)
    }

    fn attach(&mut self, text: &str, kind: LocalResourceType) -> Result<(), Error> {
        let text = text.strip_prefix("file://").unwrap_or(text);
        let (path, name) = match text.rsplit_once('#') {
            Some((path, name)) if !Path::new(text).exists() => (Path::new(path), Some(name)),
            _ => (Path::new(text), None),
        };
        let entry =
            local_resource(path, name, kind).map_err(|cause| Error::File { path: path.into(), cause })?;
        self.add_attachment(entry)
    }

    /// Adds a file in a store that the nodes can reach, such as HDFS, under `name`.
    pub fn attach_resource(&mut self, name: &str, resource: LocalResource) -> Result<(), Error> {
        self.add_attachment(StringLocalResourceMap { key: Some(name.to_owned()), value: Some(resource) })
    }

    fn add_attachment(&mut self, entry: StringLocalResourceMap) -> Result<(), Error> {
        if self.attachments.iter().any(|other| other.0.key == entry.key) {
            return Err(Error::SameName(entry.key().to_owned()));
        }
        self.attachments.push(Attachment(entry));
        Ok(())
    }
}

fn local_resource(
    path: &Path,
    name: Option<&str>,
    kind: LocalResourceType,
) -> io::Result<StringLocalResourceMap> {
    let metadata = fs::metadata(path)?;
    // A symbolic link is not resolved, since its suffix says how to unpack it. A path that ends in `..` has
    // no file name, so it must be resolved.
    let path = if path.file_name().is_some() { std::path::absolute(path)? } else { path.canonicalize()? };
    let unnamed = || io::Error::other("its name is empty or not UTF-8");
    let name =
        name.or_else(|| path.file_name()?.to_str()).filter(|name| !name.is_empty()).ok_or_else(unnamed)?;
    let file = Some(path.to_str().ok_or_else(unnamed)?.to_owned());
    let resource = LocalResource {
        resource: Some(Url { scheme: Some("file".to_owned()), port: Some(-1), file, ..Url::default() }),
        size: Some(metadata.len().cast_signed()),
        timestamp: Some(metadata.mtime().saturating_mul(1000) + metadata.mtime_nsec() / 1_000_000),
        r#type: Some(kind.into()),
        // A cache shared between applications would miss a change inside a directory, whose own modification
        // time stays the same.
        visibility: Some(LocalResourceVisibility::Application.into()),
        pattern: None,
    };
    Ok(StringLocalResourceMap { key: Some(name.to_owned()), value: Some(resource) })
}
