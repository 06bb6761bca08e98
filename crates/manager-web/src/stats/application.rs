//! The stats of one application and of containers.

use mohair_auth::{Operation, Rights};
use mohair_lifecycle::{Cluster, EndedContainer, UsageBySize};
use mohair_manager::{ApplicationRights, ClientService, Error, Result, in_background};
use mohair_model::{Allocation, ApplicationId, ContainerId, MILLI, NodeId, Resources, Usage};
use mohair_scheduler::Why;
use mohair_stats::{Amounts, Application, ApplicationDetail, Container, ContainerCounts, Exit, SizeGroup};

use super::load::ExactLoad;
use super::sizing::SizingRules;
use super::wait;

/// What the core's thread copies of an application. Another thread [`complete`](Self::complete)s it.
#[derive(Debug)]
pub struct ApplicationCopy {
    /// The stats, still without their load and notes.
    pub stats: Application,
    pub exact: ExactLoad,
    pub may_be_waiting: bool,
    pub is_unmanaged: bool,
}

/// What the core's thread copies for an [`ApplicationDetail`], in one step.
struct DetailCopy {
    rules: SizingRules,
    now: i64,
    app: ApplicationCopy,
    diagnostics: String,
    why: Option<Why>,
    /// The containers that have ended, each with its node's web port.
    runs: Vec<(EndedContainer, u16)>,
    live: Vec<ContainerId>,
    sizes: Vec<UsageBySize>,
}

/// What the core's thread copies of a live container.
#[derive(Debug)]
pub struct ContainerCopy {
    pub allocation: Allocation,
    pub usage: Option<Usage>,
    used: Option<Resources>,
}

impl ApplicationCopy {
    pub fn of(app: &mohair_lifecycle::Application, cluster: &Cluster) -> Self {
        let mut copy = Self::without_scheduler(app);
        if let Some(view) = cluster.scheduler().application(app.id()).filter(|_| !app.state.is_final()) {
            copy.stats.containers.pending = view.pending_containers;
            copy.stats.containers.reserved = view.reserved_containers as u64;
            copy.may_be_waiting = !view.is_active || view.pending_containers > 0;
            copy.exact.pending = view.pending;
            copy.exact.reserved = view.reserved;
        }
        copy
    }

    /// Copies only what the application itself holds, so that it needs no cluster.
    fn without_scheduler(app: &mohair_lifecycle::Application) -> Self {
        let submission = &app.spec.submission;
        let stats = Application {
            id: app.id(),
            name: submission.name.clone(),
            user: submission.user.clone(),
            queue: app.queue.to_string(),
            kind: app.spec.kind.clone(),
            tags: submission.tags.clone(),
            priority: app.priority,
            state: app.state,
            final_status: app.final_status,
            progress: match app.attempt() {
                _ if app.state.is_final() => 1.0,
                Some(attempt) if attempt.progress.is_finite() => attempt.progress,
                _ => 0.0,
            },
            submitted: app.submitted.0,
            launched: app.launched.map(|time| time.0),
            ended: app.ended.map(|time| time.0),
            containers: ContainerCounts {
                allocated: app.load.containers.into(),
                ..ContainerCounts::default()
            },
            load: None,
            waiting: None,
            notes: Vec::new(),
        };
        Self {
            stats,
            exact: ExactLoad::from(&app.load),
            may_be_waiting: false,
            is_unmanaged: app.is_unmanaged(),
        }
    }

    pub fn id(&self) -> ApplicationId {
        self.stats.id
    }

    pub fn complete(self, rules: &SizingRules) -> Application {
        let load = self.exact.to_load(&rules.types);
        let notes = rules.notes(&load, self.stats.containers.allocated);
        Application { load: Some(load), notes, ..self.stats }
    }
}

impl From<&mohair_lifecycle::Container> for ContainerCopy {
    fn from(container: &mohair_lifecycle::Container) -> Self {
        Self { allocation: container.allocation.clone(), usage: container.usage(), used: container.used() }
    }
}

/// The part of an application's stats that anyone may see.
pub fn summary(app: &mohair_lifecycle::Application) -> Application {
    Application { containers: ContainerCounts::default(), ..ApplicationCopy::without_scheduler(app).stats }
}

impl ContainerCopy {
    fn of(cluster: &Cluster, id: ContainerId) -> Option<Self> {
        cluster.container(id).map(Self::from)
    }

    fn complete(self, rules: &SizingRules) -> Container {
        let Self { allocation, usage, used } = self;
        Container {
            id: allocation.id,
            node: allocation.node.to_string(),
            web_address: format!("{}:{}", allocation.node.host, allocation.http_port),
            is_master: allocation.is_master,
            started: allocation.created.0,
            ended: None,
            exit: None,
            load: ExactLoad::of_one(&allocation.size.asked, &allocation.size.charged, used)
                .to_load(&rules.types),
            peak_memory_mb: usage.map(|usage| peak_mb(usage) as f64),
        }
    }
}

