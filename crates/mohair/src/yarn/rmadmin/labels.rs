//! Node labels, as administrators write them.

use anyhow::{Context, bail, ensure};
use mohair_client::proto::{NodeIdToLabels, NodeLabel};
use mohair_model::NodeId;

/// Parses a list such as `gpu,ssd`.
pub fn names(text: &str) -> anyhow::Result<Vec<String>> {
    let names: Vec<_> =
        text.split(',').map(str::trim).filter(|name| !name.is_empty()).map(str::to_owned).collect();
    ensure!(!names.is_empty(), "no label is named; write them as gpu,ssd");
    Ok(names)
}

/// Parses a list such as `gpu(exclusive=false),ssd`.
pub fn definitions(text: &str) -> anyhow::Result<Vec<NodeLabel>> {
    let define = |entry: &String| {
        let (name, property) = entry.split_at(entry.find(['(', ')']).unwrap_or(entry.len()));
        let is_exclusive = match &*property.replace(char::is_whitespace, "") {
            "" | "()" | "(exclusive=true)" => true,
            "(exclusive=false)" => false,
            _ => bail!("{entry:?} is not a label; write NAME, NAME(exclusive=true) or NAME(exclusive=false)"),
        };
        Ok(NodeLabel { name: Some(name.trim().to_owned()), is_exclusive: Some(is_exclusive) })
    };
    names(text)?.iter().map(define).collect()
}

/// Parses a list such as `host1=gpu host2:45454=ssd host3`. A host without a port stands for all its nodes,
/// and an entry without a label removes the node's label.
pub fn assignments(text: &str) -> anyhow::Result<Vec<NodeIdToLabels>> {
    let assign = |entry: &str| {
        let (node, labels) = entry.split_once(['=', ',']).unwrap_or((entry, ""));
        let id = if node.contains(':') { node.parse() } else { format!("{node}:0").parse() };
        let id: NodeId =
            id.ok().with_context(|| format!("{entry:?} names no node; write HOST[:PORT]=LABEL"))?;
        let node_labels = names(labels).unwrap_or_default();
        ensure!(node_labels.len() <= 1, "{entry:?} gives a node more than one label");
        Ok(NodeIdToLabels { node_id: Some((&id).into()), node_labels })
    };
    let entries = text.split_whitespace().filter(|entry| !entry.starts_with('#'));
    let assignments: Vec<_> = entries.map(assign).collect::<anyhow::Result<_>>()?;
    ensure!(!assignments.is_empty(), "no node is named; write \"host1=gpu host2:45454=ssd\"");
    Ok(assignments)
}
