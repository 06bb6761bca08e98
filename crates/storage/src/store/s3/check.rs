//! Finds the `fs.s3a.` settings that will not work, without connecting to S3.

use std::collections::BTreeSet;

use mohair_conf::keys::{self, Key, Status};
use mohair_conf::{Conf, Finding};

use super::client::Retries;
use super::credentials::{self, ASSUMED_ROLE, PROVIDERS};
use super::options::{BUCKET_PREFIX, Options, PREFIX};
use super::protection::{ALGORITHM, KEY, Protection};
use super::{agent, endpoint};
use crate::store::settings::{BadSetting, StoreSettings};

const KEY_STORES: &str = "hadoop.security.credential.provider.path";

/// A protection that cannot be given to `log_bucket`, in which the daemons keep logs. For any other bucket it
/// is refused at each use.
pub(in crate::store) fn refusal(settings: &StoreSettings, log_bucket: Option<&str>) -> Option<BadSetting> {
    Protection::new(&Options { settings, bucket: log_bucket? }).err()
}

/// Checks every bucket's settings. A fault is an error if it affects `log_bucket`, and a warning if only some
/// job may meet it.
pub(in crate::store) fn findings(
    conf: &Conf,
    settings: &StoreSettings,
    log_bucket: Option<&str>,
) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut buckets = BTreeSet::from([""]);
    for (key, value) in &settings.values {
        let Some((bucket, row)) = bucket_and_row(key) else { continue };
        buckets.insert(bucket);
        if row.status == Status::Unsupported
            && !row.default.is_some_and(|off| off.eq_ignore_ascii_case(value))
        {
            let problem = format!("unsupported: this release does not have {}", row.topic);
            findings.push(Finding::warning(
                &conf.origin(key),
                problem,
                "remove it, or expect it to have no effect",
            ));
        }
    }
    if log_bucket.is_some() && conf.is_set(KEY_STORES) {
        let problem = "key stores are not read, so S3's keys and encryption cannot come from these";
        findings.push(Finding::warning(
            &conf.origin(KEY_STORES),
            problem,
            "put those in the daemons' own files",
        ));
    }
    // The errors come first, so that no warning repeats one.
    let mut reported = BTreeSet::from_iter(refusal(settings, log_bucket).map(|bad| bad.key));
    for bucket in log_bucket.into_iter().chain(buckets) {
        let options = Options { settings, bucket };
        for bad in faults(&options).filter(|bad| reported.insert(bad.key.clone())) {
            findings.push(if log_bucket == Some(bucket) { bad.error(conf) } else { bad.warning(conf) });
        }
        let ignored = ignored(&options).filter(|bad| reported.insert(bad.key.clone()));
        findings.extend(ignored.map(|bad| bad.warning(conf)));
    }
    findings
}

/// The bucket that `key` is for, and the row of the key that it overrides. A bucket's name may hold dots.
fn bucket_and_row(key: &str) -> Option<(&str, &'static Key)> {
    let rest = key.strip_prefix(BUCKET_PREFIX)?;
    rest.match_indices('.').find_map(|(dot, _)| {
        let option = &rest[dot + 1..];
        let row = keys::find(&format!("{PREFIX}{}", option.strip_prefix(PREFIX).unwrap_or(option)))?;
        (row.status != Status::Others).then_some((&rest[..dot], row))
    })
}

/// Settings with which no request to the bucket can succeed.
fn faults(options: &Options) -> impl Iterator<Item = BadSetting> {
    let bad_endpoint = options.find(&["fs.s3a.endpoint"]).and_then(|setting| {
        let any_bucket = if options.bucket.is_empty() { "bucket" } else { options.bucket };
        endpoint::urls(&Options { bucket: any_bucket, ..*options }, endpoint::configured_region(options))
            .err()?;
        Some(setting.bad("this is not the address of a server", "write HOST, or http[s]://HOST:PORT"))
    });
    let mut usable = credentials::classes(options).take_while(|class| *class != ASSUMED_ROLE);
    let has_provider = usable.any(|class| credentials::sources_of(class).is_some());
    let no_provider = unsupported_providers(options).filter(|_| !has_provider);
    let bad_values =
        [Protection::new(options).err(), Retries::new(options).err(), agent::new(options, false).err()];
    bad_values.into_iter().chain([bad_endpoint, no_provider]).flatten()
}

/// Settings that have no effect.
fn ignored(options: &Options) -> impl Iterator<Item = BadSetting> {
    let unused_key = options.find(&KEY).filter(|_| options.find(&ALGORITHM).is_none());
    let fix = format!("set {}", ALGORITHM[0]);
    let unused_key = unused_key.map(|key| key.bad("nothing is encrypted, because no method is named", fix));
    unused_key.into_iter().chain(unsupported_providers(options))
}

fn unsupported_providers(options: &Options) -> Option<BadSetting> {
    let classes = credentials::classes(options).filter(|class| credentials::sources_of(class).is_none());
    let classes = classes.collect::<Vec<_>>().join(", ");
    let fix =
        "name a provider of keys in the settings, the environment or a profile, or of the machine's role";
    let setting = options.find(&[PROVIDERS]).filter(|_| !classes.is_empty())?;
    Some(setting.bad(format!("Mohair cannot get S3 keys from {classes}"), fix))
}
