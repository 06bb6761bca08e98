//! Draws the screen as lines, for a terminal of any size.

use mohair_model::{format_elapsed_ms_compact, format_rounded_mb};
use mohair_stats::show;
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};

use super::header;
use super::page::{Overview, Page};
use super::pager::Pager;
use super::screen::Screen;
use super::view::View;

use crate::table::text::{cut, escape, wrap};
use crate::yarn::java_text::local_time;

/// The header and the pane give way until the table has this many lines.
const TABLE_HEIGHT_MIN: usize = 6;
const PANE_HEIGHT_MAX: usize = 6;

const HELP: &str = "\
Asked is what jobs requested, charged is what the scheduler counts, and used
is what the kernel measured. A use of ? is not measured, and + only in part.

1 2 3, Tab     Applications, queues, nodes
Up Down, k j   Move; also PgUp, PgDn, Home and End
Enter, Right   Go down: to applications, to containers, to logs
Esc, Left      Clear the filter, or go back
< >            Sort by the previous or the next column
r              Reverse the order
/              Filter: only rows that hold every word
q, Ctrl-C      Quit

In a log
Tab            The next file
g, G           The start; the end, which is then followed
0 to 9         That many tenths of the way in";

type Lines = Vec<Line<'static>>;

/// Draws exactly `height` lines. The terminal cuts off those that are too wide.
pub fn lines(screen: &mut Screen, width: usize, height: usize) -> Lines {
    let mut foot = screen.error.as_ref().map_or_else(Vec::new, |error| {
        paragraph("✗ ", &format!("{error}. Trying again."), Style::new().red().bold(), width)
    });
    foot.truncate(height / 2);
    foot.extend((height > 2).then(|| keys(screen)));
    let room = height - foot.len();
    let mut lines = match &mut screen.pager {
        _ if screen.shows_help => HELP.lines().map(Line::raw).collect(),
        Some(pager) => {
            screen.page_rows = room.saturating_sub(3);
            log(pager, screen.error.is_some(), width, room)
        }
        None => tables(screen, width, room),
    };
    lines.resize(room, Line::default());
    lines.extend(foot);
    lines
}

/// Draws a page: its title, the header, the notes, the table and the pane. On a short terminal the parts
/// around the table are left out or cut, so that the table keeps [`TABLE_HEIGHT_MIN`] lines.
fn tables(screen: &mut Screen, width: usize, height: usize) -> Lines {
    let mut lines: Lines = (height > 2).then(|| title(screen, width)).into_iter().collect();
    let spare = |lines: &Lines| height.saturating_sub(lines.len() + TABLE_HEIGHT_MIN);
    let mut pane = pane(screen.view(), width);
    pane.truncate((height / 5).min(PANE_HEIGHT_MAX));
    if pane.len() < 2 {
        pane.clear();
    }
    let Overview { cluster, .. } = &screen.overview;
    let remarks = match &screen.view().contents {
        Some(contents) if !contents.preface.is_empty() => {
            let (about, warnings) = contents.preface.split_at(1);
            paragraph("", &about[0], Style::new(), width).into_iter().chain(notes(warnings, width)).collect()
        }
        _ => notes(header::notes(&screen.overview), width),
    };
    for part in [header::counts(cluster, width < 100).into(), resources(&screen.overview, width)] {
        if part.len() <= spare(&lines) {
            lines.extend(part);
        }
    }
    let room = spare(&lines).saturating_sub(pane.len()).max(spare(&lines).min(3)).min(height / 4);
    lines.extend(remarks.into_iter().take(room));
    if spare(&lines) > pane.len() {
        lines.push(Line::default());
    }
    pane.truncate(spare(&lines) + 2);

    let room = height - lines.len() - pane.len();
    lines.extend(table(screen.view_mut(), width, room));
    screen.page_rows = screen.view().rows_on_screen;
    lines.resize(height - pane.len(), Line::default());
    lines.extend(pane);
    lines
}

