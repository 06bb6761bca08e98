//! Tables for people: as plain text, or fitted to a terminal.
//!
//! Hadoop's commands must match Java's output byte for byte, so they use `yarn::output` instead.

pub mod text;

use std::cmp::Ordering;
use std::fmt::Display;

use mohair_model::{format_rounded, format_rounded_mb};
use mohair_stats::{MEMORY_NAME, show};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

const GAP: usize = 2;
/// The width to which a column of text may shrink before another column is dropped.
const TEXT_WIDTH_MIN: usize = 12;
/// The width that each column of text gets before any of them grows further.
const TEXT_WIDTH_FAIR: usize = 32;

/// Rows of cells under columns. [`Table::plain`] prints all of it. For a terminal, get a [`Layout`] from
/// [`Table::fit`], and draw with [`Table::heading`] and [`Table::line`].
#[derive(Clone, Debug, Default)]
pub struct Table {
    pub columns: Vec<Column>,
    pub rows: Vec<Vec<Cell>>,
}

#[derive(Clone, Debug)]
pub struct Column {
    /// A heading that the column shares with its neighbours.
    pub group: String,
    pub title: &'static str,
    pub kind: ColumnKind,
    /// On a narrow terminal, the column with the lowest importance is dropped first.
    pub importance: u8,
}

/// What a column holds, which decides how it is aligned and shortened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColumnKind {
    Number,
    /// Text that is never cut short.
    Word,
    /// Text that may be cut short.
    Text,
    /// An id, of which a narrow terminal shows only the last part.
    Id,
}

#[derive(Clone, Debug, Default)]
pub struct Cell {
    pub text: String,
    /// The value that the cell sorts by. Its text only breaks ties.
    pub value: f64,
    pub style: Style,
}

/// The indexes of the columns that are shown, each with its width.
#[derive(Debug)]
pub struct Layout(pub Vec<(usize, usize)>);

impl Column {
    pub fn new(title: &'static str, kind: ColumnKind, importance: u8) -> Self {
        Self { group: String::new(), title, kind, importance }
    }

    pub fn of_resource(resource: &str, title: &'static str, importance: u8) -> Self {
        Self { group: text::escape(show::title(resource)), title, kind: ColumnKind::Number, importance }
    }

    /// The name by which `--sort` knows the column, such as `memory-used`.
    pub fn name(&self) -> String {
        format!("{} {}", self.group, self.title).trim().to_lowercase().replace(' ', "-")
    }
}

impl Cell {
    pub fn text(text: impl Display) -> Self {
        Self { text: text::escape(text), ..Self::default() }
    }

    pub fn number(value: f64, text: impl Display) -> Self {
        Self { value, ..Self::text(text) }
    }

    pub fn count(count: u64) -> Self {
        Self::number(count as f64, count)
    }

