//! The task records of live applications. A master writes its own, so that a later attempt can carry on.
//!
//! `tasks_<application>` says that there is a record, and `tasks_<application>-<number>` is one page of it.

use std::collections::{BTreeMap, HashMap, HashSet};

use bytes::Bytes;
use mohair_model::ApplicationId;
use mohair_wire::proto::MohairTaskPage;

use super::name::{RecordName, TASKS_PREFIX};
use super::seal::{damaged, seal, unseal};
use super::{Error, Store};

/// The limit on one application's record. A million tasks take about a third of it.
const RECORD_BYTES_MAX: usize = 256 << 20;
/// What a page is taken to cost besides its contents.
const PAGE_OVERHEAD_BYTES: usize = 256;

#[derive(Debug, Default)]
pub struct TaskRecords(HashMap<ApplicationId, Record>);

#[derive(Debug, Default)]
struct Record {
    pages: BTreeMap<u32, TaskPage>,
    bytes: usize,
    /// Whether `tasks_<application>` was found at start-up.
    has_marker: bool,
    /// Whether a page could not be read at start-up.
    is_damaged: bool,
}

/// A page in its stored form.
#[derive(Clone, Debug)]
pub struct TaskPage {
    number: u32,
    version: u64,
    sealed: Bytes,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SaveTasksError {
    #[error("The task record of {0} is missing, or was damaged")]
    Missing(ApplicationId),
    #[error("The task record of {0} would pass its limit of {limit} MiB; split the job", limit = RECORD_BYTES_MAX >> 20)]
    TooLarge(ApplicationId),
}

impl TaskPage {
    pub fn new(page: &MohairTaskPage) -> Self {
        Self { number: page.number(), version: page.version(), sealed: seal(page) }
    }

    pub fn contents(&self) -> MohairTaskPage {
        unseal(TASKS_PREFIX, &self.sealed).expect("a page is checked when it is loaded")
    }

    fn cost(&self) -> usize {
        self.sealed.len() + PAGE_OVERHEAD_BYTES
    }
}

impl TaskRecords {
    pub fn exists(&self, id: ApplicationId) -> bool {
        self.0.contains_key(&id)
    }

    pub fn create(&mut self, id: ApplicationId, store: &mut Store) {
        self.0.insert(id, Record::default());
        store.put(RecordName::Tasks(id), Some(seal(&())));
        store.commit();
    }

    /// Returns the pages in order, starting at the one numbered `first`.
    pub fn pages(&self, id: ApplicationId, first: u32) -> impl Iterator<Item = &TaskPage> {
        self.0.get(&id).into_iter().flat_map(move |record| record.pages.range(first..)).map(|(_, page)| page)
    }

    /// Stores `pages`. A page that is no newer than the stored one comes from a repeated call, and is
    /// skipped.
    pub fn save(
        &mut self,
        id: ApplicationId,
        pages: Vec<TaskPage>,
        store: &mut Store,
    ) -> Result<(), SaveTasksError> {
        let record = self.0.get_mut(&id).ok_or(SaveTasksError::Missing(id))?;
        for page in pages {
            if record.pages.get(&page.number).is_some_and(|stored| stored.version >= page.version) {
                continue;
            }
            if record.bytes + page.cost() > RECORD_BYTES_MAX {
                return Err(SaveTasksError::TooLarge(id));
            }
            store.put(RecordName::TaskPage(id, page.number), Some(page.sealed.clone()));
            record.insert(page);
        }
        store.commit();
        Ok(())
    }

    pub fn delete(&mut self, id: ApplicationId, store: &Store) {
        if let Some(record) = self.0.remove(&id) {
            record.names(id).for_each(|name| store.put(name, None));
        }
    }

