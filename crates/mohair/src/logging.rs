//! The daemons' log, on stderr.

mod queue;

use std::backtrace::{Backtrace, BacktraceStatus};
use std::env;
use std::io::{self, Write};
use std::panic::PanicHookInfo;
use std::sync::OnceLock;

use anyhow::Context;
use clap::ValueEnum;
use mohair_conf::{Conf, Findings, Severity};
use tracing::{Level, Metadata};
use tracing_subscriber::fmt::MakeWriter;

use self::queue::QUEUE;
use crate::{context, systemd};

/// Whether stderr is the journal or JSON. If so, everything written there must be a log record. It is unset
/// until the log has started.
static IS_READ_BY_PROGRAM: OnceLock<bool> = OnceLock::new();

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Options {
    /// How to write the log [default: MOHAIR_LOG_FORMAT, else text]
    #[arg(long, value_name = "FORMAT")]
    log_format: Option<Format>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Format {
    Text,
    Json,
}

/// A writer to stderr through the queue. For the journal it puts each line's priority in front, so that
/// `journalctl -p warning` works.
#[derive(Clone, Copy)]
struct Stderr {
    is_journal: bool,
    priority: u8,
}

impl Options {
    /// Starts the log. From then on, panics are reported through it too.
    pub fn start(&self) -> anyhow::Result<()> {
        let level = variable("MOHAIR_LOG", "error, warn, info or debug", |text| text.parse().ok())?;
        let format = match self.log_format {
            None => variable("MOHAIR_LOG_FORMAT", "text or json", |text| Format::from_str(text, true).ok())?,
            chosen => chosen,
        };
        QUEUE.start_writer().context("cannot start the thread that writes the log")?;
        let is_journal = systemd::is_stderr_the_journal();
        let log = tracing_subscriber::fmt().with_writer(Stderr { is_journal, priority: 6 });
        let log =
            log.with_target(false).log_internal_errors(false).with_max_level(level.unwrap_or(Level::INFO));
        match format {
            Some(Format::Json) => log.json().flatten_event(true).init(),
            // The journal stamps the time itself.
            _ if is_journal => log.without_time().init(),
            _ => log.init(),
        }
        IS_READ_BY_PROGRAM.get_or_init(|| is_journal || format == Some(Format::Json));
        std::panic::set_hook(Box::new(report_panic));
        Ok(())
    }
}

/// Reads an environment variable. An empty one counts as unset.
fn variable<T>(name: &str, choices: &str, parse: impl Fn(&str) -> Option<T>) -> anyhow::Result<Option<T>> {
    let text = env::var_os(name).filter(|text| !text.is_empty());
    let read = |text: &_| parse(text).with_context(|| format!("{name} is {text:?}; write {choices}"));
    text.map(|text| read(&text.to_string_lossy())).transpose()
}

/// Reports why the command has failed, through the log if that has started.
pub fn report_failure(error: &str) {
    match IS_READ_BY_PROGRAM.get() {
        Some(true) => tracing::error!("{error}"),
        Some(false) => QUEUE.push(format!("mohair: {error}\n").into_bytes()),
        None => context::tell(error),
    }
}

/// Writes what is left of the log when it is dropped, which must be before the process exits.
pub struct FlushGuard;

impl Drop for FlushGuard {
    fn drop(&mut self) {
        QUEUE.flush();
    }
}

/// Replaces Rust's own panic hook, which writes straight to stderr and so could block.
fn report_panic(panic: &PanicHookInfo<'_>) {
    let backtrace = Backtrace::capture();
    match backtrace.status() {
        BacktraceStatus::Captured => report_failure(&format!("{panic}\n{backtrace}")),
        _ => report_failure(&panic.to_string()),
    }
}

/// Logs what `mohair check` would say, and refuses to go on without a protection that was asked for.
pub fn review(conf: &Conf) -> Result<(), Findings> {
    mohair_conf::check_protection(conf)?;
    for finding in mohair_conf::check(conf).findings.iter() {
        match finding.severity {
            Severity::Error => tracing::error!("{finding}"),
            Severity::Warning => tracing::warn!("{finding}"),
            Severity::Note => tracing::info!("{finding}"),
        }
    }
    Ok(())
}

impl MakeWriter<'_> for Stderr {
    type Writer = Self;

    fn make_writer(&self) -> Self {
        *self
    }

    fn make_writer_for(&self, event: &Metadata<'_>) -> Self {
        let priority = match *event.level() {
            Level::ERROR => 3,
            Level::WARN => 4,
            Level::INFO => 6,
            _ => 7,
        };
        Self { priority, ..*self }
    }
}

/// `tracing` writes each record in one call, so a record is never split in the queue.
impl Write for Stderr {
    fn write(&mut self, record: &[u8]) -> io::Result<usize> {
        if self.is_journal {
            let prefix = format!("<{}>", self.priority);
            let lines = record.split_inclusive(|&byte| byte == b'\n');
            QUEUE.push(lines.flat_map(|line| [prefix.as_bytes(), line]).collect::<Vec<_>>().concat());
        } else {
            QUEUE.push(record.to_vec());
        }
        Ok(record.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
