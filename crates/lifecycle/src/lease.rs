//! What a master and a node are told of a container.

use std::sync::Arc;

use mohair_model::{ContainerId, NodeId, Resources, Timestamp, Uptime, VCORES};
use mohair_scheduler::{ContainerSize, Grant, Terms};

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
    pub expires: Uptime,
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

impl Lease {
    /// Whether they differ only in their ids and their nodes.
    pub fn is_like(&self, other: &Self) -> bool {
        let terms =
            |it: &Self| (it.priority, it.request_id, it.is_master, it.version, it.created, it.expires);
        Arc::ptr_eq(&self.shape, &other.shape) && terms(self) == terms(other)
    }

    /// The grant that it was made from.
    pub(crate) fn into_grant(self, terms: Terms) -> Grant {
        let Self { id, node, shape, priority, request_id, is_master, .. } = self;
        let Shape { asked, size, cpu_weight_milli, ycus, .. } = Arc::unwrap_or_clone(shape);
        let enforced = size.clone().with(VCORES, cpu_weight_milli);
        let size = ContainerSize { asked, charged: size, enforced, ycus };
        Grant { container: id, node, size, priority, request_id, is_master, terms }
    }
}

impl Shapes {
    pub fn share(&mut self, user: &Arc<str>, size: ContainerSize) -> Arc<Shape> {
        let ContainerSize { asked, charged, enforced, ycus } = size;
        let cpu_weight_milli = enforced.vcores_milli();
        let is_it = |it: &&Arc<Shape>| {
            (&it.asked, &it.size, it.cpu_weight_milli, it.ycus) == (&asked, &charged, cpu_weight_milli, ycus)
        };
        if let Some(known) = self.0.iter().find(is_it) {
            return known.clone();
        }
        let shape = Shape { user: user.clone(), asked, size: charged, cpu_weight_milli, ycus };
        self.0.truncate(SHAPES_KEPT - 1);
        self.0.insert(0, Arc::new(shape));
        self.0[0].clone()
    }
}
