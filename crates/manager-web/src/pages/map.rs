//! Draws every node at once. The more nodes there are, the less is drawn of each.

use std::collections::BTreeMap;
use std::fmt::Write;

use askama::Template;
use askama::filters::HtmlSafe;
use mohair_web::segment;

use super::badge::Badge;
use super::list::ListQuery;
use super::nodes::ROWS;
use super::widgets;
use mohair_stats::{MEMORY_NAME, Node, VCORES_NAME};

const CARDS_MAX: usize = 48;
const TILES_MAX: usize = 1000;
const GPUS_DRAWN_MAX: usize = 16;

#[derive(Debug, Template)]
#[template(path = "parts/map.html")]
pub struct Map<'a> {
    nodes: &'a [&'a Node],
    query: &'a ListQuery,
    page: usize,
}

/// A square for each GPU of a node, filled if it is held.
#[derive(Debug, Template)]
#[template(path = "parts/gpus.html")]
pub struct Gpus {
    held: usize,
    total: usize,
}

impl HtmlSafe for Map<'_> {}
impl HtmlSafe for Gpus {}

impl Gpus {
    pub fn of(node: &Node) -> Self {
        let held = node.load.gpus().map_or(0.0, |gpus| gpus.charged.ceil());
        Self { held: held as usize, total: node.capacity.gpus().map_or(0, |&gpus| gpus as usize) }
    }
}

impl<'a> Map<'a> {
    pub fn new(nodes: &'a [&'a Node], query: &'a ListQuery, page: usize) -> Self {
        Self { nodes, query, page }
    }

    fn racks(&self) -> BTreeMap<&str, Vec<&Node>> {
        let mut racks = BTreeMap::<_, Vec<_>>::new();
        self.nodes.iter().for_each(|&node| racks.entry(&*node.rack).or_default().push(node));
        racks
    }

    /// For each page of the list: its first and last node, and the squares of each shade as one path.
    fn blocks(&self) -> impl Iterator<Item = (String, BTreeMap<&'static str, String>)> {
        self.nodes.chunks(ROWS).map(|nodes| {
            let mut paths = BTreeMap::<_, String>::new();
            for (index, node) in nodes.iter().enumerate() {
                let _ = write!(paths.entry(shade(node)).or_default(), "M{} {}h.84", index % 10, index / 10);
            }
            (format!("{} to {}", nodes[0].id, nodes[nodes.len() - 1].id), paths)
        })
    }
}

/// The CSS class that shows how full or how healthy a node is.
fn shade(node: &Node) -> &'static str {
    match Badge::of_node(node).tone {
        "good" => ["l0", "l1", "l2", "l3", "l4"]
            [(4.0 * widgets::fullness(&node.load, &node.capacity)).ceil() as usize],
        "warn" => "ailing",
        tone => tone,
    }
}

fn summary(node: &Node) -> String {
    let percent = 100.0 * widgets::fullness(&node.load, &node.capacity);
    let gpus = Some(Gpus::of(node)).filter(|gpus| gpus.total > 0);
    let gpus = gpus.map(|gpus| format!(", {} of {} GPUs held", gpus.held, gpus.total)).unwrap_or_default();
    format!("{}\n{}, {percent:.0}% charged{gpus}", node.id, Badge::of_node(node).word)
}
