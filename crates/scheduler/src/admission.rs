//! Who may enter which queue, with which label, and for how long.

use std::time::Duration;

use mohair_model::{ContainerSize, Resources, Sourced, VCORES};

use crate::apps::{App, Vetted};
use crate::keys::{PartitionIndex, QueueKey, UNLABELLED};
use crate::policy::{DEFAULT_PARTITION, JobOptions, QueuePolicy};
use crate::queues::{QueueTree, access};
use crate::state::SchedulerState;
use crate::usage::UsageKind;
use crate::{AskError, LabelError, MasterAsk, Rejection, Submission, sizing};

/// Checks a submission against the leaf that the placement rules chose for it.
pub(crate) fn vet(
    state: &SchedulerState,
    submission: &Submission,
    tagged: JobOptions,
    leaf: QueueKey,
) -> Result<Vetted, Rejection> {
    let Submission { user, groups, label, .. } = submission;
    let mut priority = submission.priority.unwrap_or(0);
    if !submission.recovered {
        access::check_submit(&state.queues, leaf, user, groups)?;
        check_open(state, leaf, user)?;
        priority = access::priority(&state.queues, leaf, user, groups, submission.priority)?;
        partition_for(state, leaf, label.as_deref()).map_err(AskError::from)?;
        if let Some(vcores) = &tagged.vcores_milli {
            sizing::check_bounds(&state.queues, leaf, &Resources::ZERO.with(VCORES, vcores.value))?;
        }
    }
    let (master_size, master_partition) = match &submission.master {
        Some(master) => {
            vet_master(state, submission, master, leaf).map(|(size, partition)| (Some(size), partition))?
        }
        None => (None, partition_for(state, leaf, label.as_deref()).unwrap_or(UNLABELLED)),
    };
    Ok(Vetted { leaf, priority, tagged, master_size, master_partition })
}

fn vet_master(
    state: &SchedulerState,
    submission: &Submission,
    master: &MasterAsk,
    leaf: QueueKey,
) -> Result<(ContainerSize, PartitionIndex), AskError> {
    let checked = partition_for(state, leaf, master.label.as_deref().or(submission.label.as_deref()))
        .map_err(AskError::from)
        .and_then(|partition| Ok((sizing::container_size(state, leaf, None, &master.size)?, partition)));
    if checked.is_err() && submission.recovered {
        // The limits may have changed since the application was admitted, and its nodes may not be back yet.
        let config = &state.config;
        let size = sizing::round(
            config,
            &config.known_amounts(&master.size),
            None,
            &config.policy.types.unlimited(),
        );
        return Ok((size, UNLABELLED));
    }
    checked
}

/// Checks that an application may move to another leaf.
pub(crate) fn check_move(state: &SchedulerState, app: &App, leaf: QueueKey) -> Result<(), Rejection> {
    check_open(state, leaf, &app.user_name)?;
    if state.config.conventions.move_checks_limits {
        check_limits_after_move(&state.queues, app, leaf)?;
    }
    for partition in app.asked_partitions() {
        access::check_label(&state.queues, leaf, partition).map_err(AskError::from)?;
    }
    Ok(())
}

fn check_limits_after_move(queues: &QueueTree, app: &App, leaf: QueueKey) -> Result<(), Rejection> {
    let partition = app.master_partition;
    for queue in queues.lineage(leaf).filter(|queue| !queues.is_under(app.leaf, queue.key)) {
        let running_max = queue.settings.running_max.as_ref();
        let too_many = running_max.filter(|max| app.is_running() && queue.app_counts.running >= max.value);

        let own = &queue.partitions[partition];
        let used = &own.load.usage[UsageKind::Charged] + &app.usage(partition)[UsageKind::Charged];
        let maximum = queues.configured_share(queue.key, partition).and_then(|share| share.maximum.as_ref());
        let too_much = maximum.filter(|_| own.limit.as_ref().is_some_and(|limit| !used.fits_in(limit)));

        if let Some(origin) = too_many.map(|max| &max.origin).or(too_much.map(|max| &max.origin)) {
            return Err(Rejection::MoveOverLimit { queue: queue.path.clone(), origin: origin.clone() });
        }
    }
    Ok(())
}

