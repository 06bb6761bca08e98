//! The settings that a running daemon has in force, in a form that is safe to show.

use std::collections::BTreeSet;

use mohair_model::Source;

use crate::check::Report;
use crate::conf::Conf;
use crate::finding::Findings;
use crate::keys::{self, Key, Status};
use crate::policy::{CAPACITY_PREFIX, belongs_with_queues, with_queue_file};
use crate::secrets::Secrets;

/// The settings in effect: those read at start-up, overlaid with whatever has been refreshed since.
///
/// The ResourceManager updates it on each refresh, and its settings page shows [`Self::overview`].
#[derive(Clone, Debug)]
pub struct EffectiveConf(Conf);

/// The settings in effect, with secrets hidden, and what is wrong with the files.
#[derive(Clone, Debug)]
pub struct Overview {
    /// The settings, sorted by key.
    pub settings: Vec<Setting>,
    /// The findings of `check` on the files as they are now.
    pub findings: Findings,
}

#[derive(Clone, Debug)]
pub struct Setting {
    pub key: String,
    /// The value, or `None` if it is a secret.
    pub value: Option<String>,
    pub source: Source,
    /// The key's row in the table of keys.
    pub row: Option<&'static Key>,
    /// Whether the file has changed the value since it was read.
    pub is_outdated: bool,
}

impl EffectiveConf {
    pub fn new(conf: &Conf) -> Self {
        Self(with_queue_file(conf))
    }

    /// Notes that the queues were read again.
    pub fn refresh_queues(&mut self, fresh: &Self) {
        self.0.take_from(&fresh.0, belongs_with_queues);
    }

    /// Notes that `key` was read again.
    pub fn refresh(&mut self, key: &str, fresh: &Conf) {
        self.0.take_from(fresh, |other| other == key);
    }

    /// Reads the files again, runs `check` on them, and compares them with the settings in effect.
    pub fn overview(&self, check: fn(&Conf) -> Report) -> Overview {
        let conf = &self.0;
        let report = check(&self.0.read_files());
        let mut secrets = Secrets::default();
        secrets.learn(conf);
        secrets.learn(&report.conf);

        let defaults =
            keys::all().iter().filter(|row| row.status == Status::InEffect && row.default.is_some());
        let defaults = defaults.map(|row| row.name).filter(|name| !name.contains(['<', '*', '[']));
        let all: BTreeSet<_> = conf.keys_under("").into_iter().chain(defaults).collect();
        let describe = |key: &str| Setting {
            key: key.to_owned(),
            value: secrets.shown(conf, key),
            source: conf.origin(key).source,
            row: row_of(key),
            is_outdated: conf.written(key).map(|written| written.value)
                != report.conf.written(key).map(|written| written.value),
        };
        let settings = all.into_iter().map(describe).collect();
        let mut findings = report.findings;
        findings.0.iter_mut().for_each(|finding| secrets.hide_in(finding, &report.conf));
        Overview { settings, findings }
    }
}

fn row_of(key: &str) -> Option<&'static Key> {
    let of_queue =
        key.strip_prefix(CAPACITY_PREFIX).filter(|rest| rest.starts_with("root.")).and_then(|rest| {
            rest.match_indices('.').find_map(|(dot, _)| keys::find_queue_setting(&rest[dot + 1..]))
        });
    of_queue.or_else(|| keys::find(key))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(pairs: &[(&str, &str)]) -> String {
        format!("{:?}", EffectiveConf::new(&Conf::from_pairs(pairs.iter().copied())).overview(crate::check))
    }

    #[test]
    fn no_secret_is_shown_by_any_route() {
        let text = shown(&[
            ("ssl.server.keystore.password", "sesame1"),
            ("uses.it", "--open ${ssl.server.keystore.password}"),
            ("which", "password"),
            ("uses.it.by.a.computed.name", "${ssl.server.keystore.${which}}"),
            ("fs.s3a.bucket.b.secret.key", "${plain.name}"),
            ("plain.name", "sesame2"),
            ("uses.that", "${plain.name}"),
            ("yarn.resourcemanager.zk-auth", "digest:rm:sesame3"),
            ("fs.defaultFS", "s3a://ann:sesame4/x@bucket/logs"),
            ("database", "jdbc:postgresql://db/x?user=ann&password=${word}"),
            ("word", "sesame5"),
            ("yarn.nodemanager.admin-env", "A=kept1,AWS_SECRET_ACCESS_KEY=sesame6"),
            ("jaas", "Login required user=\"kept2\" password=\"a sesame7\";"),
            ("hadoop.security.sensitive-config-keys", "^site\\..*pin$"),
            ("site.door.pin", "sesame8"),
            ("yarn.scheduler.minimum-allocation-mb", "${site.door.pin}"),
            ("fs.azure.account.key.x", "a-long-sesame9"),
            ("a.copy", "kept3 a-long-sesame9"),
            ("from.outside", "${env.CARGO_PKG_NAME}"),
        ]);
        assert!(!text.contains("sesame") && !text.contains("mohair-conf"), "{text}");
        for kept in ["A=kept1", "kept2", "kept3", "s3a://ann:******@bucket/logs", "is not a valid value"] {
            assert!(text.contains(kept), "{kept}: {text}");
        }
    }

    #[test]
    fn a_pattern_that_cannot_be_read_hides_all_that_is_set() {
        let text = shown(&[("hadoop.security.sensitive-config-keys", "(?<!x)pin"), ("door.pin", "sesame")]);
        assert!(!text.contains("sesame"), "{text}");
    }
}
