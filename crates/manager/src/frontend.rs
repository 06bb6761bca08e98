//! The hooks by which a crate above this one presents the ResourceManager's state.

use std::fmt::Debug;
use std::sync::Arc;

use mohair_auth::Caller;
use mohair_wire::Server;
use tokio::task::JoinSet;

use crate::error::Error;
use crate::failover::Role;
use crate::ports::WebPort;
use crate::services::admin::AdminService;
use crate::services::client::ClientService;

/// The RPC server of the client port.
pub type ClientServer = Server<Arc<ClientService>, Caller, Error>;

/// Serves the web port, and the stats that `mohair top` and `mohair usage` read over the client port.
///
/// A task that either method adds to `tasks` must never return: the ResourceManager takes that for a bug, and stops.
pub trait Frontend: Debug + Send + Sync + 'static {
    /// Is called once at start-up, if there is a web port. `tasks` run until the ResourceManager stops.
    fn serve_web(&self, role: Arc<Role>, port: WebPort, tasks: &mut JoinSet<()>);

    /// Is called at the start of each term, before `role` reports it. `tasks` run until the term ends.
    /// Returns `server` with the frontend's own RPC methods added.
    fn begin_term(
        &self,
        client: &Arc<ClientService>,
        admin: &Arc<AdminService>,
        server: ClientServer,
        tasks: &mut JoinSet<()>,
    ) -> ClientServer;
}
