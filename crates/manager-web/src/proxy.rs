//! `/proxy/<application>/`, which forwards to a master's own pages. Masters answer only this proxy.
//!
//! The host and the port come from the master's registration, and never from the request. A redirect is
//! handed to the browser, and never followed.

use std::net::IpAddr;

use mohair_lifecycle::{Application, Cluster};
use mohair_model::ApplicationId;
use mohair_web::header::{self, HeaderMap, HeaderName, HeaderValue};
use mohair_web::{Body, Error, Request, StatusCode, Uri, point_to, segment, send_from};

use crate::access::{Answer, Call, PublicCall};
use mohair_manager::reports;

/// The request headers that a master receives. Cookies and credentials are meant for this server, and stay
/// here.
const FORWARDED: [HeaderName; 9] = [
    header::ACCEPT,
    header::ACCEPT_ENCODING,
    header::ACCEPT_LANGUAGE,
    header::CONTENT_LENGTH,
    header::CONTENT_TYPE,
    header::IF_MODIFIED_SINCE,
    header::IF_NONE_MATCH,
    header::RANGE,
    header::USER_AGENT,
];
/// The response headers that are removed. All but the last describe the master's connection, and the last
/// would let the master's script answer for our pages.
const DROPPED: [&str; 6] =
    ["connection", "keep-alive", "trailer", "transfer-encoding", "upgrade", "service-worker-allowed"];
/// Marks our requests, so that a master which registers this very proxy cannot make it call itself for ever.
const VIA: &str = "1.1 mohair";

/// The address that a master registered.
#[derive(Debug)]
struct Target(Uri);

/// A master sends a browser that reaches it directly to `/proxy/redirect/<application>/`.
pub async fn redirect(call: PublicCall) -> Answer {
    redirect_to_proxy(&call.request, call.request.path_param("app").parse()?, 3)
}

/// Sends the browser to the same page under `/proxy/<id>/`. `depth` segments of the path come before the page.
fn redirect_to_proxy(request: &Request, id: ApplicationId, depth: usize) -> Answer {
    let uri = &request.head.uri;
    let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    point_to(StatusCode::FOUND, &format!("/proxy/{id}/{}{query}", below(uri.path(), depth)))
}

/// Relays a request to the master. After the application's end, it redirects to the history server instead.
pub async fn forward(call: Call, own_ip: IpAddr) -> Answer {
    let id = call.request.path_param("app").parse()?;
    // Without the trailing slash, the relative links on the master's first page would lead outside it.
    if call.request.path_param("page").is_empty() && !call.request.head.uri.path().ends_with('/') {
        return redirect_to_proxy(&call.request, id, 2);
    }
    if call.request.header("via") == Some(VIA) {
        return Err(Error::new(
            StatusCode::LOOP_DETECTED,
            "The application's address leads back to this proxy",
        ));
    }
    let tracking_url =
        |app: &Application, _: &Cluster| Some((reports::own_url(app)?.to_owned(), app.state.is_final()));
    let Some((url, has_ended)) = call.view(id, tracking_url).await? else {
        return point_to(StatusCode::FOUND, &format!("/cluster/app/{id}"));
    };
    let failure = |problem: &str| {
        Error::new(StatusCode::BAD_GATEWAY, format!("{id} registered the address {url:?}, which {problem}"))
    };
    let target = Target::parse(&url).ok_or_else(|| failure("is not a web address"))?;
    let uri = &call.request.head.uri;
    let page = target.page(below(uri.path(), 2), uri.query());
    if has_ended {
        return point_to(StatusCode::FOUND, &format!("{}://{}{page}", target.scheme(), target.authority()));
    }
    if target.scheme() != "http" {
        return Err(failure("needs TLS. Mohair has none yet; open it directly"));
    }

    call.request.release_permit();
    let mut request = mohair_web::Outgoing::builder().method(&call.request.head.method).uri(page);
    for (name, value) in call.request.head.headers.iter().filter(|(name, _)| FORWARDED.contains(name)) {
        request = request.header(name, value);
    }
    let request = request
        .header(header::HOST, target.authority())
        .header(header::VIA, VIA)
        .header(header::COOKIE, format!("proxy-user={}", segment(&call.caller.user)))
        .body(call.request.body)
        .map_err(Error::bad_request)?;
    // A master knows the proxy by the address that the settings give to this port.
    let sent =
        send_from(own_ip, target.0.host().unwrap_or_default(), target.0.port_u16().unwrap_or(80), request);
    let mut response =
        sent.await.map_err(|error| failure(&format!("does not answer: {error}")))?.map(Body::from);
    target.adapt(response.headers_mut(), id).map_err(failure)?;
    Ok(response)
}

