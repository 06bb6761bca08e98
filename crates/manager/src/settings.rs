//! The ResourceManager's settings, read once into typed values.

use std::path::PathBuf;
use std::time::Duration;

use mohair_auth::AclSettings;
use mohair_conf::{Address, Conf, Finding, Findings, PortSettings, Racks};
use mohair_lifecycle::{Limits, SuspectNodeLimits};
use mohair_model::{ResourceTypes, Sourced};
use mohair_scheduler::Policy;
use nix::unistd::geteuid;

use crate::keys;
use crate::rpc_ports::{RpcAddresses, TermPorts};
use crate::zookeeper::Ensemble;

/// The settings of a ResourceManager. Make them with [`from_conf`](Self::from_conf).
///
/// They never change while a term lasts. What `rmadmin` can reload has its current value elsewhere: the policy
/// in the core, and the ACLs in the authorizer.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The files that the settings were read from, kept so that they can be read again.
    pub conf: Conf,
    pub policy: Policy,
    pub acls: AclSettings,
    pub addresses: RpcAddresses,
    pub web: WebSettings,
    pub port_limits: PortSettings,
    /// On a personal cluster, the only user whose processes are served.
    pub owner_uid: Option<u32>,
    /// With ZooKeeper the state is stored there, and only the history is in `state_dir`.
    pub zookeeper: Option<Ensemble>,
    /// With `None`, the state ends with the process.
    pub(crate) state_dir: Option<Sourced<PathBuf>>,
    /// See [`embedded`](Self::embedded).
    pub is_embedded: bool,
    /// How long finished applications are kept.
    pub(crate) history_time: Duration,
    pub(crate) limits: Limits,
    pub(crate) racks: Racks,
    pub(crate) bind_host: Option<Sourced<String>>,
    pub(crate) heartbeat_interval: Duration,
    /// How long a graceful decommission waits. A negative number means for ever.
    pub(crate) drain_seconds: i32,
    /// Whether containers would run as root without the site's consent, so that the ports must stay on loopback.
    pub(crate) guards_root: bool,
    pub(crate) key_schedules: [keys::Schedule; 3],
    pub(crate) tags_max: Sourced<usize>,
    pub(crate) tag_length_max: Sourced<usize>,
}

#[derive(Clone, Debug)]
pub struct WebSettings {
    pub address: Sourced<Address>,
    pub port_is_default: bool,
    /// The address of Hadoop's proxy server, if the site runs one. Masters then answer only that server.
    pub separate_proxy: Option<Address>,
    pub takes_submissions: Sourced<bool>,
    pub rules: mohair_web::Rules,
}

impl Settings {
    /// Reads the settings and the queue files. It opens no connection and looks up no name, so `check` can
    /// call it.
    pub fn from_conf(conf: &Conf) -> Result<Self, Findings> {
        let executor = conf.get::<String>("yarn.nodemanager.container-executor.class")?.value;
        let guards_root = geteuid().is_root()
            && !executor.ends_with("LinuxContainerExecutor")
            && !conf.flag("mohair.security.allow-root-containers").value;
        // Every setting is read before any is refused, so that `check` can report all the faults at once.
        let (policy, mut findings) = match mohair_conf::policy(conf) {
            Ok(policy) => (Some(policy), Findings::default()),
            Err(findings) => (None, findings),
        };
        let [client, scheduler, tracker, admin] = [
            ("yarn.resourcemanager.address", 8032),
            ("yarn.resourcemanager.scheduler.address", 8030),
            ("yarn.resourcemanager.resource-tracker.address", 8031),
            ("yarn.resourcemanager.admin.address", 8033),
        ]
        .map(|(key, port)| findings.keep(conf.address(key, port)));
        let limits = findings.keep(limits(conf));
        let racks = findings.keep(Racks::from_conf(conf));
        let bind_host = findings.keep(conf.optional::<String>("yarn.resourcemanager.bind-host"));
        let heartbeat =
            findings.keep(positive_time(conf, "yarn.resourcemanager.nodemanagers.heartbeat-interval-ms"));
        let drain_seconds =
            findings.keep(conf.get("yarn.resourcemanager.nodemanager-graceful-decommission-timeout-secs"));
        let acls = findings.keep(mohair_conf::acl_settings(conf));
        let key_schedules = limits.as_ref().and_then(|limits| findings.keep(keys::schedules(conf, limits)));
        let tags_max = findings.keep(conf.get("yarn.resourcemanager.application.max-tags"));
        let tag_length_max = findings.keep(conf.get("yarn.resourcemanager.application.max-tag.length"));
        let web = findings.keep(web(conf));
        let state_dir = findings.keep(mohair_conf::manager_state_dir(conf));
        let history_time = findings.keep(conf.seconds("mohair.resourcemanager.history.retain-seconds"));
        let zookeeper = findings.keep(Ensemble::from_conf(conf));
        let port_limits = findings.keep(PortSettings::from_conf(conf));
        let complete = || {
            Some(Self {
                is_embedded: false,
                state_dir: Some(state_dir?),
                history_time: history_time?.value,
                zookeeper: zookeeper?,
                web: web?,
                conf: conf.clone(),
                policy: policy?,
                limits: limits?,
                port_limits: port_limits?,
                racks: racks?,
                addresses: RpcAddresses {
                    of_term: TermPorts { client: client?, scheduler: scheduler?, tracker: tracker? },
                    admin: admin?,
                },
                bind_host: bind_host?.filter(|host| !host.value.is_empty()),
                heartbeat_interval: heartbeat?.value,
                drain_seconds: drain_seconds?.value,
                owner_uid: (guards_root || conf.flag("mohair.security.owner-only").value)
                    .then(|| geteuid().as_raw()),
                guards_root,
                acls: acls?,
                key_schedules: key_schedules?,
                tags_max: tags_max?,
                tag_length_max: tag_length_max?,
            })
        };
        complete().ok_or(findings)
    }

