//! Submitting, killing, moving and reprioritizing. Each becomes the RPC call that does the same.

use mohair_model::ApplicationId;
use mohair_web::{Error, StatusCode, fields, point_to};
use mohair_wire::convert::required;
use mohair_wire::proto::{
    GetNewApplicationRequest, KillApplicationRequest, MoveApplicationAcrossQueuesRequest,
    SubmitApplicationRequest, UpdateApplicationPriorityRequest,
};

use super::input::{self, Input};
use super::values::resource;
use super::{Answer, Call, submission};
use crate::services::client;

impl Call {
    pub(super) async fn new_application(self) -> Answer {
        self.allow_submissions()?;
        let issued =
            client::new_application(self.context.clone(), self.caller()?, GetNewApplicationRequest {})
                .await?;
        let types = &self.context.types;
        let size_max = issued.maximum_capability.unwrap_or_default().known_amounts(types);
        let application = fields! {
            "application-id": required(&issued.application_id)?,
            "maximum-resource-capability": resource(&size_max, types),
        };
        Ok(self.format.bare("NewApplication", application))
    }

    pub(super) async fn submit(mut self) -> Answer {
        self.allow_submissions()?;
        let submission = submission::read(&input::read(&mut self.request).await?.fields()?)?;
        let id = required(&submission.application_id)?;
        let request = SubmitApplicationRequest { application_submission_context: Some(submission) };
        client::submit(self.context.clone(), self.caller()?, request).await?;
        point_to(StatusCode::ACCEPTED, &self.url(&format!("/ws/v1/cluster/apps/{id}")))
    }

    fn allow_submissions(&self) -> Result<(), Error> {
        let allowed = &self.context.settings.web.takes_submissions;
        let refusal =
            || Error::forbidden(format!("Submission over REST is turned off by {}", allowed.origin));
        if allowed.value { Ok(()) } else { Err(refusal()) }
    }

    /// As in Hadoop, 202 says that this call ended the application, and 200 that there was nothing to do.
    pub(super) async fn kill(mut self, id: ApplicationId) -> Answer {
        let body = input::read(&mut self.request).await?;
        let body = body.fields()?;
        let diagnostics = body.at("diagnostics").text()?;
        let (wanted, before) = (body.at("state").required(Input::text)?, self.app_info(id).await?);
        if wanted == before.state() {
            return self.state(id).await;
        }
        if wanted != "KILLED" {
            return Err(Error::bad_request(format!(
                "The only state that can be asked for is KILLED, not {wanted:?}"
            )));
        }
        let request = KillApplicationRequest { application_id: Some(id.into()), diagnostics };
        client::kill(self.context.clone(), self.caller()?, request).await?;
        let mut response = self.state(id).await?;
        if before.report.finish_time() == 0 {
            let (head, _) =
                point_to(StatusCode::ACCEPTED, &self.url(self.request.head.uri.path()))?.into_parts();
            *response.status_mut() = head.status;
            response.headers_mut().extend(head.headers);
        }
        Ok(response)
    }

    pub(super) async fn move_to_queue(mut self, id: ApplicationId) -> Answer {
        let target_queue =
            input::read(&mut self.request).await?.fields()?.at("queue").required(Input::text)?;
        let request = MoveApplicationAcrossQueuesRequest { application_id: id.into(), target_queue };
        client::move_application(self.context.clone(), self.caller()?, request).await?;
        self.queue(id).await
    }

    pub(super) async fn set_priority(mut self, id: ApplicationId) -> Answer {
        let priority: i32 =
            input::read(&mut self.request).await?.fields()?.at("priority").required(Input::parsed)?;
        let request = UpdateApplicationPriorityRequest {
            application_id: id.into(),
            application_priority: priority.into(),
        };
        client::update_priority(self.context.clone(), self.caller()?, request).await?;
        self.priority(id).await
    }
}
