//! The node's web port: Hadoop's `/ws/v1/node`, and containers' logs.

mod access;
mod gpus;
mod log_files;
mod log_pages;
mod logs;
mod status;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;

use mohair_model::{ApplicationId, ContainerId, NodeId, Timestamp};
use mohair_web::{Error, Guard, Method, Request, Response};
use mohair_wire::Listener;
use rustix::process::geteuid;

use self::access::Access;
use crate::address::OwnAddress;
use crate::container::Runner;
use crate::ledger::Ledger;
use crate::{Settings, StartError, address, now};

/// Open, and not yet served.
#[derive(Debug)]
pub(crate) struct WebPort {
    listener: Listener,
    address: SocketAddr,
    guard: Guard,
}

#[derive(Debug)]
struct Web {
    id: NodeId,
    started: Timestamp,
    access: Access,
    ledger: Arc<Ledger>,
    runner: Arc<Runner>,
}

impl WebPort {
    /// Call it before the daemon gives up root: the owner is whoever started it.
    pub(crate) fn open(
        Settings { network, .. }: &Settings,
        own: &OwnAddress,
        id: &NodeId,
        trusts_only_root: bool,
    ) -> Result<Self, StartError> {
        let (listener, address) = address::listen_for_web(network, own, trusts_only_root)?;
        let owner = (trusts_only_root || network.owner_only).then(|| geteuid().as_raw());
        let guard = Guard::new(owner, address.ip(), [&*id.host, &network.web_address.value.host]);
        Ok(Self {
            listener,
            address,
            guard: guard.within(network.limits.http).with_rules(&network.web_rules),
        })
    }

    pub(crate) fn number(&self) -> u16 {
        self.address.port()
    }

    pub(crate) async fn serve(self, id: NodeId, ledger: Arc<Ledger>, runner: Arc<Runner>) {
        tracing::info!("node {id} serves its logs at http://{}/", self.address);
        let access = Access::new(&runner.settings.network);
        let web = Arc::new(Web { id, started: now(), access, ledger, runner });
        mohair_web::serve(self.listener, self.guard, move |request| web.clone().route(request)).await;
    }
}

impl Web {
    /// The applications that the answer to `path` may tell of.
    fn subjects(&self, path: &[&str]) -> Vec<ApplicationId> {
        let named = |id: &&str| id.parse().ok().or_else(|| id.parse().ok().map(ContainerId::application));
        match path {
            [] | ["node"] | ["ws", "v1", "node", "apps" | "containers"] => {
                let with_containers = self.ledger.containers().into_iter().map(|it| it.id.application());
                with_containers
                    .chain(self.ledger.applications())
                    .collect::<BTreeSet<_>>()
                    .into_iter()
                    .collect()
            }
            _ => path.iter().find_map(named).into_iter().collect(),
        }
    }

    async fn route(self: Arc<Self>, request: Request) -> Result<Response, Error> {
        if request.method() != Method::GET {
            return Err(request.unknown());
        }
        let (segments, format) = (request.segments(), request.format());
        let path: Vec<_> = segments.iter().map(String::as_str).collect();
        let view = self.access.view(&request, || self.subjects(&path), &self.ledger).await?;
        // Hadoop shows anyone what runs here. Whatever else names an application is about its logs.
        if !matches!(path[..], [] | ["node"] | ["ws", "v1", "node", _] | ["ws", "v1", "node", _, _]) {
            let verdict = view.require_all();
            // `yarn logs` first checks, without a name, that the URL answers, and gives up at any error.
            if verdict.is_err() && request.head.method == Method::HEAD && request.user().is_none() {
                return Ok(Response::default());
            }
            verdict?;
        }
        // Nearly every answer reads a log folder.
        crate::blocking(move || match segments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["ws", "v1", "node", ref rest @ ..] => match *rest {
                [] | ["info"] => Ok(self.info(format)),
                ["resources", ref name @ ..] => Ok(self.resource(&name.join("/"), format)),
                ["apps"] => self.applications(&request, &view),
                ["apps", id] => self.application(id.parse()?, format),
                ["containers"] => Ok(self.containers(&request, &view)),
                ["containers", id] => self.container(id.parse()?, &request, &view),
                ["containers", id, "logs"] => self.list_logs(id.parse()?, format),
                ["containers", id, "logs", name] | ["containerlogs", id, name] => {
                    self.framed_log(id.parse()?, name, &request)
                }
                _ => Err(request.unknown()),
            },
            ["ws", "v1", "mohair", "apps", id, "containers"] => {
                Ok(self.containers_with_logs(id.parse()?, format))
            }
            ["ws", "v1", "mohair", "containers", id, "logs", name] => {
                self.bare_log(id.parse()?, name, &request)
            }
            ["metrics"] => Ok(crate::metrics::scrape(&self.ledger, &self.runner)),
            [] | ["node"] => Ok(self.front_page(&view)),
            // The user in these links is only a label.
            ["node", "containerlogs", id] | ["node", "containerlogs", id, _] => {
                self.log_page(id.parse()?, None, &request)
            }
            ["node", "containerlogs", id, _, name] => self.log_page(id.parse()?, Some(name), &request),
            _ => Err(request.unknown()),
        })
        .await
    }
}
