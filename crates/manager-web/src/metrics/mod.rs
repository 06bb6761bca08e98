//! `/metrics` for Prometheus, and `/jmx` for the tools that monitor Hadoop.
//!
//! Both start from the shared snapshot. The core's thread only copies its counters, and another writes the text.

mod beans;
mod jmx;
mod prometheus;

use std::sync::Arc;

use mohair_lifecycle::Counters;
use mohair_manager::{Activity, in_background};
use mohair_web::Response;

use self::jmx::JmxQuery;
use crate::access::{Answer, RoleCall};
use crate::site::Site;
use crate::stats::Snapshot;

/// Everything that one reply is made from.
struct Scrape {
    snapshot: Arc<Snapshot>,
    counters: Counters,
    activity: Activity,
}

pub async fn prometheus(RoleCall { site, .. }: RoleCall) -> Answer {
    match site {
        Some(site) => scrape(&site, prometheus::of_active).await,
        None => Ok(prometheus::of_role(false).into_response()),
    }
}

pub async fn jmx(RoleCall { site, request, .. }: RoleCall) -> Answer {
    let query = JmxQuery::of(&request)?;
    let Some(site) = site else { return Ok(query.answer(&[beans::role("standby")])) };
    let settings = site.service.settings.clone();
    scrape(&site, move |scrape| query.answer(&beans::of_active(&settings.policy, scrape, &query))).await
}

async fn scrape(site: &Site, write: impl FnOnce(&Scrape) -> Response + Send + 'static) -> Answer {
    let snapshot = site.snapshots.get(&site.service).await?;
    let mut reader = site.service.reader();
    let counters = reader.once(|cluster| cluster.counters().clone()).await?;
    let scrape = Scrape { snapshot, counters, activity: reader.activity().await? };
    Ok(in_background(site.snapshots.items(), move || write(&scrape)).await?)
}
