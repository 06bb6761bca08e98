//! Finding the reason why an application waits, from the same verdicts that a pass acts on.

mod at_limits;
mod at_nodes;

use mohair_model::{Origin, Resources};

use crate::apps::{App, AskKey, FailedTry, Phase};
use crate::nodes::Room;
use crate::placement::Request;
use crate::queues::access;
use crate::state::SchedulerState;
use crate::usage::UsageKind;
use crate::verdict::{self, Obstacle, Verdict};
use crate::view::View;
use crate::{Cause, Hold, LabelError, Why, limits, mode};

/// Why an application waits, or `None` if it does not.
pub(crate) fn application(state: &SchedulerState, app: &App) -> Option<Why> {
    let for_master = |cause| why_of(state, app, cause, app.master_charge(&state.config), true);
    let mut open_asks = app.asks.iter().filter(|(_, ask)| ask.count > 0);
    match app.phase {
        Phase::Idle | Phase::Removed => None,
        phase if let Some(Hold { nodes, until, origin }) = state.hold.clone() => {
            let cause = Cause::Recovering { nodes, remaining: until.since(state.now), origin };
            match open_asks.next() {
                Some((&key, ask)) => Some(why_of(state, app, cause, &ask.size.charge, key == AskKey::Master)),
                None if phase == Phase::Active => None,
                None => Some(why_of(state, app, cause, &Resources::ZERO, true)),
            }
        }
        Phase::Queued => at_limits::running_limit(state, app).map(for_master),
        Phase::AwaitingMaster => {
            let no_nodes = at_nodes::no_usable_node(View::of(state), app.master_partition);
            no_nodes.or_else(|| at_limits::master_limit(state, app)).map(for_master)
        }
        Phase::Active => open_asks.find_map(|(&key, own)| {
            let request = Request::new(app, key);
            let is_gang = app.forming_gang().is_some() && key.is_worker();
            let cause = if is_gang { gang(state, request) } else { ask(View::of(state), request) };
            Some(why_of(state, app, cause?, &own.size.charge, key == AskKey::Master))
        }),
    }
}

/// Adds to a cause what its sentence needs: the container that waits, and whether preemption would help.
pub(crate) fn why_of(
    state: &SchedulerState,
    app: &App,
    cause: Cause,
    size: &Resources,
    is_master: bool,
) -> Why {
    let policy = &state.config.policy;
    let could_preempt =
        policy.preemption.is_none() && mode::of(policy).would_preemption_help(&state.queues, app, size);
    Why { cause, size: size.clone(), is_master, could_preempt, types: policy.types.clone() }
}

/// Why the next container of an ask is not granted, or `None` if it would be.
pub(crate) fn ask(view: View<'_>, request: Request<'_>) -> Option<Cause> {
    let state = view.state;
    let Request { app, partition, .. } = request;
    if let Err(LabelError::Forbidden { queue, origin, .. }) =
        access::check_label(&state.queues, app.leaf, partition)
    {
        return Some(Cause::LabelForbidden {
            queue,
            label: state.nodes.partition(partition).label.clone(),
            origin,
        });
    }
    if let Some(cause) =
        at_nodes::no_usable_node(view, partition).or_else(|| at_nodes::reservation(view, request))
    {
        return Some(cause);
    }
    match (verdict::judge(view, request), limits::full_queue(view, app.leaf, partition, request.need())) {
        (Verdict::Grant(_), _) => None,
        (Verdict::Wait(Obstacle::MasterLimit), _) => at_limits::master_limit(state, app),
        (_, Some(queue)) => at_limits::queue_maximum(view, request, queue),
        (Verdict::Wait(Obstacle::UserLimit), _) if user_limit_binds(view, request) => {
            at_limits::user_limit(view, request)
        }
        _ => {
            at_nodes::suspect_nodes(view, request).or_else(|| Some(at_nodes::no_suitable_node(view, request)))
        }
    }
}

/// When only reservations put a user over their limit and no node has room, the lack of room is the better reason.
fn user_limit_binds(view: View<'_>, request: Request<'_>) -> bool {
    let Request { app, partition, .. } = request;
    let used = &view.user(app.user).partitions[partition].usage[UsageKind::Charged];
    limits::exceeds_user_limit(view, app, partition, used)
        || at_nodes::open_nodes(view, partition).any(|node| node.fits(request.need(), Room::Free))
}

/// Why a gang waits, given the request for its first member.
fn gang(state: &SchedulerState, first: Request<'_>) -> Option<Cause> {
    let app = first.app;
    let gang = app.gang.as_ref()?;
    let asked = app.workers_wanted();
    let origin =
        app.options.gang.as_ref().map_or(Origin::default_of("mohair.gang"), |gang| gang.origin.clone());
    if asked < gang.size.into() {
        return Some(Cause::GangIncomplete { size: gang.size, asked, origin });
    }
    let FailedTry { placeable, cause } = match ask(View::of(state), first) {
        Some(cause @ Cause::Preempting { .. }) => return Some(cause),
        Some(cause) => FailedTry { placeable: 0, cause },
        None => *gang.last_try.clone()?,
    };
    Some(Cause::GangDoesNotFit { size: gang.size, placeable, origin, then: Box::new(cause) })
}
