//! The table of this node's containers and applications. Its changes also go to the journal.

mod orders;
mod reports;
mod starts;
mod stored;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use indexmap::IndexMap;
use mohair_model::{ApplicationId, ContainerId, Exit, ExitCause, Timestamp, Usage, exit_status};
use mohair_wire::proto::ContainerLaunchContext;
use mohair_wire::{Exception, RemoteError};
use prost::Message;
use tokio::sync::{Notify, RwLock, mpsc, watch};

pub(crate) use self::orders::{Order, plain_exit};
pub(crate) use self::reports::{Output, Report, State};
use crate::application::Application;
use crate::metrics::Tally;
use crate::output::Logs;
use crate::state::{Blob, Interventions, Journal, Placement, Stage};
use crate::tokens::{Grant, steady_now};
use crate::{lock, shuffle};

/// How long an ended container or application is remembered at least. It is also a token's usual life.
const MEMORY_SPAN: Duration = Duration::from_secs(600);
/// The span in calls of [`Ledger::forget_old`], which a pause of the node cannot shorten.
const MEMORY_SWEEPS: u8 = 10;
/// However long its logs are kept.
const APPLICATION_SPAN_MAX: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Debug, Default)]
pub(crate) struct Ledger {
    books: Mutex<Books>,
    pub journal: Arc<Journal>,
    /// An application's end is remembered for as long, so that a restart does not shorten it.
    log_retention: Duration,
    /// Something has happened that the ResourceManager should hear of at once.
    pub news: Notify,
    emptied: Notify,
    /// A registration holds it from its list to its reply, and starts and resizes share it. So each is either
    /// in the list, or judged by the ResourceManager that has replied.
    pub door: RwLock<()>,
    tally: Mutex<Tally>,
}

#[derive(Debug, Default)]
struct Books {
    live: HashMap<ContainerId, Live>,
    /// In one block. A busy node remembers thousands, and an allocation for each would pin the holes around it.
    ended: IndexMap<ContainerId, Ended>,
    /// Ended containers that the ResourceManager has not acknowledged yet.
    unsettled: HashMap<ContainerId, Option<Grant>>,
    /// Those of them that it has not been told of.
    unsent: Vec<ContainerId>,
    applications: HashMap<ApplicationId, Arc<Application>>,
    /// With the time at which each ended.
    ended_applications: HashMap<ApplicationId, Timestamp>,
    is_closed: bool,
    /// Every start since this time after boot is on record. Earlier ones may have been lost with a journal.
    records_complete_since: Duration,
    /// Containers from before a restart whose logs this node cannot open, since it cannot act as their user.
    unreadable_logs: HashSet<ContainerId>,
}

#[derive(Debug)]
struct Live {
    grant: Grant,
    usage: Option<Usage>,
    orders: mpsc::UnboundedSender<Order>,
    launched: watch::Sender<Option<Arc<Logs>>>,
    /// `None` if it is not in the journal.
    stage: Option<Stage>,
    interventions: Interventions,
}

#[derive(Debug)]
struct Ended {
    exit: Exit,
    logs: Option<Logs>,
    /// False if the cluster ended it before any of its code ran, so that its work can run elsewhere.
    was_started: bool,
    /// No sooner than its token expires, so that the token cannot start it again.
    remember_until: Timestamp,
    /// How many sweeps it has been through.
    sweeps: u8,
    /// Whether it is in the journal. One that was refused for lack of room there is not.
    is_saved: bool,
}

/// What a new container's task starts with.
#[derive(Debug)]
pub(crate) struct Admission {
    pub application: Arc<Application>,
    pub orders: mpsc::UnboundedReceiver<Order>,
    /// Whether the journal has room for it.
    pub room: io::Result<()>,
}

impl Ledger {
    pub(crate) fn new(journal: Arc<Journal>, log_retention: Duration) -> Self {
        let books = Books { records_complete_since: starts::time_after_boot(), ..Books::default() };
        Self { books: books.into(), journal, log_retention, ..Self::default() }
    }

    pub(crate) fn has_started(&self, id: ContainerId) -> bool {
        let books = lock(&self.books);
        books.live.contains_key(&id) || books.ended.get(&id).is_some_and(|ended| ended.was_started)
    }

