//! Turns listings of applications, queues, nodes and containers into tables.

use mohair_model::{ApplicationState, FinalStatus, NodeState, format_elapsed_ms_compact};
use mohair_stats::{
    Amounts, Application, ApplicationDetail, Container, Load, MEMORY_NAME, Node, Note, Queue, ResourceLoad,
    is_measurable, show,
};
use ratatui::style::Style;

use super::page::{Listing, Overview, Page};
use crate::table::{Cell, Column, ColumnKind, Table};

/// What a page shows: a table, and the details of each of its rows.
#[derive(Debug, Default)]
pub struct Contents {
    pub table: Table,
    pub entries: Vec<RowDetails>,
    /// The lines above the table.
    pub preface: Vec<String>,
}

/// The details of one row.
#[derive(Debug)]
pub struct RowDetails {
    pub target: Option<Target>,
    /// What the row has no room for.
    pub summary: String,
    pub warnings: Vec<String>,
    /// Why the row's application waits, which is shown on a line of its own below the row.
    pub wait: Option<String>,
}

/// Where a row leads.
#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    Page(Page),
    Logs(Box<Container>),
}

/// Builds the [`Contents`] of a page, with the columns that suit this cluster and this kind of output.
#[derive(Clone, Copy)]
pub struct ContentsBuilder<'a> {
    pub overview: &'a Overview,
    /// Whether the output is plain text. A row must then say everything, since it cannot be selected.
    pub is_plain: bool,
}

/// A row, with its columns.
#[derive(Default)]
struct Row(Vec<(Column, Cell)>);

impl Row {
    fn with(mut self, title: &'static str, kind: ColumnKind, importance: u8, cell: Cell) -> Self {
        self.0.push((Column::new(title, kind, importance), cell));
        self
    }
}

impl Contents {
    fn of(rows: impl Iterator<Item = (Row, RowDetails)>) -> Self {
        let mut contents = Self::default();
        for (Row(row), entry) in rows {
            let cells;
            (contents.table.columns, cells) = row.into_iter().unzip();
            contents.table.rows.push(cells);
            contents.entries.push(entry);
        }
        contents
    }
}

