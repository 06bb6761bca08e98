//! The web port: Hadoop's `/ws/v1/cluster`, the proxy to masters' own pages, and our own pages.
//!
//! Whatever changes an application goes through the handler of the matching RPC call, with its checks.

mod app_info;
mod applications;
mod attempts;
mod capacity;
mod changes;
mod cluster;
mod fair;
mod figures;
mod input;
mod pages;
mod proxy;
mod queues;
mod role;
mod submission;
mod values;

use std::net::SocketAddr;
use std::sync::Arc;

use mohair_scheduler::policy::Mode;
use mohair_web::{Error, Format, Guard, Method, Request, Response, StatusCode, fields, point_to};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

pub use self::pages::{Pages, keep_sampling};
use crate::Context;
use crate::access::{Caller, Rights};
use crate::core::{Reader, client_runtime, in_background};
use crate::failover::Role;

type Answer = Result<Response, Error>;

/// One request, and what is needed to answer it.
struct Call {
    context: Arc<Context>,
    request: Request,
    format: Format,
}

pub async fn serve(role: Arc<Role>, listener: TcpListener, address: SocketAddr) {
    let settings = &role.settings;
    let machine = nix::unistd::gethostname().unwrap_or_default();
    let names = settings.addresses.iter().chain([&settings.web.address]).map(|it| &*it.value.host);
    let listening = listener.local_addr().unwrap_or(address);
    let guard = Guard::new(settings.owner.map(u32::from), listening.ip(), names.chain(machine.to_str()))
        .with_rules(&settings.web.rules)
        .within(settings.port_limits.http);
    let answer = move |request: Request| {
        let role = role.clone();
        async move {
            let context = role.context().ok();
            match (role::describe(&role, context.as_deref(), &request), context) {
                (Some(response), _) => Ok(response),
                (None, Some(context)) => {
                    Call { context, format: request.format(), request }.route(address).await
                }
                (None, None) => {
                    crate::metrics::of_standby(&request).unwrap_or_else(|| role::redirect(&role, &request))
                }
            }
        }
    };
    // Dropping the set stops the server.
    let mut server = JoinSet::new();
    server.spawn_on(mohair_web::serve(listener, guard, answer), client_runtime());
    server.join_next().await;
}

impl Call {
    async fn route(self, own_address: SocketAddr) -> Answer {
        let segments = self.request.segments();
        let segments: Vec<_> = segments.iter().map(String::as_str).collect();
        match (self.request.method(), &segments[..]) {
            (Method::GET, ["ws", "v1", "cluster", rest @ ..]) => self.read(rest).await,
            (Method::GET, ["ws", "v1", "mohair", rest @ ..]) => self.figures(rest).await,
            (Method::POST, ["ws", "v1", "cluster", "apps", "new-application"]) => {
                self.new_application().await
            }
            (Method::POST, ["ws", "v1", "cluster", "apps"]) => self.submit().await,
            (Method::PUT, ["ws", "v1", "cluster", "apps", id, "state"]) => self.kill(id.parse()?).await,
            (Method::PUT, ["ws", "v1", "cluster", "apps", id, "queue"]) => {
                self.move_to_queue(id.parse()?).await
            }
            (Method::PUT, ["ws", "v1", "cluster", "apps", id, "priority"]) => {
                self.set_priority(id.parse()?).await
            }
            (Method::GET, ["metrics"]) => crate::metrics::prometheus(&self.context).await,
            (Method::GET, ["jmx"]) => crate::metrics::jmx(&self.context, &self.request).await,
            (_, ["proxy", "redirect", id, ..]) => self.enter_proxy(id.parse()?, 3),
            (_, ["proxy", id]) if !self.request.head.uri.path().ends_with('/') => {
                self.enter_proxy(id.parse()?, 2)
            }
            (_, ["proxy", id, ..]) => self.proxy(id.parse()?, own_address.ip()).await,
            (Method::GET, []) => point_to(StatusCode::FOUND, "/cluster"),
            (_, ["cluster", rest @ ..]) => self.page(rest).await,
            _ => Err(self.request.unknown()),
        }
    }

    async fn read(&self, path: &[&str]) -> Answer {
        match path {
            ["metrics"] => self.metrics().await,
            ["scheduler"] => self.scheduler().await,
            ["nodes"] => self.nodes().await,
            ["nodes", id] => self.node(id.parse()?).await,
            ["appstatistics"] => self.statistics().await,
            ["apps"] => self.applications().await,
            ["apps", id] => self.application(id.parse()?).await,
            ["apps", id, "state"] => self.state(id.parse()?).await,
            ["apps", id, "queue"] => self.queue(id.parse()?).await,
            ["apps", id, "priority"] => self.priority(id.parse()?).await,
            ["apps", id, "timeouts"] => self.timeouts(id.parse()?).await,
            ["apps", id, "appattempts"] => self.attempts(id.parse()?).await,
            ["apps", id, "appattempts", attempt, rest @ ..] => {
                let attempt = attempts::within(id.parse()?, attempt.parse()?)?;
                match rest {
                    [] => self.attempt(attempt).await,
                    ["containers"] => self.containers(attempt).await,
                    ["containers", container] => self.container(attempt, container.parse()?).await,
                    _ => Err(self.request.unknown()),
                }
            }
            _ => Err(self.request.unknown()),
        }
    }

    async fn scheduler(&self) -> Answer {
        let mut reader = Reader::new(&self.context.core);
        let queues = queues::Queues::read(&mut reader).await?;
        reader.until_stored().await?;
        let describe = match self.context.settings.policy.mode {
            Mode::Capacity(_) => capacity::describe,
            Mode::Fair(_) => fair::describe,
        };
        let (format, items) = (self.format, queues.items());
        let write = move || format.wrapped("scheduler", fields! { "schedulerInfo": describe(&queues) });
        Ok(in_background(items, write).await?)
    }

    /// As over RPC, the caller's word is taken for its name.
    fn caller(&self) -> Result<Caller, Error> {
        let user = self.request.user();
        Ok(Caller::new(
            user.as_ref().unwrap_or(&self.context.settings.acls.anonymous_user),
            self.request.peer.ip(),
        )?)
    }

    async fn rights(&self) -> Result<Rights, Error> {
        Ok(self.context.rights(&self.caller()?).await)
    }

    /// `path` on this server, by the name that the caller used.
    fn url(&self, path: &str) -> String {
        self.request.host().map_or_else(|| path.to_owned(), |host| format!("http://{host}{path}"))
    }
}
