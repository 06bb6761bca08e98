//! `yarn rmadmin`: the administrator's commands to the ResourceManager.

mod labels;
mod nodes;
mod roles;

use mohair_client::proto::*;
use mohair_wire::methods;
use serde_json::json;

use self::roles::HaRequest;
use super::session::{Outcome, Session};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Read the queue files again. A bad file changes nothing
    #[arg(long = "refreshQueues", group = "action")]
    queues: bool,
    /// Read the include and exclude files again, and take excluded nodes out at once
    #[arg(long = "refreshNodes", group = "action")]
    nodes: bool,
    /// With -refreshNodes: let their work finish first, for at most this long
    #[arg(long = "graceful", visible_alias = "g", value_name = "SECONDS", requires_all = ["nodes", "tracking"])]
    #[arg(num_args = 0..=1, default_missing_value = "-1", allow_negative_numbers = true)]
    #[arg(value_parser = clap::value_parser!(i32).range(-1..))]
    drain_s: Option<i32>,
    /// With -graceful: wait here until the nodes have left
    #[arg(long = "client", group = "tracking", requires = "drain_s")]
    follow: bool,
    /// With -graceful: return at once
    #[arg(long, group = "tracking", requires = "drain_s")]
    server: bool,
    /// Resize a node: HOST:PORT MEMORY_MB VCORES, or HOST:PORT memory-mb=8Gi,vcores=4
    #[arg(long = "updateNodeResource", group = "action", value_name = "WORD", num_args = 2..=4)]
    #[arg(allow_negative_numbers = true)]
    resize: Option<Vec<String>>,
    /// Add labels, written as "gpu,ssd(exclusive=false)"
    #[arg(long = "addToClusterNodeLabels", group = "action", value_name = "LABELS")]
    add_labels: Option<String>,
    /// Remove labels, from their nodes too
    #[arg(long = "removeFromClusterNodeLabels", group = "action", value_name = "LABELS")]
    remove_labels: Option<String>,
    /// Label nodes, written as "host1=gpu host2:45454=ssd". A node alone loses its label
    #[arg(long = "replaceLabelsOnNode", group = "action", value_name = "NODES")]
    replace_labels: Option<String>,
    /// With -replaceLabelsOnNode: change nothing if a node is unknown
    #[arg(long = "failOnUnknownNodes", requires = "replace_labels")]
    nodes_must_exist: bool,
    /// Print the groups of these users, or your own
    #[arg(long = "getGroups", group = "action", value_name = "USER", num_args = 0..)]
    groups_of: Option<Vec<String>>,
    /// Look users' groups up afresh
    #[arg(long = "refreshUserToGroupsMappings", group = "action")]
    groups: bool,
    /// Read yarn.admin.acl again
    #[arg(long = "refreshAdminAcls", group = "action")]
    administrators: bool,
    /// Read yarn.cluster.max-application-priority again
    #[arg(long = "refreshClusterMaxPriority", group = "action")]
    priority_max: bool,
    /// Read the proxy users again. Only Hadoop's ResourceManager has them
    #[arg(long = "refreshSuperUserGroupsConfiguration", group = "action")]
    proxy_users: bool,
    /// Read hadoop-policy.xml again. Only Hadoop's ResourceManager has it
    #[arg(long = "refreshServiceAcl", group = "action")]
    service_acls: bool,
    /// Read dynamic-resources.xml again. Only Hadoop's ResourceManager has it
    #[arg(long = "refreshNodesResources", group = "action")]
    node_resources: bool,
    /// Print "active" or "standby". With failover, name the ResourceManager by its id
    #[arg(long = "getServiceState", group = "action", value_name = "ID")]
    state_of: Option<Option<String>>,
    /// Print the address and the state of every ResourceManager of a failover group
    #[arg(long = "getAllServiceState", group = "action")]
    all_states: bool,
    /// Exit 0 if the ResourceManager serves, or as a standby could take over
    #[arg(long = "checkHealth", group = "action", value_name = "ID")]
    health_of: Option<Option<String>>,
    /// Make the ResourceManager ID active
    #[arg(long = "transitionToActive", groups = ["action", "transition"])]
    to_active: bool,
    /// Make the ResourceManager ID a standby
    #[arg(long = "transitionToStandby", groups = ["action", "transition"])]
    to_standby: bool,
    /// With a transition: make it although failover is automatic
    #[arg(long = "forcemanual", requires = "transition")]
    is_manual: bool,
    /// With -transitionToActive: have the active one stand down first
    #[arg(long = "forceactive", requires = "to_active")]
    force_active: bool,
    /// With a transition: one of yarn.resourcemanager.ha.rm-ids
    #[arg(requires = "transition")]
    id: Option<String>,
}

