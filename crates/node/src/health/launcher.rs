//! Keeps the launcher working: checks it every second, continues it if it was stopped, and replaces it if it
//! died.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use mohair_isolate::{Event, LaunchError, Launcher, StartError};
use tokio::sync::{Notify, watch};
use tokio::time::sleep;

use super::checker::{Component, Health};
use crate::blocking::blocking_unqueued;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// Silence is counted in checks and not by a clock, so that a pause of the node itself does not count.
const MISSED_CHECKS_MAX: u32 = 5;
/// The pause after a restart, so that a launcher that dies at once is not started in a tight loop.
const RESTART_PAUSE: Duration = Duration::from_millis(100);

/// Learns from the launcher's events whether the launcher itself works. The node passes it every event, and
/// runs [`Self::keep_running`] in a task.
#[derive(Debug)]
pub(crate) struct LauncherMonitor {
    /// Notified when the launcher has died.
    was_heard: AtomicBool,
    lost: Notify,
    /// The result of the launcher's latest check of itself.
    checked: watch::Sender<Result<(), LaunchError>>,
}

impl LauncherMonitor {
    pub(crate) fn new() -> Self {
        Self { was_heard: true.into(), lost: Notify::new(), checked: watch::Sender::new(Ok(())) }
    }

    pub(crate) fn observe(&self, event: &Event) {
        self.was_heard.store(true, Ordering::Relaxed);
        match event {
            Event::Checked(result) => drop(self.checked.send_replace(result.clone())),
            Event::LauncherLost => self.lost.notify_one(),
            _ => {}
        }
    }

    /// Returns only if the launcher has died and nothing can start another.
    pub(crate) async fn keep_running(&self, launcher: &Arc<Launcher>, health: &Health) {
        loop {
            tokio::select! {
                never = self.check_for_ever(launcher, health) => match never {},
                () = self.lost.notified() => {}
            }
            tracing::warn!("the process that launches containers has died; starting another");
            loop {
                let launcher = launcher.clone();
                match blocking_unqueued(move || launcher.restart()).await {
                    Ok(()) => break,
                    Err(StartError::StandbyLost) => return,
                    Err(error) => {
                        let fault = format!("the launcher has died, and cannot be started again: {error}");
                        health.set_fault(Component::Launcher, Some(fault));
                    }
                }
                sleep(CHECK_INTERVAL).await;
            }
            self.was_heard.store(true, Ordering::Relaxed);
            sleep(RESTART_PAUSE).await;
        }
    }

    async fn check_for_ever(&self, launcher: &Launcher, health: &Health) -> Infallible {
        let ask = async {
            let mut missed = 0;
            loop {
                if self.was_heard.swap(false, Ordering::Relaxed) {
                    missed = 0;
                    launcher.check(health.check_components().is_err());
                } else {
                    missed += 1;
                    launcher.resume();
                }
                if missed >= MISSED_CHECKS_MAX {
                    let fault = "the process that launches containers does not answer, even after SIGCONT";
                    health.set_fault(Component::Launcher, Some(fault.to_owned()));
                }
                sleep(CHECK_INTERVAL).await;
            }
        };
        let listen = async {
            let mut checked = self.checked.subscribe();
            loop {
                let _ = checked.changed().await;
                let fault = checked.borrow_and_update().as_ref().err().map(ToString::to_string);
                health.set_fault(Component::Launcher, fault);
            }
        };
        tokio::select! {
            never = ask => never,
            never = listen => never,
        }
    }
}
