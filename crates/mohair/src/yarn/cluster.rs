//! `yarn cluster`: lists the nodes' labels and attributes.

use mohair_client::proto::{NodeAttributeInfo, NodeLabel};
use mohair_wire::methods;
use serde_json::json;

use super::output::cell;
use super::session::{Outcome, Session};

#[derive(Debug, clap::Args)]
#[group(multiple = false)]
pub struct Args {
    /// List the node labels
    #[arg(long = "list-node-labels", visible_alias = "lnl")]
    labels: bool,
    /// List the node attributes. Only Hadoop's ResourceManager has any
    #[arg(long = "list-node-attributes", visible_alias = "lna")]
    attributes: bool,
}

pub async fn execute(args: Args, Session { client, out, .. }: &Session) -> anyhow::Result<Outcome> {
    if args.labels {
        let labels = client.call(methods::GET_CLUSTER_LABELS, Default::default()).await?.node_labels;
        let text =
            |label: &NodeLabel| format!("<{}:exclusivity={}>", cell(label.name()), label.is_exclusive());
        out.show(
            &format!("Node Labels: {}", labels.iter().map(text).collect::<Vec<_>>().join(",")),
            labels
                .iter()
                .map(|label| json!({ "name": label.name(), "exclusive": label.is_exclusive() }))
                .collect(),
        )?;
    } else if args.attributes {
        let attributes =
            client.call(methods::GET_CLUSTER_ATTRIBUTES, Default::default()).await?.node_attributes;
        let name = |attribute: &NodeAttributeInfo| {
            format!(
                "{}/{}",
                attribute.attribute_key.attribute_prefix(),
                attribute.attribute_key.attribute_name
            )
        };
        let lines: String =
            attributes.iter().map(|attribute| format!("{}(STRING)\n", cell(name(attribute)))).collect();
        out.show(&lines, attributes.iter().map(name).collect())?;
    } else {
        return Ok(Outcome::NoAction);
    }
    Ok(Outcome::Done)
}