    /// An amount in one word, as `--memory` takes it. An unknown amount is a question mark, and sorts below
    /// zero.
    pub fn amount(resource: &str, amount: Option<f64>) -> Self {
        match amount {
            None => Self::number(-1.0, "?").styled(Style::new().dim()),
            Some(0.0) => Self::number(0.0, "0").styled(Style::new().dim()),
            Some(mb) if resource == MEMORY_NAME => {
                Self::number(mb, format_rounded_mb(mb).replace([' ', 'B'], ""))
            }
            Some(amount) => Self::number(amount, format_rounded(amount)),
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
    /// Prints `rows` with every column, and nothing cut short. A very long text pushes the rest of its own
    /// row along.
    pub fn plain(&self, rows: impl IntoIterator<Item = usize>) -> String {
        let widths = self.natural_widths().into_iter().zip(&self.columns);
        let capped = |(width, column): (usize, &Column)| {
            if column.kind == ColumnKind::Text { width.min(48) } else { width }
        };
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

    /// Chooses the columns and their widths for a terminal. Ids are shortened, and then the least important
    /// columns are dropped until the rest fit. The column `kept` is dropped last.
    pub fn fit(&self, natural: &[usize], width: usize, kept: Option<usize>) -> Layout {
        let least = |index: usize| match self.columns[index].kind {
            ColumnKind::Text => natural[index].min(TEXT_WIDTH_MIN),
            ColumnKind::Id => self.columns[index].title.len(),
            ColumnKind::Number | ColumnKind::Word => natural[index],
        };
        let mut shown: Vec<_> = (0..self.columns.len()).map(|index| (index, least(index))).collect();
        let taken = |shown: &[(usize, usize)]| {
            shown.iter().map(|(_, width)| width + GAP).sum::<usize>().saturating_sub(GAP)
        };
        while taken(&shown) > width && shown.len() > 1 {
            let rank = |&at: &usize| (Some(shown[at].0) == kept, self.columns[shown[at].0].importance);
            shown.remove((0..shown.len()).rev().min_by_key(rank).unwrap_or(0));
        }
        // The spare width goes first to texts up to a fair width, then to ids that fit whole, then to texts.
        let mut spare = width.saturating_sub(taken(&shown));
        for (kind, most) in [
            (ColumnKind::Text, TEXT_WIDTH_FAIR),
            (ColumnKind::Id, usize::MAX),
            (ColumnKind::Text, usize::MAX),
        ] {
            for (index, width) in shown.iter_mut().filter(|(index, _)| self.columns[*index].kind == kind) {
                let wanted = natural[*index].min(most).saturating_sub(*width);
                let given = if kind == ColumnKind::Id && wanted > spare { 0 } else { wanted.min(spare) };
                *width += given;
                spare -= given;
            }
        }
        Layout(shown)
    }

    /// Draws the line of groups, if any column has one, and the line of titles. `sorted` is a column, and the
    /// mark to put on it.
    pub fn heading(&self, layout: &Layout, rule: &str, sorted: Option<(usize, &str)>) -> Vec<Line<'static>> {
        let mut groups = Line::default();
        let mut titles = Line::default();
        for run in layout.0.chunk_by(|one, next| self.columns[one.0].group == self.columns[next.0].group) {
            let group = &self.columns[run[0].0].group;
            let width = run.iter().map(|(_, width)| width + GAP).sum::<usize>() - GAP;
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
            let mark = sorted.filter(|&(sorted, _)| sorted == index).map(|(_, mark)| mark);
            let title = text::cut(column.title, width);
            let style = if mark.is_some() { Style::new().bold().cyan() } else { Style::new().bold() };
            let (title, gap) = match (mark, column.kind) {
                (None, _) => (title, GAP),
                (Some(mark), ColumnKind::Number) => (format!("{title:>width$}{mark}"), GAP - 1),
                (Some(mark), _) => (padded(&(title + mark), width + 1, column.kind), GAP - 1),
            };
            titles.extend([Span::styled(padded(&title, width, column.kind), style), " ".repeat(gap).into()]);
        }
        let has_groups = layout.0.iter().any(|&(index, _)| !self.columns[index].group.is_empty());
        has_groups.then_some(groups).into_iter().chain([titles]).collect()
    }

    pub fn line(&self, row: usize, layout: &Layout, may_cut: bool) -> Line<'static> {
        let spans = layout.0.iter().flat_map(|&(index, width)| {
            let Cell { text, style, .. } = &self.rows[row][index];
            let kind = self.columns[index].kind;
            let text = match text.rsplit_once('_') {
                _ if !may_cut => text.clone(),
                Some((_, last)) if kind == ColumnKind::Id && text.width() > width => {
                    text::cut(&format!("…_{last}"), width)
                }
                _ => text::cut(text, width),
            };
            [Span::styled(padded(&text, width, kind), *style), " ".repeat(GAP).into()]
        });
        spans.collect()
    }
}

fn padded(text: &str, width: usize, kind: ColumnKind) -> String {
    let padding = " ".repeat(width.saturating_sub(text.width()));
    if kind == ColumnKind::Number { padding + text } else { format!("{text}{padding}") }
}