impl ContentsBuilder<'_> {
    pub fn contents(self, listing: &Listing) -> Contents {
        match listing {
            Listing::Applications(all) => Contents::of(all.iter().map(|app| self.application(app))),
            Listing::Queues(all) => Contents::of(all.iter().map(|queue| self.queue(queue))),
            Listing::Nodes(all) => Contents::of(all.iter().map(|node| self.node(node))),
            Listing::Containers(all) => Contents::of(all.iter().map(|container| self.container(container))),
            Listing::Application(detail) => Contents {
                preface: preface(detail),
                ..Contents::of(detail.containers.iter().map(|container| self.container(container)))
            },
        }
    }

    fn application(self, app: &Application) -> (Row, RowDetails) {
        let age = app.ended.unwrap_or(self.overview.cluster.now).saturating_sub(app.submitted);
        let wait = app.waiting.as_ref();
        let percent = f64::from(app.progress) * 100.0;
        let why = wait.map(|wait| if self.is_plain { wait.text.clone() } else { wait.label() });
        let why = Cell::text(why.unwrap_or_default()).styled(Style::new().yellow());
        let count = |count| if app.load.is_some() { Cell::count(count) } else { Cell::amount("", None) };
        let row = Row::default()
            .with("APPLICATION", ColumnKind::Id, 20, Cell::number(app.submitted as f64, app.id))
            .with("USER", ColumnKind::Text, 9, Cell::text(&app.user))
            .with("QUEUE", ColumnKind::Text, 7, Cell::text(&app.queue))
            .with("TYPE", ColumnKind::Text, 2, Cell::text(&app.kind))
            .with("STATE", ColumnKind::Word, 8, state_of(app))
            .with("TIME", ColumnKind::Number, 5, Cell::number(age as f64, format_elapsed_ms_compact(age)))
            .with("DONE", ColumnKind::Number, 1, Cell::number(percent, format!("{percent:.0}%")))
            .with("CONT", ColumnKind::Number, 9, count(app.containers.allocated));
        let row = if self.overview.is_hadoop {
            row
        } else {
            row.with("PEND", ColumnKind::Number, 3, count(app.containers.pending))
        };
        let row = self
            .loads(row, app.load.as_ref(), &[])
            .with("NAME", ColumnKind::Text, 18, Cell::text(&app.name))
            .with("WAITS", ColumnKind::Word, 4, why);
        let warnings = wait.map(|wait| wait.text.clone()).into_iter().chain(texts(&app.notes)).collect();
        let target = Some(Target::Page(Page::Application(app.id)));
        let wait = wait.map(|wait| wait.problem().to_owned());
        (row, RowDetails { target, summary: summary(app), warnings, wait })
    }

    fn queue(self, queue: &Queue) -> (Row, RowDetails) {
        let style = if queue.is_leaf { Style::new() } else { Style::new().bold() };
        let row = Row::default()
            .with("QUEUE", ColumnKind::Word, 20, Cell::text(&queue.path).styled(style))
            .with("RUNNING", ColumnKind::Number, 9, Cell::count(queue.running_applications))
            .with("PENDING", ColumnKind::Number, 8, Cell::count(queue.pending_applications))
            .with("CONT", ColumnKind::Number, 3, Cell::count(queue.containers.allocated));
        let pending = Amounts {
            memory: queue.load.memory.pending,
            vcores: queue.load.vcores.pending,
            others: queue.load.others.iter().map(|(name, usage)| (name.clone(), usage.pending)).collect(),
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
        let target = Some(Target::Page(Page::Queue(queue.path.clone())));
        (
            self.loads(row, Some(&queue.load), &limits),
            RowDetails { target, summary, warnings: texts(&queue.notes).collect(), wait: None },
        )
    }

    fn node(self, node: &Node) -> (Row, RowDetails) {
        let (state, style) = match node.state {
            NodeState::Running => ("running", Style::new().green()),
            NodeState::Unhealthy => ("unhealthy", Style::new().red()),
            NodeState::New => ("awaited", Style::new().yellow()),
            NodeState::Lost => ("lost", Style::new().red()),
            NodeState::Decommissioning => ("decommissioning", Style::new().yellow()),
            NodeState::Decommissioned => ("decommissioned", Style::new().dim()),
            NodeState::Shutdown => ("shutdown", Style::new().dim()),
        };
        let enforces = node.enforces.as_deref().map(without_paths);
        let row = Row::default()
            .with("NODE", ColumnKind::Word, 20, Cell::text(&node.id))
            .with("STATE", ColumnKind::Word, 19, Cell::text(state).styled(style))
            .with("RACK", ColumnKind::Text, 1, Cell::text(&node.rack))
            .with(
                "LABEL",
                ColumnKind::Text,
                2,
                Cell::text(if node.label.is_empty() { "-" } else { &node.label }),
            )
            .with("CONT", ColumnKind::Number, 8, Cell::count(node.containers));
        let row = self
            .loads(row, Some(&node.load), &[("TOTAL", 9, &node.capacity)])
            .with(
                "HEALTH",
                ColumnKind::Text,
                4,
                Cell::text(if node.health.is_empty() { "-" } else { &node.health }),
            )
            .with("ENFORCES", ColumnKind::Text, 3, Cell::text(enforces.as_deref().unwrap_or("?")));
        let enforces = enforces.map_or("It does not say what it enforces or uses".to_owned(), |list| {
            format!("It enforces {list}")
        });
        let summary = format!("{} in {}: {}. {enforces}", node.id, node.rack, show::amounts(&node.capacity));
        let problems = [Some(&node.health).filter(|health| !health.is_empty()), node.shortfall.as_ref()];
        let warnings = problems.into_iter().flatten().cloned().chain(texts(&node.notes)).collect();
        let target = node.id.parse().ok().map(|id| Target::Page(Page::Node(id)));
        (row, RowDetails { target, summary, warnings, wait: None })
    }

    fn container(self, container: &Container) -> (Row, RowDetails) {
        let age = container.ended.unwrap_or(self.overview.cluster.now).saturating_sub(container.started);
        let state = match &container.exit {
            None => Cell::text("running").styled(Style::new().green()),
            Some(exit) if exit.status == 0 => Cell::text("exit 0").styled(Style::new().dim()),
            Some(exit) => Cell::text(format!("exit {}", exit.status)).styled(Style::new().red()),
        };
        let role = if container.is_master { "master" } else { "worker" };
        let row = Row::default()
            .with("CONTAINER", ColumnKind::Id, 20, Cell::text(container.id))
            .with("ROLE", ColumnKind::Word, 3, Cell::text(role))
            .with("NODE", ColumnKind::Word, 8, Cell::text(&container.node))
            .with("STATE", ColumnKind::Word, 19, state)
            .with("TIME", ColumnKind::Number, 5, Cell::number(age as f64, format_elapsed_ms_compact(age)));
        let cause = container.exit.as_ref().filter(|exit| exit.status != 0).map(|exit| exit.cause.as_str());
        let row = self
            .loads(row, Some(&container.load), &[])
            .with("PEAK MEM", ColumnKind::Number, 7, Cell::amount(MEMORY_NAME, container.peak_memory_mb))
            .with("CAUSE", ColumnKind::Text, 6, Cell::text(cause.unwrap_or_default()));
        let summary = format!("{}, a {role} on {}", container.id, container.node);
        let warnings = cause.map(|cause| format!("It {cause}")).into_iter().collect();
        (
            row,
            RowDetails {
                target: Some(Target::Logs(container.clone().into())),
                summary,
                warnings,
                wait: None,
            },
        )
    }

    /// Adds columns for each resource: the `limits`, then asked, charged and used.
    fn loads(self, mut row: Row, load: Option<&Load>, limits: &[(&'static str, u8, &Amounts)]) -> Row {
        for (resource, _) in self.overview.cluster.load.iter() {
            let usage = load.and_then(|load| load.get(resource));
            let is_measurable = is_measurable(resource);
            let mut add = |title, importance, cell: Option<Cell>| {
                let cell = cell.unwrap_or_else(|| Cell::amount(resource, None));
                row.0.push((Column::of_resource(resource, title, importance), cell));
            };
            for &(title, importance, amounts) in limits {
                add(title, importance, Some(Cell::amount(resource, amounts.get(resource).copied())));
            }
            if !self.overview.is_hadoop {
                add("ASKED", if is_measurable { 12 } else { 2 }, usage.map(|usage| asked(resource, usage)));
            }
            add(
                "CHARGED",
                if is_measurable { 15 } else { 10 },
                usage.map(|usage| Cell::amount(resource, Some(usage.charged))),
            );
            if is_measurable && !self.overview.is_hadoop {
                add(
                    "USED",
                    13,
                    usage
                        .map(|usage| Cell::amount(resource, usage.used).at_least(usage.is_partly_measured())),
                );
            }
        }
        row
    }
}

/// The cell of an amount that was asked for. It stands out when it is far from what is charged.
pub fn asked(resource: &str, usage: &ResourceLoad) -> Cell {
    let cell = Cell::amount(resource, Some(usage.asked));
    let is_far = usage.asked.max(usage.charged) > 1.25 * usage.asked.min(usage.charged);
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

/// Describes an application in one line, with its owner and its state.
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

/// Removes the paths of a node's cgroups from its list of what it enforces, since they would fill the row.
fn without_paths(enforces: &str) -> String {
    enforces.split(", ").filter(|part| !part.starts_with("in /")).collect::<Vec<_>>().join(", ")
}

fn texts(notes: &[Note]) -> impl Iterator<Item = String> {
    notes.iter().map(|note| note.text.clone())
}
