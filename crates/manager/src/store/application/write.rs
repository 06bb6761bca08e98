//! Encodes an application in its stored form.

use std::time::Duration;

use bytes::Bytes;
use mohair_lifecycle::{
    Application, ApplicationSpec, Attempt, Cluster, EndedContainer, NodeLogs, Registration, UsageBySize,
};
use mohair_model::{NodeId, ResourceTypes, Resources, Timestamp, VCORES};
use mohair_wire::proto::{ContainerStatus, FinalApplicationStatus};
use prost::Message;

use super::format;
use crate::store::seal;

pub fn encode(app: &Application, master_spec: Option<Bytes>, cluster: &Cluster) -> Bytes {
    let encoder = Encoder(&cluster.scheduler().policy().types);
    let containers = format::Containers {
        failures: app.failures.iter().map(|(id, exit)| ContainerStatus::complete(*id, exit)).collect(),
        runs: app.accumulated.recently_ended.iter().map(|run| encoder.run(run)).collect(),
    };
    seal(&format::Application {
        spec: encoder.spec(&app.spec),
        queue: app.queue.to_string(),
        priority: app.priority,
        state: index_of(&format::APPLICATION_STATES, &app.state),
        final_status: FinalApplicationStatus::from(app.final_status).into(),
        diagnostics: app.diagnostics.clone(),
        submitted: app.submitted.0,
        launched: app.launched.map(|time| time.0),
        ended: app.ended.map(|time| time.0),
        deadline: app.deadline.map(|time| time.0),
        attempts: app.attempts.iter().map(attempt).collect(),
        accumulated: encoder.accumulated(app, cluster.now()),
        failure_count: app.failure_count,
        logs: app.logs.iter().map(node_logs).collect(),
        containers: containers.encode_to_vec().into(),
        master_spec,
    })
}

struct Encoder<'a>(&'a ResourceTypes);

impl Encoder<'_> {
    fn amounts(&self, amounts: &Resources) -> format::Amounts {
        let others = self.0.iter().filter(|&(index, _)| index > VCORES && amounts.get(index) != 0);
        format::Amounts {
            memory_mb: amounts.memory_mb(),
            vcores_milli: amounts.vcores_milli(),
            others: others.map(|(index, kind)| (kind.name().to_owned(), amounts.get(index))).collect(),
        }
    }

    fn spec(&self, spec: &ApplicationSpec) -> format::Spec {
        let submission = &spec.submission;
        let master = spec.submission.master.as_ref();
        format::Spec {
            id: submission.id.into(),
            user: submission.user.clone(),
            groups: submission.groups.clone(),
            queue: submission.queue.clone(),
            name: submission.name.clone(),
            priority: submission.priority,
            tags: submission.tags.clone(),
            lifetime: submission.lifetime.map(millis),
            master_size: master.map(|master| self.amounts(&master.size)),
            master_label: master.and_then(|master| master.label.clone()),
            label: submission.label.clone(),
            kind: spec.kind.clone(),
            attempts: spec.attempts,
            failure_window: spec.failure_window.map(millis),
            keeps_containers: spec.keeps_containers,
            master_expiry: spec.master_expiry.map(millis),
            container_size: spec.container_size.as_ref().map(|size| self.amounts(size)),
            modifiers: spec.modifiers.to_string(),
            viewers: spec.viewers.to_string(),
        }
    }

    fn accumulated(&self, app: &Application, now: Timestamp) -> format::AccumulatedUsage {
        let accumulated = &app.accumulated;
        format::AccumulatedUsage {
            charged_ms: self.amounts(&app.charged_ms_until(now)),
            counted_until: now.0,
            preempted_ms: self.amounts(&accumulated.preempted_ms),
            preempted: self.amounts(&accumulated.preempted),
            preempted_containers: accumulated.preempted_containers,
            preempted_masters: accumulated.preempted_masters,
            sizes: accumulated.sizes.iter().map(|size| self.size(size)).collect(),
        }
    }

    fn size(&self, size: &UsageBySize) -> format::UsageBySize {
        let UsageBySize { is_master, containers, held_ms, memory_kills, throttled_ms, .. } = *size;
        let [asked, charged, peak, measured_ms, used_ms] =
            [&size.asked, &size.charged, &size.peak, &size.measured_ms, &size.used_ms]
                .map(|amounts| self.amounts(amounts));
        format::UsageBySize {
            is_master,
            asked,
            charged,
            containers,
            held_ms,
            memory_kills,
            throttled_ms,
            peak,
            measured_ms,
            used_ms,
        }
    }

    fn run(&self, run: &EndedContainer) -> format::EndedContainer {
        format::EndedContainer {
            id: run.id.into(),
            node: (&run.node).into(),
            is_master: run.is_master,
            asked: self.amounts(&run.asked),
            charged: self.amounts(&run.charged),
            created: run.created.0,
            ended: run.ended.0,
            status: run.status,
            cause: run.cause as i32,
            usage: run.usage.map(Into::into),
        }
    }
}

fn attempt(attempt: &Attempt) -> format::Attempt {
    let registration = attempt.registration.clone();
    format::Attempt {
        number: attempt.id.number,
        state: index_of(&format::ATTEMPT_STATES, &attempt.state),
        started: attempt.started.0,
        ended: attempt.ended.map(|time| time.0),
        master: attempt.master.as_ref().map_or(0, |(container, _)| container.number),
        master_node: attempt.master.as_ref().map(|(_, node)| node.into()),
        registration: registration.map(|Registration { host, port, tracking_url }| format::Registration {
            host,
            port,
            tracking_url,
        }),
        progress: attempt.progress,
        diagnostics: attempt.diagnostics.clone(),
        is_at_fault: attempt.is_at_fault,
    }
}

fn node_logs((node, logs): (&NodeId, &NodeLogs)) -> format::NodeLogs {
    format::NodeLogs {
        node: node.into(),
        http_port: logs.http_port.into(),
        upload: index_of(&format::LOG_UPLOADS, &logs.upload),
        complaint: logs.complaint.clone(),
    }
}

fn index_of<T: PartialEq>(list: &[T], state: &T) -> u32 {
    list.iter().position(|listed| listed == state).expect("the format lists every state") as u32
}

fn millis(time: Duration) -> u64 {
    time.as_millis().try_into().unwrap_or(u64::MAX)
}
