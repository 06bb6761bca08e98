//! Checks a submission, and converts it to the core's types.

use std::time::Duration;

use mohair_auth::Acl;
use mohair_lifecycle::ApplicationSpec;
use mohair_scheduler::{ANY, MasterAsk, Submission};
use mohair_wire::convert::required;
use mohair_wire::credentials;
use mohair_wire::proto::{ApplicationAccessType, ApplicationSubmissionContext};

use crate::error::{Error, Result};
use crate::services::lengths;
use crate::settings::Settings;

/// Hadoop cuts an application's type to this length.
const KIND_CHARS_MAX: usize = 20;

pub fn read(
    submitted: &ApplicationSubmissionContext,
    user: &str,
    groups: Vec<String>,
    settings: &Settings,
) -> Result<ApplicationSpec> {
    lengths::check_submission(submitted)?;
    let positive = |number: i64| u64::try_from(number).ok().filter(|&number| number > 0);
    let submission = Submission {
        groups,
        name: submitted.application_name().to_owned(),
        priority: submitted.priority.map(|priority| priority.priority()),
        tags: tags(submitted, settings)?,
        lifetime: submitted
            .application_timeouts
            .first()
            .and_then(|lifetime| positive(lifetime.timeout()))
            .map(Duration::from_secs),
        master: (!submitted.unmanaged_am()).then(|| master(submitted, settings)).transpose()?,
        label: submitted.node_label_expression.clone(),
        ..Submission::new(required(&submitted.application_id)?, user, submitted.queue())
    };
    let acl = |kind| {
        let mut acls = submitted.am_container_spec.iter().flat_map(|spec| &spec.application_ac_ls);
        acls.rfind(|entry| entry.access_type() == kind)
            .map(|entry| Acl::parse(entry.acl()))
            .unwrap_or_default()
    };
    Ok(ApplicationSpec {
        submission,
        kind: submitted.application_type().chars().take(KIND_CHARS_MAX).collect(),
        attempts: u32::try_from(submitted.max_app_attempts()).ok().filter(|&attempts| attempts > 0),
        failure_window: positive(submitted.attempt_failures_validity_interval()).map(Duration::from_millis),
        keeps_containers: submitted.keep_containers_across_application_attempts(),
        master_expiry: positive(submitted.master_expiry_ms()).map(Duration::from_millis),
        container_size: submitted
            .container_size
            .as_ref()
            .map(|size| size.amounts(settings.types()))
            .transpose()?,
        modifiers: acl(ApplicationAccessType::AppaccessModifyApp),
        viewers: acl(ApplicationAccessType::AppaccessViewApp),
    })
}

fn master(submitted: &ApplicationSubmissionContext, settings: &Settings) -> Result<MasterAsk> {
    let spec = submitted.am_container_spec.as_ref().ok_or(Error::MasterWithoutSpec)?;
    credentials::read(spec.tokens.clone().unwrap_or_default())
        .map_err(|error| Error::UnreadableTokens(error.to_string()))?;

    let request =
        submitted.am_container_resource_request.iter().find(|request| request.resource_name() == ANY);
    let size = request.and_then(|request| request.capability.as_ref()).or(submitted.resource.as_ref());
    let size = size.ok_or(Error::MasterWithoutSize)?;
    Ok(MasterAsk {
        size: size.amounts(settings.types())?,
        label: request.and_then(|request| request.node_label_expression.clone()),
    })
}

/// Returns the tags in lower case and without repeats, as Hadoop does.
fn tags(submitted: &ApplicationSubmissionContext, settings: &Settings) -> Result<Vec<String>> {
    let Settings { tags_max, tag_length_max, .. } = settings;
    let mut tags: Vec<String> = submitted.application_tags.iter().map(|tag| tag.to_lowercase()).collect();
    tags.sort();
    tags.dedup();
    if tags.len() > tags_max.value {
        return Err(Error::TooManyTags {
            count: tags.len(),
            count_max: tags_max.value,
            origin: tags_max.origin.clone(),
        });
    }
    if let Some(tag) = tags.iter().find(|tag| tag.chars().count() > tag_length_max.value) {
        return Err(Error::TagTooLong {
            start: tag.chars().take(40).collect(),
            chars_max: tag_length_max.value,
            origin: tag_length_max.origin.clone(),
        });
    }
    Ok(tags)
}
