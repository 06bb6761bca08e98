//! A submission as it arrives, checked and turned into the core's terms.

use std::time::Duration;

use mohair_lifecycle::ApplicationSpec;
use mohair_scheduler::{ANY, Acl, MasterAsk, Submission};
use mohair_wire::convert::required;
use mohair_wire::proto::{ApplicationAccessType, ApplicationSubmissionContext};
use mohair_wire::{Exception, credentials};

use super::{Reply, lengths};
use crate::{Context, Settings};

/// Hadoop cuts an application's type to this.
const KIND_CHARS_MAX: usize = 20;

pub fn read(
    submitted: &ApplicationSubmissionContext,
    user: &str,
    groups: Vec<String>,
    context: &Context,
) -> Reply<ApplicationSpec> {
    lengths::check_submission(submitted)?;
    let positive = |number: i64| u64::try_from(number).ok().filter(|&number| number > 0);
    let submission = Submission {
        groups,
        name: submitted.application_name().to_owned(),
        priority: submitted.priority.map(|priority| priority.priority()),
        tags: tags(submitted, &context.settings)?,
        lifetime: submitted
            .application_timeouts
            .first()
            .and_then(|it| positive(it.timeout()))
            .map(Duration::from_secs),
        master: (!submitted.unmanaged_am()).then(|| master(submitted, context)).transpose()?,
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
            .map(|size| size.amounts(&context.types))
            .transpose()?,
        modifiers: acl(ApplicationAccessType::AppaccessModifyApp),
        viewers: acl(ApplicationAccessType::AppaccessViewApp),
    })
}

fn master(submitted: &ApplicationSubmissionContext, context: &Context) -> Reply<MasterAsk> {
    let spec = submitted.am_container_spec.as_ref();
    let spec = spec.ok_or_else(|| {
        Exception::Yarn.with("The submission does not say how to start its ApplicationMaster")
    })?;
    credentials::read(spec.tokens.clone().unwrap_or_default()).map_err(|error| {
        Exception::Yarn.with(format!("The ApplicationMaster's tokens cannot be read: {error}"))
    })?;

    let request =
        submitted.am_container_resource_request.iter().find(|request| request.resource_name() == ANY);
    let size = request.and_then(|request| request.capability.as_ref()).or(submitted.resource.as_ref());
    let size = size.ok_or_else(|| {
        Exception::InvalidResourceRequest.with("The submission gives no size for its ApplicationMaster")
    })?;
    Ok(MasterAsk {
        size: size.amounts(&context.types)?,
        label: request.and_then(|request| request.node_label_expression.clone()),
    })
}

/// Lower case and without repeats, as in Hadoop.
fn tags(submitted: &ApplicationSubmissionContext, settings: &Settings) -> Reply<Vec<String>> {
    let (count, length) = (&settings.tags_max, &settings.tag_length_max);
    let mut tags: Vec<String> = submitted.application_tags.iter().map(|tag| tag.to_lowercase()).collect();
    tags.sort();
    tags.dedup();
    if tags.len() > count.value {
        let (given, most) = (tags.len(), count.value);
        return Err(
            Exception::Yarn.with(format!("{given} tags are too many: {} allows {most}", count.origin))
        );
    }
    if let Some(tag) = tags.iter().find(|tag| tag.chars().count() > length.value) {
        let (start, most): (String, _) = (tag.chars().take(40).collect(), length.value);
        let refusal =
            format!("The tag that starts {start:?} is too long: {} allows {most} characters", length.origin);
        return Err(Exception::Yarn.with(refusal));
    }
    Ok(tags)
}
