//! The values that several replies have in common.

use mohair_model::{ResourceTypes, Resources};
use mohair_web::{Error, Fields, Value, fields};

use mohair_manager::reports::vcores;

pub fn resource(amounts: &Resources, types: &ResourceTypes) -> Fields {
    let each = types.iter().map(|(index, kind)| {
        fields! {
            "maximumAllocation": i64::MAX,
            "minimumAllocation": 0,
            "name": kind.name(),
            "resourceType": "COUNTABLE",
            "units": kind.unit().symbol(),
            "value": kind.whole(amounts.get(index)),
        }
    });
    fields! {
        "memory": amounts.memory_mb(),
        "vCores": vcores(amounts, types),
        "resourceInformations": fields! { "resourceInformation": Value::list(each) },
    }
}

/// What a queue, a user or an application has in one partition.
pub struct Usage<'a> {
    pub label: &'a str,
    pub used: &'a Resources,
    pub reserved: &'a Resources,
    pub pending: &'a Resources,
    /// What masters use, the limit for masters, and the limit for one user's masters.
    pub masters: Option<[&'a Resources; 3]>,
}

pub fn usages<'a>(partitions: impl IntoIterator<Item = Usage<'a>>, types: &ResourceTypes) -> Fields {
    let each = partitions.into_iter().map(|Usage { label, used, reserved, pending, masters }| {
        let of_masters = |index: usize| masters.map(|amounts| resource(amounts[index], types));
        fields! {
            "partitionName": label,
            "used": resource(used, types),
            "reserved": resource(reserved, types),
            "pending": resource(pending, types),
            "amUsed": of_masters(0),
            "amLimit": of_masters(1),
            "userAmLimit": of_masters(2),
        }
    });
    fields! { "resourceUsagesByPartition": Value::list(each) }
}

/// Writes a Java map as Hadoop does.
pub fn entries<'a>(pairs: impl IntoIterator<Item = (&'a str, i64)>) -> Fields {
    fields! { "entry": Value::list(pairs.into_iter().map(|(key, value)| fields! { "key": key, "value": value })) }
}

pub fn percent(part: f32, whole: i64) -> f32 {
    if whole > 0 { 100.0 * part / whole as f32 } else { 0.0 }
}

/// Hadoop's name for a value of an enum, from its name on the wire: `NS_RUNNING` is `RUNNING`.
pub fn unprefixed(wire_name: &'static str) -> &'static str {
    ["NS_", "APP_ATTEMPT_", "APP_", "LOG_"]
        .iter()
        .find_map(|prefix| wire_name.strip_prefix(prefix))
        .unwrap_or(wire_name)
}

/// Finds the value of an enum that `text` names, in upper or lower case.
pub fn named<T: TryFrom<i32> + Copy>(text: &str, wire_name: fn(&T) -> &'static str) -> Result<T, Error> {
    let name = |value: &T| unprefixed(wire_name(value));
    every().find(|value| name(value).eq_ignore_ascii_case(text)).ok_or_else(|| {
        let known: Vec<_> = every().map(|value| name(&value)).collect();
        Error::bad_request(format!("{text:?} is not a state; write one of {}", known.join(", ")))
    })
}

/// The values of an enum on the wire. Hadoop numbers them from 0 or 1, without gaps.
pub fn every<T: TryFrom<i32>>() -> impl Iterator<Item = T> {
    T::try_from(0).into_iter().chain((1..).map_while(|number| T::try_from(number).ok()))
}
