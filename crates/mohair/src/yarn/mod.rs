//! Hadoop's `yarn` command. Scripts parse it, so its options, output and exit codes are those of 3.4.1.

mod application;
mod attempt;
mod cluster;
mod container;
pub mod help;
mod installation;
pub mod java_text;
mod node;
pub mod options;
pub mod output;
mod queue;
mod rmadmin;
mod version;

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use mohair_client::{Client, Conf};
use mohair_model::printable;
use mohair_wire::Exception;

use self::options::Parser;
use self::output::Output;
use crate::context::{Overrides, on_one_thread, print, tell};

/// Java's `System.exit(-1)`.
pub const REFUSED: u8 = 255;
/// What a JVM exits with on an exception that nothing caught.
const THROWN: u8 = 1;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// List, show, kill, move and change applications
    #[command(visible_alias = "app")]
    Application(Words),
    /// List, show and fail the attempts of an application
    Applicationattempt(Words),
    /// List, show and signal containers
    Container(Words),
    /// List and show nodes
    Node(Words),
    /// List and show queues
    Queue(Words),
    /// Print or follow the logs of an application
    Logs(Words),
    /// List the cluster's node labels
    Cluster(Words),
    /// Administer the ResourceManager
    Rmadmin(Words),
    /// Print the version of Hadoop that these commands follow, and Mohair's own
    Version(Words),
    /// Run a Java program with the site's Java and Hadoop jars
    Jar(Words),
    /// Print the class path of the site's Hadoop jars
    Classpath(Words),
}

/// Left for a second parse, since Hadoop's long options have one dash.
#[derive(Debug, clap::Args)]
#[command(disable_help_flag = true)]
pub struct Words {
    /// -help lists them
    #[arg(trailing_var_arg = true, allow_hyphen_values = true, value_name = "OPTIONS")]
    words: Vec<OsString>,
}

/// What a command works with.
struct Session {
    conf: Conf,
    client: Client,
    out: Output,
}

/// How a command ended, short of an error.
enum Outcome {
    Done,
    /// It has said why.
    Refused,
    /// No option named an action.
    Unasked,
}

/// Where Hadoop's commands differ from each other.
#[derive(Clone, Copy)]
struct Habits {
    on_error: u8,
    when_unasked: u8,
    answer_time_max: Duration,
}

const USUAL: Habits = Habits { on_error: THROWN, when_unasked: 0, answer_time_max: Duration::from_secs(10) };
const OF_QUEUE: Habits = Habits { when_unasked: REFUSED, ..USUAL };
/// Hadoop's ResourceManager can take long to reload many queues.
const OF_RMADMIN: Habits = Habits { on_error: REFUSED, answer_time_max: Duration::from_secs(30), ..OF_QUEUE };

pub fn execute(command: Command, overrides: Overrides) -> anyhow::Result<ExitCode> {
    match command {
        Command::Application(it) => run("application", USUAL, it, overrides, application::execute),
        Command::Applicationattempt(it) => run("applicationattempt", USUAL, it, overrides, attempt::execute),
        Command::Container(it) => run("container", USUAL, it, overrides, container::execute),
        Command::Node(it) => run("node", USUAL, it, overrides, node::execute),
        Command::Queue(it) => run("queue", OF_QUEUE, it, overrides, queue::execute),
        Command::Cluster(it) => run("cluster", USUAL, it, overrides, cluster::execute),
        Command::Rmadmin(it) => run("rmadmin", OF_RMADMIN, it, overrides, rmadmin::execute),
        Command::Logs(it) => crate::logs::execute(it.words, overrides),
        Command::Version(it) => version::execute(it.words),
        Command::Jar(it) => installation::run_jar(&it.words, &overrides),
        Command::Classpath(it) => installation::print_class_path(&it.words, &overrides),
    }
}

fn run<Args: clap::Args>(
    name: &'static str,
    habits: Habits,
    Words { words }: Words,
    overrides: Overrides,
    command: impl AsyncFnOnce(Args, &Session) -> anyhow::Result<Outcome>,
) -> anyhow::Result<ExitCode> {
    let mut parser = Parser::<Args>::new(name);
    let (args, common) = match parser.parse(words) {
        Ok(parsed) => parsed,
        Err(error) => return options::report(&error, habits.on_error),
    };
    let result = on_one_thread(async {
        let conf = overrides.then(common.overrides).load()?;
        let client = Client::new(&conf)?.answer_time_max(habits.answer_time_max);
        let session = Session { conf, client, out: Output { is_json: common.json } };
        Ok(ExitCode::from(match command(args, &session).await? {
            Outcome::Done => 0,
            Outcome::Refused => REFUSED,
            Outcome::Unasked => {
                tell(format!("{name} needs one of these options"));
                print(parser.help().trim_end())?;
                habits.when_unasked
            }
        }))
    });
    Ok(result.unwrap_or_else(|error| {
        tell(printable(&format!("{error:#}")));
        ExitCode::from(habits.on_error)
    }))
}

impl Session {
    fn refuse(&self, why: impl AsRef<str>) -> anyhow::Result<Outcome> {
        self.out.say(why)?;
        Ok(Outcome::Refused)
    }

    /// Hadoop's words for an id that is unknown, or whose application or attempt is. Other errors pass.
    fn refuse_unknown(
        &self,
        error: mohair_client::Error,
        noun: &str,
        id: impl ToString,
    ) -> anyhow::Result<Outcome> {
        let missing = match (error.exception(), noun) {
            (Some(Exception::ApplicationNotFound), "Application Attempt") => "Application for AppAttempt",
            (Some(Exception::ApplicationNotFound), "Container") => "Application for Container",
            (Some(Exception::AttemptNotFound), "Container") => "Application Attempt for Container",
            (
                Some(
                    Exception::ApplicationNotFound
                    | Exception::AttemptNotFound
                    | Exception::ContainerNotFound,
                ),
                _,
            ) => noun,
            _ => return Err(error.into()),
        };
        self.refuse(format!("{missing} with id '{}' doesn't exist in RM or Timeline Server.", id.to_string()))
    }
}

/// Hadoop takes a word that is no id for the name of a YARN service, and finds none.
fn refuse_name(error: mohair_model::InvalidId) -> Outcome {
    tell(printable(&error.to_string()));
    Outcome::Refused
}
