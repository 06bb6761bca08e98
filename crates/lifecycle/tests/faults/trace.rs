//! Events as lines. Idle chatter is left out, since it would push a failure's cause out of sight.

use mohair_lifecycle::Heartbeat;
use mohair_model::{ContainerId, Exit, ReportedState};

use crate::network::{Envelope, Event, Reply, Request};

pub fn describe(event: &Event) -> Option<String> {
    let (Envelope { from, to, connection }, what) = match event {
        Event::Request(envelope, request) => (envelope, describe_request(request)?),
        Event::Reply(envelope, reply) => (envelope, describe_reply(reply)?),
        Event::Tick => return None,
        Event::StartMaster(attempt, _) => return Some(format!("the master of {attempt} starts")),
        Event::MasterExits(..) => return None,
        other => return Some(format!("{other:?}")),
    };
    Some(format!("{from:?} > {to:?} #{connection} {what}"))
}

fn describe_request(request: &Request) -> Option<String> {
    Some(match request {
        Request::Report(_) => return None,
        Request::Submit(spec) => format!("submit {}", spec.submission.id),
        Request::Kill(id) => format!("kill {id}"),
        Request::FailAttempt(id) => format!("fail the attempt of {id}"),
        Request::RegisterMaster(id) => format!("register {id}"),
        Request::Finish(id, status) => format!("finish {id} as {status:?}"),
        Request::Start(token) => format!("start {}", token.allocation.id),
        Request::RegisterNode(_, _, status, _) => {
            format!("register{}", list("with", status.containers.iter().map(|(id, _)| id.to_string())))
        }
        Request::Heartbeat(_, Heartbeat { response_id, containers, .. }) => {
            let ended = containers.iter().filter_map(|(id, reported)| match reported {
                ReportedState::Ended(exit) => Some(ending(&(*id, exit.clone()))),
                ReportedState::Running(_) => None,
            });
            unless_empty("heartbeat", *response_id, [list("ended", ended)])?
        }
        Request::Allocate(_, call) => {
            let asks = list("asks", call.asks.iter().map(|row| row.count));
            unless_empty("allocate", call.response_id, [asks, list("releases", &call.releases)])?
        }
        other => format!("{other:?}"),
    })
}

fn describe_reply(reply: &Reply) -> Option<String> {
    match reply {
        Reply::Live(_) => None,
        Reply::MasterRegistered(allocations) => Some(format!(
            "registered{}",
            list("inherits", allocations.iter().map(|allocation| allocation.id))
        )),
        Reply::Allocate(reply) => {
            let granted =
                reply.granted.iter().map(|allocation| format!("{} on {}", allocation.id, allocation.node));
            let inherited =
                list("inherits", reply.from_previous_attempts.iter().map(|allocation| allocation.id));
            let parts = [list("grants", granted), inherited, list("ended", reply.exits.iter().map(ending))];
            unless_empty("allocated", reply.response_id, parts)
        }
        Reply::Heartbeat(reply, _) => {
            let stops = list("stop", reply.stops.iter().map(ending));
            let parts =
                [stops, list("clear", &reply.ended_applications), list("forget", &reply.acknowledged)];
            unless_empty("orders", reply.response_id, parts)
        }
        Reply::Refused(refusal) => Some(format!("refused: {refusal}")),
        other => Some(format!("{other:?}")),
    }
}

fn ending((id, exit): &(ContainerId, Exit)) -> String {
    format!("{id} ({:?})", exit.cause)
}

fn list(heading: &str, items: impl IntoIterator<Item = impl ToString>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if items.is_empty() { String::new() } else { format!(", {heading} {}", items.join(" ")) }
}

fn unless_empty<const N: usize>(name: &str, number: i32, parts: [String; N]) -> Option<String> {
    Some(parts.concat()).filter(|text| !text.is_empty()).map(|text| format!("{name} {number}{text}"))
}
