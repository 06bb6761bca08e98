//! One table on the screen: its order, its filter and its cursor.

use super::sheet::{Entry, Sheet};
use super::source::Place;
use crate::table::Kind;

#[derive(Debug)]
pub struct View {
    pub place: Place,
    /// `None` until the first answer.
    pub sheet: Option<Sheet>,
    pub natural_widths: Vec<usize>,
    /// The rows that pass the filter, in order.
    pub rows: Vec<usize>,
    pub cursor: usize,
    /// The first row on the screen.
    pub top: usize,
    pub rows_on_screen: usize,
    /// Every word must be somewhere in a row.
    pub filter: String,
    /// A column's name. Without one, rows are as the ResourceManager lists them.
    pub sort: Option<String>,
    /// Numbers usually go from the largest, and text from A.
    pub is_reversed: bool,
}

impl View {
    pub fn new(place: Place) -> Self {
        let sort =
            matches!(place, Place::Applications | Place::Queue(_)).then(|| "memory-charged".to_owned());
        Self {
            place,
            sheet: None,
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

    /// A cursor that has been moved stays with its row.
    pub fn show(&mut self, sheet: Sheet) {
        let id_at = |view: &Self, at: usize| {
            Some(view.sheet.as_ref()?.table.rows[*view.rows.get(at)?][0].text.clone())
        };
        let selected = id_at(self, self.cursor).filter(|_| self.cursor > 0);
        (self.natural_widths, self.sheet) = (sheet.table.natural_widths(), Some(sheet));
        let cursor = self.cursor;
        self.arrange();
        let found =
            selected.and_then(|id| (0..self.rows.len()).find(|&at| id_at(self, at).as_ref() == Some(&id)));
        self.cursor = found.unwrap_or(cursor).min(self.rows.len().saturating_sub(1));
    }

    /// After a change of the filter or the order.
    pub fn arrange(&mut self) {
        let Some(Sheet { table, entries, .. }) = &self.sheet else { return };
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
        (self.rows, self.cursor) = (rows, 0);
    }

    /// The column, and whether it descends.
    pub fn sorted(&self) -> Option<(usize, bool)> {
        let columns = &self.sheet.as_ref()?.table.columns;
        let index = columns.iter().position(|column| Some(column.name()) == self.sort)?;
        Some((index, (columns[index].kind == Kind::Number) != self.is_reversed))
    }

    /// Steps through the columns, with the ResourceManager's own order between the last and the first.
    pub fn sort_by_next(&mut self, step: isize) {
        let Some(columns) = self.sheet.as_ref().map(|sheet| &sheet.table.columns) else { return };
        let present = self.sorted().map_or(columns.len(), |(index, _)| index);
        let next = (present.cast_signed() + step).rem_euclid(columns.len().cast_signed() + 1);
        (self.sort, self.is_reversed) =
            (columns.get(next.cast_unsigned()).map(|column| column.name()), false);
        self.arrange();
    }

    pub fn move_cursor(&mut self, rows: isize) {
        self.cursor = self.cursor.saturating_add_signed(rows).min(self.rows.len().saturating_sub(1));
    }

    /// Scrolls as little as keeps the cursor on a screen of so many lines.
    pub fn scroll_within(&mut self, height: usize) {
        let Some(Sheet { entries, .. }) = &self.sheet else { return };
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

    pub fn selected(&self) -> Option<&Entry> {
        self.sheet.as_ref()?.entries.get(*self.rows.get(self.cursor)?)
    }

    /// What to say in place of an empty table.
    pub fn emptiness(&self) -> &'static str {
        match (&self.sheet, &self.place) {
            (None, _) => "Reading...",
            (Some(sheet), _) if !sheet.entries.is_empty() => "Nothing matches the filter.",
            (_, Place::Applications | Place::Queue(_)) => "No application is running or waiting.",
            (_, Place::Nodes) => "No node has registered.",
            (_, Place::Queues) => "There is no queue.",
            (_, Place::Application(_) | Place::Node(_)) => "It has no containers.",
        }
    }
}
