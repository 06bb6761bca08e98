//! `--file` and `--archive`: paths on this machine, or URLs of HDFS and S3.

use anyhow::Context;
use mohair_client::Job;
use mohair_client::proto::{LocalResource, LocalResourceType, LocalResourceVisibility, Url};
use mohair_conf::Conf;
use mohair_storage::{Location, Stores};

pub async fn attach(job: &mut Job, conf: &Conf, text: &str, kind: LocalResourceType) -> anyhow::Result<()> {
    if Location::parse(text).is_none_or(|location| location.is_local()) {
        return Ok(if kind == LocalResourceType::File {
            job.attach_file(text)
        } else {
            job.attach_archive(text)
        }?);
    }
    let stores = Stores::from_conf(conf)?;
    let (url, name) = text.rsplit_once('#').unwrap_or((text, ""));
    let location = stores.locate(url).join("");
    let wanted = location.clone();
    let status = tokio::task::spawn_blocking(move || stores.place(&wanted)?.status()).await?;
    let status = status.with_context(|| format!("cannot use {location}"))?;

    let with_port =
        location.authority.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse().ok()?)));
    let (host, port) = with_port.unwrap_or((&location.authority, -1));
    let resource = LocalResource {
        resource: Some(Url {
            scheme: Some(location.scheme.clone()),
            host: (!host.is_empty()).then(|| host.to_owned()),
            port: Some(port),
            file: Some(location.path.clone()),
            ..Url::default()
        }),
        size: Some(status.bytes.cast_signed()),
        timestamp: Some(status.modified_ms.unwrap_or_default()),
        r#type: Some(kind.into()),
        // A cache shared between applications would miss a change that leaves the modification time as it
        // was, as within one second in S3.
        visibility: Some(LocalResourceVisibility::Application.into()),
        pattern: None,
    };
    Ok(job.attach_resource(if name.is_empty() { location.file_name() } else { name }, resource)?)
}
