//! The `fs.s3a.` keys of one bucket.

use std::io;
use std::time::Duration;

use crate::store::file::invalid;
use crate::store::settings::{BadSetting, StoreSettings};

pub(in crate::store) const PREFIX: &str = "fs.s3a.";
pub(super) const BUCKET_PREFIX: &str = "fs.s3a.bucket.";

/// Hadoop's suffixes for times, and the nanoseconds in each. A bare number is in milliseconds.
const TIME_UNITS: [(&str, u64); 8] = [
    ("", 1_000_000),
    ("ns", 1),
    ("us", 1_000),
    ("ms", 1_000_000),
    ("s", 1_000_000_000),
    ("m", 60_000_000_000),
    ("h", 3_600_000_000_000),
    ("d", 86_400_000_000_000),
];

/// The `fs.s3a.` settings as they apply to one bucket, whose own keys override the shared ones.
#[derive(Clone, Copy)]
pub(super) struct Options<'a> {
    pub settings: &'a StoreSettings,
    /// The bucket's name, or empty for the settings that all buckets share.
    pub bucket: &'a str,
}

/// A value, and its key as the site wrote it.
pub(super) struct Setting<'a> {
    pub key: String,
    pub value: &'a str,
}

impl<'a> Options<'a> {
    /// The first of `spellings` that is set for this bucket, else the first that is set for all.
    pub(super) fn find(&self, spellings: &[&str]) -> Option<Setting<'a>> {
        // Hadoop also takes the whole key after the bucket's name.
        let own = spellings.iter().flat_map(|key| [key.strip_prefix(PREFIX).unwrap_or(key), key]);
        let own = own.map(|option| format!("{BUCKET_PREFIX}{}.{option}", self.bucket));
        let shared = spellings.iter().map(|&key| key.to_owned());
        own.chain(shared).find_map(|key| Some(Setting { value: self.settings.get(&key)?, key }))
    }

    pub(super) fn get(&self, key: &str) -> Option<&'a str> {
        self.find(&[key]).map(|setting| setting.value)
    }

    pub(super) fn is(&self, key: &str, value: &str) -> bool {
        self.get(key).is_some_and(|found| found.eq_ignore_ascii_case(value))
    }

    pub(super) fn number<T: std::str::FromStr>(&self, key: &str, default: T) -> Result<T, BadSetting> {
        let Some(setting) = self.find(&[key]) else { return Ok(default) };
        setting
            .value
            .parse()
            .map_err(|_| setting.bad("this is not a number in range", "write a whole number"))
    }

    pub(super) fn duration(&self, key: &str, default: Duration) -> Result<Duration, BadSetting> {
        let Some(setting) = self.find(&[key]) else { return Ok(default) };
        let text = setting.value.to_ascii_lowercase();
        let in_unit = |(suffix, nanoseconds): (&str, u64)| {
            text.strip_suffix(suffix)?.parse::<u64>().ok()?.checked_mul(nanoseconds)
        };
        let time = TIME_UNITS.into_iter().find_map(in_unit).map(Duration::from_nanos);
        time.ok_or_else(|| setting.bad("this is not a time", "write one such as 500ms or 30s"))
    }
}

impl Setting<'_> {
    pub(super) fn bad(&self, problem: impl Into<String>, fix: impl Into<String>) -> BadSetting {
        BadSetting { key: self.key.clone(), problem: problem.into(), fix: fix.into() }
    }
}

/// Validates a bucket's name. It becomes part of a host name, so it must not be able to send the keys
/// elsewhere.
pub(super) fn check_bucket_name(name: &str) -> io::Result<()> {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "-._".contains(letter);
    if name.starts_with(char::is_alphanumeric) && name.chars().all(is_plain) {
        return Ok(());
    }
    Err(invalid(format!("{name:?} cannot be the name of a bucket")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buckets_name_cannot_change_the_host() {
        for name in ["", "..", "elsewhere.test/", "a@b", "b:80"] {
            assert!(check_bucket_name(name).is_err(), "{name}");
        }
    }
}
