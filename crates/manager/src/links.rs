//! The web addresses that reports point at.

use std::sync::Arc;

use mohair_conf::Address;
use mohair_model::{ApplicationId, ContainerId};
use mohair_web::segment;

use crate::settings::WebSettings;

/// Without a web port there are none.
#[derive(Clone, Debug, Default)]
pub struct Links(Option<Arc<Servers>>);

#[derive(Debug)]
struct Servers {
    pages: Address,
    proxy: Address,
}

impl Links {
    /// `port` is the one that was opened.
    pub fn new(settings: &WebSettings, port: u16) -> Self {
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

/// `web_address` is that of the container's node.
pub fn logs_of(id: ContainerId, user: &str, web_address: &str) -> String {
    format!("http://{web_address}/node/containerlogs/{id}/{}", segment(user))
}

/// 0.0.0.0 is no use in a link.
pub fn reachable(mut address: Address) -> Address {
    if address.host.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_unspecified()) {
        address.host = nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned();
    }
    address
}
