//! One application, and its containers.

use mohair_lifecycle::{Cluster as Books, Run, SizeUse};
use mohair_model::{Allocation, ApplicationId, ContainerId, MILLI, NodeId, Resources, Usage};
use mohair_wire::{Exception, RemoteError};

use super::amounts::Tally;
use super::rules::Rules;
use super::{Amounts, Application, Container, ContainerCounts, Detail, Exit, Size, Wait};
use crate::Context;
use crate::access::Rights;
use crate::core::{self, Reader, State, in_background};
use crate::refusal::remote;

/// An application as the core's thread copies it.
#[derive(Debug)]
pub struct Copied {
    /// As yet without its load and notes.
    pub figures: Application,
    pub tally: Tally,
    pub may_be_waiting: bool,
    pub is_unmanaged: bool,
}

/// A live container, likewise.
#[derive(Debug)]
pub struct Live {
    pub allocation: Allocation,
    pub usage: Option<Usage>,
    used: Option<Resources>,
}

impl Copied {
    pub fn of(app: &mohair_lifecycle::Application, books: &Books) -> Self {
        let mut copied = Self::at_rest(app);
        if let Some(view) = books.scheduler().application(app.id()).filter(|_| !app.state.is_final()) {
            copied.figures.containers.pending = view.pending_containers;
            copied.figures.containers.reserved = view.reserved_containers as u64;
            copied.may_be_waiting = !view.is_active || view.pending_containers > 0;
            (copied.tally.pending, copied.tally.reserved) = (view.pending, view.reserved);
        }
        copied
    }

    /// Without what the scheduler knows of it.
    fn at_rest(app: &mohair_lifecycle::Application) -> Self {
        let submission = &app.spec.submission;
        let figures = Application {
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
            figures,
            tally: Tally::from(&app.load),
            may_be_waiting: false,
            is_unmanaged: app.is_unmanaged(),
        }
    }

    pub fn id(&self) -> ApplicationId {
        self.figures.id
    }

    pub fn complete(self, rules: &Rules) -> Application {
        let load = self.tally.to_load(&rules.types);
        let notes = rules.notes(&load, self.figures.containers.allocated);
        Application { load: Some(load), notes, ..self.figures }
    }
}

impl From<&mohair_lifecycle::Container> for Live {
    fn from(container: &mohair_lifecycle::Container) -> Self {
        Self { allocation: container.allocation.clone(), usage: container.usage(), used: container.used() }
    }
}

impl Application {
    /// What anyone may see of it.
    pub(crate) fn bare(app: &mohair_lifecycle::Application) -> Self {
        Self { containers: ContainerCounts::default(), ..Copied::at_rest(app).figures }
    }
}

impl Live {
    fn of(books: &Books, id: ContainerId) -> Option<Self> {
        books.container(id).map(Self::from)
    }

    fn complete(self, rules: &Rules) -> Container {
        let Self { allocation, usage, used } = self;
        Container {
            id: allocation.id,
            node: allocation.node.to_string(),
            web_address: format!("{}:{}", allocation.node.host, allocation.http_port),
            is_master: allocation.is_master,
            started: allocation.created.0,
            ended: None,
            exit: None,
            load: Tally::of_one(&allocation.size.asked, &allocation.size.charged, used).to_load(&rules.types),
            peak_memory_mb: usage.map(|usage| peak_mb(usage) as f64),
        }
    }
}

