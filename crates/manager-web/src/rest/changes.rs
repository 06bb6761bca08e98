//! Submits, kills, moves and reprioritizes applications, through the same methods and checks as RPC.

use mohair_web::{Error, Request, StatusCode, fields, point_to};
use mohair_wire::convert::required;

use super::applications::{self, app_info};
use super::input::{self, Input};
use super::submission;
use super::values::resource;
use crate::access::{Answer, Call};

pub async fn new_application(call: Call) -> Answer {
    require_submissions_allowed(&call)?;
    let (id, size_max) = call.site.service.new_application().await?;
    let types = call.site.service.settings.types();
    // As over RPC, the size is given in whole units.
    let size_max = mohair_wire::proto::Resource::new(&size_max, types).known_amounts(types);
    let application =
        fields! { "application-id": id, "maximum-resource-capability": resource(&size_max, types) };
    Ok(call.request.format().bare("NewApplication", application))
}

pub async fn submit(mut call: Call) -> Answer {
    require_submissions_allowed(&call)?;
    let submission = submission::read(&input::read(&mut call.request).await?.fields()?)?;
    let id = required(&submission.application_id)?;
    call.site.service.submit(&call.caller, submission).await?;
    point_to(StatusCode::ACCEPTED, &url(&call.request, &format!("/ws/v1/cluster/apps/{id}")))
}

/// As in Hadoop, 202 says that this call ended the application, and 200 that there was nothing to do.
pub async fn kill(mut call: Call) -> Answer {
    let id = call.request.path_param("app").parse()?;
    let body = input::read(&mut call.request).await?;
    let body = body.fields()?;
    let diagnostics = body.at("diagnostics").text()?.unwrap_or_default();
    let wanted = body.at("state").required(Input::text)?;
    let before = app_info(&call, id).await?;
    if wanted == before.state() {
        return applications::state(call.into()).await;
    }
    if wanted != "KILLED" {
        return Err(Error::bad_request(format!(
            "The only state that can be asked for is KILLED, not {wanted:?}"
        )));
    }
    call.site.service.kill(&call.caller, id, &diagnostics).await?;
    let location = url(&call.request, call.request.head.uri.path());
    let mut response = applications::state(call.into()).await?;
    if before.report.finish_time() == 0 {
        let (head, _) = point_to(StatusCode::ACCEPTED, &location)?.into_parts();
        *response.status_mut() = head.status;
        response.headers_mut().extend(head.headers);
    }
    Ok(response)
}

pub async fn move_to_queue(mut call: Call) -> Answer {
    let id = call.request.path_param("app").parse()?;
    let queue = input::read(&mut call.request).await?.fields()?.at("queue").required(Input::text)?;
    call.site.service.move_application(&call.caller, id, queue).await?;
    applications::queue(call.into()).await
}

pub async fn set_priority(mut call: Call) -> Answer {
    let id = call.request.path_param("app").parse()?;
    let priority = input::read(&mut call.request).await?.fields()?.at("priority").required(Input::parsed)?;
    call.site.service.set_priority(&call.caller, id, priority).await?;
    applications::priority(call.into()).await
}

fn require_submissions_allowed(call: &Call) -> Result<(), Error> {
    let allowed = &call.site.service.settings.web.takes_submissions;
    let refusal = || Error::forbidden(format!("Submission over REST is turned off by {}", allowed.origin));
    if allowed.value { Ok(()) } else { Err(refusal()) }
}

/// The URL of `path` on this server, by the host name that the caller used.
fn url(request: &Request, path: &str) -> String {
    request.host().map_or_else(|| path.to_owned(), |host| format!("http://{host}{path}"))
}
