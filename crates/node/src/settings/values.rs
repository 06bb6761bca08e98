//! Readers of single settings that refuse a value which is out of range.

use mohair_conf::{Conf, Finding, Value};
use mohair_model::Sourced;

/// Reads a value, unless it is missing or blank.
pub(super) fn text(conf: &Conf, key: &str) -> Result<Option<Sourced<String>>, Finding> {
    Ok(conf.optional::<String>(key)?.filter(|text| !text.value.is_empty()))
}

/// Reads a value that must pass `is_valid`. `wanted` tells the operator what would.
pub(super) fn checked<T: Value + ToString>(
    conf: &Conf,
    key: &str,
    wanted: &str,
    is_valid: impl Fn(&T) -> bool,
) -> Result<T, Finding> {
    let Sourced { value, origin } = conf.get::<T>(key)?;
    if is_valid(&value) {
        return Ok(value);
    }
    Err(Finding::error(&origin, format!("{} is out of range", value.to_string()), format!("write {wanted}")))
}

pub(super) fn positive<T: Value + ToString + PartialOrd + Default>(
    conf: &Conf,
    key: &str,
) -> Result<T, Finding> {
    checked(conf, key, "a number above zero", |value| *value > T::default())
}