    /// Enters a container. `None` if it is here already, which makes a repeated start harmless.
    pub(crate) fn admit(
        &self,
        grant: &Grant,
        context: &ContainerLaunchContext,
        shuffle_key: Option<shuffle::Key>,
        new_application: impl FnOnce() -> Application,
    ) -> Result<Option<Admission>, RemoteError> {
        let (id, mut books) = (grant.id, lock(&self.books));
        self.check_open()?;
        let refuse = |why: &str| Err(Exception::InvalidContainer.with(format!("Cannot start {id}: {why}")));
        match books.ended.get(&id) {
            Some(ended) if ended.was_started => return Ok(None),
            Some(ended) => return refuse(&format!("it {}", ended.exit.cause)),
            None if books.live.contains_key(&id) => return Ok(None),
            None if books.is_closed => return refuse("the node is shutting down"),
            None if books.ended_applications.contains_key(&id.application()) => {
                return refuse("its application has ended");
            }
            None => {}
        }
        let application =
            books.applications.entry(id.application()).or_insert_with(|| new_application().into()).clone();
        let is_rekeyed = shuffle_key.is_some_and(|key| {
            let secret = key.secret();
            lock(&application.shuffle_key).replace(key).is_none_or(|before| before.secret() != secret)
        });
        if !application.is_saved.swap(true, Ordering::Relaxed) || is_rekeyed {
            application.save(&self.journal);
        }
        let (sender, orders) = mpsc::unbounded_channel();
        let (mut live, mut room) = (Live::new(grant.clone(), sender), self.journal.make_room());
        if room.is_ok() && self.journal.is_kept() {
            live.stage = Some(Stage::Accepted(Blob(context.encode_to_vec().into())));
            room = live.save(&self.journal);
        }
        books.live.insert(id, live);
        Ok(Some(Admission { application, orders, room }))
    }

    /// What a sealed journal cannot take, the next node would not know of.
    fn check_open(&self) -> Result<(), RemoteError> {
        if self.journal.is_sealed() {
            Err(Exception::NodeNotReady.with("This node is restarting"))
        } else {
            Ok(())
        }
    }

    /// If this fails the container must not be launched, since the next node could not adopt it.
    pub(crate) fn launching(
        &self,
        id: ContainerId,
        placement: &Placement,
        logs: Arc<Logs>,
    ) -> io::Result<()> {
        if let Some(live) = lock(&self.books).live.get_mut(&id) {
            live.stage = live.stage.take().map(|_| Stage::Launched(placement.clone()));
            live.save(&self.journal)?;
            live.launched.send_replace(Some(logs));
        }
        Ok(())
    }

    pub(crate) fn measured(&self, id: ContainerId, usage: Usage) {
        if let Some(live) = lock(&self.books).live.get_mut(&id) {
            lock(&self.tally).measured(&live.grant, live.usage.replace(usage), usage);
        }
    }

    /// Only once no process of it is left: the ResourceManager will give its resources away.
    /// Fails if the exit is not in the journal yet.
    pub(crate) fn finish(&self, id: ContainerId, exit: Exit) -> io::Result<()> {
        let mut books = lock(&self.books);
        // A failure may then be of this node's own making, so the next node finds out for itself.
        self.check_open().map_err(io::Error::other)?;
        let Some(live) = books.live.remove(&id) else { return Ok(()) };
        let (exit, was_started) = live.judge_start(exit);
        let Live { grant, launched, stage, usage, .. } = live;
        lock(&self.tally).ended(&grant, usage, &exit);
        let remember_until = grant.expires.max(steady_now() + MEMORY_SPAN);
        let logs = launched.borrow().as_deref().filter(|logs| !logs.is_silent()).cloned();
        books.end(
            id,
            Some(grant),
            Ended { exit, logs, was_started, remember_until, sweeps: 0, is_saved: stage.is_some() },
        );
        self.news.notify_one();
        if books.live.is_empty() {
            self.emptied.notify_one();
        }
        let saved = books.save_ended(id, &self.journal);
        if let (Err(error), Some(ended)) = (&saved, books.ended.get_mut(&id))
            && !ended.was_started
        {
            // The journal may still have it as waiting, so nobody must be told that it will never run.
            ended.was_started = true;
            if ended.exit.cause == ExitCause::NeverStarted {
                (ended.exit.status, ended.exit.cause) = (exit_status::DISKS_FAILED, ExitCause::DisksFailed);
            }
            ended.exit.diagnostics += &format!("\nA restart of the node may yet start it: {error}.");
        }
        saved
    }

