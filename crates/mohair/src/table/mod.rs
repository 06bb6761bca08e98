//! Tables for people: as plain text, or fitted to a terminal.

pub mod text;

use std::cmp::Ordering;
use std::fmt::Display;

use mohair_stats::{MEMORY_NAME, show};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

const GAP: usize = 2;
/// What a column of text may shrink to before a column is dropped, and what it takes before the next may grow.
const TEXT_WIDTH_MIN: usize = 12;
const TEXT_WIDTH_FAIR: usize = 32;

#[derive(Clone, Debug, Default)]
pub struct Table {
    pub columns: Vec<Column>,
    pub rows: Vec<Vec<Cell>>,
}

#[derive(Clone, Debug)]
pub struct Column {
    /// A heading that it shares with its neighbours.
    pub group: String,
    pub title: &'static str,
    pub kind: Kind,
    /// On a narrow terminal the lowest goes first.
    pub importance: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Number,
    Word,
    /// It may be cut short.
    Text,
    /// On a narrow terminal, only its last part is shown.
    Id,
}

#[derive(Clone, Debug, Default)]
pub struct Cell {
    pub text: String,
    /// What it sorts by, before its text.
    pub value: f64,
    pub style: Style,
}

/// The columns that are shown, each with its width.
#[derive(Debug)]
pub struct Layout(pub Vec<(usize, usize)>);

impl Column {
    pub fn new(title: &'static str, kind: Kind, importance: u8) -> Self {
        Self { group: String::new(), title, kind, importance }
    }

    pub fn of_resource(resource: &str, title: &'static str, importance: u8) -> Self {
        Self { group: text::inert(show::title(resource)), title, kind: Kind::Number, importance }
    }

    /// Such as `memory-used`.
    pub fn name(&self) -> String {
        format!("{} {}", self.group, self.title).trim().to_lowercase().replace(' ', "-")
    }
}

impl Cell {
    pub fn text(text: impl Display) -> Self {
        Self { text: text::inert(text), ..Self::default() }
    }

    pub fn number(value: f64, text: impl Display) -> Self {
        Self { value, ..Self::text(text) }
    }

    pub fn count(count: u64) -> Self {
        Self::number(count as f64, count)
    }

    /// In one word, as `--memory` takes it. What is not known is a question mark, and sorts below zero.
    pub fn amount(resource: &str, amount: Option<f64>) -> Self {
        match amount {
            None => Self::number(-1.0, "?").styled(Style::new().dim()),
            Some(0.0) => Self::number(0.0, "0").styled(Style::new().dim()),
            Some(mb) if resource == MEMORY_NAME => Self::number(mb, show::memory(mb).replace([' ', 'B'], "")),
            Some(amount) => Self::number(amount, show::plain(amount)),
        }
    }

    /// Marks an amount that covers only the containers that were measured.
    pub fn at_least(mut self, is_partial: bool) -> Self {
        self.text.extend(is_partial.then_some('+'));
        self
    }

    pub fn styled(self, style: Style) -> Self {
        Self { style, ..self }
    }

    pub fn compare(&self, other: &Self) -> Ordering {
        self.value.total_cmp(&other.value).then_with(|| self.text.cmp(&other.text))
    }
}

impl Table {
    /// Every column, and nothing cut. A very long text pushes the rest of its own row along.
    pub fn plain(&self, rows: impl IntoIterator<Item = usize>) -> String {
        let widths = self.natural_widths().into_iter().zip(&self.columns);
        let capped =
            |(width, column): (usize, &Column)| if column.kind == Kind::Text { width.min(48) } else { width };
        let layout = Layout(widths.map(capped).enumerate().collect());
        let rows = rows.into_iter().map(|row| self.line(row, &layout, false));
        let lines = self.heading(&layout, "-", None).into_iter().chain(rows);
        lines.map(|line| line.to_string().trim_end().to_owned()).collect::<Vec<_>>().join("\n")
    }

    pub fn natural_widths(&self) -> Vec<usize> {
        let mut widths: Vec<_> = self.columns.iter().map(|column| column.title.width()).collect();
        for row in &self.rows {
            widths.iter_mut().zip(row).for_each(|(width, cell)| *width = cell.text.width().max(*width));
        }
        widths
    }

