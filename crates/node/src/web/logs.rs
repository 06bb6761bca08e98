//! Containers' logs, for programs.

use std::time::SystemTime;

use jiff::tz::TimeZone;
use mohair_model::{ContainerId, format_hadoop_time};
use mohair_web::{Body, Error, PLAIN_TEXT, Part, Value, fields, respond};

use super::access::Call;
use super::context::Answer;
use crate::table::Phase;

/// Lists the logs of a container.
pub(super) fn list(Call { web, request, .. }: &Call) -> Answer {
    let id: ContainerId = request.path_param("container").parse()?;
    let files = web.logs_of(id)?.into_iter().map(|log| {
        fields! {
            "fileName": &*log.name.to_string_lossy(),
            "fileSize": log.bytes.to_string(),
            "lastModifiedTime": date(log.modified),
        }
    });
    let local = fields! {
        "containerLogInfo": Value::list(files),
        "logAggregationType": "LOCAL",
        "containerId": id,
        "nodeId": &web.id,
    };
    Ok(request.format().bare("containerLogsInfoes", fields! { "containerLogsInfo": Value::list([local]) }))
}

/// Sends a log between the heading and the closing lines that `yarn logs` prints. A negative `size` selects
/// the end of the log.
pub(super) fn framed(Call { web, request, .. }: &Call) -> Answer {
    let id = request.path_param("container").parse()?;
    let name = request.path_param("name");
    let content_type = match request.param("format").as_deref() {
        None | Some("text") => PLAIN_TEXT,
        Some("octet-stream") => "application/octet-stream",
        Some(other) => {
            return Err(Error::bad_request(format!("format is text or octet-stream, not {other:?}")));
        }
    };
    let size = request.number("size")?.unwrap_or(i64::MAX);
    let log = web.open_log(id, name)?;
    let (offset, end) = if size < 0 { (log.offset(size), log.length) } else { (0, log.offset(size)) };

    let title = format!("Container: {id} on {}", web.id);
    let heading = format!(
        "{title}\nLogAggregationType: LOCAL\n{}\nLogType:{name}\nLogLastModifiedTime:{}\nLogLength:{}\n\
         LogContents:\n",
        "=".repeat(title.len()),
        date(log.modified),
        log.length
    );
    let last = format!("End of LogType:{name}");
    let caveat = match web.table.report(id).map(|report| report.phase) {
        Ok(Phase::Running(_)) => {
            format!("This log file belongs to a running container ({id}) and so may not be complete.")
        }
        _ => String::new(),
    };
    let ending = format!("{last}.{caveat}\n{}\n\n", "*".repeat(last.chars().count() + 50));
    let contents = Part::File { file: log.file, offset, length: end - offset };
    Ok(respond(content_type, Body::from_iter([heading.into(), contents, ending.into()])))
}

/// Sends only the log's own bytes, from `start` on.
pub(super) fn bare(Call { web, request, .. }: &Call) -> Answer {
    let id = request.path_param("container").parse()?;
    let start = request.number("start")?.unwrap_or(0);
    let log = web.open_log(id, request.path_param("name"))?;
    let offset = log.offset(start);
    let contents = Part::File { file: log.file, offset, length: log.length - offset };
    Ok(respond(PLAIN_TEXT, Body::from_iter([contents])))
}

/// Lists an application's containers that have logs here, including those that have ended.
pub(super) fn containers(Call { web, request, .. }: &Call) -> Answer {
    let app = request.path_param("app").parse()?;
    let containers = web.logged_containers(app).into_iter().map(|id| fields! { "id": id });
    Ok(request.format().list("containers", "container", containers))
}

fn date(time: SystemTime) -> String {
    format_hadoop_time(time.try_into().unwrap_or_default(), TimeZone::UTC)
}
