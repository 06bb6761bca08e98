//! Reads the ResourceManager's stats.
//!
//! They come over the client port, so they are found wherever any other command finds the ResourceManager.

use anyhow::Context;
use mohair_client::proto::MohairReadFiguresRequest;
use mohair_client::{Client, Error};
use mohair_stats::Query;
use mohair_wire::methods;
use serde::de::DeserializeOwned;

pub async fn read<T: DeserializeOwned>(client: &Client, query: &Query) -> anyhow::Result<T> {
    let (from_ms, to_ms) = match *query {
        Query::Usage { from, to } => (from, to),
        _ => (None, None),
    };
    let request = MohairReadFiguresRequest { path: Some(query.to_string()), from_ms, to_ms };
    let reply = client.call(methods::READ_FIGURES, request).await?;
    serde_json::from_str(reply.json())
        .context("cannot read the ResourceManager's figures; is it of another version?")
}

/// Whether `error` says that the ResourceManager is Hadoop's.
pub fn is_from_hadoop(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(Error::Unsupported { .. }))
}
