//! The causes that are limits, each with the least change to a setting that would lift it.

use mohair_model::Sourced;

use crate::apps::App;
use crate::keys::QueueKey;
use crate::placement::Request;
use crate::policy::{Amount, Amounts};
use crate::queues::UserLimit;
use crate::state::SchedulerState;
use crate::view::View;
use crate::{Cause, Change, limits, mode};

pub(super) fn running_limit(state: &SchedulerState, app: &App) -> Option<Cause> {
    let excess = limits::running_excess(state, app)?;
    Some(Cause::RunningLimit {
        queue: excess.queue.map(|queue| state.queues[queue].path.clone()),
        user: app.user_name.clone(),
        running: excess.running,
        limit: excess.limit.clone(),
    })
}

pub(super) fn master_limit(state: &SchedulerState, app: &App) -> Option<Cause> {
    let excess = limits::master_excess(state, app)?;
    let fraction = limits::master_fraction(&state.queues, app.leaf, app.master_partition)?.clone();
    let mut fractions = (1..=100).map(|percent| percent as f32 / 100.0);
    let enough = fractions.find(|&tried| limits::master_excess_under(state, app, tried).is_none());
    let unlimited = mode::of(&state.config.policy).unlimited_masters_setting();
    let to = enough.map(|enough| enough.to_string()).or(unlimited.map(String::from));
    Some(Cause::MasterLimit {
        queue: state.queues[app.leaf].path.clone(),
        user: excess.is_users.then(|| app.user_name.clone()),
        resource: excess.resource,
        used: excess.used,
        limit: excess.limit,
        change: to.map(|to| Change { origin: fraction.origin.clone(), to }),
        fraction,
    })
}

pub(super) fn user_limit(view: View<'_>, Request { app, partition, .. }: Request<'_>) -> Option<Cause> {
    let SchedulerState { config, queues, .. } = view.state;
    let settings = queues[app.leaf].settings.users.as_ref()?;
    let in_force = view.user_limit(app.leaf, partition)?;
    let user = view.user(app.user);
    let used = user.partitions[partition].usage.taken();
    let would_serve = |percent, factor| {
        let rule = &queues.user_rule(app.leaf, partition, percent, factor);
        config.calculator.compare(used, &UserLimit { rule, ..in_force }.of(user), in_force.total).is_le()
    };

    // Each setting is tried with the other out of the way, which shows whether it binds at all.
    let is_capped = settings.factor.value >= 0.0;
    let factors = (1..=1000).map(|tenths| tenths as f32 / 10.0);
    let of_factor =
        least_raise(&settings.factor, factors, |factor| would_serve(100.0, factor)).filter(|_| is_capped);
    let percents = (1..=100).map(|percent| percent as f32);
    let of_percent = least_raise(&settings.percent_min, percents, |percent| would_serve(percent, f32::MAX));
    let blames_percent = !is_capped || (of_factor.is_none() && of_percent.is_some());

    let limit = in_force.of(user);
    let dominant_first = std::iter::once(config.calculator.dominant(used, in_force.total));
    let resource = dominant_first
        .chain(0..config.calculator.width)
        .find(|&resource| used.get(resource) > limit.get(resource))?;
    Some(Cause::UserLimit {
        queue: queues[app.leaf].path.clone(),
        user: app.user_name.clone(),
        resource,
        used: used.get(resource),
        limit: limit.get(resource),
        setting: if blames_percent { &settings.percent_min } else { &settings.factor }.clone(),
        changes: of_factor.into_iter().chain(of_percent).collect(),
    })
}

/// The first of `values` above a setting that `suffices`, unless the setting already does.
fn least_raise(
    setting: &Sourced<f32>,
    mut values: impl Iterator<Item = f32>,
    suffices: impl Fn(f32) -> bool,
) -> Option<Change> {
    if suffices(setting.value) {
        return None;
    }
    let to = values.find(|&value| value > setting.value && suffices(value))?;
    Some(Change { origin: setting.origin.clone(), to: to.to_string() })
}

/// Explains why the queue `full` has no room for a request.
pub(super) fn queue_maximum(view: View<'_>, request: Request<'_>, full: QueueKey) -> Option<Cause> {
    let SchedulerState { config, queues, apps, .. } = view.state;
    let partition = request.partition;
    let need = request.need();
    let queue = queues[full].path.clone();
    let setting = queues.configured_share(full, partition)?.maximum.as_ref()?;
    let origin = setting.origin.clone();
    let load = view.load(full, partition);
    let used = load.usage.taken();
    let limit = queues[(full, partition)].limit.as_ref()?;
    let Some(resource) = need.first_excess(&(limit - used).at_least_zero()) else {
        let holder = load.blocked_headroom.as_deref().and_then(|&(holder, _)| apps.get(holder));
        return Some(Cause::QueueRoomHeld { queue, holder: holder.unwrap_or(request.app).id, origin });
    };

    // A limit that is rounded down has to be raised to the next multiple.
    let needed = if config.conventions.rounds_limits {
        config.calculator.round_up(&(used + need))
    } else {
        used + need
    };
    let to = match setting.value {
        Amounts::Uniform(Amount::Percent(_)) => {
            let (whole, suffix) = mode::of(&config.policy).maximum_percentage(queues, full, partition);
            let binding =
                config.calculator.counted(&needed).zip(need, |all, own| if own > 0 { all } else { 0 });
            let suffices = |&percent: &u8| {
                binding.fits_in(&config.calculator.scale_down(whole, f32::from(percent) / 100.0))
            };
            (1..=100).find(suffices).map(|percent| format!("{percent}{suffix}"))
        }
        _ => Some(config.policy.types[resource].describe(needed.get(resource))),
    };
    let change = to.map(|to| Change { origin: origin.clone(), to });
    Some(Cause::QueueMaximum {
        queue,
        resource,
        used: used.get(resource),
        limit: limit.get(resource),
        origin,
        change,
    })
}
