//! What every command needs: its settings, an async runtime, and safe ways to print.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use mohair_client::Client;
use mohair_conf::{Conf, Findings};
use tokio::runtime::Builder;

/// How long an interactive command waits for the ResourceManager to answer a call.
pub const CALL_TIMEOUT: Duration = Duration::from_secs(10);

/// `--config` and the `-D` options. They may stand before the subcommand and after it.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Overrides {
    /// Read the files in this folder
    #[arg(long, value_name = "DIR")]
    pub config: Option<PathBuf>,
    /// Set a key, over what the files say
    #[arg(short = 'D', value_name = "KEY=VALUE", value_parser = parse_pair)]
    pub pairs: Vec<(String, String)>,
}

impl Overrides {
    /// Adds the options that stand later on the command line. Of two values for one key, the later wins.
    pub fn then(mut self, later: Self) -> Self {
        self.pairs.extend(later.pairs);
        self.config = later.config.or(self.config);
        self
    }

    /// The configuration directory, if one is named here or in the environment.
    pub fn dir(&self) -> Option<PathBuf> {
        self.config.clone().or_else(Conf::dir_from_env)
    }

    pub fn load(&self) -> Result<Conf, Findings> {
        Conf::load(self.dir().as_deref(), &self.pairs)
    }

    /// Returns a client whose calls give up after [`CALL_TIMEOUT`].
    pub fn interactive_client(&self) -> anyhow::Result<Client> {
        Ok(Client::new(&self.load()?)?.answer_time_max(CALL_TIMEOUT))
    }
}

pub fn parse_pair(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) =
        text.split_once('=').filter(|(key, _)| !key.trim().is_empty()).ok_or("write KEY=VALUE")?;
    Ok((key.trim().to_owned(), value.to_owned()))
}

/// Runs a command on a single-threaded runtime.
pub fn on_one_thread(command: impl Future<Output = anyhow::Result<ExitCode>>) -> anyhow::Result<ExitCode> {
    on_runtime(&mut Builder::new_current_thread(), command)
}

/// Runs a ResourceManager on a runtime of at most eight threads. Its core thread is the bottleneck, so one
/// processor is left free for that, and more threads would gain nothing.
pub fn on_many_threads(command: impl Future<Output = anyhow::Result<ExitCode>>) -> anyhow::Result<ExitCode> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    on_runtime(Builder::new_multi_thread().worker_threads((cores - 1).clamp(1, 8)), command)
}

fn on_runtime(
    builder: &mut Builder,
    command: impl Future<Output = anyhow::Result<ExitCode>>,
) -> anyhow::Result<ExitCode> {
    let runtime = builder.enable_all().build()?;
    let result = runtime.block_on(command);
    // The runtime's threads are not waited for, since one may be stuck writing to a reader that has stopped
    // reading.
    runtime.shutdown_background();
    result
}

/// Writes a message to stderr. Unlike `eprintln!`, it does not panic when nobody listens.
pub fn tell(message: impl Display) {
    let _ = io::stderr().write_all(format!("mohair: {message}\n").as_bytes());
}

/// Writes a result to stdout. A reader that leaves early, as `head` does, is no error.
pub fn print(text: impl Display) -> io::Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}
