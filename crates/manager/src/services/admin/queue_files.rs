//! Reads the queue files again: when an administrator asks, and under Fair whenever the file changes.

use std::fmt::Display;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use mohair_conf::EffectiveConf;

use super::AdminService;
use crate::core::{CoreState, WaitFor};
use crate::error::{Error, Result};

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// Reloads the queues, and logs the outcome. After any error the queues stay as they were.
pub async fn reload(service: &AdminService) -> Result<()> {
    read_and_apply(service)
        .await
        .inspect(|()| tracing::info!("the queues were reloaded"))
        .inspect_err(|error| tracing::error!("{error}"))
}

/// Reloads the queues whenever Fair's allocation file changes. Never returns.
pub async fn watch(service: Arc<AdminService>) {
    let Some(path) = mohair_conf::fair_allocation_file(&service.settings.conf) else {
        return std::future::pending().await;
    };
    let mut loaded = version(&path);
    let mut seen = loaded;
    loop {
        tokio::time::sleep(CHECK_INTERVAL).await;
        let earlier = std::mem::replace(&mut seen, version(&path));
        // A file that has changed since the last check may be half written.
        if seen == earlier && seen != loaded {
            loaded = seen;
            let _ = reload(&service).await;
        }
    }
}

async fn read_and_apply(service: &AdminService) -> Result<()> {
    let current_policy = |state: &mut CoreState| Ok(state.cluster.scheduler().policy().clone());
    let previous = service.core.run(WaitFor::CommitOrOutage, current_policy).await?;
    let conf = service.settings.conf.clone();
    let read = tokio::task::spawn_blocking(move || {
        let policy = mohair_conf::reload_policy(&conf, &previous)?;
        conf.reload().map(|conf| (policy, EffectiveConf::new(&conf)))
    });
    let (policy, reloaded) = read.await.map_err(not_reloaded)?.map_err(not_reloaded)?;
    let apply = move |state: &mut CoreState| {
        state.cluster.change_scheduler(|scheduler| scheduler.reconfigure(policy)).map_err(not_reloaded)
    };
    service.core.run(WaitFor::CommitOrOutage, apply).await?;
    service.lock_in_force().refresh_queues(&reloaded);
    Ok(())
}

/// A value that changes whenever the file is written or replaced.
fn version(path: &Path) -> Option<(u64, u64, i64, i64)> {
    std::fs::metadata(path).ok().map(|file| (file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
}

fn not_reloaded(cause: impl Display) -> Error {
    Error::NotReloaded { what: "queues", cause: cause.to_string() }
}