    /// Whether nothing here would be worth a restart.
    pub(crate) fn is_idle(&self) -> bool {
        let books = lock(&self.books);
        books.live.is_empty() && books.applications.is_empty()
    }

    pub(crate) async fn until_empty(&self) {
        while !lock(&self.books).live.is_empty() {
            self.emptied.notified().await;
        }
    }

    pub(crate) fn application(&self, id: ApplicationId) -> Option<Arc<Application>> {
        lock(&self.books).applications.get(&id).cloned()
    }

    pub(crate) fn applications(&self) -> Vec<ApplicationId> {
        lock(&self.books).applications.keys().copied().collect()
    }

    pub(crate) fn tally(&self) -> MutexGuard<'_, Tally> {
        lock(&self.tally)
    }

    pub(crate) fn submitters(&self) -> BTreeMap<ApplicationId, String> {
        lock(&self.books).applications.iter().map(|(&id, it)| (id, it.submitter.clone())).collect()
    }

    /// Forgets what ended long ago. Call it once a minute, just after a heartbeat.
    pub(crate) fn forget_old(&self, now: Timestamp) {
        let Books { ended, unsettled, applications, ended_applications, unreadable_logs, .. } =
            &mut *lock(&self.books);
        unreadable_logs.retain(|id| applications.contains_key(&id.application()));
        let old = ended.extract_if(.., |id, ended| {
            // An exit waits for a slow master, and output for a slow reader, while the application lives.
            let is_awaited =
                unsettled.contains_key(id) || ended.logs.as_ref().is_some_and(|logs| logs.is_awaited);
            ended.sweeps = ended.sweeps.saturating_add(1);
            let is_old = ended.sweeps >= MEMORY_SWEEPS && ended.remember_until <= now;
            is_old && !(is_awaited && applications.contains_key(&id.application()))
        });
        let saved: Vec<_> = old.filter(|(_, ended)| ended.is_saved).map(|(id, _)| id).collect();
        self.journal.remove(saved);
        ended.shrink_to_fit();
        unsettled.retain(|id, _| ended.contains_key(id));
        let span = self.log_retention.clamp(MEMORY_SPAN, APPLICATION_SPAN_MAX);
        let old: Vec<_> =
            ended_applications.extract_if(|_, at| *at + span <= now).map(|(id, _)| id).collect();
        self.journal.remove(old);
    }
}

impl Books {
    fn end(&mut self, id: ContainerId, grant: Option<Grant>, ended: Ended) {
        self.ended.insert(id, ended);
        self.unsettled.insert(id, grant);
        self.unsent.push(id);
    }
}

impl Live {
    fn new(grant: Grant, orders: mpsc::UnboundedSender<Order>) -> Self {
        let (launched, interventions) = Default::default();
        Self { grant, usage: None, orders, launched, stage: None, interventions }
    }
}

/// Hadoop's clients look for these words.
fn unknown(id: ContainerId) -> RemoteError {
    Exception::Yarn.with(format!("Container {id} is not handled by this NodeManager"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_has_ended_is_forgotten_only_after_its_token_would_have_expired() {
        let (ledger, grant) = (Ledger::default(), Grant::example(1));
        ledger.write_off(grant.id, plain_exit(grant.id, exit_status::ABORTED, ExitCause::Released));
        ledger.end_application(grant.id.application());
        let told = |repeat| ledger.take_reports(repeat).len();
        assert_eq!([told(false), told(false), told(true)], [1, 0, 1]);

        // As after a long pause.
        ledger.forget_old(steady_now() + MEMORY_SPAN * 2);
        (0..MEMORY_SWEEPS).for_each(|_| ledger.forget_old(steady_now() + MEMORY_SPAN / 2));
        assert!(
            ledger
                .admit(&grant, &Default::default(), None, || unreachable!())
                .unwrap_err()
                .message
                .contains("was released")
        );

        ledger.forget_old(steady_now() + MEMORY_SPAN * 2);
        let books = lock(&ledger.books);
        assert!(books.ended.is_empty() && books.unsettled.is_empty() && books.ended_applications.is_empty());
    }
}