/// Checks that a leaf takes one more application of this user.
fn check_open(state: &SchedulerState, leaf: QueueKey, user: &str) -> Result<(), Rejection> {
    let queue = &state.queues[leaf];
    let path = queue.path.clone();
    if let Some(origin) = queue.settings.stopped.clone() {
        return Err(Rejection::Stopped { queue: path, origin });
    }
    if let Some(Sourced { value: limit, origin }) = applications_max(state, leaf)
        && queue.app_counts.admitted >= limit
    {
        return Err(Rejection::QueueFull { queue: path, limit, origin });
    }
    if let Some(Sourced { value: limit, origin }) = applications_max_per_user(state, leaf)
        && queue.users.get(user).map_or(0, |&user| state.queues[user].apps.admitted) >= limit
    {
        return Err(Rejection::UserFull { user: user.to_owned(), queue: path, limit, origin });
    }
    Ok(())
}

pub(crate) fn applications_max(state: &SchedulerState, leaf: QueueKey) -> Option<Sourced<u32>> {
    let queue = &state.queues[leaf];
    queue.settings.applications_max.clone().or_else(|| {
        let of_cluster = state.config.conventions.applications_max.clone()?;
        let fraction = queue.partitions.iter().map(|own| own.entitlement.fraction).fold(0.0, f32::max);
        // An absolute guarantee is no fraction of anything until nodes have joined.
        let is_unknown = fraction == 0.0 && state.nodes.partition(UNLABELLED).node_count == 0;
        let fraction = if is_unknown { 1.0 } else { fraction };
        Some(of_cluster.map(|all| (all as f32 * fraction) as u32))
    })
}

pub(crate) fn applications_max_per_user(state: &SchedulerState, leaf: QueueKey) -> Option<Sourced<u32>> {
    let of_queue = applications_max(state, leaf)?;
    let Some(users) = state.queues[leaf].settings.users.as_ref().filter(|users| users.factor.value >= 0.0)
    else {
        return Some(of_queue);
    };
    let value = (of_queue.value as f32 * (users.percent_min.value / 100.0) * users.factor.value) as u32;
    let setting = if users.percent_min.value < 100.0 { &users.percent_min } else { &users.factor };
    Some(if value < of_queue.value { Sourced { value, origin: setting.origin.clone() } } else { of_queue })
}

/// The lifetime that an application gets in a queue. To ask for zero is to ask for the default.
pub(crate) fn lifetime(settings: &QueuePolicy, asked: Option<Duration>) -> Option<Duration> {
    let wanted = asked.filter(|asked| !asked.is_zero()).or(settings.lifetime_default.flatten());
    wanted.into_iter().chain(settings.lifetime_max.flatten()).min()
}

/// The partition for an ask in `leaf`. With labels off, the label is ignored, as it is in Hadoop.
pub(crate) fn partition_for(
    state: &SchedulerState,
    leaf: QueueKey,
    label: Option<&str>,
) -> Result<PartitionIndex, LabelError> {
    if !state.config.policy.labels_enabled {
        return Ok(UNLABELLED);
    }
    let default = state.queues[leaf].settings.label_default.as_ref().map(|label| label.value.as_str());
    let partition = require_partition(state, label.or(default).unwrap_or(DEFAULT_PARTITION).trim())?;
    access::check_label(&state.queues, leaf, partition)?;
    Ok(partition)
}

pub(crate) fn require_partition(state: &SchedulerState, label: &str) -> Result<PartitionIndex, LabelError> {
    match state.nodes.find_partition(label) {
        Some(partition) => Ok(partition),
        None if state.config.policy.labels_enabled => Err(LabelError::Unknown(label.to_owned())),
        None => Err(LabelError::Disabled),
    }
}