pub async fn execute(args: Args, session: &Session) -> anyhow::Result<Outcome> {
    let client = &session.client;
    match args {
        Args { groups_of: Some(users), .. } => return print_groups(users, session).await,
        Args { state_of: Some(id), .. } => return roles::execute(HaRequest::State, id, session).await,
        Args { health_of: Some(id), .. } => return roles::execute(HaRequest::Health, id, session).await,
        Args { all_states: true, .. } => return roles::print_all(session).await,
        Args { to_active: true, is_manual, force_active, id, .. } => {
            return roles::execute(HaRequest::Active { is_manual, force_active }, id, session).await;
        }
        Args { to_standby: true, is_manual, id, .. } => {
            return roles::execute(HaRequest::Standby { is_manual }, id, session).await;
        }
        Args { queues: true, .. } => client.refresh_queues().await?,
        Args { drain_s: Some(seconds), follow, .. } => return nodes::drain(seconds, follow, session).await,
        Args { nodes: true, .. } => nodes::refresh(client, DecommissionType::Normal, None).await?,
        Args { resize: Some(words), .. } => nodes::resize(&words, client).await?,
        Args { add_labels: Some(text), .. } => {
            let request = AddToClusterNodeLabelsRequest { node_labels: labels::definitions(&text)? };
            client.call(methods::ADD_LABELS, request).await?;
        }
        Args { remove_labels: Some(text), .. } => {
            let request = RemoveFromClusterNodeLabelsRequest { node_labels: labels::names(&text)? };
            client.call(methods::REMOVE_LABELS, request).await?;
        }
        Args { replace_labels: Some(text), nodes_must_exist, .. } => {
            let request = ReplaceLabelsOnNodeRequest {
                node_to_labels: labels::assignments(&text)?,
                fail_on_unknown_nodes: Some(nodes_must_exist),
            };
            client.call(methods::REPLACE_LABELS, request).await?;
        }
        Args { groups: true, .. } => refresh(methods::REFRESH_GROUPS, session).await?,
        Args { administrators: true, .. } => refresh(methods::REFRESH_ADMINISTRATORS, session).await?,
        Args { priority_max: true, .. } => refresh(methods::REFRESH_PRIORITY_MAX, session).await?,
        Args { proxy_users: true, .. } => refresh(methods::REFRESH_PROXY_USERS, session).await?,
        Args { service_acls: true, .. } => refresh(methods::REFRESH_SERVICE_ACLS, session).await?,
        Args { node_resources: true, .. } => refresh(methods::REFRESH_NODE_RESOURCES, session).await?,
        _ => return Ok(Outcome::NoAction),
    }
    session.out.show_json(json!({}))?;
    Ok(Outcome::Done)
}

/// Sends a call whose request and reply are both empty.
async fn refresh<Request: prost::Message + Default, Response: prost::Message + Default>(
    method: &mohair_wire::Method<Request, Response>,
    session: &Session,
) -> Result<(), mohair_client::Error> {
    session.client.call(method, Request::default()).await.map(drop)
}

async fn print_groups(mut users: Vec<String>, session: &Session) -> anyhow::Result<Outcome> {
    if users.is_empty() {
        users.push(session.client.user().to_owned());
    }
    let mut lines = Vec::new();
    let mut by_user = json!({});
    for user in users {
        let request = GetGroupsForUserRequest { user: user.clone() };
        let groups = session.client.call(methods::GET_GROUPS, request).await?.groups;
        lines.push(groups.iter().fold(format!("{user} :"), |line, group| format!("{line} {group}")));
        by_user[user] = groups.into();
    }
    session.out.show(&lines.join("\n"), by_user)?;
    Ok(Outcome::Done)
}