impl Context {
    /// Of a live application or a finished one.
    pub(crate) async fn detail(&self, id: ApplicationId, rights: Rights) -> Result<Detail, RemoteError> {
        let copy = move |State { cluster: books, .. }: &mut State| {
            let app = books.application(id).map_err(remote)?;
            rights.require_view(app, books)?;
            let port = |run: &Run| app.logs.get(&run.node).map_or(0, |logs| logs.http_port);
            let runs: Vec<_> = app.spending.runs.iter().map(|run| (run.clone(), port(run))).collect();
            let live: Vec<_> = books.containers_of(id).map(|container| container.allocation.id).collect();
            let of_app = (Copied::of(app, books), app.diagnostics.clone(), books.scheduler().why(id));
            Ok((
                Rules::of(books.scheduler().policy()),
                books.now().0,
                of_app,
                runs,
                live,
                books.sizes_of(app),
            ))
        };
        let (rules, now, (mut app, diagnostics, why), runs, live, sizes) =
            self.with_application(id, core::Wait::ToTell, copy).await?;
        app.figures.waiting = why.as_ref().map(Wait::of);
        let live = Reader::new(&self.core).each(live, Live::of).await?;
        in_background(live.len(), move || {
            let ended = runs.iter().map(|(run, port)| ended_container(run, *port, &rules));
            let mut containers: Vec<_> =
                ended.chain(live.into_iter().map(|it| it.complete(&rules))).collect();
            containers.sort_by_key(|container| container.id);
            let sizes = sizes.iter().map(|it| size(it, &rules)).collect();
            Detail { now, application: app.complete(&rules), diagnostics, containers, sizes }
        })
        .await
    }

    /// Those that have ended, and have yet to go to the history.
    pub(crate) async fn just_ended(
        &self,
        is_listed: impl Fn(&mohair_lifecycle::Application) -> bool + Send + 'static,
    ) -> Result<Vec<Application>, RemoteError> {
        let copy = move |app: &mohair_lifecycle::Application, _: &Books| {
            (app.state.is_final() && is_listed(app)).then(|| Application::bare(app))
        };
        Reader::new(&self.core).applications(copy).await
    }

    /// Those that the reader may view.
    pub(crate) async fn containers_on(
        &self,
        node: NodeId,
        rights: Rights,
    ) -> Result<Vec<Container>, RemoteError> {
        let copy = move |State { cluster: books, .. }: &mut State| {
            let unknown = || Exception::ContainerNotFound.with(format!("There is no node {node}"));
            let ids = books.node(&node).map(|_| books.container_ids_on(&node)).ok_or_else(unknown)?;
            Ok((Rules::of(books.scheduler().policy()), ids))
        };
        let (rules, ids) = self.core.with(copy).await?;
        let if_visible = move |books: &Books, id: ContainerId| {
            Live::of(books, id)
                .filter(|_| books.application(id.application()).is_ok_and(|app| rights.may_view(app, books)))
        };
        let live = Reader::new(&self.core).each(ids, if_visible).await?;
        Ok(live.into_iter().map(|container| container.complete(&rules)).collect())
    }
}

fn peak_mb(usage: Usage) -> i64 {
    usage.peak_memory_bytes.max(usage.memory_bytes).div_ceil(1 << 20).cast_signed()
}

/// Peak memory and mean CPU.
pub fn over_its_life(usage: Usage, held_ms: i64) -> Resources {
    let cpu_ms = i64::try_from(usage.cpu_ms).unwrap_or(i64::MAX);
    Resources::new(peak_mb(usage), cpu_ms.saturating_mul(MILLI) / held_ms.max(1))
}

fn ended_container(run: &Run, http_port: u16, rules: &Rules) -> Container {
    let used = run.usage.map(|usage| over_its_life(usage, run.ended.0.saturating_sub(run.created.0)));
    Container {
        id: run.id,
        node: run.node.to_string(),
        web_address: format!("{}:{http_port}", run.node.host),
        is_master: run.is_master,
        started: run.created.0,
        ended: Some(run.ended.0),
        exit: Some(Exit { status: run.status, cause: run.cause.to_string() }),
        peak_memory_mb: used.as_ref().map(|used| used.memory_mb() as f64),
        load: Tally::of_one(&run.asked, &run.charged, used).to_load(&rules.types),
    }
}

fn size(of: &SizeUse, rules: &Rules) -> Size {
    let peak = (!of.measured_ms.is_zero()).then(|| Amounts::of(&of.peak, &rules.types));
    let size = Size {
        is_master: of.is_master,
        containers: of.containers,
        asked: Amounts::of(&of.asked, &rules.types),
        charged: Amounts::of(&of.charged, &rules.types),
        peak_memory_mb: peak.as_ref().map(|peak| peak.memory),
        mean_vcores: peak.map(|peak| peak.vcores),
        memory_kills: of.memory_kills,
        advice: None,
    };
    Size { advice: rules.advise(&size), ..size }
}