fn title(screen: &Screen, width: usize) -> Line<'static> {
    let mut line = Line::from(if width < 60 { "".into() } else { "Mohair  ".bold() });
    for (index, name) in ["Applications", "Queues", "Nodes"].into_iter().enumerate() {
        let tab = Span::raw(format!(" {} {name} ", index + 1));
        if index == screen.tab {
            line.push_span(tab.bold().cyan().reversed());
        } else if width >= 60 {
            line.push_span(tab);
        }
    }
    for view in &screen.opened {
        let name = match &view.page {
            Page::Queue(path) => escape(path),
            Page::Application(id) => id.to_string(),
            Page::Node(id) => escape(id),
            Page::Applications | Page::Queues | Page::Nodes => continue,
        };
        line.extend([" › ".dim(), name.bold()]);
    }
    let cluster = &screen.overview.cluster;
    let up = (cluster.started > 0)
        .then(|| format!("up {}  ", format_elapsed_ms_compact(cluster.now.saturating_sub(cluster.started))));
    with_right_end(line, (up.unwrap_or_default() + &local_time(cluster.now, "%H:%M:%S")).dim(), width)
}

/// Adds `end` at the right edge of `line`, if there is room for it.
fn with_right_end(mut line: Line<'static>, end: Span<'static>, width: usize) -> Line<'static> {
    if let Some(gap @ 2..) = width.checked_sub(line.width() + end.width()) {
        line.extend([" ".repeat(gap).into(), end]);
    }
    line
}

fn resources(overview: &Overview, width: usize) -> Lines {
    let table = header::resources(overview);
    let cluster = &overview.cluster;
    let layout = table.fit(&table.natural_widths(), width, None);
    let mut lines = table.heading(&layout, "", None);
    lines.extend((0..table.rows.len()).map(|row| table.line(row, &layout, true)));
    if let gauge_width @ 17.. = width.saturating_sub(lines[0].width()).min(50) {
        lines[0].extend(header::gauge_legend());
        for (line, ((_, usage), (_, &total))) in
            lines[1..].iter_mut().zip(cluster.load.iter().zip(cluster.capacity.iter()))
        {
            line.extend(header::gauge(usage, total, gauge_width));
        }
    }
    lines
}

fn table(view: &mut View, width: usize, height: usize) -> Lines {
    let sorted = view.sorted();
    let Some(table) =
        view.contents.as_ref().map(|contents| &contents.table).filter(|_| !view.rows.is_empty())
    else {
        return vec![Line::raw(view.empty_message()).dim()];
    };
    let kept = sorted.map(|(column, _)| column).filter(|_| width >= 40);
    let layout = table.fit(&view.natural_widths, width, kept);
    let marked = sorted.map(|(column, descends)| (column, if descends { "▼" } else { "▲" }));
    let mut lines = table.heading(&layout, "─", marked);
    lines.drain(..lines.len().saturating_sub(height.saturating_sub(1)));
    view.scroll_within(height - lines.len());
    let Some(contents) = &view.contents else { return lines };
    for (at, &row) in view.rows.iter().enumerate().skip(view.top).take(height) {
        let line = contents.table.line(row, &layout, true);
        lines.push(if at == view.cursor {
            Line::raw(format!("{line}{:width$}", "")).reversed()
        } else {
            line
        });
        let below = |wait| Line::raw(cut(&format!("  └ waits: {}", escape(wait)), width)).yellow();
        lines.extend(contents.entries[row].wait.as_ref().map(below));
    }
    lines.truncate(height);
    lines
}

/// Draws the pane below the table, with the details of the selected row.
fn pane(view: &View, width: usize) -> Lines {
    let Some(entry) = view.selected() else { return Vec::new() };
    let position = format!(" {} of {} ", view.cursor + 1, view.rows.len());
    let rule =
        Line::raw(format!("{}{position}──", "─".repeat(width.saturating_sub(position.len() + 2)))).dim();
    let mut lines = vec![rule, Line::raw(cut(&escape(&entry.summary), width))];
    lines.extend(notes(&entry.warnings, width));
    // The table would jump about if the pane changed its height with each row.
    lines.resize(PANE_HEIGHT_MAX, Line::default());
    lines
}

fn notes(notes: impl IntoIterator<Item = impl AsRef<str>>, width: usize) -> Lines {
    notes.into_iter().flat_map(|note| paragraph("! ", note.as_ref(), Style::new().yellow(), width)).collect()
}

/// Wraps `text` to `width`, with `mark` before its first line and the others indented to match.
fn paragraph(mark: &'static str, text: &str, style: Style, width: usize) -> Lines {
    let text = escape(&text[..text.floor_char_boundary(2000)]);
    let indent = mark.chars().count();
    let lines = wrap(&text, width.saturating_sub(indent)).into_iter().enumerate();
    lines
        .map(|(at, line)| Line::styled(format!("{:indent$}{line}", if at == 0 { mark } else { "" }), style))
        .collect()
}

