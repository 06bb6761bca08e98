//! The backends of a standalone ResourceManager.

use std::sync::Arc;

use bytes::Bytes;
use redb::{ReadableTable, TableDefinition};

use super::database::Database;
use super::{Backend, Changes, Error, StateDir};

/// Keys and values are plain bytes, so that none of redb's encodings becomes part of our format.
const RECORDS: TableDefinition<&[u8], &[u8]> = TableDefinition::new("records");

/// Keeps the records in a file on this machine.
#[derive(Debug)]
pub struct LocalBackend {
    dir: Arc<StateDir>,
    database: Database,
}

/// Keeps nothing, for a cluster that ends with its process.
#[derive(Debug)]
pub struct NullBackend;

impl LocalBackend {
    pub fn new(dir: Arc<StateDir>) -> Self {
        Self { database: Database::new(Some(dir.clone()), "live.redb"), dir }
    }

    fn write(&self, changes: &Changes) -> Result<(), Error> {
        self.database.write(|transaction| {
            let mut table = transaction.open_table(RECORDS)?;
            for (name, contents) in changes {
                match contents {
                    Some(contents) => table.insert(name.as_bytes(), &contents[..])?,
                    None => table.remove(name.as_bytes())?,
                };
            }
            Ok(())
        })
    }
}

impl Backend for LocalBackend {
    fn load(&mut self) -> Result<Vec<(String, Bytes)>, Error> {
        self.database.read(|transaction| {
            let mut records = Vec::new();
            for entry in transaction.open_table(RECORDS)?.iter()? {
                let (name, contents) = entry?;
                let name = String::from_utf8_lossy(name.value()).into_owned();
                records.push((name, Bytes::copy_from_slice(contents.value())));
            }
            Ok(records)
        })
    }

    fn commit(&mut self, changes: &Changes) -> Result<(), Error> {
        match self.write(changes) {
            Err(error) if error.is_lack_of_space() && self.dir.give_up_reserve() => {
                tracing::warn!("{error}. The space in reserve is now in use; free some more");
                self.write(changes)
            }
            result => result.inspect(|()| self.dir.keep_reserve()),
        }
    }
}

impl Backend for NullBackend {
    fn load(&mut self) -> Result<Vec<(String, Bytes)>, Error> {
        Ok(Vec::new())
    }

    fn commit(&mut self, _: &Changes) -> Result<(), Error> {
        Ok(())
    }
}
