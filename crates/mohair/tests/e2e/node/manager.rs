//! A ResourceManager that schedules nothing: it records what a node says, and replies what a test tells it to.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};

use mohair_model::Origin;
use mohair_wire::methods::{AWAIT_NODE_NEWS, NODE_HEARTBEAT, REGISTER_NODE, UNREGISTER_NODE};
use mohair_wire::proto::*;
use mohair_wire::token::Key;
use mohair_wire::{Authenticator, Server, listen};
use tokio::sync::Notify;

pub struct ScriptedManager {
    state: Mutex<State>,
    has_orders: Notify,
    /// A test that holds this lock delays the reply to a registration.
    pub registration_lock: tokio::sync::Mutex<()>,
}

pub struct State {
    pub identifier: i64,
    pub container_key: Key,
    pub node_key: Key,
    pub owner_uid: Option<u32>,
    /// The heartbeat interval. It is an hour at first, so that a test cannot pass by waiting for a timer.
    pub interval_ms: i64,
    pub registrations: Vec<RegisterNodeManagerRequest>,
    pub heartbeats: Vec<NodeStatus>,
    pub has_unregistered: bool,
    orders: VecDeque<NodeHeartbeatResponse>,
}

impl ScriptedManager {
    pub fn new() -> Arc<Self> {
        let state = State {
            identifier: 1,
            container_key: Key::generate(),
            node_key: Key::generate(),
            owner_uid: Some(rustix::process::geteuid().as_raw()),
            interval_ms: 3_600_000,
            registrations: Vec::new(),
            heartbeats: Vec::new(),
            has_unregistered: false,
            orders: VecDeque::new(),
        };
        Arc::new(Self {
            state: state.into(),
            has_orders: Notify::new(),
            registration_lock: Default::default(),
        })
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Wakes the node, and gives it `orders` in the reply to its next heartbeat.
    pub fn order(&self, orders: NodeHeartbeatResponse) {
        self.state().orders.push_back(orders);
        self.has_orders.notify_waiters();
    }

    pub async fn serve(self: Arc<Self>, address: SocketAddr) {
        Server::new(self, Authenticator::Simple(Box::new(|_| Ok(()))))
            .route(REGISTER_NODE, async |manager, (), request| {
                let reply = manager.state().register(request);
                drop(manager.registration_lock.lock().await);
                Ok(reply)
            })
            .route(NODE_HEARTBEAT, async |manager, (), request| Ok(manager.state().wait_for_stdout(request)))
            .route(UNREGISTER_NODE, async |manager, (), _| {
                manager.state().has_unregistered = true;
                Ok(UnRegisterNodeManagerResponse {})
            })
            .route(AWAIT_NODE_NEWS, async |manager, (), _| {
                let ordered = manager.has_orders.notified();
                if !manager.state().has_orders() {
                    ordered.await;
                }
                Ok(MohairNews { arrived: Some(true) })
            })
            .serve(listen(address, &Origin::default_of("test")).unwrap())
            .await;
    }
}

impl State {
    pub fn has_orders(&self) -> bool {
        !self.orders.is_empty()
    }

    fn register(&mut self, request: RegisterNodeManagerRequest) -> RegisterNodeManagerResponse {
        self.registrations.push(request);
        RegisterNodeManagerResponse {
            container_token_master_key: Some((&self.container_key).into()),
            nm_token_master_key: Some((&self.node_key).into()),
            rm_identifier: Some(self.identifier),
            owner_uid: self.owner_uid,
            ..Default::default()
        }
    }

    fn wait_for_stdout(&mut self, request: NodeHeartbeatRequest) -> NodeHeartbeatResponse {
        let status = request.node_status.unwrap();
        let response_id = Some(status.response_id() + 1);
        self.heartbeats.push(status);
        let orders = self.orders.pop_front().unwrap_or_default();
        NodeHeartbeatResponse { response_id, next_heart_beat_interval: Some(self.interval_ms), ..orders }
    }
}
