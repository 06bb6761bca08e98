//! Fenced writes.
//!
//! Each transaction begins by rewriting one znode at the version that its writer left it in. The whole
//! transaction therefore fails once a successor has touched that znode. After a broken connection, the
//! znode's data also tells whether the transaction arrived.

use std::time::Duration;

use tokio::time::sleep;
use zookeeper_client::{Client, Error, MultiWriteError, MultiWriteResult, MultiWriter};

use crate::lease::LeaderLease;

const RETRY_PAUSE: Duration = Duration::from_millis(20);

/// Writes to ZooKeeper for as long as nobody else has written the znode at `path`, and the lease holds.
#[derive(Debug)]
pub struct FencedWriter {
    pub client: Client,
    pub path: String,
    pub version: i32,
    pub lease: LeaderLease,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum WriteError {
    #[error("another ResourceManager has taken over")]
    Fenced,
    #[error("its lease has ended, since ZooKeeper was silent or refused a write")]
    LeaseEnded,
    #[error("ZooKeeper says: {0}")]
    Refused(#[from] Error),
}

/// Whether the connection broke, so that the request may or may not have arrived.
pub fn is_transient(error: &Error) -> bool {
    matches!(error, Error::ConnectionLoss | Error::Timeout | Error::Throttled | Error::Custom(_))
}

impl WriteError {
    /// Whether the write might succeed in a new session.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Refused(error) => {
                is_transient(error) || matches!(error, Error::SessionExpired | Error::SessionMoved)
            }
            Self::Fenced | Self::LeaseEnded => true,
        }
    }
}

impl FencedWriter {
    /// Applies the operations that `fill` adds, exactly once. `mark` becomes the znode's data, and must
    /// differ from the previous mark.
    pub async fn write(
        &mut self,
        mark: &[u8],
        fill: impl Fn(&mut MultiWriter) -> Result<(), Error>,
    ) -> Result<(), WriteError> {
        let attempts = async {
            loop {
                match self.try_write(mark, &fill).await {
                    Err(WriteError::Refused(error)) if is_transient(&error) => sleep(RETRY_PAUSE).await,
                    result => return result,
                }
            }
        };
        self.version = tokio::select! {
            biased;
            () = self.lease.ended() => return Err(WriteError::LeaseEnded),
            version = attempts => version?,
        };
        Ok(())
    }

    /// Returns the znode's new version.
    async fn try_write(
        &self,
        mark: &[u8],
        fill: &impl Fn(&mut MultiWriter) -> Result<(), Error>,
    ) -> Result<i32, WriteError> {
        // Versions wrap round, and version -1 would match any znode, so two writes step over it.
        let steps = if self.version == -2 { 2 } else { 1 };
        let mut writer = self.client.new_multi_writer();
        for step in 0..steps {
            writer.add_set_data(&self.path, mark, Some(self.version + step))?;
        }
        fill(&mut writer)?;
        match writer.commit().await {
            Ok(results) => Ok(version_after(&results, steps as usize - 1)?),
            Err(MultiWriteError::OperationFailed { index: 0, source: Error::BadVersion | Error::NoNode }) => {
                match self.client.get_data(&self.path).await {
                    Ok((data, stat)) if data == mark => Ok(stat.version),
                    Ok(_) | Err(Error::NoNode) => Err(WriteError::Fenced),
                    Err(error) => Err(error.into()),
                }
            }
            Err(error) => Err(Error::from(error).into()),
        }
    }
}

/// The version that the operation at `index` gave to its znode.
pub fn version_after(results: &[MultiWriteResult], index: usize) -> Result<i32, Error> {
    match results.get(index) {
        Some(MultiWriteResult::SetData { stat }) => Ok(stat.version),
        _ => Err(Error::UnexpectedError("a transaction's reply lacks a result".to_owned())),
    }
}
