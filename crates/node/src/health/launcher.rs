//! Keeps the launcher working: checks it every second, continues it if it was stopped, and replaces it if it died.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use mohair_isolate::{Event, LaunchError, Launcher, StartError};
use tokio::sync::{Notify, watch};
use tokio::time::sleep;

use super::{Health, Part};
use crate::blocking_at_once;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// Silence is counted in checks and not by a clock, so that a pause of the node itself does not count.
const MISSED_CHECKS_MAX: u32 = 5;
/// The pause after a restart, so that a launcher that dies at once is not started in a tight loop.
const RESTART_PAUSE: Duration = Duration::from_millis(100);

/// What the launcher's events say about the launcher itself.
#[derive(Debug)]
pub(crate) struct LauncherNews {
    was_heard: AtomicBool,
    lost: Notify,
    checked: watch::Sender<Result<(), LaunchError>>,
}

impl LauncherNews {
    pub(crate) fn new() -> Self {
        Self { was_heard: true.into(), lost: Notify::new(), checked: watch::Sender::new(Ok(())) }
    }

    pub(crate) fn note(&self, event: &Event) {
        self.was_heard.store(true, Ordering::Relaxed);
        match event {
            Event::Checked(result) => drop(self.checked.send_replace(result.clone())),
            Event::LauncherLost => self.lost.notify_one(),
            _ => {}
        }
    }
}

/// Returns only if the launcher has died and nothing can start another.
pub(crate) async fn keep_launcher_running(launcher: &Arc<Launcher>, news: &LauncherNews, health: &Health) {
    loop {
        tokio::select! {
            never = check_for_ever(launcher, news, health) => match never {},
            () = news.lost.notified() => {}
        }
        tracing::warn!("the process that launches containers has died; starting another");
        loop {
            let launcher = launcher.clone();
            match blocking_at_once(move || launcher.restart()).await {
                Ok(()) => break,
                Err(StartError::StandbyLost) => return,
                Err(error) => {
                    let fault = format!("the launcher has died, and cannot be started again: {error}");
                    health.note_fault(Part::Launcher, Some(fault));
                }
            }
            sleep(CHECK_INTERVAL).await;
        }
        news.was_heard.store(true, Ordering::Relaxed);
        sleep(RESTART_PAUSE).await;
    }
}

async fn check_for_ever(
    launcher: &Launcher,
    news: &LauncherNews,
    health: &Health,
) -> std::convert::Infallible {
    let ask = async {
        let mut missed = 0;
        loop {
            if news.was_heard.swap(false, Ordering::Relaxed) {
                missed = 0;
                launcher.check(health.fault().is_some());
            } else {
                missed += 1;
                launcher.resume();
            }
            if missed >= MISSED_CHECKS_MAX {
                let fault = "the process that launches containers does not answer, even after SIGCONT";
                health.note_fault(Part::Launcher, Some(fault.to_owned()));
            }
            sleep(CHECK_INTERVAL).await;
        }
    };
    let listen = async {
        let mut checked = news.checked.subscribe();
        loop {
            let _ = checked.changed().await;
            let fault = checked.borrow_and_update().as_ref().err().map(ToString::to_string);
            health.note_fault(Part::Launcher, fault);
        }
    };
    tokio::select! {
        never = ask => never,
        never = listen => never,
    }
}
