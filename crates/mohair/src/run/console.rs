//! Shows a job's events: its output, its failures, and on a terminal its progress.

use std::collections::HashSet;
use std::io::{self, IsTerminal, Write};
use std::mem::{Discriminant, discriminant};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use mohair_client::{Event, Stream};
use mohair_model::{ContainerId, Exit, ExitCause, NodeId, printable};
use tokio::sync::mpsc::Receiver;

use crate::context::tell;

/// How many failures are shown in full. Each later one gets a single line.
const DIAGNOSES_MAX: u32 = 5;
/// The heading under which a node's diagnosis quotes stderr. That part is left out, since stderr has been
/// shown already.
const STDERR_TAIL: &str = "Last lines of stderr";

/// The terminal of an attached job. [`Console::show_all`] consumes the job's events, on a thread of its own.
#[derive(Debug)]
pub struct Console {
    count: u32,
    bar: ProgressBar,
    running: u32,
    failed: u32,
    /// The kinds of event already reported for each node. Each is reported once, however many containers it
    /// concerns.
    reported_for_nodes: HashSet<(NodeId, Discriminant<Event>)>,
    /// Whether some of the containers' stderr could not be written to this process's.
    has_lost_stderr: bool,
}

impl Console {
    pub fn new(count: u32) -> Self {
        let mut bar = ProgressBar::hidden();
        if io::stderr().is_terminal() {
            let style =
                ProgressStyle::with_template("{bar:24.cyan/dim} {pos}/{len} done  {elapsed}  {wide_msg}");
            let style = style.expect("the template is valid").progress_chars("━╸─");
            bar = ProgressBar::new(count.into()).with_style(style).with_message("waiting");
            bar.enable_steady_tick(Duration::from_millis(500));
        }
        Self { count, bar, running: 0, failed: 0, reported_for_nodes: HashSet::new(), has_lost_stderr: false }
    }

    /// Returns the progress bar, so that other tasks can print without tearing it.
    pub fn bar(&self) -> ProgressBar {
        self.bar.clone()
    }

    /// Blocks until the events end, or stdout can no longer be written. Returns whether all output was written.
    pub fn show_all(mut self, mut events: Receiver<Event>) -> io::Result<bool> {
        let result = std::iter::from_fn(|| events.blocking_recv()).try_for_each(|event| self.show(event));
        self.bar.finish_and_clear();
        result.map(|()| !self.has_lost_stderr)
    }

    fn show(&mut self, event: Event) -> io::Result<()> {
        let kind = discriminant(&event);
        match event {
            Event::Output { stream: Stream::Stdout, bytes, .. } => {
                return self.copy(&bytes, io::stdout().lock());
            }
            Event::Output { stream: Stream::Stderr, bytes, .. } => {
                // A broken pipe is not a loss, since the reader chose to leave.
                let result = self.copy(&bytes, io::stderr());
                self.has_lost_stderr |= result.is_err_and(|error| error.kind() != io::ErrorKind::BrokenPipe);
            }
            Event::OutputDelayed { node, reason } => {
                self.report_once_per_node(
                    &node,
                    kind,
                    &format!("waiting for output from node {node}: {reason}"),
                );
            }
            Event::Replaced { container, node, exit } => {
                self.running = self.running.saturating_sub(1);
                let headline = exit.diagnostics.lines().next().unwrap_or_default();
                let reason = headline.replacen(&format!("Container {container}"), "it", 1);
                self.report_once_per_node(
                    &node,
                    kind,
                    &format!("replacing {container}, which did not start on {node}: {reason}"),
                );
            }
            Event::OutputLost { container, reason } => {
                self.bar.suspend(|| tell(format!("output of {container} is lost: {}", printable(&reason))));
            }
            Event::Granted(_) => self.running += 1,
            Event::Exited { container, exit } => self.count_exit(container, &exit),
            _ => {}
        }
        let failed = if self.failed > 0 { format!(", {} failed", self.failed) } else { String::new() };
        self.bar.set_message(format!("{} running{failed}", self.running));
        Ok(())
    }

    fn report_once_per_node(&mut self, node: &NodeId, kind: Discriminant<Event>, message: &str) {
        if self.reported_for_nodes.insert((node.clone(), kind)) {
            self.bar.suspend(|| tell(printable(message)));
        }
    }

    fn copy(&self, bytes: &[u8], mut to: impl Write + IsTerminal) -> io::Result<()> {
        self.bar.suspend(|| {
            to.write_all(bytes)?;
            // A lone container's bytes pass untouched. Otherwise the next line, or the bar, would join this one.
            if !bytes.ends_with(b"\n") && (self.count > 1 || to.is_terminal()) {
                to.write_all(b"\n")?;
            }
            to.flush()
        })
    }

    fn count_exit(&mut self, container: ContainerId, exit: &Exit) {
        self.running = self.running.saturating_sub(1);
        self.bar.inc(1);
        if exit.status == 0 {
            return;
        }
        self.failed += 1;
        let mut message = match exit.cause {
            ExitCause::Exited => format!("{container} exited with code {}", exit.status),
            cause => format!("{container} {cause} (status {})", exit.status),
        };
        if self.failed <= DIAGNOSES_MAX {
            // For a plain exit, the first line only repeats the code.
            let repeated = usize::from(exit.cause == ExitCause::Exited);
            let diagnostics = exit.diagnostics.replacen(&format!("Container {container}"), "It", 1);
            let details =
                diagnostics.lines().skip(repeated).take_while(|line| !line.starts_with(STDERR_TAIL));
            message.extend(details.filter(|line| !line.is_empty()).map(|line| format!("\n  {line}")));
        }
        self.bar.suspend(|| tell(printable(&message)));
    }
}
