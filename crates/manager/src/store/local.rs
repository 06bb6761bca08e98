//! The backends of a ResourceManager that stands alone.

use std::sync::Arc;

use bytes::Bytes;
use redb::{ReadableTable, TableDefinition};

use super::database::Database;
use super::{Backend, Changes, Error, Folder};

/// Only bytes, so that no encoding of redb's is part of our format.
const RECORDS: TableDefinition<&[u8], &[u8]> = TableDefinition::new("records");

/// Records in a file on this machine.
#[derive(Debug)]
pub struct Local {
    folder: Arc<Folder>,
    database: Database,
}

/// For a cluster that ends with its process.
#[derive(Debug)]
pub struct Forgetful;

impl Local {
    pub fn new(folder: Arc<Folder>) -> Self {
        Self { database: Database::new(Some(folder.clone()), "live.redb"), folder }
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

impl Backend for Local {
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
            Err(error) if error.is_lack_of_space() && self.folder.give_up_reserve() => {
                tracing::warn!("{error}. The space in reserve is now in use; free some more");
                self.write(changes)
            }
            result => result.inspect(|()| self.folder.keep_reserve()),
        }
    }
}

impl Backend for Forgetful {
    fn load(&mut self) -> Result<Vec<(String, Bytes)>, Error> {
        Ok(Vec::new())
    }

    fn commit(&mut self, _: &Changes) -> Result<(), Error> {
        Ok(())
    }
}
