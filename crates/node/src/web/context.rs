//! What the handlers of the node's web port share.

use std::sync::Arc;

use mohair_auth::Authorizer;
use mohair_model::{NodeId, Timestamp};
use mohair_web::{Error, Response};

use crate::container::Runner;
use crate::table::ContainerTable;

pub(super) type Answer = Result<Response, Error>;

/// What all of the handlers read.
#[derive(Debug)]
pub(super) struct Web {
    pub id: NodeId,
    pub started: Timestamp,
    pub authorizer: Authorizer,
    pub table: Arc<ContainerTable>,
    pub runner: Arc<Runner>,
}