/// Draws the pager: the container, a tab for each of its logs, and the rows of the chosen one.
fn log(pager: &mut Pager, has_error: bool, width: usize, height: usize) -> Lines {
    let heading = Line::from_iter([
        pager.container.id.to_string().bold(),
        escape(format!(" on {}", pager.container.node)).dim(),
    ]);
    let Some(window) = &pager.window else {
        return vec![heading, Line::raw(if has_error { "" } else { "Reading..." }).dim()];
    };
    let tab = |(index, (name, _)): (usize, &(String, u64))| {
        let tab = Span::raw(format!(" {} ", escape(name)));
        if index == window.file { tab.bold().cyan().reversed() } else { tab }
    };
    let mut files: Line = window.files.iter().enumerate().map(tab).collect();
    let length = window.length();
    while files.width() > width && files.spans[0].style == Style::new() {
        files.spans.remove(0);
    }
    let is_following = pager.is_following();
    let heading_height = if height > 4 { 2 } else { 0 };
    let (offset, rows) = pager.screen(width, height - heading_height);
    let size = if length < 1 << 20 {
        format!("{} bytes", show::number(length as f64))
    } else {
        format_rounded_mb((length >> 20) as f64)
    };
    let position = match length {
        0 => "empty".to_owned(),
        _ if is_following => format!("following the end of {size}"),
        _ => format!("{:.0}% of {size}", offset as f64 / length as f64 * 100.0),
    };
    let heading = [with_right_end(heading, position.dim(), width), files];
    heading.into_iter().take(heading_height).chain(rows.map(|row| Line::raw(row.to_owned()))).collect()
}

/// Draws the bottom line, which lists the keys that work in the present state.
fn keys(screen: &Screen) -> Line<'static> {
    let view = screen.view();
    let open = match view.page {
        Page::Queues => "applications",
        Page::Application(_) | Page::Node(_) => "logs",
        _ => "containers",
    };
    let mut line = Line::default();
    let mut keys = vec![("q", "quit"), ("?", "help")];
    if screen.shows_help {
        keys = vec![("any key", "back")];
    } else if screen.pager.is_some() {
        keys.extend([
            ("Esc", "back"),
            ("Tab", "file"),
            ("g", "start"),
            ("G", "follow"),
            ("0-9", "jump"),
            ("↑↓", "scroll"),
        ]);
    } else {
        if screen.is_typing || !view.filter.is_empty() {
            let caret = if screen.is_typing { "▏" } else { "" };
            line.push_span(format!("/{}{caret}  ", escape(&view.filter)).yellow().bold());
        }
        if screen.is_typing {
            keys = vec![("Enter", "keep"), ("Esc", "clear")];
        } else {
            keys.push(("Enter", open));
            keys.extend(if view.filter.is_empty() {
                screen.opened.last().map(|_| ("Esc", "back"))
            } else {
                Some(("Esc", "clear"))
            });
            keys.extend([("/", "filter"), ("< >", "sort"), ("r", "reverse"), ("Tab", "view")]);
        }
    }
    line.extend(keys.into_iter().flat_map(|(key, action)| [key.bold().cyan(), format!(" {action}  ").dim()]));
    line
}

#[cfg(test)]
mod tests {
    use mohair_stats::{Cluster, Queue};

    use super::super::contents::ContentsBuilder;
    use super::super::page::Listing;
    use super::*;

    #[test]
    fn every_size_of_terminal_is_filled_and_shows_the_cursor() {
        let overview = Overview { cluster: Cluster::default(), is_hadoop: true };
        let queues = (0..9).map(|number| Queue { path: format!("日本{number}"), ..Queue::default() });
        let mut contents = ContentsBuilder { overview: &overview, is_plain: false }
            .contents(&Listing::Queues(queues.collect()));
        contents.entries.iter_mut().step_by(2).for_each(|entry| entry.wait = Some("full".to_owned()));
        let mut view = View::new(Page::Queues);
        view.show(contents);
        view.move_cursor(isize::MAX);
        let mut screen = Screen::new(overview, view);
        for (width, height) in
            [0, 1, 2, 9, 40, 300].into_iter().flat_map(|width| (0..30).map(move |height| (width, height)))
        {
            screen.error = (height % 2 == 1).then(|| "it has gone ".repeat(20));
            let drawn = lines(&mut screen, width, height);
            assert_eq!(drawn.len(), height);
            let has_cursor = drawn.iter().any(|line| line.to_string().starts_with("日本8 "));
            assert!(has_cursor || height == 0, "{width} by {height}: {drawn:#?}");
        }
    }
}
