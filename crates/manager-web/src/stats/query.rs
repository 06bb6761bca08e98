//! Answers a [`Query`] in JSON, whether it came by HTTP or by RPC.

use mohair_auth::{Caller, Rights};
use mohair_manager::{ClientService, Error, Result, in_background};
use mohair_stats::{InvalidQuery, Query};
use mohair_wire::proto::{MohairReadFiguresRequest, MohairReadFiguresResponse};
use serde::Serialize;

use super::application::{containers_on, detail};
use super::cache::SnapshotCache;
use super::snapshot::hidden_from;
use super::usage;

pub async fn answer_rpc(
    service: &ClientService,
    snapshots: &SnapshotCache,
    caller: &Caller,
    request: MohairReadFiguresRequest,
) -> Result<MohairReadFiguresResponse> {
    let query: Query =
        request.path().parse().map_err(|error: InvalidQuery| Error::InvalidStatsQuery(error.to_string()))?;
    let query = query.between(request.from_ms, request.to_ms);
    let json = answer(service, snapshots, query, service.rights(caller).await).await?;
    Ok(MohairReadFiguresResponse { json: Some(json) })
}

pub async fn answer(
    service: &ClientService,
    snapshots: &SnapshotCache,
    query: Query,
    rights: Rights,
) -> Result<String> {
    match query {
        Query::Cluster => Ok(json(&snapshots.get(service).await?.cluster)),
        Query::Queues => {
            let snapshot = snapshots.get(service).await?;
            in_background(snapshot.queues.len(), move || json(&snapshot.queues)).await
        }
        Query::Nodes => {
            let snapshot = snapshots.get(service).await?;
            in_background(snapshot.nodes.len(), move || json(&snapshot.nodes)).await
        }
        Query::ContainersOn(node) => {
            let containers = containers_on(service, node, rights).await?;
            in_background(containers.len(), move || json(containers)).await
        }
        Query::Applications => {
            let snapshot = snapshots.get(service).await?;
            let hidden = hidden_from(service, &snapshot, rights.clone()).await?;
            let items = snapshot.applications.len();
            in_background(items, move || json(snapshot.applications_for(&hidden, rights.filters_lists))).await
        }
        Query::Application(id) => {
            let detail = detail(service, id, rights).await?;
            in_background(detail.containers.len(), move || json(detail)).await
        }
        Query::Usage { from, to } => {
            let report = usage::report(service, from, to, rights).await?;
            in_background(report.pairs.len(), move || json(report)).await
        }
    }
}

fn json(stats: impl Serialize) -> String {
    serde_json::to_string(&stats).expect("the stats have only text as keys")
}
