//! Applies the rules of `mohair-auth` to the core's applications and queues.

use std::collections::HashMap;
use std::sync::Arc;

use mohair_auth::{Denied, Operation, Rights};
use mohair_lifecycle::{Application, Cluster};

use crate::Error;
use crate::core::{Core, Reader};

/// Checks a caller's [`Rights`] against an application. Call it on the core's thread, in the same step that
/// reads or changes the application, so that the application cannot move to another queue in between.
pub trait ApplicationRights {
    fn may(&self, operation: Operation, app: &Application, cluster: &Cluster) -> bool;
    fn require(&self, operation: Operation, app: &Application, cluster: &Cluster) -> Result<(), Denied>;
}

impl ApplicationRights for Rights {
    fn may(&self, operation: Operation, app: &Application, cluster: &Cluster) -> bool {
        let acl = match operation {
            Operation::View => &app.spec.viewers,
            Operation::Modify => &app.spec.modifiers,
        };
        self.allows(app.user(), acl, &app.queue, |queue| administers(self, queue, cluster))
    }

    fn require(&self, operation: Operation, app: &Application, cluster: &Cluster) -> Result<(), Denied> {
        if self.may(operation, app, cluster) {
            return Ok(());
        }
        Err(Denied::Application {
            user: self.user.clone(),
            operation,
            id: app.id(),
            owner: app.user().to_owned(),
            queue: app.queue.clone(),
        })
    }
}

/// Makes the test for which applications belong in the caller's lists. The test can run on any thread, because
/// it carries a copy of which queues the caller administers.
pub async fn list_filter(
    core: &Core,
    rights: &Rights,
    only_viewable: bool,
) -> Result<impl Fn(&Application) -> bool + Send + Sync + use<>, Error> {
    let mut filter = None;
    if !rights.is_administrator && (only_viewable || rights.filters_lists) {
        let mut reader = Reader::new(core);
        let paths = reader.queues("root").await?.into_iter().map(|queue| queue.path).collect();
        let for_core = rights.clone();
        let look = move |cluster: &Cluster, path: Arc<str>| {
            let is_administrator = administers(&for_core, &path, cluster)?;
            Some((path, is_administrator))
        };
        let queues: HashMap<_, _> = reader.each(paths, look).await?.into_iter().collect();
        filter = Some((rights.clone(), queues));
    }
    Ok(move |app: &Application| {
        filter.as_ref().is_none_or(|(rights, queues)| {
            rights.allows(app.user(), &app.spec.viewers, &app.queue, |queue| queues.get(queue).copied())
        })
    })
}

/// Whether the caller administers a queue, or `None` if there is no such queue.
fn administers(rights: &Rights, queue: &str, cluster: &Cluster) -> Option<bool> {
    let (_, administers) = cluster.scheduler().queue_rights(&rights.user, &rights.groups, queue)?;
    Some(administers)
}
