//! Growing and shrinking a running container: Hadoop's container updates.

use std::sync::Arc;

use mohair_model::{AttemptId, ContainerId, ContainerSize, Resources};

use crate::Cluster;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resize {
    pub container: ContainerId,
    /// The version that the master last saw.
    pub version: i32,
    /// `None` for a change that is not one of size.
    pub size: Option<Resources>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ResizeRefusal {
    /// Its place among the call's resizes.
    pub index: usize,
    pub fault: ResizeFault,
    pub current_version: Option<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResizeFault {
    UnknownContainer,
    WrongVersion,
    /// The same call asks for another change to the container.
    Conflicting,
    SizeNotAllowed,
}

impl Cluster {
    /// A bad one fails alone, not the call that brought it.
    pub(crate) fn request_resizes(&mut self, attempt: AttemptId, resizes: &[Resize]) -> Vec<ResizeRefusal> {
        let (mut seen, mut refusals) = (std::collections::BTreeSet::new(), Vec::new());
        for (index, resize) in resizes.iter().enumerate() {
            let own = self
                .container(resize.container)
                .filter(|_| resize.container.application() == attempt.application);
            let current_version = own
                .filter(|container| !container.is_stopping())
                .map(|container| container.allocation.version);
            let fault = match (current_version, &resize.size) {
                (None, _) => ResizeFault::UnknownContainer,
                (Some(version), _) if version != resize.version => ResizeFault::WrongVersion,
                _ if !seen.insert(resize.container) => ResizeFault::Conflicting,
                (_, Some(size)) if self.scheduler.resize(resize.container, size).is_ok() => continue,
                _ => ResizeFault::SizeNotAllowed,
            };
            refusals.push(ResizeRefusal { index, fault, current_version });
        }
        refusals
    }

    /// As in Hadoop, the node hears of a smaller size from us, and of a larger one from the master.
    pub(crate) fn apply_resize(&mut self, id: ContainerId, size: Arc<ContainerSize>) {
        let Some(mut allocation) = self.container(id).map(|container| container.allocation.clone()) else {
            return;
        };
        let has_grown = !size.charged.fits_in(&allocation.size.charged);
        // The cap on CPU time stays as it was granted.
        allocation.size =
            Arc::new(ContainerSize { ycus: allocation.size.ycus, ..Arc::unwrap_or_clone(size) });
        (allocation.version, allocation.token_expires) =
            (allocation.version.saturating_add(1), self.uptime + self.limits.start_expiry.value);
        self.repost(id, |container| container.allocation = allocation.clone());
        if !has_grown {
            self.order(&allocation.node, |orders| orders.resized.push(allocation.clone()));
        }
        self.tell_master(id, |session| session.resized.push((allocation, has_grown)));
    }
}
