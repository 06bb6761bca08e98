//! Why an application waits.

use mohair_scheduler::{Cause, Why};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wait {
    /// One of [`WAIT_KINDS`].
    pub kind: String,
    /// A sentence or two, ending with what would let it run.
    pub text: String,
}

macro_rules! kinds {
    ($($cause:ident => $kind:literal,)*) => {
        /// `unknown` is for an application whose turn to be looked at has not come, in a very long queue.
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

impl Wait {
    pub fn of(why: &Why) -> Self {
        Self { kind: kind_of(&why.cause).to_owned(), text: why.to_string() }
    }

    pub(super) fn unknown() -> Self {
        let text = "Waiting: `mohair why` has the reason, as there are too many to list at once.";
        Self { kind: UNKNOWN.to_owned(), text: text.to_owned() }
    }

    /// The kind, in words.
    pub fn label(&self) -> String {
        self.kind.replace('_', " ")
    }

    /// What stands in its way, without what it waits for and the remedy.
    pub fn problem(&self) -> &str {
        let rest = self.text.split_once(": ").map_or(&*self.text, |(_, rest)| rest);
        rest.rsplit_once(". To let it run").map_or(rest, |(problem, _)| problem)
    }
}
