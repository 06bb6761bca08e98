//! Everything that the ResourceManager shows: Hadoop's REST API, the pages, the metrics, the stats that
//! `mohair top` and `mohair usage` read, and the proxy to masters' own pages.
//!
//! The daemon passes a [`Web`] to [`mohair_manager::Manager::start`]. `routes` lists every path with its handler,
//! and with the function in `access` that says who may call it.
//!
//! A handler only copies on the core's thread, and formats its reply on another. `rest` copies for each request,
//! because programs expect to see their own changes. The `pages` and the `metrics` start from one snapshot of
//! the `stats`, which all their readers share.

mod access;
mod metrics;
mod pages;
mod proxy;
mod rest;
mod role;
mod routes;
mod samples;
mod site;
mod stats;

use std::sync::{Arc, Weak};

use mohair_conf::{Conf, Report};
use mohair_manager::{AdminService, ClientServer, ClientService, Frontend, Role, WebPort, client_runtime};
use mohair_web::Guard;
use mohair_wire::methods;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::access::PortState;
use crate::site::Site;

/// The ResourceManager's [`Frontend`].
#[derive(Debug)]
pub struct Web {
    check: fn(&Conf) -> Report,
    /// The current term's site. The term owns it, so it goes when the term ends.
    site: watch::Sender<Weak<Site>>,
}

impl Web {
    /// `check` finds the faults that the page of settings lists. The binary supplies it, because it also asks the
    /// NodeManager's code about the same files.
    pub fn new(check: fn(&Conf) -> Report) -> Self {
        Self { check, site: watch::Sender::default() }
    }
}

impl Frontend for Web {
    fn serve_web(&self, role: Arc<Role>, port: WebPort, tasks: &mut JoinSet<()>) {
        let settings = role.settings();
        let machine = nix::unistd::gethostname().unwrap_or_default();
        let addresses =
            settings.addresses.of_term.iter().chain([&settings.addresses.admin, &settings.web.address]);
        let names = addresses.map(|address| &*address.value.host).chain(machine.to_str());
        let listening_ip = port.listener.local_addr().map_or(port.host_ip, |address| address.ip());
        let guard = Guard::new(settings.owner_uid, listening_ip, names)
            .with_rules(&settings.web.rules)
            .with_limits(settings.port_limits.http);
        let router = routes::router(PortState { role, site: self.site.subscribe() }, port.host_ip);
        tasks.spawn_on(router.serve(port.listener, guard), client_runtime());
    }

    fn begin_term(
        &self,
        client: &Arc<ClientService>,
        admin: &Arc<AdminService>,
        server: ClientServer,
        tasks: &mut JoinSet<()>,
    ) -> ClientServer {
        let site = Arc::new(Site::new(client.clone(), admin.clone(), self.check));
        self.site.send_replace(Arc::downgrade(&site));
        if !client.settings.is_embedded {
            tasks.spawn_on(site.clone().keep_sampling(), client_runtime());
        }
        server.route(methods::READ_FIGURES, move |service, caller, request| {
            let site = site.clone();
            async move { stats::answer_rpc(&service, &site.snapshots, &caller, request).await }
        })
    }
}
