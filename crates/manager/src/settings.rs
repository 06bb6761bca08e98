//! The ResourceManager's settings, read once into typed values.

use std::path::PathBuf;
use std::time::Duration;

use mohair_conf::{Address, Conf, Finding, Findings, Racks};
use mohair_lifecycle::{Limits, SuspicionLimits};
use mohair_model::Sourced;
use mohair_scheduler::Policy;
use mohair_web::AclSettings;
use nix::unistd::{Uid, geteuid};

use crate::failover::Ensemble;
use crate::keys;

#[derive(Clone, Debug)]
pub struct Settings {
    /// Whether to open the web port. At first, true.
    pub serves_web: bool,
    /// Where the state is kept. With `None` it ends with the process.
    pub state_folder: Option<Sourced<PathBuf>>,
    /// How long finished applications are kept.
    pub(crate) history_time: Duration,
    /// With it, only the history is in `state_folder`.
    pub(crate) zookeeper: Option<Ensemble>,
    /// What finds the faults that the page of settings lists. At first, [`mohair_conf::check`].
    pub check: fn(&Conf) -> mohair_conf::Report,
    pub(crate) web: WebSettings,
    /// Kept for reading the queue files again.
    pub(crate) conf: Conf,
    /// As at start-up. The core has the one in force.
    pub(crate) policy: Policy,
    pub(crate) limits: Limits,
    pub(crate) port_limits: mohair_web::Limits,
    pub(crate) racks: Racks,
    /// For clients, masters, nodes and administrators.
    pub(crate) addresses: [Sourced<Address>; 4],
    pub(crate) bind_host: Option<Sourced<String>>,
    pub(crate) heartbeat_interval: Duration,
    /// How long a graceful decommission waits. Below zero, for ever.
    pub(crate) drain_seconds: i32,
    /// The one user who is served, if there is such a rule.
    pub(crate) owner: Option<Uid>,
    /// Containers would run as root, and nobody has accepted that.
    pub(crate) guards_root: bool,
    /// As at start-up.
    pub(crate) acls: AclSettings,
    pub(crate) key_schedules: [keys::Schedule; 3],
    pub(crate) tags_max: Sourced<usize>,
    pub(crate) tag_length_max: Sourced<usize>,
}

#[derive(Clone, Debug)]
pub(crate) struct WebSettings {
    pub address: Sourced<Address>,
    pub port_is_default: bool,
    /// Hadoop's proxy server, where a site runs one. Masters then answer only that.
    pub separate_proxy: Option<Address>,
    pub takes_submissions: Sourced<bool>,
    pub rules: mohair_web::Rules,
}

impl Settings {
    /// Reads the queue files too. Opens no connection, and looks up no name.
    pub fn from_conf(conf: &Conf) -> Result<Self, Findings> {
        let executor = conf.get::<String>("yarn.nodemanager.container-executor.class")?.value;
        let guards_root = geteuid().is_root()
            && !executor.ends_with("LinuxContainerExecutor")
            && !conf.flag("mohair.security.allow-root-containers").value;
        // Each is read before any is refused, so that `check` can report them all.
        let (policy, mut findings) = match mohair_conf::policy(conf) {
            Ok(policy) => (Some(policy), Findings::default()),
            Err(findings) => (None, findings),
        };
        let [clients, masters, nodes, admins] = [
            ("yarn.resourcemanager.address", 8032),
            ("yarn.resourcemanager.scheduler.address", 8030),
            ("yarn.resourcemanager.resource-tracker.address", 8031),
            ("yarn.resourcemanager.admin.address", 8033),
        ]
        .map(|(key, port)| findings.keep(conf.address(key, port)));
        let (limits, racks) = (findings.keep(limits(conf)), findings.keep(Racks::from_conf(conf)));
        let bind_host = findings.keep(conf.optional::<String>("yarn.resourcemanager.bind-host"));
        let heartbeat =
            findings.keep(positive_time(conf, "yarn.resourcemanager.nodemanagers.heartbeat-interval-ms"));
        let drain_seconds =
            findings.keep(conf.get("yarn.resourcemanager.nodemanager-graceful-decommission-timeout-secs"));
        let acls = findings.keep(AclSettings::from_conf(conf));
        let key_schedules = limits.as_ref().and_then(|limits| findings.keep(keys::schedules(conf, limits)));
        let tags_max = findings.keep(conf.get("yarn.resourcemanager.application.max-tags"));
        let tag_length_max = findings.keep(conf.get("yarn.resourcemanager.application.max-tag.length"));
        let web = findings.keep(web(conf));
        let state_folder = findings.keep(mohair_conf::manager_state_folder(conf));
        let history_time = findings.keep(conf.seconds("mohair.resourcemanager.history.retain-seconds"));
        let zookeeper = findings.keep(Ensemble::from_conf(conf));
        let port_limits = findings.keep(mohair_web::Limits::from_conf(conf));
        let complete = || {
            Some(Self {
                serves_web: true,
                check: mohair_conf::check,
                state_folder: Some(state_folder?),
                history_time: history_time?.value,
                zookeeper: zookeeper?,
                web: web?,
                conf: conf.clone(),
                policy: policy?,
                limits: limits?,
                port_limits: port_limits?,
                racks: racks?,
                addresses: [clients?, masters?, nodes?, admins?],
                bind_host: bind_host?.filter(|it| !it.value.is_empty()),
                heartbeat_interval: heartbeat?.value,
                drain_seconds: drain_seconds?.value,
                owner: (guards_root || conf.flag("mohair.security.owner-only").value).then(geteuid),
                guards_root,
                acls: acls?,
                key_schedules: key_schedules?,
                tags_max: tags_max?,
                tag_length_max: tag_length_max?,
            })
        };
        complete().ok_or(findings)
    }

