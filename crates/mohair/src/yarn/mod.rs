//! Hadoop's `yarn` command. Scripts parse it, so its options, output and exit codes are Hadoop's own.
//!
//! A subcommand's arguments are parsed a second time by `options`, since Hadoop's long options have one dash.
//! The subcommand then gets a `Session`, and prints through `output`.

mod application;
mod attempt;
mod cluster;
mod container;
mod help;
mod installation;
pub mod java_text;
pub mod logs;
mod node;
mod options;
pub mod output;
mod queue;
mod rmadmin;
mod session;
mod version;

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use mohair_client::Client;
use mohair_model::printable;

use self::options::{Parser, REFUSED, THROWN};
use self::output::Output;
use self::session::{Outcome, Session};
use crate::context::{CALL_TIMEOUT, Overrides, on_one_thread, print, tell};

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

/// A subcommand's arguments, left for a second parse since Hadoop's long options have one dash.
#[derive(Debug, clap::Args)]
#[command(disable_help_flag = true)]
pub struct Words {
    /// -help lists them
    #[arg(trailing_var_arg = true, allow_hyphen_values = true, value_name = "OPTIONS")]
    words: Vec<OsString>,
}

/// The exit codes and the timeout, in which Hadoop's commands differ from each other.
#[derive(Clone, Copy)]
struct Conventions {
    error_code: u8,
    no_action_code: u8,
    timeout: Duration,
}

const DEFAULT: Conventions = Conventions { error_code: THROWN, no_action_code: 0, timeout: CALL_TIMEOUT };
const QUEUE: Conventions = Conventions { no_action_code: REFUSED, ..DEFAULT };
/// Hadoop's ResourceManager can take long to reload many queues.
const RMADMIN: Conventions = Conventions { error_code: REFUSED, timeout: Duration::from_secs(30), ..QUEUE };

pub fn execute(command: Command, overrides: Overrides) -> anyhow::Result<ExitCode> {
    match command {
        Command::Application(arguments) => {
            run("application", DEFAULT, arguments, overrides, application::execute)
        }
        Command::Applicationattempt(arguments) => {
            run("applicationattempt", DEFAULT, arguments, overrides, attempt::execute)
        }
        Command::Container(arguments) => run("container", DEFAULT, arguments, overrides, container::execute),
        Command::Node(arguments) => run("node", DEFAULT, arguments, overrides, node::execute),
        Command::Queue(arguments) => run("queue", QUEUE, arguments, overrides, queue::execute),
        Command::Cluster(arguments) => run("cluster", DEFAULT, arguments, overrides, cluster::execute),
        Command::Rmadmin(arguments) => run("rmadmin", RMADMIN, arguments, overrides, rmadmin::execute),
        Command::Logs(arguments) => logs::execute(arguments.words, overrides),
        Command::Version(arguments) => version::execute(arguments.words),
        Command::Jar(arguments) => installation::run_jar(&arguments.words, &overrides),
        Command::Classpath(arguments) => installation::print_class_path(&arguments.words, &overrides),
    }
}

fn run<Args: clap::Args>(
    name: &'static str,
    conventions: Conventions,
    Words { words }: Words,
    overrides: Overrides,
    command: impl AsyncFnOnce(Args, &Session) -> anyhow::Result<Outcome>,
) -> anyhow::Result<ExitCode> {
    let mut parser = Parser::<Args>::new(name);
    let (args, common) = match parser.parse(words) {
        Ok(parsed) => parsed,
        Err(error) => return options::report(&error, conventions.error_code),
    };
    let result = on_one_thread(async {
        let conf = overrides.then(common.overrides).load()?;
        let client = Client::new(&conf)?.answer_time_max(conventions.timeout);
        let session = Session { conf, client, out: Output { is_json: common.json } };
        Ok(ExitCode::from(match command(args, &session).await? {
            Outcome::Done => 0,
            Outcome::Refused => REFUSED,
            Outcome::NoAction => {
                tell(format!("{name} needs one of these options"));
                print(parser.help().trim_end())?;
                conventions.no_action_code
            }
        }))
    });
    Ok(result.unwrap_or_else(|error| {
        tell(printable(&format!("{error:#}")));
        ExitCode::from(conventions.error_code)
    }))
}

/// Returns a command with its real options, which the first parse sees only as words, or `None` if it is not
/// one of Hadoop's.
pub fn with_options(command: &str) -> Option<clap::Command> {
    let passed_on = |name, usage| {
        clap::Command::new(name).override_usage(format!("mohair {usage}")).after_help(help::examples(name))
    };
    Some(match command {
        "application" => Parser::<application::Args>::new("application").into_command(),
        "applicationattempt" => Parser::<attempt::Args>::new("applicationattempt").into_command(),
        "container" => Parser::<container::Args>::new("container").into_command(),
        "node" => Parser::<node::Args>::new("node").into_command(),
        "queue" => Parser::<queue::Args>::new("queue").into_command(),
        "logs" => Parser::<logs::Args>::new("logs").into_command(),
        "cluster" => Parser::<cluster::Args>::new("cluster").into_command(),
        "rmadmin" => Parser::<rmadmin::Args>::new("rmadmin").into_command(),
        "version" => Parser::<version::Args>::new("version").into_command(),
        "jar" => passed_on("jar", help::JAR_USAGE),
        "classpath" => passed_on("classpath", help::CLASSPATH_USAGE),
        _ => return None,
    })
}