    /// Adapts the settings to a ResourceManager that lives only as long as one command. It stores nothing, opens
    /// no web port, and leaves the site's aggregated logs alone.
    #[must_use]
    pub fn embedded(self) -> Self {
        Self { is_embedded: true, state_dir: None, ..self }
    }

    /// The cluster's resource types, which only a restart can change.
    pub fn types(&self) -> &ResourceTypes {
        &self.policy.types
    }

    /// With failover, finds which of the listed ResourceManagers this is, takes on its addresses, and returns its
    /// id. Without failover the id is empty.
    pub(crate) fn assume_own_id(&mut self) -> Result<String, Finding> {
        let Some(peers) = self.zookeeper.as_ref().and_then(|ensemble| ensemble.peers.as_ref()) else {
            return Ok(String::new());
        };
        let own = peers.own()?.clone();
        self.addresses = own.addresses;
        self.web.address = own.web;
        // The other ResourceManagers redirect to this port, so a free one cannot stand in for it.
        self.web.port_is_default = false;
        if let Some(dir) = &mut self.state_dir {
            // Two ResourceManagers on one machine may share their settings, and each needs its own directory.
            dir.value.as_mut_os_string().push(format!("-{}", mohair_web::segment(&own.id)));
        }
        Ok(own.id)
    }

    /// Reads again what `rmadmin` can reload, because it may have been reloaded on another ResourceManager
    /// while this one was a standby.
    pub(crate) fn refreshed(&self) -> Self {
        let read = || {
            let fresh = Self::from_conf(&self.conf.reload()?)?;
            // The resource types must not change, because the history is read with those of start-up.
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

    /// How long a master's long poll may last. It ends early enough for the next call to keep the master
    /// alive.
    pub(crate) fn master_poll_timeout(&self, wait_ms: u32) -> Duration {
        mohair_wire::long_poll_time(wait_ms).min(self.limits.master_expiry.value / 4)
    }
}

fn web(conf: &Conf) -> Result<WebSettings, Finding> {
    let key = "yarn.resourcemanager.webapp.address";
    let proxy_key = "yarn.web-proxy.address";
    let has_proxy = !conf.get_or(proxy_key, String::new())?.value.is_empty();
    Ok(WebSettings {
        address: conf.address(key, 8088)?,
        port_is_default: !conf.is_set(key),
        separate_proxy: has_proxy
            .then(|| conf.address(proxy_key, 9099))
            .transpose()?
            .map(|proxy| proxy.value),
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
        suspect_nodes: suspect_nodes(conf)?,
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

fn suspect_nodes(conf: &Conf) -> Result<SuspectNodeLimits, Finding> {
    /// A busy machine can pause for this long, however short the heartbeat interval is.
    const SILENCE_MIN: Duration = Duration::from_secs(3);
    let several = |key| match conf.get::<u16>(key)? {
        Sourced { value: 1, origin } => {
            Err(Finding::error(&origin, "would act on a single mishap", "write 2 or more, or 0 for never"))
        }
        count => Ok(count),
    };
    // A bad interval is reported by `Settings::from_conf`, and must not be reported twice.
    let interval = conf.millis("yarn.resourcemanager.nodemanagers.heartbeat-interval-ms");
    let heartbeat_interval = interval.map_or(Duration::ZERO, |interval| interval.value);
    let silence = |missed: u16| match missed {
        0 => Duration::ZERO,
        _ => heartbeat_interval.saturating_mul(missed.into()).max(SILENCE_MIN),
    };
    Ok(SuspectNodeLimits {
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
