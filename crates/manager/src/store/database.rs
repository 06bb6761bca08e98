//! One redb file, which is opened when it is first needed, and again after an error.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::{Arc, PoisonError, RwLock};

use redb::backends::InMemoryBackend;
use redb::{ReadTransaction, ReadableDatabase, WriteTransaction};

use super::state_dir::private_file;
use super::{Error, StateDir};

/// redb's own cache can be small, because the kernel caches the file already.
const CACHE_BYTES: usize = 1 << 20;

#[derive(Debug)]
pub struct Database {
    /// With `None`, the database is in memory.
    dir: Option<Arc<StateDir>>,
    path: PathBuf,
    open: RwLock<Option<redb::Database>>,
}

impl Database {
    pub fn new(dir: Option<Arc<StateDir>>, name: &str) -> Self {
        let path = dir.as_ref().map_or_else(|| name.into(), |dir| dir.file(name));
        Self { dir, path, open: RwLock::default() }
    }

    pub fn disk_shortage(&self) -> Option<String> {
        self.dir.as_ref()?.shortage()
    }

    /// Whether anything has ever been written.
    fn exists(&self) -> bool {
        let is_open = self.open.read().unwrap_or_else(PoisonError::into_inner).is_some();
        is_open || (self.dir.is_some() && self.path.exists())
    }

    /// Runs a read transaction. If it opens a table that has never been written, the result is
    /// `T::default()`.
    pub fn read<T: Default>(
        &self,
        look: impl FnOnce(&ReadTransaction) -> Result<T, redb::Error>,
    ) -> Result<T, Error> {
        if !self.exists() {
            return Ok(T::default());
        }
        self.with(|database| match look(&database.begin_read()?) {
            Err(redb::Error::TableDoesNotExist(_)) => Ok(T::default()),
            other => other,
        })
    }

    /// Runs a write transaction, which is durable when this returns `Ok`.
    pub fn write<T>(
        &self,
        change: impl FnOnce(&WriteTransaction) -> Result<T, redb::Error>,
    ) -> Result<T, Error> {
        self.with(|database| {
            let mut transaction = database.begin_write()?;
            // Without quick repair, a start after a crash reads the whole file, and refuses it for one
            // damaged page.
            transaction.set_quick_repair(true);
            let result = change(&transaction)?;
            transaction.commit()?;
            Ok(result)
        })
    }

    fn with<T>(&self, work: impl FnOnce(&redb::Database) -> Result<T, redb::Error>) -> Result<T, Error> {
        // redb trusts its file, and may panic on one that is damaged.
        let attempt = catch_unwind(AssertUnwindSafe(|| {
            loop {
                if let Some(database) = &*self.open.read().unwrap_or_else(PoisonError::into_inner) {
                    return work(database);
                }
                let mut open = self.open.write().unwrap_or_else(PoisonError::into_inner);
                if open.is_none() {
                    *open = Some(self.create()?);
                }
            }
        }));
        let attempt =
            attempt.unwrap_or_else(|_| Err(redb::Error::Corrupted("its pages make no sense".to_owned())));
        attempt.map_err(|cause| {
            // After one failure, redb refuses everything until it is opened again.
            self.close();
            match cause {
                redb::Error::Corrupted(fault) => Error::DamagedFile { path: self.path.clone(), fault },
                redb::Error::Io(cause) if cause.kind() == std::io::ErrorKind::InvalidData => {
                    Error::DamagedFile { path: self.path.clone(), fault: cause.to_string() }
                }
                cause => Error::Database { path: self.path.clone(), cause },
            }
        })
    }

    fn create(&self) -> Result<redb::Database, redb::Error> {
        let mut builder = redb::Builder::new();
        builder.set_cache_size(CACHE_BYTES);
        let Some(dir) = &self.dir else {
            return Ok(builder.create_with_backend(InMemoryBackend::new())?);
        };
        if self.path.exists() {
            return Ok(builder.open(&self.path)?);
        }
        // A crash or a full disk must not leave half a file under the real name.
        let draft = self.path.with_extension("new");
        private_file(&draft)?.set_len(0)?;
        let database = builder.create(&draft)?;
        std::fs::rename(draft, &self.path)?;
        dir.sync()?;
        Ok(database)
    }

    fn close(&self) {
        let database = self.open.write().unwrap_or_else(PoisonError::into_inner).take();
        let _ = catch_unwind(AssertUnwindSafe(|| drop(database)));
    }
}
