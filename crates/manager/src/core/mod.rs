//! The thread that owns the cluster's state, and the way to reach it.
//!
//! The thread never waits for the disk. Its callers do: a reply is held back until the changes that it could
//! reveal are stored, so nobody hears of anything that a crash would undo.

mod clock;
mod slices;
mod state;
mod threads;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{io, thread};

use mohair_lifecycle::PollTopic;
use mohair_wire::proto::MohairNews;
use tokio::sync::{Semaphore, oneshot};

use self::clock::Clock;
pub use self::clock::{UptimeOffset, sleep_while_running, time_of_day};
pub use self::slices::Reader;
pub use self::state::{Activity, CoreState, EndedCounts, MasterLaunch, MasterSpec};
pub use self::threads::{MANY_ITEMS, client_runtime, in_background, lower_priority};
use crate::error::{Error, Result};
use crate::lease::LeaderLease;
use crate::store::{CommitId, CommitWatcher};

type CoreCall = Box<dyn FnOnce(&mut CoreState) + Send>;

/// A handle to the core's thread, which ends when the handle is dropped.
///
/// A handler passes [`run`](Self::run) a closure, and says what the result must wait for. Every other caller waits
/// while the closure runs, so a long list is read with a [`Reader`] instead.
#[derive(Debug)]
pub struct Core {
    /// This queue needs no limit, because each caller waits for its result.
    calls: mpsc::Sender<CoreCall>,
    /// How many calls the thread has yet to begin.
    queued: Arc<AtomicUsize>,
    /// Lets only one slice of all the [`Reader`]s be queued at a time.
    reader_turn: Semaphore,
    commits: CommitWatcher,
    /// Once the lease has ended, the thread takes no step and no reply goes out.
    lease: LeaderLease,
}

/// What the result of a call waits for before the caller gets it. "The commit" is the one that stores every
/// change made up to the end of the call, by this call or by an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitFor {
    /// For a result that reveals nothing stored, such as a new application id.
    Nothing,
    /// For a master's calls. A grant is not stored, and goes out at once. An error waits as with
    /// [`CommitOrOutage`](Self::CommitOrOutage), because a master exits on hearing that its attempt has ended,
    /// and a crash must not bring that attempt back.
    NothingUnlessError,
    /// For a report. While the store is failing the result goes out anyway, which is better than no answer.
    CommitOrOutage,
    /// For a result that promises a durable change, such as a kill. While the store is failing the call fails.
    Commit,
}

impl Core {
    pub fn start(mut state: CoreState, lease: LeaderLease, offset: UptimeOffset) -> io::Result<Self> {
        let clock = Clock::start(&mut state.cluster, offset);
        let (calls, inbox) = mpsc::channel();
        let queued = Arc::<AtomicUsize>::default();
        let core = Self {
            calls,
            queued: queued.clone(),
            reader_turn: Semaphore::new(1),
            commits: state.store.watcher().clone(),
            lease: lease.clone(),
        };
        thread::Builder::new()
            .name("core".to_owned())
            .spawn(move || serve(state, &inbox, &queued, clock, &lease))?;
        Ok(core)
    }

    /// Runs `call` on the core's thread, carries out its effects, and returns its result after `wait_for`.
    pub async fn run<T: Send + 'static>(
        &self,
        wait_for: WaitFor,
        call: impl FnOnce(&mut CoreState) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (result, commit) = self.execute(call).await?;
        self.hold_back(result, commit, wait_for).await
    }

    /// Waits until the core has something new to say on `topic`, or for at most `timeout`.
    pub async fn long_poll(&self, topic: PollTopic, timeout: Duration) -> MohairNews {
        let (waker, woken) = oneshot::channel();
        self.send(Box::new(move |state| state.wake_on(topic, waker)));
        MohairNews { arrived: Some(tokio::time::timeout(timeout, woken).await.is_ok()) }
    }

    /// Waits until the core holds a finished application that can move to the history.
    pub async fn until_retired(&self) {
        let (waker, woken) = oneshot::channel();
        self.send(Box::new(move |state| state.wake_on_retirement(waker)));
        let _ = woken.await;
    }

    pub fn commits(&self) -> &CommitWatcher {
        &self.commits
    }

    pub fn holds_lease(&self) -> bool {
        self.lease.holds()
    }

    fn send(&self, call: CoreCall) {
        self.queued.fetch_add(1, Relaxed);
        let _ = self.calls.send(call);
    }

    /// Returns the result of `call`, and the commit that covers every change that the result could reveal.
    async fn execute<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut CoreState) -> T + Send + 'static,
    ) -> Result<(T, CommitId)> {
        let (reply, replied) = oneshot::channel();
        let queued = Instant::now();
        self.send(Box::new(move |state| {
            let began = Instant::now();
            let result = call(state);
            state.carry_out_effects();
            state.record_call(queued, began);
            drop(reply.send((result, state.store.latest_commit())));
        }));
        let reply = replied.await;
        self.require_lease()?;
        reply.map_err(|_| Error::Stopping)
    }

    async fn hold_back<T>(&self, result: Result<T>, commit: CommitId, wait_for: WaitFor) -> Result<T> {
        if wait_for == WaitFor::Nothing || (wait_for == WaitFor::NothingUnlessError && result.is_ok()) {
            return result;
        }
        let stored = self.commits.until_stored_or_outage(commit).await;
        self.require_lease()?;
        match stored {
            Err(cause) if wait_for == WaitFor::Commit => result.and(Err(cause.into())),
            _ => result,
        }
    }

    fn require_lease(&self) -> Result<()> {
        if self.lease.holds() { Ok(()) } else { Err(Error::LeaseEnded) }
    }
}

