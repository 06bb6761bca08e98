//! The HTTP client for a bucket: its proxy, its timeouts and the certificates that it trusts.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, Proxy, ProxyProtocol};

use super::options::Options;
use crate::store::settings::{BadSetting, StoreSettings};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const IO_TIMEOUT: Duration = Duration::from_secs(200);
/// Hadoop raises a shorter timeout to this, because old guides give values in seconds that are read as
/// milliseconds.
const TIMEOUT_MIN: Duration = Duration::from_secs(15);

pub(super) fn new(options: &Options, server_uses_tls: bool) -> Result<Agent, BadSetting> {
    let proxy = proxy(options)?;
    let proxy_uses_tls = proxy.as_ref().is_some_and(|proxy| proxy.protocol() == ProxyProtocol::Https);
    let timeout = |key, default| options.duration(key, default).map(|time| Some(time.max(TIMEOUT_MIN)));
    let io_timeout = timeout("fs.s3a.connection.timeout", IO_TIMEOUT)?;
    let mut config = Agent::config_builder()
        .proxy(proxy)
        .http_status_as_error(false)
        .max_redirects(0)
        .timeout_connect(timeout("fs.s3a.connection.establish.timeout", CONNECT_TIMEOUT)?)
        .timeout_per_read(io_timeout)
        .timeout_per_write(io_timeout);
    if server_uses_tls || proxy_uses_tls {
        config = config.tls_config(tls(options.settings));
    }
    Ok(config.build().into())
}

/// Whether a request that got no answer is worth a retry. A bad certificate or a proxy's refusal is not.
pub(super) fn is_transient(error: &ureq::Error) -> bool {
    match error {
        ureq::Error::Io(error) => error.kind() != io::ErrorKind::InvalidData,
        ureq::Error::ConnectProxyFailed(why) => !why.contains("responded 40"),
        ureq::Error::Timeout(_)
        | ureq::Error::HostNotFound
        | ureq::Error::ConnectionFailed
        | ureq::Error::Protocol(_) => true,
        _ => false,
    }
}

pub(super) fn tls(settings: &StoreSettings) -> TlsConfig {
    let path_in = |variable| settings.get(variable).map(Path::new);
    let mut roots = match (path_in("SSL_CERT_FILE"), path_in("SSL_CERT_DIR")) {
        (None, None) => rustls_native_certs::load_native_certs(),
        (file, dir) => rustls_native_certs::load_certs_from_paths(file, dir),
    };
    roots.certs.extend(rustls_native_certs::load_certs_from_paths(path_in("AWS_CA_BUNDLE"), None).certs);
    let roots: Vec<_> = roots.certs.iter().map(|root| Certificate::from_der(root).to_owned()).collect();
    #[expect(deprecated, reason = "the other provider takes minutes to build")]
    let cryptography = rustls::crypto::ring::default_provider();
    TlsConfig::builder()
        .unversioned_rustls_crypto_provider(Arc::new(cryptography))
        .root_certs(RootCerts::new_with_certs(&roots))
        .build()
}

fn proxy(options: &Options) -> Result<Option<Proxy>, BadSetting> {
    let Some(host) = options.find(&["fs.s3a.proxy.host"]) else { return Ok(None) };
    let (protocol, usual_port) = if options.is("fs.s3a.proxy.ssl.enabled", "true") {
        (ProxyProtocol::Https, 443)
    } else {
        (ProxyProtocol::Http, 80)
    };
    let proxy =
        Proxy::builder(protocol).host(host.value).port(options.number("fs.s3a.proxy.port", usual_port)?);
    let proxy = match (options.find(&["fs.s3a.proxy.username"]), options.find(&["fs.s3a.proxy.password"])) {
        (Some(user), Some(password)) => proxy.username(user.value).password(password.value),
        (Some(half), None) | (None, Some(half)) => {
            return Err(half.bad("a proxy's user and password go together", "set both, or neither"));
        }
        (None, None) => proxy,
    };
    proxy.build().map(Some).map_err(|_| host.bad("this is not a host", "write its name or address alone"))
}
