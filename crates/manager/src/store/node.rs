//! The record of a registered node.

use std::time::Duration;

use mohair_model::NodeId;
use prost::Message;

/// The first two fields are those of Hadoop's `NodeIdProto`, which is all that an older record holds.
#[derive(Message)]
pub struct StoredNode {
    #[prost(string, optional, tag = "1")]
    host: Option<String>,
    #[prost(int32, optional, tag = "2")]
    port: Option<i32>,
    #[prost(message, optional, tag = "3")]
    pub drain: Option<StoredDrain>,
}

/// A graceful decommission. Only its timeout is stored, because the exclude file says which nodes must leave.
#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub struct StoredDrain {
    #[prost(uint64, optional, tag = "1")]
    timeout_ms: Option<u64>,
}

impl StoredNode {
    pub fn new(id: &NodeId, drain: Option<StoredDrain>) -> Self {
        Self { host: Some(id.host.to_string()), port: Some(id.port.into()), drain }
    }

    pub fn id(&self) -> Option<NodeId> {
        Some(NodeId::new(self.host.as_deref()?, self.port?.try_into().ok()?))
    }
}

impl StoredDrain {
    /// Without a timeout, the node drains for as long as its work takes.
    pub fn new(timeout: Option<Duration>) -> Self {
        Self { timeout_ms: timeout.map(|timeout| timeout.as_millis().try_into().unwrap_or(u64::MAX)) }
    }

    pub fn timeout(self) -> Option<Duration> {
        self.timeout_ms.map(Duration::from_millis)
    }
}

#[cfg(test)]
mod tests {
    use super::super::seal::{seal, unseal};
    use super::*;

    #[test]
    fn a_record_that_holds_only_the_id_opens() {
        let id = NodeId::new("worker", 8041);
        let stored: StoredNode = unseal("node", &seal(&mohair_wire::proto::NodeId::from(&id))).unwrap();
        assert_eq!((stored.id(), stored.drain), (Some(id), None));
    }
}
