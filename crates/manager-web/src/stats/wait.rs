//! Why an application waits.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use mohair_lifecycle::Cluster;
use mohair_manager::{Reader, Result, in_background};
use mohair_model::ApplicationId;
use mohair_scheduler::{Cause, Why};
use mohair_stats::WaitReason;

/// How much of the core's time one snapshot may spend on reasons. Finding one can take a look at every node.
const REASONS_TIME_MAX: Duration = Duration::from_millis(100);

/// The last reason found for each waiting application, and when it was found.
///
/// A long queue has more waiting applications than one snapshot has time for. Each snapshot therefore refreshes
/// the oldest reasons, and reuses the others.
#[derive(Debug, Default)]
pub struct WaitReasons(HashMap<ApplicationId, (Instant, Option<WaitReason>)>);

macro_rules! kinds {
    ($($cause:ident => $kind:literal,)*) => {
        /// Every kind of reason. `unknown` is for an application whose reason has not been looked for yet.
        pub const WAIT_KINDS: &[&str] = &[$($kind,)* UNKNOWN];

        fn kind_of(cause: &Cause) -> &'static str {
            match cause {
                $(Cause::$cause { .. } => $kind,)*
            }
        }
    };
}

const UNKNOWN: &str = "unknown";

kinds! {
    Recovering => "recovering",
    NoUsableNode => "no_usable_node",
    SuspectNodes => "suspect_nodes",
    LabelForbidden => "label_forbidden",
    RunningLimit => "running_limit",
    MasterLimit => "master_limit",
    UserLimit => "user_limit",
    QueueMaximum => "queue_maximum",
    QueueRoomHeld => "queue_room_held",
    TooLarge => "too_large",
    Full => "nodes_full",
    Fragmented => "fragmented",
    Reserved => "reserved",
    ReservedForOther => "reserved_for_other",
    Preempting => "preempting",
    LocalityWait => "locality_wait",
    StrictLocality => "strict_locality",
    Blacklisted => "blacklisted",
    NodeLimit => "node_limit",
    GangIncomplete => "gang_incomplete",
    GangDoesNotFit => "gang_does_not_fit",
}

pub fn describe(why: &Why) -> WaitReason {
    WaitReason { kind: kind_of(&why.cause).to_owned(), text: why.to_string() }
}

impl WaitReasons {
    /// Forgets all applications but `waiting`, which must be sorted, and refreshes as many of those as time allows.
    pub async fn refresh(&mut self, mut waiting: Vec<ApplicationId>, reader: &mut Reader<'_>) -> Result<()> {
        let count = waiting.len();
        let mut reasons = std::mem::take(&mut self.0);
        if count == 0 {
            return Ok(());
        }
        let oldest_first = move || {
            reasons.retain(|id, _| waiting.binary_search(id).is_ok());
            waiting.sort_by_cached_key(|id| reasons.get(id).map(|&(found, _)| found));
            (waiting, reasons)
        };
        let (waiting, mut reasons) = in_background(count, oldest_first).await?;
        let why = |cluster: &Cluster, id, _: &mut _| Some((id, cluster.scheduler().why(id)));
        let found = reader.walk(waiting, REASONS_TIME_MAX, why).await?;
        let now = Instant::now();
        let put_in_words = move || {
            reasons.extend(found.into_iter().map(|(id, why)| (id, (now, why.as_ref().map(describe)))));
            reasons
        };
        self.0 = in_background(count, put_in_words).await?;
        Ok(())
    }

    /// Returns `None` if the application was found not to be waiting after all.
    pub fn of(&self, id: ApplicationId) -> Option<WaitReason> {
        let text = "Waiting: `mohair why` has the reason, as there are too many to list at once.";
        let unknown = || Some(WaitReason { kind: UNKNOWN.to_owned(), text: text.to_owned() });
        self.0.get(&id).map_or_else(unknown, |(_, reason)| reason.clone())
    }
}
