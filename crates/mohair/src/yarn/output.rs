//! Prints results as text or as JSON. Text that users wrote is escaped, so that it cannot drive a terminal or
//! forge a row.

use std::fmt::{Display, Write};
use std::io;

use mohair_model::printable;
use serde_json::Value;

use crate::context::{print, tell};

/// A command's stdout. A command gives both forms of its result to [`Output::show`], which prints the one
/// that was asked for.
pub struct Output {
    pub is_json: bool,
}

impl Output {
    /// Prints a line of progress. With `--json` it goes to stderr, so that stdout holds only JSON.
    pub fn say(&self, line: impl AsRef<str>) -> io::Result<()> {
        if self.is_json {
            tell(printable(line.as_ref()));
            return Ok(());
        }
        print(printable(line.as_ref()))
    }

    /// Prints the result if JSON was asked for. This is for a command whose text was all printed with
    /// [`Output::say`].
    pub fn show_json(&self, result: Value) -> io::Result<()> {
        if self.is_json { print(json_text(&result)) } else { Ok(()) }
    }

    pub fn show(&self, text: &str, result: Value) -> io::Result<()> {
        if self.is_json { self.show_json(result) } else { self.say(text) }
    }
}

/// Escapes every control character, since JSON itself escapes only those below the space.
fn json_text(value: &Value) -> String {
    let mut text = String::new();
    for c in format!("{value:#}").chars() {
        if c.is_control() && c != '\n' {
            let _ = write!(text, "\\u{:04x}", u32::from(c));
        } else {
            text.push(c);
        }
    }
    text
}

/// Escapes a value so that it stays within its line and its column.
pub fn cell(value: impl Display) -> String {
    printable(&value.to_string()).replace('\n', "\\n").replace('\t', "\\t")
}

/// Hadoop's list format: a line that gives a total, then columns that are padded on the left and separated by
/// tabs.
pub struct Table<const COLUMNS: usize> {
    widths: [usize; COLUMNS],
    pub text: String,
}

impl<const COLUMNS: usize> Table<COLUMNS> {
    pub fn new(total: String, columns: [(&str, usize); COLUMNS]) -> Self {
        let mut table = Self { widths: columns.map(|(_, width)| width), text: total };
        table.row(columns.each_ref().map(|(title, _)| title as &dyn Display));
        table
    }

    pub fn row(&mut self, cells: [&dyn Display; COLUMNS]) {
        for (index, (value, width)) in cells.into_iter().zip(self.widths).enumerate() {
            let value = cell(value);
            // Java counts UTF-16 units.
            let padding = width.saturating_sub(value.encode_utf16().count());
            let _ = write!(self.text, "{}{:padding$}{value}", if index == 0 { '\n' } else { '\t' }, "");
        }
    }
}

/// Hadoop's status format: a title, then a line for each field.
pub struct FieldList(pub String);

impl FieldList {
    pub fn new(title: &str) -> Self {
        Self(title.to_owned())
    }

    pub fn field(self, name: &str, value: impl Display) -> Self {
        self.lines(name, &cell(value))
    }

    /// Adds a field that keeps its line breaks and tabs.
    pub fn lines(mut self, name: &str, value: &str) -> Self {
        let _ = write!(self.0, "\n\t{name} : {value}");
        self
    }
}

/// Prints a table with a frame and a title, and every cell centred. The first row is the header.
pub fn framed<const COLUMNS: usize>(title: &str, rows: &[[String; COLUMNS]]) -> String {
    let widths: [usize; COLUMNS] = std::array::from_fn(|column| {
        2 + rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
    });
    let inner = widths.iter().sum::<usize>() + COLUMNS - 1;
    let rule = format!("+{}+", widths.map(|width| "-".repeat(width)).join("+"));
    let mut lines = vec![format!("+{}+", "-".repeat(inner)), format!("|{title:^inner$}|"), rule.clone()];
    for (index, row) in rows.iter().enumerate() {
        let cells: String = row.iter().zip(widths).map(|(text, width)| format!("{text:^width$}|")).collect();
        lines.push(format!("|{cells}"));
        if index == 0 || index + 1 == rows.len() {
            lines.push(rule.clone());
        }
    }
    lines.join("\n")
}
