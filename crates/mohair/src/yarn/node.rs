//! `yarn node`: lists and shows nodes.

use mohair_client::proto::*;
use mohair_model::NodeId;
use mohair_wire::convert::required;
use mohair_wire::methods;
use serde_json::{Value, json};

use super::java_text::{self, id_or_absent, id_text, unprefixed};
use super::options::items;
use super::output::{FieldList, Table, cell};
use super::session::{Outcome, Session};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// List the running nodes
    #[arg(long, group = "action")]
    list: bool,
    /// With -list: in whatever state
    #[arg(long, aliases = ["All", "ALL"])]
    all: bool,
    /// With -list: in these states, such as UNHEALTHY,LOST
    #[arg(long, num_args = 1.., value_delimiter = ',')]
    states: Option<Vec<String>>,
    /// With -list: also their resources and labels
    #[arg(long = "showDetails")]
    details: bool,
    /// Show one node
    #[arg(long, group = "action", value_name = "HOST:PORT")]
    status: Option<NodeId>,
}

pub async fn execute(args: Args, session: &Session) -> anyhow::Result<Outcome> {
    match args {
        Args { list: true, .. } => list(&args, session).await,
        Args { status: Some(id), .. } => status(&id, session).await,
        _ => Ok(Outcome::NoAction),
    }
}

/// Returns the states to list, where an empty list means every state. The error is the word that names no
/// state.
fn wanted_states(args: &Args) -> Result<Vec<i32>, &str> {
    let read = |word| {
        NodeState::from_str_name(&format!("NS_{}", str::to_uppercase(word))).map(i32::from).ok_or(word)
    };
    match &args.states {
        _ if args.all => Ok(Vec::new()),
        Some(words) => items(words).map(read).collect(),
        None => Ok(vec![NodeState::NsRunning.into()]),
    }
}

async fn list(args: &Args, session: &Session) -> anyhow::Result<Outcome> {
    let request = match wanted_states(args) {
        Ok(node_states) => GetClusterNodesRequest { node_states },
        Err(word) => {
            session.out.say(format!("The node state {word} is invalid."))?;
            let states = (1..).map_while(|number| NodeState::try_from(number).ok());
            let valid = states.map(|state| unprefixed(state.as_str_name())).collect::<Vec<_>>().join(",");
            return session.refuse(format!("The valid node state can be one of the following: {valid}."));
        }
    };
    let nodes = session.client.call(methods::GET_CLUSTER_NODES, request).await?.node_reports;
    let mut table = Table::new(
        format!("Total Nodes:{}", nodes.len()),
        [
            ("Node-Id", 16),
            ("Node-State", 15),
            ("Node-Http-Address", 17),
            ("Number-of-Running-Containers", 28),
        ],
    );
    for node in &nodes {
        table.row([&id_or_absent(&node.node_id), &state(node), &node.http_address(), &node.num_containers()]);
        if args.details {
            let amounts =
                |size: &Option<Resource>| size.as_ref().map(java_text::resource).unwrap_or_default();
            let details = FieldList::new("\nDetailed Node Information :")
                .field("Configured Resources", amounts(&node.capability))
                .field("Allocated Resources", amounts(&node.used));
            table.text += &with_utilization(details, node).field("Node-Labels", labels(node)).0;
        }
    }
    session.out.show(&table.text, nodes.iter().map(to_json).collect())?;
    Ok(Outcome::Done)
}

async fn status(id: &NodeId, session: &Session) -> anyhow::Result<Outcome> {
    let nodes = session.client.nodes().await?;
    let Some(node) = nodes.iter().find(|node| required(&node.node_id).as_ref() == Ok(id)) else {
        session.out.say(format!("Could not find the node report for node id : {id}"))?;
        session.out.show_json(Value::Null)?;
        return Ok(Outcome::Done);
    };
    let [used, capacity] = [&node.used, &node.capability].map(|size| size.clone().unwrap_or_default());
    let checked = node.last_health_report_time();
    let pattern = format!("%a %d/%b/%y %I:%M:%S:{:02}%Z", checked.rem_euclid(1000));
    let report = FieldList::new("Node Report : ")
        .field("Node-Id", id)
        .field("Rack", node.rack_name())
        .field("Node-State", state(node))
        .field("Node-Http-Address", node.http_address())
        .field("Last-Health-Update", java_text::local_time(checked, &pattern))
        .lines("Health-Report", node.health_report())
        .field("Containers", node.num_containers())
        .field("Memory-Used", format!("{}MB", used.memory()))
        .field("Memory-Capacity", format!("{}MB", capacity.memory()))
        .field("CPU-Used", format!("{} vcores", used.virtual_cores()))
        .field("CPU-Capacity", format!("{} vcores", capacity.virtual_cores()))
        .field("Node-Labels", labels(node))
        .lines("Node Attributes", &attributes(node));
    session.out.show(&(with_utilization(report, node).0 + "\n"), to_json(node))?;
    Ok(Outcome::Done)
}

fn with_utilization(report: FieldList, node: &NodeReport) -> FieldList {
    let text = |used: ResourceUtilization| {
        format!("PMem:{} MB, VMem:{} MB, VCores:{}", used.pmem(), used.vmem(), java_text::float(used.cpu()))
    };
    report.field("Resource Utilization by Node", node.node_utilization.map(text).unwrap_or_default()).field(
        "Resource Utilization by Containers",
        node.containers_utilization.map(text).unwrap_or_default(),
    )
}

fn state(node: &NodeReport) -> &'static str {
    unprefixed(node.node_state().as_str_name())
}

fn labels(node: &NodeReport) -> String {
    node.node_labels.join(",")
}

/// Lists a node's attributes, which only Hadoop's nodes have.
fn attributes(node: &NodeReport) -> String {
    let line = |attribute: &NodeAttribute| {
        let key = &attribute.attribute_key;
        cell(format!(
            "{}/{}(STRING)={}",
            key.attribute_prefix(),
            key.attribute_name,
            attribute.attribute_value()
        ))
    };
    node.node_attributes.iter().map(line).collect::<Vec<_>>().join(&format!("\n\t{:18}", ""))
}

fn to_json(node: &NodeReport) -> Value {
    let utilization = |used: ResourceUtilization| json!({ "memoryMB": used.pmem(), "virtualMemoryMB": used.vmem(), "cores": used.cpu() });
    json!({
        "id": id_text(&node.node_id),
        "state": state(node),
        "rack": node.rack_name,
        "nodeHttpAddress": node.http_address,
        "nodeLabels": node.node_labels,
        "healthReport": node.health_report(),
        "lastHealthUpdate": node.last_health_report_time(),
        "runningContainers": node.num_containers(),
        "capacity": java_text::resource_json(&node.capability),
        "allocated": java_text::resource_json(&node.used),
        "nodeUtilization": node.node_utilization.map(utilization),
        "containersUtilization": node.containers_utilization.map(utilization),
        "enforcement": node.enforcement.as_ref().map(|enforcement| json!({ "summary": enforcement.summary, "shortfall": enforcement.shortfall })),
    })
}
