//! The options of `mohair load`.

use std::time::Duration;

use crate::context::parse_pair;

const EXAMPLES: &str = "\
The ResourceManager, Mohair's or Hadoop's, must have no nodes and no live applications. No configuration
directory is read, and no process is started: the nodes and containers are imaginary.

Examples:
  mohair load 127.0.0.1
  mohair load test-rm --nodes 10000 --containers 5000 --life 1h --duration 5m
  mohair load test-rm --rate 2000 --json -D yarn.resourcemanager.address=test-rm:18032";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The ResourceManager's host
    pub host: String,
    /// How many nodes to play
    #[arg(long, value_name = "N", default_value_t = 2000, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    pub nodes: u32,
    /// The size of each node
    #[arg(long, value_name = "NAME=AMOUNT,...", default_value = "memory-mb=128G,vcores=128")]
    pub node_resources: String,
    /// How many ApplicationMasters to play
    #[arg(long, value_name = "N", default_value_t = 200, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    pub masters: u32,
    /// How many containers each master keeps running or asked for
    #[arg(long, value_name = "N", default_value_t = 100)]
    pub containers: u32,
    /// The size of a container. Given several times, the masters take the sizes in turn
    #[arg(long, value_name = "NAME=AMOUNT,...", default_value = "memory-mb=1G,vcores=1")]
    pub resources: Vec<String>,
    /// The queue to submit to. Given several times, the masters take them in turn
    #[arg(long, default_value = "default")]
    pub queue: Vec<String>,
    /// How long a container runs
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = span)]
    pub life: Duration,
    /// The time from one of a master's calls to its next
    #[arg(long, value_name = "TIME", default_value = "100ms", value_parser = span)]
    pub interval: Duration,
    /// Ask for at most this many containers a second, all masters together
    #[arg(long, value_name = "N")]
    pub rate: Option<u32>,
    /// How long to run before measuring
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = span)]
    pub warm_up: Duration,
    /// How long to measure
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = span)]
    pub duration: Duration,
    /// Print the result as JSON
    #[arg(long)]
    pub json: bool,
    /// Set a key, such as the address of a port that is not Hadoop's usual one
    #[arg(short = 'D', value_name = "KEY=VALUE", value_parser = parse_pair)]
    pub pairs: Vec<(String, String)>,
}

fn span(text: &str) -> Result<Duration, &'static str> {
    let span = text.parse::<jiff::SignedDuration>().ok().filter(|span| span.as_hours() <= 24);
    span.and_then(|span| span.try_into().ok()).ok_or("write a time of up to a day, such as 250ms, 30s or 5m")
}
