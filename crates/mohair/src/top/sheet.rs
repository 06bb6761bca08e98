//! Applications, queues, nodes and containers, as tables.

use mohair_model::{ApplicationState, FinalStatus, NodeState};
use mohair_stats::{
    Amounts, Application, ApplicationDetail, Container, Load, MEMORY_NAME, Node, Note, Queue, ResourceLoad,
    is_measurable, show,
};
use ratatui::style::Style;

use super::source::{Listing, Overview, Place};
use crate::table::{Cell, Column, Kind, Table, span_of_time};

/// A table, and what stands behind each of its rows.
#[derive(Debug, Default)]
pub struct Sheet {
    pub table: Table,
    pub entries: Vec<Entry>,
    /// What is said above it.
    pub preface: Vec<String>,
}

#[derive(Debug)]
pub struct Entry {
    pub target: Option<Target>,
    /// What the row has no room for.
    pub summary: String,
    pub warnings: Vec<String>,
    /// Why it waits, for a line of its own below the row.
    pub wait: Option<String>,
}

/// Where a row leads.
#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    Place(Place),
    Logs(Box<Container>),
}

/// How to build a sheet.
#[derive(Clone, Copy)]
pub struct Builder<'a> {
    pub overview: &'a Overview,
    /// Whether a row must say everything, since there is no selecting it.
    pub is_plain: bool,
}

/// A row, with its columns.
#[derive(Default)]
struct Row(Vec<(Column, Cell)>);

impl Row {
    fn with(mut self, title: &'static str, kind: Kind, importance: u8, cell: Cell) -> Self {
        self.0.push((Column::new(title, kind, importance), cell));
        self
    }
}

impl Sheet {
    fn of(rows: impl Iterator<Item = (Row, Entry)>) -> Self {
        let mut sheet = Self::default();
        for (Row(row), entry) in rows {
            let cells;
            (sheet.table.columns, cells) = row.into_iter().unzip();
            sheet.table.rows.push(cells);
            sheet.entries.push(entry);
        }
        sheet
    }
}

