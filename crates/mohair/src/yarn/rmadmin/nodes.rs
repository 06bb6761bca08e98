//! Decommissions and resizes nodes.

use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use mohair_client::Client;
use mohair_client::proto::*;
use mohair_model::{MEMORY, NodeId, ResourceTypes, Resources, Unit, VCORES, printable};
use mohair_wire::convert::required;
use mohair_wire::methods;
use serde_json::json;

use crate::context::tell;
use crate::yarn::java_text::id_or_absent;
use crate::yarn::session::{Outcome, Session};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// How long after the timeout this command waits before it forces the nodes out. The ResourceManager keeps
/// the same deadline, and should act on it first.
const GRACE_S: u64 = 5;
/// How often the nodes' reasons are printed. They count down the time left, so printing each change would
/// print them at every poll.
const REASONS_INTERVAL_S: u64 = 30;

pub async fn refresh(client: &Client, kind: DecommissionType, timeout_s: Option<i32>) -> anyhow::Result<()> {
    let request =
        RefreshNodesRequest { decommission_type: Some(kind.into()), decommission_timeout: timeout_s };
    client.call(methods::REFRESH_NODES, request).await?;
    Ok(())
}

/// Decommissions the excluded nodes gracefully. A timeout of -1 means no limit. With `follow`, it returns
/// when they have all left.
pub async fn drain(timeout_s: i32, follow: bool, session: &Session) -> anyhow::Result<Outcome> {
    let Session { client, out, .. } = session;
    refresh(client, DecommissionType::Graceful, Some(timeout_s)).await?;
    let start = Instant::now();
    let mut next_reasons_s = 0;
    let draining = loop {
        let draining =
            client.call(methods::CHECK_DECOMMISSIONING, Default::default()).await?.decommissioning_nodes;
        let draining: Vec<_> = draining.into_iter().map(|node| id_or_absent(&Some(node))).collect();
        let waited_s = start.elapsed().as_secs();
        if !draining.is_empty() && waited_s >= next_reasons_s {
            tell_reasons(client).await?;
            next_reasons_s = waited_s + REASONS_INTERVAL_S;
        }
        if !follow {
            break draining;
        }
        if draining.is_empty() {
            out.say(format!("Graceful decommissioning completed in {waited_s} seconds."))?;
            break draining;
        }
        if u64::try_from(timeout_s).is_ok_and(|timeout_s| waited_s >= timeout_s + GRACE_S) {
            out.say(format!(
                "Graceful decommissioning not completed in {timeout_s} seconds, issuing forceful decommissioning \
                 command."
            ))?;
            refresh(client, DecommissionType::Forceful, None).await?;
            break Vec::new();
        }
        out.say(format!("Nodes '{}' are still decommissioning.", draining.join(",")))?;
        tokio::time::sleep(POLL_INTERVAL).await;
    };
    out.show_json(json!({ "decommissioning": draining }))?;
    Ok(Outcome::Done)
}

/// Prints what each node still waits for. This goes to stderr, so that stdout stays as Hadoop's. Hadoop's
/// ResourceManager gives no reasons.
async fn tell_reasons(client: &Client) -> anyhow::Result<()> {
    let request = GetClusterNodesRequest { node_states: vec![NodeState::NsDecommissioning.into()] };
    let nodes = client.call(methods::GET_CLUSTER_NODES, request).await?.node_reports;
    for node in nodes.iter().filter(|node| !node.health_report().is_empty()) {
        tell(printable(&format!("{}: {}", id_or_absent(&node.node_id), node.health_report())));
    }
    Ok(())
}

/// Resizes a node, given `NODE MEMORY VCORES [TIMEOUT]` or `NODE NAME=AMOUNT,... [TIMEOUT]`.
pub async fn resize(words: &[String], client: &Client) -> anyhow::Result<()> {
    let (node, amounts, timeout) = match words {
        [node, amounts, timeout @ ..] if amounts.contains('=') && timeout.len() <= 1 => {
            (node, amounts.clone(), timeout)
        }
        [node, memory, vcores, timeout @ ..] => {
            (node, format!("memory-mb={memory},vcores={vcores}"), timeout)
        }
        _ => bail!(
            "write -updateNodeResource HOST:PORT MEMORY_MB VCORES, or HOST:PORT memory-mb=8192,vcores=4"
        ),
    };
    let id: NodeId = node.parse()?;
    let timeout = timeout.first().map_or("-1", |word| word);
    let timeout_s =
        timeout.parse().ok().with_context(|| format!("{timeout:?} is not a number of seconds"))?;

    let types = client.resource_types().await?;
    let nodes = client.nodes().await?;
    let node = nodes.into_iter().find(|node| required(&node.node_id).as_ref() == Ok(&id));
    let node = node.with_context(|| format!("node {id} is not in the cluster; `node -list` names them"))?;
    let size = with_amounts(node.capability.unwrap_or_default().known_amounts(&types), &amounts, &types)?;
    let option =
        ResourceOption { resource: Some(Resource::new(&size, &types)), over_commit_timeout: Some(timeout_s) };
    let change = NodeResourceMap { node_id: node.node_id, resource_option: Some(option) };
    client
        .call(methods::UPDATE_NODE_RESOURCE, UpdateNodeResourceRequest { node_resource_map: vec![change] })
        .await?;
    Ok(())
}

/// Sets the amounts that `text` names. They are in Hadoop's units, where `G` is 10^9 bytes and `Gi` is 2^30.
fn with_amounts(mut size: Resources, text: &str, types: &ResourceTypes) -> anyhow::Result<Resources> {
    for pair in text.split(',').map(str::trim) {
        let (name, amount) = pair.split_once('=').with_context(|| format!("{pair:?} is not NAME=AMOUNT"))?;
        let index = types.require(name.trim())?;
        let amount = amount.trim();
        let (digits, symbol) =
            amount.split_at(amount.find(|c: char| !c.is_ascii_digit()).unwrap_or(amount.len()));
        let unit = if symbol.is_empty() { Some(types[index].unit()) } else { Unit::parse(symbol) };
        let (number, unit) = digits.parse().ok().zip(unit).with_context(|| {
            format!(
                "{amount:?} is not an amount of {name}; write a whole number, alone or with one of {}",
                Unit::SYMBOLS
            )
        })?;
        // On the wire, a zero cannot be told from a type that was not named.
        ensure!(
            number > 0 || matches!(index, MEMORY | VCORES) || size.get(index) == 0,
            "a node cannot give up all of its {name} while it runs; change its settings and restart it"
        );
        size.set(index, types[index].amount(number, unit));
    }
    Ok(size)
}
