//! Replaces the keys that sign tokens, each on its schedule.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use crate::core::{Core, CoreState, WaitFor, sleep_while_running, time_of_day};
use crate::keys::{KeyKind, Schedule, StoredKeys};
use crate::store::{RecordName, seal};
use crate::tokens::Tokens;

const RETRY_PAUSE: Duration = Duration::from_secs(5);

/// Takes the next step of whichever key is due first. Never returns.
pub async fn roll(core: Arc<Core>, tokens: Arc<Tokens>, schedules: [Schedule; 3]) {
    let started = time_of_day();
    // This clock advances only by the time slept, because nobody can fetch a key while the process is paused.
    let mut now = started;
    loop {
        let mut rings = tokens.rings().clone();
        let due = |kind: KeyKind| rings[kind as usize].next_step(schedules[kind as usize], started);
        let kind = KeyKind::ALL.into_iter().min_by_key(|&kind| due(kind)).expect("there are three kinds");
        sleep_while_running(due(kind).since(now)).await;
        now = now.max(due(kind));
        let ring = &mut rings[kind as usize];
        ring.step(now);
        let has_taken_over = ring.next.is_none();

        let record = seal(&StoredKeys::of(&rings));
        let save = move |state: &mut CoreState| {
            state.store.put(RecordName::Keys, Some(record));
            state.store.commit();
            Ok(())
        };
        if core.run(WaitFor::Commit, save).await.is_err() {
            // The store logs its own failure. The keys in use stay valid until it works again.
            sleep(RETRY_PAUSE).await;
            continue;
        }
        tokens.replace(rings);
        let step = if has_taken_over { "has taken over" } else { "is being handed out" };
        tracing::info!("a new key for {} tokens {step}", format!("{kind:?}").to_lowercase());
        if has_taken_over && kind == KeyKind::Node {
            let renew = |state: &mut CoreState| {
                state.cluster.renew_node_tokens();
                Ok(())
            };
            let _ = core.run(WaitFor::Nothing, renew).await;
        }
    }
}