/// The loop of the core's thread. If it returns or panics during a term, the ResourceManager stops, unless
/// the cause is that its lease has ended.
fn serve(
    mut state: CoreState,
    calls: &mpsc::Receiver<CoreCall>,
    queued: &AtomicUsize,
    mut clock: Clock,
    lease: &LeaderLease,
) {
    state.carry_out_effects();
    loop {
        let call = calls.recv_timeout(clock.time_to_wait(&state.cluster));
        if !lease.holds() {
            return;
        }
        clock.update(&mut state.cluster);
        state.carry_out_effects();
        match call {
            Ok(call) => {
                queued.fetch_sub(1, Relaxed);
                call(&mut state);
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
        // The audit follows the call, so that the call's reply does not wait for it.
        if let Err(drift) = state.cluster.audit() {
            tracing::error!(
                "the audit of resource usage has failed: {drift}. This is a bug. The ResourceManager stops, so that \
                 a restart or a failover counts the usage again from the nodes' reports"
            );
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use mohair_conf::Conf;
    use mohair_lifecycle::{ApplicationSpec, NodeDetails};
    use mohair_model::{NodeId, Resources};
    use mohair_scheduler::{MasterAsk, Submission};

    use super::*;
    use crate::settings::Settings;
    use crate::store::{self, Backend, Changes, NullBackend, RecordName, Store, StoredState};

    /// Starts a core for an empty cluster. The receiver closes when the core's thread ends.
    pub fn start_core(backend: impl Backend) -> (Core, tokio::sync::mpsc::UnboundedReceiver<MasterLaunch>) {
        let settings = Settings::from_conf(&Conf::from_pairs([("hadoop.tmp.dir", "/nowhere")])).unwrap();
        let store = Store::start(Box::new(backend)).unwrap();
        let (launcher, launches) = tokio::sync::mpsc::unbounded_channel();
        let state = CoreState::recover(&settings, StoredState::default(), store, launcher);
        (Core::start(state, LeaderLease::endless(), UptimeOffset::default()).unwrap(), launches)
    }

    #[tokio::test]
    async fn the_core_stops_when_its_audit_finds_a_drift() {
        let (core, mut launches) = start_core(NullBackend);
        let submit = |state: &mut CoreState| {
            let details = NodeDetails {
                capacity: Resources::new(8192, 8000),
                rack: "/rack".into(),
                ..Default::default()
            };
            state.cluster.register_node(
                NodeId::new("node", 1),
                details,
                String::new(),
                Default::default(),
                &Default::default(),
            );
            let submission = Submission {
                master: Some(MasterAsk { size: Resources::new(1024, 1000), label: None }),
                ..Submission::new(state.cluster.new_application_id(), "ann", "default")
            };
            Ok(state.submit(ApplicationSpec::new(submission), MasterSpec::new(Default::default()))?)
        };
        core.run(WaitFor::Commit, submit).await.unwrap();
        let master = launches.recv().await.unwrap().allocation.id;

        let release_in_scheduler_alone = move |state: &mut CoreState| {
            state.cluster.change_scheduler(|scheduler| scheduler.release(master));
            Ok(())
        };
        core.run(WaitFor::Nothing, release_in_scheduler_alone).await.unwrap();
        assert!(tokio::time::timeout(Duration::from_secs(60), launches.recv()).await.unwrap().is_none());
        assert!(matches!(core.run(WaitFor::Nothing, |_| Ok(())).await, Err(Error::Stopping)));
    }

    /// Fails each commit, once the test has dropped the other end of the channel.
    struct StalledBackend(mpsc::Receiver<()>);

    impl Backend for StalledBackend {
        fn load(&mut self) -> Result<Vec<(String, Bytes)>, store::Error> {
            Ok(Vec::new())
        }

        fn commit(&mut self, _: &Changes) -> Result<(), store::Error> {
            let _ = self.0.recv();
            Err(store::Error::Damaged { what: "the disk".to_owned(), fault: "it is a test".to_owned() })
        }
    }

    #[tokio::test]
    async fn a_result_waits_for_the_store_only_as_its_caller_asks() {
        let (release, stall) = mpsc::channel();
        let (core, _) = start_core(StalledBackend(stall));
        let change = |state: &mut CoreState| {
            state.store.put(RecordName::Labels, Some(Bytes::new()));
            state.store.commit();
            Ok(())
        };
        core.run(WaitFor::Nothing, change).await.unwrap();
        core.run(WaitFor::NothingUnlessError, |_| Ok(())).await.unwrap();

        let refusal = core.run(WaitFor::NothingUnlessError, |_| Err::<(), _>(Error::AskWithoutSize));
        let report = core.run(WaitFor::CommitOrOutage, |_| Ok(()));
        let promise = core.run(WaitFor::Commit, |_| Ok(()));
        tokio::pin!(refusal, report, promise);
        tokio::select! {
            result = &mut refusal => panic!("a refusal did not wait: {result:?}"),
            result = &mut report => panic!("a report did not wait: {result:?}"),
            result = &mut promise => panic!("a promise did not wait: {result:?}"),
            () = tokio::time::sleep(Duration::from_millis(100)) => drop(release),
        }
        assert!(matches!(refusal.await, Err(Error::AskWithoutSize)));
        assert!(matches!(report.await, Ok(())));
        assert!(matches!(promise.await, Err(Error::StoreOutage(_))));
    }
}
