//! What a master and a node are told of a container.

use std::sync::Arc;

use mohair_model::{ContainerId, NodeId, Resources, Timestamp};

/// An application asks for few sizes. Any further ones are only not shared.
const SHAPES_KEPT: usize = 8;

#[derive(Clone, Debug, PartialEq)]
pub struct Lease {
    pub id: ContainerId,
    pub node: NodeId,
    pub http_port: u16,
    pub shape: Arc<Shape>,
    pub priority: i32,
    pub request_id: i64,
    pub is_master: bool,
    /// Rises with every change of size.
    pub version: i32,
    pub created: Timestamp,
    /// When its token runs out.
    pub expires: Timestamp,
}

/// What many containers of an application have in common. A million of them would not fit with a copy each.
#[derive(Clone, Debug, PartialEq)]
pub struct Shape {
    pub user: Arc<str>,
    pub asked: Resources,
    /// What it is charged.
    pub size: Resources,
    /// The vcores that its share of CPU time follows.
    pub cpu_weight_milli: i64,
    /// A hard cap on CPU time.
    pub ycus: Option<u32>,
}

/// The latest shapes of one application.
#[derive(Debug, Default)]
pub(crate) struct Shapes(Vec<Arc<Shape>>);

impl Shapes {
    pub fn share(&mut self, shape: Shape) -> Arc<Shape> {
        if let Some(known) = self.0.iter().find(|known| ***known == shape) {
            return known.clone();
        }
        self.0.truncate(SHAPES_KEPT - 1);
        self.0.insert(0, Arc::new(shape));
        self.0[0].clone()
    }
}