    /// Ids are shortened, then the least important columns go, until the rest fit. The column `kept` stays.
    pub fn fit(&self, natural: &[usize], width: usize, kept: Option<usize>) -> Layout {
        let least = |index: usize| match self.columns[index].kind {
            Kind::Text => natural[index].min(TEXT_WIDTH_MIN),
            Kind::Id => self.columns[index].title.len(),
            Kind::Number | Kind::Word => natural[index],
        };
        let mut shown: Vec<_> = (0..self.columns.len()).map(|index| (index, least(index))).collect();
        let taken = |shown: &[(usize, usize)]| {
            shown.iter().map(|(_, width)| width + GAP).sum::<usize>().saturating_sub(GAP)
        };
        while taken(&shown) > width && shown.len() > 1 {
            let rank = |&at: &usize| (Some(shown[at].0) == kept, self.columns[shown[at].0].importance);
            shown.remove((0..shown.len()).rev().min_by_key(rank).unwrap_or(0));
        }
        let mut spare = width.saturating_sub(taken(&shown));
        for (kind, most) in [(Kind::Text, TEXT_WIDTH_FAIR), (Kind::Id, usize::MAX), (Kind::Text, usize::MAX)]
        {
            for (index, width) in shown.iter_mut().filter(|(index, _)| self.columns[*index].kind == kind) {
                let wanted = natural[*index].min(most).saturating_sub(*width);
                let given = if kind == Kind::Id && wanted > spare { 0 } else { wanted.min(spare) };
                (*width, spare) = (*width + given, spare - given);
            }
        }
        Layout(shown)
    }

    /// The groups, if any column has one, and the titles. `sorted` is a column, and the mark to put on it.
    pub fn heading(&self, layout: &Layout, rule: &str, sorted: Option<(usize, &str)>) -> Vec<Line<'static>> {
        let (mut groups, mut titles) = (Line::default(), Line::default());
        for run in layout.0.chunk_by(|one, next| self.columns[one.0].group == self.columns[next.0].group) {
            let (group, width) = (
                &self.columns[run[0].0].group,
                run.iter().map(|(_, width)| width + GAP).sum::<usize>() - GAP,
            );
            let group = text::cut(group, width);
            let rest = width - group.width();
            let ruled = if group.is_empty() || rest < 2 {
                " ".repeat(rest)
            } else {
                format!(" {}", rule.repeat(rest - 1))
            };
            groups.extend([group.bold(), ruled.dim(), " ".repeat(GAP).into()]);
        }
        for &(index, width) in &layout.0 {
            let column = &self.columns[index];
            let (mark, title) = (
                sorted.filter(|&(sorted, _)| sorted == index).map(|it| it.1),
                text::cut(column.title, width),
            );
            let style = if mark.is_some() { Style::new().bold().cyan() } else { Style::new().bold() };
            let (title, gap) = match (mark, column.kind) {
                (None, _) => (title, GAP),
                (Some(mark), Kind::Number) => (format!("{title:>width$}{mark}"), GAP - 1),
                (Some(mark), _) => (padded(&(title + mark), width + 1, column.kind), GAP - 1),
            };
            titles.extend([Span::styled(padded(&title, width, column.kind), style), " ".repeat(gap).into()]);
        }
        let has_groups = layout.0.iter().any(|&(index, _)| !self.columns[index].group.is_empty());
        has_groups.then_some(groups).into_iter().chain([titles]).collect()
    }

    pub fn line(&self, row: usize, layout: &Layout, cuts: bool) -> Line<'static> {
        let spans = layout.0.iter().flat_map(|&(index, width)| {
            let (Cell { text, style, .. }, kind) = (&self.rows[row][index], self.columns[index].kind);
            let text = match text.rsplit_once('_') {
                _ if !cuts => text.clone(),
                Some((_, last)) if kind == Kind::Id && text.width() > width => {
                    text::cut(&format!("…_{last}"), width)
                }
                _ => text::cut(text, width),
            };
            [Span::styled(padded(&text, width, kind), *style), " ".repeat(GAP).into()]
        });
        spans.collect()
    }
}

fn padded(text: &str, width: usize, kind: Kind) -> String {
    let padding = " ".repeat(width.saturating_sub(text.width()));
    if kind == Kind::Number { padding + text } else { format!("{text}{padding}") }
}

/// `45s`, `12m05s`, `3h12m`, `2d03h`
pub fn span_of_time(ms: i64) -> String {
    match ms.max(0) / 1000 {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds @ ..86_400 => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d{:02}h", seconds / 86_400, seconds / 3600 % 24),
    }
}
