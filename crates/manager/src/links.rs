//! The web addresses that reports point at.

use std::sync::Arc;

use mohair_conf::Address;
use mohair_model::{ApplicationId, ContainerId};
use mohair_web::segment;

use crate::settings::WebSettings;

/// Makes links to this ResourceManager's pages. If it has no web port, every method returns `None`.
#[derive(Clone, Debug, Default)]
pub struct Links(Option<Arc<Servers>>);

#[derive(Debug)]
struct Servers {
    pages: Address,
    proxy: Address,
}

impl Links {
    /// `port` is the port that was opened, which may differ from the configured one.
    pub(crate) fn new(settings: &WebSettings, port: u16) -> Self {
        let pages = reachable(Address { host: settings.address.value.host.clone(), port });
        let proxy = settings.separate_proxy.clone().map_or_else(|| pages.clone(), reachable);
        Self(Some(Servers { pages, proxy }.into()))
    }

    pub fn page_of(&self, id: ApplicationId) -> Option<String> {
        Some(format!("http://{}/cluster/app/{id}", self.0.as_ref()?.pages))
    }

    pub fn proxy_to(&self, id: ApplicationId) -> Option<String> {
        Some(format!("http://{}/proxy/{id}/", self.0.as_ref()?.proxy))
    }
}

/// The page of a container's logs on its node, whose web port is at `web_address`.
pub fn logs_of(id: ContainerId, user: &str, web_address: &str) -> String {
    format!("http://{web_address}/node/containerlogs/{id}/{}", segment(user))
}

/// Replaces an address such as 0.0.0.0, which is no use in a link, with this machine's name.
pub fn reachable(mut address: Address) -> Address {
    if address.host.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_unspecified()) {
        address.host = nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned();
    }
    address
}
