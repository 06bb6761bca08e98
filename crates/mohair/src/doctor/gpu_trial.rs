//! `mohair doctor --gpus`: this machine's GPUs, from discovery to what a container sees of them.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use mohair_client::{Client, Event, Job};
use mohair_conf::Conf;
use mohair_model::{GPU, MILLI, printable};
use mohair_node::{Card, GpuReport};

use crate::context::print;
use crate::local::{ClusterDir, ClusterSpec, LocalCluster};

pub async fn execute(conf: Conf, image: Option<String>) -> anyhow::Result<ExitCode> {
    // Setting any key of the GPU plugin makes a local cluster look for GPUs, and say why if it finds none.
    let conf = conf.with_fallback("yarn.nodemanager.resource-plugins.gpu.allowed-gpu-devices", "auto");
    let cluster = LocalCluster::start(
        ClusterSpec::EMBEDDED.adapt(conf)?,
        &ClusterSpec::EMBEDDED,
        ClusterDir::temporary()?,
    )
    .await?;
    let result = check_gpus(&cluster, image.as_deref()).await;
    cluster.shutdown().await;
    result.map(|()| ExitCode::SUCCESS)
}

async fn check_gpus(cluster: &LocalCluster, image: Option<&str>) -> anyhow::Result<()> {
    let report = cluster.nodes().iter().find_map(|node| node.gpus());
    let GpuReport { cards, complaint, .. } =
        report.with_context(|| format!("yarn.nodemanager.resource-plugins does not list {GPU}"))?;
    for (card, _) in &cards {
        let state =
            card.fault.clone().unwrap_or_else(|| format!("minor number {}", card.minor.unwrap_or_default()));
        print(printable(&format!(
            "{:<9}{card}: {state}",
            if card.fault.is_some() { "left out" } else { "found" }
        )))?;
    }
    let usable: Vec<&Card> = cards.iter().map(|(card, _)| card).filter(|card| card.fault.is_none()).collect();
    ensure!(!usable.is_empty(), "{}", complaint.unwrap_or_default());
    for card in usable.iter().filter(|card| card.is_persistent == Some(false)) {
        print(printable(&format!(
            "warning  {card} is not in persistence mode, so the driver sets it up afresh for every check and \
             every job. Start nvidia-persistenced, or run `nvidia-smi -pm 1`"
        )))?;
    }

    let key = "yarn.nodemanager.resource-plugins.gpu.path-to-discovery-executables";
    let configured = cluster.conf().optional::<PathBuf>(key)?.map(|path| path.value);
    let program =
        mohair_node::find_nvidia_smi(configured.as_deref()).context("there is no nvidia-smi to run")?;
    let client = Client::new(cluster.conf())?;
    let bare = [(1, None), (0, None)].into_iter();
    for (granted, image) in bare.chain(image.map(|image| (1, Some(image)))) {
        let program = if image.is_some() { "nvidia-smi".into() } else { program.clone().into() };
        let output = list_gpus(&client, program, granted, image).await?;
        let seen: Vec<&str> = output.lines().filter(|line| line.starts_with("GPU ")).collect();
        let subject =
            format!("a container {}with {granted} GPU", if image.is_some() { "in Docker " } else { "" });
        if seen.len() != granted {
            let cause = cluster.shortfall().map(|text| format!(". This node {text}")).unwrap_or_default();
            bail!("{subject} sees {}{cause}. nvidia-smi -L said:\n{}", seen.len(), output.trim_end());
        }
        print(printable(&format!("ok       {subject} sees {}", seen.first().unwrap_or(&"none"))))?;
    }
    Ok(print("\nGPUs are found, granted and isolated here.")?)
}

/// Returns what `nvidia-smi -L` prints in a container. Its exit code is ignored, since it is an error when it
/// sees no GPU.
async fn list_gpus(
    client: &Client,
    program: OsString,
    granted: usize,
    image: Option<&str>,
) -> anyhow::Result<String> {
    let mut job = Job { types: client.resource_types().await?, ..Job::new([program, "-L".into()]) };
    job.size.set(job.types.require(GPU)?, granted as i64 * MILLI);
    if let Some(image) = image {
        job.use_docker_image(image);
    }
    let application = job.submit_attached(client).await?;
    let (sender, mut events) = tokio::sync::mpsc::channel(16);
    let collect = async {
        let mut output = String::new();
        while let Some(event) = events.recv().await {
            if let Event::Output { bytes, .. } = event {
                output.push_str(&String::from_utf8_lossy(&bytes));
            }
        }
        output
    };
    let (outcome, output) = tokio::join!(job.run(client, application, sender), collect);
    match outcome?.first_failure {
        Some((_, exit)) if exit.cause != mohair_model::ExitCause::Exited => bail!("{}", exit.diagnostics),
        _ => Ok(output),
    }
}
