//! `/metrics` for Prometheus, and `/jmx` for what watched Hadoop.
//!
//! Both start from the shared snapshot. The core's thread only copies its counters; the text is made elsewhere.

mod beans;
mod jmx;
mod prometheus;

use std::sync::Arc;
use std::time::{Duration, Instant};

use mohair_lifecycle::Counters;
use mohair_model::Histogram;
use mohair_web::{Error, Request, Response};

use crate::Context;
use crate::core::{Reader, State, in_background};
use crate::figures::Snapshot;
use crate::store::Commits;

/// How the core's thread keeps up.
#[derive(Clone, Debug, Default)]
pub struct CoreTimes {
    waits: Histogram,
    busy: Duration,
}

/// All that one scrape is made from.
struct Reading {
    snapshot: Arc<Snapshot>,
    counters: Counters,
    core: CoreTimes,
    commits: Commits,
}

impl CoreTimes {
    /// For a call that has just ended.
    pub fn note(&mut self, queued: Instant, began: Instant) {
        self.waits.observe(began - queued);
        self.busy += began.elapsed();
    }
}

pub async fn prometheus(context: &Arc<Context>) -> Result<Response, Error> {
    render(context, |_, reading| prometheus::of_active(reading)).await
}

pub async fn jmx(context: &Arc<Context>, request: &Request) -> Result<Response, Error> {
    let query = jmx::Query::of(request)?;
    render(context, move |context, reading| query.answer(&beans::of_active(context, reading, &query))).await
}

/// A standby answers these two for itself, or monitoring would count the active one twice.
pub fn of_standby(request: &Request) -> Option<Result<Response, Error>> {
    match request.segments().as_slice() {
        [name] if name == "metrics" => Some(Ok(prometheus::of_role(false).into_response())),
        [name] if name == "jmx" => {
            Some(jmx::Query::of(request).map(|it| it.answer(&[beans::role("standby")])))
        }
        _ => None,
    }
}

async fn render(
    context: &Arc<Context>,
    write: impl FnOnce(&Context, &Reading) -> Response + Send + 'static,
) -> Result<Response, Error> {
    let snapshot = context.snapshot().await?;
    let read = |State { cluster, store, times, .. }: &State| Reading {
        snapshot,
        counters: cluster.counters().clone(),
        core: times.clone(),
        commits: store.progress().commits(),
    };
    let (reading, for_thread) = (Reader::new(&context.core).once(read).await?, context.clone());
    Ok(in_background(context.figures.items(), move || write(&for_thread, &reading)).await?)
}
