//! Hadoop's REST API under `/ws/v1/cluster`, like its `RMWebServices`, and our stats under `/ws/v1/mohair`.
//!
//! Hadoop's replies are built as [`mohair_web::Fields`], in the order in which Hadoop writes them.

mod app_info;
pub mod applications;
pub mod attempts;
mod capacity;
pub mod changes;
pub mod cluster;
mod fair;
mod input;
mod queues;
pub mod scheduler;
mod submission;
mod values;

use mohair_stats::{InvalidQuery, Query};
use mohair_web::{Error, respond};

use crate::access::{Answer, Call};

pub async fn stats(Call { site, request, rights, .. }: Call) -> Answer {
    let query: Query = request.path_param("query").parse().map_err(|error| match error {
        InvalidQuery::Unknown(_) => Error::not_found(error),
        InvalidQuery::Id(_) => Error::bad_request(error),
    })?;
    let query = query.between(request.number("from")?, request.number("to")?);
    let json = crate::stats::answer(&site.service, &site.snapshots, query, rights).await?;
    Ok(respond("application/json; charset=utf-8", json))
}