impl Builder<'_> {
    pub fn sheet(self, listing: &Listing) -> Sheet {
        match listing {
            Listing::Applications(all) => Sheet::of(all.iter().map(|app| self.application(app))),
            Listing::Queues(all) => Sheet::of(all.iter().map(|queue| self.queue(queue))),
            Listing::Nodes(all) => Sheet::of(all.iter().map(|node| self.node(node))),
            Listing::Containers(all) => Sheet::of(all.iter().map(|container| self.container(container))),
            Listing::Application(detail) => Sheet {
                preface: preface(detail),
                ..Sheet::of(detail.containers.iter().map(|it| self.container(it)))
            },
        }
    }

    fn application(self, app: &Application) -> (Row, Entry) {
        let age = app.ended.unwrap_or(self.overview.cluster.now).saturating_sub(app.submitted);
        let (wait, percent) = (app.waiting.as_ref(), f64::from(app.progress) * 100.0);
        let why = wait.map(|wait| if self.is_plain { wait.text.clone() } else { wait.label() });
        let why = Cell::text(why.unwrap_or_default()).styled(Style::new().yellow());
        let count = |count| if app.load.is_some() { Cell::count(count) } else { Cell::amount("", None) };
        let row = Row::default()
            .with("APPLICATION", Kind::Id, 20, Cell::number(app.submitted as f64, app.id))
            .with("USER", Kind::Text, 9, Cell::text(&app.user))
            .with("QUEUE", Kind::Text, 7, Cell::text(&app.queue))
            .with("TYPE", Kind::Text, 2, Cell::text(&app.kind))
            .with("STATE", Kind::Word, 8, state_of(app))
            .with("TIME", Kind::Number, 5, Cell::number(age as f64, span_of_time(age)))
            .with("DONE", Kind::Number, 1, Cell::number(percent, format!("{percent:.0}%")))
            .with("CONT", Kind::Number, 9, count(app.containers.allocated));
        let row = if self.overview.is_hadoop {
            row
        } else {
            row.with("PEND", Kind::Number, 3, count(app.containers.pending))
        };
        let row = self
            .loads(row, app.load.as_ref(), &[])
            .with("NAME", Kind::Text, 18, Cell::text(&app.name))
            .with("WAITS", Kind::Word, 4, why);
        let warnings = wait.map(|wait| wait.text.clone()).into_iter().chain(texts(&app.notes)).collect();
        let target = Some(Target::Place(Place::Application(app.id)));
        let wait = wait.map(|wait| wait.problem().to_owned());
        (row, Entry { target, summary: summary(app), warnings, wait })
    }

    fn queue(self, queue: &Queue) -> (Row, Entry) {
        let style = if queue.is_leaf { Style::new() } else { Style::new().bold() };
        let row = Row::default()
            .with("QUEUE", Kind::Word, 20, Cell::text(&queue.path).styled(style))
            .with("RUNNING", Kind::Number, 9, Cell::count(queue.running_applications))
            .with("PENDING", Kind::Number, 8, Cell::count(queue.pending_applications))
            .with("CONT", Kind::Number, 3, Cell::count(queue.containers.allocated));
        let pending = Amounts {
            memory: queue.load.memory.pending,
            vcores: queue.load.vcores.pending,
            others: queue.load.others.iter().map(|(name, figure)| (name.clone(), figure.pending)).collect(),
        };
        let limits = [("SHARE", 7, &queue.guarantee), ("MAX", 5, &queue.maximum), ("PEND", 4, &pending)];
        let summary = format!(
            "{}: a share of {}, and a maximum of {}. Pending: {} containers, of {}",
            queue.path,
            show::amounts(&queue.guarantee),
            show::amounts(&queue.maximum),
            queue.containers.pending,
            show::amounts(&pending)
        );
        let target = Some(Target::Place(Place::Queue(queue.path.clone())));
        (
            self.loads(row, Some(&queue.load), &limits),
            Entry { target, summary, warnings: texts(&queue.notes).collect(), wait: None },
        )
    }

    fn node(self, node: &Node) -> (Row, Entry) {
        let (state, style) = match node.state {
            NodeState::Running => ("running", Style::new().green()),
            NodeState::Unhealthy => ("unhealthy", Style::new().red()),
            NodeState::New => ("awaited", Style::new().yellow()),
            NodeState::Lost => ("lost", Style::new().red()),
            NodeState::Decommissioning => ("decommissioning", Style::new().yellow()),
            NodeState::Decommissioned => ("decommissioned", Style::new().dim()),
            NodeState::Shutdown => ("shutdown", Style::new().dim()),
        };
        let enforces = node.enforces.as_deref().map(without_folders);
        let row = Row::default()
            .with("NODE", Kind::Word, 20, Cell::text(&node.id))
            .with("STATE", Kind::Word, 19, Cell::text(state).styled(style))
            .with("RACK", Kind::Text, 1, Cell::text(&node.rack))
            .with("LABEL", Kind::Text, 2, Cell::text(if node.label.is_empty() { "-" } else { &node.label }))
            .with("CONT", Kind::Number, 8, Cell::count(node.containers));
        let row = self
            .loads(row, Some(&node.load), &[("TOTAL", 9, &node.capacity)])
            .with(
                "HEALTH",
                Kind::Text,
                4,
                Cell::text(if node.health.is_empty() { "-" } else { &node.health }),
            )
            .with("ENFORCES", Kind::Text, 3, Cell::text(enforces.as_deref().unwrap_or("?")));
        let enforces = enforces
            .map_or("It does not say what it enforces or uses".to_owned(), |it| format!("It enforces {it}"));
        let summary = format!("{} in {}: {}. {enforces}", node.id, node.rack, show::amounts(&node.capacity));
        let troubles = [Some(&node.health).filter(|it| !it.is_empty()), node.shortfall.as_ref()];
        let warnings = troubles.into_iter().flatten().cloned().chain(texts(&node.notes)).collect();
        let target = node.id.parse().ok().map(|id| Target::Place(Place::Node(id)));
        (row, Entry { target, summary, warnings, wait: None })
    }

    fn container(self, container: &Container) -> (Row, Entry) {
        let age = container.ended.unwrap_or(self.overview.cluster.now).saturating_sub(container.started);
        let state = match &container.exit {
            None => Cell::text("running").styled(Style::new().green()),
            Some(exit) if exit.status == 0 => Cell::text("exit 0").styled(Style::new().dim()),
            Some(exit) => Cell::text(format!("exit {}", exit.status)).styled(Style::new().red()),
        };
        let role = if container.is_master { "master" } else { "worker" };
        let row = Row::default()
            .with("CONTAINER", Kind::Id, 20, Cell::text(container.id))
            .with("ROLE", Kind::Word, 3, Cell::text(role))
            .with("NODE", Kind::Word, 8, Cell::text(&container.node))
            .with("STATE", Kind::Word, 19, state)
            .with("TIME", Kind::Number, 5, Cell::number(age as f64, span_of_time(age)));
        let cause = container.exit.as_ref().filter(|exit| exit.status != 0).map(|exit| exit.cause.as_str());
        let row = self
            .loads(row, Some(&container.load), &[])
            .with("PEAK MEM", Kind::Number, 7, Cell::amount(MEMORY_NAME, container.peak_memory_mb))
            .with("CAUSE", Kind::Text, 6, Cell::text(cause.unwrap_or_default()));
        let summary = format!("{}, a {role} on {}", container.id, container.node);
        let warnings = cause.map(|cause| format!("It {cause}")).into_iter().collect();
        (row, Entry { target: Some(Target::Logs(container.clone().into())), summary, warnings, wait: None })
    }

    /// For each resource: the `limits`, then asked, charged and used.
    fn loads(self, mut row: Row, load: Option<&Load>, limits: &[(&'static str, u8, &Amounts)]) -> Row {
        for (resource, _) in self.overview.cluster.load.iter() {
            let figure = load.and_then(|load| load.get(resource));
            let is_measurable = is_measurable(resource);
            let mut add = |title, importance, cell: Option<Cell>| {
                let cell = cell.unwrap_or_else(|| Cell::amount(resource, None));
                row.0.push((Column::of_resource(resource, title, importance), cell));
            };
            for &(title, importance, amounts) in limits {
                add(title, importance, Some(Cell::amount(resource, amounts.get(resource).copied())));
            }
            if !self.overview.is_hadoop {
                add(
                    "ASKED",
                    if is_measurable { 12 } else { 2 },
                    figure.map(|figure| asked(resource, figure)),
                );
            }
            add(
                "CHARGED",
                if is_measurable { 15 } else { 10 },
                figure.map(|it| Cell::amount(resource, Some(it.charged))),
            );
            if is_measurable && !self.overview.is_hadoop {
                add(
                    "USED",
                    13,
                    figure.map(|it| Cell::amount(resource, it.used).at_least(it.is_partly_measured())),
                );
            }
        }
        row
    }
}

/// It stands out when it is far from what is charged.
pub fn asked(resource: &str, figure: &ResourceLoad) -> Cell {
    let cell = Cell::amount(resource, Some(figure.asked));
    let is_far = figure.asked.max(figure.charged) > 1.25 * figure.asked.min(figure.charged);
    if is_far { cell.styled(Style::new().yellow()) } else { cell }
}

fn state_of(app: &Application) -> Cell {
    let (word, style) = match (app.state, app.final_status) {
        (ApplicationState::Killed, _) | (_, FinalStatus::Killed) => ("killed", Style::new().red()),
        (ApplicationState::Failed, _) | (_, FinalStatus::Failed) => ("failed", Style::new().red()),
        (ApplicationState::Finished, _) => ("finished", Style::new()),
        _ if app.waiting.is_some() && app.containers.allocated == 0 => ("waiting", Style::new().yellow()),
        (ApplicationState::Running, _) => ("running", Style::new().green()),
        (ApplicationState::Accepted, _) => ("accepted", Style::new()),
    };
    Cell::text(word).styled(style)
}

/// Says whose it is, and how it stands.
pub fn summary(app: &Application) -> String {
    let Application { id, name, kind, user, queue, priority, .. } = app;
    let tags = if app.tags.is_empty() { String::new() } else { format!(", tags {}", app.tags.join(", ")) };
    let hidden = if app.load.is_none() { ". Its ACL does not let you view more" } else { "" };
    format!(
        "{id} \"{name}\": {}, {kind}, of {user} in {queue}, priority {priority}{tags}{hidden}",
        state_of(app).text
    )
}

fn preface(ApplicationDetail { application, diagnostics, .. }: &ApplicationDetail) -> Vec<String> {
    let waiting = application.waiting.iter().map(|wait| wait.text.clone());
    let diagnostics = diagnostics.lines().find(|line| !line.trim().is_empty()).map(str::to_owned);
    [summary(application)]
        .into_iter()
        .chain(waiting)
        .chain(diagnostics)
        .chain(texts(&application.notes))
        .collect()
}

/// A node also says where each of its cgroups is, which would fill the row.
fn without_folders(enforces: &str) -> String {
    enforces.split(", ").filter(|part| !part.starts_with("in /")).collect::<Vec<_>>().join(", ")
}

fn texts(notes: &[Note]) -> impl Iterator<Item = String> {
    notes.iter().map(|note| note.text.clone())
}
