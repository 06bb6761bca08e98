//! `/cluster/nodes`: the map and the list.

use std::collections::BTreeMap;

use askama::Template;
use mohair_model::Count;
use mohair_web::{Error, segment};

use super::badge::Badge;
use super::layout::{Layout, render};
use super::list::{ListQuery, Pager};
use super::map::Map;
use super::widgets::{self};
use crate::access::{Answer, Call};
use mohair_stats::{Cluster, Node, show};

/// The map has a block of ten by ten for each page.
pub const ROWS: usize = 100;
/// The states in the order of the list, so that nodes which need attention come first. Only Hadoop has the
/// last.
const STATES: [&str; 9] = [
    "Lost",
    "Unhealthy",
    "Suspect",
    "Set aside",
    "Decommissioning",
    "Running",
    "Decommissioned",
    "Shutdown",
    "Rebooted",
];

#[derive(Template)]
#[template(path = "nodes.html")]
struct Page<'a> {
    cluster: &'a Cluster,
    query: &'a ListQuery,
    state: Option<&'a str>,
    /// How many of the nodes that were searched for are in each state, by its place in [`STATES`].
    counts: BTreeMap<usize, usize>,
    map: Map<'a>,
    pager: &'a Pager,
    nodes: &'a [&'a Node],
}

fn slug(state: &str) -> String {
    state.to_lowercase().replace(' ', "-")
}

fn rank(node: &Node) -> usize {
    let word = Badge::of_node(node).word;
    STATES.iter().position(|&state| state == word).unwrap_or(0)
}

pub async fn page(call: Call) -> Answer {
    let state = call.request.path_param("state");
    let wanted = STATES.iter().position(|known| slug(known).eq_ignore_ascii_case(state));
    if wanted.is_none() && !state.is_empty() {
        let known = STATES.map(slug).join(", ");
        return Err(Error::not_found(format!("{state:?} is not a state of nodes; write one of {known}")));
    }
    let path = wanted.map_or_else(String::new, |index| format!("/{}", slug(STATES[index])));
    let query = ListQuery::of(&call.request, format!("/cluster/nodes{path}"), &["q", "rack", "sort"])?;
    let snapshot = call.snapshot().await?;
    let draw = move |layout: Layout| {
        let mut found = Vec::new();
        let mut counts = BTreeMap::from_iter(wanted.map(|index| (index, 0)));
        for node in snapshot.nodes.iter().filter(|node| is_found(node, &query)) {
            let rank = rank(node);
            *counts.entry(rank).or_default() += 1;
            found.extend(wanted.is_none_or(|index| index == rank).then_some(node));
        }
        sort(&mut found, query.get("sort"));
        let pager = &query.pager(found.len(), ROWS);
        let cluster = &snapshot.cluster;
        let map = Map::new(&found, &query, pager.page);
        let state = wanted.map(|index| STATES[index]);
        let nodes = pager.of(&found);
        layout.show("Nodes", true, Page { cluster, query: &query, state, counts, map, pager, nodes })
    };
    render(&call, draw).await
}

fn is_found(node: &Node, query: &ListQuery) -> bool {
    let enforces = node.enforces.as_deref().unwrap_or_default();
    [&*node.rack, ""].contains(&query.get("rack"))
        && query.finds([&*node.id, &node.rack, &node.label, enforces])
}

fn sort(nodes: &mut [&Node], resource: &str) {
    let share = |node: &Node| Some(node.load.get(resource)?.charged / node.capacity.get(resource)?);
    // The key is an integer so that it can be sorted, and negative so that the fullest node comes first.
    let emptiness = |node: &Node| share(node).map_or(0, |share| (-1e6 * share) as i64);
    nodes.sort_by_cached_key(|node| (emptiness(node), rank(node)));
}

/// Shortens what a node enforces to a text such as `memory, CPU shares by cgroup v2`, which leaves out the
/// cgroups' paths and names each mechanism once.
fn enforcement(node: &Node) -> String {
    let Some(summary) = &node.enforces else { return "Not reported".to_owned() };
    let parts: Vec<_> = summary.split(", ").filter_map(|part| part.split_once(" by ")).collect();
    let groups = parts.chunk_by(|one, next| one.1 == next.1).map(|group| {
        format!("{} by {}", group.iter().map(|(what, _)| *what).collect::<Vec<_>>().join(", "), group[0].1)
    });
    if parts.is_empty() { summary.clone() } else { groups.collect::<Vec<_>>().join("; ") }
}

impl Page<'_> {
    /// Each state that has nodes, with the address of its list and its count.
    fn states(&self) -> impl Iterator<Item = (&str, String, usize)> {
        let address = |state| self.query.at(&format!("/cluster/nodes/{}", slug(state)));
        self.counts.iter().map(move |(&rank, &count)| (STATES[rank], address(STATES[rank]), count))
    }

    fn total(&self) -> usize {
        self.counts.values().sum()
    }
}
