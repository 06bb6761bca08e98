//! One table on the screen: its order, its filter and its cursor.

use super::contents::{Contents, RowDetails};
use super::page::Page;
use crate::table::ColumnKind;

/// One page as the user has arranged it. [`View::show`] gives it new contents, and [`View::arrange`] must
/// follow any change of `filter`, `sort` or `is_reversed`.
#[derive(Debug)]
pub struct View {
    pub page: Page,
    /// The page's contents, or `None` until they have been fetched.
    pub contents: Option<Contents>,
    pub natural_widths: Vec<usize>,
    /// The rows that pass the filter, in order.
    pub rows: Vec<usize>,
    pub cursor: usize,
    /// The first row on the screen.
    pub top: usize,
    pub rows_on_screen: usize,
    /// The words that must all be somewhere in a row.
    pub filter: String,
    /// The name of the column to sort by. Without one, rows are as the ResourceManager lists them.
    pub sort: Option<String>,
    /// Whether the usual order is reversed. Numbers usually start from the largest, and text from A.
    pub is_reversed: bool,
}

impl View {
    pub fn new(page: Page) -> Self {
        let sort = matches!(page, Page::Applications | Page::Queue(_)).then(|| "memory-charged".to_owned());
        Self {
            page,
            contents: None,
            natural_widths: Vec::new(),
            rows: Vec::new(),
            cursor: 0,
            top: 0,
            rows_on_screen: 0,
            filter: String::new(),
            sort,
            is_reversed: false,
        }
    }

    /// Replaces the contents. A cursor that the user has moved stays with its row.
    pub fn show(&mut self, contents: Contents) {
        let id_at = |view: &Self, at: usize| {
            Some(view.contents.as_ref()?.table.rows[*view.rows.get(at)?][0].text.clone())
        };
        let selected = id_at(self, self.cursor).filter(|_| self.cursor > 0);
        self.natural_widths = contents.table.natural_widths();
        self.contents = Some(contents);
        let cursor = self.cursor;
        self.arrange();
        let found =
            selected.and_then(|id| (0..self.rows.len()).find(|&at| id_at(self, at).as_ref() == Some(&id)));
        self.cursor = found.unwrap_or(cursor).min(self.rows.len().saturating_sub(1));
    }

    /// Filters and sorts the rows again, and moves the cursor to the first.
    pub fn arrange(&mut self) {
        let Some(Contents { table, entries, .. }) = &self.contents else { return };
        let filter = self.filter.to_lowercase();
        let passes = |&row: &usize| {
            let texts = table.rows[row].iter().map(|cell| &cell.text).chain([&entries[row].summary]);
            filter.split_whitespace().all(|word| texts.clone().any(|text| text.to_lowercase().contains(word)))
        };
        let mut rows: Vec<_> = (0..table.rows.len()).filter(passes).collect();
        match self.sorted() {
            Some((column, descends)) => rows.sort_by(|&one, &other| {
                let order = table.rows[one][column].compare(&table.rows[other][column]);
                if descends { order.reverse() } else { order }
            }),
            None if self.is_reversed => rows.reverse(),
            None => {}
        }
        self.rows = rows;
        self.cursor = 0;
    }

    /// The column that the rows are sorted by, and whether it descends.
    pub fn sorted(&self) -> Option<(usize, bool)> {
        let columns = &self.contents.as_ref()?.table.columns;
        let index = columns.iter().position(|column| Some(column.name()) == self.sort)?;
        Some((index, (columns[index].kind == ColumnKind::Number) != self.is_reversed))
    }

    /// Steps through the columns, with the ResourceManager's own order between the last and the first.
    pub fn sort_by_next(&mut self, step: isize) {
        let Some(columns) = self.contents.as_ref().map(|contents| &contents.table.columns) else { return };
        let present = self.sorted().map_or(columns.len(), |(index, _)| index);
        let next = (present.cast_signed() + step).rem_euclid(columns.len().cast_signed() + 1);
        self.sort = columns.get(next.cast_unsigned()).map(|column| column.name());
        self.is_reversed = false;
        self.arrange();
    }

    pub fn move_cursor(&mut self, rows: isize) {
        self.cursor = self.cursor.saturating_add_signed(rows).min(self.rows.len().saturating_sub(1));
    }

    /// Scrolls as little as keeps the cursor on a screen of so many lines.
    pub fn scroll_within(&mut self, height: usize) {
        let Some(Contents { entries, .. }) = &self.contents else { return };
        let fitting = |rows: &mut dyn Iterator<Item = &usize>| {
            let mut lines = 0;
            let fits = |row: &&usize| {
                lines += 1 + usize::from(entries[**row].wait.is_some());
                lines <= height
            };
            rows.take_while(fits).count()
        };
        let top_to_show = |end: usize| end - fitting(&mut self.rows.iter().take(end).rev());
        let end = self.rows.len();
        self.top = self.top.max(top_to_show(self.cursor + 1)).min(top_to_show(end)).min(self.cursor);
        self.rows_on_screen = fitting(&mut self.rows.iter().skip(self.top));
    }

    pub fn selected(&self) -> Option<&RowDetails> {
        self.contents.as_ref()?.entries.get(*self.rows.get(self.cursor)?)
    }

    /// What to say in place of an empty table.
    pub fn empty_message(&self) -> &'static str {
        match (&self.contents, &self.page) {
            (None, _) => "Reading...",
            (Some(contents), _) if !contents.entries.is_empty() => "Nothing matches the filter.",
            (_, Page::Applications | Page::Queue(_)) => "No application is running or waiting.",
            (_, Page::Nodes) => "No node has registered.",
            (_, Page::Queues) => "There is no queue.",
            (_, Page::Application(_) | Page::Node(_)) => "It has no containers.",
        }
    }
}
