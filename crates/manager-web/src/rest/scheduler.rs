//! `/ws/v1/cluster/scheduler`, in the form of whichever of Hadoop's schedulers is configured.

use mohair_manager::in_background;
use mohair_scheduler::policy::Mode;
use mohair_web::fields;

use super::queues::Queues;
use super::{capacity, fair};
use crate::access::{Answer, PublicCall};

pub async fn describe(PublicCall { site, request }: PublicCall) -> Answer {
    let mut reader = site.service.reader();
    let queues = Queues::read(&mut reader).await?;
    reader.until_stored().await?;
    let describe = match site.service.settings.policy.mode {
        Mode::Capacity(_) => capacity::describe,
        Mode::Fair(_) => fair::describe,
    };
    let format = request.format();
    let items = queues.items();
    let write = move || format.wrapped("scheduler", fields! { "schedulerInfo": describe(&queues) });
    Ok(in_background(items, write).await?)
}
