//! `mohair up`: a local cluster in the foreground.

use std::path::PathBuf;
use std::process::ExitCode;

use mohair_conf::{Conf, resource_types};

use crate::context::{Overrides, print};
use crate::local::{ClusterDir, ClusterSpec, LocalCluster};
use crate::logging;
use crate::signals::StopSignals;

const EXAMPLES: &str = "\
Examples:
  mohair up
  mohair up --dir ~/cluster --nodes 2 --node-resources memory-mb=8192,vcores=4";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Where to keep the clients' settings, working files and logs [default: a temporary folder]
    #[arg(long)]
    dir: Option<PathBuf>,
    /// How many nodes to start
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=256))]
    nodes: u16,
    /// The size of each node, such as memory-mb=8192,vcores=4 [default: from the machine]
    #[arg(long, value_name = "NAME=AMOUNT,...")]
    node_resources: Vec<String>,
    #[command(flatten)]
    log: logging::Options,
    #[command(flatten)]
    overrides: Overrides,
}

pub async fn execute(args: Args, overrides: Overrides) -> anyhow::Result<ExitCode> {
    args.log.start()?;
    let overrides = overrides.then(args.overrides);
    let mut signals = StopSignals::listen()?;
    let dir = args.dir.as_deref().map_or_else(ClusterDir::temporary, ClusterDir::kept)?;
    let conf_dir = dir.conf_dir();
    // Queue files put beside the clients' settings are used, unless the environment names others.
    let source = overrides.dir().or(args.dir.is_some().then(|| conf_dir.clone()));
    let spec =
        ClusterSpec { nodes: args.nodes, node_resources: args.node_resources.join(","), writes_conf: true };
    let conf = spec.adapt(Conf::load(source.as_deref(), &overrides.pairs)?)?;
    logging::review(&conf)?;
    let types = resource_types(&conf)?;

    let mut cluster = LocalCluster::start(conf, &spec, dir).await?;
    let size = cluster.nodes().first().map(|node| types.describe(node.size())).unwrap_or_default();
    let nodes = if args.nodes == 1 {
        format!("1 node of {size}")
    } else {
        format!("{} nodes, each of {size}", args.nodes)
    };
    let variable =
        if std::env::var_os("YARN_CONF_DIR").is_some() { "YARN_CONF_DIR" } else { "HADOOP_CONF_DIR" };
    let pages = cluster
        .web_address()
        .map(|address| format!(" Its pages are at http://{address}/"))
        .unwrap_or_default();
    let announced = print(format!(
        "Mohair is up, with {nodes}. To use it from another terminal:\n\n    \
         export {variable}={}\n    \
         mohair run -n 2 -- uname -n\n\n\
         spark-submit --master yarn finds it the same way.{pages}\n\
         Ctrl-C stops it.",
        shell_quoted(&conf_dir.to_string_lossy())
    ));
    let result = match announced {
        Err(error) => Err(error.into()),
        Ok(()) => tokio::select! {
            signal = signals.next() => {
                tracing::info!("stopping on {signal}");
                Ok(ExitCode::SUCCESS)
            }
            crash = cluster.crashed() => Err(crash.into()),
        },
    };
    cluster.shutdown().await;
    result
}

fn shell_quoted(text: &str) -> String {
    if text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c)) {
        return text.to_owned();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}