impl Target {
    fn parse(url: &str) -> Option<Self> {
        let uri: Uri =
            if url.contains("://") { url.parse() } else { format!("http://{url}").parse() }.ok()?;
        (matches!(uri.scheme_str()?, "http" | "https") && !uri.host()?.is_empty()).then_some(Self(uri))
    }

    fn scheme(&self) -> &str {
        self.0.scheme_str().unwrap_or_default()
    }

    /// The host and port, without any user name or password.
    fn authority(&self) -> &str {
        self.0.authority().and_then(|authority| authority.as_str().rsplit('@').next()).unwrap_or_default()
    }

    /// The path and query to request from the master.
    fn page(&self, rest: &str, query: Option<&str>) -> String {
        let base = self.0.path();
        let path =
            if rest.is_empty() { base.to_owned() } else { format!("{}/{rest}", base.trim_end_matches('/')) };
        let queries: Vec<_> = self.0.query().into_iter().chain(query).collect();
        if queries.is_empty() { path } else { format!("{path}?{}", queries.join("&")) }
    }

    /// Prepares the headers of a master's response for the browser.
    fn adapt(&self, headers: &mut HeaderMap, id: ApplicationId) -> Result<(), &'static str> {
        DROPPED.iter().for_each(|&name| drop(headers.remove(name)));
        let Some(location) = headers.get(header::LOCATION).and_then(|value| value.to_str().ok()) else {
            return Ok(());
        };
        if location.contains(&format!("/proxy/redirect/{id}")) {
            return Err("does not take this machine for the proxy. The application's own \
                        yarn.resourcemanager.webapp.address must name this server");
        }
        if let Some(inside) =
            self.through_proxy(location, id).and_then(|path| HeaderValue::try_from(path).ok())
        {
            headers.insert(header::LOCATION, inside);
        }
        Ok(())
    }

    /// Returns the path of `location` under the proxy, if it is one of the master's pages.
    fn through_proxy(&self, location: &str, id: ApplicationId) -> Option<String> {
        let path = location.strip_prefix(&format!("http://{}", self.authority())).unwrap_or(location);
        let prefix = format!("/proxy/{id}");
        if path.starts_with(&prefix) {
            return Some(path.to_owned());
        }
        let rest = path.strip_prefix(self.0.path().trim_end_matches('/'))?;
        (rest.is_empty() || rest.starts_with('/') && !rest.starts_with("//")).then(|| prefix + rest)
    }
}

/// What follows the first `depth` segments of `path`, still encoded.
fn below(path: &str, depth: usize) -> &str {
    (0..depth).fold(path, |rest, _| rest.trim_start_matches('/').split_once('/').map_or("", |(_, rest)| rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_chooses_the_page_and_never_the_host() {
        let target = Target::parse("ann@master:4040/ui/?a=1").unwrap();
        assert_eq!(target.authority(), "master:4040");
        assert_eq!(target.page(below("/proxy/app/", 2), None), "/ui/?a=1");
        assert_eq!(target.page(below("/proxy/app/@other/%2F", 2), Some("b=2")), "/ui/@other/%2F?a=1&b=2");
        assert!(Target::parse("file:///etc/passwd").is_none() && Target::parse("not a url").is_none());
    }

    #[test]
    fn only_redirects_to_the_masters_own_pages_are_rewritten() {
        let target = Target::parse("http://master:4040").unwrap();
        let id = "application_1_0001".parse().unwrap();
        for own in ["http://master:4040/jobs/", "/jobs/", "http://master:4040/proxy/application_1_0001/jobs/"]
        {
            assert_eq!(target.through_proxy(own, id).unwrap(), "/proxy/application_1_0001/jobs/");
        }
        for other in ["http://master:40400/", "http://other/", "//other/", "jobs/"] {
            assert_eq!(target.through_proxy(other, id), None, "{other}");
        }
    }
}
