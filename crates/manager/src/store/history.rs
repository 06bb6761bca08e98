//! Finished applications, on this machine's disk. Every method blocks.

use std::collections::BTreeSet;
use std::ops::{ControlFlow, RangeInclusive};
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use mohair_lifecycle::Application;
use mohair_model::{ApplicationId, ResourceTypes, Timestamp};
use redb::{ReadableTable, TableDefinition};

use super::application::{Detail, decode};
use super::database::Database;
use super::{Error, StateDir};

/// The records, keyed by the time of their end and then their id, so that a listing or an expiry reads a
/// range.
const APPLICATIONS: TableDefinition<&[u8], &[u8]> = TableDefinition::new("applications");
/// Maps an application's id to its key in [`APPLICATIONS`].
const KEYS: TableDefinition<&[u8], &[u8]> = TableDefinition::new("keys");
const TIME_BYTES: usize = 8;
/// This limit keeps each transaction of an expiry small.
const EXPIRED_AT_ONCE: usize = 2000;

#[derive(Debug)]
pub struct History {
    database: Database,
    types: ResourceTypes,
    /// The damaged records that have been logged, so that each is logged only once.
    reported: Mutex<BTreeSet<String>>,
}

/// A big-endian time sorts as a number, and the id stays readable for naming a damaged record.
fn key(ended: Timestamp, id: &str) -> Vec<u8> {
    [&ended.0.max(0).to_be_bytes(), id.as_bytes()].concat()
}

fn id_in(key: &[u8]) -> &[u8] {
    key.get(TIME_BYTES..).unwrap_or_default()
}

impl History {
    /// Without a directory, the history is kept in memory. No file is opened yet.
    pub fn new(dir: Option<Arc<StateDir>>, types: ResourceTypes) -> Self {
        Self { database: Database::new(dir, "history.redb"), types, reported: Mutex::default() }
    }

    /// Says why nothing more should be stored, if the disk is nearly full.
    pub fn disk_shortage(&self) -> Option<String> {
        self.database.disk_shortage()
    }

    /// Stores each record under its id and the time of its end, in place of any record with the same id.
    pub fn put(&self, records: &[(ApplicationId, Timestamp, Bytes)]) -> Result<(), Error> {
        self.database.write(|transaction| {
            let mut applications = transaction.open_table(APPLICATIONS)?;
            let mut keys = transaction.open_table(KEYS)?;
            for (id, ended, record) in records {
                let key = key(*ended, &id.to_string());
                if let Some(earlier) = keys.insert(id_in(&key), &key[..])? {
                    applications.remove(earlier.value())?;
                }
                applications.insert(&key[..], &record[..])?;
            }
            Ok(())
        })
    }

    pub fn get(&self, id: ApplicationId) -> Result<Option<Application>, Error> {
        let name = id.to_string();
        let found = self.database.read(|transaction| {
            let applications = transaction.open_table(APPLICATIONS)?;
            let keys = transaction.open_table(KEYS)?;
            let Some(key) = keys.get(name.as_bytes())? else { return Ok(None) };
            let record = applications.get(key.value())?;
            Ok(record.map(|record| decode(&name, record.value(), &self.types, Detail::Whole)))
        })?;
        Ok(found.transpose()?.map(|stored| stored.application))
    }

    /// Visits the applications that ended within `ended`, the latest first, and skips damaged records.
    pub fn scan(
        &self,
        ended: RangeInclusive<Timestamp>,
        mut visit: impl FnMut(Application) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        if ended.is_empty() {
            return Ok(());
        }
        let first = key(*ended.start(), "");
        let past_last = key(*ended.end(), "~");
        self.database.read(|transaction| {
            for entry in transaction.open_table(APPLICATIONS)?.range(&first[..]..&past_last[..])?.rev() {
                let (key, record) = entry?;
                let name = String::from_utf8_lossy(id_in(key.value()));
                match decode(&name, record.value(), &self.types, Detail::Summary)
                    .map(|stored| visit(stored.application))
                {
                    Ok(ControlFlow::Continue(())) => {}
                    Ok(ControlFlow::Break(())) => break,
                    Err(error) => self.report(&name, &error),
                }
            }
            Ok(())
        })
    }

    fn report(&self, name: &str, error: &Error) {
        if self.reported.lock().unwrap_or_else(PoisonError::into_inner).insert(name.to_owned()) {
            tracing::error!("in the history, {error}. It is left out of lists");
        }
    }

    /// Deletes the applications that ended before `cutoff`.
    pub fn expire(&self, cutoff: Timestamp) -> Result<(), Error> {
        let cutoff = key(cutoff, "");
        loop {
            let expired: Vec<Vec<u8>> = self.database.read(|transaction| {
                let applications = transaction.open_table(APPLICATIONS)?;
                let oldest = applications.range(..&cutoff[..])?.take(EXPIRED_AT_ONCE);
                oldest.map(|entry| Ok(entry?.0.value().to_vec())).collect()
            })?;
            if expired.is_empty() {
                return Ok(());
            }
            self.database.write(|transaction| {
                let mut applications = transaction.open_table(APPLICATIONS)?;
                let mut keys = transaction.open_table(KEYS)?;
                for key in &expired {
                    applications.remove(&key[..])?;
                    keys.remove(id_in(key))?;
                }
                Ok(())
            })?;
        }
    }
}
