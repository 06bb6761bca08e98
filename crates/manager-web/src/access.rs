//! Who may call a route. Each route names one of the three functions here, and its handler gets what that returns.

use std::sync::{Arc, Weak};

use mohair_auth::{Caller, Operation, Rights};
use mohair_lifecycle::{Application, Cluster, Refusal};
use mohair_manager::links::reachable;
use mohair_manager::{ApplicationRights, Role};
use mohair_model::ApplicationId;
use mohair_web::header::{self, HeaderValue};
use mohair_web::{Error, PLAIN_TEXT, Rejection, Request, Response, StatusCode, point_to, respond};
use tokio::sync::watch;

use crate::site::Site;
use crate::stats::Snapshot;

const RETRY_SECONDS: HeaderValue = HeaderValue::from_static("3");

pub type Answer = Result<Response, Error>;

/// What the web port keeps from one term to the next.
#[derive(Clone, Debug)]
pub struct PortState {
    pub role: Arc<Role>,
    pub site: watch::Receiver<Weak<Site>>,
}

/// A request that a standby answers for itself.
pub struct RoleCall {
    pub role: Arc<Role>,
    /// `None` on a standby.
    pub site: Option<Arc<Site>>,
    pub request: Request,
}

/// A request for something that no ACL protects.
pub struct PublicCall {
    pub site: Arc<Site>,
    pub request: Request,
}

/// A request from a known user. The handler applies the user's rights to whatever it reads.
pub struct Call {
    pub site: Arc<Site>,
    pub request: Request,
    pub caller: Caller,
    pub rights: Rights,
}

/// Admits anyone, whether this ResourceManager is active or a standby.
pub async fn any_role(PortState { role, site }: PortState, request: Request) -> Result<RoleCall, Rejection> {
    let site = role.is_active().then(|| site.borrow().upgrade()).flatten();
    Ok(RoleCall { role, site, request })
}

/// Admits anyone. A standby sends the caller to the active ResourceManager.
pub async fn public(state: PortState, request: Request) -> Result<PublicCall, Rejection> {
    match any_role(state, request).await? {
        RoleCall { site: Some(site), request, .. } => Ok(PublicCall { site, request }),
        RoleCall { role, request, .. } => Err(redirect_to_active(&role, &request)?.into()),
    }
}

/// Admits an authenticated user, and looks up their rights. A standby redirects, as for [`public`].
pub async fn user(state: PortState, request: Request) -> Result<Call, Rejection> {
    let PublicCall { site, request } = public(state, request).await?;
    let caller = request.caller()?;
    let rights = site.service.rights(&caller).await;
    Ok(Call { site, request, caller, rights })
}

impl From<Call> for PublicCall {
    fn from(Call { site, request, .. }: Call) -> Self {
        Self { site, request }
    }
}

impl Call {
    pub async fn snapshot(&self) -> Result<Arc<Snapshot>, Error> {
        Ok(self.site.snapshots.get(&self.site.service).await?)
    }

    /// Reads one application on the core's thread, if the caller may view it.
    pub async fn view<T: Send + 'static>(
        &self,
        id: ApplicationId,
        read: impl FnOnce(&Application, &Cluster) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let rights = self.rights.clone();
        let checked = move |app: &Application, cluster: &Cluster| {
            rights.require(Operation::View, app, cluster).map(|()| read(app, cluster))
        };
        Ok(read_application(&self.site, id, checked).await??)
    }
}

/// Reads one application on the core's thread, without checking anyone's rights.
pub async fn read_application<T: Send + 'static>(
    site: &Site,
    id: ApplicationId,
    read: impl FnOnce(&Application, &Cluster) -> T + Send + 'static,
) -> Result<T, Error> {
    match site.service.applications.read(id, |app, cluster| Ok(read(app, cluster))).await {
        Err(mohair_manager::Error::Refused(Refusal::UnknownApplication(_))) => {
            Err(Error::not_found(format!("app with id: {id} not found")))
        }
        result => Ok(result?),
    }
}

/// The redirect is a 307, so that the caller sends its method and its body again.
pub fn redirect_to_active(role: &Role, request: &Request) -> Answer {
    if let Some(active) = role.active_web_address() {
        let path = request.head.uri.path_and_query().map(|path| path.as_str());
        let path = path.filter(|path| path.starts_with('/')).unwrap_or("/");
        return point_to(StatusCode::TEMPORARY_REDIRECT, &format!("http://{}{path}", reachable(active)));
    }
    let cause = role.zookeeper_error().map(|error| format!(". It {error}")).unwrap_or_default();
    let message = format!("{} is a standby, and knows of none that is active{cause}", role.name());
    if request.head.uri.path().starts_with("/ws/") {
        return Err(Error::new(StatusCode::SERVICE_UNAVAILABLE, message));
    }
    let mut response = respond(PLAIN_TEXT, message + "\n");
    *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
    response.headers_mut().extend([(header::RETRY_AFTER, RETRY_SECONDS), (header::REFRESH, RETRY_SECONDS)]);
    Ok(response)
}
