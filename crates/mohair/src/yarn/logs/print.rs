//! Prints logs and lists of logs, as Hadoop does or as lines of JSON. No log is ever held whole in memory.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::ops::Range;
use std::path::PathBuf;

use mohair_model::ContainerId;
use serde_json::{Value, json};

use super::file::LogFile;
use crate::yarn::output::cell;

/// A longer line is split over several JSON objects.
const LINE_BYTES_MAX: u64 = 1 << 20;

/// Writes to stdout, or with `-out` to a file for each container. It remembers the last container, so that it
/// prints a heading only when that changes.
pub struct Printer {
    pub is_json: bool,
    /// The directory that `-out` names.
    dir: Option<PathBuf>,
    out: BufWriter<Box<dyn Write>>,
    files_begun: HashSet<PathBuf>,
    /// The container and the node whose logs were last printed or listed.
    last: Option<(ContainerId, String)>,
    last_followed: Option<(ContainerId, String)>,
}

impl Printer {
    pub fn new(is_json: bool, dir: Option<PathBuf>) -> Self {
        let out = BufWriter::new(Box::new(io::stdout().lock()) as _);
        Self { is_json, dir, out, files_begun: HashSet::new(), last: None, last_followed: None }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }

    /// Prints a line, unless the output is JSON.
    pub fn say(&mut self, line: &str) -> io::Result<()> {
        if self.is_json { Ok(()) } else { writeln!(self.out, "{line}") }
    }

    pub fn node(&mut self, name: &str) -> io::Result<()> {
        self.show(&cell(name), &json!({ "node": name }))
    }

    pub fn container(&mut self, log: &LogFile) -> io::Result<()> {
        if !self.enter_container(log) {
            return Ok(());
        }
        self.show(&title(log), &json!({ "container": log.container.to_string(), "node": log.node }))
    }

    pub fn entry(&mut self, log: &LogFile) -> io::Result<()> {
        let row = |cells: [&str; 4]| cells.map(|text| format!("{:>30}", cell(text))).join("\t");
        if self.enter_container(log) {
            let title = title(log);
            let rule = "=".repeat(title.len());
            let header = row(["LogFile", "LogLength", "LastModificationTime", "LogAggregationType"]);
            self.say(&format!("{title}\n{rule}\n{header}\n{rule}{rule}"))?;
        }
        let aggregation_type = if log.is_aggregated { "AGGREGATED" } else { "LOCAL" };
        let mut fields = identity(log);
        fields["bytes"] = log.bytes.into();
        fields["aggregated"] = log.is_aggregated.into();
        self.show(&row([&log.name, &log.bytes.to_string(), &log.modified, aggregation_type]), &fields)
    }

    /// Prints a log as a node sends it, which has Hadoop's heading already.
    pub fn framed(&mut self, log: &LogFile, mut contents: impl Read) -> io::Result<()> {
        self.redirect(log)?;
        io::copy(&mut contents, &mut self.out)?;
        writeln!(self.out)
    }

    /// Prints a log from its own bytes, and adds Hadoop's heading and last lines.
    pub fn bare(&mut self, log: &LogFile, mut contents: impl Read) -> io::Result<()> {
        self.redirect(log)?;
        if self.is_json {
            return self.lines(log, contents, true).map(drop);
        }
        let title = title(log);
        let name = cell(&log.name);
        writeln!(self.out, "{title}\nLogAggregationType: AGGREGATED\n{}", "=".repeat(title.len()))?;
        writeln!(self.out, "LogType:{name}\nLogLastModifiedTime:{}\nLogLength:{}", log.modified, log.bytes)?;
        writeln!(self.out, "LogContents:")?;
        io::copy(&mut contents, &mut self.out)?;
        let end = format!("End of LogType:{name}");
        writeln!(self.out, "\n{end}\n{}\n", "*".repeat(end.encode_utf16().count() + 50))
    }

    /// Prints the whole lines, and with `is_last` also an unfinished one. Returns how many bytes that was.
    pub fn lines(&mut self, log: &LogFile, contents: impl Read, is_last: bool) -> io::Result<u64> {
        let mut contents = BufReader::new(contents);
        let mut line = Vec::new();
        let mut printed = 0;
        loop {
            line.clear();
            let length = contents.by_ref().take(LINE_BYTES_MAX).read_until(b'\n', &mut line)? as u64;
            if length == 0 || !(line.ends_with(b"\n") || length == LINE_BYTES_MAX || is_last) {
                return Ok(printed);
            }
            printed += length;
            if self.is_json {
                let mut fields = identity(log);
                fields["text"] = String::from_utf8_lossy(&line).into();
                writeln!(self.out, "{fields}")?;
                continue;
            }
            let source = Some((log.container, log.name.clone()));
            if self.last_followed != source {
                let gap =
                    if std::mem::replace(&mut self.last_followed, source).is_some() { "\n" } else { "" };
                writeln!(self.out, "{gap}==> {}/{} <==", log.container, cell(&log.name))?;
            }
            self.out.write_all(&line)?;
        }
    }

    fn show(&mut self, text: &str, fields: &Value) -> io::Result<()> {
        if self.is_json { writeln!(self.out, "{fields}") } else { writeln!(self.out, "{text}") }
    }

    /// Remembers the log's container, and returns whether it differs from the last one.
    fn enter_container(&mut self, log: &LogFile) -> bool {
        let next = (log.container, log.node.clone());
        self.last.replace(next.clone()) != Some(next)
    }

    /// With `-out`, switches the output to the file of the log's container.
    fn redirect(&mut self, log: &LogFile) -> io::Result<()> {
        let is_new = self.enter_container(log);
        let Some(dir) = self.dir.as_ref().filter(|_| is_new) else { return Ok(()) };
        let dir = dir.join(log.node.replace([':', '/'], "_"));
        let path = dir.join(log.container.to_string());
        let is_first = self.files_begun.insert(path.clone());
        let file = fs::create_dir_all(&dir)
            .and_then(
                |()| if is_first { File::create(&path) } else { File::options().append(true).open(&path) },
            )
            .map_err(|error| io::Error::other(format!("cannot write {}: {error}", path.display())))?;
        std::mem::replace(&mut self.out, BufWriter::new(Box::new(file))).flush()
    }
}

/// The part of a log that `-size` asks for.
pub fn window(log: &LogFile, size: Option<i64>) -> Range<u64> {
    match size {
        Some(size @ ..0) => log.bytes.saturating_sub(size.unsigned_abs())..log.bytes,
        Some(size) => 0..log.bytes.min(size.unsigned_abs()),
        None => 0..log.bytes,
    }
}

fn title(log: &LogFile) -> String {
    format!("Container: {} on {}", log.container, cell(&log.node))
}

fn identity(log: &LogFile) -> Value {
    json!({ "container": log.container.to_string(), "node": log.node, "file": log.name })
}
