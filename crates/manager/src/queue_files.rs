//! Reading the queue files again: on an administrator's word, and under Fair whenever the file changes.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use mohair_conf::InForce;
use mohair_wire::{Exception, RemoteError};

use crate::Context;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// On any error the queues stay as they were.
pub async fn reload(context: &Context) -> Result<(), RemoteError> {
    let kept =
        |why: &dyn std::fmt::Display| Exception::Yarn.with(format!("The queues stay as they were: {why}"));
    let result = async {
        let previous = context.core.with(|state| Ok(state.cluster.scheduler().policy().clone())).await?;
        let conf = context.settings.conf.clone();
        let read = tokio::task::spawn_blocking(move || {
            mohair_conf::reload_policy(&conf, &previous)
                .and_then(|it| Ok((it, InForce::new(&conf.reload()?))))
        });
        let (policy, fresh) =
            read.await.map_err(|error| kept(&error))?.map_err(|findings| kept(&findings))?;
        let apply = move |state: &mut crate::core::State| {
            state
                .cluster
                .change_scheduler(|scheduler| scheduler.reconfigure(policy))
                .map_err(|error| kept(&error))
        };
        context.core.with(apply).await.map(|()| context.pages.in_force().refresh_queues(&fresh))
    };
    result
        .await
        .inspect(|()| tracing::info!("the queues were reloaded"))
        .inspect_err(|error| tracing::error!("{error}"))
}

/// Never ends.
pub async fn watch(context: Arc<Context>) {
    let Some(path) = mohair_conf::fair_allocation_file(&context.settings.conf) else {
        return std::future::pending().await;
    };
    let mut loaded = version(&path);
    let mut seen = loaded;
    loop {
        tokio::time::sleep(CHECK_INTERVAL).await;
        let earlier = std::mem::replace(&mut seen, version(&path));
        // A file that is still changing is half written.
        if seen == earlier && seen != loaded {
            loaded = seen;
            let _ = reload(&context).await;
        }
    }
}

fn version(path: &Path) -> Option<(u64, u64, i64, i64)> {
    std::fs::metadata(path).ok().map(|file| (file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
}