    /// Adds one stored record whose name starts with [`TASKS_PREFIX`].
    pub(super) fn load(&mut self, name: &str, sealed: &Bytes) -> Result<(), Error> {
        let application = name[TASKS_PREFIX.len()..].split('-').next().unwrap_or_default();
        let id = application.parse().map_err(|error| damaged(name, error))?;
        let record = self.0.entry(id).or_default();
        if name == RecordName::Tasks(id).to_string() {
            unseal::<()>(name, sealed)?;
            record.has_marker = true;
            return Ok(());
        }
        let page = unseal::<MohairTaskPage>(name, sealed).and_then(|page| {
            let is_its_own = RecordName::TaskPage(id, page.number()).to_string() == name;
            is_its_own.then_some(page).ok_or_else(|| damaged(name, "it is another page"))
        });
        record.is_damaged |= page.is_err();
        record.insert(TaskPage::new(&page?));
        Ok(())
    }

    /// Drops the records that are not whole, since a task that is missing from one would be run again, and those
    /// of applications that have ended. Returns the names to delete from the store.
    pub(super) fn discard_unusable(&mut self, live: &HashSet<ApplicationId>) -> Vec<RecordName> {
        let is_usable =
            |id: &_, record: &Record| live.contains(id) && record.has_marker && !record.is_damaged;
        let unusable = self.0.extract_if(|id, record| !is_usable(id, record));
        unusable.flat_map(|(id, record)| record.names(id)).collect()
    }
}

impl Record {
    fn insert(&mut self, page: TaskPage) {
        self.bytes += page.cost();
        self.bytes -= self.pages.insert(page.number, page).map_or(0, |replaced| replaced.cost());
    }

    fn names(self, id: ApplicationId) -> impl Iterator<Item = RecordName> {
        let pages = self.pages.into_keys().map(move |number| RecordName::TaskPage(id, number));
        std::iter::once(RecordName::Tasks(id)).chain(pages)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::NullBackend;

    const ID: ApplicationId = ApplicationId { cluster_timestamp: 7, sequence: 1 };
    const SAMPLE: &[u8] = include_bytes!("../../tests/samples/task-page-1");

    fn loaded(page: &[u8]) -> (TaskRecords, Result<(), Error>) {
        let mut records = TaskRecords::default();
        records.load("tasks_application_7_0001", &seal(&())).unwrap();
        let result = records.load("tasks_application_7_0001-2", &Bytes::copy_from_slice(page));
        records.discard_unusable(&HashSet::from([ID]));
        (records, result)
    }

    #[test]
    fn a_page_of_the_first_version_opens() {
        let page = loaded(SAMPLE).0.pages(ID, 0).next().unwrap().contents();
        let [failed, running, waiting] = &page.tasks[..] else { panic!("{page:?}") };
        assert_eq!(
            (failed.exit_status, failed.exit_cause(), failed.diagnostics()),
            (Some(-104), 3, "Too big.")
        );
        assert_eq!(running.container_id, Some(ID.attempt(1).container(0, 5).into()));
        assert_eq!((running.node_id.as_ref().unwrap().host(), running.assigned_ms()), ("n1", 9));
        assert_eq!((waiting.container_id, waiting.tries()), (None, 2));
    }

    #[test]
    fn one_damaged_page_discards_the_whole_record() {
        let (records, result) = loaded(&SAMPLE[1..]);
        assert!(result.is_err() && !records.exists(ID));
    }

    #[test]
    fn a_late_call_does_not_undo_a_newer_one() {
        let mut store = Store::start(Box::new(NullBackend)).unwrap();
        let mut records = TaskRecords::default();
        let page =
            |version| vec![TaskPage::new(&MohairTaskPage { version: Some(version), ..Default::default() })];
        assert_eq!(records.save(ID, page(1), &mut store), Err(SaveTasksError::Missing(ID)));
        records.create(ID, &mut store);
        records.save(ID, page(2), &mut store).unwrap();
        records.save(ID, page(1), &mut store).unwrap();
        assert_eq!(records.pages(ID, 0).map(|page| page.version).collect::<Vec<_>>(), [2]);
    }
}
