//! Finds the handler for a request, and checks the caller's access before it runs.

use std::collections::HashMap;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;

use hyper::Method;

use crate::{Error, Request, Response};

type Answer = Pin<Box<dyn Future<Output = Result<Response, Error>> + Send>>;
/// An access function and a handler, joined.
type Route<State> = Box<dyn Fn(State, Request) -> Answer + Send + Sync>;

/// A web port's routes. Each has a pattern, an **access function** that says who may call it, and a handler.
///
/// What the access function grants is the handler's only argument. So a route cannot be added without one,
/// and a handler has no rights but those that its access function looked up.
///
/// ```text
/// async fn authenticated(daemon: Arc<Daemon>, request: Request) -> Result<Call, Rejection> {
///     let rights = daemon.authorizer.rights(&request.caller()?).await;
///     Ok(Call { daemon, request, rights })
/// }
/// Router::new(daemon).get("/metrics", public, metrics).get("/apps/{id}", authenticated, application)
/// ```
///
/// In a pattern, `{name}` matches one segment of the path, and `{*name}` matches one or more at its end.
/// A literal segment is preferred to either. Segments are percent-decoded before they are matched, empty ones
/// are ignored, and HEAD is routed as GET.
pub struct Router<State> {
    state: State,
    /// The key `None` holds the routes that take any method.
    routes_by_method: HashMap<Option<Method>, matchit::Router<Route<State>>>,
    fallback: Route<State>,
}

/// What an access function answers in place of the handler.
#[derive(Debug)]
pub enum Rejection {
    Error(Error),
    /// A reply that is no error, such as a standby's redirect.
    Response(Box<Response>),
}

/// The access function for a route that is open to everyone whom the port's [`Guard`](crate::Guard) admits.
pub async fn public<State>(state: State, request: Request) -> Result<(State, Request), Rejection> {
    Ok((state, request))
}

/// Defines the methods that add a route, which differ only in the HTTP method.
macro_rules! route_methods {
    ($($(#[$doc:meta])* $name:ident => $method:expr;)*) => {$(
        $(#[$doc])*
        #[must_use]
        pub fn $name<Granted, Checked, Answered>(
            self,
            pattern: &str,
            access: impl Fn(State, Request) -> Checked + Send + Sync + 'static,
            handler: impl Fn(Granted) -> Answered + Send + Sync + 'static,
        ) -> Self
        where
            Checked: Future<Output = Result<Granted, Rejection>> + Send + 'static,
            Answered: Future<Output = Result<Response, Error>> + Send + 'static,
        {
            self.insert($method, pattern, join(access, handler))
        }
    )*};
}

impl<State: Clone + Send + Sync + 'static> Router<State> {
    /// Makes a router without routes. Each access function gets a clone of `state`.
    pub fn new(state: State) -> Self {
        let not_found = |(_, request): (State, Request)| std::future::ready(Err(request.unknown()));
        Self { state, routes_by_method: HashMap::new(), fallback: join(public, not_found) }
    }

    route_methods! {
        get => Some(Method::GET);
        post => Some(Method::POST);
        put => Some(Method::PUT);
        /// Adds a route for every method. It is tried after the routes of the request's own method.
        any => None;
    }

    /// Sets the route for requests that match no other. Without one, they get a 404.
    #[must_use]
    pub fn fallback<Granted, Checked, Answered>(
        self,
        access: impl Fn(State, Request) -> Checked + Send + Sync + 'static,
        handler: impl Fn(Granted) -> Answered + Send + Sync + 'static,
    ) -> Self
    where
        Checked: Future<Output = Result<Granted, Rejection>> + Send + 'static,
        Answered: Future<Output = Result<Response, Error>> + Send + 'static,
    {
        Self { fallback: join(access, handler), ..self }
    }

    fn insert(mut self, method: Option<Method>, pattern: &str, route: Route<State>) -> Self {
        if let Err(error) = self.routes_by_method.entry(method).or_default().insert(pattern, route) {
            panic!("cannot add the route {pattern}: {error}");
        }
        self
    }

    pub(crate) fn dispatch(&self, mut request: Request) -> Answer {
        let path = canonical_path(&request.segments());
        let find = |method| self.routes_by_method.get(&method)?.at(&path).ok();
        let Some(found) = find(Some(request.method())).or_else(|| find(None)) else {
            return (self.fallback)(self.state.clone(), request);
        };
        request.path_params =
            found.params.iter().map(|(name, value)| (name.to_owned(), unescape(value))).collect();
        (found.value)(self.state.clone(), request)
    }
}

fn join<State, Granted, Checked, Answered>(
    access: impl Fn(State, Request) -> Checked + Send + Sync + 'static,
    handler: impl Fn(Granted) -> Answered + Send + Sync + 'static,
) -> Route<State>
where
    Checked: Future<Output = Result<Granted, Rejection>> + Send + 'static,
    Answered: Future<Output = Result<Response, Error>> + Send + 'static,
{
    let handler = Arc::new(handler);
    Box::new(move |state, request| {
        let checked = access(state, request);
        let handler = handler.clone();
        Box::pin(async move {
            let answered = match checked.await {
                Ok(granted) => handler(granted),
                Err(Rejection::Error(error)) => return Err(error),
                Err(Rejection::Response(response)) => return Ok(*response),
            };
            answered.await
        })
    })
}

/// Joins decoded segments into the path that is matched. A slash within a segment must not divide it.
fn canonical_path(segments: &[String]) -> String {
    let escaped: Vec<_> = segments.iter().map(|text| text.replace('%', "%25").replace('/', "%2F")).collect();
    format!("/{}", escaped.join("/"))
}

/// Undoes the escapes of [`canonical_path`].
fn unescape(text: &str) -> String {
    text.replace("%2F", "/").replace("%25", "%")
}

impl<Cause: Into<Error>> From<Cause> for Rejection {
    fn from(cause: Cause) -> Self {
        Self::Error(cause.into())
    }
}

impl From<Response> for Rejection {
    fn from(response: Response) -> Self {
        Self::Response(Box::new(response))
    }
}

impl<State> fmt::Debug for Router<State> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Router").finish_non_exhaustive()
    }
}
