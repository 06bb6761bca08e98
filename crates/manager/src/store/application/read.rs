//! Decodes an application from its stored form.

use std::time::Duration;

use mohair_lifecycle::{
    AccumulatedUsage, Application, ApplicationSpec, Attempt, EndedContainer, NodeLogs, Registration,
    UsageBySize,
};
use mohair_model::{ApplicationId, ContainerId, ExitCause, NodeId, ResourceTypes, Resources, Timestamp};
use mohair_scheduler::{Acl, MasterAsk, Submission};
use mohair_wire::convert::WireId;
use mohair_wire::proto::FinalApplicationStatus;
use prost::Message;

use super::{StoredApplication, format};
use crate::store::Error;
use crate::store::seal::{damaged, unseal};

/// How much of an application to decode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    Whole,
    /// Leaves out the application's `failures` and `runs`, which a list does not need.
    Summary,
}

pub fn decode(
    name: &str,
    sealed: &[u8],
    types: &ResourceTypes,
    detail: Detail,
) -> Result<StoredApplication, Error> {
    let mut record: format::Application = unseal(name, sealed)?;
    let master_spec = record.master_spec.take();
    let application = Decoder(types).application(record, detail);
    Ok(StoredApplication {
        application: application.ok_or_else(|| damaged(name, "a field is out of range"))?,
        master_spec,
    })
}

/// The methods return `None` for a value that this build would never have written.
struct Decoder<'a>(&'a ResourceTypes);

impl Decoder<'_> {
    fn application(&self, record: format::Application, detail: Detail) -> Option<Application> {
        let mut app = Application::new(self.spec(record.spec)?, Timestamp(record.submitted));
        let id = app.id();
        app.queue = record.queue.into();
        app.priority = record.priority;
        app.diagnostics = record.diagnostics;
        app.state = *format::APPLICATION_STATES.get(record.state as usize)?;
        app.final_status = FinalApplicationStatus::try_from(record.final_status).ok()?.into();
        app.launched = record.launched.map(Timestamp);
        app.ended = record.ended.map(Timestamp);
        app.deadline = record.deadline.map(Timestamp);
        app.attempts =
            record.attempts.into_iter().map(|stored| attempt(id, stored)).collect::<Option<_>>()?;
        app.logs = record.logs.into_iter().map(node_logs).collect::<Option<_>>()?;
        app.accumulated = self.accumulated(&record.accumulated);
        app.failure_count = record.failure_count;
        if detail == Detail::Whole {
            let format::Containers { failures, runs } = Message::decode(record.containers).ok()?;
            let failures = failures.iter().map(|status| status.container_id?.read().zip(status.exit()));
            app.failures = failures.collect::<Option<_>>()?;
            app.accumulated.recently_ended = runs.iter().map(|run| self.run(run)).collect::<Option<_>>()?;
        }
        let is_live = app.attempt().is_some_and(|attempt| !attempt.has_ended());
        (app.state.is_final() == app.ended.is_some() && (is_live || app.state.is_final())).then_some(app)
    }

    /// Leaves out any resource type that the cluster no longer has.
    fn amounts(&self, stored: &format::Amounts) -> Resources {
        let others =
            stored.others.iter().filter_map(|(name, &amount)| Some((self.0.index_of(name)?, amount)));
        others.fold(Resources::new(stored.memory_mb, stored.vcores_milli), |all, (index, amount)| {
            all.with(index, amount)
        })
    }

    fn spec(&self, spec: format::Spec) -> Option<ApplicationSpec> {
        let submission = Submission {
            id: spec.id.read()?,
            user: spec.user,
            groups: spec.groups,
            queue: spec.queue,
            name: spec.name,
            priority: spec.priority,
            tags: spec.tags,
            lifetime: spec.lifetime.map(Duration::from_millis),
            master: spec
                .master_size
                .map(|size| MasterAsk { size: self.amounts(&size), label: spec.master_label }),
            label: spec.label,
            recovered: false,
        };
        Some(ApplicationSpec {
            submission,
            kind: spec.kind,
            attempts: spec.attempts,
            failure_window: spec.failure_window.map(Duration::from_millis),
            keeps_containers: spec.keeps_containers,
            master_expiry: spec.master_expiry.map(Duration::from_millis),
            container_size: spec.container_size.map(|size| self.amounts(&size)),
            modifiers: Acl::parse(&spec.modifiers),
            viewers: Acl::parse(&spec.viewers),
        })
    }

    fn accumulated(&self, accumulated: &format::AccumulatedUsage) -> AccumulatedUsage {
        AccumulatedUsage {
            charged_ms: self.amounts(&accumulated.charged_ms),
            counted_until: Timestamp(accumulated.counted_until),
            preempted_ms: self.amounts(&accumulated.preempted_ms),
            preempted: self.amounts(&accumulated.preempted),
            preempted_containers: accumulated.preempted_containers,
            preempted_masters: accumulated.preempted_masters,
            recently_ended: Default::default(),
            sizes: accumulated.sizes.iter().map(|size| self.size(size)).collect(),
        }
    }

    fn size(&self, size: &format::UsageBySize) -> UsageBySize {
        let format::UsageBySize { is_master, containers, held_ms, memory_kills, throttled_ms, .. } = *size;
        let [asked, charged, peak, measured_ms, used_ms] =
            [&size.asked, &size.charged, &size.peak, &size.measured_ms, &size.used_ms]
                .map(|stored| self.amounts(stored));
        UsageBySize {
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

    fn run(&self, run: &format::EndedContainer) -> Option<EndedContainer> {
        Some(EndedContainer {
            id: run.id.read()?,
            node: run.node.read()?,
            is_master: run.is_master,
            asked: self.amounts(&run.asked),
            charged: self.amounts(&run.charged),
            created: Timestamp(run.created),
            ended: Timestamp(run.ended),
            status: run.status,
            cause: ExitCause::from_number(run.cause).unwrap_or_else(|| ExitCause::from_status(run.status)),
            usage: run.usage.map(Into::into),
        })
    }
}

fn attempt(application: ApplicationId, stored: format::Attempt) -> Option<Attempt> {
    let mut attempt = Attempt::new(application.attempt(stored.number), Timestamp(stored.started));
    attempt.state = *format::ATTEMPT_STATES.get(stored.state as usize)?;
    attempt.ended = stored.ended.map(Timestamp);
    attempt.progress = stored.progress;
    attempt.diagnostics = stored.diagnostics;
    attempt.is_at_fault = stored.is_at_fault;
    attempt.registration = stored
        .registration
        .map(|format::Registration { host, port, tracking_url }| Registration { host, port, tracking_url });
    if let Some(node) = stored.master_node {
        attempt.master = Some((ContainerId { attempt: attempt.id, number: stored.master }, node.read()?));
    }
    Some(attempt)
}

fn node_logs(stored: format::NodeLogs) -> Option<(NodeId, NodeLogs)> {
    let http_port = stored.http_port.try_into().ok()?;
    let upload = *format::LOG_UPLOADS.get(stored.upload as usize)?;
    Some((stored.node.read()?, NodeLogs { http_port, upload, complaint: stored.complaint }))
}
