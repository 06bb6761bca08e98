//! What the pages of both daemons share: their frame, their style and script, and the view of a log.

mod log;

use std::fmt::Display;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::LazyLock;

use askama::Template;
use hyper::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, HeaderValue, REFERRER_POLICY};
use hyper::{Method, StatusCode};

pub use self::log::{LogFile, LogView, Window};
use crate::{Body, Error, Part, Request, Response, respond};

/// This policy forbids inline scripts, inline styles and outside requests, in case any text is left unescaped.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
                      connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";
const ASSETS: [(&str, &str, &str); 3] = [
    ("/assets/mohair.css", "text/css; charset=utf-8", include_str!("../../assets/mohair.css")),
    ("/assets/mohair.js", "text/javascript; charset=utf-8", include_str!("../../assets/mohair.js")),
    ("/assets/mohair.svg", "image/svg+xml", include_str!("../../assets/mohair.svg")),
];

/// A hash of the assets. It is part of their addresses, so a browser can cache them until they change.
static EDITION: LazyLock<u64> = LazyLock::new(|| {
    let mut hasher = DefaultHasher::new();
    ASSETS.hash(&mut hasher);
    hasher.finish()
});

/// The title, tabs and search box around a page's content. [`around`](Self::around) makes the reply.
#[derive(Clone, Copy, Debug, Default)]
pub struct Frame<'a> {
    pub title: &'a str,
    /// The name and address of each section.
    pub tabs: &'a [(&'a str, &'a str)],
    /// The name of the section that this page is in.
    pub tab: &'a str,
    /// Where the search box sends its `q`.
    pub search: Option<&'a str>,
    /// The name of the user who is reading, which is shown when ACLs are on.
    pub viewer: Option<&'a str>,
    /// Whether the browser keeps the content up to date.
    pub is_live: bool,
}

#[derive(Template)]
#[template(path = "frame.html")]
struct Framed<'a> {
    frame: &'a Frame<'a>,
    content: &'a dyn Display,
    edition: u64,
}

#[derive(Template)]
#[template(path = "refusal.html")]
struct Refusal<'a> {
    heading: &'a str,
    error: &'a Error,
}

impl Frame<'_> {
    /// Makes a page of `content`, which is HTML and is not escaped.
    pub fn around(&self, content: impl Display) -> Response {
        let html = Framed { frame: self, content: &content, edition: *EDITION }.to_string();
        // Scripts that extract logs from pages expect named entities, as Hadoop writes them.
        let html = html.replace("&#60;", "&lt;").replace("&#62;", "&gt;").replace("&#38;", "&amp;");
        let mut response = respond("text/html; charset=utf-8", spell_out_controls(html));
        response.headers_mut().insert(CONTENT_SECURITY_POLICY, HeaderValue::from_static(POLICY));
        response.headers_mut().insert(REFERRER_POLICY, HeaderValue::from_static("same-origin"));
        response
    }

    /// Makes the page that shows an error.
    pub fn refusal(self, error: &Error) -> Response {
        let heading = match error.status {
            StatusCode::NOT_FOUND => "Nothing here",
            StatusCode::FORBIDDEN | StatusCode::UNAUTHORIZED => "Not allowed",
            StatusCode::SERVICE_UNAVAILABLE => "Not available just now",
            status if status.is_client_error() => "That cannot be done",
            _ => "Something went wrong",
        };
        let mut response = Self { title: heading, is_live: false, ..self }.around(Refusal { heading, error });
        *response.status_mut() = error.status;
        response
    }
}

/// The style sheet, script or icon that a request asks for. Assets are served before any check, because they
/// are the same for everyone and the page that refuses a stranger needs them too.
pub(crate) fn asset(request: &Request) -> Option<Response> {
    let is_asked_for = |path| request.method() == Method::GET && request.head.uri.path() == path;
    let (_, content_type, text) = ASSETS.into_iter().find(|&(path, ..)| is_asked_for(path))?;
    let mut response = respond(content_type, Body::from_iter([Part::Bytes(text.into())]));
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("max-age=31536000, immutable"));
    Some(response)
}

/// Replaces control and bidirectional characters by escapes, since browsers would hide them or reorder text by
/// them. It runs on the whole page, so that no template can forget it.
fn spell_out_controls(html: String) -> String {
    let is_hidden = |c: char| {
        c.is_control() && c != '\n' && c != '\t'
            || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !html.contains(is_hidden) {
        return html;
    }
    let mut shown = String::with_capacity(html.len() + 64);
    html.chars().for_each(|c| if is_hidden(c) { shown.extend(c.escape_default()) } else { shown.push(c) });
    shown
}