    /// With failover, finds which ResourceManager this is and takes on its addresses. Else the id is empty.
    pub(crate) fn assume_own_id(&mut self) -> Result<String, Finding> {
        let Some(peers) = self.zookeeper.as_ref().and_then(|it| it.peers.as_ref()) else {
            return Ok(String::new());
        };
        let own = peers.own()?.clone();
        // The others redirect to this very port, so no other will do.
        (self.addresses, self.web.address, self.web.port_is_default) = (own.addresses, own.web, false);
        if let Some(folder) = &mut self.state_folder {
            // Two on one machine may share their settings.
            folder.value.as_mut_os_string().push(format!("-{}", mohair_web::segment(&own.id)));
        }
        Ok(own.id)
    }

    /// With what `rmadmin` can refresh read again, since that may have been done to another while it was active.
    pub(crate) fn refreshed(&self) -> Self {
        let read = || {
            let fresh = Self::from_conf(&self.conf.reload()?)?;
            // The history on disk is read with the types of start-up.
            let policy =
                if fresh.policy.types == self.policy.types { fresh.policy } else { self.policy.clone() };
            let Self { acls, conf, .. } = fresh;
            // Whether ACLs are on at all is settled at start-up.
            let acls = AclSettings { are_enabled: self.acls.are_enabled, ..acls };
            Ok(Self { policy, acls, conf, ..self.clone() })
        };
        read().unwrap_or_else(|findings: Findings| {
            tracing::error!("the settings stay as they were at start-up: {findings}");
            self.clone()
        })
    }

    /// A master's call is answered early enough for its next one to keep it alive.
    pub(crate) fn master_hold_time(&self, wait_ms: u32) -> Duration {
        mohair_wire::hold_time(wait_ms).min(self.limits.master_expiry.value / 4)
    }
}

fn web(conf: &Conf) -> Result<WebSettings, Finding> {
    let (key, proxy_key) = ("yarn.resourcemanager.webapp.address", "yarn.web-proxy.address");
    let has_proxy = !conf.get_or(proxy_key, String::new())?.value.is_empty();
    Ok(WebSettings {
        address: conf.address(key, 8088)?,
        port_is_default: !conf.is_set(key),
        separate_proxy: has_proxy.then(|| conf.address(proxy_key, 9099)).transpose()?.map(|it| it.value),
        takes_submissions: conf.flag("yarn.webapp.enable-rest-app-submissions"),
        rules: mohair_web::Rules::of_manager(conf)?,
    })
}

fn limits(conf: &Conf) -> Result<Limits, Finding> {
    let attempts = |key| match conf.get::<u32>(key)? {
        Sourced { value: 0, origin } => {
            Err(Finding::error(&origin, "allows no attempt at all", "write 1 or more"))
        }
        attempts => Ok(attempts.value),
    };
    Ok(Limits {
        master_expiry: positive_time(conf, "yarn.am.liveness-monitor.expiry-interval-ms")?,
        node_expiry: positive_time(conf, "yarn.nm.liveness-monitor.expiry-interval-ms")?,
        suspicion: suspicion(conf)?,
        start_expiry: positive_time(conf, "yarn.resourcemanager.rm.container-allocation.expiry-interval-ms")?,
        recovery_wait: conf.millis("yarn.resourcemanager.work-preserving-recovery.scheduling-wait-ms")?,
        attempts_default: attempts("yarn.resourcemanager.am.max-attempts")?,
        attempts_max: attempts("yarn.resourcemanager.am.global.max-attempts")?,
        ended_max: conf.get("yarn.resourcemanager.max-completed-applications")?.value,
        diagnostics_bytes_max: (conf.get::<u32>("yarn.app.attempt.diagnostics.limit.kc")?.value as usize)
            << 10,
        log_upload_time: Some(conf.millis("yarn.log-aggregation-status.time-out.ms")?.value)
            .filter(|_| conf.flag("yarn.log-aggregation-enable").value),
    })
}

fn suspicion(conf: &Conf) -> Result<SuspicionLimits, Finding> {
    /// A busy machine can pause for this long, however often it is meant to report.
    const SILENCE_MIN: Duration = Duration::from_secs(3);
    let several = |key| match conf.get::<u16>(key)? {
        Sourced { value: 1, origin } => {
            Err(Finding::error(&origin, "would act on a single mishap", "write 2 or more, or 0 for never"))
        }
        count => Ok(count),
    };
    // Its own faults are reported where it is read for the nodes.
    let interval = conf.millis("yarn.resourcemanager.nodemanagers.heartbeat-interval-ms");
    let heartbeat_interval = interval.map_or(Duration::ZERO, |it| it.value);
    let silence = |missed: u16| match missed {
        0 => Duration::ZERO,
        _ => heartbeat_interval.saturating_mul(missed.into()).max(SILENCE_MIN),
    };
    Ok(SuspicionLimits {
        heartbeat_interval,
        silence: several("mohair.resourcemanager.suspect.missed-heartbeats")?.map(silence),
        failed_applications: several("mohair.resourcemanager.suspect.failed-applications")?.map(usize::from),
        set_aside_time: positive_time(conf, "mohair.resourcemanager.suspect.set-aside-ms")?,
    })
}

fn positive_time(conf: &Conf, key: &str) -> Result<Sourced<Duration>, Finding> {
    let time = conf.millis(key)?;
    if time.value.is_zero() {
        return Err(Finding::error(&time.origin, "is zero", "write a number of milliseconds above zero"));
    }
    Ok(time)
}
