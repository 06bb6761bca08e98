//! Reading much from the core without keeping it from scheduling.

use std::time::{Duration, Instant};

use mohair_lifecycle::Cluster;
use mohair_wire::RemoteError;

use crate::core::Core;

/// Whatever else is waiting for the core gets its turn between two slices.
const SLICE: Duration = Duration::from_micros(500);

/// Keeps count of the core's time that it has taken.
#[derive(Debug)]
pub struct Reader<'a> {
    core: &'a Core,
    pub spent: Duration,
}

impl<'a> Reader<'a> {
    pub fn new(core: &'a Core) -> Self {
        Self { core, spent: Duration::ZERO }
    }

    pub async fn once<T: Send + 'static>(
        &mut self,
        look: impl FnOnce(&crate::core::State) -> T + Send + 'static,
    ) -> Result<T, RemoteError> {
        let timed = |state: &mut _| {
            let start = Instant::now();
            Ok((look(state), start.elapsed()))
        };
        let (found, took) = self.core.at_once(timed).await?;
        self.spent += took;
        Ok(found)
    }

    /// Looks up each key, in order. What has gone in the meantime is left out.
    pub async fn each<Key: Send + 'static, T: Send + 'static>(
        &mut self,
        keys: Vec<Key>,
        mut look: impl FnMut(&Cluster, Key) -> Option<T> + Send + 'static,
    ) -> Result<Vec<T>, RemoteError> {
        self.walk(keys, Duration::MAX, move |cluster, key, _| look(cluster, key)).await
    }

    /// The same, but `look` may push keys to be taken next, and the rest are dropped once `budget` is spent.
    pub async fn walk<Key: Send + 'static, T: Send + 'static>(
        &mut self,
        mut keys: Vec<Key>,
        budget: Duration,
        mut look: impl FnMut(&Cluster, Key, &mut Vec<Key>) -> Option<T> + Send + 'static,
    ) -> Result<Vec<T>, RemoteError> {
        let (mut found, spent_max) = (Vec::with_capacity(keys.len()), self.spent.saturating_add(budget));
        keys.reverse();
        while !keys.is_empty() && self.spent < spent_max {
            let slice = move |state: &crate::core::State| {
                let start = Instant::now();
                while let Some(key) = keys.pop() {
                    found.extend(look(&state.cluster, key, &mut keys));
                    if start.elapsed() >= SLICE {
                        break;
                    }
                }
                (keys, found, look)
            };
            (keys, found, look) = self.once(slice).await?;
        }
        Ok(found)
    }
}