/// The stats of a live or finished application, if the holder of `rights` may view it.
pub async fn detail(service: &ClientService, id: ApplicationId, rights: Rights) -> Result<ApplicationDetail> {
    let copy = move |app: &mohair_lifecycle::Application, cluster: &Cluster| {
        rights.require(Operation::View, app, cluster)?;
        let http_port = |run: &EndedContainer| app.logs.get(&run.node).map_or(0, |logs| logs.http_port);
        Ok(DetailCopy {
            rules: SizingRules::of(cluster.scheduler().policy()),
            now: cluster.now().0,
            app: ApplicationCopy::of(app, cluster),
            diagnostics: app.diagnostics.clone(),
            why: cluster.scheduler().why(id),
            runs: app.accumulated.recently_ended.iter().map(|run| (run.clone(), http_port(run))).collect(),
            live: cluster.containers_of(id).map(|container| container.allocation.id).collect(),
            sizes: cluster.sizes_of(app),
        })
    };
    let DetailCopy { rules, now, mut app, diagnostics, why, runs, live, sizes } =
        service.applications.read(id, copy).await?;
    app.stats.waiting = why.as_ref().map(wait::describe);
    let live = service.reader().each(live, ContainerCopy::of).await?;
    in_background(live.len(), move || {
        let ended = runs.iter().map(|(run, port)| ended_container(run, *port, &rules));
        let mut containers: Vec<_> =
            ended.chain(live.into_iter().map(|container| container.complete(&rules))).collect();
        containers.sort_by_key(|container| container.id);
        let sizes = sizes.iter().map(|size| size_group(size, &rules)).collect();
        ApplicationDetail { now, application: app.complete(&rules), diagnostics, containers, sizes }
    })
    .await
}

/// Summarizes the applications that have ended and have not moved to the history yet.
pub async fn just_ended(
    service: &ClientService,
    is_listed: impl Fn(&mohair_lifecycle::Application) -> bool + Send + 'static,
) -> Result<Vec<Application>> {
    let copy = move |app: &mohair_lifecycle::Application, _: &Cluster| {
        (app.state.is_final() && is_listed(app)).then(|| summary(app))
    };
    service.reader().applications(copy).await
}

/// The live containers on `node` that the holder of `rights` may view.
pub async fn containers_on(service: &ClientService, node: NodeId, rights: Rights) -> Result<Vec<Container>> {
    let copy = move |cluster: &Cluster| match cluster.node(&node) {
        Some(_) => Ok((SizingRules::of(cluster.scheduler().policy()), cluster.container_ids_on(&node))),
        None => Err(Error::NoSuchNode(node)),
    };
    let (rules, ids) = service.read(copy).await??;
    let if_visible = move |cluster: &Cluster, id: ContainerId| {
        ContainerCopy::of(cluster, id).filter(|_| {
            cluster.application(id.application()).is_ok_and(|app| rights.may(Operation::View, app, cluster))
        })
    };
    let live = service.reader().each(ids, if_visible).await?;
    Ok(live.into_iter().map(|container| container.complete(&rules)).collect())
}

fn peak_mb(usage: Usage) -> i64 {
    usage.peak_memory_bytes.max(usage.memory_bytes).div_ceil(1 << 20).cast_signed()
}

/// What a container used over the `held_ms` of its life: its peak memory and its mean CPU.
pub fn lifetime_use(usage: Usage, held_ms: i64) -> Resources {
    let cpu_ms = i64::try_from(usage.cpu_ms).unwrap_or(i64::MAX);
    Resources::new(peak_mb(usage), cpu_ms.saturating_mul(MILLI) / held_ms.max(1))
}

fn ended_container(run: &EndedContainer, http_port: u16, rules: &SizingRules) -> Container {
    let used = run.usage.map(|usage| lifetime_use(usage, run.ended.0.saturating_sub(run.created.0)));
    Container {
        id: run.id,
        node: run.node.to_string(),
        web_address: format!("{}:{http_port}", run.node.host),
        is_master: run.is_master,
        started: run.created.0,
        ended: Some(run.ended.0),
        exit: Some(Exit { status: run.status, cause: run.cause.to_string() }),
        peak_memory_mb: used.as_ref().map(|used| used.memory_mb() as f64),
        load: ExactLoad::of_one(&run.asked, &run.charged, used).to_load(&rules.types),
    }
}

fn size_group(of: &UsageBySize, rules: &SizingRules) -> SizeGroup {
    let peak = (!of.measured_ms.is_zero()).then(|| Amounts::of(&of.peak, &rules.types));
    let size = SizeGroup {
        is_master: of.is_master,
        containers: of.containers,
        asked: Amounts::of(&of.asked, &rules.types),
        charged: Amounts::of(&of.charged, &rules.types),
        peak_memory_mb: peak.as_ref().map(|peak| peak.memory),
        mean_vcores: peak.map(|peak| peak.vcores),
        memory_kills: of.memory_kills,
        advice: None,
    };
    SizeGroup { advice: rules.advise(&size), ..size }
}
